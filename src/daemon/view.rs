//! A task as callers see it, and waiting for that to change.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use bytes::Bytes;

use super::{Daemon, Entry, entry::EntryState, lock, results};
use crate::{
    api::{Code, Refusal, Task, TaskSummary, Until, Wait},
    driver::{Abilities, OutputKind},
    store::{self, Cut, Progress, TaskDir},
    task::{EventKind, Request, RequestKind, Span, Status},
};

const TAIL_BYTES: usize = 2000;
const FINAL_BYTES: usize = 64 * 1024;
/// A larger reply is shared only for as long as some client is still taking it.
const KEPT_REPLY_BYTES: usize = 256 * 1024;

/// The usual status reply of a live task, which its pollers share until it changes.
#[derive(Debug, Default)]
pub(super) struct SharedReply {
    made: Mutex<Option<Made>>,
    /// Held while it is made, so that many pollers cause one reading.
    making: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct Made {
    version: u64,
    seq: u64,
    json: Weak<[u8]>,
    _kept: Option<Arc<[u8]>>,
}

impl SharedReply {
    fn current(&self, entry: &Entry) -> Option<Bytes> {
        let made = lock(&self.made);
        let made = made.as_ref().filter(|made| entry.is_current(made.version, made.seq))?;
        made.json.upgrade().map(Bytes::from_owner)
    }
}

/// How much of a request's `detail` is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Details {
    Whole,
    Short,
}

impl Daemon {
    /// Holds on as the caller's `wait` asks. A wait that runs out is no error.
    pub async fn wait(self: &Arc<Self>, entry: &Arc<Entry>, wait: &Wait) {
        let Some(limit) = wait.wait.filter(|wait| *wait != Span::ZERO) else { return };
        let limit = limit.duration();
        match (wait.after, wait.until) {
            (Some(after), _) => {
                let passed = self.wait_for_event(entry, after);
                let _ = tokio::time::timeout(limit.unwrap_or(Duration::MAX), passed).await;
            }
            (None, Some(Until::Done)) => _ = entry.until(limit, |it| it.status().is_done()).await,
            (None, None) => _ = entry.until(limit, |it| it.status().needs_caller()).await,
        }
    }

    async fn wait_for_event(self: &Arc<Self>, entry: &Arc<Entry>, after: u64) {
        let mut changes = entry.watch();
        loop {
            let (entry, state) = (entry.clone(), changes.borrow_and_update().clone());
            if state.deleted || state.record.seq() > after {
                return;
            }
            let read = move |it: &Arc<Self>| Ok(it.readings.read(&entry, &state, TAIL_BYTES)?.seq);
            if self.read(read).await.is_ok_and(|seq| seq > after)
                || changes.changed().await.is_err()
            {
                return;
            }
        }
    }

    /// Tasks as the list shows them. Only a live one that has changed takes any reading.
    pub async fn summaries(self: &Arc<Self>, entries: Vec<Arc<Entry>>) -> Vec<TaskSummary> {
        let mut summaries = Vec::with_capacity(entries.len());
        for entry in entries {
            summaries.push(self.summary(&entry).await);
        }
        summaries
    }

    pub async fn summary(self: &Arc<Self>, entry: &Arc<Entry>) -> TaskSummary {
        let state = entry.state();
        let progress = match self.readings.current(entry, TAIL_BYTES) {
            _ if !state.status().is_live() => None,
            Some(progress) => Some(progress),
            None => {
                let (entry, state) = (entry.clone(), state.clone());
                self.read(move |it| Ok(it.readings.read(&entry, &state, TAIL_BYTES)?)).await.ok()
            }
        };
        self.summarize(entry, &state, progress.as_deref(), Details::Short)
    }

    /// For the reply to a call that has taken effect: an error would tell the caller otherwise.
    pub async fn view_or_summary(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        max_bytes: Option<usize>,
    ) -> Task {
        self.view_or_summary_with(entry, max_bytes, Details::Whole).await
    }

    pub(super) async fn view_or_summary_with(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        max_bytes: Option<usize>,
        details: Details,
    ) -> Task {
        let task = entry.clone();
        let view = self.read(move |it| it.view(&task, &task.state(), max_bytes, details)).await;
        view.unwrap_or_else(|refusal| {
            let mut summary = self.summarize(entry, &entry.state(), None, details);
            summary.warnings.push(format!("the output is not shown: {refusal}"));
            summary.into()
        })
    }

