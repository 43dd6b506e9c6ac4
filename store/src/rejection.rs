//! Keeps a command that the database rejects from failing the others in its batch.

use crate::batch::{Commit, Results};
use crate::{Error, Result};

/// Commits the batch. If it is rejected, commits its halves, and so on down to the commands at fault.
pub(crate) async fn commit_all_but_rejected<C: Commit>(
    committer: &C,
    commands: &[C::Command],
) -> Result<Results<C::Output>> {
    let (mut results, mut later, mut part) = (Vec::new(), Vec::new(), commands);
    loop {
        match committer.commit(part).await {
            whole @ Ok(_) if part.len() == commands.len() => return whole,
            Ok(committed) => results.extend(committed),
            Err(Error::Rejected(_)) if part.len() > 1 => {
                let (first, second) = part.split_at(part.len() / 2);
                later.extend([second, first]);
            }
            Err(error @ Error::Rejected(_)) => results.push(Some(Err(error))),
            Err(error) if results.is_empty() => return Err(error),
            // The parts that are committed keep their results.
            Err(error) => {
                results.resize_with(commands.len(), || Some(Err(error.clone())));
                return Ok(results);
            }
        }
        let Some(next) = later.pop() else { return Ok(results) };
        part = next;
    }
}
