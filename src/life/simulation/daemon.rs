//! The caller, and the daemon's part: posting commands, starting keepers, and settling.

use super::{World, agent::Kind, event_of};
use crate::{
    life::{
        Input,
        choice::{self, Way},
        recovery::{self, LostRun, Order},
    },
    task::{
        Answer, Budget, Command, Decision, Failure, Message, Outcome, Reason, Record,
        SettingsChange, Span, Status, When, Write,
    },
};

/// What the daemon holds in memory, and loses when it dies.
pub struct Daemon {
    /// What callers are told while no keeper lives.
    pub shown: Record,
    /// Whether the task is as it was last settled.
    pub settled: bool,
    launched_at: Option<u64>,
    stopping: Option<Reason>,
    /// How a lost run was reported, until that is stored.
    reported: Option<Outcome>,
    pub unstored: bool,
}

impl Daemon {
    pub fn new(shown: &Record) -> Self {
        Self {
            shown: shown.clone(),
            settled: false,
            launched_at: None,
            stopping: None,
            reported: None,
            unstored: false,
        }
    }
}

impl World {
    pub fn restart_daemon(&mut self) {
        self.note(|| "the daemon starts again".to_owned());
        self.daemon = Daemon::new(&self.disk.checkpoint);
    }

    pub fn is_at_rest(&self) -> bool {
        let daemon = &self.daemon;
        self.keeper.is_none()
            && daemon.settled
            && !daemon.unstored
            && daemon.shown.status().is_finished()
    }

    pub fn step_daemon(&mut self) {
        if !self.daemon.settled || self.daemon.unstored {
            self.settle(None);
        } else if self.daemon.shown.status() != Status::Queued || !self.choose_agent() {
        } else if self.disk.full || self.is_unlucky() {
            let reason = if self.disk.full { Reason::Storage } else { Reason::Spawn };
            let outcome = Outcome::Failed(Failure::new(reason, "cannot start the task"));
            self.settle(Some(Order::Finish { outcome, unsent: self.kind != Kind::Script }));
        } else {
            (self.daemon.launched_at, self.daemon.settled) =
                (Some(self.disk.caught_up().seq()), false);
            self.start_keeper();
        }
    }

    /// Returns whether the queued task may start now.
    fn choose_agent(&mut self) -> bool {
        match choice::choose(&self.daemon.shown, self.now.time, |_| None, |_| true) {
            Way::Stay => return true,
            Way::Switch(to, _) => {
                let change = SettingsChange { agent: Some(to.agent), ..SettingsChange::default() };
                self.post(Command::Settings(Box::new(change)));
            }
            Way::Wait(limit) if self.random.bool() => self.now.time = limit.retry_at,
            Way::Wait(_) => {}
            Way::Fail(outage) => {
                let outcome = Outcome::Failed(outage.failure());
                self.settle(Some(Order::Finish { outcome, unsent: self.kind != Kind::Script }));
            }
        }
        false
    }

