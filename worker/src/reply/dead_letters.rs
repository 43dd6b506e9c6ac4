//! Keeps dead letters in the store, which encrypts them and can list them.

use std::sync::Arc;

use stackhand_protocol::Subject;
use stackhand_store::Store;
use stackhand_store::dead_letters::DeadLetter;
use stackhand_transport::Attributes;

use crate::metrics;

pub(crate) struct DeadLetters {
    pub(crate) store: Store,
    pub(crate) worker: Arc<str>,
}

impl DeadLetters {
    pub(crate) async fn file(
        &self,
        queue: &str,
        subject: Option<Subject>,
        reason: &str,
        attributes: &Attributes,
        body: &[u8],
    ) -> stackhand_store::Result<()> {
        let letter = DeadLetter {
            queue: queue.to_owned(),
            reason: reason.to_owned(),
            worker: self.worker.to_string(),
            subject,
            attributes: attributes.to_pairs().map(|(name, value)| (name.to_owned(), value)).collect(),
        };
        self.store.file_dead_letter(&letter, body).await?;
        note_dead_letter(queue, reason);
        Ok(())
    }
}

pub(crate) fn note_dead_letter(queue: &str, reason: &str) {
    metrics::dead_letter(queue);
    tracing::error!(queue, reason, "the message is a dead letter");
}
