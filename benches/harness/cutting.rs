//! `cut` beside `zstd --long` as a user would see them: whole files, on real logs, and on the best and
//! the worst that can be generated.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bodycut_sim::{Rng, Settings, Strategy, Window};
use serde_json::{Value, json};

use super::probe::{self, Bench, best, seconds};
use super::{Plan, repository, teams};

pub fn measure(plan: &Plan) -> Vec<Value> {
    let mut rows = Vec::new();
    for (name, bench) in teams::teams(plan) {
        let logs = teams::archive(&bench, "logs.tar");
        rows.push(compare(
            plan,
            &format!("`{name}`, {logs} real logs"),
            &bench,
            "logs",
            "logs.tar",
        ));
    }
    let corpus = zstd::decode_all(
        File::open(repository().join("corpus/langchain-agent.jsonl.zst")).unwrap(),
    )
    .unwrap();
    let window = plan.pick(Window(8_000), Window(1_000_000));
    let count = plan.pick(3, 500);
    type Lines = Box<dyn Iterator<Item = Vec<u8>>>;
    let logs: [(String, Lines); 4] = [
        (
            "The README's log, one conversation".into(),
            Box::new([corpus.trim_ascii_end().into()].into_iter()),
        ),
        (
            format!("Best: one generated conversation with a window of {window}"),
            Box::new(Settings::published(window, Strategy::Trim).calls().map(|call| call.body)),
        ),
        ("Worst: text that never repeats".into(), Box::new(new_text().take(4 * count))),
        ("Worst: a new 400 KB screenshot in each call".into(), Box::new(screenshots().take(count))),
    ];
    for (name, lines) in logs {
        let bench = Bench::new();
        write_log(&bench, lines);
        rows.push(compare(plan, &name, &bench, "a.jsonl", "a.jsonl"));
    }
    rows
}

/// Writes `a.jsonl`.
pub fn write_log(bench: &Bench, lines: impl Iterator<Item = Vec<u8>>) {
    let mut log = BufWriter::new(File::create(bench.path("a.jsonl")).unwrap());
    for line in lines {
        log.write_all(&line).and_then(|()| log.write_all(b"\n")).unwrap();
    }
    log.into_inner().unwrap().sync_all().unwrap();
}

fn compare(plan: &Plan, name: &str, bench: &Bench, input: &str, for_zstd: &str) -> Value {
    // Writing the input back would compete with the store's own writes.
    rustix::fs::sync();
    let budget = Duration::from_millis(plan.pick(0, 3000));
    let afresh = |file: &str, run: &dyn Fn() -> f64| {
        best(budget, || {
            std::fs::remove_file(bench.path(file)).ok();
            run()
        })
    };
    let ours = afresh("bodycut.db", &|| bench.time(&format!("cut {input}")));
    let theirs = afresh("a.zst", &|| seconds(|| compress(bench, for_zstd).unwrap()).0);
    bench.time("verify");
    let size = |file| bench.path(file).metadata().unwrap().len();
    json!({
        "input": name, "wire": size(for_zstd), "file": size("bodycut.db"), "zstd_file": size("a.zst"),
        "ms": ours * 1e3, "times_as_fast": theirs / ours,
    })
}

/// What `zstd -3 --long=27 -T0 INPUT -o a.zst` does, through the same library.
pub fn compress(bench: &Bench, input: &str) -> io::Result<()> {
    let log = File::open(bench.path(input))?;
    let mut encoder = zstd::Encoder::new(File::create(bench.path("a.zst"))?, 3)?;
    encoder.set_pledged_src_size(Some(log.metadata()?.len()))?;
    encoder.long_distance_matching(true)?;
    encoder.window_log(27)?;
    encoder.include_checksum(true)?;
    encoder.multithread(probe::cores() as u32)?;
    io::copy(&mut BufReader::with_capacity(1 << 17, log), &mut encoder)?;
    encoder.finish().map(drop)
}

/// Requests of 100 KB, in words of which a few are common and most are rare.
fn new_text() -> impl Iterator<Item = Vec<u8>> {
    let mut rng = Rng::new(1);
    let word = |_| {
        let len = 2 + rng.below(8);
        rng.bytes(len).iter().map(|byte| char::from(b'a' + byte % 26)).collect()
    };
    let words: Vec<String> = (0..20_000).map(word).collect();
    std::iter::repeat_with(move || {
        let text: Vec<_> = (0..15_000)
            .map(|_| &*words[(words.len() as f64).powf(rng.float()) as usize - 1])
            .collect();
        json!({"model": "m", "messages": [{"role": "user", "content": text.join(" ")}]})
            .to_string()
            .into()
    })
}

/// A conversation that keeps only its latest image.
fn screenshots() -> impl Iterator<Item = Vec<u8>> {
    let mut rng = Rng::new(1);
    let mut messages = Vec::new();
    (0..).map(move |number| {
        let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(rng.bytes(300_000)));
        messages.push(
            json!({"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}),
        );
        let body = json!({"model": "m", "messages": messages}).to_string().into();
        messages.pop();
        messages.push(json!({"role": "user", "content": format!("Screenshot {number} was here.")}));
        messages.push(json!({"role": "assistant", "content": format!("Click at {number}.")}));
        body
    })
}
