//! Servers on a PostgreSQL of the benchmark's own, with its default settings: beside SQLite, beside
//! each other, and beside a table with a row for each call.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bodycut_sim::{Habit, Settings};
use bodycut_store::{Location, Store};
use serde_json::{Value, json};

use super::Plan;
use super::probe::{self, Bench, keyed, percentile, seconds};
use super::receiver::{conversation, send_all};
use super::rig::cluster::{self, Cluster};
use super::rig::database::Sql;
use super::rig::relay::Relay;
use super::rig::server::{Request, Served};
use super::rig::traffic::{self, Transport};
use super::rig::upstream::{self, respond};
use super::teams::{self, LIVE, REST};

const GIB: f64 = (1u64 << 30) as f64;

/// A kind of traffic, and the requests of each of its conversations.
type Traffic = (String, Vec<Vec<Request>>);

fn cluster(plan: &Plan) -> Option<Cluster> {
    plan.has_postgres.then(|| Cluster::start(&[]))
}

fn connect(cluster: &Cluster) -> Sql {
    Sql::connect(&cluster.url("public")).unwrap()
}

fn simulated(conversations: usize, rounds: usize) -> Vec<Traffic> {
    let mut kinds = ["Plain bodies", "LangSmith, 4 calls to a batch", "The proxy"]
        .map(|name| (name.into(), Vec::new()));
    for seed in 0..conversations {
        let settings = Settings { habits: vec![Habit::Tools], ..conversation(seed, rounds) };
        let (calls, operations) =
            traffic::trace(&format!("c{seed}"), &settings, |_| seed.to_string());
        let put = |(id, call): (usize, &bodycut_sim::Call)| {
            Request::new(&format!("PUT /bodies/{seed}/{id}"), &*call.body)
        };
        let lists: [Vec<_>; 3] = [
            calls.iter().enumerate().map(put).collect(),
            operations.chunks(12).flat_map(|batch| Transport::Multipart.requests(batch)).collect(),
            calls
                .iter()
                .map(|call| Request::new("POST /key/key-0/proxy/p/chat/completions", &*call.body))
                .collect(),
        ];
        for ((_, all), list) in kinds.iter_mut().zip(lists) {
            all.push(list.into_iter().map(|request| keyed(request, 0)).collect::<Vec<_>>());
        }
    }
    kinds.into()
}

/// The largest team's logs.
fn real(plan: &Plan) -> Traffic {
    let all = teams::teams(plan).map(|(name, bench)| (format!("`{name}`"), teams::puts(&bench)));
    all.max_by_key(|(_, lists)| wire(lists)).unwrap()
}

fn wire(lists: &[Vec<Request>]) -> usize {
    lists.iter().flatten().map(|request| request.body.len()).sum()
}

fn serve(bench: &Bench, store: &str) -> Served {
    let provider = upstream::start(|_, stream| respond(stream, 200, "", b"{}"));
    bench.serve(1, &format!("-s {store} --upstream p=http://{provider}"))
}

fn metric(server: &Served, name: &str) -> f64 {
    let text = server.client().send(&Request::new("GET /metrics", "")).unwrap().body;
    let line = str::from_utf8(&text)
        .unwrap()
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    line.unwrap().parse().unwrap()
}

