//! A process that only forks, so that its children need not load the program again.
//!
//! Loading takes a quarter of a task's start, and leaves each process with its own copy of all
//! tables that hold addresses. The daemon cannot fork by itself: it has threads, and secrets.

use std::{
    ffi::{OsStr, c_char},
    io::{
        self,
        ErrorKind::{Interrupted, WouldBlock},
        Read, Write,
    },
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, net::UnixStream, process::CommandExt},
    },
    process::Stdio,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        prctl,
        signal::{SigHandler, Signal, killpg, signal},
    },
    unistd::{ForkResult, Pid, fork},
};

use super::{
    Channel, Process, close_standard_streams, environment, own_binary, try_again, wait_for,
};

const PATIENCE: Duration = Duration::from_millis(100);
const EXIT_TIME: Duration = Duration::from_secs(1);

/// The daemon's end. The process leaves when this is dropped, or the daemon dies. Its children
/// need nothing from it.
#[derive(Debug)]
pub struct Nursery {
    process: Process,
    orders: Channel,
}

impl Nursery {
    /// Runs this program with the argument `role`. Its children's command lines can be `room`
    /// bytes longer than that.
    pub fn start(role: &str, room: usize) -> io::Result<Self> {
        let ((orders, theirs), mut command) = (Channel::pair()?, own_binary());
        environment::clean(&mut command);
        command.arg(role).arg(" ".repeat(room)).current_dir("/").process_group(0);
        // Not the daemon's stderr: whoever reads that must see it end when the daemon does.
        command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
        // The runtime reaps it once this handle is dropped.
        let child = tokio::process::Command::from(command).spawn()?;
        Ok(Self { process: child.id().and_then(Process::find).ok_or_else(try_again)?, orders })
    }

    /// Has a child forked, which gets `brief` and `files`. After an error none is at work, since
    /// the child replies before it does anything with them.
    pub fn fork(&self, mut brief: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE)).and(ours.set_write_timeout(Some(PATIENCE)))?;
        self.orders.send(&(), &[files, &[theirs.as_fd()]].concat())?;
        drop(theirs);
        // If nobody reads it, the reply says why.
        self.insist(|| {
            while !brief.is_empty() {
                brief = &brief[ours.write(brief)?..];
            }
            ours.shutdown(Shutdown::Write)
        });
        // The end comes once the nursery has let go of its copies of the files.
        let mut reply = Vec::new();
        self.insist(|| ours.read_to_end(&mut reply).map(drop));
        match reply.try_into().map(i32::from_ne_bytes) {
            Ok(0) => Ok(()),
            Ok(errno) => Err(io::Error::from_raw_os_error(errno)),
            Err(_) => Err(io::Error::other("the nursery has died")),
        }
    }

    /// Repeats `call` while it times out, which it does if the nursery or its newest child is under
    /// SIGSTOP. Giving up could start a task twice.
    fn insist(&self, mut call: impl FnMut() -> io::Result<()>) {
        while call().is_err_and(|error| matches!(error.kind(), WouldBlock | Interrupted)) {
            let _ = killpg(Pid::from_raw(self.process.pid.cast_signed()), Signal::SIGCONT);
        }
    }
}

impl Drop for Nursery {
    fn drop(&mut self) {
        self.process.kill();
        // It never writes, so the channel is readable once it is gone.
        let _ = wait_for([Some(self.orders.as_fd())], None, Some(Instant::now() + EXIT_TIME));
    }
}

/// What a child has been given.
pub struct Birth {
    pub brief: Vec<u8>,
    pub files: Vec<OwnedFd>,
}

/// The nursery's process, which must have one thread. This returns in each child, and with `None`
/// once the daemon is gone.
pub fn serve_forks() -> io::Result<Option<Birth>> {
    let orders = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    close_standard_streams()?;
    prctl::set_name(c"subagentd-nurse")?;
    leave_zombies(false)?;
    loop {
        wait_for([Some(orders.as_fd())], None, None)?;
        let Ok(order) = orders.receive() else { return Ok(None) };
        let Some(((), mut files)) = order else { continue };
        let Some(mut daemon) = files.pop().map(UnixStream::from) else { continue };
        // SAFETY: the process has one thread, so the child inherits no lock that is held.
        match unsafe { fork() } {
            // Before the stream, whose end says that they are closed.
            Ok(ForkResult::Parent { .. }) => drop(files),
            Ok(ForkResult::Child) => {
                leave_zombies(true)?;
                let mut brief = Vec::new();
                daemon.read_to_end(&mut brief)?;
                // The task is to run even if the daemon has died since it sent all of this.
                let _ = daemon.write_all(&0i32.to_ne_bytes());
                return Ok(Some(Birth { brief, files }));
            }
            Err(errno) => _ = daemon.write_all(&(errno as i32).to_ne_bytes()),
        }
    }
}

/// Whether a child that has ended waits for us to collect its status.
fn leave_zombies(leave: bool) -> io::Result<()> {
    let handler = if leave { SigHandler::SigDfl } else { SigHandler::SigIgn };
    // SAFETY: neither disposition runs any code of ours.
    Ok(unsafe { signal(Signal::SIGCHLD, handler) }.map(drop)?)
}

/// Replaces the command line that other processes see. There must be one thread.
pub fn retitle(arguments: &[&OsStr]) -> io::Result<()> {
    unsafe extern "C" {
        /// The C library's pointer to the first argument.
        static program_invocation_name: *mut c_char;
    }
    let room = std::env::args_os().map(|argument| argument.len() + 1).sum();
    let mut line = arguments.iter().map(|it| it.as_bytes()).collect::<Vec<_>>().join(&0);
    if line.len() >= room {
        return Err(io::Error::other("there is no room for the new command line"));
    }
    line.resize(room, 0);
    // SAFETY: Linux lays the arguments out back to back, in `room` writable bytes, and nothing
    // borrows them. The last stays a NUL, so the pointers to them still lead to strings.
    unsafe { program_invocation_name.cast::<u8>().copy_from_nonoverlapping(line.as_ptr(), room) };
    Ok(())
}
