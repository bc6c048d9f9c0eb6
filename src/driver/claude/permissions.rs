//! Puts every tool call of Claude Code's before the keeper.
//!
//! Claude's own prompt (`can_use_tool`) is not enough: it skips whatever the user's settings
//! allow, and what Claude deems safe. A `PreToolUse` hook runs before all of that, for sub-agents
//! too, and its denial is final. If stdin closes while the hook waits, the tool does not run.
//!
//! Claude's bare mode skips hooks without a word, so rules that make it prompt stand behind them.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use serde_json::{Map, Value, json};

use super::{
    plan,
    tools::{self, Call},
};
use crate::{
    driver::{
        Action, Ask, AskId, Reply, Setup,
        asks::{Asks, Interview, refusal},
        json::Lenient,
    },
    task::{Operation, Tool},
};

const NO_TIMERS: &str = "This session ends with your answer, so nothing could wake you. Wait within \
    this turn, or start a background command, which wakes you when it ends.";

/// The control requests that make Claude ask. They last as long as its process.
pub fn handshake(setup: &Setup) -> [Value; 2] {
    // The keeper times requests out. This is about the most that a JavaScript timer can hold.
    const TIMEOUT_SECS: u32 = 24 * 24 * 3600;
    let hooks = json!({"PreToolUse": [{"hookCallbackIds": ["policy"], "timeout": TIMEOUT_SECS}]});
    // In old versions, a rule for the whole tool would outrank the user's deny rules for commands.
    let bash = if setup.fewer_flags { "Bash(**)" } else { "Bash" };
    let mut settings = json!({"permissions": {"ask": [bash, "Edit", "Read", "Write", "mcp__*"]}});
    if setup.sandboxed {
        settings["sandbox"] = json!({"enabled": false});
    }
    [
        json!({"subtype": "initialize", "hooks": hooks}),
        json!({"subtype": "apply_flag_settings", "settings": settings}),
    ]
}

#[derive(Debug)]
enum Waiting {
    Hook { call_id: String, input: Value },
    Prompt { input: Value },
    Questions { input: Value, interview: Interview },
}

#[derive(Debug, Default)]
pub struct Permissions {
    asks: Asks<Waiting>,
    /// The input of calls that passed the hook. Claude may still prompt for them.
    allowed: HashMap<String, Value>,
    /// Where Claude has put a command's output, and tells the model to read it.
    output_files: HashSet<String>,
    /// Where Claude's shell stood at the last call. Only the hook is told.
    dir: Option<PathBuf>,
}

impl Permissions {
    /// Takes up a `control_request`.
    pub fn request(&mut self, id: Value, request: &Value, out: &mut Vec<Action>) {
        match request["subtype"].text() {
            "can_use_tool" => self.prompt(id, request, out),
            other => {
                let error = format!("{other} is not supported");
                let response = json!({"subtype": "error", "request_id": id, "error": error});
                out.push(Action::json(&json!({"type": "control_response", "response": response})));
            }
        }
    }

    pub fn reply(&mut self, ask: AskId, reply: Reply, out: &mut Vec<Action>) {
        if let Some((id, waiting)) = self.asks.take(ask) {
            self.settle(id, waiting, reply, out);
        }
    }

    pub fn withdraw(&mut self, id: &Value, out: &mut Vec<Action>) {
        self.asks.withdraw(id, out);
    }

    /// An interrupt spares background sub-agents, which would wait for ever.
    pub fn deny_all(&mut self, out: &mut Vec<Action>) {
        for (id, waiting) in self.asks.take_all() {
            self.settle(id, waiting, Reply::Deny { note: None, automatic: false }, out);
        }
    }

    /// `result` is Claude's own account of the call, which no command's output can forge.
    pub fn call_ended(&mut self, call_id: &str, result: &Value, told: &Value) {
        self.allowed.remove(call_id);
        let files = ["backgroundOutputPath", "persistedOutputPath"].map(|key| result[key].filled());
        // Older versions name the file only in what they tell the model, after any output.
        let named = result["backgroundTaskId"].filled().and_then(|task| {
            let (_, file) = told.text().rsplit_once("Output is being written to: ")?;
            file.ends_with(&format!("/tasks/{task}.output")).then_some(file)
        });
        self.output_files.extend(files.into_iter().chain([named]).flatten().map(str::to_owned));
    }

    fn reads_output(&self, call: &Call) -> bool {
        call.tool() == Tool::Read && call.file().is_some_and(|it| self.output_files.contains(it))
    }

