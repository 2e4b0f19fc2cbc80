//! Reading OTLP's protobuf a field at a time, so that no text is copied and counts stay bounded.
//!
//! The numbers are those of the fields in OTLP 1.11.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bodycut_prompt::escaped;
use bytes::{Buf, Bytes};
use prost::encoding::{WireType, decode_key, decode_varint};

use super::item::{BODY, Item, Value};
use super::{Export, MAX_ITEMS, MAX_NESTING, Refused, Signal};

type Result<T> = std::result::Result<T, Refused>;

enum Field {
    Number(u64),
    Bytes(Bytes),
}

fn malformed(why: impl ToString) -> Refused {
    Refused::Malformed(why.to_string())
}

/// Gives `take` each field of a message, with its number.
fn fields(mut message: Bytes, mut take: impl FnMut(u32, Field) -> Result<()>) -> Result<()> {
    let ends_early = || malformed("a message ends within a field");
    while message.has_remaining() {
        let (number, wire_type) = decode_key(&mut message).map_err(malformed)?;
        let field = match wire_type {
            WireType::Varint => Field::Number(decode_varint(&mut message).map_err(malformed)?),
            WireType::SixtyFourBit => {
                Field::Number(message.try_get_u64_le().map_err(|_| ends_early())?)
            }
            WireType::ThirtyTwoBit => {
                Field::Number(message.try_get_u32_le().map_err(|_| ends_early())?.into())
            }
            WireType::LengthDelimited => match decode_varint(&mut message).map_err(malformed)? {
                len if len <= message.len() as u64 => Field::Bytes(message.split_to(len as usize)),
                _ => return Err(ends_early()),
            },
            WireType::StartGroup | WireType::EndGroup => return Err(malformed("it has a group")),
        };
        take(number, field)?;
    }
    Ok(())
}

/// Gives `take` each message or string that has this number.
fn each(message: &Bytes, wanted: u32, mut take: impl FnMut(Bytes) -> Result<()>) -> Result<()> {
    fields(message.clone(), |number, field| match field {
        Field::Bytes(bytes) if number == wanted => take(bytes),
        _ => Ok(()),
    })
}

/// The last message or string that has this number, or else an empty one.
fn last(message: &Bytes, wanted: u32) -> Result<Bytes> {
    let mut found = Bytes::new();
    each(message, wanted, |bytes| {
        found = bytes;
        Ok(())
    })?;
    Ok(found)
}

pub fn decode(signal: Signal, body: Bytes, export: &mut Export) -> Result<()> {
    each(&body, 1, |of_resource| {
        let mut template = Item::of_resource(attributes(&last(&of_resource, 1)?, 1, export, 0)?);
        each(&of_resource, 2, |of_scope| {
            template.head.scope = escaped(&last(&last(&of_scope, 1)?, 1)?);
            each(&of_scope, 2, |message| match signal {
                Signal::Traces => span(&message, &template, export),
                Signal::Logs => record(&message, &template, export),
            })
        })
    })
}

fn span(message: &Bytes, template: &Item, export: &mut Export) -> Result<()> {
    let mut item = Item {
        is_span: true,
        attributes: flat(message, 9, export)?,
        ..export.start_item(template)?
    };
    let mut times = [0; 2];
    let mut events = Vec::new();
    fields(message.clone(), |number, field| {
        match (number, field) {
            (1, Field::Bytes(bytes)) => item.head.trace = id(&bytes),
            (2, Field::Bytes(bytes)) => item.head.span = id(&bytes),
            (4, Field::Bytes(bytes)) => item.head.parent = id(&bytes),
            (5, Field::Bytes(name)) => item.head.name = escaped(&name),
            (7, Field::Number(time)) => times[0] = time,
            (8, Field::Number(time)) => times[1] = time,
            (10, Field::Number(count)) => item.head.dropped = count,
            (11, Field::Bytes(_)) if events.len() == MAX_ITEMS => return Err(Refused::TooLarge),
            (11, Field::Bytes(bytes)) => events.push(event(&bytes, template, export)?),
            (15, Field::Bytes(status)) => fields(status.clone(), |number, field| {
                if let (3, Field::Number(2)) = (number, field) {
                    item.head.error = Some(escaped(&last(&status, 2)?));
                }
                Ok(())
            })?,
            _ => {}
        }
        Ok(())
    })?;
    item.set_times(times[0], times[1]);
    export.add(item, events)
}

