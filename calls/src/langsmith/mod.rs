//! How traces lie in the store: as they arrived. What they mean is worked out on reading.
//!
//! | Body | Holds |
//! | --- | --- |
//! | `RUN:post`, `RUN:patch` | an arrival's envelope, with every part not named below |
//! | `RUN:request` | a model call's posted inputs |
//! | `RUN:patch.inputs` | its patched inputs, which are the request if none were posted |
//! | `RUN:response` | its outputs, from an arrival that carries its end |
//! | `RUN:attachment.NAME` | a file |
//!
//! Other bytes under an id that is taken are kept as `ID~HASH`. Of several responses, the one whose
//! `src` label sorts last counts.

mod ingest;
mod run;
mod view;
pub mod wire;

pub use ingest::Prepared;
pub use run::{Run, Usage};
pub use view::{Found, TracedCall, calls, find, for_each_part, is_plain, read};

/// What every output about traced bodies must make clear.
pub const WHOSE_VIEW: &str =
    "requests and responses are the framework's view, not the bytes that the provider received";

pub const NO_CALLS: &str =
    "this session has no runs of the type llm; `ls SESSION --all` lists what it holds";

/// An envelope's role says what kind of run it is of, so that most need not be read.
const MODEL_RUN: &str = "llm";
const TOOL_RUN: &str = "tool";
const OTHER_RUN: &str = "run";

/// Its `src` label is its media type.
const ATTACHMENT: &str = "attachment";
const REQUEST: &str = "request";
const PATCHED_INPUTS: &str = "patch.inputs";
const RESPONSE: &str = "response";
