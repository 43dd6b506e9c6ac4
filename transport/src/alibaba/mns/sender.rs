//! Sends to one queue, in batches.

use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::wire::{MAX_BATCH, MAX_BYTES, Outgoing};
use crate::Error;
use crate::leased::{BatchLimits, Batcher};

const LIMITS: BatchLimits =
    BatchLimits { entries: MAX_BATCH, bytes: MAX_BYTES, linger: Duration::from_millis(10) };

pub(super) struct Sender {
    client: Arc<Client>,
    batcher: Batcher<Outgoing, Result<(), Error>>,
}

impl Sender {
    pub(super) fn new(client: Client) -> Self {
        let client = Arc::new(client);
        let shared = client.clone();
        let batcher = Batcher::new(LIMITS, move |messages: Vec<Outgoing>| {
            let client = shared.clone();
            async move { client.send(&messages).await }
        });
        Self { client, batcher }
    }

    pub(super) async fn send(&self, message: Outgoing) -> Result<(), Error> {
        check_size(&self.client, &message)?;
        let size = message.size;
        self.batcher.submit(message, size).await.flatten()
    }
}

pub(super) fn check_size(to: &Client, Outgoing { size, .. }: &Outgoing) -> Result<(), Error> {
    if *size > MAX_BYTES {
        let token = &to.token;
        return Err(Error::Refused(format!("the message has {size} bytes, and {token} takes {MAX_BYTES}")));
    }
    Ok(())
}
