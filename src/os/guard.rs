//! Subreapers that outlive one child and end whatever it leaves.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Command, ExitCode, ExitStatus, Stdio},
    time::Duration,
};

use nix::{
    sys::prctl,
    unistd::{ForkResult, fork, setsid},
};

use super::{Signals, Sweep, child::reset_inheritance, reap, wait_for};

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
            outlive(child.as_raw().cast_unsigned(), &signals, None, grace)?;
            Ok(Role::Guard)
        }
    }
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

/// The process that [`contained`] starts.
pub fn contain(program: &OsStr, arguments: &[OsString]) -> io::Result<ExitCode> {
    let signals = become_reaper()?;
    let mut command = Command::new(program);
    reset_inheritance(command.args(arguments).stdin(Stdio::null()).process_group(0));
    let pid = match command.spawn() {
        Ok(child) => child.id(),
        Err(error) => {
            eprintln!("cannot run {}: {error}", program.display());
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into());
        }
    };
    let status = outlive(pid, &signals, Some(io::stdin().as_fd()), Duration::ZERO)?;
    let code = status.and_then(|status| status.code().or_else(|| Some(128 + status.signal()?)));
    Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX).into())
}

fn become_reaper() -> io::Result<Signals> {
    let signals = Signals::catch()?;
    setsid()?;
    prctl::set_child_subreaper(true)?;
    Ok(signals)
}

/// Waits until `child` ends or `leash` closes, then ends all that is left.
fn outlive(
    child: u32,
    signals: &Signals,
    leash: Option<BorrowedFd<'_>>,
    grace: Duration,
) -> io::Result<Option<ExitStatus>> {
    let (mut status, mut sweep, mut released) = (None, None, false);
    while reap(|pid, ended| status = status.or((pid == child).then_some(ended))) {
        let mut deadline = None;
        if status.is_some() || released {
            let Ok(next) = sweep.get_or_insert_with(|| Sweep::begin(grace)).step() else { break };
            deadline = Some(next);
        }
        let leash = leash.filter(|_| !released);
        let [_, pulled] = wait_for([Some(signals.as_fd()), leash], None, deadline)?;
        // A guard ignores SIGTERM: its keeper gets that too, and ends the task in good order.
        released |= signals.asked_to_end() && leash.is_some();
        released |= pulled && !io::stdin().read(&mut [0; 64]).is_ok_and(|count| count > 0);
    }
    Ok(status)
}
