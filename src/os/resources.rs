//! Descriptors, memory and disk space, and telling when they have run out.

use std::{
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::Path,
    sync::OnceLock,
};

use fs_err::{File, os::unix::fs::OpenOptionsExt};
use nix::{
    errno::Errno,
    fcntl::OFlag,
    sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit},
};
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, statvfs};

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
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    match File::options().read(true).custom_flags(flags.bits()).open(path) {
        Ok(file) if file.metadata()?.is_file() => Ok(file),
        Err(error) if !has_errno(&error, &[Errno::ELOOP]) => Err(error),
        Ok(_) | Err(_) => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("{} is not a plain file", path.display()),
        )),
    }
}

/// Whether two paths lead to one file, as they do through a bind mount.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    identity(a.metadata()).is_some_and(|a| Some(a) == identity(b.metadata()))
}

/// Whether `path` still leads to the open `file`.
pub fn is_open_as(file: &std::fs::File, path: &Path) -> bool {
    identity(file.metadata()).is_some_and(|file| Some(file) == identity(path.metadata()))
}

fn identity(metadata: io::Result<std::fs::Metadata>) -> Option<(u64, u64)> {
    metadata.ok().map(|file| (file.dev(), file.ino()))
}

/// Bytes that an ordinary user may still write where `path` is.
pub fn free_space(path: &Path) -> io::Result<u64> {
    let volume = statvfs(path)?;
    Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
}

/// Holds disk space in `dir` until the file is dropped, or its process dies.
pub fn reserve_space(dir: &Path, bytes: u64) -> io::Result<std::fs::File> {
    let file = tempfile::tempfile_in(dir)?;
    fallocate(&file, FallocateFlags::empty(), 0, bytes)?;
    Ok(file)
}

/// Starts writing a file to the disk, and drops what is there already from memory. A flood then
/// does not push out the user's cached files.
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

/// Unmaps the pages of our own code and constants, most of which only the start has needed. They
/// stay in the page cache, from where those that are used again come back.
pub fn release_code() {
    use procfs::process::{MMPermissions, MMapPath, Process};
    let Ok((exe, maps)) = Process::myself().and_then(|own| Ok((own.exe()?, own.maps()?))) else {
        return;
    };
    for map in maps.into_iter().filter(|map| map.pathname == MMapPath::Path(exe.clone())) {
        // The other read-only part has been written to by the loader.
        let is_as_on_disk = map.offset == 0 || map.perms.contains(MMPermissions::EXECUTE);
        if is_as_on_disk && !map.perms.contains(MMPermissions::WRITE) {
            let (start, end) = map.address;
            // SAFETY: the range is one mapping of a file that was never written to, so each page
            // reads the same when it is mapped again.
            unsafe { nix::libc::madvise(start as _, (end - start) as _, nix::libc::MADV_DONTNEED) };
        }
    }
}

/// Has glibc give large blocks back as they are freed. By itself, it keeps ever larger ones once
/// it has seen one freed, so a few large bodies would be paid for until the daemon exits.
pub fn keep_large_blocks_mapped() {
    // SAFETY: takes no pointer, and locks the arena as `free` does.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 1024 * 1024);
    }
}

/// An error that names its path has lost its number, but its text still ends with the system's.
pub(super) fn has_errno(error: &io::Error, any_of: &[Errno]) -> bool {
    let text = error.to_string();
    any_of.iter().any(|errno| text.ends_with(&io::Error::from(*errno).to_string()))
}

/// Descriptors, memory or processes have run out, so the same call may work later.
pub fn is_shortage(error: &io::Error) -> bool {
    has_errno(error, &[Errno::EMFILE, Errno::ENFILE, Errno::ENOMEM, Errno::EAGAIN])
}

/// An error for which [`is_shortage`] holds.
pub fn try_again() -> io::Error {
    Errno::EAGAIN.into()
}

pub fn is_storage_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

/// Makes a directory and its parents, unless they are there.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| {
        io::Error::new(error.kind(), format!("failed to create `{}`: {error}", path.display()))
    })
}
