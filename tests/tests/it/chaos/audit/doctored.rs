//! The audit, on a clean record and on records with one thing wrong.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;
use stackhand_protocol::RequestType::{self, Create, Delete, Update};

use super::{Answer, Breach, Exchange, Halt, Order, Report, Script, audit};

const WORKER: u32 = 7;
const OTHER_WORKER: u32 = 8;

fn time(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}

/// One resource. Its requests are sent at 0, 1000 and 2000 ms, run from +100 to +300, and are answered at +400.
struct Record {
    exchanges: Vec<Exchange>,
    journal: Vec<String>,
    halts: Vec<Halt>,
}

impl Record {
    fn clean() -> Self {
        let mut record = Self { exchanges: Vec::new(), journal: Vec::new(), halts: Vec::new() };
        for (kind, sent) in [(Create, 0), (Update, 1000), (Delete, 2000)] {
            let order = Order {
                id: kind.to_string(),
                resource: "Thing".into(),
                kind,
                terms: (1, 2),
                sleep: Duration::from_millis(200),
                script: Script::Succeed,
                duplicate: None,
                refused_replies: 0,
            };
            let body = json!({
                "Status": "SUCCESS", "RequestId": kind, "LogicalResourceId": "Thing", "PhysicalResourceId": "real",
                "Data": {"Sum": 3, "Polled": 0, "Pid": WORKER},
            });
            record.exchanges.push(Exchange {
                order,
                is_direct: true,
                physical_id: (kind != Create).then(|| "real".into()),
                accepted_at: time(sent),
                deadline: time(sent + 5000),
                answers: vec![vec![Answer { at: time(sent + 400), body }]],
            });
            record.call(kind, WORKER, sent + 100, Some(sent + 300));
        }
        record
    }

    fn call(&mut self, kind: RequestType, pid: u32, start: u64, end: Option<u64>) {
        for (event, at) in [("start", Some(start)), ("end", end)] {
            self.journal.extend(at.map(|at| {
                let line = json!({
                    "Event": event, "Micros": at * 1000, "Pid": pid, "RequestId": kind, "Attempt": 1,
                    "PhysicalResourceId": (kind != Create).then_some("real"),
                });
                line.to_string()
            }));
        }
    }

    fn erase_calls(&mut self, kind: RequestType) {
        self.journal.retain(|line| !line.contains(kind.as_str()));
    }

    fn update_answers(&mut self) -> &mut Vec<Answer> {
        &mut self.exchanges[1].answers[0]
    }

    fn audit(&self) -> Report {
        audit(&self.exchanges, &self.journal.join("\n"), &self.halts)
    }
}

#[track_caller]
fn assert_finds(expected: &[Breach], doctor: impl FnOnce(&mut Record)) {
    let mut record = Record::clean();
    doctor(&mut record);
    let report = record.audit();
    let found: Vec<_> = report.breaches.iter().map(|(breach, _)| *breach).collect();
    assert_eq!(found, expected, "{report}");
    assert_eq!(report.passes(), expected.is_empty(), "{report}");
}

#[test]
fn a_clean_record_passes() {
    assert_finds(&[], |_| {});
}

#[test]
fn a_request_that_left_no_trace_is_lost() {
    assert_finds(&[Breach::Lost, Breach::Unanswered], |record| {
        record.erase_calls(Update);
        record.update_answers().clear();
    });
}

#[test]
fn an_operation_that_the_api_no_longer_knows_is_lost() {
    assert_finds(&[Breach::Lost, Breach::TwoOutcomes], |record| {
        record.update_answers().push(Answer { at: time(3000), body: json!({"status": 404}) });
    });
}

#[test]
fn an_answer_that_is_missing_late_or_at_only_one_url_is_no_answer() {
    assert_finds(&[Breach::Unanswered], |record| record.update_answers().clear());
    assert_finds(&[Breach::Unanswered], |record| record.update_answers()[0].at = time(6001));
    assert_finds(&[Breach::Unanswered], |record| record.exchanges[1].answers.push(Vec::new()));
}

