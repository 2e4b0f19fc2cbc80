//! Any one value that is changed, added or removed is reported, and the cache is not said to hold,
//! unless its path is in the table of what does not count.

use bodycut_prompt::history::Fate;
use bodycut_prompt::ignored::{self, Place};
use bodycut_prompt::{Cache, Detail, Diff, Parser};
use bodycut_sim::{Rng, Settings};
use serde_json::{Value, json};

/// A request in each shape, with most kinds of message and block.
fn requests() -> Vec<Value> {
    let text = include_str!("shapes.jsonl");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The pointer of every value within `value`.
fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        pointers(inner, format!("{at}/{key}"), found);
    }
    for (index, inner) in value.as_array().into_iter().flatten().enumerate() {
        pointers(inner, format!("{at}/{index}"), found);
    }
    found.push(at);
}

/// Each edit of the value at `pointer`, with the pointer of what it touches.
fn edits(request: &Value, pointer: &str) -> Vec<(String, Value)> {
    let edited = |at: &str, edit: &dyn Fn(&mut Value)| {
        let mut request = request.clone();
        edit(request.pointer_mut(at).unwrap());
        request
    };
    let replaced = |new: Value| (pointer.to_owned(), edited(pointer, &|old| *old = new.clone()));
    let value = request.pointer(pointer).unwrap();
    let mut edits = Vec::new();
    match value {
        Value::Object(_) => {
            for new in [json!("x"), json!(7), json!({"deep": [1]})] {
                let add = |object: &mut Value| object["brand_new"] = new.clone();
                edits.push((format!("{pointer}/brand_new"), edited(pointer, &add)));
            }
        }
        Value::Array(_) => {
            for new in [json!("x"), json!({"brand_new": 1})] {
                let add = |list: &mut Value| list.as_array_mut().unwrap().insert(0, new.clone());
                edits.push((format!("{pointer}/0"), edited(pointer, &add)));
            }
        }
        Value::String(text) => edits.push(replaced(json!(format!("x{text}")))),
        Value::Bool(flag) => edits.push(replaced(json!(!flag))),
        Value::Number(_) | Value::Null => {}
    }
    let Some((parent, key)) = pointer.rsplit_once('/') else { return edits };
    edits.push(replaced(json!(12345)));
    // Nothing, and a message's saying that it is one, are only spellings.
    let is_spelling = [json!(null), json!(""), json!([]), json!({})].contains(value)
        || key == "type" && value == "message";
    if !is_spelling {
        let remove = |outer: &mut Value| match outer {
            Value::Array(list) => _ = list.remove(key.parse().unwrap()),
            _ => _ = outer.as_object_mut().unwrap().remove(key),
        };
        edits.push((pointer.into(), edited(parent, &remove)));
    }
    edits
}

/// Whether the table has this path. Keys within arguments and schemas are never in it.
fn place_in_table(pointer: &str, request: &Value) -> Option<Place> {
    let keys: Vec<_> = pointer.split('/').skip(1).collect();
    let is_data = |key: &&str| ["properties", "args", "json"].contains(key);
    let has = |place, keys: &[&str]| keys.iter().any(|key| ignored::contains(place, key));
    let outside: Vec<_> = keys.iter().copied().take_while(|key| !is_data(key)).collect();
    let is_argument = keys.iter().skip(1).any(|key| *key == "input");
    let settings = if ["messages", "input", "contents", "tools"].contains(&keys[0]) {
        &[][..]
    } else {
        &outside
    };
    // A LangChain message's own keys, which may be one level down.
    let is_langchain = request.pointer("/messages/0/0/lc").is_some();
    let langchain = keys.iter().skip(3).find(|key| is_langchain && **key != "kwargs");
    let only_holds = |place| {
        let object = request.pointer(pointer).and_then(Value::as_object);
        object.is_some_and(|object| object.keys().all(|key| ignored::contains(place, key)))
    };
    if has(Place::Marker, &outside) && !is_argument || only_holds(Place::Marker) {
        Some(Place::Marker)
    } else if langchain.is_some_and(|key| has(Place::LangChain, &[key])) {
        Some(Place::LangChain)
    } else if has(Place::Parameter, settings) || keys.len() == 1 && only_holds(Place::Parameter) {
        Some(Place::Parameter)
    } else {
        None
    }
}

/// What is wrong with the verdicts on each edit at these pointers.
fn faults(request: &Value, pointers: &[String]) -> Vec<String> {
    let mut faults = Vec::new();
    for (pointer, edited) in pointers.iter().flat_map(|pointer| edits(request, pointer)) {
        let mut parser = Parser::default();
        let before = parser.prompt(request.to_string().into(), None).unwrap();
        // With no messages left it is no request, which is never said to hold.
        let Some(after) = parser.prompt(edited.to_string().into(), None) else { continue };
        let diff = Diff::new(&before, &after, Detail::Full);
        let is_shown =
            diff.changes(0).any(|change| change.fate != Fate::Kept && !change.lines.is_empty());
        let holds = Cache::between(&before, &after) == Cache::Holds;
        let is_right = match place_in_table(&pointer, request) {
            None => is_shown && !holds,
            Some(Place::Parameter) => is_shown,
            Some(_) => true,
        };
        if !is_right {
            faults.push(format!(
                "{pointer} is {:?}: shown {is_shown}, holds {holds}",
                edited.pointer(&pointer)
            ));
        }
    }
    faults
}

#[test]
fn in_every_shape() {
    let mut all = Vec::new();
    for (line, request) in (1..).zip(requests()) {
        let mut found = Vec::new();
        pointers(&request, String::new(), &mut found);
        all.extend(
            faults(&request, &found).into_iter().map(|fault| format!("line {line}: {fault}")),
        );
    }
    assert!(all.is_empty(), "{}", all.join("\n"));
}

#[test]
fn in_simulated_conversations() {
    for seed in bodycut_sim::seeds(0..40) {
        let mut rng = Rng::new(seed);
        let call = Settings::random(&mut rng).calls().take(4).last().unwrap();
        // Lone surrogates are beyond `Value`.
        let Ok(request) = serde_json::from_slice(&call.body) else { continue };
        let mut found = Vec::new();
        pointers(&request, String::new(), &mut found);
        rng.shuffle(&mut found);
        found.truncate(12);
        assert_eq!(faults(&request, &found), [""; 0]);
    }
}

#[test]
fn what_the_table_has_leaves_the_cache_alone() {
    for request in requests() {
        let rows = ignored::TABLE
            .iter()
            .filter(|row| matches!(row.place, Place::Marker | Place::Parameter));
        for key in rows.flat_map(|row| row.keys) {
            let mut edited = request.clone();
            edited[key] = json!("other");
            let mut parser = Parser::default();
            let [before, after] = [&request, &edited]
                .map(|body| parser.prompt(body.to_string().into(), None).unwrap());
            assert_eq!(Cache::between(&before, &after), Cache::Holds, "{key}");
        }
    }
}
