//! Putting a streamed response together as the one that it stands for.

use std::borrow::Cow;

use super::Response;
use super::draft::Draft;
use crate::Json;

/// `None` if the body is not a stream that any known provider sends.
pub fn assemble(body: &[u8]) -> Option<Response> {
    let mut assembly = Assembly::default();
    let whole = Json::new(body);
    let start = whole.bytes();
    if whole.is_array() {
        // Gemini without `alt=sse`, and logs that keep a stream's events.
        whole.elements().for_each(|event| assembly.add(event));
    } else if [&b"data:"[..], b"event:", b"id:", b":"].iter().any(|field| start.starts_with(field))
    {
        server_sent_events(start, |data| assembly.add(Json::new(data)));
    } else if whole.is_object() && is_ollama_stream(start) {
        start.split(|&byte| byte == b'\n').for_each(|line| assembly.add(Json::new(line)));
    }
    assembly.finish()
}

fn is_ollama_stream(body: &[u8]) -> bool {
    let first_line = Json::new(&body[..memchr::memchr(b'\n', body).unwrap_or(0)]);
    first_line.get("done").bytes() == b"false"
}

/// Gives `take` the data of each event. Comments and other fields are skipped.
fn server_sent_events(stream: &[u8], mut take: impl FnMut(&[u8])) {
    let mut data = Cow::Borrowed(&[][..]);
    for line in stream.split(|&byte| byte == b'\n').chain([&[][..]]) {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        match line.strip_prefix(b"data:") {
            Some(more) if data.is_empty() => data = more.into(),
            Some(more) => data.to_mut().extend(b"\n".iter().chain(more)),
            None if line.is_empty() && !data.is_empty() => take(&std::mem::take(&mut data)),
            None => {}
        }
    }
}

#[derive(Default)]
struct Assembly {
    response: Draft,
    /// Some event was understood.
    is_known: bool,
    has_ended: bool,
    /// Anthropic's first event counts an answer that has not begun.
    has_early_count: bool,
    /// The indexes of Anthropic's blocks whose arguments came in pieces.
    streamed_inputs: Vec<u64>,
    /// The index of the tool call that a piece with no index belongs to.
    last_call: u64,
}

impl Assembly {
    fn add(&mut self, event: Json) {
        if event.bytes() == b"[DONE]" {
            self.has_ended = true;
        }
        // The last event may be cut off.
        if !event.is_object() || !event.is_whole() {
            return;
        }
        let [kind, choices, candidates, usage, error, done] =
            event.pick(["type", "choices", "candidates", "usageMetadata", "error", "done"]);
        let kind = kind.text();
        if kind == "error" || !error.is_empty() {
            self.response.set("error", error.or(event));
            self.has_ended = true;
        } else if choices.is_array() {
            self.add_chat(event, choices);
        } else if candidates.is_array() || usage.is_object() {
            self.add_gemini(event, candidates);
        } else if let Some(kind) = kind.strip_prefix("response.") {
            self.add_responses(kind, event);
        } else if kind.starts_with("message_") || kind.starts_with("content_block_") {
            self.add_anthropic(&kind, event);
        } else if !done.is_null() {
            self.add_ollama(event, done);
        } else {
            return;
        }
        self.is_known = true;
    }

