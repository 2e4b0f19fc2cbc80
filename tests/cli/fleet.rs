//! Three servers on one database, while everything is killed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bodycut_calls::Calls;
use bodycut_sim::{Call, Rng, Settings};
use bodycut_store::Store;

use crate::harness::{Shell, rounds};
use crate::rig::server::{Client, Request};
use crate::rig::traffic::{self, Transport};

const KILLS: usize = 100;
const SENDERS: usize = 4;
const CALLS: usize = 12;
/// How many conversations go to one session.
const PER_SESSION: usize = 6;

/// A conversation's calls, and each of its requests twice, shuffled.
fn conversation(number: usize, rng: &mut Rng) -> (Vec<Call>, Vec<Request>) {
    let settings = Settings { seed: number as u64, ..rounds(CALLS) };
    let (calls, operations) =
        traffic::trace(&format!("r{number}"), &settings, |_| (number / PER_SESSION).to_string());
    let mut requests = Vec::new();
    for transport in [Transport::Single, Transport::Multipart] {
        requests.extend(operations.chunks(4).flat_map(|some| transport.requests(some)));
    }
    for last in (1..requests.len()).rev() {
        requests.swap(last, rng.below(last + 1));
    }
    (calls, requests)
}

/// Whether a server acknowledged it. It is not sent again then.
fn send(addresses: &Mutex<Vec<String>>, request: &Request, rng: &mut Rng) -> bool {
    let address = rng.pick(&addresses.lock().unwrap()).clone();
    let Ok(reply) = Client::connect(&address).and_then(|mut client| client.send(request)) else {
        return false;
    };
    assert!(matches!(reply.status, 200..=202 | 500), "{reply:?}");
    reply.status != 500
}

#[test]
fn all_that_was_acknowledged_reads_back_after_a_hundred_kills() {
    let Some(mut cluster) = crate::postgres::cluster() else { return };
    let seed = bodycut_sim::seeds(1..2).next().unwrap();
    let (shell, url) = (Shell::new(), cluster.url("bodycut"));
    let serve = || shell.serve(&format!("-s {url}"));
    let mut servers = [(); 3].map(|()| serve());
    let addresses =
        Mutex::new(servers.iter().map(|server| server.address.clone()).collect::<Vec<_>>());
    let (is_over, next, failures) =
        (AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0));
    let (sent, puts) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));

    let send_conversations = |mut rng: Rng| {
        while !is_over.load(Relaxed) {
            let number = next.fetch_add(1, Relaxed);
            let (calls, requests) = conversation(number, &mut rng);
            for (at, request) in requests.iter().enumerate() {
                while !send(&addresses, request, &mut rng) {
                    failures.fetch_add(1, Relaxed);
                    std::thread::sleep(Duration::from_millis(5));
                }
                // These are sent once, so that no repeat hides a loss. They share text with the doomed.
                let (id, body) = (format!("{number}-{at}"), &calls[at % CALLS].body);
                let session = if at % 3 == 0 {
                    "doomed".into()
                } else {
                    format!("put{}", number / PER_SESSION)
                };
                if send(
                    &addresses,
                    &Request::new(&format!("PUT /bodies/{session}/{id}"), &**body),
                    &mut rng,
                ) {
                    puts.lock().unwrap().push((session, id, number, at % CALLS));
                }
            }
            sent.lock().unwrap().push((number, calls));
        }
    };
    let do_chores = || {
        let mut done = [0; 2];
        while !is_over.load(Relaxed) {
            for (line, done) in ["rm doomed", "compact"].iter().zip(&mut done) {
                let ran = shell.run(&format!("-s {url} {line}"));
                assert!(
                    matches!(ran.code, Some(0 | 1)) && !ran.stderr.contains("damaged"),
                    "{}",
                    ran.stderr
                );
                *done += usize::from(ran.code == Some(0));
            }
        }
        done
    };
    let chores = std::thread::scope(|scope| {
        for sender in 0..SENDERS as u64 {
            scope.spawn(move || send_conversations(Rng::new(seed * 10 + sender)));
        }
        let chores = scope.spawn(do_chores);
        let mut rng = Rng::new(seed);
        for _ in 0..KILLS {
            std::thread::sleep(Duration::from_millis(rng.below(250) as u64));
            match rng.below(4) {
                3 => {
                    cluster.kill();
                    cluster.wait_until_ready();
                }
                at => {
                    servers[at].child.kill().unwrap();
                    servers[at] = serve();
                    addresses.lock().unwrap()[at] = servers[at].address.clone();
                }
            }
        }
        is_over.store(true, Relaxed);
        chores.join().unwrap()
    });
    drop(servers);

    let (sent, puts) = (sent.into_inner().unwrap(), puts.into_inner().unwrap());
    println!(
        "{} conversations, {} puts, {failures:?} failures, {chores:?} chores",
        sent.len(),
        puts.len()
    );
    assert!(
        sent.len() >= SENDERS && failures.into_inner() > 0 && chores.iter().all(|&done| done > 0)
    );
    let store = Store::open(&url).unwrap();
    for (number, calls) in &sent {
        let session = format!("sim/{}", number / PER_SESSION);
        for (index, call) in calls.iter().enumerate() {
            let get = |side| {
                store.get(
                    &session,
                    &format!("{}:{side}", traffic::run_id(&format!("r{number}"), index)),
                )
            };
            assert!(get("request").unwrap() == call.body && get("response").ok() == call.response);
        }
        for (session, id, _, index) in
            puts.iter().filter(|put| put.2 == *number && put.0 != "doomed")
        {
            assert!(store.get(session, id).unwrap() == calls[*index].body);
        }
    }
    // Nothing landed twice, and no patch still waits for a post that has come.
    let names: Vec<_> = store.sessions().unwrap().into_iter().map(|session| session.name).collect();
    assert!(!names.iter().any(|name| name.starts_with("@unplaced")), "{names:?}");
    let traced = names.iter().filter(|name| name.starts_with("sim/"));
    let calls: usize =
        traced.map(|name| Calls::open(store.session(name).unwrap()).unwrap().len()).sum();
    assert_eq!(calls, sent.len() * CALLS);
    shell.ok(&format!("-s {url} verify"));
}
