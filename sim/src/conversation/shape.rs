//! Spelling a conversation in each provider's JSON.

use std::cell::OnceCell;
use std::fmt::Write as _;

use bodycut_reference::json::{self, Spelling};

use super::{Habit, Settings, Shape};

const TOOL: &str = "service_health";
const ARGUMENTS: &str = r#"{"service":"checkout"}"#;
const MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    System,
    Human,
    Ai,
    Tool,
}

impl Role {
    pub fn langchain_type(self) -> &'static str {
        ["system", "human", "ai", "tool"][self as usize]
    }

    fn langchain_class(self) -> &'static str {
        ["SystemMessage", "HumanMessage", "AIMessage", "ToolMessage"][self as usize]
    }

    fn openai(self) -> &'static str {
        ["system", "user", "assistant", "tool"][self as usize]
    }
}

pub struct Message {
    pub role: Role,
    pub text: String,
    /// The id of the tool call that it makes or answers.
    pub tool_call: Option<String>,
    /// In base64.
    pub image: Option<String>,
    id: String,
    /// A message is sent hundreds of times and spelled once.
    spelled: OnceCell<String>,
}

impl Message {
    pub fn new(role: Role, id: String, text: String) -> Self {
        Self { role, text, tool_call: None, image: None, id, spelled: OnceCell::new() }
    }

    /// What it counts towards the window.
    pub fn size(&self) -> usize {
        self.text.len() + 120
    }

    pub fn replace_text(&mut self, text: &str) {
        (self.text, self.spelled) = (text.into(), OnceCell::new());
    }
}

pub struct Request<'a> {
    /// The value of the field that changes on each call.
    pub nonce: Option<String>,
    pub system: Option<&'a Message>,
    /// From [`Speller::tools`].
    pub tools: &'a str,
    pub history: &'a [Message],
}

#[derive(Clone, Copy)]
pub struct Speller {
    shape: Shape,
    is_spaced: bool,
    marks_cache: bool,
}

impl Speller {
    pub fn new(settings: &Settings) -> Self {
        let (is_spaced, marks_cache) =
            (settings.has(Habit::Spaced), settings.has(Habit::CacheMarker));
        Self { shape: settings.shape, is_spaced, marks_cache }
    }

