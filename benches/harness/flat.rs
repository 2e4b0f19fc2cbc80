//! What must cost the same in a large store as in a small one, at two sizes ten times apart.

use bodycut_sim::{Rng, Settings, Strategy, Window};
use bodycut_store::{Body, Error, Recorder, RecorderOptions, Store, Target};
use serde_json::{Value, json};

use super::Plan;
use super::probe::{Bench, keyed, peak_mb, percentile, seconds};
use super::rig::server::Request;
use super::rig::traffic::{self, multipart};

/// What was measured, its figure and the figure's unit.
type Figures = Vec<(&'static str, Option<f64>, &'static str)>;

/// The usual size, the quick one, and what measures a size.
type Case = (usize, usize, fn(usize) -> Figures);

const CASES: [Case; 7] = [
    (200_000, 2000, long_thread),
    (20, 2, huge_body),
    (10_000, 100, many_sessions),
    (1000, 50, shared_prompt),
    (1000, 50, live_sessions),
    (500, 20, threadless_traces),
    (300, 20, logs_of_one_name),
];

pub fn measure(plan: &Plan) -> Vec<Value> {
    let mut rows = Vec::new();
    for (usual, quick, measure) in CASES {
        let size = plan.pick(quick, usual);
        let large = measure(plan.pick(size, 10 * size));
        for ((what, small, unit), (_, large, _)) in measure(size).into_iter().zip(large) {
            rows.push(
                json!({"what": what, "n": size, "small": small, "large": large, "unit": unit}),
            );
        }
    }
    rows
}

fn median_ms(count: usize, mut work: impl FnMut(usize)) -> Option<f64> {
    let mut times: Vec<_> = (0..count).map(|run| 1e3 * seconds(|| work(run)).0).collect();
    percentile(&mut times, 0.5)
}

fn noise(seed: usize, len: usize) -> Vec<u8> {
    hex::encode(Rng::new(seed as u64).bytes(len / 2)).into()
}

/// Lands `count` bodies, many to a commit. `make` gives the session, id and bytes of each.
fn fill(store: &mut Store, count: usize, make: impl Fn(usize) -> (String, String, Vec<u8>)) {
    for first in (0..count).step_by(1000) {
        let landed = store.write(|batch| {
            for (session, id, bytes) in (first..count.min(first + 1000)).map(&make) {
                batch.put(Target::named(&session), &Body::request(&id, &bytes))?;
            }
            Ok::<_, Error>(())
        });
        landed.unwrap();
    }
}

fn long_thread(calls: usize) -> Figures {
    let bench = Bench::new();
    let mut store = bench.store();
    fill(&mut store, calls, |call| ("s".into(), format!("run-{call}"), noise(call, 100)));
    let write =
        median_ms(101, |run| _ = store.put("s", &format!("new-{run}"), b"7 bytes").unwrap());
    vec![("A durable write to a session of N calls", write, "ms")]
}

fn huge_body(mib: usize) -> Figures {
    let bench = Bench::new();
    let mut store = bench.store();
    store.set_tenant("tenant-0");
    store.put("s", "huge", &noise(1, mib << 20)).unwrap();
    let write = median_ms(21, |run| _ = store.put("s", &run.to_string(), b"7 bytes").unwrap());
    drop(store);
    let server = bench.serve(1, "");
    let download = || {
        let reply = server.client().send(&keyed(Request::new("GET /bodies/s/huge", ""), 0));
        assert_eq!(reply.unwrap().body.len(), mib << 20);
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(download))));
    vec![
        ("A durable write after a body of N MiB", write, "ms"),
        ("The server's peak, with four downloads of N MiB", peak_mb(server.child.id()), "MB"),
    ]
}

fn one_prompt(prompt: &[u8], session: usize) -> (String, String, Vec<u8>) {
    (format!("s{session}"), "1".into(), [prompt, &noise(session + 1, 1000)].concat())
}

fn many_sessions(sessions: usize) -> Figures {
    let bench = Bench::new();
    let prompt = noise(0, 10_000);
    fill(&mut bench.store(), sessions, |session| one_prompt(&prompt, session));
    let cat = median_ms(11, |run| _ = bench.time(&format!("cat s{} 1", run * sessions / 11)));
    let (removal, removed) = seconds(|| bench.store().remove_idle_since(i64::MAX).unwrap());
    assert_eq!(removed.len(), sessions);
    vec![
        ("`cat` of one body, among N sessions", cat, "ms"),
        ("Removing N sessions by age", Some(1e6 * removal / sessions as f64), "µs each"),
    ]
}

fn shared_prompt(sessions: usize) -> Figures {
    let bench = Bench::new();
    let prompt = noise(0, 60_000);
    fill(&mut bench.store(), sessions, |session| one_prompt(&prompt, session));
    bench.time("compact");
    let before = bench.landed();
    let removal = 1e3 * bench.time("rm s0");
    assert!(bench.landed() <= before, "a removal grew the store");
    vec![("`rm` of the oldest of N compacted sessions with one prompt", Some(removal), "ms")]
}

fn live_sessions(sessions: usize) -> Figures {
    let bench = Bench::new();
    let recorder = Recorder::start(bench.store(), RecorderOptions::default());
    let prompt = noise(0, 5000);
    for (session, id, bytes) in (0..sessions).map(|session| one_prompt(&prompt, session)) {
        recorder.record(&session, &id, &bytes).unwrap();
    }
    assert_eq!(recorder.flush().written, sessions as u64);
    let (stopping, ()) = seconds(|| drop(recorder));
    vec![("Stopping with N live sessions", Some(1e3 * stopping), "ms")]
}

fn threadless_traces(traces: usize) -> Figures {
    let bench = Bench::new();
    let plain = Settings::new(Window(32_000), Strategy::Trim);
    let settings = Settings { conversations: traces / 10, max_rounds: Some(10), ..plain };
    let (calls, operations) = traffic::trace("r", &settings, |_| String::new());
    let requests: Vec<_> = operations.chunks(30).map(|batch| keyed(multipart(batch), 0)).collect();
    let server = bench.serve(1, "");
    let mut client = server.client();
    let send = |request| assert_eq!(client.send(request).unwrap().status, 202);
    let (landing, ()) = seconds(|| requests.iter().for_each(send));
    drop(client);
    server.stop();
    let each = |seconds: f64| Some(1e6 * seconds / calls.len() as f64);
    vec![
        ("Landing N threadless traces", each(landing), "µs each"),
        ("`cat` of them", each(bench.time("cat")), "µs each"),
        ("`history` of them", each(bench.time("--json history")), "µs each"),
    ]
}

fn logs_of_one_name(logs: usize) -> Figures {
    let bench = Bench::new();
    for log in 0..logs {
        let folder = bench.path(&format!("logs/{log}"));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("log.jsonl"), format!("{{\"log\":{log}}}\n")).unwrap();
    }
    let each = 1e6 * bench.time("cut logs") / logs as f64;
    vec![("`cut` of N logs with one name", Some(each), "µs each")]
}
