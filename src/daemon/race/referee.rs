//! Deciding a race. The verdict follows from the tasks' records alone, so a daemon that takes over
//! comes to the same one.

use std::sync::Arc;

use futures_util::future::{join_all, select_all};

use super::{Race, RaceRecord};
use crate::{
    api::Pick,
    daemon::{Daemon, entry::EntryState},
    task::{ScriptState, Status, TaskId, Time},
};

/// The race's status, and the entry that leads or has won.
fn judge(pick: Pick, entries: &[EntryState]) -> (Status, Option<TaskId>) {
    let contender = |entry: &EntryState| {
        let state = entry.record.state();
        let has_passed =
            entry.status() == Status::Success && state.check.as_ref()?.state == ScriptState::Passed;
        let diff = state.checked_changes.filter(|diff| has_passed && diff.files_changed > 0)?;
        let size = (pick == Pick::Smallest).then_some((
            diff.binary_files,
            diff.insertions + diff.deletions,
            diff.files_changed,
        ));
        Some((size, state.finished_at, entry.record.id()))
    };
    let best = entries.iter().filter_map(contender).min().map(|(.., id)| id);
    let open: Vec<_> =
        entries.iter().map(EntryState::status).filter(|it| !it.is_finished()).collect();
    match best {
        Some(_) if pick == Pick::First || open.is_empty() => (Status::Success, best),
        None if open.is_empty() => (Status::Error, None),
        _ if open.iter().all(|status| *status == Status::Waiting) => (Status::Waiting, best),
        _ => (Status::Running, best),
    }
}

impl Daemon {
    pub(super) async fn referee(self: Arc<Self>, race: Arc<Race>) {
        let (entries, pick) = (self.entries_of(&race), race.record().pick);
        let mut watches: Vec<_> = entries.iter().map(|entry| entry.watch()).collect();
        let (status, winner) = loop {
            let states = watches.iter_mut().map(|watch| watch.borrow_and_update().clone());
            let (status, winner) =
                judge(pick, &states.filter(|it| !it.deleted).collect::<Vec<_>>());
            if status.is_finished() {
                break (status, winner);
            }
            race.record.send_if_modified(|it| std::mem::replace(&mut it.status, status) != status);
            tokio::select! {
                biased;
                _ = select_all(watches.iter_mut().map(|watch| Box::pin(watch.changed()))) => {}
                () = race.stop.notified() => break (winner.map_or(Status::Stopped, |_| Status::Success), winner),
            }
        };
        let (main, losers) =
            (self.tokens.main_caller(), entries.iter().filter(|it| Some(it.id) != winner));
        let stopped = join_all(losers.map(|entry| self.stop(&main, entry, None))).await;

        let record = RaceRecord { status, winner, finished_at: Some(Time::now()), ..race.record() };
        let stored = record.clone();
        let stored = self.blocking(move |daemon| {
            daemon.store_race(&stored)?;
            daemon.forget_race_if_empty(stored.race_id);
            Ok(())
        });
        for refusal in stopped.into_iter().chain([stored.await]).filter_map(Result::err) {
            tracing::warn!(race = %race.id, "at its end: {refusal}");
        }
        race.record.send_replace(record);
    }
}