    fn add_chat(&mut self, chunk: Json, choices: Json) {
        for key in ["id", "model", "usage"] {
            if !chunk.get(key).is_empty() {
                self.response.set(key, chunk.get(key));
            }
        }
        for choice in choices.elements() {
            let [index, delta, text, reason] =
                choice.pick(["index", "delta", "text", "finish_reason"]);
            self.has_ended |= !reason.is_empty();
            let draft = self.response.element("choices", index);
            draft.set("finish_reason", reason);
            let message = draft.object("message");
            message.set("role", Json::new(br#""assistant""#));
            message.append("content", text);
            for (key, piece) in delta.members() {
                match &*key.text() {
                    "role" => {}
                    "tool_calls" => {
                        for call in piece.elements() {
                            add_chat_call(message, call, &mut self.last_call);
                        }
                    }
                    key if piece.is_object() => join_members(message.object(key), piece),
                    key => message.append(key, piece),
                }
            }
        }
    }

    fn add_gemini(&mut self, chunk: Json, candidates: Json) {
        for (key, value) in chunk.members().filter(|(key, _)| !key.is("candidates")) {
            self.has_ended |= key.is("promptFeedback") && !value.get("blockReason").is_null();
            self.response.set(&key.text(), value);
        }
        for candidate in candidates.elements() {
            let [index, content, reason] = candidate.pick(["index", "content", "finishReason"]);
            self.has_ended |= !reason.is_empty();
            let draft = self.response.element("candidates", index);
            draft.set("finishReason", reason);
            draft.object("content").set("role", Json::new(br#""model""#));
            let parts = draft.object("content").list("parts");
            for part in content.get("parts").elements() {
                let [text, thought] = part.pick(["text", "thought"]);
                let goes_on = |last: &&mut Draft| {
                    text.is_string()
                        && last.get("text").is_string()
                        && last.get("thought").is_true() == thought.is_true()
                        && last.get("thoughtSignature").is_null()
                };
                if let Some(last) = parts.values_mut().next_back().filter(goes_on) {
                    join_members(last, part);
                } else {
                    parts.entry(parts.len() as u64).or_default().merge(part);
                }
            }
        }
    }

    fn add_responses(&mut self, kind: &str, event: Json) {
        let [response, index, item, delta, part, summary] = event.pick([
            "response",
            "output_index",
            "item",
            "delta",
            "content_index",
            "summary_index",
        ]);
        if response.is_object() {
            self.has_ended |= matches!(kind, "completed" | "incomplete" | "failed");
            // Some servers leave the items out of the last event.
            for (key, value) in response.members().filter(|(_, value)| !value.is_empty()) {
                self.response.set(&key.text(), value);
            }
            return;
        }
        if index.is_null() && item.is_null() {
            return;
        }
        let items = self.response.list("output");
        let draft = items.entry(index.number().unwrap_or(items.len() as u64)).or_default();
        match kind {
            "output_item.added" => draft.merge(item),
            "output_item.done" => {
                *draft = Draft::default();
                draft.merge(item);
            }
            "output_text.delta" | "reasoning_text.delta" => {
                draft.element("content", part).append("text", delta);
            }
            "refusal.delta" => draft.append("refusal", delta),
            "reasoning_summary_text.delta" => {
                draft.element("summary", summary).append("text", delta)
            }
            "function_call_arguments.delta" => draft.append("arguments", delta),
            "custom_tool_call_input.delta" => draft.append("input", delta),
            _ => {}
        }
    }

    fn add_anthropic(&mut self, kind: &str, event: Json) {
        let [message, index, block, delta, usage] =
            event.pick(["message", "index", "content_block", "delta", "usage"]);
        match kind {
            "message_start" => {
                self.response.merge(message);
                self.has_early_count = true;
            }
            "content_block_start" => self.response.element("content", index).merge(block),
            "content_block_delta" => {
                let draft = self.response.element("content", index);
                for (key, piece) in delta.members() {
                    match &*key.text() {
                        "type" => {}
                        "citation" => {
                            draft.append(
                                "citations",
                                Json::new(&[b"[", piece.bytes(), b"]"].concat()),
                            );
                        }
                        "partial_json" if piece.is_empty() => {}
                        "partial_json" => {
                            draft.append("partial_json", piece);
                            self.streamed_inputs.push(index.number().unwrap_or(0));
                        }
                        key => draft.append(key, piece),
                    }
                }
            }
            "message_delta" => {
                self.response.merge(delta);
                self.response.object("usage").merge(usage);
                self.has_early_count &= usage.get("output_tokens").is_null();
            }
            "message_stop" => self.has_ended = true,
            _ => {}
        }
    }

    fn add_ollama(&mut self, line: Json, done: Json) {
        self.has_ended |= done.is_true();
        for (key, value) in line.members() {
            match &*key.text() {
                "message" => join_members(self.response.object("message"), value),
                key @ ("response" | "thinking") => self.response.append(key, value),
                key => self.response.set(key, value),
            }
        }
    }

    fn finish(mut self) -> Option<Response> {
        if !self.is_known {
            return None;
        }
        self.streamed_inputs.sort_unstable();
        self.streamed_inputs.dedup();
        for index in self.streamed_inputs {
            let block = self.response.list("content").entry(index).or_default();
            let pieces = block.get("partial_json");
            let text = pieces.unquoted().unwrap_or_default();
            // Arguments that were cut off stay the text that they are.
            let input = if Json::new(&text).is_valid() { text } else { pieces.bytes().into() };
            block.set("input", Json::new(&input));
            block.remove("partial_json");
        }
        if self.has_early_count {
            self.response.object("usage").remove("output_tokens");
        }
        let mut body = Vec::new();
        self.response.write(&mut body);
        Some(Response { body, has_ended: Some(self.has_ended) })
    }
}

/// Some servers give a call's pieces no index, and start each call with its id.
fn add_chat_call(message: &mut Draft, piece: Json, last_call: &mut u64) {
    let calls = message.list("tool_calls");
    let [index, id] = piece.pick(["index", "id"]);
    let unnumbered = if id.is_empty() { *last_call } else { calls.len() as u64 };
    *last_call = index.number().unwrap_or(unnumbered);
    join_members(calls.entry(*last_call).or_default(), piece);
}

/// Joins the members that come in pieces, and takes the others as they are.
fn join_members(draft: &mut Draft, piece: Json) {
    for (key, value) in piece.members() {
        match &*key.text() {
            "index" => {}
            key @ ("function" | "custom") => {
                let inner = draft.object(key);
                for (key, value) in value.members() {
                    join_member(inner, &key.text(), value);
                }
            }
            key => join_member(draft, key, value),
        }
    }
}

fn join_member(draft: &mut Draft, key: &str, value: Json) {
    match key {
        "id" | "type" | "name" | "role" if value.is_empty() => {}
        "id" | "type" | "name" | "role" => draft.set(key, value),
        _ => draft.append(key, value),
    }
}
