//! One worktree as its repository knows it.
//!
//! The agent may have deleted or replaced the `.git` file, so git is always told which
//! repository and which files are meant.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use fs_err::{self as fs, File};

use super::{
    Error,
    command::Git,
    copy::copy_tree,
    notes::{Notes, Part},
    snapshot::Snapshot,
};
use crate::{os, task::Worktree};

/// The reason on git's own lock, from the first moment of a worktree until its files are there.
const BEING_MADE: &str = "subagentd is making it";

/// Where a repository keeps what belongs to one of its further worktrees.
#[derive(Debug)]
pub struct Linked {
    /// The repository's `.git`.
    pub common: PathBuf,
    /// The worktree's directory under `worktrees/` in that.
    pub admin: PathBuf,
}

impl Linked {
    /// Follows the `.git` file in `dir`, if what it names points back. It runs no git.
    pub fn find(dir: &Path) -> Option<Self> {
        Self::claim(dir.join(read_path(&dir.join(".git"), "gitdir: ")?), dir)
    }

    /// Those of a task's submodules. What is in the worktree has no say in it.
    pub fn of_submodules(worktree: &Worktree) -> io::Result<Vec<Self>> {
        let submodules = Notes::of(&worktree.path)?.submodules;
        Ok(submodules
            .iter()
            .filter_map(|it| Self::in_registry(&it.common, &worktree.path.join(&it.path)))
            .collect())
    }

    fn in_registry(common: &Path, dir: &Path) -> Option<Self> {
        registered(common).find_map(|admin| Self::claim(admin, dir))
    }

    fn claim(admin: PathBuf, dir: &Path) -> Option<Self> {
        let admin = fs::canonicalize(admin).ok()?;
        let dot_git = admin.join(read_path(&admin.join("gitdir"), "")?);
        let common = admin.parent()?.parent()?.to_owned();
        // An agent can write both ends of the link, and so name any directory above its own.
        let is_repository = admin.parent()?.ends_with("worktrees") && common.join("HEAD").is_file();
        (is_repository && is_same(dot_git.parent()?, dir)).then_some(Self { common, admin })
    }
}

pub struct Checkout<'a> {
    pub part: &'a Part,
    pub common: PathBuf,
    pub admin: PathBuf,
}

impl<'a> Checkout<'a> {
    /// `None` if it has not been made, or its repository is gone.
    pub fn find(part: &'a Part) -> Result<Option<Self>, Error> {
        let (worktree, checkout) =
            (&part.worktree, |Linked { common, admin }| Self { part, common, admin });
        // This works also when the checkout that it was made from has been removed since.
        if let Some(found) = part.is_top().then(|| Linked::find(&worktree.path)).flatten() {
            return Ok(Some(checkout(found)));
        }
        let is_led_away =
            worktree.path.ancestors().take(part.prefix.iter().count()).any(Path::is_symlink);
        if is_led_away || !worktree.repository.join(".git").exists() {
            return Ok(None);
        }
        Ok(Linked::in_registry(&common_dir(&worktree.repository)?, &worktree.path).map(checkout))
    }

    /// It does not count as made until [`Self::mark_whole`].
    pub fn add(part: &'a Part) -> Result<Self, Error> {
        ensure_vacant(&part.worktree)?;
        let Worktree { path, branch, base, repository, .. } = &part.worktree;
        let (git, is_detached) = (Git::within(repository), branch.is_empty() || !part.is_top());
        let lock = lock(&common_dir(repository)?)?;
        // An earlier attempt may have made the branch, or an earlier worktree have left work on it.
        let reference = format!("refs/heads/{branch}");
        if !is_detached && git.commit(&reference)?.is_none() {
            git.run(&["update-ref", "--no-deref", &reference, base, ""])?;
        }
        let (how, start) = if is_detached { ("--detach", base) } else { ("--no-detach", branch) };
        let add = ["worktree", "add", how, "--no-checkout", "--lock", "--reason", BEING_MADE, "--"];
        git.run(&[&add.map(OsStr::new)[..], &[path.as_os_str(), start.as_ref()]].concat())?;
        drop(lock);

        let checkout = Self::find(part)?.ok_or_else(|| orphaned(&part.worktree))?;
        // The agent's own git looks for the key there.
        if checkout.common.join("git-crypt").is_dir() {
            copy_tree(&checkout.common.join("git-crypt"), &checkout.admin.join("git-crypt"))?;
        }
        checkout.on_files()?.run(&["read-tree", "--reset", "-u", "HEAD"])?;
        Ok(checkout)
    }

