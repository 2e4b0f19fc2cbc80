//! The `bodycut` command: log readers, HTTP, the page and terminal output.
//!
//! This library exists for the binary and its tests. Programs that embed bodycut use
//! `bodycut-store`.

mod commands;

use std::io::ErrorKind;
use std::process::ExitCode;

use bodycut_calls::output;
use clap::Parser;

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    match commands::Cli::parse().run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::say(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
