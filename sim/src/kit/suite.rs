//! The cases of the suite, and running them.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use bodycut_reference::Cutter;
use bodycut_reference::provider_body::Profile;

use super::{
    Failure, InProcess, Level, Rule, Script, Standard, Step, Subject, Tally, cases, judge,
};
use crate::rng::{Rng, chosen_seed, replay_command};

/// A script with a name.
#[derive(Clone, Debug)]
pub struct Case {
    /// What reports call it, after its rule.
    pub name: String,
    /// The rule that it is there for.
    pub rule: Rule,
    /// The seed that made it, if one did.
    pub seed: Option<u64>,
    /// Its steps.
    pub script: Script,
    /// Whose records the answers in its steps are.
    pub(super) profile: Profile,
    pub(super) is_exact_only: bool,
}

impl Case {
    /// The seeds that the suite runs unless told otherwise.
    pub const DEFAULT_SEEDS: Range<u64> = 0..20;
    /// How many cases each seed makes.
    pub const PER_SEED: u64 = 4;

    pub(super) fn new(rule: Rule, name: impl ToString, steps: Vec<Step>) -> Self {
        Self {
            name: name.to_string(),
            rule,
            seed: None,
            script: Script(steps),
            profile: Profile::default(),
            is_exact_only: false,
        }
    }

    /// The golden vectors, which hold the answers of SkyWalking's own cutter.
    pub fn golden() -> impl Iterator<Item = Self> {
        cases::golden()
    }

    /// The golden vectors, and the cases written for each rule.
    pub fn small() -> impl Iterator<Item = Self> {
        Self::golden().chain(cases::written())
    }

    /// The recipes, which take counts and lengths past 2^16 and 2^24.
    pub fn large(level: Level) -> impl Iterator<Item = Self> {
        cases::recipes(level)
    }

    /// For each seed: simulated traffic with faults, edits around the thresholds, and another
    /// writer's records, with and without left-out bytes.
    pub fn seeded(seeds: Range<u64>) -> impl Iterator<Item = Self> {
        seeds.flat_map(|seed| {
            let scripts: [_; Self::PER_SEED as usize] = [
                (Rule::Simulation, Script::simulated(seed)),
                (Rule::Edits, Script::from_entropy(&Rng::new(seed).bytes(260), 1 << 20)),
                (Rule::Foreign, Script::foreign(seed, false)),
                (Rule::ForeignLeftOut, Script::foreign(seed, true)),
            ];
            scripts
                .map(|(rule, script)| Self { seed: Some(seed), ..Self::new(rule, seed, script.0) })
        })
    }

    /// Its rule and name, as `RULE/NAME`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.rule, self.name)
    }
}

/// A failed case.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The case, up to the step that fails.
    pub case: Case,
    /// How it fails.
    pub failure: Failure,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.case.path(), self.failure)
    }
}

/// Judges one case. Answers that it holds for another profile are passed over.
pub fn check(
    subject: &mut dyn Subject,
    standard: Standard,
    mut case: Case,
) -> Result<Tally, Box<Finding>> {
    if case.profile != standard.profile {
        case.script.0.iter_mut().for_each(Step::drop_answer);
        case.profile = standard.profile;
    }
    judge(subject, standard, &case.script).map_err(|failure| {
        case.script.0.truncate(failure.step + 1);
        Box::new(Finding { case, failure })
    })
}

/// Runs the suite of `bodycut conform` on the cutters that `new` makes.
///
/// # Panics
///
/// As [`assert_cases`] does.
pub fn assert_conforms<C: Cutter>(standard: impl Into<Standard>, new: impl Fn() -> C) {
    let standard = standard.into();
    let cases = Case::small().chain(Case::seeded(Case::DEFAULT_SEEDS));
    assert_cases(standard, new, cases.chain(Case::large(standard.level)));
}

/// Runs `cases` on the cutters that `new` makes. With `BODYCUT_SEED` set, it runs that seed instead.
///
/// # Panics
///
/// At the first failure, with the shrunk case as a vector file and the command that replays it.
pub fn assert_cases<C: Cutter>(
    standard: impl Into<Standard>,
    new: impl Fn() -> C,
    cases: impl Iterator<Item = Case>,
) {
    let cases: Box<dyn Iterator<Item = Case>> = match chosen_seed() {
        Some(seed) => Box::new(Case::seeded(seed..seed + 1)),
        None => Box::new(cases),
    };
    let mut subject = InProcess::new(new);
    let standard = standard.into().fitted_to(&mut subject);
    for case in cases.filter(|case| standard.excuses(case).is_none()) {
        if let Err(mut finding) = check(&mut subject, standard, case) {
            finding.shrink(&mut subject, standard, Duration::from_secs(3));
            let replay = replay_command(finding.case.seed);
            panic!("{finding}\n\n{}\n{replay}", finding.case.to_vector());
        }
    }
}
