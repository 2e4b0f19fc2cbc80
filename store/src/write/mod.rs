//! Writing: each session cuts its bodies against its own pool, and a commit appends a block to that.

mod batch;
mod cache;
mod draft;
mod pool;
mod session;
mod tail;
mod wanted;

pub use batch::{Appended, Batch, Note, Put, Taken, Target};
pub use cache::Cache;
pub use draft::{Draft, Part};
pub use tail::merge_tail;
pub use wanted::Wanted;
