//! `bodycut export`.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use bodycut_calls::Calls;
use bodycut_calls::names::{escape, unescape};
use bodycut_calls::sd::{self, Exported, is_sd};
use serde_json::json;

use super::filter::Filters;
use super::{Global, open_session, report_damage, unless_gone};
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
        let mut out = output::stdout();
        for name in self.filters.choose(&store, &named, &mut is_well)? {
            let mut print = || {
                let Some(session) = open_session(&store, &name, &mut is_well)? else {
                    return Ok(());
                };
                let mut calls = Calls::open(session)?;
                calls.for_each_line(self.last, |line| {
                    anyhow::Ok(output::json_line(&mut out, line)?)
                })?;
                is_well &= report_damage(calls.damage());
                Ok(())
            };
            unless_gone(print(), &name, !named.is_empty())?;
        }
        out.flush()?;
        Ok(is_well)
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
