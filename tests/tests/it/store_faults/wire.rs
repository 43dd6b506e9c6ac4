//! A TCP proxy whose connections can go silent for good, as they do when a machine vanishes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[derive(Default)]
struct Counts {
    accepted: AtomicUsize,
    /// Connections are numbered from 0, and those below this are silent.
    silent_below: AtomicUsize,
    /// Likewise for those that have sent a LISTEN.
    deaf_below: AtomicUsize,
    listens: AtomicUsize,
}

pub(super) struct Wire {
    pub(super) port: u16,
    counts: Arc<Counts>,
}

impl Wire {
    pub(super) async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let wire = Self { port: listener.local_addr().unwrap().port(), counts: Arc::default() };
        let counts = wire.counts.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, target, counts.accepted.fetch_add(1, SeqCst), counts.clone()));
            }
        });
        wire
    }

    /// Silences every connection, new ones too.
    pub(super) fn cut(&self) {
        self.counts.silent_below.store(usize::MAX, SeqCst);
    }

    /// Lets new connections through. The old ones stay silent.
    pub(super) fn mend(&self) {
        self.counts.silent_below.store(self.counts.accepted.load(SeqCst), SeqCst);
    }

    pub(super) fn silence_listeners(&self) {
        self.counts.deaf_below.store(self.counts.accepted.load(SeqCst), SeqCst);
    }

    pub(super) fn listens(&self) -> usize {
        self.counts.listens.load(SeqCst)
    }
}

async fn relay(mut client: TcpStream, target: u16, number: usize, counts: Arc<Counts>) -> Option<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let (mut asked, mut answered, mut is_listener) = (vec![0; 32 << 10], vec![0; 32 << 10], false);
    loop {
        let (bytes, to) = tokio::select! {
            length = client.read(&mut asked) => (&asked[..length.ok()?], &mut server),
            length = server.read(&mut answered) => (&answered[..length.ok()?], &mut client),
        };
        bytes.first()?;
        if !is_listener && bytes.windows(8).any(|text| text == b"LISTEN \"") {
            is_listener = true;
            counts.listens.fetch_add(1, SeqCst);
        }
        let is_deaf = is_listener && number < counts.deaf_below.load(SeqCst);
        if !is_deaf && number >= counts.silent_below.load(SeqCst) {
            to.write_all(bytes).await.ok()?;
        }
    }
}
