//! Queues and topics of MNS, which Alibaba now calls Simple Message Queue.

mod client;
mod queue;
mod sender;
mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use stackhand_protocol::ServiceToken;
use stackhand_protocol::token::Acs;

use self::client::Client;
use self::queue::Queue;
use self::sender::Sender;
use self::wire::Outgoing;
use super::cloud::Cloud;
use crate::leased::Consumers;
use crate::{Consumer, Depth, Error, Message, Subscription, lock};

pub(super) struct Mns {
    cloud: Arc<Cloud>,
    /// Weak, because API callers choose the queues and so could make this grow without end.
    senders: Mutex<HashMap<Acs, Weak<Sender>>>,
    consumers: Consumers,
}

impl Mns {
    pub(super) fn new(cloud: Arc<Cloud>) -> Self {
        Self { cloud, senders: Mutex::default(), consumers: Consumers::default() }
    }

    pub(super) async fn send(&self, queue: &Acs, message: &Message) -> Result<(), Error> {
        self.sender(queue).send(outgoing(message)).await
    }

    /// A topic takes one message a call.
    pub(super) async fn publish(&self, topic: &Acs, message: &Message) -> Result<(), Error> {
        let (client, message) = (Client::topic(&self.cloud, topic), outgoing(message));
        sender::check_size(&client, &message)?;
        client.publish(&message).await
    }

    pub(super) fn consumer(&self, subscription: &Subscription) -> Result<Box<dyn Consumer>, Error> {
        let Subscription { queue, topic, dead_letter_queue, window, .. } = subscription;
        let client = Client::queue(&self.cloud, as_queue(queue)?);
        if let Some(topic) = topic.as_ref().filter(|topic| !matches!(topic, ServiceToken::MnsTopic(_))) {
            return Err(Error::Refused(format!("the topic of {queue} must be an MNS topic, not {topic}")));
        }
        let dead_letters = match dead_letter_queue {
            None => None,
            Some(other @ ServiceToken::MnsQueue(letters)) if other != queue => Some(self.sender(letters)),
            Some(_) => {
                return Err(Error::Refused(format!(
                    "the dead_letter_queue of {queue} must be another MNS queue"
                )));
            }
        };
        Ok(self.consumers.consumer(Arc::new(Queue { client, dead_letters }), *window))
    }

    pub(super) async fn depth(&self, queue: &ServiceToken) -> Result<Depth, Error> {
        let counts = Client::queue(&self.cloud, as_queue(queue)?).attributes().await?;
        let (waiting, in_flight) = (counts.active_messages.zip(counts.inactive_messages))
            .ok_or_else(|| Error::Refused(format!("MNS does not tell how many messages {queue} holds")))?;
        Ok(Depth { waiting: waiting.saturating_add(counts.delay_messages), in_flight })
    }

    pub(super) async fn flush(&self) {
        self.consumers.flush().await;
    }

    fn sender(&self, queue: &Acs) -> Arc<Sender> {
        let mut senders = lock(&self.senders);
        senders.get(queue).and_then(Weak::upgrade).unwrap_or_else(|| {
            let sender = Arc::new(Sender::new(Client::queue(&self.cloud, queue)));
            senders.retain(|_, sender| sender.strong_count() > 0);
            senders.insert(queue.clone(), Arc::downgrade(&sender));
            sender
        })
    }
}

fn outgoing(message: &Message) -> Outgoing {
    Outgoing::new(&message.body, message.attributes.to_pairs())
}

fn as_queue(token: &ServiceToken) -> Result<&Acs, Error> {
    match token {
        ServiceToken::MnsQueue(queue) => Ok(queue),
        _ => Err(Error::Refused(format!("{token} is not a queue"))),
    }
}
