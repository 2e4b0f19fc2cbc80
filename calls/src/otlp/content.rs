//! Taking a model call's request and response out of its attributes, in any convention.
//!
//! JSON that an attribute holds stays the text that it is, so that its repeats are found.

use bodycut_prompt::Json;
use bytes::Bytes;

use super::item::{BODY, Item, Value};
use super::tree::{self, is_numbered};

/// A request or a response.
#[derive(Clone, Debug)]
pub struct Piece {
    pub bytes: Bytes,
    /// Its exporter cut it, or left parts of it out.
    pub is_cut: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Content {
    pub request: Option<Piece>,
    pub response: Option<Piece>,
}

impl Piece {
    /// A cut leaves no marker, but does leave JSON unfinished.
    fn verbatim(bytes: Bytes) -> Self {
        Self { is_cut: !Json::new(&bytes).is_whole(), bytes }
    }

    /// An object of these attributes' JSON. One that was cut is kept as a string.
    fn of_members(members: Vec<(&str, Bytes)>) -> Self {
        let mut is_cut = false;
        let mut values = Vec::new();
        for (key, bytes) in members {
            let json = Json::new(&bytes);
            let is_json = json.is_array() && json.is_valid();
            is_cut |= !is_json && (json.is_array() || key == "messages");
            // With content turned off, pydantic-ai still sends each message's bare parts.
            is_cut |= [&br#"{"type":"text"}"#[..], br#"{"type": "text"}"#]
                .iter()
                .any(|bare| memchr::memmem::find(&bytes, bare).is_some());
            values
                .push((key, if is_json { Value::Json(bytes.into()) } else { Value::Text(bytes) }));
        }
        Self { bytes: Value::object(&values).into_bytes(), is_cut }
    }

    fn of_messages(list: Value, is_cut: bool) -> Self {
        Self { bytes: Value::object(&[("messages", list)]).into_bytes(), is_cut }
    }
}

impl Item {
    /// Takes out the content, if it is a model call or one of Claude Code's bodies.
    pub fn take_content(&mut self) -> Content {
        let mut content = Content::default();
        match &*self.event_name() {
            "api_request_body" => content.request = self.take_claude_body(0),
            "api_response_body" => content.response = self.take_claude_body(1),
            name if self.is_model_call() || name == DETAILS_EVENT => {
                content = Content { request: self.take_request(), response: self.take_response() };
            }
            _ => {}
        }
        if let Some(request) = &mut content.request {
            request.is_cut |=
                self.get("anthropic.content.truncated").is_some_and(|flag| flag != "false");
        }
        content
    }

    /// In file mode there is only a path, which is never opened.
    fn take_claude_body(&mut self, side: usize) -> Option<Piece> {
        let Some(body) = self.take("body") else {
            self.head.lengths.get_or_insert_default()[side] = self.number(&["body_length"]);
            return None;
        };
        let piece = Piece::verbatim(body);
        Some(Piece {
            is_cut: piece.is_cut || self.get("body_truncated").is_some_and(|flag| flag != "false"),
            ..piece
        })
    }

    fn take_request(&mut self) -> Option<Piece> {
        if let Some(messages) =
            self.take("gen_ai.input.messages").or_else(|| self.take("ai.prompt.messages"))
        {
            let system = self
                .take("gen_ai.system_instructions")
                .map(|system| ("system_instructions", system));
            return Some(Piece::of_members(
                system.into_iter().chain([("messages", messages)]).collect(),
            ));
        }
        // OpenInference can be told to hide what was sent.
        let is_hidden = self.get("input.value").is_some_and(|value| value == "__REDACTED__");
        let mut piece = self.take_whole(
            ["gen_ai.prompt", "input.value"],
            ["gen_ai.prompt.", "llm.input_messages."],
        )?;
        piece.is_cut |= is_hidden;
        Some(piece)
    }

