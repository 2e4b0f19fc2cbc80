//! What the real binary needs as a receiver.

use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering};

use bodycut_calls::Calls;
use bodycut_sim::{Habit, Settings, Strategy, Window};
use bodycut_store::{Body, Store, Target};
use serde_json::{Value, json};

use super::Plan;
use super::field::workloads::mib_per_s;
use super::probe::{self, Bench, keyed, percentile, seconds};
use super::rig::captures::Capture;
use super::rig::server::{Request, Served};
use super::rig::traffic::{self, Transport, multipart};

pub fn conversation(seed: usize, rounds: usize) -> Settings {
    Settings {
        seed: seed as u64,
        max_rounds: Some(rounds),
        ..Settings::new(Window(32_000), Strategy::Trim)
    }
}

/// Sends each list in order, `connections` lists at a time, and returns the latencies in milliseconds.
pub fn send_all(server: &Served, lists: &[Vec<Request>], connections: usize) -> Vec<f64> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut client = server.client();
        let requests =
            std::iter::from_fn(|| lists.get(next.fetch_add(1, Ordering::Relaxed))).flatten();
        let latencies = requests.map(|request| {
            let (seconds, reply) = seconds(|| client.send(request).unwrap());
            assert!(reply.status < 300, "{reply:?}");
            seconds * 1e3
        });
        latencies.collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        (0..connections)
            .map(|_| scope.spawn(work))
            .collect::<Vec<_>>()
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    })
}

fn calls_of_tenant(store: &Store) -> u64 {
    let count = |name: &str| Calls::open(store.session(name).unwrap()).unwrap().len() as u64;
    store.sessions().unwrap().iter().map(|session| count(&session.name)).sum()
}

fn stored_calls(bench: &Bench) -> u64 {
    let mut store = bench.store();
    let of_tenant = |tenant: String| {
        store.set_tenant(&tenant);
        calls_of_tenant(&store)
    };
    bench.store().tenants().unwrap().into_iter().map(of_tenant).sum()
}

pub fn resources(plan: &Plan) -> Vec<Value> {
    let (sessions, keys) = plan.pick((50, 20), (10_000, 10_000));
    let row =
        |what: &str, value: Option<f64>, unit| json!({"what": what, "value": value, "unit": unit});
    let first_batch = |bench: &Bench, round: usize| {
        let request = keyed(
            multipart(
                &traffic::trace(&format!("start{round}"), &conversation(0, 1), |_| "0".into()).1,
            ),
            0,
        );
        let (seconds, server) = seconds(|| {
            Some(bench.serve(1, ""))
                .filter(|server| server.client().send(&request).unwrap().status == 202)
                .unwrap()
        });
        server.stop();
        seconds * 1e3
    };
    let median = |run: &dyn Fn(usize) -> f64| {
        percentile(&mut (0..plan.pick(1, 9)).map(run).collect::<Vec<_>>(), 0.5)
    };
    let idle = |keys| probe::resident_mb(Bench::new().serve(keys, "").child.id());
    let mut rows = vec![
        row("Idle memory", idle(1), "MB"),
        row(
            "One more key",
            idle(1 + keys).zip(idle(1)).map(|(many, one)| 1e3 * (many - one) / keys as f64),
            "kB",
        ),
        row(
            "Start to first accepted batch, new store",
            median(&|round| first_batch(&Bench::new(), round)),
            "ms",
        ),
    ];

    // The sessions' calls interleave at random, so all are live at once.
    let settings =
        Settings { conversations: sessions, habits: vec![Habit::Tools], ..conversation(1, 4) };
    let (calls, operations) =
        traffic::trace("r", &settings, |conversation| conversation.to_string());
    let lists: Vec<_> =
        operations.chunks(30).map(|batch| vec![keyed(multipart(batch), 0)]).collect();
    let bench = Bench::new();
    let server = bench.serve(1, "");
    let (pid, before) = (server.child.id(), probe::resident_mb(server.child.id()));
    let (early, late) = lists.split_at(lists.len() / 40);
    send_all(&server, early, 4);
    let opened = calls[..early.len() * 10].iter().filter(|call| call.truth.kept == 0).count();
    let per_session = probe::resident_mb(pid)
        .zip(before)
        .map(|(after, before)| 1e3 * (after - before) / opened.max(1) as f64);
    send_all(&server, late, 4);
    rows.push(row("One more live session, until the cache is full", per_session, "kB"));
    rows.push(row(
        &format!("Peak memory with {sessions} live sessions"),
        probe::peak_mb(pid),
        "MB",
    ));
    let mut client = server.client();
    let mut page = |path: &str| {
        let (seconds, reply) = seconds(|| {
            client.send(&keyed(Request::new(&format!("GET /read/{path}"), ""), 0)).unwrap()
        });
        assert_eq!(reply.status, 200);
        Some(seconds * 1e3)
    };
    rows.push(row(&format!("Page: the list of {sessions} sessions"), page("sessions"), "ms"));
    rows.push(row("Page: the timeline of one of them", page("calls?session=sim/7"), "ms"));
    drop(client);
    rows.push(row("Stopping with them live", Some(seconds(|| server.stop()).0 * 1e3), "ms"));
    assert_eq!(stored_calls(&bench), calls.len() as u64);
    rows.push(row(
        &format!("Start to first accepted batch, {sessions} sessions"),
        median(&|round| first_batch(&bench, round)),
        "ms",
    ));
    rows
}

