//! What to simulate.

use std::fmt;
use std::str::FromStr;

use strum::{Display, EnumString, VariantArray, VariantNames};

use crate::Generator;

/// Everything that decides a simulation's bytes.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The model's context window.
    pub window: Window,
    /// What the agent does when the window is full.
    pub strategy: Strategy,
    /// Where the random numbers come from.
    pub generator: Generator,
    /// Their seed.
    pub seed: u64,
    /// How requests are spelled.
    pub shape: Shape,
    /// What else the traffic does.
    pub habits: Vec<Habit>,
    /// How many conversations interleave. They share a system prompt and tools.
    pub conversations: usize,
    /// Stops each conversation after this many calls of its main agent, if it lasts that long.
    pub max_rounds: Option<usize>,
}

impl Settings {
    /// One plain conversation, with the published benchmark's seed.
    pub fn new(window: Window, strategy: Strategy) -> Self {
        Self {
            window,
            strategy,
            generator: Generator::default(),
            seed: 7 * window.0 as u64 + strategy.to_string().len() as u64,
            shape: Shape::default(),
            habits: Vec::new(),
            conversations: 1,
            max_rounds: None,
        }
    }

    /// A workload of SkyWalking's published benchmark.
    pub fn published(window: Window, strategy: Strategy) -> Self {
        Self { generator: Generator::Go, ..Self::new(window, strategy) }
    }

    pub(super) fn has(&self, habit: Habit) -> bool {
        self.habits.contains(&habit)
    }
}

/// A context window in tokens, written like `8K`, `1M` or `50000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window(pub usize);

impl Window {
    /// The windows of the published benchmark.
    pub const PUBLISHED: [Self; 5] =
        [Self(8_000), Self(32_000), Self(128_000), Self(200_000), Self(1_000_000)];
    /// Larger windows give bodies that no cutter takes.
    const MAX: usize = 50_000_000;
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (digits, unit) = match (text.strip_suffix(['K', 'k']), text.strip_suffix(['M', 'm'])) {
            (Some(digits), _) => (digits, 1_000),
            (_, Some(digits)) => (digits, 1_000_000),
            _ => (text, 1),
        };
        let tokens = digits.parse().ok().and_then(|count: usize| count.checked_mul(unit));
        tokens
            .filter(|tokens| (1..=Self::MAX).contains(tokens))
            .map(Self)
            .ok_or_else(|| "expected a number of tokens from 1 to 50M, like 8K, 1M or 50000".into())
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&match self.0 {
            tokens if tokens % 1_000_000 == 0 => format!("{}M", tokens / 1_000_000),
            tokens if tokens % 1_000 == 0 => format!("{}K", tokens / 1_000),
            tokens => tokens.to_string(),
        })
    }
}

/// What an agent does when its history no longer fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Strategy {
    /// It stops.
    None,
    /// It drops the oldest messages.
    Trim,
    /// It has a model summarise them.
    Summarise,
}

/// Whose request format the bodies have.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Shape {
    /// A model run's inputs, as LangChain traces them.
    #[default]
    LangChain,
    /// OpenAI Chat Completions.
    OpenAi,
    /// OpenAI Responses.
    Responses,
    /// Anthropic Messages.
    Anthropic,
    /// Gemini `generateContent`.
    Gemini,
}

/// Something that real traffic does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Habit {
    /// Each request lists the agent's tools.
    Tools,
    /// Each call has a response body.
    Responses,
    /// A prompt-cache marker moves to the newest message.
    CacheMarker,
    /// A field ahead of the history changes on every call.
    ChangingField,
    /// JSON as Python writes it by default: spaces, and `\u` escapes for all but ASCII.
    Spaced,
    /// Text in several scripts, with quotes, controls and other escapes.
    Unicode,
    /// Some of the user's messages hold a base64 image.
    Images,
    /// Old tool results are replaced by a placeholder now and then.
    Clearing,
    /// Some tools are agents that make calls of their own.
    Subagents,
    /// One-off calls, such as writing a title, come between the agent's.
    SideCalls,
}
