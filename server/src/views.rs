//! The data behind the page. Lists come a part at a time, and users' values only ever as strings.

use bodycut_prompt::Json;
use bodycut_prompt::diff::{Detail, Diff};
use bodycut_prompt::history::Relation;
use bodycut_prompt::prompt::{Message, Parser, answer};
use bodycut_store::{BodyError, Error, Result, SessionInfo};
use serde::Deserialize;
use serde_json::{Value, json};

use super::reading::Reader;
use bodycut_calls::calls::{Conversation, Row};
use bodycut_calls::output::{self, parse_name, spell_name};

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
        parse_name(&self.session).unwrap_or_default()
    }

    pub fn id(&self) -> String {
        parse_name(&self.id).unwrap_or_default()
    }
}

pub struct Timeline {
    rows: Vec<Row>,
    damage: Vec<String>,
}

impl Timeline {
    fn of(reader: &Reader, conversation: &mut Conversation) -> Result<std::sync::Arc<Self>> {
        reader.timeline(&conversation.session.info().clone(), || {
            Ok(Self {
                rows: conversation.timeline()?,
                damage: conversation.damage.iter().map(ToString::to_string).collect(),
            })
        })
    }

    fn row(&self, id: &str) -> Result<&Row> {
        let name = spell_name(id);
        self.rows
            .iter()
            .find(|row| row.facts.call == name)
            .ok_or_else(|| BodyError::NotFound { id: id.into() }.into())
    }
}

fn summary(session: &SessionInfo) -> Value {
    let SessionInfo { name, is_traced, calls, wire, landed, updated, .. } = session;
    json!({"session": spell_name(name), "traced": is_traced, "calls": calls, "wire": wire, "landed": landed, "updated": output::time(*updated)})
}

pub fn sessions(reader: &Reader, params: &Params) -> Result<Value> {
    let (mut sessions, search) =
        (reader.store.readable_sessions(bodycut_calls::output::say)?, params.search.to_lowercase());
    sessions.retain(|session| search.is_empty() || session.name.to_lowercase().contains(&search));
    sessions.sort_by_key(|session| session.updated);
    let total = |of: fn(&SessionInfo) -> u64| sessions.iter().map(of).sum::<u64>();
    let page: Vec<_> = sessions
        .iter()
        .rev()
        .skip(params.from.unwrap_or(0))
        .take(SESSIONS_PER_PAGE)
        .map(summary)
        .collect();
    Ok(
        json!({"total": sessions.len(), "calls": total(|s| s.calls), "wire": total(|s| s.wire), "landed": total(|s| s.landed), "items": page}),
    )
}

pub fn timeline(reader: &Reader, params: &Params) -> Result<Value> {
    let mut conversation = Conversation::open(reader.store.session(&params.session())?)?;
    let timeline = Timeline::of(reader, &mut conversation)?;
    let rows = &timeline.rows;
    let page: Vec<_> = rows.iter().skip(params.from.unwrap_or(0)).take(CALLS_PER_PAGE).collect();
    if params.from.is_some() {
        return Ok(json!({"total": rows.len(), "items": page}));
    }
    let is_rewrite = |row: &&Row| {
        matches!(row.relation, Relation::Trimmed | Relation::Summarised | Relation::Edited)
    };
    let (every, every_rewrite) = (
        rows.len().div_ceil(CHART_POINTS).max(1),
        rows.iter().filter(is_rewrite).count().div_ceil(CHART_POINTS).max(1),
    );
    let mut rewrites = 0;
    let points = rows.iter().enumerate().filter(|(index, row)| {
        rewrites += usize::from(is_rewrite(row));
        index % every == 0 || is_rewrite(row) && rewrites % every_rewrite == 0
    });
    let points: Vec<_> = points
        .map(|(_, row)| {
            json!([row.number, row.facts.request_bytes, row.relation, row.stream, row.facts.call])
        })
        .collect();
    let count = |relation| rows.iter().filter(|row| row.relation == relation).count();
    Ok(json!({
        "summary": summary(conversation.session.info()), "total": rows.len(), "items": page, "points": points, "damage": timeline.damage,
        "trimmed": count(Relation::Trimmed), "summarised": count(Relation::Summarised), "edited": count(Relation::Edited),
    }))
}

fn preview(text: &str, limit: usize) -> Value {
    let end = text.floor_char_boundary(limit);
    json!({"text": text[..end], "more": text.len() - end})
}

