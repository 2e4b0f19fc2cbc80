//! The rules of `add` and `rebuild`. Each record that must be refused is a legal one with a single
//! change, and the legal one follows it.

use bodycut_reference::MAX_BODY;
use bodycut_reference::provider_body::Chain;

use super::record::{Record, data, digest, lit, part, piece, spoil};
use super::{conversation, exact, nested, request};
use crate::kit::{Case, Rule, Step};

const KNOWN: &str = r#"{"known":1}"#;
const OWN: &str = r#"{"own":2}"#;
const BASE: &str = r#"base {"known":1}"#;
const DAMAGED: &str = "damaged";

pub fn cases() -> Vec<Case> {
    [spellings(), lines(), numbers(), references(), held_ids(), effects(), rebuilding()].concat()
}

fn base() -> Record {
    Record::new("base", BASE, 0, &[&data(KNOWN)], &[&lit("base "), &part(0)])
}

/// A record with a segment of each kind, which needs [`base`].
fn legal() -> Record {
    let segments = [&*base().copy(BASE.len()), &piece(KNOWN), &part(0), &lit(" end")];
    Record::new("new", format!("{BASE}{KNOWN}{OWN} end"), 1, &[&data(OWN)], &segments)
}

fn refusing(rule: Rule, name: &str, illegal: impl IntoIterator<Item = Record>) -> Case {
    let mut steps = vec![base().added()];
    steps.extend(illegal.into_iter().map(|record| record.refused(DAMAGED)));
    steps.push(legal().added());
    exact(rule, name, steps)
}

