//! A sandbox's two doors, a host that is not listed and a command outside: who may pass at once,
//! and who waits for the caller.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
    process::{Command, ExitStatus, Stdio},
};

use tokio::sync::oneshot;

use crate::{
    driver::{Ask, Reply},
    life::{Cli, Judgement, KnockId},
    os,
    policy::{self, Disk, Policy, Verdict},
    sandbox::{
        Confined,
        gate::{
            Pass, Visitor, Word,
            outside::{Running, Wish},
        },
    },
    task::{Endpoint, Mode, Operation, Record, Tool},
};

/// After as many denials in a turn, hosts are refused with no request.
const MOST_DENIED: usize = 100;

pub struct Doors {
    pub sandbox: Confined,
    /// The project's prefixes of commands that leave unasked.
    unasked: Vec<String>,
    waiting: BTreeMap<KnockId, Waiting>,
    last_knock: KnockId,
    /// Allowed once, after the connection that asked had given up.
    spare: HashSet<Endpoint>,
    /// With the reasons. It holds for one turn, or each retry would be another question.
    denied: (u32, HashMap<Endpoint, String>),
    noticed: HashSet<String>,
    running: HashMap<u32, oneshot::Sender<ExitStatus>>,
}

enum Waiting {
    Connections(Endpoint, Vec<Word<Pass>>),
    Command(Wish, Word<Running>),
}

/// The task as it is now.
pub struct Context<'a> {
    pub record: &'a Record,
    pub policy: &'a dyn Fn() -> Policy,
    /// Makes a command that runs this program as it would run in a task with no sandbox.
    pub unconfined: &'a dyn Fn(&str) -> Command,
}

impl Doors {
    pub fn new(sandbox: Confined, unasked: Vec<String>) -> Self {
        let (waiting, spare, denied, noticed, running) = Default::default();
        Self { sandbox, unasked, waiting, last_knock: 0, spare, denied, noticed, running }
    }

    /// Sees to all that waits. `is_asked` says whether a knock's request is still open. Returns
    /// what the machine must hear, before this is called again.
    pub fn tend(&mut self, task: &Context, is_asked: impl Fn(KnockId) -> bool) -> Vec<Cli> {
        // First, or a visitor who leaves during the rest would ring unheard.
        let visitors = self.sandbox.gate.visitors();
        let mut news: Vec<_> = self.sandbox.sync_files().map(Cli::Notice).into_iter().collect();
        if self.denied.0 != task.record.state().turn {
            self.denied = (task.record.state().turn, HashMap::new());
        }
        self.waiting.retain(|id, _| is_asked(*id));
        let (hosts, permits) = (task.record.hosts().collect::<Vec<_>>(), &self.sandbox.permits);
        self.waiting.retain(|id, waiting| {
            let is_over = match waiting {
                Waiting::Command(_, word) => word.is_closed(),
                // An answer to another request may have allowed this host too.
                Waiting::Connections(endpoint, words) => {
                    let verdict = permits.judge(endpoint, &hosts);
                    verdict.inspect(|it| tell_all(words.drain(..), it)).is_some()
                }
            };
            news.extend(is_over.then_some(Cli::KnockWithdrawn(*id)));
            !is_over
        });
        news.extend(visitors.into_iter().filter_map(|visitor| match visitor {
            Visitor::Connection(to, from, word) => self.connection(to, from, word, task.record),
            Visitor::Command(wish, word) => self.command(wish, word, task),
            Visitor::Refused(why) => {
                let is_new = self.noticed.len() < MOST_DENIED && self.noticed.insert(why.clone());
                is_new.then(|| Cli::Notice(format!("Refused a connection: {why}")))
            }
        }));
        news
    }

    fn connection(
        &mut self,
        endpoint: Endpoint,
        from: u16,
        word: Word<Pass>,
        task: &Record,
    ) -> Option<Cli> {
        let (hosts, permits) = (task.hosts().collect::<Vec<_>>(), &self.sandbox.permits);
        let too_many = || "too many hosts have been denied in this turn".to_owned();
        // A CLI runs each command in a session of its own.
        let is_errand = || {
            permits.is_errand(&endpoint)
                && task.processes.pid.is_some_and(|cli| os::socket::is_of_session(cli, from))
        };
        let errand =
            || format!("the CLI can do without {endpoint}; list it in `hosts` to allow it");
        let known = (permits.judge(&endpoint, &hosts))
            .or_else(|| is_errand().then(|| Err(errand())))
            .or_else(|| self.spare.remove(&endpoint).then(|| Ok(permits.pass(&endpoint, &hosts))))
            .or_else(|| self.denied.1.get(&endpoint).cloned().map(Err))
            .or_else(|| (self.denied.1.len() >= MOST_DENIED).then(|| Err(too_many())));
        if let Some(known) = known {
            tell_all([word], &known);
            return None;
        }
        for waiting in self.waiting.values_mut() {
            if let Waiting::Connections(same, words) = waiting
                && *same == endpoint
            {
                words.retain(|word| !word.is_closed());
                words.push(word);
                return None;
            }
        }
        let (summary, detail) = (format!("connect to {endpoint}"), endpoint.to_string());
        let ask = Ask::Approval {
            call_id: None,
            tool: Tool::Network,
            summary,
            detail,
            operation: Operation::Other,
        };
        let verdict = Verdict::Ask("the sandbox's `hosts` do not list it".to_owned());
        let rules = vec![endpoint.usual_pattern().to_string()];
        Some(self.knock(
            Waiting::Connections(endpoint, vec![word]),
            ask,
            Judgement { verdict, rules },
        ))
    }

