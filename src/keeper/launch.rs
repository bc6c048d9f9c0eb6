//! What the daemon hands to a new keeper, and the CLI's command line that follows from it.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    config::{Config, Limits, Lists},
    driver::{Invocation, Setup},
    os::{self, Process, environment},
    policy::Policy,
    profile::{Profile, locate::Found},
    store::{Home, TaskDir},
    task::Record,
};

const SUBCOMMAND: &str = "keep";
/// The environment carries it, since a profile may hold secrets and the disk must not.
const VARIABLE: &str = "SUBAGENTD_LAUNCH";

/// A keeper runs the binary of the daemon that started it, so this is no versioned format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub(super) profile: Profile,
    pub(super) limits: Limits,
    pub(super) grace: Duration,
    program: PathBuf,
    beside: Option<PathBuf>,
    lists: Lists,
    config_file: PathBuf,
    config_paths: Vec<String>,
}

impl Launch {
    pub fn new(config: &Config, profile: &Profile, found: Found) -> Self {
        Self {
            profile: profile.clone(),
            limits: config.limits,
            grace: config.grace.duration().unwrap_or_default(),
            program: found.path,
            beside: found.beside,
            lists: config.policy.clone(),
            config_file: config.path.clone(),
            config_paths: config.agents.values().flat_map(|p| p.config_paths.clone()).collect(),
        }
    }

    /// The command that starts guard and keeper, and hands them the held lock and the FIFO.
    pub fn keeper_command(&self, dir: &TaskDir, lock: File, bell: File) -> io::Result<Command> {
        let mut command = os::own_binary();
        environment::clean(&mut command);
        command.arg(SUBCOMMAND).arg(dir.path()).env(VARIABLE, serde_json::to_string(self)?);
        // Not the daemon's stderr: whoever reads that must see it end when the daemon does.
        command.current_dir("/").stdin(lock).stdout(bell).stderr(std::process::Stdio::null());
        Ok(command)
    }

    pub(super) fn inherited() -> io::Result<Self> {
        let json = std::env::var(VARIABLE)
            .map_err(|_| io::Error::other("`keep` is for the daemon's own use; try `serve`"))?;
        Ok(serde_json::from_str(&json)?)
    }

    pub(super) fn policy(&self, dir: &TaskDir, record: &Record) -> Policy {
        let home = Home::of(dir);
        let mut readable = vec![dir.file(TaskDir::ATTACHMENTS)];
        readable.extend(home.iter().flat_map(Home::tool_index));
        // Another task's, if the caller has sent this one to work there.
        let workspace = home.as_ref().and_then(|home| home.workspace_around(&record.cwd));
        let homes = std::iter::successors(home, Home::outer).map(|home| home.path().to_owned());
        Policy {
            mode: record.mode,
            cwd: record.cwd.clone(),
            user_home: std::env::home_dir(),
            allow: [&self.lists.allow[..], &record.allow].concat(),
            deny: self.lists.deny.clone(),
            protected: homes.chain([self.config_file.clone()]).collect(),
            workspace: workspace.unwrap_or_else(|| dir.file(TaskDir::WORKSPACE)),
            readable,
            config_paths: self.config_paths.clone(),
        }
    }

    pub(super) fn setup(&self, dir: &TaskDir, record: &Record) -> Setup {
        Setup {
            profile: self.profile.clone(),
            mode: record.mode,
            model: record.model.clone(),
            cwd: record.cwd.clone(),
            session: record.session_id.clone(),
            prompt_path: dir.file(TaskDir::INPUT),
            attachments: dir.file(TaskDir::ATTACHMENTS),
        }
    }

    /// The CLI's argv, with the prompt's placeholders left in.
    pub(super) fn argv(&self, record: &Record, invocation: &Invocation) -> Vec<String> {
        let profile = &self.profile;
        let mut argv = vec![self.program.display().to_string()];
        argv.extend(profile.command.iter().skip(1).cloned());
        argv.extend(profile.modes.get(&record.mode).into_iter().flatten().cloned());
        if let Some(model) = &record.model {
            argv.extend(profile.model_args.iter().map(|word| word.replace("{model}", model)));
        }
        argv.extend(invocation.args.iter().cloned());
        argv
    }

    pub(super) fn cli_command(
        &self,
        dir: &TaskDir,
        record: &Record,
        invocation: &Invocation,
    ) -> Command {
        let file = dir.file(TaskDir::INPUT).display().to_string();
        let mut command = Command::new(&self.program);
        for word in &self.argv(record, invocation)[1..] {
            // The prompt goes in last, so that a placeholder inside it stays text.
            let word = word.replace(Profile::PROMPT_FILE, &file);
            command.arg(match &invocation.prompt {
                // It would be read as an option.
                Some(prompt) if word.starts_with(Profile::PROMPT) && prompt.starts_with('-') => {
                    format!(" {}", word.replace(Profile::PROMPT, prompt))
                }
                Some(prompt) => word.replace(Profile::PROMPT, prompt),
                None => word,
            });
        }
        let (beside, on_terminal) = (self.beside.as_deref(), invocation.terminal.is_some());
        environment::prepare(&mut command, on_terminal, beside, &self.profile.env);
        environment::mark(&mut command, record.task_id);
        command.envs(invocation.env.iter().cloned()).env("PWD", &record.cwd);
        command.current_dir(&record.cwd);
        command
    }
}

fn task_kept_by(process: &Process) -> Option<TaskDir> {
    match &process.arguments()[..] {
        [name, role, dir] if name == "subagentd" && role == SUBCOMMAND => {
            Some(TaskDir::new(Path::new(dir).to_owned()))
        }
        _ => None,
    }
}

/// The nearest task that the process `pid` runs inside. Ancestry tells even where a CLI hides
/// our variables.
pub fn enclosing_task(pid: u32) -> Option<TaskDir> {
    os::ancestors(pid).find_map(|process| task_kept_by(&process))
}

/// The keeper of the task in `dir` and its guard, the keeper first.
pub fn keepers_of(dir: &TaskDir) -> Vec<Process> {
    let mut found: Vec<_> =
        os::all_processes().filter(|p| task_kept_by(p).as_ref() == Some(dir)).collect();
    found.sort_by_key(Process::leads_session);
    found
}