fn show(message: &Message, limit: usize) -> Value {
    let blocks = message.blocks.iter().map(|block| {
        let shown = match &*block.kind {
            "tool_call" => preview(&Json::new(block.text.as_bytes()).pretty(), limit),
            "text" | "tool_result" | "tool_error" | "thinking" => preview(&block.text, limit),
            // Mostly base64, which nobody reads.
            _ => preview(&block.text, if limit == PREVIEW { 160 } else { limit }),
        };
        json!({"kind": block.kind, "name": block.name, "preview": shown})
    });
    json!({"role": message.role, "blocks": blocks.collect::<Vec<_>>()})
}

pub fn call(reader: &Reader, params: &Params) -> Result<Value> {
    let mut conversation = Conversation::open(reader.store.session(&params.session())?)?;
    let call = conversation.find(&params.id())?;
    let prompt = conversation.prompt(&mut Parser::default(), call)?;
    let total = prompt.as_ref().map_or(0, |prompt| prompt.outline.ids.len());
    let messages = |from: usize, count: usize, limit| -> Vec<_> {
        let shown = |index| {
            prompt.as_ref().map(|prompt| json!({"index": index, "path": prompt.outline.path(index), "message": show(&prompt.message(index), limit)}))
        };
        (from..total).take(count).filter_map(shown).collect()
    };
    if let Some(from) = params.from {
        return Ok(
            json!({"total": total, "items": if params.whole { messages(from, 1, usize::MAX) } else { messages(from, MESSAGES_PER_PAGE, PREVIEW) }}),
        );
    }

    let timeline = Timeline::of(reader, &mut conversation)?;
    let row = timeline.row(&conversation.calls[call].id)?;
    let next = timeline
        .rows
        .iter()
        .filter(|next| next.previous.as_ref() == Some(&row.facts.call))
        .max_by_key(|next| next.stream == row.stream);
    let (request, mut raw) = (conversation.calls[call].request.clone(), Vec::new());
    if let Some(request) = request.as_ref().filter(|_| prompt.is_none()) {
        conversation.session.read(request, &mut raw)?;
    }
    let as_text = |bytes: &[u8]| preview(&String::from_utf8_lossy(bytes), 20 * PREVIEW);
    let response = conversation.answer(call)?.map(|(id, bytes)| {
        let said: Vec<_> = answer(&bytes).iter().map(|message| show(message, 100 * PREVIEW)).collect();
        json!({"id": spell_name(&id), "raw": said.is_empty().then(|| as_text(&bytes)), "messages": said})
    });
    let named = |list: &[(String, String)]| -> Vec<_> {
        list.iter()
            .map(|(name, json)| {
                json!([name, preview(&Json::new(json.as_bytes()).pretty(), 10 * PREVIEW)])
            })
            .collect()
    };
    // The newest messages are what a reader came for. The first ones give the setting.
    let front = if total > MESSAGES_PER_PAGE { 2 } else { total };
    let mut items = messages(0, front, PREVIEW);
    items.extend(messages(
        total.saturating_sub(MESSAGES_PER_PAGE / 2).max(front),
        MESSAGES_PER_PAGE,
        PREVIEW,
    ));
    Ok(json!({
        "row": row, "next": next.map(|next| &next.facts.call), "total": total, "items": items, "response": response,
        "request": request.map(|request| spell_name(&request.id)), "raw": (!raw.is_empty()).then(|| as_text(&raw)), "error": conversation.error(call)?,
        "tools": prompt.as_ref().map(|prompt| named(&prompt.tools)), "parameters": prompt.as_ref().map(|prompt| named(&prompt.parameters)),
    }))
}

pub fn diff(reader: &Reader, params: &Params) -> Result<Value, Error> {
    let mut conversation = Conversation::open(reader.store.session(&params.session())?)?;
    let call = conversation.find(&params.id())?;
    let against = match &params.against {
        Some(against) => Some(against.clone()),
        None => Timeline::of(reader, &mut conversation)?
            .row(&conversation.calls[call].id)?
            .previous
            .clone(),
    };
    let earlier = against
        .as_ref()
        .map(|against| conversation.find(&parse_name(against).unwrap_or_default()))
        .transpose()?;
    let mut parser = Parser::default();
    let before =
        earlier.map(|earlier| conversation.prompt(&mut parser, earlier)).transpose()?.flatten();
    let (Some(before), Some(after)) = (before, conversation.prompt(&mut parser, call)?) else {
        return Ok(Value::Null);
    };
    let diff = Diff::new(&before, &after, Detail::Brief);
    let page = diff.changes().skip(params.from.unwrap_or(0)).take(CHANGES_PER_PAGE);
    Ok(
        json!({"against": against, "counts": diff.counts(), "break": diff.cache_break(), "total": diff.change_count(), "items": page.collect::<Vec<_>>()}),
    )
}
