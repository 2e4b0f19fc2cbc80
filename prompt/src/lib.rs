//! What model requests and responses mean, in any provider's shape. It does no I/O.
//!
//! A [`Parser`] reads a request as a [`Prompt`], and [`Response`] reads its answer. [`Diff`] and
//! [`Cache`] compare two prompts, and [`history`] relates each call of a session to an earlier one.
//!
//! ```
//! use bodycut_prompt::{Cache, Parser};
//!
//! let earlier = br#"{"model":"m","messages":[{"role":"user","content":"Hi"}]}"#;
//! let later = br#"{"model":"m","tool_choice":"none","messages":[{"role":"user","content":"Hi"}]}"#;
//! let mut parser = Parser::default();
//! let earlier = parser.prompt(earlier.into(), None).unwrap();
//! let later = parser.prompt(later.into(), None).unwrap();
//! assert_eq!(later.message(0).blocks[0].text, "Hi");
//! assert_eq!(Cache::between(&earlier, &later).broken().unwrap().path, "tool_choice");
//! ```

mod cache;
pub mod chat;
mod diff;
mod escapes;
mod extent;
pub mod history;
pub mod ignored;
mod json;
mod message;
mod request;
mod response;
pub mod search;
mod text;

pub use cache::{Break, Cache};
pub use diff::{Change, Detail, Diff, Line};
pub use extent::Extent;
pub use json::{Json, escaped};
pub use message::{Block, Media, Message};
pub use request::{BodyKind, Context, Outline, Parser, Prompt, Setting, Settings, model_in_url};
pub use response::{Response, Usage};
pub use text::Text;
