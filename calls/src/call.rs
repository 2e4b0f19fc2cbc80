//! One model call, from any source.

use bodycut_prompt::Usage;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};

use crate::names::escape;
use crate::time;

/// A request to a model, and what came of it. Text that is not known is empty.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// Its place among its session's calls, from 1.
    pub number: usize,
    /// Its name for people. Nothing is read from it.
    pub id: String,
    /// What recorded it, such as `log` or `langsmith`.
    pub source: &'static str,
    /// Whose bytes its bodies are.
    pub view: View,
    /// In microseconds since 1970.
    pub started: Option<i64>,
    /// Likewise.
    pub ended: Option<i64>,
    /// The model that was asked for, or else the one that answered.
    pub model: String,
    /// Its tokens.
    pub usage: Usage,
    /// How it went.
    pub status: Status,
    /// Why it failed.
    pub error: Option<String>,
    /// What its source cut or left out.
    pub omitted: Option<String>,
    /// The status that its provider answered with.
    pub http_status: Option<u16>,
    /// When the answer's first byte came, in microseconds since 1970.
    pub first_byte: Option<i64>,
    /// The trace that it is part of.
    pub trace: String,
    /// The nearest tool run around it.
    pub parent: Option<Tool>,
    /// What it is for, if its framework marked it as no part of the conversation.
    pub side: Option<Side>,
    /// What was sent.
    pub request: Option<Part>,
    /// What came back, if that is a body of its own.
    pub response: Option<Part>,
}

/// Whose bytes a call's bodies are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// The provider's.
    #[default]
    Wire,
    /// A framework's, which may have more or less than the provider got.
    Framework,
}

impl View {
    /// What a reader of a framework's view must know.
    pub const FRAMEWORK_NOTICE: &str =
        "requests and responses are the framework's view, not the bytes that the provider received";
}

/// How a call went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    /// It was answered.
    Ok,
    /// It failed.
    Error,
    /// It has not ended, as far as is known.
    Running,
    /// Its source does not say, as with a log of requests alone.
    #[default]
    Unknown,
}

/// A tool's run, within which a nested agent makes its calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    /// The run's id.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The id of the nearest tool run around this one.
    pub within: Option<String>,
}

/// Why a framework made a call beside the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// To summarise the history.
    Summariser,
    /// For another end, such as choosing tools.
    Other,
}

/// A call's request or response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// Its length.
    pub len: u64,
    /// The id that [`find_part`](crate::find_part) takes, unless only its length was kept.
    pub id: Option<String>,
}

/// How a session's latest piece of work went.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Nothing says that it failed or is still going on.
    #[default]
    Ok,
    /// It has not ended.
    Running,
    /// It ended in an error.
    Failed(Failure),
}

/// An error, and where it was raised.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The id of the run or call.
    pub run: String,
    /// Its name, such as a tool's.
    pub name: String,
    /// The gist of its error, on one line.
    pub error: String,
}

impl Outcome {
    /// `ok`, `running` or `failed`.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Running => "running",
            Self::Failed(_) => "failed",
        }
    }

    /// Why it failed, if it did.
    pub fn failure(&self) -> Option<&Failure> {
        if let Self::Failed(failure) = self { Some(failure) } else { None }
    }

    /// That of work which ended with this call.
    pub(crate) fn of_call(call: &Call) -> Self {
        match call.status {
            Status::Ok | Status::Unknown => Self::Ok,
            Status::Running => Self::Running,
            Status::Error => {
                let error = gist(call.error.as_deref().unwrap_or_default());
                Self::Failed(Failure { run: call.id.clone(), name: call.model.clone(), error })
            }
        }
    }
}

/// The line of an error that says what went wrong. Python's tracebacks have that last, and
/// LangChain puts it first and joins a traceback to it.
pub(crate) fn gist(error: &str) -> String {
    const TRACEBACK: &str = "Traceback (most recent call last)";
    let error = error.trim();
    let line = match error.split_once(TRACEBACK) {
        Some(("", traceback)) => traceback.lines().last(),
        Some((before, _)) => before.lines().next(),
        None => error.lines().next(),
    };
    let line = line.unwrap_or_default();
    let end = line.floor_char_boundary(300);
    format!("{}{}", &line[..end], if end < line.len() { "…" } else { "" })
}

impl Call {
    /// The line of its error that says what went wrong.
    pub fn error_gist(&self) -> Option<String> {
        self.error.as_deref().map(gist)
    }
}

/// The members that every report of a call has. Ids are [escaped](escape).
impl Serialize for Call {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("call", &escape(&self.id))?;
        map.serialize_entry("number", &self.number)?;
        map.serialize_entry("source", self.source)?;
        map.serialize_entry("view", &self.view)?;
        map.serialize_entry("request_bytes", &self.request.as_ref().map(|part| part.len))?;
        map.serialize_entry("response_bytes", &self.response.as_ref().map(|part| part.len))?;
        map.serialize_entry("started", &self.started.map(time::from_micros))?;
        map.serialize_entry("ended", &self.ended.map(time::from_micros))?;
        map.serialize_entry("model", &self.model)?;
        map.serialize_entry("input_tokens", &self.usage.input_tokens)?;
        map.serialize_entry("output_tokens", &self.usage.output_tokens)?;
        map.serialize_entry("cached_tokens", &self.usage.cached_tokens)?;
        map.serialize_entry("status", &self.status)?;
        map.serialize_entry("error", &self.error)?;
        map.serialize_entry("omitted", &self.omitted)?;
        map.serialize_entry("http_status", &self.http_status)?;
        let wait =
            self.first_byte.zip(self.started).map(|(byte, start)| (byte - start) as f64 / 1e3);
        map.serialize_entry("first_byte_ms", &wait)?;
        map.serialize_entry("trace_id", &self.trace)?;
        map.serialize_entry("tool_run_id", &self.parent.as_ref().map(|tool| &tool.id))?;
        map.serialize_entry("tool", &self.parent.as_ref().map(|tool| &tool.name))?;
        map.end()
    }
}
