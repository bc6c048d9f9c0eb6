//! The flags, variables and files that make a CLI ask before it acts, and give it a task's options.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{denials, options};
use crate::{
    driver::{Invocation, Setup},
    profile::{RuleDialect, SettingsFormat, locate::Env},
    task::{Failure, Reason},
};

pub fn invocation(setup: &Setup) -> Result<Invocation, Failure> {
    let quirks = &setup.profile.acp;
    let dialect = quirks.deny_rules.as_ref().map(|rules| rules.dialect);
    let root = setup.prompt_path.with_file_name("agent-home");
    let mirror = quirks.mirror.as_ref().map(|spec| spec.at(&root, Env(&setup.profile.env)));
    let added = options::addition(setup);
    let file = quirks.settings.as_ref().map(|settings| {
        let name = match settings.format {
            SettingsFormat::Json => "agent-settings.json",
            SettingsFormat::Toml => "agent-settings.toml",
        };
        let text = match dialect {
            Some(RuleDialect::Gemini) => {
                settings.text.clone() + &denials::gemini(&setup.users_rules)
            }
            Some(RuleDialect::Goose) => denials::goose(&settings.text, &setup.users_rules),
            _ => match serde_json::from_str(&settings.text) {
                Ok(mut all) if !added.settings.is_empty() => {
                    merge(&mut all, &json!(added.settings));
                    all.to_string()
                }
                _ => settings.text.clone(),
            },
        };
        let mirrored = mirror.as_ref().map(|mirror| mirror.settings.clone());
        (mirrored.unwrap_or_else(|| setup.prompt_path.with_file_name(name)), text)
    });
    let settings = file.as_ref().map(|(path, _)| path.to_string_lossy()).unwrap_or_default();
    let fill = |text: &String| {
        text.replace("{settings}", &settings)
            .replace("{attachments}", &setup.attachments.to_string_lossy())
    };

    options::check_dirs(setup)?;
    let args = quirks.args.iter().map(fill).chain(added.args).collect();
    let mut env: Vec<_> =
        quirks.env.iter().map(|(name, text)| (name.clone(), fill(text))).chain(added.env).collect();
    env.extend(quirks.model_env.clone().zip(setup.model.clone()));
    let mut json_env = quirks.json_env.clone();
    merge_each(&mut json_env, added.json_env);
    for (name, mut ours) in json_env {
        let mut value = users_json(setup, &name)?;
        let users = |variable| [&setup.users_rules[..], &[variable]].concat();
        match (dialect, &mut ours) {
            (Some(RuleDialect::Opencode), ours) => denials::opencode(
                ours,
                quirks.mode.as_deref().unwrap_or("build"),
                &users(value.clone()),
            ),
            (Some(RuleDialect::Vibe), Value::Object(tools)) => {
                denials::vibe(tools, &users(json!({"tools": value})));
            }
            _ => {}
        }
        merge(&mut value, &ours);
        env.push((name, value.to_string()));
    }
    env.extend(bypass_proxy(setup));
    env.extend(quirks.mirror.as_ref().map(|it| (it.variable.clone(), root.display().to_string())));
    let added_files = added.files.into_iter().map(|(name, content)| {
        let text = match content {
            Value::String(text) => text,
            table if name.ends_with(".toml") => toml::to_string(&table).unwrap_or_default(),
            table => table.to_string(),
        };
        (options::files_dir(setup).join(name), text)
    });
    let files = file.into_iter().chain(added_files).collect();
    Ok(Invocation { args, env, files, mirror, ..Invocation::default() })
}

/// The user's settings, from files and from the variables that we add to.
pub fn users_settings(setup: &Setup) -> Vec<Value> {
    let variables = setup.profile.acp.json_env.keys();
    let values = variables.filter_map(|name| users_json(setup, name).ok());
    setup.users_rules.iter().cloned().chain(values).collect()
}

/// Adds loopback to the hosts that are reached without the user's proxy, if there is one.
fn bypass_proxy(setup: &Setup) -> Vec<(String, String)> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_uppercase()];
        spellings.iter().filter_map(|it| setup.profile.variable(it)).find(|it| !it.is_empty())
    };
    if !setup.profile.acp.calls_loopback
        || variable("http_proxy").or(variable("all_proxy")).is_none()
    {
        return Vec::new();
    }
    let hosts = match variable("no_proxy") {
        Some(all) if all == "*" => all,
        users => users.map(|hosts| hosts + ",").unwrap_or_default() + "127.0.0.1,localhost,::1",
    };
    ["no_proxy", "NO_PROXY"].map(|name| (name.to_owned(), hosts.clone())).into()
}

fn users_json(setup: &Setup, name: &str) -> Result<Value, Failure> {
    let Some(text) = setup.profile.variable(name).filter(|text| !text.trim().is_empty()) else {
        return Ok(Value::Null);
    };
    serde_json::from_str(&text).map_err(|error| {
        Failure::new(Reason::Spawn, format!("cannot add permission rules to {name}: {error}"))
            .with_hint(format!("make {name} plain JSON, without comments or trailing commas"))
    })
}

pub fn merge_each(base: &mut BTreeMap<String, Value>, ours: BTreeMap<String, Value>) {
    for (name, value) in ours {
        merge(base.entry(name).or_default(), &value);
    }
}

/// Objects merge key by key, and lists join. Ours go last, for a CLI whose last matching rule wins.
fn merge(base: &mut Value, ours: &Value) {
    // An empty list of ours is there to clear the user's.
    if let (Value::Array(base), Some(ours @ [_, ..])) =
        (&mut *base, ours.as_array().map(Vec::as_slice))
    {
        return base.extend_from_slice(ours);
    }
    let (Value::Object(base), Value::Object(ours)) = (&mut *base, ours) else {
        return base.clone_from(ours);
    };
    for (key, value) in ours {
        let mut merged = base.shift_remove(key).unwrap_or_default();
        merge(&mut merged, value);
        base.insert(key.clone(), merged);
    }
}
