//! Finding the request in a body by its shape, and sorting its members into messages and settings.

use std::ops::Range;
use std::sync::Arc;

use super::parser::{Content, Node, Parser};
use super::registry::{Identity, MessageId, Role};
use super::{Context, model_in_url};
use crate::ignored::{self, Place, is_one_of};
use crate::{Json, Text};

/// Members that only group a request's settings.
const GROUPS: [&str; 13] = [
    "config",
    "generation_config",
    "inference_config",
    "tool_config",
    "options",
    "kwargs",
    "model_kwargs",
    "model_config",
    "model_parameters",
    "optional_params",
    "extra_body",
    "additional_model_request_fields",
    "invocation_params",
];
pub const MODEL_KEYS: [&str; 3] = ["model", "model_id", "model_name"];
/// How many times a request may be written as a string within another.
const MAX_QUOTING: usize = 3;

/// Which bytes a range is of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Body,
    /// The request, where the body has it as a string.
    Unquoted,
    Context,
}

#[derive(Clone, Debug)]
pub struct Location {
    pub origin: Origin,
    pub range: Range<usize>,
}

/// A setting, or a member of a log line beside its request.
#[derive(Clone, Debug)]
pub struct Member {
    pub path: String,
    pub location: Location,
    pub hash: u64,
}

impl Member {
    pub fn key(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

/// History that the provider holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Held {
    /// It ends with the response that has this id.
    Response(String),
    /// It is the conversation that has this id, which may not be known.
    Conversation(String),
}

/// Where a request's messages and settings are, and which they are. It holds none of their text.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// The messages in the order that a model reads them.
    pub(crate) ids: Vec<MessageId>,
    pub(crate) messages: Vec<(Identity, Range<u32>)>,
    /// How many of them, at the front, are the system prompt.
    pub(crate) system_len: usize,
    /// The member that holds the first message, if that is not in the list.
    pub(super) system_field: Option<Member>,
    pub(super) list_path: String,
    pub(super) list_origin: Origin,
    /// The list is just a string.
    pub(crate) is_text: bool,
    /// The hash of any further prompts that a framework sent with this one.
    pub(crate) other_prompts: u64,
    pub(crate) settings: Vec<Member>,
    /// What a log line has beside the request.
    pub(super) beside: Vec<Member>,
    pub(crate) model: String,
    pub(crate) held: Option<Held>,
    pub(crate) context: Option<Arc<Context>>,
    pub(super) unquoted: Vec<u8>,
}

impl Outline {
    /// Whether the provider holds history that comes before its messages.
    pub fn is_partial(&self) -> bool {
        self.held.is_some()
    }

    /// The model that the request names, or else its log line. Empty if neither does.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// Roughly its memory, counted in messages.
    pub(crate) fn weight(&self) -> usize {
        let members = self.settings.len() + self.beside.len();
        24 + 4 * members + self.ids.len() + self.unquoted.len() / 24
    }

    fn is_traced(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.is_traced)
    }

    pub(crate) fn system(&self) -> &[MessageId] {
        &self.ids[..self.system_len]
    }

    /// The messages after the system prompt.
    pub(crate) fn history(&self) -> &[MessageId] {
        &self.ids[self.system_len..]
    }

    pub(crate) fn identity(&self, index: usize) -> Identity {
        self.messages[index].0
    }

    /// The index of the provider's latest summary, before which the model reads no history.
    pub(crate) fn compaction(&self) -> Option<usize> {
        self.messages.iter().rposition(|(identity, _)| identity.is_compaction)
    }

    /// Where a message is in the request, such as `messages[3]` or `system`.
    pub(crate) fn path(&self, index: usize) -> String {
        match &self.system_field {
            Some(field) if index == 0 => field.path.clone(),
            _ if self.is_text => self.list_path.clone(),
            field => format!("{}[{}]", self.list_path, index - usize::from(field.is_some())),
        }
    }

    /// The bytes at a location. `read` copies a range of the body.
    pub(super) fn read(&self, at: &Location, read: &dyn Fn(Range<usize>) -> Vec<u8>) -> Vec<u8> {
        let range = at.range.clone();
        match (at.origin, &self.context) {
            (Origin::Unquoted, _) => self.unquoted[range].into(),
            (Origin::Context, Some(context)) => context.parameters[range].into(),
            _ => read(range),
        }
    }
}

impl Parser {
    /// The outline of the request that is `text`, or is anywhere within it.
    pub fn outline(&mut self, text: Text, context: Option<&Arc<Context>>) -> Option<Outline> {
        let mut builder = Builder { parser: self, text, outline: Outline::default() };
        builder.outline.context = context.cloned();
        let nodes = builder.parser.members(text, builder.outline.is_traced())?;
        builder.find(nodes, Origin::Body, MAX_QUOTING)?;
        if let Some(context) = context {
            builder.add_context(context);
        }
        Some(builder.finish())
    }
}

