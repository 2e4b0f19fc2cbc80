//! The command and its servers on PostgreSQL.

use std::time::Duration;

use bodycut_calls::exchange::{Answer, Payload, Question};
use bodycut_sim::Rng;
use bodycut_store::{Recorder, RecorderOptions, Store};

use crate::harness::{Ran, Shell, column, eventually, log, rounds};
use crate::rig::cluster::{self, Cluster, PASSWORD};
use crate::rig::database::{self, Schema};
use crate::rig::relay::Relay;
use crate::rig::server::Request;
use crate::rig::traffic::{self, Transport, multipart};
use crate::rig::upstream::{self, respond};

/// A server of the test's own, if tests on PostgreSQL are wanted.
pub fn cluster() -> Option<Cluster> {
    database::named().map(|_| Cluster::start(&["fsync=off"]))
}

#[test]
fn every_command_says_what_it_says_on_sqlite_and_copy_goes_there_and_back() {
    let Some(database) = database::named() else { return };
    let (shell, schema) = (Shell::new(), Schema::new(&database));
    let there = |line: &str| format!("-s {} {line}", schema.url());
    shell.write("a.jsonl", log(1, 30));
    shell.write("b.jsonl", log(2, 30));
    shell.fails(&there("ls"), "there is none");
    shell.ok("cut a.jsonl b.jsonl");
    let (_, operations) = traffic::trace("r", &rounds(5), |_| "t".into());
    shell.deliver("", [&multipart(&operations)]);
    shell.ok(&format!("copy {}", schema.url()));
    shell.ok(&there("copy back.db"));

    for line in [
        "cat a",
        "cat b 7",
        "ls a",
        "ls sim/t",
        "history",
        "diff a 9",
        "grep -i EA",
        "export --jsonl",
        "verify",
    ] {
        let here = shell.ok(line);
        assert!(
            shell.ok(&there(line)) == here && shell.ok(&format!("-s back.db {line}")) == here,
            "{line}"
        );
    }
    assert!(shell.text(&there("cut a.jsonl")).contains("30 already held"));
    shell.fails(&there(&format!("copy {}", schema.url())), "the store itself");
    shell.ok(&there("export a a.sd"));
    shell.ok(&there("rm a sim/t"));
    shell.ok(&there("compact"));
    let mut by_variable = shell.command("cat b");
    by_variable.env("BODYCUT_STORE", schema.url());
    assert!(Ran::of(by_variable, b"").ok() == shell.read("b.jsonl"));
    shell.ok(&there("rm b"));
    assert_eq!(schema.sql().number("SELECT count(*) FROM blocks"), 0);
}

