//! Reading any provider's request as what the model reads.

mod kind;
mod outline;
mod parser;
mod registry;
mod settings;

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

pub use kind::BodyKind;
pub use outline::Outline;
pub(crate) use outline::{Held, MODEL_KEYS};
pub use parser::Parser;
pub(crate) use parser::{LISTS, SYSTEM_FIELDS};
pub(crate) use registry::{Identity, MessageId, Role};
pub use settings::{Setting, Settings};

use crate::message::Path;
use crate::{Block, Json, Message, Response, Text};
use outline::{Location, is_output};

/// How many messages back a result's call is looked for.
const CALL_REACH: usize = 256;

/// What is known about a request beside its body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    /// A JSON object of further settings. LangChain has the tools there.
    pub parameters: Vec<u8>,
    /// The model, for a request that names none.
    pub model: String,
    /// Whether the body is a framework's view, and not what the provider got.
    pub is_traced: bool,
    /// Whether a call that shows no tools may have had some.
    pub may_hide_tools: bool,
    /// The id of the response that the provider was told to go on from.
    pub previous_response: Option<String>,
    /// Whether the provider was told to go on with a conversation that it holds.
    pub has_conversation: bool,
}

/// A request, whose parts are decoded only when they are asked for.
pub struct Prompt<'a> {
    pub(crate) outline: Rc<Outline>,
    read: Box<dyn Fn(Range<usize>) -> Vec<u8> + 'a>,
    settings: OnceCell<Settings>,
}

impl Parser {
    /// The request that is `body`, or is anywhere within it.
    pub fn prompt(
        &mut self,
        body: Vec<u8>,
        context: Option<&Arc<Context>>,
    ) -> Option<Prompt<'static>> {
        let outline = self.outline(Text::whole(&body), context)?;
        Some(Prompt::new(outline.into(), move |range| body[range].into()))
    }
}

impl<'a> Prompt<'a> {
    /// `read` copies a range of the body that the outline was made from.
    pub fn new(outline: Rc<Outline>, read: impl Fn(Range<usize>) -> Vec<u8> + 'a) -> Self {
        Self { outline, read: Box::new(read), settings: OnceCell::new() }
    }

    /// How many messages it has. A system prompt in a member of its own counts as the first.
    pub fn len(&self) -> usize {
        self.outline.ids.len()
    }

    /// Whether it has no messages.
    pub fn is_empty(&self) -> bool {
        self.outline.ids.is_empty()
    }

    /// Whether the provider holds history that comes before these messages.
    pub fn is_partial(&self) -> bool {
        self.outline.is_partial()
    }

    /// Where a message is in the request, such as `messages[3]` or `system`.
    pub fn path(&self, index: usize) -> String {
        self.outline.path(index)
    }

    /// The message at `index`, with each tool result labelled with its call.
    pub fn message(&self, index: usize) -> Message {
        let mut message = self.unlabelled(index);
        let is_open = |block: &Block| {
            block.is_result() && !block.call_id.is_empty() && block.call_arguments.is_none()
        };
        for earlier in (index.saturating_sub(CALL_REACH)..index).rev() {
            if !message.blocks.iter().any(is_open) {
                break;
            } else if self.outline.identity(earlier).role != Role::Assistant {
                continue;
            }
            for call in self.unlabelled(earlier).blocks.into_iter().filter(Block::is_call) {
                let answers = |block: &&mut Block| is_open(block) && block.call_id == call.call_id;
                for result in message.blocks.iter_mut().filter(answers) {
                    result.call_arguments = Some(call.text.clone());
                    if result.name.is_empty() {
                        result.name.clone_from(&call.name);
                    }
                }
            }
        }
        message
    }

    pub(crate) fn unlabelled(&self, index: usize) -> Message {
        self.read_message(index, &self.message_bytes(index))
    }

    /// A message as it is written.
    pub(crate) fn message_bytes(&self, index: usize) -> Vec<u8> {
        let range = &self.outline.messages[index].1;
        let range = range.start as usize..range.end as usize;
        match &self.outline.system_field {
            Some(field) if index == 0 => self.bytes(&field.location),
            _ => self.bytes(&Location { origin: self.outline.list_origin, range }),
        }
    }

    /// The message at `index`, which has these [bytes](Self::message_bytes).
    pub(crate) fn read_message(&self, index: usize, bytes: &[u8]) -> Message {
        let mut message = match self.outline.system_field {
            Some(_) if index == 0 => Message::system(Json::new(bytes)),
            _ => Message::read_at(Json::new(bytes), Path::at("")),
        };
        if self.outline.identity(index).clears {
            let text = "A user's message follows, so the model no longer reads this one.".into();
            message.blocks.insert(0, Block { kind: "cleared".into(), text, ..Block::default() });
        }
        message
    }

    /// Its tools and parameters.
    pub fn settings(&self) -> &Settings {
        self.settings.get_or_init(|| {
            let mut settings = Settings::default();
            for member in &self.outline.settings {
                settings.add(&member.path, member.key(), Json::new(&self.bytes(&member.location)));
            }
            settings.parameters.sort_by(|a, b| a.path.cmp(&b.path));
            settings
        })
    }

    /// Whether it may have had tools that the trace does not show.
    pub fn may_hide_tools(&self) -> bool {
        self.outline.context.as_ref().is_some_and(|context| context.may_hide_tools)
            && self.settings().tools.is_empty()
    }

    /// The response that its log line holds too.
    pub fn response(&self) -> Option<Response> {
        let mut fallback = None;
        for member in &self.outline.beside {
            let bytes = self.bytes(&member.location);
            let value = Json::new(&bytes);
            if value.is_empty() {
                continue;
            } else if let Some(response) = Response::within(&bytes) {
                return Some(response);
            } else if matches!(member.key(), "error" | "error_str") {
                fallback = Some(Response::failure(value));
            } else if is_output(member.key()) && !member.key().ends_with("_id") {
                // A log may keep just the answer's text, as Ollama's responses have it.
                let body = if value.is_string() {
                    [br#"{"response":"#, &bytes[..], b"}"].concat()
                } else {
                    bytes
                };
                fallback.get_or_insert_with(|| Response::new(body));
            }
        }
        fallback
    }

    fn bytes(&self, location: &Location) -> Vec<u8> {
        self.outline.read(location, &self.read)
    }
}

/// The model that Gemini's and Bedrock's addresses name.
pub fn model_in_url(url: &str) -> Option<&str> {
    let path = url.split('?').next()?;
    match path.rsplit_once("/models/") {
        Some((_, rest)) => Some(rest.split_once(':')?.0),
        None => Some(path.rsplit_once("/model/")?.1.split_once('/')?.0),
    }
}
