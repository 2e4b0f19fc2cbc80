//! The store and its recorder, as a library.

mod damage;
mod database;
mod faulty;
mod memory;
mod postgres;
mod recorder;
mod scratch;
mod sessions;
mod simulation;
