//! The conformance kit: everything that decides whether a cutter is right.
//!
//! Vectors, cases for each [`Rule`], simulations, generated edits and the fuzzer all produce a
//! [`Script`], and one judge, [`judge`], holds any [`Subject`] to the [`Invariant`]s while it plays
//! that script.
//!
//! From a Rust test, the whole suite is one call:
//!
//! ```no_run
//! use bodycut_reference::provider_body::Reference as MyCutter;
//! use bodycut_sim::kit::{Level, assert_conforms};
//!
//! assert_conforms(Level::Exact, MyCutter::default);
//! ```

mod cases;
mod edits;
mod fields;
mod foreign;
mod invariant;
mod judge;
mod program;
mod recipe;
mod rule;
mod script;
mod shrink;
mod simulation;
mod standard;
mod subject;
mod suite;
mod vector;

pub use edits::Move;
pub use invariant::{Failure, Invariant};
pub use judge::{Tally, judge, judge_once};
pub use program::Program;
pub use recipe::Recipe;
pub use rule::Rule;
pub use script::{Expected, Fault, Input, Reading, Script, Step};
pub use standard::{Level, PROFILES, Standard};
pub use subject::{Answer, Breakdown, InProcess, Request, Subject};
pub use suite::{Case, Finding, assert_cases, assert_conforms, check};
