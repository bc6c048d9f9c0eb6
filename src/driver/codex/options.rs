//! How a task's options reach Codex. They all go by stdin, and none is written to its settings.

use serde_json::{Map, Value, json};

use super::permissions;
use crate::driver::{Setup, schema};

/// The method that opens the task's thread, and its parameters.
pub fn open_thread(setup: &Setup) -> (&'static str, Value) {
    let mut params = permissions::thread_settings(setup);
    params["model"] = json!(setup.model);
    if !setup.mcp_servers.is_empty() {
        params["config"]["mcp_servers"] = mcp_servers(setup).into();
    }
    let Some(session) = &setup.session else { return ("thread/start", params) };
    (params["threadId"], params["excludeTurns"]) = (json!(session), json!(true));
    // Or it works, and may write, where it began. Only `thread/start` marks a `cwd` as trusted.
    params["cwd"] = json!(setup.cwd.to_str());
    (if setup.fork { "thread/fork" } else { "thread/resume" }, params)
}

/// Codex merges these with the user's own.
fn mcp_servers(setup: &Setup) -> Map<String, Value> {
    let servers = setup.mcp_servers.iter().map(|(name, server)| {
        let mut config = match &server.url {
            Some(url) => json!({"url": url, "http_headers": server.headers}),
            None => json!({"command": server.command, "args": server.args, "env": server.env}),
        };
        // Or a tool that calls itself read-only runs unasked.
        config["default_tools_approval_mode"] = json!("prompt");
        (name.clone(), config)
    });
    servers.collect()
}

pub fn output_schema(setup: &Setup) -> Option<Value> {
    schema::for_codex(setup.output_schema.as_ref()?)
}

/// What goes with each `turn/start`. `opened` is the reply to [`open_thread`].
pub fn for_turns(setup: &Setup, opened: &Value) -> Map<String, Value> {
    let mut params = Map::new();
    params.extend(output_schema(setup).map(|schema| ("outputSchema".to_owned(), schema)));
    params.extend(setup.effort.iter().map(|effort| ("effort".to_owned(), json!(effort))));
    // Not as `developerInstructions`: those replace the user's own, and do not reach the model in
    // a thread that began without them. A mode's settings outrank the thread's, so it repeats them.
    if let Some(instructions) = &setup.instructions {
        let settings = json!({
            "developer_instructions": instructions,
            "model": opened["model"],
            "reasoning_effort": params.get("effort").unwrap_or(&opened["reasoningEffort"]),
        });
        let mode = json!({"mode": "default", "settings": settings});
        params.insert("collaborationMode".to_owned(), mode);
    }
    params
}
