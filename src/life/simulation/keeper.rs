//! The runner's part, on a disk, a CLI, a git and scripts that exist only in memory.

use std::{
    collections::VecDeque,
    io,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use super::{
    GRACE, World,
    agent::{Agent, Kind, Meaning, Told},
};
use crate::{
    driver::{Ask, Prompt},
    life::{Cli, Effect, Git, Input, Machine, Output, Script, Settings, schema::OutputSchema},
    policy::Verdict,
    task::{
        Changes, Command, Count, Event, EventKind, Failure, Operation, Prepared, Ran, Reason, Span,
        Tool, Write,
    },
};

pub struct Keeper {
    machine: Machine,
    meaning: Meaning,
    /// Events that are lost if it dies.
    unwritten: Vec<Event>,
    record_due: bool,
    inbox_due: bool,
    pub agent: Option<Agent>,
    pub helper: Option<Helper>,
    kill_at: Option<Instant>,
    /// When it first heard a stop.
    pub stopped_at: Option<Instant>,
}

#[derive(Debug, Clone, Copy)]
pub struct Helper {
    work: Work,
    hangs: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Work {
    Prepare,
    Count,
    Script(Script),
}

impl Keeper {
    pub fn all_written(&self) -> bool {
        self.unwritten.is_empty()
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.machine.next_deadline().into_iter().chain(self.kill_at).min()
    }
}

impl World {
    pub fn start_keeper(&mut self) {
        let (stored, kind, meaning) =
            (self.disk.stored(self.disk.caught_up()), self.kind, Meaning::default());
        let shared = meaning.clone();
        let settings = Settings {
            abilities: kind.abilities(),
            script: kind == Kind::Script,
            prose: kind != Kind::Script,
            grace: GRACE,
            git_timeout: Span::secs(600),
            start_timeout: Span::secs(60),
            upgrade: None,
            attachments: "/task/attachments".into(),
            keeper_pid: 1,
            output_schema: self.has_schema.then(|| OutputSchema::new(&true.into()).unwrap()),
            prices: Default::default(),
            ceilings: Vec::new(),
            spaces_starts: self.spaces_starts,
            new_driver: Box::new(move |_, _| kind.driver(&shared)),
        };
        self.note(|| format!("a keeper starts for {kind:?}"));
        self.keeper = Some(Keeper {
            machine: Machine::new(settings, stored.record, &stored.pending, self.now),
            meaning,
            unwritten: Vec::new(),
            record_due: false,
            inbox_due: true,
            agent: None,
            helper: None,
            kill_at: None,
            stopped_at: None,
        });
        self.catch_up();
    }

    /// Its guard ends the rest.
    pub fn kill_keeper(&mut self) {
        if let Some(mut keeper) = self.keeper.take() {
            self.note(|| "the keeper is gone".to_owned());
            keeper.unwritten.truncate(self.random.usize(..=keeper.unwritten.len()));
            self.disk.events.extend(keeper.unwritten.into_iter().filter(|_| !self.disk.full));
            self.truth.note_end_of(keeper.agent);
        }
    }

    /// One thing happens that the keeper has to hear of.
    pub fn step_keeper(&mut self) {
        let (dice, calm) = (self.random.u32(..100), self.luck == 0 && self.random.bool());
        let Some(keeper) = &mut self.keeper else { return };
        let ending = keeper.kill_at.is_some();
        match (&mut keeper.agent, keeper.helper) {
            _ if dice < 15 => keeper.inbox_due = true,
            _ if dice == 15 && self.random.u32(..4) == 0 && !calm => {
                self.feed(Input::OutOfMemory(Failure::new(Reason::Memory, "it took too much")))
            }
            (_, Some(git)) if !git.hangs || (ending && dice < 50) => self.end_helper(dice > 22),
            (Some(agent), _) if !agent.pipe.is_empty() && dice < 60 => self.read_line(),
            (Some(agent), _) if ending && (agent.exited || dice < 70) => self.end_agent(),
            (Some(agent), _) if agent.exited || agent.hung => {}
            (Some(_), _) if dice == 98 && !calm => self.knock(),
            (Some(_), _) if self.kind.abilities().one_shot => match dice {
                15..60 => self.feed(Input::Cli(Cli::Output(Output::Bytes(b"out".into(), None)))),
                _ => self.exit_agent(if dice < 90 { 0 } else { 3 << 8 }),
            },
            (Some(agent), _) if agent.told_to_leave && dice < 90 => self.exit_agent(0),
            (Some(_), _) if dice == 99 && !calm => self.exit_agent(9),
            (Some(agent), _) => agent.act(&mut self.random, calm),
            (None, _) => {}
        }
        self.catch_up();
    }

    /// Does what is due by now.
    pub fn wake_keeper(&mut self) {
        let (now, Some(keeper)) = (self.now.instant, &self.keeper) else { return };
        match (keeper.kill_at.is_some_and(|at| at <= now), keeper.helper) {
            (true, Some(_)) => self.end_helper(false),
            (true, None) => self.end_agent(),
            (false, _) => self.feed(Input::Tick),
        }
        self.catch_up();
    }

    /// A byte on the FIFO, which is read after the inbox.
    pub fn signal_keeper(&mut self, input: Input) {
        self.read_inbox();
        self.feed(input);
        self.catch_up();
    }

    /// What the runner does before it sleeps.
    fn catch_up(&mut self) {
        while let Some(keeper) = &mut self.keeper {
            if std::mem::take(&mut keeper.inbox_due) {
                self.read_inbox();
            } else if keeper.kill_at.is_some() && keeper.agent.is_none() && keeper.helper.is_none()
            {
                self.end_agent();
            } else {
                let (finished, committed) = (keeper.machine.is_finished(), self.commit());
                if finished {
                    return self.kill_keeper();
                } else if let Err(failure) = committed {
                    self.feed(Input::Failed(failure));
                }
                return;
            }
        }
    }

    fn read_inbox(&mut self) {
        while let Some(keeper) = self.keeper.as_ref().filter(|it| !it.machine.is_finished()) {
            let seen = keeper.machine.record().inbox_seen;
            let Some(command) = self.disk.inbox.get(seen as usize).cloned() else { break };
            self.feed(Input::Command(seen + 1, command));
        }
        self.feed(Input::InboxRead);
    }

    fn read_line(&mut self) {
        let Some(keeper) = &mut self.keeper else { return };
        if let Some(line) = keeper.agent.as_mut().and_then(|agent| agent.pipe.pop_front()) {
            self.truth.note_read(&line);
            *keeper.meaning.borrow_mut() = line;
            self.feed(Input::Cli(Cli::Output(Output::Line(serde_json::Value::Null))));
        }
    }

    /// Something in the sandbox wants out, or gives up.
    fn knock(&mut self) {
        let id = self.random.u64(..3);
        let ask = Ask::Approval {
            call_id: None,
            tool: Tool::Network,
            summary: String::new(),
            detail: format!("host{id}:443"),
            operation: Operation::Other,
        };
        self.feed(Input::Cli(
            match self.keeper.as_ref().is_some_and(|it| it.machine.asks_about(id)) {
                true => Cli::KnockWithdrawn(id),
                false => Cli::Knocked(id, ask, Verdict::Ask(String::new()).into()),
            },
        ));
    }

    fn agent(&mut self) -> Option<&mut Agent> {
        self.keeper.as_mut()?.agent.as_mut()
    }

    fn exit_agent(&mut self, raw_status: i32) {
        let one_shot = self.kind.abilities().one_shot;
        if let Some(agent) = self.agent().filter(|agent| !agent.exited) {
            agent.exited = true;
            agent.successes += usize::from(one_shot && raw_status == 0);
            self.feed(Input::Cli(Cli::Exited(ExitStatus::from_raw(raw_status))));
        }
    }

    fn end_agent(&mut self) {
        self.exit_agent(15);
        while self.agent().is_some_and(|agent| !agent.pipe.is_empty()) {
            self.read_line();
        }
        let Some(keeper) = &mut self.keeper else { return };
        keeper.kill_at = None;
        self.truth.note_end_of(keeper.agent.take());
        self.feed(Input::Gone { stderr_tail: String::new(), warnings: Vec::new() });
    }

    fn end_helper(&mut self, succeeds: bool) {
        let Some(keeper) = &mut self.keeper else { return };
        let (Some(git), killed) = (keeper.helper.take(), keeper.kill_at.take().is_some()) else {
            return;
        };
        let result =
            if succeeds && !(killed && git.hangs) { Ok(()) } else { Err("git failed".to_owned()) };
        let (dice, warnings) = (self.random.u64(..8), vec!["a warning".to_owned()]);
        let input = match git.work {
            Work::Prepare => {
                Input::Git(Git::Prepared(result.map(|()| Prepared { warnings, is_new: dice < 2 })))
            }
            Work::Count => Input::Git(Git::Counted(result.map(|()| Count {
                changes: Some(Changes { files_changed: dice, ..Changes::default() }),
                protected: Vec::from_iter((dice == 7).then(|| "test".to_owned())),
                warnings,
            }))),
            Work::Script(script) => {
                let failure = result
                    .err()
                    .or((script == Script::Check && dice < 3).then(|| "failed".to_owned()));
                self.feed(Input::Progress("a line".to_owned()));
                Input::Script(Ran { failure, ..Ran::default() })
            }
        };
        self.feed(input);
    }

    /// As the runner's method of this name, but that the keeper may die before any effect.
    fn feed(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            self.note(|| format!("> {input:?}"));
            let Some(keeper) = &mut self.keeper else { return };
            if let Input::Stop(_) | Input::Command(_, Command::Stop { .. }) = input {
                keeper.stopped_at.get_or_insert(self.now.instant);
                self.truth.heard_stop = true;
            }
            let mut failed = false;
            for effect in keeper.machine.handle(input, self.now) {
                if self.is_unlucky() && self.random.u32(..4) == 0 {
                    return if self.random.bool() { self.kill_keeper() } else { self.cut_power() };
                } else if !(failed && effect.reaches_cli()) {
                    self.note(|| format!("    {effect:?}"));
                    let answer =
                        self.perform(effect).unwrap_or_else(|why| Some(Input::Failed(why)));
                    failed |= matches!(answer, Some(Input::Failed(_)));
                    inputs.extend(answer);
                }
            }
        }
    }

    fn perform(&mut self, effect: Effect) -> Result<Option<Input>, Failure> {
        self.check_effect(&effect);
        let (dice, unlucky) = (self.random.u32(..12), self.is_unlucky());
        let Some(keeper) = &mut self.keeper else { return Ok(None) };
        match effect {
            Effect::Store(Write::Event(event) | Write::TextAt(event, _)) => {
                if let EventKind::Outage { resumes: Some(ids), .. } = &event.kind {
                    self.truth.repeatable.extend(ids);
                }
                keeper.unwritten.push(event)
            }
            Effect::Store(Write::Answer { turn, .. }) => {
                self.use_disk().map(|()| self.disk.answers.push(turn))?
            }
            Effect::Store(Write::Sync) => self.write_events(true)?,
            Effect::Store(Write::Record) => keeper.record_due = true,
            Effect::ReadInbox => keeper.inbox_due = true,
            Effect::Compose(wanted) => {
                self.write_events(false)?;
                let text = Told::Prompt(wanted.prompt, wanted.messages).text();
                return Ok(Some(Input::Cli(Cli::Composed(Prompt {
                    id: wanted.prompt,
                    text,
                    images: Vec::new(),
                }))));
            }
            Effect::Judge(operation) => {
                let verdict =
                    [Verdict::Allow, Verdict::Ask, Verdict::Ask, Verdict::Deny][dice as usize % 4];
                if let (0, Operation::Command { script, .. }) = (dice % 4, operation) {
                    self.truth.allowed_by_policy.push(script);
                }
                return Ok(Some(Input::Cli(Cli::Judged(verdict(String::new()).into()))));
            }
            Effect::BookStart => {
                return Ok(Some(Input::MayStartIn(Duration::from_secs(u64::from(dice / 6)))));
            }
            Effect::Spawn(_) if dice == 0 || unlucky => {
                let failure = Failure::new(Reason::Spawn, "it cannot run");
                return Ok(Some(Input::Cli(Cli::NotSpawned { failure, prompt_at_fault: false })));
            }
            Effect::Spawn(_) => {
                let record = keeper.machine.record();
                keeper.agent = Some(Agent::new(record.state().session_id.is_some()));
                return Ok(Some(Input::Cli(Cli::Spawned(record.processes.clone()))));
            }
            Effect::WriteStdin(bytes) => {
                let (told, one_shot) =
                    (serde_json::from_slice(&bytes).unwrap(), self.kind.abilities().one_shot);
                keeper
                    .agent
                    .as_mut()
                    .into_iter()
                    .zip([told])
                    .for_each(|(agent, told)| agent.hear(told, one_shot));
            }
            Effect::CloseStdin
            | Effect::AnswerKnock(..)
            | Effect::SpareRunning
            | Effect::KillCommands => {}
            Effect::Prepare => {
                keeper.helper = Some(Helper { work: Work::Prepare, hangs: dice == 0 })
            }
            Effect::CountChanges => {
                keeper.helper = Some(Helper { work: Work::Count, hangs: dice < 4 })
            }
            Effect::RunScript(script) => {
                keeper.helper = Some(Helper { work: Work::Script(script), hangs: dice < 2 })
            }
            Effect::EndProcesses { kill_at } => {
                keeper.kill_at = Some(keeper.kill_at.unwrap_or(kill_at).min(kill_at))
            }
        }
        Ok(None)
    }

    fn use_disk(&mut self) -> Result<(), Failure> {
        match self.disk.full || self.is_unlucky() {
            true => Err(Failure::storage(&io::ErrorKind::StorageFull.into())),
            false => Ok(()),
        }
    }

    /// A write that fails may have written a part, and a sync that fails leaves it all unsynced.
    fn write_events(&mut self, sync: bool) -> Result<(), Failure> {
        let usable = self.use_disk();
        let Some(keeper) = &mut self.keeper else { return Ok(()) };
        let all = keeper.unwritten.len();
        if all == 0 && (!sync || self.disk.synced == self.disk.events.len()) {
            return Ok(());
        }
        let count = if usable.is_ok() { all } else { self.random.usize(..=all) };
        self.disk.events.extend(keeper.unwritten.drain(..count));
        usable.map(|()| {
            self.disk.synced = if sync { self.disk.events.len() } else { self.disk.synced }
        })
    }

    fn commit(&mut self) -> Result<(), Failure> {
        let due = self.keeper.as_ref().is_some_and(|keeper| keeper.record_due);
        self.write_events(due)?;
        if due && let (Ok(()), Some(keeper)) = (self.use_disk(), &mut self.keeper) {
            (self.disk.checkpoint, keeper.record_due) = (keeper.machine.record().clone(), false);
            self.check_checkpoint();
        } else if due {
            return Err(Failure::storage(&io::ErrorKind::StorageFull.into()));
        }
        Ok(())
    }
}
