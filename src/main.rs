//! The `bodycut` command.

fn main() -> std::process::ExitCode {
    bodycut::run()
}
