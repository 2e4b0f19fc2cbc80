//! Every store of a released format opens whole.

use std::os::unix::ffi::OsStrExt;

use bodycut_reference::Digest;
use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use serde_json::json;

use crate::crashes::kill_during;
use crate::harness::{Ran, Shell, column, log, repository};
use crate::rig::server::Request;

fn unpack(shell: &Shell, fixture: &str) {
    let file = std::fs::File::open(repository(&format!("corpus/stores/{fixture}.db.zst"))).unwrap();
    shell.write("bodycut.db", zstd::decode_all(file).unwrap());
}

fn assert_whole(shell: &Shell) {
    let expected = std::fs::read_to_string(repository("corpus/stores/format-1.sha256")).unwrap();
    for (digest, arguments) in expected.lines().map(|line| line.split_once("  ").unwrap()) {
        assert_eq!(Digest::of(&shell.ok(arguments)).to_string(), digest, "{arguments}");
    }
}

/// The fixture has a compacted session, one with a donor, a shared pool, loose blocks and traces.
#[test]
fn a_store_of_format_1_opens_whole() {
    let shell = Shell::new();
    unpack(&shell, "format-1");
    assert!(shell.run("ls").stderr.contains("migrating"));
    for _ in 0..2 {
        assert_whole(&shell);
        Ran::of(shell.command("--tenant default cut - --session one-more"), &log(1, 3)).ok();
        shell.ok("compact");
        shell.ok("verify");
    }
}

#[test]
fn progress_routes_and_waiting_patches_come_along_also_from_a_log_left_by_a_kill() {
    let shell = Shell::new();
    unpack(&shell, "format-1-unfinished");
    shell.write("a.jsonl", "{\"call\":1}\n".repeat(3));
    let path = shell.path("a.jsonl").canonicalize().unwrap();
    let db = Connection::open(shell.path("bodycut.db")).unwrap();
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    db.execute("UPDATE sources SET path = ?", [path.as_os_str().as_bytes()]).unwrap();
    drop(db);
    assert!(!shell.read("bodycut.db-wal").is_empty());

    for line in ["cut a.jsonl", "cut a.jsonl --session joined"] {
        let summary = &shell.json(line)[0];
        assert_eq!([&summary["already_held"], &summary["calls"]], [2, 1], "{line}");
    }
    let thread = json!({"metadata": {"thread_id": "t"}});
    let runs = json!({
        "post": [{"id": "waiting", "run_type": "llm", "session_name": "p", "extra": thread, "inputs": "waiting in"}],
        "patch": [{"id": "018f3c1e-7b1a-7000-8000-0123456789ab", "end_time": 1, "outputs": "routed out"}],
    });
    shell.deliver("", [&Request::new("POST /runs/batch", runs.to_string())]);
    assert_eq!(column(&shell.json("ls"), "session"), ["a", "joined", "p/t"]);
    let expected = ["routed in", "routed out", "waiting in", "waiting out"];
    assert_eq!(shell.text("cat p/t"), expected.map(|text| format!("{text:?}\n")).concat());
}

#[test]
fn it_is_refused_while_an_older_process_has_the_file_open() {
    let shell = Shell::new();
    unpack(&shell, "format-1");
    let older = Connection::open(shell.path("bodycut.db")).unwrap();
    let sessions = || older.query_row("SELECT count(*) FROM sessions", [], |row| row.get(0));
    assert_eq!(sessions(), Ok(8));
    shell.fails("ls", "another process has it open");
    assert_eq!(sessions(), Ok(8));
    drop(older);
    assert_whole(&shell);
}

#[test]
fn killed_in_a_migration() {
    kill_during(|shell| unpack(shell, "format-1"), "ls", |shell, _| assert_whole(shell));
}

#[test]
fn feedback_that_format_1_kept_apart_goes_with_its_run() {
    let shell = Shell::new();
    unpack(&shell, "format-1-feedback");
    assert!(shell.text("cat p/t feedback.f").contains("a customer's words"));
    assert_eq!(column(&shell.json("ls %40unplaced --all"), "id"), ["unreadable"]);
    let ages = column(&shell.json("ls"), "updated");
    assert_eq!(ages, [ages[0].clone(), ages[0].clone()], "moving it made no session younger");
    shell.ok("rm p/t");
    assert_eq!(column(&shell.json("ls"), "bodies"), [1]);
}
