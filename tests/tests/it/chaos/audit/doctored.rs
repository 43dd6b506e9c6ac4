//! The audit, on a clean record and on records with one thing wrong.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;
use stackhand_protocol::RequestType::{self, Create, Delete, Update};

use super::{Answer, Breach, Exchange, Halt, Order, Report, Script, audit, journal};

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
                timeout: Duration::from_secs(5),
                offset: Duration::ZERO,
                transit: Duration::ZERO,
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
                sent: time(sent)..=time(sent),
                accepted_at: time(sent),
                deadline: time(sent + 5000),
                answers: vec![vec![Answer { at: time(sent + 400), body }]],
            });
            record.call(kind, WORKER, sent + 100, Some(sent + 300));
        }
        record
    }

    fn call(&mut self, kind: RequestType, pid: u32, start: u64, end: Option<u64>) {
        self.line("start", kind, pid, start);
        if let Some(end) = end {
            self.line("end", kind, pid, end);
        }
    }

    fn line(&mut self, event: &str, kind: RequestType, pid: u32, at: u64) {
        let line = json!({
            "Event": event, "Micros": at * 1000, "Pid": pid, "RequestId": kind, "Attempt": 1,
            "PhysicalResourceId": (kind != Create).then_some("real"),
        });
        self.journal.push(line.to_string());
    }

    fn erase_calls(&mut self, kind: RequestType) {
        self.journal.retain(|line| !line.contains(kind.as_str()));
    }

    fn update_answers(&mut self) -> &mut Vec<Answer> {
        &mut self.exchanges[1].answers[0]
    }

    fn audit(&self) -> Report {
        audit(&self.exchanges, &journal::parse(&self.journal.join("\n")), &self.halts)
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
fn an_answer_that_is_missing_or_at_only_one_url_is_no_answer() {
    assert_finds(&[Breach::Unanswered], |record| record.update_answers().clear());
    assert_finds(&[Breach::Unanswered], |record| record.exchanges[1].answers.push(Vec::new()));
}

#[test]
fn an_answer_after_the_deadline_is_late_unless_it_repeats_one_in_time() {
    let late = |record: &mut Record| Answer { at: time(6001), ..record.update_answers()[0].clone() };
    assert_finds(&[], |record| record.update_answers()[0].at = time(6000));
    assert_finds(&[Breach::Late], |record| record.update_answers()[0].at = time(6001));
    assert_finds(&[Breach::Late], |record| {
        let at_another_url = vec![late(record)];
        record.exchanges[1].answers.push(at_another_url);
    });
    assert_finds(&[], |record| {
        let repeated = late(record);
        record.update_answers().push(repeated);
    });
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
fn a_suspended_call_may_be_taken_over_but_must_then_take_no_further_step() {
    let suspend = |record: &mut Record, last_step| {
        record.call(Update, OTHER_WORKER, 1010, None);
        record.line("step", Update, OTHER_WORKER, last_step);
    };
    assert_finds(&[], |record| suspend(record, 1090));
    assert_finds(&[Breach::TwoLiveAttempts], |record| suspend(record, 1110));
    assert_finds(&[Breach::TwoLiveAttempts], |record| suspend(record, 1900));
}

#[test]
fn a_call_that_was_suspended_long_before_its_worker_was_halted_is_not_live_until_then() {
    assert_finds(&[], |record| {
        record.exchanges[1].order.sleep = Duration::from_secs(4);
        record.call(Update, OTHER_WORKER, 500, None);
        record.halts.push(Halt { pid: OTHER_WORKER, at: time(1200) });
    });
}

#[test]
fn an_update_that_runs_after_a_later_request_is_found() {
    let run_last = |record: &mut Record, accepted| {
        record.erase_calls(Update);
        record.call(Update, WORKER, 2500, Some(2700));
        record.update_answers()[0].at = time(2800);
        record.exchanges[1].sent = time(1000)..=time(accepted);
    };
    assert_finds(&[Breach::StaleUpdate], |record| run_last(record, 1999));
    assert_finds(&[], |record| run_last(record, 2000));
}

#[test]
fn an_update_may_be_refused_only_if_it_never_ran_and_a_later_request_had_started() {
    let refuse = |record: &mut Record, at| {
        let answer = &mut record.update_answers()[0];
        (answer.at, answer.body["Status"]) = (time(at), "FAILED".into());
        answer.body["Reason"] = "Not run: a later Delete of this resource has started".into();
    };
    let refuse_unrun = |record: &mut Record, at| {
        record.erase_calls(Update);
        refuse(record, at);
    };
    assert_finds(&[], |record| refuse_unrun(record, 2200));
    // The Delete was claimed, and had not yet written its first line.
    assert_finds(&[], |record| refuse_unrun(record, 2050));

    let without_cause = &[Breach::RefusedWithoutCause];
    assert_finds(without_cause, |record| refuse(record, 2200));
    assert_finds(without_cause, |record| refuse_unrun(record, 1400));
    assert_finds(without_cause, |record| {
        refuse_unrun(record, 2200);
        record.exchanges[1].sent = time(2001)..=time(2001);
    });
    // The Delete only waited, behind the Create.
    assert_finds(without_cause, |record| {
        refuse_unrun(record, 2010);
        record.call(Create, WORKER, 2020, Some(2030));
        record.exchanges[0].answers[0][0].at = time(2040);
    });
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
    assert_finds(&[Breach::StaleUpdate, Breach::OutOfOrder], |record| {
        record.call(Delete, WORKER, 10, Some(50))
    });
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
    assert!(!audit(&[], &[], &[]).passes());
}
