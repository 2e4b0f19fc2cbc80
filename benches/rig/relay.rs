//! A stand-in for the network before a loopback port: it delays, counts, and loses answers.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub struct Relay {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// Those of each connection.
    trips: Mutex<Vec<u64>>,
    /// An answer to a question with these bytes in it is lost, and so is its connection.
    doomed: Mutex<Option<Vec<u8>>>,
    lost: AtomicU64,
}

#[derive(Default)]
struct Conversation {
    is_asking: AtomicBool,
    is_doomed: AtomicBool,
}

impl Relay {
    /// `latency` is added to each round trip.
    pub fn start(to: u16, latency: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = relay.state.clone();
        std::thread::spawn(move || {
            for (number, client) in listener.incoming().flatten().enumerate() {
                state.trips.lock().unwrap().push(0);
                let Ok(server) = TcpStream::connect(("127.0.0.1", to)) else { continue };
                let talk = Arc::new(Conversation::default());
                pump(&client, &server, (state.clone(), talk.clone()), move |state, talk, bytes| {
                    if !talk.is_asking.swap(true, SeqCst) {
                        state.trips.lock().unwrap()[number] += 1;
                        std::thread::sleep(latency);
                    }
                    let mut doomed = state.doomed.lock().unwrap();
                    if doomed
                        .take_if(|needle| memchr::memmem::find(bytes, needle).is_some())
                        .is_some()
                    {
                        talk.is_doomed.store(true, SeqCst);
                    }
                    true
                });
                pump(&server, &client, (state.clone(), talk), |state, talk, _| {
                    talk.is_asking.store(false, SeqCst);
                    let is_doomed = talk.is_doomed.load(SeqCst);
                    state.lost.fetch_add(is_doomed.into(), SeqCst);
                    !is_doomed
                });
            }
        });
        relay
    }

    /// Runs `work`, and returns the round trips of the connection that made the most meanwhile.
    pub fn count(&self, work: impl FnOnce()) -> u64 {
        self.state.trips.lock().unwrap().fill(0);
        work();
        self.state.trips.lock().unwrap().iter().copied().max().unwrap_or(0)
    }

    /// Loses the answer to the next question that has `needle` in it.
    pub fn lose_answer_to(&self, needle: &[u8]) {
        *self.state.doomed.lock().unwrap() = Some(needle.into());
    }

    pub fn lost_answers(&self) -> u64 {
        self.state.lost.load(SeqCst)
    }
}

/// Copies on a thread of its own, while `passes` agrees.
fn pump(
    from: &TcpStream,
    to: &TcpStream,
    (state, talk): (Arc<State>, Arc<Conversation>),
    passes: impl Fn(&State, &Conversation, &[u8]) -> bool + Send + 'static,
) {
    let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer)
            && passes(&state, &talk, &buffer[..len])
            && to.write_all(&buffer[..len]).is_ok()
        {}
        from.shutdown(Shutdown::Both).and(to.shutdown(Shutdown::Both)).ok();
    });
}
