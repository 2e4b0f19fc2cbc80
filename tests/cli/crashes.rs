//! `kill -9` and a full disk: the store opens, verifies, and holds all that was reported.

use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use bodycut_sim::Rng;

use crate::harness::{Ran, Shell, column, log};

const LOGS: [&str; 3] = ["a", "b", "c"];

fn shell_with_logs() -> Shell {
    let shell = Shell::new();
    // `b` starts as `a` does, so that they share bytes.
    LOGS.iter()
        .zip([log(1, 60), log(1, 40), log(2, 60)])
        .for_each(|(name, bytes)| shell.write(&format!("{name}.jsonl"), bytes));
    shell
}

fn assert_whole(shell: &Shell, name: &str) {
    assert!(shell.ok(&format!("cat {name}")) == shell.read(&format!("{name}.jsonl")), "{name}");
}

/// Kills `line` at 20 points between its first write and its end, each time starting from `setup`.
pub fn kill_during(setup: impl Fn(&Shell), line: &str, check: impl Fn(&Shell, &str)) {
    let shell = shell_with_logs();
    let mut rng = Rng::new(1);
    let reset = || {
        for suffix in ["", "-wal", "-shm", "-journal"] {
            std::fs::remove_file(shell.path(&format!("bodycut.db{suffix}"))).ok();
        }
        setup(&shell);
    };
    let has_written = || shell.path("bodycut.db-wal").metadata().is_ok_and(|log| log.len() > 0);
    reset();
    let start = Instant::now();
    shell.ok(line);
    let usual = start.elapsed();
    let mut kills = 0;
    for _ in 0..300 {
        reset();
        let start = Instant::now();
        let mut child = shell.command(line).spawn().unwrap();
        while !has_written() && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        // The usual time is only a guess, so short waits are favoured.
        std::thread::sleep(usual.saturating_sub(start.elapsed()).mul_f64(rng.float().powi(2)));
        child.kill().unwrap();
        let output = child.wait_with_output().unwrap();
        let was_killed = output.status.signal().is_some();
        assert!(was_killed || output.status.success(), "{output:?}");
        if !was_killed {
            continue;
        }
        shell.ok("verify");
        check(&shell, str::from_utf8(&output.stdout).unwrap());
        kills += 1;
        if kills == 20 {
            return;
        }
    }
    panic!("only {kills} kills came while `{line}` was writing");
}

fn cut_all(shell: &Shell) {
    shell.ok(CUT_ALL);
}

const CUT_ALL: &str = "cut a.jsonl b.jsonl c.jsonl";

#[test]
fn killed_in_cut() {
    kill_during(
        |_| (),
        CUT_ALL,
        |shell, reported| {
            reported.lines().for_each(|line| assert_whole(shell, &line[..1]));
            shell.ok(CUT_ALL);
            LOGS.iter().for_each(|name| assert_whole(shell, name));
        },
    );
}

#[test]
fn killed_in_rm() {
    kill_during(cut_all, "rm a", |shell, reported| {
        let left = column(&shell.json("ls"), "session");
        assert!(left == LOGS[1..] || left == LOGS && reported.is_empty());
        shell.run("rm a");
        LOGS[1..].iter().for_each(|name| assert_whole(shell, name));
        // Nothing of the interrupted removal is left behind for good.
        LOGS[1..].iter().for_each(|name| drop(shell.ok(&format!("rm {name}"))));
        let db = rusqlite::Connection::open(shell.path("bodycut.db")).unwrap();
        assert_eq!(db.query_row("SELECT count(*) FROM blobs", [], |row| row.get(0)), Ok(0));
    });
}

#[test]
fn killed_in_compact() {
    kill_during(cut_all, "compact", |shell, _| {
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
        let compact = Ran::of(shell.limited(&full, "compact"), b"");
        if compact.code != Some(0) {
            compact.fails("database failed");
        }
        shell.ok("verify");
        assert_whole(&shell, "a");
    }
    shell.ok("cut noise.jsonl");
    assert_whole(&shell, "noise");
}
