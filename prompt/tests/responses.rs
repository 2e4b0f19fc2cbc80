//! Reading responses in every shape.

use bodycut_prompt::{Response, Usage};
use serde_json::json;

fn kinds_and_texts(response: &Response) -> Vec<String> {
    let blocks = response.messages().into_iter().flat_map(|message| message.blocks);
    blocks.map(|block| format!("{} {}", block.kind, block.text)).collect()
}

#[test]
fn input_counts_cached_tokens_and_output_counts_reasoning() {
    let details = json!({"cached_tokens": 60});
    for body in [
        json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": details}}),
        json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 9, "prompt_cache_hit_tokens": 60}}),
        json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 9, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}}),
        json!({"object": "response", "output": [], "usage": {"input_tokens": 100, "output_tokens": 9, "input_tokens_details": details}}),
        json!({"role": "assistant", "content": [], "usage": {"input_tokens": 10, "output_tokens": 9, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}}),
        json!({"candidates": [], "usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 4, "thoughtsTokenCount": 5}}),
        json!({"output": {}, "stopReason": "end_turn", "usage": {"inputTokens": 10, "outputTokens": 9, "cacheReadInputTokens": 60, "cacheWriteInputTokens": 30}}),
        json!({"role": "assistant", "content": [], "usage": {"inputTokens": {"total": 100, "cacheRead": 60}, "outputTokens": {"total": 9}}}),
        json!({"generations": [[{"message": {"kwargs": {"usage_metadata": {"input_tokens": 100, "output_tokens": 9, "input_token_details": {"cache_read": 60}}}}}]]}),
    ] {
        let expected =
            Usage { input_tokens: Some(100), output_tokens: Some(9), cached_tokens: Some(60) };
        let wrapped = json!({"at": 1, "response": {"body": body.to_string()}});
        assert_eq!(
            Response::within(wrapped.to_string().as_bytes()).unwrap().usage(),
            expected,
            "{body}"
        );
    }
    let ollama = Response::new(
        br#"{"model":"m","done":true,"prompt_eval_count":100,"eval_count":9}"#.into(),
    );
    assert_eq!(
        ollama.usage(),
        Usage { input_tokens: Some(100), output_tokens: Some(9), cached_tokens: None }
    );
}

#[test]
fn refusals_reasoning_invalid_calls_and_finish_reasons_are_read() {
    let invalid = json!({"content": "", "invalid_tool_calls": [{"name": "f", "args": "{bad", "error": "not JSON"}]});
    for (body, said, reason) in [
        (
            json!({"choices": [{"message": {"role": "assistant", "refusal": "No."}, "finish_reason": "stop"}]}),
            &["refusal No."][..],
            "stop",
        ),
        (
            json!({"choices": [{"message": {"role": "assistant", "content": "4", "reasoning_content": "Hm"}, "finish_reason": "length"}]}),
            &["thinking Hm", "text 4"],
            "length",
        ),
        (
            json!({"role": "assistant", "content": [{"type": "text", "text": "4"}], "stop_reason": "max_tokens"}),
            &["text 4"],
            "max_tokens",
        ),
        (
            json!({"output": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}], "incomplete_details": {"reason": "content_filter"}}),
            &["thinking Hm"],
            "content_filter",
        ),
        (json!({"promptFeedback": {"blockReason": "SAFETY"}}), &[], "SAFETY"),
        (
            json!({"output": {"message": {"role": "assistant", "content": [{"text": "4"}]}}, "stopReason": "end_turn"}),
            &["text 4"],
            "end_turn",
        ),
        (
            json!({"message": {"role": "assistant", "content": "4", "thinking": "Hm"}, "done_reason": "stop"}),
            &["thinking Hm", "text 4"],
            "stop",
        ),
        (
            json!({"generations": [[{"message": {"id": ["AIMessage"], "kwargs": invalid}, "generation_info": {"finish_reason": "stop"}}]]}),
            &["invalid_tool_call {bad", "error not JSON"],
            "stop",
        ),
    ] {
        let response = Response::new(body.to_string().into());
        assert_eq!(kinds_and_texts(&response), said, "{body}");
        assert_eq!((response.finish_reason().unwrap(), response.error()), (reason.into(), None));
    }
}

#[test]
fn an_error_is_a_response() {
    for body in [
        r#"{"error":{"message":"slow down"}}"#,
        r#"{"type":"error","error":{"message":"slow down"}}"#,
        r#"{"error":"slow down"}"#,
    ] {
        assert_eq!(Response::within(body.as_bytes()).unwrap().error().unwrap(), "slow down");
    }
    assert!(Response::within(br#"{"error":null,"id":1}"#).is_none());
}
