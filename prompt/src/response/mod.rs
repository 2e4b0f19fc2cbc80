//! Reading any provider's response, whole or streamed.

mod draft;
mod stream;
mod usage;

pub use usage::Usage;

use crate::json::escaped;
use crate::message::{Members, Path};
use crate::{Json, Message};

/// An object that has all the members of one of these sets is a response.
const SHAPES: [&[&str]; 10] = [
    &["generations"],
    &["choices"],
    &["candidates"],
    &["promptFeedback"],
    &["output", "object"],
    &["output", "stopReason"],
    &["role", "content", "usage"],
    &["role", "content", "stop_reason"],
    &["model", "done"],
    &["object", "status", "model"],
];
/// How deep in a log line a response is looked for.
const MAX_DEPTH: usize = 4;

/// What a model answered. Whatever it does not say, or says in a shape that is not known, reads as
/// nothing.
///
/// ```
/// let stream = br#"data: {"choices":[{"index":0,"delta":{"content":"Hel"}}]}
///
/// data: {"choices":[{"index":0,"delta":{"content":"lo"},"finish_reason":"stop"}]}
///
/// "#;
/// let response = bodycut_prompt::Response::new(stream.into());
/// assert_eq!(response.messages()[0].blocks[0].text, "Hello");
/// assert_eq!(response.finish_reason().unwrap(), "stop");
/// ```
#[derive(Clone, Debug, Default)]
pub struct Response {
    /// A stream is put together as the response that it stands for.
    body: Vec<u8>,
    /// For a stream, whether its last event came.
    has_ended: Option<bool>,
}

/// The response that a stream stands for, as JSON. `None` if `body` is no stream.
pub(crate) fn assembled(body: &[u8]) -> Option<Vec<u8>> {
    stream::assemble(body).map(|response| response.body)
}

impl Response {
    /// Reads a response's body.
    pub fn new(body: Vec<u8>) -> Self {
        stream::assemble(&body).unwrap_or(Self { body, has_ended: None })
    }

    /// The response that is `body`, or is anywhere within it. `None` if nothing has a known shape.
    pub fn within(body: &[u8]) -> Option<Self> {
        Self::find(Json::new(body), 0)
    }

    fn find(value: Json, depth: usize) -> Option<Self> {
        if let Some(response) = stream::assemble(value.bytes()) {
            return Some(response);
        } else if has_shape(value) {
            return Some(Self { body: value.bytes().into(), has_ended: None });
        } else if depth == MAX_DEPTH {
            return None;
        } else if let Some(text) = value.unquoted() {
            return Self::find(Json::new(&text), depth + 1);
        }
        let inner = value.members().find_map(|(_, inner)| Self::find(inner, depth + 1));
        let error = value.get("error");
        if inner.is_none() && !error.is_empty() && (error.is_object() || error.is_string()) {
            return Some(Self::failure(error));
        }
        inner
    }

