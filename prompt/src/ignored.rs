//! What is known not to count when two requests are compared. Everything else counts.

/// Where a member stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In a request, a tool, a message or a block.
    Marker,
    /// Among a request's parameters. A change is shown, and leaves the cache alone.
    Parameter,
    /// In a log line that holds a response beside the request's own members.
    Record,
    /// In a LangChain message.
    LangChain,
}

/// Members that do not count, and how that is known.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// Where they stand.
    pub place: Place,
    /// Their keys. `topP` is `top_p`.
    pub keys: &'static [&'static str],
    /// What says so.
    pub source: &'static str,
}

/// The table.
pub const TABLE: [Row; 7] = [
    Row {
        place: Place::Marker,
        keys: &["cache_control", "cache_point", "prompt_cache_breakpoint"],
        source: "The SDKs' types: these say where a cached prefix may end, and are no part of it",
    },
    Row {
        place: Place::Parameter,
        keys: &[
            "temperature",
            "top_p",
            "top_k",
            "min_p",
            "seed",
            "n",
            "candidate_count",
            "frequency_penalty",
            "presence_penalty",
            "repeat_penalty",
            "logit_bias",
            "logprobs",
            "top_logprobs",
            "response_logprobs",
            "stop",
            "stop_sequences",
            "max_tokens",
            "max_completion_tokens",
            "max_output_tokens",
            "num_predict",
        ],
        source: "The SDKs' types: these steer sampling, which starts after the prompt is read",
    },
    Row {
        place: Place::Parameter,
        keys: &["stream", "streaming", "stream_options", "include", "store"],
        source: "The SDKs' types: these say how the answer is delivered and kept",
    },
    Row {
        place: Place::Parameter,
        keys: &[
            "metadata",
            "client_metadata",
            "request_metadata",
            "labels",
            "safety_identifier",
            "diagnostics",
        ],
        source: "The SDKs' types, and Codex's requests: these describe a request to its provider",
    },
    Row {
        place: Place::Parameter,
        keys: &["max_retries", "timeout", "default_request_timeout"],
        source: "LangChain's invocation parameters: these stay in the client",
    },
    Row {
        place: Place::Record,
        keys: &[
            "response",
            "raw_response",
            "output",
            "cost",
            "timestamp",
            "latency_sec",
            "context_window",
        ],
        source: "OpenHands' and LMCache's logs: these were added after the call",
    },
    Row {
        place: Place::LangChain,
        keys: &[
            "id",
            "lc",
            "type",
            "response_metadata",
            "usage_metadata",
            "artifact",
            "tool_call_chunks",
            "lc_source",
            "parsed",
        ],
        source: "Traces beside the requests of the same runs: the provider does not get these",
    },
];

/// Whether the table has this key at this place.
pub fn contains(place: Place, key: &str) -> bool {
    TABLE.iter().any(|row| row.place == place && is_one_of(key, row.keys))
}

/// Whether a key is one of `names`, in snake case or camel case.
pub(crate) fn is_one_of(key: &str, names: &[&str]) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
    }
    names.iter().any(|name| letters(name).eq(letters(key)))
}
