//! Reading a message in any provider's shape. Each reader takes the members that it knows, and
//! whatever is left becomes a block too.

use foldhash::HashMap;

use super::members::{Member, Members, Path};
use super::{Block, Form, Message};
use crate::Json;
use crate::ignored::Place;
use crate::json::{KeyOrder, escaped, is_ordered};

/// Tool results hold blocks, but no real one nests deeper than this.
const MAX_NESTING: usize = 4;

/// Members that name or number an item for the client's sake.
const BOOKKEEPING: [&str; 4] = ["id", "status", "index", "type"];

/// What the text within a message or a result is.
#[derive(Clone, Default)]
struct Within {
    kind: &'static str,
    name: String,
    call_id: String,
    depth: usize,
}

impl Within {
    fn kind(kind: &'static str) -> Self {
        Self { kind, ..Self::default() }
    }

    fn inner(&self, kind: &'static str) -> Self {
        Self { kind, depth: self.depth + 1, ..self.clone() }
    }
}

impl Message {
    /// Reads an element of a list of messages.
    pub(crate) fn read(json: Json) -> Self {
        Self::read_at(json, Path::default())
    }

    /// The same, with each block's path after `path`.
    pub(crate) fn read_at(json: Json, path: Path) -> Self {
        let mut message = Self::default();
        let whole = Member { value: json, path };
        if !json.is_object() {
            if json.is_string() {
                message.role = "user".into();
            }
            message.add_value(&Within::kind("text"), whole);
            return message;
        }
        let mut members = whole.members();
        let kind = members.peek("type").word();
        if members.peek("kwargs").is_object() && members.peek("id").is_array() {
            let class = members.take(&["id"]).value.elements().last().unwrap_or_default();
            let fields = members.take(&["kwargs"]).members();
            message.add_langchain(&class.text(), fields);
            members.drop_ignored(Place::LangChain);
            message.add_rest(members);
        } else if !members.peek("role").is_null() || members.peek("parts").is_array() {
            message.set_role(&members.take(&["role"]).value.word());
            members.take_if(&["type"], |kind| kind.is("message"));
            message.add_fields(members);
        } else if is_langchain_type(&kind) && members.peek("data").is_object() {
            message.add_langchain(&kind, members.take(&["data"]).members());
            members.take(&["type"]);
            message.add_rest(members);
        } else if is_langchain_type(&kind) {
            message.add_langchain(&kind, members);
        } else {
            // An item of the Responses API is a block by itself.
            message.role = role_of_item(&kind, &members).into();
            message.add_block(&Within::kind("text"), whole);
        }
        message
    }

    /// The role that [`read`](Self::read) would find, mostly without reading the rest.
    pub(crate) fn role_of(json: Json) -> String {
        if json.is_string() {
            return "user".into();
        }
        role_named(&json.get("role").text()).map_or_else(|| Self::read(json).role, Into::into)
    }

    /// Reads a system prompt that has a member of its own.
    pub(crate) fn system(json: Json) -> Self {
        let mut message = Self { role: "system".into(), ..Self::default() };
        let whole = Member { value: json, path: Path::at("") };
        if json.get("parts").is_array() || !json.get("content").is_null() {
            let mut members = whole.members();
            message.add_bookkeeping(&mut members, &["role"]);
            message.add_fields(members);
        } else if json.is_object() {
            message.add_block(&Within::kind("text"), whole);
        } else {
            message.add_content(&Within::kind("text"), whole);
        }
        message
    }

    /// Reads the members of a response that are its message.
    pub(crate) fn of_members(members: Members) -> Self {
        let mut message = Self { role: "assistant".into(), ..Self::default() };
        message.add_fields(members);
        message
    }

    fn set_role(&mut self, written: &str) {
        // Gemini's user turns may leave the role out.
        self.role =
            if written.is_empty() { "user" } else { role_named(written).unwrap_or(written) }.into();
        if self.role != written {
            let role = Block { kind: "role".into(), text: written.into(), ..Block::default() };
            self.bookkeeping.push(Block { path: ".role".into(), ..role });
        }
    }

