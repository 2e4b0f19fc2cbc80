//! Naming cases, and the list of those that are known to fail.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use bodycut_sim::kit::Rule;

/// A rule, or one of its cases.
#[derive(Clone)]
pub struct Selector {
    text: String,
    rule: Rule,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.split('/').next().unwrap_or_default();
        let rule = name.parse().map_err(|_| format!("there is no rule {name:?}"))?;
        Ok(Self { text: text.into(), rule })
    }
}

impl Selector {
    pub fn matches(&self, rule: Rule, path: &str) -> bool {
        if self.text.contains('/') { self.text == path } else { self.rule == rule }
    }
}

#[derive(Clone)]
struct Entry {
    selector: Selector,
    /// It names a case, even if that one was skipped.
    is_met: bool,
    has_passed: bool,
    has_failed: bool,
}

/// Rules and cases that must fail. The list is wrong once one of them passes.
#[derive(Clone, Default)]
pub struct KnownFailures(Vec<Entry>);

impl KnownFailures {
    /// Reads one name a line. `#` starts a comment.
    pub fn read(path: &Path) -> Result<Self> {
        let mut entries = Vec::new();
        for (index, line) in super::read_text(path)?.lines().enumerate() {
            let name = line.split('#').next().unwrap_or_default().trim();
            if !name.is_empty() {
                let selector = name.parse().map_err(|why| anyhow!("line {}: {why}", index + 1))?;
                entries.push(Entry {
                    selector,
                    is_met: false,
                    has_passed: false,
                    has_failed: false,
                });
            }
        }
        Ok(Self(entries))
    }

    pub fn lists(&self, rule: Rule, path: &str) -> bool {
        self.0.iter().any(|entry| entry.selector.matches(rule, path))
    }

    /// Notes whether a case passed, if it ran.
    pub fn note(&mut self, rule: Rule, path: &str, passed: Option<bool>) {
        for entry in self.0.iter_mut().filter(|entry| entry.selector.matches(rule, path)) {
            entry.is_met = true;
            entry.has_passed |= passed == Some(true);
            entry.has_failed |= passed == Some(false);
        }
    }

    /// What is wrong with the list. Only a whole run shows that a rule passes, or that a name is no case.
    pub fn mistakes(&self, is_whole_suite: bool) -> Vec<String> {
        let mut mistakes = Vec::new();
        for Entry { selector: Selector { text, .. }, is_met, has_passed, has_failed } in &self.0 {
            if *has_passed && !has_failed && (is_whole_suite || text.contains('/')) {
                mistakes.push(format!("{text} passes now; take it off the known failures"));
            } else if is_whole_suite && !is_met {
                mistakes.push(format!("{text} is a known failure, but there is no such case"));
            }
        }
        mistakes
    }
}
