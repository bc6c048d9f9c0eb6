//! What the daemon hands to a new keeper, and the CLI's command line that follows from it.

use std::{collections::BTreeMap, io, path::PathBuf, process::Command, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    config::{Config, Limits, Lists},
    driver::{self, Abilities, Invocation, Setup},
    life::{Attempt, Settings, schema::OutputSchema},
    os::{self, environment},
    policy::Policy,
    profile::{Profile, locate::Found, users_rules},
    sandbox::{Rules, briefing},
    store::{Home, TaskDir},
    task::{Ceiling, OnLimit, Price, PrivateOptions, Record, Spec, Tool},
};

/// A keeper runs the binary of the daemon that started it, so this is no versioned format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub(super) profile: Profile,
    pub(super) limits: Limits,
    pub(super) grace: Duration,
    program: PathBuf,
    beside: Option<PathBuf>,
    lists: Lists,
    pub(super) rules: Rules,
    prices: BTreeMap<String, Price>,
    ceilings: Vec<Ceiling>,
}

impl Launch {
    /// `current` is the config file as it is now. Only the limits are those of the daemon's start.
    pub fn new(
        [config, current]: [&Config; 2],
        spec: &Spec,
        (profile, found): (&Profile, Found),
        ceilings: Vec<Ceiling>,
    ) -> Self {
        let project = spec.project.as_ref().and_then(|name| current.projects.get(name));
        let mut lists = current.policy.clone();
        lists.allow.extend(project.and_then(|it| it.allow.clone()).unwrap_or_default());
        Self {
            profile: profile.clone(),
            limits: config.limits,
            grace: config.grace(),
            program: found.path,
            beside: found.beside,
            lists,
            rules: Rules::new(current, spec.project.as_deref()),
            prices: current.prices.clone(),
            ceilings,
        }
    }

    pub(super) fn policy(&self, dir: &TaskDir, record: &Record) -> Policy {
        let (home, spec) = (Home::of(dir), record.spec());
        let mut readable = vec![dir.file(TaskDir::ATTACHMENTS)];
        readable.extend(home.iter().flat_map(Home::tool_index));
        let skills =
            self.profile.skill_paths.iter().filter(|path| path.starts_with(['/', '~', '$']));
        readable.extend(skills.flat_map(|path| self.profile.find_paths(path, &spec.cwd)));
        // Another task's, if the caller has sent this one to work there.
        let workspace = home.as_ref().and_then(|home| home.workspace_around(&spec.cwd));
        let homes = home.into_iter().flat_map(Home::with_outer).map(|it| it.path().to_owned());
        let allow = self.lists.allow.iter().chain(&spec.allow);
        Policy {
            mode: spec.mode,
            cwd: spec.cwd.clone(),
            add_dirs: spec.add_dirs.iter().cloned().chain(spec.artifacts_dir()).collect(),
            artifacts: spec.artifacts_dir(),
            user_home: std::env::home_dir(),
            allow: allow.chain(record.state().rules_for(Tool::Shell)).cloned().collect(),
            allow_tools: spec.allow_tools.clone(),
            deny: self.lists.deny.clone(),
            protected: homes.chain([self.rules.config_file.clone()]).collect(),
            workspace: workspace.unwrap_or_else(|| dir.file(TaskDir::WORKSPACE)),
            readable,
            config_paths: self.rules.config_paths.clone(),
        }
    }

    pub(super) fn settings(&self, dir: &TaskDir, options: &PrivateOptions) -> io::Result<Settings> {
        let output_schema = options.output_schema.as_ref().map(OutputSchema::new).transpose();
        let (mut profile, task, given) = (self.profile.clone(), dir.clone(), options.clone());
        profile.env.extend(options.env.clone());
        let (rules, abilities) = (self.rules.clone(), Abilities::of_agent(&profile));
        let new_driver = move |record: &Record, attempt: Attempt| {
            let (spec, session) =
                (record.spec(), record.session_to_open().filter(|_| !attempt.new_session));
            let briefing = whole_briefing(spec, &rules).filter(|_| abilities.instructions);
            let instructions = given.instructions.clone().into_iter().chain(briefing);
            driver::new(Setup {
                profile: profile.clone(),
                mode: spec.mode,
                sandboxed: spec.is_sandboxed(),
                model: spec.model.clone(),
                effort: spec.effort.clone(),
                instructions: instructions.reduce(|own, more| format!("{own}\n\n{more}")),
                add_dirs: spec.add_dirs.iter().cloned().chain(spec.artifacts_dir()).collect(),
                mcp_servers: given.mcp_servers.clone(),
                commands: spec.commands,
                output_schema: given.output_schema.clone(),
                cwd: spec.cwd.clone(),
                session: session.map(|(id, _)| id.to_owned()),
                fork: session.is_some_and(|(_, fork)| fork),
                adopted: session.is_some() && record.state().session_id.is_none(),
                fewer_flags: attempt.fewer_flags,
                impatient: !spec.fallback.is_empty() || spec.on_limit == OnLimit::Wait,
                prompt_path: task.file(TaskDir::INPUT),
                attachments: task.file(TaskDir::ATTACHMENTS),
                users_rules: users_rules::read(&profile, &spec.cwd),
            })
        };
        Ok(Settings {
            abilities: Abilities::of_agent(&self.profile),
            script: self.profile.script,
            prose: driver::takes_prose(&self.profile),
            grace: self.grace,
            start_timeout: self.profile.start_timeout,
            git_timeout: self.limits.git_timeout,
            attachments: dir.file(TaskDir::ATTACHMENTS),
            keeper_pid: std::process::id(),
            upgrade: self.profile.upgrade_command().map(str::to_owned),
            output_schema: output_schema.map_err(io::Error::other)?,
            prices: self.prices.clone(),
            ceilings: self.ceilings.clone(),
            spaces_starts: !self.profile.start_interval().is_zero(),
            new_driver: Box::new(new_driver),
        })
    }

