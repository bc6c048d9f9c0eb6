//! The CLIs' own sessions: who may go on in one, and that only one does at a time.
//!
//! A session's writer is a task that has not finished, or a terminal. Whoever is to become one
//! holds the session's lock from the look at the others until it counts as a writer itself.

use std::sync::Arc;

use fs_err as fs;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::{
    Caller, ChangeLock, Daemon, Entry,
    entry::EntryState,
    shelf::{Clues, Tag},
};
use crate::{
    api::{Code, Refusal},
    inquiry,
    os::{self, Process},
    store::{self, TaskDir},
    task::{Mode, Record},
};

/// The process that `attach` has become. The file stays, and means nothing once that is gone.
#[derive(Debug, Serialize, Deserialize)]
struct Terminal {
    pid: u32,
    started: u64,
    boot_id: Option<String>,
}

/// The session that the task's next run writes to.
fn written_session(record: &Record) -> Option<&str> {
    record.session_to_open().filter(|(_, fork)| !fork).map(|(id, _)| id)
}

impl Entry {
    /// Refuses while the task's session is open in a terminal. Blocks.
    pub(super) fn check_detached(&self) -> Result<(), Refusal> {
        let stored = fs::read(self.dir.file(TaskDir::ATTACHED)).unwrap_or_default();
        let is_open = |it: &Terminal| {
            let process = Process::find(it.pid).filter(|found| found.started == it.started);
            it.boot_id == os::boot_id() && process.is_some_and(|process| process.is_alive())
        };
        let terminal = serde_json::from_slice(&stored).ok().filter(is_open);
        terminal.map_or(Ok(()), |terminal| Err(in_terminal(terminal.pid)))
    }
}

impl Daemon {
    pub(super) fn tasks_in_session(&self, id: &str) -> Vec<Arc<Entry>> {
        self.tasks_with_session(id, |record| written_session(record) == Some(id))
    }

    /// Among the tasks that have, have had or have adopted that session.
    pub(super) fn tasks_with_session(
        &self,
        id: &str,
        wanted: impl Fn(&Record) -> bool,
    ) -> Vec<Arc<Entry>> {
        let clues = Clues { tags: vec![Tag::field("session", id)], ..Clues::default() };
        self.registry.all(&clues, |entry| entry.peek(|state| wanted(&state.record)))
    }

    /// Refuses unless the task may now write to its session. It must count as a writer before the
    /// result is dropped. Blocks.
    pub(super) fn claim_session(&self, record: &Record) -> Result<impl Sized + use<>, Refusal> {
        let Some(id) = written_session(record) else { return Ok(None) };
        let only = Handle::current().block_on(self.session_locks.enter(id));
        // Some agents give every session the same name, so only an adoption makes two tasks share.
        let adopts = |record: &Record| record.spec().session.is_some();
        for task in self.tasks_in_session(id) {
            let is_other = task.id != record.id();
            if is_other && !(adopts(record) || adopts(&task.record())) {
                continue;
            } else if is_other && !task.peek(EntryState::is_finished) {
                return Err(Code::SessionBusy.because(format!(
                    "task {} is at work in this session; send the message there, stop that task, \
                     or start one with `session.fork`",
                    task.id
                )));
            }
            task.check_detached()?;
        }
        let config = self.current_config();
        let profile = config.agents.get(&record.spec().agent);
        let adopted_in = adopts(record).then_some(&*record.spec().cwd);
        let holder = profile.and_then(|profile| inquiry::holder(profile, id, adopted_in));
        holder.map_or(Ok(Some(only)), |pid| Err(in_terminal(pid)))
    }

    /// A named token goes on only in its own tasks' sessions, and in those that it can list. Blocks.
    pub(super) fn check_adoption(&self, caller: &Caller, record: &Record) -> Result<(), Refusal> {
        let spec = record.spec();
        let Some(wanted) = spec.session.as_ref().filter(|_| !caller.is_main()) else {
            return Ok(());
        };
        let tasks = self.tasks_in_session(&wanted.id);
        if !tasks.is_empty() && tasks.iter().all(|task| caller.sees(task)) {
            return tasks.iter().try_for_each(|task| caller.may_continue(task));
        }
        if self.current_config().agents.get(&spec.agent).is_some_and(|it| it.acp.keeps_mcp_servers)
        {
            caller
                .may_widen_by("`session`, which on this agent brings MCP servers,", Mode::Full)?;
        }
        let listed = self.list_sessions(caller, &spec.agent, &spec.asked_cwd())?;
        caller.may_adopt(listed.iter().any(|session| session.id == wanted.id))
    }

    /// Gives the task's session to the process `pid`, until that exits.
    pub async fn attach(
        self: &Arc<Self>,
        caller: Caller,
        entry: &Arc<Entry>,
        pid: u32,
    ) -> Result<(), Refusal> {
        caller.may_administer()?;
        self.change_soon(entry).await?.run(move |change| change.attach(&caller, pid)).await
    }
}

impl ChangeLock {
    fn attach(&self, caller: &Caller, pid: u32) -> Result<(), Refusal> {
        let (Self { daemon, entry, .. }, state) = (self, self.entry.state());
        let (agent, id) = (&state.record.spec().agent, entry.id);
        let profile = &daemon.installed_profile(agent)?;
        daemon.require(caller, (agent, profile), "`attach`", |can| can.attach)?;
        let elsewhere =
            || Refusal::invalid("pid", "is no process on the daemon's machine; attach there");
        let Process { started, .. } = Process::find(pid).ok_or_else(elsewhere)?;
        if !state.is_finished() {
            let status = state.status();
            return Err(Code::WrongState
                .because(format!("task {id} is {status}; wait for it to finish, or stop it")));
        } else if state.record.state().session_id.is_none() {
            return Err(Code::WrongState
                .because(format!("task {id} has no session with {agent} yet; send it a message")));
        }
        let _only = daemon.claim_session(&state.record)?;
        let terminal = serde_json::json!(Terminal { pid, started, boot_id: os::boot_id() });
        Ok(store::replace(&entry.dir.file(TaskDir::ATTACHED), terminal.to_string().as_bytes())?)
    }
}

fn in_terminal(pid: u32) -> Refusal {
    Code::SessionBusy.because(format!(
        "the session is open in a terminal (process {pid}); leave the CLI there and give it a \
         minute to let go, or start a task with `session.fork`"
    ))
}
