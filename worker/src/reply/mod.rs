//! Sends replies to response URLs, and files the messages that could not be handled.

mod allow_list;
mod dead_letters;
mod http;

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use stackhand_ledger::{Outgoing, SendResult};
use stackhand_protocol::{Backoff, ResponseUrl};
use tokio::time::Instant;
use url::Url;

pub(crate) use self::allow_list::AllowList;
pub(crate) use self::dead_letters::{DeadLetters, note_dead_letter};
pub(crate) use self::http::{Http, Post};
use crate::metrics;

/// Tries that keep the slot. Later ones are scheduled by the ledger, and hold none.
const QUICK_TRIES: usize = 4;
const QUICK_TRIES_END: Duration = Duration::from_secs(3);
const LONGEST_TRY: Duration = Duration::from_secs(10);

/// The response URL of a `sync` call, whose endpoint reads the reply from the ledger. ROS may send no URL
/// with one, or one where nobody listens.
pub(crate) static SYNC_CALLER: LazyLock<Url> =
    LazyLock::new(|| Url::parse("http://sync-caller.invalid").expect("it is a URL"));

pub(crate) struct Replier {
    pub(crate) post: Box<dyn Post>,
    pub(crate) allow_list: AllowList,
}

impl Replier {
    pub(crate) async fn send(&self, outgoing: &Outgoing, url: &ResponseUrl) -> SendResult {
        // The host settles nearly every case, and unlike an origin it is not copied.
        if url.expose().host_str() == SYNC_CALLER.host_str() && url.expose().origin() == SYNC_CALLER.origin()
        {
            return SendResult::Delivered;
        }
        // Another pool's worker may have admitted the request, and can still send this.
        if let Err(why) = self.allow_list.check(url) {
            return SendResult::Failed(why);
        }
        let body = Bytes::from(outgoing.reply.to_body(&outgoing.subject, url));
        let is_late = outgoing.time_left.is_zero();
        // A server that does not answer must leave time for another try.
        let patience = if is_late { LONGEST_TRY } else { outgoing.time_left / 4 };
        let patience = patience.clamp(Duration::from_secs(1), LONGEST_TRY);
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let (began, mut tries) = (Instant::now(), 0);
        loop {
            tries += 1;
            let result = self.post.post(outgoing.subject.dialect, url, body.clone(), patience).await;
            let is_last = tries == QUICK_TRIES || began.elapsed() > QUICK_TRIES_END;
            match &result {
                SendResult::Delivered => metrics::reply("delivered"),
                SendResult::Failed(error) if !(is_late && is_last) => {
                    metrics::reply("retried");
                    tracing::warn!(error, "the reply did not arrive, and will be sent again");
                    if !is_last {
                        tokio::time::sleep(backoff.next_delay()).await;
                        continue;
                    }
                }
                SendResult::Failed(error) | SendResult::Refused(error) => {
                    metrics::reply("refused");
                    tracing::error!(error, "the reply was refused; it is kept, and can be sent again");
                    return SendResult::Refused(error.clone());
                }
            }
            return result;
        }
    }
}
