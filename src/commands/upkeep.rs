//! `bodycut rm` and `bodycut compact`.

use std::collections::HashSet;
use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use bodycut_store::Store;
use serde_json::json;

use super::Global;
use crate::output::{self, parse_name, size};
use bodycut_calls::names::escape;

#[derive(clap::Args)]
pub struct Rm {
    /// The sessions to delete
    #[arg(value_parser = parse_name, value_name = "SESSION", required_unless_present = "older_than")]
    sessions: Vec<String>,
    /// Delete every session in which nothing has landed for this long, like 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration, conflicts_with = "sessions")]
    older_than: Option<Duration>,
    /// Say what would go, and delete nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
}

impl Rm {
    pub fn run(self, global: &Global) -> Result<bool> {
        let mut store = global.store(false)?;
        // It fails on a full disk, where removing must still work.
        if !self.dry_run
            && let Err(error) = bodycut_calls::langsmith::place_old_feedback(&mut store)
        {
            output::say(format_args!("feedback in @unplaced stays there: {error}"));
        }
        let mut is_well = true;
        let names = match self.older_than {
            Some(age) => self.remove_idle(&mut store, age)?,
            None => self.remove_named(&mut store, &mut is_well)?,
        };
        let mut out = output::stdout();
        let (key, verb) =
            if self.dry_run { ("would_remove", "would remove") } else { ("removed", "removed") };
        for name in names.iter().map(|name| escape(name)) {
            if global.json {
                output::json_line(&mut out, &json!({key: name}))?;
            } else {
                writeln!(out, "{verb} {name}")?;
            }
        }
        out.flush()?;
        Ok(is_well)
    }

    fn remove_idle(&self, store: &mut Store, age: Duration) -> Result<Vec<String>> {
        let since = output::unix_seconds(SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH));
        let names = if self.dry_run {
            let sessions = store.readable_sessions(output::say)?.into_iter();
            sessions.filter(|session| session.updated < since).map(|session| session.name).collect()
        } else {
            store.remove_idle_since(since)?
        };
        if names.is_empty() {
            output::say("no session is that old");
        }
        Ok(names)
    }

    /// A name that is missing or damaged is reported, and spares no other.
    fn remove_named(&self, store: &mut Store, is_well: &mut bool) -> Result<Vec<String>> {
        let mut sound = Vec::new();
        let mut damaged = Vec::new();
        let mut seen = HashSet::new();
        for name in self.sessions.iter().filter(|name| seen.insert(*name)) {
            let outcome = match store.session(name).map(drop) {
                Err(damage) if damage.is_damage() && !self.dry_run => {
                    store.remove(name).map(|()| damaged.push(name.clone()))
                }
                outcome => outcome.map(|()| sound.push(name.clone())),
            };
            if let Err(error) = outcome {
                output::say(error);
                *is_well = false;
            }
        }
        // With nothing to remove, it still finishes any erasure that was interrupted.
        if !self.dry_run {
            sound = store.remove_all(&sound)?;
        }
        Ok([sound, damaged].concat())
    }
}

pub fn compact(global: &Global) -> Result<bool> {
    let mut store = global.whole_store(false)?;
    let (before, bar) = (global.store.size()?, output::progress_bar(Some(1)));
    store.compact(|done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })?;
    drop((bar, store));
    let (after, mut out) = (global.store.size()?, output::stdout());
    if global.json {
        output::json_line(&mut out, &json!({"before": before, "after": after}))?;
    } else {
        writeln!(out, "{} before, {} after", size(before), size(after))?;
    }
    Ok(out.flush().map(|()| true)?)
}
