//! Logs as people have them.

use std::io::Write;

use serde_json::json;

use crate::harness::{Ran, Shell, column, log};

const CLEAN: &str = "{\"a\":\"é \\\" ] }\"}\n{\"b\":[2]}\n";

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn only_framing_is_normalised() {
    let (first, second) = CLEAN.trim_end().split_once('\n').unwrap();
    let entry = |text| json!({"request": {"headers": [{"name": "Cookie", "value": "secret"}], "postData": {"text": text}}});
    let har =
        json!({"log": {"entries": [entry(first), {"request": {"method": "GET"}}, entry(second)]}});
    let forms: [(&str, Vec<u8>); 14] = [
        ("a.jsonl", format!("\u{feff}{CLEAN}").into()),
        ("a.jsonl", CLEAN.replace('\n', "\r\n").into()),
        ("a.jsonl", format!("\n{}", CLEAN.replace('\n', "\n \t\r\n\n")).into()),
        ("a.jsonl", format!("\u{feff}{first}\n\u{feff}{second}\n").into()),
        ("a.jsonl", CLEAN.trim_end().into()),
        ("a.jsonl", utf16(&CLEAN.replace('\n', "\r\n"), u16::to_le_bytes)),
        ("a.log", utf16(CLEAN, u16::to_be_bytes)),
        ("a.json", CLEAN.into()),
        ("a.jsonl.gz", [gzip(&CLEAN.as_bytes()[..9]), gzip(&CLEAN.as_bytes()[9..])].concat()),
        ("a.jsonl.zst", zstd::encode_all(CLEAN.as_bytes(), 1).unwrap()),
        ("a.json", format!("[{first},{second}]").into()),
        ("a.json", utf16(&format!("[\r\n  {first},\r\n  {second}\r\n]\r\n"), u16::to_le_bytes)),
        ("a.har", har.to_string().into()),
        ("a.json", format!("{har:#}").into()),
    ];
    for (index, (name, bytes)) in forms.iter().enumerate() {
        let shell = Shell::new();
        shell.write(name, bytes);
        for store in ["bodycut.db", "out.sd"] {
            shell.ok(&format!("-s {store} cut {name}"));
            assert_eq!(shell.text(&format!("-s {store} cat a")), CLEAN, "form {index}");
        }
        Ran::of(shell.command("cut -"), bytes).ok();
        assert_eq!(shell.text("cat stdin"), CLEAN, "form {index} on stdin");
    }
}