    /// The status reply.
    pub async fn view_json(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        max_bytes: Option<usize>,
    ) -> Result<Bytes, Refusal> {
        let keeper = entry.peek(|state| state.keeper.clone()).filter(|_| max_bytes.is_none());
        let shared = keeper.as_ref().map(|keeper| &keeper.reply);
        let mut _making = None;
        if let Some(shared) = shared {
            if let Some(reply) = shared.current(entry) {
                return Ok(reply);
            }
            _making = Some(shared.making.lock().await);
            if let Some(reply) = shared.current(entry) {
                return Ok(reply);
            }
        }
        let task = entry.clone();
        let make = move |daemon: &Arc<Self>| {
            let state = task.state();
            let view = daemon.view(&task, &state, max_bytes, Details::Whole)?;
            let json: Arc<[u8]> = serde_json::to_vec(&view).map_err(io::Error::from)?.into();
            Ok((state.version, view.summary.seq, json))
        };
        let (version, seq, json) = self.read(make).await?;
        if let Some(shared) = shared {
            let _kept = (json.len() <= KEPT_REPLY_BYTES).then(|| json.clone());
            *lock(&shared.made) = Some(Made { version, seq, json: Arc::downgrade(&json), _kept });
        }
        Ok(Bytes::from_owner(json))
    }

    fn view(
        &self,
        entry: &Entry,
        state: &EntryState,
        max_bytes: Option<usize>,
        details: Details,
    ) -> Result<Task, Refusal> {
        let (record, dir, tail_bytes) =
            (&state.record, &entry.dir, max_bytes.unwrap_or(TAIL_BYTES));
        let progress = match self.readings.read(entry, state, tail_bytes) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read?),
        };
        let output = Abilities::of(record.spec().protocol).output;
        let stdout = match output {
            OutputKind::Terminal => store::file_tail(&dir.file(TaskDir::SCREEN), tail_bytes)?,
            OutputKind::Json | OutputKind::Plain => {
                progress.as_ref().map(|progress| progress.tail.clone()).unwrap_or_default()
            }
        };
        let stderr = store::file_tail(&dir.file(TaskDir::STDERR), tail_bytes)?;
        // A program's output ends in its result; a model's answer begins with it.
        let cut = if output == OutputKind::Plain { store::file_tail } else { store::file_head };
        let answer = |turn| cut(&dir.answer(turn), max_bytes.unwrap_or(FINAL_BYTES));
        let answer = record.state().final_turn.map(answer).transpose()?;

        let mut summary = self.summarize(entry, state, progress.as_deref(), details);
        let cuts = [
            ("stdout_tail", Some(&stdout)),
            ("stderr_tail", Some(&stderr)),
            ("final", answer.as_ref()),
        ];
        let cuts = cuts.iter().filter(|(_, cut)| cut.is_some_and(|cut| cut.truncated));
        summary.truncated.extend(cuts.map(|(name, _)| (*name).to_owned()));
        if progress.is_none() {
            summary
                .warnings
                .push("the task's directory, or its events.jsonl, has been deleted".into());
        }
        let answer = answer.map(|Cut { text, .. }| text);
        let turn = record.state().final_turn.filter(|_| record.state().has_output);
        let json = turn.map(|turn| store::file_head(&dir.answer(turn), EventKind::ANSWER_BYTES));
        let output = json.transpose()?.and_then(|it| it.text.parse().ok()).unwrap_or_default();
        let artifacts = results::artifacts(dir, record);
        Ok(Task {
            summary,
            stdout_tail: stdout.text,
            stderr_tail: stderr.text,
            answer,
            output,
            artifacts,
        })
    }
}

impl Entry {
    /// The file with the answer of `turn`, or of the last turn that ended.
    pub fn answer_path(&self, turn: Option<u32>) -> Result<PathBuf, Refusal> {
        let record = self.record();
        let (last, current) = (record.state().final_turn.unwrap_or(0), record.state().turn);
        match turn.unwrap_or(last.max(1)) {
            0 => Err(Refusal::invalid("turn", "counts from 1")),
            turn if turn <= last => Ok(self.dir.answer(turn)),
            turn if turn > current.max(1) => Err(Code::NotFound
                .because(format!("there is no `turn` {turn}; the task has had {current}"))),
            turn => Err(Code::WrongState
                .because(format!("turn {turn} has no answer yet; wait with ?wait= on the task"))),
        }
    }
}

