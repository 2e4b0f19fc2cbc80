//! `bodycut diff`.

use std::io::Write;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use bodycut_calls::names::escape;
use bodycut_calls::{Calls, View};
use bodycut_prompt::history::{Counts, Fate};
use bodycut_prompt::{Break, Cache, Change, Detail, Parser};
use serde::Serialize;

use super::Global;
use crate::output::{self, count, harmless, parse_name, size};

#[derive(clap::Args)]
pub struct Diff {
    #[arg(value_parser = parse_name)]
    session: String,
    /// A call, by its id, its number or the start of its id. It is compared with the one before
    /// it, or is the earlier of two
    #[arg(value_parser = parse_name)]
    id: String,
    /// The later of two calls
    #[arg(value_name = "ID", value_parser = parse_name)]
    later: Option<String>,
    /// Show long messages in full
    #[arg(long)]
    full: bool,
}

#[derive(Serialize)]
struct Report {
    session: String,
    previous: String,
    call: String,
    counts: Counts,
    #[serde(flatten)]
    cache: Cache,
    changes: Vec<Change>,
}

impl Diff {
    pub fn run(self, global: &Global) -> Result<bool> {
        let store = global.store(false)?;
        let mut calls = Calls::open(store.session(&self.session)?)?;
        let [earlier, later] = self.pair(&mut calls)?;
        let previous = escape(&calls.id(earlier));
        let call = escape(&calls.id(later));
        let mut parser = Parser::default();
        let mut prompt = |index, name| {
            calls.prompt(index, &mut parser)?.with_context(|| {
                format!("the request of call {name} was not kept, or has no list of messages")
            })
        };
        let before = prompt(earlier, &previous)?;
        let after = prompt(later, &call)?;
        let detail = if self.full || global.json { Detail::Full } else { Detail::Brief };
        let diff = bodycut_prompt::Diff::new(&before, &after, detail);
        let counts = diff.counts();
        let cache = Cache::between(&before, &after);

        let mut out = std::io::BufWriter::new(anstream::stdout().lock());
        if global.json {
            let session = escape(&self.session);
            let changes = diff.changes(0).collect();
            output::json_line(
                &mut out,
                &Report { session, previous, call, counts, cache, changes },
            )?;
        } else {
            let Counts { kept, dropped, changed, added } = counts;
            let bold = Style::new().bold();
            write!(out, "{bold}{previous} → {call}{bold:#}: ")?;
            writeln!(out, "{kept} kept, {dropped} dropped, {changed} changed, {added} added")?;
            writeln!(out, "{}", harmless(&explain(&cache)).replace('\n', "\\n"))?;
            diff.changes(0).try_for_each(|change| print(&mut out, &change))?;
        }
        out.flush()?;
        if calls.get(later)?.view == View::Framework && !global.json {
            output::say(View::FRAMEWORK_NOTICE);
        }
        Ok(true)
    }

    /// The indexes of the earlier call and the later one.
    fn pair(&self, calls: &mut Calls) -> Result<[usize; 2]> {
        let given = calls.find(&self.id)?;
        if let Some(later) = &self.later {
            return Ok([given, calls.find(later)?]);
        }
        let earlier = calls.step(given)?.previous.with_context(|| {
            let name = escape(&calls.id(given));
            format!("call {name} has no predecessor; give two ids to compare it with another")
        })?;
        Ok([earlier, given])
    }
}

fn explain(cache: &Cache) -> String {
    let Break { path, offset, why, messages_after, bytes_after, bytes } = match cache {
        Cache::Holds => {
            return "The earlier prompt is a prefix of the later one, so a provider's cache can hold.".into();
        }
        Cache::Unknown(reason) => {
            return format!("What becomes of the cache is unknown: {reason}.");
        }
        Cache::Breaks(found) => found,
    };
    let mut place = path.clone();
    if *offset > 0 {
        place += &format!(", after {}", count(*offset, "character"));
    }
    if let Some(why) = why {
        place += &format!(": {why}");
    }
    let share = output::percent(output::landed_pct(*bytes_after as u64, *bytes as u64));
    format!(
        "The prefix ends at {place}. From there on: {}, {} ({share} of the prompt).",
        count(*messages_after, "message"),
        size(*bytes_after)
    )
}

fn print(
    out: &mut impl Write,
    Change { fate, path, title, lines }: &Change,
) -> std::io::Result<()> {
    let heading = match fate {
        Fate::Kept => format!("{title} kept, from {path}"),
        Fate::Dropped => format!("{path} dropped: {title}"),
        Fate::Changed => format!("{path} changed: {title}"),
        Fate::Added => format!("{path} added: {title}"),
        Fate::Reordered => format!("{path} reordered: {title}"),
        Fate::Respelled => format!("{path} reads the same, and is sent another way: {title}"),
    };
    let style =
        if *fate == Fate::Kept { Style::new().dimmed() } else { AnsiColor::Cyan.on_default() };
    writeln!(out, "\n{style}@ {}{style:#}", harmless(&heading).replace('\n', "\\n"))?;
    lines.iter().try_for_each(|line| {
        let style = match line.sign {
            '-' => AnsiColor::Red.on_default(),
            '+' => AnsiColor::Green.on_default(),
            _ => Style::new(),
        };
        writeln!(out, "{style}{} {}{style:#}", line.sign, harmless(&line.text))
    })
}
