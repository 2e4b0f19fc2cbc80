//! `pack/1`, bodycut's dense format: its spelling, and the plain decoder.
//!
//! A session has a *pool* of novel bytes, and each record builds a body from ranges of the pool and
//! of earlier bodies. The specification is `docs/pack.md`.

mod plain;
mod record;
pub mod varint;

pub use plain::Plain;
pub use record::{Extent, Op, Record, checksum, content_hash, content_hash_of};
