//! `bodycut grep`.

use std::io::Write;

use anstyle::{AnsiColor, Style};
use anyhow::{Result, anyhow};
use bodycut_calls::names::escape;
use bodycut_calls::search::{self, Hit, Searched};
use bodycut_prompt::search::{Pattern, Syntax};
use serde::Serialize;
use serde_json::json;

use super::filter::Filters;
use super::{Global, report_damage};
use crate::output::{self, harmless, parse_name};

const SESSION: Style = AnsiColor::Magenta.on_default();
const MATCH: Style = AnsiColor::Red.on_default().bold();

#[derive(clap::Args)]
pub struct Grep {
    /// A regular expression, as ripgrep reads it
    pattern: String,
    /// Without any, all
    #[arg(value_parser = parse_name, value_name = "SESSION")]
    sessions: Vec<String>,
    /// The pattern is plain text
    #[arg(short = 'F', long)]
    fixed_strings: bool,
    /// Take upper and lower case alike
    #[arg(short, long)]
    ignore_case: bool,
    /// Match whole words only
    #[arg(short, long)]
    word_regexp: bool,
    /// Print only the names of the sessions that match
    #[arg(short = 'l', long, alias = "files-with-matches")]
    sessions_with_matches: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Serialize)]
struct Line<'a> {
    session: &'a str,
    #[serde(flatten)]
    hit: &'a Hit,
}

impl Grep {
    /// Exit code 1 says that the text is nowhere, so any failure gives 2.
    pub fn run(self, global: &Global) -> Result<bool> {
        match self.search(global) {
            Ok((has_match, true)) => return Ok(has_match),
            Ok((_, false)) => {}
            Err(error) if output::is_closed_pipe(&error) => return Ok(true),
            Err(error) => output::say(format_args!("{error:#}")),
        }
        std::process::exit(2)
    }

    /// Returns whether anything matched, and whether everything could be searched.
    fn search(&self, global: &Global) -> Result<(bool, bool)> {
        let syntax = Syntax {
            is_literal: self.fixed_strings,
            ignores_case: self.ignore_case,
            is_word: self.word_regexp,
        };
        let pattern = Pattern::new(&self.pattern, syntax).map_err(|why| anyhow!(why))?;
        let store = global.store(false)?;
        let mut is_well = true;
        let mut has_match = false;
        let names = self.filters.choose(&store, &self.sessions, &mut is_well)?;
        let mut out = std::io::BufWriter::new(anstream::stdout().lock());
        let visit = |name: &str, searched: bodycut_calls::Result<Searched>| {
            match searched {
                Ok(searched) => {
                    has_match |= searched.has_match;
                    self.print(&mut out, &escape(name), &searched, global.json)?;
                    is_well &= report_damage(&searched.damage);
                }
                Err(error) if error.is_gone() && self.sessions.is_empty() => {}
                Err(error) => {
                    output::say(format_args!("session {name:?}: {error}"));
                    is_well = false;
                }
            }
            anyhow::Ok(true)
        };
        search::sessions(&store, &names, &pattern, !self.sessions_with_matches, visit)?;
        Ok((has_match, is_well))
    }

    fn print(
        &self,
        out: &mut impl Write,
        session: &str,
        found: &Searched,
        json: bool,
    ) -> Result<()> {
        if self.sessions_with_matches && found.has_match {
            if json {
                output::json_line(out, &json!({"session": session}))?;
            } else {
                // xargs would take these for its own.
                let word = session.replace('"', "%22").replace('\'', "%27").replace('\\', "%5C");
                writeln!(out, "{word}")?;
            }
        }
        for hit in &found.hits {
            if json {
                output::json_line(out, &Line { session, hit })?;
                continue;
            }
            let text = &hit.snippet.text;
            let range = &hit.snippet.matched;
            let [before, matched, after] =
                [&text[..range.start], &text[range.clone()], &text[range.end..]].map(harmless);
            let role = escape(&hit.role);
            write!(out, "{SESSION}{session}{SESSION:#}  {}  {role}: ", place(hit))?;
            writeln!(out, "{before}{MATCH}{matched}{MATCH:#}{after}")?;
        }
        Ok(out.flush()?)
    }
}

fn place(hit: &Hit) -> String {
    let mut place = match (&hit.first, &hit.last) {
        (Some(first), Some(last)) if first != last => {
            format!("{}..{}", escape(&first.id), escape(&last.id))
        }
        (Some(only), _) => escape(&only.id),
        _ => escape(&hit.body),
    };
    if let Some(call) = &hit.dropped_by {
        place += &format!(", dropped by {}", escape(&call.id));
    }
    place
}