    pub fn mark_whole(&self) -> Result<(), Error> {
        Ok(fs::remove_file(self.admin.join("locked"))?)
    }

    fn lock_reason(&self) -> Option<String> {
        os::open_plain(&self.admin.join("locked")).and_then(io::read_to_string).ok()
    }

    pub fn is_whole(&self) -> bool {
        self.lock_reason().is_none_or(|reason| reason.trim() != BEING_MADE)
            && self.part.worktree.path.symlink_metadata().is_ok_and(|m| m.is_dir())
    }

    pub fn ensure_unlocked(&self) -> Result<(), Error> {
        match self.lock_reason().filter(|reason| reason.trim() != BEING_MADE) {
            Some(_) => Err(Error::Refused(format!(
                "it is locked; run `git worktree unlock {}` in the repository",
                self.part.worktree.path.display()
            ))),
            None => Ok(()),
        }
    }

    /// Makes the repository forget it. Unlike `git worktree prune`, it leaves the others alone.
    pub fn unregister(self) -> Result<(), Error> {
        let _lock = lock(&self.common)?;
        let link = self.admin.join("gitdir");
        fs::remove_file(&link)?;
        Ok(os::remove_tree(&self.admin)?)
    }

    pub fn git(&self) -> Git {
        Git::within(&self.admin).with("GIT_DIR", &self.admin)
    }

    pub fn on_files(&self) -> Result<Git, Error> {
        self.git().on_files(&self.part.worktree.path).trusting(&self.part.trust)
    }

    pub fn blank_snapshot(&self) -> Result<Snapshot, Error> {
        Snapshot::blank(self.on_files()?, &self.part.worktree.path, &self.part.beside)
    }
}

/// The worktree that this one was copied from along with its home, if that is still there.
pub fn original_of(worktree: &Worktree) -> Option<PathBuf> {
    let admin = worktree.path.join(read_path(&worktree.path.join(".git"), "gitdir: ")?);
    let original = admin.join(read_path(&admin.join("gitdir"), "")?).parent()?.to_owned();
    // Both end in the task's id and `workspace`.
    let same_task = original.iter().rev().take(2).eq(worktree.path.iter().rev().take(2));
    (same_task && original.is_dir() && !os::is_same_file(&original, &worktree.path))
        .then_some(original)
}

/// Fails if there are files where the worktree belongs, although the repository knows of none.
pub fn ensure_vacant(worktree: &Worktree) -> Result<(), Error> {
    let mut entries = fs::read_dir(&worktree.path).into_iter().flatten();
    let error = || original_of(worktree).map_or_else(|| orphaned(worktree), Error::Copied);
    entries.next().map_or(Ok(()), |_| Err(error()))
}

fn orphaned(worktree: &Worktree) -> Error {
    Error::Orphaned { repository: worktree.repository.clone(), path: worktree.path.clone() }
}

pub fn common_dir(checkout: &Path) -> Result<PathBuf, Error> {
    Git::within(checkout).path(&["rev-parse", "--git-common-dir"])
}

pub fn registered(common: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Git fails when it comes across a worktree that another git is halfway through registering.
pub fn lock(common: &Path) -> Result<File, Error> {
    let dir = File::open(common)?;
    // Some network file systems lock no directories. The race is rare, so go on without.
    // Polling shows that we live, where sleeping on the lock would pass for a stall.
    while matches!(dir.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
        thread::sleep(Duration::from_millis(5));
    }
    Ok(dir)
}

/// The path in one of git's one-line files.
pub fn read_path(file: &Path, prefix: &str) -> Option<PathBuf> {
    let content = file.is_file().then(|| fs::read(file))?.ok()?;
    let line = content.strip_prefix(prefix.as_bytes())?;
    Some(OsStr::from_bytes(line.strip_suffix(b"\n").unwrap_or(line)).into())
}

/// Whether two paths name the same directory entry, which need not exist.
fn is_same(a: &Path, b: &Path) -> bool {
    let parent = |path: &Path| fs::canonicalize(path.parent()?).ok();
    a.file_name() == b.file_name() && parent(a).is_some_and(|dir| Some(dir) == parent(b))
}
