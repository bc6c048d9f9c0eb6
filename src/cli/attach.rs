//! `subagentd attach`.

use std::{
    io::{self, IsTerminal},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, StatusCode};

use super::{
    Places,
    client::Client,
    output::{self, DIM},
};
use crate::{
    api::{self, Task, task_id},
    os::{self, environment},
    profile::{Profile, locate::is_executable},
    sandbox::{Occupant, Rules, Sandbox},
    store::TaskDir,
    task::Status,
};

/// Go on with a task in its CLI's own terminal interface
#[derive(Debug, clap::Args)]
#[command(
    after_help = "The task takes no messages until you leave the CLI. After that, it knows what was said there.

Example:
  subagentd attach 0b6f6c"
)]
pub struct Attach {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    /// Stop the task first if it is at work
    #[arg(long)]
    stop: bool,
}

impl Attach {
    /// This process becomes the CLI or keeps its sandbox, so the daemon can tell by its pid alone
    /// when that is over.
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        ensure!(io::stdin().is_terminal(), "attach needs a terminal; `subagentd send` needs none");
        let client = Client::connect(places)?;
        let task: Task = client.json(client.task(Method::GET, &self.id, "")).await?;
        let (config, it) = (places.config()?, task.summary);
        let dir = TaskDir::new(it.dir);
        let record = dir.read_record().context("attach works only on the daemon's machine")?;
        let attach = || {
            let body = api::Attach { pid: std::process::id() };
            client.task(Method::POST, &self.id, "/attach").json(&body)
        };
        // The task is stopped only if nothing else stands in the way.
        if (self.stop && !it.status.is_finished() || it.status == Status::Idle)
            && attach().send().await?.status() == StatusCode::CONFLICT
        {
            client.send(client.task(Method::POST, &self.id, "/stop")).await?;
        }
        let it = client.json::<Task>(attach()).await?.summary;
        let profile = config.agents.get(&it.agent).filter(|profile| !profile.attach.is_empty());
        let profile =
            profile.context("the agent has no `attach` here; pass the daemon's --config")?;

        let mut command = terminal_command(profile, &it.session_id.unwrap_or_default())?;
        let (record, options) = (dir.read_record()?, dir.options(record.spec())?);
        command.envs(&options.env).env("PWD", &it.cwd).current_dir(&it.cwd);
        let back =
            format!("leave {} to come back; `subagentd send {}` then goes on", it.agent, self.id);
        output::tell(DIM, back);
        if record.spec().is_sandboxed() {
            let rules = &Rules::new(&config, record.spec().project.as_deref());
            let (spec, hosts) = (record.spec(), &record.hosts().collect::<Vec<_>>());
            let session = record.session_to_open().map(|(id, _)| id);
            let occupant =
                Occupant { rules, profile, dir: &dir, spec, hosts, session, options: &options };
            return run_confined(occupant, &command).context("the sandbox cannot be made");
        }
        let program = command.get_program().display().to_string();
        Err(command.exec()).with_context(|| format!("cannot run {program} in {}", it.cwd.display()))
    }
}

fn terminal_command(profile: &Profile, session: &str) -> Result<Command> {
    let found =
        profile.locate().with_context(|| format!("`{}` was not found", profile.program()))?;
    let mut words = profile.attach.iter().map(|word| word.replace("{session}", session));
    let name = words.next().unwrap_or_default();
    // Of several installations, the one that has made the session.
    let beside = Some(found.path.with_file_name(&name)).filter(|path| is_executable(path));
    let mut command = Command::new(beside.unwrap_or_else(|| name.into()));
    environment::add(command.args(words), found.beside.as_deref(), &profile.env);
    Ok(command)
}

/// Nobody can be asked, since the CLI has the terminal: only what is listed gets out.
fn run_confined(occupant: Occupant, command: &Command) -> io::Result<ExitCode> {
    let (mut bwrap, mut sandbox) = Sandbox::prepare(occupant, command)?.spawn_here()?;
    let mut status = None;
    while let wakers @ [Some(_), ..] = sandbox.wakers() {
        os::wait_for(wakers, None, None)?;
        sandbox.tend_alone(occupant.hosts, |to| {
            Err(format!("leave, and add {to} with `subagentd set --host`"))
        });
        status = sandbox.exit_status();
    }
    let status = status.unwrap_or(bwrap.wait()?);
    sandbox.close().iter().for_each(output::warn);
    let code = status.code().or_else(|| Some(128 + status.signal()?));
    Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX).into())
}
