use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use stackhand_transport::{Error, Publisher, Settings, Transports, aws};
use tokio::time::timeout;

use super::emulator::{Emulator, transports};
use super::front::Front;
use crate::peers::{Server, free_port, python_program, tethered};
use crate::support::{PATIENCE, message, numbered, subscription, take, take_one, token, until};

const QUEUE: &str = "arn:aws:sqs:eu-west-1:123456789012:requests";
const TOPIC: &str = "arn:aws:sns:eu-west-1:123456789012:requests";
const FUNCTION: &str = "arn:aws:lambda:eu-west-1:123456789012:function:provider";

async fn failure(transports: &Transports, to: &str) -> Error {
    timeout(PATIENCE, transports.publish(&token(to), &message("{}"))).await.unwrap().unwrap_err()
}

#[tokio::test]
async fn an_error_says_whether_to_try_again_and_never_quotes_a_signed_request() {
    for (status, code, lasting, cause) in [
        (403, "InvalidClientTokenId", true, "credentials"),
        (403, "SignatureDoesNotMatch", true, "credentials"),
        (403, "AccessDeniedException", true, "AccessDenied"),
        (403, "ExpiredToken", false, "ExpiredToken"),
        (400, "RequestThrottled", false, "Throttled"),
        (429, "TooManyRequestsException", false, "TooManyRequests"),
        (500, "InternalError", false, "InternalError"),
    ] {
        let said = if code.starts_with("Signature") { "x-amz-security-token:canary" } else { "no" };
        let front = Front::answering(status, json!({"__type": code, "message": said})).await;
        let transports = transports(&front.endpoint);
        for to in [QUEUE, FUNCTION] {
            let error = failure(&transports, to).await;
            let why = error.to_string();
            assert_eq!(matches!(error, Error::Refused(_)), lasting, "{error:?}");
            assert!(why.contains(to) && why.contains(cause) && !why.contains("canary"), "{why}");
        }
    }
}

#[tokio::test]
async fn a_server_that_checks_credentials_refuses_ours() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let mut command = tethered(&python_program("moto_server"));
    command
        .args(["--host", "127.0.0.1", "--port", &port.to_string()])
        .env("INITIAL_NO_AUTH_ACTION_COUNT", "0");
    let _server = Server::start(&mut command, folder.path(), port).await;
    let error = failure(&transports(&format!("http://127.0.0.1:{port}")), TOPIC).await;
    assert!(matches!(&error, Error::Refused(why) if why.contains("credentials")), "{error:?}");
}

/// The environment belongs to the process, so the test runs itself again in an empty one.
#[tokio::test]
async fn missing_credentials_are_named() {
    let Ok(endpoint) = std::env::var("ENDPOINT_WITHOUT_CREDENTIALS") else {
        let (front, home) = (Front::answering(200, json!({})).await, tempfile::tempdir().unwrap());
        let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
        again.arg("missing_credentials_are_named").env_clear().env("HOME", home.path());
        again.env("AWS_EC2_METADATA_DISABLED", "true").env("ENDPOINT_WITHOUT_CREDENTIALS", &front.endpoint);
        let printed = String::from_utf8(again.output().await.unwrap().stdout).unwrap();
        assert!(printed.contains("ok. 1 passed"), "{printed}");
        return assert!(front.take_calls().is_empty());
    };
    let aws = aws::Settings { endpoint: Some(endpoint.parse().unwrap()) };
    let transports = Transports::new(Settings { aws, ..Settings::default() }).unwrap();
    for to in [QUEUE, TOPIC, FUNCTION] {
        let error = failure(&transports, to).await;
        assert!(matches!(&error, Error::Refused(why) if why.contains("no AWS credentials")), "{error:?}");
    }
}

#[tokio::test]
async fn an_absent_or_silent_endpoint_is_unavailable() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (port, cause) in [(free_port(), "out of reach"), (silent.local_addr().unwrap().port(), "")] {
        let transports = transports(&format!("http://127.0.0.1:{port}"));
        for error in join_all([QUEUE, TOPIC, FUNCTION].map(|to| failure(&transports, to))).await {
            assert!(matches!(&error, Error::Unavailable(why) if why.contains(cause)), "{error:?}");
        }
    }
}