/// Each is [`legal`] in another spelling, so each gets an id of its own.
fn accepting(legal_lines: Vec<Record>) -> Vec<Step> {
    let mut steps = vec![base().added()];
    for (number, record) in legal_lines.into_iter().enumerate() {
        let Step::Add { record, reading, .. } = record.added() else { unreachable!() };
        let id = format!("new {number}");
        let record = String::from_utf8_lossy(&record).replace(r#""new""#, &format!("\"{id}\""));
        steps.push(Step::Add { id, record: record.into(), reading });
    }
    steps
}

/// Numbers that come to `number` when they are cut down to 8, 16, 32 or 64 bits.
fn wrapping_to(number: usize) -> [i128; 6] {
    [1 << 8, 1 << 16, 1 << 32, 1 << 64, -(1 << 32), -(1 << 16)].map(|off| off + number as i128)
}

fn spellings() -> Vec<Case> {
    let legal = legal();
    let decoys = r#""x":{"parts":[{"data":1}],"id":"x"},"y":"\"parts\":[{\"data\":","parts""#;
    let spellings = vec![
        legal.spelled(format!(" \t{}\r", legal.line)),
        legal.with(&format!(":{OWN},"), &format!(" :\t{OWN} ,")),
        legal.with(r#""parts""#, decoys),
        legal.with(r#""segments""#, r#""s\u0065gments""#).with(r#""lit""#, r#""l\u0069t""#),
        legal.with(&data(OWN), &format!(r#"{{"x":{{"data":0}},"d\u0061ta":{OWN},"k":"data"}}"#)),
        legal.with(r#"{"part":0}"#, r#"{"x":[{"lit":1e999}],"part":0}"#),
        legal.with(r#""len""#, r#""x":null,"len""#),
    ];
    let nulls = r#"{"lit":null,"part":0,"piece":null,"copy":null},{},{"lit":""}"#;
    let mut absent = accepting(vec![
        legal.with(r#"{"part":0}"#, nulls),
        legal.with(r#""role":"request","src":"s""#, r#""role":null,"chain":null"#),
        legal.with(&data(OWN), &format!(r#"{{"k":"data","data":{OWN},"state":null}}"#)),
    ]);
    let empty = |id| Record::new(id, "", 0, &[], &[]);
    let no_length = base().copy(0).replace(r#","len":0"#, "");
    absent.extend([
        empty("null")
            .with(r#"0,"depth":0,"segments":[]"#, r#"null,"depth":null,"segments":null"#)
            .added(),
        empty("absent").with(r#","bytes":0,"depth":0,"segments":[]"#, "").added(),
        Record::new("no len", "", 1, &[], &[&no_length]).added(),
        Record::new("piece null", "null", 0, &[&data("null")], &[&part(0)]).added(),
        Record::new("known null", "null", 0, &[], &[&piece("null")]).added(),
    ]);
    let own_members = &legal.line[..legal.line.find(r#""id""#).expect("it has an id")];
    let unchecked = vec![
        legal.with(own_members, r#"{"ord":7,"off":4294967296,"sha":"other","bytes":1,"#),
        legal.with(own_members, "{"),
        legal.with(&data(OWN), &data(OWN).replace(r#""bytes":9"#, r#""bytes":2"#)),
    ];
    vec![
        Case::new(Rule::AnySpelling, "decoys-and-escapes", accepting(spellings)),
        exact(Rule::AbsentMembers, "null-or-missing", absent),
        Case::new(Rule::UncheckedMembers, "wrong-values", accepting(unchecked)),
    ]
}

fn lines() -> Vec<Case> {
    let legal = legal();
    let line = &legal.line;
    let with_member = |value: &str| legal.with(r#""id""#, &format!(r#""x":{value},"id""#));
    let lines = [
        String::new(),
        line[..line.len() - 1].into(),
        format!("{line}x"),
        format!("{line}{line}"),
        format!("[{line}]"),
        format!("\u{feff}{line}"),
    ];
    let values = ["NaN", "[1,]", "01", "\"\t\"", r#""\x""#].map(with_member);
    let not_json = lines.map(|line| legal.spelled(line)).into_iter().chain(values);
    let nesting = vec![
        base().added(),
        with_member(&nested(10_000, "")).refused(DAMAGED),
        with_member(&nested(9_999, "")).added(),
    ];
    let segments = &line[line.find(r#""segments""#).expect("it has segments")..];
    let segments = &segments[..segments.find(r#"},"state""#).expect("its manifest ends")];
    let types = [
        legal.with(r#""id":"new""#, r#""id":5"#),
        legal.with(r#""depth":1"#, r#""depth":"1""#),
        legal.with(r#""depth":1"#, r#""depth":true"#),
        legal.with(r#""depth":1"#, r#""depth":1.0"#),
        legal.with_length("40.5"),
        legal.with_length("4e1"),
        legal.with(r#""part":0"#, r#""part":"0""#),
        legal.with(r#""part":0"#, r#""part":false"#),
        legal.with(r#""len":16"#, r#""len":15.5"#),
        legal.with(r#""lit":" end""#, r#""lit":5"#),
        legal.with(r#"{"lit":" end"}"#, r#"[" end"]"#),
        legal.with(segments, r#""segments":{"lit":"x"}"#).with(r#""depth":1"#, r#""depth":0"#),
    ];
    let ids = [r#""id":"","#, r#""id":null,"#, ""].map(|id| legal.with(r#""id":"new","#, id));
    let manifests = [
        legal.with(r#""k":"data""#, r#""k":"text""#),
        legal.with(r#""k":"data","#, ""),
        legal.with("provider_body/1", "provider_body/2"),
        legal.with("provider_body/1", "provider_body/10"),
        legal.with(r#""schema":"provider_body/1","#, ""),
        legal.with("]}", &format!(",{}]}}", data("1"))),
        legal.spelled(r#"{"id":"new","parts":[]}"#.into()),
        legal.spelled(r#"{"id":"new"}"#.into()),
    ];
    vec![
        refusing(Rule::AddJson, "not-one-object", not_json),
        exact(Rule::AddNesting, "either-side", nesting),
        refusing(Rule::AddTypes, "wrong-types", types),
        refusing(Rule::AddId, "empty-or-absent", ids),
        refusing(Rule::AddManifest, "not-a-manifest", manifests),
    ]
}

fn numbers() -> Vec<Case> {
    let legal = legal();
    let mut lengths = vec![-1, MAX_BODY as i128 + 1];
    lengths.extend(&wrapping_to(40)[2..]);
    let mut length =
        refusing(Rule::AddLength, "out-of-range", lengths.iter().map(|len| legal.with_length(len)));
    length.script.0.push(Record::text("most", "x").with_length(MAX_BODY).added_but(DAMAGED));

    let mut top = Record::text("0", "x");
    let mut tower = vec![top.added()];
    for depth in 1..=33 {
        top = Record::new(&depth.to_string(), "x", depth, &[], &[&top.copy(1)]);
        tower.push(if depth <= 32 { top.added() } else { top.refused(DAMAGED) });
    }
    let with_depth = |depth: i128| legal.with(r#""depth":1"#, &format!(r#""depth":{depth}"#));
    let indexes = [1, 2, -1, -2].into_iter().chain(wrapping_to(0));
    let copied = [BASE.len() as i128 + 1, -1].into_iter().chain(wrapping_to(BASE.len()));
    let copied = copied.map(|len| legal.with(r#""len":16"#, &format!(r#""len":{len}"#)));

    // Every copy must have the right depth, wherever it stands.
    let mut copy_depth = refusing(Rule::AddCopyDepth, "not-one-more", [0, 2].map(with_depth));
    for (depth, bases) in [(1, [base(), legal.clone()]), (2, [base(), legal.clone()])] {
        let [first, second] = bases.map(|base| base.copy(1));
        let mixed = Record::new("mixed", "bb", depth, &[], &[&first, &second]);
        copy_depth.script.0.push(mixed.refused(DAMAGED));
    }
    let no_copy = [1, 32].map(|depth| Record::new("new", "x", depth, &[], &[&lit("x")]));
    vec![
        length,
        exact(Rule::AddDepth, "a-tower-of-33", tower),
        refusing(Rule::AddDepth, "wrapping", wrapping_to(1).map(with_depth)),
        refusing(Rule::AddPart, "out-of-range", indexes.map(|at| legal.with(&part(0), &part(at)))),
        refusing(Rule::AddCopyLength, "out-of-range", copied),
        copy_depth,
        refusing(Rule::AddNoCopy, "depth-without-a-copy", no_copy),
    ]
}

fn references() -> Vec<Case> {
    let legal = legal();
    let near_misses = |digest: &str| [0, 31, 63].map(|at| legal.with(digest, &spoil(digest, at)));
    let mut pieces = Vec::from(near_misses(&digest(KNOWN)));
    pieces.extend([OWN, BASE].map(|other| legal.with(&piece(KNOWN), &piece(other))));
    let bases = ["later", "new", "", "Base"]
        .map(|id| legal.with(r#""from":"base""#, &format!(r#""from":"{id}""#)));
    let second_copy = base().copy(0).replace("base", "later") + "," + &part(0);
    let bases = bases.into_iter().chain([legal.with(&part(0), &second_copy)]);
    let no_digest = legal.with(&format!(r#""sha256":"{}","#, digest(BASE)), "");
    let digests = near_misses(&digest(BASE)).into_iter().chain([no_digest]);
    vec![
        refusing(Rule::AddPiece, "not-known", pieces),
        refusing(Rule::AddCopyBase, "not-earlier", bases),
        refusing(Rule::AddCopyDigest, "near-misses", digests),
    ]
}

fn held_ids() -> Vec<Case> {
    let held = Record::text("a", "abc");
    let mut conflicts = vec![held.added(), Record::text("a", "abd").refused("conflict")];
    conflicts.extend([0, 31, 63].map(|at| held.with_wrong_digit(at).refused("conflict")));
    let other_record = Record::new("a", "abc", 0, &[&data(OWN)], &[&lit("a"), &lit("bc")]);
    let repeats = vec![
        held.added(),
        held.repeated(),
        other_record.repeated(),
        Record::new("b", OWN, 0, &[], &[&piece(OWN)]).refused(DAMAGED),
        held.with(&lit("abc"), &lit("abd")).refused(DAMAGED),
        held.with(&lit("abc"), &part(0)).refused(DAMAGED),
        // The checks come before the id is looked at.
        Record::text("a", "abd").with(&lit("abd"), &part(0)).refused(DAMAGED),
    ];
    vec![
        Case::new(Rule::AddConflict, "other-digests", conflicts),
        exact(Rule::AddRepeat, "must-rebuild", repeats),
    ]
}

/// What a record does to the bodies that are cut after it.
fn effects() -> Vec<Case> {
    let chain = String::from_utf8_lossy(Chain::of(b"1").digits()).into_owned();
    let tip = |id, letter| Record::text(id, &conversation(letter, "1")).in_chain(&chain);
    let next = |id, letter| request(id, conversation(letter, "1,2"));
    let names_own = Record::new("names", OWN, 0, &[], &[&piece(OWN)]);

    let with_part = |id| tip(id, 'a').with(r#""parts":["#, &format!(r#""parts":[{},"#, data(OWN)));
    let refusals = vec![
        Record::text("held", "x").added(),
        with_part("refused").with("}]}", "}]}x").refused(DAMAGED),
        with_part("refused").with(r#""depth":0"#, r#""depth":1"#).refused(DAMAGED),
        with_part("held").refused("conflict"),
        names_own.refused(DAMAGED),
        next("refused", 'a'),
    ];
    let tips = vec![
        tip("a", 'a').added(),
        next("after a", 'a'),
        tip("b", 'b').with(r#""role":"request""#, r#""role":"response""#).added(),
        next("after b", 'b'),
        tip("c", 'c').with(&chain, "").added(),
        next("after c", 'c'),
        // The name is not derived again, so this tip outlives the next of the chain it seems to be in.
        tip("d", 'd').with(&chain, "any name").added(),
        next("another", 'e'),
        next("after d", 'd'),
        tip("a", 'a').repeated(),
        request("after the repeat", conversation('a', "1,3")),
    ];
    let spaced = r#"{ "a" : "\u0041" }"#;
    let others =
        [r#"{"k":"text","data":5}"#, r#"{"k":"unknown","data":"6"}"#, &data(spaced), &data("7")];
    let holder = Record::new("holder", "", 0, &others, &[]);
    let manifest = &holder.line[holder.line.find(r#"{"schema""#).expect("it has a manifest")..];
    let manifest = &manifest[..=manifest.find('}').expect("its manifest ends")];
    let naming = |bytes: &str| Record::new("names", bytes, 0, &[], &[&piece(bytes)]);
    let mut known = vec![holder.added()];
    known.extend(["5", "6", "\"6\"", manifest].map(|bytes| naming(bytes).refused(DAMAGED)));
    known.extend([naming(spaced).added(), request("cut", r#"{"tools":[5,6,7,{"a":"A"}]}"#)]);
    known.push(request("spaced", format!(r#"{{"tools":[{spaced}]}}"#)));

    // The damaged tip shares the longest front, and is the newest of nine.
    let mut skipped = vec![tip("tenth", 'a').with(&chain, "tenth").added()];
    for number in 0..8 {
        skipped.push(Record::text(&number.to_string(), "x").in_chain(&number.to_string()).added());
    }
    skipped.push(tip("damaged", 'a').with_wrong_digit(63).added_but(DAMAGED));
    skipped.push(next("after", 'a'));
    vec![
        exact(Rule::AddRefusal, "leaves-no-trace", refusals),
        Case::new(Rule::AddTips, "which-records", tips),
        exact(Rule::AddKnownPieces, "which-parts", known),
        Case::new(Rule::SkippedCandidates, "damaged-tip", skipped),
    ]
}

fn rebuilding() -> Vec<Case> {
    let (base, legal) = (base(), legal());
    let split = Record::text("split", "é");
    let many = vec![base.copy(1); 300].join(",");
    let segments = vec![
        base.added(),
        legal.added(),
        split.added(),
        Record::new("anywhere", b"<\xc3ba", 1, &[], &[&lit("<"), &split.copy(1), &base.copy(2)])
            .added(),
        Record::new("through", &BASE[..7], 2, &[], &[&legal.copy(7), &legal.copy(0)]).added(),
        Record::new("many", "b".repeat(300), 1, &[], &[&many]).added(),
        Record::new("raw", r#""\u0041""#, 0, &[&data(r#""\u0041""#)], &[&part(0)]).added(),
        Record::new("decoded", "😀/", 0, &[], &[r#"{"lit":"\ud83d\ude00\/"}"#]).added(),
    ];
    let whole = |id, body: &[u8], members: &str| {
        Record::new(id, body, 0, &[&format!(r#"{{"k":"unknown",{members}}}"#)], &[&part(0)])
    };
    let unknown_parts = vec![
        whole("text", b"<\n", r#""data":"\u003c\n""#).added(),
        whole("looks encoded", b"YQ==", r#""data":"YQ==","encoding":"""#).added(),
        whole("base64", b"\xff\xfe\xbe", r#""data":"\/\/6+","encoding":"base64""#).added(),
        whole("hex", b"a", r#""data":"61","encoding":"hex""#).added_but(DAMAGED),
        whole("as base64", b"a", r#""data":"YQ==","encoding":"other""#).added_but(DAMAGED),
        whole("as text", b"a", r#""data":"a","encoding":"other""#).added_but(DAMAGED),
        whole("not base64", b"a", r#""data":"Y!Q==","encoding":"base64""#).added_but(DAMAGED),
        whole("for URLs", b"\xff", r#""data":"_w==","encoding":"base64""#).added_but(DAMAGED),
        whole("no string", b"5", r#""data":5"#).added_but(DAMAGED),
    ];
    let text = |id| Record::text(id, "abc");
    let wrong = text("other bytes").with(&lit("abc"), &lit("abd"));
    let checks = vec![
        text("good").added(),
        wrong.added_but(DAMAGED),
        text("first digit").with_wrong_digit(0).added_but(DAMAGED),
        text("middle digit").with_wrong_digit(31).added_but(DAMAGED),
        text("last digit").with_wrong_digit(63).added_but(DAMAGED),
        text("claims less").with_length(2).added_but(DAMAGED),
        text("claims more").with_length(4).added_but(DAMAGED),
        text("has more").with(&lit("abc"), &lit("abcd")).added_but(DAMAGED),
        Record::new("copies damage", "abc", 1, &[], &[&wrong.copy(3)]).added_but(DAMAGED),
        text("later").added(),
    ];
    vec![
        Case::new(Rule::RebuildSegments, "each-kind", segments),
        exact(Rule::RebuildUnknownPart, "encodings", unknown_parts),
        Case::new(Rule::RebuildChecks, "length-and-digest", checks),
        Case::new(Rule::RebuildNotFound, "empty-session", Vec::new()),
    ]
}
