//! Which attributes say what, in each convention. The content's are in [`content`](super::content).

use bodycut_prompt::{Json, Usage};

use super::item::{Item, Value};
use super::tree;

const CONVERSATION: [&str; 12] = [
    "gen_ai.conversation.id",
    "session.id",
    "langsmith.metadata.thread_id",
    "langsmith.metadata.session_id",
    "langsmith.metadata.conversation_id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
    "traceloop.association.properties.conversation_id",
    "ai.telemetry.metadata.sessionId",
    "ai.telemetry.metadata.session_id",
    "ai.telemetry.metadata.threadId",
    "ai.telemetry.metadata.conversationId",
];
/// The first of these that a span has says what kind it is.
const KIND: [&str; 5] = [
    "langsmith.span.kind",
    "openinference.span.kind",
    "ai.operationId",
    "gen_ai.operation.name",
    "llm.request.type",
];
const MODEL: [&str; 5] =
    ["gen_ai.request.model", "ai.model.id", "llm.model_name", "gen_ai.response.model", "model"];
pub const RESPONSE_ID: [&str; 3] = ["gen_ai.response.id", "ai.response.id", "message.id"];
pub const TOOL_NAME: [&str; 3] = ["gen_ai.tool.name", "ai.toolCall.name", "tool.name"];
const INPUT_TOKENS: [&str; 5] = [
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "ai.usage.inputTokens",
    "ai.usage.promptTokens",
];
const OUTPUT_TOKENS: [&str; 5] = [
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "ai.usage.outputTokens",
    "ai.usage.completionTokens",
];
const CACHED_TOKENS: [&str; 6] = [
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.cachedInputTokens",
    "ai.usage.inputTokenDetails.cacheReadTokens",
];
/// Claude Code's counts, whose input is without the cached ones.
const CLAUDE_TOKENS: [&str; 4] =
    ["input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens"];
const OTHER_FACTS: [&str; 8] = [
    "event.name",
    "request_id",
    "request_body_id",
    "body_length",
    "status_code",
    "error.type",
    "langsmith.metadata.usage_metadata",
    "langsmith.metadata.lc_source",
];

/// Whether an attribute describes a call, and holds none of its content.
pub fn is_fact(key: &str) -> bool {
    let lists: [&[&str]; 10] = [
        &CONVERSATION,
        &KIND,
        &MODEL,
        &RESPONSE_ID,
        &TOOL_NAME,
        &INPUT_TOKENS,
        &OUTPUT_TOKENS,
        &CACHED_TOKENS,
        &CLAUDE_TOKENS,
        &OTHER_FACTS,
    ];
    lists.iter().any(|keys| keys.contains(&key))
}

/// The name that an attribute has among a request's parameters, if it is one.
pub fn parameter_name(key: &str) -> Option<&str> {
    match key {
        "gen_ai.tool.definitions" | "ai.prompt.tools" => Some("tools"),
        "ai.prompt.toolChoice" => Some("tool_choice"),
        "gen_ai.output.type" => Some("response_format"),
        "anthropic.thinking.type" => Some("thinking"),
        _ => ["gen_ai.request.", "llm.request."].iter().find_map(|start| key.strip_prefix(start)),
    }
}

impl Item {
    pub fn conversation(&self) -> Option<String> {
        self.word(&CONVERSATION)
    }

    pub fn is_model_call(&self) -> bool {
        let kind = self.word(&KIND).unwrap_or_default().to_ascii_lowercase();
        matches!(&*kind, "llm" | "chat" | "completion" | "text_completion" | "generate_content")
            || kind.ends_with(".dogenerate")
            || kind.ends_with(".dostream")
    }

    pub fn is_tool(&self) -> bool {
        let kind = self.word(&KIND).unwrap_or_default().to_ascii_lowercase();
        matches!(&*kind, "tool" | "execute_tool" | "ai.toolcall")
    }

    pub fn model(&self) -> Option<String> {
        self.word(&MODEL)
    }

    pub fn usage(&self) -> Usage {
        let [own, read, written, output] = CLAUDE_TOKENS.map(|key| self.number(&[key]));
        let claude = Usage {
            input_tokens: own.map(|own| {
                own.saturating_add(read.unwrap_or(0)).saturating_add(written.unwrap_or(0))
            }),
            output_tokens: output,
            cached_tokens: read,
        };
        let langsmith = self.get("langsmith.metadata.usage_metadata");
        let input_tokens = self.number(&INPUT_TOKENS);
        let is_pydantic = self.head.scope == "pydantic-ai";
        let usage = Usage {
            input_tokens,
            output_tokens: self.number(&OUTPUT_TOKENS),
            // pydantic-ai leaves out a count that is zero.
            cached_tokens: self
                .number(&CACHED_TOKENS)
                .or((is_pydantic && input_tokens.is_some()).then_some(0)),
        };
        usage.or(langsmith.map(|json| Usage::read(Json::new(json))).unwrap_or_default()).or(claude)
    }

    /// Its tools and parameters, as a JSON object. Tools that were cut are left out.
    pub fn parameters(&self) -> Vec<u8> {
        let mut members = Vec::new();
        for (key, value) in &self.attributes {
            let Some(name) = parameter_name(key) else { continue };
            let json = Json::new(value);
            if name.starts_with("functions.") || name == "tools" && !json.is_valid() {
                continue;
            } else if key == "ai.prompt.tools" {
                // Each is a string of JSON.
                let tools = json
                    .elements()
                    .map(|tool| Value::Json(tool.unquoted().unwrap_or(tool.bytes().into())));
                members.push((name, Value::list(&tools.collect::<Vec<_>>())));
            } else if json.is_valid() {
                members.push((name, Value::Json(value.to_vec())));
            } else {
                members.push((name, Value::Text(value.clone())));
            }
        }
        if let Some(functions) = tree::numbered(&self.attributes, "llm.request.functions.") {
            members.push(("tools", functions.list));
        }
        Value::object(&members).into_bytes().into()
    }
}