    /// A caller does something.
    pub fn call(&mut self) {
        if self.keeper.is_none() && !self.daemon.settled {
            self.settle(None);
        }
        let open = self.disk.checkpoint.state().requests.first().map(|request| request.request_id);
        match (self.random.u32(..10), open) {
            (0..2, _) => self.stop(),
            (2, _) if self.keeper.is_some() && self.random.bool() => {
                self.signal_keeper(Input::Yield)
            }
            (2, _) if self.keeper.is_some() => {
                self.daemon.stopping.get_or_insert(Reason::Shutdown);
                self.signal_keeper(Input::Stop(Reason::Shutdown));
            }
            (3, _) if self.random.bool() => {
                let name = Some(format!("number {}", self.disk.inbox.len()));
                let (agent, model) = if self.random.bool() { (name, None) } else { (None, name) };
                let change = SettingsChange { agent, model, ..SettingsChange::default() };
                self.post(Command::Settings(Box::new(change)));
            }
            (3, _) if self.random.bool() => {
                let shared = Budget { tokens: Some(self.random.u64(1..60)), ..Budget::default() };
                self.post(Command::Ceilings { ceilings: shared.ceilings().collect() });
            }
            (3, _) => _ = self.post(Command::Warning { text: "shared".to_owned() }),
            (4..8, Some(id)) => {
                let decision =
                    self.random.choice([Decision::Allow, Decision::Allow, Decision::Deny]);
                let remember = self.random.bool();
                self.post(Command::Answer(Answer {
                    decision,
                    remember,
                    ..Answer::blank(id, "main")
                }));
            }
            _ => {
                let when = self.random.choice([When::Now, When::Next, When::Interrupt]).unwrap();
                let metadata =
                    serde_json::Map::from_iter([("n".into(), self.disk.inbox.len().into())]);
                let (may_answer, metadata) = (open.is_some(), Some(metadata.into()));
                self.post(Command::Message(Message {
                    when,
                    may_answer,
                    metadata,
                    ..Message::default()
                }));
            }
        }
    }

    /// Returns whether the command was acknowledged.
    fn post(&mut self, command: Command) -> bool {
        if self.disk.full {
            return false;
        }
        self.note(|| format!("posted {}: {command:?}", self.disk.inbox.len() + 1));
        self.disk.inbox.push(command);
        if self.keeper.is_none() {
            self.settle(None);
        }
        true
    }

    fn stop(&mut self) {
        if self.keeper.is_none() && self.daemon.shown.status().is_finished() {
            return;
        }
        let (reason, grace) = (Reason::Requested, self.random.bool().then_some(Span::ZERO));
        self.daemon.stopping = Some(reason);
        if self.post(Command::Stop { reason, grace }) {
            return;
        } else if self.random.bool() {
            // There is an inode for an empty file.
            self.disk.inbox.push(Command::Stop { reason, grace: None });
        }
        match self.keeper {
            Some(_) => self.signal_keeper(Input::Stop(reason)),
            None => self.settle(Some(Order::Finish {
                outcome: Outcome::Stopped { reason },
                unsent: false,
            })),
        }
    }

    /// As the daemon's method of this name.
    fn settle(&mut self, order: Option<Order>) {
        let (stored, now, fails) =
            (self.disk.stored(self.disk.caught_up()), self.now.time, self.disk.full);
        let (status, daemon) = (stored.record.status(), &mut self.daemon);
        let wrote_nothing =
            status == Status::Queued && daemon.launched_at.take() == Some(stored.record.seq());
        let lost = (status.is_live() || wrote_nothing).then(|| LostRun {
            outcome: daemon
                .reported
                .take()
                .unwrap_or_else(|| LostRun::outcome(daemon.stopping, "")),
            prose: self.kind != Kind::Script,
            ..LostRun::default()
        });
        let (record, writes) = recovery::settle(stored.clone(), lost.clone(), order.clone(), now);
        *daemon = Daemon { settled: true, unstored: fails, ..Daemon::new(&record) };
        if fails && (record.seq() > self.disk.synced as u64) {
            daemon.reported = lost.as_ref().map(|lost| lost.outcome.clone());
            let unsynced = self.disk.synced < self.disk.events.len();
            let checkpoint = unsynced.then(|| self.disk.stored(self.disk.checkpoint.clone()));
            daemon.shown = recovery::show_unstored(stored, checkpoint, (lost, order), now);
        } else {
            for write in writes {
                if let Write::Answer { turn, .. } = write {
                    self.disk.answers.push(turn);
                }
                self.disk.events.extend(event_of(write));
                if self.is_unlucky() {
                    return self.restart_daemon();
                }
            }
            self.disk.synced = self.disk.events.len();
            if !fails {
                self.disk.checkpoint = record;
                self.check_checkpoint();
            }
        }
        self.note(|| format!("settled as {}, stored: {}", self.daemon.shown.status(), !fails));
    }
}
