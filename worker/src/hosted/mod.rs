//! Runs the code that templates and the registry put in the store.

use stackhand_protocol::Limits;
use stackhand_store::Store;

use crate::{Call, HandlerResult};

pub(crate) struct Hosted;

impl Hosted {
    pub(crate) fn new(_store: Option<Store>, _limits: Limits, _is_enabled: bool) -> Self {
        Self
    }

    /// Asked before any configured handler. `None` leaves the call to the one that `is_routed` says exists.
    pub(crate) async fn handle(&self, _call: &Call, _is_routed: bool) -> Option<HandlerResult> {
        None
    }

    pub(crate) async fn shutdown(&self) {}
}