    fn add_langchain(&mut self, class: &str, mut fields: Members) {
        // A chunk goes to the provider as the message that it adds up to.
        let role = fields.take_word(&["role"]);
        let named = if role.is_empty() { class } else { &role };
        self.role = role_named(named).unwrap_or(named).into();
        fields.drop_ignored(Place::LangChain);
        let mut additional = fields.take_if(&["additional_kwargs"], Json::is_object).members();
        self.is_marked_summary = additional.peek("lc_source").is("summarization");
        additional.drop_ignored(Place::LangChain);
        self.add_thinking(&mut additional);
        self.add_fields(fields);
        self.add_calls(&mut additional);
        self.add_rest(additional);
    }

    fn add_fields(&mut self, mut fields: Members) {
        let content = fields.take(&["content", "parts"]);
        if self.role == "tool"
            && !fields.peek("tool_call_id").or(fields.peek("tool_name")).is_null()
        {
            self.add_result(content, false, &mut fields, 0);
        } else {
            let kind = if self.role == "tool" { "tool_result" } else { "text" };
            self.add_thinking(&mut fields);
            self.add_content(&Within::kind(kind), content);
        }
        self.add_calls(&mut fields);
        self.add_bookkeeping(&mut fields, &["id", "status", "index", "finish_reason"]);
        self.add_rest(fields);
    }

    fn add_thinking(&mut self, fields: &mut Members) {
        for key in ["reasoning_content", "reasoning", "thinking"] {
            self.add_value(&Within::kind("thinking"), fields.take_if(&[key], Json::is_string));
        }
    }

    /// LangChain and Vercel list a message's tool calls in two or three places.
    fn add_calls(&mut self, fields: &mut Members) {
        let identity =
            |call: &Block| [call.name.clone(), call.call_id.clone(), call.meaning().into_owned()];
        for (key, kind) in
            [("tool_calls", "tool_call"), ("invalid_tool_calls", "invalid_tool_call")]
        {
            let list = fields.take_if(&[key], Json::is_array);
            if list.value.is_empty() {
                continue;
            }
            let mut known = HashMap::<_, usize>::default();
            for call in self.blocks.iter().filter(|block| block.is_call()) {
                *known.entry(identity(call)).or_default() += 1;
            }
            for element in list.elements() {
                if !element.value.is_object() {
                    self.add_unknown(kind, element);
                    continue;
                }
                let at = self.add_call(kind, element.members());
                if !known.is_empty()
                    && let Some(count @ 1..) = known.get_mut(&identity(&self.blocks[at]))
                {
                    *count -= 1;
                    self.bookkeeping.push(self.blocks.remove(at));
                }
            }
        }
        let call = fields.take_if(&["function_call"], Json::is_object);
        if call.value.is_object() {
            self.add_call("tool_call", call.members());
        }
    }

    /// Returns the index of the call's block.
    fn add_call(&mut self, kind: &str, mut outer: Members) -> usize {
        const NESTS: [&str; 5] = ["function", "custom", "functionCall", "function_call", "toolUse"];
        const IDS: [&str; 4] = ["call_id", "toolCallId", "toolUseId", "id"];
        let path = outer.path.clone();
        let mut inner = outer.take_if(&NESTS, Json::is_object).members();
        let mut call_id = inner.take_word(&IDS);
        if call_id.is_empty() {
            call_id = outer.take_word(&IDS);
        }
        let fields = if inner.is_empty() { &mut outer } else { &mut inner };
        let name = fields.take_word(&["name", "toolName"]);
        let mut arguments = fields.take(&["arguments", "args", "input"]);
        // LangChain leaves a streamed call's arguments as they came.
        if arguments.value.is_empty() && !fields.peek("partial_json").is_empty() {
            arguments = fields.take(&["partial_json"]);
        }
        let text =
            arguments.value.string().unwrap_or_else(|| arguments.value.compact(KeyOrder::Kept));
        let path = if arguments.value.is_null() { path } else { arguments.path }.into_text();
        let at = self.blocks.len();
        let block = Block { kind: kind.into(), name, call_id, text, path, ..Block::default() };
        self.blocks.push(Block { form: Form::Data, ..block });
        self.add_bookkeeping(&mut outer, &BOOKKEEPING);
        self.add_rest(inner);
        self.add_rest(outer);
        at
    }

