//! What model calls mean, with no I/O.
//!
//! [`wire`] decodes what LangSmith clients send, and [`Run`] is what that says about a run.
//! [`prompt`] reads any provider's request as messages, [`history`] relates each call to the one
//! before, and [`diff`] shows what changed between two.

pub mod diff;
pub mod history;
mod json;
pub mod prompt;
mod run;
pub mod wire;

pub use json::Json;
pub use run::{Run, Usage};
