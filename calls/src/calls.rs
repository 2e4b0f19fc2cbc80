//! One session as model calls.

use std::cell::RefCell;
use std::rc::Rc;

use bodycut_prompt::history::{Bodies, Request};
use bodycut_prompt::{Outline, Parser, Prompt, Response};
use bodycut_store::{BodyError, BodyInfo, BodyKey, Session, SessionInfo};

use crate::parts::stand_in_len;
use crate::reader::Reader;
use crate::source::{self, Entry, Present, Source};
use crate::{Call, Error, Outcome, Part, Result, Status, View, log};

/// The parser forgets what it has read after so many calls, which bounds its memory.
const CALLS_PER_PARSER: usize = 32_768;

/// A session's calls, in the order they were made. Methods name one by its index, from 0.
///
/// A body that cannot be read costs only itself, and is noted in [`damage`](Self::damage).
pub struct Calls<'a> {
    pub(crate) reader: Reader<'a>,
    pub(crate) entries: Vec<Entry>,
    /// The source that wrote last, unless that was a log.
    latest: Option<&'static dyn Source>,
    is_log: bool,
    /// The bodies that are no part of a call or of a trace.
    pub(crate) strays: Vec<BodyKey>,
    parser: Parser,
    parsed: usize,
}

impl<'a> Calls<'a> {
    /// Finds the session's calls. What their bodies say is read only when it is asked for.
    pub fn open(mut session: Session<'a>) -> Result<Self> {
        let present = source::present(&mut session)?;
        let mut reader = Reader::new(session);
        let mut groups = Vec::new();
        let mut pairing = log::Pairing::default();
        if present.is_empty() {
            // A log may be too long to list in memory.
            for pool in 0..reader.session.pool_count() {
                for body in reader.session.bodies_in(pool)? {
                    pairing.add(&mut reader, &body);
                }
            }
        } else {
            let mut bodies = reader.session.bodies()?;
            for Present { source, bodies: range } in &present {
                groups.push((*range, Some(*source), source.calls(&mut reader, &mut bodies)?));
            }
            bodies.iter().for_each(|body| pairing.add(&mut reader, body));
        }
        let (logged, strays) = pairing.finish();
        let key = |entry: Option<&Entry>| entry.and_then(|entry| entry.request.or(entry.response));
        if let (Some(first), Some(last)) = (key(logged.first()), key(logged.last())) {
            groups.push(([first, last], None, logged));
        }
        let latest =
            groups.iter().max_by_key(|([_, last], ..)| *last).and_then(|(_, source, _)| *source);
        groups.sort_by_key(|([first, _], ..)| *first);
        let mut groups = groups.into_iter().map(|(.., entries)| entries);
        let mut entries = groups.next().unwrap_or_default();
        entries.extend(groups.flatten());
        let records = reader.session.check_records();
        reader.set_aside(records);
        reader.check()?;
        let is_log = present.is_empty();
        Ok(Self { reader, entries, latest, is_log, strays, parser: Parser::skimming(), parsed: 0 })
    }

    /// The session's name and sizes.
    pub fn info(&self) -> &SessionInfo {
        self.reader.session.info()
    }

