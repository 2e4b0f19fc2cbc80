//! Reading many sessions on every core.

use std::sync::mpsc;

use bodycut_store::Store;

/// A thread takes at most so many sessions in a row. Neighbours are packed together.
const MAX_RUN: usize = 64;

/// Calls `read` for each name, on every core. `visit` gets the outcomes in order, and returns
/// whether to go on.
pub fn for_each_session<T: Send, E>(
    store: &Store,
    names: &[String],
    read: impl Fn(&Store, &str) -> T + Sync,
    mut visit: impl FnMut(&str, T) -> Result<bool, E>,
) -> Result<(), E> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let wanted = if cores.min(names.len()) > 1 { cores.min(names.len()) } else { 0 };
    // A database may have no connection to spare, and a read-only file of format 1 has none.
    let stores: Vec<_> = (0..wanted).map_while(|_| store.connect().ok()).collect();
    let threads = stores.len();
    let run = names.len().div_ceil(4 * threads.max(1)).clamp(1, MAX_RUN);
    std::thread::scope(|scope| {
        let mut outcomes = Vec::new();
        for (thread, store) in stores.into_iter().enumerate() {
            let (sender, receiver) = mpsc::sync_channel(2 * run);
            outcomes.push(receiver);
            let read = &read;
            scope.spawn(move || {
                let mut own = names.chunks(run).skip(thread).step_by(threads).flatten();
                own.try_for_each(|name| sender.send(read(&store, name)).ok());
            });
        }
        for (place, name) in names.iter().enumerate() {
            let outcome = match threads {
                0 => read(store, name),
                _ => outcomes[place / run % threads].recv().expect("its thread has not panicked"),
            };
            if !visit(name, outcome)? {
                break;
            }
        }
        Ok(())
    })
}
