//! Deleting finished tasks: one, the old ones on request, or by the retention settings.

use std::{cmp::Reverse, fs, io, sync::Arc, time::Duration};

use super::{Caller, Daemon, Entry};
use crate::{
    api::{Code, Damaged, Prune, Pruned, Refusal},
    git, os,
    store::{self, TaskDir},
    task::{Record, Span},
};

const RETENTION_INTERVAL: Duration = Duration::from_secs(60);

impl Daemon {
    pub async fn delete(
        self: &Arc<Self>,
        caller: &Caller,
        entry: Arc<Entry>,
    ) -> Result<(), Refusal> {
        caller.may_write()?;
        self.blocking(move |daemon| daemon.remove(&entry, None)).await
    }

    /// With `judged`, only if the task has not changed since that record.
    fn remove(&self, entry: &Arc<Entry>, judged: Option<&Record>) -> Result<(), Refusal> {
        let changing = entry.change();
        let record = entry.record();
        if !record.status.is_finished() || judged.is_some_and(|judged| judged.seq != record.seq) {
            let (id, status) = (entry.id, record.status);
            return Err(Code::WrongState.because(format!("task {id} is {status}; stop it first")));
        }
        if let Some(worktree) = &record.worktree {
            git::remove(worktree).map_err(|error| {
                Code::WrongState
                    .because(format!("the task is kept, since its work cannot be saved: {error}"))
            })?;
        }
        // One rename, so that a crash leaves either the whole task or none.
        let doomed = TaskDir::new(self.home.staging().join(entry.id.to_string()));
        let moved = match fs::rename(entry.dir.path(), doomed.path()) {
            Ok(()) => store::sync_dir(&self.home.tasks()).map(|()| &doomed)?,
            // It was deleted by hand, or the disk is too full even to rename.
            Err(_) => &entry.dir,
        };
        self.forget_keys(moved);
        self.registry.remove(entry);
        entry.update(|state| state.deleted = true);
        drop(changing);
        self.announce(entry);
        match os::remove_tree(moved.path()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(task = %entry.id, "cannot remove {}: {error}", moved.path().display());
            }
            _ => tracing::info!(task = %entry.id, "deleted"),
        }
        Ok(())
    }

    pub async fn prune(self: &Arc<Self>, caller: Caller, prune: Prune) -> Result<Pruned, Refusal> {
        caller.may_write()?;
        if prune.older_than.is_none() && prune.keep.is_none() {
            return Err(Refusal::invalid(
                "older_than",
                "or `keep` is needed; say which tasks to delete",
            ));
        }
        self.blocking(move |daemon| Ok(daemon.remove_old(&prune, |entry| caller.sees(entry)))).await
    }

    fn remove_old(&self, prune: &Prune, eligible: impl Fn(&Entry) -> bool) -> Pruned {
        let all = self.registry.all(eligible).into_iter().map(|entry| (entry.record(), entry));
        let mut finished: Vec<_> = all.filter(|(record, _)| record.status.is_finished()).collect();
        finished.sort_by_key(|(record, _)| Reverse(record.finished_at));
        let max_age = prune.older_than.and_then(Span::duration);
        let mut pruned = Pruned::default();
        for (rank, (record, entry)) in finished.iter().enumerate() {
            let too_old = max_age.zip(record.finished_at).is_some_and(|(max, at)| at.age() > max);
            if !too_old && prune.keep.is_none_or(|keep| rank < keep) {
                continue;
            }
            let removed =
                if prune.dry_run == Some(true) { Ok(()) } else { self.remove(entry, Some(record)) };
            match removed {
                Ok(()) => pruned.tasks.push(entry.id),
                Err(refusal) => {
                    pruned.failed.push(Damaged { task_id: entry.id, problem: refusal.detail })
                }
            }
        }
        pruned
    }

    pub(super) fn start_retention(self: &Arc<Self>) {
        let retention = self.config.retention;
        let rule = Prune {
            older_than: retention.max_age,
            keep: retention.max_count.map(usize::from),
            dry_run: None,
        };
        if rule.older_than.is_none() && rule.keep.is_none() {
            return;
        }
        let shortest = rule.older_than.and_then(Span::duration).unwrap_or(Duration::MAX);
        let pause = shortest.clamp(Duration::from_secs(1), RETENTION_INTERVAL);
        let daemon = self.clone();
        tokio::spawn(async move {
            loop {
                let rule = rule.clone();
                // A webhook that is still owed needs its task.
                let prune = move |daemon: &Arc<Self>| {
                    Ok(daemon.remove_old(&rule, |entry| !daemon.owes_webhooks(entry)))
                };
                for kept in daemon.blocking(prune).await.unwrap_or_default().failed {
                    tracing::warn!(task = %kept.task_id, "not pruned: {}", kept.problem);
                }
                tokio::time::sleep(pause).await;
            }
        });
    }
}
