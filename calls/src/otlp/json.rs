//! Reading OTLP's JSON. A lone surrogate, which a cut value may end in, costs nothing.

use bodycut_prompt::Json;

use super::item::{BODY, Item, Value};
use super::{Export, MAX_ITEMS, MAX_NESTING, Refused, Signal};

type Result<T> = std::result::Result<T, Refused>;

pub fn decode(signal: Signal, body: &[u8], export: &mut Export) -> Result<()> {
    let root = Json::new(body);
    if !root.is_null() && (!root.is_object() || !root.is_valid()) {
        return Err(Refused::Malformed("it is not a JSON object".into()));
    }
    let [resources, scopes, items] = match signal {
        Signal::Traces => ["resourceSpans", "scopeSpans", "spans"],
        Signal::Logs => ["resourceLogs", "scopeLogs", "logRecords"],
    };
    for of_resource in list(root.get(resources), resources)? {
        let [resource, of_scopes] = of_resource.pick(["resource", scopes]);
        let mut template = Item::of_resource(attributes(resource.get("attributes"), export, 0)?);
        for of_scope in list(of_scopes, scopes)? {
            let [scope, found] = of_scope.pick(["scope", items]);
            template.head.scope = scope.get("name").text();
            for object in list(found, items)? {
                let mut events = Vec::new();
                for event in object.get("events").elements().take(MAX_ITEMS) {
                    events.push(item(event, &template, export)?);
                }
                let item =
                    Item { is_span: signal == Signal::Traces, ..item(object, &template, export)? };
                export.add(item, events)?;
            }
        }
    }
    Ok(())
}

fn list<'a>(value: Json<'a>, name: &str) -> Result<impl Iterator<Item = Json<'a>> + use<'a>> {
    if !value.is_null() && !value.is_array() {
        return Err(Refused::Malformed(format!("{name} is not a list")));
    }
    Ok(value.elements())
}

/// A span, one of its events, or a record.
fn item(object: Json, template: &Item, export: &mut Export) -> Result<Item> {
    let mut item = export.start_item(template)?;
    let mut times = [0; 3];
    for (key, member) in object.members() {
        match &*key.text() {
            "traceId" => item.head.trace = id(member),
            "spanId" => item.head.span = id(member),
            "parentSpanId" => item.head.parent = id(member),
            "name" | "eventName" => item.head.name = member.text(),
            "startTimeUnixNano" | "timeUnixNano" => times[0] = integer(member),
            "endTimeUnixNano" => times[1] = integer(member),
            "observedTimeUnixNano" => times[2] = integer(member),
            "droppedAttributesCount" => item.head.dropped = integer(member),
            "body" => {
                export.count_attribute()?;
                item.attributes.push((BODY.into(), value(member, export, 0)?.into_bytes()));
            }
            "attributes" => {
                let attributes = attributes(member, export, 0)?.into_iter();
                item.attributes.extend(attributes.map(|(key, value)| (key, value.into_bytes())));
            }
            "status" if matches!(&*member.get("code").text(), "2" | "STATUS_CODE_ERROR") => {
                item.head.error = Some(member.get("message").text());
            }
            _ => {}
        }
    }
    item.set_times(if times[0] == 0 { times[2] } else { times[0] }, times[1]);
    Ok(item)
}

/// An id of zeros is none.
fn id(value: Json) -> String {
    let id = value.text().to_ascii_lowercase();
    let is_id =
        id.bytes().all(|byte| byte.is_ascii_hexdigit()) && id.bytes().any(|byte| byte != b'0');
    if is_id { id } else { String::new() }
}

/// A 64-bit integer may be a string or a number.
fn integer(value: Json) -> u64 {
    let text = value.text();
    text.parse().unwrap_or_else(|_| text.parse::<f64>().unwrap_or(0.0) as u64)
}

fn attributes(list: Json, export: &mut Export, depth: usize) -> Result<Vec<(String, Value)>> {
    let mut attributes = Vec::new();
    for pair in list.elements() {
        export.count_attribute()?;
        let [key, any] = pair.pick(["key", "value"]);
        attributes.push((key.text(), value(any, export, depth)?));
    }
    Ok(attributes)
}

fn value(any: Json, export: &mut Export, depth: usize) -> Result<Value> {
    if depth == MAX_NESTING {
        return Ok(Value::Text("[nested too deep to keep]".into()));
    }
    for (kind, inner) in any.members().filter(|(_, inner)| !inner.is_null()) {
        return Ok(match &*kind.text() {
            "stringValue" | "bytesValue" => {
                Value::Text(inner.unquoted().unwrap_or_default().into())
            }
            "boolValue" | "intValue" | "doubleValue" => match inner.text().into_bytes() {
                text if Json::new(&text).is_valid() => Value::Json(text),
                text => Value::Text(text.into()),
            },
            "arrayValue" => {
                let mut values = Vec::new();
                for element in inner.get("values").elements() {
                    export.count_attribute()?;
                    values.push(value(element, export, depth + 1)?);
                }
                Value::list(&values)
            }
            "kvlistValue" => Value::object(&attributes(inner.get("values"), export, depth + 1)?),
            _ => continue,
        });
    }
    Ok(Value::Json("null".into()))
}
