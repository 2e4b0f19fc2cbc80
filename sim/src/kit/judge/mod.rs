//! Plays a script on a subject, with a plain list of ids and bytes as the model.

mod closing;
mod faults;
mod records;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use bodycut_reference::provider_body::Reference;
use bodycut_reference::{Bytes, Cutter, Digest, MAX_BODY};

use super::invariant::first_difference;
use super::subject::answer;
use super::{
    Answer, Expected, Failure, Input, Invariant, Reading, Recipe, Request, Script, Standard, Step,
    Subject,
};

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

/// Plays `script` on `subject`, and stops at the first broken invariant. It then plays the session
/// again without its faults, and once more from its records.
pub fn judge(
    subject: &mut dyn Subject,
    standard: impl Into<Standard>,
    script: &Script,
) -> Result<Tally, Failure> {
    let mut judge = Judge::play(subject, standard.into(), script)?;
    judge.close()?;
    Ok(judge.tally())
}

/// [`judge`] without playing anything again, for a fuzzer that would rather try another script.
pub fn judge_once(
    subject: &mut dyn Subject,
    standard: impl Into<Standard>,
    script: &Script,
) -> Result<Tally, Failure> {
    let mut judge = Judge::play(subject, standard.into(), script)?;
    judge.check_newest(Invariant::RoundTrip)?;
    Ok(judge.tally())
}

struct Judge<'a> {
    subject: &'a mut dyn Subject,
    standard: Standard,
    model: Vec<Held>,
    /// Where each id is in the model.
    places: HashMap<String, usize>,
    longest_id: usize,
    /// The plain reader, fed the subject's records.
    reader: Box<dyn Cutter>,
    /// The reference, fed the same bodies.
    writer: Reference,
    /// Whether the next record starts a new file.
    is_restarted: bool,
    met_refusals: bool,
    step: usize,
    /// Why the reference refuses the record in hand, if it does.
    refusal: String,
    tally: Tally,
    trace: DefaultHasher,
}

#[derive(Clone)]
struct Held {
    id: String,
    /// What rebuilding it must answer.
    rebuilt: Answer,
    record: Bytes,
    /// `None` if another writer cut it.
    input: Option<Input>,
    starts_file: bool,
}

type Verdict<T = ()> = Result<T, Failure>;

fn refused(kind: &str) -> Answer {
    Answer::Refused(kind.into())
}

/// An id as messages show it.
fn quoted(id: &str) -> String {
    format!("{:?}", &id[..id.floor_char_boundary(60)])
}

impl<'a> Judge<'a> {
    fn play(subject: &'a mut dyn Subject, standard: Standard, script: &Script) -> Verdict<Self> {
        let mut judge = Judge {
            subject,
            standard,
            model: Vec::new(),
            places: HashMap::new(),
            longest_id: 0,
            reader: standard.level.reader(),
            writer: Reference::new(standard.profile),
            is_restarted: false,
            met_refusals: false,
            step: 0,
            refusal: String::new(),
            tally: Tally::default(),
            trace: DefaultHasher::new(),
        };
        judge.open()?;
        for (index, step) in script.0.iter().enumerate() {
            judge.step = index;
            judge.refusal.clear();
            match step {
                Step::Cut(input, expected) => judge.cut(input, expected.as_ref())?,
                Step::Recipe(recipe) => judge.cut_recipe(recipe)?,
                Step::Add { id, record, reading } => judge.add(id, record, reading)?,
                Step::Fault(fault) => judge.fault(*fault)?,
            }
        }
        Ok(judge)
    }

    fn tally(&self) -> Tally {
        Tally { trace: self.trace.finish(), ..self.tally }
    }

    fn cut(&mut self, input: &Input, expected: Option<&Expected>) -> Verdict {
        let level = self.standard.level;
        let got = self.ask(Request::Cut(input))?;
        if level.is_exact()
            && let Some(expected) = expected
        {
            let expected = match expected.clone() {
                Expected::Record(record) => Answer::Record(record),
                Expected::Repeat => Answer::Repeat,
                Expected::Refused(kind) => Answer::Refused(kind),
            };
            self.check_exact(input, &expected, &got)?;
        }
        let what = || format!("cutting {}", quoted(&input.id));
        if let Some(refusal) = self.refusal_of(input) {
            self.met_refusals = true;
            let invariant = match refusal {
                Answer::Repeat => Invariant::RepeatLandsNothing,
                _ => Invariant::ErrorChangesNothing,
            };
            return self.same(invariant, &what(), &refusal, &got);
        }
        let Answer::Record(record) = &got else {
            let detail = format!("{}: it {} instead of landing it", what(), got.describe());
            return Err(self.failure(Invariant::RoundTrip, &got.describe(), detail));
        };

        if level.is_provider_body() {
            let reference = answer(&mut self.writer, Request::Cut(input));
            if let Answer::Record(record) = &reference {
                self.tally.reference_landed += record.len();
            }
            if level.is_exact() {
                self.check_exact(input, &reference, &got)?;
            }
        }
        self.check_size(input, record)?;
        let rebuilt = self.check_readable(input, record)?;
        self.tally.bodies += 1;
        self.tally.wire += input.bytes.len();
        self.tally.landed += record.len();
        self.hold(&input.id, rebuilt, record.clone(), Some(input.clone()));
        // Rebuilding may repair a cutter's state, so most bodies wait for the closing checks.
        if self.model.len() % 5 == 1 && !self.is_large() {
            self.check_newest(Invariant::RoundTrip)?;
        }
        Ok(())
    }

