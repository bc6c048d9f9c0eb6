//! The flags, variables and settings file that make a CLI ask before it acts.

use serde_json::Value;

use crate::{
    driver::{Invocation, Setup},
    profile::SettingsFormat,
    task::{Failure, Reason},
};

pub fn invocation(setup: &Setup) -> Result<Invocation, Failure> {
    let quirks = &setup.profile.acp;
    let file = quirks.settings.as_ref().map(|settings| {
        let name = match settings.format {
            SettingsFormat::Json => "agent-settings.json",
            SettingsFormat::Toml => "agent-settings.toml",
        };
        (setup.prompt_path.with_file_name(name), settings.text.clone())
    });
    let settings = file.as_ref().map(|(path, _)| path.to_string_lossy()).unwrap_or_default();
    let fill = |text: &String| {
        text.replace("{settings}", &settings)
            .replace("{attachments}", &setup.attachments.to_string_lossy())
    };

    let args = quirks.args.iter().map(fill).collect();
    let mut env: Vec<_> =
        quirks.env.iter().map(|(name, text)| (name.clone(), fill(text))).collect();
    env.extend(quirks.model_env.clone().zip(setup.model.clone()));
    for (name, ours) in &quirks.json_env {
        let mut value = users_json(setup, name)?;
        merge(&mut value, ours);
        env.push((name.clone(), value.to_string()));
    }
    Ok(Invocation { args, env, files: file.into_iter().collect(), ..Invocation::default() })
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
