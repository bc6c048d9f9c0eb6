//! A task's setup or check, run where its agent runs and as confined as that.
//!
//! A helper process does it, for a keeper or for a merge. Like a git job, it ends when its stdin
//! closes, leaves no process, and replies on its stderr. Lines of progress go to its stdout.

mod excerpt;

use std::{
    collections::BTreeSet,
    io::{self, Write},
    os::{fd::AsFd, unix::process::ExitStatusExt},
    path::PathBuf,
    process::{Command, ExitCode, ExitStatus},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use self::excerpt::Excerpt;
use crate::{
    os::{self, Child, Signals, Stream, Supervised, TimeLimits, environment},
    profile::{Needs, Profile},
    sandbox::{Confined, Occupant, Rules, Sandbox},
    store::TaskDir,
    task::{Endpoint, HostPattern, Mode, Ran, Record, Span, Spec, text},
};

pub const ROLE: &str = "script";
/// Every child of ours has it removed.
const VARIABLE: &str = "SUBAGENTD_LAUNCH";
const PROGRESS_PAUSE: Duration = Duration::from_secs(1);
const MOST_HOSTS: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Script {
    text: String,
    timeout: Span,
    /// It may reach any public host.
    is_open: bool,
    dir: PathBuf,
    pub spec: Spec,
    hosts: Vec<HostPattern>,
    rules: Rules,
    /// Has the agent's PATH and hides what that hides, but has none of its keys.
    profile: Profile,
    beside: Option<PathBuf>,
}

/// What the scripts of one task have in common.
pub struct Site<'a> {
    pub dir: &'a TaskDir,
    pub record: &'a Record,
    pub rules: &'a Rules,
    pub agent: &'a Profile,
}

impl Site<'_> {
    pub fn setup(&self) -> Option<Script> {
        let spec = self.record.spec();
        let mut script = self.script(spec.setup.as_ref()?, spec.timeouts.turn);
        // Until an agent has written something, it is the user's own code that runs.
        script.is_open = self.record.state().turn == 0 && !spec.on_agents_work;
        if spec.is_sandboxed() {
            script.spec.mode = Mode::Auto;
        }
        Some(script)
    }

    pub fn check(&self) -> Option<Script> {
        self.record.spec().check.as_ref().map(|check| self.script(&check.command, check.timeout))
    }

    fn script(&self, text: &str, timeout: Span) -> Script {
        let Needs { dirs, private, read, .. } = self.agent.sandbox.clone();
        let is_place = |name: &str| {
            ["PATH", "HOME"].contains(&name) || dirs.iter().any(|it| it.contains(name))
        };
        let env = self.agent.env.clone().into_iter().filter(|(name, _)| is_place(name)).collect();
        let sandbox = Needs { dirs, private, read, ..Needs::default() };
        Script {
            // As an editor on Windows would save it.
            text: text.replace("\r\n", "\n"),
            timeout,
            is_open: false,
            dir: self.dir.path().to_owned(),
            spec: self.record.spec().clone(),
            hosts: self.record.hosts().collect(),
            rules: self.rules.clone(),
            profile: Profile { script: true, env, sandbox, ..Profile::default() },
            beside: self.agent.locate().and_then(|found| found.beside),
        }
    }
}

impl Script {
    pub fn helper(&self) -> io::Result<Command> {
        let mut command = os::own_binary();
        environment::clean(&mut command);
        environment::Mark::new(self.spec.task_id, &self.dir).put_on(&mut command);
        command.arg(ROLE).env(VARIABLE, serde_json::to_string(self)?).current_dir("/");
        Ok(command)
    }

    /// What a helper has written to its stderr.
    pub fn read_reply(reply: &[u8]) -> Ran {
        serde_json::from_slice(reply).unwrap_or_else(|_| Ran {
            failure: Some("was cut off".to_owned()),
            output: text::one_line(&String::from_utf8_lossy(reply), 300),
            hosts: Vec::new(),
        })
    }