    /// The session's bodies as they are stored.
    pub fn session(&mut self) -> &mut Session<'a> {
        &mut self.reader.session
    }

    /// How many calls there are.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether all of the session was cut from logs, or put there body by body.
    pub fn is_log(&self) -> bool {
        self.is_log
    }

    /// Whether any of it is a framework's view.
    pub fn is_traced(&self) -> bool {
        let mut known = self.entries.iter().filter_map(|entry| entry.known.as_ref());
        known.any(|known| known.call.view == View::Framework) || self.is_empty() && !self.is_log()
    }

    /// The bodies that could not be read so far.
    pub fn damage(&self) -> &[BodyError] {
        &self.reader.damage
    }

    /// The call that has this id, or else this number, or else the only id that starts so.
    pub fn find(&mut self, name: &str) -> Result<usize> {
        let whole = name.strip_suffix(":request").unwrap_or(name);
        let mut starting = Vec::new();
        for index in 0..self.len() {
            let id = self.id(index);
            if id == name || id == whole {
                return Ok(index);
            } else if id.starts_with(whole) && starting.len() < 2 {
                starting.push(index);
            }
        }
        self.reader.check()?;
        let number = whole.parse::<usize>().ok().filter(|number| number.to_string() == whole);
        match (number, &starting[..]) {
            (Some(number), _) if (1..=self.len()).contains(&number) => Ok(number - 1),
            (_, [only]) => Ok(*only),
            (_, []) => Err(Error::NoCall(name.into())),
            _ => Err(Error::Ambiguous(name.into())),
        }
    }

    /// A call's id.
    pub fn id(&mut self, index: usize) -> String {
        let entry = &self.entries[index];
        if let Some(known) = &entry.known {
            return known.call.id.clone();
        }
        let body = entry.request.or(entry.response).and_then(|key| self.reader.body(key));
        body.map(|body| log::call_id(&body).into()).unwrap_or_default()
    }

    /// All that is known of a call.
    pub fn get(&mut self, index: usize) -> Result<Call> {
        let is_named =
            self.entries[index].known.as_ref().is_some_and(|known| !known.call.model.is_empty());
        let outline = if is_named { None } else { self.outline(index) };
        let call = self.describe(index, outline);
        self.reader.check()?;
        Ok(call)
    }

    /// A call's request. `None` if that was not kept, or its shape is not known. Any two that
    /// come from one `parser` can be compared.
    pub fn prompt(&mut self, index: usize, parser: &mut Parser) -> Result<Option<Prompt<'static>>> {
        let Some(bytes) = self.request_bytes(index)? else { return Ok(None) };
        let entry = &self.entries[index];
        Ok(parser.prompt(bytes, entry.known.as_ref().and_then(|known| known.context.as_ref())))
    }

    /// [`prompt`](Self::prompt) for a parser that sees only this session, and so can know by their
    /// places the values that it has read before.
    pub(crate) fn next_prompt(
        &mut self,
        index: usize,
        parser: &mut Parser,
    ) -> Result<Option<Prompt<'static>>> {
        let Some(bytes) = self.request_bytes(index)? else { return Ok(None) };
        let request = request_of(&mut self.reader, &self.entries[index]);
        let outline = request.and_then(|request| parser.outline(request.text, request.context));
        Ok(outline.map(|outline| Prompt::new(outline.into(), move |range| bytes[range].into())))
    }

    fn request_bytes(&mut self, index: usize) -> Result<Option<Vec<u8>>> {
        let Some(key) = self.entries[index].whole_request() else { return Ok(None) };
        let session = &mut self.reader.session;
        let body = session.body(key)?;
        let mut bytes = Vec::new();
        session.read(&body, &mut bytes)?;
        Ok(Some(bytes))
    }

    /// A call's response, also if that lies beside its request in one line of a log.
    pub fn answer(&mut self, index: usize) -> Result<Option<Response>> {
        let outline =
            if self.entries[index].response.is_none() { self.outline(index) } else { None };
        let response = self.any_response(index, outline);
        self.reader.check()?;
        Ok(response)
    }

    /// How the session's latest work went: a trace's latest top-level run, or else the last call.
    pub fn outcome(&mut self) -> Result<Outcome> {
        if let Some(source) = self.latest
            && let Some(outcome) = source.outcome(&mut self.reader)?
        {
            self.reader.check()?;
            return Ok(outcome);
        }
        let Some(last) = self.len().checked_sub(1) else { return Ok(Outcome::Ok) };
        Ok(Outcome::of_call(&self.get(last)?))
    }

    /// The stored bodies of a call: its request, and its response.
    pub fn bodies(&mut self, index: usize) -> Result<[Option<BodyInfo>; 2]> {
        let Entry { request, response, .. } = self.entries[index];
        let mut body =
            |key: Option<BodyKey>| key.map(|key| self.reader.session.body(key)).transpose();
        Ok([body(request)?, body(response)?])
    }

    /// It is only [skimmed](Parser::skimming).
    pub(crate) fn outline(&mut self, index: usize) -> Option<Rc<Outline>> {
        self.parsed += 1;
        if self.parsed.is_multiple_of(CALLS_PER_PARSER) {
            self.parser = Parser::skimming();
        }
        let request = request_of(&mut self.reader, &self.entries[index])?;
        self.parser.outline(request.text, request.context).map(Rc::new)
    }

    fn any_response(&mut self, index: usize, outline: Option<Rc<Outline>>) -> Option<Response> {
        if self.entries[index].response.is_some() {
            return self.response(index);
        }
        let calls = RefCell::new(self);
        let prompt = Prompt::new(outline?, |range| {
            let mut calls = calls.borrow_mut();
            calls.request(index).map(|request| request.text.slice(range)).unwrap_or_default()
        });
        prompt.response()
    }

    /// What the call's source knows, with the rest from its bodies.
    pub(crate) fn describe(&mut self, index: usize, outline: Option<Rc<Outline>>) -> Call {
        let entry = &self.entries[index];
        let request = entry.request.and_then(|key| self.reader.body(key));
        let response = entry.response.and_then(|key| self.reader.body(key));
        let mut call = match &entry.known {
            Some(known) => known.call.clone(),
            None => log::call(request.as_ref(), response.as_ref()),
        };
        call.number = index + 1;
        call.request = request.map(|body| self.part(body)).or(call.request);
        call.response = response.map(|body| self.part(body)).or(call.response);
        if let Some(outline) = outline.as_ref().filter(|_| call.model.is_empty()) {
            call.model = outline.model().into();
        }
        let Some(answer) = self.any_response(index, outline) else { return call };
        call.usage = call.usage.or(answer.usage());
        if call.model.is_empty() {
            call.model = answer.model().unwrap_or_default();
        }
        if call.view == View::Wire && call.status != Status::Running {
            // That a stream is cut short says less than who cut it.
            if !answer.is_cut_short() || call.error.is_none() {
                call.error = answer.error().or(call.error);
            }
            call.status = if call.error.is_some() { Status::Error } else { Status::Ok };
        }
        call
    }

    fn part(&mut self, body: BodyInfo) -> Part {
        match stand_in_len(&mut self.reader, &body) {
            Some(len) => Part { len, id: None },
            None => Part { len: body.len as u64, id: Some(body.id) },
        }
    }
}

fn request_of<'r>(reader: &'r mut Reader, entry: &'r Entry) -> Option<Request<'r>> {
    let body = reader.body(entry.whole_request()?)?;
    let context = entry.known.as_ref().and_then(|known| known.context.as_ref());
    Some(Request { text: reader.text(&body)?, context })
}

#[doc(hidden)]
impl Bodies for Calls<'_> {
    fn request(&mut self, call: usize) -> Option<Request<'_>> {
        request_of(&mut self.reader, &self.entries[call])
    }

    fn response(&mut self, call: usize) -> Option<Response> {
        let body = self.reader.body(self.entries[call].response?)?;
        if stand_in_len(&mut self.reader, &body).is_some() {
            return None;
        }
        let bytes = self.reader.bytes(&body)?;
        // A log's line may wrap the response.
        let is_logged = self.entries[call].known.is_none();
        let wrapped = if is_logged { Response::within(&bytes) } else { None };
        Some(wrapped.unwrap_or_else(|| Response::new(bytes)))
    }
}