#[test]
fn no_output_has_the_password() {
    let shell = Shell::new();
    let url = "postgres://ann:hunter2@127.0.0.1:0/db";
    shell.write("a.jsonl", log(1, 1));
    shell.ok("cut a.jsonl");
    for line in [
        "-s URL ls",
        "--store=URL serve",
        "copy URL",
        "cut URL",
        "cat URL",
        "verify URL",
        "--stor=URL ls",
        "--help",
    ] {
        let mut command = shell.command(&line.replace("URL", url));
        command.envs(line.contains("help").then_some(("BODYCUT_STORE", url)));
        let ran = Ran::of(command, b"");
        let said = ran.stderr + str::from_utf8(&ran.stdout).unwrap();
        assert!(!said.is_empty() && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn tls_passwords_and_variables_work_as_for_psql() {
    let Some(cluster) = cluster() else { return };
    let shell = Shell::new();
    shell.write("a.jsonl", log(1, 1));
    let certificate = cluster.certificate().display().to_string();
    let cut = |query: &str, variables: &[(&str, &str)]| {
        let mut command = shell.command(&format!("-s postgres://{query} cut a.jsonl"));
        command.env("PGHOST", "localhost").env("PGPORT", cluster.port.to_string());
        command.env("PGUSER", "postgres").env("PGDATABASE", "postgres").env("PGPASSWORD", PASSWORD);
        command.envs(variables.iter().copied());
        Ran::of(command, b"")
    };
    cut("?sslmode=require", &[]).ok();
    cut("", &[("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", &certificate)]).ok();
    cut("?sslmode=verify-full", &[]).fails("certificate");
    for mode in ["verify-full", "verify-ca", "require"] {
        cut(&format!("127.0.0.1?sslmode={mode}&sslrootcert={certificate}"), &[])
            .fails("certificate");
    }
    cut("", &[("PGSSLMODE", "verify_full")]).fails("PGSSLMODE");
    cut("?ssl_mode=verify-full", &[]).fails("only these parameters");
    cut("", &[("PGPASSWORD", "wrong")]).fails("password authentication failed");

    shell.write("pgpass", format!("a bad line with {PASSWORD}\n*:*:*:postgres:{PASSWORD}\n"));
    let url = cluster.url("bodycut").replace(&format!(":{PASSWORD}"), "");
    let mut command = shell.limited("chmod 600 pgpass; unset PGPASSWORD", &format!("-s {url} ls"));
    command.env("PGPASSFILE", "pgpass");
    let ran = Ran::of(command, b"");
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
}

#[test]
fn a_commit_makes_two_round_trips_and_a_read_three() {
    let Some(cluster) = cluster() else { return };
    let relay = Relay::start(cluster.port, Duration::ZERO);
    let open = || Store::open(cluster::url(relay.port, "bodycut")).unwrap();
    let recorders = [(); 2].map(|()| Recorder::start(open(), RecorderOptions::default()));
    let mut bodies = vec![Vec::new(); 50];
    // The two take turns, and each of 50 sessions gets enough blocks to be merged twice.
    for round in 0..80 {
        let recorder = &recorders[round % 2];
        let commits = recorder.activity().commits;
        let trips = relay.count(|| {
            for (session, body) in bodies.iter_mut().enumerate() {
                body.extend(Rng::new((100 * round + session) as u64).bytes(300));
                recorder.record(&session.to_string(), &format!("c{round}"), body).unwrap();
            }
            assert_eq!(recorder.flush().failed, 0);
        });
        // A connection's first statements are prepared, and a session that is new to it is loaded.
        let commits = recorder.activity().commits - commits;
        assert!(round < 2 || trips <= 2 * commits, "{trips} for {commits} in round {round}");
    }
    let mut writer = open();
    let large = Rng::new(1).bytes(20 << 20);
    writer.put("large", "c79", &large).unwrap();
    for is_packed in [false, true] {
        for (session, body) in [("7", &bodies[7]), ("large", &large)] {
            let reader = open();
            assert!(reader.session("absent").is_err());
            let trips = relay.count(|| assert!(reader.get(session, "c79").unwrap() == *body));
            assert!(trips <= 3, "{trips} for {session}, packed: {is_packed}");
        }
        writer.compact(|_, _| ()).unwrap();
    }
}

#[test]
fn a_commit_whose_answer_is_lost_lands_once() {
    let Some(cluster) = cluster() else { return };
    let (shell, relay) = (Shell::new(), Relay::start(cluster.port, Duration::ZERO));
    let url = cluster::url(relay.port, "bodycut");
    // A pipe has no progress by which a repeat could be known. Random bytes are stored as they are.
    let mut line = Rng::new(1).bytes(2000);
    line.retain(|byte| !b"\r\n\0".contains(byte));
    line[0] = b'x';
    relay.lose_answer_to(&line[1000..1032]);
    Ran::of(shell.command(&format!("-s {url} cut -")), &[&line[..], b"\n"].concat()).ok();
    assert_eq!(
        (relay.lost_answers(), column(&shell.json(&format!("-s {url} ls")), "bodies")),
        (1, vec![1.into()])
    );
}

#[test]
fn while_the_database_is_away_clients_are_told_to_wait_and_proxied_calls_pass() {
    let Some(mut cluster) = cluster() else { return };
    let (shell, url) = (Shell::new(), cluster.url("bodycut"));
    let provider = upstream::start(|_, stream| respond(stream, 200, "", b"{}"));
    let server = shell.serve(&format!("-s {url} --upstream p=http://{provider}"));
    let send = |line: &str| server.client().send(&Request::new(line, "{}")).unwrap();
    assert_eq!(send("PUT /bodies/s/1").status, 201);
    cluster.kill();
    assert_eq!(send("POST /proxy/p/chat/completions").status, 200);
    let refused = send("PUT /bodies/s/2");
    assert_eq!((refused.status, refused.retry_after.as_deref()), (500, Some("30")));
    assert_eq!(send("GET /health").status, 503);
    cluster.wait_until_ready();
    eventually(|| send("GET /health").status == 200);
    assert!(matches!(send("PUT /bodies/s/2").status, 200 | 201));
    assert_eq!(send("GET /health").status, 200);
    assert!(!server.stop().contains(PASSWORD));
    let mut bodies = column(&shell.json(&format!("-s {url} ls")), "bodies");
    bodies.sort_by_key(serde_json::Value::as_u64);
    assert_eq!(bodies, [2, 4]);
}

#[test]
fn the_proxy_groups_conversations_whose_calls_reach_different_servers() {
    let Some(database) = database::named() else { return };
    let (shell, schema) = (Shell::new(), Schema::new(&database));
    let provider = upstream::start(|_, stream| respond(stream, 200, "", b"{}"));
    let options = format!("-s {} --upstream p=http://{provider}", schema.url());
    let servers = [(); 3].map(|()| shell.serve(&options));
    let mut rng = Rng::new(1);
    let mut conversations: Vec<_> =
        (0..4).map(|seed| bodycut_sim::Settings { seed, ..rounds(12) }.calls()).collect();
    // A model that answers at once is the hard case: the next call comes before the last has landed.
    for _ in 0..12 {
        for calls in &mut conversations {
            let call = Request::new("POST /proxy/p/chat/completions", calls.next().unwrap().body);
            assert_eq!(rng.pick(&servers).client().send(&call).unwrap().status, 200);
        }
    }
    servers.into_iter().for_each(|server| drop(server.stop()));
    let json = |line| shell.json(&format!("-s {} {line}", schema.url()));
    assert_eq!(column(&json("ls"), "calls"), [12; 4]);
    assert_eq!(column(&json("ls"), "status"), ["ok"; 4]);
    assert_eq!(
        column(&json("history"), "relation")
            .iter()
            .filter(|relation| *relation == "continues")
            .count(),
        44
    );
}

/// Each server's requests and answers land in its own time.
#[test]
fn a_conversation_lands_in_one_session_in_any_order() {
    for seed in bodycut_sim::seeds(0..40) {
        let (shell, mut rng) = (Shell::new(), Rng::new(seed));
        let mut store = Store::open(shell.path("bodycut.db")).unwrap();
        let mut halves = Vec::new();
        for (at, call) in (0..).zip(rounds(10).calls()) {
            let body = match seed % 2 {
                0 => call.body,
                _ if at == 0 => br#"{"input":"Hi"}"#.into(),
                _ => format!(r#"{{"input":"More","previous_response_id":"r{}"}}"#, at - 1).into(),
            };
            let question = Question {
                id: format!("c{at}"),
                body: Payload::plain(body),
                at,
                ..Question::default()
            };
            let body =
                Payload::plain(format!(r#"{{"id":"r{at}","object":"response","output":[]}}"#));
            let answer = Answer { status: Some(200), body, ..Answer::default() };
            halves.push((question.read(true), None, answer.read(true)));
        }
        while !halves.is_empty() {
            let at = rng.below(halves.len());
            match &mut halves[at] {
                (question, asked @ None, _) => {
                    *asked = Some(store.write(|batch| question.land(batch)).unwrap())
                }
                (_, Some(asked), answer) => {
                    store.write(|batch| answer.land(batch, asked)).unwrap();
                    halves.swap_remove(at);
                }
            }
        }
        let sessions = store.sessions().unwrap();
        assert_eq!((sessions.len(), sessions[0].bodies), (1, 40));
    }
}

#[test]
fn servers_that_all_have_keep_remove_a_session_once() {
    let Some(database) = database::named() else { return };
    let (shell, schema) = (Shell::new(), Schema::new(&database));
    let servers = [(); 3].map(|()| shell.serve(&format!("-s {} --keep 1s", schema.url())));
    let (_, operations) = traffic::trace("r", &rounds(2), |_| "t".into());
    assert_eq!(
        servers[0].client().send(&Transport::Batch.requests(&operations)[0]).unwrap().status,
        202
    );
    eventually(|| schema.sql().number("SELECT count(*) FROM blocks") == 0);
    let logs = servers.map(|server| server.stop()).concat();
    assert_eq!(
        (logs.matches("removed idle sessions").count(), logs.matches("cannot").count()),
        (1, 0),
        "{logs}"
    );
}
