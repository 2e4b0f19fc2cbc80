//! Disks that are full or read-only. Each test mounts a small one in a namespace of its own.

use std::io::Write;
use std::process::Command;

use bodycut_sim::Rng;

use crate::harness::{Shell, log};

/// Runs a script in which `bodycut` works on a store with the sessions `a`, `big` and `c`.
fn on_a_small_disk(script: &str) {
    let in_a_namespace = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-euxc", script]);
        command
    };
    if !in_a_namespace("mount -t tmpfs none /mnt").output().is_ok_and(|ran| ran.status.success()) {
        // The test runner would swallow `eprintln!`.
        let why = "skipped a test of a full disk, since this user cannot mount one in a namespace";
        writeln!(std::io::stderr(), "{why}").ok();
        return;
    }
    let shell = Shell::new();
    let noise = |seed| format!("\"{}\"\n", hex::encode(Rng::new(seed).bytes(10_000)));
    shell.write("a.jsonl", log(1, 20));
    shell.write("big.jsonl", (0..200).map(noise).collect::<String>());
    shell.write("c.jsonl", log(2, 20));
    shell.write("more.jsonl", noise(999));
    let setup = "bodycut() { \"$BINARY\" -s disk/store.db \"$@\"; }
        fill() { cat /dev/zero > disk/filler || true; }
        mkdir disk; mount -t tmpfs -o size=8m none disk
        bodycut cut a.jsonl big.jsonl c.jsonl";
    let mut command = in_a_namespace(&format!("{setup}\n{script}"));
    command.current_dir(shell.path("")).env("BINARY", env!("CARGO_BIN_EXE_bodycut"));
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
}

#[test]
fn on_a_full_disk_reading_works_and_rm_frees_space() {
    on_a_small_disk(
        "fill
        bodycut cat a | cmp - a.jsonl; bodycut verify; bodycut copy elsewhere.db
        bodycut cut more.jsonl 2>&1 | grep 'disk is full'
        bodycut rm big
        test $(stat -c %s disk/store.db) -lt 500000
        bodycut cut more.jsonl; bodycut verify
        bodycut cat c | cmp - c.jsonl",
    );
}

#[test]
fn on_a_read_only_disk_reading_works_and_leaves_nothing() {
    on_a_small_disk(
        "mount -o remount,ro disk
        bodycut cat a | cmp - a.jsonl; bodycut verify; bodycut history a
        bodycut rm a 2>&1 | grep read-only
        mount -o remount,rw disk
        test $(ls disk) = store.db
        bodycut cut more.jsonl",
    );
}

/// A nested namespace with no user of its own has no right to ignore a file's mode.
#[test]
fn reading_a_read_only_file_leaves_nothing_that_blocks_later_writes() {
    on_a_small_disk(
        "chmod 400 disk/store.db
        plain() { unshare --user \"$BINARY\" -s disk/store.db \"$@\"; }
        plain cat a | cmp - a.jsonl
        plain rm a 2>&1 | grep read-only
        test $(ls disk) = store.db
        chmod 600 disk/store.db
        plain cut more.jsonl",
    );
}
