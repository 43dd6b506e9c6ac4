use serde_json::json;
use stackhand_protocol::Object;
use stackhand_transport::web::HttpConfig;

use super::object;

#[test]
fn a_bad_config_is_refused_by_field_and_quotes_no_value() {
    let many: Object = (0..65).map(|n| (format!("X-{n}"), json!("v"))).collect();
    for (config, expected) in [
        (json!({"Signkey": "canary"}), "HttpConfig.Signkey is not a known field"),
        (json!({"SignKey": ""}), "HttpConfig.SignKey is empty"),
        (json!({"SignKey": 7}), "HttpConfig.SignKey must be a string"),
        (json!({"ContentType": "a\r\nX: canary"}), "HttpConfig.ContentType must be one line"),
        (json!({"Headers": ["canary"]}), "HttpConfig.Headers must be an object"),
        (json!({"Headers": {"A": "a", "Key: canary": ""}}), "HttpConfig.Headers entry 2 has no valid"),
        (json!({"Headers": {"A": "canary\nB: b"}}), "HttpConfig.Headers.A must be one line"),
        (json!({"Headers": {"A": "canary界"}}), "HttpConfig.Headers.A must be one line of printable ASCII"),
        (json!({"Headers": {"A": "canary".repeat(2000)}}), "HttpConfig.Headers.A is longer than 8192"),
        (json!({"Headers": {"A": {"canary": 1}}}), "HttpConfig.Headers.A must be a string"),
        (json!({"Headers": {"A": "1", "a": "2"}}), "HttpConfig.Headers.a is given twice"),
        (json!({"Headers": {"HOST": "canary"}}), "HttpConfig.Headers.HOST cannot be set"),
        (json!({"Headers": {"Content-Type": "a"}}), "use HttpConfig.ContentType"),
        (json!({"Headers": many}), "HttpConfig.Headers has more than 64"),
    ] {
        let error = HttpConfig::parse(&object(config)).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("canary"), "{error}");
    }
}

#[test]
fn debug_output_holds_no_key_or_header_value() {
    let config = HttpConfig::parse(&object(json!({"SignKey": "canary", "Headers": {"X-Key": "canary"}})));
    assert!(!format!("{:?}", config.unwrap()).contains("canary"));
}
