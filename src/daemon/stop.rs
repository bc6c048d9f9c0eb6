//! Stop, for one task with its children, and for all of them at shutdown.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};

use super::{Caller, ChangeLock, Daemon, Entry, entry::EntryState, to_the_end};
use crate::{
    api::Refusal,
    keeper,
    life::recovery::Order,
    os::Wake,
    task::{Command, Outcome, Reason, Span},
};

/// What a keeper gets beyond the grace period, before it is taken to be stuck and is killed.
pub(super) const KEEPER_PATIENCE: Duration = Duration::from_secs(20);

/// A keeper has been told to stop.
struct Told {
    generation: u64,
    /// Otherwise it was told only through the FIFO, which a keeper that is just exiting misses.
    stored: bool,
}

impl Daemon {
    /// Returns once no process of the task, or of any task that it asked for, is left.
    pub async fn stop(
        self: &Arc<Self>,
        caller: &Caller,
        entry: &Arc<Entry>,
        grace: Option<Span>,
    ) -> Result<(), Refusal> {
        caller.may_write()?;
        if grace == Some(Span::NEVER) {
            return Err(Refusal::invalid("grace", "must end; give a duration such as \"2s\""));
        }
        to_the_end(self.clone().stop_family(entry.clone(), grace)).await
    }

    fn stop_family(
        self: Arc<Self>,
        entry: Arc<Entry>,
        grace: Option<Span>,
    ) -> BoxFuture<'static, Result<(), Refusal>> {
        Box::pin(async move {
            // The parent first: until it is gone it could start another child.
            let stopped = self.stop_one(&entry, grace).await;
            let children = self.registry.children(entry.id);
            let stops = children.into_iter().map(|child| self.clone().stop_family(child, grace));
            join_all(stops).await.into_iter().chain([stopped]).collect()
        })
    }

    async fn stop_one(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        grace: Option<Span>,
    ) -> Result<(), Refusal> {
        // A finished task is not waited for, as a deletion may hold it for long.
        while !entry.peek(EntryState::is_finished)
            && let Some(change) = self.change(entry).await
            && let Some(told) = change.run(move |change| change.ask_to_stop(grace)).await?
        {
            self.wait_for_keeper_exit(entry, told.generation, grace).await;
            if told.stored {
                break;
            }
        }
        Ok(())
    }

    async fn wait_for_keeper_exit(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        generation: u64,
        grace: Option<Span>,
    ) {
        let grace = grace.and_then(Span::duration).unwrap_or(self.config.grace());
        while !entry.until(Some(grace + KEEPER_PATIENCE), |it| it.keepers_gone > generation).await {
            tracing::warn!(task = %entry.id, "the keeper does not stop; killing it");
            // If the home was moved, the keeper is not found, and sees no inbox.
            entry.wake_keeper(Wake::Stop);
            let dir = entry.dir.clone();
            let kill = move |_: &Arc<Self>| {
                // The guard then ends the rest.
                let found = keeper::keepers_of(&dir);
                found.first().inspect(|keeper| keeper.kill());
                found.iter().for_each(|process| process.resume());
                Ok(())
            };
            let _ = self.blocking(kill).await;
        }
    }

    /// Stops every live task, resumably, and keeps the queue.
    pub async fn shut_down(self: &Arc<Self>) {
        self.stop_launching().await;
        let stop = async |entry: Arc<Entry>| {
            let Some(change) = self.change(&entry).await else { return };
            let EntryState { keeper, keepers_gone, .. } = entry.state();
            let Some(keeper) = keeper else {
                // It was lost before this daemon started, and its strays may be there still.
                let _ = change.run(|change| Ok(change.settle(None, None)?)).await;
                return;
            };
            change.update(|state| state.stopping = state.stopping.or(Some(Reason::Shutdown)));
            keeper.fifo.wake(Wake::Shutdown);
            drop((change, keeper));
            self.wait_for_keeper_exit(&entry, keepers_gone, None).await;
        };
        join_all(self.live_tasks().into_iter().map(stop)).await;
        self.flush_webhooks().await;
    }
}

impl ChangeLock {
    /// Returns the keeper to wait for, or `None` if the task has finished.
    fn ask_to_stop(&self, grace: Option<Span>) -> Result<Option<Told>, Refusal> {
        let (state, reason) = (self.entry.state(), Reason::Requested);
        if state.is_finished() {
            return Ok(None);
        }
        self.update(|state| state.stopping = Some(reason));
        let told =
            |stored| state.keeper.as_ref().map(|_| Told { generation: state.keepers_gone, stored });
        let Err(refusal) = self.post(&Command::Stop { reason, grace }) else {
            return Ok(told(true));
        };

        // The disk is full or the directory is gone, and stop must still work if it can.
        let stored = self.entry.dir.post_bare_stop(state.posted + 1).is_ok();
        self.update(|state| state.posted += u64::from(stored));
        if let Some(keeper) = &state.keeper {
            keeper.fifo.wake(Wake::Stop);
            return Ok(told(stored));
        }
        let order = Order::Finish { outcome: Outcome::Stopped { reason }, unsent: false };
        let settled = self.settle(None, Some(order));
        self.update(|state| state.stopping = None);
        settled?;
        if self.entry.peek(EntryState::is_finished) {
            return Ok(None);
        }
        let detail =
            format!("the stop could not be stored, so the task is still queued: {refusal}");
        Err(refusal.code.because(detail))
    }
}
