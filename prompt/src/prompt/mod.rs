//! Reading any provider's request as what the model reads.
//!
//! ```
//! use bodycut_prompt::prompt::{Parser, Text};
//!
//! let plain = br#"{"messages":[{"role":"user","content":"Hi"}]}"#;
//! let marked = br#"{"messages":[{"content":[{"type":"text","text":"Hi","cache_control":{}}],"role":"user"}]}"#;
//! let mut parser = Parser::default();
//! let [plain, marked] = [&plain[..], marked].map(|body| parser.outline(Text::whole(body)).unwrap());
//! assert_eq!(plain.ids, marked.ids);
//! ```

mod answer;
mod message;
mod outline;
mod registry;
mod text;

pub use answer::{answer, is_response, wrapped_response};
pub use message::{Block, Message};
pub use outline::{Outline, Parser, Unread};
pub use registry::MessageId;
pub use text::Text;

use crate::Json;

/// A request in memory, whose messages are decoded only when they are asked for.
pub struct Prompt {
    /// Where its messages are.
    pub outline: Outline,
    /// Each tool's name and its canonical JSON.
    pub tools: Vec<(String, String)>,
    /// Every other member, with its canonical JSON, sorted by name.
    pub parameters: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Prompt {
    /// `invocation` is a traced call's `extra.invocation_params`, where LangChain has the tools.
    pub fn new(parser: &mut Parser, text: Text, invocation: Json) -> Result<Self, Unread> {
        let mut outline = parser.outline(text)?;
        let body = outline.unwrapped.take().unwrap_or_else(|| text.to_vec());
        let own = outline
            .members
            .iter()
            .map(|(key, range)| (key.clone(), Json::new(&body[range.clone()])));
        // LiteLLM's logs have the parameters one level down, and the response beside them.
        let own =
            own.flat_map(
                |(key, value)| {
                    if key == "kwargs" { value.sorted_members() } else { vec![(key, value)] }
                },
            );
        let is_parameter =
            |key: &str| !matches!(key, "cache_control" | "response" | "raw_response");
        let mut members: Vec<_> = own
            .chain(invocation.sorted_members())
            .filter(|(key, value)| !value.is_null() && is_parameter(key))
            .collect();
        members.sort_by(|a, b| a.0.cmp(&b.0));
        members.dedup_by(|a, b| a.0 == b.0);

        let tools = members
            .extract_if(.., |(key, value)| key == "tools" && value.is_array())
            .flat_map(|(_, tools)| tools.elements());
        // Gemini nests its list one level down.
        let tools = tools.flat_map(|tool| {
            match tool.get("functionDeclarations").or(tool.get("function_declarations")) {
                list if list.is_array() => list.elements().collect(),
                _ => vec![tool],
            }
        });
        let tools = tools.map(|tool| {
            (
                tool.get("name").or(tool.get("function").get("name")).or(tool.get("type")).text(),
                tool.canonical(),
            )
        });
        let tools = tools.collect();
        let parameters = members.into_iter().map(|(key, value)| (key, value.canonical())).collect();
        Ok(Self { outline, tools, parameters, body })
    }

    /// The message at `index`. A system prompt in a member of its own counts as the first.
    pub fn message(&self, index: usize) -> Message {
        self.outline.decode(index, &self.body[self.outline.range(index)])
    }
}
