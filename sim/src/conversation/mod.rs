//! The conversation simulator. With no habits and the LangChain shape it is the workload of
//! SkyWalking's benchmark; `docs/simulator.md` describes both.

mod agent;
mod settings;
mod shape;
mod stream;
mod text;

use std::collections::VecDeque;

use bodycut_reference::Labels;

use crate::Rng;
use agent::Agent;
pub use settings::{Habit, Settings, Shape, Strategy, Window};

/// One model call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The request.
    pub body: Vec<u8>,
    /// The model's answer, with [`Habit::Responses`].
    pub response: Option<Vec<u8>>,
    /// What really happened.
    pub truth: Truth,
}

/// What the simulator knows about a call.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Truth {
    /// Which of the interleaved conversations made it, from 0.
    pub conversation: usize,
    /// Its stream within the conversation: 0 for the main agent, and a new number for each
    /// sub-agent, side call and summariser.
    pub stream: usize,
    /// How its history relates to that of the stream's previous call.
    pub relation: Relation,
    /// How many of that call's messages it still has unchanged, the system message aside.
    pub kept: usize,
}

/// How a call's history came from the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, serde::Serialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    /// It starts its stream.
    First,
    /// Messages were only added.
    Continues,
    /// The oldest messages were dropped.
    Trimmed,
    /// The oldest messages were replaced by a summary.
    Summarised,
    /// Old tool results were cleared.
    Edited,
}

/// The calls of a simulation, made one at a time.
pub struct Calls {
    agents: Vec<(Agent, VecDeque<Call>)>,
    turns: Rng,
}

impl Settings {
    /// Starts the simulation.
    pub fn calls(&self) -> Calls {
        let first = Agent::first(self);
        let others: Vec<_> = (1..self.conversations).map(|index| first.sibling(index)).collect();
        let agents = [first].into_iter().chain(others).map(|agent| (agent, VecDeque::new()));
        Calls { agents: agents.collect(), turns: Rng::with(self.generator, !self.seed) }
    }
}

impl Iterator for Calls {
    type Item = Call;

    fn next(&mut self) -> Option<Call> {
        while !self.agents.is_empty() {
            let turn = self.turns.below(self.agents.len());
            let (agent, ready) = &mut self.agents[turn];
            if ready.is_empty() {
                ready.extend(agent.round());
            }
            match ready.pop_front() {
                Some(call) => return Some(call),
                None => drop(self.agents.swap_remove(turn)),
            }
        }
        None
    }
}

/// The labels with which the published benchmark cuts body `n` under the id `r{n}:request`.
pub fn published_labels() -> Labels {
    let mut labels = Labels::new("request", "bench");
    labels.keys.session = "s".into();
    labels
}
