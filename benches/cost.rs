//! What bodycut costs. `docs/cost.md` has the options and the results.

mod harness;

fn main() -> std::process::ExitCode {
    harness::run(clap::Parser::parse())
}
