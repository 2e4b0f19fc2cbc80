//! A seed must mean the same bytes for ever, and the bodies must be what their shape says.

use bodycut_reference::Digest;
use bodycut_sim::{Generator, Habit, Relation, Rng, Settings, Shape, Strategy, Window};
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use strum::VariantArray;

#[test]
fn the_go_generator_draws_what_go_draws() {
    let golden: Value = serde_json::from_str(include_str!("../golden/go-rand.json")).unwrap();
    for (seed, lists) in golden["seeds"].as_object().unwrap() {
        for (kind, draws) in lists.as_object().unwrap() {
            let mut rng = Rng::with(Generator::Go, seed.parse().unwrap());
            for expected in draws.as_array().unwrap() {
                match kind.strip_prefix("intn_") {
                    Some(bound) => assert_eq!(*expected, rng.below(bound.parse().unwrap())),
                    None if kind == "int63" => assert_eq!(*expected, rng.int63()),
                    None => assert!((expected.as_f64().unwrap() - rng.float()).abs() < 1e-15),
                }
            }
        }
    }
}

/// PCG XSL RR 128/64 from its definition, so that an upgrade of `rand_pcg` cannot move a seed.
#[test]
fn the_default_generator_is_pcg64_on_stream_zero() {
    let step =
        |state: u128| state.wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645).wrapping_add(1);
    for seed in [0, 7, u64::MAX] {
        let (mut rng, mut state) = (Rng::new(seed), step(u128::from(seed) + 1));
        for _ in 0..100 {
            state = step(state);
            let word = ((state >> 64) as u64 ^ state as u64).rotate_right((state >> 122) as u32);
            assert_eq!(rng.int63(), word << 1 >> 1);
        }
    }
}

fn busy(shape: Shape) -> Settings {
    let plain = Settings::new(Window(8_000), Strategy::Summarise);
    Settings {
        shape,
        habits: Habit::VARIANTS.into(),
        conversations: 3,
        max_rounds: Some(60),
        ..plain
    }
}

fn digest(settings: &Settings) -> Digest {
    settings.calls().fold(Sha256::new(), |hasher, call| hasher.chain_update(call.body)).into()
}

#[test]
fn the_seed_decides_the_bytes() {
    let settings = busy(Shape::OpenAi);
    assert_eq!(digest(&settings), digest(&settings));
    assert_ne!(digest(&settings), digest(&Settings { seed: 1, ..settings.clone() }));
}

#[test]
fn every_shape_is_json_with_its_own_history_member() {
    let members = ["messages", "messages", "input", "messages", "contents"];
    for (&shape, member) in Shape::VARIANTS.iter().zip(members) {
        for call in busy(shape).calls() {
            assert!(call.body.is_ascii(), "Python escapes all else");
            let request: Value = serde_json::from_slice(&call.body).unwrap();
            assert!(request[member].is_array(), "{shape}");
            assert!(serde_json::from_slice::<Value>(&call.response.unwrap()).unwrap().is_object());
        }
    }
}

#[test]
fn the_truth_describes_the_bodies() {
    let mut seen = Vec::new();
    for &strategy in Strategy::VARIANTS {
        let habits = vec![Habit::Clearing, Habit::Subagents, Habit::SideCalls];
        let settings = Settings { strategy, habits, ..busy(Shape::Anthropic) };
        let mut latest = std::collections::HashMap::new();
        for call in settings.calls() {
            let request: Value = serde_json::from_slice(&call.body).unwrap();
            let history = request["messages"].as_array().unwrap().clone();
            let before =
                latest.insert((call.truth.conversation, call.truth.stream), history.clone());
            assert_eq!(before.is_none(), call.truth.relation == Relation::First);
            let before = before.unwrap_or_default();
            assert_eq!(
                history.iter().filter(|message| before.contains(message)).count(),
                call.truth.kept
            );
            let is_plain_growth =
                matches!(call.truth.relation, Relation::First | Relation::Continues);
            assert_eq!(history.starts_with(&before), is_plain_growth);
            seen.push(call.truth.relation);
        }
    }
    assert!(
        [Relation::Trimmed, Relation::Summarised, Relation::Edited]
            .iter()
            .all(|r| seen.contains(r))
    );
}

#[test]
fn windows_read_and_print() {
    for (text, tokens) in [("8K", 8_000), ("1M", 1_000_000), ("12345", 12_345)] {
        assert_eq!(text.parse(), Ok(Window(tokens)));
        assert_eq!(Window(tokens).to_string(), text);
    }
    assert!(["", "0", "K", "-1", "51M", "1.5K"].iter().all(|text| text.parse::<Window>().is_err()));
}
