//! A session's calls by stream, with nested agents and side calls under the call before them.

use std::collections::HashMap;

use bodycut_prompt::history::{Counts, Relation, Step, Timing, of_log, of_trace};
use bodycut_store::Result;
use serde::Serialize;

use crate::calls::{Call, Conversation, Facts};
use crate::output::spell_name;

/// One line of `history`.
#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub facts: Facts,
    /// Its place among the session's calls in time, from 1.
    pub number: usize,
    pub stream: String,
    /// How many streams it is nested in.
    pub depth: usize,
    pub relation: Relation,
    pub previous: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    pub summary_by: Option<String>,
}

/// The calls of one stream.
#[derive(Default)]
struct Stream {
    name: String,
    steps: Vec<usize>,
}

impl Conversation<'_> {
    /// Every call, in the order that `history` lists them.
    pub fn timeline(&mut self) -> Result<Vec<Row>> {
        let steps = self.steps()?;
        let (streams, nested) = self.streams(&steps);
        let id = |call: usize| spell_name(&self.calls[call].id);
        let mut rows = Vec::with_capacity(steps.len());
        // What is still to be listed, last first: a stream, how far it has got, and its depth.
        let top_level = nested.get(&None).into_iter().flatten().rev();
        let mut pending: Vec<_> = top_level.map(|&stream| (stream, 0, 0)).collect();
        while let Some((stream, position, depth)) = pending.pop() {
            let Some(&index) = streams[stream].steps.get(position) else { continue };
            let Step { call, previous, relation, counts, summary_by, .. } = steps[index];
            let (facts, name) = (self.calls[call].facts(), streams[stream].name.clone());
            rows.push(Row {
                facts,
                number: index + 1,
                stream: name,
                depth,
                relation,
                previous: previous.map(id),
                counts,
                summary_by: summary_by.map(id),
            });
            pending.push((stream, position + 1, depth));
            pending.extend(
                nested
                    .get(&Some(index))
                    .into_iter()
                    .flatten()
                    .rev()
                    .map(|&inner| (inner, 0, depth + 1)),
            );
        }
        Ok(rows)
    }

    fn steps(&mut self) -> Result<Vec<Step>> {
        let steps = if self.session.info().is_traced {
            let runs: Vec<_> = self
                .calls
                .iter()
                .filter_map(|call| Some((scope(call), call.traced.as_ref()?.run.clone())))
                .collect();
            let timings = runs.iter().map(|(scope, run)| Timing {
                scope,
                trace: &run.trace,
                start: run.start.or(run.end).unwrap_or(0),
                end: run.end,
            });
            of_trace(&timings.collect::<Vec<_>>(), self)
        } else {
            of_log(self.calls.len(), self)
        };
        self.failure.take().map_or(Ok(steps), Err)
    }

    /// The streams, and for each step those that are listed under it. `None` has the top level.
    fn streams(&self, steps: &[Step]) -> (Vec<Stream>, HashMap<Option<usize>, Vec<usize>>) {
        let (mut streams, mut numbers) = (Vec::<Stream>::new(), HashMap::new());
        for (index, step) in steps.iter().enumerate() {
            let number = *numbers.entry(step.stream).or_insert(streams.len());
            streams.resize_with(streams.len().max(number + 1), Stream::default);
            streams[number].steps.push(index);
        }
        let first_call = |stream: &Stream| &self.calls[steps[stream.steps[0]].call];
        // In each scope, the stream with the most calls is the agent's own.
        let mut own: HashMap<String, usize> = HashMap::new();
        for (number, stream) in streams.iter().enumerate() {
            let best = own.entry(scope(first_call(stream))).or_insert(number);
            *best = if stream.steps.len() > streams[*best].steps.len() { number } else { *best };
        }
        let (mut names, mut nested) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (number, stream) in streams.iter().enumerate() {
            let (call, first) = (first_call(stream), stream.steps[0]);
            let (name, parent) = match &call.traced {
                None => (spell_name(&call.id), None),
                Some(_) if own[&scope(call)] != number => {
                    (format!("side:{}", spell_name(&call.id)), Some(scope(call)))
                }
                Some(traced) if traced.run.is_summariser => {
                    (scope(call), Some(tool_scope(traced.tool.as_ref().map(|tool| &tool.id))))
                }
                Some(traced) => {
                    (scope(call), traced.tool.as_ref().map(|tool| tool_scope(tool.within.as_ref())))
                }
            };
            // It hangs on an earlier step, so there can be no cycle.
            let parent =
                parent.and_then(|scope| own.get(&scope)).map(|&parent| &streams[parent].steps);
            let anchor = parent.and_then(|steps| {
                steps[..steps.partition_point(|&step| step < first)].last().copied()
            });
            nested.entry(anchor).or_default().push(number);
            names.push(name);
        }
        streams.iter_mut().zip(names).for_each(|(stream, name)| stream.name = name);
        (streams, nested)
    }
}

/// The name of the stream that the run tree puts a call in.
fn scope(call: &Call) -> String {
    match &call.traced {
        Some(traced) if traced.run.is_summariser => format!("summariser:{}", spell_name(&call.id)),
        traced => tool_scope(traced.as_ref().and_then(|traced| Some(&traced.tool.as_ref()?.id))),
    }
}

fn tool_scope(tool: Option<&String>) -> String {
    tool.map_or("main".into(), |tool| format!("tool:{}", spell_name(tool)))
}
