//! `copy`: the backup, the merge and the move.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{Ran, Shell, column, log, rounds};
use crate::rig::server::Request;
use crate::rig::traffic::{self, multipart};

#[test]
fn a_copy_has_every_tenant_part_and_label_and_goes_on_where_the_logs_were() {
    let shell = Shell::new();
    let (_, operations) = traffic::trace("r", &rounds(4), |_| "t".into());
    shell.deliver("", [&multipart(&operations)]);
    shell.write("a.jsonl", log(1, 3));
    shell.ok("--tenant other cut a.jsonl");

    assert_eq!(shell.json("copy b.db")[0]["sessions"], 2);
    assert_eq!(shell.path("b.db").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for line in ["default cat", "default ls sim/t --all", "default --json history", "other cat"] {
        let [ours, theirs] =
            ["bodycut.db", "b.db"].map(|store| format!("-s {store} --tenant {line}"));
        assert!(shell.ok(&ours) == shell.ok(&theirs), "{line}");
    }
    for key in ["tenant", "session", "calls", "bodies", "wire", "updated"] {
        assert_eq!(column(&shell.json("ls"), key), column(&shell.json("-s b.db ls"), key));
    }

    shell.write("a.jsonl", log(1, 5));
    shell.ok("--tenant other cut a.jsonl");
    assert_eq!(shell.json("copy b.db")[0]["bodies"], 2, "only what is new");
    shell.write("a.jsonl", log(1, 6));
    assert_eq!(shell.json("-s b.db --tenant other cut a.jsonl")[0]["calls"], 1);
    assert!(shell.ok("-s b.db --tenant other cat a") == log(1, 6));
}

#[test]
fn other_bytes_under_a_taken_id_are_reported_and_nothing_is_overwritten() {
    let shell = Shell::new();
    Ran::of(shell.command("cut -"), b"1\n2\n3\n").ok();
    Ran::of(shell.command("cut - --session left-out"), b"1\n").ok();
    Ran::of(shell.command("-s b.db cut -"), b"1\n7\n").ok();
    shell.fails("copy b.db stdin", r#"body "2": the other store holds other bytes"#);
    assert_eq!(shell.text("-s b.db cat"), "1\n7\n3\n");
}

#[test]
fn mistakes_are_refused_before_anything_is_made() {
    let shell = Shell::new();
    Ran::of(shell.command("-s in/a.db cut -"), b"").fails("cannot open");
    shell.write("in/a.jsonl", "{}\n");
    shell.ok("-s in/a.db cut in/a.jsonl");
    shell.fails("-s in/a.db copy in/../in/a.db", "the store itself");
    shell.fails("-s in/a.db copy b.db nothing", "no session");
    shell.fails("cut in/a.db", "copy TO");
    shell.fails("cut in", "`bodycut copy`");
    assert!(!shell.path("b.db").exists() && !shell.path("bodycut.db").exists());
}

#[test]
fn it_works_while_a_server_writes() {
    let shell = Shell::new();
    let server = shell.serve("");
    let mut client = server.client();
    let mut put = |id: usize| {
        let request = Request::new(&format!("PUT /bodies/s/{id}"), format!("body {id}"));
        assert_eq!(client.send(&request).unwrap().status, 201);
    };
    (1..=20).for_each(&mut put);
    let mut copying = shell.command("copy b.db").spawn().unwrap();
    (21..).take_while(|_| copying.try_wait().unwrap().is_none()).for_each(put);
    assert!(copying.wait().unwrap().success());
    let copied = shell.text("-s b.db cat");
    assert!(copied.lines().count() >= 20 && shell.text("cat").starts_with(&copied));
}