#[test]
fn an_ambiguous_log_gets_a_message_that_names_the_cause() {
    let shell = Shell::new();
    for (bytes, cause) in [
        (utf16(CLEAN, u16::to_le_bytes)[2..].to_vec(), "UTF-16"),
        (CLEAN.replace('\n', "\r").into(), "carriage return"),
        (b"\xfd7zXZ\0\n".into(), "xz"),
    ] {
        shell.write("a.jsonl", bytes);
        shell.fails("cut a.jsonl", cause);
    }
    shell.write("a.har", r#"{"log":{"entries":[{"request""#);
    shell.fails("cut a.har", "not a whole HAR");
    shell.fails("cut missing.jsonl", "missing.jsonl");
    assert!(!shell.path("bodycut.db").exists() || shell.json("ls").is_empty());
}

#[test]
fn a_body_in_a_file_of_its_own_is_never_touched() {
    let (shell, pretty) = (Shell::new(), "\u{feff}{\r\n  \"a\": 1\r\n}\r\n");
    [
        ("calls/10.json", "ten"),
        ("calls/2.json", pretty),
        ("calls/.hidden", "no"),
        ("one.json", pretty),
    ]
    .iter()
    .for_each(|(name, text)| shell.write(name, text));
    shell.write("calls/inner.jsonl", CLEAN);
    shell.ok("cut calls one.json");
    assert_eq!(
        [
            shell.text("cat calls 1"),
            shell.text("cat calls 2"),
            shell.text("cat one 1"),
            shell.text("cat inner")
        ],
        [pretty, "ten", pretty, CLEAN]
    );

    // A folder resumes by file name, and a file that changed lands again.
    shell.write("calls/1.json", "early");
    shell.write("calls/10.json", "ten, completed");
    assert_eq!(column(&shell.json("cut calls one.json"), "calls"), [2, 0, 0]);
    assert_eq!(shell.text("cat calls 3") + &shell.text("cat calls 4"), "earlyten, completed");
}

#[test]
fn a_folder_never_takes_a_har_or_a_rotated_log_for_one_body() {
    let shell = Shell::new();
    shell.write("in/capture.json", r#"{"log": {"browser": {}, "entries": [{"request": {"headers": ["secret"], "postData": {"text": "{}"}}}]}}"#);
    shell.write("in/app.jsonl.1", CLEAN);
    assert_eq!(column(&shell.json("cut in"), "calls"), [2, 1]);
    assert_eq!(shell.text("cat"), format!("{CLEAN}{{}}\n"));
}

#[test]
fn pretty_values_in_a_row_are_bodies() {
    let shell = Shell::new();
    shell.write("a.txt", "{\n \"a\": 1\n}\n{\n \"b\": \"}\"\n}{\n \"c\"");
    assert_eq!(shell.json("cut a.txt")[0]["pending"], 1);
    shell.write("b.txt", "{\n \"a\": 1 stray\"\n}\n{\n \"b\": 2\n}\n");
    assert_eq!(shell.json("-s other.db cut b.txt")[0]["calls"], 2);
    assert_eq!(shell.text("cat"), "{\n \"a\": 1\n}\n{\n \"b\": \"}\"\n}\n");
}

#[test]
fn line_ends_within_a_pretty_element_are_framing() {
    let shell = Shell::new();
    for (name, line_end) in [("unix", "\n"), ("windows", "\r\n"), ("old-mac", "\r")] {
        shell.write(
            &format!("{name}.json"),
            "[\n{\n\n\"a\": \"\\r\"\n}\n]\n".replace('\n', line_end),
        );
        shell.ok(&format!("cut {name}.json"));
        assert_eq!(shell.text(&format!("cat {name} 1")), "{\n\n\"a\": \"\\r\"\n}");
    }
}

#[test]
fn a_line_that_is_not_json_is_kept_whole_and_counted() {
    let (shell, text) = (Shell::new(), "[INFO] start\n{\"a\":1}\n{\"a\":}\n[1]\n");
    shell.write("a.log", text);
    for store in ["bodycut.db", "out.sd"] {
        assert!(shell.text(&format!("-s {store} cut a.log")).contains("; 2 not JSON"));
        assert_eq!(shell.text(&format!("-s {store} cat")), text);
    }
}

#[test]
fn a_growing_log_lands_each_body_once_wherever_it_is_caught() {
    let whole = log(1, 30);
    for store in ["bodycut.db", "out.sd"] {
        let shell = Shell::new();
        let line_end = whole.iter().position(|&byte| byte == b'\n').unwrap();
        for (len, pending) in [
            (10, 1),
            (line_end, 0),
            (line_end + 1, 0),
            (whole.len() / 2, 1),
            (whole.len(), 0),
            (whole.len(), 0),
        ] {
            shell.write("a.jsonl", &whole[..len]);
            assert_eq!(shell.json(&format!("-s {store} cut a.jsonl"))[0]["pending"], pending);
        }
        assert!(shell.ok(&format!("-s {store} cat a")) == whole);
        let before = shell.read(store);
        assert!(
            shell
                .text(&format!("-s {store} cut ./a.jsonl"))
                .contains("0 new calls; 30 already held")
        );
        assert!(shell.read(store) == before, "running it again changes nothing");
    }
}

#[test]
fn a_growing_array_resumes_too() {
    let shell = Shell::new();
    for text in ["[{\"a\":1}]", "[{\"a\":1},{\"a\":1},{\"b\"", "[{\"a\":1},{\"a\":1},{\"b\":2}]"] {
        shell.write("a.json", text);
        shell.ok("cut a.json");
    }
    assert_eq!(shell.text("cat"), "{\"a\":1}\n{\"a\":1}\n{\"b\":2}\n");
}

#[test]
fn a_rotated_log_is_appended() {
    let shell = Shell::new();
    let generations = [log(1, 5), log(2, 3), log(3, 9)];
    for generation in &generations {
        shell.write("a.jsonl", generation);
        shell.ok("cut a.jsonl");
        shell.ok("cut a.jsonl");
    }
    assert!(shell.ok("cat a") == generations.concat());
}

#[test]
fn a_log_that_cannot_be_read_as_far_as_before_is_not_taken_for_rotated() {
    let (shell, whole) = (Shell::new(), gzip(&log(1, 40)));
    shell.write("a.jsonl.gz", &whole);
    shell.ok("cut a.jsonl.gz");
    shell.write("a.jsonl.gz", &whole[..whole.len() / 2]);
    shell.fails("cut a.jsonl.gz", "cannot read");
    assert_eq!(column(&shell.json("ls"), "calls"), [40]);
}

#[test]
fn two_paths_share_a_session_only_when_told_to() {
    let shell = Shell::new();
    shell.write("x/a.jsonl", "{}\n");
    shell.write("y/a.jsonl", "{}\n{}\n");
    for _ in 0..2 {
        shell.ok("cut x/a.jsonl y/a.jsonl");
        shell.ok("cut y/a.jsonl x/a.jsonl --session both");
        Ran::of(shell.command("cut -"), b"{}\n{}\n").ok();
    }
    let sessions = shell.json("ls");
    assert_eq!(column(&sessions, "session"), ["a", "a-2", "both", "stdin"]);
    assert_eq!(column(&sessions, "calls"), [1, 2, 3, 4]);
}

#[test]
fn the_same_log_cut_by_several_processes_at_once_lands_once() {
    let (shell, whole) = (Shell::new(), log(1, 200));
    shell.write("a.jsonl", &whole);
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| shell.ok("cut a.jsonl"))));
    assert!(shell.ok("cat") == whole);
}

