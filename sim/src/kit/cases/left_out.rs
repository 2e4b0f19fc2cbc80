//! The rules for records that lack some of their bytes.

use bodycut_reference::provider_body::Chain;

use super::record::{Record, data, digest, lit, part, piece};
use super::{conversation, exact, request};
use crate::kit::{Answer, Case, Fault, Request, Rule, Step, Subject};

const GONE: &str = r#"{"gone":1}"#;
const KEPT: &str = r#"{"kept":2}"#;
const UNAVAILABLE: &str = "unavailable";
const STATES: [&str; 2] = ["too_large", "removed"];

fn left_out(state: &str, piece: &str) -> String {
    let (len, digest) = (piece.len(), digest(piece));
    format!(r#"{{"k":"data","state":"{state}","bytes":{len},"sha256":"{digest}"}}"#)
}

fn lacking(id: &str, state: &str) -> Record {
    let parts = [&*data(KEPT), &left_out(state, GONE)];
    Record::new(id, format!("{KEPT}{GONE}"), 0, &parts, &[&part(0), &part(1)])
}

fn naming(id: &str, bytes: &str) -> Record {
    Record::new(id, bytes, 0, &[], &[&piece(bytes)])
}

/// A skeleton of a body that was one literal.
fn skeleton(id: &str, body: &str) -> Record {
    Record::new(id, body, 0, &[], &[]).removed()
}

/// Whether `subject` takes each form of left-out bytes for damage, as a reader older than them does.
pub fn predates_left_out(subject: &mut dyn Subject) -> bool {
    let damaged = Ok(Answer::Refused("damaged".into()));
    let records = STATES.map(|state| lacking("a", state)).into_iter().chain([skeleton("a", "x")]);
    records.into_iter().all(|record| {
        subject.ask(Request::Open) == Ok(Answer::Done)
            && subject.ask(Request::Add(&record.line.into())) == Ok(Answer::Done)
            && subject.ask(Request::Rebuild("a")) == damaged
            && subject.ask(Request::Add(&naming("b", GONE).line.into())) == damaged
    })
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for state in STATES {
        cases.extend(parts(state));
    }
    cases.extend(skeletons());
    cases
}

fn parts(state: &str) -> Vec<Case> {
    let holder = lacking("holder", state);
    let whole = left_out(state, "5").replace(r#""data""#, r#""unknown""#);
    let reading = vec![
        holder.added_but(UNAVAILABLE),
        naming("names it", GONE).added_but(UNAVAILABLE),
        naming("names its neighbour", KEPT).added(),
        Record::new("copies", "{", 1, &[], &[&holder.copy(1)]).added_but(UNAVAILABLE),
        Record::new("does not need it", "x", 0, &[&left_out(state, "4")], &[&lit("x")]).added(),
        Record::new("whole", "5", 0, &[&whole], &[&part(0)]).added_but(UNAVAILABLE),
    ];
    let not_a_piece = vec![
        Record::new("whole", "5", 0, &[&whole], &[&part(0)]).added_but(UNAVAILABLE),
        naming("names it", "5").refused("damaged"),
    ];
    let first_holder = vec![
        holder.added_but(UNAVAILABLE),
        Record::new("has it", GONE, 0, &[&data(GONE)], &[&part(0)]).added(),
        naming("still gone", GONE).added_but(UNAVAILABLE),
        Record::new("lacks the other", "", 0, &[&left_out(state, KEPT)], &[]).added(),
        naming("still kept", KEPT).added(),
    ];
    let repeats = vec![
        holder.added_but(UNAVAILABLE),
        holder.repeated(),
        request("holder", format!("{KEPT}{GONE}")),
        request("holder", KEPT),
        Record::text("whole", &format!("{KEPT}{GONE}")).added(),
        lacking("whole", state).repeated(),
    ];
    let tools = format!(r#"{{"tools":[{GONE},{KEPT},{GONE}]}}"#);
    let written_again = vec![
        holder.added_but(UNAVAILABLE),
        request("first", &*tools),
        request("second", &*tools),
        Step::Fault(Fault::Restart),
        request("third", &*tools),
    ];
    vec![
        Case::new(Rule::LeftOutPart, state, reading),
        exact(Rule::LeftOutPart, &format!("{state}-whole-body"), not_a_piece),
        Case::new(Rule::FirstHolder, state, first_holder),
        Case::new(Rule::UnavailableRepeat, state, repeats),
        Case::new(Rule::UnavailablePiece, state, written_again),
    ]
}

fn skeletons() -> Vec<Case> {
    let chain = String::from_utf8_lossy(Chain::of(b"1").digits()).into_owned();
    let gone = skeleton("gone", &conversation('a', "1")).in_chain(&chain);
    let reading = vec![
        Record::text("old tip", &conversation('a', "1")).in_chain(&chain).added(),
        gone.added_but(UNAVAILABLE),
        // The skeleton has taken the old tip's place, so there is nothing to copy from.
        request("after", conversation('a', "1,2")),
        Record::new("copies", "{", 1, &[], &[&gone.copy(1)]).added_but(UNAVAILABLE),
        skeleton("empty", "").added_but(UNAVAILABLE),
        skeleton("no segments", "x").with(r#","segments":[]"#, "").added_but(UNAVAILABLE),
        Record::text("kept", KEPT).added(),
        skeleton("kept", KEPT).repeated(),
        gone.repeated(),
    ];
    let checked = vec![
        Record::new("a", "x", 1, &[], &[]).removed().refused("damaged"),
        naming("a", GONE).removed().refused("damaged"),
        skeleton("a", "x").added_but(UNAVAILABLE),
        skeleton("a", "y").refused("conflict"),
    ];
    vec![Case::new(Rule::Skeleton, "a-tip", reading), exact(Rule::Skeleton, "checked", checked)]
}
