//! Plays the stack engine: it takes the replies to one [`Work`], and checks each.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::routing::post;
use axum::serve::ListenerExt;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::support::PATIENCE;
use crate::work::Work;

pub(crate) struct Engine {
    pub(crate) url: String,
    pub(crate) work: Work,
    tally: Arc<watch::Sender<Tally>>,
    server: JoinHandle<std::io::Result<()>>,
}

struct Tally {
    is_answered: Vec<bool>,
    answered: usize,
    /// Waiters are woken at this count, and not for every reply.
    awaited: usize,
    fault: Option<String>,
}

impl Engine {
    pub(crate) fn start(work: Work) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let listener = socket.listen(4096).unwrap().tap_io(|stream| stream.set_nodelay(true).unwrap());
        let tally = Tally { is_answered: vec![false; work.count], answered: 0, awaited: 0, fault: None };
        let tally = Arc::new(watch::Sender::new(tally));
        let routes = axum::Router::new().route("/{number}", post(take)).with_state((work, tally.clone()));
        Self { url, work, tally, server: tokio::spawn(axum::serve(listener, routes).into_future()) }
    }

    /// How many requests have their reply. Panics if any reply was wrong, or came twice.
    pub(crate) fn answered(&self) -> usize {
        let tally = self.tally.borrow();
        assert_eq!(tally.fault, None);
        tally.answered
    }

    pub(crate) async fn until_answered(&self, count: usize) {
        self.tally.send_modify(|tally| tally.awaited = count);
        let mut changes = self.tally.subscribe();
        while let before = self.answered()
            && before < count
        {
            let _ = timeout(PATIENCE, changes.changed()).await;
            assert!(self.answered() > before, "the replies stopped at {before} of {count}");
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn take(
    State((work, tally)): State<(Work, Arc<watch::Sender<Tally>>)>,
    Path(number): Path<usize>,
    body: Bytes,
) {
    let is_right = work.is_answered_by(number, &body);
    tally.send_if_modified(|tally| {
        if is_right && !std::mem::replace(&mut tally.is_answered[number], true) {
            tally.answered += 1;
            return tally.answered == tally.awaited;
        }
        let what = if is_right { "repeated" } else { "wrong" };
        tally.fault = Some(format!("a {what} reply to request {number}: {}", String::from_utf8_lossy(&body)));
        true
    });
}
