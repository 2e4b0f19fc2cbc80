//! The rules of cutting, where the golden vectors leave room for a mistake.

use bodycut_reference::{Keys, Labels};

use super::record::Record;
use super::{conversation, cut, front, long_string, nested, request, requests};
use crate::kit::{Case, Fault, Input, Rule, Step};

const RESTART: Step = Step::Fault(Fault::Restart);

pub fn cases() -> Vec<Case> {
    [refusals(), pieces(), chains(), copies(), segments(), whole_bodies(), labels()].concat()
}

fn refusals() -> Vec<Case> {
    let body = conversation('a', "1");
    let other = format!(r#"{}"],"tools":[7],"messages":[1]}}"#, front('b', 4500));
    let mut relabelled = Input::new("a", "response", body.clone());
    relabelled.labels.src = "elsewhere".into();
    relabelled.labels.keys.model = "another".into();
    let repeats = vec![
        request("a", &*body),
        request("b", conversation('b', "1")),
        Step::Cut(relabelled, None),
        // A repeat that set a tip would be copied from here.
        request("c", conversation('a', "1,2")),
        request("empty", ""),
        RESTART,
        request("a", &*body),
        request("empty", ""),
    ];
    // The last body would lean on the pieces or the tip of a refused one that left a trace.
    let refused = |id| vec![request("a", &*body), request(id, &*other), request("c", &*other)];
    let mut conflicts = refused("a");
    conflicts.extend([RESTART, request("a", &*other), request("a", ""), request("a", &*body)]);
    vec![
        Case::new(Rule::Repeat, "other-labels", repeats),
        Case::new(Rule::Conflict, "leaves-no-trace", conflicts),
        Case::new(Rule::EmptyId, "leaves-no-trace", refused("")),
    ]
}

fn pieces() -> Vec<Case> {
    let long = long_string('p');
    let keys = [
        r#"{"tool\u0073":[1],"m\u0065ssages":[2]}"#,
        r#"{"Tools":[1],"MESSAGES":[2],"tools ":[3],"toolsx":[4]}"#,
        r#"{"a":{"tools":[1],"messages":[2]},"b":[{"tools":[3]}]}"#,
        r#"{"tools":[5],"a":"tools","b":[6],"tools":[7]}"#,
    ];
    let tools = [
        format!(r#"{{"tools":[{{"description":{long}}},{long},[{long}]]}}"#),
        format!(r#"{{"tools":{{"a":[1],"b":{}}},"c":[2]}}"#, long_string('q')),
        format!(r#"{{"tools":[],"a":{}}}"#, long_string('r')),
        "{\"tools\":[ 1 ,\t-2.5e3\r\n,true\n, \"],\" ]}".into(),
    ];
    // 1,024 bytes as written, though fewer as characters or once decoded, and one byte less.
    let strings = ["é", "\\n", "😀", "\\u0041"].into_iter().flat_map(|unit| {
        [1021, 1022].map(|len| {
            let text = unit.repeat(len / unit.len()) + &"a".repeat(len % unit.len());
            format!(r#"{{"a":["{text}"],"{text}" :1,"n":{}}}"#, "1".repeat(1100))
        })
    });
    let first_messages = [
        r#"{"messages":[1,2],"messages":[3,4]}"#,
        r#"{"messages":[1],"messages":[]}"#,
        r#"{"messages":[5],"messages":{"a":[6]},"messages":"x","b":[7]}"#,
        "{\"messages\":[\n [ 1 , 2 ] \t,3]}",
        r#"{"messages":[ null ]}"#,
    ];
    vec![
        requests(Rule::TopLevelKeys, "near-misses", keys),
        requests(Rule::ToolPieces, "long-strings-inside", tools),
        requests(Rule::StringPieces, "counted-as-written", strings),
        requests(Rule::FirstMessage, "which-one", first_messages),
    ]
}

fn chains() -> Vec<Case> {
    let first = |rule, name, messages: &[&str]| {
        let bodies = messages.iter().map(|message| format!(r#"{{"messages":[{message}]}}"#));
        requests(rule, name, bodies)
    };
    let roles = ["response", "Request", "request ", "", "request"].into_iter().enumerate();
    let roles = roles.map(|(id, role)| cut(id, role, conversation('a', "1")));
    let huge = format!(r#"{{"b": 1{}}}"#, "0".repeat(309));
    vec![
        Case::new(Rule::ChainRole, "other-roles", roles.collect()),
        first(
            Rule::ChainRaw,
            "overflows",
            &[
                r#"{"b": 1e999,"b":1}"#,
                r#"{"content":[{"cache_control": -1e999}]}"#,
                r#"{"b": 1.7976931348623158e308}"#,
                r#"{"b": 1.7976931348623159e308}"#,
                r#"{"b": "1e999","a":1e-999}"#,
                &huge,
                r#"[{"b": 1.0,"a":"<"}]"#,
            ],
        ),
        first(
            Rule::ChainDecode,
            "equal-keys",
            &[
                r#"{"a":{"x":1},"\u0061":{"y":2}}"#,
                r#"{"\ud800":1,"\udfff":2,"\ufffd":3}"#,
                r#"{"a":"\ud83d\ud83d\ude00\ude00\ud83d\u0041\ud83d\\u0041"}"#,
                r#"{"c\u006fntent":[{"t\u0079pe":"t\u0065xt","text":"a","cache\u005fcontrol":1}]}"#,
            ],
        ),
        first(
            Rule::ChainCacheMarker,
            "only-in-blocks",
            &[
                r#"{"content":[{"cache_control":1,"a":1},2,{"cache_control":null}]}"#,
                r#"{"cache_control":1,"content":[{"a":{"cache_control":1}},[{"cache_control":1}]]}"#,
                r#"{"content":{"cache_control":1}}"#,
                r#"{"a":{"content":[{"cache_control":1}]},"parts":[{"cache_control":1}]}"#,
            ],
        ),
        first(
            Rule::ChainTextBlock,
            "array-of-length-1",
            &[
                r#"{"content":[{"type":"text","text":"a"},1]}"#,
                r#"{"content":[null,{"type":"text","text":"a"}]}"#,
                r#"{"content":[{"type":"text","text":"a","b":1}]}"#,
                r#"{"content":[{"type":"text","other":"a"}]}"#,
                r#"{"content":[{"type":"text","cache_control":1}]}"#,
                r#"{"content":[{"type":"image","text":"a"}]}"#,
                r#"{"content":[{"type":"text","text":[{"type":"text","text":"a","cache_control":1}]}]}"#,
                r#"{"content":[{"type":"text","text":0,"cache_control":1}]}"#,
            ],
        ),
        first(
            Rule::ChainEncode,
            "sorted-by-decoded-utf8",
            &[
                r#"{"😀":1,"\uffff":2,"<":3,"=":4,"a":5,"a\u0000":6,"a!":7,"B":8,"":9,"10":0,"9":0}"#,
            ],
        ),
        first(
            Rule::ChainNumbers,
            "edges",
            &[
                r#"{"a":[-0,-0.0,-1e-999,0e5,1.0,1E2,1e20,1e21,0.000001,0.0000001,1e-5,1e16]}"#,
                r#"{"a":[9007199254740993,123456789012345678901,4294967296,5e-324,1e23,0.1e1]}"#,
            ],
        ),
    ]
}

fn copies() -> Vec<Case> {
    let others = |from: usize, count: usize| {
        (from..from + count).map(|number| format!(r#"{{"messages":[{number}]}}"#))
    };
    let mut tips = vec![conversation('a', "0")];
    for (round, count) in [63, 63, 64].into_iter().enumerate() {
        tips.extend(others(100 * (round + 1), count));
        tips.push(conversation('a', &format!("0,{round}")));
    }
    // The tip that shares the front is the ninth candidate, and then the tenth.
    let mut candidates = Vec::new();
    for (letter, own_tips, count) in [('a', 0, 8), ('b', 0, 9), ('c', 1, 7), ('d', 1, 8)] {
        let number = letter as usize * 100;
        candidates.extend(others(number, own_tips));
        candidates.push(conversation(letter, &format!("\"{letter}\"")));
        candidates.extend(others(number + 1, count));
        candidates.push(conversation(letter, &number.to_string()));
    }
    let thresholds =
        [('a', 4095), ('b', 4096), ('c', 4097)].into_iter().flat_map(|(letter, len)| {
            ["0", "1"].map(|end| format!(r#"{}{end}"],"messages":[1]}}"#, front(letter, len)))
        });
    // Each body is a front of the one before or after it, but for the whitespace at its end.
    let body = conversation('a', "1");
    let ends = ["", "  ", " ", ""].map(|end| format!("{body}{end}"));
    // All share as much, so the newest tip wins, and only a new record makes a tip the newest.
    let tied = |id: usize| request(id, conversation('a', &id.to_string()));
    let mut order = vec![tied(1), tied(2), tied(1), tied(3), request(1, "{}"), tied(4)];
    order.extend([request("from 1", conversation('a', "1,0")), tied(5), tied(6)]);
    // The own tip matches to its end, and a later candidate still goes further.
    let spaced = format!("{body} ");
    let further = vec![
        Record::text("longer", &spaced).in_chain("another").added(),
        request("own", &*body),
        request("next", spaced),
    ];
    vec![
        Case::new(Rule::Tips, "what-makes-one-newest", order),
        Case::new(Rule::LongestFront, "past-a-whole-tip", further),
        requests(Rule::Tips, "the-65th", tips),
        requests(Rule::Candidates, "the-ninth", candidates),
        requests(Rule::ShortestCopy, "either-side", thresholds),
        requests(Rule::LongestFront, "all-of-a-body", ends),
    ]
}

fn segments() -> Vec<Case> {
    let [p, q] = ['p', 'q'].map(long_string);
    let known = vec![
        cut(0, "response", format!(r#"{{"a":{p}}}"#)),
        request(1, format!(r#"{{"tools":[{p},{q},{p}]}}"#)),
        request(2, format!(r#"{{"a":{q},"tools":[{}]}}"#, q.replacen('q', "\\u0071", 1))),
        RESTART,
        request(3, format!(r#"{{"a":[{q},{p}]}}"#)),
    ];
    // A tool with a space is written whole, so its neighbour is not known when a copy covers it.
    let spaced = format!(r#"{{"tools":[[ ],7],"a":{p},{}"#, &conversation('a', "1")[1..]);
    let covered = [
        spaced.clone(),
        spaced.replace("[1]}", "[1,2]}"),
        spaced.replace("[1]}", &format!("[1,2,{p}]}}")),
        r#"{"tools":[7]}"#.into(),
    ];
    let new_parts = [r#"{"tools":[1,2,1,3,2]}"#, r#"{"tools":[2,4,1,5,4]}"#];
    let none_between = [&p, &q].map(|piece| conversation('a', &format!("1,{piece}")));
    vec![
        requests(Rule::Literals, "none-after-a-copy", none_between),
        Case::new(Rule::KnownPiece, "from-any-place", known),
        requests(Rule::NewPart, "among-known-pieces", new_parts),
        requests(Rule::CoveredPieces, "stay-unknown", covered),
    ]
}

fn whole_bodies() -> Vec<Case> {
    let long = long_string('p');
    let spaced =
        |tool: &str| format!(r#"{}"],"messages":[1],"tools":[{tool}]}}"#, front('a', 4500));
    let whole = vec![
        request(0, spaced("1")),
        request(1, spaced("2,[ ]")),
        request(2, spaced("2,3")),
        request(3, r#"{"tools":[2]}"#),
        request(4, &*long),
        request(5, format!(r#"{{"a":{long}}}"#)),
        request(6, ""),
        request(7, spaced("4,[  ]")),
        RESTART,
        request(8, spaced("4,5")),
    ];
    let spaces = [
        "{\"tools\":[[ 1\t],[\r\n],[ 1\t]]}".to_owned(),
        r#"{"tools":[["a b","\" ","\\"]]}"#.into(),
        r#"{"tools":[["\\", " "]]}"#.into(),
        format!(r#"{{"tools":[[{}]]}}"#, " ".repeat(66_000)),
    ];
    let tools = |tools: &[&str]| format!(r#"{{"tools":[{}]}}"#, tools.join(","));
    let [kept, deep, deep_and_spaced] =
        [(253, "1"), (254, "1"), (254, " ")].map(|(depth, inside)| nested(depth, inside));
    let deep_request = format!(r#"{}"],"messages":[1],"tools":[{deep}]}}"#, front('a', 4500));
    let deep_parts = vec![
        request(0, tools(&[&kept, &format!("\"{}\"", "[".repeat(300))])),
        request(1, &*deep_request),
        request(1, &*deep_request),
        request(2, deep_request.replace("[1],", "[1,2],")),
        request(3, tools(&[&deep_and_spaced, "5", &deep_and_spaced])),
        request(4, tools(&[&nested(300, "  "), "[ ]"])),
        RESTART,
        request(5, tools(&[&deep, "5"])),
    ];
    let brackets = format!("\"\\\"{}\"", "[{".repeat(10_001));
    let in_strings = [format!(r#"{{"a":{brackets}}}"#), tools(&[&format!("[{brackets}]")])];
    let numbers = ["01", "-", "1.", ".5", "1e", "+1", "NaN", "Infinity", "-Infinity", "0x1", "１"];
    let spaces_of_others = ["\u{b}1", "\u{c}1", "\u{a0}1", "1\0"];
    let not_json =
        numbers.iter().chain(&spaces_of_others).map(|value| format!("{{\"a\":{value}}}"));
    vec![
        Case::new(Rule::WholeRecord, "a-tip-but-no-pieces", whole),
        requests(Rule::WholeSpacedPart, "counted-for-each-use", spaces),
        requests(Rule::WholeNotJson, "what-other-parsers-take", not_json),
        requests(Rule::WholeDeepPart, "brackets-in-strings", in_strings),
        Case::new(Rule::DeepPart, "either-side-of-253", deep_parts),
    ]
}

fn labels() -> Vec<Case> {
    let labelled = |id: &str, role: &str, text: &dyn Fn(&str) -> String, body: &str| {
        let [model, session, run, call, request, previous_request] =
            ["m", "s", "r", "c", "q", "p"].map(text);
        let keys = Keys { model, session, run, call, request, previous_request };
        let labels = Labels { role: role.into(), src: text("src"), keys };
        Step::Cut(Input { id: id.into(), labels, bytes: body.to_owned().into() }, None)
    };
    let mut members = Vec::new();
    for role in ["request", "response", "other"] {
        members.push(labelled(role, role, &str::to_owned, "{}"));
        members.push(labelled(&format!("whole {role}"), role, &str::to_owned, "x"));
    }
    let long = |text: &str| text.repeat(66_000);
    let long_labels = vec![
        labelled(&long("i"), "request", &long, &conversation('a', "1")),
        request(long("i") + "2", conversation('a', "1,2")),
        cut(3, &long("r"), "{}"),
        // The reason for writing this whole has the id in it.
        request(long("<é\n"), r#"{"tools":[[ ]]}"#),
    ];
    vec![
        Case::new(Rule::LineMembers, "each-role", members),
        Case::new(Rule::Lengths, "ids-and-labels", long_labels),
    ]
}
