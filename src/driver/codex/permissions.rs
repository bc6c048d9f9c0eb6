//! How Codex is held to a mode, and what its requests for approval mean.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::items;
use crate::{
    driver::{Ask, Setup, asks::Interview, json::Lenient},
    task::{Mode, Operation, Tool},
};

/// The mode that Codex's own sandbox is set for. In ours it is off, and Codex asks about everything.
fn own_mode(setup: &Setup) -> Mode {
    if setup.sandboxed { Mode::Full } else { setup.mode }
}

/// The parameters of `thread/start` and `thread/resume` that override the user's configuration.
///
/// There is no `cwd`: given one, Codex marks it as trusted in the user's `config.toml`.
pub fn thread_settings(setup: &Setup) -> Value {
    // `on-request` asks only to leave the sandbox. `untrusted` asks before each command and patch.
    let (sandbox, policy) = match own_mode(setup) {
        Mode::ReadOnly | Mode::Unknown => ("read-only", "on-request"),
        Mode::Ask => ("workspace-write", "untrusted"),
        Mode::Edit => ("workspace-write", "on-request"),
        Mode::Auto | Mode::Full => ("danger-full-access", "untrusted"),
    };
    let roots: Vec<_> = setup.add_dirs.iter().filter_map(|dir| dir.to_str()).collect();
    json!({
        "sandbox": sandbox,
        "approvalPolicy": policy,
        "approvalsReviewer": "user",
        "config": {
            "sandbox_workspace_write.writable_roots": roots,
            "sandbox_workspace_write.network_access": false,
            "features.unbounded_connection_retries": false,
        },
    })
}

/// What Codex waits for, and so the shape of the answer.
#[derive(Debug)]
pub enum Waiting {
    Decision,
    McpCall,
    Grant(Value),
    Answers(Interview),
}

impl Waiting {
    pub fn result(self, allowed: bool) -> Value {
        let word = if allowed { "accept" } else { "decline" };
        match self {
            Self::Decision => json!({"decision": word}),
            Self::McpCall => json!({"action": word, "content": allowed.then(Map::new)}),
            Self::Grant(wanted) => {
                json!({"permissions": if allowed { wanted } else { json!({}) }, "scope": "turn"})
            }
            Self::Answers(interview) => {
                let answers = interview.answers("id");
                let answers = answers.map(|(id, answer)| (id, json!({"answers": [answer]})));
                json!({"answers": answers.collect::<Map<_, _>>()})
            }
        }
    }
}

/// The approval that a request asks for, if it is one. `calls` are the tool calls under way.
pub fn approval(
    method: &str,
    params: &Value,
    setup: &Setup,
    calls: &[Value],
) -> Option<(Ask, Waiting)> {
    let ask = |call_id: &Value, tool, summary, detail, operation| {
        let call_id = call_id.filled().map(str::to_owned);
        Ask::Approval { call_id, tool, summary, detail, operation }
    };
    let item_id = &params["itemId"];
    Some(match method {
        "item/commandExecution/requestApproval" => {
            let script = items::script(params["command"].text());
            let operation = command(params, script.clone(), own_mode(setup));
            let detail = script.clone() + &extra_rights(params);
            (ask(item_id, Tool::Shell, script, detail, operation), Waiting::Decision)
        }
        "item/fileChange/requestApproval" => {
            // The request names the item, and only the item has the patch.
            let item = calls.iter().find(|call| call["id"] == *item_id).unwrap_or(&Value::Null);
            let summary = items::describe(item).map_or("apply_patch".to_owned(), |(.., it)| it);
            let operation = Operation::Edit(items::paths(item));
            (ask(item_id, Tool::Edit, summary, items::patch(item), operation), Waiting::Decision)
        }
        "item/permissions/requestApproval" => {
            let wanted = &params["permissions"];
            let summary = format!("widen the sandbox: {}", params["reason"].text());
            let ask = ask(item_id, Tool::Other, summary, format!("{wanted:#}"), Operation::Other);
            (ask, Waiting::Grant(wanted.clone()))
        }
        "mcpServer/elicitation/request"
            if params["_meta"]["codex_approval_kind"] == "mcp_tool_call" =>
        {
            let (server, meta) = (&params["serverName"], &params["_meta"]);
            // Older versions name the tool only in their words.
            let in_words = || params["message"].text().strip_suffix("\"?")?.rsplit('"').next();
            let tool = meta["tool_name"].filled().or_else(in_words).unwrap_or_default();
            let call = calls.iter().rfind(|call| call["server"] == *server && call["tool"] == tool);
            let name = format!("mcp__{}__{tool}", server.text());
            let detail = format!("{name} {:#}", meta["tool_params"]);
            let is_known = call.is_some() || meta["tool_name"].is_string();
            let operation = if is_known { Operation::Tool(name.clone()) } else { Operation::Other };
            let call_id = call.map_or(&Value::Null, |call| &call["id"]);
            (ask(call_id, Tool::Other, name, detail, operation), Waiting::McpCall)
        }
        _ => return None,
    })
}

fn command(params: &Value, script: String, mode: Mode) -> Operation {
    // Input for a program that is already running is no script, and may mean anything.
    if params["kind"] == "writeStdin" || script.is_empty() {
        return Operation::Other;
    }
    let dir = params["cwd"].filled().map(PathBuf::from);
    let leaves_sandbox = match mode {
        // Here Codex asks for little else, and the model need not give a reason.
        Mode::ReadOnly | Mode::Edit | Mode::Unknown => true,
        Mode::Ask => !params["reason"].is_null() || !extra_rights(params).is_empty(),
        Mode::Auto | Mode::Full => false,
    };
    if leaves_sandbox {
        Operation::Unsandboxed { script, dir }
    } else {
        Operation::Command { script, dir }
    }
}

/// What the command is to get beyond the sandbox, as comments to follow it.
fn extra_rights(params: &Value) -> String {
    let rights = ["additionalPermissions", "networkApprovalContext"].map(|key| &params[key]);
    rights.iter().filter(|it| !it.is_null()).map(|it| format!("\n# with access to {it}")).collect()
}
