//! The plain decoder.

use std::collections::HashMap;
use std::ops::Range;

use super::{Extent, Op, Record, checksum, content_hash};
use crate::{Added, Body, Bytes, Cutter, Error, MAX_BODY, Outcome};

/// Reads any `pack/1` session. As a cutter it shares nothing: every body lands as new bytes.
#[derive(Default)]
pub struct Plain {
    pool: Vec<u8>,
    bodies: Vec<Held>,
    by_id: HashMap<String, usize>,
}

struct Held {
    record: Bytes,
    checksum: u64,
    len: usize,
    stretches: Vec<Stretch>,
}

/// A range of the body at some place, or else of the pool.
type Stretch = (Option<usize>, Range<usize>);

impl Plain {
    fn find(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    /// `None` if a range is empty or lies outside what it is a range of, or the body is too long.
    fn resolve(&self, record: &Record) -> Option<(usize, Vec<Stretch>)> {
        let pool_len = (self.pool.len() + record.new.len()) as i128;
        let (mut at, mut next_new, mut stretches) = (0, self.pool.len() as i128, Vec::new());
        for op in &record.ops {
            let (source, source_len, start, end) = match *op {
                Op::New { len } => {
                    next_new += i128::from(len);
                    (None, pool_len, next_new - i128::from(len), next_new)
                }
                Op::Pool { from, len } => (None, pool_len, from.into(), (from + len).into()),
                Op::Body { back, shift, extent } => {
                    let place = self.bodies.len().checked_sub(back.try_into().ok()?)?;
                    let (source_len, start) =
                        (self.bodies.get(place)?.len as i128, at + i128::from(shift));
                    let end = match extent {
                        Extent::Len(len) => start + i128::from(len),
                        Extent::AllBut(len) => source_len - i128::from(len),
                    };
                    (Some(place), source_len, start, end)
                }
            };
            at += end - start;
            (0 <= start && start < end && end <= source_len && at <= MAX_BODY as i128)
                .then_some(())?;
            stretches.push((source, start as usize..end as usize));
        }
        Some((at as usize, stretches))
    }
}

impl Cutter for Plain {
    fn cut(&mut self, body: &Body) -> Result<Outcome, Error> {
        if self.find(body.id).is_some() {
            let is_same = self.rebuilt(body.id)? == body.bytes;
            return is_same
                .then_some(Outcome::Repeat)
                .ok_or_else(|| Error::Conflict { id: body.id.into() });
        }
        body.admit()?;
        let Body { id, bytes: new, .. } = *body;
        let ops = if new.is_empty() { vec![] } else { vec![Op::New { len: new.len() as u64 }] };
        let record = Bytes::from(
            Record { id, ops, checksum: checksum(id, content_hash(new)), new }.to_bytes(),
        );
        self.add(record.clone()).map(|_| Outcome::Landed(record))
    }

    fn add(&mut self, bytes: Bytes) -> Result<Added, Error> {
        let record = Record::parse(&bytes)?;
        let id = record.id.to_owned();
        if let Some(held) = self.find(&id) {
            let is_same = Record::parse(&self.bodies[held].record)? == record;
            return is_same.then_some(Added::Repeat).ok_or(Error::Conflict { id });
        }
        let (len, stretches) = self
            .resolve(&record)
            .ok_or_else(|| Error::damaged_body(&id, "a range is out of bounds"))?;
        self.pool.extend(record.new);
        self.by_id.insert(id, self.bodies.len());
        self.bodies.push(Held { checksum: record.checksum, len, stretches, record: bytes.clone() });
        Ok(Added::New)
    }

    fn rebuild(&mut self, id: &str, out: &mut Vec<u8>) -> Result<(), Error> {
        let place = self.find(id).ok_or_else(|| Error::NotFound { id: id.into() })?;
        out.clear();
        // What is still to be written, last first. Chains of bodies are too long for recursion.
        let mut pending: Vec<Stretch> = vec![(Some(place), 0..self.bodies[place].len)];
        while let Some((source, wanted)) = pending.pop() {
            let Some(source) = source else {
                out.extend(&self.pool[wanted]);
                continue;
            };
            let mut end = self.bodies[source].len;
            for (inner, range) in self.bodies[source].stretches.iter().rev() {
                let start = end - range.len();
                let (from, to) = (wanted.start.max(start), wanted.end.min(end));
                if from < to {
                    pending.push((*inner, range.start + from - start..range.start + to - start));
                }
                end = start;
            }
        }
        if checksum(id, content_hash(out)) == self.bodies[place].checksum {
            return Ok(());
        }
        out.clear();
        Err(Error::damaged_body(id, "it does not match its checksum"))
    }
}
