//! The user's own hooks, as `--include-hook-events` shows them.
//!
//! They run beside ours, and a `PreToolUse` hook may rewrite the call. So our hook waits for theirs,
//! and the caller is asked once, about the call that will run.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use crate::driver::{Action, json::Lenient};

/// After this long, the call is put as it is. If it is then rewritten, Claude asks again.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Hooks {
    /// The ids of the user's `PreToolUse` hooks that are running.
    running: BTreeSet<String>,
    /// Our own hook's requests that wait for those, with their ids.
    held: Vec<(Value, Value)>,
    rewritten: Option<Value>,
}

impl Hooks {
    /// Takes a `hook_started` or `hook_response`. Returns the hook's words if it ends the turn.
    pub fn event(&mut self, line: &Value) -> Option<String> {
        let (id, output) = (line["hook_id"].text(), line["stdout"].text());
        let output: Value = serde_json::from_str(output).unwrap_or_default();
        if line["subtype"] == "hook_started" && line["hook_event"] == "PreToolUse" {
            self.running.insert(id.to_owned());
        } else if self.running.remove(id) && !self.held.is_empty() {
            let input = &output["hookSpecificOutput"]["updatedInput"];
            self.rewritten = input.is_object().then(|| input.clone()).or(self.rewritten.take());
        }
        output["stopReason"].filled().filter(|_| output["continue"] == false).map(str::to_owned)
    }

    pub fn hold(&mut self, id: Value, request: Value, out: &mut Vec<Action>) {
        self.held.push((id, request));
        out.extend((!self.running.is_empty()).then_some(Action::WakeAfter(PATIENCE)));
    }

    pub fn withdraw(&mut self, id: &Value) {
        self.held.retain(|(held, _)| held != id);
    }

    pub fn stop_waiting(&mut self) {
        self.running.clear();
    }

    /// The requests that need wait no longer, each with the input that a hook has given its call.
    pub fn take_due(&mut self) -> Vec<(Value, Value, Option<Value>)> {
        if !self.running.is_empty() {
            return Vec::new();
        }
        // An event does not name its call, so with several under way we cannot tell.
        let rewritten = self.rewritten.take().filter(|_| self.held.len() == 1);
        self.held.drain(..).map(|(id, request)| (id, request, rewritten.clone())).collect()
    }
}
