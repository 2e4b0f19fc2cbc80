//! Messages and tools in OpenAI's chat shape. What has no place there is kept under `unmapped`.
//!
//! ```
//! let body = br#"{"messages":[{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":"4"}]}]}"#;
//! let prompt = bodycut_prompt::Parser::default().prompt(body.into(), None).unwrap();
//! let chat = serde_json::to_string(&bodycut_prompt::chat::Reader::default().messages(&prompt)).unwrap();
//! assert_eq!(chat, r#"[{"role":"tool","content":"4","tool_call_id":"a"}]"#);
//! ```

use std::rc::Rc;

use foldhash::HashMap;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use twox_hash::XxHash3_128;

use crate::json::quoted;
use crate::request::{Identity, Role};
use crate::{Block, Json, Message, Prompt, Response, Setting};

/// One message.
#[derive(Debug, Default, Serialize)]
pub struct ChatMessage {
    role: String,
    #[serde(serialize_with = "content")]
    content: Vec<Part>,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
    #[serde(skip_serializing_if = "String::is_empty")]
    tool_call_id: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unmapped: Vec<Value>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    Text { text: String },
    ImageUrl { image_url: Value },
}

fn content<S: serde::Serializer>(parts: &[Part], serializer: S) -> Result<S::Ok, S::Error> {
    match parts {
        [] => serializer.serialize_none(),
        [Part::Text { text }] => serializer.serialize_str(text),
        _ => parts.serialize(serializer),
    }
}

/// A request's messages, as a JSON list.
#[derive(Debug)]
pub struct Messages(Vec<Rc<[Box<RawValue>]>>);

impl Serialize for Messages {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().flat_map(|run| run.iter()))
    }
}

/// Reads one request after another, and does not convert again what the last one had.
#[derive(Default)]
pub struct Reader {
    /// Runs of messages, by the hashes of their bytes.
    last: HashMap<u128, Rc<[Box<RawValue>]>>,
}

impl Reader {
    /// A request's messages.
    pub fn messages(&mut self, prompt: &Prompt) -> Messages {
        let before = std::mem::take(&mut self.last);
        let indexes: Vec<_> = (0..prompt.len()).collect();
        let mut runs = Vec::new();
        // Only the assistant's message can join the one before it, so other runs convert alone.
        let is_assistants = |&index: &usize| prompt.outline.identity(index).role == Role::Assistant;
        for run in indexes.chunk_by(|one, next| is_assistants(one) && is_assistants(next)) {
            let written: Vec<_> = run.iter().map(|&at| (at, prompt.message_bytes(at))).collect();
            let hash = written.iter().fold(0, |hash: u128, (index, bytes)| {
                // The same bytes read otherwise as a system prompt, or once they are cleared.
                let Identity { role, clears, .. } = prompt.outline.identity(*index);
                let seed = hash as u64 ^ (role as u64) << 1 ^ u64::from(clears);
                XxHash3_128::oneshot_with_seed(seed, bytes)
            });
            let converted = before.get(&hash).cloned().unwrap_or_else(|| {
                let read = written.iter().map(|(index, bytes)| prompt.read_message(*index, bytes));
                let write = |message| to_raw_value(&message).expect("a message is JSON");
                convert(read).into_iter().map(write).collect()
            });
            self.last.insert(hash, converted.clone());
            runs.push(converted);
        }
        Messages(runs)
    }
}

/// What a response says: one message, unless it has several choices.
pub fn answers(response: &Response) -> Vec<ChatMessage> {
    convert(response.messages())
}

