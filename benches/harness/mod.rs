//! The cost benchmark: it measures into one JSON record, from which the docs' tables are drawn.
//!
//! Every setting is an argument. The binary under test runs with an empty environment.

mod commands;
mod comparison;
mod cutting;
mod everyday;
mod fairness;
#[path = "../field/mod.rs"]
mod field;
mod flat;
mod overhead;
mod postgres;
mod probe;
mod proxy;
mod receiver;
#[path = "../rig/mod.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
pub mod rig;
mod scaling;
pub mod tables;
mod teams;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};

#[derive(clap::Parser)]
pub struct Options {
    /// A smoke run of seconds, which publishes nothing
    #[arg(long)]
    quick: bool,
    /// Write the record here, and leave the docs alone
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,
    /// Redraw the docs' tables from the published record
    #[arg(long)]
    render: bool,
    /// Fail if the docs' tables are not those of the published record
    #[arg(long)]
    check: bool,
    /// Run only the fairness experiment, with this bound
    #[arg(long, value_name = "BOUND", value_parser = fairness::BOUNDS.map(|bound| bound.name))]
    fairness: Option<String>,
    /// Run only these sections, which publishes nothing
    #[arg(long, value_name = "SECTION", value_delimiter = ',', value_parser = SECTIONS.map(|section| section.0))]
    only: Vec<String>,
    /// A folder of further NAME.jsonl.zst logs to compare cutters on
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// A folder of NAME.tar.zst archives, each with one team's logs
    #[arg(long, value_name = "DIR")]
    teams: Option<PathBuf>,
    /// Measure PostgreSQL too. It must be installed, and the benchmark starts one of its own
    #[arg(long)]
    postgres: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// How much to run.
pub struct Plan {
    is_quick: bool,
    logs: Option<PathBuf>,
    teams: Option<PathBuf>,
    pub has_postgres: bool,
    /// The one bound to try, if not all.
    bound: Option<String>,
}

impl Plan {
    pub fn quick() -> Self {
        Self { is_quick: true, logs: None, teams: None, has_postgres: false, bound: None }
    }

    fn pick<T>(&self, quick: T, full: T) -> T {
        if self.is_quick { quick } else { full }
    }
}

/// A part of the record, and what measures its rows.
type Section = (&'static str, fn(&Plan) -> Vec<Value>);

const SECTIONS: [Section; 19] = [
    ("overhead", overhead::measure),
    ("resources", receiver::resources),
    ("throughput", receiver::throughput),
    ("captures", receiver::captures),
    ("fairness", fairness::measure),
    ("proxy", proxy::speed),
    ("streams", proxy::open_streams),
    ("cutting", cutting::measure),
    ("everyday", everyday::measure),
    ("commands", commands::measure),
    ("scaling", scaling::measure),
    ("flat", flat::measure),
    ("teams", teams::measure),
    ("search", teams::search),
    ("postgres-rates", postgres::rates),
    ("postgres-turns", postgres::alternating),
    ("postgres-tables", postgres::gateways),
    ("sizes", comparison::sizes),
    ("cutters", comparison::cutters),
];

pub fn measure(plan: &Plan, is_wanted: impl Fn(&str) -> bool) -> Value {
    let mut record = json!({"machine": probe::machine()});
    for (name, measure) in SECTIONS.iter().filter(|(name, _)| is_wanted(name)) {
        eprintln!("measuring {name}");
        record[name] = measure(plan).into();
    }
    record
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn run(mut options: Options) -> ExitCode {
    let published = repository().join("docs/cost.json");
    if !options.render && !options.check {
        options.only.extend(options.fairness.as_ref().map(|_| "fairness".into()));
        let plan = if options.quick {
            Plan::quick()
        } else {
            Plan {
                is_quick: false,
                logs: options.logs,
                teams: options.teams,
                has_postgres: options.postgres,
                bound: options.fairness,
            }
        };
        let record = measure(&plan, |name| {
            options.only.is_empty() || options.only.iter().any(|wanted| wanted == name)
        });
        for (name, table) in tables::TABLES
            .iter()
            .map(|(name, table)| (name, table(&record)))
            .filter(|(_, table)| table.lines().count() > 2)
        {
            println!("\n{name}\n{table}");
        }
        let publishes = options.json.is_none() && !options.quick && options.only.is_empty();
        if let Some(path) = options.json.as_ref().or(publishes.then_some(&published)) {
            std::fs::write(path, format!("{record:#}\n")).unwrap();
        }
        if !publishes {
            return ExitCode::SUCCESS;
        }
    }
    let record = serde_json::from_slice(&std::fs::read(published).unwrap()).unwrap();
    let pages = repository()
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([repository().join("README.md")]);
    let mut code = ExitCode::SUCCESS;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        match tables::redraw(&text, &record) {
            fresh if fresh == text => {}
            fresh if !options.check => std::fs::write(&page, fresh).unwrap(),
            _ => {
                eprintln!(
                    "{} is stale; run `cargo bench --bench cost -- --render`",
                    page.display()
                );
                code = ExitCode::FAILURE;
            }
        }
    }
    code
}
