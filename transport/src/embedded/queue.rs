use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::named::{self, DELIVERY_LIMIT};
use crate::{Attributes, Depth, Error, Message, lock};

/// Dead letters may never be read, so the oldest are dropped when their count or their size passes its bound.
const MAX_DEAD_LETTERS: usize = 1000;
const MAX_DEAD_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Stored {
    pub(super) body: Bytes,
    pub(super) attributes: Attributes,
    pub(super) earlier_deliveries: u32,
    pub(super) dead_letter_reason: Option<String>,
}

impl Stored {
    pub(super) fn new(message: &Message) -> Self {
        let (body, attributes) = (message.body.clone(), message.attributes.clone());
        Self { body, attributes, earlier_deliveries: 0, dead_letter_reason: None }
    }
}

pub(super) struct Queue {
    name: String,
    /// Absent on a queue that itself holds dead letters.
    dead_letters: Option<Arc<Queue>>,
    contents: Mutex<Contents>,
    arrivals: Notify,
}

#[derive(Default)]
struct Contents {
    waiting: VecDeque<Stored>,
    waiting_bytes: usize,
    in_flight: u64,
}

impl Contents {
    fn pop(&mut self) -> Option<Stored> {
        self.waiting.pop_front().inspect(|message| self.waiting_bytes -= message.body.len())
    }
}

impl Queue {
    pub(super) fn new(name: &str, dead_letters: Option<Arc<Self>>) -> Self {
        Self { name: name.to_owned(), dead_letters, contents: Mutex::default(), arrivals: Notify::new() }
    }

    pub(super) fn push(&self, message: Stored) {
        let mut contents = lock(&self.contents);
        contents.waiting_bytes += message.body.len();
        contents.waiting.push_back(message);
        while self.dead_letters.is_none()
            && (contents.waiting.len() > MAX_DEAD_LETTERS || contents.waiting_bytes > MAX_DEAD_BYTES)
        {
            contents.pop();
        }
        self.arrivals.notify_waiters();
    }

    /// Waits for messages, which count as in flight until each is finished or given back.
    pub(super) async fn take(&self, max: usize) -> Vec<Stored> {
        loop {
            let arrival = self.arrivals.notified();
            {
                let mut contents = lock(&self.contents);
                let taken: Vec<_> = std::iter::from_fn(|| contents.pop()).take(max).collect();
                if !taken.is_empty() {
                    contents.in_flight += taken.len() as u64;
                    return taken;
                }
            }
            arrival.await;
        }
    }

    pub(super) fn finish(&self) {
        lock(&self.contents).in_flight -= 1;
    }

    pub(super) fn give_back(&self, mut message: Stored) {
        message.earlier_deliveries = message.earlier_deliveries.saturating_add(1);
        if message.earlier_deliveries > DELIVERY_LIMIT && self.bury(&message, "delivery_limit").is_ok() {
            return self.finish();
        }
        let mut contents = lock(&self.contents);
        contents.in_flight -= 1;
        contents.waiting_bytes += message.body.len();
        contents.waiting.push_front(message);
        self.arrivals.notify_waiters();
    }

    /// Copies a message to the dead-letter queue.
    pub(super) fn bury(&self, message: &Stored, reason: &str) -> Result<(), Error> {
        let dead_letters = self.dead_letters.as_ref().ok_or_else(|| named::already_dead(&self.name))?;
        let dead_letter_reason = Some(crate::dead_letter::reason(reason));
        dead_letters.push(Stored { earlier_deliveries: 0, dead_letter_reason, ..message.clone() });
        Ok(())
    }

    pub(super) fn depth(&self) -> Depth {
        let contents = lock(&self.contents);
        Depth { waiting: contents.waiting.len() as u64, in_flight: contents.in_flight }
    }
}
