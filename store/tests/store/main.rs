//! The store and its recorder, as a library.

mod damage;
mod memory;
mod recorder;
mod scratch;
mod sessions;
mod simulation;
