//! `conform` on our own cutters and on other programs.

use serde_json::Value;

use crate::harness::{Shell, column, repository};

const ADAPTER: &str = "python3 @sim/examples/adapter.py";

/// Writes the example adapter with `old` replaced, and returns the command that runs it.
fn spoiled_adapter(shell: &Shell, old: &str, new: &str) -> &'static str {
    let source = std::fs::read_to_string(repository("sim/examples/adapter.py")).unwrap();
    assert!(source.contains(old), "{old}");
    shell.write("spoiled.py", source.replace(old, new));
    "python3 spoiled.py"
}

/// The `passed` of each subject's last line.
fn totals(lines: &[Value]) -> Vec<u64> {
    lines.iter().filter_map(|line| line["passed"].as_u64()).collect()
}

#[test]
fn our_cutters_pass_and_a_wrong_vector_fails_them() {
    let shell = Shell::new();
    let lines = shell.json("conform --seed 3 --seeds 2");
    assert_eq!(totals(&lines), [8, 8, 8]);
    assert_eq!(column(&lines[..2], "case"), ["simulation/3", "edits/3"]);
    assert_eq!(column(&lines[..2], "result"), ["passed", "passed"]);
    let vector =
        std::fs::read_to_string(repository("corpus/golden/vectors/all-keys.jsonl")).unwrap();
    shell.write("v/a.jsonl", format!("\u{feff}{}", vector.replace('\n', "\r\n")));
    assert_eq!(totals(&shell.json("conform --vectors v")), [1, 1, 1]);
    shell.write("v/a.jsonl", vector.replacen(r#"\"ord\":1"#, r#"\"ord\":2"#, 1));
    shell.fails("conform --vectors v", "ord differs (see rule line-members)");
    shell.write("v/a.jsonl", "{");
    shell.fails("conform --vectors v", "a.jsonl, line 1");
    shell.fails("conform --only tips/none", "no case was run");
}

#[test]
fn each_profile_is_exact_only_under_its_own_name_and_valid_under_any() {
    let shell = Shell::new();
    let only = "--only line-members --only deep-part --only unavailable-piece";
    for theirs in ["matched", "before-0.5", "current"] {
        let adapter = format!("{ADAPTER} --profile {theirs}");
        shell.ok(&format!("conform {only} --profile {theirs} -- {adapter}"));
        shell.ok(&format!("conform {only} --level valid -- {adapter}"));
    }
    let failing = |ours, theirs| {
        format!(
            "conform --only line-members/each-role --profile {ours} -- {ADAPTER} --profile {theirs}"
        )
    };
    shell.fails(&failing("matched", "before-0.5"), "call differs");
    shell.fails(&failing("current", "matched"), "manifest.run differs");
}

#[test]
fn only_a_part_that_is_too_deep_may_be_left_out() {
    let shell = Shell::new();
    let adapter = spoiled_adapter(&shell, "piece.nesting > 253", "piece.nesting > 252");
    let line = format!("conform --level valid --only deep-part -- {adapter} --profile current");
    shell.fails(&line, "is unavailable");
}

#[test]
fn a_cutter_may_predate_left_out_bytes_but_not_in_part() {
    let shell = Shell::new();
    let only = "--only skeleton --only left-out-part --only empty-id";
    let adapter = spoiled_adapter(&shell, r#"self.profile != "before-0.5")"#, "False)");
    let report = shell.text(&format!("conform {only} -- {adapter}"));
    assert!(report.contains("predates left-out bytes") && report.contains("6 skipped"), "{report}");
    let adapter = spoiled_adapter(&shell, "if record.skeleton:", "if False:");
    shell.fails(&format!("conform {only} -- {adapter}"), "FAILED skeleton/a-tip");
}

#[test]
fn a_run_goes_on_after_a_failure_and_shows_the_canonical_text() {
    let shell = Shell::new();
    let adapter = spoiled_adapter(&shell, "for key in sorted(value)", "for key in value");
    let only = "--only chain-encode/sorted-by-decoded-utf8 --only repeat";
    let line = format!("conform {only} -- {adapter}");
    let report = String::from_utf8(shell.run(&line).fails("manifest.chain differs")).unwrap();
    assert!(report.contains("the canonical text is {"), "{report}");
    let rows: Vec<Vec<_>> = report.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(rows.contains(&vec!["repeat", "1", "-", "-", "-"]), "{report}");
    assert!(rows.contains(&vec!["chain-encode", "-", "1", "-", "-"]), "{report}");

    let saved = "--vectors conform-failures/chain-encode.jsonl";
    assert!(report.contains(&format!("bodycut conform {saved} -- {adapter}")), "{report}");
    shell.fails(&format!("conform {saved} -- {adapter}"), "manifest.chain differs");
    shell.ok(&format!("conform {saved} -- {ADAPTER}"));
}

#[test]
fn shrinking_keeps_the_reason_why_a_record_must_be_refused() {
    let shell = Shell::new();
    // Without its base the record is illegal too, but for another reason.
    let adapter = spoiled_adapter(&shell, "require(segment.copy.digest == base.digest)", "pass");
    shell.fails(&format!("conform --only add-copy-digest -- {adapter}"), "the digest of \"base\"");
    let saved = String::from_utf8(shell.read("conform-failures/add-copy-digest.jsonl")).unwrap();
    let steps: Vec<Value> = saved.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(column(&steps[1..], "id"), ["base", "new"]);
    assert_eq!(steps[2]["error"], "damaged");
}

#[test]
fn a_known_failure_must_fail() {
    let shell = Shell::new();
    let adapter = spoiled_adapter(&shell, "> 64:", "> 65:");
    let conform = "conform --only tips/the-65th --only repeat --known-failures known.txt --";
    shell.write("known.txt", "# one tip too many\r\n\r\ntips/the-65th # for now\r\n");
    assert!(shell.text(&format!("{conform} {adapter}")).contains("1 known to fail"));
    shell.fails(&format!("{conform} {ADAPTER}"), "tips/the-65th passes now");
    shell.write("known.txt", "repeat\ntip");
    shell.fails(&format!("{conform} {adapter}"), "line 2: there is no rule \"tip\"");
}

#[test]
fn refused_crashed_hung_and_garbled_are_told_apart() {
    let shell = Shell::new();
    for (reaction, verdict) in [
        (r#"echo '{"error":"no"}'"#, "refused it"),
        ("exit 3", "crashed: it ended with exit status: 3"),
        ("read more", "hung: no answer within 300ms"),
        ("echo hello", "protocol is broken"),
    ] {
        shell.write("a.sh", format!(r#"while read line; do case $line in *'"op":"open"'*) echo '{{"ok":true}}';; *) {reaction};; esac; done"#));
        shell.write("v/a.jsonl", r#"{"id":"a","body":""}"#);
        shell.fails("conform --level valid --timeout 300ms --vectors v -- sh a.sh", verdict);
    }
    shell.fails("conform -- ./missing", "cannot start");
}