/// How surely an object is a request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// A string stands where messages could.
    Text,
    Messages,
    MessagesAndModel,
}

fn has(nodes: &[Node], keys: &[&str]) -> bool {
    nodes.iter().any(|node| is_one_of(&node.key, keys))
}

/// Whether a member's name says that it came from the model.
pub fn is_output(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["response", "output", "result"].iter().any(|word| key.contains(word))
}

/// The indexes that lead from `nodes` to a request's messages.
fn search(nodes: &[Node], is_top: bool) -> Option<(Evidence, Vec<usize>)> {
    let has_model = has(nodes, &MODEL_KEYS);
    let mut best = None;
    let mut offer = |evidence, route| {
        if best.as_ref().is_none_or(|(best, _)| evidence > *best) {
            best = Some((evidence, route));
        }
    };
    let mut own = Vec::new();
    for (at, node) in nodes.iter().enumerate() {
        let Content::Messages(list) = &node.content else { continue };
        let has_role = list.messages.iter().any(|(identity, _)| identity.role != Role::Missing);
        if node.first == b'[' && has_role {
            own.push((if has_model { Evidence::MessagesAndModel } else { Evidence::Messages }, at));
        } else if node.first == b'"' && (is_top || has_model)
            || has(nodes, &["previous_response_id", "conversation"])
        {
            own.push((Evidence::Text, at));
        }
    }
    // A log line may repeat the messages beside the whole request.
    let is_request = own.iter().any(|(evidence, _)| *evidence > Evidence::Text);
    if !is_request || has(nodes, &["response"]) {
        for (at, node) in nodes.iter().enumerate().filter(|(_, node)| !node.members().is_empty()) {
            if !is_output(&node.key)
                && let Some((evidence, mut route)) = search(node.members(), false)
            {
                route.insert(0, at);
                offer(evidence, route);
            }
        }
    }
    for (evidence, at) in own {
        offer(evidence, vec![at]);
    }
    best
}

struct Builder<'a> {
    parser: &'a mut Parser,
    text: Text<'a>,
    outline: Outline,
}

