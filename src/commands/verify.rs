//! `bodycut verify`.

use std::io::Write;

use anyhow::Result;
use bodycut_reference::provider_body::check_summary;
use bodycut_reference::{Cutter, Error};
use bodycut_store::{Damage, Verified};
use serde_json::json;

use super::Global;
use crate::output::{self, count, size};
use bodycut_calls::names::escape;
use bodycut_calls::sd::SdSession;

pub fn run(global: &Global) -> Result<bool> {
    let (mut damages, mut unavailable) = (Vec::new(), Vec::new());
    let verified = match global.sd_session()? {
        Some(session) => verify_sd(session, &mut damages, &mut unavailable),
        None => global.whole_store(false)?.verify(|damage| damages.push(damage))?,
    };
    // The verdict must reach the exit code even if nobody reads the report.
    report(verified, &damages, &unavailable, global.json).ok();
    Ok(damages.is_empty())
}

fn verify_sd(
    mut session: SdSession,
    damages: &mut Vec<Damage>,
    unavailable: &mut Vec<Damage>,
) -> Verified {
    let (mut verified, mut bytes) = (Verified::default(), Vec::new());
    let name = Some((bodycut_store::DEFAULT_TENANT.into(), session.header.session.clone()));
    for id in session.ids() {
        let (list, why) = match session.cutter.rebuild(&id, &mut bytes) {
            Ok(()) => {
                verified.count(bytes.len());
                continue;
            }
            Err(Error::Damaged { why, .. }) => (&mut *damages, why),
            Err(_) => (&mut *unavailable, "its writer left out bytes that it needs".into()),
        };
        list.push(Damage { session: name.clone(), id: Some(id), why });
    }
    for record in &session.records {
        if let Err((id, why)) = check_summary(record) {
            damages.push(Damage { session: name.clone(), id: Some(id), why });
        }
    }
    verified
}

fn report(
    Verified { bodies, wire, mended }: Verified,
    damages: &[Damage],
    unavailable: &[Damage],
    json: bool,
) -> std::io::Result<()> {
    let mut out = output::stdout();
    for (state, list) in [("damaged", damages), ("unavailable", unavailable)] {
        for Damage { session, id, why } in list {
            let (tenant, session) =
                session.as_ref().map(|(tenant, name)| (escape(tenant), escape(name))).unzip();
            let id = id.as_deref().map(escape);
            if json {
                output::json_line(
                    &mut out,
                    &json!({"state": state, "tenant": tenant, "session": session, "id": id, "why": why}),
                )?;
                continue;
            }
            let tenant = tenant
                .filter(|tenant| tenant != bodycut_store::DEFAULT_TENANT)
                .map(|tenant| format!("(tenant {tenant})"));
            let place: Vec<_> = [session.or(Some("the database".into())), id, tenant]
                .into_iter()
                .flatten()
                .collect();
            writeln!(out, "{state}: {}: {}", place.join(" "), output::harmless(why))?;
        }
    }
    if json {
        let totals = json!({"ok": damages.is_empty(), "bodies": bodies, "wire": wire, "mended": mended, "damaged": damages.len(), "unavailable": unavailable.len()});
        output::json_line(&mut out, &totals)?;
    } else {
        write!(out, "{}, {}, rebuilt byte for byte", count(bodies, "body"), size(wire))?;
        for (number, state) in [(damages.len(), "damaged"), (unavailable.len(), "unavailable")]
            .iter()
            .filter(|(number, _)| *number > 0)
        {
            write!(out, "; {number} {state}")?;
        }
        if mended > 0 {
            let values = count(mended, "stored value");
            write!(out, "; {values} had to be mended, which `bodycut compact` makes lasting")?;
        }
        writeln!(out)?;
    }
    out.flush()
}
