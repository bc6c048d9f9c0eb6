//! Claude Code's background commands and sub-agents, which keep a task running between turns.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use crate::driver::{Action, json::Lenient};

/// How long the end of background work may take to start a turn, if it is going to.
const FOLLOW_UP: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Background {
    state: State,
    /// Whether Claude last called itself anything but idle.
    busy: bool,
    /// Whether Claude lists its tasks. For a version that does not, we keep the list.
    lists: bool,
    /// Tasks that have started and not ended, also those in the foreground.
    started: BTreeSet<String>,
    detached: BTreeSet<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    None,
    Working,
    /// The work is over, but the turn that reports on it may be yet to come.
    Reporting,
}

impl Background {
    /// Whether a turn could begin that no message asked for.
    pub fn may_report(&self) -> bool {
        self.state != State::None
    }

    pub fn system(&mut self, line: &Value, out: &mut Vec<Action>) {
        match line["subtype"].text() {
            "session_state_changed" => {
                self.busy = line["state"] != "idle";
                self.settle(out);
            }
            "background_tasks_changed" => {
                self.lists = true;
                // An ambient task only watches, and may never end.
                self.set(line["tasks"].items().iter().any(|task| task["ambient"] != true), out);
            }
            "task_started" => self.started.extend(line["task_id"].filled().map(str::to_owned)),
            "task_notification" => self.task_ended(line["task_id"].text(), out),
            _ => {}
        }
    }

    /// `result` is Claude's own account of a tool call.
    pub fn call_ended(&mut self, result: &Value, out: &mut Vec<Action>) {
        if self.lists {
            return;
        }
        let agent = result["agentId"].filled().filter(|_| result["isAsync"] == true);
        if let Some(task) = result["backgroundTaskId"].filled().or(agent)
            && self.started.contains(task)
        {
            self.detached.insert(task.to_owned());
            self.set(true, out);
        }
        // No notification follows for a task that the agent has stopped, or has waited for.
        let awaited = &result["task"];
        let is_over = !matches!(awaited["status"].text(), "running" | "pending");
        let ended = result["task_id"].filled().or(awaited["task_id"].filled().filter(|_| is_over));
        self.task_ended(ended.unwrap_or_default(), out);
    }

    fn task_ended(&mut self, task: &str, out: &mut Vec<Action>) {
        self.started.remove(task);
        if self.detached.remove(task) && !self.lists {
            self.set(!self.detached.is_empty(), out);
        }
    }

    fn set(&mut self, working: bool, out: &mut Vec<Action>) {
        if working {
            self.state = State::Working;
            out.push(Action::Background(true));
        } else if self.state == State::Working {
            self.state = State::Reporting;
            out.push(Action::WakeAfter(FOLLOW_UP));
        }
    }

    pub fn settle(&mut self, out: &mut Vec<Action>) {
        if self.state == State::Reporting && !self.busy {
            self.state = State::None;
            out.push(Action::Background(false));
        }
    }
}
