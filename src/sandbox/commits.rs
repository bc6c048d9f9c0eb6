//! Letting a task commit on its worktree's branch, and change nothing else of the repository.

use std::{
    io,
    path::{Path, PathBuf},
};

use fs_err as fs;

use super::{
    layout::{Layout, Zone},
    lfs,
    tree::Tree,
};
use crate::{
    git::Linked,
    os::{self, Pinned},
    store,
    task::{Mode, Spec},
};

/// Keeps git from pruning the directory of a branch while that is mounted.
const KEEP: &str = ".keep";
pub const PACKED_REFS: &str = "packed-refs";

#[derive(Debug)]
pub struct Commits {
    /// The repository's `.git`.
    pub common: PathBuf,
    /// What the task has in its place. Git needs a lock there to end a rebase or a cherry-pick.
    stand_in: Pinned,
    /// The worktree's own directory, and those of its branch's reference and log.
    writable: [PathBuf; 3],
    lfs_store: PathBuf,
}

/// It takes a branch with a directory of its own.
pub fn are_possible(spec: &Spec) -> bool {
    let has_own_dir = spec.worktree.as_ref().is_some_and(|it| it.branch.ends_with("/work"));
    has_own_dir && spec.mode != Mode::ReadOnly
}

impl Commits {
    /// For its worktree, and then for each submodule in that.
    pub fn open_all(layout: &mut Layout, tree: &Tree, spec: &Spec) -> io::Result<Vec<Self>> {
        let Some(worktree) = spec.worktree.as_ref().filter(|_| are_possible(spec)) else {
            return Ok(Vec::new());
        };
        let all = Linked::find(&worktree.path).into_iter().chain(Linked::of_submodules(worktree)?);
        all.map(|linked| Self::open(layout, tree, linked, &worktree.branch)).collect()
    }

    fn open(layout: &mut Layout, tree: &Tree, linked: Linked, branch: &str) -> io::Result<Self> {
        let Linked { common, admin } = linked;
        let branch = Path::new("refs/heads").join(branch).with_file_name("");
        let make = |dir: PathBuf| fs::create_dir_all(&dir).and_then(|()| dir.canonicalize());
        let writable =
            [admin, make(common.join(&branch))?, make(common.join("logs").join(&branch))?];
        let [admin, refs, _] = &writable;
        for file in [refs.join(KEEP), admin.join("config.worktree")] {
            if file.symlink_metadata().is_err() {
                store::private().write(true).create_new(true).open(file)?;
            }
        }

        let lfs_store = tree.real(&common).join(lfs::STORE);
        // The last run may have been killed.
        lfs::take_new(&lfs_store, &common);
        tree.vacate(&common)?;
        layout.mount(&common, &common, Zone::Private);
        for name in ["HEAD", "config", "hooks", "info", "refs", "reftable", "shallow"] {
            layout.show(&common.join(name));
        }
        let objects = make(common.join("objects"))?;
        layout.follow(&common.join("objects"));
        writable.iter().chain([&objects]).for_each(|dir| layout.mount(dir, dir, Zone::Writable));
        lfs::lend(layout, tree, &common)?;
        let history = [make(objects.join("pack"))?, make(objects.join("info"))?];
        // They say whose settings and hooks git is to use.
        let pointers = ["commondir", "gitdir", "config.worktree"].map(|name| admin.join(name));
        history.iter().chain(&pointers).for_each(|path| layout.mount(path, path, Zone::Shown));
        Ok(Self { stand_in: Pinned::open(&tree.make_dir(&common)?)?, common, writable, lfs_store })
    }

    /// The user's git may move any reference into that file, the task's own too.
    pub fn copy_packed_refs(&self) -> io::Result<()> {
        let Ok(mut real) = fs::File::open(self.common.join(PACKED_REFS)) else { return Ok(()) };
        let mut copy = tempfile::NamedTempFile::new_in(self.stand_in.path())?;
        io::copy(&mut real, &mut copy)?;
        Ok(copy.persist(self.stand_in.path().join(PACKED_REFS)).map(drop)?)
    }

    /// Git outside would write through them, as to `FETCH_HEAD`.
    pub fn remove_links(&self) {
        let logs = self.writable[0].join("logs");
        for dir in self.writable.iter().chain([&logs]).flat_map(|dir| Pinned::open(dir)) {
            super::programs::links_in(&dir.path(), usize::MAX)
                .for_each(|link| drop(fs::remove_file(link)));
        }
    }

    pub fn close(&self) {
        self.remove_links();
        lfs::take_new(&self.lfs_store, &self.common);
        let _ = os::remove_tree(&self.writable[1].join(KEEP));
    }
}
