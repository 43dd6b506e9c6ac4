//! How entries and resources are laid out in the database.

use bytes::Bytes;

use super::{Entry, Key};
use crate::listing::status_text;
use crate::sql::{Table, Write};
use crate::{Keyring, Result};
use stackhand_ledger::Resource;

pub(super) const RESOURCES: Table =
    Table { name: "ledger_resources", changing: &["deadline_at"], fixed: &[] };

pub(super) const REQUESTS: Table = Table {
    name: "ledger_requests",
    changing: &["direct", "queue", "status", "run_at", "send_at", "rescue_at", "finished_at"],
    fixed: &["request", "request_id", "stack_id", "stack_name", "resource_type", "created_at", "deadline_at"],
};

pub(super) fn resource_id(resource: u128) -> String {
    format!("{resource:032x}")
}

impl From<stackhand_ledger::InvalidKey> for crate::Error {
    fn from(error: stackhand_ledger::InvalidKey) -> Self {
        Self::Unreadable(error.to_string())
    }
}

fn state_place(id: &str) -> String {
    ["ledger/", id].concat()
}

fn body_place(id: &str) -> String {
    ["ledger/", id, "/request"].concat()
}

pub(crate) fn open_entry(keyring: &Keyring, id: &str, sealed: &[u8]) -> Result<Entry> {
    keyring.open_json(&state_place(id), sealed)
}

pub(super) fn open_resource(keyring: &Keyring, id: &str, sealed: &[u8]) -> Result<Resource> {
    keyring.open_json(&state_place(id), sealed)
}

pub(super) fn open_body(keyring: &Keyring, id: &str, sealed: &[u8]) -> Result<Bytes> {
    Ok(keyring.open(&body_place(id), sealed)?.into())
}

/// `version` is the one that was read.
pub(super) fn resource_row(keyring: &Keyring, id: String, version: i64, resource: &Resource) -> Write {
    let state = keyring.seal_json(&state_place(&id), resource);
    Write::after(version, id, state, vec![resource.idle_from().into()])
}

/// `admitted` is there if the entry is new, and holds its message if it has one.
pub(super) fn request_row(
    keyring: &Keyring,
    key: Key,
    version: i64,
    entry: &Entry,
    admitted: Option<&Option<Bytes>>,
) -> Write {
    let (id, subject, schedule) = (key.to_string(), &entry.subject, entry.schedule());
    let changing = vec![
        entry.is_direct().into(),
        entry.queue.as_str().into(),
        status_text(entry.reply.as_ref()).into(),
        schedule.run_at.into(),
        schedule.send_at.into(),
        schedule.rescue_at.into(),
        entry.recorded_at.into(),
    ];
    let fixed = admitted.map(|body| {
        vec![
            body.as_ref().map(|body| keyring.seal(&body_place(&id), body.to_vec())).into(),
            subject.request_id.as_str().into(),
            subject.stack_id.as_str().into(),
            subject.stack_name.clone().into(),
            subject.resource_type.as_str().into(),
            entry.received_at.into(),
            entry.deadline.at.into(),
        ]
    });
    Write { state: keyring.seal_json(&state_place(&id), entry), id, version: version + 1, changing, fixed }
}
