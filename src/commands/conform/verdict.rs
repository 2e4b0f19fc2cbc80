//! What a run came to, case by case and then by rule.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bodycut_sim::kit::{Finding, Level, Rule, Standard, Tally};
use serde_json::{Value, json};

use super::known::KnownFailures;
use crate::output::{self, count, harmless, percent};
use crate::table::Table;

pub enum Outcome {
    Passed(Tally),
    /// The first failure of each rule is saved.
    Failed(Box<Finding>, Option<Saved>),
    /// It failed, as the list of known failures says.
    Known(Box<Finding>),
    Skipped(&'static str),
    /// The subject had hung too often.
    NotRun,
}

pub struct Saved {
    pub path: PathBuf,
    /// The command line that runs it again.
    pub replay: String,
}

#[derive(Default)]
struct Counts {
    passed: u64,
    failed: u64,
    known: u64,
    skipped: u64,
    why_skipped: &'static str,
}

pub struct Verdict {
    subject: String,
    level: &'static str,
    profile: String,
    known: KnownFailures,
    json: bool,
    by_rule: BTreeMap<Rule, Counts>,
    tally: Tally,
    first_failure: Option<Value>,
}

impl Verdict {
    pub fn new(
        subject: &str,
        standard: Standard,
        profile: &str,
        known: KnownFailures,
        json: bool,
    ) -> Self {
        let level = match standard.level {
            Level::Exact => "exact",
            Level::Valid => "valid",
            Level::Format(_) => "any-format",
        };
        Self {
            subject: subject.into(),
            level,
            profile: profile.into(),
            known,
            json,
            by_rule: BTreeMap::new(),
            tally: Tally::default(),
            first_failure: None,
        }
    }

    pub fn expects_failure(&self, rule: Rule, path: &str) -> bool {
        self.known.lists(rule, path)
    }

    pub fn add(&mut self, rule: Rule, path: &str, outcome: Outcome) {
        let counts = self.by_rule.entry(rule).or_default();
        let (result, passed, failure) = match &outcome {
            Outcome::Passed(tally) => {
                counts.passed += 1;
                // The other cases are no traffic, and would drown its figures.
                if rule == Rule::Simulation {
                    self.tally += *tally;
                }
                ("passed", Some(true), None)
            }
            Outcome::Failed(finding, saved) => {
                counts.failed += 1;
                let failure = failure_json(finding, saved.as_ref());
                self.first_failure.get_or_insert_with(|| failure.clone());
                ("failed", Some(false), Some(failure))
            }
            Outcome::Known(finding) => {
                counts.known += 1;
                ("known", Some(false), Some(failure_json(finding, None)))
            }
            Outcome::Skipped(why) => {
                counts.skipped += 1;
                counts.why_skipped = why;
                ("skipped", None, None)
            }
            Outcome::NotRun => {
                counts.skipped += 1;
                counts.why_skipped = "the cutter hung too often";
                ("skipped", None, None)
            }
        };
        self.known.note(rule, path, passed);
        let mut out = output::stdout();
        // The verdict must reach the exit code even if nobody reads the report.
        if self.json {
            let why = passed.is_none().then_some(counts.why_skipped);
            let line = json!({"subject": self.subject, "case": path, "rule": rule.to_string(), "result": result, "why": why, "failure": failure});
            output::json_line(&mut out, &line).ok();
        } else if let Outcome::Failed(finding, Some(saved)) = &outcome {
            let text = format!("FAILED {finding}\n  replay it: {}\n", saved.replay);
            writeln!(out, "{}", harmless(&text)).ok();
        }
    }

    /// Prints the table and the totals, and says whether the subject passed.
    pub fn finish(self, is_whole_suite: bool) -> Result<bool> {
        let mut total = Counts::default();
        for counts in self.by_rule.values() {
            total.passed += counts.passed;
            total.failed += counts.failed;
            total.known += counts.known;
            total.skipped += counts.skipped;
        }
        ensure!(total.passed + total.failed + total.known > 0, "no case was run");
        let mistakes = self.known.mistakes(is_whole_suite);
        let is_ok = total.failed == 0 && mistakes.is_empty();
        self.print(&total, &mistakes, is_ok).ok();
        Ok(is_ok)
    }

    fn print(&self, total: &Counts, mistakes: &[String], is_ok: bool) -> io::Result<()> {
        let Self { subject, level, profile, tally, .. } = self;
        let share = |landed: usize| match landed {
            0 => None,
            _ => output::landed_pct(landed as u64, tally.wire as u64),
        };
        let (ours, reference) = (share(tally.landed), share(tally.reference_landed));
        if self.json {
            let line = json!({
                "subject": subject, "level": level, "profile": profile, "ok": is_ok,
                "passed": total.passed, "failed": total.failed, "known": total.known,
                "skipped": total.skipped, "landed_pct": ours, "reference_landed_pct": reference,
                "failure": self.first_failure, "known_failure_mistakes": mistakes,
            });
            let mut out = output::stdout();
            output::json_line(&mut out, &line)?;
            return out.flush();
        }
        self.print_table()?;
        let mut text = String::new();
        for mistake in mistakes {
            text += &format!("{mistake}\n");
        }
        text += &format!("{subject}: {}", if is_ok { "" } else { "FAILED; " });
        text += &format!("{} passed at the {level} level", count(total.passed, "case"));
        for (number, what) in
            [(total.failed, "failed"), (total.known, "known to fail"), (total.skipped, "skipped")]
        {
            if number > 0 {
                text += &format!(", {number} {what}");
            }
        }
        if ours.is_some() {
            text += &format!("; landed {}", percent(ours));
        }
        if reference.is_some() {
            text += &format!(" (the reference: {})", percent(reference));
        }
        let mut out = output::stdout();
        writeln!(out, "{}", harmless(&text))?;
        out.flush()
    }

    fn print_table(&self) -> io::Result<()> {
        let mut table =
            Table::new(false, &["RULE", ">PASSED", ">FAILED", ">KNOWN", ">SKIPPED", ""]);
        for (rule, counts) in &self.by_rule {
            let mut cells = vec![rule.to_string()];
            for number in [counts.passed, counts.failed, counts.known, counts.skipped] {
                cells.push(if number == 0 { "-".into() } else { number.to_string() });
            }
            cells.push(counts.why_skipped.into());
            table.row(&(), || cells)?;
        }
        table.flush()
    }
}

fn failure_json(Finding { case, failure }: &Finding, saved: Option<&Saved>) -> Value {
    let (field, field_rule) = failure.field.clone().unzip();
    json!({
        "case": case.path(), "seed": case.seed, "invariant": failure.invariant.to_string(),
        "field": field, "field_rule": field_rule.map(|rule| rule.to_string()),
        "detail": failure.detail, "vector": saved.map(|saved| saved.path.to_string_lossy()),
    })
}
