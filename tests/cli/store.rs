//! The commands on the store.

use std::io::{BufRead, BufReader, Read, Write};

use bodycut_sim::Rng;

use crate::harness::{Ran, Shell, column, log};

#[test]
fn any_bytes_come_back_through_every_command() {
    let huge = [Rng::new(1)
        .bytes(1 << 16)
        .iter()
        .map(|byte| b'a' + byte % 26)
        .collect::<Vec<_>>()
        .repeat(1 << 10)]
    .concat();
    let bodies: [&[u8]; 7] = [
        b"a\0b",
        br#"{"a":"\ud83d"}"#,
        br#"{"a":NaN}"#,
        br#"{"a":12345678901234567890}"#,
        b"{\"a\":\"\xff\"}",
        b"",
        &huge,
    ];
    let shell = Shell::new();
    (1..).zip(bodies).for_each(|(id, body)| shell.write(&format!("odd/{id}"), body));
    shell.write("other.jsonl", log(1, 3));
    for line in [
        "cut odd other.jsonl",
        "rm other",
        "compact",
        "export odd odd.sd",
        "-s again.db cut odd.sd",
    ] {
        shell.ok(line);
    }
    for store in ["bodycut.db", "odd.sd", "again.db"] {
        assert!(
            (1..)
                .zip(bodies)
                .all(|(id, body)| shell.ok(&format!("-s {store} cat odd {id}")) == body),
            "{store}"
        );
        assert_eq!(
            column(&shell.json(&format!("-s {store} ls odd")), "bytes"),
            bodies.map(<[u8]>::len)
        );
        assert_eq!(shell.json(&format!("-s {store} verify"))[0]["bodies"], 7);
    }
}

/// The limits are on memory and processor time, so a refusal must not read the body in.
#[test]
fn a_body_over_the_limit_is_refused_aloud_and_costs_no_other() {
    let shell = Shell::new();
    shell.write("a.jsonl", "{}\n");
    let mut file = std::fs::OpenOptions::new().append(true).open(shell.path("a.jsonl")).unwrap();
    file.set_len(1 << 30).unwrap();
    file.write_all(b"\n[]\n").unwrap();
    shell.write("folder/1", "{}");
    std::fs::File::create(shell.path("folder/2")).unwrap().set_len((256 << 20) + 1).unwrap();
    for (input, cause, kept) in
        [("a.jsonl", "line 2 is over the limit", "{}\n[]\n"), ("folder", "over the limit", "{}\n")]
    {
        Ran::of(
            shell.limited(
                "ulimit -d 900000; ulimit -t 30",
                &format!("cut {input} --session {input}"),
            ),
            b"",
        )
        .fails(cause);
        assert_eq!(shell.text(&format!("cat {input}")), kept);
    }
}

#[test]
fn ls_prints_names_that_every_command_accepts() {
    let shell = Shell::new();
    for name in ["my log", "-x", "50%25", "a\nb\u{1b}[31m", "会话"] {
        shell.write(&format!("in/{name}.jsonl"), "{}\n");
    }
    shell.ok("cut in");
    let table = shell.text("ls");
    assert!(!table.contains('\u{1b}') && table.contains("会话"));
    let names: Vec<_> = table.lines().skip(1).map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(column(&shell.json("ls"), "session"), names);
    assert_eq!(names.len(), 5);
    for name in names {
        assert_eq!(shell.text(&format!("cat {name} 1")), "{}");
        assert_eq!(shell.text(&format!("rm {name}")), format!("removed {name}\n"));
    }
    assert_eq!(shell.text("ls"), "");
}

#[test]
fn compact_and_rm_give_space_back() {
    let shell = Shell::new();
    shell.write("a.jsonl", log(1, 150));
    shell.write("b.jsonl", log(2, 150));
    shell.ok("cut a.jsonl b.jsonl");
    let sizes = &shell.json("compact")[0];
    assert!(
        sizes["after"].as_u64().unwrap() < sizes["before"].as_u64().unwrap() * 9 / 10,
        "{sizes}"
    );
    assert!(shell.json("rm --older-than 30d").is_empty());
    let landed = shell.json("ls")[0]["landed"].as_u64().unwrap();
    shell.ok("rm a");
    assert!(
        (shell.read("bodycut.db").len() as u64)
            < sizes["after"].as_u64().unwrap() - landed * 8 / 10
    );
    assert_eq!(shell.json("cut a.jsonl")[0]["calls"], 150, "a removed log can be cut again");
    assert!(shell.ok("cat b") == log(2, 150));
}

