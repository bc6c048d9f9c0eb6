//! A task's own files: its home, its `/tmp` and the like, each under the path that it has inside.
//!
//! They are kept between runs, so any name in them may have become a link. No process of the task
//! lives while they are set up, so what is in the way can be removed with no race.

use std::{
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use fs_err as fs;

use crate::{os, store};

#[derive(Debug)]
pub struct Tree(PathBuf);

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        Self(root)
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    fn names(inside: &Path) -> impl Iterator<Item = Component<'_>> {
        inside.components().filter(|part| matches!(part, Component::Normal(_)))
    }

    pub fn real(&self, inside: &Path) -> PathBuf {
        self.0.components().chain(Self::names(inside)).collect()
    }

    /// Returns its real path, which has no link in it.
    pub fn make_dir(&self, inside: &Path) -> io::Result<PathBuf> {
        let mut real = if self.exists() { self.0.clone() } else { store::make_dir(&self.0)? };
        for name in Self::names(inside) {
            real.push(name);
            match real.symlink_metadata() {
                Ok(found) if found.is_dir() && found.permissions().mode() & 0o700 == 0o700 => {}
                Ok(found) if found.is_dir() => {
                    fs::set_permissions(&real, Permissions::from_mode(0o700))?;
                }
                Ok(_) => fs::remove_file(&real).and_then(|()| os::create_private_dir(&real))?,
                Err(_) => os::create_private_dir(&real)?,
            }
        }
        Ok(real)
    }

    /// Returns a real path at which there is nothing.
    pub fn vacate(&self, inside: &Path) -> io::Result<PathBuf> {
        self.make_dir(inside.parent().unwrap_or(inside))?;
        let real = self.real(inside);
        os::remove_tree(&real).map(|()| real)
    }

    pub fn write(&self, inside: &Path, content: &[u8]) -> io::Result<()> {
        store::private().write(true).open(self.vacate(inside)?)?.write_all(content)
    }

    pub fn link(&self, inside: &Path, target: &Path) -> io::Result<()> {
        fs::os::unix::fs::symlink(target, self.vacate(inside)?)
    }
}