    fn command(&mut self, mut wish: Wish, word: Word<Running>, task: &Context) -> Option<Cli> {
        let script = shlex::try_join(wish.words.iter().map(String::as_str));
        let (Some(dir), Ok(script)) = (self.sandbox.own_dir(&wish.cwd), script) else {
            let why =
                "outside, this directory is another or none; run it from the working directory";
            let _ = word.send(Err(why.to_owned()));
            return None;
        };
        let operation = Operation::Unsandboxed { script: script.clone(), dir: Some(dir.clone()) };
        let widest = Policy { mode: Mode::Full, ..(task.policy)() };
        let verdict = match widest.judge(&operation, &Disk) {
            denied @ Verdict::Deny(_) => denied,
            _ => self.judge_leaving(&wish.words, &dir, task.record),
        };
        let words: Vec<_> = wish.words.iter().map(|word| Some(word.as_str())).collect();
        let rules = policy::usual_prefix(&words).into_iter().collect();
        let summary = format!("outside the sandbox: {script}");
        let ask = Ask::Approval {
            call_id: None,
            tool: Tool::Outside,
            summary,
            detail: script,
            operation,
        };
        wish.cwd = dir;
        Some(self.knock(Waiting::Command(wish, word), ask, Judgement { verdict, rules }))
    }

    fn judge_leaving(&self, words: &[String], dir: &Path, task: &Record) -> Verdict {
        let starts = |prefix: &String| {
            shlex::split(prefix).is_some_and(|it| !it.is_empty() && words.starts_with(&it))
        };
        let is_listed =
            self.unasked.iter().chain(task.state().rules_for(Tool::Outside)).any(starts);
        if task.spec().mode == Mode::ReadOnly {
            Verdict::Deny("the task is read-only, and nothing would hold the command".to_owned())
        } else if self.sandbox.has_foreign_repository(dir) {
            Verdict::Ask(
                "it would run unconfined, in a git repository whose hooks the task can write"
                    .to_owned(),
            )
        } else if is_listed {
            Verdict::Allow("it is on the `outside` list".to_owned())
        } else {
            Verdict::Ask("it would run unconfined, with your credentials".to_owned())
        }
    }

    fn knock(&mut self, waiting: Waiting, ask: Ask, judgement: Judgement) -> Cli {
        self.last_knock += 1;
        self.waiting.insert(self.last_knock, waiting);
        Cli::Knocked(self.last_knock, ask, judgement)
    }

    /// Returns a notice, if a command has begun.
    pub fn answer(&mut self, id: KnockId, reply: Reply, task: &Context) -> Option<Cli> {
        let allowed = match reply {
            Reply::Allow => Ok(()),
            Reply::Deny { note: Some(note), automatic: true } => Err(note),
            Reply::Deny { note: Some(note), .. } => Err(format!("Denied by the user: {note}")),
            Reply::Deny { note: None, .. } | Reply::Answer(_) => {
                Err("Denied by the user.".to_owned())
            }
        };
        match self.waiting.remove(&id)? {
            Waiting::Connections(endpoint, words) => {
                let hosts: Vec<_> = task.record.hosts().collect();
                let verdict = allowed.map(|()| self.sandbox.permits.pass(&endpoint, &hosts));
                match &verdict {
                    Ok(_) if words.iter().all(Word::is_closed) => drop(self.spare.insert(endpoint)),
                    Ok(_) => {}
                    Err(why) => drop(self.denied.1.insert(endpoint, why.clone())),
                }
                tell_all(words, &verdict);
                None
            }
            Waiting::Command(_, word) if word.is_closed() => None,
            Waiting::Command(wish, word) => {
                let running = allowed.and_then(|()| self.run(&wish, task));
                let notice = running
                    .is_ok()
                    .then(|| format!("Running outside the sandbox: {}", wish.words.join(" ")));
                let _ = word.send(running);
                notice.map(Cli::Notice)
            }
        }
    }

    fn run(&mut self, Wish { words, cwd }: &Wish, task: &Context) -> Result<Running, String> {
        let (program, arguments) = words.split_first().ok_or("the command is empty")?;
        // The task may have put a link in the directory's place while it waited.
        let dir = os::Pinned::open(cwd).map_err(|error| error.to_string())?;
        self.sandbox.prepare_for_outside();
        let mut command = (task.unconfined)(program);
        command.args(arguments).current_dir(dir.path()).env("PWD", cwd);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let child = child.map_err(|error| format!("cannot run {program}: {error}"))?;
        let pid = child.id();
        let (running, reaper) = Running::new(child);
        self.running.insert(pid, reaper);
        Ok(running)
    }

    pub fn note_exit(&mut self, pid: u32, status: ExitStatus) {
        self.running.remove(&pid).map(|reaper| reaper.send(status));
    }
}

fn tell_all(words: impl IntoIterator<Item = Word<Pass>>, verdict: &Result<Pass, String>) {
    words.into_iter().for_each(|word| drop(word.send(verdict.clone())));
}
