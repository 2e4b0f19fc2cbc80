//! Replays the fuzzers' seed corpus.

#[path = "../fuzz/src/lib.rs"]
mod targets;

use std::path::{Path, PathBuf};

use bodycut_fast::provider_body::Fast;
use bodycut_reference::{Cutter, Outcome};
use bodycut_sim::kit::Step;

fn seeds(target: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/corpus").join(target);
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap());
    files
        .filter(|file| file.file_name().to_string_lossy().starts_with("seed-"))
        .map(|file| file.path())
        .collect()
}

fn replay(name: &str, target: fn(&[u8])) {
    assert!(!seeds(name).is_empty());
    for seed in seeds(name) {
        println!("replay: cargo fuzz run {name} {}", seed.display());
        target(&std::fs::read(seed).unwrap());
    }
}

#[test]
fn body_cut() {
    replay("body_cut", targets::body_cut);
}

#[test]
fn sd_reader() {
    replay("sd_reader", targets::sd_reader);
}

#[test]
fn pack_decoder() {
    replay("pack_decoder", targets::pack_decoder);
}

#[test]
fn request_decoder() {
    replay("request_decoder", targets::request_decoder);
}

#[test]
fn stream_reader() {
    replay("stream_reader", targets::stream_reader);
}

#[test]
fn otlp_reader() {
    replay("otlp_reader", targets::otlp_reader);
}

#[test]
fn store_decoder() {
    replay("store_decoder", bodycut_store::check_decoders);
}

/// The fuzzer starts from inputs that already reach the rare paths.
#[test]
fn the_seeds_of_body_cut_reach_copies_pieces_and_the_depth_limit() {
    let mut records = String::new();
    for seed in seeds("body_cut") {
        let mut cutter = Fast::default();
        for step in targets::edited_session(&std::fs::read(seed).unwrap()).0 {
            if let Step::Cut(input, _) = step
                && let Ok(Outcome::Landed(record)) = cutter.cut(&input.body())
            {
                records += &String::from_utf8_lossy(&record);
            }
        }
    }
    for reached in [
        r#"{"copy":"#,
        r#"{"piece":"#,
        r#"{"part":1}"#,
        r#""depth":32"#,
        "not valid JSON",
        "not valid UTF-8",
        "after a round trip",
    ] {
        assert!(records.contains(reached), "no seed reaches {reached}");
    }
}
