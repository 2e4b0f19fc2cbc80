//! The random parts of a conversation: words, sizes and ids.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use crate::Rng;

#[rustfmt::skip]
const WORDS: [&str; 33] = [
    "service", "latency", "checkout", "payment", "pool", "connection", "timeout", "p99", "error",
    "rate", "inventory", "database", "query", "slow", "retry", "budget", "deploy", "index",
    "migration", "ledger", "account", "order", "health", "ready", "replicas", "pods", "node",
    "cluster", "region", "upstream", "downstream", "request", "response",
];

#[rustfmt::skip]
const UNUSUAL_WORDS: [&str; 14] = [
    "délai", "Größe", "задержка", "延迟", "タイムアウト", "지연", "مهلة", "🚀", "\"quoted\"",
    "C:\\logs", "line\n", "\ttab", "<a&b>", "\u{2028}\u{1b}[0m",
];

pub struct Author {
    pub rng: Rng,
    is_multilingual: bool,
    ids: usize,
}

impl Author {
    /// Ids count up from `first_id`.
    pub fn new(rng: Rng, is_multilingual: bool, first_id: usize) -> Self {
        Self { rng, is_multilingual, ids: first_id }
    }

    pub fn text(&mut self, len: usize) -> String {
        let mut text = String::with_capacity(len + 24);
        while text.len() < len {
            let is_unusual = self.is_multilingual && self.rng.one_in(4);
            let words = if is_unusual { &UNUSUAL_WORDS[..] } else { &WORDS };
            text += *self.rng.pick(words);
            text.push(' ');
        }
        text.truncate(text.floor_char_boundary(len));
        text
    }

    /// Most tool results are small, and one in twenty is huge.
    pub fn tool_result(&mut self) -> String {
        let (least, spread) = match self.rng.float() {
            ..0.70 => (800, 400),
            ..0.95 => (5_000, 2_000),
            _ => (36_000, 8_000),
        };
        let len = least + self.rng.below(spread);
        self.text(len)
    }

    pub fn image(&mut self) -> String {
        let len = 3_000 + self.rng.below(30_000);
        BASE64_STANDARD.encode(self.rng.bytes(len))
    }

    pub fn id(&mut self, prefix: &str) -> String {
        self.ids += 1;
        format!("{prefix}-{:08}", self.ids)
    }

    pub fn random_id(&mut self) -> String {
        format!("{:016x}{:016x}", self.rng.int63(), self.rng.int63())
    }
}
