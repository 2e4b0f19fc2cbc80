//! Each rule has a case that fails without it: `planted_rules.jsonl` breaks one rule at a time in
//! the example adapter, and that rule's own cases must notice.

use std::time::Duration;

use bodycut_sim::kit::{Case, Level, PROFILES, Program, Rule, Standard, check};
use serde::Deserialize;
use strum::VariantArray;

const ADAPTER: &str = include_str!("../examples/adapter.py");

#[derive(Deserialize)]
struct Bug {
    rule: String,
    bug: String,
    old: String,
    new: String,
    profile: Option<String>,
}

/// The first of `cases` that the adapter with this source fails.
fn first_failure(source: &str, profile: &str, cases: impl Iterator<Item = Case>) -> Option<String> {
    let command = ["python3", "-c", source, "--profile", profile].map(Into::into);
    let mut adapter = Program::start(&command, Duration::from_secs(60)).unwrap();
    let (_, profile) = PROFILES.into_iter().find(|(name, _)| *name == profile).unwrap();
    let standard = Standard::new(Level::Exact, profile);
    let mut findings = cases.filter_map(|case| check(&mut adapter, standard, case).err());
    findings.next().map(|finding| finding.to_string())
}

#[test]
fn with_no_bug_planted_the_adapter_passes() {
    assert_eq!(first_failure(ADAPTER, "matched", Case::small()), None);
}

#[test]
fn each_rules_own_cases_catch_a_bug_in_it() {
    let lines = include_str!("planted_rules.jsonl").lines();
    let bugs: Vec<Bug> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let cases: Vec<_> = Case::small().chain(Case::large(Level::Exact)).collect();
    for &rule in Rule::VARIANTS.iter().filter(|&&rule| rule < Rule::Simulation) {
        let bug = bugs.iter().find(|bug| bug.rule == rule.to_string());
        let Bug { bug, old, new, profile, .. } = bug.unwrap_or_else(|| panic!("{rule} has no bug"));
        assert_eq!(ADAPTER.matches(old).count(), 1, "{rule}: {old}");
        let own_cases = cases.iter().filter(|case| case.rule == rule).cloned();
        let profile = profile.as_deref().unwrap_or("matched");
        let failure = first_failure(&ADAPTER.replace(old, new), profile, own_cases);
        // A substitution that is no longer Python would fail before its first case.
        assert!(failure.is_some_and(|why| !why.contains("opening a session")), "{rule}: {bug}");
    }
}
