//! A PostgreSQL primary with a synchronous replica, run as a cluster manager would run it.

use std::io::Write;
use std::time::Duration;

use rustix::process::Signal;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::time::sleep;

use super::network::DATABASES;
use super::node::Node;
use crate::chaos::schedule::LEASE;
use crate::support::{Database, Sandbox, until};

const PORT: u16 = 5432;
const CONFIGURATION: &str = "shared_buffers = 512MB\nmax_wal_size = 2GB\nwal_keep_size = 512MB\nwal_retrieve_retry_interval = 200ms\n";
/// How long a former primary goes on serving reads that grow stale.
const READ_ONLY_TIME: Duration = Duration::from_secs(12);

pub(super) struct Postgres {
    primary: Node,
    replica: Node,
}

impl Postgres {
    pub(super) async fn start(sandbox: &Sandbox) -> Self {
        let [primary, replica] = DATABASES.map(|host| Node::new(sandbox, host, PORT, CONFIGURATION));
        let mut this = Self { primary, replica };
        this.start_primary().await;
        let rules = std::fs::File::options().append(true).open(this.primary.folder.join("data/pg_hba.conf"));
        writeln!(rules.unwrap(), "host replication all samenet trust").unwrap();
        execute(&this.primary, "SELECT pg_reload_conf()").await;
        this.rebuild_replica().await;
        this
    }

    /// Both hosts, whichever is the primary.
    pub(super) fn database() -> Database {
        let hosts = DATABASES.map(|host| format!("{}:{PORT}", host.address()));
        Database { url: format!("postgres://postgres@{}/postgres", hosts.join(",")) }
    }

    pub(super) async fn restart(&mut self, crash: bool) {
        self.primary.end_with(if crash { Signal::QUIT } else { Signal::INT }).await;
        sleep(LEASE).await;
        self.start_primary().await;
        self.until_synchronous().await;
    }

    /// The primary dies, and it takes a lease to notice.
    pub(super) async fn fail_over(&mut self) {
        self.primary.end_with(Signal::QUIT).await;
        sleep(LEASE).await;
        self.promote().await;
        self.rebuild_replica().await;
    }

    pub(super) async fn switch_over(&mut self) {
        self.primary.end_with(Signal::INT).await;
        self.promote().await;
        self.rebuild_replica().await;
    }

    /// The old primary keeps its connections, and only refuses writes.
    pub(super) async fn switch_over_and_leave_read_only(&mut self) {
        set(&self.primary, "default_transaction_read_only", "on").await;
        until_true(&self.primary, "SELECT count(backend_xid) = 0 FROM pg_stat_activity").await;
        self.promote().await;
        sleep(READ_ONLY_TIME).await;
        self.replica.end_with(Signal::QUIT).await;
        self.rebuild_replica().await;
    }

    async fn start_primary(&mut self) {
        self.primary.spawn("postgres", |command| command);
        until_up(&mut self.primary).await;
    }

    /// The new primary commits alone until it has a replica, since it was copied before one was required.
    async fn promote(&mut self) {
        std::mem::swap(&mut self.primary, &mut self.replica);
        execute(&self.primary, "SELECT pg_promote(wait => false)").await;
        until_true(&self.primary, "SELECT NOT pg_is_in_recovery()").await;
    }

    async fn rebuild_replica(&mut self) {
        let primary = self.primary.host.address().to_string();
        self.replica.spawn("postgres-replica", |command| command.arg(primary));
        until_up(&mut self.replica).await;
        until_true(&self.primary, "SELECT count(*) = 1 FROM pg_stat_replication WHERE state = 'streaming'")
            .await;
        set(&self.primary, "synchronous_standby_names", "*").await;
        self.until_synchronous().await;
    }

    async fn until_synchronous(&self) {
        until_true(&self.primary, "SELECT count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync'")
            .await;
        // This commit waits until the replica has it, and so all that the primary committed alone.
        execute(&self.primary, "SELECT pg_logical_emit_message(true, 'chaos', '')").await;
    }
}

fn url(node: &Node) -> String {
    format!("postgres://postgres@{}:{PORT}/postgres", node.host.address())
}

async fn execute(node: &Node, sql: &str) {
    Database { url: url(node) }.execute(sql.to_owned()).await;
}

async fn set(node: &Node, name: &str, value: &str) {
    execute(node, &format!("ALTER SYSTEM SET {name} = '{value}'")).await;
    execute(node, "SELECT pg_reload_conf()").await;
}

async fn until_up(node: &mut Node) {
    until("PostgreSQL", async || {
        node.assert_runs();
        PgConnection::connect(&url(node)).await.is_ok()
    })
    .await;
}

async fn until_true(node: &Node, query: &str) {
    let mut connection = PgConnection::connect(&url(node)).await.unwrap();
    until(query, async || sqlx::query_scalar(AssertSqlSafe(query)).fetch_one(&mut connection).await.unwrap())
        .await;
}
