//! The cases that broke other stores, at their usual size and at ten times that.

use std::time::Instant;

use bodycut_sim::{Rng, Settings, Shape, Strategy, Window};
use serde_json::{Value, json};

use super::Plan;
use super::probe::Bench;

/// Takes each body with its session.
type Sink<'a> = &'a mut dyn FnMut(&str, &[u8]);

struct Case {
    name: &'static str,
    usual: usize,
    /// Whether the store is closed after every body.
    reopens: bool,
    bodies: fn(usize, Sink),
}

const CASES: [Case; 6] = [
    Case { name: "Interleaved conversations", usual: 1000, reopens: false, bodies: interleaved },
    Case { name: "Sessions that share 60 KB", usual: 1000, reopens: false, bodies: shared_prompt },
    Case {
        name: "Bodies of 100 KB, five characters apart",
        usual: 1000,
        reopens: false,
        bodies: small_edits,
    },
    Case {
        name: "Calls that add a message and an \"OK\"",
        usual: 2000,
        reopens: false,
        bodies: repeated_ok,
    },
    Case { name: "Calls with the same 5 MB image", usual: 20, reopens: false, bodies: image },
    Case {
        name: "Calls with the store closed between",
        usual: 100,
        reopens: true,
        bodies: one_conversation,
    },
];

pub fn measure(plan: &Plan) -> Vec<Value> {
    let sizes = |case: &Case| plan.pick(vec![case.usual / 20], vec![case.usual, 10 * case.usual]);
    CASES.iter().flat_map(|case| sizes(case).into_iter().map(|size| run(case, size))).collect()
}

fn run(case: &Case, size: usize) -> Value {
    let (bench, mut calls, mut wire, mut seconds) = (Bench::new(), 0, 0, 0.0);
    // Making the bodies is not timed.
    let mut timed = |body: &[u8], land: &mut dyn FnMut()| {
        let start = Instant::now();
        land();
        (calls, wire, seconds) =
            (calls + 1, wire + body.len(), seconds + start.elapsed().as_secs_f64());
    };
    let mut closing = Instant::now();
    if case.reopens {
        (case.bodies)(size, &mut |session, body| {
            timed(body, &mut || {
                _ = bench.store().write(|batch| batch.append(session, body)).unwrap()
            })
        });
        closing = Instant::now();
    } else {
        let outcome = bench.store().write(|batch| {
            (case.bodies)(size, &mut |session, body| {
                timed(body, &mut || _ = batch.append(session, body).unwrap())
            });
            closing = Instant::now();
            Ok::<_, bodycut_store::Error>(())
        });
        outcome.unwrap();
    }
    seconds += closing.elapsed().as_secs_f64();
    let per_byte = |seconds: f64| 1e9 * seconds / wire as f64;
    json!({
        "case": case.name, "size": size, "bytes_per_call": bench.landed() as f64 / f64::from(calls),
        "write_ns_per_byte": per_byte(seconds), "verify_ns_per_byte": per_byte(bench.time("verify")),
    })
}

fn simulate(conversations: usize, rounds: usize, sink: Sink) {
    let plain = Settings::new(Window(128_000), Strategy::Trim);
    Settings { conversations, max_rounds: Some(rounds), shape: Shape::OpenAi, ..plain }
        .calls()
        .for_each(|call| sink("s", &call.body));
}

fn interleaved(conversations: usize, sink: Sink) {
    simulate(conversations, 3, sink);
}

/// A simulation ends 200 rounds after its window fills, so a longer one is several in a row.
fn one_conversation(calls: usize, sink: Sink) {
    let settings = |seed| Settings { seed, ..Settings::new(Window(32_000), Strategy::Trim) };
    (0..)
        .flat_map(|seed| settings(seed).calls())
        .take(calls)
        .for_each(|call| sink("s", &call.body));
}

fn noise(seed: usize, len: usize) -> String {
    hex::encode(Rng::new(seed as u64).bytes(len / 2))
}

fn shared_prompt(sessions: usize, sink: Sink) {
    let prompt = noise(0, 60_000);
    (1..=sessions).for_each(|session| {
        sink(&session.to_string(), json!([prompt, noise(session, 200)]).to_string().as_bytes())
    });
}

fn small_edits(bodies: usize, sink: Sink) {
    let rest = noise(0, 100_000);
    (0..bodies).for_each(|body| {
        sink("s", format!(r#"{{"request":"{body:05}","rest":"{rest}"}}"#).as_bytes())
    });
}

fn repeated_ok(calls: usize, sink: Sink) {
    let mut body = String::from(r#"{"messages":[{"role":"system","content":"Agree."}]}"#);
    for call in 0..calls {
        body.insert_str(body.len() - 2, &format!(r#",{{"role":"user","content":"step {call}"}},{{"role":"assistant","content":"OK"}}"#));
        sink("s", body.as_bytes());
    }
}

fn image(calls: usize, sink: Sink) {
    let image = noise(0, 5_000_000);
    (1..=calls).for_each(|call| {
        sink(
            "s",
            format!(r#"{{"messages":[{{"text":"{}","image":"{image}"}}]}}"#, noise(call, 200))
                .as_bytes(),
        )
    });
}
