//! Service tokens: where a request goes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use url::Url;

/// ROS's limit, and above the longest AWS name.
const MAX_TOKEN_CHARS: usize = 512;
/// AMQP allows 255 bytes; the rest is room for the suffix of a dead-letter queue.
const MAX_NAME_BYTES: usize = 240;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ServiceToken {
    /// `queue:NAME`, on RabbitMQ or the embedded queue.
    Queue(String),
    /// `topic:NAME`, likewise.
    Topic(String),
    Sqs(Arn),
    Sns(Arn),
    /// Its `name` may end in `:QUALIFIER`.
    Lambda(Arn),
    MnsQueue(Acs),
    MnsTopic(Acs),
    /// Function Compute: 2.0 with a service, 3.0 without.
    Function {
        function: Acs,
        service: Option<String>,
    },
    Web(Web),
}

/// An AWS resource.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Arn {
    pub partition: String,
    pub region: String,
    pub account: String,
    pub name: String,
}

/// An Alibaba Cloud resource.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Acs {
    pub region: String,
    pub account: String,
    pub name: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Web {
    pub url: Url,
    /// The HTTP response is the reply.
    pub sync: bool,
    /// A Create may be sent again.
    pub idempotent: bool,
}

/// Completes a sentence that starts with the name of the field or setting.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("is not a service token: {0}")]
pub struct InvalidToken(String);

fn invalid<T>(why: impl Into<String>) -> Result<T, InvalidToken> {
    Err(InvalidToken(why.into()))
}

impl ServiceToken {
    /// The token as typed, which for a web token may hold a credential.
    pub fn expose(&self) -> String {
        match self {
            Self::Web(web) => format!("{}{}", web.prefix(), web.url),
            other => other.to_string(),
        }
    }
}

impl Web {
    fn prefix(&self) -> &'static str {
        match (self.sync, self.idempotent) {
            (false, false) => "web:",
            (true, false) => "web[sync]:",
            (false, true) => "web[idempotent]:",
            (true, true) => "web[sync,idempotent]:",
        }
    }
}

impl FromStr for ServiceToken {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        if text.chars().count() > MAX_TOKEN_CHARS {
            return invalid(format!("it is longer than {MAX_TOKEN_CHARS} characters"));
        }
        let text = text.trim();
        match text.split_once(':').unwrap_or((text, "")) {
            ("queue", name) => broker_name(name).map(Self::Queue),
            ("topic", name) => broker_name(name).map(Self::Topic),
            ("arn", rest) => aws(rest),
            ("acs", rest) => alibaba(rest),
            ("http" | "https", _) => web("", text),
            ("web", url) => web("", url),
            (head, url) => match head.strip_prefix("web[").and_then(|head| head.strip_suffix(']')) {
                Some(options) => web(options, url),
                None => invalid("it must start with queue:, topic:, arn:, acs:, web:, http:// or https://"),
            },
        }
    }
}

fn broker_name(name: &str) -> Result<String, InvalidToken> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return invalid(format!("the name must have 1 to {MAX_NAME_BYTES} bytes"));
    }
    if name.contains(|c: char| c.is_control() || c.is_whitespace()) {
        return invalid("the name contains a space or a control character");
    }
    Ok(name.to_owned())
}

/// Parts end up in host names and paths, so they hold nothing that could change either.
fn part(what: &str, text: &str, also: &str) -> Result<String, InvalidToken> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || also.contains(c);
    match text.chars().find(|c| !allowed(*c)) {
        Some(c) => invalid(format!("its {what} contains {c:?}")),
        None if text.trim_matches('.').is_empty() => invalid(format!("its {what} is empty")),
        None => Ok(text.to_owned()),
    }
}

