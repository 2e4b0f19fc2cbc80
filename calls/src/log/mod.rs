//! Logs: files of requests and responses, and bodies that are put one by one.
//!
//! ```
//! use bodycut_calls::log::{self, Event, Input};
//! # let folder = tempfile::tempdir()?;
//! # let [path, file] = ["bodycut.db", "chat.jsonl"].map(|name| folder.path().join(name));
//!
//! std::fs::write(&file, "{\"messages\":[\"Hi\"]}\n{\"choices\":[]}\n")?;
//! let mut store = bodycut_store::Store::open(&path)?;
//! log::cut(&mut store, Input::discover(&[file], Some(&path))?, None, &mut |event| {
//!     if let Event::Done(summary) = event {
//!         assert_eq!((summary.calls, summary.bodies), (1, 2));
//!     }
//! })?;
//! assert_eq!(store.get("chat", "2")?, br#"{"choices":[]}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod drafting;
pub(crate) mod input;
mod progress;
mod read;
mod report;
mod to_sd;
mod to_store;
mod writer;

pub use input::{Input, files_under, text};
pub(crate) use read::{Pairing, call, call_id};
pub use report::{Event, Summary};
pub use to_sd::cut_to_sd;
pub use to_store::cut;
