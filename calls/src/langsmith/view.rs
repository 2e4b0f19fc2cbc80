//! Deriving model calls, and the tools around them, from the arrivals in a session.

use std::collections::{HashMap, HashSet};

use super::{Run, Usage};
use crate::langsmith::wire::{Arrival, Op};
use bodycut_store::{BodyError, BodyInfo, Error, Result, Session};

use super::{ATTACHMENT, MODEL_RUN, OTHER_RUN, PATCHED_INPUTS, REQUEST, RESPONSE, TOOL_RUN};
use crate::calls::Call;

/// What the trace says about a model call.
pub struct TracedCall {
    pub run: Run,
    /// The nearest tool run around it.
    pub tool: Option<Tool>,
    /// The lengths of its inputs and outputs, where only those were kept.
    pub sizes: [Option<u64>; 2],
    envelopes: Vec<BodyInfo>,
}

#[derive(Clone)]
pub struct Tool {
    pub id: String,
    pub name: String,
    /// The nearest tool run around this one.
    pub within: Option<String>,
}

impl TracedCall {
    /// Its arrivals, the post first.
    pub fn arrivals(&self, session: &mut Session) -> Result<Vec<Arrival>> {
        self.envelopes.iter().map(|envelope| open(session, envelope)).collect()
    }
}

/// The run and the operation of a body that is an envelope.
fn envelope_of(body: &BodyInfo) -> Option<(&str, Op)> {
    let (run, suffix) = body
        .id
        .rsplit_once(':')
        .filter(|_| [MODEL_RUN, TOOL_RUN, OTHER_RUN].contains(&&*body.labels.role))?;
    Some((run, Op::parse(suffix.split('~').next()?)?))
}

fn open(session: &mut Session, body: &BodyInfo) -> Result<Arrival> {
    let mut bytes = Vec::new();
    session.read(body, &mut bytes)?;
    let arrival =
        envelope_of(body).and_then(|(run, op)| Arrival::from_envelope(op, run, bytes.into()));
    arrival.ok_or_else(|| BodyError::damaged_body(&body.id, "it is not an envelope").into())
}

/// Each run's response: the one with the latest end, if it was given several.
fn final_responses(bodies: &[BodyInfo]) -> HashMap<&str, &BodyInfo> {
    let mut responses = HashMap::new();
    for body in bodies.iter().filter(|body| body.labels.role == RESPONSE) {
        let best =
            responses.entry(body.id.rsplit_once(':').map_or("", |(run, _)| run)).or_insert(body);
        if body.labels.src > best.labels.src {
            *best = body;
        }
    }
    responses
}

/// Whether a body of a traced session came some other way, given the ids of the model calls.
pub fn is_plain(body: &BodyInfo, calls: &HashSet<&str>) -> bool {
    let is_of_call = body.id.rsplit_once(':').is_some_and(|(run, _)| calls.contains(run));
    !is_of_call && [REQUEST, RESPONSE].contains(&&*body.labels.role)
}

/// The session's model calls by their start. An envelope that cannot be read goes to `damage`.
pub fn calls(
    session: &mut Session,
    bodies: &[BodyInfo],
    damage: &mut Vec<BodyError>,
) -> Result<Vec<Call>> {
    let by_id: HashMap<_, _> = bodies.iter().map(|body| (&*body.id, body)).collect();
    let (mut runs, mut model_calls) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for (body, (run, _)) in bodies.iter().filter_map(|body| Some((body, envelope_of(body)?))) {
        let envelopes = runs.entry(run).or_default();
        if body.labels.role == MODEL_RUN
            && envelopes.iter().all(|other: &&BodyInfo| other.labels.role != MODEL_RUN)
        {
            model_calls.push(run);
        }
        envelopes.push(body);
    }
    // The post counts first, however they arrived.
    runs.values_mut().for_each(|envelopes| {
        envelopes.sort_by_key(|body| (envelope_of(body).map(|(_, op)| op == Op::Patch), &body.id))
    });

    let responses = final_responses(bodies);
    let mut tree = Tree { session, damage, runs: &runs, tools: HashMap::new() };
    let mut calls = Vec::new();
    for id in model_calls {
        let body = |suffix: &str| by_id.get(&*format!("{id}:{suffix}")).copied().cloned();
        let (request, response) =
            (body(REQUEST).or_else(|| body(PATCHED_INPUTS)), responses.get(id).copied().cloned());
        let (mut run, sizes) = tree.run(id)?;
        let mut outputs = Vec::new();
        if run.usage == Usage::default()
            && response.as_ref().is_some_and(|body| tree.session.read(body, &mut outputs).is_ok())
        {
            run.usage = Usage::of_outputs(bodycut_prompt::Json::new(&outputs));
        }
        let tool = tree.tool_around(&run)?.map(|tool| tree.tool(&tool)).transpose()?;
        let envelopes = runs[id].iter().copied().cloned().collect();
        calls.push(Call {
            id: id.into(),
            request,
            response,
            traced: Some(TracedCall { run, tool, sizes, envelopes }),
        });
    }
    // A call whose post has not come is placed by its end.
    calls.sort_by_cached_key(|call| {
        (
            call.traced.as_ref().and_then(|traced| traced.run.start.or(traced.run.end)),
            call.id.clone(),
        )
    });
    Ok(calls)
}

