//! What a model is told: only what it can act on, in bounded space, and what to do next.

use std::{fs::File, io, os::unix::fs::FileExt};

use serde_json::{Value, json};

use crate::{
    api::{Race, RaceEntry, Task, TaskSummary},
    doctor::Agent,
    task::{Outage, Request, RequestKind, ScriptState, Status, text},
};

/// About 3,000 tokens of an answer come at a time.
const ANSWER_BYTES: usize = 12_000;
const DETAIL_BYTES: usize = 2000;
const MOST_ITEMS: usize = 5;

/// `answer` is the whole of it, of which the part from `offset` is shown.
pub fn task(task: &Task, answer: Option<&str>, offset: usize, may_approve: bool) -> Value {
    let it = &task.summary;
    let start = answer.map_or(0, |answer| answer.floor_char_boundary(offset));
    let part = answer.map(|answer| text::head(&answer[start..], ANSWER_BYTES));
    let end = start + part.map_or(0, str::len);
    let next_offset = answer.is_some_and(|answer| end < answer.len()).then_some(end);
    let succeeded = matches!(it.status, Status::Success | Status::Idle);
    // A program's long output has its result at the end.
    let needs_tail = part.is_none_or(str::is_empty) || (start == 0 && next_offset.is_some());
    let requests: Vec<_> = it.requests.iter().take(MOST_ITEMS).map(request).collect();
    let warnings = it.warnings.iter().take(MOST_ITEMS).map(|warning| text::head(warning, 500));
    compact(json!({
        "task_id": it.task_id,
        "status": it.status,
        "reason": it.reason,
        "error": it.error,
        "agent": it.agent,
        "mode": it.mode,
        "sandboxed": it.sandboxed.then_some(true),
        "cwd": it.cwd,
        "activity": it.activity,
        "queued_reason": it.queued_reason,
        "requests": requests,
        "final": part,
        "next_offset": next_offset,
        "stdout_tail": needs_tail.then_some(&task.stdout_tail),
        "stderr_tail": (it.status == Status::Error).then_some(&task.stderr_tail),
        "denied_count": (it.denied_count > 0).then_some(it.denied_count),
        "worktree": it.worktree.as_ref().map(|tree| compact(json!({"branch": tree.branch, "changes": tree.changes}))),
        "changes": it.changes.filter(|changes| it.worktree.is_none() && changes.files_changed > 0),
        "check": it.check.as_ref().map(|check| {
            let output = (check.state != ScriptState::Passed).then(|| text::tail(&check.output, 2 * DETAIL_BYTES));
            compact(json!({"state": check.state, "runs": check.runs, "output": output}))
        }),
        "artifacts": task.artifacts.iter().take(4 * MOST_ITEMS).map(|it| &it.name).collect::<Vec<_>>(),
        "warnings": warnings.collect::<Vec<_>>(),
        "next": match next_offset {
            Some(_) => Some("The answer goes on: call `status` with `offset` set to `next_offset`.".into()),
            None => (!succeeded).then(|| advice(it, may_approve)).flatten(),
        },
    }))
}

/// The whole lines of `patch` from `offset` on that fit. Blocks.
pub fn diff(status: Status, patch: &File, offset: usize) -> io::Result<Value> {
    let mut part = vec![0; ANSWER_BYTES];
    let read = patch.read_at(&mut part, offset as u64)?;
    let goes_on = ((offset + read) as u64) < patch.metadata()?.len();
    part.truncate(
        memchr::memrchr(b'\n', &part[..read]).filter(|_| goes_on).map_or(read, |end| end + 1),
    );
    let next = "The patch goes on: call again with `offset` set to `next_offset`.";
    Ok(compact(json!({
        "status": status,
        "diff": String::from_utf8_lossy(&part),
        "next_offset": goes_on.then_some(offset + part.len()),
        "next": if goes_on { next } else if read == 0 { "There are no changes." } else { "" },
    })))
}

fn request(request: &Request) -> Value {
    let detail = text::head(&request.detail, DETAIL_BYTES);
    let options = request.options.iter().take(4 * MOST_ITEMS).map(|option| text::head(option, 200));
    compact(json!({
        "request_id": request.request_id,
        "kind": request.kind,
        "summary": request.summary,
        "detail": (detail != request.summary).then_some(detail),
        "detail_truncated": (detail.len() < request.detail.len()).then_some(true),
        "rules": request.rules,
        "options": options.collect::<Vec<_>>(),
    }))
}

fn advice(task: &TaskSummary, may_approve: bool) -> Option<String> {
    let id = task.task_id.short();
    Some(match task.requests.first().map(|request| (request.kind, request.request_id)) {
        Some((RequestKind::Question | RequestKind::Unknown, _)) => {
            "Answer the question with `send`.".to_owned()
        }
        Some((RequestKind::Approval, _)) if may_approve => {
            "Allow or deny the request with `answer`.".to_owned()
        }
        Some((RequestKind::Approval, number)) => format!(
            "Only the user can approve this, in the dashboard or with `subagentd answer {id} \
             --request {number} allow`. Tell them, then call `status` to wait; or `stop` the task."
        ),
        None if task.status.is_done() => return None,
        None => "It is still at work: call `status` to wait for it.".to_owned(),
    })
}

pub fn list(tasks: &[TaskSummary]) -> Value {
    let brief = |task: &TaskSummary| {
        let TaskSummary { task_id, status, agent, title, .. } = task;
        json!({"task_id": task_id, "status": status, "agent": agent, "title": title})
    };
    json!({"tasks": tasks.iter().map(brief).collect::<Vec<_>>()})
}

pub fn race(race: &Race, may_approve: bool) -> Value {
    let entry = |RaceEntry { task, diff }: &RaceEntry| {
        compact(json!({
            "task_id": task.task_id,
            "agent": task.agent,
            "status": task.status,
            "reason": task.reason,
            "check": task.check.as_ref().map(|check| check.state),
            "changes": diff,
            "requests": task.requests.iter().take(1).map(request).collect::<Vec<_>>(),
            "next": advice(task, may_approve).filter(|_| task.status == Status::Waiting),
        }))
    };
    compact(json!({
        "race_id": race.race_id,
        "status": race.status,
        "entries": race.entries.iter().map(entry).collect::<Vec<_>>(),
        "next": match race.status {
            Status::Success => format!("The user can merge the winner with `subagentd merge {}`.", race.race_id.short()),
            Status::Error => "No entry changed a file and passed the check; `status` of each says why.".to_owned(),
            Status::Stopped => String::new(),
            _ => "It goes on: call `status` with its `race_id` as `task_id`.".to_owned(),
        },
    }))
}

/// `agent`'s modes are those that the caller may use.
pub fn agent(agent: &Agent, is_script: bool) -> Value {
    let modes = &agent.capabilities.modes;
    let problem = match &agent.program.hint {
        _ if modes.is_empty() => Some("it has no mode that you may use"),
        hint => hint.as_deref().filter(|_| !agent.ready).map(|hint| text::head(hint, 300)),
    };
    let ready = agent.ready && !modes.is_empty();
    compact(json!({
        "name": agent.name,
        "ready": ready,
        "version": agent.program.version,
        "modes": ready.then_some(modes),
        "note": is_script.then_some("no model: its prompt is a script"),
        "problem": problem,
        "outage": agent.outage.as_ref().map(Outage::describe),
    }))
}

/// Leaves out the fields that say nothing.
fn compact(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != "" && *value != json!([]));
    }
    object
}
