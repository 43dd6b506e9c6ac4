//! What each phase does about one resource.

use stackhand_protocol::RequestType;

use super::{Machine, Visit};
use crate::api::{Action, StackEvent, Status};
use crate::problem::Problems;
use crate::state::{Live, Phase, Record, Retired, Spec, Undo};
use crate::template::Policy;

impl Machine {
    pub(super) fn visit(&mut self, phase: Phase, name: &str) -> Visit {
        match phase {
            Phase::Forward => self.build(name),
            Phase::Rollback => self.undo(name),
            Phase::Cleanup | Phase::RollbackCleanup | Phase::Destroy => self.sweep(name),
        }
    }

    /// The record, which is then written with the next commit.
    pub(super) fn edit(&mut self, name: &str) -> &mut Record {
        self.effects.changed.insert(name.to_owned());
        self.records.entry(name.to_owned()).or_default()
    }

    /// Like [`edit`](Self::edit), and remembers what a rollback must restore.
    fn edit_undoably(&mut self, name: &str) -> &mut Record {
        let record = self.edit(name);
        record.undo.get_or_insert_with(|| Undo { before: record.live.clone() });
        record
    }

    fn build(&mut self, name: &str) -> Visit {
        let (spec, action, deletes_first) = match self.decide(name) {
            Ok(decision) => decision,
            Err(reason) => {
                let reason = self.all_secrets().scrub(&reason);
                let exists = self.records.get(name).is_some_and(|record| record.live.is_some());
                let status = if exists { Status::UpdateFailed } else { Status::CreateFailed };
                self.report(
                    name,
                    StackEvent { status, reason: Some(reason.clone()), ..StackEvent::default() },
                );
                self.fail(reason);
                return Visit::Stuck;
            }
        };
        let live = self.records.get(name).and_then(|record| record.live.clone());
        match (action, live) {
            (Action::Unchanged, Some(mut live)) => {
                // Its dependencies, policies or secrets may differ, which needs no request.
                let before = (std::mem::replace(&mut live.spec, spec), live.borrowed.clone());
                self.note_secrets(&mut live);
                if (&live.spec, &live.borrowed) != (&before.0, &before.1) {
                    self.edit_undoably(name).live = Some(live);
                }
                Visit::Done
            }
            (Action::Update, Some(live)) => {
                self.edit_undoably(name);
                self.start(name, RequestType::Update, spec, Some(live))
            }
            (_, Some(live)) if deletes_first && spec.on_replace == Policy::Delete => {
                let record = self.edit_undoably(name);
                record.live = None;
                record.retired.push(Retired { instance: live.clone(), keep: false });
                self.start(name, RequestType::Delete, live.spec.clone(), Some(live))
            }
            _ => {
                self.edit_undoably(name);
                self.start(name, RequestType::Create, spec, None)
            }
        }
    }

    fn decide(&self, name: &str) -> Result<(Spec, Action, bool), String> {
        let desired = self.desired.as_ref().map_err(String::clone)?;
        let others = Live { records: &self.records, blueprint: &desired.blueprint };
        let checked = desired.catalog.check(&desired.blueprint, name, &others);
        let checked = checked
            .map_err(|Problems(all)| all.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))?;
        let action = match self.records.get(name).and_then(|record| record.live.as_ref()) {
            Some(live) => desired.catalog.action(live, &checked).map_err(|why| format!("{name}: {why}"))?,
            None => Action::Create,
        };
        let deletes_first = desired.catalog.deletes_first(&checked.spec);
        Ok((checked.spec, action, deletes_first))
    }

    fn undo(&mut self, name: &str) -> Visit {
        if self.records.get(name).is_none_or(|record| record.undo.is_none()) {
            return Visit::Done;
        }
        let record = self.edit(name);
        let Some(before) = record.undo.take().and_then(|undo| undo.before) else {
            let created = record.live.take();
            record.retired.extend(
                created.map(|new| Retired { keep: new.spec.on_delete == Policy::Retain, instance: new }),
            );
            return Visit::Done;
        };
        let old = match record.live.take() {
            Some(live) if live.is_same(&before) => Some(live),
            // A replacement is undone by making the old instance live again, and deleting the new one.
            new => {
                let old = record.retired.iter().position(|retired| retired.instance.is_same(&before));
                let old = old.map(|index| record.retired.remove(index).instance);
                record.retired.extend(new.map(|instance| Retired { instance, keep: false }));
                old
            }
        };
        match old {
            Some(old) if old.spec.properties == before.spec.properties && old.unsure == before.unsure => {
                record.live = Some(crate::state::Instance { spec: before.spec, ..old });
                Visit::Done
            }
            Some(old) => {
                record.live = Some(old.clone());
                self.start(name, RequestType::Update, before.spec, Some(old))
            }
            // The old instance was deleted first. Its replacement must be deleted before it can be created again.
            None => match record.retired.last().map(|retired| retired.instance.clone()) {
                Some(new) => {
                    record.undo = Some(Undo { before: Some(before) });
                    self.start(name, RequestType::Delete, new.spec.clone(), Some(new))
                }
                None => self.start(name, RequestType::Create, before.spec, None),
            },
        }
    }

    /// Deletes the retired instances, the newest first.
    fn sweep(&mut self, name: &str) -> Visit {
        while let Some(Retired { instance, keep }) =
            self.records.get(name).and_then(|r| r.retired.last()).cloned()
        {
            let record = self.edit(name);
            // A Create can answer with the id of something retired, which is then in use again.
            let is_live = record.live.as_ref().is_some_and(|live| live.is_same(&instance));
            if !is_live && !keep {
                return self.start(name, RequestType::Delete, instance.spec.clone(), Some(instance));
            }
            record.retired.pop();
            if !is_live {
                let event = StackEvent {
                    status: Status::DeleteSkipped,
                    resource_type: Some(instance.spec.resource_type.clone()),
                    physical_resource_id: Some(instance.shown_id()),
                    reason: Some("retained".to_owned()),
                    ..StackEvent::default()
                };
                self.report(name, event);
            }
        }
        Visit::Done
    }
}
