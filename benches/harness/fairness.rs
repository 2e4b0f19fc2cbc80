//! Is a quiet tenant better off under a flood when a bound is on?
//!
//! The driver is open loop. One schedule is made beforehand and played in every arm, latency counts
//! from a tick's scheduled time, and a tick that finds no free connection is counted, not deferred.

use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use bodycut_sim::{Rng, Settings, Strategy, Window};
use serde_json::{Value, json};

use super::Plan;
use super::probe::{Bench, keyed, percentile};
use super::rig::server::{Client, Request, Served};
use super::rig::traffic::{self, multipart};

/// A way to hold a noisy key back.
#[derive(Clone, Copy)]
pub struct Bound {
    pub name: &'static str,
    /// The arguments of `serve` in each arm.
    off: &'static str,
    on: &'static str,
    /// The status with which it refuses.
    refusal: u16,
}

pub const BOUNDS: [Bound; 1] =
    [Bound { name: "rate", off: "", on: "--rate-limit 100", refusal: 429 }];

struct Population {
    name: &'static str,
    keys: std::ops::Range<usize>,
    connections: usize,
    /// For each endpoint, requests a second over all of its keys.
    rates: [f64; 2],
    /// How many calls one write carries. Each write is a session of its own, so all of it is new.
    calls_per_write: usize,
}

const ENDPOINTS: [&str; 2] = ["POST /runs/multipart", "GET /bodies"];
const POPULATIONS: [Population; 2] = [
    Population {
        name: "quiet",
        keys: 0..2,
        connections: 16,
        rates: [60.0, 20.0],
        calls_per_write: 3,
    },
    Population {
        name: "noisy",
        keys: 2..4,
        connections: 64,
        rates: [3000.0, 20.0],
        calls_per_write: 12,
    },
];
/// Stands for a tick's number in a prepared request.
const PLACEHOLDER: &str = "########";

#[derive(Clone, Copy)]
struct Tick {
    at: Duration,
    endpoint: usize,
    key: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Served { ms: f64 },
    Refused,
    Failed,
    NotFired,
}

/// Poisson arrivals.
fn schedule(population: &Population, length: Duration, slowdown: f64) -> Vec<Tick> {
    let (mut rng, mut ticks) = (Rng::new(population.keys.start as u64), Vec::new());
    for (endpoint, rate) in population.rates.into_iter().enumerate() {
        let rate = if rate > 100.0 { rate / slowdown } else { rate };
        let mut at = Duration::ZERO;
        while at < length {
            ticks.push(Tick {
                at,
                endpoint,
                key: population.keys.start + rng.below(population.keys.len()),
            });
            at += Duration::from_secs_f64(-(1.0 - rng.float()).ln() / rate);
        }
    }
    ticks.sort_by_key(|tick| tick.at);
    ticks
}

pub fn measure(plan: &Plan) -> Vec<Value> {
    let (length, slowdown) =
        plan.pick((Duration::from_millis(200), 10.0), (Duration::from_secs(10), 1.0));
    let schedules = POPULATIONS.each_ref().map(|population| schedule(population, length, slowdown));
    let mut rows = Vec::new();
    for bound in
        BOUNDS.iter().filter(|bound| plan.bound.as_ref().is_none_or(|name| name == bound.name))
    {
        for (arm, options, populations) in
            [("quiet alone", bound.off, 1), ("bound off", bound.off, 2), ("bound on", bound.on, 2)]
        {
            let bench = Bench::new();
            let server = &bench.serve(4, options);
            (0..4).for_each(|key| {
                assert_eq!(
                    server
                        .client()
                        .send(&keyed(Request::new("PUT /bodies/s/1", "{}"), key))
                        .unwrap()
                        .status,
                    201
                )
            });
            let start = Instant::now() + Duration::from_millis(100);
            let outcomes: Vec<_> = std::thread::scope(|scope| {
                let drivers = POPULATIONS.iter().zip(&schedules).take(populations);
                let drivers: Vec<_> = drivers
                    .map(|(population, ticks)| {
                        scope.spawn(move || drive(server, population, ticks, start, bound.refusal))
                    })
                    .collect();
                drivers.into_iter().map(|driver| driver.join().unwrap()).collect()
            });
            for ((population, ticks), outcomes) in POPULATIONS.iter().zip(&schedules).zip(outcomes)
            {
                for (endpoint, name) in ENDPOINTS.iter().enumerate() {
                    let mut row = tally(
                        ticks.iter().filter(|tick| tick.endpoint == endpoint).count(),
                        outcomes
                            .iter()
                            .filter(|(of, _)| *of == endpoint)
                            .map(|(_, outcome)| *outcome)
                            .collect(),
                    );
                    [
                        ("bound", bound.name),
                        ("arm", arm),
                        ("population", population.name),
                        ("endpoint", name),
                    ]
                    .into_iter()
                    .for_each(|(key, text)| row[key] = text.into());
                    rows.push(row);
                }
            }
        }
    }
    rows
}

