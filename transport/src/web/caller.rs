//! Calls a web token as ROS does.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use stackhand_protocol::token::Web;
use stackhand_protocol::{Object, RequestType, ServiceToken, Timestamp, UrlPrefix, fields};

use super::HttpConfig;
use super::http::{Http, cause, is_transient, read_body};
use crate::{Error, Message, Published, Publisher};

/// ROS's fixed limit for a `sync` endpoint. An asynchronous one gets as long to accept the request.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Well above the size of a valid reply, so that an oversized one is read, and its own check names the fault.
const MAX_RESPONSE_BYTES: usize = 64 * 1024;

pub(super) struct Caller {
    allowed: Vec<UrlPrefix>,
    pooled: Http,
    unpooled: Http,
}

/// Each text completes a sentence that starts with the token.
enum Failure {
    NotSent(String),
    /// The endpoint may have acted on the request, and may do better next time.
    Uncertain(String),
    Lasting(String),
}

impl Caller {
    pub(super) fn new(allowed: Vec<UrlPrefix>) -> Self {
        Self { allowed, pooled: Http::pooled(), unpooled: Http::unpooled() }
    }
}

#[async_trait]
impl Publisher for Caller {
    async fn publish(&self, token: &ServiceToken, message: &Message) -> Result<Published, Error> {
        let ServiceToken::Web(web) = token else {
            return Err(Error::Refused(format!("{token} is not a web token")));
        };
        if !self.allowed.iter().any(|prefix| prefix.covers(&web.url)) {
            return Err(Error::Refused(format!("the URL of {token} is not covered by web.allow_urls")));
        }
        let repeatable = web.idempotent
            || message.subject.as_ref().is_some_and(|subject| subject.request_type != RequestType::Create);
        let http = if repeatable { &self.pooled } else { &self.unpooled };

        call(request(http.client()?, web, message)?, web.sync).await.map_err(|failure| match failure {
            Failure::NotSent(why) => Error::Unavailable(format!("{token} {why}")),
            Failure::Uncertain(why) if repeatable => Error::Unavailable(format!("{token} {why}")),
            Failure::Uncertain(why) => Error::Refused(format!(
                "{token} {why}; a Create that may have arrived is sent again only to an idempotent token"
            )),
            Failure::Lasting(why) => Error::Refused(format!("{token} {why}")),
        })
    }
}

fn request(client: &reqwest::Client, web: &Web, message: &Message) -> Result<reqwest::RequestBuilder, Error> {
    let config = HttpConfig::parse(message.http_config.as_ref().unwrap_or(&Object::new()))
        .map_err(|error| Error::Refused(error.to_string()))?;
    let body = match &config.sign_key {
        None => message.body.clone(),
        Some(key) => {
            let mut request = fields::parse_object(&message.body)
                .map_err(|problem| Error::Refused(format!("the request to sign {problem}")))?;
            config.sign(key, &mut request, &web.url, Timestamp::now());
            Bytes::from(serde_json::Value::Object(request).to_string())
        }
    };
    let mut request = client.post(web.url.clone()).timeout(TIMEOUT).body(body);
    for (name, value) in message.attributes.to_pairs() {
        request = request.header(name, value);
    }
    Ok(request.headers(config.header_map))
}

/// No error quotes the response's body, which may echo the request and its credentials.
async fn call(request: reqwest::RequestBuilder, sync: bool) -> Result<Published, Failure> {
    let broke = |error: reqwest::Error| {
        let late = || format!("did not answer within {} s", TIMEOUT.as_secs());
        match error {
            _ if error.is_builder() => Failure::Lasting(format!("cannot be called: {}", cause(error))),
            _ if error.is_connect() => Failure::NotSent(format!("cannot be reached: {}", cause(error))),
            _ if error.is_timeout() && sync => Failure::Lasting(late() + ", the limit of a sync token"),
            _ if error.is_timeout() => Failure::Uncertain(late()),
            _ => Failure::Uncertain(format!("broke off: {}", cause(error))),
        }
    };
    let response = request.send().await.map_err(broke)?;
    match response.status() {
        status if status.is_success() && sync => {}
        status if status.is_success() => return Ok(Published::Accepted),
        status if is_transient(status) => return Err(Failure::Uncertain(format!("answered {status}"))),
        status if status.is_redirection() => {
            return Err(Failure::Lasting(format!("answered {status}, and no redirect is followed")));
        }
        status => return Err(Failure::Lasting(format!("answered {status}"))),
    }
    let body = read_body(response, MAX_RESPONSE_BYTES).await.map_err(broke)?;
    body.map(Published::Answered)
        .ok_or_else(|| Failure::Lasting(format!("answered with more than {MAX_RESPONSE_BYTES} bytes")))
}
