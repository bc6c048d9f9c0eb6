//! Stop, for one task with its children, and for all of them at shutdown.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};

use super::{Caller, Daemon, Entry, lock};
use crate::{
    api::Refusal,
    keeper,
    os::Ring,
    task::{Command, Outcome, Reason, Span},
};

/// What a keeper gets beyond the grace period, before it is taken to be stuck and is killed.
const KEEPER_PATIENCE: Duration = Duration::from_secs(20);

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
        // On its own task, so that a caller who hangs up does not leave the children running.
        let stopping = tokio::spawn(self.clone().stop_family(entry.clone(), grace));
        stopping.await.map_err(std::io::Error::from)?
    }

    fn stop_family(
        self: Arc<Self>,
        entry: Arc<Entry>,
        grace: Option<Span>,
    ) -> BoxFuture<'static, Result<(), Refusal>> {
        Box::pin(async move {
            // The parent first: until it is gone it could start another child.
            let task = entry.clone();
            if let Some(keepers_gone) =
                self.blocking(move |daemon| Ok(daemon.ask_to_stop(&task, grace))).await?
            {
                self.outlast_keeper(&entry, keepers_gone, grace).await;
            }
            let children = self.registry.children(entry.id);
            let stops = children.into_iter().map(|child| self.clone().stop_family(child, grace));
            join_all(stops).await.into_iter().collect()
        })
    }

    /// If a keeper has to do it, returns how many had gone before that one.
    fn ask_to_stop(self: &Arc<Self>, entry: &Arc<Entry>, grace: Option<Span>) -> Option<u64> {
        let _changing = entry.change();
        let state = entry.state();
        if state.record.status.is_finished() {
            return None;
        }
        let reason = Reason::Requested;
        entry.update(|state| state.stopping = Some(reason));
        if self.post(entry, &Command::Stop { reason, grace }).is_err() {
            // The disk is full or the directory is gone, and stop must still work.
            if entry.dir.post_bare_stop(state.posted + 1).is_ok() {
                entry.update(|state| state.posted += 1);
            }
            match &state.keeper {
                Some(keeper) => keeper.ring(Ring::Stop),
                None => self.finish_unkept(entry, Outcome::Stopped(reason)),
            }
        }
        state.keeper.map(|_| state.keepers_gone)
    }

    async fn outlast_keeper(&self, entry: &Entry, keepers_gone: u64, grace: Option<Span>) {
        let grace = grace.unwrap_or(self.config.grace).duration().unwrap_or_default();
        while !entry
            .until(Some(grace + KEEPER_PATIENCE), |state| state.keepers_gone > keepers_gone)
            .await
        {
            tracing::warn!(task = %entry.id, "the keeper does not stop; killing it");
            // The guard then ends the rest.
            keeper::keepers_of(&entry.dir).first().inspect(|keeper| keeper.kill());
        }
    }

    /// Stops every live task, resumably, and keeps the queue.
    pub async fn shut_down(self: &Arc<Self>) {
        self.leave();
        // Again, for a keeper that was being started just then.
        loop {
            let live = lock(&self.queue).live();
            let live: Vec<_> = live.into_iter().filter_map(|id| self.registry.get(id)).collect();
            if live.is_empty() {
                return self.flush_webhooks().await;
            }
            join_all(live.iter().map(|entry| async {
                let state = entry.state();
                match state.keeper {
                    Some(keeper) => {
                        entry.update(|state| {
                            state.stopping = state.keeper.as_ref().map(|_| Reason::Shutdown)
                        });
                        keeper.ring(Ring::Shutdown);
                        self.outlast_keeper(entry, state.keepers_gone, None).await;
                    }
                    None => tokio::task::yield_now().await,
                }
            }))
            .await;
        }
    }
}
