//! The options that choose sessions.

use anyhow::Result;
use bodycut_calls::names::unescape;
use bodycut_calls::{Filter, time};
use bodycut_store::{Damage, Store};

use crate::output;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Choosing sessions")]
pub struct Filters {
    /// Only those active since this time: an age like 2h, a date, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = time::parse_start)]
    since: Option<i64>,
    /// Only those active by this time. A date includes its day
    #[arg(long, value_name = "TIME", value_parser = time::parse_end)]
    until: Option<i64>,
    /// Only those that have failed
    #[arg(long)]
    failed: bool,
    /// Only those whose names start so
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
}

impl Filters {
    pub fn filter(&self) -> Filter {
        let Self { since, until, failed, .. } = *self;
        Filter { since, until, failed, prefix: unescape(self.prefix.as_deref().unwrap_or("")) }
    }

    pub fn is_empty(&self) -> bool {
        self.filter() == Filter::default()
    }

    /// Those of the named sessions, or else of all, that pass. Damage that may hide some is
    /// reported, and clears `is_well`.
    pub fn choose(
        &self,
        store: &Store,
        named: &[String],
        is_well: &mut bool,
    ) -> Result<Vec<String>> {
        let report = |damage: Damage| {
            output::say(damage);
            *is_well = false;
        };
        Ok(bodycut_calls::choose(store, named, &self.filter(), report)?)
    }
}