#[tokio::test]
async fn neither_a_refusal_nor_an_instant_empty_answer_makes_a_hot_loop() {
    for (status, body) in [(403, json!({"__type": "AccessDenied"})), (200, json!({}))] {
        let front = Front::start("").await;
        front.answer(move |call| match call.action.as_str() {
            "ReceiveMessage" => Some((status, body.clone())),
            _ => Some((200, json!({"QueueUrl": "http://127.0.0.1/123456789012/requests"}))),
        });
        let mut consumer = transports(&front.endpoint).consumer(subscription(token(QUEUE))).unwrap();
        consumer.connect().await.unwrap();
        let without_pause = async { while consumer.receive(1).await.is_err() {} };
        timeout(Duration::from_secs(3), without_pause).await.unwrap_err();
        let calls = front.take_calls().len();
        assert!((3..=16).contains(&calls), "{calls} calls");
    }
}

#[tokio::test]
async fn a_deleted_queue_is_named_and_consuming_resumes_when_it_is_back() {
    let emulator = Emulator::ministack().await;
    let site = emulator.queue_site("", &[]).await;
    let mut consumer = site.consumer(1).await;
    let url = emulator.url_of(&site.target).await;
    emulator.sqs.delete_queue().queue_url(&url).send().await.unwrap();

    let error = consumer.receive(1).await.unwrap_err();
    assert!(error.to_string().starts_with(&format!("{} does not exist", site.target)), "{error}");
    assert_eq!(*consumer.health().borrow(), Err(error));

    emulator.sqs.create_queue().queue_name(url.rsplit('/').next().unwrap()).send().await.unwrap();
    until("health is good", async || consumer.health().borrow().is_ok()).await;
    site.publish(1).await;
    assert_eq!(take_one(&mut *consumer).await.body, numbered(0));
}

#[tokio::test]
async fn a_message_over_the_queues_own_limit_fails_alone() {
    for emulator in [Emulator::ministack().await, Emulator::moto().await] {
        let site = emulator.queue_site("", &[("MaximumMessageSize", "1024")]).await;
        let messages = [message("small"), message("x".repeat(2000)), message("small")];
        let results = join_all(messages.iter().map(|sent| site.transports.publish(&site.target, sent))).await;
        assert!(results[0].is_ok() && results[2].is_ok(), "{results:?}");
        assert!(matches!(&results[1], Err(Error::Refused(why)) if why.contains("2000 bytes")), "{results:?}");
    }
}

#[tokio::test]
async fn only_the_failed_entries_of_a_delete_fail() {
    let emulator = Emulator::ministack().await;
    let mut site = emulator.queue_site("", &[]).await;
    let front = Front::start(&emulator.endpoint).await;
    site.transports = transports(&front.endpoint);
    let failed = json!([{"Id": "0", "Code": "InternalError", "SenderFault": false}]);
    let partial = json!({"Successful": [{"Id": "1"}], "Failed": failed});
    front.answer(move |call| (call.action == "DeleteMessageBatch").then(|| (200, partial.clone())));
    let mut consumer = site.consumer(3).await;
    site.publish(3).await;

    let results = join_all(take(&mut *consumer, 3).await.into_iter().map(|delivery| delivery.ack())).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1, "{results:?}");
    assert!(
        results
            .iter()
            .any(|result| matches!(result, Err(Error::Unavailable(why)) if why.contains("Internal")))
    );
}

#[tokio::test]
async fn characters_that_aws_forbids_are_escaped_or_refused() {
    let site = Emulator::ministack().await.queue_site("", &[]).await;
    for (body, cause) in [(&b""[..], "empty"), (b"\xff", "UTF-8"), (b"a\0", "control character")] {
        let refusal = site.transports.publish(&site.target, &message(body)).await;
        assert!(matches!(&refusal, Err(Error::Refused(why)) if why.contains(cause)), "{refusal:?}");
    }
    let legal_json = json!({"text": "\\\u{fffe}\u{ffff}"});
    site.transports.publish(&site.target, &message(legal_json.to_string())).await.unwrap();
    let body = take_one(&mut *site.consumer(1).await).await.body;
    assert!(body.is_ascii());
    assert_eq!(serde_json::from_slice::<Value>(&body).unwrap(), legal_json);
}
