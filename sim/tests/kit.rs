//! The reference passes its own suite, and the suite replays.

use std::collections::BTreeSet;

use bodycut_reference::provider_body::Reference;
use bodycut_sim::kit::{Case, InProcess, Level, Rule, Script, Step, assert_conforms, judge};
use strum::VariantArray;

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
    for case in Case::small().chain(Case::large(Level::Exact)).chain(Case::seeded(0..20)) {
        let read = Case::vector("a.jsonl", &case.to_vector()).unwrap();
        assert!(read.script == case.script && read.rule == case.rule, "{}", case.path());
    }
    for (text, cause) in [
        ("\n{\"id\":\"a\"}", "line 2: it has no body"),
        (r#"{"rule":"none"}"#, "line 1: there is no rule"),
        (r#"{"id":"a","recipe":[{"repeat":"x","times":99999999999}]}"#, "line 1: its recipe makes"),
        (r#"{"id":"a","recipe":[{"b64":"!"}]}"#, "line 1: its b64"),
    ] {
        assert!(Case::vector("a.jsonl", text).unwrap_err().starts_with(cause), "{text}");
    }
}

#[test]
fn the_rules_are_those_of_the_specification_and_each_has_a_case() {
    let page = include_str!("../../docs/provider-body.md");
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let in_page: Vec<_> =
        rows.filter(|name| !["matched", "before-0.5", "current"].contains(name)).collect();
    let rules: Vec<_> =
        Rule::VARIANTS.iter().copied().filter(|&rule| rule < Rule::Simulation).collect();
    assert_eq!(in_page, rules.iter().map(Rule::to_string).collect::<Vec<_>>());

    let cases: Vec<_> = Case::small().chain(Case::large(Level::Exact)).collect();
    let with_a_case: BTreeSet<_> = cases.iter().map(|case| case.rule).collect();
    assert_eq!(Vec::from_iter(with_a_case), rules);
    assert_eq!(cases.iter().map(Case::path).collect::<BTreeSet<_>>().len(), cases.len());
}
