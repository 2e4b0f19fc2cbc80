//! The cases of the suite, and running them.

use std::fmt;
use std::ops::Range;

use bodycut_reference::Cutter;
use include_dir::{Dir, include_dir};

use super::shrink::shrink;
use super::{Failure, InProcess, Level, Script, Subject, Tally, judge};
use crate::rng::{Rng, chosen_seed, replay_command};

static VECTORS: Dir = include_dir!("$CARGO_MANIFEST_DIR/golden/vectors");

/// A script with a name.
#[derive(Clone, Debug)]
pub struct Case {
    /// What reports call it.
    pub name: String,
    /// The seed that made it, unless it is a vector.
    pub seed: Option<u64>,
    /// Its steps.
    pub script: Script,
}

impl Case {
    /// The seeds that the suite runs unless told otherwise.
    pub const DEFAULT_SEEDS: Range<u64> = 0..40;

    /// A vector file's case. An error names the line.
    pub fn vector(file_name: &str, text: &str) -> Result<Self, String> {
        Ok(Self { name: format!("vector {file_name}"), seed: None, script: Script::parse(text)? })
    }

    /// The golden vectors, which hold the answers of SkyWalking's own cutter.
    pub fn golden() -> impl Iterator<Item = Self> {
        VECTORS.files().map(|file| {
            let text = file.contents_utf8().expect("golden vectors are UTF-8");
            Self::vector(&file.path().to_string_lossy(), text).expect("golden vectors parse")
        })
    }

    /// For each seed: simulated traffic with faults, edits around the thresholds, and another
    /// writer's records.
    pub fn seeded(seeds: Range<u64>) -> impl Iterator<Item = Self> {
        seeds.flat_map(|seed| {
            let edits = Script::from_entropy(&Rng::new(seed).bytes(260));
            [
                ("simulation", Script::simulated(seed)),
                ("edits", edits),
                ("foreign", Script::foreign(seed)),
            ]
            .map(|(kind, script)| Self {
                name: format!("{kind} {seed}"),
                seed: Some(seed),
                script,
            })
        })
    }
}

/// A failed case, shrunk.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The case, with the smallest script found that still fails.
    pub case: Case,
    /// How that script fails.
    pub failure: Failure,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { case, failure } = self;
        write!(f, "{}, shrunk to {} steps: {failure}", case.name, case.script.0.len())
    }
}

/// Judges one case, and shrinks it if it fails.
pub fn check(subject: &mut dyn Subject, level: Level, case: Case) -> Result<Tally, Box<Finding>> {
    judge(subject, level, &case.script).map_err(|failure| {
        let (script, failure) = shrink(subject, level, &case.script, failure);
        Box::new(Finding { case: Case { script, ..case }, failure })
    })
}

/// Runs the suite of `bodycut conform` on the cutters that `new` makes.
///
/// # Panics
///
/// As [`assert_cases`] does.
pub fn assert_conforms<C: Cutter>(level: Level, new: impl Fn() -> C) {
    assert_cases(level, new, Case::golden().chain(Case::seeded(Case::DEFAULT_SEEDS)));
}

/// Runs `cases` on the cutters that `new` makes. With `BODYCUT_SEED` set, it runs that seed instead.
///
/// # Panics
///
/// At the first failure, with the shrunk case as a vector file and the command that replays it.
pub fn assert_cases<C: Cutter>(
    level: Level,
    new: impl Fn() -> C,
    cases: impl Iterator<Item = Case>,
) {
    let mut cases: Box<dyn Iterator<Item = Case>> = match chosen_seed() {
        Some(seed) => Box::new(Case::seeded(seed..seed + 1)),
        None => Box::new(cases),
    };
    let mut subject = InProcess::new(new);
    if let Some(finding) = cases.find_map(|case| check(&mut subject, level, case).err()) {
        panic!(
            "{finding}\n\n{}\n{}",
            finding.case.script.to_vector(),
            replay_command(finding.case.seed)
        );
    }
}
