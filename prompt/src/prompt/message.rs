//! One message as a model reads it. Ids, metadata, key order and cache markers are left behind.

use serde::Serialize;

use crate::Json;

/// Tool results hold blocks, but no real one nests deeper than this.
const MAX_NESTING: usize = 4;

/// A message in any provider's shape.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Message {
    /// `system`, `user`, `assistant`, `tool`, another word, or empty if it has no role.
    pub role: String,
    /// What it says.
    pub blocks: Vec<Block>,
    /// Whether the framework marked it as a summary of earlier messages.
    #[serde(skip)]
    pub is_marked_summary: bool,
}

/// One piece of a message's content.
#[derive(Clone, Debug, Serialize)]
pub struct Block {
    /// `text`, `tool_call`, `tool_result`, `tool_error`, `thinking`, or the provider's own word.
    pub kind: String,
    /// The tool that is called.
    pub name: String,
    /// The text, or else canonical JSON.
    pub text: String,
    /// Where it is within the message, such as `.content[0].text`.
    #[serde(skip)]
    pub path: String,
}

impl Block {
    /// Whether a model reads the two alike.
    pub fn reads_like(&self, other: &Self) -> bool {
        (&self.kind, &self.name, &self.text) == (&other.kind, &other.name, &other.text)
    }
}

impl Message {
    /// Reads an element of a list of messages.
    pub fn read(json: Json) -> Self {
        let mut message = Self::default();
        if !json.is_object() {
            message.role = json.string().map(|_| "user".into()).unwrap_or_default();
            message.add_content(json, "", "text", 0);
            return message;
        }
        let [class, kwargs] = json.pick(["id", "kwargs"]);
        let (fields, base) = if kwargs.is_object() { (kwargs, ".kwargs") } else { (json, "") };
        let [role, kind, content, parts, tool_calls, function_call, additional] = fields.pick([
            "role",
            "type",
            "content",
            "parts",
            "tool_calls",
            "function_call",
            "additional_kwargs",
        ]);
        let named = role.or(class.elements().last().unwrap_or_default()).or(kind).text();
        message.role = match named
            .trim_end_matches("Chunk")
            .trim_end_matches("Message")
            .to_lowercase()
            .as_str()
        {
            "system" | "developer" => "system".into(),
            "human" | "user" => "user".into(),
            "ai" | "model" | "assistant" | "reasoning" => "assistant".into(),
            item if item.ends_with("_call") => "assistant".into(),
            item if item.ends_with("_output") || matches!(item, "tool" | "function") => {
                "tool".into()
            }
            // Gemini's user turns may leave the role out.
            "" if parts.is_array() => "user".into(),
            _ if role.is_null() && kwargs.is_null() => String::new(),
            other => other.into(),
        };
        message.is_marked_summary = additional.get("lc_source").is("summarization");

        let text_kind = if message.role == "tool" { "tool_result" } else { "text" };
        if !parts.is_null() {
            message.add_content(parts, ".parts", text_kind, 0);
        } else if content.is_null() && role.is_null() && kwargs.is_null() && tool_calls.is_null() {
            // An item of the Responses API is a block by itself.
            message.add_block(json, "", text_kind, 0);
        } else {
            message.add_content(content, &format!("{base}.content"), text_kind, 0);
        }
        // LangChain has a provider's tool calls twice: as blocks, and here.
        if !tool_calls.first().is_null() {
            message.blocks.retain(|block| block.kind != "tool_call");
        }
        for (index, call) in tool_calls.elements().enumerate() {
            message.add_call(call.get("function").or(call), format!("{base}.tool_calls[{index}]"));
        }
        if function_call.is_object() {
            message.add_call(function_call, ".function_call".into());
        }
        message
    }

