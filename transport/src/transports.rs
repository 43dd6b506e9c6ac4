//! Picks the back end for a token.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use stackhand_protocol::ServiceToken;

use crate::{Consumer, Depth, Error, Message, Published, Publisher, Subscription};
use crate::{alibaba, amqp, aws, embedded, web};

/// The configuration sections of the back ends.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub amqp: Option<amqp::Settings>,
    pub aws: aws::Settings,
    pub alibaba: alibaba::Settings,
    pub web: web::Settings,
    /// Whether dispatcher and worker share this process, so that the embedded queue can join them.
    pub one_process: bool,
}

/// One broker or cloud. It connects on first use, never when it is made.
#[async_trait]
pub(crate) trait Backend: Publisher {
    fn consumer(&self, subscription: Subscription) -> Result<Box<dyn Consumer>, Error>;

    async fn depth(&self, queue: &ServiceToken) -> Result<Depth, Error>;

    /// Sends what is still batched, such as acknowledgements, and hangs up.
    async fn close(&self) {}
}

/// Every back end, behind one handle that is cheap to clone.
#[derive(Clone)]
pub struct Transports {
    broker: Option<Arc<dyn Backend>>,
    has_amqp: bool,
    aws: Arc<dyn Backend>,
    alibaba: Arc<alibaba::Alibaba>,
    web: Arc<dyn Publisher>,
}

impl Transports {
    /// Checks the settings. Nothing connects until it is used.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let has_amqp = settings.amqp.is_some();
        let broker = match settings.amqp {
            Some(amqp) => Some(amqp::backend(amqp)?),
            None => settings.one_process.then(embedded::backend),
        };
        Ok(Self {
            broker,
            has_amqp,
            aws: aws::backend(settings.aws)?,
            alibaba: alibaba::backend(settings.alibaba)?,
            web: web::publisher(settings.web)?,
        })
    }

    /// Checks the subscription. The consumer connects when it is used.
    pub fn consumer(&self, subscription: Subscription) -> Result<Box<dyn Consumer>, Error> {
        self.backend(&subscription.queue)?.consumer(subscription)
    }

    pub async fn depth(&self, queue: &ServiceToken) -> Result<Depth, Error> {
        self.backend(queue)?.depth(queue).await
    }

    /// The object's content, or `None` if it is larger than `limit` bytes.
    pub async fn oss_object(
        &self,
        object: alibaba::OssObject<'_>,
        limit: usize,
    ) -> Result<Option<Bytes>, Error> {
        self.alibaba.oss_object(object, limit).await
    }

    /// Whether what is published to `token` stays in this process's memory, and dies with it.
    pub fn is_embedded(&self, token: &ServiceToken) -> bool {
        matches!(token, ServiceToken::Queue(_) | ServiceToken::Topic(_)) && !self.has_amqp
    }

    pub async fn close(&self) {
        let backends = self.broker.as_deref().into_iter().chain([&*self.aws, &*self.alibaba]);
        futures::future::join_all(backends.map(|backend| backend.close())).await;
    }

    fn backend(&self, token: &ServiceToken) -> Result<&dyn Backend, Error> {
        use ServiceToken::*;
        match token {
            Queue(_) | Topic(_) => self.broker.as_deref().ok_or_else(|| {
                Error::Refused(format!(
                    "{token} needs a broker: set amqp.url, or run `stackhand dev` for the embedded queue"
                ))
            }),
            Sqs(_) | Sns(_) | Lambda(_) => Ok(&*self.aws),
            MnsQueue(_) | MnsTopic(_) | Function { .. } => Ok(&*self.alibaba),
            Web(_) => Err(Error::Refused(format!("{token} is not a queue"))),
        }
    }
}

#[async_trait]
impl Publisher for Transports {
    async fn publish(&self, token: &ServiceToken, message: &Message) -> Result<Published, Error> {
        match token {
            ServiceToken::Web(_) => self.web.publish(token, message).await,
            _ => self.backend(token)?.publish(token, message).await,
        }
    }
}
