//! Deleting finished tasks: one, the old ones on request, or by the retention settings.

use std::{cmp::Reverse, collections::HashSet, sync::Arc, time::Duration};

use fs_err as fs;

use super::{Caller, ChangeLock, Daemon, Entry, entry::EntryState, shelf::Label, to_the_end};
use crate::{
    api::{Code, Damaged, Prune, Pruned, Refusal},
    git::Job,
    os,
    store::{self, TaskDir},
    task::{Span, TaskId, Time},
};

const RETENTION_INTERVAL: Duration = Duration::from_secs(60);

impl Daemon {
    pub async fn delete(
        self: &Arc<Self>,
        caller: &Caller,
        entry: Arc<Entry>,
    ) -> Result<(), Refusal> {
        caller.may_write()?;
        self.change_soon(&entry).await?.run(|change| change.remove()).await
    }

    pub async fn prune(self: &Arc<Self>, caller: Caller, prune: Prune) -> Result<Pruned, Refusal> {
        caller.may_write()?;
        if prune.older_than.is_none() && prune.keep.is_none() {
            let remedy = "or `keep` is needed; say which tasks to delete";
            return Err(Refusal::invalid("older_than", remedy));
        }
        let daemon = self.clone();
        to_the_end(async move {
            let own =
                daemon.registry.likely((None, usize::MAX), &caller.clues(), |it| caller.sees(it));
            let own: HashSet<_> = own.into_iter().map(|(_, id)| id).collect();
            Ok(daemon.remove_old(&caller, &prune, |id| own.contains(&id)).await)
        })
        .await
    }

    /// Each with when it finished, in the order in which they can be deleted.
    fn old_tasks(&self, prune: &Prune, counts: impl Fn(TaskId) -> bool) -> Vec<(TaskId, i64)> {
        let look = |it: &Label| {
            (it.finished_at < i64::MAX).then_some((it.finished_at, it.created_at, it.id))
        };
        let mut finished = self.registry.survey(look);
        finished.retain(|(.., id)| counts(*id));
        finished.sort_unstable_by_key(|task| Reverse(*task));
        let cutoff =
            prune.older_than.and_then(Span::duration).map(|age| Time::now().minus(age).micros());
        let is_due = |(rank, (finished_at, ..)): &(usize, (i64, i64, TaskId))| {
            Some(*finished_at) < cutoff || prune.keep.is_some_and(|keep| *rank >= keep)
        };
        let due = finished.into_iter().enumerate().filter(is_due).map(|(_, task)| task);
        // A task whose directory another works in goes after that one, which is the newer.
        let (mut hosts, others): (Vec<_>, Vec<_>) =
            due.partition(|(.., id)| !self.registry.guests(*id).is_empty());
        hosts.sort_by_key(|(_, created_at, _)| Reverse(*created_at));
        others.into_iter().chain(hosts).map(|(finished_at, _, id)| (id, finished_at)).collect()
    }

    async fn remove_old(
        self: &Arc<Self>,
        caller: &Caller,
        prune: &Prune,
        counts: impl Fn(TaskId) -> bool,
    ) -> Pruned {
        let (mut pruned, mut gone) = (Pruned::default(), HashSet::<TaskId>::new());
        for (id, finished_at) in self.old_tasks(prune, counts) {
            let Some(entry) = self.registry.get(id).filter(|entry| caller.sees(entry)) else {
                continue;
            };
            let guests = self.registry.guests(id);
            let removed = match guests.iter().find(|guest| !gone.contains(&guest.id)) {
                Some(guest) => Err(in_use(guest, "delete")),
                None if prune.dry_run == Some(true) => Ok(()),
                None => self.remove_if_unchanged(&entry, finished_at).await,
            };
            match removed {
                Ok(()) => pruned.tasks.extend(gone.insert(id).then_some(id)),
                // Another call has deleted it.
                Err(refusal) if refusal.code == Code::NotFound => _ = gone.insert(id),
                Err(refusal) => {
                    pruned.failed.push(Damaged { task_id: id, problem: refusal.detail })
                }
            }
        }
        pruned
    }

    async fn remove_if_unchanged(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        finished_at: i64,
    ) -> Result<(), Refusal> {
        let change = self.change_soon(entry).await?;
        if entry.label().finished_at != finished_at {
            return Err(Code::WrongState.because(format!("task {} has just gone on", entry.id)));
        }
        change.run(|change| change.remove()).await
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
                // A webhook that is still owed needs its task.
                let (main, counts) = (daemon.tokens.main_caller(), |id| !daemon.owes_webhooks(id));
                for kept in daemon.remove_old(&main, &rule, counts).await.failed {
                    tracing::warn!(task = %kept.task_id, "not pruned: {}", kept.problem);
                }
                tokio::time::sleep(pause).await;
            }
        });
    }
}

impl ChangeLock {
    fn remove(&self) -> Result<(), Refusal> {
        let (Self { daemon, entry, .. }, state) = (self, self.entry.state());
        if !state.is_finished() {
            let (id, status) = (entry.id, state.status());
            return Err(Code::WrongState.because(format!("task {id} is {status}; stop it first")));
        }
        entry.check_detached()?;
        daemon.check_not_on_offer(entry)?;
        let follower = daemon.follower_of(entry.id).map(|id| (id, "is queued to run after"));
        if let Some((id, tie)) =
            follower.or(daemon.paying_task(entry).map(|id| (id, "has a budget that pays for")))
        {
            let remedy = "wait for that one, or stop it";
            return Err(Code::WrongState.because(format!("task {id} {tie} this task; {remedy}")));
        }
        let guests = daemon.registry.guests(entry.id);
        if let Some(guest) = guests.iter().find(|guest| !guest.peek(EntryState::is_finished)) {
            return Err(in_use(guest, "stop"));
        } else if let Some(guest) = guests.iter().find(|it| it.record().spec().worktree.is_some()) {
            // Its branch may be in a repository that would go with this directory.
            return Err(in_use(guest, "delete"));
        }
        if let Some(worktree) = state.record.spec().worktree.clone() {
            let what = "the task is kept, since its work cannot be saved";
            daemon.run_git::<()>(Job::Remove(*worktree), Code::WrongState, what)?;
        }
        daemon.close_account(entry)?;
        // One rename, so that a crash leaves either the whole task or none.
        let doomed = TaskDir::new(daemon.home.staging().join(entry.id.to_string()));
        let _ = daemon.check_home();
        let moved = match fs::rename(entry.dir.path(), doomed.path()) {
            Ok(()) => &doomed,
            // It was deleted by hand, or the disk is too full even to rename.
            Err(_) => &entry.dir,
        };
        // At worst, a power cut brings the whole task back.
        let _ = store::sync_dir(&daemon.home.tasks());
        daemon.forget_keys(moved);
        daemon.registry.remove(entry);
        daemon.readings.forget(entry.id);
        state.record.spec().race.inspect(|race| daemon.forget_race_if_empty(*race));
        self.update(|state| state.deleted = true);
        daemon.announce(entry);
        match os::remove_tree(moved.path()) {
            Ok(()) => tracing::info!(task = %entry.id, "deleted"),
            Err(error) => tracing::warn!(task = %entry.id, "deleted, but files are left: {error}"),
        }
        // If the disk was too full for its lines, there is room now.
        let _ = daemon.update_ledger();
        Ok(())
    }
}

fn in_use(guest: &Entry, remedy: &str) -> Refusal {
    let id = guest.id;
    Code::WrongState
        .because(format!("task {id} works in this task's directory; {remedy} that one first"))
}
