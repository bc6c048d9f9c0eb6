//! The FIFO between the daemon and a keeper.
//!
//! The daemon writes a byte to wake the keeper. Only the keeper and its guard have it open for
//! reading, so the daemon's end fails once both are gone. That needs no pid, works across a
//! restart of the daemon, and costs one descriptor.

use std::{
    io::{self, Read, Write},
    mem::ManuallyDrop,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use fs_err::{self as fs, File, os::unix::fs::OpenOptionsExt};
use nix::{
    errno::Errno,
    fcntl::OFlag,
    sys::stat::Mode,
    unistd::{dup2_stderr, dup2_stdin, dup2_stdout, mkfifo},
};
use tokio::io::{Interest, unix::AsyncFd};

use super::resources::has_errno;

/// What a byte on the FIFO means. Unlike the inbox, it works on a full disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Wake {
    /// Look in the inbox.
    Inbox = b'i',
    Stop = b's',
    Shutdown = b'q',
    /// Finish if idle: a queued task needs the place.
    Yield = b'y',
}

/// The daemon's end.
#[derive(Debug)]
pub struct FifoWriter(AsyncFd<File>);

impl FifoWriter {
    /// Makes the FIFO. Also returns the keeper's end, which must be closed once it is handed over.
    pub fn create(path: &Path) -> io::Result<(Self, File)> {
        let _ = fs::remove_file(path);
        mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR).map_err(io::Error::from).map_err(|error| {
            io::Error::new(error.kind(), format!("failed to create `{}`: {error}", path.display()))
        })?;
        // For writing too, so that the keeper sees no end of file when the daemon dies.
        let keepers = open(path, true)?;
        Ok((Self::watch(open(path, false)?)?, keepers))
    }

    /// Connects to the keeper, if one is alive.
    pub fn attach(path: &Path) -> io::Result<Option<Self>> {
        match open(path, false) {
            Ok(file) => Self::watch(file).map(Some),
            Err(error) if has_errno(&error, &[Errno::ENXIO, Errno::ENOENT]) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn watch(file: File) -> io::Result<Self> {
        // SAFETY: a `File` keeps one descriptor open for as long as it lives, and `FifoWriter`
        // never replaces it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(file, Interest::ERROR) }?))
    }

    /// Cannot fail in a way that matters: a full FIFO wakes the keeper too, and a closed one
    /// is noticed by [`Self::closed`].
    pub fn wake(&self, wake: Wake) {
        let _ = self.0.get_ref().write(&[wake as u8]);
    }

    pub async fn closed(&self) {
        let _ = self.0.ready(Interest::ERROR).await;
    }
}

fn open(path: &Path, read: bool) -> io::Result<File> {
    File::options().read(read).write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)
}

/// The keeper's end. Only the exit of the process closes it, since the daemon takes that for one.
#[derive(Debug)]
pub struct FifoReader(ManuallyDrop<std::fs::File>);

impl FifoReader {
    /// What was written since the last call. Bytes from a later release count as [`Wake::Inbox`].
    pub fn read(&mut self) -> Vec<Wake> {
        let mut bytes = [0; 256];
        let count = self.0.read(&mut bytes).unwrap_or(0);
        let known = [Wake::Stop, Wake::Shutdown, Wake::Yield];
        let wake = |byte: &u8| known.into_iter().find(|wake| *wake as u8 == *byte);
        bytes[..count].iter().map(|byte| wake(byte).unwrap_or(Wake::Inbox)).collect()
    }
}

impl AsFd for FifoReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for FifoReader {
    fn from(end: OwnedFd) -> Self {
        Self(ManuallyDrop::new(end.into()))
    }
}

pub fn redirect_stderr(to: OwnedFd) -> io::Result<()> {
    Ok(dup2_stderr(to)?)
}

/// Puts `/dev/null` in the place of stdin and stdout.
pub fn close_standard_streams() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null))?)
}
