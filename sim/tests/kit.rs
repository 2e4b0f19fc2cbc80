//! The reference passes its own suite, and the suite replays.

use bodycut_reference::provider_body::Reference;
use bodycut_sim::kit::{Case, InProcess, Level, Script, Step, assert_conforms, judge};

#[test]
fn the_reference_conforms() {
    assert_conforms(Level::Exact, Reference::default);
}

#[test]
fn every_golden_line_carries_an_answer_to_check() {
    assert_eq!(Case::golden().count(), 53);
    assert!(
        Case::golden()
            .flat_map(|case| case.script.0)
            .all(|step| matches!(step, Step::Cut(_, Some(_))))
    );
}

#[test]
fn the_same_seed_gives_the_same_trace() {
    let trace = |seed| {
        judge(&mut InProcess::new(Reference::default), Level::Exact, &Script::simulated(seed))
            .unwrap()
            .trace
    };
    for seed in 0..8 {
        assert_eq!(trace(seed), trace(seed));
        assert_ne!(trace(seed), trace(seed + 1));
    }
}

#[test]
fn any_script_survives_as_a_vector_file() {
    for Case { name, script, .. } in Case::seeded(0..20) {
        assert!(Script::parse(&script.to_vector()) == Ok(script), "{name}");
    }
    assert!(Script::parse("\n{\"id\":\"a\"}").unwrap_err().starts_with("line 2: "));
}
