//! `kill -9` and a full disk: the store opens, verifies, and holds all that was reported.

use std::time::Instant;

use bodycut_sim::Rng;

use crate::harness::{Ran, Shell, column, log};

const LOGS: [&str; 3] = ["a", "b", "c"];

fn shell_with_logs() -> Shell {
    let shell = Shell::new();
    // `b` starts as `a` does, so that it has `a` as its donor.
    LOGS.iter()
        .zip([log(1, 60), log(1, 40), log(2, 60)])
        .for_each(|(name, bytes)| shell.write(&format!("{name}.jsonl"), bytes));
    shell
}

fn assert_whole(shell: &Shell, name: &str) {
    assert!(shell.ok(&format!("cat {name}")) == shell.read(&format!("{name}.jsonl")), "{name}");
}

/// Kills `line` at points spread over its usual run time, each time starting from `setup`.
fn kill_during(setup: &str, line: &str, check: impl Fn(&Shell, &str)) {
    let (shell, mut rng) = (shell_with_logs(), Rng::new(1));
    let reset = || {
        ["", "-wal", "-shm", "-journal"].iter().for_each(|suffix| {
            _ = std::fs::remove_file(shell.path(&format!("bodycut.db{suffix}")))
        });
        shell.ok(setup);
    };
    reset();
    let start = Instant::now();
    shell.ok(line);
    let usual = start.elapsed();
    for _ in 0..20 {
        reset();
        let mut child = shell.command(line).spawn().unwrap();
        std::thread::sleep(usual.mul_f64(rng.float()));
        child.kill().unwrap();
        let reported = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        if shell.path("bodycut.db").exists() {
            shell.ok("verify");
        }
        check(&shell, &reported);
    }
}

const CUT_ALL: &str = "cut a.jsonl b.jsonl c.jsonl";

#[test]
fn killed_in_cut() {
    kill_during("--version", CUT_ALL, |shell, reported| {
        reported.lines().for_each(|line| assert_whole(shell, &line[..1]));
        shell.ok(CUT_ALL);
        LOGS.iter().for_each(|name| assert_whole(shell, name));
    });
}

#[test]
fn killed_in_rm() {
    kill_during(CUT_ALL, "rm a", |shell, reported| {
        let left = column(&shell.json("ls"), "session");
        assert!(left == LOGS[1..] || left == LOGS && reported.is_empty());
        shell.run("rm a");
        LOGS[1..].iter().for_each(|name| assert_whole(shell, name));
        let db = rusqlite::Connection::open(shell.path("bodycut.db")).unwrap();
        assert_eq!(
            db.query_row("SELECT count(DISTINCT pool) FROM blocks", [], |row| row.get(0)),
            Ok(2)
        );
    });
}

#[test]
fn killed_in_compact() {
    kill_during(CUT_ALL, "compact", |shell, _| {
        LOGS.iter().for_each(|name| assert_whole(shell, name))
    });
}

/// A limit on file size stands in for the disk: writes past it fail.
#[test]
fn a_full_disk_loses_nothing() {
    let shell = shell_with_logs();
    shell.ok("cut a.jsonl");
    shell.write(
        "noise.jsonl",
        (0..400)
            .flat_map(|seed| format!("{:?}\n", Rng::new(seed).bytes(2000)).into_bytes())
            .collect::<Vec<_>>(),
    );
    for blocks in [70, 200, 600] {
        let full = format!("trap '' XFSZ; ulimit -f {blocks}");
        Ran::of(shell.limited(&full, "cut noise.jsonl"), b"").fails("database failed");
        Ran::of(shell.limited(&full, "compact"), b"");
        shell.ok("verify");
        assert_whole(&shell, "a");
    }
    shell.ok("cut noise.jsonl");
    assert_whole(&shell, "noise");
}
