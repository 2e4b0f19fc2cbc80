//! Random numbers whose meaning never changes.
//!
//! Only raw words come from a library. Ranges and floats are derived here, because `rand` is free
//! to change how it does that.

use rand_core::RngCore;
use rand_pcg::Pcg64;

/// The source of raw words.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Generator {
    /// PCG XSL RR 128/64.
    #[default]
    Pcg,
    /// Go's `math/rand`, which the published benchmark uses.
    Go,
}

/// A seeded stream of draws.
pub struct Rng(Source);

enum Source {
    Pcg(Pcg64),
    Go(LaggedFibonacci),
}

impl Rng {
    /// The default generator at `seed`.
    pub fn new(seed: u64) -> Self {
        Self::with(Generator::Pcg, seed)
    }

    /// The given generator at `seed`.
    pub fn with(generator: Generator, seed: u64) -> Self {
        Self(match generator {
            Generator::Pcg => Source::Pcg(Pcg64::new(seed.into(), 0)),
            Generator::Go => Source::Go(LaggedFibonacci::new(seed)),
        })
    }

    /// 63 random bits.
    pub fn int63(&mut self) -> u64 {
        let word = match &mut self.0 {
            Source::Pcg(pcg) => pcg.next_u64(),
            Source::Go(go) => go.next(),
        };
        word & (u64::MAX >> 1)
    }

    /// A number under `bound`, which must be in `1..2^31`.
    pub fn below(&mut self, bound: usize) -> usize {
        let bound = bound as u64;
        let fair = (1 << 31) - (1 << 31) % bound;
        loop {
            let draw = self.int63() >> 32;
            if draw < fair {
                return (draw % bound) as usize;
            }
        }
    }

    /// A number in `0.0..1.0`.
    pub fn float(&mut self) -> f64 {
        loop {
            let draw = self.int63() as f64 / (1u64 << 63) as f64;
            if draw < 1.0 {
                return draw;
            }
        }
    }

    /// True once in `times`, on average.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// One of `options`.
    pub fn pick<'a, T>(&mut self, options: &'a [T]) -> &'a T {
        &options[self.below(options.len())]
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, self.below(last + 1));
        }
    }

    /// `len` random bytes.
    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len + 7);
        while bytes.len() < len {
            bytes.extend(&self.int63().to_le_bytes()[..7]);
        }
        bytes.truncate(len);
        bytes
    }
}

struct LaggedFibonacci {
    words: Vec<u64>,
    tap: usize,
    feed: usize,
}

impl LaggedFibonacci {
    fn new(seed: u64) -> Self {
        const MODULUS: u64 = 2_147_483_647;
        let mut state = if seed.is_multiple_of(MODULUS) { 89_482_311 } else { seed % MODULUS };
        let mut step = || {
            state = state * 48_271 % MODULUS;
            state
        };
        for _ in 0..20 {
            step();
        }
        let constants = include_str!("../golden/go-rand-state.txt").lines();
        let words = constants
            .map(|line| u64::from_str_radix(line, 16).expect("hex constants"))
            .map(|constant| (step() << 40) ^ (step() << 20) ^ step() ^ constant);
        Self { words: words.collect(), tap: 0, feed: 334 }
    }

    fn next(&mut self) -> u64 {
        let back = |at: usize| at.checked_sub(1).unwrap_or(self.words.len() - 1);
        (self.tap, self.feed) = (back(self.tap), back(self.feed));
        self.words[self.feed] = self.words[self.feed].wrapping_add(self.words[self.tap]);
        self.words[self.feed]
    }
}

/// The seeds of a test: `usual`, or just the one in `BODYCUT_SEED`. Each prints the command that
/// replays it, which the test harness shows if the test fails.
pub fn seeds(usual: std::ops::Range<u64>) -> impl Iterator<Item = u64> {
    chosen_seed()
        .map_or(usual, |seed| seed..seed + 1)
        .inspect(|&seed| println!("{}", replay_command(Some(seed))))
}

pub(crate) fn chosen_seed() -> Option<u64> {
    std::env::var("BODYCUT_SEED").ok().map(|seed| seed.parse().expect("BODYCUT_SEED is a number"))
}

/// The test harness names each thread after its test.
pub(crate) fn replay_command(seed: Option<u64>) -> String {
    let (seed, thread) = (seed.map(|seed| format!("BODYCUT_SEED={seed} ")), std::thread::current());
    let test = thread.name().filter(|&name| name != "main").unwrap_or_default();
    format!("replay: {}cargo test {test}", seed.unwrap_or_default())
}
