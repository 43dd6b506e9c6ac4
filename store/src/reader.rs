//! Reads one column of many rows in one statement, for whoever asks at about the same time.

use std::collections::HashMap;
use std::sync::Arc;

use crate::batch::{Commit, Results};
use crate::{Core, Result};

pub(crate) struct Reader {
    pub(crate) core: Arc<Core>,
    pub(crate) table: &'static str,
    pub(crate) column: &'static str,
    /// What one value may come to, which bounds a batch.
    pub(crate) bytes: usize,
}

impl Commit for Reader {
    /// A row's id.
    type Command = String;
    type Output = Option<Vec<u8>>;

    fn bytes(&self, _: &String) -> usize {
        self.bytes
    }

    async fn commit(&self, ids: &[String]) -> Result<Results<Self::Output>> {
        let Self { core, table, column, .. } = self;
        let sql = format!("SELECT id, {column} FROM {table} WHERE {}", core.db.among("id", 1));
        let rows = core.db.fetch(&sql, vec![ids.to_vec().into()]).await?;
        let rows: HashMap<String, _> =
            rows.iter().map(|row| Ok((row.get(0)?, row))).collect::<Result<_>>()?;
        Ok(ids.iter().map(|id| Some(rows.get(id).map_or(Ok(None), |row| row.get(1)))).collect())
    }
}
