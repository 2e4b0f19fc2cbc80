//! A session's calls by stream, with nested agents and side calls under the call before them.

use std::rc::Rc;

use bodycut_prompt::history::{Counts, History, Relation, Step, Timing};
use bodycut_prompt::{Cache, Outline};
use foldhash::HashMap;
use serde::Serialize;

use crate::names::escape;
use crate::{Call, Calls, Result, Side};

/// A timeline comes in parts of this many calls, which bounds its memory.
pub const PART_CALLS: usize = 16_384;

/// One call, and how it came from an earlier one. Ids are [escaped](escape).
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The call.
    #[serde(flatten)]
    pub call: Call,
    /// The name of its stream.
    pub stream: String,
    /// How many streams that is nested in.
    pub depth: usize,
    /// What became of the history.
    pub relation: Relation,
    /// The id of the call that it is compared with.
    pub previous: Option<String>,
    #[serde(skip)]
    pub(crate) previous_index: Option<usize>,
    /// What became of that call's messages.
    #[serde(flatten)]
    pub counts: Counts,
    /// What became of the provider's cache.
    #[serde(flatten)]
    pub cache: Cache,
    /// The id of the call that wrote its summary.
    pub summary_by: Option<String>,
}

/// Gives a session's rows, a part at a time. Within a part they are in the order of their streams.
pub struct Timeline<'c, 'a> {
    pub(crate) calls: &'c mut Calls<'a>,
    history: History,
    next: usize,
    /// The names of the last part's streams, by their first calls.
    names: HashMap<usize, String>,
}

/// The calls of one stream within a part, as indexes of the part.
struct Stream {
    first_call: usize,
    steps: Vec<usize>,
}

impl<'a> Calls<'a> {
    /// Every call with its relation to an earlier one.
    pub fn timeline(&mut self) -> Timeline<'_, 'a> {
        Timeline { calls: self, history: History::default(), next: 0, names: HashMap::default() }
    }

    /// Visits each call's index and step, in less time than their rows would take.
    pub(crate) fn for_each_step(&mut self, mut visit: impl FnMut(usize, Step)) -> Result<()> {
        let mut timeline = self.timeline();
        while let start = timeline.next
            && start < timeline.calls.len()
        {
            for _ in start..timeline.part_end() {
                timeline.add();
            }
            (start..)
                .zip(timeline.history.take_steps())
                .for_each(|(index, step)| visit(index, step));
        }
        Ok(self.reader.check()?)
    }

    /// One call's place in the [`timeline`](Self::timeline), apart from its stream.
    pub fn step(&mut self, index: usize) -> Result<Step> {
        let mut timeline = self.timeline();
        for _ in 0..index / PART_CALLS {
            timeline.skip_part()?;
        }
        while timeline.next <= index {
            timeline.add();
        }
        let step = timeline.history.take_steps().pop().expect("a call was added");
        self.reader.check()?;
        Ok(step)
    }
}

impl Timeline<'_, '_> {
    /// The next rows. There are none at the end.
    pub fn next_part(&mut self) -> Result<Vec<Row>> {
        let start = self.next;
        let mut calls = Vec::with_capacity(self.part_end() - start);
        for index in start..self.part_end() {
            let outline = self.add();
            calls.push(self.calls.describe(index, outline));
        }
        let steps = self.history.take_steps();
        let streams = streams(&steps);
        let names = self.name_streams(&streams);
        let order = nest(&streams, &calls);
        let mut rows = Vec::with_capacity(calls.len());
        for (call, step) in calls.into_iter().zip(steps) {
            let mut cache = step.cache;
            if let Some(omitted) = &call.omitted
                && step.relation == Relation::Unknown
            {
                cache = Cache::Unknown(omitted.clone());
            } else if call.request.as_ref().is_none_or(|request| request.id.is_none()) {
                cache = Cache::Unknown("its request was not kept".into());
            }
            rows.push(Row {
                call,
                stream: names[&step.stream].clone(),
                depth: 0,
                relation: step.relation,
                previous: step.previous.map(|index| escape(&self.calls.id(index))),
                previous_index: step.previous,
                counts: step.counts,
                cache,
                summary_by: step.summary_by.map(|index| escape(&self.calls.id(index))),
            });
        }
        self.names = names;
        self.calls.reader.check()?;
        let mut ranks = vec![0; rows.len()];
        for (rank, (at, depth)) in order.into_iter().enumerate() {
            ranks[at] = rank;
            rows[at].depth = depth;
        }
        rows.sort_by_cached_key(|row| ranks[row.call.number - 1 - start]);
        Ok(rows)
    }

    /// Passes over a part, in less time than its rows would take.
    pub fn skip_part(&mut self) -> Result<()> {
        for _ in self.next..self.part_end() {
            self.add();
        }
        self.history.take_steps();
        Ok(self.calls.reader.check()?)
    }

    fn part_end(&self) -> usize {
        self.calls.len().min(self.next + PART_CALLS)
    }

