//! The checks of the `sd/1` reader and of the record reader, one at a time.

use bodycut_reference::provider_body::{Ledger, Profile, Reference, check_summary};
use bodycut_reference::{
    Added, Body, Bytes, Cutter, Digest, Error, Keys, Labels, MAX_BODY, Outcome, sd,
};

const GOLDEN: &str = include_str!("../../corpus/golden/8K-none.sd");

fn parse(text: &str) -> Result<sd::File, Error> {
    sd::File::parse("f.sd", Bytes::copy_from_slice(text.as_bytes()))
}

fn write(header: &sd::Header, records: &[Bytes]) -> String {
    let mut writer = sd::Writer::new(Vec::new(), header).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    String::from_utf8(writer.finish().unwrap()).unwrap()
}

fn with_header(header: &str) -> String {
    let front = format!("{header}\n");
    format!(r#"{front}{{"t":"end","digest":"{}"}}"#, Digest::of(front.as_bytes()))
}

#[test]
fn the_originals_file_is_read_and_written_back_to_the_byte() {
    let file = parse(GOLDEN).unwrap();
    assert!(file.header.holds_bodies());
    assert_eq!(write(&file.header, &file.records), GOLDEN);
}

#[test]
fn optional_header_members_survive() {
    let mut header = sd::Header::new("a\"b", "2027-01-01T00:00:00Z");
    (header.stream, header.batch, header.kind) = ("s".into(), "b".into(), "transcript".into());
    assert_eq!(parse(&write(&header, &[])).unwrap().header, header);
    assert!(!header.holds_bodies());
}

#[test]
fn the_end_of_a_file_is_checked_but_not_what_follows_it() {
    assert!(parse(GOLDEN.trim_end()).is_ok());
    assert!(parse(&format!("{GOLDEN}\0junk")).is_ok());
    for (spoiled, cause) in [
        (GOLDEN[..GOLDEN.len() - 200].to_owned(), "cut short"),
        (GOLDEN[..GOLDEN.len() - 10].to_owned(), "closing line is unreadable"),
        (GOLDEN.replacen("latency", "latencY", 1), "digest"),
        (GOLDEN.replace(r#""records":5"#, r#""records":4"#), "miscounts"),
        (String::new(), "header"),
    ] {
        let message = parse(&spoiled).unwrap_err().to_string();
        assert!(message.starts_with("f.sd is damaged") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_header_needs_each_of_its_members() {
    let header = r#"{"removed":{"at":1},"h":1,"schema":"sd/1","kind":"k","dialect":"d","src":".","session":"s","at":null}"#;
    assert!(parse(&with_header(header)).is_ok());
    for (good, bad) in [
        (r#""h":1"#, r#""h":2"#),
        ("sd/1", "sd/2"),
        (r#""k""#, "null"),
        (r#""d""#, "null"),
        (r#"".""#, r#""""#),
        (r#""s""#, "5"),
    ] {
        assert!(parse(&with_header(&header.replace(good, bad))).is_err(), "{bad}");
    }
}

#[test]
fn a_sessions_files_are_read_in_seq_order() {
    let whole = parse(GOLDEN).unwrap();
    let part = |seq, records: &[Bytes]| {
        let mut header = whole.header.clone();
        header.seq = seq;
        parse(&write(&header, records)).unwrap()
    };
    let mut reader = Reference::default();
    sd::load(&mut [part(10, &whole.records[2..]), part(9, &whole.records[..2])], &mut reader)
        .unwrap();
    assert!(reader.rebuilt("r4:request").is_ok());

    let orphaned = sd::load(&mut [part(10, &whole.records[2..])], &mut Reference::default())
        .unwrap_err()
        .to_string();
    assert!(
        orphaned.starts_with("f.sd, line 2 ") && orphaned.contains("no earlier record"),
        "{orphaned}"
    );
}

fn record(id: &str, body: &str, depth: u32, parts: &str, segments: &str) -> String {
    let (digest, len) = (Digest::of(body.as_bytes()), body.len());
    format!(
        r#"{{"id":"{id}","parts":[{parts}{{"k":"data","data":{{"schema":"provider_body/1","sha256":"{digest}","bytes":{len},"depth":{depth},"segments":[{segments}]}}}}]}}"#
    )
}

fn copy(from: &str, body: &str, len: usize) -> String {
    format!(
        r#"{{"copy":{{"from":"{from}","sha256":"{}","len":{len}}}}}"#,
        Digest::of(body.as_bytes())
    )
}

fn session_with_abc() -> Reference {
    let mut session = Reference::default();
    session.add(record("a", "abc", 0, "", r#"{"lit":"abc"}"#).into()).unwrap();
    session
}

#[test]
fn each_record_check_refuses() {
    let good = record("b", "abc", 1, "", &copy("a", "abc", 3));
    assert_eq!(session_with_abc().add(good.clone().into()), Ok(Added::New));
    let nested = |depth| {
        good.replacen('{', &format!(r#"{{"x":{}{},"#, "[".repeat(depth), "]".repeat(depth)), 1)
    };
    assert_eq!(session_with_abc().add(nested(9_999).into()), Ok(Added::New));
    let claiming = |len: usize| good.replace(r#""bytes":3"#, &format!(r#""bytes":{len}"#));
    assert_eq!(session_with_abc().add(claiming(MAX_BODY).into()), Ok(Added::New));
    for bad in [
        nested(10_000),
        claiming(MAX_BODY + 1),
        good.replace(r#""id":"b""#, r#""id":"""#),
        good.replace(r#""id":"b""#, r#""id":"b","model":5"#),
        good.replace(r#""k":"data""#, r#""k":"text""#),
        good.replace("provider_body/1", "provider_body/2"),
        good.replace(r#""depth":1"#, r#""depth":2"#),
        good.replace(r#"{"copy""#, r#"{"lit":"x","copy""#),
        record("b", "abc", 1, "", &copy("a", "abc", 4)),
        record("b", "abc", 1, "", &copy("a", "abd", 3)),
        record("b", "abc", 1, "", &copy("z", "abc", 3)),
        record("b", "abc", 1, "", r#"{"lit":"abc"}"#),
        record("b", "abc", 0, "", r#"{"part":0}"#),
        record("b", "abc", 0, "", &format!(r#"{{"piece":"{}"}}"#, Digest::of(b"abc"))),
        // A repeat must itself rebuild.
        record("a", "abc", 0, "", r#"{"lit":"abd"}"#),
    ] {
        let mut session = session_with_abc();
        assert_eq!(
            session.add(bad.clone().into()).map_err(|error| error.kind()),
            Err("damaged"),
            "{bad}"
        );
        assert_eq!(session.rebuilt("b"), Err(Error::NotFound { id: "b".into() }));
    }
    let conflict = session_with_abc().add(record("a", "x", 0, "", r#"{"lit":"x"}"#).into());
    assert_eq!(conflict, Err(Error::Conflict { id: "a".into() }));
}

#[test]
fn unavailable_is_not_damaged() {
    let left_out =
        format!(r#"{{"k":"data","state":"too_large","sha256":"{}"}},"#, Digest::of(b"1"));
    for (parts, kind) in [
        (&*left_out, "unavailable"),
        (r#"{"k":"data"},"#, "damaged"),
        (r#"{"k":"data","data":12},"#, "damaged"),
        (r#"{"k":"unknown","data":"1","encoding":"hex"},"#, "damaged"),
    ] {
        let mut session = session_with_abc();
        session.add(record("b", "1", 0, parts, r#"{"part":0}"#).into()).unwrap();
        assert_eq!(session.rebuilt("b").unwrap_err().kind(), kind, "{parts}");
        assert_eq!(session.rebuilt("a").unwrap(), b"abc");

        let body = br#"{"tools":[1]}"#;
        session.cut(&Body::request("c", body)).unwrap();
        assert_eq!(session.rebuilt("c").unwrap(), body, "a new body never leans on missing bytes");
    }
}

#[test]
fn a_tower_of_copies_costs_no_more_than_its_output() {
    for copied in [0, 1] {
        let mut session = session_with_abc();
        for depth in 1..=32 {
            let base = if depth == 1 { "a".into() } else { (depth - 1).to_string() };
            let segments = vec![copy(&base, "abc", copied); 100].join(",") + r#",{"lit":"abc"}"#;
            session.add(record(&depth.to_string(), "abc", depth, "", &segments).into()).unwrap();
        }
        let too_deep = record("33", "abc", 33, "", &copy("32", "abc", 3));
        assert!(session.add(too_deep.into()).is_err());
        let cost =
            allocation_counter::measure(|| assert_eq!(session.rebuilt("32").is_ok(), copied == 0));
        assert!(cost.bytes_max < 1000, "{cost:?}");
    }
}

#[test]
fn labels_come_back_from_a_record() {
    let [model, session, run, call, request, previous_request] =
        ["m", "s", "r", "c", "q", "p"].map(String::from);
    let keys = Keys { model, session, run, call, request, previous_request };
    let labels = Labels { keys, ..Labels::new("request", "src") };
    let Ok(Outcome::Landed(line)) =
        Reference::default().cut(&Body { id: "a", labels: &labels, bytes: b"{}" })
    else {
        panic!()
    };
    let run_on_record_only = String::from_utf8(line.to_vec())
        .unwrap()
        .replace(r#""session":"s","run":"r""#, r#""session":"s""#);
    for line in [line, run_on_record_only.into()] {
        let mut ledger = Ledger::default();
        let checked = ledger.check(line, &|_| unreachable!("it copies nothing"));
        ledger.add(checked.unwrap().unwrap());
        assert_eq!(ledger.entries()[0].labels(), labels);
    }
}

#[test]
fn the_size_limit_is_256_mib() {
    let zeros = vec![0; (256 << 20) + 1];
    assert_eq!(Body::request("a", &zeros[1..]).admit(), Ok(()));
    assert_eq!(
        Reference::default().cut(&Body::request("a", &zeros)),
        Err(Error::TooLarge { id: "a".into() })
    );
}

#[test]
fn a_records_own_members_are_held_to_its_manifest() {
    let line = String::from_utf8(parse(GOLDEN).unwrap().records[0].to_vec()).unwrap();
    assert_eq!(check_summary(line.as_bytes()), Ok(()));
    for (old, new, cause) in
        [(r#""sha":""#, r#""sha":"0"#, "own sha"), (r#""bytes":"#, r#""bytes":1"#, "own bytes")]
    {
        let spoiled = line.replacen(old, new, 1);
        let (id, why) = check_summary(spoiled.as_bytes()).unwrap_err();
        assert!(id == "r0:request" && why.contains(cause), "{why}");
        assert_eq!(check_summary(spoiled.replace("available", "removed").as_bytes()), Ok(()));
    }
}

#[test]
fn each_profile_writes_its_own_members() {
    let keys = Keys { run: "r".into(), call: "c".into(), ..Keys::default() };
    let labels = Labels { keys, ..Labels::new("request", "") };
    let tools = |depth| format!(r#"{{"tools":[{}{}]}}"#, "[".repeat(depth), "]".repeat(depth));
    for (profile, calls, runs, whys, deep_part) in [
        (Profile::Early, 1, 2, 1, r#"{"k":"data","data":[[["#),
        (Profile::Matched, 2, 2, 1, r#"{"k":"data","data":[[["#),
        (Profile::Current, 2, 1, 0, r#"{"k":"data","state":"too_large","bytes":508,"sha256":""#),
        (Profile::Served, 2, 2, 1, r#"{"k":"unknown","text":"a part nests more than 253 deep""#),
    ] {
        let mut cutter = Reference::new(profile);
        let mut cut = |id, body: &str| {
            let outcome = cutter.cut(&Body { id, labels: &labels, bytes: body.as_bytes() });
            let Ok(Outcome::Landed(record)) = outcome else { panic!("{outcome:?}") };
            String::from_utf8(record.into()).unwrap()
        };
        let whole = cut("whole", "x");
        let counts = [r#""call":"#, r#""run":"#, r#""why":"#].map(|key| whole.matches(key).count());
        assert_eq!(counts, [calls, runs, whys], "{profile:?}");
        assert!(cut("kept", &tools(253)).contains(r#""data":[[["#), "{profile:?}");
        assert!(cut("deep", &tools(254)).contains(deep_part), "{profile:?}");
        let names_it = cut("again", &tools(254)).contains(r#"{"piece":"#);
        assert_eq!(names_it, profile != Profile::Served, "{profile:?}");
        for id in ["deep", "again"] {
            assert_eq!(cutter.rebuilt(id).is_ok(), profile != Profile::Current, "{profile:?}");
        }
    }
}
