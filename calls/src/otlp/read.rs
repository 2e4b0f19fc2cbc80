//! Deriving model calls from the spans and records in a session.

use bodycut_prompt::Context;
use bodycut_store::{BodyError, BodyInfo, BodyKey, Result, Session};
use foldhash::{HashMap, HashSet};

use super::content::DETAILS_EVENT;
use super::conventions::{RESPONSE_ID, TOOL_NAME, is_fact, parameter_name};
use super::item::Item;
use super::land::CUT;
use super::{MESSAGES, RECORD, SPAN};
use crate::outcome::{self, MAX_DEPTH, Node};
use crate::reader::Reader;
use crate::rivals::{self, FIRST, plain_id, rank, split_id};
use crate::source::{Contexts, Entry, Known, Listing, Source};
use crate::{Call, Content, Outcome, Part, Side, Status, Tool, View};

pub struct Otlp;

impl Source for Otlp {
    fn marks(&self, role: &str) -> bool {
        [SPAN, RECORD, MESSAGES].contains(&role)
    }

    fn calls(&self, reader: &mut Reader, bodies: &mut Vec<BodyInfo>) -> Result<Vec<Entry>> {
        let owners = Owners::read(reader, bodies);
        let entries = owners.calls();
        let ids: HashSet<String> = owners.0.keys().map(|id| (*id).into()).collect();
        bodies.retain(|body| !split_id(&body.id).is_some_and(|(owner, _)| ids.contains(owner)));
        Ok(entries)
    }

    fn outcome(&self, reader: &mut Reader) -> Result<Option<Outcome>> {
        let bodies = reader.session.bodies()?;
        let owners = Owners::read(reader, &bodies);
        let mut nodes = HashMap::default();
        for (&id, owner) in &owners.0 {
            let Some(span) = &owner.span else { continue };
            let node = Node {
                name: span.head.name.clone(),
                parent: owners.span(&span.head.parent).map(|_| span.head.parent.clone()),
                start: Some(span.head.start),
                is_ended: true,
                error: owner.error(),
            };
            nodes.insert(id, node);
        }
        Ok(outcome::of_latest(&nodes))
    }

    fn find_part(&self, session: &mut Session, id: &str) -> Result<Option<Content>> {
        let stored = session.find(id.strip_suffix(FIRST).unwrap_or(id));
        if !stored.is_ok_and(|body| is_content(&body)) {
            return Ok(None);
        }
        let bodies = session.bodies()?;
        Ok(rivals::resolve(session, &bodies, id).cloned().map(Content::Body))
    }

    fn parts(&self, session: &mut Session) -> Result<Vec<(BodyKey, Listing)>> {
        let bodies = session.bodies()?;
        let contested: HashSet<_> = bodies
            .iter()
            .filter(|body| plain_id(&body.id) != body.id)
            .map(|body| plain_id(&body.id))
            .collect();
        let mut listings = Vec::new();
        for body in bodies.iter().filter(|body| is_content(body) && contested.contains(&*body.id)) {
            if rivals::resolve(session, &bodies, &body.id).is_some_and(|best| best.id != body.id) {
                listings.push((
                    body.key(),
                    (format!("{}{FIRST}", body.id), body.labels.role.clone(), body.len),
                ));
            }
        }
        Ok(listings)
    }
}

fn is_content(body: &BodyInfo) -> bool {
    [CUT, super::land::WHOLE].contains(&&*body.labels.src)
}

/// All that is stored under one span's id, or under one of Claude Code's.
#[derive(Default)]
struct Owner<'b> {
    span: Option<Item>,
    records: Vec<Item>,
    request: Option<&'b BodyInfo>,
    response: Option<&'b BodyInfo>,
    /// Events have brought some of its messages.
    has_messages: bool,
}

impl Owner<'_> {
    fn items(&self) -> impl Iterator<Item = &Item> {
        self.span.iter().chain(&self.records)
    }

    fn record(&self, name: &str) -> Option<&Item> {
        self.records.iter().find(|record| record.event_name() == name)
    }

    fn word(&self, keys: &[&str]) -> Option<String> {
        self.items().find_map(|item| item.word(keys))
    }

    fn is_call(&self) -> bool {
        match &self.span {
            Some(span) => span.is_model_call() || self.request.is_some(),
            None => {
                let names = [DETAILS_EVENT, "api_request_body", "api_response_body"];
                self.request.is_some() || names.iter().any(|name| self.record(name).is_some())
            }
        }
    }

    fn error(&self) -> Option<String> {
        let message = match &self.span {
            Some(span) => span.head.error.clone()?,
            None => self.record("api_error")?.word(&["error"]).unwrap_or_default(),
        };
        let told = || self.word(&["exception.message", "error.type", "status_code"]);
        Some(if message.is_empty() { told().unwrap_or("it failed".into()) } else { message })
    }

    fn has_whole_request(&self) -> bool {
        self.request.is_some_and(|request| request.labels.src != CUT)
    }
}

