//! The commands on SkyWalking files.

use bodycut_reference::provider_body::Reference;
use bodycut_reference::{Body, Cutter, Digest, Outcome, json, sd};

use crate::harness::{Ran, Shell, column, log, repository};

const CORPUS_LOG: &str = "corpus/langchain-agent.jsonl.zst";

fn golden() -> sd::File {
    sd::File::parse("golden", std::fs::read(repository("corpus/golden/8K-none.sd")).unwrap().into())
        .unwrap()
}

fn file(seq: i64, records: &[bodycut_reference::Bytes]) -> Vec<u8> {
    let mut header = golden().header;
    header.seq = seq;
    let mut writer = sd::Writer::new(Vec::new(), &header).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap()
}

#[test]
fn the_real_log_comes_back_byte_for_byte_from_both_formats() {
    let shell = Shell::new();
    let original = zstd::decode_all(std::fs::File::open(repository(CORPUS_LOG)).unwrap()).unwrap();
    for store in ["bodycut.db", "out.sd"] {
        let report = shell.json(&format!("-s {store} cut @{CORPUS_LOG} --verify"));
        assert_eq!([&report[0]["calls"], &report[1]["bodies"]], [60, 60]);
        assert!(shell.ok(&format!("-s {store} cat")) == original);
        assert!(
            shell.ok(&format!("-s {store} cat langchain-agent 3"))
                == original.split(|&byte| byte == b'\n').nth(2).unwrap()
        );
    }
    shell.ok("export langchain-agent exported.sd");
    let records = |name| sd::File::parse(name, shell.read(name).into()).unwrap().records;
    assert!(records("exported.sd") == records("out.sd"));
}

#[test]
fn the_originals_file_holds_the_published_workload_and_survives_the_store() {
    let shell = Shell::new();
    let bodies = shell.ok("sim --window 8K --strategy none --rng go");
    assert_eq!(shell.ok("-s @corpus/golden/8K-none.sd cat s"), bodies);
    assert_eq!(shell.json("-s @corpus/golden/8K-none.sd ls s")[4]["id"], "r4:request");
    for calls in [5, 0] {
        assert_eq!(shell.json("cut @corpus/golden/8K-none.sd")[0]["calls"], calls);
    }
    shell.ok("export s out.sd");
    assert!(sd::File::parse("", shell.read("out.sd").into()).unwrap().records == golden().records);
}

#[test]
fn a_session_may_span_files_and_lack_bytes() {
    let (shell, records) = (Shell::new(), golden().records);
    let (digest, piece) = (Digest::of(b"x"), Digest::of(b"1"));
    let skeleton = format!(
        r#"{{"id":"gone","parts":[{{"k":"data","state":"removed","sha256":"{piece}"}},{{"k":"data","state":"removed","data":{{"schema":"provider_body/1","sha256":"{digest}","bytes":1,"segments":null}}}}]}}"#
    );
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut zipped, &file(1, &[skeleton.into()])).unwrap();
    shell.write("s/z.sk", zipped.finish().unwrap());
    shell.write("s/y.sd", file(2, &records[..2]));
    shell.write("s/x.sd", file(3, &records[2..]));

    let report = shell.text("-s s verify");
    assert!(report.contains("unavailable: s gone") && report.contains("5 bodies"), "{report}");
    shell.fails("-s s cat s gone", "unavailable");
    let summary = &shell.json("cut s")[0];
    assert_eq!([&summary["calls"], &summary["unavailable"]], [5, 1]);
    shell.fails("-s s/x.sd ls", "x.sd, line 2");
}

#[test]
fn verify_names_a_damaged_body_and_the_rest_still_read() {
    let (shell, mut records) = (Shell::new(), golden().records);
    records[4] =
        String::from_utf8(records[4].to_vec()).unwrap().replacen("latency", "latencY", 1).into();
    shell.write("a.sd", file(1, &records));
    shell.fails("-s a.sd verify", "damaged: s r4:request");
    assert_eq!(
        shell.run("-s a.sd cat").fails("r4:request").split_inclusive(|&byte| byte == b'\n').count(),
        4
    );
}

