//! What arrivals say about a run, whichever client spelled them.

use serde_json::json;

use super::wire::{Arrival, HEAD, Part};
use bodycut_prompt::Json;

/// The facts about a run. Text that is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// Its name, such as a tool's or a model's class.
    pub name: String,
    /// `llm`, `tool`, `chain` and so on.
    pub run_type: String,
    /// The LangSmith project.
    pub project: String,
    /// The conversation.
    pub thread: String,
    /// The id of its trace's root.
    pub trace: String,
    /// The id of its parent.
    pub parent: String,
    /// The times and ids of all its ancestors and itself.
    pub dotted_order: String,
    /// In microseconds since 1970.
    pub start: Option<i64>,
    /// Likewise.
    pub end: Option<i64>,
    /// Whether an arrival carried its end, even one that cannot be read as a time.
    pub is_ended: bool,
    /// Whether it failed.
    pub has_error: bool,
    /// The model that it called.
    pub model: String,
    /// What the call counted.
    pub usage: Usage,
    /// Whether it is a middleware's call to summarise the history.
    pub is_summariser: bool,
}

/// A call's tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Usage {
    /// In the prompt.
    pub input_tokens: Option<u64>,
    /// In the answer.
    pub output_tokens: Option<u64>,
    /// Of the prompt's, those read from the provider's cache.
    pub cached_tokens: Option<u64>,
}

impl Usage {
    /// The usage in a model run's outputs.
    pub fn of_outputs(outputs: Json) -> Self {
        let [usage_metadata, usage, generations] =
            outputs.pick(["usage_metadata", "usage", "generations"]);
        Self::read(
            usage_metadata.or(usage).or(generations
                .first()
                .first()
                .get("message")
                .get("kwargs")
                .get("usage_metadata")),
        )
    }

    fn read(usage: Json) -> Self {
        let [input, prompt, output, completion, details] = usage.pick([
            "input_tokens",
            "prompt_tokens",
            "output_tokens",
            "completion_tokens",
            "input_token_details",
        ]);
        Self {
            input_tokens: input.or(prompt).number(),
            output_tokens: output.or(completion).number(),
            cached_tokens: details.get("cache_read").number(),
        }
    }
}

impl Run {
    /// What one arrival says.
    pub fn of(arrival: &Arrival) -> Self {
        let [name, run_type, project, trace, parent, dotted_order, start, end] =
            arrival.part(HEAD).pick([
                "name",
                "run_type",
                "session_name",
                "trace_id",
                "parent_run_id",
                "dotted_order",
                "start_time",
                "end_time",
            ]);
        let [metadata, parameters] = arrival.part("extra").pick(["metadata", "invocation_params"]);
        let [thread_id, session_id, conversation_id, model, usage, source] = metadata.pick([
            "thread_id",
            "session_id",
            "conversation_id",
            "ls_model_name",
            "usage_metadata",
            "lc_source",
        ]);
        let mut run = Self {
            name: name.text(),
            run_type: run_type.text(),
            project: project.text(),
            thread: [thread_id, session_id, conversation_id]
                .map(Json::text)
                .into_iter()
                .find(|id| !id.is_empty())
                .unwrap_or_default(),
            trace: trace.text(),
            parent: parent.text(),
            dotted_order: dotted_order.text(),
            start: microseconds(start),
            end: microseconds(end),
            is_ended: !end.is_null(),
            has_error: !arrival.part("error").is_null() && !arrival.part("error").is(""),
            model: model.text(),
            usage: Usage::read(usage),
            is_summariser: source.is("summarization"),
        };
        if run.is_model_call() && run.model.is_empty() {
            run.model = parameters.get("model").or(parameters.get("model_name")).text();
        }
        run
    }

    /// Fills in what `other`, from another arrival of the same run, knows and this does not.
    pub fn absorb(&mut self, other: Self) {
        for (ours, theirs) in [
            (&mut self.name, other.name),
            (&mut self.run_type, other.run_type),
            (&mut self.project, other.project),
            (&mut self.thread, other.thread),
            (&mut self.trace, other.trace),
            (&mut self.parent, other.parent),
            (&mut self.dotted_order, other.dotted_order),
            (&mut self.model, other.model),
        ] {
            if ours.is_empty() {
                *ours = theirs;
            }
        }
        (self.start, self.end) = (self.start.or(other.start), self.end.max(other.end));
        self.is_ended |= other.is_ended;
        self.has_error |= other.has_error;
        self.is_summariser |= other.is_summariser;
        if self.usage == Usage::default() {
            self.usage = other.usage;
        }
    }

    /// Whether it is a call to a model.
    pub fn is_model_call(&self) -> bool {
        matches!(&*self.run_type, "llm" | "chat_model")
    }

    /// `ok`, `error` or `running`.
    pub fn status(&self) -> &'static str {
        match (self.has_error, self.is_ended) {
            (true, _) => "error",
            (false, true) => "ok",
            (false, false) => "running",
        }
    }

    /// The ids of its ancestors, nearest first, as far as its `dotted_order` names them.
    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        self.dotted_order.rsplit('.').skip(1).filter_map(|step| Some(step.split_once('Z')?.1))
    }
}

impl Arrival {
    /// The same arrival with the shape of its run and none of its content. A part called `sizes`
    /// has the lengths of what was there.
    pub fn without_content(&self) -> Self {
        let mut run = Run::of(self);
        run.absorb(Run { usage: Usage::of_outputs(self.part("outputs")), ..Run::default() });
        let time = |micros: Option<i64>| {
            micros
                .and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok())
                .map(|time| time.to_string())
        };
        let head = json!({
            "name": run.name, "run_type": run.run_type, "session_name": run.project, "trace_id": run.trace,
            "parent_run_id": run.parent, "dotted_order": run.dotted_order, "start_time": time(run.start),
            "end_time": time(run.end).or(run.is_ended.then(String::new)),
        });
        let usage = json!({
            "input_tokens": run.usage.input_tokens, "output_tokens": run.usage.output_tokens,
            "input_token_details": {"cache_read": run.usage.cached_tokens},
        });
        let extra = json!({"metadata": {
            "thread_id": run.thread, "ls_model_name": run.model, "usage_metadata": usage,
            "lc_source": run.is_summariser.then_some("summarization"),
        }});
        let len =
            |name| self.parts.iter().find(|part| part.name == name).map(|part| part.bytes.len());
        let attachments: Vec<_> =
            self.attachments.iter().map(|attachment| attachment.part.bytes.len()).collect();
        let sizes =
            json!({"inputs": len("inputs"), "outputs": len("outputs"), "attachments": attachments});
        let parts = [(HEAD, head), ("extra", extra), ("sizes", sizes)]
            .into_iter()
            .chain(run.has_error.then(|| ("error", json!("not kept"))));
        let parts =
            parts.map(|(name, value)| Part { name: name.into(), bytes: value.to_string().into() });
        Self { op: self.op, run: self.run.clone(), parts: parts.collect(), attachments: Vec::new() }
    }
}

/// Clients send RFC 3339, the same with no offset, or milliseconds since 1970.
fn microseconds(time: Json) -> Option<i64> {
    let text = time.text();
    let timestamp = match text.parse::<f64>() {
        Ok(milliseconds) => jiff::Timestamp::from_microsecond((milliseconds * 1e3) as i64),
        Err(_) => text.parse().or_else(|_| format!("{text}Z").parse()),
    };
    timestamp.ok().map(jiff::Timestamp::as_microsecond)
}
