//! Deriving model calls, and the tools around them, from the arrivals in a session.

use bodycut_prompt::{Context, Json, Response};
use bodycut_store::{BodyError, BodyInfo};
use foldhash::HashMap;

use super::parts::envelope_of;
use super::wire::{Arrival, Op};
use super::{MODEL_RUN, PATCHED_INPUTS, REQUEST, RESPONSE, Run, TOOL_RUN};
use crate::outcome::{self, MAX_DEPTH, Node};
use crate::reader::Reader;
use crate::rivals::{rank, split_id};
use crate::source::{Contexts, Entry, Known};
use crate::{Call, Outcome, Part, Tool, View};

/// A session's bodies by their runs.
pub struct Runs<'b>(HashMap<&'b str, Stored<'b>>);

#[derive(Default)]
struct Stored<'b> {
    posts: Vec<&'b BodyInfo>,
    patches: Vec<&'b BodyInfo>,
    requests: Vec<&'b BodyInfo>,
    patched_inputs: Vec<&'b BodyInfo>,
    responses: Vec<&'b BodyInfo>,
}

impl Stored<'_> {
    fn has_role(&self, role: &str) -> bool {
        self.posts.iter().chain(&self.patches).any(|body| body.labels.role == role)
    }
}

impl<'b> Runs<'b> {
    pub fn new(bodies: &'b [BodyInfo]) -> Self {
        let mut runs = HashMap::<_, Stored>::default();
        for body in bodies {
            match envelope_of(body) {
                Some((run, Op::Post)) => runs.entry(run).or_default().posts.push(body),
                Some((run, Op::Patch)) => runs.entry(run).or_default().patches.push(body),
                None => {}
            }
        }
        for body in bodies {
            let Some((run, suffix)) = split_id(&body.id) else { continue };
            let Some(stored) = runs.get_mut(run) else { continue };
            match suffix {
                REQUEST => stored.requests.push(body),
                PATCHED_INPUTS => stored.patched_inputs.push(body),
                RESPONSE => stored.responses.push(body),
                _ => {}
            }
        }
        Self(runs)
    }

    fn ids(&self) -> impl Iterator<Item = &'b str> {
        self.0.keys().copied()
    }

    fn has(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    /// Whether a body is a model call's request or response.
    pub fn holds(&self, body: &BodyInfo) -> bool {
        split_id(&body.id).is_some_and(|(run, suffix)| {
            [REQUEST, PATCHED_INPUTS, RESPONSE].contains(&suffix) && self.is(run, MODEL_RUN)
        })
    }

    fn is(&self, id: &str, role: &str) -> bool {
        self.0.get(id).is_some_and(|stored| stored.has_role(role))
    }

    /// A run's arrivals with just the parts in `names`, the one that counts most first.
    pub fn arrivals(&self, reader: &mut Reader, id: &str, names: &[&str]) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        let Some(stored) = self.0.get(id) else { return arrivals };
        for (op, envelopes) in [(Op::Post, &stored.posts), (Op::Patch, &stored.patches)] {
            let mut envelopes = envelopes.clone();
            rank(&mut reader.session, &mut envelopes);
            for body in envelopes {
                let Some(text) = reader.text(body) else { continue };
                let is_wanted = |name: &str| names.contains(&name);
                let arrival = Arrival::from_envelope(op, id, text, body.len, is_wanted);
                let damage = || BodyError::damaged_body(&body.id, "it is not an envelope").into();
                arrivals.extend(reader.set_aside(arrival.ok_or_else(damage)));
            }
        }
        arrivals
    }

    /// What a run's heads say.
    pub fn head(&self, reader: &mut Reader, id: &str) -> Run {
        Run::of_all(&self.arrivals(reader, id, &[super::wire::HEAD]))
    }

    pub fn outcome(&self, reader: &mut Reader) -> Option<Outcome> {
        let mut nodes = HashMap::default();
        for id in self.ids() {
            let run = Run::of_all(&self.arrivals(reader, id, &[super::wire::HEAD, "error"]));
            let parent = [&*run.parent].into_iter().chain(run.ancestors()).find(|id| self.has(id));
            let node = Node {
                parent: parent.map(Into::into),
                name: run.name,
                start: run.start.or(run.end),
                is_ended: run.is_ended,
                error: run.error,
            };
            nodes.insert(id, node);
        }
        outcome::of_latest(&nodes)
    }

    /// The model calls, by their start. One whose post has not come is placed by its end.
    pub fn calls(&self, reader: &mut Reader) -> Vec<Entry> {
        // In the order they landed, which reads each pool once.
        let mut ids: Vec<_> = self.ids().filter(|id| self.is(id, MODEL_RUN)).collect();
        ids.sort_by_cached_key(|id| {
            self.0[id].posts.iter().chain(&self.0[id].patches).map(|body| body.key()).min()
        });
        let mut tree =
            Tree { runs: self, tools: HashMap::default(), contexts: Contexts::default() };
        let mut calls: Vec<_> = ids.into_iter().map(|id| tree.call(reader, id)).collect();
        calls.sort_by_cached_key(|entry| {
            let call = &entry.known.as_ref()?.call;
            Some((call.started.or(call.ended), call.id.clone()))
        });
        calls
    }
}

