//! Traces from LangSmith's clients. They are stored as they arrive, and read as calls.
//!
//! ```
//! use bodycut_calls::Calls;
//! use bodycut_calls::langsmith::{Prepared, wire};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("bodycut.db");
//!
//! let body = br#"{"id":"r","run_type":"llm","session_name":"shop","extra":{"metadata":{"thread_id":"t"}}}"#;
//! let prepared = Prepared::new(wire::decode(&wire::Route::Post, body[..].into()).unwrap(), true);
//! let mut store = bodycut_store::Store::open(path)?;
//! store.write(|batch| prepared.land(batch))?;
//! assert_eq!(Calls::open(store.session("shop/t")?)?.get(0)?.id, "r");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Body | Holds |
//! | --- | --- |
//! | `RUN:post`, `RUN:patch` | an arrival's envelope, with every part not named below |
//! | `RUN:request` | a model call's posted inputs |
//! | `RUN:patch.inputs` | its patched inputs, which are the request if none were posted |
//! | `RUN:response` | its outputs, from an arrival that carries its end |
//! | `RUN:attachment.NAME` | a file |
//! | `feedback.ID`, `feedback.ID:patch` | feedback on one of the session's runs, and an update of it |
//!
//! Other bytes under an id that is taken are kept as `ID~HASH`.

mod land;
mod parts;
mod read;
mod run;
pub mod wire;

use bodycut_store::{BodyInfo, Result, Session};

pub use land::{Prepared, place_old_feedback};
pub use run::Run;

use crate::reader::Reader;
use crate::source::{Entry, Listing, Source};
use crate::{Content, Outcome};

/// An envelope's role says what kind of run it is of, so that most need not be read.
const MODEL_RUN: &str = "llm";
const TOOL_RUN: &str = "tool";
const OTHER_RUN: &str = "run";
/// Its `src` label is its media type.
const ATTACHMENT: &str = "attachment";
/// Feedback, and whatever could not be understood.
const RAW: &str = "raw";

const REQUEST: &str = "request";
const PATCHED_INPUTS: &str = "patch.inputs";
const RESPONSE: &str = "response";

pub(crate) struct LangSmith;

impl Source for LangSmith {
    fn marks(&self, role: &str) -> bool {
        [MODEL_RUN, TOOL_RUN, OTHER_RUN, ATTACHMENT, RAW].contains(&role)
    }

    fn calls(&self, reader: &mut Reader, bodies: &mut Vec<BodyInfo>) -> Result<Vec<Entry>> {
        let runs = read::Runs::new(bodies);
        let entries = runs.calls(reader);
        let is_ours: Vec<_> =
            bodies.iter().map(|body| self.marks(&body.labels.role) || runs.holds(body)).collect();
        let mut is_ours = is_ours.into_iter();
        bodies.retain(|_| is_ours.next() == Some(false));
        Ok(entries)
    }

    fn outcome(&self, reader: &mut Reader) -> Result<Option<Outcome>> {
        let bodies = reader.session.bodies()?;
        Ok(read::Runs::new(&bodies).outcome(reader))
    }

    fn find_part(&self, session: &mut Session, id: &str) -> Result<Option<Content>> {
        parts::find(session, id)
    }

    fn parts(&self, session: &mut Session) -> Result<Vec<(bodycut_store::BodyKey, Listing)>> {
        parts::list(session)
    }
}