    /// The `tools` member with its leading comma, or nothing if there are none.
    pub fn tools(&self, descriptions: &[String]) -> String {
        let schema = r#"{"type":"object","properties":{"service":{"type":"string"}},"required":["service"]}"#;
        let tools = descriptions.iter().enumerate().map(|(index, description)| {
            let name = if index == 0 { TOOL.into() } else { format!("inspect_{index}") };
            let head = format!(r#""name":"{name}","description":{}"#, quote(description));
            match self.shape {
                Shape::LangChain | Shape::OpenAi => {
                    format!(r#"{{"type":"function","function":{{{head},"parameters":{schema}}}}}"#)
                }
                Shape::Responses => {
                    format!(r#"{{"type":"function",{head},"parameters":{schema}}}"#)
                }
                Shape::Anthropic => format!(r#"{{{head},"input_schema":{schema}}}"#),
                Shape::Gemini => format!(r#"{{{head},"parameters":{schema}}}"#),
            }
        });
        let list = tools.collect::<Vec<_>>().join(",");
        self.style(match self.shape {
            _ if list.is_empty() => list,
            Shape::Gemini => format!(r#","tools":[{{"functionDeclarations":[{list}]}}]"#),
            _ => format!(r#","tools":[{list}]"#),
        })
    }

    pub fn request(&self, request: &Request) -> Vec<u8> {
        let Request { nonce, system, tools, history } = request;
        let member = |key: &str, value: Option<String>| {
            value.map_or_else(String::new, |v| format!(r#""{key}":{v},"#))
        };
        let metadata =
            |key| member(key, nonce.as_ref().map(|id| format!(r#"{{"request_id":"{id}"}}"#)));
        let system_text =
            |wrap: fn(String) -> String| system.map(|system| wrap(quote(&system.text)));
        // LangChain's middleware rebuilds the system message, which gives it a new id.
        let system_id =
            nonce.as_deref().filter(|_| self.shape == Shape::LangChain).unwrap_or_default();
        let listed_system =
            system.map_or_else(String::new, |system| self.message(system, system_id, false) + ",");
        let (open, close) = match self.shape {
            Shape::LangChain => (format!(r#"{{"messages":[[{listed_system}"#), "]]"),
            Shape::OpenAi => (
                format!(r#"{{"model":"sim-1",{}"messages":[{listed_system}"#, metadata("metadata")),
                "]",
            ),
            Shape::Responses => {
                let system = member("instructions", system_text(|text| text));
                (format!(r#"{{"model":"sim-1",{}{system}"input":["#, metadata("metadata")), "]")
            }
            Shape::Anthropic => {
                let system = member(
                    "system",
                    system_text(|text| format!(r#"[{{"type":"text","text":{text}}}]"#)),
                );
                (
                    format!(
                        r#"{{"model":"sim-1","max_tokens":4096,{}{system}"messages":["#,
                        metadata("metadata")
                    ),
                    "]",
                )
            }
            Shape::Gemini => {
                let system = member(
                    "systemInstruction",
                    system_text(|text| format!(r#"{{"parts":[{{"text":{text}}}]}}"#)),
                );
                (format!(r#"{{{}{system}"contents":["#, metadata("labels")), "]")
            }
        };

        let (open, comma) = (self.style(open), self.style(",".into()));
        let marked = history.last().filter(|_| self.marks_cache);
        let marked = marked.map(|last| self.style(self.message(last, &last.id, true)));
        let unmarked = history[..history.len() - usize::from(marked.is_some())].iter();
        let spelled =
            unmarked.map(|m| m.spelled.get_or_init(|| self.style(self.message(m, &m.id, false))));
        let mut parts = vec![&*open];
        parts.extend(spelled.chain(&marked).flat_map(|message| [&**message, &*comma]));
        parts.pop();
        parts.extend([close, tools, "}"]);
        parts.concat().into_bytes()
    }

    pub fn response(&self, answer: &Message, request_len: usize) -> Vec<u8> {
        let (id, message) = (&answer.id, self.message(answer, &answer.id, false));
        let (read, written) = (request_len / 4, answer.text.len() / 4);
        let usage = format!(r#""usage":{{"input_tokens":{read},"output_tokens":{written}}}"#);
        let response = match self.shape {
            Shape::LangChain => format!(
                r#"{{"generations":[[{{"text":{},"message":{message}}}]],"llm_output":{{{usage}}}}}"#,
                quote(&answer.text)
            ),
            Shape::OpenAi => format!(
                r#"{{"id":"{id}","choices":[{{"index":0,"message":{message}}}],"usage":{{"prompt_tokens":{read},"completion_tokens":{written}}}}}"#
            ),
            Shape::Responses => {
                format!(r#"{{"id":"{id}","object":"response","output":[{message}],{usage}}}"#)
            }
            Shape::Anthropic => {
                format!(r#"{{"id":"{id}","type":"message",{usage},{}"#, &message[1..])
            }
            Shape::Gemini => format!(
                r#"{{"candidates":[{{"content":{message}}}],"usageMetadata":{{"promptTokenCount":{read},"candidatesTokenCount":{written}}}}}"#
            ),
        };
        self.style(response).into_bytes()
    }

    fn message(&self, message: &Message, id: &str, is_marked: bool) -> String {
        let marker = if is_marked { MARKER } else { "" };
        match self.shape {
            Shape::LangChain => langchain(message, id, marker),
            Shape::OpenAi => openai(message, marker),
            Shape::Anthropic => anthropic(message, marker),
            // These two APIs have no marker.
            Shape::Responses => responses(message),
            Shape::Gemini => gemini(message),
        }
    }

    /// Respells compact JSON, or a run of its tokens, as Python does if that is the habit.
    fn style(&self, compact: String) -> String {
        if !self.is_spaced {
            return compact;
        }
        let mut spaced = String::new();
        for token in json::tokens(compact.as_bytes()).map(|range| &compact[range]) {
            for unit in token.encode_utf16() {
                match u8::try_from(unit) {
                    Ok(byte @ ..0x80) => spaced.push(byte.into()),
                    _ => write!(spaced, "\\u{unit:04x}").expect("a String takes all text"),
                }
            }
            if matches!(token, "," | ":") {
                spaced.push(' ');
            }
        }
        spaced
    }
}

fn quote(text: &str) -> String {
    Spelling::Guarded.quote(text)
}

fn image_url(image: &str) -> String {
    format!(r#""data:image/png;base64,{image}""#)
}

/// A string, or a list of blocks where there is an image or a marker to carry.
fn openai_content(message: &Message, marker: &str) -> String {
    let text = quote(&message.text);
    let image = message.image.as_deref().map(image_url);
    let image = image.map(|url| format!(r#",{{"type":"image_url","image_url":{{"url":{url}}}}}"#));
    match (image, marker) {
        (None, "") => text,
        (image, _) => {
            format!(r#"[{{"type":"text","text":{text}{marker}}}{}]"#, image.unwrap_or_default())
        }
    }
}

fn langchain(message: &Message, id: &str, marker: &str) -> String {
    let id = if id.is_empty() { String::new() } else { format!(r#","id":"{id}""#) };
    let tool = match (&message.tool_call, message.role) {
        (None, _) => String::new(),
        (Some(call), Role::Tool) => format!(r#","tool_call_id":"{call}""#),
        (Some(call), _) => format!(
            r#","tool_calls":[{{"args":{ARGUMENTS},"id":"{call}","name":"{TOOL}","type":"tool_call"}}]"#
        ),
    };
    format!(
        r#"{{"id":["langchain","schema","messages","{}"],"kwargs":{{"content":{}{id}{tool},"type":"{}"}},"lc":1,"type":"constructor"}}"#,
        message.role.langchain_class(),
        openai_content(message, marker),
        message.role.langchain_type(),
    )
}

fn openai(message: &Message, marker: &str) -> String {
    let tool = match (&message.tool_call, message.role) {
        (None, _) => String::new(),
        (Some(call), Role::Tool) => format!(r#","tool_call_id":"{call}""#),
        (Some(call), _) => format!(
            r#","tool_calls":[{{"id":"{call}","type":"function","function":{{"name":"{TOOL}","arguments":{}}}}}]"#,
            quote(ARGUMENTS)
        ),
    };
    format!(
        r#"{{"role":"{}","content":{}{tool}}}"#,
        message.role.openai(),
        openai_content(message, marker)
    )
}

/// A message that calls a tool is two items in this API.
fn responses(message: &Message) -> String {
    let (role, text) = (message.role.openai(), quote(&message.text));
    let kind = if message.role == Role::Ai { "output_text" } else { "input_text" };
    let image = message.image.as_deref().map(image_url);
    let image = image
        .map_or_else(String::new, |url| format!(r#",{{"type":"input_image","image_url":{url}}}"#));
    let item = format!(
        r#"{{"type":"message","role":"{role}","content":[{{"type":"{kind}","text":{text}}}{image}]}}"#
    );
    match (&message.tool_call, message.role) {
        (None, _) => item,
        (Some(call), Role::Tool) => {
            format!(r#"{{"type":"function_call_output","call_id":"{call}","output":{text}}}"#)
        }
        (Some(call), _) => format!(
            r#"{item},{{"type":"function_call","call_id":"{call}","name":"{TOOL}","arguments":{}}}"#,
            quote(ARGUMENTS)
        ),
    }
}

fn anthropic(message: &Message, marker: &str) -> String {
    let text = quote(&message.text);
    let block = format!(r#"{{"type":"text","text":{text}{marker}}}"#);
    let content = match (&message.tool_call, message.role, &message.image) {
        (Some(call), Role::Tool, _) => {
            format!(r#"[{{"type":"tool_result","tool_use_id":"{call}","content":{text}{marker}}}]"#)
        }
        (Some(call), ..) => {
            format!(
                r#"[{block},{{"type":"tool_use","id":"{call}","name":"{TOOL}","input":{ARGUMENTS}}}]"#
            )
        }
        (None, _, Some(image)) => format!(
            r#"[{block},{{"type":"image","source":{{"type":"base64","media_type":"image/png","data":"{image}"}}}}]"#
        ),
        (None, Role::Human, None) if marker.is_empty() => text,
        (None, ..) => format!("[{block}]"),
    };
    let role = if message.role == Role::Ai { "assistant" } else { "user" };
    format!(r#"{{"role":"{role}","content":{content}}}"#)
}

fn gemini(message: &Message) -> String {
    let text = quote(&message.text);
    let parts = match (&message.tool_call, message.role, &message.image) {
        (Some(_), Role::Tool, _) => {
            format!(r#"{{"functionResponse":{{"name":"{TOOL}","response":{{"output":{text}}}}}}}"#)
        }
        (Some(_), ..) => format!(
            r#"{{"text":{text}}},{{"functionCall":{{"name":"{TOOL}","args":{ARGUMENTS}}}}}"#
        ),
        (None, _, Some(image)) => {
            format!(
                r#"{{"text":{text}}},{{"inlineData":{{"mimeType":"image/png","data":"{image}"}}}}"#
            )
        }
        (None, _, None) => format!(r#"{{"text":{text}}}"#),
    };
    let role = if message.role == Role::Ai { "model" } else { "user" };
    format!(r#"{{"role":"{role}","parts":[{parts}]}}"#)
}
