//! Landing a request as soon as it is made, and later its answer.

use bodycut_prompt::history::Marks;
use bodycut_prompt::{Response, model_in_url};
use bodycut_reference::MAX_BODY;
use bodycut_reference::pack::content_hash;
use bodycut_store::{Batch, Labels, Result};
use bytes::Bytes;

use super::{CONVERSATION_HEADERS, End, Headers, ROLE, Start};
use crate::landing::{keep, session_name, writable};
use crate::{encoding, grouping, stand_in};

/// A request's or a response's body as it passed.
#[derive(Clone, Debug)]
pub enum Payload {
    /// Its bytes, still in their `Content-Encoding`.
    Kept(Bytes),
    /// It was too large to keep.
    TooLarge,
}

impl Default for Payload {
    fn default() -> Self {
        Self::Kept(Bytes::new())
    }
}

impl Payload {
    /// A body that was kept.
    pub fn plain(bytes: impl Into<Bytes>) -> Self {
        Self::Kept(bytes.into())
    }

    /// The bytes to keep, and what is missing from them. A stream that broke off is decoded as far
    /// as it goes.
    fn decode(&self, headers: &Headers, what: &str) -> (Option<Bytes>, Option<String>) {
        let too_large = || (None, Some(format!("its {what} was too large to keep")));
        let Self::Kept(sent) = self else { return too_large() };
        let mut bytes = sent.clone();
        for coding in
            headers.get("content-encoding").rsplit(',').filter(|coding| !coding.is_empty())
        {
            let mut decoded = Vec::new();
            let outcome = encoding::decode(coding, &bytes, MAX_BODY, &mut decoded);
            if decoded.len() > MAX_BODY {
                return too_large();
            } else if let Err(error) = outcome
                && decoded.is_empty()
                && !sent.is_empty()
            {
                return (Some(sent.clone()), Some(format!("its {what} is kept encoded: {error}")));
            }
            bytes = decoded.into();
        }
        (Some(bytes), None)
    }
}

/// A request on its way to a provider.
#[derive(Clone, Debug, Default)]
pub struct Question {
    /// The call's id, which no other call may have.
    pub id: String,
    /// The name of the provider that it goes to.
    pub upstream: String,
    /// Its path there, without the query, which may hold a key.
    pub path: String,
    /// The session that the client asked for.
    pub session: Option<String>,
    /// Its headers.
    pub headers: Headers,
    /// Its body.
    pub body: Payload,
    /// When it came, in microseconds since 1970.
    pub at: i64,
}

/// A request that has landed, and waits for its answer.
#[derive(Clone, Debug)]
pub struct Asked {
    id: String,
    session: String,
    marks: Option<Marks>,
    request_hash: u64,
    keeps_content: bool,
}

impl Asked {
    /// The session that it landed in.
    pub fn session(&self) -> &str {
        &self.session
    }
}

impl Question {
    /// Lands it. Without `keeps_content`, its bodies' lengths are kept in their place.
    pub fn land(&self, batch: &mut Batch, keeps_content: bool) -> Result<Asked> {
        let (body, omitted) = self.body.decode(&self.headers, "request");
        let marks = body.as_deref().and_then(Marks::of);
        let request_hash = content_hash(body.as_deref().unwrap_or(self.id.as_bytes()));
        let session = self.find_session(batch, marks.as_ref(), request_hash)?;
        let session = writable(batch, session)?;

        let mut model = model_in_url(&self.path).unwrap_or_default();
        if let Some(marks) =
            marks.as_ref().filter(|marks| !keeps_content && !marks.model.is_empty())
        {
            model = &marks.model;
        }
        let start = Start {
            upstream: self.upstream.clone(),
            path: self.path.clone(),
            headers: self.headers.clone(),
            model: model.into(),
            omitted,
            at: self.at,
        };
        let asked = Asked { id: self.id.clone(), session, marks, request_hash, keeps_content };
        asked.keep_facts(batch, "start", &start)?;
        asked.keep_body(batch, "request", body)?;
        if let Some(marks) = &asked.marks {
            grouping::note_request(batch, &asked.session, marks)?;
        }
        Ok(asked)
    }

