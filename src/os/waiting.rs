//! Waiting for descriptors, signals and a deadline at once.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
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
use rustix::event::{EventfdFlags, eventfd};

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

/// Lets another thread end a [`wait_for`].
#[derive(Debug)]
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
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
