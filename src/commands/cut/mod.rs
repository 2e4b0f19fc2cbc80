//! `bodycut cut`.

mod place;
mod to_sd;
mod to_store;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::Global;
use bodycut_calls::log::input::{Chunk, Feed, Input, Notice};
use bodycut_calls::output::{self, count, parse_name, size, spell_name};
use bodycut_calls::sd::{SdSession, is_sd};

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
        let inputs = Input::discover(&self.inputs, &global.store)?;
        let mut is_well = true;
        let mut print = |summary: Summary| {
            is_well &= summary.refused == 0;
            summary.print(global.json)
        };
        if is_sd(&global.store) {
            let started = Instant::now();
            let summary = to_sd::cut(&global.store, inputs, self.session)?;
            print(Summary { took: started.elapsed(), ..summary })?;
        } else {
            let mut store = global.store(true)?;
            // A closed pipe must not keep later inputs from landing.
            let mut report = |summary| drop(print(summary));
            to_store::cut(&mut store, inputs, self.session.as_deref(), &mut report)?;
        }
        Ok((!self.verify || super::verify::run(global)?) && is_well)
    }
}

/// What one run did to one session.
#[derive(Default, Serialize)]
struct Summary {
    session: String,
    /// The bodies that were new, their bytes, and how much the session grew.
    calls: u64,
    wire: u64,
    landed: u64,
    already_held: u64,
    not_json: u64,
    pending: u64,
    unavailable: u64,
    refused: u64,
    #[serde(skip)]
    took: Duration,
}

impl Summary {
    fn new(session: &str) -> Self {
        Self { session: session.into(), ..Self::default() }
    }

    fn count_new(&mut self, body: &[u8], is_json: bool) {
        self.calls += 1;
        self.wire += body.len() as u64;
        self.not_json += u64::from(!is_json);
    }

    fn refuse(&mut self, why: impl std::fmt::Display) {
        self.refused += 1;
        output::say(why);
    }

    /// Reports what a chunk left out, and gives its buffer back.
    fn finish_chunk(&mut self, feed: &Feed, chunk: Chunk) {
        for notice in &chunk.notices {
            feed.bar.suspend(|| match notice {
                Notice::Refused(why) => self.refuse(format_args!("{}: {why}", feed.name)),
                Notice::Unreadable(why) => {
                    self.refuse(format_args!("cannot read on in {}: {why}", feed.name))
                }
                Notice::Pending(why) => {
                    self.pending += 1;
                    output::say(format_args!(
                        "{}: {why}; it is pending and has not landed",
                        feed.name
                    ));
                }
            });
        }
        feed.recycle(chunk);
    }

    /// Rebuilds one body of an `.sd` input, and says whether that worked.
    fn rebuild(&mut self, source: &mut SdSession, id: &str, bytes: &mut Vec<u8>) -> bool {
        use bodycut_reference::{Cutter, Error};
        match source.cutter.rebuild(id, bytes) {
            Ok(()) => return true,
            Err(Error::Unavailable { .. }) => self.unavailable += 1,
            Err(error) => self.refuse(format_args!("{:?}: {error}", source.first_path)),
        }
        false
    }

    fn print(mut self, json: bool) -> std::io::Result<()> {
        #[derive(Serialize)]
        struct Line {
            #[serde(flatten)]
            summary: Summary,
            landed_pct: Option<f64>,
            seconds: f64,
            mib_per_s: f64,
        }
        self.session = spell_name(&self.session);
        let (landed_pct, seconds) =
            (output::landed_pct(self.landed, self.wire), self.took.as_secs_f64());
        let mib_per_s = self.wire as f64 / f64::from(1 << 20) / seconds;
        let mut out = output::stdout();
        if json {
            output::json_line(&mut out, &Line { summary: self, landed_pct, seconds, mib_per_s })?;
            return out.flush();
        }
        write!(
            out,
            "{}: {}",
            self.session,
            count(self.calls, if self.already_held > 0 { "new call" } else { "call" })
        )?;
        if self.calls > 0 {
            let (wire, landed, share) =
                (size(self.wire), size(self.landed), output::percent(landed_pct));
            write!(out, ", {wire} wire, {landed} landed ({share}), {mib_per_s:.0} MiB/s")?;
        }
        let notes = [
            (self.already_held, "already held"),
            (self.not_json, "not JSON, kept whole"),
            (self.pending, "pending"),
            (self.unavailable, "unavailable"),
            (self.refused, "refused"),
        ];
        notes
            .iter()
            .filter(|(number, _)| *number > 0)
            .try_for_each(|(number, what)| write!(out, "; {number} {what}"))?;
        writeln!(out)?;
        out.flush()
    }
}
