//! Lets acknowledgements share a frame. A quorum queue logs each frame, and answers it with a delivery.
//!
//! One frame can acknowledge every message up to a tag, so it serves only those with nothing unsettled
//! before them. Any other waits a moment for that, and then gets a frame of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use lapin::Channel;
use lapin::options::BasicAckOptions;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::link::Link;
use crate::driven::{self, Answer};
use crate::{Error, lock};

const LINGER: Duration = Duration::from_millis(10);
/// A message that has been the oldest for this long is a slow one, and not worth waiting for.
const SLOW: Duration = Duration::from_millis(100);

/// The acknowledgements of one channel.
pub(super) struct Acks {
    unsettled: Arc<Mutex<Unsettled>>,
    wanted: mpsc::UnboundedSender<(u64, Answer<()>)>,
}

#[derive(Default)]
struct Unsettled {
    tags: BTreeSet<u64>,
    highest: u64,
}

impl Unsettled {
    /// Tags count up by one. A message that never reached us stays here, so no frame covers it.
    fn add(&mut self, tag: u64) {
        self.tags.extend(self.highest + 1..=tag);
        self.highest = self.highest.max(tag);
    }

    /// How many of the lowest tags are all among `ready`.
    fn coverable<T>(&self, ready: &BTreeMap<u64, T>) -> usize {
        self.tags.iter().zip(ready.keys()).take_while(|(unsettled, ready)| unsettled == ready).count()
    }
}

impl Acks {
    pub(super) fn start(link: Arc<Link>, channel: Channel, prefetch: u16) -> Self {
        let (unsettled, (wanted, inbox)) = (Arc::<Mutex<_>>::default(), mpsc::unbounded_channel());
        let enough = usize::from(prefetch).div_ceil(4);
        tokio::spawn(Writer { link, channel, unsettled: unsettled.clone(), enough }.run(inbox));
        Self { unsettled, wanted }
    }

    pub(super) fn note_delivery(&self, tag: u64) {
        lock(&self.unsettled).add(tag);
    }

    /// Only once the frame is written: else an acknowledgement could overtake it, and cover its message.
    pub(super) fn note_release(&self, tag: u64) {
        lock(&self.unsettled).tags.remove(&tag);
    }

    /// Returns when the frame is written, which happens even if the future is dropped.
    pub(super) fn ack(&self, tag: u64) -> impl Future<Output = Result<(), Error>> + use<> {
        let (answer, answered) = oneshot::channel();
        let _ = self.wanted.send((tag, answer));
        async { answered.await.map_err(|_| driven::closed())? }
    }
}

struct Writer {
    link: Arc<Link>,
    channel: Channel,
    unsettled: Arc<Mutex<Unsettled>>,
    /// So many are worth a frame at once.
    enough: usize,
}

/// By tag, each with the time at which it must go.
type Ready = BTreeMap<u64, (Instant, Answer<()>)>;

impl Writer {
    async fn run(self, mut inbox: mpsc::UnboundedReceiver<(u64, Answer<()>)>) {
        let (mut ready, mut arrived, mut due) = (Ready::new(), Vec::new(), None);
        let (mut oldest, mut oldest_since) = (None, Instant::now());
        loop {
            let receive = inbox.recv_many(&mut arrived, usize::MAX);
            let count = match due {
                Some(due) => timeout_at(due, receive).await.ok(),
                None => Some(receive.await),
            };
            let now = Instant::now();
            if count == Some(0) {
                return self.write(&mut ready, now + LINGER).await;
            }
            let first = lock(&self.unsettled).tags.first().copied();
            if first != oldest {
                (oldest, oldest_since) = (first, now);
            }
            let by = if now - oldest_since < SLOW { now + LINGER } else { now };
            ready.extend(arrived.drain(..).map(|(tag, answer)| (tag, (by, answer))));
            due = Some(due.map_or(by, |due: Instant| due.min(by)));
            if due <= Some(now) || self.is_worth_a_frame(&ready) {
                self.write(&mut ready, now).await;
                due = ready.values().map(|(due, _)| *due).min();
            }
        }
    }

    fn is_worth_a_frame(&self, ready: &Ready) -> bool {
        let unsettled = lock(&self.unsettled);
        let wanted = self.enough.min(unsettled.tags.len());
        ready.len() >= wanted && unsettled.coverable(ready) >= wanted
    }

    /// One frame for all that one can cover, and one each for the others that are due by then.
    async fn write(&self, ready: &mut Ready, by: Instant) {
        let coverable = lock(&self.unsettled).coverable(ready);
        let covered: Vec<_> = std::iter::from_fn(|| ready.pop_first()).take(coverable).collect();
        let alone: Vec<_> = ready.extract_if(.., |_, (due, _)| *due <= by).collect();
        let frames = covered.last().map(|(tag, _)| (*tag, true)).into_iter();
        let frames = frames.chain(alone.iter().map(|(tag, _)| (*tag, false)));
        let frames = frames.map(|(tag, multiple)| self.channel.basic_ack(tag, BasicAckOptions { multiple }));
        let written = self.link.call(async { join_all(frames).await.into_iter().collect() }).await;
        let mut unsettled = lock(&self.unsettled);
        for (tag, (_, answer)) in covered.into_iter().chain(alone) {
            if written.is_ok() {
                unsettled.tags.remove(&tag);
            }
            let _ = answer.send(written.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coverable(delivered: &[u64], ready: &[u64]) -> usize {
        let mut unsettled = Unsettled::default();
        delivered.iter().for_each(|tag| unsettled.add(*tag));
        unsettled.coverable(&ready.iter().map(|tag| (*tag, ())).collect())
    }

    #[test]
    fn a_frame_stops_short_of_the_first_message_that_is_still_at_work() {
        assert_eq!(coverable(&[1, 2, 3, 4], &[1, 2, 4]), 2);
        assert_eq!(coverable(&[1, 2, 3, 4], &[2, 3, 4]), 0);
        assert_eq!(coverable(&[1, 2, 3, 4], &[1, 2, 3, 4]), 4);
    }

    #[test]
    fn a_frame_never_covers_a_message_that_did_not_reach_us() {
        assert_eq!(coverable(&[1, 3], &[1, 3]), 1);
        assert_eq!(coverable(&[1, 3, 2], &[1, 2, 3]), 3);
    }
}
