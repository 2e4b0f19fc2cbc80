//! `bodycut cat`.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use bodycut_reference::Cutter;
use bodycut_store::{Error, Session};

use super::{Global, chosen_sessions};
use crate::conversation::Conversation;
use crate::output::{self, parse_name};
use crate::sd_file::SdSession;
use crate::traced;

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
            let names = chosen_sessions(&store, self.session.as_ref())?;
            names
                .iter()
                .try_for_each(|name| self.print_stored(store.session(name)?, &mut printer))?;
        }
        printer.out.flush()?;
        Ok(printer.is_whole)
    }

    fn print_sd(&self, mut session: SdSession, printer: &mut Printer) -> Result<()> {
        session.check_name(self.session.as_deref())?;
        let ids = self.id.clone().map_or_else(|| session.ids(), |id| vec![id]);
        ids.iter()
            .try_for_each(|id| printer.print(|bytes| Ok(session.cutter.rebuild(id, bytes)?)))
    }

    fn print_stored(&self, mut session: Session, printer: &mut Printer) -> Result<()> {
        if let Some(id) = &self.id {
            return printer.print(|bytes| traced::read(&mut session, id, bytes));
        }
        if session.info().is_traced {
            let Conversation { mut session, calls, damage, .. } = Conversation::open(session)?;
            damage.iter().for_each(output::say);
            printer.is_whole &= damage.is_empty();
            let mut bodies =
                calls.iter().flat_map(|call| [&call.request, &call.response]).flatten();
            return bodies.try_for_each(|body| printer.print(|bytes| session.read(body, bytes)));
        }
        let mut unread = session.info().bodies;
        session.for_each(|session, body| {
            unread -= 1;
            printer.print(|bytes| session.read(&body, bytes))
        })?;
        if unread > 0 {
            output::say(format_args!(
                "the records of {} are damaged",
                output::count(unread, "body")
            ));
            printer.is_whole = false;
        }
        Ok(())
    }
}

struct Printer {
    out: io::BufWriter<std::fs::File>,
    is_terminal: bool,
    ends_lines: bool,
    /// No body has been left out.
    is_whole: bool,
    buffer: Vec<u8>,
}

impl Printer {
    fn new(ends_lines: bool) -> io::Result<Self> {
        // `Stdout` itself would search every body for line feeds.
        let out =
            std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?);
        let is_terminal = out.is_terminal();
        Ok(Self {
            out: io::BufWriter::with_capacity(64 << 10, out),
            is_terminal,
            ends_lines,
            is_whole: true,
            buffer: Vec::new(),
        })
    }

    /// Prints the body that `read` gives. One that cannot be read is reported, and costs no other.
    fn print(&mut self, read: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>) -> Result<()> {
        match read(&mut self.buffer) {
            Err(Error::Body(error)) => {
                output::say(error);
                self.is_whole = false;
                return Ok(());
            }
            other => other?,
        }
        if self.is_terminal {
            self.out
                .write_all(output::harmless(&String::from_utf8_lossy(&self.buffer)).as_bytes())?;
        } else {
            self.out.write_all(&self.buffer)?;
        }
        Ok(self.out.write_all(if self.ends_lines { b"\n" } else { b"" })?)
    }
}
