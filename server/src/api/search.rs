//! Searching, as `grep` does.

use bodycut_calls::names::escape;
use bodycut_calls::search::{self, Searched};
use bodycut_prompt::search::{Pattern, Syntax};
use serde_json::json;

use super::{Answer, Params, Reader};
use crate::refusal::Refusal;

pub fn search(reader: &Reader, params: &Params) -> Answer {
    if params.pattern.is_empty() {
        return Err(Refusal::bad_request("pattern: it must not be empty"));
    }
    let syntax =
        Syntax { is_literal: !params.regex, ignores_case: params.ignore_case, is_word: false };
    let pattern = Pattern::new(&params.pattern, syntax).map_err(Refusal::bad_request)?;
    let named: Vec<_> =
        Some(params.session()).into_iter().filter(|name| !name.is_empty()).collect();
    let mut damage = Vec::new();
    let report = |found: bodycut_store::Damage| damage.push(found.to_string());
    let mut names = bodycut_calls::choose(&reader.store, &named, &params.filter()?, report)?;
    names.retain(|name| params.takes_name(name));

    // The cursor's number is how many hits of its session have been sent.
    let (sent, last_name) = params.cursor()?.unwrap_or_default();
    if params.after.is_some() {
        let at = names.iter().position(|name| *name == last_name);
        names.drain(..at.ok_or_else(|| Refusal::bad_request("after: its session has gone"))?);
    }
    let limit = params.limit(100);
    let mut items = Vec::new();
    let mut next = None;
    search::sessions(&reader.store, &names, &pattern, true, |name, searched| {
        let searched = match searched {
            Err(error) if error.is_gone() && named.is_empty() => Searched::default(),
            Err(error) if error.is_damage() => {
                damage.push(error.to_string());
                Searched::default()
            }
            searched => searched?,
        };
        damage.extend(searched.damage.iter().map(ToString::to_string));
        let skipped = if name == last_name { sent as usize } else { 0 };
        for (place, hit) in searched.hits.iter().enumerate().skip(skipped) {
            if items.len() == limit {
                next = Some(format!("{place}:{}", escape(name)));
                return Ok(false);
            }
            let mut item = json!(hit);
            item["session"] = escape(name).into();
            items.push(item);
        }
        Ok::<_, Refusal>(true)
    })?;
    Ok(json!({"items": items, "next": next, "damage": damage}))
}
