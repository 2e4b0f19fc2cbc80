//! `bodycut diff`.

use std::io::Write;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use bodycut_prompt::diff::{Break, Change, Detail};
use bodycut_prompt::history::{Counts, Fate};
use bodycut_prompt::prompt::Parser;
use serde_json::json;

use super::Global;
use bodycut_calls::calls::Conversation;
use bodycut_calls::langsmith::WHOSE_VIEW;
use bodycut_calls::output::{self, count, harmless, parse_name, size, spell_name};

#[derive(clap::Args)]
pub struct Diff {
    #[arg(value_parser = parse_name)]
    session: String,
    /// A call, which is compared with the one before it; or the earlier of two
    #[arg(value_parser = parse_name)]
    id: String,
    /// The later of two calls
    #[arg(value_name = "ID", value_parser = parse_name)]
    later: Option<String>,
    /// Show long messages in full
    #[arg(long)]
    full: bool,
}

impl Diff {
    pub fn run(self, global: &Global) -> Result<bool> {
        let store = global.store(false)?;
        let mut conversation = Conversation::open(store.session(&self.session)?)?;
        let given = conversation.find(&self.id)?;
        let (earlier, later) = match &self.later {
            Some(later) => (given, conversation.find(later)?),
            None => {
                let name = spell_name(&conversation.calls[given].id);
                let row = conversation.timeline()?.into_iter().find(|row| row.facts.call == name);
                let row = row.with_context(|| format!("body {name} is a response, not a call"))?;
                let previous = row.previous.and_then(|previous| parse_name(&previous).ok());
                let previous = previous.with_context(|| {
                    format!(
                        "call {name} has no predecessor; give two ids to compare it with another"
                    )
                })?;
                (conversation.find(&previous)?, given)
            }
        };
        let (mut parser, names) = (
            Parser::default(),
            [earlier, later].map(|call| spell_name(&conversation.calls[call].id)),
        );
        let mut prompt = |call, name| {
            conversation.prompt(&mut parser, call)?.with_context(|| {
                format!("the request of call {name} was not kept, or has no list of messages")
            })
        };
        let (before, after) = (prompt(earlier, &names[0])?, prompt(later, &names[1])?);
        let diff = bodycut_prompt::diff::Diff::new(
            &before,
            &after,
            if self.full || global.json { Detail::Full } else { Detail::Brief },
        );
        let mut changes = diff.changes();

        let mut out = std::io::BufWriter::new(anstream::stdout().lock());
        if global.json {
            let report = json!({
                "session": spell_name(&self.session), "previous": names[0], "call": names[1],
                "counts": diff.counts(), "cache_break": diff.cache_break(), "changes": changes.collect::<Vec<_>>(),
            });
            output::json_line(&mut out, &report)?;
        } else {
            let (Counts { kept, dropped, changed, added }, bold) =
                (diff.counts(), Style::new().bold());
            writeln!(
                out,
                "{bold}{} → {}{bold:#}: {kept} kept, {dropped} dropped, {changed} changed, {added} added",
                names[0], names[1]
            )?;
            writeln!(out, "{}", harmless(&explain(diff.cache_break())))?;
            changes.try_for_each(|change| print(&mut out, &change))?;
        }
        out.flush()?;
        if conversation.session.info().is_traced && !global.json {
            output::say(WHOSE_VIEW);
        }
        Ok(true)
    }
}

fn explain(found: Option<Break>) -> String {
    let Some(Break { path, offset, messages_after, bytes_after, bytes }) = found else {
        return "The earlier prompt is a prefix of the later one, so a provider's cache can hold."
            .into();
    };
    let within =
        if offset > 0 { format!(", after {}", count(offset, "character")) } else { String::new() };
    let share = output::percent(output::landed_pct(bytes_after as u64, bytes as u64));
    format!(
        "The prefix ends at {path}{within}. From there on: {}, {} ({share} of the prompt).",
        count(messages_after, "message"),
        size(bytes_after)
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
