//! Plays a script on a subject, with a plain list of ids and bytes as the model.

mod faults;

use std::hash::{DefaultHasher, Hash, Hasher};

use bodycut_reference::pack::Plain;
use bodycut_reference::provider_body::{MAX_DEPTH, Reference};
use bodycut_reference::{Bytes, Cutter};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::invariant::first_difference;
use super::subject::answer;
use super::{Answer, Expected, Failure, Input, Invariant, Request, Script, Step, Subject};

/// How much is asked of a subject.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    /// `provider_body/1`, with the reference's very bytes.
    Exact,
    /// `provider_body/1`, with any records that the reference reader rebuilds.
    Valid,
    /// Another format, whose plain reader this function makes. Only the invariants for any format
    /// apply.
    Format(fn() -> Box<dyn Cutter>),
}

impl Level {
    /// `pack/1`.
    pub const PACK: Self = Self::Format(|| Box::new(Plain::default()));

    fn is_provider_body(self) -> bool {
        !matches!(self, Self::Format(_))
    }

    fn reader(self) -> Box<dyn Cutter> {
        match self {
            Self::Format(reader) => reader(),
            _ => Box::new(Reference::default()),
        }
    }
}

/// What a passing run came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Bodies landed.
    pub bodies: usize,
    /// Their bytes.
    pub wire: usize,
    /// The bytes of the subject's records.
    pub landed: usize,
    /// The bytes of the reference's records for the same bodies.
    pub reference_landed: usize,
    /// A hash of every answer, in order.
    pub trace: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.bodies += other.bodies;
        self.wire += other.wire;
        self.landed += other.landed;
        self.reference_landed += other.reference_landed;
        self.trace = self.trace.rotate_left(1) ^ other.trace;
    }
}

/// Plays `script` on `subject`, and stops at the first broken invariant.
pub fn judge(subject: &mut dyn Subject, level: Level, script: &Script) -> Result<Tally, Failure> {
    let mut judge = Judge {
        subject,
        level,
        model: Vec::new(),
        reader: level.reader(),
        writer: Reference::default(),
        is_restarted: false,
        met_refusals: false,
        step: 0,
        tally: Tally::default(),
        trace: DefaultHasher::new(),
    };
    judge.open()?;
    for (index, step) in script.0.iter().enumerate() {
        judge.step = index;
        match step {
            Step::Cut(input, expected) => judge.cut(input, expected.as_ref())?,
            Step::Add { id, record, body } => judge.add_foreign(id, record, body)?,
            Step::Fault(fault) => judge.fault(*fault)?,
        }
    }
    judge.close()?;
    Ok(Tally { trace: judge.trace.finish(), ..judge.tally })
}

struct Judge<'a> {
    subject: &'a mut dyn Subject,
    level: Level,
    model: Vec<Held>,
    /// The plain reader, fed the subject's records.
    reader: Box<dyn Cutter>,
    /// The reference, fed the same bodies.
    writer: Reference,
    /// Whether the next record starts a new file.
    is_restarted: bool,
    met_refusals: bool,
    step: usize,
    tally: Tally,
    trace: DefaultHasher,
}

#[derive(Clone)]
struct Held {
    id: String,
    /// `None` if it is unavailable.
    bytes: Option<Bytes>,
    record: Bytes,
    /// `None` if another writer cut it.
    input: Option<Input>,
    starts_file: bool,
}

impl Held {
    fn rebuilt(&self) -> Answer {
        self.bytes.clone().map_or_else(|| refused("unavailable"), Answer::Body)
    }
}

type Verdict<T = ()> = Result<T, Failure>;

fn refused(kind: &str) -> Answer {
    Answer::Refused(kind.into())
}