struct Owners<'b>(HashMap<&'b str, Owner<'b>>);

impl<'b> Owners<'b> {
    fn read(reader: &mut Reader, bodies: &'b [BodyInfo]) -> Self {
        let is_wanted = |key: &str| {
            is_fact(key)
                || parameter_name(key).is_some()
                || matches!(key, "error" | "exception.message")
        };
        let mut owners = HashMap::<_, Owner>::default();
        let mut contents = HashMap::<_, Vec<_>>::default();
        for body in bodies {
            let Some((id, _)) = split_id(&body.id) else { continue };
            let role = &*body.labels.role;
            if is_content(body) {
                contents.entry((id, role)).or_default().push(body);
            } else if role == MESSAGES {
                owners.entry(id).or_default().has_messages = true;
            } else if (role == SPAN || role == RECORD)
                && let Some(text) = reader.text(body)
            {
                let item = Item::from_envelope(text, body.len, is_wanted);
                let damage = || BodyError::damaged_body(&body.id, "it is not an envelope").into();
                let item = reader.set_aside(item.ok_or_else(damage));
                let owner = owners.entry(id).or_default();
                if role == RECORD {
                    owner.records.extend(item);
                } else if owner.span.is_none() {
                    owner.span = item;
                }
            }
        }
        for ((id, role), mut rivals) in contents {
            rank(&mut reader.session, &mut rivals);
            let owner = owners.entry(id).or_default();
            *(if role == "request" { &mut owner.request } else { &mut owner.response }) =
                Some(rivals[0]);
        }
        owners.values_mut().for_each(|owner| owner.records.sort_by_key(|record| record.head.start));
        Self(owners)
    }

    fn span(&self, id: &str) -> Option<&Item> {
        self.0.get(id)?.span.as_ref()
    }

    /// The ids of the spans around one, nearest first.
    fn ancestors<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a str> {
        let ids = std::iter::successors(Some(id), |id| Some(&*self.span(id)?.head.parent));
        ids.skip(1).take(MAX_DEPTH).filter(|id| self.0.contains_key(id))
    }

    /// Each call's owners, the outermost first. Several instrumentors may each make a span of one
    /// call: those lie within each other, or have one response id.
    fn groups(&self) -> Vec<Vec<&str>> {
        let mut ids: Vec<&str> =
            self.0.iter().filter(|(_, owner)| owner.is_call()).map(|(id, _)| *id).collect();
        ids.sort_by_cached_key(|&id| (self.ancestors(id).count(), id));
        let mut groups = Vec::<Vec<_>>::new();
        let mut by_id = HashMap::<&str, usize>::default();
        let mut by_response = HashMap::default();
        for id in ids {
            let owner = &self.0[id];
            let trace = owner.items().next().map(|item| &item.head.trace);
            let response = owner.word(&RESPONSE_ID);
            // A tool that a model's span runs may make calls of its own.
            let mut around =
                self.ancestors(id).take_while(|id| !self.span(id).is_some_and(Item::is_tool));
            let outer = around.find(|id| by_id.contains_key(id)).filter(|outer| {
                let theirs = self.0[outer].word(&RESPONSE_ID);
                theirs.is_none() || response.is_none() || theirs == response
            });
            // Spans that follow each other are two calls, though a mock or a cache gave them one id.
            let same_response = by_response.get(&(trace, response.clone())).copied();
            let same_response =
                same_response.filter(|&group: &usize| self.overlap(groups[group][0], id));
            let group = outer.map(|outer| by_id[outer]).or(same_response).unwrap_or(groups.len());
            if group == groups.len() {
                groups.push(Vec::new());
            }
            groups[group].push(id);
            by_id.insert(id, group);
            if response.is_some() {
                by_response.insert((trace, response), group);
            }
        }
        groups
    }

    fn overlap(&self, a: &str, b: &str) -> bool {
        let (Some(a), Some(b)) = (self.span(a), self.span(b)) else { return false };
        a.head.start < b.head.start + b.head.took && b.head.start < a.head.start + a.head.took
    }

    fn calls(&self) -> Vec<Entry> {
        let mut contexts = Contexts::default();
        let mut entries: Vec<_> =
            self.groups().iter().map(|group| self.call(group, &mut contexts)).collect();
        // With no body events, Claude Code still says that it made each call.
        let joined: HashSet<_> = self
            .0
            .values()
            .filter_map(|owner| owner.record("api_response_body")?.word(&["request_id"]))
            .collect();
        if !self.0.values().any(|owner| owner.record("api_request_body").is_some()) {
            for (id, owner) in self.0.iter().filter(|(id, _)| !joined.contains(**id)) {
                if owner.record("api_request").or(owner.record("api_error")).is_some() {
                    entries.push(self.call(&[id], &mut contexts));
                }
            }
        }
        entries.sort_by_cached_key(|entry| {
            entry.known.as_ref().map(|known| (known.call.started, known.call.id.clone()))
        });
        mark_retried(&mut entries);
        entries
    }

