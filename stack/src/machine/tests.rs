use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json};
use stackhand_protocol::{RequestType, Timestamp};

use super::{Answer, Desired, Machine};
use crate::api::{Action, Status};
use crate::catalog::stub_id;
use crate::plan::plan;
use crate::state::{Head, Kind, Records, Step};
use crate::testing::{blueprint, catalog};
use crate::value;

/// A store and a handler. The property `V` comes back as an attribute; `Name` makes the physical id;
/// a `V` of `bad` fails a Create or an Update, and one of `stuck` fails a Delete.
#[derive(Default)]
struct World {
    /// The head and the records as committed.
    stored: Option<String>,
    records: HashMap<String, String>,
    applied: Option<String>,
    seen: Vec<String>,
    requests: Vec<String>,
    shown: String,
    outputs: Value,
    /// The writer dies after this many answers.
    dies_after: Option<usize>,
    most_in_flight: usize,
}

impl World {
    fn machine(&self, template: &str) -> Machine {
        let build = |text: &str| blueprint(text, &json!({})).unwrap();
        let desired = Desired { blueprint: build(template), catalog: catalog() };
        let new = || Head::new(desired.blueprint.identity.clone(), Timestamp::from_millis(0));
        let head = self.stored.as_ref().map_or_else(new, |head| serde_json::from_str(head).unwrap());
        Machine::new(head, self.stored_records(), Ok(desired), self.applied.as_deref().map(build))
    }

    fn stored_records(&self) -> Records {
        self.records
            .iter()
            .map(|(name, record)| (name.clone(), serde_json::from_str(record).unwrap()))
            .collect()
    }

    fn apply(&mut self, template: &str) -> (Status, Vec<String>) {
        let mut machine = self.machine(template);
        machine.apply();
        self.run(machine, template)
    }

    fn destroy(&mut self, retain: &[&str]) -> (Status, Vec<String>) {
        let mut machine = self.machine("Resources:");
        machine.destroy(retain.iter().map(ToString::to_string).collect());
        self.run(machine, "")
    }

    fn plan(&self, template: &str) -> Result<Vec<(String, Action)>, String> {
        let plan = plan(&blueprint(template, &json!({})).unwrap(), &catalog(), &self.stored_records());
        let changes = plan.map_err(|problems| problems.to_string())?.changes;
        Ok(changes.into_iter().map(|change| (change.logical_resource_id, change.action)).collect())
    }

    fn run(&mut self, mut machine: Machine, template: &str) -> (Status, Vec<String>) {
        let mut queue = VecDeque::new();
        for answers in 0.. {
            machine.advance();
            let effects = machine.take_effects();
            self.stored = Some(serde_json::to_string(&machine.head).unwrap());
            for name in effects.changed {
                match machine.records.get(&name) {
                    Some(record) => self.records.insert(name, serde_json::to_string(record).unwrap()),
                    None => self.records.remove(&name),
                };
            }
            self.applied = if effects.applied { Some(template.to_owned()) } else { self.applied.take() };
            if let Some(summary) = effects.summary {
                self.outputs = json!(crate::outputs::masked(summary.outputs));
            }
            self.shown += &serde_json::to_string(&effects.events).unwrap();
            queue.extend(effects.steps.into_iter().map(|(name, step)| (self.handle(&name, &step), name)));
            self.most_in_flight = self.most_in_flight.max(queue.len());
            match queue.pop_front() {
                Some((answer, name)) if self.dies_after != Some(answers) => machine.answer(&name, answer),
                _ => break,
            }
        }
        self.dies_after = None;
        (machine.head.status, std::mem::take(&mut self.requests))
    }

    fn handle(&mut self, name: &str, step: &Step) -> Answer {
        let v = |properties: &Value| properties.get("V").map(value::display).unwrap_or_default();
        let new = v(&step.spec.properties);
        let id =
            format!("{name}{}", step.spec.properties.get("Name").map(value::display).unwrap_or_default());
        if step.spec.kind == Kind::Stub {
            let data = step.spec.properties.as_object().unwrap().clone();
            return Answer::Done {
                physical_id: stub_id(name, &step.spec.properties),
                data,
                no_echo: Vec::new(),
            };
        }
        if !self.seen.contains(&step.request_id) {
            self.seen.push(step.request_id.clone());
            self.requests.push(match (step.request_type, &step.current) {
                (RequestType::Update, Some(old)) => {
                    format!("Update {} {}>{new}", old.physical_id, v(&old.spec.properties))
                }
                (_, Some(old)) => format!("Delete {}", old.physical_id),
                _ => format!("Create {id} {new}").trim_end().to_owned(),
            });
        }
        if new.contains(if step.request_type == RequestType::Delete { "stuck" } else { "bad" }) {
            let physical_id =
                step.current.as_ref().map_or(format!("half-{id}"), |old| old.physical_id.clone());
            return Answer::Failed { reason: format!("no to {new}"), physical_id: Some(physical_id) };
        }
        Answer::Done {
            physical_id: id,
            data: json!({"V": new}).as_object().unwrap().clone(),
            no_echo: Vec::new(),
        }
    }
}