    /// The answer to a body that must not land.
    fn refusal_of(&mut self, input: &Input) -> Option<Answer> {
        match self.places.get(&input.id).map(|&place| &self.model[place].rebuilt) {
            Some(Answer::Body(held)) if *held == input.bytes => Some(Answer::Repeat),
            Some(Answer::Body(_)) => Some(refused("conflict")),
            // The model lacks these bytes, but the reference has their digest.
            Some(_) => Some(answer(&mut self.writer, Request::Cut(input))),
            None if input.bytes.len() > MAX_BODY => Some(refused("too_large")),
            None if input.id.is_empty() => Some(refused("empty_id")),
            None => None,
        }
    }

    fn cut_recipe(&mut self, recipe: &Recipe) -> Verdict {
        let first = self.model.len();
        for input in recipe.inputs() {
            self.cut(&input, None)?;
        }
        if self.standard.level.is_exact()
            && let Some(expected) = recipe.records
        {
            let lines = self.model[first..].iter().flat_map(|held| [&held.record[..], b"\n"]);
            let got = Digest::of(&lines.collect::<Vec<_>>().concat());
            if got != expected {
                let detail = format!("the recipe's records have the digest {got}, not {expected}");
                return Err(self.failure(Invariant::EqualsReference, "recipe", detail));
            }
        }
        Ok(())
    }

    fn add(&mut self, id: &str, record: &Bytes, reading: &Reading) -> Verdict {
        if !self.standard.level.is_provider_body() {
            return Ok(());
        }
        let (invariant, expected, rebuilt) = match reading.clone() {
            Reading::Body(body) => {
                (Invariant::ReadsLegalRecords, Answer::Done, Some(Answer::Body(body)))
            }
            Reading::NoBody(kind) if kind == "damaged" => {
                (Invariant::DamageIsSafe, Answer::Done, Some(Answer::Refused(kind)))
            }
            Reading::NoBody(kind) => {
                (Invariant::ReadsLegalRecords, Answer::Done, Some(Answer::Refused(kind)))
            }
            Reading::Repeat => (Invariant::RepeatLandsNothing, Answer::Repeat, None),
            Reading::Refused(kind) => {
                (Invariant::RefusesIllegalRecords, Answer::Refused(kind), None)
            }
        };
        self.check_script(id, record, &expected, rebuilt.as_ref())?;
        answer(&mut self.writer, Request::Add(record));
        let what = format!("adding {}", quoted(id));
        self.expect(invariant, &what, Request::Add(record), &expected)?;
        let Some(rebuilt) = rebuilt else {
            self.met_refusals = true;
            let held = self.places.get(id).map(|&place| self.model[place].rebuilt.clone());
            return self.expect(
                Invariant::ErrorChangesNothing,
                &format!("rebuilding it after {what}"),
                Request::Rebuild(id),
                &held.unwrap_or(refused("not_found")),
            );
        };
        self.hold(id, rebuilt, record.clone(), None);
        self.check_newest(invariant)
    }

    /// A script, perhaps a shrunk one, may ask only what the reference does.
    fn check_script(
        &mut self,
        id: &str,
        record: &Bytes,
        added: &Answer,
        rebuilt: Option<&Answer>,
    ) -> Verdict {
        let result = self.reader.add(record.clone());
        if let Err(error) = &result {
            self.refusal = format!(" ({error})");
        }
        let mut pair = (added, Answer::from(result));
        if pair.1 == *added
            && let Some(rebuilt) = rebuilt
        {
            pair = (rebuilt, answer(&mut *self.reader, Request::Rebuild(id)));
        }
        if *pair.0 == pair.1 {
            return Ok(());
        }
        let detail = format!(
            "the case itself is wrong about {}: the reference {}{}",
            quoted(id),
            pair.1.describe(),
            self.refusal
        );
        Err(self.failure(Invariant::Protocol, "script", detail))
    }

    fn hold(&mut self, id: &str, rebuilt: Answer, record: Bytes, input: Option<Input>) {
        let starts_file = std::mem::take(&mut self.is_restarted);
        self.places.insert(id.into(), self.model.len());
        self.model.push(Held { id: id.into(), rebuilt, record, input, starts_file });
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
        let answer = self.subject.ask(request).map_err(|breakdown| {
            let (invariant, how) = breakdown.explain();
            let what = match request {
                Request::Open => "opening a session".into(),
                Request::Cut(input) => format!("cutting {}", quoted(&input.id)),
                Request::Add(_) => "adding a record".into(),
                Request::Rebuild(id) => format!("rebuilding {}", quoted(id)),
            };
            let verb = what.split(' ').next().unwrap_or_default();
            self.failure(invariant, &format!("{verb} {how}"), format!("{what}: {how}"))
        })?;
        match &answer {
            Answer::Record(record) => record.hash(&mut self.trace),
            other => other.describe().hash(&mut self.trace),
        }
        Ok(answer)
    }

    fn same(&self, invariant: Invariant, what: &str, expected: &Answer, got: &Answer) -> Verdict {
        if expected == got {
            return Ok(());
        }
        let cause = format!("it {}, where the reference {}", got.describe(), expected.describe());
        let detail = match (expected, got) {
            (Answer::Record(expected), Answer::Record(got))
            | (Answer::Body(expected), Answer::Body(got)) => first_difference(expected, got),
            _ => format!("{cause}{}", self.refusal),
        };
        Err(self.failure(invariant, &cause, format!("{what}: {detail}")))
    }

    fn failure(&self, invariant: Invariant, cause: &str, detail: String) -> Failure {
        let cause = cause.replace(|c: char| c.is_ascii_digit(), "") + &self.refusal;
        Failure { invariant, step: self.step, detail, field: None, cause }
    }
}
