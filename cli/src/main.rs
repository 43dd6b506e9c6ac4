use std::process::ExitCode;

fn main() -> std::io::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let status = runtime.block_on(stackhand::App::new().run());
    // A lookup or a read that still blocks a thread must not keep the process alive.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    Ok(status)
}
