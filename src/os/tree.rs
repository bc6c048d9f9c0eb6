//! Removing a directory that an agent has worked in.
//!
//! The agent chose the tree's depth, links and permissions. `std::fs::remove_dir_all` takes a stack
//! frame and a descriptor for each level, so a deep tree would abort the process. This walk keeps
//! its levels on the heap and only the current directory open. It goes down by one name and up by
//! `..`, so no path grows towards `PATH_MAX`.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, Dir, Mode, OFlags, chmod, fstat, openat, unlinkat},
    io::Errno,
};

/// How many names an error shows from each end of a deep path.
const SHOWN_NAMES: usize = 8;

/// Removes whatever is at `path`, if anything is, and follows no link in it. That includes
/// directories without write or search permission, such as Go's module cache. It stops at the first
/// thing that it cannot remove, such as a mount point, and the error has that thing's path.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    // With a trailing slash, the kernel would follow a link.
    let root = path.components().as_path().as_os_str();
    let mut walk = Walk { dir: None, levels: Vec::new() };
    walk.remove(root).map_err(|Failure { name, cause }| {
        let path = walk.path_of(name.as_deref());
        io::Error::new(cause.kind(), format!("cannot remove {}: {cause}", path.display()))
    })
}

struct Walk {
    /// The directory of the last level, or `None` outside the tree.
    dir: Option<OwnedFd>,
    /// The directories from the root down to the current one.
    levels: Vec<Level>,
}

struct Level {
    /// The name in its parent; for the root, the whole path.
    name: OsString,
    id: FileId,
    /// The subdirectories that are still to be emptied.
    pending: Vec<OsString>,
}

/// A device and an inode.
type FileId = (u64, u64);

struct Failure {
    /// An entry of the current directory, or `None` for that directory itself.
    name: Option<OsString>,
    cause: io::Error,
}

impl Failure {
    fn here(cause: impl Into<io::Error>) -> Self {
        Self { name: None, cause: cause.into() }
    }

    fn at(name: &OsStr) -> impl FnOnce(Errno) -> Self {
        move |cause| Self { name: Some(name.to_owned()), cause: cause.into() }
    }
}

impl Walk {
    fn remove(&mut self, root: &OsStr) -> Result<(), Failure> {
        if !try_unlink(CWD, root).map_err(Failure::at(root))? {
            self.descend(root)?;
        }
        while let Some(level) = self.levels.last_mut() {
            match level.pending.pop() {
                Some(name) => self.descend(&name)?,
                None => self.ascend()?,
            }
        }
        Ok(())
    }

    fn current(&self) -> impl AsFd + Copy {
        self.dir.as_ref().map_or(CWD, AsFd::as_fd)
    }

    /// Enters a subdirectory, and removes all in it but the directories that are not empty.
    fn descend(&mut self, name: &OsStr) -> Result<(), Failure> {
        let (dir, id) = match open_dir(self.current(), name) {
            Err(Errno::NOENT) => return Ok(()),
            opened => opened.map_err(Failure::at(name))?,
        };
        grant_access(&dir);
        let (pending, failure) = match unlink_entries(&dir) {
            Ok(pending) => (pending, None),
            Err(failure) => (Vec::new(), Some(failure)),
        };
        self.levels.push(Level { name: name.to_owned(), id, pending });
        self.dir = Some(dir);
        failure.map_or(Ok(()), Err)
    }

    /// Goes up from the current directory, which is empty now, and removes it.
    fn ascend(&mut self) -> Result<(), Failure> {
        self.dir = match &self.levels[..] {
            [.., parent, _] => {
                let (dir, id) = open_dir(self.current(), "..".as_ref()).map_err(Failure::here)?;
                // Otherwise the walk would go on outside the tree.
                if id != parent.id {
                    return Err(Failure::here(io::Error::other("it was moved meanwhile")));
                }
                Some(dir)
            }
            _ => None,
        };
        let Some(Level { name, .. }) = self.levels.pop() else { return Ok(()) };
        match unlinkat(self.current(), &name, AtFlags::REMOVEDIR) {
            Err(Errno::NOENT) => Ok(()),
            removed => removed.map_err(Failure::at(&name)),
        }
    }

    /// For a message: the middle of a deep path is left out.
    fn path_of(&self, entry: Option<&OsStr>) -> PathBuf {
        let mut names: Vec<_> = self.levels.iter().map(|level| &*level.name).chain(entry).collect();
        if names.len() > 2 * SHOWN_NAMES {
            names.splice(SHOWN_NAMES..names.len() - SHOWN_NAMES, [OsStr::new("…")]);
        }
        names.into_iter().collect()
    }
}

/// Removes a file, a link or an empty directory. Returns `false` for a directory with entries.
fn try_unlink(dir: impl AsFd, name: &OsStr) -> Result<bool, Errno> {
    let removed = match unlinkat(&dir, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => unlinkat(&dir, name, AtFlags::REMOVEDIR),
        other => other,
    };
    match removed {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Returns the names that are left: those of the subdirectories that have entries.
fn unlink_entries(dir: &OwnedFd) -> Result<Vec<OsString>, Failure> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let entries = openat(dir, ".", flags, Mode::empty()).and_then(Dir::new);
    let mut left = Vec::new();
    for entry in entries.map_err(Failure::here)? {
        let entry = entry.map_err(Failure::here)?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." && !try_unlink(dir, name).map_err(Failure::at(name))? {
            left.push(name.to_owned());
        }
    }
    Ok(left)
}

/// `O_PATH` needs no permission on the directory itself.
fn open_dir(parent: impl AsFd, name: &OsStr) -> Result<(OwnedFd, FileId), Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let dir = openat(parent, name, flags, Mode::empty())?;
    let stat = fstat(&dir)?;
    Ok((dir, (stat.st_dev, stat.st_ino)))
}

/// Lets the owner read, write and search a directory. If that fails, the removal reports it.
fn grant_access(dir: &OwnedFd) {
    if fstat(dir).is_ok_and(|stat| !Mode::from_raw_mode(stat.st_mode).contains(Mode::RWXU)) {
        // `fchmod` refuses an `O_PATH` descriptor, and the name could have become a link.
        let _ = chmod(format!("/proc/self/fd/{}", dir.as_raw_fd()), Mode::RWXU);
    }
}
