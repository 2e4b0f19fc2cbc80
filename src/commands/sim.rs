//! `bodycut sim`.

use std::io::Write;

use anyhow::Result;
use bodycut_sim::{Generator, Habit, Settings, Shape, Strategy, Window};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use strum::{VariantArray, VariantNames};

use super::one_of;
use crate::output;

#[derive(clap::Args)]
pub struct Sim {
    /// The context window in tokens: 8K, 32K, 128K, 200K, 1M or any number
    #[arg(long, default_value = "128K")]
    window: Window,
    /// What the agent does when the window is full
    #[arg(long, default_value = "trim", value_parser = one_of::<Strategy>())]
    strategy: Strategy,
    /// By default, the published benchmark's seed for this window and strategy
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Whose request format to write
    #[arg(long, default_value = "langchain", value_parser = one_of::<Shape>())]
    shape: Shape,
    /// The random generator. `go` with no seed is the published workload
    #[arg(long, default_value = "pcg", value_parser = one_of::<Generator>())]
    rng: Generator,
    /// What else the traffic does, separated by commas
    #[arg(long, value_name = "HABITS", value_delimiter = ',', value_parser = PossibleValuesParser::new([<Habit as VariantNames>::VARIANTS, &["all"]].concat()))]
    with: Vec<String>,
    /// How many conversations interleave
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1_000_000))]
    conversations: usize,
    /// Stop each conversation after this many calls of its main agent
    #[arg(long, value_name = "N")]
    rounds: Option<usize>,
    /// Print what is true of each call instead of its body
    #[arg(long)]
    truth: bool,
}

impl Sim {
    pub fn run(self) -> Result<bool> {
        let defaults = Settings::new(self.window, self.strategy);
        let is_chosen = |habit: &Habit| {
            self.with.iter().any(|name| name == "all" || *name == habit.to_string())
        };
        let settings = Settings {
            generator: self.rng,
            seed: self.seed.unwrap_or(defaults.seed),
            shape: self.shape,
            habits: <Habit as VariantArray>::VARIANTS.iter().copied().filter(is_chosen).collect(),
            conversations: self.conversations,
            max_rounds: self.rounds,
            ..defaults
        };
        let mut out = output::stdout();
        for call in settings.calls() {
            if self.truth {
                output::json_line(&mut out, &call.truth)?;
                continue;
            }
            for mut body in [Some(call.body), call.response].into_iter().flatten() {
                body.push(b'\n');
                out.write_all(&body)?;
            }
        }
        Ok(out.flush().map(|()| true)?)
    }
}