    /// Returns how long to wait before the CLI is started. The daemon spaces the tasks, but their
    /// worktrees and setups take different times, and a task may start its CLI again.
    pub(super) fn book_start(&self, dir: &TaskDir, spec: &Spec) -> io::Result<Duration> {
        let interval = self.profile.start_interval();
        Home::of(dir).map_or(Ok(Duration::ZERO), |home| home.book_start(&spec.agent, interval))
    }

    /// What ends a run's first prompt, for an agent that takes no instructions. It is a
    /// comment, in case the agent is some kind of shell.
    pub(super) fn briefing_in_prompt(&self, spec: &Spec) -> Option<String> {
        let is_needed =
            driver::takes_prose(&self.profile) && !Abilities::of_agent(&self.profile).instructions;
        whole_briefing(spec, &self.rules).filter(|_| is_needed).map(|text| format!("# {text}"))
    }

    /// For a command that may leave the sandbox. It gets nothing that the task has set.
    pub(super) fn unconfined_command(&self, dir: &TaskDir, spec: &Spec, program: &str) -> Command {
        let mut command = os::contained_with_grace(program);
        environment::prepare(&mut command, false, None, &Default::default());
        environment::Mark::new(spec.task_id, dir.path()).put_on(&mut command);
        command
    }

    /// The CLI's argv, with the prompt's placeholders left in.
    pub(super) fn argv(&self, spec: &Spec, invocation: &Invocation) -> Vec<String> {
        let profile = &self.profile;
        let mut argv = vec![self.program.display().to_string()];
        argv.extend(profile.command.iter().skip(1).cloned());
        argv.extend(profile.flags_for(spec.mode).iter().cloned());
        if let Some(model) = &spec.model {
            argv.extend(profile.model_args.iter().map(|word| word.replace("{model}", model)));
        }
        argv.extend(invocation.args.iter().cloned());
        argv
    }

    pub(super) fn cli_command(
        &self,
        dir: &TaskDir,
        (spec, options): (&Spec, &PrivateOptions),
        invocation: &Invocation,
    ) -> Command {
        let file = dir.file(TaskDir::INPUT).display().to_string();
        let mut command = Command::new(&self.program);
        for word in &self.argv(spec, invocation)[1..] {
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
        // The task's values are taken as they are, but its PATH must still lead to `beside`.
        let (path, rest): (Vec<_>, Vec<_>) = options.env.iter().partition(|it| it.0 == "PATH");
        let mut extra = self.profile.env.clone();
        extra.extend(path.into_iter().map(|(name, value)| (name.clone(), value.clone())));
        environment::prepare(&mut command, on_terminal, beside, &extra);
        command.envs(rest).envs(spec.artifacts_variable());
        environment::Mark::new(spec.task_id, dir.path()).put_on(&mut command);
        command.envs(invocation.env.iter().cloned()).env("PWD", &spec.cwd);
        command.current_dir(&spec.cwd);
        command
    }
}

/// What the agent must know of where it works, in one line.
fn whole_briefing(spec: &Spec, rules: &Rules) -> Option<String> {
    let artifacts = spec.artifacts_dir().map(|dir| {
        format!("Files that you put in {dir:?} ($SUBAGENTD_ARTIFACTS) reach the user: use it for reports and images.")
    });
    let parts = spec.is_sandboxed().then(|| briefing(spec, rules)).into_iter().chain(artifacts);
    parts.reduce(|first, second| format!("{first} {second}"))
}