#[test]
fn a_refused_run_changes_nothing() {
    let shell = Shell::new();
    [("a.jsonl", log(1, 5)), ("other.jsonl", log(2, 9)), ("fewer.jsonl", log(1, 4))]
        .iter()
        .for_each(|(name, bytes)| shell.write(name, bytes));
    shell.ok("-s out.sd cut a.jsonl");
    let good = shell.read("out.sd");
    shell.fails("-s out.sd cut other.jsonl", "holds other bodies");
    shell.fails("-s out.sd cut fewer.jsonl", "holds other bodies");
    shell.fails("-s out.sd cut @corpus/golden/8K-none.sd", "holds other bodies");
    shell.fails("-s out.sd cut a.jsonl missing.jsonl", "missing.jsonl");
    shell.fails("-s out.sd rm a", "not on an .sd file");
    shell.fails("-s out.sd cat b", "this file holds \"a\"");
    shell.write("a.jsonl", log(1, 100));
    Ran::of(shell.limited("trap '' XFSZ; ulimit -f 100", "-s out.sd cut a.jsonl"), b"")
        .fails("cannot write");
    assert!(shell.read("out.sd") == good);

    shell.write("torn.sd", &good[..good.len() - 200]);
    for line in ["-s torn.sd cut a.jsonl", "-s torn.sd cat", "-s torn.sd verify", "cut torn.sd"] {
        shell.fails(line, "cut short");
    }
    let names: Vec<_> =
        shell.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(names.len(), 5, "{names:?}");
    assert_eq!(column(&shell.json("-s out.sd ls"), "calls"), [5]);
}

#[test]
fn no_line_is_too_deep_for_skywalkings_server() {
    let shell = Shell::new();
    let tool = |depth| format!("{{\"tools\":[{}{}]}}\n", "[".repeat(depth), "]".repeat(depth));
    let log = tool(253) + &tool(254);
    let nesting = |name| {
        let records = sd::File::parse(name, shell.read(name).into()).unwrap().records;
        records.iter().map(|line| json::nesting(line)).collect::<Vec<_>>()
    };
    shell.write("a.jsonl", &log);
    shell.ok("-s cut.sd cut a.jsonl");
    shell.ok("cut a.jsonl");
    shell.ok("export a exported.sd");

    // A file that has such a line loses it when it is written to.
    let mut original = Reference::default();
    let old = [("1", 253), ("2", 254)].map(|(id, depth)| {
        match original.cut(&Body::request(id, tool(depth).trim_end().as_bytes())) {
            Ok(Outcome::Landed(record)) => record,
            other => panic!("{other:?}"),
        }
    });
    shell.write("old.sd", file(1, &old));
    assert_eq!(nesting("old.sd"), [256, 257]);
    shell.ok("-s old.sd cut a.jsonl");
    for name in ["cut.sd", "exported.sd", "old.sd"] {
        assert_eq!(nesting(name), [256, 6], "{name}");
        assert_eq!(shell.text(&format!("-s {name} cat")), log);
    }
}

#[test]
fn verify_holds_a_records_own_sha_and_bytes_to_its_body() {
    let shell = Shell::new();
    for (member, wrong, cause) in
        [(r#""sha":""#, r#""sha":"0"#, "own sha"), (r#""bytes":"#, r#""bytes":1"#, "own bytes")]
    {
        let mut records = golden().records;
        records[1] = String::from_utf8_lossy(&records[1]).replacen(member, wrong, 1).into();
        shell.write("a.sd", file(1, &records));
        shell.fails("-s a.sd verify", &format!("damaged: s r1:request: its record's {cause}"));
        shell.ok("-s a.sd cat");
    }
}
