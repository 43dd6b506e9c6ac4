//! The hosts that `tests/peers/network` makes, and what can go wrong between them.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures::future::join_all;
use tokio::process::Command;
use tokio::time::sleep;

/// No host has this hardware address, so frames for it vanish without an error to the sender.
const NOWHERE: &str = "02:00:00:00:00:ff";

/// By the last byte of its address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::chaos) struct Host(u8);

/// Where the test itself and the dispatchers run.
pub(super) const HOME: Host = Host(1);
pub(super) const BROKERS: [Host; 3] = [Host(2), Host(3), Host(4)];
pub(super) const DATABASES: [Host; 2] = [Host(5), Host(6)];
pub(super) const WORKERS: [Host; 3] = [Host(7), Host(8), Host(9)];

impl Host {
    /// It refuses outside the private network, where the address would be someone else's.
    pub(in crate::chaos) fn address(self) -> Ipv4Addr {
        let is_inside = std::env::var("STACKHAND_TEST_NETWORK").is_ok_and(|home| home == "10.201.0.1");
        assert!(is_inside, "this test needs the hosts of tests/peers/network; run `make chaos`");
        Ipv4Addr::new(10, 201, 0, self.0)
    }

    /// The words that make a command run on this host.
    pub(in crate::chaos) fn launcher(self) -> Vec<String> {
        let namespace = format!("--net=/run/netns/{}", self.address());
        if self == HOME { Vec::new() } else { vec!["nsenter".into(), namespace] }
    }

    async fn run(self, command: String) {
        let words: Vec<_> =
            self.launcher().into_iter().chain(command.split(' ').map(str::to_owned)).collect();
        let output = Command::new(&words[0]).args(&words[1..]).output().await.unwrap();
        assert!(output.status.success(), "{words:?}: {output:?}");
    }

    async fn lose_packets_to(self, other: Self) {
        self.run(format!("ip neighbour replace {} dev eth0 lladdr {NOWHERE} nud permanent", other.address()))
            .await;
    }

    async fn reach_again(self, other: Self) {
        self.run(format!("ip neighbour delete {} dev eth0", other.address())).await;
    }
}

/// No packet passes between `one` and `others` for this long. Connections stay open, and go silent.
pub(super) async fn partition(one: Host, others: &[Host], time: Duration) {
    let both_ways = || others.iter().flat_map(|other| [(one, *other), (*other, one)]);
    join_all(both_ways().map(|(from, to)| from.lose_packets_to(to))).await;
    sleep(time).await;
    join_all(both_ways().map(|(from, to)| from.reach_again(to))).await;
}

/// Loses the answers of `servers` for a while, and then resets their clients' connections.
pub(super) async fn cut_after(servers: &[Host], time: Duration) {
    let clients = || WORKERS.into_iter().chain([HOME]);
    let pairs = || servers.iter().flat_map(|server| clients().map(|client| (*server, client)));
    join_all(pairs().map(|(server, client)| server.lose_packets_to(client))).await;
    sleep(time).await;
    join_all(pairs().map(|(server, client)| client.run(format!("ss --tcp --kill dst {}", server.address()))))
        .await;
    join_all(pairs().map(|(server, client)| server.reach_again(client))).await;
}
