//! `bodycut cat`.

use std::fs::File;
use std::io::{self, IoSlice, IsTerminal, Write};
use std::os::fd::AsFd;

use anyhow::Result;
use bodycut_reference::Cutter;
use bodycut_store::{Error, Session};

use super::{Global, chosen_sessions, open_session};
use bodycut_calls::calls::Conversation;
use bodycut_calls::langsmith as traced;
use bodycut_calls::output::{self, parse_name};
use bodycut_calls::sd::SdSession;

#[derive(clap::Args)]
pub struct Cat {
    /// Without it, every session in turn
    #[arg(value_parser = parse_name)]
    session: Option<String>,
    /// Print only this body, with nothing added
    #[arg(value_parser = parse_name)]
    id: Option<String>,
}

impl Cat {
    pub fn run(self, global: &Global) -> Result<bool> {
        let mut printer = Printer::new(self.id.is_none())?;
        if let Some(session) = global.sd_session()? {
            self.print_sd(session, &mut printer)?;
        } else {
            let store = global.store(false)?;
            for name in chosen_sessions(&store, self.session.as_ref(), &mut printer.is_whole)? {
                if let Some(session) = open_session(&store, &name, &mut printer.is_whole)? {
                    self.print_stored(session, &mut printer)?;
                }
            }
        }
        printer.out.flush()?;
        Ok(printer.is_whole)
    }

    fn print_sd(&self, mut session: SdSession, printer: &mut Printer) -> Result<()> {
        session.check_name(self.session.as_deref())?;
        let (ids, mut bytes) =
            (self.id.clone().map_or_else(|| session.ids(), |id| vec![id]), Vec::new());
        ids.iter().try_for_each(|id| {
            printer.print(
                session.cutter.rebuild(id, &mut bytes).map(|()| vec![&*bytes]).map_err(Error::Body),
            )
        })
    }

    fn print_stored(&self, mut session: Session, printer: &mut Printer) -> Result<()> {
        match (&self.id, session.info().is_traced) {
            (Some(id), true) => {
                let mut bytes = Vec::new();
                printer
                    .print(traced::read(&mut session, id, &mut bytes).map(|()| vec![&*bytes]))?;
                if !printer.is_whole {
                    output::say(
                        "a call's bodies are CALL:request and CALL:response; `ls SESSION --all` lists every id",
                    );
                }
                Ok(())
            }
            (Some(id), false) => {
                printer.print(session.find(id).and_then(|body| session.pieces(&body)))
            }
            (None, true) => {
                let mut conversation = Conversation::open(session)?;
                printer.is_whole &= conversation.report_damage();
                if conversation.calls.is_empty() && self.session.is_some() {
                    output::say(traced::NO_CALLS);
                }
                let mut bodies = conversation
                    .calls
                    .iter()
                    .flat_map(|call| [&call.request, &call.response])
                    .flatten()
                    .chain(&conversation.others);
                bodies.try_for_each(|body| printer.print(conversation.session.pieces(body)))
            }
            (None, false) => {
                session.for_each(|session, body| printer.print(session.pieces(&body)))?;
                session.check_records().or_else(|damage| printer.print(Err(damage)))
            }
        }
    }
}

struct Printer {
    out: io::BufWriter<File>,
    is_terminal: bool,
    ends_lines: bool,
    /// No body has been left out.
    is_whole: bool,
}

impl Printer {
    fn new(ends_lines: bool) -> io::Result<Self> {
        // `Stdout` itself would search every body for line feeds.
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let is_terminal = out.is_terminal();
        Ok(Self {
            out: io::BufWriter::with_capacity(64 << 10, out),
            is_terminal,
            ends_lines,
            is_whole: true,
        })
    }

    /// Prints a body from its pieces. One that cannot be read is reported, and costs no other.
    fn print(&mut self, body: Result<Vec<&[u8]>, Error>) -> Result<()> {
        let mut pieces = match body {
            Err(Error::Body(error)) => {
                output::say(error);
                self.is_whole = false;
                return Ok(());
            }
            other => other?,
        };
        pieces.extend(self.ends_lines.then_some(&b"\n"[..]));
        if self.is_terminal {
            return Ok(self.out.write_all(
                output::harmless(&String::from_utf8_lossy(&pieces.concat())).as_bytes(),
            )?);
        }
        let mut slices: Vec<_> =
            pieces.into_iter().filter(|piece| !piece.is_empty()).map(IoSlice::new).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = self.out.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }
}
