//! Plays a script on a subject, with a plain list of ids and bytes as the model.

use std::hash::{DefaultHasher, Hash, Hasher};

use bodycut_reference::pack::Plain;
use bodycut_reference::provider_body::{MAX_DEPTH, Reference};
use bodycut_reference::{Bytes, Cutter, sd};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::invariant::first_difference;
use super::subject::answer;
use super::{Answer, Expected, Failure, Fault, Input, Invariant, Request, Script, Step, Subject};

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

    fn fault(&mut self, fault: Fault) -> Verdict {
        let mut records: Vec<_> = self.model.iter().map(|held| held.record.clone()).collect();
        if records.is_empty() {
            return Ok(());
        }
        let starts = (1..records.len()).filter(|&at| self.model[at].starts_file);
        let bounds: Vec<_> = [0].into_iter().chain(starts).chain([records.len()]).collect();
        match fault {
            Fault::Restart => {}
            Fault::Redeliver { record } => {
                let at = usize::from(record) % records.len();
                let what = format!("adding {:?} again", self.model[at].id);
                self.met_refusals = true;
                return self.expect(
                    Invariant::RepeatLandsNothing,
                    &what,
                    Request::Add(&records[at]),
                    &Answer::Repeat,
                );
            }
            Fault::CutShort { keep } => {
                return self.cut_short(bounds[bounds.len() - 2], keep as usize);
            }
            Fault::Flip { record, byte, bit } => {
                let at = usize::from(record) % records.len();
                let flip = |bytes: &[u8]| {
                    let mut bytes = bytes.to_vec();
                    let at = byte as usize % bytes.len();
                    bytes[at] ^= 1 << (bit % 8);
                    Bytes::from(bytes)
                };
                self.check_file_refused(&records[at..=at], |file, records| {
                    [&file[..records.start], &flip(&file[records.clone()]), &file[records.end..]]
                        .concat()
                })?;
                records[at] = flip(&records[at]);
                self.read_damaged(&records, at, at + 1)?;
            }
            Fault::LoseFile { file } => {
                let file = usize::from(file) % (bounds.len() - 1);
                records.drain(bounds[file]..bounds[file + 1]);
                self.read_damaged(&records, bounds[file], bounds[file])?;
            }
        }
        self.restart()
    }

    fn cut_short(&mut self, file_start: usize, keep: usize) -> Verdict {
        let file: Vec<_> =
            self.model[file_start..].iter().map(|held| held.record.clone()).collect();
        let mut keep = keep % file.iter().map(Bytes::len).sum::<usize>();
        self.check_file_refused(&file, |file, records| file[..records.start + keep].into())?;
        let mut whole = 0;
        while keep >= file[whole].len() {
            keep -= file[whole].len();
            whole += 1;
        }
        let lost = self.model.split_off(file_start + whole);
        (self.reader, self.writer) = (self.level.reader(), Reference::default());
        for held in &self.model {
            answer(&mut *self.reader, Request::Add(&held.record));
            answer(&mut self.writer, Request::Add(&held.record));
        }
        self.restart()?;
        self.met_refusals = true;
        let what = format!("adding the first {keep} bytes of the record of {:?}", lost[0].id);
        self.expect(
            Invariant::DamageIsSafe,
            &what,
            Request::Add(&file[whole].slice(..keep)),
            &refused("damaged"),
        )?;
        self.expect(
            Invariant::ErrorChangesNothing,
            "rebuilding it",
            Request::Rebuild(&lost[0].id),
            &refused("not_found"),
        )
    }

    /// The `sd/1` file of `records` must be refused once `spoil` has changed the range they are in.
    fn check_file_refused(
        &self,
        records: &[Bytes],
        spoil: impl Fn(&[u8], std::ops::Range<usize>) -> Vec<u8>,
    ) -> Verdict {
        if !self.level.is_provider_body() {
            return Ok(());
        }
        let write = || {
            let mut writer = sd::Writer::new(Vec::new(), &sd::Header::new("s", ""))?;
            records.iter().try_for_each(|record| writer.write(record))?;
            writer.finish()
        };
        let file = write().expect("a Vec takes all bytes");
        let start = file.iter().take_while(|&&byte| byte != b'\n').count() + 1;
        let spoiled = spoil(&file, start..start + records.iter().map(Bytes::len).sum::<usize>());
        match (sd::File::parse("file", file.into()), sd::File::parse("file", spoiled.into())) {
            (Ok(good), Err(_)) if good.records == records => Ok(()),
            _ => self.fail(
                Invariant::DamageIsSafe,
                "the sd/1 reader does not tell a spoiled file from a good one".into(),
            ),
        }
    }

    /// Bodies before `first_bad` must read. Any other may be refused, but never be wrong.
    fn read_damaged(&mut self, records: &[Bytes], first_bad: usize, bad_end: usize) -> Verdict {
        self.open()?;
        for record in records {
            self.ask(Request::Add(record))?;
        }
        // Only its file protects the id of a provider_body/1 record, so a flip can rename a body.
        let renamed = self.model[first_bad..bad_end]
            .first()
            .filter(|_| self.level.is_provider_body())
            .map(Held::rebuilt);
        for (at, held) in self.model.clone().iter().enumerate() {
            let got = self.ask(Request::Rebuild(&held.id))?;
            if at < first_bad
                || !matches!(got, Answer::Refused(_)) && Some(&got) != renamed.as_ref()
            {
                self.same(
                    Invariant::DamageIsSafe,
                    &format!("rebuilding {:?} amid damage", held.id),
                    &held.rebuilt(),
                    &got,
                )?;
            }
        }
        Ok(())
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