fn event(message: &Bytes, template: &Item, export: &mut Export) -> Result<Item> {
    let mut item = Item { attributes: flat(message, 3, export)?, ..export.start_item(template)? };
    fields(message.clone(), |number, field| {
        match (number, field) {
            (1, Field::Number(time)) => item.set_times(time, time),
            (2, Field::Bytes(name)) => item.head.name = escaped(&name),
            _ => {}
        }
        Ok(())
    })?;
    Ok(item)
}

fn record(message: &Bytes, template: &Item, export: &mut Export) -> Result<()> {
    let mut item = Item { attributes: flat(message, 6, export)?, ..export.start_item(template)? };
    fields(message.clone(), |number, field| {
        match (number, field) {
            (1, Field::Number(time @ 1..)) => item.set_times(time, time),
            (11, Field::Number(observed)) if item.head.start == 0 => {
                item.set_times(observed, observed)
            }
            (5, Field::Bytes(body)) => {
                export.count_attribute()?;
                item.attributes.push((BODY.into(), value(body, export, 0)?.into_bytes()));
            }
            (7, Field::Number(count)) => item.head.dropped = count,
            (9, Field::Bytes(bytes)) => item.head.trace = id(&bytes),
            (10, Field::Bytes(bytes)) => item.head.span = id(&bytes),
            (12, Field::Bytes(name)) => item.head.name = escaped(&name),
            _ => {}
        }
        Ok(())
    })?;
    export.add(item, Vec::new())
}

/// An id of zeros is none.
fn id(bytes: &[u8]) -> String {
    if bytes.iter().all(|&byte| byte == 0) { String::new() } else { hex::encode(bytes) }
}

fn flat(message: &Bytes, number: u32, export: &mut Export) -> Result<Vec<(String, Bytes)>> {
    let attributes = attributes(message, number, export, 0)?.into_iter();
    Ok(attributes.map(|(key, value)| (key, value.into_bytes())).collect())
}

fn attributes(
    message: &Bytes,
    number: u32,
    export: &mut Export,
    depth: usize,
) -> Result<Vec<(String, Value)>> {
    let mut attributes = Vec::new();
    each(message, number, |pair| {
        export.count_attribute()?;
        attributes.push((escaped(&last(&pair, 1)?), value(last(&pair, 2)?, export, depth)?));
        Ok(())
    })?;
    Ok(attributes)
}

fn value(message: Bytes, export: &mut Export, depth: usize) -> Result<Value> {
    if depth == MAX_NESTING {
        return Ok(Value::Text("[nested too deep to keep]".into()));
    }
    let json = |value: serde_json::Value| Value::Json(value.to_string().into());
    let mut found = Value::Json("null".into());
    fields(message, |number, field| {
        found = match (number, field) {
            (1, Field::Bytes(text)) => Value::Text(text),
            (2, Field::Number(flag)) => json((flag != 0).into()),
            (3, Field::Number(integer)) => json((integer as i64).into()),
            (4, Field::Number(bits)) => json(f64::from_bits(bits).into()),
            (5, Field::Bytes(list)) => {
                let mut values = Vec::new();
                each(&list, 1, |element| {
                    export.count_attribute()?;
                    values.push(value(element, export, depth + 1)?);
                    Ok(())
                })?;
                Value::list(&values)
            }
            (6, Field::Bytes(map)) => Value::object(&attributes(&map, 1, export, depth + 1)?),
            (7, Field::Bytes(bytes)) => Value::Text(BASE64_STANDARD.encode(bytes).into()),
            _ => return Ok(()),
        };
        Ok(())
    })?;
    Ok(found)
}
