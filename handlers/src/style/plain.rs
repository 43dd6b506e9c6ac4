//! The `plain` style: a function takes the request and returns the result.

use async_trait::async_trait;
use stackhand_protocol::Outcome;

use super::Adapter;
use crate::Call;
use crate::result;
use crate::runtime::{Fault, Invocation, Runtime};
use crate::transcript::Transcript;

pub(super) struct Plain;

#[async_trait]
impl Adapter for Plain {
    async fn run(
        &self,
        runtime: &dyn Runtime,
        call: &Call,
        transcript: &Transcript,
    ) -> Result<Outcome, Fault> {
        let returned = runtime.invoke(Invocation::of(call, call.to_json()), transcript).await?;
        Ok(result::outcome(&returned, transcript))
    }
}
