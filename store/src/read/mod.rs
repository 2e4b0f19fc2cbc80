//! Reading: from a session's name down to the blocks that hold a body.
//!
//! Readers hold no transaction. A pool's offsets and a block's bytes never change, so when upkeep
//! has moved something, a reader only has to look up again where it is.

mod ids;
mod listing;
mod pool;
mod segment;
mod session;
mod source;
mod verify;

pub use ids::IdIndex;
pub use listing::{Listed, SessionInfo};
pub use pool::PoolReader;
pub use segment::{SegmentCache, View, read_stream};
pub use session::{BodyInfo, BodyKey, Session};
pub use source::{Source, list_own_blocks, list_record_needs, stored_pool};
pub use verify::{Damage, Verified};
