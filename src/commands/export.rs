//! `bodycut export`.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use bodycut_calls::Calls;
use bodycut_calls::names::{escape, unescape};
use bodycut_calls::sd::{self, Exported, is_sd};
use bodycut_store::Store;
use serde_json::json;

use super::Global;
use super::filter::Filters;
use super::in_turn::{MAX_GATHERED, print_each};
use crate::output::{self, count, size};

#[derive(clap::Args)]
pub struct Export {
    /// With --jsonl any sessions, or none for all. Otherwise SESSION OUT.sd
    #[arg(value_name = "SESSION", required_unless_present = "jsonl")]
    words: Vec<String>,
    /// Print a line for each call, with its messages in OpenAI's chat shape
    #[arg(long)]
    jsonl: bool,
    /// Only the last call of each stretch of history
    #[arg(long, requires = "jsonl")]
    last: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Export {
    pub fn run(self, global: &Global) -> Result<bool> {
        match &self.words[..] {
            _ if self.jsonl => self.print_lines(global),
            [session, out] if self.filters.is_empty() => {
                write_sd(global, &unescape(session), out.as_ref())
            }
            _ => {
                let why =
                    "export takes SESSION OUT.sd, or else --jsonl with any sessions and filters\n";
                clap::Error::raw(clap::error::ErrorKind::WrongNumberOfValues, why).exit()
            }
        }
    }

    fn print_lines(&self, global: &Global) -> Result<bool> {
        let store = global.store(false)?;
        let named: Vec<_> = self.words.iter().map(|word| unescape(word)).collect();
        let mut is_well = true;
        let names = self.filters.choose(&store, &named, &mut is_well)?;
        print_each(
            &store,
            &names,
            !named.is_empty(),
            |session| !self.last && session.wire > MAX_GATHERED as u64,
            |store, name, out| self.write_lines(store, name, out),
            |damage| {
                damage.iter().for_each(output::say);
                is_well &= damage.is_empty();
            },
        )?;
        Ok(is_well)
    }

    /// Returns what was damaged.
    fn write_lines(
        &self,
        store: &Store,
        name: &str,
        mut out: &mut dyn Write,
    ) -> Result<Vec<String>> {
        let mut calls = match store.session(name) {
            Err(damage) if damage.is_damage() => {
                return Ok(vec![format!("session {name:?}: {damage}")]);
            }
            session => Calls::open(session?)?,
        };
        calls.for_each_line(self.last, |line| anyhow::Ok(output::json_line(&mut out, line)?))?;
        Ok(calls.damage().iter().map(ToString::to_string).collect())
    }
}

fn write_sd(global: &Global, session: &str, path: &Path) -> Result<bool> {
    ensure!(is_sd(path), "{path:?} must end in .sd, which is how other commands know it");
    let store = global.store(false)?;
    let calls = Calls::open(store.session(session)?)?;
    let bar = output::progress_bar(None);
    let Exported { bodies, landed } = sd::export(calls, path, &mut |len| bar.inc(len as u64))?;
    drop(bar);

    let name = escape(session);
    let mut out = output::stdout();
    if global.json {
        output::json_line(&mut out, &json!({"session": name, "bodies": bodies, "landed": landed}))?;
    } else {
        writeln!(out, "{name}: {} in {}", count(bodies, "body"), size(landed))?;
    }
    out.flush()?;
    Ok(true)
}
