//! Streams read as the responses that they stand for, and as no more if they break off.

use bodycut_prompt::{Response, Usage};
use bodycut_sim::{Habit, Rng, Settings, Shape};

fn said(response: &Response) -> Vec<[String; 3]> {
    let blocks = response.messages().into_iter().flat_map(|message| message.blocks);
    blocks.map(|block| [block.kind, block.name, block.text]).collect()
}

#[test]
fn a_stream_is_its_response_and_a_broken_one_is_a_front_of_it() {
    for seed in bodycut_sim::seeds(0..120) {
        let mut rng = Rng::new(seed);
        let shape =
            [Shape::OpenAi, Shape::Responses, Shape::Anthropic, Shape::Gemini][seed as usize % 4];
        let habits = vec![Habit::Tools, Habit::Responses, Habit::Unicode];
        let settings = Settings { shape, habits, ..Settings::random(&mut rng) };
        let call = settings.calls().take(1 + rng.below(6)).last().unwrap();
        let value: serde_json::Value = serde_json::from_slice(&call.response.unwrap()).unwrap();
        let whole = Response::new(value.to_string().into());
        let events = shape.stream(&value, &mut rng).unwrap();
        let stream = events.concat().into_bytes();

        let streamed = Response::new(stream.clone());
        assert_eq!(said(&streamed), said(&whole));
        assert!(!said(&whole).is_empty() && whole.usage() != Usage::default());
        assert_eq!(
            (streamed.usage(), streamed.id(), streamed.error()),
            (whole.usage(), whole.id(), None)
        );

        // A chat has ended with its finish reason, two events before its last.
        let ending = if shape == Shape::OpenAi { 3 } else { 1 };
        let before_end = events[..events.len() - ending].concat().len();
        for _ in 0..20 {
            let broken = Response::new(
                stream[..events[0].len() + rng.below(before_end - events[0].len() + 1)].into(),
            );
            assert!(broken.is_cut_short() && broken.error().is_some());
            // Anthropic's first count is provisional, and its final one precedes its last event.
            let count = broken.usage().output_tokens;
            assert!(count.is_none() || count == whole.usage().output_tokens);
            for ([kind, name, text], all) in said(&broken).iter().zip(said(&whole)) {
                let is_front = all[2].starts_with(text) || text == "{}";
                assert!(
                    [kind, name] == [&all[0], &all[1]] && is_front,
                    "{text} is no front of {all:?}"
                );
            }
        }
    }
}

#[test]
fn a_character_may_lie_across_two_events() {
    let piece =
        |text| format!("data: {{\"choices\":[{{\"delta\":{{\"content\":\"{text}\"}}}}]}}\n\n");
    let stream = piece(r"\ud83c") + &piece(r"\udf31");
    assert_eq!(said(&Response::new(stream.into()))[0][2], "🌱");
}

#[test]
fn an_error_may_follow_status_200() {
    for stream in [
        "data: {\"choices\":[]}\n\ndata: {\"error\":{\"message\":\"busy\"}}\n\n",
        "event: error\ndata: {\"type\":\"error\",\"error\":{\"message\":\"busy\"}}\n\n",
        "data: {\"type\":\"error\",\"message\":\"busy\"}\n\n",
        "data: {\"type\":\"response.failed\",\"response\":{\"error\":{\"message\":\"busy\"}}}\n\n",
    ] {
        assert_eq!(Response::new(stream.into()).error().unwrap(), "busy");
    }
}
