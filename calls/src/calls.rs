//! A session as model calls, whether it was traced or cut from a log.

use std::collections::HashMap;
use std::ops::Range;

use crate::langsmith::Usage;
use bodycut_prompt::Json;
use bodycut_prompt::history::Bodies;
use bodycut_prompt::prompt::{self, Parser, Prompt, Text};
use bodycut_store::{BodyError, BodyInfo, Error, Result, Session};
use serde::Serialize;

pub use crate::timeline::Row;

use crate::langsmith::{self, TracedCall};
use crate::output::{self, spell_name};

pub struct Conversation<'a> {
    pub session: Session<'a>,
    /// In the order they were made.
    pub calls: Vec<Call>,
    /// The bodies that were put or cut into a traced session.
    pub others: Vec<BodyInfo>,
    /// The bodies that could not be read so far.
    pub damage: Vec<BodyError>,
    /// The first error that was no body's own fault.
    pub(crate) failure: Option<Error>,
    spans: Vec<Range<usize>>,
}

pub struct Call {
    /// The run's id, or in a log the request's.
    pub id: String,
    pub request: Option<BodyInfo>,
    pub response: Option<BodyInfo>,
    pub traced: Option<TracedCall>,
}

/// A call as reports show it.
#[derive(Serialize)]
pub struct Facts {
    pub call: String,
    pub request_bytes: Option<u64>,
    pub response_bytes: Option<u64>,
    #[serde(flatten)]
    pub run: Option<RunFacts>,
}

#[derive(Serialize)]
pub struct RunFacts {
    pub started: Option<String>,
    pub ended: Option<String>,
    pub model: String,
    #[serde(flatten)]
    pub usage: Usage,
    pub status: &'static str,
    pub trace_id: String,
    pub tool_run_id: Option<String>,
    pub tool: Option<String>,
    /// Whose bytes the bodies are.
    view: &'static str,
}

impl Call {
    pub fn facts(&self) -> Facts {
        let len = |body: &Option<BodyInfo>, nth: usize| {
            body.as_ref()
                .map(|body| body.len as u64)
                .or(self.traced.as_ref().and_then(|traced| traced.sizes[nth]))
        };
        let run = self.traced.as_ref().map(|TracedCall { run, tool, .. }| RunFacts {
            started: run.start.map(output::precise_time),
            ended: run.end.map(output::precise_time),
            model: run.model.clone(),
            usage: run.usage,
            status: run.status(),
            trace_id: run.trace.clone(),
            tool_run_id: tool.as_ref().map(|tool| tool.id.clone()),
            tool: tool.as_ref().map(|tool| tool.name.clone()),
            view: "framework",
        });
        Facts {
            call: spell_name(&self.id),
            request_bytes: len(&self.request, 0),
            response_bytes: len(&self.response, 1),
            run,
        }
    }
}

impl<'a> Conversation<'a> {
    pub fn open(mut session: Session<'a>) -> Result<Self> {
        let mut damage = Vec::new();
        let mut others = session.bodies()?;
        let calls = if session.info().is_traced {
            langsmith::calls(&mut session, &others, &mut damage)?
        } else {
            logged_calls(std::mem::take(&mut others))
        };
        let ids = calls.iter().filter(|_| !others.is_empty()).map(|call| &*call.id).collect();
        others.retain(|body| langsmith::is_plain(body, &ids));
        let mut failure = None;
        set_aside(session.check_records(), &mut damage, &mut failure);
        failure.map_or(
            Ok(Self { session, calls, others, damage, failure: None, spans: Vec::new() }),
            Err,
        )
    }

    /// Says on stderr what was damaged, and returns whether all was well.
    pub fn report_damage(&self) -> bool {
        self.damage.iter().for_each(output::say);
        self.damage.is_empty()
    }

    /// The number of the call with this id, or with this request.
    pub fn find(&self, id: &str) -> Result<usize> {
        let position = |id| self.calls.iter().position(|call| call.id == id);
        position(id)
            .or_else(|| position(id.strip_suffix(":request")?))
            .ok_or_else(|| BodyError::NotFound { id: id.into() }.into())
    }

