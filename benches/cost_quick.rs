//! `cargo bench --bench cost -- --quick`, for plain `cargo bench`.

mod harness;

fn main() -> std::process::ExitCode {
    // Any other argument is meant for criterion, and selects among its benchmarks.
    if std::env::args().skip(1).any(|argument| argument != "--bench") {
        return std::process::ExitCode::SUCCESS;
    }
    harness::run(clap::Parser::parse_from(["cost", "--quick"]))
}
