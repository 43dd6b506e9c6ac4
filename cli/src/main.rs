use std::process::ExitCode;

/// The C library's allocator takes a quarter of a busy worker's time. On ARM, jemalloc would tie the binary to a page size.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::io::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let status = runtime.block_on(stackhand::App::new().run());
    // A lookup or a read that still blocks a thread must not keep the process alive.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    Ok(status)
}
