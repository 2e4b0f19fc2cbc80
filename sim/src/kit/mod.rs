//! The conformance kit: everything that decides whether a cutter is right.
//!
//! Vectors, simulations, generated edits and the fuzzer all produce a [`Script`], and one judge,
//! [`judge`], holds any [`Subject`] to the [`Invariant`]s while it plays that script.
//!
//! From a Rust test, the whole suite is one call:
//!
//! ```
//! use bodycut_reference::provider_body::Reference as MyCutter;
//! use bodycut_sim::kit::{Level, assert_conforms};
//!
//! assert_conforms(Level::Exact, MyCutter::default);
//! ```

mod edits;
mod foreign;
mod invariant;
mod judge;
mod program;
mod script;
mod shrink;
mod simulation;
mod subject;
mod suite;

pub use edits::Move;
pub use invariant::{Failure, Invariant};
pub use judge::{Level, Tally, judge};
pub use program::Program;
pub use script::{Expected, Fault, Input, Script, Step};
pub use subject::{Answer, Breakdown, InProcess, Request, Subject};
pub use suite::{Case, Finding, assert_cases, assert_conforms, check};
