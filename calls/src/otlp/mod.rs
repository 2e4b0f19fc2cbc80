//! OpenTelemetry's traces and logs, in the conventions that GenAI instrumentors follow.
//!
//! ```
//! use bodycut_calls::Calls;
//! use bodycut_calls::otlp::{Encoding, Export, Signal};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("bodycut.db");
//!
//! let body = br#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"0a","spanId":"0b","attributes":[
//!     {"key":"gen_ai.operation.name","value":{"stringValue":"chat"}},
//!     {"key":"gen_ai.conversation.id","value":{"stringValue":"t"}}]}]}]}]}"#;
//! let export = Export::decode(Signal::Traces, Encoding::Json, body[..].into()).unwrap();
//! let mut store = bodycut_store::Store::open(path)?;
//! store.write(|batch| export.land(batch, true))?;
//! assert_eq!(Calls::open(store.session("default/t")?)?.get(0)?.id, "0b");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Body | Holds |
//! | --- | --- |
//! | `SPAN:span` | a span's head and attributes, in an envelope |
//! | `SPAN:log` | likewise for a log record, under its span, or under what Claude Code names its call |
//! | `SPAN:messages.N` | the events, one for each message, that an export had for a span |
//! | `SPAN:request`, `SPAN:response` | a model call's content, which its envelope then lacks |
//!
//! Other bytes under an id that is taken are kept as `ID~HASH`.

mod content;
mod conventions;
mod item;
mod json;
mod land;
mod protobuf;
mod read;
mod tree;

use bytes::Bytes;

pub(crate) use read::Otlp;

use item::Item;

/// The most spans or records in one export, and the most attributes in all of them.
const MAX_ITEMS: usize = 200_000;
const MAX_ATTRIBUTES: usize = 2_000_000;
/// The most bytes that the items of one export may take over from their resources, scopes and spans.
const MAX_INHERITED: usize = 256 << 20;
/// How deep an attribute's value may nest.
const MAX_NESTING: usize = 64;

/// The roles of envelopes.
const SPAN: &str = "span";
const RECORD: &str = "log";
const MESSAGES: &str = "messages";

/// What an export holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Spans.
    Traces,
    /// Log records.
    Logs,
}

/// How an export is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// `application/x-protobuf`.
    Protobuf,
    /// `application/json`.
    Json,
}

/// Why an export cannot be taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    /// It is not OTLP, for this reason.
    #[error("it is not an OTLP export: {0}")]
    Malformed(String),
    /// It is over a limit.
    #[error(
        "an export may have at most {MAX_ITEMS} spans or records, and {MAX_ATTRIBUTES} attributes; \
         and its resources and scopes, counted once for each, may have {} MiB",
        MAX_INHERITED >> 20
    )]
    TooLarge,
}

/// One request's spans or log records.
#[derive(Debug, Default)]
pub struct Export {
    items: Vec<Item>,
    attributes: usize,
    inherited: usize,
    rejected: u64,
}

impl Export {
    /// Reads a request's body, once it is decompressed.
    pub fn decode(signal: Signal, encoding: Encoding, body: Bytes) -> Result<Self, Refused> {
        let mut export = Self::default();
        match encoding {
            Encoding::Protobuf => protobuf::decode(signal, body, &mut export)?,
            Encoding::Json => json::decode(signal, &body, &mut export)?,
        }
        Ok(export)
    }

    /// How many of its spans have no ids, and so will not land.
    pub fn rejected(&self) -> u64 {
        self.rejected
    }

    /// Puts it all in this project, whatever its resources say.
    pub fn set_project(&mut self, project: &str) -> Result<(), Refused> {
        self.count_inherited(project.len() * self.items.len())?;
        self.items.iter_mut().for_each(|item| project.clone_into(&mut item.project));
        Ok(())
    }

    /// An item with the resource and the scope of `template`.
    fn start_item(&mut self, template: &Item) -> Result<Item, Refused> {
        let Item { resource, project, head, .. } = template;
        self.count_inherited(resource.len() + project.len() + head.scope.len())?;
        Ok(template.clone())
    }

    /// Takes a span or a record, and the span's events.
    fn add(&mut self, mut item: Item, events: Vec<Item>) -> Result<(), Refused> {
        if self.items.len() + events.len() >= MAX_ITEMS {
            return Err(Refused::TooLarge);
        }
        if item.is_span && (item.head.trace.is_empty() || item.head.span.is_empty()) {
            self.rejected += 1;
            return Ok(());
        }
        if let Some(project) =
            item.word(&["langsmith.trace.session_name", "openinference.project.name"])
        {
            item.project = project;
        }
        let shared = item.project.len() + item.head.trace.len() + item.head.span.len();
        self.count_inherited(shared * events.len())?;
        for mut event in events {
            event.project.clone_from(&item.project);
            event.head.trace.clone_from(&item.head.trace);
            event.head.span.clone_from(&item.head.span);
            self.items.push(event);
        }
        self.items.push(item);
        Ok(())
    }

    fn count_inherited(&mut self, bytes: usize) -> Result<(), Refused> {
        self.inherited += bytes;
        if self.inherited > MAX_INHERITED { Err(Refused::TooLarge) } else { Ok(()) }
    }

    fn count_attribute(&mut self) -> Result<(), Refused> {
        self.attributes += 1;
        if self.attributes > MAX_ATTRIBUTES { Err(Refused::TooLarge) } else { Ok(()) }
    }
}
