//! Codex's notifications that change nothing for the driver: which are notices, and which are noise.
//! The names are from `codex app-server generate-json-schema`.

use serde_json::Value;

use crate::driver::{Action, json::Lenient, unknown::Unknown};

/// By their start: progress that the items show whole, the state of Codex's own interface, and
/// replies to features that we never use.
const IGNORED: &[&str] = &[
    "account/",
    "app/",
    "autoApprovalReview/",
    "codex/event/",
    "command/exec/",
    // A final one comes again with the end of its turn.
    "error",
    "externalAgentConfig/",
    "fs/",
    "fuzzyFileSearch/",
    "hook/",
    "item/",
    "mcpServer/",
    "model/safetyBuffering/",
    "model/verification",
    "modelProvider/authRecovery",
    "process/",
    "project/",
    "remoteControl/",
    "skills/",
    "thread/",
    "turn/",
    "windows",
];

pub fn tell(method: &str, params: &Value, unknown: &mut Unknown, out: &mut Vec<Action>) {
    let field = |name: &str| params[name].text();
    out.push(Action::Notice(match method {
        "warning" | "guardianWarning" => field("message").to_owned(),
        "configWarning" | "deprecationNotice" => {
            format!("{} {}", field("summary"), field("details")).trim_end().to_owned()
        }
        "model/rerouted" => {
            format!("the model changed from {} to {}", field("fromModel"), field("toModel"))
        }
        _ if IGNORED.iter().any(|start| method.starts_with(start)) => return,
        _ => return unknown.report(method, out),
    }));
}
