//! Descriptors, memory and disk space, and telling when they have run out.

use std::{fs::File, io, path::Path, sync::OnceLock};

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use rustix::{
    fs::{Advice, FallocateFlags, Mode, OFlags, fadvise, fallocate, open, statvfs},
    io::Errno,
};

/// Tells our own helper processes the soft limit that the daemon was started with.
pub(super) const ORIGINAL_LIMIT: &str = "SUBAGENTD_NOFILE";
pub(super) static ORIGINAL: OnceLock<u64> = OnceLock::new();

/// Raises the soft limit on descriptors to the hard one, and returns it.
pub fn raise_descriptor_limit() -> io::Result<u64> {
    let (soft, hard) = getrlimit(RLIMIT_NOFILE)?;
    ORIGINAL.get_or_init(|| soft);
    Ok(setrlimit(RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard))
}

pub fn hard_descriptor_limit() -> io::Result<u64> {
    Ok(getrlimit(RLIMIT_NOFILE)?.1)
}

/// What a new child calls to get the original limit back: programs that use `select` need it.
pub(super) fn restore_descriptor_limit() -> impl Fn() {
    let soft = std::env::var(ORIGINAL_LIMIT).ok().and_then(|limit| limit.parse().ok());
    move || {
        if let (Some(soft), Ok((_, hard))) = (soft, getrlimit(RLIMIT_NOFILE)) {
            let _ = setrlimit(RLIMIT_NOFILE, soft, hard);
        }
    }
}

/// Opens a file in a directory that an agent can write to. A link would lead to a file that the
/// caller should not get, and a FIFO would block.
pub fn open_plain(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match open(path, flags, Mode::empty()).map(File::from) {
        Ok(file) if file.metadata()?.is_file() => Ok(file),
        Ok(_) | Err(Errno::LOOP) => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("{} is not a plain file", path.display()),
        )),
        Err(errno) => Err(errno.into()),
    }
}

/// Bytes that an ordinary user may still write where `path` is.
pub fn free_space(path: &Path) -> io::Result<u64> {
    let volume = statvfs(path)?;
    Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
}

/// Holds disk space in `dir` until the file is dropped, or its process dies.
pub fn reserve_space(dir: &Path, bytes: u64) -> io::Result<File> {
    let file = tempfile::tempfile_in(dir)?;
    fallocate(&file, FallocateFlags::empty(), 0, bytes)?;
    Ok(file)
}

/// Starts writing a file to the disk, and drops what is there already from memory. A flood then
/// neither pushes out the user's cached files nor leaves one long sync for the end.
pub fn write_behind(file: &File) {
    let _ = fadvise(file, 0, None, Advice::DontNeed);
}

/// Gives freed memory back to the system. By itself, glibc returns only the end of its heap.
pub fn release_memory() {
    // SAFETY: takes no pointer, and locks each arena as `free` does.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// Descriptors, memory or processes have run out, so the same call may work later.
pub fn is_shortage(error: &io::Error) -> bool {
    let shortages = [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::AGAIN];
    Errno::from_io_error(error).is_some_and(|errno| shortages.contains(&errno))
}

/// An error for which [`is_shortage`] holds.
pub fn try_again() -> io::Error {
    Errno::AGAIN.into()
}

pub fn is_storage_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
