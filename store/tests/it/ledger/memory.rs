//! What only the ledger in memory does.

use std::time::Duration;

use stackhand_ledger::SendResult;
use stackhand_protocol::Subject;
use stackhand_store::ledger::Ledger;

use super::{Job, built};
use crate::support::subject;

fn on_its_own_resource(ledger: &Ledger, name: &str) -> Job {
    Job::new(ledger, Subject { logical_id: name.into(), ..subject(name) })
}

#[tokio::test]
async fn it_forgets_the_oldest_finished_requests_and_no_unfinished_one() {
    let ledger = Ledger::in_memory(2);
    let [running, reopened, a, b, c] =
        ["running", "reopened", "a", "b", "c"].map(|name| on_its_own_resource(&ledger, name));
    running.admit().await.run();
    reopened.complete(built("id")).await;
    reopened.admit().await.send();
    for job in [&a, &b, &c] {
        job.complete(built("id")).await;
    }
    for (job, is_kept) in [(&running, true), (&reopened, true), (&a, false), (&b, true), (&c, true)] {
        let name = &job.arrival.subject.request_id;
        assert_eq!(ledger.entry(job.key()).await.unwrap().is_some(), is_kept, "{name}");
    }
    assert!(ledger.outputs("stack-1", "a").await.unwrap().is_none());
    assert!(ledger.outputs("stack-1", "b").await.unwrap().is_some());
    assert!(ledger.body(c.key()).await.unwrap().is_none());
    assert_eq!(b.admit().await.send().reply.physical_id(), "id");
}

#[tokio::test]
async fn it_holds_a_message_until_its_request_is_finished() {
    let ledger = Ledger::in_memory(2);
    let job = Job::create(&ledger, "r1");
    job.admit().await.run();
    let outgoing = job.finish(built("id")).await.send();
    let mut released = std::pin::pin!(ledger.released(job.key()));
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut released).await.is_err());
    job.report(&outgoing, SendResult::Refused("403".into())).await;
    assert_eq!(released.await.as_deref(), Some("403"));
}