    /// Reads a system prompt that has a member of its own.
    pub fn system(json: Json) -> Self {
        let mut message = Self { role: "system".into(), ..Self::default() };
        let (content, path) =
            if json.is_object() { (json.get("parts").or(json), ".parts") } else { (json, "") };
        message.add_content(content, path, "text", 0);
        message
    }

    /// All of its blocks' text, a block to a line.
    pub fn text(&self) -> String {
        self.blocks.iter().map(|block| &*block.text).collect::<Vec<_>>().join("\n")
    }

    fn add_content(&mut self, content: Json, path: &str, text_kind: &str, depth: usize) {
        if content.is_array() && depth < MAX_NESTING {
            for (index, block) in content.elements().enumerate() {
                self.add_block(block, &format!("{path}[{index}]"), text_kind, depth);
            }
        } else {
            self.add_text(text_kind, content, path.into());
        }
    }

    fn add_block(&mut self, block: Json, path: &str, text_kind: &str, depth: usize) {
        let [
            kind,
            text,
            thinking,
            content,
            output,
            call,
            bedrock_call,
            result,
            bedrock_result,
            is_error,
        ] = block.pick([
            "type",
            "text",
            "thinking",
            "content",
            "output",
            "functionCall",
            "toolUse",
            "functionResponse",
            "toolResult",
            "is_error",
        ]);
        let (kind, call) = (kind.text(), call.or(bedrock_call));
        match &*kind {
            _ if !block.is_object() => self.add_text(text_kind, block, path.into()),
            "tool_use" | "tool_call" | "function_call" => self.add_call(block, path.into()),
            _ if call.is_object() => self.add_call(call, path.into()),
            "tool_result" => {
                let kind = if is_error.bytes() == b"true" { "tool_error" } else { "tool_result" };
                self.add_content(content, &format!("{path}.content"), kind, depth + 1);
            }
            "function_call_output" => {
                self.add_content(output, &format!("{path}.output"), "tool_result", depth + 1)
            }
            _ if result.is_object() => self.add_text(
                "tool_result",
                result.get("response"),
                format!("{path}.functionResponse.response"),
            ),
            _ if bedrock_result.is_object() => {
                self.add_content(
                    bedrock_result.get("content"),
                    &format!("{path}.toolResult.content"),
                    "tool_result",
                    depth + 1,
                );
            }
            "thinking" => self.add_text("thinking", thinking, format!("{path}.thinking")),
            _ if !text.is_null() => self.add_text(text_kind, text, format!("{path}.text")),
            _ => {
                let mut members = block.sorted_members();
                members.retain(|(key, value)| {
                    !value.is_null()
                        && !matches!(
                            &**key,
                            "type" | "id" | "call_id" | "index" | "status" | "cachePoint"
                        )
                });
                let Some((first_key, _)) = members.first() else { return };
                let kind = if kind.is_empty() { first_key.clone() } else { kind };
                let text = members
                    .iter()
                    .map(|(key, value)| format!("{key}: {}", value.canonical()))
                    .collect::<Vec<_>>()
                    .join("\n");
                self.blocks.push(Block { kind, name: String::new(), text, path: path.into() });
            }
        }
    }

    fn add_text(&mut self, kind: &str, value: Json, path: String) {
        let text = value.string().unwrap_or_else(|| value.canonical());
        if !value.is_null() && !text.is_empty() {
            self.blocks.push(Block { kind: kind.into(), name: String::new(), text, path });
        }
    }

    fn add_call(&mut self, call: Json, path: String) {
        let [name, arguments, args, input] = call.pick(["name", "arguments", "args", "input"]);
        let arguments = arguments.or(args).or(input);
        // OpenAI has the arguments' JSON inside a string.
        let text = match arguments.string() {
            Some(text) if Json::new(text.as_bytes()).is_whole() => {
                Json::new(text.as_bytes()).canonical()
            }
            text => text.unwrap_or_else(|| arguments.canonical()),
        };
        self.blocks.push(Block { kind: "tool_call".into(), name: name.text(), text, path });
    }
}
