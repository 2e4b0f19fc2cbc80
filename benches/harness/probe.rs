//! Instruments: the machine, the binary, clocks and memory. What needs `/proc` is null without it.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::rig::server::{Request, Served};

fn proc_field(path: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines()
        .find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
}

pub fn machine() -> Value {
    let rustc = Command::new("rustc").arg("--version").output().ok();
    json!({
        "date": humantime::format_rfc3339_seconds(SystemTime::now()).to_string()[..10],
        "cpu": proc_field("/proc/cpuinfo", "model name"),
        "cores": cores(),
        "system": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        "memory_mb": megabytes("/proc/meminfo", "MemTotal"),
        "bodycut": env!("CARGO_PKG_VERSION"),
        "rustc": rustc.and_then(|output| Some(str::from_utf8(&output.stdout).ok()?.split(' ').nth(1)?.to_owned())),
        "zstd": zstd::zstd_safe::version_string(),
        "sqlite": rusqlite::version(),
    })
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

fn megabytes(path: &str, name: &str) -> Option<f64> {
    Some(proc_field(path, name)?.strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn resident_mb(pid: u32) -> Option<f64> {
    megabytes(&format!("/proc/{pid}/status"), "VmRSS")
}

pub fn peak_mb(pid: u32) -> Option<f64> {
    megabytes(&format!("/proc/{pid}/status"), "VmHWM")
}

/// User and system time.
pub fn cpu_seconds(pid: u32) -> Option<f64> {
    cpu_times(pid, 2)
}

/// With that of its children that have ended.
pub fn cpu_seconds_with_children(pid: u32) -> Option<f64> {
    cpu_times(pid, 4)
}

/// Linux reports them in hundredths of a second.
fn cpu_times(pid: u32, count: usize) -> Option<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(count);
    times.map(|ticks| Some(ticks.parse::<f64>().ok()? / 100.0)).sum()
}

/// The value that `share` of the samples are at or below.
pub fn percentile(samples: &mut [f64], share: f64) -> Option<f64> {
    samples.sort_by(f64::total_cmp);
    samples.get(((samples.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied()
}

pub fn seconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let value = std::hint::black_box(work());
    (start.elapsed().as_secs_f64(), value)
}

/// The least of what `run` returns, over as many runs as start within `budget`.
pub fn best(budget: Duration, mut run: impl FnMut() -> f64) -> f64 {
    let (start, first) = (Instant::now(), run());
    std::iter::from_fn(|| (start.elapsed() < budget).then(&mut run)).take(200).fold(first, f64::min)
}

/// `request` under one of the keys of [`Bench::serve`].
pub fn keyed(request: Request, key: usize) -> Request {
    request.with("x-api-key", &format!("key-{key}"))
}

/// A folder to run the binary in, on the disk that holds the build.
pub struct Bench(tempfile::TempDir);

impl Bench {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn store(&self) -> bodycut_store::Store {
        bodycut_store::Store::open(self.path("bodycut.db")).unwrap()
    }

    /// The closed store's file, less an empty one.
    pub fn landed(&self) -> u64 {
        let empty = Self::new();
        drop(empty.store());
        let size = |bench: &Self| bench.path("bodycut.db").metadata().unwrap().len();
        size(self) - size(&empty)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bodycut"));
        command
            .args(line.split_whitespace())
            .current_dir(self.0.path())
            .env_clear()
            .stdout(Stdio::null());
        command
    }

    /// Runs a command that must succeed, and returns its time.
    pub fn time(&self, line: &str) -> f64 {
        let (seconds, status) = seconds(|| self.command(line).status().unwrap());
        assert!(status.success(), "{line}");
        seconds
    }

    /// Serves with the keys `key-0`, `key-1` and so on, each of a tenant of its own.
    pub fn serve(&self, keys: usize, options: &str) -> Served {
        std::fs::write(
            self.path("keys"),
            (0..keys).map(|key| format!("key-{key} tenant-{key}\n")).collect::<String>(),
        )
        .unwrap();
        Served::start(self.command(&format!("serve --keys keys {options}")))
    }
}
