//! A task as callers see it.

use std::{io, path::PathBuf};

use bytes::Bytes;

use super::{Entry, entry::State, lock};
use crate::{
    api::{Code, Refusal, Task, TaskSummary},
    store::{self, Cut, Progress, TaskDir},
    task::{Protocol, RequestKind, Status},
};

const TAIL_BYTES: usize = 2000;
const FINAL_BYTES: usize = 64 * 1024;

/// What a shared reply was made from. It serves while this stays the same.
#[derive(Debug, PartialEq)]
pub(super) struct Basis {
    version: u64,
    /// A waiter or a stream may read an event before its notification has raised `version`.
    event_bytes: Option<u64>,
}

impl Entry {
    pub fn summary(&self) -> TaskSummary {
        let state = self.state();
        let progress = match state.status() {
            Status::Running | Status::Waiting | Status::Idle => {
                Progress::read(&self.dir, &state.record, None).ok()
            }
            Status::Queued | Status::Success | Status::Error | Status::Stopped => None,
        };
        self.summarize(&state, progress.unwrap_or_else(|| Progress::of(&state.record)))
    }

    /// For the reply to a call that has taken effect: an error would tell the caller otherwise.
    pub fn view_regardless(&self, max_bytes: Option<usize>) -> Task {
        self.view_of(&self.state(), max_bytes).unwrap_or_else(|refusal| {
            let mut summary = self.summary();
            summary.warnings.push(format!("the output is not shown: {refusal}"));
            let (stdout_tail, stderr_tail, answer, truncated) = Default::default();
            Task { summary, stdout_tail, stderr_tail, answer, truncated }
        })
    }

    /// The file with the answer of `turn`, or of the last turn that ended.
    pub fn answer_path(&self, turn: Option<u32>) -> Result<PathBuf, Refusal> {
        let record = self.record();
        let last = record.final_turn.unwrap_or(0);
        match turn.unwrap_or(last.max(1)) {
            0 => Err(Refusal::invalid("turn", "counts from 1")),
            turn if turn <= last => Ok(self.dir.answer(turn)),
            turn if turn > record.turn.max(1) => Err(Code::NotFound
                .because(format!("there is no `turn` {turn}; the task has had {}", record.turn))),
            turn => Err(Code::WrongState
                .because(format!("turn {turn} has no answer yet; wait with ?wait= on the task"))),
        }
    }

    /// The status reply. Pollers of a live task share one until the task changes.
    pub fn view_json(&self, max_bytes: Option<usize>) -> Result<Bytes, Refusal> {
        let basis = Basis {
            version: self.peek(|state| state.version),
            event_bytes: self.dir.file(TaskDir::EVENTS).metadata().ok().map(|file| file.len()),
        };
        if let (Some((shown, reply)), None) = (&*lock(&self.reply), max_bytes)
            && *shown == basis
        {
            return Ok(reply.clone());
        }
        let state = self.state();
        let reply =
            serde_json::to_vec(&self.view_of(&state, max_bytes)?).map_err(io::Error::from)?;
        let reply = Bytes::from(reply);
        if max_bytes.is_none() && state.keeper.is_some() {
            *lock(&self.reply) = Some((basis, reply.clone()));
        }
        Ok(reply)
    }

    fn view_of(&self, state: &State, max_bytes: Option<usize>) -> Result<Task, Refusal> {
        let (record, tail_bytes) = (&state.record, max_bytes.unwrap_or(TAIL_BYTES));
        let (mut progress, gone) = match Progress::read(&self.dir, record, Some(tail_bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => (Progress::of(record), true),
            read => (read?, false),
        };
        let stdout = match record.protocol {
            Protocol::Pty => store::file_tail(&self.dir.file(TaskDir::SCREEN), tail_bytes)?,
            _ => std::mem::take(&mut progress.tail),
        };
        let stderr = store::file_tail(&self.dir.file(TaskDir::STDERR), tail_bytes)?;
        // A program's output ends in its result; a model's answer begins with it.
        let cut =
            if record.protocol == Protocol::Text { store::file_tail } else { store::file_head };
        let answer = |turn| cut(&self.dir.answer(turn), max_bytes.unwrap_or(FINAL_BYTES));
        let answer = record.final_turn.map(answer).transpose()?;

        let cuts = [
            ("stdout_tail", Some(&stdout)),
            ("stderr_tail", Some(&stderr)),
            ("final", answer.as_ref()),
        ];
        let truncated = cuts.iter().filter(|(_, cut)| cut.is_some_and(|cut| cut.truncated));
        let truncated = truncated.map(|(name, _)| (*name).to_owned()).collect();
        let mut summary = self.summarize(state, progress);
        if gone {
            summary
                .warnings
                .push("the task's directory, or its events.jsonl, has been deleted".into());
        }
        let answer = answer.map(|Cut { text, .. }| text);
        Ok(Task { summary, stdout_tail: stdout.text, stderr_tail: stderr.text, answer, truncated })
    }

    fn summarize(&self, state: &State, progress: Progress) -> TaskSummary {
        let (record, status) = (&*state.record, state.status());
        let requests = if status == Status::Waiting { record.requests.clone() } else { Vec::new() };
        let activity = match (status, requests.first()) {
            (_, Some(request)) => Some(match request.kind {
                RequestKind::Approval => format!("Waiting for approval: {}", request.summary),
                RequestKind::Question => format!("Waiting for an answer: {}", request.summary),
            }),
            (Status::Queued, _) => Some("Queued".to_owned()),
            (Status::Idle, _) => Some("Ready for a message".to_owned()),
            (Status::Running | Status::Waiting, _) => {
                progress.activity.or_else(|| Some("Working".into()))
            }
            (Status::Success | Status::Error | Status::Stopped, _) => None,
        };
        let mut warnings = record.warnings.clone();
        warnings.extend(state.webhook_trouble.as_deref().map(str::to_owned));
        TaskSummary {
            task_id: self.id,
            status,
            reason: record.reason,
            error: record.error.clone(),
            warnings,
            agent: record.agent.clone(),
            mode: record.mode,
            model: record.model.clone(),
            cwd: record.cwd.clone(),
            title: record.title.clone(),
            turn: record.turn,
            seq: progress.seq,
            activity,
            final_turn: record.final_turn,
            requests,
            denied_count: record.denied_count,
            usage: record.usage,
            pid: record.pid,
            keeper_pid: record.keeper_pid,
            exit_code: record.exit_code,
            created_at: record.created_at,
            started_at: record.started_at,
            updated_at: progress.updated_at,
            finished_at: record.finished_at,
            conversation: record.conversation.clone(),
            parent: record.parent,
            worktree: record.worktree.clone(),
            metadata: record.metadata.clone(),
            owner: record.owner.clone(),
            dir: self.dir.path().to_owned(),
        }
    }
}
