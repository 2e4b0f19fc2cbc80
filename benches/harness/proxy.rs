//! What the recording proxy adds to a call, beside nginx, which keeps nothing.

use std::net::TcpListener;
use std::process::{Child, Command};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use bodycut_sim::{Rng, Shape};
use serde_json::{Value, json};

use super::Plan;
use super::probe::{self, Bench, percentile, seconds};
use super::rig::server::{Client, Request, Served, read_head, read_piece};
use super::rig::upstream;

/// A request's size, and that of each of its messages.
const SIZES: [(usize, usize); 2] = [(1_000, 100), (200_000, 1_000)];
/// Latency is that of one client, which starts a call this often.
const PACE: Duration = Duration::from_millis(2);
const CONNECTIONS: usize = 16;

/// A conversation of a steady size. Each call drops its two oldest messages and adds two new ones.
struct Conversation {
    rng: Rng,
    messages: std::collections::VecDeque<String>,
    message_len: usize,
}

impl Conversation {
    fn new(seed: usize, (size, message_len): (usize, usize)) -> Self {
        let mut made = Self { rng: Rng::new(seed as u64), messages: [].into(), message_len };
        for _ in 0..size / message_len / 2 {
            made.add_turn();
        }
        made
    }

    fn add_turn(&mut self) {
        for role in ["assistant", "user"] {
            let mut message = format!(r#",{{"role":"{role}","content":""#);
            while message.len() < self.message_len {
                message += &format!("{:x} ", self.rng.below(1 << 24));
            }
            self.messages.push_back(message + "\"}");
        }
    }

    fn next(&mut self, query: &str) -> Request {
        self.messages.drain(..2);
        self.add_turn();
        let mut body = r#"{"model":"m","messages":[{"role":"system","content":"Help."}"#.to_owned();
        body.extend(self.messages.iter().map(String::as_str));
        Request::new(&format!("POST /proxy/p/chat/completions?{query}"), body + "]}")
    }
}

/// A provider that answers at once. A request for `held` gets its first event, and the rest when
/// `gate` opens.
fn provider(gate: Arc<RwLock<()>>) -> String {
    let message = json!({"role": "assistant", "content": "A word. ".repeat(50)});
    let usage = json!({"prompt_tokens": 250, "completion_tokens": 100});
    let answer = json!({"model": "m", "choices": [{"message": message}], "usage": usage});
    let events = Shape::OpenAi.stream(&answer, &mut Rng::new(0)).unwrap();
    let answer = answer.to_string();
    upstream::start(move |request, stream| {
        if request.line.ends_with("whole") {
            return upstream::respond(stream, 200, "", answer.as_bytes());
        }
        upstream::begin_stream(stream, "content-type: text/event-stream\r\n")?;
        for event in &events {
            upstream::send_piece(stream, event.as_bytes())?;
            if request.line.ends_with("held") {
                drop(gate.read());
            }
        }
        upstream::send_piece(stream, b"")
    })
}

struct Nginx {
    child: Child,
    address: String,
    _folder: Bench,
}

impl Nginx {
    /// `None` where it is not installed.
    fn start(provider: &str) -> Option<Self> {
        let folder = Bench::new();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"))
            .concat();
        let settings = format!(
            "daemon off; worker_processes auto; pid nginx.pid; events {{}}
             http {{
                 access_log off; {folders} keepalive_requests 1000000;
                 client_max_body_size 0; client_body_buffer_size 256k;
                 upstream p {{ server {provider}; keepalive 32; keepalive_requests 1000000; }}
                 server {{ listen {address}; location / {{
                     proxy_pass http://p; proxy_http_version 1.1; proxy_set_header Connection '';
                     proxy_buffering off; proxy_request_buffering off;
                 }} }}
             }}"
        );
        std::fs::write(folder.path("nginx.conf"), settings).unwrap();
        let mut command = Command::new("/usr/sbin/nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path(""));
        let mut child = command.spawn().ok()?;
        while Client::connect(&address).is_err() {
            assert!(child.try_wait().unwrap().is_none(), "nginx ended");
            std::thread::sleep(PACE);
        }
        Some(Self { child, address, _folder: folder })
    }
}

impl Drop for Nginx {
    /// A harder signal would leave its workers running.
    fn drop(&mut self) {
        Command::new("sh").args(["-c", &format!("kill {}", self.child.id())]).status().ok();
        self.child.wait().ok();
    }
}

/// The median and the 99th percentile of a whole call, in milliseconds.
fn latency(address: &str, size: (usize, usize), query: &str, calls: usize) -> [f64; 2] {
    let mut client = Client::connect(address).unwrap();
    let mut conversation = Conversation::new(CONNECTIONS, size);
    let mut samples = Vec::new();
    for _ in 0..calls {
        let request = conversation.next(query);
        let (time, reply) = seconds(|| client.send(&request).unwrap());
        assert_eq!(reply.status, 200);
        samples.push(time * 1e3);
        std::thread::sleep(PACE.saturating_sub(Duration::from_secs_f64(time)));
    }
    [0.5, 0.99].map(|share| percentile(&mut samples[calls / 10..], share).unwrap())
}

/// Every connection makes calls as fast as it can. Returns how many they made.
fn flood(address: &str, size: (usize, usize), query: &str, time: Duration) -> usize {
    let start = Instant::now();
    let work = |seed| {
        let mut client = Client::connect(address).unwrap();
        let mut conversation = Conversation::new(seed, size);
        let mut calls = 0;
        while start.elapsed() < time {
            assert_eq!(client.send(&conversation.next(query)).unwrap().status, 200);
            calls += 1;
        }
        calls
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..CONNECTIONS).map(|at| scope.spawn(move || work(at))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    })
}

fn serve(bench: &Bench, provider: &str) -> Served {
    Served::start(bench.command(&format!("serve --upstream p=http://{provider}")))
}

fn assert_recorded(bench: &Bench, calls: usize) {
    let bodies: u64 = bench.store().sessions().unwrap().iter().map(|session| session.bodies).sum();
    assert_eq!(bodies, 4 * calls as u64, "each call lands its start, request, response and end");
}

pub fn speed(plan: &Plan) -> Vec<Value> {
    let provider = provider(Arc::default());
    let nginx = Nginx::start(&provider);
    let calls = plan.pick(20, 1_500);
    let time = Duration::from_millis(plan.pick(50, 3_000));
    let mut rows = Vec::new();
    for size in SIZES {
        for query in ["whole", "streamed"] {
            let direct = latency(&provider, size, query, calls);
            let added = |address: &str| {
                let [p50, p99] = latency(address, size, query, calls);
                [p50 - direct[0], p99 - direct[1]]
            };
            let peer_added = nginx.as_ref().map(|nginx| added(&nginx.address));
            let peer_rate = nginx.as_ref().map(|nginx| {
                let (time, made) = seconds(|| flood(&nginx.address, size, query, time));
                made as f64 / time
            });

            let bench = Bench::new();
            let server = serve(&bench, &provider);
            let [p50, p99] = added(&server.address);
            // The clock runs until the last call is on disk.
            let (time, made) = seconds(|| {
                let made = flood(&server.address, size, query, time);
                server.stop();
                made
            });
            assert_recorded(&bench, calls + made);
            rows.push(json!({
                "request_bytes": size.0, "answer": query,
                "p50_ms": p50, "p99_ms": p99, "per_s": made as f64 / time,
                "nginx_p50_ms": peer_added.map(|added| added[0]),
                "nginx_p99_ms": peer_added.map(|added| added[1]),
                "nginx_per_s": peer_rate,
            }));
        }
    }
    rows
}

/// The server's peak memory with many streams open, each of a conversation of its own.
pub fn open_streams(plan: &Plan) -> Vec<Value> {
    let gate = Arc::new(RwLock::new(()));
    let provider = provider(gate.clone());
    let streams = plan.pick(10, 1_000);
    let mut rows = Vec::new();
    for size in SIZES {
        let bench = Bench::new();
        let server = serve(&bench, &provider);
        let closed = gate.write().unwrap();
        let mut clients = Vec::new();
        for seed in 0..streams {
            let mut client = server.client();
            client.start(&Conversation::new(seed, size).next("held")).unwrap();
            read_head(&mut client.0).unwrap();
            clients.push(client);
        }
        drop(closed);
        for mut client in clients {
            while !read_piece(&mut client.0).unwrap().is_empty() {}
        }
        let peak = probe::peak_mb(server.child.id());
        server.stop();
        assert_recorded(&bench, streams);
        rows.push(json!({"streams": streams, "request_bytes": size.0, "peak_mb": peak}));
    }
    rows
}
