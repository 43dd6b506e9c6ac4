use std::process::ExitCode;

use anyhow::Result;

use super::Context;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

pub(super) async fn run(command: Command, _context: Context) -> Result<ExitCode> {
    match command {}
}
