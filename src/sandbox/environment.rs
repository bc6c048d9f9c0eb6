//! The variables that a confined CLI gets.

use std::{collections::BTreeMap, env, ffi::OsString, path::Path, process::Command};

use super::{OWN_BINARY, gate, mentions::Mentions, scrub};
use crate::{os, policy, profile::Needs};

/// No signing key is there, and the repository cannot be repacked.
const GIT: [(&str, &str); 4] = [
    ("commit.gpgSign", "false"),
    ("tag.gpgSign", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];

/// What `command` sets, and of the daemon's variables those that are listed or mentioned.
pub fn inside(
    command: &Command,
    needs: &Needs,
    mentions: &Mentions,
) -> BTreeMap<OsString, OsString> {
    let is_listed = |name: &str| needs.env.iter().any(|pattern| policy::matches(pattern, name));
    let is_kept = |name: &str| is_listed(name) || mentions.variables.contains(name);
    let mut all = os::environment::of(command, is_kept);
    all.retain(|name, _| !["SUBAGENTD_TOKEN", "SUBAGENTD_URL"].iter().any(|own| name == own));
    for (name, value) in &mut all {
        let is_index = ["INDEX", "REGISTRY", "GOPROXY"]
            .map(|it| name.to_string_lossy().to_uppercase().contains(it));
        if is_index.contains(&true) && command.get_envs().all(|(given, _)| given != name) {
            *value = scrub::without_password(&value.to_string_lossy()).into();
        }
    }
    let path = all.remove(&OsString::from("PATH")).unwrap_or_else(|| "/usr/bin:/bin".into());
    let own = Path::new(OWN_BINARY).with_file_name("").components().collect();
    all.insert(
        "PATH".into(),
        env::join_paths([own].into_iter().chain(env::split_paths(&path))).unwrap_or(path),
    );

    let count =
        all.get(&OsString::from("GIT_CONFIG_COUNT")).and_then(|it| it.to_str()?.parse().ok());
    let count: usize = count.unwrap_or(0);
    let mut set = |name: &str, value: &str| all.insert(name.into(), value.into());
    for (at, (key, value)) in (count..).zip(GIT) {
        set(&format!("GIT_CONFIG_KEY_{at}"), key);
        set(&format!("GIT_CONFIG_VALUE_{at}"), value);
    }
    set("GIT_CONFIG_COUNT", &(count + GIT.len()).to_string());
    for (name, value) in &needs.set {
        set(
            name,
            &value.replace("{proxy}", &gate::url()).replace("{port}", &gate::PORT.to_string()),
        );
    }
    all
}
