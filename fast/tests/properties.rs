//! Whole sessions under proptest, and primitives under quickcheck. Each run draws the same cases.

use bodycut_fast::pack::Pack;
use bodycut_fast::provider_body::Fast;
use bodycut_fast::{common_prefix, common_suffix};
use bodycut_reference::Cutter;
use bodycut_reference::provider_body::Reference;
use bodycut_sim::kit::{InProcess, Input, Level, Move, Script, Step, judge};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use quickcheck::{Gen, QuickCheck};

/// Moves are drawn as the fuzzer draws them. Shrinking drops moves and zeroes their choices.
fn edited_sessions() -> impl Strategy<Value = Script> {
    vec(any::<[u8; 32]>(), 1..16).prop_map(|draws| {
        Script::from_moves(&draws.iter().map(|draw| Move::draw(draw)).collect::<Vec<_>>(), 1 << 20)
    })
}

/// Bodies made of scraps of JSON, which try the scanner's grammar.
fn scrappy_sessions() -> impl Strategy<Value = Script> {
    #[rustfmt::skip]
    const SCRAPS: [&str; 24] = [
        "{", "}", "[", "]", ",", ":", " ", "\"", "\"a\"", "\\", "\\u00e9", "0", "1", "-", ".", "e", "E", "+",
        "true", "null", "\u{1f}", "é", "\"tools\":[", "\"messages\":[",
    ];
    let body = (vec(proptest::sample::select(&SCRAPS[..]), 0..5), 0..3usize).prop_map(
        |(scraps, frame)| {
            let (open, close) =
                [("", ""), ("{\"messages\":[", "]}"), ("{\"a\":\"0123456", "89\"}")][frame];
            format!("{open}{}{close}", scraps.concat()).into_bytes()
        },
    );
    let step =
        |(index, bytes): (usize, Vec<u8>)| Step::Cut(Input::new(index, "request", bytes), None);
    vec(prop_oneof![20 => body, 1 => vec(any::<u8>(), 0..99)], 1..100)
        .prop_map(move |bodies| Script(bodies.into_iter().enumerate().map(step).collect()))
}

fn holds<C: Cutter>(level: Level, new: impl Fn() -> C) {
    let seed = bodycut_sim::seeds(1..2).next().unwrap();
    let config = Config {
        cases: 128,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(seed),
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(
        &prop_oneof![edited_sessions(), scrappy_sessions()],
        |script| {
            judge(&mut InProcess::new(&new), level, &script)
                .map(drop)
                .map_err(|failure| TestCaseError::fail(failure.to_string()))
        },
    );
    outcome.unwrap();
}

#[test]
fn the_reference_keeps_the_invariants() {
    holds(Level::Exact, Reference::default);
}

#[test]
fn the_fast_cutter_keeps_the_invariants() {
    holds(Level::Exact, Fast::default);
}

#[test]
fn the_pack_cutter_keeps_the_invariants() {
    holds(Level::PACK, Pack::default);
}

#[test]
fn comparisons_agree_with_a_byte_loop() {
    fn property(shared: u16, a: Vec<u8>, b: Vec<u8>) -> bool {
        let shared: Vec<_> = (0..shared % 1600).map(|at| (at % 251) as u8).collect();
        let (mut a, mut b) = ([&shared[..], &a].concat(), [&shared[..], &b].concat());
        let expected = a.iter().zip(&b).take_while(|(a, b)| a == b).count();
        let forwards = common_prefix(&a, &b);
        a.reverse();
        b.reverse();
        (forwards, common_suffix(&a, &b)) == (expected, expected)
    }
    QuickCheck::new()
        .rng(Gen::from_size_and_seed(700, 1))
        .tests(3000)
        .quickcheck(property as fn(_, _, _) -> _);
}
