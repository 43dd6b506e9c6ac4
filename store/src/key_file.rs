//! The keys that a SQLite store makes for itself, in a private file beside the database.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use stackhand_protocol::settings::Secret;

use crate::settings::Location;
use crate::{Error, Result};

#[derive(Deserialize)]
pub(crate) struct Keys {
    pub(crate) encryption: Secret,
    pub(crate) signing: Secret,
}

pub(crate) fn load_or_make(location: &Location) -> Result<Option<Keys>> {
    let Location::Sqlite(database) = location else { return Ok(None) };
    if load_if_there(database)?.is_none() {
        let path = beside(database);
        make(&path).map_err(|error| fault(&path, &error))?;
    }
    load_if_there(database)
}

pub(crate) fn load_if_there(database: &Path) -> Result<Option<Keys>> {
    let path = beside(database);
    match std::fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?)) {
        Ok(keys) => Ok(Some(keys)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(fault(&path, &error)),
    }
}

fn beside(database: &Path) -> PathBuf {
    database.with_added_extension("keys")
}

fn fault(path: &Path, error: &io::Error) -> Error {
    Error::Misconfigured(format!("the key file {}: {error}", path.display()))
}

/// The file appears whole or not at all, and of two processes that start together the first wins.
fn make(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", serde_json::json!({"encryption": random_key()?, "signing": random_key()?}))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(&path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => std::fs::File::open(folder)?.sync_all(),
    }
}

fn random_key() -> io::Result<String> {
    let mut key = [0; 32];
    aws_lc_rs::rand::fill(&mut key).map_err(io::Error::other)?;
    Ok(hex::encode(key))
}
