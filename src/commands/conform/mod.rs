//! `bodycut conform`.

mod known;
mod verdict;

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bodycut_fast::pack::Pack;
use bodycut_fast::provider_body::Fast;
use bodycut_reference::provider_body::Reference;
use bodycut_sim::kit::{
    Case, Finding, InProcess, Invariant, Level, PROFILES, Program, Standard, Subject, check,
};
use clap::builder::PossibleValuesParser;

use super::Global;
use bodycut_calls::log::files_under;
use known::{KnownFailures, Selector};
use verdict::{Outcome, Saved, Verdict};

/// How long one failure, and all of a run's, may take to shrink.
const SHRINK_ONE: Duration = Duration::from_secs(4);
const SHRINK_ALL: Duration = Duration::from_secs(15);
/// Each hang costs a whole timeout, so after this many the other cases are not run.
const MAX_HANGS: usize = 3;

#[derive(clap::Args)]
pub struct Conform {
    /// What to ask of COMMAND
    #[arg(long, value_enum, default_value_t = LevelName::Exact)]
    level: LevelName,
    /// Which of SkyWalking's releases COMMAND follows
    #[arg(long, default_value = PROFILES[0].0, value_parser = PossibleValuesParser::new(PROFILES.map(|(name, _)| name)))]
    profile: String,
    /// Run just this rule or case; can be given several times
    #[arg(long, value_name = "RULE[/CASE]")]
    only: Vec<Selector>,
    /// A list of rules and cases that must fail, one to a line
    #[arg(long, value_name = "FILE")]
    known_failures: Option<PathBuf>,
    /// Run just this vector file, or those in this folder
    #[arg(long, value_name = "PATH", conflicts_with_all = ["seed", "seeds"])]
    vectors: Option<PathBuf>,
    /// Run just this seed, or start from it with --seeds
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many seeds to run [default: 20]
    #[arg(long, value_name = "COUNT")]
    seeds: Option<u64>,
    /// How long one answer may take before it counts as a hang
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Where to save the smallest failing case of each rule, as a vector file
    #[arg(long, value_name = "DIR", default_value = "conform-failures")]
    out: PathBuf,
    /// An adapter that speaks the protocol of docs/conformance.md
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LevelName {
    /// The reference's very bytes and refusals
    Exact,
    /// Any records that the reference reader rebuilds
    Valid,
}

impl Conform {
    pub fn run(self, global: &Global) -> Result<bool> {
        let level = match self.level {
            LevelName::Exact => Level::Exact,
            LevelName::Valid => Level::Valid,
        };
        let (_, profile) =
            *PROFILES.iter().find(|(name, _)| *name == self.profile).expect("listed");
        let standard = Standard::new(level, profile);
        let known = match &self.known_failures {
            Some(path) => KnownFailures::read(path)
                .with_context(|| format!("cannot read known failures from {path:?}"))?,
            None => KnownFailures::default(),
        };
        let fixed = match &self.vectors {
            Some(path) => {
                read_vectors(path).with_context(|| format!("cannot read vectors from {path:?}"))?
            }
            None if self.seed.is_some() => Vec::new(),
            None => Case::small().chain(Case::large(level)).collect(),
        };
        let run = |name: &str, subject: &mut dyn Subject, standard: Standard| {
            let verdict = Verdict::new(name, standard, &self.profile, known.clone(), global.json);
            self.judge(subject, standard, &fixed, verdict)
        };
        let Some(program) = self.command.first() else {
            let verdicts = [
                run("reference", &mut InProcess::new(|| Reference::new(profile)), standard)?,
                run("fast", &mut InProcess::new(|| Fast::new(profile)), standard)?,
                run("pack", &mut InProcess::new(Pack::default), Level::PACK.into())?,
            ];
            return Ok(!verdicts.contains(&false));
        };
        let mut subject = Program::start(&self.command, self.timeout)
            .with_context(|| format!("cannot start {program:?}"))?;
        run(&self.command.join(" ".as_ref()).to_string_lossy(), &mut subject, standard)
    }

