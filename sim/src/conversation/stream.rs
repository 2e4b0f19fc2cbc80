//! A response as the events that its provider would stream.

use serde_json::{Value, json};

use super::Shape;
use crate::Rng;

impl Shape {
    /// A whole `response` of this shape as server-sent events, with its texts in random pieces.
    /// `None` for LangChain, which is no provider.
    ///
    /// ```
    /// use bodycut_sim::{Rng, Shape};
    ///
    /// let response = serde_json::json!({"choices": [{"message": {"content": "Hi"}}]});
    /// let events = Shape::OpenAi.stream(&response, &mut Rng::new(1)).unwrap();
    /// assert_eq!(events.last().unwrap().trim(), "data: [DONE]");
    /// ```
    pub fn stream(self, response: &Value, rng: &mut Rng) -> Option<Vec<String>> {
        let line_end = if self == Self::Gemini { "\r\n" } else { "\n" };
        let mut stream = Stream { events: Vec::new(), line_end, rng };
        match self {
            Self::LangChain => return None,
            Self::OpenAi => stream.chat(response),
            Self::Responses => stream.responses(response),
            Self::Anthropic => stream.anthropic(response),
            Self::Gemini => stream.gemini(response),
        }
        Some(stream.events)
    }
}

struct Stream<'a> {
    events: Vec<String>,
    line_end: &'static str,
    rng: &'a mut Rng,
}

fn list(value: &Value) -> impl Iterator<Item = (usize, &Value)> {
    value.as_array().into_iter().flatten().enumerate()
}

/// `object` with some members replaced.
fn with(object: &Value, members: Value) -> Value {
    let mut object = object.clone();
    for (key, value) in members.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}

impl Stream<'_> {
    fn send(&mut self, data: Value) {
        let end = self.line_end;
        let comment =
            if self.rng.one_in(20) { format!(": still here{end}{end}") } else { String::new() };
        let name =
            data["type"].as_str().map(|name| format!("event: {name}{end}")).unwrap_or_default();
        self.events.push(format!("{comment}{name}data: {data}{end}{end}"));
    }

    /// Sends the event that `wrap` makes of each piece of a text.
    fn pieces(&mut self, text: &Value, wrap: impl Fn(&str) -> Value) {
        let mut rest = text.as_str().unwrap_or_default();
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(rest.ceil_char_boundary(1 + self.rng.below(40)));
            self.send(wrap(piece));
            rest = later;
        }
    }

    fn chat(&mut self, response: &Value) {
        let chunk = |choices: Value| with(response, json!({"choices": choices, "usage": null}));
        let delta = |delta: Value| chunk(json!([{"index": 0, "delta": delta}]));
        let choice = &response["choices"][0];
        self.send(delta(json!({"role": "assistant"})));
        self.pieces(&choice["message"]["content"], |text| delta(json!({"content": text})));
        for (index, call) in list(&choice["message"]["tool_calls"]) {
            let function = json!({"name": call["function"]["name"], "arguments": ""});
            self.send(delta(
                json!({"tool_calls": [with(call, json!({"index": index, "function": function}))]}),
            ));
            self.pieces(&call["function"]["arguments"], |text| {
                delta(json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]}))
            });
        }
        let reason = choice["finish_reason"].as_str().unwrap_or("stop");
        self.send(chunk(json!([{"index": 0, "delta": {}, "finish_reason": reason}])));
        self.send(with(response, json!({"choices": []})));
        self.events.push("data: [DONE]\n\n".into());
    }

    fn responses(&mut self, response: &Value) {
        let started = with(response, json!({"status": "in_progress", "output": [], "usage": null}));
        self.send(json!({"type": "response.created", "response": started}));
        for (index, item) in list(&response["output"]) {
            let empty = if item["arguments"].is_null() {
                json!({"content": []})
            } else {
                json!({"arguments": ""})
            };
            self.send(json!({"type": "response.output_item.added", "output_index": index, "item": with(item, empty)}));
            for (part, content) in list(&item["content"]) {
                self.pieces(&content["text"], |text| {
                    json!({"type": "response.output_text.delta", "output_index": index, "content_index": part, "delta": text})
                });
            }
            self.pieces(&item["arguments"], |text| {
                json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": text})
            });
            self.send(
                json!({"type": "response.output_item.done", "output_index": index, "item": item}),
            );
        }
        self.send(json!({"type": "response.completed", "response": with(response, json!({"status": "completed"}))}));
    }

    fn anthropic(&mut self, response: &Value) {
        let usage = with(&response["usage"], json!({"output_tokens": 1}));
        let started = with(response, json!({"content": [], "stop_reason": null, "usage": usage}));
        self.send(json!({"type": "message_start", "message": started}));
        for (index, block) in list(&response["content"]) {
            let delta = |delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
            let is_call = block["type"] == "tool_use";
            let empty = if is_call { json!({"input": {}}) } else { json!({"text": ""}) };
            self.send(json!({"type": "content_block_start", "index": index, "content_block": with(block, empty)}));
            self.send(json!({"type": "ping"}));
            self.pieces(&block["text"], |text| delta(json!({"type": "text_delta", "text": text})));
            if is_call {
                let input = block["input"].to_string().into();
                self.pieces(&input, |text| {
                    delta(json!({"type": "input_json_delta", "partial_json": text}))
                });
            }
            self.send(json!({"type": "content_block_stop", "index": index}));
        }
        let usage = json!({"output_tokens": response["usage"]["output_tokens"]});
        self.send(json!({"type": "message_delta", "delta": {"stop_reason": response["stop_reason"]}, "usage": usage}));
        self.send(json!({"type": "message_stop"}));
    }

    fn gemini(&mut self, response: &Value) {
        let candidate = &response["candidates"][0];
        let chunk =
            |part: Value| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
        for (_, part) in list(&candidate["content"]["parts"]) {
            match &part["text"] {
                Value::Null => self.send(chunk(part.clone())),
                text => self.pieces(text, |text| chunk(json!({"text": text}))),
            }
        }
        let reason = candidate["finishReason"].as_str().unwrap_or("STOP");
        self.send(with(response, json!({"candidates": [{"finishReason": reason}]})));
    }
}
