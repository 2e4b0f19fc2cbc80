//! The command line. Each command returns whether all was well; an error is a failure too.

mod cat;
mod conform;
mod copy;
mod cut;
mod diff;
mod export;
mod filter;
mod grep;
mod history;
mod in_turn;
mod ls;
mod run;
mod serve;
mod sim;
mod upkeep;
mod verify;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use bodycut_store::{Location, Store};
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::output::{self, parse_name};
use bodycut_calls::names::escape;
use bodycut_calls::sd::{SdSession, is_sd};

/// Keeps every LLM request and response byte for byte, and stores the repeats once.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
struct Global {
    /// The store: a file, or a postgres:// URL. A path ending in .sd is one SkyWalking session
    #[arg(
        short,
        long,
        global = true,
        env = "BODYCUT_STORE",
        default_value = "bodycut.db",
        hide_env_values = true,
        value_hint = clap::ValueHint::FilePath,
        value_name = "STORE",
        value_parser = location()
    )]
    store: Location,
    /// Whose sessions to work on, in a store with several tenants
    #[arg(long, global = true, value_name = "NAME", value_parser = parse_name)]
    tenant: Option<String>,
    /// Report as one JSON object per line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Land logs in the store
    Cut(cut::Cut),
    /// Print one body's exact bytes, or every body with a line feed after each
    Cat(cat::Cat),
    /// List the sessions, or one session's calls
    Ls(ls::Ls),
    /// Find text, and the calls that first saw it and that dropped it
    Grep(grep::Grep),
    /// Rebuild and check everything, and name what is damaged
    Verify,
    /// Delete sessions for good
    Rm(upkeep::Rm),
    /// Recompress as tightly as possible, and give space back
    Compact,
    /// Copy sessions into another store: a backup, a merge or a move
    Copy(copy::Copy),
    /// Write calls as JSON Lines, or a session as a SkyWalking .sd file
    Export(export::Export),
    /// Run a program, and record its model calls
    Run(run::Run),
    /// Record calls as a proxy, receive LangSmith and OpenTelemetry traces, and serve the page
    Serve(serve::Serve),
    /// Show what each call's prompt kept, lost and changed
    History(history::History),
    /// Compare a call's prompt with the one before it, or with any other
    Diff(diff::Diff),
    /// Print a generated conversation as JSON Lines
    Sim(sim::Sim),
    /// Check a cutter against the reference; with no command, bodycut's own
    Conform(conform::Conform),
    /// Print a script that makes a shell complete commands and options
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn run(self) -> Result<bool> {
        let global = &self.global;
        match self.command {
            Command::Cut(command) => command.run(global),
            Command::Cat(command) => command.run(global),
            Command::Ls(command) => command.run(global),
            Command::Grep(command) => command.run(global),
            Command::Verify => verify::run(global),
            Command::Rm(command) => command.run(global),
            Command::Compact => upkeep::compact(global),
            Command::Copy(command) => command.run(global),
            Command::Export(command) => command.run(global),
            Command::Run(command) => command.run(global),
            Command::Serve(command) => command.run(global),
            Command::History(command) => command.run(global),
            Command::Diff(command) => command.run(global),
            Command::Sim(command) => command.run(),
            Command::Conform(command) => command.run(global),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "bodycut", &mut script);
                Ok(std::io::stdout().write_all(&script).map(|()| true)?)
            }
        }
    }
}

impl Global {
    /// The SkyWalking session, if `--store` names a file or a folder of one.
    fn sd_session(&self) -> Result<Option<SdSession>> {
        let path = self.store.file().filter(|path| is_sd(path) || path.is_dir());
        Ok(path.map(SdSession::open).transpose()?)
    }

    /// The store, for work on all tenants.
    fn whole_store(&self, may_create: bool) -> Result<Store> {
        open_store(&self.store, may_create)
    }

    /// The store, set to the chosen tenant or to the only one.
    fn store(&self, may_create: bool) -> Result<Store> {
        let mut store = self.whole_store(may_create)?;
        match (&self.tenant, &store.tenants()?[..]) {
            (Some(tenant), _) | (None, [tenant]) => store.set_tenant(tenant),
            (None, []) => {}
            (None, tenants) => {
                let names: Vec<_> = tenants.iter().map(|tenant| escape(tenant)).collect();
                bail!(
                    "this store has several tenants; pick one with --tenant: {}",
                    names.join(", ")
                );
            }
        }
        Ok(store)
    }
}

fn location() -> impl TypedValueParser<Value = Location> {
    PathBufValueParser::new().map(Location::new)
}

fn check_file(path: &Path, may_create: bool) -> Result<()> {
    ensure!(
        !is_sd(path),
        "this command works on a store, not on an .sd file; `bodycut cut {}` puts that in one",
        path.display()
    );
    ensure!(
        may_create || path.try_exists()?,
        "there is no store at {path:?}; `bodycut cut LOG` makes one"
    );
    Ok(())
}

fn open_store(location: &Location, may_create: bool) -> Result<Store> {
    if let Some(path) = location.file() {
        check_file(path, may_create)?;
    }
    let mut bar = None;
    let show_migration = |done, total| {
        let bar = bar.get_or_insert_with(|| {
            output::say(format_args!("migrating {location:?} from format 1"));
            output::progress_bar(Some(total))
        });
        bar.set_position(done);
    };
    let mut store = location.open(may_create, show_migration)?;
    if bar.is_some() {
        // The store may be read-only, and `rm` sees to this in any case.
        for tenant in store.tenants()? {
            store.set_tenant(&tenant);
            bodycut_calls::langsmith::place_old_feedback(&mut store).ok();
        }
        store.set_tenant(bodycut_store::DEFAULT_TENANT);
    }
    Ok(store)
}

/// Beside a server, a session that was listed may be removed or merged before its turn. That is a
/// failure only if the user named it.
fn unless_gone<T: Default>(outcome: Result<T>, name: &str, is_named: bool) -> Result<T> {
    let Err(error) = outcome else { return outcome };
    let is_gone = error.downcast_ref().is_some_and(bodycut_store::Error::is_gone)
        || error.downcast_ref().is_some_and(bodycut_calls::Error::is_gone);
    if is_named || !is_gone {
        return Err(error);
    }
    output::say(format_args!("{} was removed, or merged into another session", escape(name)));
    Ok(T::default())
}

/// Says on stderr what was damaged, and returns whether all was well.
fn report_damage(damage: &[bodycut_store::BodyError]) -> bool {
    damage.iter().for_each(output::say);
    damage.is_empty()
}

/// Why a session has no calls to show.
fn why_no_calls(calls: &bodycut_calls::Calls) -> String {
    let why = if calls.is_log() {
        "its bodies hold no requests"
    } else {
        "none of its runs or spans is one"
    };
    let name = escape(&calls.info().name);
    format!("{name} has no model calls, since {why}; `ls {name} --all` lists what it holds")
}

/// Parses one of an enum's names, and lists them in the help.
fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: strum::VariantNames
        + std::str::FromStr<Err = strum::ParseError>
        + Clone
        + Send
        + Sync
        + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse())
}
