//! Files in directories where another process may swap any name for a link.

use std::{
    ffi::OsStr,
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, inotify, openat2},
    io::Errno,
};

/// A file or directory that stays the same one, whatever becomes of its path.
#[derive(Debug)]
pub struct Pinned(OwnedFd);

impl Pinned {
    /// Fails if any part of `path` is a link.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (flags, shown) = (OFlags::PATH | OFlags::CLOEXEC, path.display());
        match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(Self) {
            Err(Errno::LOOP) => {
                Err(io::Error::other(format!("{shown} is or lies in a symbolic link")))
            }
            opened => {
                opened.map_err(|it| io::Error::new(it.kind(), format!("cannot open {shown}: {it}")))
            }
        }
    }

    /// A path by which this process reaches it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

impl From<Pinned> for OwnedFd {
    fn from(pinned: Pinned) -> Self {
        pinned.0
    }
}

/// Becomes readable when a file in one of its directories has been written or replaced.
#[derive(Debug)]
pub struct Watch(OwnedFd);

impl Watch {
    pub fn new(dirs: impl IntoIterator<Item = PathBuf>) -> io::Result<Self> {
        let watch = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        for dir in dirs {
            let changes = inotify::WatchFlags::CLOSE_WRITE | inotify::WatchFlags::MOVED_TO;
            inotify::add_watch(&watch, dir, changes)?;
        }
        Ok(Self(watch))
    }

    /// Takes the changes that are waiting. Returns whether one may be of a file that is `wanted`.
    pub fn saw(&self, wanted: impl Fn(&OsStr) -> bool) -> bool {
        // Bounded, since a program may cause them faster than we read.
        const MOST: usize = 1024;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut changes, mut seen) = (inotify::Reader::new(&self.0, &mut buffer), false);
        for _ in 0..MOST {
            let Ok(change) = changes.next() else { return seen };
            seen |= change.file_name().is_none_or(|it| wanted(OsStr::from_bytes(it.to_bytes())));
        }
        true
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
