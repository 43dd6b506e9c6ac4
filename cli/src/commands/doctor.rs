use std::process::ExitCode;

use anyhow::Result;

use super::Context;

pub(super) async fn run(_context: Context) -> Result<ExitCode> {
    anyhow::bail!("not built")
}
