//! Start-up: follows the keepers that live, and settles for those that do not.

use std::{
    collections::HashMap,
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use super::{ChangeLock, Daemon, Duties, lock, stop::KEEPER_PATIENCE};
use crate::{
    keeper,
    life::recovery::Order,
    os::{FifoWriter, Process, Wake},
    store::{Home, TaskDir},
    task::{Failure, Outcome, Reason, TaskId},
};

impl Daemon {
    /// `origins` has the directories that tasks were copied or moved from.
    pub(super) fn take_over(
        self: &Arc<Self>,
        origins: &HashMap<TaskId, TaskDir>,
        duties: Duties,
    ) -> io::Result<()> {
        let keepers = keeper::all_keepers(&self.home);
        let mut entries = self.registry.held();
        // A finished task is on the shelf, though its keeper may not have left yet.
        let kept =
            keepers.iter().filter_map(|(dir, _)| TaskId::parse(dir.path().file_name()?.to_str()?));
        entries.extend(kept.filter_map(|id| self.registry.get(id)));
        entries.sort_by_key(|entry| entry.id);
        entries.dedup_by_key(|entry| entry.id);
        for entry in entries {
            let (record, dir) = (entry.record(), &entry.dir);
            let own: Vec<_> =
                keepers.iter().filter(|(of, _)| of == dir).map(|(_, it)| it).collect();
            let unread =
                (record.inbox_seen + 1..).take_while(|next| dir.has_command(*next)).count();
            if record.status().is_finished() && unread == 0 && own.is_empty() {
                continue;
            }
            let Some(change) = self.change_blocking(&entry) else { continue };
            change.update(|state| state.posted += unread as u64);
            if let Some(fifo) = attach(dir, &own)? {
                fifo.wake(Wake::Inbox);
                change.supervise(fifo, None, Vec::new());
                continue;
            }
            let order = origins.get(&entry.id).and_then(|origin| change.yield_to_original(origin));
            // Ending a lost run's strays may take the whole grace period, which others need not wait.
            // But a daemon that is opened for one command has no later.
            let can_wait = record.status().is_live() && duties != Duties::None;
            if can_wait || change.settle(None, order.clone()).is_err() {
                lock(&self.queue).set_live(&record);
                tokio::spawn(self.clone().settle(entry.clone(), None, order));
            }
        }
        let is_deleted = |(dir, _): &(TaskDir, Process)| !dir.path().exists();
        let unlisted: Vec<_> = keepers.into_iter().filter(is_deleted).collect();
        if !unlisted.is_empty() {
            let patience = self.config.grace() + KEEPER_PATIENCE;
            thread::Builder::new().spawn(move || end_unlisted(&unlisted, patience))?;
        }
        Ok(())
    }
}

impl ChangeLock {
    /// A copy of a task that its original is still working on must neither run nor be reported.
    fn yield_to_original(&self, origin: &TaskDir) -> Option<Order> {
        let is_served = Home::of(origin)?.daemon_url().is_some();
        if !origin.path().exists() || !(is_served || self.entry.record().status().is_live()) {
            return None;
        }
        self.daemon.discard_outbox(self.entry.id);
        let message = format!("this is a copy of {}, which runs there", origin.path().display());
        let failure =
            Failure::new(Reason::Lost, message).with_hint("send a message to run it here too");
        Some(Order::Finish { outcome: Outcome::Failed(failure), unsent: self.takes_prose() })
    }
}

/// Connects to the task's keeper, if one lives. It can be reached even if its FIFO was deleted.
fn attach(dir: &TaskDir, keepers: &[&Process]) -> io::Result<Option<FifoWriter>> {
    let path = dir.file(TaskDir::FIFO);
    let deleted = keepers.iter().find_map(|keeper| keeper.deleted_file(&path));
    match FifoWriter::attach(&deleted.unwrap_or(path)) {
        Err(error) if !crate::os::is_shortage(&error) => Ok(None),
        attached => attached,
    }
}

/// Ends the tasks whose directories were deleted while no daemon ran, since nobody else can.
fn end_unlisted(keepers: &[(TaskDir, Process)], patience: Duration) {
    for (dir, process) in keepers {
        if !process.leads_session() {
            tracing::warn!("ending a task whose directory was deleted: {}", dir.path().display());
        }
        process.terminate();
    }
    let deadline = Instant::now() + patience;
    while keepers.iter().any(|(_, process)| process.is_alive()) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(100));
    }
    // Their guards then end the rest.
    keepers.iter().filter(|(_, it)| !it.leads_session()).for_each(|(_, keeper)| keeper.kill());
}
