//! What arrivals say about a run, whichever client spelled them.

use bodycut_prompt::{Json, Response, Usage};
use serde_json::json;

use super::wire::{Arrival, HEAD, Part};
use crate::{Side, Status, time};

/// The facts about a run. Text that is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// Its name, such as a tool's or a model's class.
    pub name: String,
    /// `llm`, `tool`, `chain` and so on.
    pub run_type: String,
    /// The LangSmith project: its name, or else its address or id.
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
    /// Why it failed.
    pub error: Option<String>,
    /// The model that it called.
    pub model: String,
    /// What the call counted.
    pub usage: Usage,
    /// What it is for, if a middleware made it.
    pub side: Option<Side>,
    /// Whether its integration traces the tools that a model is given.
    pub records_tools: bool,
}

impl Run {
    /// What one arrival says.
    pub fn of(arrival: &Arrival) -> Self {
        let head = arrival.part(HEAD);
        let [name, run_type, trace, parent, dotted_order, start, end] = head.pick([
            "name",
            "run_type",
            "trace_id",
            "parent_run_id",
            "dotted_order",
            "start_time",
            "end_time",
        ]);
        let extra = arrival.part("extra");
        let [metadata, parameters, litellm] =
            extra.pick(["metadata", "invocation_params", "requester_metadata"]);
        let [model, usage, source, integration] =
            metadata.pick(["ls_model_name", "usage_metadata", "lc_source", "ls_integration"]);
        let error = arrival.part("error").text();
        let mut run = Self {
            name: name.text(),
            run_type: run_type.text(),
            project: project(head),
            // LiteLLM has its metadata as all of `extra`.
            thread: [metadata, extra, litellm].into_iter().find_map(thread).unwrap_or_default(),
            trace: trace.text(),
            parent: parent.text(),
            dotted_order: dotted_order.text(),
            start: microseconds(start),
            end: microseconds(end),
            is_ended: !end.is_null(),
            // LangGraph raises this to pause for a person.
            error: Some(error)
                .filter(|error| !error.is_empty() && !error.starts_with("GraphInterrupt(")),
            model: model.text(),
            usage: Usage::read(usage),
            side: match &*source.text() {
                "" => None,
                "summarization" => Some(Side::Summariser),
                _ => Some(Side::Other),
            },
            records_tools: false,
        };
        if run.is_model_call() {
            let [model, model_name, class] = parameters.pick(["model", "model_name", "_type"]);
            if run.model.is_empty() {
                run.model = model.or(model_name).text();
            }
            // LangChain's models and the SDKs' wrappers are named `ChatOpenAI` and so on, and
            // LiteLLM's runs `LLMRun`. The Agents SDK and hand-written runs may leave tools out.
            run.records_tools = !class.is_null()
                || ["langchain", "vercel"].iter().any(|name| integration.text().starts_with(name))
                || ["Chat", "AzureChat", "LLMRun"].iter().any(|name| run.name.starts_with(name));
        }
        run
    }

    /// What several arrivals say. Where they disagree, the first counts.
    pub(crate) fn of_all(arrivals: &[Arrival]) -> Self {
        let mut run = Self::default();
        arrivals.iter().for_each(|arrival| run.absorb(Self::of(arrival)));
        run
    }

    fn absorb(&mut self, other: Self) {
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
        self.start = self.start.or(other.start);
        self.end = self.end.max(other.end);
        self.is_ended |= other.is_ended;
        self.error = self.error.take().or(other.error);
        self.usage = self.usage.or(other.usage);
        self.side = self.side.or(other.side);
        self.records_tools |= other.records_tools;
    }

    /// Whether it is a call to a model.
    pub fn is_model_call(&self) -> bool {
        matches!(&*self.run_type, "llm" | "chat_model")
    }

    /// How it went.
    pub fn status(&self) -> Status {
        match (&self.error, self.is_ended) {
            (Some(_), _) => Status::Error,
            (None, true) => Status::Ok,
            (None, false) => Status::Running,
        }
    }

    /// The ids of its ancestors, nearest first, as far as its `dotted_order` names them.
    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        self.dotted_order.rsplit('.').skip(1).filter_map(|step| Some(step.split_once('Z')?.1))
    }
}

/// A client that is given a project's id still sends the default project's name.
fn project(head: Json) -> String {
    let [name, address, id] = head.pick(["session_name", "address", "session_id"]);
    let other = address.or(id).or(head.get("project_id"));
    if !other.is_empty() && (name.is_empty() || name.is("default")) {
        other.text()
    } else {
        name.text()
    }
}

fn thread(metadata: Json) -> Option<String> {
    let ids = metadata.pick(["thread_id", "session_id", "conversation_id"]);
    ids.map(Json::text).into_iter().find(|id| !id.is_empty())
}

impl Arrival {
    /// The same arrival with the shape of its run and none of its content. A part called `sizes`
    /// has the lengths of what was there.
    pub fn without_content(&self) -> Self {
        let mut run = Run::of(self);
        if run.is_model_call() && run.model.is_empty() {
            run.model = self.part("inputs").get("model").string().unwrap_or_default();
        }
        let usage = run.usage.or(Response::new(self.part("outputs").bytes().into()).usage());
        let time = |micros: Option<i64>| micros.map(|micros| time::timestamp(micros).to_string());
        let head = json!({
            "name": run.name, "run_type": run.run_type, "session_name": run.project, "trace_id": run.trace,
            "parent_run_id": run.parent, "dotted_order": run.dotted_order, "start_time": time(run.start),
            "end_time": time(run.end).or(run.is_ended.then(String::new)),
        });
        let usage = json!({
            "input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens,
            "input_token_details": {"cache_read": usage.cached_tokens},
        });
        let source =
            run.side.map(|side| if side == Side::Summariser { "summarization" } else { "other" });
        let extra = json!({"metadata": {
            "thread_id": run.thread, "ls_model_name": run.model, "usage_metadata": usage, "lc_source": source,
        }});
        let len =
            |name| self.parts.iter().find(|part| part.name == name).map(|part| part.bytes.len());
        let outputs = if run.is_ended { len("outputs") } else { None };
        let attachments: Vec<_> =
            self.attachments.iter().map(|file| file.part.bytes.len()).collect();
        let sizes =
            json!({"inputs": len("inputs"), "outputs": outputs, "attachments": attachments});
        let mut parts = vec![(HEAD, head), ("extra", extra), ("sizes", sizes)];
        if run.error.is_some() {
            parts.push(("error", json!("the error's text was not kept")));
        }
        let part = |(name, value): (&str, serde_json::Value)| Part {
            name: name.into(),
            bytes: value.to_string().into(),
        };
        let parts = parts.into_iter().map(part).collect();
        Self { op: self.op, run: self.run.clone(), parts, attachments: Vec::new() }
    }
}

/// Clients send RFC 3339, the same with no offset, or a number since 1970: JS of milliseconds, and
/// LiteLLM of seconds. As milliseconds, a number under 10^11 would be before 1974.
fn microseconds(time: Json) -> Option<i64> {
    let text = time.text();
    let timestamp = match text.parse::<f64>() {
        Ok(seconds) if seconds < 1e11 => jiff::Timestamp::from_microsecond((seconds * 1e6) as i64),
        Ok(milliseconds) => jiff::Timestamp::from_microsecond((milliseconds * 1e3) as i64),
        Err(_) => text.parse().or_else(|_| format!("{text}Z").parse()),
    };
    // No call was made before 1970, and such a time could not be written back.
    timestamp.ok().map(jiff::Timestamp::as_microsecond).filter(|&micros| micros >= 0)
}