impl Judge<'_> {
    fn cut(&mut self, input: &Input, expected: Option<&Expected>) -> Verdict {
        let what = format!("cutting {:?}", input.id);
        let held = self.model.iter().find(|held| held.id == input.id);
        let refusal = match held {
            Some(held) if held.bytes.as_ref() == Some(&input.bytes) => {
                Some((Invariant::RepeatLandsNothing, Answer::Repeat))
            }
            Some(_) => Some((Invariant::ErrorChangesNothing, refused("conflict"))),
            None => {
                input.id.is_empty().then(|| (Invariant::ErrorChangesNothing, refused("empty_id")))
            }
        };
        let got = self.ask(Request::Cut(input))?;
        if let Some(expected) = expected.filter(|_| matches!(self.level, Level::Exact)) {
            let expected = match expected.clone() {
                Expected::Record(record) => Answer::Record(record),
                Expected::Repeat => Answer::Repeat,
                Expected::Refused(kind) => Answer::Refused(kind),
            };
            self.same(Invariant::EqualsReference, &what, &expected, &got)?;
        }
        if let Some((invariant, refusal)) = refusal {
            self.met_refusals = true;
            return self.same(invariant, &what, &refusal, &got);
        }
        let Answer::Record(record) = got.clone() else {
            return self.fail(
                Invariant::RoundTrip,
                format!("{what}: it {} instead of landing it", got.describe()),
            );
        };

        if self.level.is_provider_body() {
            let reference = answer(&mut self.writer, Request::Cut(input));
            if let Answer::Record(record) = &reference {
                self.tally.reference_landed += record.len();
            }
            if let Level::Exact = self.level {
                self.same(Invariant::EqualsReference, &what, &reference, &got)?;
            }
            if let Some(depth) = claimed_depth(&record).filter(|&depth| depth > MAX_DEPTH) {
                return self
                    .fail(Invariant::DepthBound, format!("{what}: the record has depth {depth}"));
            }
        }
        self.check_size(input, &record)?;
        self.check_readable(input, &record)?;
        self.tally.bodies += 1;
        self.tally.wire += input.bytes.len();
        self.tally.landed += record.len();
        self.hold(&input.id, Some(input.bytes.clone()), record, Some(input.clone()));
        // Rebuilding may repair a cutter's state, so most bodies wait for the closing checks.
        if self.model.len() % 5 == 1 {
            self.check_bodies(Invariant::RoundTrip, self.model.len() - 1)?;
        }
        Ok(())
    }

    /// The worst body for `provider_body/1` is a list of one-digit tools, at 45 times its size.
    fn check_size(&self, input: &Input, record: &[u8]) -> Verdict {
        let ids = self.model.iter().map(|held| held.id.len()).max().unwrap_or(0) + input.id.len();
        let labels = serde_json::to_string(&input.labels).map_or(0, |text| text.len());
        let bound = 48 * input.bytes.len() + 24 * ids + 4 * labels + 1024;
        if record.len() <= bound {
            return Ok(());
        }
        self.fail(
            Invariant::SizeBound,
            format!("the record of {:?} has {} bytes, over {bound}", input.id, record.len()),
        )
    }

    fn check_readable(&mut self, input: &Input, record: &Bytes) -> Verdict {
        if self.level.is_provider_body() && record.contains(&b'\n') {
            return self.fail(
                Invariant::BackwardReferences,
                format!("the record of {:?} is not one line", input.id),
            );
        }
        let what = format!("the plain reader, given the record of {:?}", input.id);
        match self.reader.add(record.clone()).and_then(|_| self.reader.rebuilt(&input.id)) {
            Ok(body) => {
                let (sent, read) = (Answer::Body(input.bytes.clone()), Answer::Body(body.into()));
                self.same(Invariant::RoundTrip, &what, &sent, &read)
            }
            Err(error) => {
                self.fail(Invariant::BackwardReferences, format!("{what}, says: {error}"))
            }
        }
    }

    fn add_foreign(&mut self, id: &str, record: &Bytes, body: &Option<Bytes>) -> Verdict {
        if !self.level.is_provider_body() || self.model.iter().any(|held| held.id == id) {
            return Ok(());
        }
        if let Err(error) = self.reader.add(record.clone()) {
            return self.fail(
                Invariant::Protocol,
                format!("the script's own record is not legal: {error}"),
            );
        }
        answer(&mut self.writer, Request::Add(record));
        self.expect(
            Invariant::ReadsLegalRecords,
            &format!("adding {id:?}"),
            Request::Add(record),
            &Answer::Done,
        )?;
        self.hold(id, body.clone(), record.clone(), None);
        self.check_bodies(Invariant::ReadsLegalRecords, self.model.len() - 1)
    }

    fn hold(&mut self, id: &str, bytes: Option<Bytes>, record: Bytes, input: Option<Input>) {
        let starts_file = std::mem::take(&mut self.is_restarted);
        self.model.push(Held { id: id.into(), bytes, record, input, starts_file });
    }

    fn restart(&mut self) -> Verdict {
        self.is_restarted = true;
        self.reload(&self.model.clone())
    }

    fn reload(&mut self, model: &[Held]) -> Verdict {
        self.open()?;
        model.iter().try_for_each(|held| {
            self.expect(
                Invariant::Reload,
                &format!("reloading {:?}", held.id),
                Request::Add(&held.record),
                &Answer::Done,
            )
        })
    }

    fn close(&mut self) -> Verdict {
        let was_restarted = self.is_restarted || self.model.iter().any(|held| held.starts_file);
        self.check_bodies(if was_restarted { Invariant::Reload } else { Invariant::RoundTrip }, 0)?;
        self.expect(
            Invariant::RoundTrip,
            "rebuilding an unknown id",
            Request::Rebuild("\0unknown"),
            &refused("not_found"),
        )?;
        self.replay(
            if self.met_refusals {
                Invariant::ErrorChangesNothing
            } else {
                Invariant::Deterministic
            },
            true,
        )?;
        if was_restarted && self.level.is_provider_body() {
            self.replay(Invariant::ReloadIsIdentical, false)?;
        }
        self.restart()?;
        self.check_bodies(Invariant::Reload, 0)
    }

    /// Cuts just the bodies that landed, which must give the same records again.
    fn replay(&mut self, invariant: Invariant, with_restarts: bool) -> Verdict {
        let model = self.model.clone();
        self.open()?;
        for (at, held) in model.iter().enumerate() {
            if with_restarts && held.starts_file {
                self.reload(&model[..at])?;
            }
            let (request, expected) = match &held.input {
                Some(input) => (Request::Cut(input), Answer::Record(held.record.clone())),
                None => (Request::Add(&held.record), Answer::Done),
            };
            self.expect(
                invariant,
                &format!("landing {:?} in a second, clean run", held.id),
                request,
                &expected,
            )?;
        }
        Ok(())
    }

    fn check_bodies(&mut self, invariant: Invariant, from: usize) -> Verdict {
        // Newest first, so that a reader cannot lean on having rebuilt the base already.
        for at in (from..self.model.len()).rev() {
            let held = self.model[at].clone();
            self.expect(
                invariant,
                &format!("rebuilding {:?}", held.id),
                Request::Rebuild(&held.id),
                &held.rebuilt(),
            )?;
        }
        Ok(())
    }

    fn open(&mut self) -> Verdict {
        self.expect(Invariant::Protocol, "opening a session", Request::Open, &Answer::Done)
    }

    fn expect(
        &mut self,
        invariant: Invariant,
        what: &str,
        request: Request,
        expected: &Answer,
    ) -> Verdict {
        let got = self.ask(request)?;
        self.same(invariant, what, expected, &got)
    }

    fn ask(&mut self, request: Request) -> Verdict<Answer> {
        let answer = self.subject.ask(request).or_else(|breakdown| {
            let (invariant, detail) = breakdown.explain();
            self.fail(invariant, detail)
        })?;
        match &answer {
            Answer::Record(record) => record.hash(&mut self.trace),
            other => other.describe().hash(&mut self.trace),
        }
        Ok(answer)
    }

    fn same(&self, invariant: Invariant, what: &str, expected: &Answer, got: &Answer) -> Verdict {
        match (expected, got) {
            _ if expected == got => Ok(()),
            (Answer::Record(expected), Answer::Record(got))
            | (Answer::Body(expected), Answer::Body(got)) => {
                self.fail(invariant, format!("{what}: {}", first_difference(expected, got)))
            }
            _ => self.fail(
                invariant,
                format!(
                    "{what}: it {}, where the reference {}",
                    got.describe(),
                    expected.describe()
                ),
            ),
        }
    }

    fn fail<T>(&self, invariant: Invariant, detail: String) -> Verdict<T> {
        Err(Failure { invariant, step: self.step, detail })
    }
}

/// The depth in a `provider_body/1` record's manifest.
fn claimed_depth(record: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct Any<'a> {
        #[serde(borrow)]
        parts: Option<Vec<Any<'a>>>,
        data: Option<&'a RawValue>,
        depth: Option<u32>,
    }
    let manifest = serde_json::from_slice::<Any>(record).ok()?.parts?.pop()?.data?;
    serde_json::from_str::<Any>(manifest.get()).ok()?.depth
}
