//! The `bodycut` command: arguments and printing.
//!
//! This library exists for the binary and its tests. Programs that embed bodycut use
//! `bodycut-store`, `bodycut-calls` or `bodycut-server`.

mod commands;
mod output;
mod table;

use std::process::ExitCode;

use clap::Parser;

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    output::log_to_stderr();
    let cli = match commands::Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let message = output::without_passwords(error.to_string());
            if message == error.to_string() {
                error.exit();
            }
            output::say(message.trim_end());
            return ExitCode::from(2);
        }
    };
    match cli.run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::say(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
