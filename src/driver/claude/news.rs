//! Claude Code's lines that change nothing for the driver: which are notices, and which are noise.

use serde_json::Value;

use crate::driver::{Action, json::Lenient, unknown::Unknown};

/// Progress that the events show in other ways, and what is meant for a user interface.
const IGNORED: &[&str] = &[
    "active_goal",
    "commands_changed",
    "control_request_progress",
    "elicitation_complete",
    "files_persisted",
    "hook_progress",
    "keep_alive",
    "memory_recall",
    // Its error follows, as the turn's.
    "model_refusal_no_fallback",
    // The call's result says so.
    "permission_denied",
    "plugin_install",
    "prompt_suggestion",
    "status",
    "task_progress",
    "task_updated",
    "thinking_tokens",
    "tool_progress",
    "tool_use_summary",
    "ui_invalidate",
];

/// `kind` is the line's `type`, or for a `system` line its `subtype`.
pub fn tell(kind: &str, line: &Value, unknown: &mut Unknown, out: &mut Vec<Action>) {
    let text = match kind {
        "informational" | "local_command_output" => line["content"].text().to_owned(),
        "model_fallback" | "model_refusal_fallback" => match line["content"].filled() {
            Some(text) => text.to_owned(),
            None => format!("the model changed to {}", line["fallback_model"].text()),
        },
        "notification" => line["text"].text().to_owned(),
        "auth_status" | "mirror_error" => line["error"].text().to_owned(),
        "compact_boundary" => "the context was compacted".to_owned(),
        "conversation_reset" => "the CLI has cleared its context".to_owned(),
        "session_writes_lost" => {
            format!("the CLI could not save its session ({})", line["error_code"].text())
        }
        "worker_shutting_down" => format!("the CLI is leaving: {}", line["reason"].text()),
        _ if IGNORED.contains(&kind) => return,
        _ => return unknown.report(kind, out),
    };
    out.extend((!text.is_empty()).then_some(Action::Notice(text)));
}
