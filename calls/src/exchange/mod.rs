//! HTTP exchanges with a provider, as a proxy sees them.
//!
//! ```
//! use bodycut_calls::exchange::{Answer, Payload, Question};
//! use bodycut_calls::{Calls, Status};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("bodycut.db");
//!
//! let mut store = bodycut_store::Store::open(path)?;
//! let body = Payload::plain(r#"{"model":"m","messages":["Hi"]}"#);
//! let question = Question { id: "c1".into(), upstream: "openai".into(), body, ..Question::default() };
//! let asked = store.write(|batch| question.read(true).land(batch))?;
//! let answer = Answer { status: Some(200), body: Payload::plain("{}"), ..Answer::default() };
//! store.write(|batch| answer.read(true).land(batch, &asked))?;
//! assert_eq!(Calls::open(store.session(asked.session())?)?.get(0)?.status, Status::Ok);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Body | Holds |
//! | --- | --- |
//! | `CALL:start` | where and when the request went, and its harmless headers |
//! | `CALL:request`, `CALL:response` | the bodies, with `Content-Encoding` undone |
//! | `CALL:end` | the status, the times, harmless headers, and what went wrong |

mod land;
mod read;

use std::collections::BTreeMap;

use bodycut_prompt::Usage;
use serde::{Deserialize, Serialize};

pub use land::{Answer, Asked, Ending, Payload, Question, ReadAnswer, ReadQuestion};
pub(crate) use read::Exchanges;

/// The role of a call's start and end.
const ROLE: &str = "exchange";

/// How the paths of model calls end.
const CALL_PATHS: [&str; 16] = [
    "/completions",
    "/responses",
    "/responses/compact",
    "/messages",
    ":generateContent",
    ":streamGenerateContent",
    "/interactions",
    ":rawPredict",
    ":streamRawPredict",
    "/converse",
    "/converse-stream",
    "/invoke",
    "/invoke-with-response-stream",
    "/api/chat",
    "/api/generate",
    "/v2/chat",
];

/// The headers by which clients name their conversations, the best first.
const CONVERSATION_HEADERS: [&str; 5] =
    ["x-claude-code-session-id", "thread-id", "session-id", "session_id", "x-session-id"];

/// The only other headers that are kept.
const HARMLESS_HEADERS: [&str; 12] = [
    "content-type",
    "content-encoding",
    "user-agent",
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "x-claude-code-agent-id",
    "x-stainless-retry-count",
    "request-id",
    "x-request-id",
    "retry-after",
    "x-should-retry",
];

/// Whether a POST to this path asks a model for an answer. Counting tokens and the like does not.
pub fn is_call(path: &str) -> bool {
    let path = path.trim_end_matches('/');
    CALL_PATHS.iter().any(|end| path.ends_with(end))
        && !path.contains("/threads/")
        && !path.contains("count-tokens")
}

/// The harmless headers of a request or a response. No other can get in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Headers(BTreeMap<String, String>);

impl Headers {
    /// Picks them from names in lower case, and values.
    pub fn new<'a>(all: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut kept = BTreeMap::<String, String>::new();
        for (name, value) in all {
            if HARMLESS_HEADERS.contains(&name) || CONVERSATION_HEADERS.contains(&name) {
                let joined = kept.entry(name.into()).or_default();
                if !joined.is_empty() {
                    joined.push(',');
                }
                *joined += &String::from_utf8_lossy(value);
            }
        }
        Self(kept)
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Start {
    upstream: String,
    path: String,
    headers: Headers,
    /// Where the body does not say, or is not kept.
    #[serde(skip_serializing_if = "String::is_empty")]
    model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<String>,
    /// In microseconds since 1970.
    at: i64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct End {
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<String>,
    /// Where the body is not kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    headers: Headers,
    /// In microseconds since the start.
    first_byte: Option<i64>,
    took: i64,
}
