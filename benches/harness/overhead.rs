//! What the embedded recorder adds to an application's call.

use std::hint::black_box;

use bodycut_reference::Bytes;
use bodycut_sim::{Settings, Strategy, Window};
use bodycut_store::{Capture, Recorder, RecorderOptions};
use serde_json::{Value, json};

use super::Plan;
use super::probe::{Bench, percentile, seconds};

/// A body's size, and how many calls are timed together, since the clock costs more than some.
const SIZES: [(usize, usize); 3] = [(1_000, 200), (100_000, 20), (1_000_000, 10)];
const MODES: [(&str, Capture); 4] = [
    ("off", Capture::Off),
    ("metadata", Capture::Metadata),
    ("full", Capture::Full),
    (OWNED, Capture::Full),
];
const OWNED: &str = "full, `record_owned`";
/// Each body is a window on one long text, moved on by this many bytes.
const NEW_PER_CALL: usize = 200;

pub fn measure(plan: &Plan) -> Vec<Value> {
    let settings = Settings::new(Window(plan.pick(300_000, 1_500_000)), Strategy::None);
    let text = Bytes::from(settings.calls().last().unwrap().body);
    let cases = MODES.iter().flat_map(|mode| SIZES.iter().map(move |size| (mode, size)));
    cases
        .map(|(&(mode, capture), &(size, calls))| {
            case(&text, mode, capture, size, calls, plan.pick(2, 100))
        })
        .collect()
}

fn case(
    text: &Bytes,
    mode: &str,
    capture: Capture,
    size: usize,
    calls: usize,
    repeats: usize,
) -> Value {
    let bench = Bench::new();
    let recorder =
        Recorder::start(bench.store(), RecorderOptions { capture, ..RecorderOptions::default() });
    let (mut bare, mut instrumented, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    let (mut cpu, mut queued_bytes) = (0.0, 0);
    let warm_up = repeats.div_ceil(10);
    for repeat in 0..warm_up + repeats {
        let events: Vec<_> = (repeat * calls..(repeat + 1) * calls)
            .map(|event| (event.to_string(), text.slice(event * NEW_PER_CALL..).slice(..size)))
            .collect();
        let per_call = |call: &dyn Fn(&str, &Bytes)| {
            1e9 * seconds(|| events.iter().for_each(|(id, body)| call(id, black_box(body)))).0
                / calls as f64
        };
        let is_owned = mode == OWNED;
        let record = |id: &str, body: &Bytes| {
            _ = black_box(if is_owned {
                recorder.record_owned("session", id, body.clone())
            } else {
                recorder.record("session", id, body)
            });
        };
        let (without, copy) =
            (per_call(&|_, _| ()), per_call(&|_, body| drop(black_box(body.to_vec()))));
        let cpu_start = cpu_time::ProcessTime::now();
        let mut with = 0.0;
        if repeat == 0 {
            // Later repeats reuse buffers, so only the first shows what a queued event holds.
            queued_bytes = allocation_counter::measure(|| with = per_call(&record)).bytes_max;
        } else {
            with = per_call(&record);
        }
        recorder.flush();
        if repeat >= warm_up {
            cpu += cpu_start.elapsed().as_secs_f64();
            [(&mut bare, without), (&mut instrumented, with), (&mut copies, copy)]
                .into_iter()
                .for_each(|(samples, sample)| samples.push(sample));
        }
    }
    let (counts, events) = (recorder.flush(), ((warm_up + repeats) * calls) as u64);
    drop(recorder);
    let [bare_median, median, copy] = [&mut bare, &mut instrumented, &mut copies]
        .map(|samples| percentile(samples, 0.5).unwrap());
    let expected = if capture == Capture::Off { 0 } else { events };
    json!({
        "mode": mode, "body_bytes": size, "written": counts.written, "dropped": expected - counts.written,
        "bare_median_ns": bare_median, "bare_p90_ns": percentile(&mut bare, 0.9),
        "median_ns": median, "p90_ns": percentile(&mut instrumented, 0.9), "added_ns": median - bare_median, "copy_ns": copy,
        "cpu_ns": 1e9 * cpu / (repeats * calls) as f64,
        "stored_bytes": bench.landed() as f64 / events as f64, "queued_bytes": queued_bytes as f64 / calls as f64,
    })
}
