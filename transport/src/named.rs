//! The meaning of `queue:NAME` and `topic:NAME`, which RabbitMQ and the embedded queue share.

use stackhand_protocol::ServiceToken;
use stackhand_protocol::redact::printable;

use crate::{Error, Message, Subscription};

/// The last resort against a message that never settles. It is high because a crash or a restart counts
/// against every message in hand, and the worker keeps the true count of attempts.
pub(crate) const DELIVERY_LIMIT: u32 = 1000;
/// The binding that matches every resource type.
pub(crate) const EVERY_TYPE: &str = "#";
const DEAD_SUFFIX: &str = ".dead";
/// AMQP's limit on a routing key.
const MAX_TYPE_BYTES: usize = 255;

/// What a consumer declares.
#[derive(Debug, Clone)]
pub(crate) struct Topology {
    pub(crate) queue: String,
    /// A topic, and the routing keys that lead from it to the queue.
    pub(crate) binding: Option<(String, Vec<String>)>,
}

impl Topology {
    pub(crate) fn of(subscription: &Subscription) -> Result<Self, Error> {
        let token = &subscription.queue;
        let queue = queue_name(token)?.to_owned();
        if subscription.dead_letter_queue.is_some() {
            return Err(Error::Refused(format!(
                "{token} takes no dead_letter_queue: its dead letters go to {token}{DEAD_SUFFIX}"
            )));
        }
        let binding = match &subscription.topic {
            None => None,
            Some(ServiceToken::Topic(topic)) => Some((topic.clone(), binding_keys(&subscription.types)?)),
            Some(other) => {
                return Err(Error::Refused(format!("{token} can be bound to a topic:NAME, not to {other}")));
            }
        };
        Ok(Self { queue, binding })
    }
}

fn binding_keys(types: &[String]) -> Result<Vec<String>, Error> {
    if types.is_empty() || types.iter().any(|name| name == "*") {
        return Ok(vec![EVERY_TYPE.to_owned()]);
    }
    match types.iter().find(|name| name.contains(['*', '#']) || name.len() > MAX_TYPE_BYTES) {
        Some(name) => Err(Error::Refused(format!(
            "a topic cannot bind {name:?}: list whole resource types, or none to bind them all"
        ))),
        None => Ok(types.to_vec()),
    }
}

pub(crate) fn queue_name(token: &ServiceToken) -> Result<&str, Error> {
    match token {
        ServiceToken::Queue(name) => Ok(name),
        other => Err(Error::Refused(format!("{other} is not a queue"))),
    }
}

/// A queue of dead letters has no such queue of its own.
pub(crate) fn dead_letter_queue(queue: &str) -> Option<String> {
    (!queue.ends_with(DEAD_SUFFIX)).then(|| format!("{queue}{DEAD_SUFFIX}"))
}

pub(crate) fn already_dead(queue: &str) -> Error {
    Error::Refused(format!("queue:{queue} holds dead letters, and has no dead-letter queue of its own"))
}

pub(crate) fn routing_key(message: &Message) -> Result<&str, Error> {
    match message.subject.as_ref().map_or("", |subject| &subject.resource_type) {
        name if name.len() <= MAX_TYPE_BYTES => Ok(name),
        _ => Err(Error::Refused(format!("a topic takes resource types of up to {MAX_TYPE_BYTES} bytes"))),
    }
}

pub(crate) fn no_such_queue(queue: &str) -> Error {
    Error::Refused(format!("queue:{queue} does not exist: no worker has declared it"))
}

impl Error {
    /// Whether the broker answered, and said that `queue` has not been declared.
    pub fn is_undeclared(&self, queue: &ServiceToken) -> bool {
        matches!(queue, ServiceToken::Queue(name) if *self == no_such_queue(name))
    }
}

pub(crate) fn no_such_topic(topic: &str) -> Error {
    Error::Refused(format!("topic:{topic} does not exist: no worker has declared it"))
}

pub(crate) fn unbound(topic: &str, resource_type: &str) -> Error {
    let resource_type = printable(resource_type);
    Error::Refused(format!(
        "topic:{topic} routes {resource_type} nowhere: no worker has bound a queue for it"
    ))
}