#[test]
fn a_repeated_reply_is_one_outcome_and_another_attempts_reply_is_a_second() {
    let repeat = |record: &mut Record, pid: u32| {
        record.call(Update, OTHER_WORKER, 1310, Some(1390));
        let mut second = record.update_answers()[0].clone();
        second.body["Data"]["Pid"] = pid.into();
        record.exchanges[1].answers.push(vec![second]);
    };
    assert_finds(&[], |record| repeat(record, WORKER));
    assert_finds(&[Breach::TwoOutcomes], |record| repeat(record, OTHER_WORKER));
}

#[test]
fn each_part_of_a_result_is_checked() {
    for (pointer, wrong) in [
        ("/Data/Sum", json!(4)),
        ("/Data/Polled", json!(1)),
        ("/Data/Pid", json!(OTHER_WORKER)),
        ("/RequestId", json!("another")),
        ("/PhysicalResourceId", json!("another")),
    ] {
        assert_finds(&[Breach::WrongResult], |record| {
            *record.update_answers()[0].body.pointer_mut(pointer).unwrap() = wrong;
        });
    }
    assert_finds(&[Breach::WrongResult], |record| record.erase_calls(Update));
    assert_finds(&[Breach::WrongResult], |record| record.exchanges[1].order.script = Script::Fail);
}

#[test]
fn calls_that_overlap_are_found() {
    assert_finds(&[Breach::TwoLiveAttempts], |record| record.call(Update, OTHER_WORKER, 1200, Some(1350)));
    assert_finds(&[Breach::TwoLiveAttempts], |record| record.call(Update, OTHER_WORKER, 200, None));
}

#[test]
fn a_halted_call_is_live_until_the_halt_and_throughout_if_it_goes_on() {
    let halt = |record: &mut Record, at, end| {
        record.call(Update, OTHER_WORKER, 1010, end);
        record.halts.push(Halt { pid: OTHER_WORKER, at: time(at) });
    };
    assert_finds(&[], |record| halt(record, 1050, None));
    assert_finds(&[Breach::TwoLiveAttempts], |record| halt(record, 1150, None));
    assert_finds(&[Breach::TwoLiveAttempts], |record| halt(record, 1050, Some(1900)));
}

#[test]
fn a_call_after_the_answer_is_found_and_one_before_it_is_counted() {
    assert_finds(&[Breach::RunAfterAnswer], |record| record.call(Update, WORKER, 1500, Some(1700)));
    let mut record = Record::clean();
    record.call(Update, OTHER_WORKER, 1010, None);
    let report = record.audit();
    assert_eq!((report.passes(), report.re_executions, report.cut_short), (true, 1, 1));
}

#[test]
fn a_delete_that_misses_what_was_built_is_found() {
    assert_finds(&[Breach::OutOfOrder], |record| record.call(Delete, WORKER, 10, Some(50)));
    assert_finds(&[Breach::OutOfOrder], |record| {
        record.erase_calls(Delete);
        record.exchanges[2].answers[0][0].body["Data"].take();
    });
    let invent = |record: &mut Record, sent| {
        record.journal.iter_mut().skip(4).for_each(|line| *line = line.replace("real", "invented"));
        let delete = &mut record.exchanges[2];
        (delete.physical_id, delete.accepted_at) = (Some("invented".into()), time(sent));
        delete.answers[0][0].body["PhysicalResourceId"] = "invented".into();
    };
    assert_finds(&[], |record| invent(record, 2000));
    assert_finds(&[Breach::OutOfOrder], |record| invent(record, 200));
}

#[test]
fn a_run_with_too_many_failures_does_not_pass() {
    let mut record = Record::clean();
    record.update_answers()[0].body["Status"] = "FAILED".into();
    let report = record.audit();
    assert!(report.breaches.is_empty() && !report.passes(), "{report}");
    assert!(!audit(&[], "", &[]).passes());
}