fn convert(messages: impl IntoIterator<Item = Message>) -> Vec<ChatMessage> {
    let mut chat = Vec::<ChatMessage>::new();
    for Message { role, blocks, .. } in messages {
        let has_text = blocks.iter().any(|block| block.kind == "text");
        // The Responses API has an answer's reasoning, text and calls as items of their own.
        let mut is_open = chat.last().is_some_and(|last| {
            last.role == "assistant"
                && role == "assistant"
                && (last.content.is_empty() || !has_text)
        });
        if blocks.is_empty() && !is_open {
            chat.push(ChatMessage { role: role.clone(), ..ChatMessage::default() });
        }
        for block in blocks {
            // Each result is a message of its own.
            let (role, call_id) = match block.is_result() {
                true => ("tool", &*block.call_id),
                false => (&*role, ""),
            };
            let goes_on = chat.last().is_some_and(|last| {
                let is_same = last.role == role && last.tool_call_id == call_id;
                // Results with no ids differ only in their places.
                let is_next = call_id.is_empty() && block.is_result() && !block.name.is_empty();
                is_open && (is_same && !is_next || role == "tool" && !block.is_result())
            });
            if !goes_on {
                let tool_call_id = call_id.into();
                chat.push(ChatMessage {
                    role: role.into(),
                    tool_call_id,
                    ..ChatMessage::default()
                });
            }
            is_open = true;
            chat.last_mut().expect("one was pushed").add(block);
        }
    }
    chat
}

impl ChatMessage {
    fn add(&mut self, block: Block) {
        match &*block.kind {
            "text" => self.content.push(Part::Text { text: block.text }),
            "tool_result" | "tool_error" => {
                self.is_error |= block.kind == "tool_error";
                self.name = block.name;
                self.content.push(Part::Text { text: block.text });
            }
            "tool_call" => {
                let function = json!({"name": block.name, "arguments": block.text});
                let id = Some(block.call_id).filter(|id| !id.is_empty());
                self.tool_calls.push(json!({"id": id, "type": "function", "function": function}));
            }
            "name" if self.name.is_empty() => self.name = block.text,
            "refusal" if self.refusal.is_none() => self.refusal = Some(block.text),
            _ => match block.media().filter(|media| media.is_image()) {
                Some(image) => self.content.push(Part::ImageUrl { image_url: json!({"url": image.url}) }),
                None => self.unmapped.push(json!({
                    "type": block.kind, "name": block.name, "call_id": block.call_id, "text": block.text,
                })),
            },
        }
    }
}

/// A tool as a `function`. One that is none, such as a provider's own search, is all `unmapped`.
pub fn tool(tool: &Setting) -> Box<RawValue> {
    const SCHEMAS: [&str; 5] = [
        "parameters",
        "input_schema",
        "inputSchema",
        "parametersJsonSchema",
        "parameters_json_schema",
    ];
    let outer = Json::new(tool.json.as_bytes());
    let nest = ["function", "toolSpec"].into_iter().find(|key| outer.get(key).is_object());
    let inner = nest.map_or(outer, |key| outer.get(key));
    let kind = outer.get("type");
    let is_function = inner.get("name").is_string()
        && (kind.is_null() || kind.is("function") || !inner.get("input_schema").is_null());
    if !is_function {
        return raw(format!(r#"{{"unmapped":{}}}"#, value(&tool.json)));
    }

    let mut function = Vec::new();
    let mut unmapped = Vec::new();
    let beside = outer.members().filter(|(key, _)| nest.is_some_and(|nest| !key.is(nest)));
    for (key, member) in inner.members().chain(beside) {
        let key = key.text();
        let written = |key: &str, member: Json| {
            format!("{}:{}", quoted(key), value(&crate::escaped(member.bytes())))
        };
        match &*key {
            "type" if member.is("function") => {}
            "name" | "description" | "strict" => function.push(written(&key, member)),
            // Bedrock wraps its schema.
            "inputSchema" => function.push(written("parameters", member.get("json").or(member))),
            _ if SCHEMAS.contains(&&*key) => function.push(written("parameters", member)),
            _ => unmapped.push(written(&key, member)),
        }
    }
    let mut json = format!(r#"{{"type":"function","function":{{{}}}"#, function.join(","));
    if !unmapped.is_empty() {
        json += &format!(r#","unmapped":{{{}}}"#, unmapped.join(","));
    }
    raw(json + "}")
}

/// JSON with its numbers and its order of keys as they were. What any parser might refuse, such as
/// `NaN` or a lone surrogate, becomes a string.
pub fn value(json: &str) -> Box<RawValue> {
    raw(if serde_json::from_str::<Value>(json).is_ok() { json.into() } else { quoted(json) })
}

fn raw(json: String) -> Box<RawValue> {
    RawValue::from_string(json).expect("it is made of valid parts")
}
