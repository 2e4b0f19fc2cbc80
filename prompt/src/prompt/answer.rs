//! Reading any provider's response as messages.

use super::Message;
use crate::Json;

/// A body that has all the members of one of these sets is a response.
pub(super) const RESPONSE_KEYS: [&[&str]; 5] = [
    &["generations"],
    &["choices"],
    &["candidates"],
    &["output", "object"],
    &["role", "content", "usage"],
];

/// Whether a body is a model's answer.
pub fn is_response(body: &[u8]) -> bool {
    let keys: Vec<_> = Json::new(body).members().map(|(key, _)| key).collect();
    RESPONSE_KEYS.iter().any(|wanted| wanted.iter().all(|name| keys.iter().any(|key| key.is(name))))
}

/// The response that a log line holds beside its request.
pub fn wrapped_response(line: &[u8]) -> Option<Vec<u8>> {
    let response = Json::new(line).get("response");
    let body = Some(response.get("body").or(response)).filter(|body| !body.is_null())?;
    Some(body.string().map_or_else(|| body.bytes().into(), String::into_bytes))
}

/// What the model said. Empty if the response's shape is not known.
pub fn answer(response: &[u8]) -> Vec<Message> {
    let response = Json::new(response);
    let [generations, choices, candidates, output, role] =
        response.pick(["generations", "choices", "candidates", "output", "role"]);
    let listed = generations
        .first()
        .elements()
        .chain(choices.elements())
        .map(|choice| choice.get("message").or(choice.get("text")));
    let messages = listed
        .chain(candidates.elements().map(|candidate| candidate.get("content")))
        .chain(output.elements())
        .chain([output.get("message"), if role.is_null() { role } else { response }]);
    messages
        .filter(|message| !message.is_null())
        .map(|message| Message { role: "assistant".into(), ..Message::read(message) })
        .collect()
}
