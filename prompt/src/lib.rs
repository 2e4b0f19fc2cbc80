//! What model calls mean, with no I/O.
//!
//! [`prompt`] reads any provider's request as messages, [`history`] relates each call to the one
//! before, and [`diff`] shows what changed between two.

pub mod diff;
pub mod history;
mod json;
pub mod prompt;

pub use json::Json;
