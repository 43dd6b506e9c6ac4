use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use stackhand_protocol::RequestType::{self, Create, Delete, Update};
use stackhand_protocol::Timestamp;
use stackhand_transport::{Error, Published, Publisher, Settings, Transports};
use tokio::io::AsyncReadExt;

use super::endpoint::{Call, Endpoint, closed_port};
use super::{allowing, object};
use crate::alibaba::assert_refused;
use crate::support::{message, token};

/// The last path segment says what to do.
fn by_path(call: &Call) -> Option<Response> {
    Some(match call.target.split('?').next()?.rsplit('/').next()? {
        "hang" => return None,
        "large" => "x".repeat(64 * 1024 + 1).into_response(),
        status => {
            let status = status.parse::<StatusCode>().unwrap_or_default();
            (status, [("location", "/200")], format!("echo {}", call.body)).into_response()
        }
    })
}

async fn send(transports: &Transports, to: &str, request_type: RequestType) -> Result<Published, Error> {
    let mut message = message(r#"{"pw": "canary"}"#);
    message.subject.as_mut().unwrap().request_type = request_type;
    transports.publish(&token(to), &message).await
}

#[tokio::test]
async fn the_request_is_posted_as_it_is_with_its_headers_and_attributes() {
    let endpoint = Endpoint::start(by_path).await;
    let transports = allowing(&endpoint.url);
    let to = token(&format!("{}/202?tenant=a%2Fb", endpoint.url));
    let mut sent = message(r#"{ "n": 1.10, "text": "界" }"#);
    assert_eq!(transports.publish(&to, &sent).await, Ok(Published::Accepted));

    sent.attributes.deadline = Some(Timestamp::from_millis(1234));
    sent.http_config =
        Some(object(json!({"ContentType": "text/plain", "Headers": {"X-Key": "k", "X-Tries": 3}})));
    assert_eq!(transports.publish(&to, &sent).await, Ok(Published::Accepted));

    let [plain, configured] = &endpoint.calls()[..] else { panic!("{:?}", endpoint.calls()) };
    assert_eq!((&*plain.method, &*plain.target), ("POST", "/202?tenant=a%2Fb"));
    assert_eq!(plain.headers["content-type"], "application/json");
    assert_eq!(configured.body, sent.body);
    let headers =
        ["content-type", "x-key", "x-tries", "stackhand-deadline"].map(|name| &configured.headers[name]);
    assert_eq!(headers, ["text/plain", "k", "3", "1234"]);
}

#[tokio::test]
async fn a_sync_endpoints_body_is_the_answer_up_to_a_limit() {
    let Endpoint { url, .. } = &Endpoint::start(by_path).await;
    let transports = allowing(url);
    let answer = send(&transports, &format!("web[sync]:{url}/200"), Create).await;
    assert_eq!(answer, Ok(Published::Answered(r#"echo {"pw": "canary"}"#.into())));
    assert_refused(send(&transports, &format!("web[sync]:{url}/large"), Update).await, "65536 bytes");
    assert_eq!(send(&transports, &format!("web:{url}/large"), Update).await, Ok(Published::Accepted));
}

#[tokio::test]
async fn only_allowed_urls_are_called_and_no_redirect_is_followed() {
    let (endpoint, other) = (Endpoint::start(by_path).await, Endpoint::start(by_path).await);
    let url = &endpoint.url;
    let transports = allowing(&format!("{url}/hooks"));
    for outside in ["/hooks-admin", "/hooks/../admin", "/hooks/%2e%2e/admin", "/"] {
        assert_refused(send(&transports, &format!("{url}{outside}"), Update).await, "web.allow_urls");
    }
    assert_refused(send(&transports, &format!("{}/hooks", other.url), Update).await, "web.allow_urls");
    let by_default = Transports::new(Settings::default()).unwrap();
    assert_refused(send(&by_default, &format!("{url}/hooks"), Update).await, "web.allow_urls");

    assert_refused(send(&transports, &format!("{url}/hooks/307"), Update).await, "redirect");
    assert_eq!((endpoint.calls().len(), other.calls().len()), (1, 0));
}

#[tokio::test]
async fn a_create_that_may_have_arrived_is_tried_again_only_if_idempotent() {
    let endpoint = Endpoint::start(by_path).await;
    let dropper = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let dropping = format!("http://{}", dropper.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut connection, _)) = dropper.accept().await {
            connection.read_u8().await.unwrap();
        }
    });
    let paths = ["500", "503", "429", "hang"].map(|path| format!("{}/{path}", endpoint.url));
    let check = async |url: &String| {
        let (transports, idempotent) = (allowing(url), format!("web[idempotent]:{url}"));
        let (create, repeatable, update, delete) = tokio::join!(
            send(&transports, url, Create),
            send(&transports, &idempotent, Create),
            send(&transports, url, Update),
            send(&transports, url, Delete),
        );
        assert_refused(create, "idempotent");
        for result in [repeatable, update, delete] {
            assert!(matches!(result, Err(Error::Unavailable(_))), "{url}: {result:?}");
        }
    };
    futures::future::join_all(paths.iter().chain([&dropping]).map(check)).await;
    assert_eq!(endpoint.calls().len(), 16);
}

#[tokio::test]
async fn a_create_that_never_left_may_be_tried_again() {
    let (_socket, url) = closed_port();
    let result = send(&allowing(&url), &format!("{url}/?key=canary"), Create).await;
    assert!(matches!(&result, Err(Error::Unavailable(why)) if !why.contains("canary")), "{result:?}");
}

#[tokio::test]
async fn a_sync_endpoint_has_ten_seconds() {
    let Endpoint { url, .. } = &Endpoint::start(by_path).await;
    let started = std::time::Instant::now();
    assert_refused(send(&allowing(url), &format!("web[sync,idempotent]:{url}/hang"), Update).await, "10 s");
    assert!(started.elapsed().as_secs() >= 10);
}

#[tokio::test]
async fn a_refusal_gives_the_status_but_nothing_of_the_url_or_body() {
    let Endpoint { url, .. } = &Endpoint::start(by_path).await;
    let result = send(&allowing(url), &format!("web[idempotent]:{url}/canary/403?canary"), Update).await;
    assert_eq!(result, Err(Error::Refused(format!("web[idempotent]:{url} answered 403 Forbidden"))));
}