impl Daemon {
    pub(super) fn summary_without_output(&self, entry: &Entry) -> TaskSummary {
        self.summarize(entry, &entry.state(), None, Details::Short)
    }

    fn summarize(
        &self,
        Entry { id, dir, .. }: &Entry,
        entry: &EntryState,
        progress: Option<&Progress>,
        details: Details,
    ) -> TaskSummary {
        let (record, status) = (&*entry.record, entry.status());
        let (spec, state) = (record.spec(), record.state());
        let (requests, cut) = match (status, details) {
            (Status::Waiting, Details::Whole) => (state.requests.clone(), false),
            (Status::Waiting, Details::Short) => Request::shorten_all(&state.requests),
            _ => (Vec::new(), false),
        };
        let activity = match (status, requests.first()) {
            (_, Some(Request { kind: RequestKind::Approval, summary, .. })) => {
                Some(format!("Waiting for approval: {summary}"))
            }
            (_, Some(Request { summary, .. })) => Some(format!("Waiting for an answer: {summary}")),
            (Status::Queued, _) => Some("Queued".to_owned()),
            (Status::Idle, _) => Some("Ready for a message".to_owned()),
            (Status::Running, _) if state.outcome.is_some() => Some("Counting changes".to_owned()),
            (Status::Running | Status::Waiting, _) => Some(
                progress.and_then(|it| it.activity(state.turn)).unwrap_or("Working").to_owned(),
            ),
            (Status::Success | Status::Error | Status::Stopped, _) => None,
        };
        let mut warnings = state.warnings.clone();
        warnings.extend(entry.unstored.as_ref().and_then(|unstored| unstored.warning.clone()));
        warnings.extend(entry.webhook_trouble.as_deref().map(str::to_owned));
        let progress = progress.filter(|progress| progress.seq > state.seq);
        let updated_at = progress.map_or(state.updated_at, |progress| progress.updated_at);
        let queued_reason = entry.queued_reason.as_deref().unwrap_or("it is being started");
        let others = spec.fallback.iter().map(|it| it.agent.clone()).filter(|it| *it != spec.agent);
        TaskSummary {
            task_id: *id,
            status,
            reason: state.reason.filter(|_| status.is_finished()),
            error: state.error.clone().filter(|_| status.is_finished()),
            warnings,
            agent: spec.agent.clone(),
            mode: spec.mode,
            sandboxed: spec.is_sandboxed(),
            project: spec.project.clone(),
            model: spec.model.clone(),
            effort: spec.effort.clone(),
            session_id: state.session_id.clone().filter(|_| !state.session_ends),
            cwd: spec.cwd.clone(),
            title: spec.title.clone(),
            turn: state.turn,
            seq: progress.map_or(state.seq, |progress| progress.seq),
            activity,
            queued_reason: (status == Status::Queued).then(|| queued_reason.to_owned()),
            final_turn: state.final_turn,
            requests,
            denied_count: state.denied_count,
            usage: state.usage,
            turn_usage: state.turn_usage,
            budget: spec.budget,
            run_seconds: state.run_seconds(updated_at),
            fallback: others.collect(),
            after: spec.after.clone(),
            start_at: spec.start_at,
            race: spec.race,
            node: self.node.clone(),
            last_seen: None,
            pid: record.processes.pid,
            keeper_pid: record.processes.keeper_pid,
            exit_code: record.processes.exit_code,
            created_at: spec.created_at,
            started_at: state.started_at,
            updated_at,
            finished_at: state.finished_at.filter(|_| status.is_finished()),
            pauses: state.pauses.clone(),
            conversation: spec.conversation.clone(),
            parent: spec.parent,
            worktree: spec.worktree.clone(),
            changes: spec.worktree.as_ref().map_or(state.changes, |worktree| worktree.changes),
            check: state.check.clone(),
            merged: state.merged.clone(),
            metadata: spec.metadata.clone(),
            owner: spec.owner.clone(),
            dir: dir.path().to_owned(),
            truncated: cut.then(|| TaskSummary::CUT_DETAIL.to_owned()).into_iter().collect(),
        }
    }
}
