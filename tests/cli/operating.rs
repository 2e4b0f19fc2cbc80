//! Running a server for months: its read API, retention, metrics and keys.

use serde_json::{Value, json};

use crate::harness::{Shell, column, eventually, log};
use crate::rig::server::{Reply, Request, Served, header};

fn send(server: &Served, line: &str, key: &str) -> Reply {
    let body = if line.starts_with("GET") { "" } else { r#"{"messages":["one word"]}"# };
    server.client().send(&Request::new(line, body).with("x-api-key", key)).unwrap()
}

/// All of a list, in answers of two items. `between` runs after each.
fn paged(server: &Served, path: &str, mut between: impl FnMut()) -> Vec<Value> {
    let mut items = Vec::new();
    let mut place = String::new();
    loop {
        let reply = send(server, &format!("GET /read/{path}&limit=2{place}"), &server.token);
        let page: Value = serde_json::from_slice(&reply.body).unwrap();
        items.extend(page["items"].as_array().unwrap_or_else(|| panic!("{page}")).clone());
        place = match &page["next"] {
            Value::Null => return items,
            Value::String(after) => format!("&after={after}"),
            from => format!("&from={from}"),
        };
        between();
    }
}

#[test]
fn the_pages_of_the_api_add_up_to_what_the_commands_print() {
    let shell = Shell::new();
    for seed in 0..5 {
        shell.write(&format!("logs/s{seed}.jsonl"), log(seed, 5));
    }
    shell.ok("cut logs");
    let server = shell.serve("");
    let mut calls = paged(&server, "calls?session=s1", || ());
    calls.iter_mut().for_each(|call| call["session"] = json!("s1"));
    assert_eq!(calls, shell.json("history s1"));
    assert_eq!(
        paged(
            &server,
            "search?pattern=^(user|system)$&regex=true"
                .replace('^', "%5E")
                .replace('|', "%7C")
                .as_str(),
            || ()
        ),
        shell.json("grep ^(user|system)$")
    );
    let messages = paged(&server, "messages?session=s1&id=5", || ());
    assert_eq!(column(&messages, "index"), (0..messages.len()).collect::<Vec<_>>());
    assert_eq!(
        messages.len() as u64,
        calls[4]["kept"].as_u64().unwrap() + calls[4]["added"].as_u64().unwrap()
    );

    // Sessions that arrive meanwhile shift no others.
    let before = column(&shell.json("ls --sort time"), "session");
    let mut arrived = 0;
    let arrive = || {
        arrived += 1;
        assert_eq!(send(&server, &format!("PUT /bodies/new{arrived}/1"), "").status, 201);
    };
    assert_eq!(column(&paged(&server, "sessions?", arrive), "session"), before);
    for path in [
        "sessions?since=soon",
        "sessions?sort=x",
        "sessions?after=x",
        "search?pattern=(&regex=true",
        "search",
    ] {
        let reply = send(&server, &format!("GET /read/{path}"), &server.token);
        assert!(reply.status == 400 && reply.body.starts_with(br#"{"error":"#), "{path}");
    }
}

#[test]
fn refusals_say_what_http_says_and_are_counted_and_logged_within_bounds() {
    let shell = Shell::new();
    let server = shell.serve("");
    let wrong = send(&server, "GET /runs/batch", "");
    assert_eq!((wrong.status, header(&wrong.headers, "allow")), (405, Some("POST")));
    let locked = send(&server, "GET /bodies/secret-name/1", "");
    assert!(header(&locked.headers, "www-authenticate").unwrap().starts_with("Bearer"));
    let advises = |line| {
        String::from_utf8(send(&server, line, "").body).unwrap().contains("LANGSMITH_ENDPOINT")
    };
    assert_eq!(["POST /x/runs/batch", "GET /favicon.ico"].map(advises), [true, false]);
    for _ in 0..200 {
        send(&server, "GET /key/secret-key/proxy/none/models", "");
    }
    send(&server, "PUT /bodies/s/1", "");
    send(&server, "PUT /bodies/s/1", "");

    let metrics = String::from_utf8(send(&server, "GET /metrics", "").body).unwrap();
    for sample in [
        "bodies_total 1",
        "wire_bytes_total 25",
        "queue_depth 0",
        "unrecorded_calls_total 0",
        "commit_seconds_count 2",
        r#"refusals_total{status="404"} 202"#,
        r#"refusals_total{status="401"} 1"#,
    ] {
        assert!(
            metrics.lines().any(|line| line == format!("bodycut_{sample}")),
            "no {sample} in {metrics}"
        );
    }
    let log = server.stop();
    assert!((4..50).contains(&log.matches("refused").count()) && !log.contains("secret"), "{log}");
}

#[test]
fn a_key_may_be_write_only_and_sighup_rereads_them() {
    let shell = Shell::new();
    shell.write("keys", "app t write-only\nold t\n");
    let server = shell.serve("--keys keys");
    let reads = |key| send(&server, "GET /bodies/s/1", key).status;
    assert_eq!(send(&server, "PUT /bodies/s/1", "app").status, 201);
    assert_eq!(["app", "old", "new"].map(reads), [403, 200, 401]);
    assert_eq!(send(&server, "GET /read/search?pattern=word", "app").status, 403);

    shell.write("keys", "new t\n");
    server.signal("HUP");
    eventually(|| reads("new") == 200);
    assert_eq!(reads("old"), 401);
    shell.write("keys", "new t read-only\n");
    server.signal("HUP");
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(reads("new"), 200);
    assert!(server.stop().contains("the old keys stay"));
}

#[test]
fn containers_and_other_servers_get_in() {
    let shell = Shell::new();
    let server = shell.serve("");
    for host in ["host.docker.internal:1984", "172.17.0.1:1984", "bodycut"] {
        let put = Request::new("PUT /bodies/s/1", "{}").with("host", host);
        assert!(server.client().send(&put).unwrap().status < 300, "{host}");
    }
}

#[test]
fn keep_removes_idle_sessions_and_old_strays_and_spares_busy_ones() {
    let shell = Shell::new();
    shell.write("keys", "a north\nb south\n");
    let server = shell.serve("--keys keys --keep 2s");
    let stray = |text: &str| {
        let request = Request::new("POST /runs/batch", text).with("x-api-key", "a");
        assert_eq!(server.client().send(&request).unwrap().status, 400);
    };
    send(&server, "PUT /bodies/idle/1", "b");
    send(&server, "PUT /bodies/busy/0", "a");
    stray("first stray");
    assert!(shell.everything().contains("first stray"));
    let mut count = 0;
    eventually(|| {
        count += 1;
        send(&server, &format!("PUT /bodies/busy/{count}"), "a");
        stray(&format!("stray {count}"));
        std::thread::sleep(std::time::Duration::from_millis(100));
        let found = send(&server, "GET /read/search?pattern=first+stray", "a").body;
        send(&server, "GET /bodies/idle/1", "b").status == 404
            && !String::from_utf8(found).unwrap().contains("first")
    });
    server.stop();
    let all = shell.everything();
    assert!(!all.contains("first stray") && all.contains(&format!("stray {count}")));
    shell.ok("--tenant north cat busy 0");
}
