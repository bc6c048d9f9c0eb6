//! Waiting for descriptors, signals and a deadline at once, in a process with one thread.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    time::Instant,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        termios::{FlushArg, tcflush},
    },
};

/// Makes a child's death, or a request to end, readable.
#[derive(Debug)]
pub struct Signals(SignalFd);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
        let caught = SigSet::from_iter([SIGCHLD, SIGTERM, SIGINT, SIGHUP]);
        // With SIGXFSZ blocked, a file that reaches its size limit gives an error instead.
        (caught | SIGXFSZ).thread_block()?;
        Ok(Self(SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
    }

    /// Takes the signals that are waiting. Returns whether any asks us to end.
    pub fn asked_to_end(&self) -> bool {
        let signals = std::iter::from_fn(|| self.0.read_signal().ok().flatten());
        signals.filter(|info| info.ssi_signo != Signal::SIGCHLD as u32).count() > 0
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Throws away what was typed at `terminal` and not yet read.
pub fn discard_input(terminal: impl AsFd) {
    let _ = tcflush(terminal, FlushArg::TCIFLUSH);
}

/// Sleeps until one of `readers` or the `writer` is ready, or `deadline`. Says which readers are.
pub fn wait_for<const N: usize>(
    readers: [Option<BorrowedFd<'_>>; N],
    writer: Option<BorrowedFd<'_>>,
    deadline: Option<Instant>,
) -> io::Result<[bool; N]> {
    let reads = readers.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN));
    let mut fds: Vec<_> =
        reads.chain(writer.map(|fd| PollFd::new(fd, PollFlags::POLLOUT))).collect();
    let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
    match ppoll(&mut fds, timeout, None) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut ready = fds.iter().map(|fd| fd.any().unwrap_or(true));
    Ok(readers.map(|fd| fd.is_some() && ready.next() == Some(true)))
}
