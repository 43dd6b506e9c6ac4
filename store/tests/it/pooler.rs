//! A PgBouncer in transaction mode, through which every test of the suite also runs.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use stackhand_protocol::Subject;
use tempfile::TempDir;

use crate::operations::{get, new_operation, submit};
use crate::support::{Database, eventually, on_each_database, subject};

on_each_database!(any_text_is_stored_as_it_is);

pub(crate) struct Pooler {
    pub(crate) url: String,
    child: Child,
    _folder: TempDir,
}

impl Pooler {
    /// In front of the database at `url`, which is `postgres://postgres@HOST:PORT/NAME`.
    pub(crate) async fn before(url: &str) -> Self {
        let (address, name) = url.split_once('@').unwrap().1.split_once('/').unwrap();
        let ((host, server_port), folder) = (address.split_once(':').unwrap(), TempDir::new().unwrap());
        let settings = format!(
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n\
             [databases]\n{name} = host={host} port={server_port} user=postgres\n"
        );
        std::fs::write(folder.path().join("extra.conf"), settings).unwrap();
        // Below the ports that the system hands out, so that no connection takes it meanwhile.
        let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let port = std::iter::repeat_with(|| fastrand::u16(12_000..30_000)).find(is_free).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/peers/pgbouncer"));
        let child = command.arg(folder.path()).arg(port.to_string()).stderr(Stdio::null()).spawn().unwrap();
        let pooler =
            Self { url: format!("postgres://postgres@127.0.0.1:{port}/{name}"), child, _folder: folder };
        eventually("PgBouncer, which `make test` installs", async || {
            TcpStream::connect(("127.0.0.1", port)).ok()
        })
        .await;
        pooler
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Behind a pooler, parameters are written into the statement.
async fn any_text_is_stored_as_it_is(database: Database) {
    let store = database.open();
    let mut ids = ["it's", r"back\slash\", r"\'; --", "$1 $2 $$", "{a,\"b\"}", "NULL", "日本語 é\n\t%_"];
    for id in ids {
        let subject = Subject { stack_name: Some(id.into()), ..subject(id) };
        submit(&store, new_operation(subject.clone())).await;
        assert_eq!(get(&store, id).await.subject, subject);
    }
    let mut stored = store.operations().pending_ids().await.unwrap();
    stored.sort();
    ids.sort_unstable();
    assert_eq!(stored, ids);
}
