//! The data behind the page. Lists come a part at a time, and users' values only ever as strings.

use std::sync::Arc;

use bodycut_calls::names::{escape, unescape};
use bodycut_calls::{Calls, Error, Listed, PART_CALLS, Result, Row};
use bodycut_prompt::history::Relation;
use bodycut_prompt::{Cache, Detail, Diff, Message, Parser, Setting};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::reading::Reader;

const SESSIONS_PER_PAGE: usize = 100;
const CALLS_PER_PAGE: usize = 200;
const MESSAGES_PER_PAGE: usize = 40;
const CHANGES_PER_PAGE: usize = 60;
/// How much of a block's text is sent until all of it is asked for.
const PREVIEW: usize = 1500;
/// A chart has at most this many points, besides those that it marks.
const CHART_POINTS: usize = 2000;

/// Names are spelled as `ls` prints them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Params {
    session: String,
    id: String,
    /// The call to compare with, instead of the one before.
    against: Option<String>,
    search: String,
    from: Option<usize>,
    /// Send just the message at `from`, whole.
    whole: bool,
}

impl Params {
    pub fn session(&self) -> String {
        unescape(&self.session)
    }

    pub fn id(&self) -> String {
        unescape(&self.id)
    }
}

/// What a session's chart shows, and the rows of one part.
#[derive(Default)]
pub struct Timeline {
    pub part: usize,
    rows: Vec<Row>,
    points: Vec<Value>,
    /// How many calls were trimmed, summarised and edited.
    rewrites: [usize; 3],
    damage: Vec<String>,
}

impl Timeline {
    /// The one that has the row, or the call, with this index.
    fn of(reader: &Reader, calls: &mut Calls, index: usize) -> Result<Arc<Self>> {
        let part = index / PART_CALLS;
        reader.timeline(&calls.info().clone(), part, || {
            let mut found = Self { part, ..Self::default() };
            let stride = calls.len().div_ceil(CHART_POINTS).max(1);
            let mut timeline = calls.timeline();
            // The next rows that may be a point, as any call and as a rewrite.
            let mut due = [0; 2];
            for number in 0.. {
                let rows = timeline.next_part()?;
                if rows.is_empty() {
                    break;
                }
                for (index, row) in (number * PART_CALLS..).zip(&rows) {
                    let is_rewrite = found.count(row.relation);
                    let due = &mut due[usize::from(is_rewrite)];
                    if index >= *due {
                        *due = index + stride;
                        let bytes = row.call.request.as_ref().map(|request| request.len);
                        let id = escape(&row.call.id);
                        found.points.push(json!([
                            row.call.number,
                            bytes,
                            row.relation,
                            row.stream,
                            id
                        ]));
                    }
                }
                if number == part {
                    found.rows = rows;
                }
            }
            found.damage = calls.damage().iter().map(ToString::to_string).collect();
            Ok(found)
        })
    }

    /// Returns whether it is a rewrite.
    fn count(&mut self, relation: Relation) -> bool {
        let kinds = [Relation::Trimmed, Relation::Summarised, Relation::Edited];
        let kind = kinds.iter().position(|kind| *kind == relation);
        kind.inspect(|&kind| self.rewrites[kind] += 1).is_some()
    }
}

pub fn sessions(reader: &Reader, params: &Params) -> Result<Value> {
    let mut sessions = bodycut_calls::list(&reader.store, |damage| tracing::warn!("{damage}"))?;
    let search = params.search.to_lowercase();
    sessions.retain(|session| session.info.name.to_lowercase().contains(&search));
    sessions.sort_by_key(|session| session.info.updated);
    let total = |of: fn(&Listed) -> u64| sessions.iter().map(of).sum::<u64>();
    let page = sessions.iter().rev().skip(params.from.unwrap_or(0)).take(SESSIONS_PER_PAGE);
    Ok(json!({
        "total": sessions.len(), "calls": total(|session| session.overview.calls),
        "wire": total(|session| session.info.wire), "landed": total(|session| session.info.landed),
        "items": page.collect::<Vec<_>>(),
    }))
}

pub fn timeline(reader: &Reader, params: &Params) -> Result<Value> {
    let mut calls = Calls::open(reader.store.session(&params.session())?)?;
    let from = params.from.unwrap_or(0).min(calls.len());
    let timeline = Timeline::of(reader, &mut calls, from)?;
    let page: Vec<_> = timeline.rows.iter().skip(from % PART_CALLS).take(CALLS_PER_PAGE).collect();
    if params.from.is_some() {
        return Ok(json!({"total": calls.len(), "items": page}));
    }
    let overview = bodycut_calls::Overview {
        calls: calls.len() as u64,
        is_traced: calls.is_traced(),
        outcome: calls.outcome()?,
        ..Default::default()
    };
    let [trimmed, summarised, edited] = timeline.rewrites;
    Ok(json!({
        "summary": Listed { info: calls.info().clone(), overview }, "total": calls.len(), "items": page,
        "points": timeline.points, "damage": timeline.damage,
        "trimmed": trimmed, "summarised": summarised, "edited": edited,
    }))
}

fn preview(text: &str, limit: usize) -> Value {
    let end = text.floor_char_boundary(limit);
    json!({"text": text[..end], "more": text.len() - end})
}