    /// A response that is just this error.
    pub(crate) fn failure(error: Json) -> Self {
        Self { body: [br#"{"error":"#, error.bytes(), b"}"].concat(), has_ended: None }
    }

    /// Its text, for when it has neither [`messages`](Self::messages) nor an error.
    pub fn raw(&self) -> String {
        escaped(&self.body)
    }

    /// What the model said: a message for each choice, or for each item.
    pub fn messages(&self) -> Vec<Message> {
        let root = self.root();
        let [generations, choices, candidates, output, outputs, steps, message, text, role] = root
            .pick([
                "generations",
                "choices",
                "candidates",
                "output",
                "outputs",
                "steps",
                "message",
                "response",
                "role",
            ]);
        let mut found = Vec::new();
        for choice in generations.first().elements().chain(choices.elements()) {
            found.push(choice.get("message").or(choice.get("text")));
        }
        found.extend(candidates.elements().map(|candidate| candidate.get("content")));
        found.extend(output.or(outputs).or(steps).or(root.get("messages")).elements());
        found.push(output.get("message"));
        if message.is_object() {
            found.push(message);
        }
        if text.is_string() {
            found.push(text);
        }
        found.retain(|message| !message.is_null());
        let mut messages: Vec<_> = found.into_iter().map(Message::read).collect();
        if messages.is_empty() && (!role.is_null() || !root.get("content").is_null()) {
            messages.push(Message::of_members(said_members(root)));
        }
        for message in messages.iter_mut().filter(|message| message.role != "tool") {
            message.role = "assistant".into();
        }
        messages
    }

    /// The provider's id for it.
    pub fn id(&self) -> Option<String> {
        let [id, camel] = self.root().pick(["id", "responseId"]);
        let message = self.langchain_message();
        let id = id.or(camel).or(message.get("response_metadata").get("id")).or(message.get("id"));
        id.string().filter(|id| !id.is_empty())
    }

    /// The id of the response that it says it goes on from.
    pub fn previous_id(&self) -> Option<String> {
        let [response, interaction] =
            self.root().pick(["previous_response_id", "previous_interaction_id"]);
        response.or(interaction).string()
    }

    /// Whether it says that it belongs to a conversation which the provider holds.
    pub fn has_conversation(&self) -> bool {
        !self.root().get("conversation").is_empty()
    }

    /// The model that wrote it.
    pub fn model(&self) -> Option<String> {
        let [model, version] = self.root().pick(["model", "modelVersion"]);
        model
            .or(version)
            .or(self.langchain_message().get("response_metadata").get("model_name"))
            .string()
    }

    /// Its tokens.
    pub fn usage(&self) -> Usage {
        let root = self.root();
        let [metadata, camel, usage, done] =
            root.pick(["usage_metadata", "usageMetadata", "usage", "done"]);
        // Ollama's counts stand in the response itself, and Cohere's one level down.
        if done.is_true() {
            return Usage::read(root);
        }
        let usage = metadata.or(camel).or(usage.get("tokens")).or(usage);
        Usage::read(usage.or(self.langchain_message().get("usage_metadata")))
    }

    /// Why the model stopped, in the provider's word.
    pub fn finish_reason(&self) -> Option<String> {
        let root = self.root();
        let [choices, candidates, generations, incomplete, feedback, status] = root.pick([
            "choices",
            "candidates",
            "generations",
            "incomplete_details",
            "promptFeedback",
            "status",
        ]);
        let generation = generations.first().first();
        let places = [
            choices.or(candidates).or(root.get("messages")).first(),
            root,
            self.langchain_message().get("response_metadata"),
            generation.get("generation_info").or(generation.get("generationInfo")),
        ];
        let keys = ["finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason"];
        let reason = places.iter().flat_map(|place| place.pick(keys)).find(|word| !word.is_null());
        let reason = reason.unwrap_or_default();
        let reason = reason.get("raw").or(reason.get("unified")).or(reason);
        reason.or(incomplete.get("reason")).or(feedback.get("blockReason")).or(status).string()
    }

    /// The provider's error, or else that a stream ended early.
    pub fn error(&self) -> Option<String> {
        let error = self.root().get("error");
        if !error.is_empty() && error.bytes() != b"false" {
            let message = error.get("message").or(error.get("error").get("message"));
            return Some(message.or(error).text());
        }
        self.is_cut_short().then(|| "the stream ends before the answer does".into())
    }

    /// Whether it is a stream whose last event came.
    pub fn is_whole_stream(&self) -> bool {
        self.has_ended == Some(true)
    }

    /// Whether it is a stream that stops before its last event.
    pub fn is_cut_short(&self) -> bool {
        self.has_ended == Some(false)
    }

    fn root(&self) -> Json<'_> {
        Json::new(&self.body)
    }

    fn langchain_message(&self) -> Json<'_> {
        let message = self.root().get("generations").first().first().get("message");
        message.get("kwargs").or(message)
    }
}

fn has_shape(value: Json) -> bool {
    let keys: Vec<_> = value.members().map(|(key, _)| key).collect();
    SHAPES.iter().any(|shape| shape.iter().all(|name| keys.iter().any(|key| key.is(name))))
}

/// A response that is itself a message, less the members that are about the response.
fn said_members(root: Json<'_>) -> Members<'_> {
    let mut members = Members::new(root, Path::default());
    for key in [
        "role",
        "type",
        "model",
        "usage",
        "usage_metadata",
        "response_metadata",
        "stop_reason",
        "finishReason",
        "finish_reason",
        "providerMetadata",
        "error",
    ] {
        members.take(&[key]);
    }
    members
}
