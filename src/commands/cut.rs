//! `bodycut cut`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use bodycut_calls::log::{self, Event, Input, Summary};
use bodycut_calls::names::escape;
use bodycut_calls::sd::is_sd;
use indicatif::ProgressBar;
use serde::Serialize;

use super::Global;
use crate::output::{self, count, parse_name, size};

#[derive(clap::Args)]
pub struct Cut {
    /// JSON Lines, a JSON array or HAR (also .gz, .zst), .sd files, a folder of one body per file,
    /// or - for stdin
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Land everything in this session, instead of one named after each input
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    session: Option<String>,
    /// Then rebuild and check everything, as `verify` does
    #[arg(long)]
    verify: bool,
}

impl Cut {
    pub fn run(self, global: &Global) -> Result<bool> {
        let inputs = Input::discover(&self.inputs, global.store.file())?;
        let mut is_well = true;
        let mut bar = ProgressBar::hidden();
        let mut tell = |event| match event {
            Event::Started(total) => bar = output::progress_bar(total),
            Event::Read(bytes) => bar.inc(bytes),
            Event::Notice(text) => bar.suspend(|| output::say(text)),
            Event::Done(summary) => {
                is_well &= summary.refused == 0;
                bar.finish_and_clear();
                // A closed pipe must not keep later inputs from landing.
                print(summary, global.json).ok();
            }
        };
        let session = self.session.as_deref();
        if let Some(path) = global.store.file().filter(|path| is_sd(path)) {
            log::cut_to_sd(path, inputs, session, &mut tell)?;
        } else {
            log::cut(&mut global.store(true)?, inputs, session, &mut tell)?;
        }
        Ok((!self.verify || super::verify::run(global)?) && is_well)
    }
}

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    summary: Summary,
    landed_pct: Option<f64>,
    seconds: f64,
    mib_per_s: f64,
}

fn print(mut summary: Summary, json: bool) -> std::io::Result<()> {
    summary.session = escape(&summary.session);
    let landed_pct = output::landed_pct(summary.landed, summary.wire);
    let seconds = summary.took.as_secs_f64();
    let mib_per_s = summary.wire as f64 / f64::from(1 << 20) / seconds;
    let mut out = output::stdout();
    if json {
        output::json_line(&mut out, &Line { summary, landed_pct, seconds, mib_per_s })?;
        return out.flush();
    }
    let noun = if summary.already_held > 0 { "new call" } else { "call" };
    write!(out, "{}: {}", summary.session, count(summary.calls, noun))?;
    if summary.bodies > summary.calls {
        write!(out, " in {}", count(summary.bodies, "body"))?;
    }
    if summary.bodies > 0 {
        write!(out, ", {} wire, {} landed", size(summary.wire), size(summary.landed))?;
        write!(out, " ({})", output::percent(landed_pct))?;
        // The time for a few bytes is that of opening the store.
        if mib_per_s >= 1.0 {
            write!(out, ", {mib_per_s:.0} MiB/s")?;
        }
    }
    for (number, what) in [
        (summary.already_held, "already held"),
        (summary.not_json, "not JSON, kept whole"),
        (summary.pending, "pending"),
        (summary.unavailable, "unavailable"),
        (summary.refused, "refused"),
    ] {
        if number > 0 {
            write!(out, "; {number} {what}")?;
        }
    }
    writeln!(out)?;
    out.flush()
}
