//! One call: its facts and answer, its messages, and what changed.

use bodycut_calls::names::{escape, unescape};
use bodycut_calls::{Calls, Error, Part};
use bodycut_prompt::{Block, Cache, Detail, Diff, Message, Parser, Setting};
use serde_json::{Value, json};

use super::{Answer, Params, Reader, Timeline};

/// How much of a block's text is sent until all of it is asked for.
const PREVIEW: usize = 1500;
/// A larger picture is sent only with `whole`.
const MAX_PICTURE: usize = 2 << 20;
/// The pictures that a browser shows and that cannot hold a script.
const PICTURES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

impl Params {
    /// The start of a text, and how many more bytes it has.
    fn preview(&self, text: &str, limit: usize) -> Value {
        let end = if self.whole { text.len() } else { text.floor_char_boundary(limit) };
        json!({"text": text[..end], "more": text.len() - end})
    }

    fn message(&self, message: &Message, limit: usize) -> Value {
        let blocks: Vec<_> = message.blocks.iter().map(|block| self.block(block, limit)).collect();
        json!({"role": message.role, "blocks": blocks})
    }

    fn block(&self, block: &Block, limit: usize) -> Value {
        let is_prose = matches!(&*block.kind, "text" | "thinking" | "refusal" | "compaction");
        // The rest is mostly base64, which nobody reads.
        let is_read = is_prose || block.is_call() || block.kind.starts_with("tool_");
        let media = block.media().and_then(|media| {
            let bytes = media.size()?;
            let is_shown = PICTURES.contains(&&*media.media_type) && (self.whole || bytes <= MAX_PICTURE);
            Some(json!({"type": media.media_type, "bytes": bytes, "url": is_shown.then_some(media.url)}))
        });
        json!({
            "kind": block.kind, "name": block.name, "call_id": block.call_id, "media": media,
            "call_arguments": block.call_arguments.as_ref().map(|arguments| self.preview(arguments, 80)),
            "preview": self.preview(&block.shown(), if is_read { limit } else { 160 }),
        })
    }
}

pub fn messages(reader: &Reader, params: &Params) -> Answer {
    let mut calls = Calls::open(reader.store.session(&params.session())?)?;
    let index = calls.find(&params.id())?;
    let Some(prompt) = calls.prompt(index, &mut Parser::default())? else {
        return Ok(json!({"total": 0, "items": [], "next": null}));
    };
    let item = |at| json!({"index": at, "path": prompt.path(at), "message": params.message(&prompt.message(at), PREVIEW)});
    let end = params.from.saturating_add(params.limit(40));
    let items: Vec<_> = (params.from..end.min(prompt.len())).map(item).collect();
    Ok(json!({"total": prompt.len(), "items": items, "next": (end < prompt.len()).then_some(end)}))
}

pub fn call(reader: &Reader, params: &Params) -> Answer {
    let mut calls = Calls::open(reader.store.session(&params.session())?)?;
    let index = calls.find(&params.id())?;
    let prompt = calls.prompt(index, &mut Parser::default())?;
    let timeline = Timeline::of(reader, &mut calls, index)?;
    let row = timeline.row(index).ok_or_else(|| Error::NoCall(params.id()))?;
    let id = Some(escape(&row.call.id));
    let successors = timeline.rows.iter().filter(|next| next.previous == id);
    let next = successors.max_by_key(|next| next.stream == row.stream);
    let part_id = |part: &Option<Part>| Some(escape(part.as_ref()?.id.as_ref()?));
    let request = part_id(&row.call.request);
    let mut raw = None;
    if let ([Some(body), _], None, Some(_)) = (calls.bodies(index)?, &prompt, &request) {
        let mut bytes = Vec::new();
        calls.session().read(&body, &mut bytes)?;
        raw = Some(params.preview(&bodycut_prompt::escaped(&bytes), 20 * PREVIEW));
    }
    let response = calls.answer(index)?.map(|response| {
        let said: Vec<_> = response
            .messages()
            .iter()
            .map(|message| params.message(message, 10 * PREVIEW))
            .collect();
        let raw = said.is_empty().then(|| params.preview(&response.raw(), 20 * PREVIEW));
        let id = part_id(&row.call.response).or(request.clone());
        json!({"id": id, "raw": raw, "messages": said, "finish_reason": response.finish_reason()})
    });
    let named = |list: &[Setting]| -> Vec<_> {
        let pair = |setting: &Setting| {
            json!([setting.name, params.preview(&setting.pretty(), 10 * PREVIEW)])
        };
        list.iter().map(pair).collect()
    };
    let settings = prompt.as_ref().map(|prompt| prompt.settings());
    Ok(json!({
        "row": row, "next": next.map(|next| escape(&next.call.id)),
        "messages": prompt.as_ref().map_or(0, |prompt| prompt.len()),
        "response": response, "request": request, "raw": raw,
        "is_partial": prompt.as_ref().is_some_and(|prompt| prompt.is_partial()),
        "may_hide_tools": prompt.as_ref().is_none_or(|prompt| prompt.may_hide_tools()),
        "tools": settings.map(|settings| named(&settings.tools)),
        "parameters": settings.map(|settings| named(&settings.parameters)),
    }))
}

pub fn diff(reader: &Reader, params: &Params) -> Answer {
    let mut calls = Calls::open(reader.store.session(&params.session())?)?;
    let later = calls.find(&params.id())?;
    let against = match &params.against {
        Some(against) => Some(against.clone()),
        None => {
            Timeline::of(reader, &mut calls, later)?.row(later).and_then(|row| row.previous.clone())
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
    let diff = Diff::new(&before, &after, if params.whole { Detail::Full } else { Detail::Brief });
    let items: Vec<_> = diff.changes(params.from).take(params.limit(60)).collect();
    let total = diff.change_count();
    let next = Some(params.from.saturating_add(items.len())).filter(|&next| next < total);
    Ok(json!({
        "against": escape(&calls.id(earlier)), "against_number": earlier + 1,
        "counts": diff.counts(), "verdict": Cache::between(&before, &after),
        "total": total, "items": items, "next": next,
    }))
}
