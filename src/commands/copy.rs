//! `bodycut copy`.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use bodycut_store::{Copied, CopyEvent, Location, Selection};
use serde_json::json;

use super::{Global, location, open_store};
use crate::output::{self, count, parse_name, size};

#[derive(clap::Args)]
pub struct Copy {
    /// The store to add to: a file, or a postgres:// URL. It is made if it is not there
    #[arg(value_parser = location())]
    to: Location,
    /// Without any, all sessions, of every tenant unless --tenant is given
    #[arg(value_name = "SESSION", value_parser = parse_name)]
    sessions: Vec<String>,
}

impl Copy {
    pub fn run(self, global: &Global) -> Result<bool> {
        let (store, selection) = match (&self.sessions[..], &global.tenant) {
            ([], None) => (global.whole_store(false)?, Selection::Everything),
            ([], Some(_)) => (global.store(false)?, Selection::Tenant),
            (names, _) => (global.store(false)?, Selection::Sessions(names)),
        };
        for name in &self.sessions {
            store.session(name)?;
        }
        let inode = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
        let is_itself = match (global.store.file(), self.to.file()) {
            (Some(from), Some(to)) => inode(from) == inode(to),
            _ => global.store.to_string() == self.to.to_string(),
        };
        ensure!(!is_itself, "{:?} is the store itself", self.to);
        let mut other = open_store(&self.to, true)?;

        let bar = output::progress_bar(None);
        let mut damaged = 0;
        let mut conflicts = 0;
        let copied = store.copy_to(&mut other, selection, |event| match event {
            CopyEvent::Progress(len) => bar.inc(len as u64),
            CopyEvent::Damaged(damage) => {
                damaged += 1;
                bar.suspend(|| output::say(format_args!("damaged, and not copied: {damage}")));
            }
            CopyEvent::Conflict(conflict) => {
                conflicts += 1;
                bar.suspend(|| output::say(format_args!("not copied: {conflict}")));
            }
        })?;
        drop(bar);
        // The verdict must reach the exit code even if nobody reads the report.
        report(copied, damaged, conflicts, global.json).ok();
        Ok(damaged + conflicts == 0)
    }
}

fn report(copied: Copied, damaged: u64, conflicts: u64, json: bool) -> std::io::Result<()> {
    let Copied { sessions, bodies, wire, already_held } = copied;
    let mut out = output::stdout();
    if json {
        let line = json!({
            "sessions": sessions, "bodies": bodies, "wire": wire, "already_held": already_held,
            "damaged": damaged, "conflicts": conflicts,
        });
        output::json_line(&mut out, &line)?;
        return out.flush();
    }
    let sessions = count(sessions, "session");
    write!(out, "{sessions}: {} copied, {}", count(bodies, "body"), size(wire))?;
    for (number, what) in
        [(already_held, "already held"), (damaged, "damaged"), (conflicts, "in conflict")]
    {
        if number > 0 {
            write!(out, "; {number} {what}")?;
        }
    }
    writeln!(out)?;
    out.flush()
}
