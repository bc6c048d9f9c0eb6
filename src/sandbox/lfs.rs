//! Git LFS in the sandbox. The user's store may hold the only copy of a file, so the task has one
//! of its own, with links to those files. What it adds is taken over, under its true hash.

use std::{
    io,
    path::{Path, PathBuf},
};

use fs_err as fs;
use sha2::{Digest, Sha256};

use super::{
    layout::{Layout, Zone},
    tree::Tree,
};
use crate::os::{self, Pinned};

/// Within a repository's `.git`.
pub const STORE: &str = "lfs/objects";

/// The plain files of a store, by their paths in it. No link is followed.
fn objects(store: &Path) -> Vec<PathBuf> {
    let below = |dirs: Vec<PathBuf>, are_files: bool| {
        let list = |dir: PathBuf| {
            let entries = Pinned::open(&store.join(&dir)).and_then(|it| it.path().read_dir());
            let entries = entries.into_iter().flatten().flatten();
            let wanted = entries
                .filter(move |it| it.file_type().is_ok_and(|kind| kind.is_file() == are_files));
            wanted.map(move |entry| dir.join(entry.file_name()))
        };
        dirs.into_iter().flat_map(list).collect()
    };
    below(below(below(vec![PathBuf::new()], false), false), true)
}

pub fn lend(layout: &mut Layout, tree: &Tree, common: &Path) -> io::Result<()> {
    let (store, shown) = (common.join(STORE), common.join("lfs/yours"));
    let all = objects(&store);
    if !all.is_empty() {
        layout.mount(&shown, &store, Zone::Shown);
    }
    all.iter().try_for_each(|object| tree.link(&store.join(object), &shown.join(object)))
}

/// `own` is where the task's store really is.
pub fn take_new(own: &Path, common: &Path) {
    for object in objects(own) {
        // One that fails is of no use to anybody.
        let _ = take(own, &object, &common.join(STORE));
    }
}

fn take(own: &Path, object: &Path, store: &Path) -> io::Result<()> {
    if store.join(object).exists() {
        return Ok(());
    }
    fs::create_dir_all(store)?;
    let mut copy = tempfile::NamedTempFile::new_in(store)?;
    io::copy(&mut os::open_beneath(own, object)?, &mut copy)?;
    let (mut stored, mut hash, buffer) = (copy.reopen()?, Sha256::new(), &mut [0; 1 << 16]);
    while let length @ 1.. = io::Read::read(&mut stored, buffer)? {
        hash.update(&buffer[..length]);
    }
    let name: String = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    let place = store.join(&name[..2]).join(&name[2..4]);
    fs::create_dir_all(&place)?;
    Ok(copy.persist(place.join(name)).map(drop)?)
}
