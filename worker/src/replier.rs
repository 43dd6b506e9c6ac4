//! Sends replies to response URLs.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, DATE};
use reqwest::{Client, ClientBuilder, StatusCode, redirect};
use stackhand_ledger::{Outgoing, SendResult};
use stackhand_protocol::{Backoff, Dialect, ResponseUrl, is_loopback, redact};
use tokio::time::Instant;

use crate::allow_list::AllowList;
use crate::metrics;

/// Tries that keep the slot. Later ones are scheduled by the ledger, and hold none.
const QUICK_TRIES: usize = 4;
const QUICK_TRIES_END: Duration = Duration::from_secs(3);
const LONGEST_TRY: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 16 * 1024;

pub(crate) struct Replier {
    /// Honours `HTTPS_PROXY` and its kin.
    client: Client,
    /// For this machine, which a proxy could not reach.
    local_client: Client,
    pub(crate) allow_list: AllowList,
}

impl Replier {
    pub(crate) fn new(allow_list: AllowList, concurrency: usize) -> Result<Self, String> {
        // A redirect would lead past the allow list. Retries are ours, so no request need be copied for one.
        let build = |builder: ClientBuilder| {
            let builder = builder.redirect(redirect::Policy::none()).retry(reqwest::retry::never());
            let builder = builder.pool_max_idle_per_host(concurrency);
            (builder.user_agent(concat!("stackhand/", env!("CARGO_PKG_VERSION"))).build())
                .map_err(|error| format!("cannot make an HTTP client: {}", redact::error_chain(&error)))
        };
        Ok(Self {
            client: build(Client::builder())?,
            local_client: build(Client::builder().no_proxy())?,
            allow_list,
        })
    }

    pub(crate) async fn send(&self, outgoing: &Outgoing, url: &ResponseUrl) -> SendResult {
        // The endpoint that holds the call reads the reply from the ledger.
        if crate::endpoint::is_inline(url) {
            return SendResult::Delivered;
        }
        // Another pool's worker may have admitted the request, and can still send this.
        if let Err(why) = self.allow_list.check(url) {
            return SendResult::Failed(why);
        }
        let body = Bytes::from(outgoing.reply.to_body(&outgoing.subject, url));
        let is_late = outgoing.time_left.is_zero();
        // Silence must leave time for another try.
        let patience = if is_late { LONGEST_TRY } else { outgoing.time_left / 4 };
        let patience = patience.clamp(Duration::from_secs(1), LONGEST_TRY);
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let (began, mut tries) = (Instant::now(), 0);
        loop {
            tries += 1;
            let result = self.try_once(outgoing.subject.dialect, url, body.clone(), patience).await;
            let is_last = tries == QUICK_TRIES || began.elapsed() > QUICK_TRIES_END;
            match &result {
                SendResult::Delivered => metrics::reply("delivered"),
                SendResult::Failed(error) if !(is_late && is_last) => {
                    metrics::reply("retried");
                    tracing::warn!(error, "the reply did not arrive, and will be sent again");
                    if !is_last {
                        tokio::time::sleep(backoff.next_delay()).await;
                        continue;
                    }
                }
                SendResult::Failed(error) | SendResult::Refused(error) => {
                    metrics::reply("refused");
                    tracing::error!(error, "the reply was refused; it is kept, and can be sent again");
                    return SendResult::Refused(error.clone());
                }
            }
            return result;
        }
    }

    async fn try_once(
        &self,
        dialect: Dialect,
        url: &ResponseUrl,
        body: Bytes,
        patience: Duration,
    ) -> SendResult {
        let client = if is_loopback(url.expose()) { &self.local_client } else { &self.client };
        let request = match dialect {
            // The URL is signed for an empty type, and S3 refuses any other.
            Dialect::CloudFormation => client.put(url.expose().clone()).header(CONTENT_TYPE, ""),
            Dialect::Ros => client
                .post(url.expose().clone())
                .header(CONTENT_TYPE, "application/json")
                .header(DATE, httpdate::fmt_http_date(SystemTime::now())),
        };
        let mut response = match request.body(body).timeout(patience).send().await {
            Ok(response) => response,
            Err(error) if error.is_timeout() => {
                return SendResult::Failed(format!("{url} gave no answer within {patience:.1?}"));
            }
            Err(error) => {
                return SendResult::Failed(format!("{url}: {}", redact::error_chain(&error.without_url())));
            }
        };
        // Reading to the end lets the connection be used again.
        let mut text = Vec::new();
        while text.len() < MAX_RESPONSE_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            text.extend_from_slice(&chunk);
        }
        let status = response.status();
        if status.is_success() {
            return SendResult::Delivered;
        }
        let code = error_code(&String::from_utf8_lossy(&text));
        let may_pass = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
            || code.as_deref() == Some("RequestTimeout");
        let why =
            format!("{url} answered {status}{}", code.map(|code| format!(" ({code})")).unwrap_or_default());
        if may_pass { SendResult::Failed(why) } else { SendResult::Refused(why) }
    }
}

/// The code in S3's XML, ROS's JSON or a dispatcher's problem. The rest of such a body stays out
/// of logs, because S3 quotes the signature in it.
fn error_code(body: &str) -> Option<String> {
    let after =
        ["<Code>", "\"Code\"", "\"code\""].iter().find_map(|label| Some(body.split_once(label)?.1))?;
    let code = after.trim_start_matches([':', ' ', '"']).split(['<', '"']).next()?;
    let is_word =
        code.len() <= 48 && code.chars().all(|c| c.is_ascii_alphabetic() || matches!(c, '.' | '_' | '-'));
    (is_word && !code.is_empty()).then(|| code.to_owned())
}
