//! `bodycut ls`.

use anyhow::{Result, ensure};
use bodycut_calls::names::escape;
use bodycut_calls::sd::SdSession;
use bodycut_calls::{Call, Calls, Filter, Listed, Order, for_each_part, time};
use bodycut_store::Session;
use serde::Serialize;
use serde_json::json;

use super::filter::Filters;
use super::{Global, one_of, report_damage, why_no_calls};
use crate::output::{self, number, parse_name, size};
use crate::table::Table;

#[derive(clap::Args)]
pub struct Ls {
    /// List this session's model calls
    #[arg(value_parser = parse_name)]
    session: Option<String>,
    /// List every body and every part of a run, by the id that `cat` takes
    #[arg(long, requires = "session")]
    all: bool,
    /// List first the latest sessions, the largest, or those with the most uncached tokens
    #[arg(long, value_name = "BY", value_parser = one_of::<Order>(), conflicts_with = "session")]
    sort: Option<Order>,
    #[command(flatten)]
    filters: Filters,
}

impl Ls {
    pub fn run(self, global: &Global) -> Result<bool> {
        let sd_session = global.sd_session()?;
        ensure!(
            self.filters.is_empty() || self.session.is_none() && sd_session.is_none(),
            "filters choose among a store's sessions; for those whose names start alike, use --prefix"
        );
        match (sd_session, &self.session) {
            (Some(session), None) => print_sessions(&[(None, session.listed())], global.json)?,
            (Some(session), name) => {
                session.check_name(name.as_deref())?;
                list_sd_bodies(&session, global.json)?;
            }
            (None, None) => return list_sessions(global, &self.filters.filter(), self.sort),
            (None, Some(name)) => {
                let store = global.store(false)?;
                let mut calls = Calls::open(store.session(name)?)?;
                if calls.is_log() && (self.all || calls.is_empty()) {
                    list_bodies(&mut calls, global.json)?;
                } else if self.all {
                    list_parts(calls.session(), global.json)?;
                } else {
                    list_calls(&mut calls, global.json)?;
                }
                return Ok(report_damage(calls.damage()));
            }
        }
        Ok(true)
    }
}

fn list_sessions(global: &Global, filter: &Filter, order: Option<Order>) -> Result<bool> {
    let mut store = global.whole_store(false)?;
    let tenants = match &global.tenant {
        Some(tenant) => vec![tenant.clone()],
        None => store.tenants()?,
    };
    let mut sessions = Vec::new();
    let mut is_well = true;
    for tenant in &tenants {
        store.set_tenant(tenant);
        let listed = bodycut_calls::list(&store, |damage| {
            output::say(damage);
            is_well = false;
        })?;
        sessions.extend(
            listed
                .into_iter()
                .filter(|session| filter.takes(session))
                .map(|session| (Some(&**tenant), session)),
        );
    }
    if let Some(order) = order {
        sessions.sort_by(|(_, a), (_, b)| order.key(a).cmp(&order.key(b)));
    }
    print_sessions(&sessions, global.json)?;
    Ok(is_well)
}

#[derive(Serialize)]
struct SessionLine<'a> {
    tenant: Option<String>,
    #[serde(flatten)]
    session: &'a Listed,
}

fn print_sessions(sessions: &[(Option<&str>, Listed)], json: bool) -> Result<()> {
    let headings = [
        "TENANT",
        "SESSION",
        ">CALLS",
        ">TOKENS IN",
        ">CACHED",
        ">OUT",
        ">WIRE",
        ">LANDED",
        ">LANDED-%",
        "ACTIVE",
        "STATUS",
    ];
    let has_one_tenant = sessions.iter().all(|(tenant, _)| *tenant == sessions[0].0);
    let hidden = usize::from(has_one_tenant);
    let mut table = Table::new(json, &headings[hidden..]);
    for (tenant, session) in sessions {
        let Listed { info, overview } = session;
        table.row(&SessionLine { tenant: tenant.map(escape), session }, || {
            let status = match overview.outcome.failure() {
                Some(failure) => format!("failed in {}: {}", failure.name, failure.error),
                None => overview.outcome.word().into(),
            };
            let cells = [
                escape(tenant.unwrap_or_default()),
                escape(&info.name),
                overview.calls.to_string(),
                number(overview.usage.input_tokens),
                number(overview.usage.cached_tokens),
                number(overview.usage.output_tokens),
                size(info.wire),
                size(info.landed),
                output::percent(session.landed_pct()),
                time::from_seconds(session.last_active()),
                status,
            ];
            cells.into_iter().skip(hidden).collect()
        })?;
    }
    Ok(table.flush()?)
}