/// One custom resource an item: `NAME | properties | attributes`.
fn template(resources: &[&str]) -> String {
    let resource = |line: &&str| {
        let mut parts = line.split('|').map(str::trim).chain(["", ""]);
        let [name, properties, rest] = [(); 3].map(|()| parts.next().unwrap());
        format!(
            "  {name}: {{Type: Custom::T, Properties: {{ServiceToken: 'queue:q', {properties}}}, {rest}}}\n"
        )
    };
    format!("Resources:\n{}", resources.iter().map(resource).collect::<String>())
}

#[track_caller]
fn check((status, requests): (Status, Vec<String>), expected: Status, sequence: &str) {
    assert_eq!((status, requests.join(", ")), (expected, sequence.to_owned()));
}

#[test]
fn a_stack_is_built_in_order_changed_only_where_it_differs_and_destroyed_in_reverse() {
    let chain = |v: &str| template(&["C | V: !Ref B", "B | V: !GetAtt A.V", &format!("A | V: {v}"), "D"]);
    let mut world = World::default();
    check(world.apply(&chain("1")), Status::CreateComplete, "Create A 1, Create D, Create B 1, Create C B");
    check(world.apply(&chain("'1'")), Status::UpdateComplete, "");
    let actions: Vec<_> = world.plan(&chain("2")).unwrap().into_iter().map(|(_, action)| action).collect();
    assert_eq!(actions, [Action::Update, Action::Unchanged, Action::MayUpdate, Action::MayUpdate]);
    check(world.apply(&chain("2")), Status::UpdateComplete, "Update A 1>2, Update B 1>2");
    check(world.destroy(&[]), Status::DeleteComplete, "Delete C, Delete D, Delete B, Delete A");
    assert!(world.records.is_empty());
}

#[test]
fn the_old_half_of_a_replacement_and_removed_resources_go_last() {
    let mut world = World::default();
    world.apply(&template(&["A | Name: 1", "B | V: !Ref A", "Old | V: !Ref A"]));
    let second = template(&["A | Name: 2", "B | V: !Ref A"]);
    check(world.apply(&second), Status::UpdateComplete, "Update A1 >, Update B A1>A2, Delete Old, Delete A1");
}

#[test]
fn a_failed_create_gets_a_delete_by_the_id_in_its_answer_and_the_stack_can_be_applied_again() {
    let with = |v: &str| template(&["A", &format!("B | V: {v} | DependsOn: A"), "C | | DependsOn: B"]);
    let mut world = World::default();
    check(
        world.apply(&with("bad")),
        Status::RollbackComplete,
        "Create A, Create B bad, Delete half-B, Delete A",
    );
    check(world.apply(&with("ok")), Status::CreateComplete, "Create A, Create B ok, Create C");
}

#[test]
fn a_failed_update_is_undone_with_the_properties_exchanged_and_a_replacement_loses_its_new_half() {
    let mut world = World::default();
    let outputs = "Outputs: {O: {Value: !Ref R}}";
    world.apply(&(template(&["A | V: 1", "R | Name: 1", "B | V: 1 | DependsOn: [A, R]", "Old"]) + outputs));
    check(
        world.apply(
            &(template(&["A | V: 2", "R | Name: 2", "New", "B | V: bad | DependsOn: [A, R, New]"]) + outputs),
        ),
        Status::UpdateRollbackComplete,
        "Update A 1>2, Update R1 >, Create New, Update B 1>bad, Update A 2>1, Update B bad>1, Delete New, Delete R2",
    );
    assert_eq!(world.outputs[0]["Value"], "R1");
    assert!(world.records.contains_key("Old"));
}

#[test]
fn a_missing_attribute_in_an_output_rolls_back() {
    let mut world = World::default();
    let text = template(&["A"]) + "Outputs: {O: {Value: !GetAtt A.Nope}}";
    check(world.apply(&text), Status::RollbackComplete, "Create A, Delete A");
    assert!(world.shown.contains("t.yml:3:22: A has no attribute Nope; it has V"), "{}", world.shown);
}

#[test]
fn a_failed_delete_spares_what_it_depends_on_and_is_tried_again_or_given_up() {
    let mut world = World::default();
    world.apply(&template(&["A", "B | V: stuck | DependsOn: A", "C", "K | | DeletionPolicy: Retain"]));
    check(world.destroy(&[]), Status::DeleteFailed, "Delete B, Delete C");
    check(world.destroy(&[]), Status::DeleteFailed, "Delete B");
    check(world.destroy(&["B"]), Status::DeleteComplete, "Delete A");
}

