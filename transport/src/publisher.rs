use async_trait::async_trait;
use bytes::Bytes;
use stackhand_protocol::ServiceToken;

use crate::{Error, Message};

/// Sends requests to service tokens.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// Returns once the other side has taken responsibility for the message, or within about ten
    /// seconds with an error. Call it concurrently: confirms are pipelined and sends are batched.
    async fn publish(&self, token: &ServiceToken, message: &Message) -> Result<Published, Error>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Published {
    /// The reply will come to the response URL.
    Accepted,
    /// A `web[sync]` endpoint answered at once, with this body.
    Answered(Bytes),
}
