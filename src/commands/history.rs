//! `bodycut history`.

use std::io::Write;

use anyhow::Result;
use bodycut_prompt::history::Relation;
use serde::Serialize;

use super::{Global, chosen_sessions, open_session};
use bodycut_calls::calls::{Conversation, Row};
use bodycut_calls::langsmith::{NO_CALLS, WHOSE_VIEW};
use bodycut_calls::output::{self, Report, parse_name, spell_name};

#[derive(clap::Args)]
pub struct History {
    /// Without it, every session in turn
    #[arg(value_parser = parse_name)]
    session: Option<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    session: &'a str,
    #[serde(flatten)]
    row: &'a Row,
}

impl History {
    pub fn run(self, global: &Global) -> Result<bool> {
        let (store, mut is_well, mut has_traces) = (global.store(false)?, true, false);
        for name in chosen_sessions(&store, self.session.as_ref(), &mut is_well)? {
            let Some(session) = open_session(&store, &name, &mut is_well)? else { continue };
            let mut conversation = Conversation::open(session)?;
            let (rows, session) = (conversation.timeline()?, spell_name(&name));
            if self.session.is_none() && !global.json && !rows.is_empty() {
                writeln!(std::io::stdout(), "\n{session}")?;
            }
            let headings = [
                "STREAM", "CALL", "RELATION", ">KEPT", ">DROPPED", ">CHANGED", ">ADDED", ">BYTES",
                "",
            ];
            let mut report = Report::new(global.json, &headings);
            for (index, row) in rows.iter().enumerate() {
                let above = index.checked_sub(1).map(|above| &rows[above]);
                report.row(&Line { session: &session, row }, || cells(row, above))?;
            }
            report.flush()?;
            is_well &= conversation.report_damage();
            let is_traced = conversation.session.info().is_traced;
            has_traces |= is_traced && !rows.is_empty();
            if is_traced && rows.is_empty() && self.session.is_some() {
                output::say(NO_CALLS);
            }
        }
        if has_traces && !global.json {
            output::say(WHOSE_VIEW);
        }
        Ok(is_well)
    }
}

fn cells(row: &Row, above: Option<&Row>) -> Vec<String> {
    let Row { facts, counts, .. } = row;
    let starts_here = above.is_none_or(|above| above.stream != row.stream);
    let stream = match (row.stream.split_once(':'), &facts.run) {
        _ if !starts_here => String::new(),
        (Some(("tool", _)), Some(run)) => {
            format!("tool {}", run.tool.as_deref().unwrap_or_default())
        }
        (Some((kind, _)), Some(_)) => kind.into(),
        _ => row.stream.clone(),
    };
    let indent = if row.depth > 0 && starts_here {
        format!("{}└ ", "  ".repeat(row.depth - 1))
    } else {
        String::new()
    };
    let is_elsewhere = |previous: &&String| {
        above.is_none_or(|above| above.facts.call != **previous && above.depth <= row.depth)
    };
    let notes = [
        row.previous.as_ref().filter(is_elsewhere).map(|previous| format!("after {previous}")),
        row.summary_by.as_ref().map(|writer| format!("summary by {writer}")),
        facts.run.as_ref().map(|run| run.status.to_owned()).filter(|status| status != "ok"),
    ];
    let numbers = [counts.kept, counts.dropped, counts.changed, counts.added];
    let numbers = numbers.map(|number| {
        if row.relation == Relation::Unknown { "-".into() } else { number.to_string() }
    });
    let (bytes, notes) = (
        facts.request_bytes.map_or("-".into(), |bytes| bytes.to_string()),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    );
    [indent + &stream, facts.call.clone(), row.relation.to_string()]
        .into_iter()
        .chain(numbers)
        .chain([bytes, notes])
        .collect()
}