    fn take_response(&mut self) -> Option<Piece> {
        if let Some(messages) = self.take("gen_ai.output.messages") {
            return Some(Piece::of_members(vec![("messages", messages)]));
        }
        let mut message = vec![("role", Value::Text("assistant".into()))];
        for (key, name) in [
            ("ai.response.reasoning", "reasoning"),
            ("ai.response.text", "content"),
            ("ai.response.object", "content"),
            ("ai.response.toolCalls", "tool_calls"),
            ("ai.response.finishReason", "finish_reason"),
        ] {
            match self.take(key) {
                Some(list) if name == "tool_calls" && Json::new(&list).is_valid() => {
                    message.push((name, Value::Json(list.into())));
                }
                text => message.extend(text.map(|text| (name, Value::Text(text)))),
            }
        }
        if message.len() > 1 {
            return Some(Piece::of_messages(Value::list(&[Value::object(&message)]), false));
        }
        self.take_whole(
            ["gen_ai.completion", "output.value"],
            ["gen_ai.completion.", "llm.output_messages."],
        )
    }

    /// The first of `keys` that holds JSON, or else the messages that are numbered after one of `starts`.
    fn take_whole(&mut self, keys: [&str; 2], starts: [&str; 2]) -> Option<Piece> {
        for key in keys {
            match self.get(key).map(|bytes| Json::new(bytes)) {
                Some(json) if json.is_object() => return self.take(key).map(Piece::verbatim),
                Some(json) if json.is_array() => {
                    return Some(Piece::of_members(vec![("messages", self.take(key)?)]));
                }
                _ => {}
            }
        }
        for start in starts {
            if let Some(numbered) = tree::numbered(&self.attributes, start) {
                self.attributes.retain(|(key, _)| !is_numbered(key, start));
                // Nothing says which attributes were dropped. A request's are the many.
                let may_lack =
                    self.head.dropped > 0 && (start.contains("prompt") || start.contains("input"));
                return Some(Piece::of_messages(numbered.list, !numbered.is_whole || may_lack));
            }
        }
        None
    }

    /// The message that it is, if it is one of those events that each carry one.
    pub fn as_message(&self) -> Option<Vec<u8>> {
        let name = self.event_name();
        let role = name.strip_prefix("gen_ai.")?;
        let role = if role == CHOICE { role } else { role.strip_suffix(".message")? };
        let mut members = vec![("role".to_owned(), Value::Text(role.to_owned().into()))];
        let mut add = |key: String, value| match &*key {
            "role" => {}
            "id" if role == "tool" => members.push(("tool_call_id".into(), value)),
            _ => members.push((key, value)),
        };
        match self.get(BODY).map(|body| Json::new(body)) {
            Some(body) if body.is_object() && body.is_valid() => {
                body.members()
                    .for_each(|(key, value)| add(key.text(), Value::Json(value.bytes().into())));
            }
            // A span's events have no body.
            _ => {
                for (key, value) in self.attributes.iter().filter(|(key, _)| !key.contains('.')) {
                    let json = Json::new(value);
                    let is_json = (json.is_array() || json.is_object()) && json.is_valid();
                    let key = if key == BODY { "content" } else { key };
                    add(
                        key.into(),
                        if is_json {
                            Value::Json(value.to_vec())
                        } else {
                            Value::Text(value.clone())
                        },
                    );
                }
            }
        }
        Some(Value::object(&members).into_bytes().into())
    }
}

pub const DETAILS_EVENT: &str = "gen_ai.client.inference.operation.details";
/// The role that [`Item::as_message`] gives an answer.
const CHOICE: &str = "choice";

impl Content {
    /// What a span's events, in order, come to. Until the answer has come, more of the request may.
    pub fn of_messages<'a>(messages: impl Iterator<Item = Json<'a>>, has_ended: bool) -> Self {
        let (choices, sent): (Vec<_>, Vec<_>) =
            messages.partition(|message| message.get("role").is(CHOICE));
        if choices.is_empty() && !has_ended {
            return Self::default();
        }
        // With content turned off, the events still come, and only an assistant's has anything in it.
        let is_bare =
            |message: &Json| message.get("role").is("user") && message.get("content").is_null();
        let is_cut = sent.iter().any(is_bare);
        let piece = |key, messages: &[Json]| {
            let list: Vec<_> =
                messages.iter().map(|message| Value::Json(message.bytes().into())).collect();
            let bytes = Value::object(&[(key, Value::list(&list))]).into_bytes();
            (!messages.is_empty()).then_some(Piece { bytes, is_cut })
        };
        Self { request: piece("messages", &sent), response: piece("choices", &choices) }
    }
}
