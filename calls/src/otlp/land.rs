//! Landing an export, a trace at a time.
//!
//! Spans come as they end, so what names a conversation may come after the calls in it, and a
//! call's content may come apart from its span. So a trace starts in a session of its own, which is
//! merged into another as soon as anything shows where it belongs.

use bodycut_prompt::history::Marks;
use bodycut_prompt::{Json, Response};
use bodycut_reference::pack::content_hash;
use bodycut_store::{Batch, Labels, Result, Wanted};
use foldhash::{HashMap, HashSet};

use super::content::{Content, Piece};
use super::conventions::is_fact;
use super::item::{Item, Value};
use super::{Export, MESSAGES, RECORD, SPAN};
use crate::grouping::{self, note};
use crate::landing::{STRAYS, ignore_damage, is_unnamed, keep, merge, session_name, writable};
use crate::{overtaking, stand_in};

/// The kind of note that has a trace's id.
const TRACE: u8 = b't';

/// The `src` label of content that is not all there. That of whole content sorts after it.
pub const CUT: &str = "cut";
pub const WHOLE: &str = "whole";

impl Export {
    /// Says what landing it will use, as far as that is known without reading its calls' content.
    pub fn list_wanted(&self, wanted: &mut Wanted) {
        let mut seen = HashSet::default();
        for item in &self.items {
            let trace = &item.head.trace;
            if seen.insert(trace) {
                wanted.noted_session(TRACE, trace.as_bytes());
                wanted.session(&session_name(&item.project, "", trace));
            }
            if let Some(session) = named_session(item) {
                wanted.session(&session);
            }
        }
    }

    /// Lands it all. Without `keeps_content`, only what describes each call is kept.
    pub fn land(&self, batch: &mut Batch, keeps_content: bool) -> Result<()> {
        let mut traces = HashMap::<&str, Vec<&Item>>::default();
        for item in &self.items {
            traces.entry(&item.head.trace).or_default().push(item);
        }
        let mut traces: Vec<_> = traces.into_iter().collect();
        traces.iter_mut().for_each(|(_, items)| items.sort_by_key(|item| item.head.start));
        traces.sort_by_key(|(trace, items)| (items[0].head.start, *trace));
        let mut lander = Lander { batch, keeps_content, began: 0 };
        traces.iter().try_for_each(|(trace, items)| lander.land_trace(trace, items))
    }
}

struct Lander<'a, 'b> {
    batch: &'a mut Batch<'b>,
    keeps_content: bool,
    /// When the item that it is landing began.
    began: i64,
}

fn named_session(item: &Item) -> Option<String> {
    item.conversation().map(|id| session_name(&item.project, &id, ""))
}

impl Lander<'_, '_> {
    fn land_trace(&mut self, trace: &str, items: &[&Item]) -> Result<()> {
        let known = note(self.batch, TRACE, trace.as_bytes())?.map(|note| note.session);
        let named = items.iter().find_map(|item| named_session(item));
        let mut session = match (known.clone(), named) {
            _ if trace.is_empty() => STRAYS.into(),
            (Some(known), Some(named)) if is_unnamed(&known) => {
                merge(self.batch, &known, &named)?;
                named
            }
            (known, named) => {
                known.or(named).unwrap_or_else(|| session_name(&items[0].project, "", trace))
            }
        };

        let parents: HashMap<_, _> = items
            .iter()
            .filter(|item| item.is_span)
            .map(|item| (&*item.head.span, *item))
            .collect();
        let mut messages = Vec::<(&Item, Vec<Value>)>::new();
        let mut places = HashMap::default();
        for &item in items {
            match item.as_message().filter(|_| !item.is_span && !item.head.span.is_empty()) {
                Some(message) => {
                    let place = *places.entry(&item.head.span).or_insert(messages.len());
                    if place == messages.len() {
                        messages.push((item, Vec::new()));
                    }
                    messages[place].1.push(Value::Json(message));
                }
                // One trace may have several conversations, each under a span that names it.
                None => match nearest_name(item, &parents) {
                    Some(mut own) if own != session => self.land_item(&mut own, item)?,
                    _ => self.land_item(&mut session, item)?,
                },
            }
        }
        for (first, list) in messages {
            self.land_messages(&mut session, first, &list)?;
        }
        let is_noted =
            note(self.batch, TRACE, trace.as_bytes())?.is_some_and(|note| note.session == session);
        if !trace.is_empty()
            && !is_noted
            && self.batch.has_session(&session).or_else(ignore_damage)?
        {
            self.batch.set_note(&session, TRACE, trace.as_bytes(), &[])?;
        }
        Ok(())
    }