    fn add_result(
        &mut self,
        mut content: Member,
        is_output: bool,
        fields: &mut Members,
        depth: usize,
    ) {
        const IDS: [&str; 6] =
            ["tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id"];
        let call_id = fields.take_word(&IDS);
        let name = fields.take_word(&["name", "tool_name", "toolName"]);
        let mut is_error = fields.peek("is_error").or(fields.peek("isError")).is_true()
            || fields.peek("status").is("error");
        self.add_bookkeeping(fields, &["is_error", "isError"]);
        // Vercel says what kind of value a result is.
        let [tag, value] = content.value.pick(["type", "value"]);
        let mut tagged = Members::new(Json::default(), Path::default());
        if is_output && tag.is_string() && !value.is_null() {
            is_error |= tag.text().starts_with("error");
            tagged = content.members();
            content = tagged.take(&["value"]);
            self.add_bookkeeping(&mut tagged, &["type"]);
        }
        let kind = if is_error { "tool_error" } else { "tool_result" };
        let within = Within { kind, name, call_id, depth: depth + 1 };
        let before = self.blocks.len();
        if tag.is("json") {
            self.add_value(&within, content);
        } else {
            self.add_content(&within, content);
        }
        // An empty result still answers its call, and one with no text may still be an error.
        if !self.blocks[before..].iter().any(|block| block.kind == kind) {
            self.blocks.insert(before, within.block(kind, fields.path.clone()));
        }
        self.add_rest(tagged);
    }

    fn add_content(&mut self, within: &Within, content: Member) {
        if content.value.is_array() && within.depth < MAX_NESTING {
            for block in content.elements() {
                self.add_block(within, block);
            }
        } else {
            self.add_value(within, content);
        }
    }

    fn add_block(&mut self, within: &Within, block: Member) {
        const CALLS: [&str; 3] = ["functionCall", "function_call", "toolUse"];
        const RESULTS: [&str; 3] = ["functionResponse", "function_response", "toolResult"];
        if !block.value.is_object() {
            return self.add_value(within, block);
        }
        let mut fields = block.members();
        let kind = fields.peek("type").word();
        if kind.is_empty() && !fields.is_empty() {
            self.bookkeeping.push(within.block("untyped", block.path.clone()));
        }
        let has_object = |keys: [&str; 3]| keys.iter().any(|key| fields.peek(key).is_object());
        match &*kind {
            "tool_use" | "tool_call" | "tool-call" | "function_call" | "custom_tool_call" => {
                self.add_call("tool_call", fields);
                return;
            }
            "" if has_object(CALLS) => {
                self.add_call("tool_call", fields);
                return;
            }
            "tool_result"
            | "tool-result"
            | "tool_call_response"
            | "function_result"
            | "function_call_output"
            | "custom_tool_call_output" => {
                let is_output =
                    fields.peek("content").is_null() && !fields.peek("output").is_null();
                let content = fields.take(&["content", "output", "result", "response"]);
                self.add_result(content, is_output, &mut fields, within.depth);
                self.add_bookkeeping(&mut fields, &BOOKKEEPING);
            }
            "" if has_object(RESULTS) => {
                let mut result = fields.take_if(&RESULTS, Json::is_object).members();
                let content = result.take(&["response", "content"]);
                self.add_result(content, false, &mut result, within.depth);
                self.add_bookkeeping(&mut result, &["status"]);
                self.add_rest(result);
            }
            "thinking" | "reasoning" => {
                let before = self.blocks.len();
                for key in ["summary", "thinking", "reasoning", "text", "content"] {
                    self.add_content(&within.inner("thinking"), fields.take(&[key]));
                }
                if self.blocks.len() == before {
                    self.blocks.push(within.block("thinking", block.path));
                }
                self.add_bookkeeping(&mut fields, &["type", "status", "index"]);
            }
            "" if fields.peek("reasoningContent").get("reasoningText").is_object() => {
                let mut outer = fields.take(&["reasoningContent"]).members();
                self.add_block(&within.inner("thinking"), outer.take(&["reasoningText"]));
                self.add_rest(outer);
            }
            "refusal" | "compaction"
                if fields.peek("refusal").or(fields.peek("content")).is_string() =>
            {
                let kind = if kind == "refusal" { "refusal" } else { "compaction" };
                self.add_value(&within.inner(kind), fields.take(&["refusal", "content"]));
                fields.take(&["type"]);
            }
            "user_input" | "model_output" => {
                fields.take(&["type"]);
                self.add_content(&within.inner("text"), fields.take(&["content"]));
            }
            "" | "text" | "input_text" | "output_text" | "summary_text" | "reasoning_text"
                if fields.peek("text").is_string()
                    || !kind.is_empty() && fields.peek("content").is_string() =>
            {
                let is_thought = fields.take_if(&["thought"], Json::is_true).value.is_true();
                let kind = if is_thought { "thinking" } else { within.kind };
                let text = fields.take_if(&["text", "content"], Json::is_string);
                self.add_value(&within.inner(kind), text);
                fields.take(&["type"]);
                self.add_bookkeeping(&mut fields, &["id", "index"]);
            }
            // Nothing is left of a block that only marks the cache.
            _ if fields.is_empty() && !block.value.is_empty() => {}
            _ => {
                let mut kind = fields.take_word(&["type"]);
                if kind.is_empty() {
                    kind = fields.first_key().unwrap_or("empty").into();
                }
                let text = fields.to_json();
                self.blocks.push(Block {
                    text,
                    form: Form::Fields,
                    ..within.block(&kind, block.path)
                });
                return;
            }
        }
        self.add_rest(fields);
    }

