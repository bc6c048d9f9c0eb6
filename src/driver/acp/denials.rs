//! Carries the user's deny rules over into ours, which outrank them.
//!
//! Our rules make the CLI ask whatever the user has allowed. Alone, they would also make it ask
//! what the user has forbidden, and `full` would then run that. A file that does not parse is
//! skipped, as the CLI will complain of it.

use serde_json::{Map, Value, json};

use crate::driver::json::Lenient;

/// OpenCode: the last rule that matches wins. So the user's rules, from the first denial on, follow
/// ours again, with what they allow turned into what we would have done.
pub fn opencode(config: &mut Value, agent: &str, users: &[Value]) {
    let Some(Value::Object(ours)) = config.pointer_mut(&format!("/agent/{agent}/permission"))
    else {
        return;
    };
    let general = users.iter().map(|file| &file["permission"]);
    let blocks = general.chain(users.iter().map(|file| &file["agent"][agent]["permission"]));
    let rules = blocks.flat_map(entries).flat_map(|(tool, rules)| {
        entries(rules).into_iter().map(move |(pattern, action)| (tool, pattern, action))
    });
    let mut again = Vec::new();
    for (tool, pattern, action) in rules.skip_while(|(.., action)| *action != "deny") {
        let usual = ours.get(tool).cloned().unwrap_or(json!("ask"));
        again.push((
            tool.to_owned(),
            pattern,
            if action == "deny" { json!("deny") } else { usual },
        ));
    }
    if !again.is_empty() {
        let denied = ours.iter().filter(|(_, action)| *action == "deny");
        again.extend(denied.map(|(tool, action)| (tool.clone(), "*", action.clone())));
    }
    // OpenCode merges files key by key, and keeps a known key in its old place. A wildcard after
    // the tool's name makes a key that is new, and still matches.
    let mut key = String::new();
    for (tool, pattern, action) in again {
        if key.strip_prefix(&tool).is_none_or(|rest| rest.is_empty() || rest.contains(|c| c != '*'))
        {
            key = format!("{tool}*");
            while ours.contains_key(&key) {
                key.push('*');
            }
        }
        if let Value::Object(patterns) = ours.entry(&key).or_insert(json!({})) {
            patterns.shift_remove(pattern);
            patterns.insert(pattern.to_owned(), action);
        }
    }
}

/// The fields of an object. A bare action stands for everything.
fn entries(rules: &Value) -> Vec<(&str, &Value)> {
    match rules {
        Value::Object(fields) => fields.iter().map(|(key, value)| (&**key, value)).collect(),
        Value::String(_) => vec![("*", rules)],
        _ => Vec::new(),
    }
}

/// Gemini CLI: rules to follow ours in the administrator's file. The user's keep their order above
/// our asking, so an exception to a denial still holds, and is asked.
pub fn gemini(users: &[Value]) -> String {
    let mut rules: Vec<_> = users.iter().flat_map(|file| file["rule"].items()).cloned().collect();
    for excluded in users.iter().flat_map(|file| file["tools"]["exclude"].items()) {
        let mut rule = json!({"toolName": excluded, "decision": "deny", "priority": 999});
        if let Some((tool, prefix)) = excluded.text().split_once('(') {
            rule["toolName"] = json!(if tool == "ShellTool" { "run_shell_command" } else { tool });
            rule["commandPrefix"] = json!(prefix.trim_end_matches(')'));
        }
        rules.push(rule);
    }
    let priority = |rule: &Value| rule["priority"].as_u64().unwrap_or_default();
    let denials = rules.iter().filter(|rule| rule["decision"] == "deny");
    let Some(lowest) = denials.map(priority).min() else { return String::new() };
    rules.retain(|rule| rule.is_object() && priority(rule) >= lowest);
    for rule in &mut rules {
        rule["priority"] = json!(priority(rule).min(997) + 1);
        if rule["decision"] != "deny" {
            rule["decision"] = json!("ask_user");
        }
    }
    toml::to_string(&json!({"rule": rules})).map(|text| format!("\n{text}")).unwrap_or_default()
}

/// Goose: our file replaces the user's, so it takes over the tools that are never allowed.
pub fn goose(ours: &str, users: &[Value]) -> String {
    let Ok(mut settings) = serde_json::from_str::<Value>(ours) else { return ours.to_owned() };
    let never: Vec<_> = users.iter().flat_map(|file| file["user"]["never_allow"].items()).collect();
    if let Some(Value::Array(tools)) = settings.pointer_mut("/user/always_allow") {
        tools.retain(|tool| !never.contains(&tool));
    }
    if let Some(Value::Array(tools)) = settings.pointer_mut("/user/never_allow") {
        tools.extend(never.into_iter().cloned());
    }
    settings.to_string()
}

/// Vibe: a tool that the user has set to `never` stays so.
pub fn vibe(tools: &mut Map<String, Value>, users: &[Value]) {
    for (name, settings) in tools {
        if users.iter().any(|file| file["tools"][name]["permission"] == "never") {
            *settings = json!({"permission": "never", "allowlist": []});
        }
    }
}
