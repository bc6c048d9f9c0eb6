//! What the built-in list and the user's config allow a task.

use std::{collections::BTreeMap, io, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::mentions::Mentions;
use crate::{
    config::Config,
    policy,
    profile::{Needs, Profile, locate::Env},
    store::{Home, TaskDir},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rules {
    /// `[sandbox]`, with the project's hosts.
    users: Needs,
    /// Prefixes of the commands that may leave unasked.
    pub outside: Vec<String>,
    pub(super) project_dir: Option<PathBuf>,
    pub config_file: PathBuf,
    pub config_paths: Vec<String>,
}

impl Rules {
    pub fn new(config: &Config, project: Option<&str>) -> Self {
        let project = project.and_then(|name| config.projects.get(name));
        let mut users = config.sandbox.clone();
        users.hosts.extend(project.and_then(|it| it.hosts.clone()).unwrap_or_default());
        Self {
            users,
            outside: project.map(|it| it.outside.clone()).unwrap_or_default(),
            project_dir: project.and_then(|it| it.path.canonicalize().ok()),
            config_file: config.path.clone(),
            config_paths: config.all_config_paths.clone(),
        }
    }

    pub(super) fn needs(&self, profile: &Profile, env: Env) -> io::Result<Needs> {
        let built_in: Needs = parse(include_str!("../../config/sandbox.toml"))?;
        Ok(built_in.and(&profile.sandbox.clone().in_dir(env)).and(&self.users))
    }

    /// Where the daemon's secrets are. Beside its config there may be a service's variables.
    pub(super) fn vaults(&self, dir: &TaskDir) -> Vec<PathBuf> {
        let homes = Home::of(dir).into_iter().flat_map(Home::with_outer);
        let config = std::path::absolute(&self.config_file).unwrap_or_default();
        let own_dir = config.parent().filter(|dir| dir.ends_with("subagentd")).map(Into::into);
        homes.map(|home| home.path().to_owned()).chain(own_dir).chain([config]).collect()
    }
}

/// For a CLI that works with many: the services that the user has a key for, or has chosen.
pub(super) fn providers_in_use(needs: &Needs, env: Env, mentions: &Mentions) -> io::Result<Needs> {
    if !needs.any_provider {
        return Ok(Needs::default());
    }
    let all: BTreeMap<String, Needs> = parse(include_str!("../../config/providers.toml"))?;
    let is_in_use = |(name, provider): &(String, Needs)| {
        let mut keys = provider.env.iter().filter(|name| name.ends_with("_API_KEY"));
        keys.any(|key| env.get(key).is_some() || mentions.names.contains(&key.to_lowercase()))
            || mentions.names.iter().any(|mentioned| policy::matches(name, mentioned))
    };
    Ok(all.into_iter().filter(is_in_use).fold(Needs::default(), |sum, (_, it)| sum.and(&it)))
}

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> io::Result<T> {
    toml::from_str(text).map_err(io::Error::other)
}
