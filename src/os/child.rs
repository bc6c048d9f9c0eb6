//! An agent's process, on pipes or a terminal. No call here blocks.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::{Command, Stdio},
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    pty::{Winsize, openpty},
    sys::signal::{SigHandler, SigSet, Signal, signal},
    unistd::setsid,
};
use rustix::{buffer::spare_capacity, io::Errno};

use super::{
    process::{Process, descendants},
    resources::restore_descriptor_limit,
    sweep::kill_commands,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

/// It is not waited for here: [`super::reap`] collects it with all the others.
#[derive(Debug)]
pub struct Child {
    pub pid: u32,
    /// If it is a wrapper: its child, and the program that this has started.
    wrapped: Vec<u32>,
    exited: bool,
    stdin: Option<File>,
    outputs: [Option<File>; 2],
    unwritten: VecDeque<u8>,
    close_when_written: bool,
    /// What ran before this turn's commands.
    earlier: Vec<Process>,
}

impl Child {
    /// Starts `command` in a session of its own, on a terminal of these rows and columns if given.
    pub fn spawn(command: Command, terminal: Option<(u16, u16)>) -> io::Result<Self> {
        Self::spawn_as(command, terminal, terminal.is_some())
    }

    /// The same for a program that starts the real one, which is then to control the terminal.
    pub fn spawn_wrapper(command: Command, terminal: Option<(u16, u16)>) -> io::Result<Self> {
        Self::spawn_as(command, terminal, false)
    }

    fn spawn_as(
        mut command: Command,
        terminal: Option<(u16, u16)>,
        controls: bool,
    ) -> io::Result<Self> {
        let master = match terminal {
            Some(size) => Some(attach_terminal(&mut command, size)?),
            None => {
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
                None
            }
        };
        let mut child = lead_session(reset_inheritance(&mut command), controls).spawn()?;
        let ends: [Option<OwnedFd>; 3] = match master {
            Some(master) => [Some(master.try_clone()?), Some(master), None],
            None => [
                child.stdin.take().map(Into::into),
                child.stdout.take().map(Into::into),
                child.stderr.take().map(Into::into),
            ],
        };
        for end in ends.iter().flatten() {
            rustix::io::ioctl_fionbio(end, true)?;
        }
        let [stdin, stdout, stderr] = ends.map(|end| end.map(File::from));
        Ok(Self {
            pid: child.id(),
            wrapped: Vec::new(),
            exited: false,
            stdin,
            outputs: [stdout, stderr],
            unwritten: VecDeque::new(),
            close_when_written: false,
            earlier: Vec::new(),
        })
    }

    /// For a wrapper whose program has just started.
    pub fn find_wrapped(&mut self) {
        self.wrapped = descendants(self.pid).iter().take(2).map(|it| it.pid).collect();
    }

    /// The pid of the real program.
    pub fn program(&self) -> u32 {
        self.wrapped.get(1).copied().unwrap_or(self.pid)
    }

    /// Whether the process is there only to run the real program.
    pub fn is_wrapper(&self, pid: u32) -> bool {
        self.wrapped.first().is_some_and(|inner| [self.pid, *inner].contains(&pid))
    }

    /// Returns whether the process that has ended is this one. Its number may then be reused.
    pub fn note_exit(&mut self, pid: u32) -> bool {
        pid == self.pid && !std::mem::replace(&mut self.exited, true)
    }

    /// What does not fit waits for [`Self::flush`], so a program that never reads cannot block us.
    pub fn write(&mut self, bytes: Vec<u8>) {
        if self.stdin.is_some() {
            self.unwritten.extend(bytes);
        }
        self.flush();
    }

    pub fn discard_unwritten(&mut self) {
        self.unwritten.clear();
    }

    pub fn close_stdin(&mut self) {
        self.close_when_written = true;
        self.flush();
    }

    /// Writes as much as fits.
    pub fn flush(&mut self) {
        while let Some(stdin) = self.stdin.as_mut().filter(|_| !self.unwritten.is_empty()) {
            match stdin.write(self.unwritten.as_slices().0) {
                Ok(count) => drop(self.unwritten.drain(..count)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // It closed its stdin. Its exit will tell whether that mattered.
                Err(_) => self.stdin = None,
            }
        }
        self.unwritten = VecDeque::new();
        if self.close_when_written {
            self.stdin = None;
        }
    }

    /// Reads up to `most` bytes of what is there, which may be nothing.
    pub fn read(&mut self, stream: Stream, most: usize) -> Vec<u8> {
        let (source, mut bytes) = (&mut self.outputs[stream as usize], Vec::with_capacity(most));
        match source.as_ref().map(|file| rustix::io::read(file, spare_capacity(&mut bytes))) {
            Some(Ok(1..) | Err(Errno::AGAIN)) => {}
            // The end of a pipe, or EIO from a terminal that nobody has open.
            _ => *source = None,
        }
        bytes.shrink_to_fit();
        bytes
    }

    /// Makes room in the stdout pipe, and returns whether there is. Not for every task: Linux
    /// shrinks all of a user's new pipes once theirs add up to 64 MiB.
    pub fn widen_stdout(&self) -> bool {
        let widen = |pipe| rustix::pipe::fcntl_setpipe_size(pipe, 1024 * 1024).is_ok();
        self.output(Stream::Out).is_some_and(widen)
    }

    pub fn output(&self, stream: Stream) -> Option<BorrowedFd<'_>> {
        self.outputs[stream as usize].as_ref().map(AsFd::as_fd)
    }

    /// Its stdin, while there is something to write.
    pub fn awaited_stdin(&self) -> Option<BorrowedFd<'_>> {
        self.stdin.as_ref().filter(|_| !self.unwritten.is_empty()).map(AsFd::as_fd)
    }

    /// Exempts all that runs now, such as MCP servers, from [`Self::kill_commands`].
    pub fn spare_running(&mut self) {
        self.earlier = descendants(std::process::id());
    }

    /// Kills the commands that the CLI has started since, each in a session of its own.
    pub fn kill_commands(&self) {
        kill_commands([self.pid, self.program()], &self.earlier);
    }
}

fn attach_terminal(command: &mut Command, (rows, columns): (u16, u16)) -> io::Result<OwnedFd> {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = openpty(&size, None)?;
    for end in [&terminal.master, &terminal.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    command.stdin(terminal.slave.try_clone()?).stdout(terminal.slave.try_clone()?);
    command.stderr(terminal.slave);
    Ok(terminal.master)
}

/// Gives the program a session of its own. With `controls`, its stdin is that session's terminal.
pub fn lead_session(command: &mut Command, controls: bool) -> &mut Command {
    let own_session = move || {
        setsid()?;
        if controls {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe { command.pre_exec(own_session) }
}

/// Lets this process and its children go on at Ctrl-C and Ctrl-\, until they
/// [reset](reset_inheritance) that.
pub fn ignore_keyboard() {
    for each in [Signal::SIGINT, Signal::SIGQUIT] {
        // SAFETY: ignoring a signal runs no code of ours.
        let _ = unsafe { signal(each, SigHandler::SigIgn) };
    }
}

/// Undoes what a child would inherit from us or from `nohup`: blocked and ignored signals, and
/// a raised limit on descriptors.
pub fn reset_inheritance(command: &mut Command) -> &mut Command {
    let restore_limit = restore_descriptor_limit();
    let reset = move || {
        for each in Signal::iterator() {
            // SAFETY: the default disposition runs no code of ours.
            let _ = unsafe { signal(each, SigHandler::SigDfl) };
        }
        restore_limit();
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe { command.pre_exec(reset) }
}
