//! Warm processes, started as they are needed and replaced when they die.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::resident::Resident;
use super::{Fault, Invocation};
use crate::transcript::Transcript;
use crate::{Settings, lock};

/// How long a process has to finish when the worker stops.
pub(super) const STOP_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Pool<P> {
    /// Each process, and how many of its places are taken.
    members: Mutex<Vec<(Arc<P>, usize)>>,
    places: Semaphore,
    size: usize,
    share: usize,
    calls: AtomicU64,
}

impl<P: AsRef<Resident>> Pool<P> {
    pub(super) fn new(settings: &Settings) -> Self {
        let (size, share) = super::pool_shape(settings).unwrap_or((1, 1));
        Self { members: Mutex::default(), places: Semaphore::new(size * share), size, share, calls: 0.into() }
    }

    /// A place in a process, which `start` makes if none has room.
    pub(super) async fn book(
        &self,
        invocation: &Invocation<'_>,
        transcript: &Transcript,
        start: impl FnOnce() -> Result<P, String>,
    ) -> Result<Booking<'_, P>, String> {
        let places = if invocation.needs_own_process { self.share } else { 1 };
        let permit = self.places.acquire_many(places as u32).await.map_err(|error| error.to_string())?;
        let mut members = lock(&self.members);
        members.retain(|(member, _)| (**member).as_ref().is_alive());
        let member = match members.iter_mut().find(|(_, taken)| taken + places <= self.share) {
            Some((member, taken)) => {
                *taken += places;
                Arc::clone(member)
            }
            None => {
                let member = Arc::new(start()?);
                members.push((Arc::clone(&member), places));
                member
            }
        };
        let id = self.calls.fetch_add(1, Ordering::Relaxed);
        (*member).as_ref().open(id, transcript);
        Ok(Booking { pool: self, member, id, permit, is_reusable: false })
    }

    pub(super) fn take_all(&self) -> Vec<Arc<P>> {
        let members = std::mem::take(&mut *lock(&self.members));
        members
            .into_iter()
            .map(|(member, _)| member)
            .filter(|member| (**member).as_ref().is_alive())
            .collect()
    }
}

/// One call's place. Unless it is given back with `finish`, the process is killed.
pub(super) struct Booking<'a, P: AsRef<Resident>> {
    pool: &'a Pool<P>,
    member: Arc<P>,
    pub(super) id: u64,
    permit: SemaphorePermit<'a>,
    is_reusable: bool,
}

impl<P: AsRef<Resident>> Booking<'_, P> {
    pub(super) fn finish(mut self) {
        self.is_reusable = true;
    }

    /// The fault of a call whose process ended. Where calls share one, it may be a neighbour's doing.
    pub(super) fn lost(&self, how: &str, transcript: &Transcript) -> Fault {
        let retry = self.permit.num_permits() < self.pool.share;
        if retry {
            transcript.control.note_process_death();
        }
        Fault { reason: transcript.explain(&format!("The handler {how}")), retry }
    }
}

impl<P: AsRef<Resident>> Deref for Booking<'_, P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.member
    }
}

impl<P: AsRef<Resident>> Drop for Booking<'_, P> {
    fn drop(&mut self) {
        let resident = (*self.member).as_ref();
        if !self.is_reusable {
            resident.kill();
        }
        resident.close(self.id);
        let mut members = lock(&self.pool.members);
        let Some(index) = members.iter().position(|(member, _)| Arc::ptr_eq(member, &self.member)) else {
            return;
        };
        members[index].1 -= self.permit.num_permits();
        // A call that needed a process to itself may have made one too many.
        if !resident.is_alive() || (members[index].1 == 0 && members.len() > self.pool.size) {
            members.remove(index);
        }
    }
}
