//! Writes that survive a power cut. Everything is private to the user.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use fs_err::{self as fs, File, os::unix::fs::OpenOptionsExt};

pub use crate::os::create_private_dir;

/// Writes a file for a program to read, with its directories. It is not synced.
pub fn write_input(path: &Path, content: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    private().write(true).truncate(true).open(path)?.write_all(content.as_bytes())
}

/// Makes a directory and its parents, and gives its path back.
pub fn make_dir(path: &Path) -> io::Result<PathBuf> {
    create_private_dir(path).map(|()| path.to_owned())
}

pub fn sync_dir(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn private() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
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
    put_in_place(path, bytes)?.sync_all()
}

/// The part of [`replace`] that either happens or does not. Returns the directory to sync.
pub(super) fn put_in_place(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let draft = path.with_added_extension("tmp");
    // Opened first, so that a want of descriptors cannot fail a change that has happened.
    let dir = File::open(path.parent().unwrap_or(path))?;
    write_new(&draft, bytes).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| {
        let _ = fs::remove_file(&draft);
    })?;
    Ok(dir)
}
