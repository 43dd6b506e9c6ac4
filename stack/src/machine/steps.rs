//! Starting a request, and recording its answer.

use stackhand_protocol::{Object, RequestType};

use super::{Answer, Machine, Visit};
use crate::api::{Event, Status};
use crate::state::{Instance, Kind, Phase, Record, Retired, Spec, Step};
use crate::template::Policy;

impl Machine {
    pub(super) fn start(
        &mut self,
        name: &str,
        request_type: RequestType,
        spec: Spec,
        current: Option<Instance>,
    ) -> Visit {
        let step = Step { request_id: uuid::Uuid::now_v7().to_string(), request_type, spec, current };
        self.report(name, event(&step, statuses(request_type).started, None, None));
        self.edit(name).pending = Some(step.clone());
        self.effects.steps.push((name.to_owned(), step));
        self.in_flight += 1;
        Visit::Started
    }

    /// Takes the answer to the pending request of `name`. Call [`advance`](Self::advance) next.
    pub(crate) fn answer(&mut self, name: &str, answer: Answer) {
        let Some(step) = self.edit(name).pending.take() else { return };
        self.in_flight -= 1;
        let (phase, statuses) = (self.phase(), statuses(step.request_type));
        let record = self.edit(name);
        let goes_on = match answer {
            Answer::Done { physical_id, data, no_echo } => {
                let event = event(&step, statuses.done, Some(&physical_id), None);
                let spec = step.spec;
                record.succeed(
                    step.request_type,
                    Instance { spec, physical_id, attributes: data, no_echo, unsure: false },
                );
                self.report(name, event);
                true
            }
            Answer::Failed { reason, physical_id } => {
                let event = event(&step, statuses.failed, None, Some(reason));
                record.fail(step, physical_id, phase);
                self.fail(format!("{name}: {}", event.reason.as_deref().unwrap_or_default()));
                self.report(name, event);
                // A rollback restores all that it can.
                phase == Some(Phase::Rollback)
            }
        };
        if let Some(schedule) = self.schedule.as_mut().filter(|_| goes_on) {
            schedule.revisit(name);
        }
    }

    /// Emits an event of a resource.
    pub(super) fn report(&mut self, name: &str, event: Event) {
        let record = self.edit(name);
        // The Delete of a replacement's other half says nothing of the one that lives.
        let is_delete =
            matches!(event.status, Status::DeleteInProgress | Status::DeleteComplete | Status::DeleteSkipped);
        if record.live.is_none() || !is_delete {
            (record.status, record.reason) = (event.status, event.reason.clone());
        } else if !record.live.as_ref().is_some_and(|live| live.unsure) {
            (record.status, record.reason) = (Status::UpdateComplete, None);
        }
        self.emit(Event { logical_resource_id: Some(name.to_owned()), ..event });
    }
}

impl Record {
    fn succeed(&mut self, request_type: RequestType, instance: Instance) {
        if request_type == RequestType::Delete {
            self.retired.pop();
            return;
        }
        let keep = instance.spec.on_replace != Policy::Delete;
        let replaced = self.live.take().filter(|old| !old.is_same(&instance));
        self.retired.extend(replaced.map(|instance| Retired { instance, keep }));
        self.live = Some(instance);
    }

    fn fail(&mut self, step: Step, physical_id: Option<String>, phase: Option<Phase>) {
        let is_rollback = phase == Some(Phase::Rollback);
        match (step.request_type, physical_id, &mut self.live) {
            // Whatever a failed Create left behind gets a Delete, by the id in its answer.
            (RequestType::Create, Some(physical_id), live) => {
                let keep = live.is_none() && step.spec.on_delete == Policy::Retain;
                let instance = Instance {
                    spec: step.spec,
                    physical_id,
                    attributes: Object::new(),
                    no_echo: Vec::new(),
                    unsure: true,
                };
                self.retired.push(Retired { instance, keep });
            }
            (RequestType::Update, sent, Some(live)) if sent.is_some() || is_rollback => {
                (live.spec, live.unsure) = (step.spec, true);
            }
            _ => {}
        }
        if is_rollback {
            self.undo = None;
        }
    }
}

struct Statuses {
    started: Status,
    done: Status,
    failed: Status,
}

fn statuses(request_type: RequestType) -> Statuses {
    let (started, done, failed) = match request_type {
        RequestType::Create => (Status::CreateInProgress, Status::CreateComplete, Status::CreateFailed),
        RequestType::Update => (Status::UpdateInProgress, Status::UpdateComplete, Status::UpdateFailed),
        RequestType::Delete => (Status::DeleteInProgress, Status::DeleteComplete, Status::DeleteFailed),
    };
    Statuses { started, done, failed }
}

fn event(step: &Step, status: Status, physical_id: Option<&String>, reason: Option<String>) -> Event {
    let scrub =
        |text: String| step.current.iter().fold(step.spec.scrub(text), |text, current| current.scrub(text));
    let is_stub = step.spec.kind == Kind::Stub;
    Event {
        status,
        resource_type: Some(step.spec.resource_type.clone()),
        physical_resource_id: physical_id
            .or(step.current.as_ref().map(|current| &current.physical_id))
            .cloned()
            .map(scrub),
        request_id: (!is_stub).then(|| step.request_id.clone()),
        reason: reason.map(scrub).or(is_stub.then(|| "stubbed".to_owned())),
        ..Event::default()
    }
}
