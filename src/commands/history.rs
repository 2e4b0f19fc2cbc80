//! `bodycut history`.

use std::io::Write;

use anyhow::Result;
use bodycut_calls::names::escape;
use bodycut_calls::{Calls, PART_CALLS, Row, Status, View};
use bodycut_prompt::Cache;
use bodycut_prompt::history::Relation;
use bodycut_store::Store;
use serde::Serialize;

use super::filter::Filters;
use super::in_turn::print_each;
use super::{Global, why_no_calls};
use crate::output::{self, parse_name};
use crate::table::Table;

const HEADINGS: [&str; 10] = [
    "STREAM", "CALL", "RELATION", ">KEPT", ">DROPPED", ">CHANGED", ">ADDED", ">BYTES", "CACHE", "",
];

#[derive(clap::Args)]
pub struct History {
    /// Without it, every session in turn
    #[arg(value_parser = parse_name)]
    session: Option<String>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Serialize)]
struct Line<'a> {
    session: &'a str,
    #[serde(flatten)]
    row: &'a Row,
}

/// What there is to say about a session, besides its rows.
#[derive(Default)]
struct Remarks {
    messages: Vec<String>,
    is_damaged: bool,
    /// It said of a traced call that the cache holds, which the wire might belie.
    needs_notice: bool,
}

impl History {
    pub fn run(self, global: &Global) -> Result<bool> {
        let store = global.store(false)?;
        let mut is_well = true;
        let mut needs_notice = false;
        let names = self.filters.choose(&store, self.session.as_slice(), &mut is_well)?;
        print_each(
            &store,
            &names,
            self.session.is_some(),
            |session| session.bodies > PART_CALLS as u64,
            |store, name, mut out| self.show(store, name, global.json, &mut out),
            |remarks| {
                remarks.messages.iter().for_each(output::say);
                is_well &= !remarks.is_damaged;
                needs_notice |= remarks.needs_notice;
            },
        )?;
        if needs_notice && !global.json {
            output::say(View::FRAMEWORK_NOTICE);
        }
        Ok(is_well)
    }

    fn show(&self, store: &Store, name: &str, json: bool, out: &mut impl Write) -> Result<Remarks> {
        let mut calls = match store.session(name) {
            Err(damage) if damage.is_damage() => {
                let messages = vec![format!("session {name:?}: {damage}")];
                return Ok(Remarks { messages, is_damaged: true, needs_notice: false });
            }
            session => Calls::open(session?)?,
        };
        let mut remarks = Remarks::default();
        if calls.is_empty() && (self.session.is_some() || calls.is_log()) {
            remarks.messages.push(why_no_calls(&calls));
        }
        self.print(&mut calls, json, out, &mut remarks)?;
        remarks.messages.extend(calls.damage().iter().map(ToString::to_string));
        remarks.is_damaged = !calls.damage().is_empty();
        Ok(remarks)
    }

    fn print(
        &self,
        calls: &mut Calls,
        json: bool,
        out: &mut impl Write,
        remarks: &mut Remarks,
    ) -> Result<()> {
        let session = escape(&calls.info().name);
        let outcome = calls.outcome()?;
        if self.session.is_none() && !json && (!calls.is_empty() || outcome.failure().is_some()) {
            writeln!(out, "\n{session}")?;
        }
        let mut table = Table::writing_to(&mut *out, json, &HEADINGS);
        let mut timeline = calls.timeline();
        while let rows = timeline.next_part()?
            && !rows.is_empty()
        {
            for (index, row) in rows.iter().enumerate() {
                remarks.needs_notice |=
                    row.call.view == View::Framework && row.cache == Cache::Holds;
                table.row(&Line { session: &session, row }, || cells(row, rows[..index].last()))?;
            }
        }
        table.flush()?;
        drop(table);
        if let Some(failure) = outcome.failure() {
            let line =
                format!("failed in {} ({}): {}", failure.name, escape(&failure.run), failure.error);
            if json {
                remarks.messages.push(format!("{session} {line}"));
            } else {
                writeln!(out, "{}", output::harmless(&line))?;
            }
        }
        Ok(())
    }
}

fn cells(row: &Row, above: Option<&Row>) -> Vec<String> {
    let Row { call, counts, .. } = row;
    let mut cells = vec![String::new(), escape(&call.id), row.relation.to_string()];
    if above.is_none_or(|above| above.stream != row.stream) {
        cells[0] = stream_label(row);
    }
    for number in [counts.kept, counts.dropped, counts.changed, counts.added] {
        cells.push(if row.relation == Relation::Unknown { "-".into() } else { number.to_string() });
    }
    cells.push(output::number(call.request.as_ref().map(|request| request.len)));
    cells.push(if row.relation == Relation::First { "-" } else { row.cache.word() }.into());

    let mut notes = Vec::new();
    match &row.cache {
        Cache::Breaks(found) => notes.push(format!("at {}", found.path)),
        Cache::Unknown(reason) if row.relation != Relation::First => notes.push(reason.clone()),
        _ => {}
    }
    if let Some(previous) = &row.previous
        && above.is_none_or(|above| escape(&above.call.id) != *previous && above.depth <= row.depth)
    {
        notes.push(format!("after {previous}"));
    }
    if let Some(writer) = &row.summary_by {
        notes.push(format!("summary by {writer}"));
    }
    if let Some(omitted) = call.omitted.as_ref().filter(|omitted| !notes.contains(omitted)) {
        notes.push(omitted.clone());
    }
    match call.error_gist() {
        Some(error) => notes.push(format!("error: {error}")),
        None if call.status == Status::Running => notes.push("running".into()),
        None => {}
    }
    cells.push(notes.join("; "));
    cells
}

fn stream_label(row: &Row) -> String {
    let name = match (row.stream.split_once(':'), &row.call.parent) {
        _ if row.call.view != View::Framework => row.stream.clone(),
        (Some(("tool", _)), Some(tool)) => format!("tool {}", tool.name),
        (Some((kind, _)), _) => kind.into(),
        (None, _) => row.stream.clone(),
    };
    match row.depth {
        0 => name,
        depth => format!("{}└ {name}", "  ".repeat(depth - 1)),
    }
}