fn aws(rest: &str) -> Result<ServiceToken, InvalidToken> {
    let &[partition, service, region, account, resource] = &rest.splitn(5, ':').collect::<Vec<_>>()[..]
    else {
        return invalid("an ARN has the form arn:PARTITION:SERVICE:REGION:ACCOUNT:RESOURCE");
    };
    let arn = |name, also| {
        Ok(Arn {
            partition: part("partition", partition, "")?,
            region: part("region", region, "")?,
            account: part("account", account, "")?,
            name: part("name", name, also)?,
        })
    };
    match (service, resource.strip_prefix("function:")) {
        ("sqs", _) => arn(resource, "_.").map(ServiceToken::Sqs),
        ("sns", _) => arn(resource, "_.").map(ServiceToken::Sns),
        ("lambda", Some(name)) => arn(name, "_.:$").map(ServiceToken::Lambda),
        ("lambda", None) => invalid("a Lambda ARN ends in function:NAME"),
        _ => invalid("the service in an ARN must be sqs, sns or lambda"),
    }
}

fn alibaba(rest: &str) -> Result<ServiceToken, InvalidToken> {
    let &[service, region, account, resource] = &rest.splitn(4, ':').collect::<Vec<_>>()[..] else {
        return invalid("it must have the form acs:SERVICE:REGION:ACCOUNT:RESOURCE");
    };
    let acs = |name| {
        Ok(Acs {
            region: part("region", region, "")?,
            account: part("account", account, "")?,
            name: part("name", name, "_.")?,
        })
    };
    let path: Vec<_> = resource.strip_prefix('/').unwrap_or(resource).split('/').collect();
    match (service, &path[..]) {
        ("mns", ["queues", name]) => acs(name).map(ServiceToken::MnsQueue),
        ("mns", ["topics", name]) => acs(name).map(ServiceToken::MnsTopic),
        ("mns", _) => invalid("an MNS token ends in queues/NAME or topics/NAME"),
        ("fc", ["functions", name]) => Ok(ServiceToken::Function { function: acs(name)?, service: None }),
        ("fc", ["services", service, "functions", name]) => Ok(ServiceToken::Function {
            function: acs(name)?,
            service: Some(part("service", service, "_.")?),
        }),
        ("fc", _) => invalid("a Function Compute token ends in [services/SERVICE/]functions/NAME"),
        _ => invalid("the service after acs: must be mns or fc"),
    }
}

fn web(options: &str, url: &str) -> Result<ServiceToken, InvalidToken> {
    let options: Vec<_> = options.split(',').map(str::trim).filter(|option| !option.is_empty()).collect();
    if !options.iter().all(|option| matches!(*option, "sync" | "idempotent")) {
        return invalid("the options of a web token are sync and idempotent");
    }
    match Url::parse(url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(ServiceToken::Web(Web {
            url,
            sync: options.contains(&"sync"),
            idempotent: options.contains(&"idempotent"),
        })),
        Ok(_) => invalid("its URL must be http or https"),
        Err(error) => invalid(format!("its URL is wrong: {error}")),
    }
}

/// The canonical form, fit for a log: a web token shows its origin alone.
impl fmt::Display for ServiceToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arn = |service, kind, Arn { partition, region, account, name }: &Arn| {
            format!("arn:{partition}:{service}:{region}:{account}:{kind}{name}")
        };
        let acs = |service, kind: &str, Acs { region, account, name }: &Acs| {
            format!("acs:{service}:{region}:{account}:{kind}/{name}")
        };
        f.write_str(&match self {
            Self::Queue(name) => format!("queue:{name}"),
            Self::Topic(name) => format!("topic:{name}"),
            Self::Sqs(queue) => arn("sqs", "", queue),
            Self::Sns(topic) => arn("sns", "", topic),
            Self::Lambda(function) => arn("lambda", "function:", function),
            Self::MnsQueue(queue) => acs("mns", "queues", queue),
            Self::MnsTopic(topic) => acs("mns", "topics", topic),
            Self::Function { function, service: None } => acs("fc", "functions", function),
            Self::Function { function, service: Some(service) } => {
                acs("fc", &format!("services/{service}/functions"), function)
            }
            Self::Web(web) => format!("{}{}", web.prefix(), web.url.origin().ascii_serialization()),
        })
    }
}

impl fmt::Debug for ServiceToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for ServiceToken {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.expose())
    }
}

impl<'de> Deserialize<'de> for ServiceToken {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(|error| de::Error::custom(format!("the value {error}")))
    }
}
