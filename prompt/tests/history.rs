//! The continuity check against the simulator's truth, and on cases made by hand.

use std::collections::HashMap;

use bodycut_prompt::history::{Bodies, History, Relation, Request, Step, Timing};
use bodycut_prompt::{Response, Text};
use bodycut_sim::{Call, Rng, Settings, Shape};
use serde_json::json;

/// Requests, each with its response if it has one.
struct Session(Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl Bodies for Session {
    fn request(&mut self, call: usize) -> Option<Request<'_>> {
        Some(Request { text: Text::whole(&self.0[call].0), context: None })
    }

    fn response(&mut self, call: usize) -> Option<Response> {
        self.0[call].1.clone().map(Response::new)
    }
}

fn of_log(calls: usize, session: &mut Session) -> Vec<Step> {
    let mut history = History::default();
    (0..calls).for_each(|_| _ = history.add(session, None));
    history.take_steps()
}

fn of_trace(timings: &[Timing], session: &mut Session) -> Vec<Step> {
    let mut history = History::default();
    timings.iter().for_each(|timing| _ = history.add(session, Some(*timing)));
    history.take_steps()
}

fn assert_truth(settings: &Settings, calls: &[Call], steps: &[Step]) -> usize {
    let (mut latest, mut checked) = (HashMap::new(), 0);
    for (index, (call, step)) in calls.iter().zip(steps).enumerate() {
        let truth = &call.truth;
        let previous = latest.insert((truth.conversation, truth.stream), index);
        // With nothing kept, a body cannot show which conversation it is from.
        if previous.is_some() && truth.kept == 0 {
            continue;
        }
        assert_eq!(
            (step.previous, step.relation.to_string()),
            (previous, truth.relation.to_string()),
            "call {index}: {truth:?}, {step:?}"
        );
        assert_eq!(
            step.stream,
            previous.map_or(index, |previous| steps[previous].stream),
            "call {index}"
        );
        // The Responses API has two items for a message that calls a tool.
        if previous.is_some() && settings.shape != Shape::Responses {
            assert_eq!(step.counts.kept, truth.kept + 1, "call {index}");
        }
        let summariser =
            (0..index).rfind(|&other| calls[other].truth.conversation == truth.conversation);
        let shows_writer = step.relation == Relation::Summarised && call.response.is_some();
        assert_eq!(step.summary_by, summariser.filter(|_| shows_writer), "call {index}");
        checked += 1;
    }
    checked
}

#[test]
fn it_agrees_with_the_simulator() {
    for seed in bodycut_sim::seeds(0..300) {
        let settings = Settings::random(&mut Rng::new(seed));
        let calls: Vec<_> = settings.calls().take(80).collect();
        let mut session =
            Session(calls.iter().map(|call| (call.body.clone(), call.response.clone())).collect());
        assert!(assert_truth(&settings, &calls, &of_log(calls.len(), &mut session)) > 0);

        // As a trace in which no run says whose call it is, beyond its conversation.
        let scopes: Vec<_> = calls.iter().map(|call| call.truth.conversation.to_string()).collect();
        let timings: Vec<_> = (0..)
            .zip(&scopes)
            .map(|(start, scope)| Timing { scope, trace: "", start, end: Some(start + 1) })
            .collect();
        if calls.iter().all(|call| call.truth.stream == 0 || call.truth.kept == 0) {
            assert_truth(&settings, &calls, &of_trace(&timings, &mut session));
        }
    }
}

/// Each prompt is messages separated by `|`, each starting with a letter for its role. An answer
/// may follow after `=>`.
fn session(prompts: &[&str]) -> Session {
    let message = |text: &str| {
        let role = ["system", "user", "assistant", "tool"]["suat".find(&text[..1]).unwrap()];
        json!({"role": role, "content": text[1..]})
    };
    let calls = prompts.iter().map(|call| {
        let (prompt, answer) =
            call.split_once("=>").map_or((*call, None), |(prompt, answer)| (prompt, Some(answer)));
        let response = answer.map(|answer| {
            json!({"choices": [{"message": {"role": "assistant", "content": answer}}]})
                .to_string()
                .into()
        });
        (
            json!({"messages": prompt.split('|').map(message).collect::<Vec<_>>()})
                .to_string()
                .into(),
            response,
        )
    });
    Session(calls.collect())
}

fn spell(steps: &[Step]) -> String {
    let word = |step: &Step| {
        let (previous, writer) = (
            step.previous.map(|call| format!("<{call}")),
            step.summary_by.map(|call| format!(" by {call}")),
        );
        format!("{}{}{}", step.relation, previous.unwrap_or_default(), writer.unwrap_or_default())
    };
    steps.iter().map(word).collect::<Vec<_>>().join(", ")
}

fn as_log(prompts: &[&str]) -> String {
    spell(&of_log(prompts.len(), &mut session(prompts)))
}

fn timed(prompts: &[&str], times: &[(i64, i64)]) -> String {
    let timings: Vec<_> = times
        .iter()
        .map(|&(start, end)| Timing { scope: "", trace: "", start, end: Some(end) })
        .collect();
    spell(&of_trace(&timings, &mut session(prompts)))
}

