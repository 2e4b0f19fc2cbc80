//! The proxy is invisible, and keeps no credentials. Every upstream is a mock on loopback.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use bodycut_sim::Rng;
use serde_json::{Value, json};

use crate::harness::{Shell, column, eventually};
use crate::rig::server::{Request, Served, header, read_head, read_piece};
use crate::rig::upstream::{self, begin_stream, respond, send_piece};

const ASK: &str = r#"{"model":"m","messages":[{"role":"user","content":"Hi"}]}"#;
const ANSWER: &str =
    r#"{"choices":[{"message":{"role":"assistant","content":"Yes"}}],"usage":{"prompt_tokens":7}}"#;
const EVENT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Y\"}}]}\n\n";
const CALL: &str = "POST /proxy/p/chat/completions";

/// A mock that answers alike each time, and hands over what it got.
fn observed(
    status: u16,
    headers: &'static str,
    body: &'static str,
) -> (String, mpsc::Receiver<Request>) {
    let (sender, received) = mpsc::channel();
    let address = upstream::start(move |request, stream| {
        sender.send(request).ok();
        respond(stream, status, headers, body.as_bytes())
    });
    (address, received)
}

fn serve(shell: &Shell, upstream: &str) -> Served {
    shell.serve(&format!("--upstream p=http://{upstream}/v1"))
}

fn sorted(headers: &[(String, String)]) -> Vec<String> {
    let mut lines: Vec<_> =
        headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    lines.retain(|line| !line.starts_with("date:") && !line.starts_with("content-length:"));
    lines.sort();
    lines
}

#[test]
fn everything_end_to_end_passes_unchanged_and_nothing_is_followed() {
    let shell = Shell::new();
    let (address, received) = observed(
        307,
        "location: /elsewhere\r\nset-cookie: a\r\nset-cookie: b\r\nkeep-alive: timeout=5\r\n",
        "moved",
    );
    let server = serve(&shell, &address);
    for (method, rest) in [
        ("POST", "/chat/completions?x=%2F'"),
        ("DELETE", "/files/a%20b"),
        ("POST", "/messages/count_tokens"),
    ] {
        let request = Request::new(&format!("{method} /proxy/p{rest}"), &b"\xff any"[..])
            .with("anthropic-beta", "a")
            .with("anthropic-beta", "b")
            .with("connection", "keep-alive, x-hop")
            .with("x-hop", "1")
            .with("x-forwarded-host", "127.0.0.1:9")
            .with("x-bodycut-session", "s");
        let reply = server.client().send(&request).unwrap();
        assert_eq!((reply.status, &*reply.body), (307, &b"moved"[..]));
        assert_eq!(
            sorted(&reply.headers),
            ["location: /elsewhere", "set-cookie: a", "set-cookie: b"]
        );
        let got = received.try_recv().unwrap();
        assert_eq!((&*got.line, &got.body), (&*format!("{method} /v1{rest}"), &request.body));
        let host = format!("host: {address}");
        assert_eq!(
            sorted(&got.headers),
            ["anthropic-beta: a", "anthropic-beta: b", &host, "x-forwarded-host: 127.0.0.1:9"]
        );
    }
    for (request, status) in [
        (Request::new("GET /proxy/other/models", ""), 404),
        (Request::new("GET /proxy/p/%2e%2E/admin", ""), 400),
        (Request::new("GET /proxy/p/%ff/%2e%2e/%2e%2e/admin", ""), 400),
        (Request::new("GET /proxy/p/responses", "").with("upgrade", "WebSocket"), 426),
        (Request::new(CALL, "").with("origin", "http://127.0.0.1:9"), 403),
    ] {
        assert_eq!(server.client().send(&request).unwrap().status, status);
    }
    server.stop();
    assert!(received.try_recv().is_err());
    assert_eq!(column(&shell.json("ls s"), "error"), ["HTTP 307"]);
}

#[test]
fn a_piece_passes_at_once_and_a_client_that_leaves_cancels_the_call() {
    let shell = Shell::new();
    let (sender, closed) = mpsc::channel();
    let address = upstream::start(move |request, stream| {
        if request.body != b"silent" {
            begin_stream(stream, "")?;
            send_piece(stream, EVENT.as_bytes())?;
        }
        sender.send("open").ok();
        stream.read_to_end(&mut Vec::new()).ok();
        sender.send("closed").ok();
        Ok(false)
    });
    let server = serve(&shell, &address);
    let next = || closed.recv_timeout(Duration::from_secs(20)).unwrap();
    for (body, statuses) in [(ASK, &["running"][..]), ("silent", &["error", "running"])] {
        let mut client = server.client();
        client.start(&Request::new(CALL, body).with("x-bodycut-session", "s")).unwrap();
        assert_eq!(next(), "open");
        if body == ASK {
            read_head(&mut client.0).unwrap();
            assert_eq!(read_piece(&mut client.0).unwrap(), EVENT.as_bytes());
        }
        eventually(|| {
            !shell.json("ls").is_empty() && column(&shell.json("ls s"), "status") == statuses
        });
        drop(client);
        assert_eq!(next(), "closed");
    }
    server.stop();
    let calls = shell.json("ls s");
    assert_eq!(column(&calls, "error"), ["the client left before the end"; 2]);
    assert!(calls[0]["first_byte_ms"].is_number() && calls[1]["first_byte_ms"].is_null());
    assert_eq!(shell.text("cat s 1:response"), EVENT);
}

