//! The commands and the page on long conversations, each beside what it has to beat.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use bodycut_reference::Digest;
use bodycut_sim::{Rng, Settings, Strategy, Window};
use serde_json::{Value, json};

use super::Plan;
use super::cutting::{compress, write_log};
use super::everyday::first_view;
use super::probe::{self, Bench, best, seconds};

pub fn measure(plan: &Plan) -> Vec<Value> {
    let (budget, mut rows) = (Duration::from_millis(plan.pick(0, 1500)), Vec::new());
    for &window in plan.pick(&[Window(8_000)][..], &[Window(200_000), Window(1_000_000)]) {
        let (bench, input) = (Bench::new(), format!("{window}-trim"));
        let mut sha = 0.0;
        let mut calls = 0;
        let bodies = Settings::published(window, Strategy::Trim).calls().map(|call| call.body);
        write_log(
            &bench,
            bodies.inspect(|body| {
                sha += seconds(|| Digest::of(body)).0;
                calls += 1;
            }),
        );
        let zstd = best(budget, || seconds(|| compress(&bench, "a.jsonl").unwrap()).0);
        let unzstd = best(budget, || seconds(|| decompress(&bench).unwrap()).0);

        let time = |line: &str| best(budget, || bench.time(line));
        let fresh = |store: &str| {
            best(budget, || {
                (
                    std::fs::remove_file(bench.path(store)).ok(),
                    bench.time(&format!("-s {store} cut a.jsonl")),
                )
                    .1
            })
        };
        let mut row = |what: &str, seconds: f64, peer: Option<(&str, f64)>| {
            let (against, times) = peer.map(|(name, theirs)| (name, theirs / seconds)).unzip();
            rows.push(json!({"input": input, "what": what, "ms": seconds * 1e3, "against": against, "times_as_fast": times}));
        };
        row("`cut`", fresh("bodycut.db"), Some(("`zstd -3 --long=27 -T0`", zstd)));
        row("`cut` to `.sd`", fresh("a.sd"), Some(("a SHA-256 pass", sha)));
        let cat = time("cat a");
        row("`cat`", cat, Some(("`zstd -d`", unzstd)));
        let slowest_body = (1..=12)
            .map(|nth| best(budget / 8, || bench.time(&format!("cat a {}", calls * nth / 12))))
            .fold(0.0, f64::max);
        row("`cat` of one body, slowest of 12", slowest_body, Some(("`zstd -d`", unzstd)));
        row("`history`", time("history a"), Some(("`cat`", cat)));
        row("`diff`", time(&format!("diff a {calls}")), None);
        row("`verify`", time("verify"), None);
        for (page, path) in
            [("timeline", "session?"), ("last call", "call?"), ("its diff", "diff?")]
        {
            row(
                &format!("Page: {page}, first view"),
                best(budget, || {
                    first_view(&bench, "bodycut.db", &format!("{path}session=a&id={calls}"))
                }),
                None,
            );
        }
        row("`compact`", bench.time("compact"), None);
        for (what, store) in [("`cut`", "piped.db"), ("`cut` to `.sd`", "piped.sd")] {
            let peak = peak_of_cut(&bench, store, |stdin| {
                io::copy(&mut File::open(bench.path("a.jsonl"))?, stdin).map(drop)
            });
            rows.iter_mut().rfind(|row| row["what"] == what).unwrap()["peak_mb"] = json!(peak);
        }
    }

    for megabytes in plan.pick(&[1][..], &[200, 2000]) {
        let (bench, mut rng) = (Bench::new(), Rng::new(1));
        let noise = |stdin: &mut dyn Write| {
            (0..megabytes * 10)
                .try_for_each(|_| writeln!(stdin, "\"{}\"", hex::encode(rng.bytes(50_000))))
        };
        let (seconds, peak) = seconds(|| peak_of_cut(&bench, "bodycut.db", noise));
        rows.push(json!({"input": format!("{megabytes} MB that never repeats"), "what": "`cut` from a pipe", "ms": seconds * 1e3, "peak_mb": peak}));
    }
    rows
}

fn decompress(bench: &Bench) -> io::Result<u64> {
    io::copy(
        &mut BufReader::with_capacity(
            1 << 17,
            zstd::Decoder::new(File::open(bench.path("a.zst"))?)?,
        ),
        &mut io::sink(),
    )
}

/// The last high-water mark seen before the process ends.
fn peak_of_cut(
    bench: &Bench,
    store: &str,
    feed: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Option<f64> {
    let mut child =
        bench.command(&format!("-s {store} cut -")).stdin(Stdio::piped()).spawn().unwrap();
    feed(&mut child.stdin.take().unwrap()).unwrap();
    let peak = std::iter::from_fn(|| probe::peak_mb(child.id())).last();
    assert!(child.wait().unwrap().success());
    peak
}
