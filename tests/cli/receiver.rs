//! The receiver loses nothing.

use std::io::Write;
use std::time::Duration;

use bodycut_sim::{Rng, Settings};
use bodycut_store::Store;
use serde_json::json;

use crate::harness::{Shell, column, log, rounds};
use crate::rig::server::{Client, Request, Served};
use crate::rig::traffic::{self, Transport, multipart, run_id};

fn batch(runs: serde_json::Value) -> Request {
    Request::new("POST /runs/batch", runs.to_string())
}

#[test]
fn every_transport_lands_the_same_bytes() {
    let (calls, operations) = traffic::trace("r", &rounds(5), |_| "t".into());
    let expected: Vec<_> = calls
        .iter()
        .flat_map(|call| [&call.body, &b"\n"[..], call.response.as_ref().unwrap(), b"\n"].concat())
        .collect();
    let mut forms: Vec<Vec<_>> =
        Transport::ALL.iter().map(|transport| transport.requests(&operations)).collect();
    let whole = multipart(&operations);
    let chunks =
        whole.body.chunks(1000).chain([&b""[..]]).flat_map(|chunk| {
            [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()
        });
    forms.push(vec![
        Request {
            line: "POST /api/v1/runs/multipart".into(),
            body: chunks.collect(),
            ..whole.clone()
        }
        .with("transfer-encoding", "chunked"),
    ]);
    for requests in forms {
        let shell = Shell::new();
        shell.deliver("", &requests);
        assert!(shell.ok("cat sim/t") == expected);
        assert_eq!(column(&shell.json("ls sim/t"), "status"), ["ok"; 5]);
    }
}

#[test]
fn the_post_counts_as_first_and_only_an_end_brings_a_response() {
    let run = |more: serde_json::Value| {
        let mut run = json!({"id": "r", "run_type": "llm", "session_name": "p", "extra": {"metadata": {"thread_id": "", "session_id": 7}}});
        run.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        [run]
    };
    let post = batch(
        json!({"post": run(json!({"inputs": {"from": "post"}, "outputs": {}, "start_time": "2027-01-02T03:04:05.678"}))}),
    );
    let update = batch(json!({"patch": run(json!({"outputs": {"is": "partial"}}))}));
    let end = batch(
        json!({"patch": run(json!({"inputs": {"from": "patch"}, "outputs": {"is": "final"}, "error": "boom", "end_time": 1}))}),
    );
    let shell = Shell::new();
    shell.deliver("", [&update]);
    shell.fails("cat p/7 r:response", "no body");
    shell.deliver("", [&end]);
    assert_eq!(shell.text("cat p/7 r:request"), r#"{"from":"patch"}"#);
    shell.deliver("", [&post]);
    let read = ["request", "patch.inputs", "response", "post.outputs", "patch.outputs"]
        .map(|part| shell.text(&format!("cat p/7 r:{part}")));
    assert_eq!(
        read,
        [
            r#"{"from":"post"}"#,
            r#"{"from":"patch"}"#,
            r#"{"is":"final"}"#,
            "{}",
            r#"{"is":"partial"}"#
        ]
    );
    let call = &shell.json("ls p/7")[0];
    assert_eq!([&call["status"], &call["started"]], ["error", "2027-01-02T03:04:05.678Z"]);
}

#[test]
fn arrivals_that_disagree_give_the_same_in_any_order() {
    let run = |thread: &str, outputs: &str| json!([{"id": "r", "run_type": "llm", "session_name": "p", "end_time": 1, "outputs": outputs, "extra": {"metadata": {"thread_id": thread}}}]);
    let (post, patch) =
        (batch(json!({"post": run("t", "posted")})), batch(json!({"patch": run("t", "patched")})));
    let (bare, elsewhere) = (
        batch(json!({"patch": [{"id": "r", "events": "late"}]})),
        batch(json!({"patch": run("u", "moved")})),
    );
    for order in [[&post, &patch, &bare, &elsewhere], [&elsewhere, &bare, &patch, &post]] {
        let shell = Shell::new();
        shell.deliver("", order.into_iter().chain([&Request::new("PUT /bodies/p/t/plain", "put")]));
        assert_eq!(
            [shell.text("cat p/t r:response"), shell.text("cat p/t"), shell.text("cat p/u")],
            ["\"posted\"", "\"posted\"\nput\n", "\"moved\"\n"]
        );
        let all: String = column(&shell.json("ls p/t --all"), "id")
            .iter()
            .map(|id| shell.text(&format!("cat p/t {}", id.as_str().unwrap())))
            .collect();
        assert!(all.contains("patched") && all.contains("late"), "{all}");
        assert_eq!(shell.json("export p/t out.sd")[0]["bodies"], 2);
        ["rm p/t", "rm p/u"].iter().for_each(|line| _ = shell.ok(line));
        assert!(shell.json("ls").is_empty());
    }
}

#[test]
fn of_two_ends_the_later_gives_the_response() {
    let end = |at: u64, outputs: &str| {
        Request::new("PATCH /runs/r", json!({"end_time": at, "outputs": outputs}).to_string())
    };
    let (post, early, late) = (
        Request::new("POST /runs", r#"{"id":"r","run_type":"llm"}"#),
        end(9, "partial"),
        end(10, "final"),
    );
    for order in [[&post, &early, &late], [&late, &early, &post]] {
        let shell = Shell::new();
        shell.deliver(
            "",
            order.into_iter().chain([&Request::new("POST /feedback", r#"{"id":"f"}"#)]),
        );
        assert_eq!(
            [shell.text("cat default@r r:response"), shell.text("cat %40unplaced feedback.f")],
            ["\"final\"", r#"{"id":"f"}"#]
        );
        shell.fails("cat default@r r", "CALL:request");
    }
}

#[test]
fn a_patch_is_kept_when_it_shares_a_commit_with_its_overtaken_post() {
    let shell = Shell::new();
    let both = Request::new(
        "POST /runs/batch",
        r#"{"post":[{"id":"r"}],"patch":[{"id":"r","error":"kept"}]}"#,
    );
    shell.deliver("", [&Request::new("PATCH /runs/r", r#"{"events":[1]}"#), &both]);
    let parts = shell.text("ls default@r --all");
    assert!(parts.contains(".error") && parts.contains(".events"), "{parts}");
}

#[test]
fn any_project_and_thread_is_a_session_of_its_own() {
    let pairs = [
        ("a/b", "c"),
        ("a", "b/c"),
        ("a%2Fb", "c"),
        ("a", ".."),
        ("a", "x\0\n y"),
        ("@unplaced", "r"),
        ("a", &"x".repeat(5000)),
    ];
    let runs: Vec<_> = pairs.iter().map(|(project, thread)| json!({"id": "r", "run_type": "llm", "session_name": project, "inputs": [project, thread], "extra": {"metadata": {"thread_id": thread}}})).collect();
    let shell = Shell::new();
    shell.deliver("", [&batch(json!({"post": runs}))]);
    let names = column(&shell.json("ls"), "session");
    assert_eq!(names.len(), pairs.len());
    for (name, pair) in names.iter().zip(pairs) {
        assert_eq!(
            shell.text(&format!("cat {} r:request", name.as_str().unwrap())),
            json!(pair).to_string()
        );
    }
}

#[test]
fn threadless_turns_land_nearly_as_small_as_threaded_ones() {
    let size = |thread: &str| {
        let shell = Shell::new();
        let empty = (drop(Store::open(shell.path("bodycut.db"))), shell.read("bodycut.db").len()).1;
        let (_, operations) = traffic::trace("r", &rounds(200), |_| thread.into());
        shell.deliver("", &operations.chunks(3).map(multipart).collect::<Vec<_>>());
        (shell.read("bodycut.db").len() - empty, shell.json("ls").len())
    };
    let ((threaded, 1), (threadless, 200)) = (size("t"), size("")) else {
        panic!("each threadless trace is a session")
    };
    assert!(threadless * 2 < threaded * 3, "{threadless} against {threaded}");
}

#[test]
fn what_cannot_be_understood_is_kept_raw_and_costs_nothing_else() {
    let (shell, (_, operations)) = (Shell::new(), traffic::trace("r", &rounds(1), |_| "t".into()));
    let mut request = multipart(&operations);
    let section =
        |headers: &str, text: &str| format!("--7d3f1c9a5b2e4f60\r\n{headers}\r\n\r\n{text}\r\n");
    let named = |name: &str, text| {
        section(
            &format!(
                "Content-Disposition: form-data; name=\"{name}\"\r\nContent-Type: image/png; length=3"
            ),
            text,
        )
    };
    request.body.truncate(request.body.len() - "--7d3f1c9a5b2e4f60--\r\n".len());
    request.body.splice(
        ..0,
        [section("no header at all", "first oddity"), named("feedback.f1", "second oddity")]
            .concat()
            .into_bytes(),
    );
    request.body.extend(
        [
            named("attachment.r-00000.pic", "PNG"),
            named("post.broken", "{not JSON"),
            named("post.cut", "short"),
        ]
        .concat()
        .bytes(),
    );
    let server = shell.serve("");
    assert_eq!(server.client().send(&request).unwrap().status, 202);
    for (nonsense, cause) in [
        (Request::new("POST /runs/batch", "[third oddity"), "no run"),
        (
            Request::new("POST /runs", "fourth oddity").with("content-encoding", "zstd"),
            "Content-Encoding",
        ),
    ] {
        let reply = server.client().send(&nonsense).unwrap();
        assert!(
            reply.status == 400 && String::from_utf8_lossy(&reply.body).contains(cause),
            "{reply:?}"
        );
    }
    server.stop();

    assert_eq!(column(&shell.json("ls sim/t"), "status"), ["ok"]);
    assert_eq!(
        [
            shell.text("cat sim/t r-00000:attachment.pic"),
            shell.text("cat default@broken broken:post.head")
        ],
        ["PNG", "{not JSON"]
    );
    assert!(shell.text("ls sim/t --all").contains("image/png "));
    let raw: String = column(&shell.json("ls %40unplaced --all"), "id")
        .iter()
        .map(|id| shell.text(&format!("cat %40unplaced {}", id.as_str().unwrap())))
        .collect();
    assert!(raw.matches("oddity").count() == 4 && raw.contains("short"), "{raw}");
}

#[test]
fn a_thread_whose_session_is_lost_goes_on_under_another_name() {
    let shell = Shell::new();
    let post = |id| {
        let extra = json!({"metadata": {"thread_id": "t"}});
        batch(
            json!({"post": [{"id": id, "run_type": "llm", "session_name": "p", "extra": extra, "inputs": id}]}),
        )
    };
    shell.deliver("", [&post("lost")]);
    let db = rusqlite::Connection::open(shell.path("bodycut.db")).unwrap();
    let wipe = "UPDATE rows SET value = zeroblob(40) WHERE key = ?";
    assert_eq!(db.execute(wipe, [b"S\0p/t"]), Ok(1));
    shell.deliver("", [&post("kept")]);
    assert_eq!(shell.text("cat p/t~"), "\"kept\"\n");
}

#[test]
fn any_language_can_put_and_get_a_body() {
    let (shell, bytes) = (Shell::new(), b"\xff\0 any bytes".repeat(5 << 20));
    let server = shell.serve("");
    let (mut client, path) = (server.client(), "/bodies/team/a%20b/1%2F2");
    let statuses = [&bytes[..], &bytes, b"other"]
        .map(|body| client.send(&Request::new(&format!("PUT {path}"), body)).unwrap().status);
    assert_eq!(statuses, [201, 200, 409]);
    let mut get = |path| {
        client.send(&Request::new(&format!("GET {path}?token={}", server.token), "")).unwrap()
    };
    assert!(get(path).body == bytes && shell.ok("cat team/a%20b 1/2") == bytes);
    assert_eq!([get("/bodies/team/3").status, get("/health").status], [404, 200]);
}

#[test]
fn limits_refuse_quickly_within_a_memory_cap() {
    let shell = Shell::new();
    let server = Served::start(shell.limited("ulimit -d 1000000; ulimit -t 30", "serve"));
    let bomb = zstd::encode_all(&[0; 1 << 20][..], 1).unwrap().repeat(4096);
    let part =
        "--7d3f1c9a5b2e4f60\r\nContent-Disposition: form-data; name=\"post.r\"\r\n\r\n{}\r\n";
    for request in [
        Request::new("POST /runs", "").with("content-length", "300000000"),
        Request::new("POST /runs", bomb).with("content-encoding", "zstd"),
        Request { body: part.repeat(20_002).into(), ..multipart(&[]) },
        batch(json!({"post": vec![0; 20_001]})),
    ] {
        assert_eq!(server.client().send(&request).unwrap().status, 413);
    }
    let deep = format!(
        r#"{{"id":"r","run_type":"llm","inputs":{{"messages":[{{"role":"user","content":{}{}}}]}}}}"#,
        "[".repeat(500_000),
        "]".repeat(500_000)
    );
    assert_eq!(server.client().send(&Request::new("POST /runs", deep)).unwrap().status, 202);
    server.stop();
    assert_eq!(column(&shell.json("history"), "relation"), ["first"]);
}

/// Both of these wait out the server's real patience, so they share one test.
#[test]
fn a_stalled_upload_is_cut_off_and_a_full_disk_asks_clients_to_keep_their_data() {
    let shell = Shell::new();
    let server = Served::start(shell.limited("trap '' XFSZ; ulimit -f 400", "serve"));
    let mut stalled = server.client();
    stalled.0.get_mut().write_all(Request::new("POST /runs", "{}").head().as_bytes()).unwrap();

    let put = |id: u64, len| {
        server
            .client()
            .send(&Request::new(&format!("PUT /bodies/s/{id}"), Rng::new(id).bytes(len)))
            .unwrap()
    };
    let health = || server.client().send(&Request::new("GET /health", "")).unwrap().status;
    assert_eq!(put(1, 100).status, 201);
    let refused = put(2, 1 << 20);
    assert_eq!((refused.status, refused.retry_after.as_deref(), health()), (500, Some("30"), 503));
    assert_eq!((put(3, 100).status, health()), (201, 200));
    assert_eq!(stalled.reply().unwrap().status, 408);
    assert!(server.stop().contains("cannot write"));
    assert_eq!(column(&shell.json("ls s"), "id"), ["1", "3"]);
    shell.ok("verify");
}

#[test]
fn health_fails_while_writes_time_out_and_recovers_by_itself() {
    let shell = Shell::new();
    let server = shell.serve("");
    let status = |line| server.client().send(&Request::new(line, "")).unwrap().status;
    let blocker = rusqlite::Connection::open(shell.path("bodycut.db")).unwrap();
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!((status("PUT /bodies/s/1"), status("GET /health")), (500, 503));
    drop(blocker);
    let is_healthy = |_| {
        std::thread::sleep(Duration::from_millis(50));
        status("GET /health") == 200
    };
    assert!((0..200).any(is_healthy));
}

#[test]
fn stalled_downloads_of_a_huge_body_keep_no_other_tenant_waiting() {
    let shell = Shell::new();
    shell.write("keys", "slow-key slow\nquick-key quick\n");
    let server = shell.serve("--keys keys");
    let request = |line, key, body: &[u8]| Request::new(line, body).with("x-api-key", key);
    let huge = Rng::new(1).bytes(1 << 20).repeat(130);
    for (key, body) in [("slow-key", &huge[..]), ("quick-key", b"small")] {
        assert_eq!(
            server.client().send(&request("PUT /bodies/s/1", key, body)).unwrap().status,
            201
        );
    }
    let mut stalled: Vec<_> = (0..20).map(|_| server.client()).collect();
    for client in &mut stalled {
        let head = request("GET /bodies/s/1", "slow-key", b"").head();
        client.0.get_mut().write_all(head.as_bytes()).unwrap();
    }
    stalled[0].0.get_ref().peek(&mut [0]).unwrap();
    let reply = server.client().send(&request("GET /bodies/s/1", "quick-key", b"")).unwrap();
    assert_eq!(reply.body, b"small");
    // Had that waited for the stalled ones to be cut off, this one would be among them.
    assert!(stalled[0].reply().unwrap().body == huge);
}

#[test]
fn sigterm_lets_a_request_in_progress_finish() {
    let (shell, request) =
        (Shell::new(), Request::new("PUT /bodies/s/1", "late").with("expect", "100-continue"));
    let server = shell.serve("");
    let mut client = server.client();
    client.0.get_mut().write_all(request.head().as_bytes()).unwrap();
    assert_eq!(client.reply().unwrap().status, 100);
    server.terminate();
    while Client::connect(&server.address).is_ok() {}
    client.0.get_mut().write_all(&request.body).unwrap();
    assert_eq!(client.reply().unwrap().status, 201);
    server.stop();
    assert_eq!(shell.text("cat s 1"), "late");
}

/// Sends a conversation call by call until the server is gone. Returns what was acknowledged.
fn load(address: &str, prefix: &str, thread: &str, settings: &Settings) -> Vec<(String, Vec<u8>)> {
    let (calls, operations) = traffic::trace(prefix, settings, |_| thread.into());
    let Ok(mut client) = Client::connect(address) else { return Vec::new() };
    let accepted = operations
        .chunks(3)
        .map_while(|call| client.send(&multipart(call)).ok())
        .inspect(|reply| assert_eq!(reply.status, 202));
    accepted
        .zip(calls)
        .enumerate()
        .map(|(index, (_, call))| (format!("{}:request", run_id(prefix, index)), call.body))
        .collect()
}

#[test]
fn every_acknowledged_call_survives_a_hundred_kills() {
    let (shell, mut rng, mut acknowledged) = (Shell::new(), Rng::new(1), Vec::new());
    for round in 0..100 {
        let (server, settings) = (shell.serve(""), Settings { seed: round, ..rounds(20) });
        let address = server.address.clone();
        std::thread::scope(|scope| {
            let (address, settings) = (&address, &settings);
            let senders = [format!("a{}", round / 10), format!("b{}", round / 10)].map(|thread| {
                scope.spawn(move || {
                    (load(address, &format!("{thread}-{round}"), &thread, settings), thread)
                })
            });
            std::thread::sleep(Duration::from_micros(rng.below(40_000) as u64));
            drop(server);
            acknowledged.extend(senders.map(|sender| sender.join().unwrap()));
        });
    }
    let store = Store::open(shell.path("bodycut.db")).unwrap();
    assert!(
        acknowledged.iter().any(|(calls, _)| (1..20).contains(&calls.len())),
        "no kill came under load"
    );
    for (calls, thread) in acknowledged.iter().filter(|(calls, _)| !calls.is_empty()) {
        let (mut session, mut bytes) =
            (store.session(&format!("sim/{thread}")).unwrap(), Vec::new());
        assert!(calls.iter().all(|(id, body)| {
            session.find(id).and_then(|found| session.read(&found, &mut bytes)).is_ok()
                && bytes == *body
        }));
    }
    shell.ok("verify");
}

#[test]
fn rm_and_compact_work_while_it_serves() {
    let shell = Shell::new();
    let server = shell.serve("");
    shell.write("a.jsonl", log(1, 20));
    let address = &server.address;
    let calls = std::thread::scope(|scope| {
        // With no thread, all of these share the pool that each removal rewrites.
        let sender = scope.spawn(|| load(address, "kept", "", &rounds(120)));
        for round in 0..6 {
            load(address, &format!("doomed{round}"), "", &rounds(1));
            [&format!("rm sim@doomed{round}-00000-root"), "cut a.jsonl", "compact", "rm a"]
                .iter()
                .for_each(|line| _ = shell.ok(line));
        }
        sender.join().unwrap()
    });
    server.stop();
    let store = Store::open(shell.path("bodycut.db")).unwrap();
    assert_eq!((calls.len(), store.sessions().unwrap().len()), (120, 120));
    assert!(calls.iter().all(|(id, body)| {
        store.get(&format!("sim@{}", id.replace(":request", "-root")), id).unwrap() == *body
    }));
    shell.ok("verify");
}