/// The proxy answers before it has written, so this waits for its queue too.
fn land_all(server: &Served, lists: &[Vec<Request>], connections: usize) -> f64 {
    let work = || {
        send_all(server, lists, connections);
        while metric(server, "bodycut_queue_depth") > 0.0 {
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    seconds(work).0
}

fn median(plan: &Plan, run: impl FnMut(usize) -> f64) -> f64 {
    percentile(&mut (0..plan.pick(1, 3)).map(run).collect::<Vec<_>>(), 0.5).unwrap()
}

/// One server's rate on each backend, and its round trips with 1 ms added to each.
pub fn rates(plan: &Plan) -> Vec<Value> {
    let Some(cluster) = cluster(plan) else { return Vec::new() };
    let relay = Relay::start(cluster.port, Duration::from_millis(1));
    let (conversations, rounds) = plan.pick((4, 4), (32, 120));
    let mut rows = Vec::new();
    for (kind, (name, lists)) in
        simulated(conversations, rounds).into_iter().chain([real(plan)]).enumerate()
    {
        let mib_per_s = |store: &str| {
            let bench = Bench::new();
            wire(&lists) as f64 / f64::from(1 << 20) / land_all(&serve(&bench, store), &lists, LIVE)
        };
        let sqlite = median(plan, |_| mib_per_s("bodycut.db"));
        let postgres = median(plan, |run| mib_per_s(&cluster.url(&format!("rate{kind}_{run}"))));

        let (bench, far) = (Bench::new(), cluster::url(relay.port, &format!("far{kind}")));
        let server = serve(&bench, &far);
        let mut took = 0.0;
        let trips = relay.count(|| took = land_all(&server, &lists, LIVE));
        let commits = metric(&server, "bodycut_commit_seconds_count");
        server.stop();
        rows.push(json!({
            "traffic": name, "sqlite_mib_per_s": sqlite, "mib_per_s": postgres, "of_sqlite": postgres / sqlite,
            "far_mib_per_s": wire(&lists) as f64 / f64::from(1 << 20) / took,
            "trips_per_commit": trips as f64 / commits, "most_trips_per_read": most_trips_per_read(&relay, &far),
        }));
    }
    rows
}

/// Over the last body of each session, with nothing cached.
fn most_trips_per_read(relay: &Relay, url: &str) -> u64 {
    let location = Location::new(url);
    let open = || {
        let mut store = location.open(false, |_, _| ()).unwrap();
        store.set_tenant("tenant-0");
        store
    };
    let sessions = open().sessions().unwrap();
    let trips = sessions.iter().map(|session| {
        let id = open().session(&session.name).unwrap().bodies().unwrap().pop().unwrap().id;
        relay.count(|| drop(open().get(&session.name, &id).unwrap()))
    });
    trips.max().unwrap()
}

/// One conversation whose requests go to two servers in turn, beside one that stays with the first.
pub fn alternating(plan: &Plan) -> Vec<Value> {
    let Some(cluster) = cluster(plan) else { return Vec::new() };
    let mut rows = Vec::new();
    for (kind, (name, lists)) in simulated(1, plan.pick(8, 400)).into_iter().enumerate() {
        let run = |count: usize, run: usize| {
            let (bench, url) = (Bench::new(), cluster.url(&format!("turns{kind}_{count}_{run}")));
            let servers = [(); 2].map(|()| serve(&bench, &url));
            let mut clients = servers.each_ref().map(Served::client);
            let (took, ()) = seconds(|| {
                for (at, request) in lists[0].iter().enumerate() {
                    assert!(clients[at % count].send(request).unwrap().status < 300);
                }
            });
            drop(clients);
            servers.into_iter().for_each(|server| drop(server.stop()));
            let mut store = Store::open(url).unwrap();
            store.set_tenant("tenant-0");
            let sessions = store.sessions().unwrap();
            (
                1e3 * took / lists[0].len() as f64,
                sessions.iter().map(|session| session.landed).sum::<u64>(),
                sessions.len(),
            )
        };
        let [stays, alternates] = [1, 2].map(|count| {
            let mut runs: Vec<_> = (0..plan.pick(1, 5)).map(|number| run(count, number)).collect();
            runs.sort_by(|a, b| a.0.total_cmp(&b.0));
            runs[runs.len() / 2]
        });
        rows.push(json!({
            "traffic": name, "staying_ms": stays.0, "alternating_ms": alternates.0, "time": alternates.0 / stays.0,
            "bytes": alternates.1 as f64 / stays.1 as f64, "sessions": alternates.2,
        }));
    }
    rows
}

/// A team's calls through a server, and written straight into a table, a row and a commit for each.
pub fn gateways(plan: &Plan) -> Vec<Value> {
    if !plan.has_postgres {
        return Vec::new();
    }
    let (name, lists) = real(plan);
    let calls = lists.iter().map(Vec::len).sum::<usize>() as f64;
    let gibibytes = wire(&lists) as f64 / GIB;
    let measure = |what: &str, land: &dyn Fn(&Cluster) -> f64| {
        let cluster = Cluster::start(&[]);
        let mut sql = connect(&cluster);
        let log_position = "pg_current_wal_insert_lsn() - '0/0'";
        let cpu = || {
            cluster
                .processes()
                .into_iter()
                .filter_map(probe::cpu_seconds_with_children)
                .reduce(|a, b| a + b)
        };
        let before = (sql.number(log_position), cpu());
        let took = land(&cluster);
        // A process that has just ended is counted only once the server has reaped it.
        std::thread::sleep(Duration::from_millis(200));
        let log = sql.number(log_position) - before.0;
        let cpu = cpu().zip(before.1).map(|(after, before)| after - before);
        let size = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = 'calls'::regnamespace";
        let disk = sql.number(size);
        sql.run("VACUUM FULL");
        let live = sql.number(size);
        json!({
            "team": name, "what": what, "calls_per_s": calls / took, "disk_mb": disk as f64 / 1e6, "live_mb": live as f64 / 1e6, "log_mb": log as f64 / 1e6,
            "log_mb_per_gib": log as f64 / 1e6 / gibibytes, "cpu_s_per_gib": cpu.map(|cpu| cpu / gibibytes),
        })
    };
    let through_server = |cluster: &Cluster| {
        let bench = Bench::new();
        let server = serve(&bench, &cluster.url("calls"));
        let took = land_all(&server, &lists, LIVE);
        std::thread::sleep(plan.pick(Duration::ZERO, REST));
        took
    };
    vec![
        measure("bodycut", &through_server),
        measure("A `jsonb` column", &|cluster| insert_all(cluster, &lists, "jsonb", "")),
        measure("An lz4 `text` column", &|cluster| {
            insert_all(cluster, &lists, "text", "COMPRESSION lz4")
        }),
    ]
}

fn insert_all(cluster: &Cluster, lists: &[Vec<Request>], kind: &str, storage: &str) -> f64 {
    connect(cluster).run(&format!(
        "CREATE SCHEMA calls; CREATE TABLE calls.calls (id text PRIMARY KEY, body {kind} {storage})"
    ));
    let next = AtomicUsize::new(0);
    let insert = || {
        let mut sql = connect(cluster);
        for request in std::iter::from_fn(|| lists.get(next.fetch_add(1, Relaxed))).flatten() {
            // `jsonb` cannot hold this character, so gateways take it out.
            let mut body = std::borrow::Cow::from(str::from_utf8(&request.body).unwrap());
            if kind == "jsonb" && body.contains(r"\u0000") {
                body = body.replace(r"\u0000", r"\u0020").into();
            }
            let statement = sqlx::AssertSqlSafe(format!(
                "INSERT INTO calls.calls VALUES ($1, $2::text::{kind})"
            ));
            let query = sqlx::query(statement).bind(&request.line).bind(&*body);
            sql.runtime.block_on(query.execute(&mut sql.connection)).unwrap();
        }
    };
    seconds(|| std::thread::scope(|scope| (0..LIVE).for_each(|_| drop(scope.spawn(insert))))).0
}
