//! Templates, through the program.

mod examples;
mod functions;
mod life_cycle;
#[allow(dead_code, clippy::duplicate_mod, reason = "only its CloudFormation is used here")]
#[path = "../clouds/ministack.rs"]
mod ministack;

use std::path::Path;

use serde_json::Value;

use crate::support::{Output, Sandbox, repository};

/// Runs a command line whose words have no spaces. `@` stands for the folder of examples.
async fn run(sandbox: &Sandbox, line: &str) -> Output {
    let examples = format!("{}/", repository("examples/stacks").display());
    let words: Vec<_> = line.split(' ').map(|word| word.replace('@', &examples)).collect();
    sandbox.run(&words.iter().map(String::as_str).collect::<Vec<_>>()).await
}

async fn outputs(sandbox: &Sandbox, name: &str) -> Value {
    run(sandbox, &format!("stack outputs --json --name {name}")).await.exited(0).json()
}

/// Zips `files` of `folder` into `to`, with a tool that is not ours.
fn zip(folder: &Path, files: &[&str], to: &Path) {
    let mut python = std::process::Command::new("python3");
    assert!(
        python
            .args(["-m", "zipfile", "-c"])
            .arg(to)
            .args(files)
            .current_dir(folder)
            .status()
            .unwrap()
            .success()
    );
}
