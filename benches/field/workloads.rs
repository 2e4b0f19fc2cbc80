//! The conversations that cutters are measured on.

use std::io::Read;
use std::path::{Path, PathBuf};

use bodycut_sim::{Generator, Habit, Settings, Shape, Strategy, Window};
use strum::VariantArray;

pub type Bodies = [Vec<u8>];

pub struct Workload {
    pub name: String,
    source: Source,
}

enum Source {
    Simulated(Settings),
    /// Each history as one string, so that `provider_body/1` never copies.
    Flattened(Settings),
    Log(PathBuf),
}

impl Workload {
    pub fn published(window: Window, strategy: Strategy) -> Self {
        Self {
            name: format!("{window}-{strategy}"),
            source: Source::Simulated(Settings::published(window, strategy)),
        }
    }

    /// The published workloads up to `largest`, hard cases, the corpus log, and any in `more_logs`.
    pub fn all(largest: Window, more_logs: Option<&Path>) -> Vec<Self> {
        let windows = Window::PUBLISHED.into_iter().filter(|&window| window <= largest);
        let mut all: Vec<_> = windows
            .flat_map(|window| Strategy::VARIANTS.iter().map(move |&s| Self::published(window, s)))
            .collect();

        let plain =
            Settings { max_rounds: Some(120), ..Settings::new(Window(32_000), Strategy::Trim) };
        let changing = Settings { habits: vec![Habit::ChangingField], ..plain.clone() };
        let chains = Settings {
            shape: Shape::Anthropic,
            conversations: 100,
            max_rounds: Some(8),
            ..plain.clone()
        };
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus/langchain-agent.jsonl.zst");
        let mut logs: Vec<_> = more_logs
            .and_then(|folder| folder.read_dir().ok())
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
            .collect();
        logs.sort();
        all.extend([
            Self { name: "changing-field".into(), source: Source::Simulated(changing) },
            Self { name: "flat-prompt".into(), source: Source::Flattened(plain) },
            Self { name: "100-chains".into(), source: Source::Simulated(chains) },
        ]);
        all.extend([corpus].into_iter().chain(logs).filter_map(|path| {
            let name = path.file_name()?.to_str()?.strip_suffix(".jsonl.zst")?.into();
            Some(Self { name, source: Source::Log(path) })
        }));
        all
    }

    /// The size target is over the published workloads from 32K up, and logs over 5 MB.
    pub fn counts_for_size(&self, wire: u64) -> bool {
        match &self.source {
            Source::Simulated(settings) => {
                settings.generator == Generator::Go && settings.window >= Window(32_000)
            }
            Source::Flattened(_) => false,
            Source::Log(_) => wire > 5_000_000,
        }
    }

    pub fn bodies(&self) -> Vec<Vec<u8>> {
        match &self.source {
            Source::Simulated(settings) => settings.calls().map(|call| call.body).collect(),
            Source::Flattened(settings) => {
                let flatten = |body| {
                    serde_json::to_vec(
                        &serde_json::json!({"prompt": String::from_utf8(body).unwrap()}),
                    )
                };
                settings.calls().map(|call| flatten(call.body).unwrap()).collect()
            }
            Source::Log(path) => {
                let mut decoder = zstd::Decoder::new(std::fs::File::open(path).unwrap()).unwrap();
                decoder.window_log_max(31).unwrap();
                let mut text = String::new();
                decoder.read_to_string(&mut text).unwrap();
                text.lines().map(Vec::from).collect()
            }
        }
    }
}

pub fn wire(bodies: &Bodies) -> u64 {
    bodies.iter().map(|body| body.len() as u64).sum()
}

pub fn mib_per_s(bytes: u64, seconds: f64) -> f64 {
    bytes as f64 / f64::from(1 << 20) / seconds
}
