//! Subreapers that outlive one child and end whatever it leaves.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Read, Write},
    ops::ControlFlow::{self, Break, Continue},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{ChildStdin, Command, ExitCode, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::{
        prctl,
        signal::{SigSet, Signal, kill},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::{ForkResult, Pid, fork, getpid, getsid, setsid},
};
use serde::{Deserialize, Serialize};

use super::{Signals, Sweep, child::reset_inheritance, process::descendants, reap, wait_for};
use crate::task::Span;

/// A keeper under SIGSTOP keeps no deadline, so after this long its guard continues it.
const LONGEST_FREEZE: Duration = Duration::from_secs(30);
/// Lets git remove its lock files.
const WORKER_GRACE: Duration = Duration::from_secs(1);

/// Runs this very program, even if an upgrade has replaced its file.
pub fn own_binary() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("subagentd");
    command
}

pub enum Role {
    Keeper(Signals),
    /// The keeper is gone, and so is everything that it left.
    Guard,
}

/// Starts a session and forks, before any thread exists. The child returns at once. The parent
/// stays behind as a second subreaper, so that either of the two may be killed.
pub fn fork_guard(grace: Duration) -> io::Result<Role> {
    let signals = become_reaper()?;
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    match unsafe { fork() }? {
        ForkResult::Child => {
            prctl::set_name(c"subagentd-keep")?;
            prctl::set_child_subreaper(true)?;
            Ok(Role::Keeper(signals))
        }
        ForkResult::Parent { child } => {
            prctl::set_name(c"subagentd-guard")?;
            let mut thaw_at = None;
            outlive(pid_of(child), &signals, None, None, grace, || {
                Continue(thaw(child, &mut thaw_at))
            })?;
            Ok(Role::Guard)
        }
    }
}

/// Continues a child that has been stopped for too long. Returns when to look again.
fn thaw(child: Pid, at: &mut Option<Instant>) -> Option<Instant> {
    let changes = WaitPidFlag::WSTOPPED | WaitPidFlag::WCONTINUED | WaitPidFlag::WNOHANG;
    match waitid(Id::Pid(child), changes) {
        Ok(WaitStatus::Stopped(..)) => *at = at.or(Some(Instant::now() + LONGEST_FREEZE)),
        Ok(WaitStatus::Continued(_)) => *at = None,
        _ => {}
    }
    if at.take_if(|at| *at <= Instant::now()).is_some() {
        let _ = kill(child, Signal::SIGCONT);
    }
    *at
}

fn pid_of(child: Pid) -> u32 {
    child.as_raw().cast_unsigned()
}

/// How long a worker may take in all, and how long it and its children may do nothing.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TimeLimits {
    pub total: Span,
    pub stall: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overdue {
    Total,
    Stalled,
}

pub enum Supervised {
    Worker,
    /// The worker is gone, and so is everything that it left.
    Supervisor {
        worker: u32,
        overdue: Option<Overdue>,
    },
}

/// Forks, before any thread exists. The child returns at once. The parent ends it when it is
/// overdue, or when stdin closes.
pub fn fork_supervised(limits: TimeLimits) -> io::Result<Supervised> {
    let signals = become_reaper()?;
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        SigSet::from(Signal::SIGXFSZ).thread_set_mask()?;
        return Ok(Supervised::Worker);
    };
    let began = Instant::now();
    let (mut active_at, mut last_seen, mut overdue) = (began, None, None);
    let passed =
        |since: Instant, limit: Span| limit.duration().is_some_and(|it| since.elapsed() >= it);
    let watch = || {
        let all = descendants(std::process::id());
        let seen: Option<Vec<_>> = all.iter().map(|it| Some((it.pid, it.activity()?))).collect();
        if seen.is_none() || seen != last_seen {
            (active_at, last_seen) = (Instant::now(), seen);
        }
        overdue = passed(began, limits.total).then_some(Overdue::Total);
        overdue = overdue.or(passed(active_at, limits.stall).then_some(Overdue::Stalled));
        overdue.map_or(Continue(Some(Instant::now() + Duration::from_millis(250))), |_| Break(()))
    };
    outlive(pid_of(child), &signals, Some(io::stdin().as_fd()), None, WORKER_GRACE, watch)?;
    Ok(Supervised::Supervisor { worker: pid_of(child), overdue })
}