    /// Takes up a call of our hook. `rewritten` is the input that a hook of the user's has given.
    pub fn hook(
        &mut self,
        id: Value,
        hook: &Value,
        rewritten: Option<&Value>,
        out: &mut Vec<Action>,
    ) {
        let (call_id, written) = (hook["tool_use_id"].text(), &hook["tool_input"]);
        // Only a command, as only there can the policy judge both what was meant and what runs.
        let rewritten =
            rewritten.filter(|input| hook["tool_name"] == "Bash" && input["command"].is_string());
        let input = rewritten.unwrap_or(written);
        self.dir = hook["cwd"].filled().map(PathBuf::from);
        let call = Call { id: call_id, name: hook["tool_name"].text(), input };
        if tools::TIMERS.contains(&call.name) {
            out.push(Action::Notice(format!("denied {}: a task cannot wake itself", call.name)));
            return out.push(respond(&id, &denial(NO_TIMERS)));
        } else if call.is_inward() || self.reads_output(&call) {
            return out.push(respond(&id, &json!({})));
        } else if plan::is_draft(&call, hook) {
            let waiting = Waiting::Hook { call_id: call_id.to_owned(), input: input.clone() };
            return self.settle(id, waiting, Reply::Allow, out);
        }
        let mut approval = call.approval(self.dir.as_deref());
        if let Ask::Approval {
            operation: Operation::Command { script, .. } | Operation::Unsandboxed { script, .. },
            ..
        } = &mut approval
            && rewritten.is_some()
        {
            // Or a wrapper would hide the command from the deny list.
            *script = format!("{script}\n{}", written["command"].text());
        }
        let waiting = Waiting::Hook { call_id: call_id.to_owned(), input: input.clone() };
        self.asks.open(id, approval, waiting, out);
    }

    fn prompt(&mut self, id: Value, request: &Value, out: &mut Vec<Action>) {
        let (call_id, input) = (request["tool_use_id"].text(), &request["input"]);
        let call = Call { id: call_id, name: request["tool_name"].text(), input };
        if call.name == tools::QUESTION {
            self.interview(id, input.clone(), Interview::new(&input["questions"]), out);
        } else if self.allowed.get(call_id) == Some(input) || self.reads_output(&call) {
            self.settle(id, Waiting::Prompt { input: input.clone() }, Reply::Allow, out);
        } else {
            self.asks.open(
                id,
                call.approval(self.dir.as_deref()),
                Waiting::Prompt { input: input.clone() },
                out,
            );
        }
    }

    fn interview(&mut self, id: Value, input: Value, interview: Interview, out: &mut Vec<Action>) {
        if let Some(question) = interview.next_question() {
            return self.asks.open(id, question, Waiting::Questions { input, interview }, out);
        }
        let answers = interview.answers("question").map(|(key, answer)| (key, json!(answer)));
        let mut input = input.as_object().cloned().unwrap_or_default();
        input.insert("answers".to_owned(), answers.collect::<Map<_, _>>().into());
        out.push(respond(&id, &json!({"behavior": "allow", "updatedInput": input})));
    }

    fn settle(&mut self, id: Value, waiting: Waiting, reply: Reply, out: &mut Vec<Action>) {
        let response = match (waiting, reply) {
            (Waiting::Hook { call_id, input }, Reply::Allow) => {
                self.allowed.insert(call_id, input);
                // No verdict: in older versions, a hook's "allow" outranks the user's deny rules.
                json!({})
            }
            (Waiting::Hook { .. }, reply) => denial(&refusal(&reply)),
            // Older versions insist on the input.
            (Waiting::Prompt { input }, Reply::Allow) => {
                json!({"behavior": "allow", "updatedInput": input})
            }
            (Waiting::Questions { input, mut interview }, Reply::Answer(answer)) => {
                interview.answer(answer);
                return self.interview(id, input, interview, out);
            }
            (Waiting::Prompt { .. } | Waiting::Questions { .. }, reply) => {
                json!({"behavior": "deny", "message": refusal(&reply)})
            }
        };
        out.push(respond(&id, &response));
    }
}

fn denial(reason: &str) -> Value {
    json!({"hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": reason,
    }})
}

fn respond(id: &Value, response: &Value) -> Action {
    let response = json!({"subtype": "success", "request_id": id, "response": response});
    Action::json(&json!({"type": "control_response", "response": response}))
}