    /// The call's prompt with its tools and parameters. `None` if it was not kept or its shape is
    /// not known.
    pub fn prompt(&mut self, parser: &mut Parser, call: usize) -> Result<Option<Prompt>> {
        let Call { request: Some(request), traced, .. } = &self.calls[call] else {
            return Ok(None);
        };
        let arrivals = traced
            .as_ref()
            .map(|traced| traced.arrivals(&mut self.session))
            .transpose()?
            .unwrap_or_default();
        let invocation = arrivals.iter().fold(Json::default(), |found, arrival| {
            found.or(arrival.part("extra").get("invocation_params"))
        });
        let pool = self.session.locate(request, &mut self.spans)?;
        Ok(Prompt::new(parser, Text::pooled(request.pool, pool, &self.spans), invocation).ok())
    }

    /// The call's response, and the id of the body that it is or is in.
    pub fn answer(&mut self, call: usize) -> Result<Option<(String, Vec<u8>)>> {
        let Call { request, response, traced, .. } = &self.calls[call];
        let mut read = |body: &BodyInfo| {
            let mut bytes = Vec::new();
            self.session.read(body, &mut bytes).map(|()| (body.id.clone(), bytes))
        };
        if response.is_some() || traced.is_some() {
            return response.as_ref().map(read).transpose();
        }
        // A log may have it on the next line, or in the same one.
        let next = self
            .calls
            .get(call + 1)
            .and_then(|next| next.request.as_ref())
            .filter(|next| next.len <= MAX_LOGGED_RESPONSE);
        if let Some(next) =
            next.map(&mut read).transpose()?.filter(|(_, bytes)| prompt::is_response(bytes))
        {
            return Ok(Some(next));
        }
        let own = request.as_ref().map(read).transpose()?;
        Ok(own.and_then(|(id, line)| Some((id, prompt::wrapped_response(&line)?))))
    }

    /// The text of a failed call's error.
    pub fn error(&mut self, call: usize) -> Result<Option<String>> {
        let Some(traced) = &self.calls[call].traced else { return Ok(None) };
        Ok(traced
            .arrivals(&mut self.session)?
            .iter()
            .map(|arrival| arrival.part("error").text())
            .find(|error| !error.is_empty()))
    }
}

/// A longer line is taken for a request without being read.
const MAX_LOGGED_RESPONSE: usize = 1 << 20;

/// A body labelled as a response goes with the request of the same call, or else the one before.
fn logged_calls(bodies: Vec<BodyInfo>) -> Vec<Call> {
    let (mut calls, mut by_call) = (Vec::<Call>::new(), HashMap::new());
    for body in bodies {
        let stem = body.id.rsplit_once(':').map(|(stem, _)| stem);
        let call = Some(&*body.labels.keys.call)
            .filter(|call| !call.is_empty())
            .or(stem)
            .map(str::to_owned);
        if body.labels.role != "response" {
            by_call.extend(call.map(|call| (call, calls.len())));
            calls.push(Call {
                id: body.id.clone(),
                request: Some(body),
                response: None,
                traced: None,
            });
        } else if let Some(answered) =
            call.and_then(|call| by_call.get(&call).copied()).or(calls.len().checked_sub(1))
        {
            calls[answered].response.get_or_insert(body);
        }
    }
    calls
}

/// Turns an error into nothing to read, and keeps it for later.
fn set_aside<T>(
    result: Result<T>,
    damage: &mut Vec<BodyError>,
    failure: &mut Option<Error>,
) -> Option<T> {
    match result {
        Ok(value) => return Some(value),
        Err(Error::Body(error)) if damage.last() != Some(&error) => damage.push(error),
        Err(Error::Body(_)) => {}
        Err(error) => _ = failure.get_or_insert(error),
    }
    None
}

impl Bodies for Conversation<'_> {
    fn request(&mut self, call: usize) -> Option<Text<'_>> {
        let request = self.calls[call].request.as_ref()?;
        let pool = set_aside(
            self.session.locate(request, &mut self.spans),
            &mut self.damage,
            &mut self.failure,
        )?;
        Some(Text::pooled(request.pool, pool, &self.spans))
    }

    fn response(&mut self, call: usize) -> Option<Vec<u8>> {
        let answer = self.answer(call);
        set_aside(answer, &mut self.damage, &mut self.failure)?.map(|(_, bytes)| bytes)
    }
}