#[test]
fn every_command_goes_on_past_a_session_that_cannot_be_read() {
    let shell = Shell::new();
    for name in ["a", "b", "c"] {
        Ran::of(
            shell.command(&format!("cut - --session {name}")),
            format!("{name:?}\n").as_bytes(),
        )
        .ok();
    }
    let db = rusqlite::Connection::open(shell.path("bodycut.db")).unwrap();
    let header_of_b = b"S\0b";
    assert_eq!(
        db.execute("UPDATE rows SET value = zeroblob(40) WHERE key = ?", [header_of_b]),
        Ok(1)
    );
    assert_eq!(shell.run("cat").fails("session \"b\""), b"\"a\"\n\"c\"\n");
    for line in ["ls", "history", "verify", "copy saved.db"] {
        shell.fails(line, "its header cannot be read");
    }
    assert_eq!(shell.text("-s saved.db cat"), "\"a\"\n\"c\"\n");
    shell.write("b.jsonl", "1\n");
    shell.write("d.jsonl", "2\n");
    shell.fails("cut b.jsonl d.jsonl", "cannot cut into \"b\"");
    shell.ok("rm d");
    shell.ok("compact");
    shell.fails("rm b", "were not erased");
    assert_eq!(column(&shell.json("ls"), "session"), ["a", "c"]);
    shell.ok("verify");
}

#[test]
fn with_several_tenants_one_must_be_picked() {
    let shell = Shell::new();
    for tenant in ["north", "south"] {
        Ran::of(
            shell.command(&format!("--tenant {tenant} cut -")),
            format!("\"{tenant}\"\n").as_bytes(),
        )
        .ok();
    }
    shell.fails("cat stdin", "--tenant: north, south");
    assert_eq!(shell.text("cat --tenant south stdin 1"), "\"south\"");
    assert_eq!(column(&shell.json("ls"), "tenant"), ["north", "south"]);
}

#[test]
fn mistakes_get_clear_errors_and_the_right_exit_codes() {
    let shell = Shell::new();
    for line in ["ls", "cat", "verify", "compact", "rm a", "export a a.sd"] {
        shell.fails(line, "there is no store");
    }
    assert!(!shell.path("bodycut.db").exists());
    shell.write("a.jsonl", log(1, 2));
    shell.ok("cut a.jsonl");
    shell.fails("cat b", "no session \"b\"");
    shell.fails("cat a 3", "no body \"3\"");
    shell.fails("cut bodycut.db", "the store itself");
    shell.fails("-s a.jsonl ls", "not a database");
    for line in ["rm", "rm a --older-than 1d", "sim --window 0", "cut", "nonsense"] {
        assert_eq!(shell.run(line).code, Some(2), "{line}");
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let shell = Shell::new();
    shell.write("a.jsonl", log(1, 50));
    shell.ok("cut a.jsonl");
    for line in ["cat", "sim"] {
        let mut child = shell.command(line).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
    }
}

#[test]
fn a_writer_that_waits_for_input_keeps_nobody_out() {
    let shell = Shell::new();
    shell.write("a.jsonl", "{}\n");
    let mut waiting = shell.command("cut -").spawn().unwrap();
    waiting.stdin.as_mut().unwrap().write_all(b"{\"first\":1}\n").unwrap();
    while shell.run("cat stdin").stdout != b"{\"first\":1}\n" {
        assert!(waiting.try_wait().unwrap().is_none());
    }
    for line in ["cut a.jsonl", "compact", "rm a"] {
        shell.ok(line);
    }
    drop(waiting.stdin.take());
    assert!(
        BufReader::new(waiting.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap()
            .starts_with("stdin: 1 call,")
    );
    assert!(waiting.wait().unwrap().success());
}

#[test]
fn bash_completes_commands_and_options() {
    let shell = Shell::new();
    shell.write("script", shell.ok("completions bash"));
    for (words, expected) in [("bodycut hist", "history\n"), ("bodycut cut --ver", "--verify\n")] {
        let complete = format!(
            "source ./script; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _bodycut bodycut ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let bash = std::process::Command::new("bash")
            .args(["-c", &complete])
            .current_dir(shell.path(""))
            .output();
        assert_eq!(String::from_utf8(bash.unwrap().stdout).unwrap(), expected);
    }
}
