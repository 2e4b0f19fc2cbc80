//! A whole team's logs, each a session of its own: their size beside `tar | zstd --long`, and
//! searching them beside ripgrep.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use bodycut_sim::{Settings, Strategy, Window};
use serde_json::{Value, json};

use super::Plan;
use super::field::contestants::whole_log;
use super::probe::{Bench, best, keyed, seconds};
use super::receiver::send_all;
use super::rig::server::Request;

/// How many conversations reach the server at a time.
pub const LIVE: usize = 8;
/// Long enough for a server to find its sessions idle, and to pack them.
pub const REST: Duration = Duration::from_secs(16);

/// Text that is nowhere, in few sessions, and in most.
const LITERALS: [&str; 3] = ["zq-not-there", "denied", "import"];

pub fn measure(plan: &Plan) -> Vec<Value> {
    teams(plan).map(|(name, bench)| run(plan, &name, &bench)).collect()
}

/// `grep` beside ripgrep, which is left out where it is not installed.
pub fn search(plan: &Plan) -> Vec<Value> {
    let budget = Duration::from_millis(plan.pick(0, 1_500));
    let mut rows = Vec::new();
    for (name, bench) in teams(plan) {
        bench.time("cut logs");
        // Both print into a pipe, since ripgrep stops at the first match if nobody reads.
        let time = |script: String| {
            let mut shell = Command::new("sh");
            shell.args(["-c", &format!("{script} | wc -l")]).current_dir(bench.path(""));
            shell.env("B", env!("CARGO_BIN_EXE_bodycut")).env_remove("BODYCUT_STORE");
            1e3 * best(budget, || seconds(|| shell.output().unwrap()).0)
        };
        let has = |tool| Command::new(tool).arg("--version").output().is_ok();
        let has_archive = has("rg") && has("zstd");
        if has_archive {
            time("tar -cf - logs | zstd -qf -3 --long=27 -o logs.zst".into());
        }
        for literal in LITERALS {
            let listed =
                bench.command(&format!("grep -lF {literal}")).stdout(Stdio::piped()).output();
            rows.push(json!({
                "team": name, "literal": literal,
                "sessions": listed.unwrap().stdout.iter().filter(|&&byte| byte == b'\n').count(),
                "ms": time(format!("$B grep -F {literal}")),
                "list_ms": time(format!("$B grep -lF {literal}")),
                "rg_ms": has("rg").then(|| time(format!("rg -oF {literal} logs"))),
                "zstd_rg_ms": has_archive.then(|| time(format!("zstd -dc --long=27 logs.zst | rg -aoF {literal}"))),
            }));
        }
    }
    rows
}

/// Each team's name, and a folder with its logs.
pub fn teams(plan: &Plan) -> impl Iterator<Item = (String, Bench)> {
    let archives = plan.teams.iter().flat_map(|folder| sorted_files(folder)).filter_map(|path| {
        Some((path.file_name()?.to_str()?.strip_suffix(".tar.zst")?.into(), unpack(&path)))
    });
    archives.chain(plan.teams.is_none().then(|| ("simulated".into(), simulated())))
}

fn sorted_files(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter();
    entries.map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file()).collect()
}

fn tar(arguments: &[&str], bench: &Bench) {
    let output = Command::new("tar").args(arguments).current_dir(bench.path("")).output().unwrap();
    assert!(output.status.success(), "tar {arguments:?}");
}

/// A folder with the archive's logs under `logs`.
fn unpack(archive: &Path) -> Bench {
    let bench = Bench::new();
    let mut decoder = zstd::Decoder::new(std::fs::File::open(archive).unwrap()).unwrap();
    let mut plain = std::fs::File::create(bench.path("logs.tar")).unwrap();
    std::io::copy(&mut decoder, &mut plain).unwrap();
    std::fs::create_dir(bench.path("logs")).unwrap();
    tar(&["-xf", "logs.tar", "-C", "logs"], &bench);
    bench
}

fn simulated() -> Bench {
    let bench = Bench::new();
    std::fs::create_dir(bench.path("logs")).unwrap();
    for seed in 0..10 {
        let settings = Settings { seed, ..Settings::new(Window(32_000), Strategy::Trim) };
        let lines = settings.calls().take(10).flat_map(|call| [call.body, b"\n".into()]);
        let log = lines.collect::<Vec<_>>().concat();
        std::fs::write(bench.path(&format!("logs/{seed}.jsonl")), log).unwrap();
    }
    bench
}

/// Makes a tar of the logs in order of name, and returns how many they are.
pub fn archive(bench: &Bench, file: &str) -> usize {
    let logs = sorted_files(&bench.path("logs"));
    let names = logs.iter().map(|log| log.strip_prefix(bench.path("")).unwrap().to_str().unwrap());
    tar(&["-cf", file].into_iter().chain(names).collect::<Vec<_>>(), bench);
    logs.len()
}

fn run(plan: &Plan, name: &str, bench: &Bench) -> Value {
    let logs = archive(bench, "logs.tar");
    let archive = [std::fs::read(bench.path("logs.tar")).unwrap()];
    bench.time("cut logs");
    let stored = bench.landed();
    bench.time("compact");
    bench.time("verify");
    json!({
        "team": name, "logs": logs, "wire": archive[0].len(),
        "stored": stored, "served": served(plan, &puts(bench)), "compacted": bench.landed(),
        "zstd_3": whole_log::<3, true>(&archive)[0].len(),
        "zstd_19": whole_log::<19, true>(&archive)[0].len(),
    })
}

/// For each log of a team, a request for each of its bodies.
pub fn puts(bench: &Bench) -> Vec<Vec<Request>> {
    let mut lists = Vec::new();
    for (session, log) in sorted_files(&bench.path("logs")).iter().enumerate() {
        let put = |(id, body)| keyed(Request::new(&format!("PUT /bodies/{session}/{id}"), body), 0);
        lists.push((1..).zip(std::fs::read_to_string(log).unwrap().lines()).map(put).collect());
    }
    lists
}

/// The size of a running server's store, once it has had these requests.
fn served(plan: &Plan, lists: &[Vec<Request>]) -> u64 {
    let bench = Bench::new();
    let server = bench.serve(1, "");
    send_all(&server, lists, LIVE);
    std::thread::sleep(plan.pick(Duration::ZERO, REST));
    let landed = bench.landed();
    bench.time("verify");
    landed
}
