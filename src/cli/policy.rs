//! `subagentd policy`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};

use super::Places;
use crate::{
    policy::{self, Disk, Verdict},
    task::{Mode, Operation},
};

const EXAMPLES: &str = "Examples:
  subagentd policy check 'git log | head'
  subagentd policy check --mode edit --allow 'cargo test' 'cargo test --lib'";

/// Ask the policy about a command, without running it
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Policy {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Say whether a command would run, be asked about or be denied, and why
    ///
    /// Exits with 0 for allow, 3 for ask and 4 for deny.
    #[command(after_help = EXAMPLES)]
    Check {
        /// The command, or a whole bash script
        command: String,
        /// The task's mode
        #[arg(long, value_enum, default_value_t = Mode::Edit)]
        mode: Mode,
        /// The task's working directory
        #[arg(long, value_name = "DIR", default_value = ".")]
        cwd: PathBuf,
        /// Add to the allow list, as a task's `allow` does
        #[arg(long, value_name = "COMMAND")]
        allow: Vec<String>,
    },
}

impl Policy {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let Action::Check { command, mode, cwd, allow } = self.action;
        let (config, home) = (places.config()?, places.home()?);
        let cwd = fs_err::canonicalize(super::expand(&cwd)).context("cannot use --cwd")?;
        let projects = config.project_around(&cwd).and_then(|(_, it)| it.allow.clone());
        let policy = policy::Policy {
            mode,
            cwd,
            add_dirs: Vec::new(),
            allow_tools: Vec::new(),
            user_home: std::env::home_dir(),
            allow: [config.policy.allow, projects.unwrap_or_default(), allow].concat(),
            deny: config.policy.deny,
            protected: vec![home.path().to_owned(), config.path],
            // There is no task, so no real directory is exempt.
            artifacts: None,
            workspace: home.tasks().join("none"),
            readable: home.tool_index().into(),
            config_paths: config.all_config_paths,
        };
        let operation = Operation::Command { script: command, dir: None };
        let (verdict, reason, code) = match policy.judge(&operation, &Disk) {
            Verdict::Allow(reason) => ("allow", reason, 0),
            Verdict::Ask(reason) => ("ask", reason, 3),
            Verdict::Deny(reason) => ("deny", reason, 4),
        };
        writeln!(io::stdout(), "{verdict}: {reason}")?;
        Ok(code.into())
    }
}
