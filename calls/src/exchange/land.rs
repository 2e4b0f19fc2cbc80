//! Landing a request as soon as it is made, and later its answer.

use bodycut_prompt::history::Marks;
use bodycut_prompt::{Response, model_in_url};
use bodycut_reference::MAX_BODY;
use bodycut_reference::pack::content_hash;
use bodycut_store::{Batch, Labels, Result, Wanted};
use bytes::Bytes;

use super::{CONVERSATION_HEADERS, End, Headers, ROLE, Start};
use crate::landing::{keep, session_name, writable};
use crate::{encoding, grouping, overtaking, stand_in};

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
    at: i64,
    keeps_content: bool,
}

impl Asked {
    /// The session that it landed in.
    pub fn session(&self) -> &str {
        &self.session
    }
}

/// A request that has been decoded and read, and is ready to land.
pub struct ReadQuestion {
    question: Question,
    /// As it is if it starts a session.
    asked: Asked,
    body: Option<Bytes>,
    omitted: Option<String>,
}

impl Question {
    /// Without `keeps_content`, its bodies' lengths are kept in their place.
    pub fn read(self, keeps_content: bool) -> ReadQuestion {
        let (body, omitted) = self.body.decode(&self.headers, "request");
        let asked = Asked {
            id: self.id.clone(),
            session: session_name(&self.upstream, "", &self.id),
            marks: body.as_deref().and_then(Marks::of),
            request_hash: content_hash(body.as_deref().unwrap_or(self.id.as_bytes())),
            at: self.at,
            keeps_content,
        };
        ReadQuestion { question: self, asked, body, omitted }
    }

    /// The session that the client names, in one way or another.
    fn named_session(&self, marks: Option<&Marks>) -> Option<String> {
        if let Some(name) = self.session.as_ref().filter(|name| !name.is_empty()) {
            return Some(name.clone());
        }
        let headers = CONVERSATION_HEADERS.iter().map(|name| self.headers.get(name));
        let held = marks.and_then(|marks| marks.conversation.as_deref());
        let id = headers.chain(held).find(|id| !id.is_empty())?;
        Some(session_name(&self.upstream, id, ""))
    }
}

impl ReadQuestion {
    /// Says what landing it will use. What it returns does for [`ReadAnswer::list_wanted`].
    pub fn list_wanted(&self, wanted: &mut Wanted) -> Asked {
        wanted.bodies(self.body.as_ref().map_or(0, Bytes::len));
        let mut asked = self.asked.clone();
        let marks = asked.marks.as_ref();
        match self.question.named_session(marks) {
            Some(name) => asked.session = name,
            None => grouping::want_predecessor(wanted, marks, asked.request_hash),
        }
        wanted.session(&asked.session);
        if let Some(marks) = marks {
            grouping::want_request(wanted, marks);
            overtaking::want(wanted, &marks.history.to_le_bytes());
        }
        asked
    }

    /// Lands it.
    pub fn land(&self, batch: &mut Batch) -> Result<Asked> {
        let Self { question, body, omitted, .. } = self;
        let found = self.find_session(batch)?;
        let is_new = found.is_none();
        let session = found.unwrap_or_else(|| self.asked.session.clone());
        let asked = Asked { session: writable(batch, session)?, ..self.asked.clone() };

        let mut model = model_in_url(&question.path).unwrap_or_default();
        if let Some(marks) = &asked.marks
            && !asked.keeps_content
            && !marks.model.is_empty()
        {
            model = &marks.model;
        }
        let start = Start {
            upstream: question.upstream.clone(),
            path: question.path.clone(),
            headers: question.headers.clone(),
            model: model.into(),
            omitted: omitted.clone(),
            at: question.at,
        };
        asked.keep_facts(batch, "start", &start)?;
        asked.keep_body(batch, "request", body.clone())?;
        if let Some(marks) = &asked.marks {
            grouping::note_request(batch, &asked.session, marks)?;
            if is_new {
                overtaking::note_awaited(batch, &asked.session, marks, asked.at)?;
            }
            overtaking::adopt(batch, &asked.session, &marks.history.to_le_bytes(), asked.at)?;
        }
        Ok(asked)
    }

    fn find_session(&self, batch: &mut Batch) -> Result<Option<String>> {
        let marks = self.asked.marks.as_ref();
        if let Some(name) = self.question.named_session(marks) {
            return Ok(Some(name));
        }
        let mut found = grouping::failed_attempt(batch, self.asked.request_hash)?;
        if let Some(marks) = marks {
            // The attempt's end may not have been seen, if a server stopped.
            let is_retry =
                !matches!(self.question.headers.get("x-stainless-retry-count"), "" | "0");
            if found.is_none() && is_retry && marks.previous_response.is_none() {
                found = grouping::same_history(batch, marks)?;
            }
            if found.is_none() {
                found = grouping::predecessor(batch, marks)?;
            }
        }
        Ok(found)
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

/// An answer that has been decoded and read, and is ready to land.
pub struct ReadAnswer {
    body: Option<Bytes>,
    response: Response,
    end: End,
    has_failed: bool,
}

impl Answer {
    /// Without `keeps_content`, its usage is kept in the place of its body.
    pub fn read(self, keeps_content: bool) -> ReadAnswer {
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
        if !keeps_content {
            usage = Some(response.usage());
            if has_failed {
                error.get_or_insert("the error's text was not kept".into());
            }
        }
        let Self { status, first_byte, took, headers, .. } = self;
        let end = End { status, error, omitted, usage, headers, first_byte, took };
        ReadAnswer { body: status.and(body), response, end, has_failed }
    }
}

impl ReadAnswer {
    /// Says what landing it will use.
    pub fn list_wanted(&self, wanted: &mut Wanted, asked: &Asked) {
        wanted.bodies(self.body.as_ref().map_or(0, Bytes::len));
        wanted.session(&asked.session);
        if let Some(marks) = &asked.marks {
            grouping::want_answer(wanted, marks, &self.response);
        }
        if let Some(id) = self.id(asked) {
            overtaking::want(wanted, id.as_bytes());
        }
    }

    /// The id by which a later request may name it.
    fn id(&self, asked: &Asked) -> Option<String> {
        if asked.marks.as_ref()?.can_be_named { self.response.id() } else { None }
    }

    /// Lands it beside its request.
    pub fn land(&self, batch: &mut Batch, asked: &Asked) -> Result<()> {
        let session = overtaking::present_session(batch, &asked.session)?;
        let asked = &Asked { session, ..asked.clone() };
        asked.keep_body(batch, "response", self.body.clone())?;
        asked.keep_facts(batch, "end", &self.end)?;
        if self.has_failed {
            grouping::note_failure(batch, &asked.session, asked.request_hash)?;
        }
        if let Some(marks) = &asked.marks {
            grouping::note_answer(batch, &asked.session, marks, &self.response)?;
        }
        match self.id(asked) {
            Some(id) => overtaking::adopt(batch, &asked.session, id.as_bytes(), asked.at),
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
