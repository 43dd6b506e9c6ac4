//! One view of all requests: the dispatcher's operations, and those that came straight from a cloud.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use stackhand_protocol::{Deadline, Reply, Subject, Timestamp};

use crate::ledger::{self, Entry, Key};
use crate::operations::{self, Operation};
use crate::sql::{Db, Param, Row};
use crate::{Result, Store};

/// A request, as far as the store knows it.
#[derive(Clone)]
pub enum Record {
    /// A dispatcher accepted it. The entry is there once a worker on this store has taken it.
    Dispatched(Box<Operation>, Option<Box<Entry>>),
    Direct(Box<Entry>),
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// `PENDING`, `SUCCESS` or `FAILED`.
    pub status: Option<String>,
    pub stack_id: Option<String>,
    pub stack_name: Option<String>,
    pub resource_type: Option<String>,
}

/// Where a list goes on. Lists run from the newest to the oldest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    created_at: i64,
    id: String,
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<Cursor>,
}

/// The status as the API spells it.
pub fn status_text(reply: Option<&Reply>) -> &'static str {
    reply.map_or("PENDING", |reply| reply.status().as_str())
}

impl Record {
    pub fn subject(&self) -> &Subject {
        match self {
            Self::Dispatched(operation, _) => &operation.subject,
            Self::Direct(entry) => &entry.subject,
        }
    }

    pub fn deadline(&self) -> Deadline {
        match self {
            Self::Dispatched(operation, _) => operation.deadline,
            Self::Direct(entry) => entry.deadline,
        }
    }

    pub fn reply(&self) -> Option<&Reply> {
        match self {
            Self::Dispatched(operation, _) => operation.reply.as_ref(),
            Self::Direct(entry) => entry.reply.as_ref(),
        }
    }

    pub fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Dispatched(_, entry) => entry.as_deref(),
            Self::Direct(entry) => Some(entry),
        }
    }
}

impl Store {
    /// The requests with this id. An operation's id is unique; clouds' ids only within a stack.
    pub async fn find(&self, request_id: &str, stack_id: Option<&str>) -> Result<Vec<Record>> {
        let in_stack = |subject: &Subject| stack_id.is_none_or(|id| id == subject.stack_id);
        if let Some(operation) =
            self.operations.get(request_id).await?.filter(|found| in_stack(&found.subject))
        {
            return Ok(vec![self.with_entry(operation).await?]);
        }
        let mut query = Select::new("ledger_requests", "direct = 1");
        query.require("request_id", Some(request_id));
        query.require("stack_id", stack_id);
        let rows = query.page(&self.core.db, None, 10).await?;
        rows.iter().map(|(cursor, row)| self.open_direct(cursor, row)).collect()
    }

    pub async fn with_entry(&self, operation: Operation) -> Result<Record> {
        let entry = self.ledger.entry(Key::of(&operation.subject)).await?;
        Ok(Record::Dispatched(Box::new(operation), entry.map(Box::new)))
    }

    /// Operations come without their ledger entries. A record that cannot be decrypted is left out.
    pub async fn list(&self, filter: &Filter, after: Option<&Cursor>, limit: usize) -> Result<Page<Record>> {
        let mut found = Vec::new();
        for (table, condition) in [("operations", "TRUE"), ("ledger_requests", "direct = 1")] {
            let mut query = Select::new(table, condition);
            query.require("status", filter.status.as_deref());
            query.require("stack_id", filter.stack_id.as_deref());
            query.require("stack_name", filter.stack_name.as_deref());
            query.require("resource_type", filter.resource_type.as_deref());
            for (cursor, row) in query.page(&self.core.db, after, limit).await? {
                let record = match table {
                    "operations" => {
                        operations::open_operation(self.keyring(), &cursor.id, &row.get::<Vec<u8>>(2)?)
                            .map(|operation| Record::Dispatched(Box::new(operation), None))
                    }
                    _ => self.open_direct(&cursor, &row),
                };
                found.push((cursor, record));
            }
        }
        Ok(Page::of(found, limit))
    }

    fn open_direct(&self, cursor: &Cursor, row: &Row) -> Result<Record> {
        let entry = ledger::open_entry(self.keyring(), &cursor.id, &row.get::<Vec<u8>>(2)?)?;
        Ok(Record::Direct(Box::new(entry)))
    }
}

impl<T> Page<T> {
    /// `found` holds more than `limit` if there is a next page.
    pub(crate) fn of(mut found: Vec<(Cursor, Result<T>)>, limit: usize) -> Self {
        found.sort_by_cached_key(|(cursor, _)| Reverse(cursor.clone()));
        let has_more = found.len() > limit;
        found.truncate(limit);
        let next = found.last().filter(|_| has_more).map(|(cursor, _)| cursor.clone());
        let readable = found.into_iter().filter_map(|(cursor, item)| {
            item.inspect_err(|error| tracing::warn!(id = cursor.id, %error, "left out of a list")).ok()
        });
        Self { items: readable.collect(), next }
    }
}

/// A query for `created_at`, `id` and `state`, newest first.
pub(crate) struct Select {
    sql: String,
    params: Vec<Param>,
}

impl Select {
    pub(crate) fn new(table: &str, condition: &str) -> Self {
        Self {
            sql: format!("SELECT created_at, id, state FROM {table} WHERE {condition}"),
            params: Vec::new(),
        }
    }

    fn require(&mut self, column: &str, value: Option<&str>) {
        if let Some(value) = value {
            let value = self.bind(value.into());
            self.sql += &format!(" AND {column} = {value}");
        }
    }

    fn bind(&mut self, param: Param) -> String {
        self.params.push(param);
        format!("${}", self.params.len())
    }

    /// Fetches one row more than `limit`, which tells whether there is a next page.
    pub(crate) async fn page(
        mut self,
        db: &Db,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Vec<(Cursor, Row)>> {
        if let Some(after) = after {
            let (time, id) = (self.bind(after.created_at.into()), self.bind(after.id.as_str().into()));
            self.sql += &format!(" AND created_at <= {time} AND (created_at < {time} OR id < {id})");
        }
        let limit = self.bind((limit + 1).into());
        let sql = format!("{} ORDER BY created_at DESC, id DESC LIMIT {limit}", self.sql);
        let rows = db.fetch(&sql, self.params).await?;
        rows.into_iter().map(|row| Ok((Cursor { created_at: row.get(0)?, id: row.get(1)? }, row))).collect()
    }
}

impl Cursor {
    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn created_at(&self) -> Timestamp {
        Timestamp::from_millis(self.created_at)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64.encode(format!("{}:{}", self.created_at, self.id)))
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let parse = || {
            let text =
                String::from_utf8(BASE64.decode(text).ok()?).ok().filter(|text| !text.contains('\0'))?;
            let (created_at, id) = text.split_once(':')?;
            Some(Self { created_at: created_at.parse().ok()?, id: id.to_owned() })
        };
        parse().ok_or("is not one that a list returned")
    }
}
