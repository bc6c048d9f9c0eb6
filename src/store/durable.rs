//! Writes that survive a power cut. Everything is private to the user.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn sync_dir(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub(super) fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.create(true).mode(0o600);
    options
}

/// Writes a file that nobody is reading yet, without syncing it.
pub(super) fn write(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut file = private().write(true).truncate(true).open(path)?;
    file.write_all(bytes)?;
    Ok(file)
}

/// Writes and syncs a file that nobody is reading yet. The caller syncs its directory.
pub fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write(path, bytes)?.sync_data()
}

/// Starts all the writes before it waits for any, so that the disk serves them side by side.
pub(super) fn sync_together(files: &[File]) -> io::Result<()> {
    files.iter().for_each(crate::os::write_behind);
    files.iter().try_for_each(File::sync_all)
}

/// Replaces a file atomically. Only one writer at a time may replace a given path.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    // Opened first, so that a want of descriptors cannot fail a change that has happened.
    let dir = File::open(path.parent().unwrap_or(path))?;
    write_new(&draft, bytes).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| {
        let _ = fs::remove_file(&draft);
    })?;
    dir.sync_all()
}
