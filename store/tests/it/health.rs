//! What the store says of itself, and which keys it lets in.

use stackhand_protocol::settings::Secret;
use stackhand_store::probe::{Schema, probe};
use stackhand_store::{Error, Settings, Store};
use tokio::time::timeout;

use crate::operations::{get, new_operation, submit};
use crate::support::{Database, KEY, PATIENCE, on_each_database, subject};
use crate::upgrades::at_version_3;

on_each_database!(
    a_running_store_notices_a_schema_that_is_too_new,
    a_wrong_key_is_refused_by_a_store_that_schema_4_wrote,
    a_rotation_can_be_taken_back,
);

const OTHER_KEY: &str = "another key for tests, as open as the first";

fn with_keys(database: &Database, keys: &[&str]) -> Settings {
    Settings { encryption_keys: keys.iter().copied().map(Secret::new).collect(), ..database.settings.clone() }
}

async fn is_let_in(settings: &Settings) -> bool {
    match Store::open(settings).unwrap().now().await {
        Err(Error::Misconfigured(why)) if why.contains("store.encryption_keys") => false,
        other => other.map(|_| true).unwrap(),
    }
}

async fn until_health(store: &Store, wanted: impl Fn(&Result<(), Error>) -> bool) {
    let mut health = store.health();
    let reached = timeout(PATIENCE, health.wait_for(wanted)).await.is_ok();
    assert!(reached, "{:?}", health.borrow());
}

async fn a_running_store_notices_a_schema_that_is_too_new(database: Database) {
    let store = database.open();
    until_health(&store, Result::is_ok).await;
    database.execute("INSERT INTO migrations VALUES (901, 901)").await;
    until_health(&store, |health| matches!(health, Err(Error::Misconfigured(why)) if why.contains("901")))
        .await;
    database.execute("DELETE FROM migrations WHERE version = 901").await;
    until_health(&store, Result::is_ok).await;
}

async fn a_wrong_key_is_refused_by_a_store_that_schema_4_wrote(database: Database) {
    let store = at_version_3(&database).await;
    let (kind, state) = match database.settings.is_shared() {
        true => ("postgres", "unhex('01aabbccdd00')"),
        false => ("sqlite", "x'01aabbccdd00'"),
    };
    let migration = format!("{}/migrations/{kind}/0004_lean_indexes.sql", env!("CARGO_MANIFEST_DIR"));
    // The newest row is from a process with a wrong key, which that release let write.
    let stray = format!(
        "INSERT INTO migrations VALUES (4, 1);
         INSERT INTO operations (id, version, state, stack_id, resource_type, status, created_at)
         VALUES ('stray', 1, {state}, 's', 't', 'FAILED', 9000000000000)"
    );
    database.execute(&(std::fs::read_to_string(migration).unwrap() + &stray)).await;

    let wrong = with_keys(&database, &[OTHER_KEY]);
    assert!(!is_let_in(&wrong).await);
    let seen = probe(&wrong).await.unwrap();
    assert!(seen.key_fault.is_some() && seen.schema == Schema::Older, "it must not migrate either: {seen:?}");
    assert_eq!(probe(&database.settings).await.unwrap().key_fault, None);
    assert!(get(&store, "api-done").await.reply.is_some());
    assert!(!is_let_in(&wrong).await);
}

async fn a_rotation_can_be_taken_back(database: Database) {
    submit(&database.open(), new_operation(subject("r1"))).await;
    for (keys, is_expected) in [
        (&[KEY, OTHER_KEY][..], true),
        (&[OTHER_KEY], false),
        (&[OTHER_KEY, KEY], true),
        (&[KEY], false),
        (&[KEY, OTHER_KEY], true),
        (&[KEY], true),
    ] {
        // Which keys were used last is told by the millisecond.
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        assert_eq!(is_let_in(&with_keys(&database, keys)).await, is_expected, "{keys:?}");
    }
}

#[tokio::test]
async fn a_user_who_may_no_longer_write_is_unhealthy_until_that_is_mended() {
    let database = Database::postgres().await;
    database.open().now().await.unwrap();
    let role = format!("role_{}", uuid::Uuid::new_v4().simple());
    let grant =
        format!("GRANT ALL ON SCHEMA public TO {role}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}");
    database.execute(&format!("CREATE ROLE {role} LOGIN; {grant}")).await;
    let url = Secret::new(database.settings.url.expose().replace("postgres@", &format!("{role}@")));
    let store = Store::open(&Settings { url, ..database.settings.clone() }).unwrap();
    until_health(&store, Result::is_ok).await;

    database.execute(&format!("REVOKE INSERT, UPDATE ON ALL TABLES IN SCHEMA public FROM {role}")).await;
    until_health(&store, |health| matches!(health, Err(Error::Misconfigured(why)) if why.contains("denied")))
        .await;
    database.execute(&grant).await;
    until_health(&store, Result::is_ok).await;
}