/// Latency is over served requests only, since a quick refusal would flatter it.
fn tally(scheduled: usize, outcomes: Vec<Outcome>) -> Value {
    let mut served: Vec<_> = outcomes
        .iter()
        .filter_map(|outcome| if let Outcome::Served { ms } = outcome { Some(*ms) } else { None })
        .collect();
    let [refused, failed, not_fired] = [Outcome::Refused, Outcome::Failed, Outcome::NotFired]
        .map(|wanted| outcomes.iter().filter(|&&outcome| outcome == wanted).count());
    assert_eq!(served.len() + refused + failed + not_fired, scheduled);
    json!({
        "scheduled": scheduled, "served": served.len(), "refused": refused, "failed": failed, "not_fired": not_fired,
        "served_p50_ms": percentile(&mut served, 0.5), "served_p99_ms": percentile(&mut served, 0.99),
    })
}

/// Each tick's endpoint and outcome, in no order.
fn drive(
    server: &Served,
    population: &Population,
    ticks: &[Tick],
    start: Instant,
    refusal: u16,
) -> Vec<(usize, Outcome)> {
    let settings = Settings {
        max_rounds: Some(population.calls_per_write),
        ..Settings::new(Window(32_000), Strategy::Trim)
    };
    let write = multipart(&traffic::trace(PLACEHOLDER, &settings, |_| PLACEHOLDER.into()).1);
    let slots: Vec<_> = memchr::memmem::find_iter(&write.body, PLACEHOLDER).collect();
    let (idle, outcomes) =
        (Mutex::new((0..population.connections).collect::<Vec<_>>()), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        let connect = |worker: usize| {
            let (sender, numbers) = mpsc::channel::<usize>();
            let (mut client, mut requests) = (
                server.client(),
                [write.clone(), Request::new("GET /bodies/s/1", "")]
                    .map(|request| keyed(request, 0)),
            );
            let (idle, outcomes, slots) = (&idle, &outcomes, &slots);
            scope.spawn(move || {
                for number in numbers {
                    let Tick { at, endpoint, key } = ticks[number];
                    let digits = format!("{number:08}");
                    slots.iter().for_each(|&slot| {
                        requests[0].body[slot..][..digits.len()].copy_from_slice(digits.as_bytes())
                    });
                    requests[endpoint].headers.last_mut().unwrap().1 = format!("key-{key}");
                    let outcome = match client.send(&requests[endpoint]).map(|reply| reply.status) {
                        Ok(200..300) => {
                            Outcome::Served { ms: (start + at).elapsed().as_secs_f64() * 1e3 }
                        }
                        Ok(status) if status == refusal => Outcome::Refused,
                        _ => {
                            client = Client::connect(&server.address).unwrap();
                            Outcome::Failed
                        }
                    };
                    outcomes.lock().unwrap().push((endpoint, outcome));
                    idle.lock().unwrap().push(worker);
                }
            });
            sender
        };
        let workers: Vec<_> = (0..population.connections).map(connect).collect();
        for (number, tick) in ticks.iter().enumerate() {
            std::thread::sleep((start + tick.at).saturating_duration_since(Instant::now()));
            let worker = idle.lock().unwrap().pop();
            match worker {
                Some(worker) => workers[worker].send(number).unwrap(),
                None => outcomes.lock().unwrap().push((tick.endpoint, Outcome::NotFired)),
            }
        }
    });
    outcomes.into_inner().unwrap()
}
