//! `bodycut rm` and `bodycut compact`.

use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde_json::json;

use super::Global;
use crate::output::{self, parse_name, size};
use bodycut_calls::names::escape;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Rm {
    /// The session to delete
    #[arg(value_parser = parse_name)]
    session: Option<String>,
    /// Delete every session in which nothing has landed for this long, like 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
}

impl Rm {
    pub fn run(self, global: &Global) -> Result<bool> {
        let mut store = global.store(false)?;
        // It fails on a full disk, where removing must still work.
        if let Err(error) = bodycut_calls::langsmith::place_old_feedback(&mut store) {
            output::say(format_args!("feedback in @unplaced stays there: {error}"));
        }
        let removed = match self.session {
            Some(name) => store.remove(&name).map(|()| vec![name])?,
            None => {
                let since = SystemTime::now()
                    .checked_sub(self.older_than.unwrap_or_default())
                    .unwrap_or(UNIX_EPOCH);
                store.remove_idle_since(output::unix_seconds(since))?
            }
        };
        if removed.is_empty() {
            output::say("no session is that old");
        }
        let mut out = output::stdout();
        for name in removed.iter().map(|name| escape(name)) {
            if global.json {
                output::json_line(&mut out, &json!({"removed": name}))
            } else {
                writeln!(out, "removed {name}")
            }?;
        }
        Ok(out.flush().map(|()| true)?)
    }
}

pub fn compact(global: &Global) -> Result<bool> {
    let mut store = global.whole_store(false)?;
    let file_size = || global.store.metadata().map(|file| file.len());
    let (before, bar) = (file_size()?, output::progress_bar(Some(1)));
    store.compact(|done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })?;
    drop((bar, store));
    let (after, mut out) = (file_size()?, output::stdout());
    if global.json {
        output::json_line(&mut out, &json!({"before": before, "after": after}))?;
    } else {
        writeln!(out, "{} before, {} after", size(before), size(after))?;
    }
    Ok(out.flush().map(|()| true)?)
}
