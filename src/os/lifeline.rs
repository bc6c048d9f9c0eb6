//! The FIFO between the daemon and a keeper.
//!
//! The daemon writes a byte to wake the keeper. Only the keeper and its guard have it open for
//! reading, so the daemon's end fails once both are gone. That needs no pid, works across a
//! restart of the daemon, and costs one descriptor.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::OFlag,
    sys::stat::Mode,
    unistd::{dup2_stdin, dup2_stdout, mkfifo},
};
use tokio::io::{Interest, unix::AsyncFd};

/// What a byte on the FIFO means. Unlike the inbox, it works on a full disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Ring {
    /// Look in the inbox.
    Inbox = b'i',
    Stop = b's',
    Shutdown = b'q',
    /// Finish if idle: a queued task needs the place.
    Yield = b'y',
}

/// The daemon's end.
#[derive(Debug)]
pub struct Lifeline(AsyncFd<File>);

impl Lifeline {
    /// Makes the FIFO. Also returns the keeper's end, which must be closed once it is handed over.
    pub fn create(path: &Path) -> io::Result<(Self, File)> {
        let _ = fs::remove_file(path);
        mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // For writing too, so that the keeper sees no end of file when the daemon dies.
        let keepers = open(path, true)?;
        Ok((Self::watch(open(path, false)?)?, keepers))
    }

    /// Connects to the keeper, if one is alive.
    pub fn attach(path: &Path) -> io::Result<Option<Self>> {
        match open(path, false) {
            Ok(file) => Self::watch(file).map(Some),
            Err(error) => match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ENXIO | Errno::ENOENT) => Ok(None),
                _ => Err(error),
            },
        }
    }

    fn watch(file: File) -> io::Result<Self> {
        // SAFETY: a `File` keeps one descriptor open for as long as it lives, and `Lifeline`
        // never replaces it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(file, Interest::ERROR) }?))
    }

    /// Cannot fail in a way that matters: a full FIFO wakes the keeper too, and a closed one
    /// is noticed by [`Self::closed`].
    pub fn ring(&self, ring: Ring) {
        let _ = self.0.get_ref().write(&[ring as u8]);
    }

    pub async fn closed(&self) {
        let _ = self.0.ready(Interest::ERROR).await;
    }
}

fn open(path: &Path, read: bool) -> io::Result<File> {
    File::options().read(read).write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)
}

/// The keeper's end.
#[derive(Debug)]
pub struct Bell(File);

impl Bell {
    /// What was rung since the last call. Bytes from a later release count as [`Ring::Inbox`].
    pub fn rings(&mut self) -> Vec<Ring> {
        let mut bytes = [0; 256];
        let count = self.0.read(&mut bytes).unwrap_or(0);
        let known = [Ring::Stop, Ring::Shutdown, Ring::Yield];
        let ring = |byte: &u8| known.into_iter().find(|ring| *ring as u8 == *byte);
        bytes[..count].iter().map(|byte| ring(byte).unwrap_or(Ring::Inbox)).collect()
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Takes the task's lock from stdin and the FIFO from stdout, where the daemon put them, and
/// moves them to descriptors that no child inherits.
pub fn inherit_from_daemon() -> io::Result<(File, Bell)> {
    let lock = io::stdin().as_fd().try_clone_to_owned()?;
    let bell = io::stdout().as_fd().try_clone_to_owned()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    Ok((lock.into(), Bell(bell.into())))
}