    fn land_item(&mut self, session: &mut String, item: &Item) -> Result<()> {
        self.began = item.head.start;
        let mut item = item.clone();
        let content = item.take_content();
        let owner = match item.word(&["request_body_id", "request_id"]) {
            Some(call) if item.head.span.is_empty() => call,
            _ if item.head.span.is_empty() => format!("record.{}", item.head.start),
            _ => item.head.span.clone(),
        };
        self.land_content(session, &owner, content, item.head.error.is_some())?;
        // A call that failed has no answer to end its messages.
        if item.is_span && item.head.error.is_some() {
            self.land_events_content(session, &owner, true)?;
        }
        if !self.keeps_content {
            item.attributes.retain(|(key, _)| is_fact(key));
            item.resource = Default::default();
            item.head.error = item.head.error.map(|_| "the error's text was not kept".into());
        }
        let role = if item.is_span { SPAN } else { RECORD };
        self.keep(session, &format!("{owner}:{role}"), &Labels::new(role, ""), &item.to_envelope())
            .map(drop)
    }

    /// Only the first event's time is kept, since every call repeats all the events before it.
    fn land_messages(&mut self, session: &mut String, first: &Item, list: &[Value]) -> Result<()> {
        self.began = first.head.start;
        let span = &first.head.span;
        let list = Value::list(list).into_bytes();
        let mut content = Content::of_messages(Json::new(&list).elements(), false);
        if !self.keeps_content {
            return self.land_content(session, span, content, false);
        }
        let members = [
            ("messages", Value::Json(list.into())),
            ("at", Value::Json(first.head.start.to_string().into())),
        ];
        let chunk = Value::object(&members).into_bytes();
        let chunks = self.chunks(session, span)?;
        if chunks.iter().any(|held| *held == chunk) {
            return Ok(());
        }
        let has_failed = self.has_failed(session, span)?;
        if chunks.is_empty() && !has_failed {
            self.land_content(session, span, std::mem::take(&mut content), false)?;
        }
        let id = format!("{span}:{MESSAGES}.{}", chunks.len() + 1);
        self.keep(session, &id, &Labels::new(MESSAGES, ""), &chunk)?;
        if !chunks.is_empty() || has_failed {
            self.land_events_content(session, span, has_failed)?;
        }
        Ok(())
    }

    fn chunks(&mut self, session: &str, span: &str) -> Result<Vec<Vec<u8>>> {
        let mut chunks = Vec::new();
        while let Some(chunk) =
            self.get(session, &format!("{span}:{MESSAGES}.{}", chunks.len() + 1))?
        {
            chunks.push(chunk);
        }
        Ok(chunks)
    }

    fn has_failed(&mut self, session: &str, span: &str) -> Result<bool> {
        let envelope = self.get(session, &format!("{span}:{SPAN}"))?.unwrap_or_default();
        let item =
            Item::from_envelope(bodycut_prompt::Text::whole(&envelope), envelope.len(), |_| false);
        Ok(item.is_some_and(|item| item.head.error.is_some()))
    }

