//! The command line: every role that the one binary plays.

mod agents;
mod ask;
mod attach;
mod client;
mod config;
mod connect;
mod control;
mod doctor;
mod events;
mod follow;
mod inputs;
mod logs;
mod nodes;
mod on_demand;
mod options;
mod outcome;
mod output;
mod outside;
mod policy;
mod progress;
mod project;
mod prune;
mod race;
mod run;
mod serve;
mod service;
mod settings;
mod show;
mod temporary;
mod token;
mod usage;
mod work;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};

use crate::{config::Config, git, keeper, os, sandbox::launcher, script, store::Home};

const DEFAULT_LISTEN: &str = "127.0.0.1:7420";

const EXAMPLES: &str = "Examples:
  subagentd project add . --setup 'npm ci' --check 'npm test'
  subagentd run 'fix the failing test'     needs no daemon
  subagentd merge 0b6f6c
  subagentd serve &
  subagentd start -a codex --worktree 'add a --verbose flag'
  subagentd ls";

/// Runs coding CLIs as sub-agents: start, status, stop and send, over HTTP.
#[derive(Debug, Parser)]
#[command(name = "subagentd", version, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    places: Places,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Run(run::Run),
    Start(run::Start),
    Race(race::Race),
    Status(show::Status),
    #[command(alias = "list")]
    Ls(show::List),
    Logs(logs::Logs),
    Send(run::Send),
    Answer(control::Answer),
    Wait(run::Wait),
    Stop(control::Stop),
    Set(settings::Set),
    Attach(attach::Attach),
    Outside(outside::Outside),
    Conversation(settings::Conversation),
    Changes(work::Changes),
    Diff(logs::Diff),
    Cat(work::Cat),
    Artifact(work::Artifact),
    Merge(work::Merge),
    Push(work::Push),
    Rm(control::Remove),
    Usage(usage::Usage),
    Nodes(nodes::Nodes),
    Project(project::Project),
    Sessions(agents::Sessions),
    Models(agents::Models),
    Serve(serve::Serve),
    Ui(connect::Ui),
    Mcp(connect::Mcp),
    Doctor(doctor::Doctor),
    Policy(policy::Policy),
    Token(token::Token),
    Prune(prune::Prune),
    Config(config::Check),
    Service(service::Service),
    Completions(connect::Completions),
}

/// Where the daemon keeps its files.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Places")]
pub struct Places {
    /// The daemon's home [default: $XDG_STATE_HOME/subagentd]
    #[arg(long, global = true, env = "SUBAGENTD_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    /// The config file [default: $XDG_CONFIG_HOME/subagentd/config.toml, if it exists]
    #[arg(long, global = true, env = "SUBAGENTD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Places {
    fn home(&self) -> Result<Home> {
        let path = self
            .home
            .as_deref()
            .map_or_else(crate::config::default_home, |path| Ok(expand(path)))?;
        Home::new(&path).with_context(|| format!("cannot use {} as the home", path.display()))
    }

    /// Inside a task, a client's default is the daemon that runs that task. The daemon's `--home`
    /// is in no variable, and Codex would hide that from its MCP servers anyway.
    fn client_home(&self) -> Result<Home> {
        let enclosing = || Home::of(&keeper::enclosing_task(std::process::id())?);
        self.home.is_none().then(enclosing).flatten().map_or_else(|| self.home(), Ok)
    }

    fn config(&self) -> Result<Config> {
        Ok(Config::load(self.config.as_deref().map(expand).as_deref())?)
    }
}

/// No shell expands the `~` in `--home=~/x` or in a unit file.
fn expand(path: &std::path::Path) -> PathBuf {
    path.to_str().map_or_else(|| path.to_owned(), |path| crate::config::expand_home(path).into())
}

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    // The daemon's own helpers come first: they start often, and must fork before any thread.
    let outcome = match arguments.get(1..).unwrap_or_default() {
        [role, _room] if role == keeper::ROLE => {
            keeper::main().map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
        [role, program, rest @ ..]
            if role == "contain" || role == "contain-gently" || role == "relay" =>
        {
            os::contain(role, program, rest).map_err(Into::into)
        }
        [role, job, channel] if role == launcher::ROLE => {
            launcher::main([job, channel]).map_err(Into::into)
        }
        [role, job] if role == "git-job" => git::main(&job.to_string_lossy()).map_err(Into::into),
        [role] if role == script::ROLE => script::main().map_err(Into::into),
        [role, home] if role == on_demand::ROLE => block_on(on_demand::serve(home.as_ref())),
        [role, home] if role == "temporary" => block_on(temporary::serve(home.as_ref())),
        _ => run(Cli::parse_from(arguments)),
    };
    outcome.unwrap_or_else(|error| {
        if error.is::<output::Closed>() {
            return ExitCode::SUCCESS;
        }
        output::complain(&error);
        ExitCode::FAILURE
    })
}

fn run(Cli { places, command }: Cli) -> Result<ExitCode> {
    match command {
        Command::Run(command) => block_on(command.run(&places)),
        Command::Start(command) => block_on(command.run(&places)),
        Command::Race(command) => block_on(command.run(&places)),
        Command::Usage(command) => block_on(command.run(&places)),
        Command::Nodes(command) => block_on(command.run(&places)),
        Command::Status(command) => block_on(command.run(&places)),
        Command::Ls(command) => block_on(command.run(&places)),
        Command::Logs(command) => block_on(command.run(&places)),
        Command::Send(command) => block_on(command.run(&places)),
        Command::Answer(command) => block_on(command.run(&places)),
        Command::Wait(command) => block_on(command.run(&places)),
        Command::Stop(command) => block_on(command.run(&places)),
        Command::Set(command) => block_on(command.run(&places)),
        Command::Attach(command) => block_on(command.run(&places)),
        Command::Outside(command) => block_on(command.run()),
        Command::Conversation(command) => block_on(command.run(&places)),
        Command::Sessions(command) => block_on(command.run(&places)),
        Command::Models(command) => block_on(command.run(&places)),
        Command::Diff(command) => block_on(command.run(&places)),
        Command::Changes(command) => block_on(command.run(&places)),
        Command::Cat(command) => block_on(command.run(&places)),
        Command::Artifact(command) => block_on(command.run(&places)),
        Command::Merge(command) => block_on(command.run(&places)),
        Command::Push(command) => block_on(command.run(&places)),
        Command::Project(command) => command.run(&places),
        Command::Rm(command) => block_on(command.run(&places)),
        Command::Mcp(command) => block_on(command.run(&places)),
        Command::Ui(command) => command.run(&places),
        Command::Completions(command) => command.run(),
        Command::Serve(command) => command.run(&places),
        Command::Doctor(command) => block_on(command.run(&places)),
        Command::Policy(command) => command.run(&places),
        Command::Token(command) => block_on(command.run(&places)),
        Command::Prune(command) => block_on(command.run(&places)),
        Command::Config(command) => command.run(&places),
        Command::Service(command) => command.run(&places),
    }
}

/// Runs a client's command.
fn block_on(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A read of stdin cannot be cancelled, and must not keep the process. Nor may a temporary
    // daemon's blocking threads lose their timers, at which they would panic.
    std::mem::forget(runtime);
    outcome
}
