//! One message as a model reads it.

mod media;
mod members;
mod read;

use std::borrow::Cow;

use serde::Serialize;

use crate::Json;
use crate::json::KeyOrder;

pub use media::Media;
pub(crate) use members::{Members, Path};

/// A message in any provider's shape.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Message {
    /// `system`, `user`, `assistant`, `tool`, another word, or empty if it has no role.
    pub role: String,
    /// What it says. A member that is not understood is a block too, named after its key.
    pub blocks: Vec<Block>,
    /// What a provider gets and a model does not read, such as an item's id or an empty list.
    #[serde(skip)]
    pub(crate) bookkeeping: Vec<Block>,
    /// Whether the framework marked it as a summary of earlier messages.
    #[serde(skip)]
    pub(crate) is_marked_summary: bool,
}

/// One piece of a message.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Block {
    /// `text`, `thinking`, `refusal`, `tool_call`, `invalid_tool_call`, `tool_result`,
    /// `tool_error`, or the provider's own word.
    pub kind: String,
    /// The tool that is called, or that answers.
    pub name: String,
    /// The id of the call that it is or answers.
    pub call_id: String,
    /// For a result, the arguments of its call, if the prompt has that.
    pub call_arguments: Option<String>,
    /// The text, or else JSON with its keys in the order that they were sent.
    pub text: String,
    /// Where it is within the message, such as `.content[0].text`, if that was asked for.
    #[serde(skip)]
    pub(crate) path: String,
    #[serde(skip)]
    pub(crate) form: Form,
}

/// What a block's text is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Form {
    #[default]
    Text,
    /// Text with escapes for what is not UTF-8, which differs from text that has such escapes.
    Escaped,
    /// JSON that goes into the prompt as it is: arguments, or a result.
    Data,
    /// JSON that the provider takes apart, such as an image's source.
    Fields,
}

impl Block {
    /// Its text for people: JSON is indented, unless it is malformed.
    pub fn shown(&self) -> Cow<'_, str> {
        match self.form {
            Form::Data | Form::Fields if self.json().is_valid() => self.json().pretty().into(),
            _ => (&self.text).into(),
        }
    }

    /// Whether it is a tool call, valid or not.
    pub fn is_call(&self) -> bool {
        matches!(&*self.kind, "tool_call" | "invalid_tool_call")
    }

    /// Whether it is all or part of a tool's result.
    pub fn is_result(&self) -> bool {
        matches!(&*self.kind, "tool_result" | "tool_error")
            || !self.is_call() && !self.call_id.is_empty()
    }

    /// Its text in one spelling for all that a model reads alike.
    pub(crate) fn meaning(&self) -> Cow<'_, str> {
        match self.form {
            Form::Text | Form::Escaped => (&self.text).into(),
            Form::Data | Form::Fields => self.json().compact(KeyOrder::Sorted).into(),
        }
    }

    /// Its text in one spelling for all that a provider's cache takes alike.
    pub(crate) fn spelling(&self) -> Cow<'_, str> {
        match self.form {
            Form::Fields => self.json().compact(KeyOrder::AsProvidersSee).into(),
            _ => (&self.text).into(),
        }
    }

    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        self.labels() == other.labels() && self.meaning() == other.meaning()
    }

    /// All that tells it from another block, apart from its text.
    pub(crate) fn labels(&self) -> [&str; 4] {
        let form = match self.form {
            Form::Text => "",
            Form::Escaped => "escaped",
            Form::Data | Form::Fields => "json",
        };
        [&self.kind, &self.name, &self.call_id, form]
    }

    fn json(&self) -> Json<'_> {
        Json::new(self.text.as_bytes())
    }
}

impl Message {
    /// The text of each of its text blocks.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(|block| block.kind == "text").map(|block| &*block.text)
    }

    /// Its text and tool calls, in a form that survives a client's sending them back.
    pub(crate) fn gist(&self) -> String {
        let said = self.blocks.iter().filter(|block| block.kind == "text" || block.is_call());
        said.map(Block::meaning).collect()
    }
}