struct Tree<'a, 's> {
    session: &'a mut Session<'s>,
    damage: &'a mut Vec<BodyError>,
    /// Each run's envelopes.
    runs: &'a HashMap<&'a str, Vec<&'a BodyInfo>>,
    tools: HashMap<String, Tool>,
}

impl Tree<'_, '_> {
    fn run(&mut self, id: &str) -> Result<(Run, [Option<u64>; 2])> {
        let (mut run, mut sizes) = (Run::default(), [None; 2]);
        for envelope in self.runs.get(id).into_iter().flatten() {
            match open(self.session, envelope) {
                Ok(arrival) => {
                    let said = Run::of(&arrival);
                    let [inputs, outputs] =
                        arrival.part("sizes").pick(["inputs", "outputs"]).map(|size| size.number());
                    sizes = [sizes[0].or(inputs), sizes[1].or(outputs.filter(|_| said.is_ended))];
                    run.absorb(said);
                }
                Err(Error::Body(error)) => self.damage.push(error),
                Err(error) => return Err(error),
            }
        }
        Ok((run, sizes))
    }

    fn tool_around(&mut self, run: &Run) -> Result<Option<String>> {
        let runs = self.runs;
        let is_tool = |id: &&str| {
            runs.get(id)
                .is_some_and(|envelopes| envelopes.iter().any(|body| body.labels.role == TOOL_RUN))
        };
        if !run.dotted_order.is_empty() {
            return Ok(run.ancestors().find(is_tool).map(Into::into));
        }
        // Parents can name each other, so the climb has a limit.
        let mut parent = run.parent.clone();
        for _ in 0..100 {
            if parent.is_empty() || is_tool(&&*parent) {
                return Ok(Some(parent).filter(|parent| !parent.is_empty()));
            }
            parent = self.run(&parent)?.0.parent;
        }
        Ok(None)
    }

    fn tool(&mut self, id: &str) -> Result<Tool> {
        if !self.tools.contains_key(id) {
            let (run, _) = self.run(id)?;
            let tool = Tool { id: id.into(), within: self.tool_around(&run)?, name: run.name };
            self.tools.insert(id.into(), tool);
        }
        Ok(self.tools[id].clone())
    }
}

/// The id of the response that came first, once one with a later end has taken `RUN:response`.
const FIRST_RESPONSE: &str = "response~first";

/// Visits all that [`read`] can give: each id, with its kind and its length.
pub fn for_each_part<E: From<Error>>(
    session: &mut Session,
    mut visit: impl FnMut(&str, &str, usize) -> Result<(), E>,
) -> Result<(), E> {
    let bodies = session.bodies()?;
    let responses = final_responses(&bodies);
    for body @ BodyInfo { id, labels, len, .. } in &bodies {
        let is_outdone = |run: &&str| responses.get(run).is_some_and(|last| last.id != *id);
        if envelope_of(body).is_some() {
            open(session, body)?.parts.iter().try_for_each(|part| {
                visit(&format!("{id}.{}", part.name), &labels.role, part.bytes.len())
            })?;
        } else if let Some(run) = id.strip_suffix(":response").filter(is_outdone) {
            visit(&format!("{run}:{FIRST_RESPONSE}"), RESPONSE, *len)?;
        } else {
            visit(id, if labels.role == ATTACHMENT { &labels.src } else { &labels.role }, *len)?;
        }
    }
    Ok(())
}

/// What an id names.
pub enum Found {
    Body(BodyInfo),
    /// A part of an envelope.
    Part(Vec<u8>),
}

/// Replaces the contents of `out` with what [`find`] finds.
pub fn read(session: &mut Session, id: &str, out: &mut Vec<u8>) -> Result<()> {
    match find(session, id)? {
        Found::Body(body) => session.read(&body, out)?,
        Found::Part(bytes) => *out = bytes,
    }
    Ok(())
}

/// A stored body, a call's request, or a part of an envelope.
pub fn find(session: &mut Session, id: &str) -> Result<Found> {
    let (run, suffix) =
        id.rsplit_once(':').filter(|_| session.info().is_traced).unwrap_or((id, ""));
    let sibling = |suffix: &str| format!("{run}:{suffix}");
    // Each stored body that could hold it, with the part of it that is meant, best first.
    let places = match (suffix, suffix.split_once('.')) {
        (REQUEST, _) => vec![(id.into(), None), (sibling(PATCHED_INPUTS), None)],
        (RESPONSE, _) => vec![(
            final_responses(&session.bodies()?).get(run).map_or(id, |body| &body.id).into(),
            None,
        )],
        (FIRST_RESPONSE, _) => vec![(sibling(RESPONSE), None)],
        (_, Some((envelope, part))) => vec![(id.into(), None), (sibling(envelope), Some(part))],
        _ => vec![(id.into(), None)],
    };
    for (stored, part) in places {
        match (session.find(&stored), part) {
            (Err(Error::Body(_)), _) => {}
            (found, None) => return found.map(Found::Body),
            (found, Some(part)) => {
                if let Some(bytes) = open(session, &found?)?.take(part) {
                    return Ok(Found::Part(bytes.into()));
                }
            }
        }
    }
    session.check_records().and(Err(BodyError::NotFound { id: id.into() }.into()))
}
