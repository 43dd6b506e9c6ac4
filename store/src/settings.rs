use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use sqlx::postgres::PgConnectOptions;
use stackhand_protocol::settings::{self, Secret};

use crate::{Error, Result, keyring};

/// The `[store]` section.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub url: Secret,
    #[serde(deserialize_with = "settings::list")]
    pub encryption_keys: Vec<Secret>,
    #[serde(deserialize_with = "settings::duration")]
    pub retention: Duration,
    /// What a relative SQLite path starts from.
    #[serde(skip)]
    pub base: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: Secret::new("sqlite://stackhand.db"),
            encryption_keys: Vec::new(),
            retention: Duration::from_secs(7 * 24 * 3600),
            base: PathBuf::new(),
        }
    }
}

pub(crate) enum Target {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
}

impl Settings {
    /// A SQLite database in `folder`.
    pub fn sqlite_in(folder: &Path) -> Self {
        Self { base: folder.to_owned(), ..Self::default() }
    }

    /// Finds what is wrong with the settings, touching neither the database nor the disk.
    pub fn check(&self) -> Result<()> {
        self.target().map(drop)
    }

    /// Whether several machines can share the store, and so must be given the same keys.
    pub fn is_shared(&self) -> bool {
        matches!(self.target(), Ok(Target::Postgres(_)))
    }

    pub(crate) fn target(&self) -> Result<Target> {
        let wrong = |why: &str| Error::Misconfigured(format!("store.url {why}"));
        keyring::check_lengths(&self.encryption_keys)?;
        let url = self.url.expose().trim();
        match url.split_once(':') {
            Some(("sqlite", path)) => match path.strip_prefix("//").unwrap_or(path) {
                path if path.is_empty() || path.starts_with(':') || path.contains('?') => {
                    Err(wrong("must name a file and take no options, as in sqlite://stackhand.db"))
                }
                path => Ok(Target::Sqlite(self.base.join(path))),
            },
            Some(("postgres" | "postgresql", _)) if self.encryption_keys.is_empty() => {
                Err(Error::Misconfigured(
                    "store.encryption_keys is required with PostgreSQL; make one with `openssl rand -hex 32`"
                        .into(),
                ))
            }
            Some(("postgres" | "postgresql", _)) => PgConnectOptions::from_str(url)
                .map(|options| Target::Postgres(Box::new(options)))
                .map_err(|error| wrong(&format!("is not a PostgreSQL URL: {error}"))),
            _ => Err(wrong("must start with sqlite:// or postgres://")),
        }
    }
}
