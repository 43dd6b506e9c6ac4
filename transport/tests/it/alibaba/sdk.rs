//! Alibaba's own MNS SDK holds the double, and through it our client, to the real protocol.

use serde_json::{Value, json};
use stackhand_protocol::{Timestamp, envelope};
use stackhand_transport::Publisher;

use super::double::Double;
use super::{KEY_ID, SECRET};
use crate::peers::python;
use crate::support::{message, take};

#[tokio::test]
async fn the_official_sdk_works_against_the_double() {
    let token_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token_file, "a.jwt").unwrap();
    let path = token_file.path().to_str().unwrap();
    let double = Double::start(&["--oidc-token-file", path]).await;
    assert_eq!(
        python(include_str!("sdk_on_double.py"), &[&double.url, KEY_ID, SECRET, path]).await,
        "done\n"
    );
}

#[tokio::test]
async fn messages_pass_both_ways_between_the_official_sdk_and_our_client() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    const BODY: &str = r#"{"RequestType": "Create", "text": "é界 <a&b>"}"#;
    let double = Double::start(&["--subscribe", "events:steady:XML"]).await;
    let site = double.site("steady");
    let mut sent = message(BODY);
    sent.attributes.deadline = Some(Timestamp::from_millis(1234));
    sent.attributes.traceparent = Some(TRACE.into());
    site.transports.publish(&site.target, &sent).await.unwrap();

    let seen = python(include_str!("sdk_exchange.py"), &[&double.url, KEY_ID, SECRET]).await;
    let properties = json!({"stackhand-deadline": "1234", "traceparent": TRACE});
    assert_eq!(
        serde_json::from_str::<Value>(&seen).unwrap(),
        json!({"body": BODY, "properties": properties})
    );

    let returned = take(&mut *site.consumer(4).await, 4).await;
    assert_eq!(returned[0].body, BODY);
    assert!(returned[1].body.starts_with(b"eyJ"));
    for delivery in &returned {
        assert_eq!(envelope::open(&delivery.body).payload, BODY.as_bytes());
        assert_eq!(delivery.attributes.deadline, sent.attributes.deadline);
        assert_eq!(delivery.attributes.traceparent, sent.attributes.traceparent);
    }
}
