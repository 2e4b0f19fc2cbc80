//! Every command and every read endpoint, on the smallest and the largest team and on each backend.

use std::time::Duration;

use serde_json::{Value, json};

use super::probe::{Bench, best, seconds};
use super::rig::cluster::Cluster;
use super::rig::server::{Request, Served};
use super::{Plan, teams};

pub fn measure(plan: &Plan) -> Vec<Value> {
    let cluster = plan.has_postgres.then(|| Cluster::start(&[]));
    let mut all: Vec<_> = teams::teams(plan).collect();
    all.sort_by_cached_key(|(_, bench)| {
        bench.path("logs.tar").metadata().map_or(0, |file| file.len())
    });
    if all.len() > 2 {
        all.drain(1..all.len() - 1);
    }
    let mut rows = Vec::new();
    for (number, (team, bench)) in all.iter().enumerate() {
        let postgres =
            cluster.as_ref().map(|cluster| ("PostgreSQL", cluster.url(&format!("team{number}"))));
        for (backend, store) in [("SQLite", "bodycut.db".into())].into_iter().chain(postgres) {
            for (what, seconds) in time_all(plan, bench, &store) {
                rows.push(json!({"column": format!("`{team}`, {backend}"), "what": what, "ms": seconds * 1e3}));
            }
        }
    }
    rows
}

fn time_all(plan: &Plan, bench: &Bench, store: &str) -> Vec<(String, f64)> {
    let budget = Duration::from_millis(plan.pick(0, 400));
    let once = |line: &str| bench.time(&format!("-s {store} {line}"));
    let mut times =
        vec![("`cut`".into(), once("cut logs")), ("`ls`, the first time".into(), once("ls"))];
    let sessions =
        bodycut_store::Store::open(bench.path("bodycut.db")).unwrap().sessions().unwrap();
    let largest = sessions.iter().max_by_key(|session| session.wire).unwrap();
    let (name, last) = (&largest.name, largest.bodies);
    for line in [
        "ls",
        "ls SESSION",
        "cat SESSION CALL",
        "diff SESSION CALL",
        "history",
        "verify",
        "grep -lF ea",
        "export --jsonl",
    ] {
        let typed = line.replace("SESSION", name).replace("CALL", &last.to_string());
        times.push((format!("`{line}`"), best(budget, || once(&typed))));
    }
    for path in ["sessions", "calls", "call", "messages", "diff", "bytes", "search"] {
        let query = format!("{path}?session={name}&id={last}&pattern=ea");
        times.push((format!("`/read/{path}`"), best(budget, || first_view(bench, store, &query))));
    }
    times.push(("`copy` to a file".into(), once("copy copy.db")));
    std::fs::remove_file(bench.path("copy.db")).unwrap();
    times.push(("`rm SESSION`".into(), once(&format!("rm {name}"))));
    // The next backend is asked for the same session.
    once("cut logs");
    times
}

/// The time of a read, on a new server so that nothing is cached.
pub fn first_view(bench: &Bench, store: &str, path: &str) -> f64 {
    let server = Served::start(bench.command(&format!("-s {store} serve")));
    let request = Request::new(&format!("GET /read/{path}&token={}", server.token), "");
    let (seconds, reply) = seconds(|| server.client().send(&request).unwrap());
    assert_eq!(reply.status, 200, "{path}");
    seconds
}
