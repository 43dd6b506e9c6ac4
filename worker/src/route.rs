use std::sync::Arc;
use std::time::Duration;

use crate::Handler;

/// A handler, the types that it serves, and its limits.
#[derive(Clone)]
pub struct Route {
    /// A resource type, in which `*` stands for any run of characters.
    pub pattern: String,
    pub handler: Arc<dyn Handler>,
    /// The longest that one call may take.
    pub timeout: Option<Duration>,
    /// The deadline to assume for a request that states none.
    pub deadline: Option<Duration>,
    /// The most calls at once on one worker.
    pub concurrency: Option<usize>,
    /// Whether the ledger keeps a resource's outputs until its Delete, for the handler to read.
    pub keeps_outputs: bool,
}

impl Route {
    pub fn new(pattern: impl Into<String>, handler: Arc<dyn Handler>) -> Self {
        Self {
            pattern: pattern.into(),
            handler,
            timeout: None,
            deadline: None,
            concurrency: None,
            keeps_outputs: false,
        }
    }
}
