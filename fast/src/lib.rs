//! Tuned cutters: bytes in, records out, no I/O.
//!
//! ```
//! use bodycut_fast::provider_body::Fast;
//! use bodycut_reference::{Body, Cutter};
//!
//! let mut cutter = Fast::default();
//! cutter.cut(&Body::request("1", br#"{"messages":["hello"]}"#))?;
//! assert_eq!(cutter.rebuilt("1")?, br#"{"messages":["hello"]}"#);
//! # Ok::<(), bodycut_reference::Error>(())
//! ```

mod compare;
mod grammar;
pub mod pack;
pub mod provider_body;

pub use compare::{common_prefix, common_suffix};
