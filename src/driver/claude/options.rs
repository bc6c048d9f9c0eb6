//! How a task's options reach Claude Code. What is secret or large goes by stdin, not as a flag.

use serde_json::{Map, Value, json};

use crate::{
    driver::{Action, Invocation, Setup, json::Lenient, mcp, schema},
    task::{Failure, Reason},
};

/// Adds the flags, variables and files.
pub fn apply(setup: &Setup, Invocation { args, env, files, .. }: &mut Invocation) {
    if let Some(session) = &setup.session {
        args.push(format!("--resume={session}"));
        args.extend(setup.fork.then(|| "--fork-session".to_owned()));
    }
    if setup.profile.model_args.is_empty() {
        args.extend(setup.model.iter().map(|model| format!("--model={model}")));
    }
    if let Some(effort) = &setup.effort {
        args.push(format!("--effort={effort}"));
        // An inherited value would outrank the flag.
        env.push(("CLAUDE_CODE_EFFORT_LEVEL".to_owned(), effort.clone()));
    }
    args.extend(setup.add_dirs.iter().map(|dir| format!("--add-dir={}", dir.display())));
    for (index, server) in setup.mcp_servers.values().enumerate() {
        if server.headers.values().any(|value| looks_like_variable(value)) {
            files.push((headers_file(setup, index).into(), json!(server.headers).to_string()));
        }
    }
}

/// Adds to the `initialize` request.
pub fn initialize(setup: &Setup, request: &mut Value) {
    if let Some(instructions) = &setup.instructions {
        request["appendSystemPrompt"] = json!(instructions);
        // Or a session keeps the prompt that it began with, which may be from before this task.
        request["systemPromptSnapshot"] = json!(false);
    }
    if let Some(schema) = output_schema(setup) {
        request["jsonSchema"] = schema;
    }
}

pub fn output_schema(setup: &Setup) -> Option<Value> {
    schema::for_claude(setup.output_schema.as_ref()?)
}

/// The request that adds the task's MCP servers. Claude reads on only once they have started.
pub fn mcp_servers(setup: &Setup) -> Option<Value> {
    let servers = setup.mcp_servers.iter().enumerate().map(|(index, (name, server))| {
        let config = match &server.url {
            // Newer versions replace variables in `headers`, and have no way to escape them.
            Some(url) if server.headers.values().any(|value| looks_like_variable(value)) => {
                let helper = format!("cat '{}'", headers_file(setup, index).replace('\'', r"'\''"));
                json!({"type": "http", "url": url, "headersHelper": helper})
            }
            Some(url) => json!({"type": "http", "url": url, "headers": server.headers}),
            None => json!({"command": server.command, "args": server.args, "env": server.env}),
        };
        (name.clone(), config)
    });
    let servers: Map<_, _> = servers.collect();
    (!servers.is_empty()).then(|| json!({"subtype": "mcp_set_servers", "servers": servers}))
}

fn looks_like_variable(value: &str) -> bool {
    value.contains("${")
}

fn headers_file(setup: &Setup, index: usize) -> String {
    setup.prompt_path.with_file_name(format!("mcp-headers-{index}.json")).display().to_string()
}

/// Takes the reply to [`mcp_servers`].
pub fn report_servers(setup: &Setup, reply: &Value, out: &mut Vec<Action>) {
    let errors = reply["errors"].as_object().into_iter().flatten();
    out.extend(errors.map(|(name, error)| mcp::failed(setup, name, error.text())));
}

/// Takes the models in the reply to `initialize`. Claude would ignore an effort that none has.
pub fn check_effort(setup: &Setup, models: &Value, out: &mut Vec<Action>) {
    let Some(effort) = &setup.effort else { return };
    let levels = |model| Value::get(model, "supportedEffortLevels").map_or(&[][..], Lenient::items);
    let mut known: Vec<&str> = Vec::new();
    for level in models.items().iter().flat_map(levels).map(Lenient::text) {
        if !known.contains(&level) {
            known.push(level);
        }
    }
    let is_chosen = |it: &&Value| {
        setup
            .model
            .as_ref()
            .is_some_and(|name| it["value"] == **name || it["resolvedModel"] == **name)
    };
    if !known.is_empty() && !known.contains(&effort.as_str()) {
        let failure = Failure::new(Reason::Spawn, format!("Claude Code has no effort {effort:?}"));
        out.push(Action::Fatal(
            failure.with_hint(format!("set `effort` to {}", known.join(" or "))),
        ));
    } else if let Some(model) = models.items().iter().find(is_chosen)
        && !levels(model).iter().any(|level| level == effort)
    {
        let model = model["value"].text();
        out.push(Action::Notice(format!("the model {model} does not take the effort {effort}")));
    }
}
