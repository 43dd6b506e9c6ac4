//! The end of what a handler has printed, on its way to the ledger and so to operators.

use std::sync::Arc;

use tokio::sync::watch;

const KEPT_BYTES: usize = 4096;

type Source = Arc<dyn Fn() -> String + Send + Sync>;

#[derive(Clone, Default)]
pub struct LastOutput(watch::Sender<Option<Source>>);

impl LastOutput {
    pub(crate) fn follow(&self, source: impl Fn() -> String + Send + Sync + 'static) {
        self.0.send_replace(Some(Arc::new(source)));
    }

    /// Until the call has ended nothing is masked, since only its result says what is secret.
    pub fn read(&self) -> Option<String> {
        let text = self.0.borrow().as_ref()?();
        let end = &text[text.ceil_char_boundary(text.len().saturating_sub(KEPT_BYTES))..];
        (!end.is_empty()).then(|| end.to_owned())
    }
}
