//! The read API, which is all that the page uses. Lists come a part at a time, and users' values
//! only ever as strings. `docs/api.md` has its promises.

mod call;
mod search;
mod sessions;
mod timeline;

use bodycut_calls::names::unescape;
use bodycut_calls::{Filter, Order, time};
use serde::Deserialize;
use serde_json::Value;

pub use timeline::Timeline;

use crate::reading::Reader;
use crate::refusal::Refusal;

type Answer = Result<Value, Refusal>;
pub type Endpoint = fn(&Reader, &Params) -> Answer;

/// Each answers `GET /read/NAME`.
pub const ENDPOINTS: [(&str, Endpoint); 8] = [
    ("tenant", |reader, _| Ok(serde_json::json!({"tenant": reader.store.tenant()}))),
    ("sessions", sessions::list),
    ("session", timeline::session),
    ("calls", timeline::calls),
    ("call", call::call),
    ("messages", call::messages),
    ("diff", call::diff),
    ("search", search::search),
];

/// The most items that one answer has.
const MAX_LIMIT: usize = 1000;

/// Names are spelled as `ls` prints them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Params {
    session: String,
    id: String,
    /// The call to compare with, instead of the one before.
    against: Option<String>,
    from: usize,
    after: Option<String>,
    limit: Option<usize>,
    /// No text is cut short.
    whole: bool,
    /// Only the calls of this kind.
    only: Option<timeline::Kind>,
    /// Part of a session's name.
    name: String,
    prefix: String,
    since: String,
    until: String,
    failed: bool,
    sort: Order,
    pattern: String,
    regex: bool,
    ignore_case: bool,
}

impl Params {
    pub fn session(&self) -> String {
        unescape(&self.session)
    }

    pub fn id(&self) -> String {
        unescape(&self.id)
    }

    fn limit(&self, usual: usize) -> usize {
        self.limit.unwrap_or(usual).clamp(1, MAX_LIMIT)
    }

    fn filter(&self) -> Result<Filter, Refusal> {
        let read = |name: &str, text: &str, parse: fn(&str) -> Result<i64, String>| {
            let time = (!text.is_empty()).then(|| parse(text)).transpose();
            time.map_err(|why| Refusal::bad_request(format_args!("{name}: {why}")))
        };
        Ok(Filter {
            since: read("since", &self.since, time::parse_start)?,
            until: read("until", &self.until, time::parse_end)?,
            failed: self.failed,
            prefix: unescape(&self.prefix),
        })
    }

    /// Whether a session's name has `name` in it, in any case.
    fn takes_name(&self, name: &str) -> bool {
        self.name.is_empty() || name.to_lowercase().contains(&self.name.to_lowercase())
    }

    /// A cursor is a number, a colon and a session's name.
    fn cursor(&self) -> Result<Option<(u64, String)>, Refusal> {
        let Some(after) = &self.after else { return Ok(None) };
        let parts = after.split_once(':');
        let cursor = parts.and_then(|(number, name)| Some((number.parse().ok()?, unescape(name))));
        cursor.map(Some).ok_or_else(|| Refusal::bad_request("after: it must be an answer's `next`"))
    }
}