    /// Lands what all of a span's events so far come to. Of several such, the longest counts.
    fn land_events_content(
        &mut self,
        session: &mut String,
        span: &str,
        has_failed: bool,
    ) -> Result<()> {
        let mut chunks = self.chunks(session, span)?;
        chunks.sort_by_cached_key(|chunk| Json::new(chunk).get("at").number());
        let messages = chunks.iter().flat_map(|chunk| Json::new(chunk).get("messages").elements());
        self.land_content(session, span, Content::of_messages(messages, has_failed), has_failed)
    }

    /// `session` changes if the content shows that it belongs to another.
    fn land_content(
        &mut self,
        session: &mut String,
        owner: &str,
        content: Content,
        has_failed: bool,
    ) -> Result<()> {
        let whole = content
            .request
            .as_ref()
            .filter(|request| !request.is_cut)
            .map(|request| &request.bytes);
        let request_hash = content_hash(whole.map_or(&[], |bytes| bytes));
        let request_id = format!("{owner}:request");
        let is_repeat = self.get(session, &request_id)?.is_some_and(|held| match whole {
            Some(request) if self.keeps_content => held == *request,
            _ => true,
        });
        let marks = whole.filter(|_| !is_repeat).and_then(|request| Marks::of(request));
        if let Some(marks) = &marks
            && is_unnamed(session)
        {
            self.join_predecessor(session, marks, request_hash)?;
        }
        self.keep_piece(session, &request_id, "request", content.request.as_ref())?;
        self.keep_piece(
            session,
            &format!("{owner}:response"),
            "response",
            content.response.as_ref(),
        )?;

        let Some(marks) = marks else { return Ok(()) };
        grouping::note_request(self.batch, session, &marks)?;
        if let Some(response) = content.response {
            grouping::note_answer(
                self.batch,
                session,
                &marks,
                &Response::new(response.bytes.into()),
            )?;
        }
        if has_failed {
            grouping::note_failure(self.batch, session, request_hash)?;
        }
        overtaking::adopt(self.batch, session, &marks.history.to_le_bytes(), self.began)
    }

    fn join_predecessor(
        &mut self,
        session: &mut String,
        marks: &Marks,
        request_hash: u64,
    ) -> Result<()> {
        let found = match grouping::failed_attempt(self.batch, request_hash)? {
            None => grouping::predecessor(self.batch, marks)?,
            attempt => attempt,
        };
        match found {
            Some(other) if merge(self.batch, session, &other)? => *session = other,
            None => overtaking::note_awaited(self.batch, session, marks, self.began)?,
            _ => {}
        }
        Ok(())
    }

    fn keep_piece(
        &mut self,
        session: &str,
        id: &str,
        role: &str,
        piece: Option<&Piece>,
    ) -> Result<()> {
        let Some(Piece { bytes, is_cut }) = piece else { return Ok(()) };
        let labels = Labels::new(role, if *is_cut { CUT } else { WHOLE });
        match self.keeps_content {
            true => self.keep(session, id, &labels, bytes).map(drop),
            false => self.keep(session, id, &labels, &stand_in(bytes)).map(drop),
        }
    }

    fn keep(&mut self, session: &str, id: &str, labels: &Labels, bytes: &[u8]) -> Result<bool> {
        let session = writable(self.batch, session.into())?;
        keep(self.batch, &session, id, labels, bytes)
    }

    fn get(&mut self, session: &str, id: &str) -> Result<Option<Vec<u8>>> {
        self.batch.get(session, id).or_else(ignore_damage)
    }
}

/// The session that an item names, or else the nearest span around it in this export.
fn nearest_name(item: &Item, spans: &HashMap<&str, &Item>) -> Option<String> {
    let around = |item: &&Item| {
        spans.get(if item.is_span { &*item.head.parent } else { &*item.head.span }).copied()
    };
    std::iter::successors(Some(item), around)
        .take(crate::outcome::MAX_DEPTH)
        .find_map(named_session)
}
