//! Telling a log's requests from its responses, and pairing them.

use bodycut_prompt::BodyKind;
use bodycut_store::{BodyInfo, BodyKey};
use foldhash::HashMap;

use crate::reader::Reader;
use crate::source::Entry;
use crate::{Call, Status};

/// So many requests are remembered by the ids in their lines.
const MAX_UNPAIRED: usize = 1 << 18;

/// What a body's id or labels say that it is, and of which call.
fn declared(body: &BodyInfo) -> Option<(BodyKind, &str)> {
    let labels = &body.labels;
    let (stem, side) = body.id.rsplit_once(':').unwrap_or(("", ""));
    let is_named = matches!(side, "request" | "response");
    let kind = match (side, &*labels.role) {
        ("response", _) | (_, "response") => BodyKind::Response,
        ("request", _) => BodyKind::Request,
        _ => return None,
    };
    Some((kind, if is_named { stem } else { &labels.keys.call }))
}

/// The id of the call whose request this is, or else whose response.
pub fn call_id(body: &BodyInfo) -> &str {
    match body.id.rsplit_once(':') {
        Some((stem, "request" | "response")) if !stem.is_empty() => stem,
        _ => &body.id,
    }
}

/// What a logged call's ids and labels say. An archive's failed response has its status as its `src`.
pub fn call(request: Option<&BodyInfo>, response: Option<&BodyInfo>) -> Call {
    let id = request.or(response).map(call_id).unwrap_or_default();
    let failure = response.map(|body| &body.labels.src).filter(|src| src.starts_with("HTTP "));
    let status = if failure.is_some() { Status::Error } else { Status::Unknown };
    Call { id: id.into(), source: "log", status, error: failure.cloned(), ..Call::default() }
}

/// Makes calls of a log's bodies, which come in the order they landed.
#[derive(Default)]
pub struct Pairing {
    entries: Vec<Entry>,
    /// The calls that a response or a request may still name.
    unpaired: HashMap<String, usize>,
    /// The indexes of the calls whose shape is not known, and the bodies that are of no call.
    unknown: Vec<u32>,
    strays: Vec<BodyKey>,
    is_transcript: bool,
    /// The latest call got its response only by standing before it.
    is_guessed: bool,
}

impl Pairing {
    pub fn add(&mut self, reader: &mut Reader, body: &BodyInfo) {
        let key = body.key();
        match declared(body) {
            Some((BodyKind::Request, call)) => return self.add_request(key, Some(call.into())),
            Some((_, "")) => return self.add_next_response(key),
            Some((_, call)) => return self.add_declared_response(reader, key, call),
            None => {}
        }
        let Some(text) = reader.text(body) else { return self.add_request(key, None) };
        let call = Some(body.labels.keys.call.clone()).filter(|call| !call.is_empty());
        let call = call.or_else(|| BodyKind::request_id(text));
        match BodyKind::of(text) {
            BodyKind::Request => self.add_request(key, call),
            BodyKind::Unknown => {
                self.unknown.push(self.entries.len() as u32);
                self.add_request(key, call);
            }
            BodyKind::Message => {
                self.is_transcript = true;
                self.strays.push(key);
            }
            BodyKind::Response => match call.and_then(|call| self.take_unanswered(&call)) {
                Some(index) => self.entries[index].response = Some(key),
                None => self.add_next_response(key),
            },
        }
    }

    /// The calls, and the bodies that are of none.
    pub fn finish(mut self) -> (Vec<Entry>, Vec<BodyKey>) {
        // A transcript has many kinds of line, and none of them is a request.
        if self.is_transcript {
            let mut index = 0;
            self.entries.retain(|entry| {
                let is_unknown = self.unknown.binary_search(&index).is_ok();
                if is_unknown {
                    self.strays.extend(entry.request.iter().chain(&entry.response));
                }
                index += 1;
                !is_unknown
            });
        }
        self.strays.sort_unstable();
        self.entries.shrink_to_fit();
        (self.entries, self.strays)
    }

    fn add_request(&mut self, key: BodyKey, call: Option<String>) {
        self.is_guessed = false;
        if let Some(call) = call {
            if let Some(&index) = self.unpaired.get(&call)
                && self.entries[index].request.is_none()
            {
                self.unpaired.remove(&call);
                self.entries[index].request = Some(key);
                return;
            }
            // Most logs that name their requests never name them again.
            if self.unpaired.len() >= MAX_UNPAIRED {
                let oldest_kept = self.entries.len().saturating_sub(MAX_UNPAIRED / 2);
                self.unpaired.retain(|_, index| *index >= oldest_kept);
            }
            self.unpaired.insert(call, self.entries.len());
        }
        self.entries.push(Entry { request: Some(key), response: None, known: None });
    }

    fn take_unanswered(&mut self, call: &str) -> Option<usize> {
        let index = *self.unpaired.get(call)?;
        self.entries[index].response.is_none().then(|| self.unpaired.remove(call))?
    }

    /// Its request is `CALL:request`, or just `CALL`. That may also come later, or never.
    fn add_declared_response(&mut self, reader: &mut Reader, key: BodyKey, call: &str) {
        let index = self.take_unanswered(call).or_else(|| {
            let ids = [format!("{call}:request"), call.into()];
            let request = ids.iter().find_map(|id| reader.session.find(id).ok())?;
            self.entries.iter().rposition(|entry| entry.request == Some(request.key()))
        });
        match index {
            Some(index) => self.strays.extend(self.entries[index].response.replace(key)),
            None => {
                self.unpaired.insert(call.into(), self.entries.len());
                self.entries.push(Entry { request: None, response: Some(key), known: None });
            }
        }
    }

    /// A response that names no request answers the line before. But where two requests are followed
    /// by two responses, nothing says which is whose.
    fn add_next_response(&mut self, key: BodyKey) {
        let is_open = |entry: &Entry| entry.response.is_none();
        match &mut self.entries[..] {
            [.., before, last] if self.is_guessed && is_open(before) => {
                self.strays.extend(last.response.take());
                self.strays.push(key);
            }
            [.., last] if is_open(last) && !self.is_guessed => {
                last.response = Some(key);
                self.is_guessed = true;
            }
            _ => self.strays.push(key),
        }
    }
}