/// A command that runs `program` and leaves no process behind, however that behaves.
///
/// It exits as `program` did; with 126 or 127 if that cannot be run. Its stdin is a pipe that
/// must be held open: closing it, or dying, ends `program` at once. `program`'s own stdin is
/// empty. Note that `Child::wait` and its like close stdin, so `take()` it first.
pub fn contained(program: impl AsRef<OsStr>) -> Command {
    let mut command = own_binary();
    command.arg("contain").arg(program).stdin(Stdio::piped());
    command
}

/// The same, but what is written to its stdin reaches `program`, which is given time to leave.
/// No more may be unread than a pipe holds.
pub fn contained_with_input(program: impl AsRef<OsStr>) -> Command {
    let mut command = own_binary();
    command.arg("relay").arg(program).stdin(Stdio::piped());
    command
}

/// The same as [`contained`], but `program` is given time to leave.
pub fn contained_with_grace(program: impl AsRef<OsStr>) -> Command {
    let mut command = own_binary();
    command.arg("contain-gently").arg(program).stdin(Stdio::piped());
    command
}

/// The process that those three start. `role` is its first argument.
pub fn contain(role: &OsStr, program: &OsStr, arguments: &[OsString]) -> io::Result<ExitCode> {
    let signals = become_reaper()?;
    let mut command = Command::new(program);
    let stdin = if role == "relay" { Stdio::piped() } else { Stdio::null() };
    let grace = if role == "contain" { Duration::ZERO } else { WORKER_GRACE };
    reset_inheritance(command.args(arguments).stdin(stdin).process_group(0));
    let (pid, input) = match command.spawn() {
        Ok(child) => (child.id(), child.stdin),
        Err(error) => {
            eprintln!("cannot run {}: {error}", program.display());
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into());
        }
    };
    let status =
        outlive(pid, &signals, Some(io::stdin().as_fd()), input, grace, || Continue(None))?;
    let code = status.and_then(|status| status.code().or_else(|| Some(128 + status.signal()?)));
    Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX).into())
}

fn become_reaper() -> io::Result<Signals> {
    let signals = Signals::catch()?;
    if getsid(None)? != getpid() {
        setsid()?;
    }
    prctl::set_child_subreaper(true)?;
    Ok(signals)
}

/// Waits until `child` ends, `leash` closes or `watch` breaks, then ends all that is left.
/// Otherwise `watch` says when it wants to be called again. What comes on `leash` goes to `input`.
fn outlive(
    child: u32,
    signals: &Signals,
    leash: Option<BorrowedFd<'_>>,
    mut input: Option<ChildStdin>,
    grace: Duration,
    mut watch: impl FnMut() -> ControlFlow<(), Option<Instant>>,
) -> io::Result<Option<ExitStatus>> {
    let (mut status, mut sweep, mut released) = (None, None, false);
    while reap(|pid, ended| status = status.or((pid == child).then_some(ended))) {
        let mut deadline = None;
        if status.is_none() && !released {
            match watch() {
                Continue(next) => deadline = next,
                Break(()) => released = true,
            }
        }
        if status.is_some() || released {
            let sweep = sweep.get_or_insert_with(|| Sweep::begin(Instant::now() + grace));
            let Ok(next) = sweep.step() else { break };
            deadline = Some(next);
        }
        let leash = leash.filter(|_| !released);
        let [_, pulled] = wait_for([Some(signals.as_fd()), leash], None, deadline)?;
        // A guard ignores SIGTERM: its keeper gets that too, and ends the task in good order.
        released |= signals.asked_to_end() && leash.is_some();
        if pulled {
            // No less than stdin's own buffer, in which the rest would lie unseen.
            let mut bytes = [0; 16 * 1024];
            let count = io::stdin().read(&mut bytes).unwrap_or(0);
            released |= count == 0;
            input.take_if(|input| released || input.write_all(&bytes[..count]).is_err());
        }
    }
    Ok(status)
}
