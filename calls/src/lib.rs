//! The model calls in a store, whatever recorded them.
//!
//! Each *source* has a module, which lands what arrives as it is and later reads that as [`Call`]s:
//! [`log`], [`exchange`], [`langsmith`] and [`otlp`].
//! [`Calls`] has one session's, and [`list`] sums up every session.
//!
//! ```
//! use bodycut_calls::Calls;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("bodycut.db");
//!
//! let mut store = bodycut_store::Store::open(path)?;
//! store.put("chat", "a:request", br#"{"model":"m","messages":[{"role":"user","content":"Hi"}]}"#)?;
//! store.put("chat", "a:response", br#"{"choices":[],"usage":{"prompt_tokens":9}}"#)?;
//! let mut calls = Calls::open(store.session("chat")?)?;
//! let call = calls.get(0)?;
//! assert_eq!((&*call.id, &*call.model, call.usage.input_tokens), ("a", "m", Some(9)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod call;
mod calls;
pub mod encoding;
mod envelope;
mod error;
pub mod exchange;
mod filter;
mod grouping;
mod landing;
pub mod langsmith;
mod lines;
mod listing;
pub mod log;
pub mod names;
pub mod otlp;
mod outcome;
mod overtaking;
mod parallel;
mod parts;
mod reader;
mod retention;
mod rivals;
pub mod sd;
pub mod search;
mod source;
pub mod time;
mod timeline;

pub use call::{Call, Failure, Outcome, Part, Side, Status, Tool, View};
pub use calls::Calls;
pub use error::{Error, Result};
pub use filter::{Filter, Order};
pub use lines::Line;
pub use listing::{Listed, Overview, choose, list};
pub use parallel::for_each_session;
pub use parts::{Content, find_part, for_each_body, for_each_part, stand_in};
pub use retention::remove_older_than;
pub use timeline::{PART_CALLS, Row, Timeline};