fn list_sd_bodies(session: &SdSession, json: bool) -> Result<()> {
    let mut table = Table::new(json, &["ID", "ROLE", ">BYTES", ">LANDED", ">DEPTH"]);
    for entry in session.cutter.ledger().entries() {
        let id = escape(&entry.id);
        let role = entry.labels().role;
        let landed = entry.record.len() + 1;
        let object = json!({"id": id, "role": role, "bytes": entry.len, "landed": landed, "depth": entry.depth});
        table.row(&object, || {
            vec![id, role, entry.len.to_string(), landed.to_string(), entry.depth.to_string()]
        })?;
    }
    Ok(table.flush()?)
}

/// A stored body.
#[derive(Serialize)]
struct BodyLine {
    id: String,
    role: &'static str,
    bytes: usize,
    new: usize,
}

fn list_bodies(calls: &mut Calls, json: bool) -> Result<()> {
    let mut table = Table::new(json, &["ID", "ROLE", ">BYTES", ">NEW"]);
    calls.for_each_logged(|body, role| {
        let line = BodyLine { id: escape(&body.id), role, bytes: body.len, new: body.new_len };
        let cells =
            || vec![line.id.clone(), role.into(), line.bytes.to_string(), line.new.to_string()];
        anyhow::Ok(table.row(&line, cells)?)
    })?;
    Ok(table.flush()?)
}

#[derive(Serialize)]
struct CallLine<'a> {
    #[serde(flatten)]
    call: &'a Call,
    /// In a log, its request.
    #[serde(flatten)]
    body: Option<BodyLine>,
}

fn list_calls(calls: &mut Calls, json: bool) -> Result<()> {
    let headings = [
        ">#",
        "CALL",
        "STARTED",
        "MODEL",
        ">TOKENS IN",
        ">CACHED",
        ">OUT",
        ">REQUEST",
        ">RESPONSE",
        "STATUS",
    ];
    let mut table = Table::new(json, &headings);
    for index in 0..calls.len() {
        let call = calls.get(index)?;
        let mut body = None;
        if let ([Some(request), _], "log") = (calls.bodies(index)?, call.source) {
            let id = escape(&request.id);
            body = Some(BodyLine { id, role: "request", bytes: request.len, new: request.new_len });
        }
        table.row(&CallLine { call: &call, body }, || call_cells(&call))?;
    }
    table.flush()?;
    if calls.is_empty() {
        output::say(why_no_calls(calls));
    }
    Ok(())
}

fn call_cells(call: &Call) -> Vec<String> {
    vec![
        call.number.to_string(),
        escape(&call.id),
        call.started.map_or("-".into(), time::from_micros),
        if call.model.is_empty() { "-".into() } else { escape(&call.model) },
        number(call.usage.input_tokens),
        number(call.usage.cached_tokens),
        number(call.usage.output_tokens),
        number(call.request.as_ref().map(|request| request.len)),
        number(call.response.as_ref().map(|response| response.len)),
        call.error_gist().map_or(call.status.to_string(), |error| format!("error: {error}")),
    ]
}

fn list_parts(session: &mut Session, json: bool) -> Result<()> {
    let mut table = Table::new(json, &["ID", "KIND", ">BYTES"]);
    let listed = for_each_part(session, |id, kind, len| {
        let id = escape(id);
        let object = json!({"id": id, "kind": kind, "bytes": len});
        anyhow::Ok(table.row(&object, || vec![id, kind.into(), len.to_string()])?)
    });
    table.flush()?;
    listed
}
