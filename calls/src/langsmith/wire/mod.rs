//! Decoding what LangSmith clients send. Nothing is dropped: what makes no sense is kept raw.
//!
//! ```
//! use bodycut_calls::langsmith::wire::{self, Op, Route};
//!
//! let body = br#"{"post":[{"id":"r1","run_type":"llm","inputs":{"messages":[]}}]}"#;
//! let delivery = wire::decode(&Route::Batch, body[..].into()).unwrap();
//! let arrival = &delivery.arrivals[0];
//! assert_eq!((arrival.op, &*arrival.run), (Op::Post, "r1"));
//! assert_eq!(arrival.part("inputs").bytes(), br#"{"messages":[]}"#);
//! ```

mod arrival;
mod multipart;

use bytes::Bytes;

pub use arrival::{Arrival, Attachment, HEAD, Op, Part};

use bodycut_prompt::Json;

/// The most parts, or runs, in one request. Clients send about 700 at most.
pub const MAX_PARTS: usize = 20_000;
/// The members of a run that multipart sends as parts of their own.
const FIELDS: [&str; 6] = ["inputs", "outputs", "events", "extra", "error", "serialized"];

/// Where a request was sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// `POST /runs/multipart`, with its `Content-Type`.
    Multipart(String),
    /// `POST /runs/batch`.
    Batch,
    /// `POST /runs`.
    Post,
    /// `PATCH /runs/{id}`, with the id.
    Patch(String),
    /// `POST /feedback`.
    Feedback,
    /// `PATCH /feedback/{id}`, with the id.
    FeedbackUpdate(String),
}

/// All that one request carried.
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    /// Its runs.
    pub arrivals: Vec<Arrival>,
    /// What belongs to no run, or could not be understood.
    pub strays: Vec<Part>,
}

/// A request has more than [`MAX_PARTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyParts;

/// The name of a stray that is all that could not be read of a request.
pub const UNREADABLE: &str = "unreadable";

/// Decodes a request's body, once it is decompressed.
pub fn decode(route: &Route, body: Bytes) -> Result<Delivery, TooManyParts> {
    let mut delivery = Delivery::default();
    let json = Json::new(&body);
    match route {
        Route::Multipart(content_type) => multipart::decode(content_type, &body, &mut delivery)?,
        Route::Post => delivery.add_run(Op::Post, None, json, &body),
        Route::Patch(id) => delivery.add_run(Op::Patch, Some(id), json, &body),
        Route::Feedback => delivery.keep_raw(&format!("feedback.{}", json.get("id").text()), body),
        Route::FeedbackUpdate(id) => delivery.keep_raw(&format!("feedback.{id}:patch"), body),
        Route::Batch if let Some(members) = json.all_members() => {
            for (key, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
                match Op::parse(&key.text()) {
                    Some(op) if value.is_array() => {
                        for run in value.elements().take(MAX_PARTS + 1) {
                            delivery.add_run(op, None, run, &body);
                        }
                    }
                    _ => delivery.keep_raw(&key.text(), body.slice_ref(value.bytes())),
                }
                if delivery.arrivals.len() + delivery.strays.len() > MAX_PARTS {
                    return Err(TooManyParts);
                }
            }
        }
        Route::Batch => delivery.keep_raw(UNREADABLE, body),
    }
    Ok(delivery)
}

impl Delivery {
    /// Keeps bytes that belong to no run.
    pub fn keep_raw(&mut self, name: &str, bytes: Bytes) {
        self.strays.push(Part { name: name.into(), bytes });
    }

    /// Splits a run that came as one object into the parts that multipart would have sent.
    fn add_run(&mut self, op: Op, id: Option<&String>, run: Json, body: &Bytes) {
        let Some(members) = run.all_members() else {
            return self.keep_raw(UNREADABLE, body.slice_ref(run.bytes()));
        };
        let own_id = || members.iter().find(|(key, _)| key.is("id"))?.1.string();
        let id = id.cloned().or_else(own_id).unwrap_or_default();
        if id.is_empty() {
            return self.keep_raw(UNREADABLE, body.slice_ref(run.bytes()));
        }
        let mut head = Vec::new();
        let mut parts = Vec::<Part>::new();
        for (key, value) in members {
            let field = FIELDS.iter().find(|field| {
                key.is(field) && !value.is_null() && parts.iter().all(|part| part.name != **field)
            });
            match field {
                Some(field) => {
                    parts.push(Part { name: (*field).into(), bytes: body.slice_ref(value.bytes()) })
                }
                None => head.push([key.bytes(), b":", value.bytes()].concat()),
            }
        }
        parts.insert(
            0,
            Part { name: HEAD.into(), bytes: [b"{", &head.join(&b',')[..], b"}"].concat().into() },
        );
        self.arrivals.push(Arrival { op, run: id, parts, attachments: Vec::new() });
    }
}
