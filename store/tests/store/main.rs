//! The store and its recorder, as a library.

mod recorder;
mod scratch;
mod sessions;