    fn seeds(&self) -> std::ops::Range<u64> {
        let first = self.seed.unwrap_or(0);
        let count = match (self.seeds, self.seed, &self.vectors) {
            (Some(count), ..) => count,
            (None, Some(_), _) => 1,
            (None, None, Some(_)) => 0,
            (None, None, None) => Case::DEFAULT_SEEDS.end,
        };
        first..first.saturating_add(count)
    }

    fn judge(
        &self,
        subject: &mut dyn Subject,
        standard: Standard,
        fixed: &[Case],
        mut verdict: Verdict,
    ) -> Result<bool> {
        let standard = standard.fitted_to(subject);
        let seeds = self.seeds();
        let seeded = (seeds.end - seeds.start).saturating_mul(Case::PER_SEED);
        let bar = indicatif::ProgressBar::new(seeded.saturating_add(fixed.len() as u64));
        let mut saved_rules = HashSet::new();
        let mut shrink_time = SHRINK_ALL;
        let mut hangs = 0;
        for case in bar.wrap_iter(fixed.iter().cloned().chain(Case::seeded(seeds))) {
            let (rule, path) = (case.rule, case.path());
            if !self.only.is_empty() && !self.only.iter().any(|only| only.matches(rule, &path)) {
                continue;
            }
            let outcome = match standard.excuses(&case) {
                Some(why) => Outcome::Skipped(why),
                None if hangs >= MAX_HANGS => Outcome::NotRun,
                None => match check(subject, standard, case) {
                    Ok(tally) => Outcome::Passed(tally),
                    Err(finding) if verdict.expects_failure(rule, &path) => Outcome::Known(finding),
                    Err(mut finding) => {
                        hangs += usize::from(finding.failure.invariant == Invariant::NoHang);
                        let mut saved = None;
                        if saved_rules.insert(rule) {
                            let start = Instant::now();
                            if finding.failure.invariant != Invariant::NoHang {
                                finding.shrink(subject, standard, shrink_time.min(SHRINK_ONE));
                            }
                            shrink_time = shrink_time.saturating_sub(start.elapsed());
                            saved = Some(self.save(&finding)?);
                        }
                        Outcome::Failed(finding, saved)
                    }
                },
            };
            bar.suspend(|| verdict.add(rule, &path, outcome));
        }
        bar.finish_and_clear();
        let is_whole_suite = self.only.is_empty() && self.vectors.is_none() && self.seed.is_none();
        verdict.finish(is_whole_suite)
    }

    fn save(&self, finding: &Finding) -> Result<Saved> {
        let path = self.out.join(format!("{}.jsonl", finding.case.rule));
        let saved = std::fs::create_dir_all(&self.out)
            .and_then(|()| std::fs::write(&path, finding.case.to_vector()));
        saved.with_context(|| format!("{finding}\nand the case cannot be saved as {path:?}"))?;

        let mut words = vec!["bodycut".into(), "conform".into()];
        if let LevelName::Valid = self.level {
            words.push("--level valid".into());
        }
        if self.profile != PROFILES[0].0 {
            words.push(format!("--profile {}", self.profile));
        }
        words.push(format!("--vectors {}", shell_words::quote(&path.to_string_lossy())));
        if !self.command.is_empty() {
            words.push("--".into());
            words.extend(
                self.command
                    .iter()
                    .map(|word| shell_words::quote(&word.to_string_lossy()).into_owned()),
            );
        }
        Ok(Saved { path, replay: words.join(" ") })
    }
}

fn read_vectors(folder: &Path) -> Result<Vec<Case>> {
    let files = if folder.is_file() { vec![folder.into()] } else { files_under(folder)? };
    let files: Vec<_> = files
        .into_iter()
        .filter(|file| file.extension().is_some_and(|extension| extension == "jsonl"))
        .collect();
    ensure!(!files.is_empty(), "it has no .jsonl files");
    let read = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let text = read_text(file).context(name.to_string())?;
        Case::vector(&name, &text).map_err(|why| anyhow!("{name}, {why}"))
    };
    files.iter().map(read).collect()
}

fn read_text(path: &Path) -> Result<String> {
    Ok(io::read_to_string(bodycut_calls::log::text(std::fs::File::open(path)?)?)?)
}
