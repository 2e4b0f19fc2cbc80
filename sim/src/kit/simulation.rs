//! Deterministic simulation: one seed picks the traffic and everything that goes wrong with it.

use strum::VariantArray;

use super::{Fault, Input, Script, Step};
use crate::{Generator, Habit, Rng, Settings, Shape, Strategy, Window};

impl Settings {
    /// Small random traffic: any shape, strategy, habits and interleaving.
    pub fn random(rng: &mut Rng) -> Self {
        let window = Window(500 + rng.below(5000));
        Self {
            generator: *rng.pick(Generator::VARIANTS),
            seed: rng.int63(),
            shape: *rng.pick(Shape::VARIANTS),
            habits: Habit::VARIANTS.iter().copied().filter(|_| rng.one_in(3)).collect(),
            conversations: *rng.pick(&[1, 1, 1, 2, 4]),
            max_rounds: Some(3 + rng.below(40)),
            ..Self::new(window, *rng.pick(Strategy::VARIANTS))
        }
    }
}

impl Script {
    /// The simulated session of `seed`.
    pub fn simulated(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let settings = Settings::random(&mut rng);
        // Each kind of fault is off in some runs and common in others, so that rare mixes occur.
        let odds = [(); 7].map(|()| *rng.pick(&[0, 0, 12, 40]));
        let (mut steps, mut sent) = (Vec::new(), Vec::new());
        for (index, call) in settings.calls().take(45).enumerate() {
            for (role, bytes) in [("request", Some(call.body)), ("response", call.response)] {
                let Some(bytes) = bytes else { continue };
                let mut input = Input::new(format!("{index}:{role}"), role, bytes);
                input.labels.keys.call = index.to_string();
                sent.push(input.clone());
                steps.push(Step::Cut(input, None));
            }
            for (kind, &odds) in odds.iter().enumerate() {
                if odds > 0 && rng.one_in(odds) {
                    steps.push(mishap(kind, &mut rng, &sent));
                }
            }
        }
        Self(steps)
    }
}

fn mishap(kind: usize, rng: &mut Rng, sent: &[Input]) -> Step {
    let (earlier, which, offset) = (rng.pick(sent).clone(), rng.int63() as u16, rng.int63() as u32);
    match kind {
        0 => Step::Cut(earlier, None),
        1 => Step::Cut(Input { id: rng.pick(sent).id.clone(), ..earlier }, None),
        2 => Step::Fault(Fault::Redeliver { record: which }),
        3 => Step::Fault(Fault::Restart),
        4 => Step::Fault(Fault::CutShort { keep: offset }),
        5 => Step::Fault(Fault::Flip { record: which, byte: offset, bit: rng.below(8) as u8 }),
        _ => Step::Fault(Fault::LoseFile { file: which }),
    }
}
