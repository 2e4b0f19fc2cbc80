//! `conform` on our own cutters and on other programs.

use crate::harness::{Shell, column, repository};

const ADAPTER: &str = "python3 @sim/examples/adapter.py";

#[test]
fn our_cutters_pass_and_a_wrong_vector_fails_them() {
    let shell = Shell::new();
    assert_eq!(column(&shell.json("conform --seed 3 --seeds 2"), "passed"), [6, 6, 6]);
    let vector =
        std::fs::read_to_string(repository("corpus/golden/vectors/all-keys.jsonl")).unwrap();
    shell.write("v/a.jsonl", format!("\u{feff}{}", vector.replace('\n', "\r\n")));
    assert_eq!(column(&shell.json("conform --vectors v"), "passed"), [1, 1, 1]);
    shell.write("v/a.jsonl", vector.replacen(r#"\"ord\":1"#, r#"\"ord\":2"#, 1));
    shell.fails("conform --vectors v", "first difference at byte 7");
    shell.write("v/a.jsonl", "{");
    shell.fails("conform --vectors v", "a.jsonl, line 1");
}

#[test]
fn the_example_adapter_is_valid_but_not_exact() {
    let shell = Shell::new();
    let verdict = &shell.json(&format!("conform --level valid --seed 1 --seeds 2 -- {ADAPTER}"))[0];
    assert!(
        verdict["landed_pct"].is_f64() && verdict["landed_pct"] != verdict["reference_landed_pct"]
    );

    shell.fails(&format!("conform -- {ADAPTER}"), "equals-reference is broken");
    let smallest =
        String::from_utf8(shell.read("conform-failures/equals-reference.jsonl")).unwrap();
    assert!(smallest.lines().count() == 1 && smallest.contains(r#""body":"""#), "{smallest}");
    shell.fails(
        &format!("conform --vectors conform-failures --out again -- {ADAPTER}"),
        "equals-reference",
    );
    shell.ok("conform --vectors conform-failures");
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
