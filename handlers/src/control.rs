//! What a worker can see of a call and do to it while it runs.

use std::sync::{Arc, Mutex, Weak};

use crate::lock;
use crate::process::{Group, Suspension};

const KEPT_OUTPUT_BYTES: usize = 4096;

/// Shared by the worker and the runtime that serves one call.
#[derive(Clone, Default)]
pub struct Control(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    output: Option<Arc<dyn Fn() -> String + Send + Sync>>,
    groups: Vec<Weak<Group>>,
    /// Present while the call is suspended.
    suspensions: Option<Vec<Suspension>>,
    process_died: bool,
}

impl Control {
    /// The end of what the handler has printed. Until the call has ended nothing is masked, since only
    /// its result says what is secret.
    pub fn last_output(&self) -> Option<String> {
        let source = lock(&self.0).output.clone()?;
        let text = source();
        let end = &text[text.ceil_char_boundary(text.len().saturating_sub(KEPT_OUTPUT_BYTES))..];
        (!end.is_empty()).then(|| end.to_owned())
    }

    /// Whether a process that the call shared with others ended under it.
    pub fn process_died(&self) -> bool {
        lock(&self.0).process_died
    }

    /// Stops the call's processes where they are. The call's future is the caller's to stop polling.
    pub fn suspend(&self) {
        let state = &mut *lock(&self.0);
        let groups = state.groups.iter().filter_map(Weak::upgrade);
        state.suspensions.get_or_insert_with(|| groups.map(|group| group.suspend()).collect());
    }

    pub fn resume(&self) {
        lock(&self.0).suspensions = None;
    }

    pub(crate) fn follow_output(&self, source: impl Fn() -> String + Send + Sync + 'static) {
        lock(&self.0).output = Some(Arc::new(source));
    }

    /// Says that `group` works for the call.
    pub(crate) fn attach(&self, group: &Arc<Group>) {
        let state = &mut *lock(&self.0);
        state.groups.push(Arc::downgrade(group));
        state.suspensions.iter_mut().for_each(|suspensions| suspensions.push(group.suspend()));
    }

    pub(crate) fn note_process_death(&self) {
        lock(&self.0).process_died = true;
    }
}