#[test]
fn a_leftover_whose_id_is_live_again_is_not_deleted() {
    let mut world = World::default();
    world.apply(&template(&["A | V: stuck"]));
    check(world.apply("Resources:"), Status::UpdateComplete, "Delete A");
    check(world.apply(&template(&["A | V: 2"])), Status::UpdateComplete, "Create A 2");
}

#[test]
fn a_create_only_change_replaces_in_the_order_that_the_schema_asks_for() {
    let with = |kind: &str, name: &str, v: &str| {
        format!(
            "{}  D: {{Type: 'Acme::Db::{kind}', Properties: {{Name: {name}}}}}",
            template(&[&format!("Z | V: {v} | DependsOn: D")])
        )
    };
    for (kind, replaced, undone) in [
        ("Cluster", "Create D2, Delete D1", "Create D3, Update Z 1>bad, Update Z bad>1, Delete D3"),
        (
            "Lock",
            "Delete D1, Create D2",
            "Delete D2, Create D3, Update Z 1>bad, Delete D3, Create D2, Update Z bad>1",
        ),
    ] {
        let mut world = World::default();
        world.apply(&with(kind, "1", "1"));
        assert_eq!(world.plan(&with(kind, "2", "1")).unwrap()[0].1, Action::Replace);
        check(world.apply(&with(kind, "2", "1")), Status::UpdateComplete, replaced);
        check(world.apply(&with(kind, "3", "bad")), Status::UpdateRollbackComplete, undone);
    }
}

#[test]
fn a_type_or_a_token_cannot_change() {
    let mut world = World::default();
    let first = template(&["A"]);
    world.apply(&first);
    assert!(
        world.plan(&first.replace("queue:q", "queue:r")).unwrap_err().contains("ServiceToken cannot change")
    );
    assert!(world.plan(&first.replace("Custom::T", "Custom::U")).unwrap_err().contains("Type cannot change"));
}

#[test]
fn a_writer_killed_at_any_point_is_resumed_without_a_second_request() {
    let first = template(&["A | V: 1", "R | Name: 1", "B | V: 1 | DependsOn: [A, R]", "Old"]);
    let second = |v: &str| {
        template(&["A | V: 2", "R | Name: 2", "New", &format!("B | V: {v} | DependsOn: [A, R, New]")])
    };
    let sorted = |mut requests: Vec<String>| {
        requests.sort();
        requests
    };
    for second in [second("2"), second("bad")] {
        let mut undisturbed = World::default();
        undisturbed.apply(&first);
        let (status, expected) = undisturbed.apply(&second);
        for answers in 0..expected.len() {
            let mut world = World::default();
            world.apply(&first);
            world.dies_after = Some(answers);
            let (interrupted, before) = world.apply(&second);
            assert!(interrupted.is_in_progress());
            let (resumed, after) = world.run(world.machine(&second), &second);
            assert_eq!(
                (resumed, sorted([before, after].concat())),
                (status, sorted(expected.clone())),
                "{answers}"
            );
        }
    }
}

#[test]
fn an_interrupted_apply_can_be_followed_by_another_template_or_by_a_destroy() {
    let interrupted = |v: &str, answers| {
        let mut world = World { dies_after: Some(answers), ..World::default() };
        world.apply(&template(&[&format!("A | V: {v}"), "B | | DependsOn: A"]));
        world
    };
    check(interrupted("1", 0).apply(&template(&["A | V: 2"])), Status::CreateComplete, "Update A 1>2");
    check(interrupted("bad", 1).apply(&template(&["A | V: 2"])), Status::CreateComplete, "Create A 2");
    check(interrupted("1", 0).destroy(&[]), Status::DeleteComplete, "Delete A");
}

#[test]
fn a_secret_stays_masked_when_a_handler_repeats_it() {
    let with = |secret: &str| {
        format!("Parameters: {{P: {{Type: String, NoEcho: true, Default: {secret}}}}}\n")
            + &template(&["A | V: !Ref P, Name: !Ref P"])
            + "Outputs: {O: {Value: !Sub 'x${A.V}'}, Id: {Value: !Ref A}}"
    };
    let mut world = World::default();
    world.apply(&with("canary-1"));
    assert_eq!(world.apply(&with("canary-bad")).0, Status::UpdateRollbackComplete);
    let shown = format!("{}{}", world.shown, world.outputs);
    assert!(shown.contains("no to *****") && !shown.contains("canary"), "{shown}");
}

#[test]
fn a_wide_stack_keeps_a_bounded_number_in_flight() {
    let names: Vec<_> = (0..200).map(|index| format!("R{index}")).collect();
    let mut world = World::default();
    let (status, requests) = world.apply(&template(&names.iter().map(String::as_str).collect::<Vec<_>>()));
    assert_eq!(
        (status, requests.len(), world.most_in_flight),
        (Status::CreateComplete, 200, super::MAX_IN_FLIGHT)
    );
}