#[test]
fn a_log_that_was_emptied_lands_whole_when_it_starts_as_before() {
    let shell = Shell::new();
    for log in ["1\n", "", "1\n2\n"] {
        shell.write("a.jsonl", log);
        shell.ok("cut a.jsonl");
    }
    assert_eq!(shell.text("cat a"), "1\n1\n2\n");
}

#[test]
fn logs_of_one_name_are_numbered_in_order() {
    let shell = Shell::new();
    (1..=11).for_each(|number| shell.write(&format!("in/{number}/a.jsonl"), format!("{number}\n")));
    shell.ok("cut in");
    assert!((2..=11).all(|number| shell.text(&format!("cat a-{number} 1")) == number.to_string()));
}

/// New logs are drafted on other threads: some in several parts or pools, and some in vain.
#[test]
fn many_logs_at_once_land_in_order_on_each_backend() {
    let shell = Shell::new();
    let mut rng = bodycut_sim::Rng::new(1);
    let new_text: String =
        (0..200).map(|_| format!("\"{}\"\n", hex::encode(rng.bytes(50_000)))).collect();
    let many_lines: String = (0..70_000).map(|number| format!("[{number}]\n")).collect();
    let mut logs = vec![new_text.into_bytes(), Vec::new(), many_lines.into_bytes()];
    logs.extend((0..300).map(|number| format!("{{\"short\":{number}}}\n").into_bytes()));
    for (number, log) in logs.iter().enumerate() {
        shell.write(&format!("logs/{number}.jsonl"), log);
    }
    let schema = crate::rig::database::named().map(|url| crate::rig::database::Schema::new(&url));
    for store in ["bodycut.db".into()].into_iter().chain(schema.iter().map(|schema| schema.url())) {
        let lines = shell.json(&format!("-s {store} cut logs logs/0.jsonl"));
        let (again, first) = lines.split_last().unwrap();
        assert!(
            first
                .iter()
                .enumerate()
                .all(|(number, line)| line["session"].as_str() == Some(&number.to_string()))
        );
        assert_eq!(
            (first.len(), &again["already_held"], &again["bodies"]),
            (303, &200.into(), &0.into())
        );
        assert!(shell.ok(&format!("-s {store} cat")) == logs.concat());
        assert_eq!(shell.ok(&format!("-s {store} cat 2 5")), b"[4]");
        shell.ok(&format!("-s {store} verify"));
    }
}
