//! Each provider's way of counting tokens, in one.

use crate::Json;

/// A call's tokens. What a response does not say is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    /// In the prompt, cached ones included.
    pub input_tokens: Option<u64>,
    /// In the answer, reasoning included.
    pub output_tokens: Option<u64>,
    /// Of the prompt's, those read from the provider's cache.
    pub cached_tokens: Option<u64>,
}

impl Usage {
    /// Reads an object of token counts.
    pub fn read(usage: Json) -> Self {
        let mut found = Self::default();
        // Anthropic and Bedrock count these apart from the input, and Gemini its thoughts.
        let mut more_input = None;
        let mut more_output = None;
        for (key, value) in usage.members().filter(|(_, value)| !value.is_null()) {
            let number = value.number();
            match &*key.text().replace('_', "").to_ascii_lowercase() {
                "inputtokens" | "prompttokens" | "prompttokencount" | "promptevalcount"
                | "totalinputtokens" => {
                    found.input_tokens = number.or(value.get("total").number());
                    found.cached_tokens = found.cached_tokens.or(value.get("cacheRead").number());
                }
                "outputtokens"
                | "completiontokens"
                | "candidatestokencount"
                | "evalcount"
                | "totaloutputtokens" => {
                    found.output_tokens = number.or(value.get("total").number())
                }
                "prompttokensdetails" | "inputtokensdetails" | "inputtokendetails" => {
                    let cached = value.pick(["cached_tokens", "cache_read", "cacheReadTokens"]);
                    found.cached_tokens =
                        cached.iter().find_map(|n| n.number()).or(found.cached_tokens);
                }
                "cachedcontenttokencount"
                | "cachedinputtokens"
                | "promptcachehittokens"
                | "totalcachedtokens" => found.cached_tokens = number,
                "cachereadinputtokens" => {
                    found.cached_tokens = number;
                    more_input = sum(more_input, number);
                }
                "cachecreationinputtokens" | "cachewriteinputtokens" => {
                    more_input = sum(more_input, number);
                }
                "thoughtstokencount" | "totalthoughttokens" => more_output = number,
                _ => {}
            }
        }
        // LiteLLM has Anthropic's members too, beside a total that includes them.
        if found.input_tokens.is_some() && usage.get("prompt_tokens").is_null() {
            found.input_tokens = sum(found.input_tokens, more_input);
        }
        // Gemini leaves out a count that is zero.
        if !usage.get("promptTokenCount").is_null() {
            found.cached_tokens.get_or_insert(0);
        }
        found.output_tokens = sum(found.output_tokens, more_output);
        found
    }

    /// Each count of `self`, or else that of `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.or(other.input_tokens),
            output_tokens: self.output_tokens.or(other.output_tokens),
            cached_tokens: self.cached_tokens.or(other.cached_tokens),
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = sum(self.input_tokens, other.input_tokens);
        self.output_tokens = sum(self.output_tokens, other.output_tokens);
        self.cached_tokens = sum(self.cached_tokens, other.cached_tokens);
    }
}

fn sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.saturating_add(b)),
        _ => a.or(b),
    }
}
