//! Keeping only what is recent.

use std::time::Duration;

use bodycut_store::{Result, Store};

use crate::landing::{STRAYS, merge};
use crate::time;

/// Removes the tenant's sessions in which nothing has landed for `age`, and returns their names.
///
/// What belongs to no session gathers in one that might never be idle. So that is moved into a
/// session for each tenth of `age`, named after its start, which then ages like any other.
pub fn remove_older_than(store: &mut Store, age: Duration) -> Result<Vec<String>> {
    let now = time::now() / 1_000_000;
    let age = i64::try_from(age.as_secs()).unwrap_or(i64::MAX);
    let removed = store.remove_idle_since(now.saturating_sub(age))?;
    let Ok(updated) = store.session(STRAYS).map(|strays| strays.info().updated) else {
        return Ok(removed);
    };
    let mut name =
        format!("{STRAYS}@{}", time::from_seconds(updated - updated % (age / 10).max(1)));
    store.write(|batch| {
        while !batch.rename(STRAYS, &name)? && !merge(batch, STRAYS, &name)? {
            name.push('~');
        }
        Ok(removed)
    })
}