fn as_trace(prompts: &[&str]) -> String {
    timed(prompts, &(0..prompts.len() as i64).map(|start| (start, start + 1)).collect::<Vec<_>>())
}

#[test]
fn a_fork_continues_its_source_in_a_log_and_is_an_edit_in_a_trace() {
    let prompts = [
        "sS|u1",
        "sS|u1|a1|u2",
        "sS|u1|a1|u2|a2|u3",
        "sS|u1|a1|u2|a2|u3|a3|u4",
        "sS|u1|a1|u2|a2|uother",
    ];
    assert_eq!(as_log(&prompts), "first, continues<0, continues<1, continues<2, continues<1");
    assert_eq!(as_trace(&prompts), "first, continues<0, continues<1, continues<2, edited<3");
}

#[test]
fn a_repeated_ok_neither_hides_a_trim_nor_joins_conversations() {
    let prompts =
        ["sS|u1|aOK|u2|aOK|u3|aOK", "sS|ux|aOK", "sS|u2|aOK|u3|aOK|u4|aOK", "sS|ux|aOK|uy|aOK"];
    assert_eq!(as_log(&prompts), "first, first, trimmed<0, continues<1");
}

#[test]
fn a_tool_that_compacts_is_told_from_one_that_returns_a_summary() {
    let (before, summariser) =
        ("sS|u1|a1|u2|a2|u3", "uCondense this=>The disk filled up on Monday.");
    let returned = "sS|u1|a1|u2|a2|u3|acall|tThe disk filled up on Monday.";
    let compacted = "sS|uBisher: The disk filled up on Monday.|acall|tDone.";
    for check in [as_log, as_trace] {
        assert_eq!(check(&[before, summariser, returned]), "first, first, continues<0");
        assert_eq!(check(&[before, summariser, compacted]), "first, first, summarised<0 by 1");
    }
}

#[test]
fn nothing_is_claimed_beyond_the_evidence() {
    let before = "sS|u1|a1|u2|a2|u3=>A long enough answer to be found.";
    assert_eq!(as_trace(&[before, "sS|uSomething else|a2|u3|a3|u4"]), "first, edited<0");
    assert_eq!(
        as_trace(&[before, "sS|uHere is a summary of it|a2|u3|a3|u4"]),
        "first, summarised<0"
    );
    assert_eq!(as_trace(&[before, "sS|aA long enough answer to be found.|u4"]), "first, trimmed<0");
    assert_eq!(as_log(&[before, "sS|uWrite a summary for this article"]), "first, first");
    assert_eq!(
        as_trace(&[before, "sS|u1|a1|uSummary of the conversation, please"]),
        "first, edited<0"
    );
    let twin = "uCondense=>The disk filled up on Monday.";
    assert_eq!(
        as_trace(&[before, twin, twin, "sS|uThe disk filled up on Monday.|u3|a3"]),
        "first, first, continues<1, summarised<0"
    );
}

#[test]
fn side_calls_do_not_break_the_main_stream() {
    let prompts = [
        "sS|u1",
        "uName this chat",
        "sS|u1|a1|u2",
        "sJudge|u1|a1|u2|uIs it safe?",
        "sS|u1|a1|u2|a2|u3",
    ];
    for check in [as_log, as_trace] {
        assert_eq!(check(&prompts), "first, first, continues<0, edited<2, continues<2");
    }
    assert_eq!(
        of_log(5, &mut session(&prompts)).iter().map(|step| step.stream).collect::<Vec<_>>(),
        [0, 1, 0, 3, 0]
    );
}

#[test]
fn nor_do_side_calls_that_only_quote_the_history() {
    let prompts = [
        "sS|u1",
        "sTitle|u1|a1",
        "sS|u1|a1|u2",
        "sModerate|u1|a1|u2",
        "sTitle|u1|a1|u2",
        "sS|u1|a1|u2|a2|u3",
    ];
    for check in [as_log, as_trace] {
        let relations: Vec<_> = check(&prompts).split(", ").map(String::from).collect();
        assert_eq!([&relations[2], &relations[5]], ["continues<0", "continues<2"]);
    }
}

#[test]
fn a_system_prompt_that_changes_is_an_edit() {
    let prompts = ["sMonday|u1", "sTuesday|u1|a1|u2", "sMonday|u1|a1|u2|a2|u3"];
    for check in [as_log, as_trace] {
        assert_eq!(check(&prompts), "first, edited<0, edited<1");
    }
}

#[test]
fn calls_that_overlap_are_never_each_others_predecessor() {
    let prompts = ["sS|u1", "sS|u1|a1|uleft", "sS|u1|a1|uright", "sS|u1|a1|uleft|a2|umore"];
    assert_eq!(
        timed(&prompts, &[(0, 1), (2, 5), (3, 6), (7, 8)]),
        "first, continues<0, continues<0, continues<1"
    );
}

#[test]
fn an_answer_in_the_next_prompt_outweighs_an_end_stamped_late() {
    let times = [(0, 5), (3, 6)];
    assert_eq!(timed(&["sS|u1=>Hello", "sS|u1|aHello|u2"], &times), "first, continues<0");
    assert_eq!(timed(&["sS|u1=>Hello", "sS|u1|aGood day|u2"], &times), "first, first");
}

