//! A TCP proxy whose connections can be stalled and cut.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::sleep;

use super::free_port;

#[derive(Clone, Copy, Default)]
struct Valves {
    holds_requests: bool,
    holds_answers: bool,
    /// A connection lasts until this changes.
    cuts: usize,
}

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    valves: watch::Sender<Valves>,
}

impl Proxy {
    /// Connections go to each of the loopback ports `targets` in turn.
    pub(crate) async fn at(host: Ipv4Addr, targets: Vec<u16>) -> Self {
        let address = SocketAddr::from((host, free_port()));
        let listener = TcpListener::bind(address).await.unwrap();
        let (valves, watched) = watch::channel(Valves::default());
        tokio::spawn(async move {
            for target in targets.into_iter().cycle() {
                let (client, _) = listener.accept().await.unwrap();
                tokio::spawn(relay(client, target, watched.clone()));
            }
        });
        Self { address, valves }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Nothing passes until [`release`](Self::release), and nothing is lost.
    pub(crate) fn hold(&self) {
        self.valves.send_modify(|valves| (valves.holds_requests, valves.holds_answers) = (true, true));
    }

    pub(crate) fn release(&self) {
        self.valves.send_modify(|valves| (valves.holds_requests, valves.holds_answers) = (false, false));
    }

    /// Nothing passes for this long, and then everything goes on.
    pub(crate) async fn stall(&self, time: Duration) {
        self.hold();
        sleep(time).await;
        self.release();
    }

    /// Swallows answers for a while first, so that clients cannot know what took effect.
    pub(crate) async fn cut_after(&self, time: Duration) {
        self.valves.send_modify(|valves| valves.holds_answers = true);
        sleep(time).await;
        self.valves.send_modify(|valves| *valves = Valves { cuts: valves.cuts + 1, ..Valves::default() });
    }
}

async fn relay(mut client: TcpStream, target: u16, mut valves: watch::Receiver<Valves>) -> Option<()> {
    let cuts = valves.borrow().cuts;
    let mut server = TcpStream::connect(("127.0.0.1", target)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let requests =
        pump(from_client, to_server, valves.clone(), |now| now.cuts == cuts && !now.holds_requests);
    let answers = pump(from_server, to_client, valves.clone(), |now| now.cuts == cuts && !now.holds_answers);
    tokio::select! {
        ended = requests => ended,
        ended = answers => ended,
        _ = valves.wait_for(|now| now.cuts != cuts) => None,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut valves: watch::Receiver<Valves>,
    is_open: impl Fn(&Valves) -> bool,
) -> Option<()> {
    let mut buffer = vec![0; 32 << 10];
    loop {
        let length = from.read(&mut buffer).await.ok().filter(|length| *length > 0)?;
        valves.wait_for(&is_open).await.ok()?;
        to.write_all(&buffer[..length]).await.ok()?;
    }
}