    fn start(&self) -> io::Result<(Child, Option<Confined>)> {
        let (dir, spec) = (TaskDir::new(self.dir.clone()), &self.spec);
        let options = &dir.options(spec)?;
        let mut command = Command::new("bash");
        command.arg("-c").arg(format!("exec 2>&1; {}", self.text)).current_dir(&spec.cwd);
        environment::prepare(&mut command, false, self.beside.as_deref(), &self.profile.env);
        // A project's tests may depend on it, and its output is stripped of colour anyway.
        command.env_remove("NO_COLOR");
        command.envs(&options.env).env("PWD", &spec.cwd).envs(spec.artifacts_variable());
        environment::Mark::new(spec.task_id, dir.path()).put_on(&mut command);
        if !spec.is_sandboxed() {
            return Ok((Child::spawn(command, None)?, None));
        }
        let (rules, profile, hosts) = (&self.rules, &self.profile, &self.hosts);
        let options =
            &crate::task::PrivateOptions { env: options.env.clone(), ..Default::default() };
        let occupant = Occupant { rules, profile, dir: &dir, spec, hosts, session: None, options };
        let (child, sandbox) = Sandbox::prepare(occupant, &command)?.spawn(None)??;
        Ok((child, Some(sandbox)))
    }

    fn run(&self) -> io::Result<Ran> {
        let signals = Signals::catch()?;
        let (mut child, mut sandbox) = self.start()?;
        child.close_stdin();
        let deadline = self.timeout.duration().map(|timeout| Instant::now() + timeout);
        let (mut output, mut tell_at) = (Excerpt::default(), Instant::now());
        let (mut reached, mut refused) = (BTreeSet::new(), BTreeSet::new());
        let failure = loop {
            // First, or a child that ends after the reaping would wake nobody.
            let is_cut_off = signals.asked_to_end();
            let mut status = sandbox.as_mut().and_then(Confined::exit_status);
            os::reap(|pid, ended| {
                let reported = sandbox.as_mut().and_then(Confined::exit_status);
                status = status.or(reported).or(child.note_exit(pid).then_some(ended));
            });
            // Bounded, since what it has left running may go on printing.
            (0..16).take_while(|_| output.add(&child.read(Stream::Out, 16 * 1024))).for_each(drop);
            let now = Instant::now();
            if let Some(status) = status {
                break describe(status);
            } else if is_cut_off {
                break Some("was cut off".to_owned());
            } else if deadline.is_some_and(|deadline| deadline <= now) {
                break Some(format!("took over {}", self.timeout));
            } else if output.has_news && tell_at <= now {
                tell_at = now + PROGRESS_PAUSE;
                io::stdout().write_all(output.take_news().as_bytes())?;
            }
            let mut unlisted = |to: &Endpoint| {
                let pattern = to.usual_pattern();
                let is_allowed = self.is_open && !pattern.names_addresses();
                let noted = if is_allowed { &mut reached } else { &mut refused };
                noted.extend((noted.len() < MOST_HOSTS).then(|| pattern.to_string()));
                is_allowed
                    .then_some(())
                    .ok_or_else(|| format!("the sandbox's `hosts` do not list {to}"))
            };
            sandbox.iter().for_each(|sandbox| sandbox.tend_alone(&self.hosts, &mut unlisted));
            let [launcher, files, gate] = sandbox.as_ref().map_or([None; 3], Confined::wakers);
            let wake_at = deadline.into_iter().chain(output.has_news.then_some(tell_at)).min();
            os::wait_for(
                [Some(signals.as_fd()), child.output(Stream::Out), launcher, files, gate],
                None,
                wake_at,
            )?;
        };
        sandbox.iter().for_each(Confined::release_repository);
        let mut output = output.finish();
        if failure.is_some() && !refused.is_empty() {
            let refused = Vec::from_iter(refused).join(", ");
            output +=
                &format!("\nThe sandbox has refused {refused}; the user can list that in `hosts`.");
        }
        Ok(Ran { failure, output, hosts: reached.into_iter().collect() })
    }
}

fn describe(status: ExitStatus) -> Option<String> {
    match (status.code(), status.signal()) {
        (Some(0), _) => None,
        (Some(code), _) => Some(format!("exited with {code}")),
        (None, signal) => Some(format!("was ended by signal {}", signal.unwrap_or_default())),
    }
}

/// The helper's process.
pub fn main() -> io::Result<ExitCode> {
    let script: Script = serde_json::from_str(&std::env::var(VARIABLE).map_err(io::Error::other)?)?;
    if let Supervised::Worker =
        os::fork_supervised(TimeLimits { total: Span::NEVER, stall: Span::NEVER })?
    {
        let ran = script.run().unwrap_or_else(|error| Ran {
            failure: Some("could not be run".to_owned()),
            output: error.to_string(),
            hosts: Vec::new(),
        });
        io::stderr().write_all(&serde_json::to_vec(&ran)?)?;
    }
    Ok(ExitCode::SUCCESS)
}
