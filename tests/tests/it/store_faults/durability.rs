//! What `doctor` says of a PostgreSQL that can lose commits.

use super::{doctor, number, set, standby_of};
use crate::support::{Database, PrivateServer, assert_has, until};

#[tokio::test]
async fn doctor_warns_of_each_way_to_lose_a_commit() {
    let primary = PrivateServer::postgres("").await;
    // It may not see the state of a replica.
    primary
        .database()
        .execute("CREATE ROLE plain LOGIN; GRANT CREATE ON SCHEMA public TO plain".into())
        .await;
    let configs =
        [primary.url(), primary.url().replace("postgres@", "plain@")].map(|url| Database { url }.config());
    let assert_warnings = async |expected: &[&str]| {
        for config in &configs {
            let findings = doctor(config).await;
            assert_eq!(findings.matches("warning: ").count(), expected.len(), "{findings}");
            assert!(!findings.contains("fault: "), "{findings}");
            expected.iter().for_each(|part| assert_has(&findings, part));
        }
    };
    let change = async |name: &str, value: &str| {
        set(&primary, &format!("{name} = '{value}'")).await;
        let is_set = format!("SELECT COUNT(*) WHERE current_setting('{name}') = '{value}'");
        until("the setting", async || number(&primary.url(), &is_set).await == 1).await;
    };
    change("synchronous_commit", "local").await;
    assert_warnings(&[]).await;
    change("synchronous_commit", "off").await;
    assert_warnings(&["synchronous_commit is off, so a crash loses commits"]).await;

    change("synchronous_commit", "on").await;
    let mut standby = standby_of(&primary).await;
    assert_warnings(&["has asynchronous replicas (1)"]).await;
    change("synchronous_standby_names", "standby").await;
    let in_step = "SELECT COUNT(*) FROM pg_stat_replication WHERE sync_state = 'sync'";
    until("the replica to be synchronous", async || number(&primary.url(), in_step).await == 1).await;
    assert_warnings(&[]).await;
    change("synchronous_commit", "local").await;
    assert_warnings(&["synchronous_commit is local, so a failover loses commits"]).await;

    change("synchronous_commit", "on").await;
    standby.stop().await;
    let replicas = "SELECT COUNT(*) FROM pg_stat_replication";
    until("the replica to leave", async || number(&primary.url(), replicas).await == 0).await;
    assert_warnings(&["none is connected"]).await;
}
