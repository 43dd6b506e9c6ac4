//! The ledger's schedule and its other reads, in SQL that both databases speak.

use async_trait::async_trait;
use bytes::Bytes;
use stackhand_ledger::{Entry, Key};
use stackhand_protocol::{Outputs, Timestamp};

use super::SqlTables;
use super::rows::{open_body, open_entry, open_resource, resource_id};
use crate::Result;
use crate::ledger::{Backlog, Due, Lane, OpenRequests, Queries};
use crate::sql::Row;

/// Ample for the bid that follows. If it lapses first, two workers bid and one loses.
const RUN_RESERVATION_MILLIS: u32 = 2000;
/// If its worker dies, a FAILED waits this long, and the least margin before a deadline is a second.
const ANSWER_RESERVATION_MILLIS: u32 = 400;
/// Somebody may bring back the key that it needs.
const SET_ASIDE_MILLIS: u32 = 30_000;

#[async_trait]
impl Queries for SqlTables {
    /// Steps through the index from lane to lane, so that a flood in one costs no more than `limit` rows.
    async fn backlog(&self, queues: &[String], limit: usize) -> Result<Vec<Backlog>> {
        let db = &self.core.db;
        let first_due = format!(
            "SELECT weight FROM open_requests
             WHERE queue = lanes.queue AND address = lanes.address AND run_at <= {now} AND run_reserved_until <= {now}
             ORDER BY deadline_at LIMIT $2",
            now = db.now()
        );
        let sql = format!(
            "WITH RECURSIVE lanes (queue, address) AS (
                 SELECT value, (SELECT MIN(address) FROM open_requests WHERE queue = value AND run_at IS NOT NULL)
                 FROM {queues}
                 UNION ALL
                 SELECT queue, (
                     SELECT MIN(address) FROM open_requests
                     WHERE queue = lanes.queue AND address > lanes.address AND run_at IS NOT NULL
                 )
                 FROM lanes WHERE address IS NOT NULL
             )
             SELECT queue, address, (SELECT COUNT(*) || ' ' || MAX(weight) FROM ({first_due}) AS due)
             FROM lanes WHERE address IS NOT NULL",
            queues = db.values(1)
        );
        let mut backlog = Vec::new();
        for row in db.fetch(&sql, vec![queues.to_vec().into(), limit.into()]).await? {
            // A subquery gives one value, so the two numbers share it. With nothing due, it is NULL.
            let numbers = row.get::<Option<&str>>(2)?.and_then(|numbers| numbers.split_once(' '));
            if let Some((Ok(requests), Ok(weight))) =
                numbers.map(|(count, weight)| (count.parse(), weight.parse()))
            {
                backlog.push(Backlog {
                    lane: Lane { queue: row.get(0)?, address: row.get(1)? },
                    requests,
                    weight,
                });
            }
        }
        Ok(backlog)
    }

    async fn reserve_to_run(&self, lane: &Lane, limit: usize) -> Result<Vec<Due>> {
        let (db, now) = (&self.core.db, self.core.db.now());
        let nearest = db.among_unlocked(&format!(
            "SELECT id FROM open_requests
             WHERE queue = $1 AND address = $2 AND run_at <= {now} AND run_reserved_until <= {now}
             ORDER BY deadline_at LIMIT $3"
        ));
        let sql = format!(
            "UPDATE open_requests SET run_reserved_until = {now} + {RUN_RESERVATION_MILLIS}
             WHERE id {nearest} RETURNING id, request_id"
        );
        let params = vec![lane.queue.as_str().into(), lane.address.as_str().into(), limit.into()];
        db.fetch(&sql, params).await?.iter().map(due).collect()
    }

    async fn reserve_to_answer(&self, queues: &[String], limit: usize) -> Result<Vec<Due>> {
        let (db, now) = (&self.core.db, self.core.db.now());
        let longest_due = db.among_unlocked(&format!(
            "SELECT id FROM open_requests
             WHERE answer_at <= {now} AND (rescue_at <= {now} OR {ours}) AND answer_reserved_until <= {now}
             ORDER BY answer_at LIMIT $2",
            ours = db.among("queue", 1)
        ));
        let sql = format!(
            "UPDATE open_requests SET answer_reserved_until = {now} + {ANSWER_RESERVATION_MILLIS}
             WHERE id {longest_due} RETURNING id, request_id"
        );
        db.fetch(&sql, vec![queues.to_vec().into(), limit.into()]).await?.iter().map(due).collect()
    }

    async fn set_aside(&self, key: Key) -> Result<()> {
        let (db, now) = (&self.core.db, self.core.db.now());
        let postpone = format!(
            "UPDATE open_requests
             SET run_reserved_until = {now} + {SET_ASIDE_MILLIS}, answer_reserved_until = {now} + {SET_ASIDE_MILLIS}
             WHERE id = $1"
        );
        // No engine waits for it any longer, and while it is open it keeps an autoscaler from rest.
        let give_up =
            format!("DELETE FROM open_requests WHERE id = $1 AND deadline_at + {SET_ASIDE_MILLIS} < {now}");
        for sql in [give_up, postpone] {
            db.execute(&sql, vec![key.to_string().into()]).await?;
        }
        Ok(())
    }

    async fn entry(&self, key: Key) -> Result<Option<Entry>> {
        let id = key.to_string();
        let sealed = self.entries.apply(id.clone()).await?;
        sealed.map(|sealed| open_entry(&self.core.keyring, &id, &sealed)).transpose()
    }

    async fn body(&self, key: Key) -> Result<Option<Bytes>> {
        let id = key.to_string();
        let sealed = self.bodies.apply(id.clone()).await?;
        sealed.map(|sealed| open_body(&self.core.keyring, &id, &sealed)).transpose()
    }

    async fn outputs(&self, stack_id: &str, logical_id: &str) -> Result<Option<Outputs>> {
        let id = resource_id(Key::resource_of(stack_id, logical_id));
        let rows =
            self.core.db.fetch("SELECT state FROM resources WHERE id = $1", vec![id.as_str().into()]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(open_resource(&self.core.keyring, &id, &row.get::<Vec<u8>>(0)?)?.outputs)
    }

    async fn nearest_deadline(&self) -> Result<Option<Timestamp>> {
        let sql = "SELECT MIN(deadline_at) FROM open_requests WHERE run_at IS NOT NULL";
        self.core.db.fetch(sql, Vec::new()).await?.first().map_or(Ok(None), |row| row.time(0))
    }

    async fn open_requests(&self) -> Result<Vec<OpenRequests>> {
        // A request whose lease has lapsed waits for a slot, as it has no worker.
        let sql = format!(
            "SELECT queue, CASE WHEN run_at <= {now} THEN 'waiting' WHEN phase = 'waiting' THEN 'parked' ELSE phase END, COUNT(*)
             FROM open_requests GROUP BY 1, 2",
            now = self.core.db.now()
        );
        let read = |row: &Row| {
            let count = usize::try_from(row.get::<i64>(2)?).unwrap_or(0);
            Ok(OpenRequests { queue: row.get(0)?, state: row.get(1)?, count })
        };
        self.core.db.fetch(&sql, Vec::new()).await?.iter().map(read).collect()
    }
}

fn due(row: &Row) -> Result<Due> {
    Ok(Due { key: row.get::<&str>(0)?.parse()?, request_id: row.get(1)? })
}
