//! The model calls in a store.
#![allow(missing_docs)]

pub mod calls;
pub mod langsmith;
pub mod log;
pub mod output;
pub mod sd;
mod timeline;
