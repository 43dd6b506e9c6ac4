//! Whether PostgreSQL can lose a commit that it has confirmed.

use stackhand_store::probe::PostgresServer;

use super::Area::Store;
use super::Finding;

const HARM: &str = "A request can then go unanswered, or get two outcomes.";

pub(super) fn check(server: &PostgresServer) -> Vec<Finding> {
    [replicas(server), commit_mode(server), fsync(server)].into_iter().flatten().collect()
}

fn has_replicas(server: &PostgresServer) -> bool {
    server.replicas > 0 || server.has_synchronous_standbys
}

fn replicas(server: &PostgresServer) -> Option<Finding> {
    let count = if server.has_synchronous_standbys { server.asynchronous_replicas } else { server.replicas };
    let advice =
        format!("{HARM} Name each replica that may be promoted in synchronous_standby_names, with ANY.");
    if count > 0 {
        let detail =
            format!("PostgreSQL has asynchronous replicas ({count}), and a failover to one loses commits");
        Some(Store.warning(detail, advice))
    } else if server.has_synchronous_standbys && server.replicas == 0 {
        Some(Store.warning(
            "PostgreSQL waits for a synchronous replica, and none is connected",
            "Start the replica, or take it out of synchronous_standby_names. Until then commits hang.",
        ))
    } else {
        None
    }
}

fn commit_mode(server: &PostgresServer) -> Option<Finding> {
    let when = match server.synchronous_commit.as_str() {
        "off" => "a crash",
        "local" if has_replicas(server) => "a failover",
        "remote_write" if has_replicas(server) => "a failover after the replica's machine has crashed",
        _ => return None,
    };
    Some(Store.warning(
        format!("synchronous_commit is {}, so {when} loses commits", server.synchronous_commit),
        format!("{HARM} Set it to on, at least for this user or database."),
    ))
}

fn fsync(server: &PostgresServer) -> Option<Finding> {
    let detail = "fsync is off, so a crash of the database's machine loses commits";
    (!server.has_fsync).then(|| Store.warning(detail, format!("{HARM} Set it to on.")))
}