fn decoded_len(request: &Request) -> u64 {
    match request
        .headers
        .iter()
        .find(|(name, _)| name == "content-encoding")
        .map(|(_, encoding)| &**encoding)
    {
        Some("zstd") => zstd::decode_all(&request.body[..]).unwrap().len() as u64,
        Some(_) => flate2::read::GzDecoder::new(&request.body[..])
            .read_to_end(&mut Vec::new())
            .unwrap() as u64,
        None => request.body.len() as u64,
    }
}

pub fn throughput(plan: &Plan) -> Vec<Value> {
    let (conversations, rounds) = plan.pick((4, 8), (32, 120));
    let traces: Vec<_> = (0..conversations)
        .map(|seed| {
            traffic::trace(&format!("c{seed}"), &conversation(seed, rounds), |_| seed.to_string()).1
        })
        .collect();
    let mut rows = Vec::new();
    let mut run = |transport: &str, lists: Vec<Vec<Request>>, calls: usize| {
        let wire: u64 = lists.iter().flatten().map(decoded_len).sum();
        for &connections in plan.pick(&[2][..], &[1, 4, 16]) {
            let bench = Bench::new();
            let server = bench.serve(lists.len(), "");
            let (elapsed, mut latencies) = seconds(|| send_all(&server, &lists, connections));
            let (cpu, peak) =
                (probe::cpu_seconds(server.child.id()), probe::peak_mb(server.child.id()));
            server.stop();
            rows.push(json!({
                "transport": transport, "connections": connections, "calls": calls, "dropped": calls as u64 - stored_calls(&bench),
                "request_bytes": wire / latencies.len() as u64, "mib_per_s": mib_per_s(wire, elapsed),
                "p50_ms": percentile(&mut latencies, 0.5), "p99_ms": percentile(&mut latencies, 0.99),
                "cpu_s_per_gib": cpu.map(|cpu| cpu * f64::from(1 << 30) / wire as f64), "peak_mb": peak,
            }));
        }
    };
    for transport in Transport::ALL {
        // Four calls to a batch.
        let list = |operations: &Vec<_>| {
            operations
                .chunks(12)
                .flat_map(|batch| transport.requests(batch))
                .map(|request| keyed(request, 0))
                .collect()
        };
        run(
            &format!("{transport:?}").to_lowercase(),
            traces.iter().map(list).collect(),
            conversations * rounds,
        );
    }
    // A tenant for each copy, so that none is a repeat.
    let recorded =
        Capture::corpus().into_iter().find(|capture| capture.name == "long-conversation").unwrap();
    let copies = 2 * conversations;
    let lists = (0..copies)
        .map(|key| recorded.requests.iter().map(|request| keyed(request.clone(), key)).collect());
    run("recorded multipart", lists.collect(), copies * recorded.llm_runs.len());
    rows
}

/// What each corpus capture lands, and how much of that its requests and responses alone would.
pub fn captures(_: &Plan) -> Vec<Value> {
    let rows = Capture::corpus().into_iter().map(|capture| {
        let (bench, alone) = (Bench::new(), Bench::new());
        let server = bench.serve(1, "");
        send_all(&server, &[capture.requests.iter().map(|request| keyed(request.clone(), 0)).collect()], 1);
        server.stop();
        let (mut store, mut bodies_store) = (bench.store(), alone.store());
        store.set_tenant("tenant-0");
        let session = store.sessions().unwrap().remove(0);
        let ids = capture.llm_runs.iter().flat_map(|run| ["request", "response"].map(|side| format!("{}:{side}", run["run_id"].as_str().unwrap())));
        bodies_store.write(|batch| ids.into_iter().try_for_each(|id| batch.put(Target::named("s"), &Body::request(&id, &store.get(&session.name, &id)?)).map(drop))).unwrap();
        bodies_store.seal().unwrap();
        let (bodies, wire) = (bodies_store.sessions().unwrap().remove(0), capture.requests.iter().map(decoded_len).sum::<u64>());
        json!({
            "capture": capture.name, "calls": calls_of_tenant(&store), "wire": wire, "bodies_wire": bodies.wire, "bodies_landed": bodies.landed,
            "else_landed": session.landed - bodies.landed, "landed_pct": 100.0 * session.landed as f64 / wire as f64,
        })
    });
    rows.collect()
}
