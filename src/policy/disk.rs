//! The real file system, as the policy looks at it.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use super::Files;

#[derive(Debug)]
pub struct Disk;

impl Files for Disk {
    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        fs::read_link(path).ok()
    }

    fn list(&self, dir: &Path) -> Vec<OsString> {
        fs::read_dir(dir).into_iter().flatten().flatten().map(|found| found.file_name()).collect()
    }
}
