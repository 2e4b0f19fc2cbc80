//! The `bodycut` command.

/// Reading many small messages spends half its time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    bodycut::run()
}