    fn find_session(&self, batch: &mut Batch, marks: Option<&Marks>, hash: u64) -> Result<String> {
        if let Some(name) = self.session.as_ref().filter(|name| !name.is_empty()) {
            return Ok(name.clone());
        }
        let headers = CONVERSATION_HEADERS.iter().map(|name| self.headers.get(name));
        let held = marks.and_then(|marks| marks.conversation.as_deref());
        if let Some(id) = headers.chain(held).find(|id| !id.is_empty()) {
            return Ok(session_name(&self.upstream, id, ""));
        }
        let mut found = grouping::failed_attempt(batch, hash)?;
        if let Some(marks) = marks {
            // The attempt's end may not have been seen, if a server stopped.
            let is_retry = !matches!(self.headers.get("x-stainless-retry-count"), "" | "0");
            if found.is_none() && is_retry && marks.previous_response.is_none() {
                found = grouping::same_history(batch, marks)?;
            }
            if found.is_none() {
                found = grouping::predecessor(batch, marks)?;
            }
        }
        Ok(found.unwrap_or_else(|| session_name(&self.upstream, "", &self.id)))
    }
}

impl Asked {
    fn keep_facts(
        &self,
        batch: &mut Batch,
        part: &str,
        facts: &impl serde::Serialize,
    ) -> Result<()> {
        let json = serde_json::to_vec(facts).expect("facts are JSON");
        let id = format!("{}:{part}", self.id);
        keep(batch, &self.session, &id, &Labels::new(ROLE, ""), &json).map(drop)
    }

    fn keep_body(&self, batch: &mut Batch, role: &str, body: Option<Bytes>) -> Result<()> {
        let Some(mut body) = body else { return Ok(()) };
        if !self.keeps_content {
            body = stand_in(&body).into();
        }
        let id = format!("{}:{role}", self.id);
        keep(batch, &self.session, &id, &Labels::new(role, ""), &body).map(drop)
    }
}

/// How an exchange ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// All of the response passed.
    #[default]
    Whole,
    /// The client left before it had.
    Abandoned,
    /// The provider could not be reached, or broke off, for this reason.
    Broken(String),
}

/// What came back, as far as it came.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// `None` if no response began.
    pub status: Option<u16>,
    /// Its headers.
    pub headers: Headers,
    /// Its body.
    pub body: Payload,
    /// How it ended.
    pub ending: Ending,
    /// When its body's first byte came, in microseconds since the request did.
    pub first_byte: Option<i64>,
    /// When it ended, likewise.
    pub took: i64,
    /// The request's credentials. A provider may quote one in a refusal, and that is not kept.
    pub secrets: Vec<Bytes>,
}

impl Answer {
    /// Lands it beside its request.
    pub fn land(&self, batch: &mut Batch, asked: &Asked) -> Result<()> {
        let (mut body, mut omitted) = self.body.decode(&self.headers, "response");
        let refusal = self.status.filter(|&status| status >= 300);
        if let (Some(_), Some(bytes)) = (refusal, &mut body)
            && remove_secrets(bytes, &self.secrets)
        {
            omitted = Some("a key that its response quoted was removed".into());
        }
        let response = Response::new(body.as_deref().unwrap_or_default().into());
        let mut error = match &self.ending {
            // Some clients leave as soon as they have the last event.
            Ending::Abandoned if !response.is_whole_stream() => {
                Some("the client left before the end".into())
            }
            Ending::Broken(why) => Some(why.clone()),
            _ => refusal.map(|status| format!("HTTP {status}")),
        };
        let has_failed = error.is_some() || response.error().is_some();
        let mut usage = None;
        if !asked.keeps_content {
            usage = Some(response.usage());
            if has_failed {
                error.get_or_insert("the error's text was not kept".into());
            }
        }
        if self.status.is_some() {
            asked.keep_body(batch, "response", body)?;
        }
        let Self { status, first_byte, took, .. } = *self;
        let end =
            End { status, error, omitted, usage, headers: self.headers.clone(), first_byte, took };
        asked.keep_facts(batch, "end", &end)?;

        if has_failed {
            grouping::note_failure(batch, &asked.session, asked.request_hash)?;
        }
        match &asked.marks {
            Some(marks) => grouping::note_answer(batch, &asked.session, marks, &response),
            None => Ok(()),
        }
    }
}

/// Returns whether there were any.
fn remove_secrets(body: &mut Bytes, secrets: &[Bytes]) -> bool {
    let before = body.clone();
    for secret in secrets {
        let mut cleaned = Vec::new();
        let mut done = 0;
        for at in memchr::memmem::find_iter(body, secret) {
            cleaned.extend(&body[done..at]);
            cleaned.extend(b"[key removed]");
            done = at + secret.len();
        }
        cleaned.extend(&body[done..]);
        *body = cleaned.into();
    }
    *body != before
}