    fn call(&self, group: &[&str], contexts: &mut Contexts) -> Entry {
        let id =
            group.iter().copied().find(|id| self.0[id].has_whole_request()).unwrap_or(group[0]);
        let owner = &self.0[id];
        // Claude Code's counts are in a record that only its response's `request_id` leads to.
        let counted = owner.word(&["request_id"]).and_then(|request| self.0.get(&*request));
        let members =
            || [owner].into_iter().chain(group.iter().map(|id| &self.0[id])).chain(counted);
        let items = || members().flat_map(Owner::items);

        let first = owner.items().next();
        let answered = ["api_response_body", "api_request", "api_error", DETAILS_EVENT]
            .iter()
            .find_map(|name| owner.record(name));
        let last = owner.span.as_ref().or(answered);
        let error = self.0[group[0]].error();
        let status = match (&error, last.is_some() || owner.response.is_some()) {
            (Some(_), _) => Status::Error,
            (None, true) => Status::Ok,
            (None, false) => Status::Running,
        };
        let length = |side: usize| {
            items().find_map(|item| item.head.lengths?[side]).map(|len| Part { len, id: None })
        };
        let call = Call {
            id: id.into(),
            source: "otlp",
            view: View::Framework,
            started: first.map(|item| item.head.start).filter(|&start| start > 0),
            ended: last.map(|item| item.head.start + item.head.took).filter(|&end| end > 0),
            model: items().find_map(Item::model).unwrap_or_default(),
            usage: items().fold(Default::default(), |usage, item| {
                bodycut_prompt::Usage::or(usage, item.usage())
            }),
            omitted: omission(owner, status),
            status,
            error,
            trace: first.map(|item| item.head.trace.clone()).unwrap_or_default(),
            parent: self.tool_around(id),
            side: owner.word(&["langsmith.metadata.lc_source"]).map(|source| match &*source {
                "summarization" => Side::Summariser,
                _ => Side::Other,
            }),
            request: length(0),
            response: length(1),
            ..Call::default()
        };
        // These send the provider's own request, or LangChain's tools whenever there are any.
        let records_tools = owner.record("api_request_body").is_some()
            || owner.word(&["langsmith.span.kind"]).is_some()
            || first.is_some_and(|item| {
                ["openai", "anthropic"]
                    .iter()
                    .any(|sdk| item.head.scope == format!("openinference.instrumentation.{sdk}"))
            });
        let context = Context {
            parameters: first.map(Item::parameters).unwrap_or_default(),
            model: call.model.clone(),
            is_traced: true,
            may_hide_tools: !records_tools,
            ..Context::default()
        };
        let known = Known {
            call,
            context: Some(contexts.share(context)),
            is_timed: false,
            is_cut: !owner.has_whole_request(),
        };
        Entry {
            request: owner.request.map(BodyInfo::key),
            response: members().find_map(|owner| owner.response).map(BodyInfo::key),
            known: Some(known.into()),
        }
    }

    fn tool_around(&self, id: &str) -> Option<Tool> {
        let mut tools = self.ancestors(id).filter(|id| self.span(id).is_some_and(Item::is_tool));
        let id = tools.next()?;
        let span = self.span(id)?;
        let name = span.word(&TOOL_NAME).unwrap_or_else(|| span.head.name.clone());
        Some(Tool { id: id.into(), name, within: tools.next().map(Into::into) })
    }
}

fn omission(owner: &Owner, status: Status) -> Option<String> {
    let is_cut = |body: Option<&BodyInfo>| body.is_some_and(|body| body.labels.src == CUT);
    let why = match owner.request {
        None if owner.has_messages => "not all of its messages have come",
        None => "the exporter left out its content",
        _ if is_cut(owner.request) => "the exporter cut its request",
        _ if is_cut(owner.response) => "the exporter cut its response",
        _ if owner.response.is_none() && status == Status::Ok => {
            "the exporter left out its response"
        }
        _ => return None,
    };
    Some(why.into())
}

/// Claude Code sends no response for an attempt that failed. All that shows is that a later call has.
fn mark_retried(entries: &mut [Entry]) {
    let mut has_later_end = false;
    for call in entries.iter_mut().rev().filter_map(|entry| Some(&mut entry.known.as_mut()?.call)) {
        if call.status == Status::Running && call.trace.is_empty() && has_later_end {
            call.status = Status::Error;
            call.error = Some("no response was exported, though later calls have one".into());
        }
        has_later_end |= call.status == Status::Ok;
    }
}
