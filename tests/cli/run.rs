//! `bodycut run`. Every base URL is set to a mock on loopback.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::harness::{Ran, Shell, column};
use crate::rig::upstream::{self, respond};

/// `bodycut run -- COMMAND`, before a mock that answers with the path it was asked for.
fn run(shell: &Shell, command: &[&str]) -> Command {
    let address = upstream::start(|request, stream| {
        let body = serde_json::json!({"path": request.line, "usage": {"input_tokens": 7, "output_tokens": 2}});
        respond(stream, 200, "", body.to_string().as_bytes())
    });
    let mut run = shell.command("run --");
    run.args(command);
    for (variable, path) in [
        ("OPENAI_BASE_URL", "/o/v1/"),
        ("ANTHROPIC_BASE_URL", ""),
        ("GOOGLE_GEMINI_BASE_URL", "/g"),
    ] {
        run.env(variable, format!("http://{address}{path}"));
    }
    run
}

#[test]
fn it_records_a_program_and_leaves_its_streams_and_exit_code_alone() {
    let program = r#"
import json, os, sys, urllib.request
for name, path in [("OPENAI", "/responses"), ("ANTHROPIC", "/v1/messages"), ("GOOGLE_GEMINI", "/v1/models/g:generateContent")]:
    body = json.dumps({"input": name}).encode()
    print(json.load(urllib.request.urlopen(os.environ[name + "_BASE_URL"] + path, body))["path"])
print(sys.stdin.read(), sys.argv[1])
sys.exit(3)"#;
    let shell = Shell::new();
    let ran = Ran::of(run(&shell, &["python3", "-c", program, "--json"]), b"typed");
    let expected = "POST /o/v1/responses\nPOST /v1/messages\nPOST /g/v1/models/g:generateContent\ntyped --json\n";
    assert_eq!(
        (ran.code, &*String::from_utf8_lossy(&ran.stdout)),
        (Some(3), expected),
        "{}",
        ran.stderr
    );
    assert_eq!(ran.stderr.matches("1 call, 7 tokens in").count(), 3, "{}", ran.stderr);
    let advice = ran.stderr.split_once("to look at it: bodycut ").unwrap().1.trim();
    assert!(shell.text(advice).contains("first"));
    assert_eq!(column(&shell.json("history"), "view"), ["wire"; 3]);
}

#[test]
fn it_says_when_it_saw_no_call_or_cannot_start() {
    let shell = Shell::new();
    let ran = Ran::of(run(&shell, &["true"]), b"");
    assert!(ran.code == Some(0) && ran.stderr.contains("saw no model call"), "{}", ran.stderr);
    assert_eq!(Ran::of(run(&shell, &["no-such-program"]), b"").code, Some(127));
    let mut command = run(&shell, &["true"]);
    command.env("OPENAI_BASE_URL", "http://me:secret@127.0.0.1:9");
    let ran = Ran::of(command, b"");
    assert!(!ran.stderr.contains("secret"));
    ran.fails("$OPENAI_BASE_URL");
}

#[test]
fn signals_reach_the_program_and_its_death_is_passed_on() {
    let shell = Shell::new();
    let script = "trap 'exit 7' INT; echo ready; while :; do sleep 0.05; done";
    for (signal, code, death) in [("INT", Some(7), None), ("TERM", None, Some(15))] {
        let mut child = run(&shell, &["sh", "-c", script]).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let kill = format!("kill -{signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let status = child.wait().unwrap();
        assert_eq!((status.code(), status.signal()), (code, death));
    }
}