struct Tree<'r, 'b> {
    runs: &'r Runs<'b>,
    tools: HashMap<String, Tool>,
    contexts: Contexts,
}

impl Tree<'_, '_> {
    fn call(&mut self, reader: &mut Reader, id: &str) -> Entry {
        let stored = &self.runs.0[id];
        let mut best = |rivals: &[&BodyInfo]| {
            let mut rivals = rivals.to_vec();
            rank(&mut reader.session, &mut rivals);
            rivals.first().map(|body| body.key())
        };
        let request = best(&stored.requests).or_else(|| best(&stored.patched_inputs));
        let response = best(&stored.responses);
        let arrivals =
            self.runs.arrivals(reader, id, &[super::wire::HEAD, "extra", "error", "sizes"]);
        let run = Run::of_all(&arrivals);

        // With `--no-bodies`, only the lengths were kept.
        let length = |name: &str| {
            let len = arrivals.iter().find_map(|arrival| arrival.part("sizes").get(name).number());
            len.map(|len| Part { len, id: None })
        };
        let outputs =
            response.and_then(|key| reader.body(key)).and_then(|body| reader.bytes(&body));
        let response_read = Response::new(outputs.unwrap_or_default());
        let context = self.contexts.share(context(&run, &arrivals, &response_read));
        let call = Call {
            id: id.into(),
            source: "langsmith",
            view: View::Framework,
            status: run.status(),
            parent: self.tool_around(reader, &run).map(|tool| self.tool(reader, &tool)),
            started: run.start,
            ended: run.end,
            model: run.model,
            usage: run.usage,
            error: run.error,
            trace: run.trace,
            side: run.side,
            request: length("inputs"),
            response: length("outputs"),
            ..Call::default()
        };
        let known = Known { call, context: Some(context), is_timed: true, is_cut: false };
        Entry { request, response, known: Some(known.into()) }
    }

    fn tool_around(&self, reader: &mut Reader, run: &Run) -> Option<String> {
        if !run.dotted_order.is_empty() {
            return run.ancestors().find(|id| self.runs.is(id, TOOL_RUN)).map(Into::into);
        }
        let mut parent = run.parent.clone();
        for _ in 0..MAX_DEPTH {
            if parent.is_empty() {
                break;
            } else if self.runs.is(&parent, TOOL_RUN) {
                return Some(parent);
            }
            parent = self.runs.head(reader, &parent).parent;
        }
        None
    }

    fn tool(&mut self, reader: &mut Reader, id: &str) -> Tool {
        if !self.tools.contains_key(id) {
            let run = self.runs.head(reader, id);
            let tool =
                Tool { id: id.into(), within: self.tool_around(reader, &run), name: run.name };
            self.tools.insert(id.into(), tool);
        }
        self.tools[id].clone()
    }
}

/// What the trace says about a call's request, beside its inputs.
fn context(run: &Run, arrivals: &[Arrival], response: &Response) -> Context {
    let extras = || arrivals.iter().map(|arrival| arrival.part("extra"));
    let parameters =
        extras().map(|extra| extra.get("invocation_params")).find(|json| !json.is_empty());
    let named = |key| extras().find_map(|extra| setting(extra, key, 3));
    let previous_response =
        named("previous_response_id").or_else(|| named("previous_interaction_id"));
    Context {
        parameters: parameters.unwrap_or_default().bytes().into(),
        model: run.model.clone(),
        is_traced: true,
        may_hide_tools: !run.records_tools,
        previous_response: previous_response
            .and_then(Json::string)
            .or_else(|| response.previous_id()),
        has_conversation: response.has_conversation(),
    }
}

/// Integrations put the provider's settings in many places of a run's `extra`.
fn setting<'a>(object: Json<'a>, key: &str, depth: usize) -> Option<Json<'a>> {
    memchr::memmem::find(object.bytes(), key.as_bytes())?;
    object.members().find_map(|(name, value)| match name.is(key) {
        true => Some(value).filter(|value| !value.is_empty()),
        false => setting(value, key, depth.checked_sub(1)?),
    })
}
