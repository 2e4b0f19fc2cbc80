//! Cutting and rebuilding, one conversation per iteration, beside the peers and a SHA-256 pass.
//!
//! `BODYCUT_1M=1` adds the 1M conversations. `BODYCUT_ADAPTER="python3 adapter.py"` adds a program
//! that speaks the conformance protocol. Logs in `../shared/logs` join in if they are there.

#[allow(dead_code, reason = "the cost benchmark uses the rest")]
mod field;

use std::cell::{LazyCell, OnceCell};
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use bodycut_sim::kit::{Answer, Input, Program, Request, Subject};
use bodycut_sim::{Window, published_labels};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode};
use field::contestants::{Archive, CONTESTANTS, Contestant, Team, id};
use field::workloads::{Bodies, Workload, mib_per_s, wire};

/// One contestant on one workload, as far as the filter let it run.
#[derive(Default)]
struct Score {
    name: &'static str,
    is_peer: bool,
    /// The best times, in seconds.
    cut: Option<f64>,
    rebuild: Option<f64>,
    landed: u64,
    allocated: allocation_counter::AllocationInfo,
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .nresamples(1001)
        .warm_up_time(Duration::from_millis(20))
        .measurement_time(Duration::from_millis(150))
        .without_plots()
        .configure_from_args();
    let largest =
        Window(if std::env::var_os("BODYCUT_1M").is_some() { 1_000_000 } else { 200_000 });
    let shared_logs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/logs");
    let mut tables = String::new();
    for workload in Workload::all(largest, Some(&shared_logs)) {
        let bodies = LazyCell::new(|| workload.bodies());
        let mut group = criterion.benchmark_group(&workload.name);
        group.sampling_mode(SamplingMode::Flat);
        let mut scores: Vec<_> = CONTESTANTS
            .iter()
            .map(|contestant| compete(&mut group, contestant, &|| &bodies))
            .collect();
        if let Ok(command) = std::env::var("BODYCUT_ADAPTER") {
            scores.push(compete_outside(&mut group, &command, &|| &bodies));
        }
        group.finish();
        scores.retain(|score| score.cut.or(score.rebuild).is_some());
        if !scores.is_empty() {
            tables += &table(&workload.name, &bodies, &scores);
        }
    }
    print!("{tables}");
}

/// Lets criterion time `run`, and returns its best time. `prepare` is called only if it will run.
fn time<T>(
    group: &mut BenchmarkGroup<WallTime>,
    name: String,
    prepare: impl Fn(),
    mut run: impl FnMut() -> T,
) -> Option<f64> {
    let mut best = None;
    group.bench_function(name, |bencher| {
        prepare();
        bencher.iter_custom(|iterations| {
            let times = (0..iterations).map(|_| {
                let start = Instant::now();
                black_box(run());
                let elapsed = start.elapsed();
                best = Some(elapsed.as_secs_f64().min(best.unwrap_or(f64::MAX)));
                elapsed
            });
            times.sum()
        });
    });
    best
}

fn compete<'a>(
    group: &mut BenchmarkGroup<WallTime>,
    contestant: &Contestant,
    bodies: &dyn Fn() -> &'a Vec<Vec<u8>>,
) -> Score {
    let first_run = OnceCell::new();
    let checked = || {
        first_run.get_or_init(|| {
            let (mut archive, start) = (Archive::new(), Instant::now());
            let allocated = allocation_counter::measure(|| archive = (contestant.cut)(bodies()));
            let seconds = start.elapsed().as_secs_f64();
            contestant.check(&archive, bodies());
            (archive, allocated, seconds)
        })
    };
    let prepare = || _ = (bodies(), checked());
    let mut score =
        Score { name: contestant.name, is_peer: contestant.team == Team::Peer, ..Score::default() };
    let rebuild =
        || (contestant.rebuild)(&checked().0, bodies().len(), &mut |body| _ = black_box(body));
    if contestant.team == Team::Ours || contestant.name.ends_with("long") {
        score.rebuild = time(group, format!("rebuild/{}", contestant.name), prepare, rebuild);
    }
    // Ten samples of the slowest level would take most of the run, so its one checked run counts.
    score.cut = match contestant.name {
        "zstd-19-long" => first_run.get().map(|run| run.2),
        name => time(group, format!("cut/{name}"), prepare, || (contestant.cut)(bodies())),
    };
    if let Some((archive, allocated, _)) = first_run.get() {
        (score.landed, score.allocated) = (contestant.landed(archive), *allocated);
    }
    score
}

/// An outside program's time includes the protocol's pipes and base64.
fn compete_outside<'a>(
    group: &mut BenchmarkGroup<WallTime>,
    command: &str,
    bodies: &dyn Fn() -> &'a Vec<Vec<u8>>,
) -> Score {
    let words: Vec<_> = ["sh", "-c", command].map(Into::into).into();
    let mut program = LazyCell::new(|| Program::start(&words, Duration::from_secs(60)).unwrap());
    let inputs = LazyCell::new(|| {
        let input = |(index, body): (usize, &Vec<u8>)| Input {
            id: id(index),
            labels: published_labels(),
            bytes: body.clone().into(),
        };
        bodies().iter().enumerate().map(input).collect::<Vec<_>>()
    });
    let mut records = Archive::new();
    let cut = time(
        group,
        "cut/adapter".into(),
        || _ = inputs.len(),
        || {
            assert_eq!(program.ask(Request::Open), Ok(Answer::Done));
            let answers = inputs.iter().map(|input| match program.ask(Request::Cut(input)) {
                Ok(Answer::Record(record)) => record,
                other => panic!("the adapter answered {other:?}"),
            });
            records = answers.collect();
        },
    );
    let reader = CONTESTANTS.iter().find(|contestant| contestant.name == "reference").unwrap();
    if cut.is_some() {
        reader.check(&records, bodies());
    }
    Score { name: "adapter", cut, landed: reader.landed(&records), ..Score::default() }
}

fn table(workload: &str, bodies: &Bodies, scores: &[Score]) -> String {
    let wire = wire(bodies);
    let sha = scores.iter().find(|score| score.name == "sha-256").and_then(|score| score.cut);
    let peer =
        scores.iter().filter(|score| score.is_peer).filter_map(|score| score.cut).reduce(f64::min);
    let mut table =
        format!("\n{workload}: {} calls, {wire} wire bytes; best of the samples\n", bodies.len());
    table += "                   cut ms    MiB/s  x SHA-256  x best peer  rebuild MiB/s  landed-%  allocated/wire  allocations\n";
    let cell = |value: Option<f64>, decimals: usize| {
        value.map_or("-".into(), |value| format!("{value:.decimals$}"))
    };
    for Score { name, cut, rebuild, landed, allocated, .. } in scores {
        let speed =
            |seconds: &Option<f64>| cell(seconds.map(|seconds| mib_per_s(wire, seconds)), 0);
        let times = |other: Option<f64>| cell(other.zip(*cut).map(|(other, cut)| other / cut), 2);
        table += &format!(
            "{name:<14} {:>10} {:>8} {:>10} {:>12} {:>14} {:>9.4} {:>15.3} {:>12}\n",
            cell(cut.map(|seconds| seconds * 1e3), 3),
            speed(cut),
            times(sha),
            times(peer),
            speed(rebuild),
            100.0 * *landed as f64 / wire as f64,
            allocated.bytes_total as f64 / wire as f64,
            allocated.count_total,
        );
    }
    table
}