    fn add(&mut self) -> Option<Rc<Outline>> {
        let known = self.calls.entries[self.next].known.as_ref().filter(|known| known.is_timed);
        let timed = known.map(|known| (scope(&known.call), known.call.clone()));
        let timing = timed.as_ref().map(|(scope, call)| Timing {
            scope,
            trace: &call.trace,
            start: call.started.or(call.ended).unwrap_or(0),
            end: call.ended,
        });
        self.next += 1;
        self.history.add(self.calls, timing)
    }

    /// A log's stream is named after its first call, and a trace's after its scope.
    fn name_streams(&mut self, streams: &[Stream]) -> HashMap<usize, String> {
        let timed = |first_call: usize| {
            let known = self.calls.entries[first_call].known.as_ref()?;
            known.is_timed.then_some(&known.call)
        };
        let own = own_streams(streams, |stream| timed(stream.first_call).map(scope));
        let mut names = HashMap::default();
        for (number, stream) in streams.iter().enumerate() {
            if let Some(name) = self.names.remove(&stream.first_call) {
                names.insert(stream.first_call, name);
            } else if let Some(call) = timed(stream.first_call) {
                let is_own = own[&scope(call)] == number;
                let name = if is_own { scope(call) } else { format!("side:{}", escape(&call.id)) };
                names.insert(stream.first_call, name);
            }
        }
        for stream in streams {
            names
                .entry(stream.first_call)
                .or_insert_with(|| escape(&self.calls.id(stream.first_call)));
        }
        names
    }
}

/// In the order of their first calls within the part.
fn streams(steps: &[Step]) -> Vec<Stream> {
    let mut streams = Vec::new();
    let mut numbers = HashMap::default();
    for (index, step) in steps.iter().enumerate() {
        let number = *numbers.entry(step.stream).or_insert(streams.len());
        if number == streams.len() {
            streams.push(Stream { first_call: step.stream, steps: Vec::new() });
        }
        streams[number].steps.push(index);
    }
    streams
}

/// In each scope, the stream with the most calls is the agent's own.
fn own_streams(
    streams: &[Stream],
    scope_of: impl Fn(&Stream) -> Option<String>,
) -> HashMap<String, usize> {
    let mut own = HashMap::default();
    for (number, stream) in streams.iter().enumerate() {
        let Some(scope) = scope_of(stream) else { continue };
        let best = own.entry(scope).or_insert(number);
        if stream.steps.len() > streams[*best].steps.len() {
            *best = number;
        }
    }
    own
}

/// The part's indexes in the order that they are listed, each with its depth.
fn nest(streams: &[Stream], calls: &[Call]) -> Vec<(usize, usize)> {
    let traced = |stream: &Stream| {
        Some(&calls[stream.steps[0]]).filter(|call| call.view == crate::View::Framework)
    };
    let own = own_streams(streams, |stream| traced(stream).map(scope));
    // For each step, the streams that are listed under it. `None` has the top level.
    let mut nested = HashMap::<Option<usize>, Vec<usize>>::default();
    for (number, stream) in streams.iter().enumerate() {
        let outer_scope = traced(stream).and_then(|call| {
            if own[&scope(call)] != number {
                Some(scope(call))
            } else if call.side.is_some() {
                Some(tool_scope(call.parent.as_ref().map(|tool| &tool.id)))
            } else {
                call.parent.as_ref().map(|tool| tool_scope(tool.within.as_ref()))
            }
        });
        // It hangs on an earlier step, so there can be no cycle.
        let anchor = outer_scope.and_then(|scope| {
            let steps = &streams[*own.get(&scope)?].steps;
            steps[..steps.partition_point(|&step| step < stream.steps[0])].last().copied()
        });
        nested.entry(anchor).or_default().push(number);
    }

    // What is still to be listed, last first: the rest of a stream, and its depth.
    let under = |anchor, depth: usize| {
        let numbers = nested.get(&anchor).into_iter().flatten().rev();
        numbers.map(move |&number| (&streams[number].steps[..], depth))
    };
    let mut pending: Vec<_> = under(None, 0).collect();
    let mut order = Vec::with_capacity(calls.len());
    while let Some((steps, depth)) = pending.pop() {
        let Some((&index, rest)) = steps.split_first() else { continue };
        order.push((index, depth));
        pending.push((rest, depth));
        pending.extend(under(Some(index), depth + 1));
    }
    order
}

/// The name of the stream that the run tree puts a call in.
fn scope(call: &Call) -> String {
    match call.side {
        Some(Side::Summariser) => format!("summariser:{}", escape(&call.id)),
        Some(Side::Other) => format!("side:{}", escape(&call.id)),
        None => tool_scope(call.parent.as_ref().map(|tool| &tool.id)),
    }
}

fn tool_scope(tool: Option<&String>) -> String {
    tool.map_or("main".into(), |tool| format!("tool:{}", escape(tool)))
}