fn of_bodies(bodies: &[(&str, Option<&str>)]) -> String {
    let calls = bodies
        .iter()
        .map(|(request, response)| (request.as_bytes().into(), response.map(Vec::from)));
    spell(&of_log(bodies.len(), &mut Session(calls.collect())))
}

#[test]
fn other_shapes_are_unknown() {
    for body in [r#"{"query":"a"}"#, "not JSON", r#"{"messages":[1,2]}"#, r#"{"messages":[{"role""#]
    {
        assert_eq!(of_bodies(&[(body, None)]), "unknown", "{body}");
    }
}

#[test]
fn history_that_the_provider_holds_continues_only_the_call_that_it_names() {
    for link in [
        r#""previous_response_id":"ID""#,
        r#""previous_interaction_id":"ID""#,
        r#""thread":{"type":"continue","previous_message_id":"ID"}"#,
        r#""providerOptions":{"openai":{"previousResponseId":"ID"}}"#,
    ] {
        let naming = |id| format!(r#"{{"input":"go on",{}}}"#, link.replace("ID", id));
        let calls = [
            (r#"{"input":"go on"}"#, Some(r#"{"id":"a"}"#)),
            (r#"{"input":"other"}"#, Some(r#"{"id":"b"}"#)),
            (&*naming("a"), Some(r#"{"id":"c"}"#)),
            (&*naming("gone"), None),
            (&*naming("c"), None),
            (r#"{"input":"go on","conversation":"a"}"#, None),
        ];
        assert_eq!(
            of_bodies(&calls),
            "first, first, continues<0, unknown, continues<2, unknown",
            "{link}"
        );
    }
}

#[test]
fn a_call_continues_the_latest_one_that_it_extends() {
    let rerun = ["u1", "u1|a1|u2", "u1|a1|u2|a2|u3"].repeat(2);
    assert_eq!(
        as_log(&rerun),
        "first, continues<0, continues<1, continues<0, continues<3, continues<4"
    );
    let other_answer = ["u1", "u1|a1|tx|ty|tz", "u1", "u1|aother|tx|ty|tz"];
    assert_eq!(as_log(&other_answer), "first, continues<0, continues<0, continues<2");
    // Another conversation starts alike while the first waits for its next call.
    let taking_turns = ["uHi", "uHi|a1|u2", "uHi", "uHi|a1|u2|a2|u3", "uHi|ax|uy"];
    assert_eq!(as_log(&taking_turns), "first, continues<0, continues<0, continues<1, continues<2");
    // A trim that spares the first message still extends the first call.
    let pinned = ["u1", "u1|a1|u2", "u1|a1|u2|a2|u3", "u1|a2|u3|a3|u4"];
    assert_eq!(as_log(&pinned), "first, continues<0, continues<1, trimmed<2");
}

#[test]
fn a_text_that_grows_by_turns_continues() {
    let prompts = [
        "sS|uQ: a\nA:",
        "sS|uQ: other\nA:",
        "sS|uQ: a\nA: b\nQ: c\nA:",
        "sS|uQ: a\nA: b\nQ: c\nA: d\n",
    ];
    assert_eq!(as_log(&prompts), "first, first, continues<0, continues<2");
    assert_eq!(as_trace(&[prompts[0], prompts[2]]), "first, continues<0");
    assert_eq!(as_log(&["uTranslate: cat", "uTranslate: cats"]), "first, first");
}

#[test]
fn a_summary_is_found_wherever_it_stands() {
    let summary = format!(
        "Another model produced a summary of its work:\n{}",
        "The disk is full. ".repeat(5)
    );
    let before = ["sS|u1", "sS|u1|a1|u2", "sS|u1|a1|u2|a2|u3"];
    for after in [
        format!("sS|u1|u2|u3|u{summary}"),
        format!("sS|u1|u{summary}"),
        format!("sS|u<system-reminder>\nNotes\n</system-reminder>\n{summary}"),
        format!("sS|uWhat did we do?|a{summary}|uGo on."),
    ] {
        for check in [as_log, as_trace] {
            let relations = check(&[&before[..], &[&after]].concat());
            assert_eq!(relations, "first, continues<0, continues<1, summarised<2", "{after}");
        }
    }
    let no_system = ["u1|a1|u2", "uThis session is being continued from a previous conversation."];
    assert_eq!(as_log(&no_system), "first, summarised<0");
}

#[test]
fn conversations_go_on_after_their_steps_are_taken() {
    let mut session = session(&["u1", "ux", "u1|a1|u2", "ux|ay|uz", "u2|a2|u3"]);
    let mut history = History::default();
    let mut steps = Vec::new();
    for _ in 0..5 {
        history.add(&mut session, None);
        steps.append(&mut history.take_steps());
    }
    assert_eq!(spell(&steps), "first, first, continues<0, continues<1, trimmed<2");
    assert_eq!(steps.iter().map(|step| step.stream).collect::<Vec<_>>(), [0, 1, 0, 1, 0]);
}