#[test]
fn an_unreachable_upstream_gives_502_in_the_providers_form() {
    let shell = Shell::new();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let server = serve(&shell, &closed.to_string());
    for (path, pointer, value) in [
        ("chat/completions", "/error/type", "server_error"),
        ("messages", "/type", "error"),
        ("models/g:generateContent", "/error/status", "UNAVAILABLE"),
    ] {
        let reply =
            server.client().send(&Request::new(&format!("POST /proxy/p/{path}"), ASK)).unwrap();
        let body: Value = serde_json::from_slice(&reply.body).unwrap();
        assert_eq!((reply.status, body.pointer(pointer)), (502, Some(&json!(value))));
        assert!(body["error"]["message"].as_str().unwrap().contains("refused"));
    }
    server.stop();
    assert_eq!(column(&shell.json("history"), "status"), ["error"; 3]);
}

#[test]
fn no_credential_is_kept_or_logged_and_the_tenants_key_stays_here() {
    let shell = Shell::new();
    shell.write("keys", "secret-tenant-key team\n");
    let (address, received) =
        observed(401, "set-cookie: secret-back\r\n", r#"{"error":"secret-bearer is wrong"}"#);
    let server = shell.serve(&format!("--keys keys --upstream p=http://{address}"));
    let call = |front: &str| {
        Request::new(&format!("POST {front}/proxy/p/messages?key=secret-query"), ASK)
            .with("authorization", "Bearer secret-bearer")
            .with("cookie", "secret-cookie")
            .with("x-unheard-of", "secret-other")
    };
    for request in
        [call("/key/secret-tenant-key"), call("").with("x-bodycut-key", "secret-tenant-key")]
    {
        assert!(
            server.client().send(&request).unwrap().body.starts_with(br#"{"error":"secret-bearer"#)
        );
        let got = received.try_recv().unwrap();
        assert!(!got.head().contains("tenant") && got.head().matches("secret").count() == 4);
    }
    for request in [
        call(""),
        call("/key/secret-wrong"),
        call("").with("x-api-key", "secret-tenant-key"),
        call("/key/secret-tenant-key/typo"),
    ] {
        assert!(matches!(server.client().send(&request).unwrap().status, 401 | 404));
    }
    let log = server.stop();
    assert!(received.try_recv().is_err());
    let kept = shell.everything();
    assert!(
        !log.contains("secret")
            && !kept.contains("secret")
            && kept.contains("[key removed] is wrong"),
        "{log}{kept}"
    );
    assert_eq!(column(&shell.json("ls"), "tenant"), ["team"]);
}

#[test]
fn the_usual_proxy_variables_are_obeyed() {
    let shell = Shell::new();
    let (forwarder, received) = observed(200, "", ANSWER);
    let mut command = shell
        .command("serve --upstream p=http://127.0.0.1:9/v1 --upstream tls=https://127.0.0.1:9");
    command
        .env("HTTP_PROXY", format!("http://{forwarder}"))
        .env("HTTPS_PROXY", format!("http://{forwarder}"));
    let server = Served::start(command);
    assert_eq!(server.client().send(&Request::new(CALL, ASK)).unwrap().status, 200);
    assert_eq!(received.try_recv().unwrap().line, "POST http://127.0.0.1:9/v1/chat/completions");
    let mut client = server.client();
    client.start(&Request::new("GET /proxy/tls/models", "")).unwrap();
    assert_eq!(received.recv_timeout(Duration::from_secs(20)).unwrap().line, "CONNECT 127.0.0.1:9");
}

#[test]
fn calls_go_on_when_the_store_has_failed() {
    let shell = Shell::new();
    let (address, _received) = observed(200, "", ANSWER);
    let line = format!("serve --upstream p=http://{address}");
    let server = Served::start(shell.limited("trap '' XFSZ; ulimit -f 400", &line));
    let health = || server.client().send(&Request::new("GET /health", "")).unwrap();
    for seed in 0..3 {
        assert_eq!(
            server.client().send(&Request::new(CALL, Rng::new(seed).bytes(1 << 20))).unwrap().body,
            ANSWER.as_bytes()
        );
    }
    eventually(|| health().status == 503);
    // It recovers with no call, as it must behind a load balancer.
    eventually(|| health().status == 200);
    server.client().send(&Request::new(CALL, ASK)).unwrap();
    assert_eq!(server.stop().matches("passed unrecorded").count(), 3);
    shell.ok("verify");
}

#[test]
fn uploads_that_stall_cost_other_calls_nothing() {
    let shell = Shell::new();
    let server = serve(&shell, &observed(200, "", ANSWER).0);
    let large = Request::new(CALL, vec![b'a'; 13 << 20]);
    let mut stalled = [(); 3].map(|()| server.client());
    for client in &mut stalled {
        client.0.get_mut().write_all(large.head().as_bytes()).unwrap();
    }
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(server.client().send(&Request::new(CALL, ASK)).unwrap().status, 200);
    stalled[0].0.get_mut().write_all(&large.body).unwrap();
    assert_eq!(stalled[0].reply().unwrap().status, 200);
    drop(stalled);
    assert!(!server.stop().contains("unrecorded"));
    assert_eq!(shell.json("history").len(), 2);
}

#[test]
fn a_stuck_store_holds_calls_up_only_for_a_while_and_memory_stays_bounded() {
    let shell = Shell::new();
    let address = upstream::start(|_, stream| respond(stream, 200, "", ANSWER.as_bytes()));
    let server = Served::start(
        shell.limited("ulimit -d 400000", &format!("serve --upstream p=http://{address}")),
    );
    let blocker = rusqlite::Connection::open(shell.path("bodycut.db")).unwrap();
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut client = server.client();
    let request = Request::new(CALL, vec![b'a'; 4 << 20]);
    assert!((0..150).all(|_| client.send(&request).unwrap().status == 200));
    assert_eq!(client.send(&Request::new("GET /health", "")).unwrap().status, 503);
    drop(blocker);
    let lost = server.stop().matches("passed unrecorded").count();
    assert!(lost > 100 && lost + shell.json("history").len() == 150, "{lost}");
}

#[test]
fn a_body_over_the_limit_passes_and_is_listed_as_not_kept() {
    let shell = Shell::new();
    let address = upstream::start(|request, stream| {
        respond(stream, 200, "", request.body.len().to_string().as_bytes())
    });
    let server = serve(&shell, &address);
    let len = (256 << 20) + 1;
    assert_eq!(
        server.client().send(&Request::new(CALL, vec![0; len])).unwrap().body,
        len.to_string().as_bytes()
    );
    let bomb = zstd::encode_all(&[0; 1 << 20][..], 1).unwrap().repeat(4096);
    assert_eq!(
        server
            .client()
            .send(&Request::new(CALL, bomb).with("content-encoding", "zstd"))
            .unwrap()
            .status,
        200
    );
    server.stop();
    assert_eq!(column(&shell.json("history"), "omitted"), ["its request was too large to keep"; 2]);
}

#[test]
fn bodies_are_kept_decoded_and_pass_as_they_were_sent() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(ANSWER.as_bytes()).unwrap();
    // One uncompressed block of brotli, and then the empty last one.
    let brotli =
        [&((ANSWER.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes()[..3], ANSWER.as_bytes(), &[3]]
            .concat();
    let zstd = zstd::encode_all(ANSWER.as_bytes(), 1).unwrap();
    for (encoding, bytes) in [("gzip", gzip.finish().unwrap()), ("br", brotli), ("zstd", zstd)] {
        let shell = Shell::new();
        let address = upstream::start(move |request, stream| {
            respond(stream, 200, &format!("content-encoding: {encoding}\r\n"), &request.body)
        });
        let server = serve(&shell, &address);
        let reply = server
            .client()
            .send(&Request::new(CALL, bytes.clone()).with("content-encoding", encoding))
            .unwrap();
        assert_eq!(
            (header(&reply.headers, "content-encoding"), &reply.body),
            (Some(encoding), &bytes)
        );
        server.stop();
        assert_eq!(shell.text("cat"), format!("{ANSWER}\n{ANSWER}\n"), "{encoding}");
    }
}

#[test]
fn no_bodies_keeps_the_model_and_the_tokens() {
    let shell = Shell::new();
    let (address, _received) = observed(200, "", ANSWER);
    shell
        .deliver(&format!("--no-bodies --upstream p=http://{address}"), [&Request::new(CALL, ASK)]);
    let call = &shell.json("history")[0];
    assert_eq!(
        json!([call["model"], call["input_tokens"], call["request_bytes"], call["status"]]),
        json!(["m", 7, ASK.len(), "ok"])
    );
    assert!(!shell.everything().contains("Hi") && !shell.everything().contains("Yes"));
}
