//! Replays the fuzzers' seed corpus.

#[path = "../fuzz/src/lib.rs"]
mod targets;

fn replay(name: &str, target: fn(&[u8])) {
    let folder = format!("{}/fuzz/corpus/{name}", env!("CARGO_MANIFEST_DIR"));
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    let seeds: Vec<_> =
        files.filter(|entry| entry.file_name().to_string_lossy().starts_with("seed-")).collect();
    assert!(!seeds.is_empty());
    for seed in seeds {
        println!("replay: cargo fuzz run {name} fuzz/corpus/{name}/{}", seed.file_name().display());
        target(&std::fs::read(seed.path()).unwrap());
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
