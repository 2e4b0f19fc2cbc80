//! `bodycut conform`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bodycut_fast::pack::Pack;
use bodycut_fast::provider_body::Fast;
use bodycut_reference::provider_body::Reference;
use bodycut_sim::kit::{Case, Finding, InProcess, Level, Program, Subject, Tally, check};
use serde_json::json;

use super::Global;
use crate::input::files_under;
use crate::output::{self, harmless, percent};

#[derive(clap::Args)]
pub struct Conform {
    /// Run just the vector files in this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["seed", "seeds"])]
    vectors: Option<PathBuf>,
    /// What to ask of COMMAND
    #[arg(long, value_enum, default_value_t = LevelName::Exact)]
    level: LevelName,
    /// Run just this seed, or start from it with --seeds
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many seeds to run [default: 40]
    #[arg(long, value_name = "COUNT")]
    seeds: Option<u64>,
    /// How long one answer may take before it counts as a hang
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Where to save the smallest failing case, as a vector file
    #[arg(long, value_name = "DIR", default_value = "conform-failures")]
    out: PathBuf,
    /// An adapter that speaks the protocol of docs/conformance.md
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LevelName {
    /// The reference's very bytes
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
        let subjects: Vec<(_, Box<dyn Subject>, _)> = match self.command.first() {
            None => vec![
                ("reference".into(), Box::new(InProcess::new(Reference::default)), level),
                ("fast".into(), Box::new(InProcess::new(Fast::default)), level),
                ("pack".into(), Box::new(InProcess::new(Pack::default)), Level::PACK),
            ],
            Some(program) => {
                let subject = Program::start(&self.command, self.timeout)
                    .with_context(|| format!("cannot start {program:?}"))?;
                vec![(
                    self.command.join(" ".as_ref()).to_string_lossy().into_owned(),
                    Box::new(subject),
                    level,
                )]
            }
        };
        let vectors = match &self.vectors {
            Some(folder) => read_vectors(folder)
                .with_context(|| format!("cannot read vectors from {folder:?}"))?,
            None if self.seed.is_some() => Vec::new(),
            None => Case::golden().collect(),
        };
        let first = self.seed.unwrap_or(0);
        let by_default = if self.vectors.is_some() {
            0
        } else {
            self.seed.map_or(Case::DEFAULT_SEEDS.end, |_| 1)
        };
        let seeds = first..first.saturating_add(self.seeds.unwrap_or(by_default));

        let mut is_well = true;
        for (name, mut subject, level) in subjects {
            let mut verdict =
                Verdict { name, level, passed: 0, tally: Tally::default(), finding: None };
            let bar = indicatif::ProgressBar::new(
                (vectors.len() as u64).saturating_add((seeds.end - seeds.start).saturating_mul(3)),
            );
            for case in bar.wrap_iter(vectors.iter().cloned().chain(Case::seeded(seeds.clone()))) {
                match check(&mut *subject, level, case) {
                    Ok(tally) => verdict.tally += tally,
                    Err(finding) => {
                        verdict.finding = Some((self.save(&finding)?, finding));
                        break;
                    }
                }
                verdict.passed += 1;
            }
            bar.finish_and_clear();
            is_well &= verdict.finding.is_none();
            // The verdict must reach the exit code even if nobody reads the report.
            self.print(&verdict, global.json).ok();
        }
        Ok(is_well)
    }

    fn save(&self, finding: &Finding) -> Result<PathBuf> {
        let path = self.out.join(format!("{}.jsonl", finding.failure.invariant));
        let saved = std::fs::create_dir_all(&self.out)
            .and_then(|()| std::fs::write(&path, finding.case.script.to_vector()));
        saved.with_context(|| format!("{finding}\nand the case cannot be saved as {path:?}"))?;
        Ok(path)
    }

    /// The command line that runs `selection` on the same subject.
    fn replay(&self, selection: &str) -> String {
        let level = if matches!(self.level, LevelName::Valid) { " --level valid" } else { "" };
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let command: String = words.map(|word| format!(" {}", shell_word(&word))).collect();
        format!(
            "bodycut conform{level} {selection}{}{command}",
            if command.is_empty() { "" } else { " --" }
        )
    }

    fn print(&self, verdict: &Verdict, json: bool) -> io::Result<()> {
        let Verdict { name, level, passed, tally, finding } = verdict;
        let level = match level {
            Level::Exact => "exact",
            Level::Valid => "valid",
            Level::Format(_) => "any-format",
        };
        let share = |landed: usize| {
            output::landed_pct(landed as u64, tally.wire as u64).filter(|_| landed > 0)
        };
        let (ours, reference) = (share(tally.landed), share(tally.reference_landed));
        let mut out = output::stdout();
        if json {
            let failure = finding.as_ref().map(|(path, finding)| {
                let Finding { case, failure } = &**finding;
                json!({"case": case.name, "seed": case.seed, "invariant": failure.invariant.to_string(), "detail": failure.detail, "vector": path.to_string_lossy()})
            });
            let line = json!({"subject": name, "level": level, "ok": finding.is_none(), "passed": passed, "landed_pct": ours, "reference_landed_pct": reference, "failure": failure});
            output::json_line(&mut out, &line)?;
        } else if let Some((path, finding)) = finding {
            writeln!(
                out,
                "{}: FAILED at the {level} level, after {passed} passed\n{}",
                harmless(name),
                harmless(&finding.to_string())
            )?;
            writeln!(out, "smallest case: {}", path.display())?;
            writeln!(
                out,
                "replay it:     {}",
                self.replay(&format!("--vectors {}", shell_word(&self.out.to_string_lossy())))
            )?;
            if let Some(seed) = finding.case.seed {
                writeln!(out, "or its seed:   {}", self.replay(&format!("--seed {seed}")))?;
            }
        } else {
            let beside = reference
                .map(|reference| format!(" (the reference: {})", percent(Some(reference))));
            writeln!(
                out,
                "{}: {} passed at the {level} level; landed {}{}",
                harmless(name),
                output::count(*passed, "case"),
                percent(ours),
                beside.unwrap_or_default()
            )?;
        }
        out.flush()
    }
}

struct Verdict {
    name: String,
    level: Level,
    passed: u64,
    tally: Tally,
    /// The first failure, and where its vector was saved.
    finding: Option<(PathBuf, Box<Finding>)>,
}

fn shell_word(word: &str) -> String {
    let is_plain =
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-=:".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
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
        let text = io::read_to_string(crate::input::text(std::fs::File::open(file)?)?)
            .context(name.to_string())?;
        Case::vector(&name, &text).map_err(|why| anyhow!("{name}, {why}"))
    };
    files.iter().map(read).collect()
}
