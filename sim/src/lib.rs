//! Workloads and judges: seeded agent conversations, and the [`kit`] that checks a cutter.
//!
//! ```
//! use bodycut_sim::{Settings, Strategy};
//!
//! let settings = Settings::new("8K".parse()?, Strategy::Trim);
//! let calls: Vec<_> = settings.calls().collect();
//! assert!(calls[1].body.len() > calls[0].body.len());
//! # Ok::<(), String>(())
//! ```

mod conversation;
pub mod kit;
mod rng;

pub use conversation::{
    Call, Calls, Habit, Relation, Settings, Shape, Strategy, Truth, Window, published_labels,
};
pub use rng::{Generator, Rng, seeds};
