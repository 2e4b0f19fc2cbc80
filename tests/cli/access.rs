//! No one gets in where they don't belong.

use crate::harness::{Shell, column};
use crate::rig::server::{Request, Served};

const KEYS: &str =
    "\u{feff}# two tenants\r\nkey-north-1 north\r\n\r\nkey-north-2\tnorth\r\nkey-south south\r\n";
const READS: [&str; 9] = [
    "/bodies/s/1?",
    "/read/sessions?",
    "/read/calls?session=s",
    "/read/call?session=s&id=1",
    "/read/session?session=s",
    "/read/messages?session=s&id=1",
    "/read/search?session=s&pattern=a",
    "/read/diff?session=s&id=1",
    "/read/bytes?session=s&id=1",
];

fn put() -> Request {
    Request::new("PUT /bodies/s/1", "{}")
}

fn get(path: &str) -> Request {
    Request::new(&format!("GET {path}"), "")
}

fn status(server: &Served, request: Request) -> u16 {
    server.client().send(&request).unwrap().status
}

#[test]
fn any_address_but_loopback_needs_keys() {
    let shell = Shell::new();
    shell.fails("serve --listen 0.0.0.0:0", "needs --keys");
    assert!(!shell.path("bodycut.db").exists());
}

#[test]
fn a_bad_keys_file_is_refused_without_quoting_it() {
    let shell = Shell::new();
    for (text, cause) in [
        ("", "no keys"),
        ("a b\nsecret\n", "line 2"),
        ("secret a\nsecret b\n", "line 2 repeats"),
        (r#"{"secret": "a"}"#, "JSON"),
    ] {
        shell.write("keys", text);
        let ran = shell.run("serve --listen 127.0.0.1:0 --keys keys");
        assert!(!ran.stderr.contains("secret"));
        ran.fails(cause);
    }
}

#[test]
fn without_keys_anyone_writes_and_only_the_token_reads() {
    let shell = Shell::new();
    let server = shell.serve("");
    assert_eq!(status(&server, put().with("x-api-key", "anything")), 201);
    for path in READS {
        let attempts = [
            get(path),
            get(path).with("x-api-key", "anything"),
            get(&format!("{path}&token=")),
            get(&format!("{path}&token={}", server.token)),
            get(path).with("authorization", &format!("Bearer {}", server.token)),
        ];
        assert_eq!(
            attempts.map(|request| status(&server, request)),
            [401, 401, 401, 200, 200],
            "{path}"
        );
    }
    assert_ne!(server.token, shell.serve("").token);
}

#[test]
fn a_tenant_sees_only_itself_and_keys_are_never_written_down() {
    let shell = Shell::new();
    shell.write("keys", KEYS);
    let server = shell.serve("--keys keys");
    let statuses =
        [put(), put().with("x-api-key", "north"), put().with("x-api-key", "key-north-1")]
            .map(|request| status(&server, request));
    assert_eq!(statuses, [401, 401, 201]);
    for path in READS.iter().filter(|path| !path.contains("sessions")) {
        let attempts = [
            get(path),
            get(path).with("authorization", "Bearer key-north-2"),
            get(path).with("x-api-key", "key-south").with("x-tenant-id", "north"),
        ];
        assert_eq!(attempts.map(|request| status(&server, request)), [401, 200, 404], "{path}");
    }
    assert_eq!(
        status(
            &server,
            Request::new("PUT /bodies/s/1", "other bytes").with("x-api-key", "key-south")
        ),
        201
    );
    assert!(
        !server.stop().contains("key-")
            && !String::from_utf8_lossy(&shell.read("bodycut.db")).contains("key-")
    );
    assert_eq!(column(&shell.json("ls"), "tenant"), ["north", "south"]);
}

#[test]
fn another_web_page_can_neither_read_nor_write() {
    let shell = Shell::new();
    let server = shell.serve("");
    let read = || get(&format!("/read/sessions?token={}", server.token));
    for request in [
        Request::new("POST /runs", r#"{"id":"r"}"#)
            .with("origin", "https://elsewhere.example")
            .with("content-type", "text/plain"),
        Request::new("POST /runs", r#"{"id":"r"}"#).with("origin", "null"),
        Request::new("OPTIONS /runs/batch", "").with("origin", "http://localhost:3000"),
        put().with("host", "rebound.example:1984"),
        read().with("host", "127.0.0.1.rebound.example"),
        read().with("origin", "http://localhost:3000"),
        read().with("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(status(&server, request), 403);
    }
    let link = get("/").with("sec-fetch-site", "cross-site").with("sec-fetch-mode", "navigate");
    assert_eq!(
        [link, read().with("origin", "http://localhost"), read().with("host", "[::1]:1")]
            .map(|request| status(&server, request)),
        [200; 3]
    );
    assert!(shell.json("ls").is_empty());
}

#[test]
fn the_rate_bound_is_for_each_key() {
    let shell = Shell::new();
    shell.write("keys", KEYS);
    let server = shell.serve("--keys keys --rate-limit 2");
    let mut client = server.client();
    let mut send = |key| client.send(&put().with("x-api-key", key)).unwrap();
    let refusal = (0..1000).map(|_| send("key-north-1")).find(|reply| reply.status == 429).unwrap();
    assert_eq!((refusal.retry_after.as_deref(), send("key-north-2").status), (Some("1"), 200));
}