    /// Adds text, or a value that stands where text could.
    fn add_value(&mut self, within: &Within, Member { value, path }: Member) {
        if value.is_null() || value.is("") {
            return;
        }
        let mut block = within.block(within.kind, path);
        block.fill(value, Form::Data);
        self.blocks.push(block);
    }

    fn add_rest(&mut self, members: Members) {
        for (key, member) in members.rest() {
            self.add_unknown(&key, member);
        }
    }

    fn add_unknown(&mut self, kind: &str, Member { value, path }: Member) {
        let mut block = Block { kind: kind.into(), path: path.into_text(), ..Block::default() };
        block.fill(value, if is_ordered(kind) { Form::Data } else { Form::Fields });
        if value.is_empty() || value.bytes() == b"false" {
            self.bookkeeping.push(block);
        } else {
            self.blocks.push(block);
        }
    }

    fn add_bookkeeping(&mut self, members: &mut Members, keys: &[&str]) {
        for &key in keys {
            let Member { value, path } = members.take(&[key]);
            if !value.is_null() {
                let mut block =
                    Block { kind: key.into(), path: path.into_text(), ..Block::default() };
                block.fill(value, Form::Fields);
                self.bookkeeping.push(block);
            }
        }
    }
}

impl Within {
    fn block(&self, kind: &str, path: Path) -> Block {
        let name = self.name.clone();
        let path = path.into_text();
        Block { kind: kind.into(), name, call_id: self.call_id.clone(), path, ..Block::default() }
    }
}

impl Block {
    /// `form` is for a value that is not a string.
    fn fill(&mut self, value: Json, form: Form) {
        if let Some(text) = value.plain() {
            (self.text, self.form) = (text.into(), Form::Text);
            return;
        }
        (self.text, self.form) = match value.unquoted() {
            Some(bytes) => match simdutf8::basic::from_utf8(&bytes) {
                Ok(text) => (text.into(), Form::Text),
                Err(_) => (escaped(&bytes), Form::Escaped),
            },
            None => (value.compact(KeyOrder::Kept), form),
        };
    }
}

/// Our word for a provider's role, or for a LangChain type or class.
fn role_named(word: &str) -> Option<&'static str> {
    const WORDS: [(&str, &[&str]); 4] = [
        ("user", &["user", "human"]),
        ("assistant", &["assistant", "ai", "model"]),
        ("tool", &["tool", "function"]),
        ("system", &["system", "developer"]),
    ];
    let stem = word.trim_end_matches("Chunk").trim_end_matches("Message");
    let is_stem = |theirs: &&str| stem.eq_ignore_ascii_case(theirs);
    WORDS.iter().find(|(_, theirs)| theirs.iter().any(is_stem)).map(|(ours, _)| *ours)
}

fn is_langchain_type(kind: &str) -> bool {
    role_named(kind).is_some()
}

fn role_of_item(kind: &str, item: &Members) -> &'static str {
    match kind {
        "reasoning" | "thought" | "compaction" | "model_output" => "assistant",
        "user_input" | "input_text" | "text" => "user",
        "" if item.peek("text").is_string() => "user",
        _ if kind.ends_with("_call") => "assistant",
        _ if kind.ends_with("_output") || kind.ends_with("_result") => "tool",
        _ => "",
    }
}