fn show(message: &Message, limit: usize) -> Value {
    let mut blocks = Vec::new();
    for block in &message.blocks {
        let is_prose = matches!(&*block.kind, "text" | "thinking" | "refusal" | "compaction");
        // The rest is mostly base64, which nobody reads.
        let is_read = is_prose || block.is_call() || block.kind.starts_with("tool_");
        let limit = if limit == PREVIEW && !is_read { 160 } else { limit };
        let arguments = block.call_arguments.as_ref().map(|arguments| preview(arguments, 80));
        blocks.push(json!({
            "kind": block.kind, "name": block.name, "call_id": block.call_id, "call_arguments": arguments,
            "preview": preview(&block.shown(), limit),
        }));
    }
    json!({"role": message.role, "blocks": blocks})
}

pub fn call(reader: &Reader, params: &Params) -> Result<Value> {
    let mut calls = Calls::open(reader.store.session(&params.session())?)?;
    let index = calls.find(&params.id())?;
    let prompt = calls.prompt(index, &mut Parser::default())?;
    let total = prompt.as_ref().map_or(0, |prompt| prompt.len());
    let messages = |from: usize, count: usize, limit| -> Vec<_> {
        let Some(prompt) = &prompt else { return Vec::new() };
        let item = |at| json!({"index": at, "path": prompt.path(at), "message": show(&prompt.message(at), limit)});
        (from..total).take(count).map(item).collect()
    };
    match params.from {
        Some(from) if params.whole => return Ok(json!({"items": messages(from, 1, usize::MAX)})),
        Some(from) => return Ok(json!({"items": messages(from, MESSAGES_PER_PAGE, PREVIEW)})),
        None => {}
    }

    let timeline = Timeline::of(reader, &mut calls, index)?;
    let row = timeline.rows.iter().find(|row| row.call.number == index + 1);
    let row = row.ok_or_else(|| Error::NoCall(params.id()))?;
    let id = Some(escape(&row.call.id));
    let successors = timeline.rows.iter().filter(|next| next.previous == id);
    let next = successors.max_by_key(|next| next.stream == row.stream);
    let part_id = |part: &Option<bodycut_calls::Part>| Some(escape(part.as_ref()?.id.as_ref()?));
    let request = part_id(&row.call.request);
    let mut raw = None;
    if let ([Some(body), _], None, Some(_)) = (calls.bodies(index)?, &prompt, &request) {
        let mut bytes = Vec::new();
        calls.session().read(&body, &mut bytes)?;
        raw = Some(preview(&bodycut_prompt::escaped(&bytes), 20 * PREVIEW));
    }
    let response = calls.answer(index)?.map(|response| {
        let said: Vec<_> =
            response.messages().iter().map(|message| show(message, 100 * PREVIEW)).collect();
        let raw = said.is_empty().then(|| preview(&response.raw(), 20 * PREVIEW));
        let id = part_id(&row.call.response).or(request.clone());
        json!({"id": id, "raw": raw, "messages": said, "finish_reason": response.finish_reason()})
    });
    let named = |list: &[Setting]| -> Vec<_> {
        list.iter()
            .map(|setting| json!([setting.name, preview(&setting.pretty(), 10 * PREVIEW)]))
            .collect()
    };
    // The newest messages are what a reader came for. The first ones give the setting.
    let front = if total > MESSAGES_PER_PAGE { 2 } else { total };
    let mut items = messages(0, front, PREVIEW);
    let newest = total.saturating_sub(MESSAGES_PER_PAGE / 2).max(front);
    items.extend(messages(newest, MESSAGES_PER_PAGE, PREVIEW));
    let settings = prompt.as_ref().map(|prompt| prompt.settings());
    Ok(json!({
        "row": row, "next": next.map(|next| escape(&next.call.id)), "total": total, "items": items,
        "response": response, "request": request, "raw": raw,
        "is_partial": prompt.as_ref().is_some_and(|prompt| prompt.is_partial()),
        "may_hide_tools": prompt.as_ref().is_none_or(|prompt| prompt.may_hide_tools()),
        "tools": settings.map(|settings| named(&settings.tools)),
        "parameters": settings.map(|settings| named(&settings.parameters)),
    }))
}

pub fn diff(reader: &Reader, params: &Params) -> Result<Value> {
    let mut calls = Calls::open(reader.store.session(&params.session())?)?;
    let later = calls.find(&params.id())?;
    let against = match &params.against {
        Some(against) => Some(against.clone()),
        None => {
            let timeline = Timeline::of(reader, &mut calls, later)?;
            let row = timeline.rows.iter().find(|row| row.call.number == later + 1);
            row.and_then(|row| row.previous.clone())
        }
    };
    let Some(against) = against else { return Ok(Value::Null) };
    let earlier = calls.find(&unescape(&against))?;
    let mut parser = Parser::default();
    let (Some(before), Some(after)) =
        (calls.prompt(earlier, &mut parser)?, calls.prompt(later, &mut parser)?)
    else {
        return Ok(Value::Null);
    };
    let diff = Diff::new(&before, &after, Detail::Brief);
    let page: Vec<_> = diff.changes(params.from.unwrap_or(0)).take(CHANGES_PER_PAGE).collect();
    Ok(json!({
        "against": against, "counts": diff.counts(), "verdict": Cache::between(&before, &after),
        "total": diff.change_count(), "items": page,
    }))
}
