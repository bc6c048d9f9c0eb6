//! Tasks that wait for others, for a time, or for another's work to be their base.

use std::sync::Arc;

use super::{Caller, ChangeLock, Daemon, Entry, dispatch::Obstacle, entry::EntryState, lock};
use crate::{
    api::{Code, Refusal},
    task::{Command, Failure, Reason, Record, SettingsChange, Status, TaskId, Time},
};

const MOST_DEPENDENCIES: usize = 256;

impl Daemon {
    pub(super) fn plan_after(
        &self,
        caller: &Caller,
        ids: &[String],
    ) -> Result<Vec<TaskId>, Refusal> {
        if ids.len() > MOST_DEPENDENCIES {
            return Err(Refusal::invalid(
                "after",
                format!("takes up to {MOST_DEPENDENCIES} tasks"),
            ));
        }
        let wrong = |refusal| Refusal::invalid("after", format_args!("is wrong: {refusal}"));
        ids.iter().map(|id| self.find(caller, id).map(|entry| entry.id).map_err(wrong)).collect()
    }

    /// For a queued task. Once it has started, a later message is not held back.
    pub(super) fn await_turn(&self, record: &Record) -> Result<(), Obstacle> {
        let (spec, state) = (record.spec(), record.state());
        if state.started_at.is_some() {
            return Ok(());
        }
        // Someone has seen it fail, and has sent it a message all the same.
        let is_resumed = state.pending.first() != Some(&1);
        let mut unfinished = None;
        for id in &spec.after {
            let fail = |how: &str| {
                let message = format!("task {}, which it was to follow, {how}", id.short());
                Err(Obstacle::Fail(Failure::new(Reason::Dependency, message)))
            };
            let Some(entry) = self.registry.get(*id) else {
                if is_resumed && spec.base_task != Some(*id) {
                    continue;
                }
                return fail("has been deleted");
            };
            match entry.peek(|it| (it.status(), it.record.state().reason)) {
                (Status::Success | Status::Idle, _) => {}
                (Status::Stopped, _) => return fail("was stopped"),
                (Status::Error, reason) => {
                    return fail(&format!("has failed ({})", reason.unwrap_or(Reason::Unknown)));
                }
                (Status::Queued | Status::Running | Status::Waiting, _) => {
                    _ = unfinished.get_or_insert(id)
                }
            }
        }
        let start_at = spec.start_at.filter(|time| *time > Time::now() && !is_resumed);
        let why = match (unfinished, start_at, spec.base_task) {
            (Some(id), ..) => format!("it waits for task {} to succeed", id.short()),
            (None, Some(time), _) => format!("it starts at {time:.0}"),
            (None, None, Some(base)) => return Err(Obstacle::NeedsBase(base)),
            (None, None, None) => return Ok(()),
        };
        Err(Obstacle::Wait { why, until: start_at })
    }

    /// A queued task that could not start if this one were deleted.
    pub(super) fn follower_of(&self, id: TaskId) -> Option<TaskId> {
        let queued = lock(&self.queue).queued();
        let follows = |it: &EntryState| {
            it.record.state().started_at.is_none() && it.record.spec().after.contains(&id)
        };
        queued
            .into_iter()
            .find(|it| self.registry.get(*it).is_some_and(|entry| entry.peek(follows)))
    }

    /// Commits the work of the task `base`, and makes that the base of `entry`. Git may be slow, so
    /// the dispatcher does not wait for it.
    pub(super) async fn take_base(self: Arc<Self>, entry: Arc<Entry>, base: TaskId) {
        let commit = move |daemon: &Arc<Self>| {
            daemon.work_of(&daemon.tokens.main_caller(), &base.to_string())
        };
        let work = self.blocking(commit).await;
        let is_at_work =
            self.registry.get(base).is_some_and(|it| !it.peek(EntryState::is_finished));
        let conclude = move |change: &ChangeLock| match work {
            _ if change.entry.record().spec().base_task.is_none() => Ok(()),
            Ok((commit, _)) => {
                let why = format!("task {} has succeeded", base.short());
                let rebase =
                    SettingsChange { base: Some(commit), why, ..SettingsChange::default() };
                let failed = |it: Refusal| change.fail(Failure::new(Reason::Storage, it.detail));
                Ok(change.post(&Command::Settings(Box::new(rebase))).map(drop).or_else(failed)?)
            }
            // It has just been sent a message.
            Err(refusal) if is_at_work && refusal.code == Code::InvalidValue => Ok(()),
            Err(refusal) => Ok(change.fail(Failure::new(Reason::Dependency, refusal.detail))?),
        };
        if let Some(change) = self.change(&entry).await {
            let _ = change.run(conclude).await;
        }
        lock(&self.agenda).taking_base.retain(|id| *id != entry.id);
        self.dispatch();
    }
}