impl Builder<'_> {
    fn find(&mut self, mut nodes: Vec<Node>, origin: Origin, quoting: usize) -> Option<()> {
        let Some((_, route)) = search(&nodes, true) else {
            return self.find_quoted(&nodes, origin, quoting);
        };
        let (&list_at, wrappers) = route.split_last()?;
        for &at in wrappers {
            let Content::Object(inner) = nodes.remove(at).content else { return None };
            self.add_beside(&nodes, origin);
            nodes = inner;
        }
        let node = nodes.remove(list_at);
        let Content::Messages(list) = node.content else { return None };
        self.outline.messages = list.messages;
        self.outline.is_text = node.first == b'"';
        self.outline.other_prompts = list.nested.unwrap_or(0);
        self.outline.list_path = if list.nested.is_some() { node.key + "[0]" } else { node.key };
        self.outline.list_origin = origin;

        // LiteLLM's record of a call has all that it sent in `model_parameters`.
        let is_litellm = has(&nodes, &["model_parameters"]) && has(&nodes, &["call_type"]);
        let is_record = has(&nodes, &["response", "output"]);
        let is_added = |node: &mut Node| match is_litellm {
            true => !matches!(&*node.key, "model" | "model_parameters"),
            false => is_record && ignored::contains(Place::Record, &node.key),
        };
        let added: Vec<_> = nodes.extract_if(.., is_added).collect();
        self.add_beside(&added, origin);
        self.add_settings(&nodes, "", origin);
        Some(())
    }

    /// Looks in strings that hold JSON, and in lists of one object.
    fn find_quoted(&mut self, nodes: &[Node], origin: Origin, quoting: usize) -> Option<()> {
        let quoting = quoting.checked_sub(1)?;
        for (at, node) in nodes.iter().enumerate().filter(|(_, node)| !is_output(&node.key)) {
            let found = match node.first {
                b'{' => self.find_quoted(node.members(), origin, quoting + 1),
                b'"' | b'[' => self.find_in_value(node, origin, quoting),
                _ => None,
            };
            if found.is_some() {
                // Only the innermost string is kept, so what stood beside it in another is lost.
                if origin == Origin::Body {
                    self.add_beside(&nodes[..at], origin);
                    self.add_beside(&nodes[at + 1..], origin);
                }
                return found;
            }
        }
        None
    }

    fn find_in_value(&mut self, node: &Node, origin: Origin, quoting: usize) -> Option<()> {
        let bytes = self.read(node, origin);
        let value = Json::new(&bytes);
        let inner = match value.unquoted() {
            Some(text) => text,
            None if value.elements().count() == 1 => value.first().bytes().into(),
            None => return None,
        };
        let nodes = self.parser.members(Text::whole(&inner), self.outline.is_traced())?;
        // A tool's arguments may well have an `input` or a `prompt`.
        if search(&nodes, true).is_some() && search(&nodes, false).is_none() {
            return None;
        }
        let outer = std::mem::replace(&mut self.outline.unquoted, inner);
        let found = self.find(nodes, Origin::Unquoted, quoting);
        if found.is_none() {
            self.outline.unquoted = outer;
        }
        found
    }

    fn add_beside(&mut self, nodes: &[Node], origin: Origin) {
        for node in nodes {
            let is_model = is_one_of(&node.key, &MODEL_KEYS);
            if node.first == b'"' && (is_model || is_one_of(&node.key, &["url", "path"])) {
                let text = self.word(node, origin);
                let model = if is_model { Some(&*text) } else { model_in_url(&text) };
                if let Some(model) = model.filter(|model| !model.is_empty()) {
                    self.outline.model = model.into();
                }
            } else if matches!(node.first, b'{' | b'[' | b'"') {
                let location = Location { origin, range: node.range.clone() };
                self.outline.beside.push(Member { path: node.key.clone(), location, hash: 0 });
            }
        }
    }

    fn add_settings(&mut self, nodes: &[Node], prefix: &str, origin: Origin) {
        for node in nodes.iter().filter(|node| !ignored::contains(Place::Marker, &node.key)) {
            let location = Location { origin, range: node.range.clone() };
            let member =
                Member { path: format!("{prefix}{}", node.key), location, hash: node.hash() };
            match &node.content {
                Content::Object(inner) if is_one_of(&node.key, &GROUPS) => {
                    self.add_settings(inner, &format!("{}.", member.path), origin);
                }
                Content::System(identity) if self.outline.system_field.is_none() => {
                    let range = node.range.start as u32..node.range.end as u32;
                    self.outline.messages.insert(0, (*identity, range));
                    self.outline.system_field = Some(member);
                }
                _ => {
                    self.note_setting(node, origin);
                    self.add_setting(member);
                }
            }
        }
    }

    /// Takes note of what a setting says about the model, or about history that the provider holds.
    fn note_setting(&mut self, node: &Node, origin: Origin) {
        let key = &*node.key;
        if node.first == b'"' && is_one_of(key, &MODEL_KEYS) {
            let is_first = !self.outline.settings.iter().any(|other| other.key() == "model");
            if is_first {
                self.outline.model = self.word(node, origin);
            }
        } else if is_one_of(key, &["previous_response_id", "previous_interaction_id"]) {
            let id = self.word(node, origin);
            if !id.is_empty() {
                self.outline.held = Some(Held::Response(id));
            }
        } else if key == "thread" {
            if let Some(id) = node.members().iter().find(|id| id.key == "previous_message_id") {
                self.outline.held = Some(Held::Response(self.word(id, origin)));
            }
        } else if key == "conversation" && matches!(node.first, b'"' | b'{') {
            let id =
                self.word(node.members().iter().find(|id| id.key == "id").unwrap_or(node), origin);
            self.outline.held.get_or_insert(Held::Conversation(id));
        } else if key == "providerOptions" {
            for option in node.members().iter().flat_map(Node::members) {
                self.note_setting(option, origin);
            }
        }
    }

    /// A framework may repeat what the request itself has.
    fn add_setting(&mut self, mut member: Member) {
        if member.location.origin == Origin::Context {
            let mut known = self.outline.settings.iter().chain(&self.outline.system_field);
            match known.find(|other| other.path == member.path) {
                Some(other) if other.hash == member.hash => return,
                Some(_) => member.path.insert_str(0, "invocation_params."),
                None => {}
            }
        }
        self.outline.settings.push(member);
    }

    fn add_context(&mut self, context: &Context) {
        if let Some(nodes) =
            self.parser.members(Text::whole(&context.parameters), context.is_traced)
        {
            self.add_settings(&nodes, "", Origin::Context);
        }
        if self.outline.model.is_empty() {
            self.outline.model.clone_from(&context.model);
        }
        if let Some(id) = &context.previous_response {
            self.outline.held = Some(Held::Response(id.clone()));
        } else if context.has_conversation {
            self.outline.held.get_or_insert(Held::Conversation(String::new()));
        }
    }

    fn finish(self) -> Outline {
        let mut outline = self.outline;
        let messages = &mut outline.messages;
        let last_user = messages.iter().rposition(|(identity, _)| identity.role == Role::User);
        outline.ids.reserve_exact(messages.len());
        for (index, (identity, _)) in messages.iter_mut().enumerate() {
            identity.clears &= Some(index) < last_user;
            if identity.clears {
                identity.id = self.parser.registry.cleared(identity.id);
            }
            outline.ids.push(identity.id);
        }
        outline.system_len =
            messages.iter().take_while(|(identity, _)| identity.role == Role::System).count();
        outline
    }

    fn read(&self, node: &Node, origin: Origin) -> Vec<u8> {
        let location = Location { origin, range: node.range.clone() };
        self.outline.read(&location, &|range| self.text.slice(range))
    }

    fn word(&self, node: &Node, origin: Origin) -> String {
        Json::new(&self.read(node, origin)).text()
    }
}
