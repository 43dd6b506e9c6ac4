//! Turns errors into messages and exit statuses.

use std::fmt;
use std::process::ExitCode;

/// Bad usage or input: exit status 2, where any other error is 1.
#[derive(Debug)]
pub(crate) struct BadInput(String);

pub(crate) fn bad_input(why: impl ToString) -> anyhow::Error {
    BadInput(why.to_string()).into()
}

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}

pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    eprintln!("error: {error:#}");
    ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
}
