use fastrand::Rng;
use stackhand_protocol::ServiceToken;

use crate::{awkward_text, for_many_seeds};

fn parse(text: &str) -> ServiceToken {
    text.parse().unwrap_or_else(|error| panic!("{text} {error}"))
}

fn canonical_token(rng: &mut Rng) -> String {
    let mut word = || std::iter::repeat_with(|| rng.lowercase()).take(8).collect::<String>();
    let (region, account, name, service) = (word(), word(), word(), word());
    let forms = [
        format!("queue:{name}.{service}"),
        format!("topic:{name}:{service}"),
        format!("arn:aws:sqs:{region}:{account}:{name}.fifo"),
        format!("arn:aws-cn:sns:{region}:{account}:{name}"),
        format!("arn:aws:lambda:{region}:{account}:function:{name}"),
        format!("arn:aws:lambda:{region}:{account}:function:{name}:$LATEST"),
        format!("acs:mns:{region}:{account}:queues/{name}"),
        format!("acs:mns:{region}:{account}:topics/{name}"),
        format!("acs:fc:{region}:{account}:functions/{name}"),
        format!("acs:fc:{region}:{account}:services/{service}.LATEST/functions/{name}"),
        format!("web:https://{name}.test/{service}?a={account}"),
        format!("web[sync]:http://{name}.test:8443/"),
        format!("web[idempotent]:https://{name}.test/"),
        format!("web[sync,idempotent]:https://{name}.test/"),
    ];
    forms[rng.usize(..forms.len())].clone()
}

#[test]
fn every_form_parses_and_prints_as_it_was() {
    for_many_seeds(|rng| {
        let text = canonical_token(rng);
        assert_eq!(parse(&text).expose(), text);
    });
}

#[test]
fn a_damaged_token_is_refused_or_means_what_it_prints() {
    for_many_seeds(|rng| {
        let mut text = canonical_token(rng);
        let at = rng.usize(..text.len());
        text.replace_range(at..(at + rng.usize(..4)).min(text.len()), &awkward_text(rng, 3));
        if let Ok(token) = text.parse::<ServiceToken>() {
            assert_eq!(parse(&token.expose()), token);
            assert!(!token.to_string().contains(char::is_control));
        }
    });
}

#[test]
fn other_spellings_mean_the_same() {
    for (spelling, canonical) in [
        ("acs:mns:cn-hangzhou:1:/queues/q", "acs:mns:cn-hangzhou:1:queues/q"),
        ("acs:mns:cn-hangzhou:1:/topics/t", "acs:mns:cn-hangzhou:1:topics/t"),
        ("https://hooks.test/a", "web:https://hooks.test/a"),
        ("web[idempotent, sync]:https://hooks.test/a", "web[sync,idempotent]:https://hooks.test/a"),
        (" queue:resources\n", "queue:resources"),
    ] {
        assert_eq!(parse(spelling).expose(), canonical);
    }
}

#[test]
fn a_wrong_token_is_told_what_is_wrong() {
    for (text, cause) in [
        ("resources", "it must start with queue:"),
        ("queue:", "1 to 240 bytes"),
        ("queue:a b", "a space"),
        ("arn:aws:s3:::bucket", "sqs, sns or lambda"),
        ("arn:aws:sqs:eu-west-1:1", "arn:PARTITION:SERVICE"),
        ("arn:aws:lambda:eu-west-1:1:layer:x", "function:NAME"),
        ("acs:mns:other.test/:1:queues/q", "region contains '.'"),
        ("acs:mns:cn-hangzhou:1:queues/..", "name is empty"),
        ("acs:fc:cn-hangzhou:1:services/s", "functions/NAME"),
        ("web[async]:https://hooks.test/", "sync and idempotent"),
        ("web:ftp://hooks.test/", "http or https"),
        (&format!("queue:{}", "q".repeat(600)), "512 characters"),
    ] {
        let error = text.parse::<ServiceToken>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_web_token_prints_without_its_credentials() {
    let token = parse("web[sync]:https://user:secret@hooks.test/secret?key=secret");
    assert_eq!(format!("{token} {token:?}"), "web[sync]:https://hooks.test web[sync]:https://hooks.test");
}
