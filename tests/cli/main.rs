//! The command, end to end.

mod conform;
mod crashes;
mod harness;
mod logs;
mod sd_files;
mod store;
