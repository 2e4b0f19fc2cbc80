//! `bodycut ls`.

use anyhow::Result;
use bodycut_store::{Session, SessionInfo};
use serde_json::json;

use super::{Global, list_sessions};
use bodycut_calls::calls::Conversation;
use bodycut_calls::langsmith as traced;
use bodycut_calls::output::{self, Report, parse_name, size, spell_name};
use bodycut_calls::sd::SdSession;

#[derive(clap::Args)]
pub struct Ls {
    /// List this session's bodies, or its model calls if it is traced
    #[arg(value_parser = parse_name)]
    session: Option<String>,
    /// In a traced session, list every part of every run, by the id that `cat` takes
    #[arg(long, requires = "session")]
    all: bool,
}

impl Ls {
    pub fn run(self, global: &Global) -> Result<bool> {
        match (global.sd_session()?, &self.session) {
            (Some(session), None) => print_sessions(&[(None, summarise(&session))], global.json)?,
            (Some(session), name) => {
                session.check_name(name.as_deref())?;
                list_sd_bodies(&session, global.json)?;
            }
            (None, None) => {
                let mut store = global.whole_store(false)?;
                let mut sessions = Vec::new();
                let mut is_well = true;
                for tenant in global
                    .tenant
                    .clone()
                    .map_or_else(|| store.tenants(), |tenant| Ok(vec![tenant]))?
                {
                    store.set_tenant(&tenant);
                    for session in list_sessions(&store, &mut is_well)? {
                        sessions.push((Some(tenant.clone()), session));
                    }
                }
                print_sessions(&sessions, global.json)?;
                return Ok(is_well);
            }
            (None, Some(name)) => {
                let store = global.store(false)?;
                let session = store.session(name)?;
                match (session.info().is_traced, self.all) {
                    (false, _) => list_bodies(session, global.json)?,
                    (true, true) => list_parts(session, global.json)?,
                    (true, false) => return list_calls(Conversation::open(session)?, global.json),
                }
            }
        }
        Ok(true)
    }
}

fn summarise(session: &SdSession) -> SessionInfo {
    let entries = session.cutter.ledger().entries();
    let written = humantime::parse_rfc3339_weak(&session.header.at).ok();
    SessionInfo {
        name: session.header.session.clone(),
        is_traced: false,
        calls: entries.iter().filter(|entry| entry.labels().role == "request").count() as u64,
        bodies: entries.len() as u64,
        wire: entries.iter().map(|entry| entry.len as u64).sum(),
        landed: session.landed,
        updated: written.map_or(0, output::unix_seconds),
    }
}

fn print_sessions(sessions: &[(Option<String>, SessionInfo)], json: bool) -> Result<()> {
    let headings = ["TENANT", "SESSION", ">CALLS", ">WIRE", ">LANDED", ">LANDED-%", "UPDATED"];
    let hidden = usize::from(sessions.iter().all(|(tenant, _)| *tenant == sessions[0].0));
    let mut report = Report::new(json, &headings[hidden..]);
    for (tenant, SessionInfo { name, is_traced, calls, bodies, wire, landed, updated }) in sessions
    {
        let (tenant, name) = (tenant.as_deref().map(spell_name), spell_name(name));
        let (share, updated) = (output::landed_pct(*landed, *wire), output::time(*updated));
        let object = json!({
            "session": name, "tenant": tenant, "traced": is_traced, "calls": calls, "bodies": bodies,
            "wire": wire, "landed": landed, "landed_pct": share, "updated": updated,
        });
        report.row(&object, || {
            let cells = [
                tenant.unwrap_or_default(),
                name,
                calls.to_string(),
                size(*wire),
                size(*landed),
                output::percent(share),
                updated,
            ];
            cells.into_iter().skip(hidden).collect()
        })?;
    }
    Ok(report.flush()?)
}

fn list_sd_bodies(session: &SdSession, json: bool) -> Result<()> {
    let mut report = Report::new(json, &["ID", "ROLE", ">BYTES", ">LANDED", ">DEPTH"]);
    for entry in session.cutter.ledger().entries() {
        let (id, role, landed) =
            (spell_name(&entry.id), entry.labels().role, entry.record.len() + 1);
        let object = json!({"id": id, "role": role, "bytes": entry.len, "landed": landed, "depth": entry.depth});
        report.row(&object, || {
            vec![id, role, entry.len.to_string(), landed.to_string(), entry.depth.to_string()]
        })?;
    }
    Ok(report.flush()?)
}

fn list_bodies(mut session: Session, json: bool) -> Result<()> {
    let mut report = Report::new(json, &["ID", "ROLE", ">BYTES", ">NEW"]);
    session.for_each(|_, body| {
        let (id, role) = (spell_name(&body.id), &body.labels.role);
        let object = json!({"id": id, "role": role, "bytes": body.len, "new": body.new_len});
        anyhow::Ok(report.row(&object, || {
            vec![id, role.clone(), body.len.to_string(), body.new_len.to_string()]
        })?)
    })?;
    report.flush()?;
    Ok(session.check_records()?)
}

fn list_calls(conversation: Conversation, json: bool) -> Result<bool> {
    let headings =
        ["CALL", "STARTED", "MODEL", ">TOKENS IN", ">OUT", "STATUS", ">REQUEST", ">RESPONSE"];
    let mut report = Report::new(json, &headings);
    let number = |number: Option<u64>| number.map_or("-".into(), |number| number.to_string());
    for facts in conversation.calls.iter().map(|call| call.facts()) {
        let Some(run) = &facts.run else { continue };
        report.row(&facts, || {
            let (started, model) =
                (run.started.clone().unwrap_or("-".into()), spell_name(&run.model));
            let [input, output, request, response] = [
                run.usage.input_tokens,
                run.usage.output_tokens,
                facts.request_bytes,
                facts.response_bytes,
            ]
            .map(number);
            vec![
                facts.call.clone(),
                started,
                model,
                input,
                output,
                run.status.into(),
                request,
                response,
            ]
        })?;
    }
    report.flush()?;
    if conversation.calls.is_empty() {
        output::say(traced::NO_CALLS);
    } else if !json {
        output::say(format_args!(
            "{}; `cat SESSION CALL:request` prints one, and --all lists the rest",
            traced::WHOSE_VIEW
        ));
    }
    Ok(conversation.report_damage())
}

fn list_parts(mut session: Session, json: bool) -> Result<()> {
    let mut report = Report::new(json, &["ID", "KIND", ">BYTES"]);
    traced::for_each_part(&mut session, |id, kind, len| {
        let id = spell_name(id);
        anyhow::Ok(report.row(&json!({"id": id, "kind": kind, "bytes": len}), || {
            vec![id, kind.into(), len.to_string()]
        })?)
    })?;
    Ok(report.flush()?)
}
