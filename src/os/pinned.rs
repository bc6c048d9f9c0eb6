//! Files in directories where another process may swap any name for a link.

use std::{
    ffi::OsStr,
    fs::File,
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

/// Opens a plain file, unless `name` or a link on its way leads out of `dir`.
pub fn open_beneath(dir: &Path, name: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let within = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    let file = File::from(openat2(Pinned::open(dir)?.0, name, flags, Mode::empty(), within)?);
    file.metadata()?.is_file().then_some(file).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Where an open file really is.
pub fn path_of(file: &File) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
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
