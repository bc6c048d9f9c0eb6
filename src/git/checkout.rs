//! One worktree as its repository knows it, and snapshots of its files.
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
use tempfile::TempDir;

use super::{
    Error,
    command::{Git, records},
};
use crate::{os, task::Worktree};

/// The reason on git's own lock, from the first moment of a worktree until its files are there.
const BEING_MADE: &str = "subagentd is making it";
const MESSAGE: &str = "Keep the uncommitted work of a deleted task";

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
    worktree: &'a Worktree,
    common: PathBuf,
    admin: PathBuf,
}

impl<'a> Checkout<'a> {
    /// `None` if it has not been made, or its repository is gone.
    pub fn find(worktree: &'a Worktree) -> Result<Option<Self>, Error> {
        let checkout = |Linked { common, admin }| Self { worktree, common, admin };
        // This works also when the checkout that it was made from has been removed since.
        if let Some(found) = Linked::find(&worktree.path) {
            return Ok(Some(checkout(found)));
        }
        if !worktree.repository.join(".git").exists() {
            return Ok(None);
        }
        let claim = |admin| Linked::claim(admin, &worktree.path).map(checkout);
        Ok(registered(&common_dir(worktree)?).find_map(claim))
    }

    pub fn add(worktree: &'a Worktree) -> Result<(), Error> {
        ensure_vacant(worktree)?;
        let Worktree { path, branch, base, repository, .. } = worktree;
        let git = Git::within(repository);
        let lock = lock(&common_dir(worktree)?)?;
        // An earlier attempt may have made the branch, or an earlier worktree have left work on it.
        let reference = format!("refs/heads/{branch}");
        if git.commit(&reference)?.is_none() {
            git.run(&["update-ref", "--no-deref", &reference, base, ""])?;
        }
        let add = ["worktree", "add", "--no-checkout", "--lock", "--reason", BEING_MADE, "--"];
        git.run(&[&add.map(OsStr::new)[..], &[path.as_os_str(), branch.as_ref()]].concat())?;
        drop(lock);

        let checkout = Self::find(worktree)?.ok_or_else(|| orphaned(worktree))?;
        checkout.on_files()?.run(&["read-tree", "--reset", "-u", "HEAD"])?;
        let locked = checkout.admin.join("locked");
        Ok(fs::remove_file(&locked)?)
    }

    pub fn is_whole(&self) -> bool {
        let reason = fs::read_to_string(self.admin.join("locked")).unwrap_or_default();
        reason.trim() != BEING_MADE
            && self.worktree.path.symlink_metadata().is_ok_and(|m| m.is_dir())
    }

    /// Makes the repository forget it. Unlike `git worktree prune`, it leaves the others alone.
    pub fn unregister(self) -> Result<(), Error> {
        let _lock = lock(&self.common)?;
        let link = self.admin.join("gitdir");
        fs::remove_file(&link)?;
        Ok(os::remove_tree(&self.admin)?)
    }

    fn git(&self) -> Git {
        Git::within(&self.admin).with("GIT_DIR", &self.admin)
    }

    fn on_files(&self) -> Result<Git, Error> {
        self.git().on_files(&self.worktree.path).without_filters()
    }

    /// A snapshot to look at, which adds nothing to the repository. A changed file over `largest`
    /// bytes is not read, and a short binary one stands in for it.
    pub fn preview(&self, largest: u64) -> Result<Snapshot, Error> {
        let mut snapshot = self.blank_snapshot()?;
        let objects = snapshot.scratch.path().join("objects");
        let borrowed = self.common.join("objects");
        fs::create_dir_all(objects.join("info")).and_then(|()| {
            fs::write(objects.join("info/alternates"), borrowed.as_os_str().as_bytes())
        })?;
        snapshot.git = snapshot.git.clone().with("GIT_OBJECT_DIRECTORY", objects);
        // A running agent can take a file away while git reads it.
        self.fill(&snapshot, largest).or_else(|_| self.fill(&snapshot, largest))?;
        Ok(snapshot)
    }

    fn blank_snapshot(&self) -> Result<Snapshot, Error> {
        let beside = self.worktree.path.with_file_name("");
        let scratch = TempDir::with_prefix_in(scratch_prefix(std::process::id()), beside)?;
        let git = self.on_files()?.with("GIT_INDEX_FILE", scratch.path().join("index"));
        Ok(Snapshot { git, scratch })
    }

    /// Like `git add --all`, which would run `git status` in submodules, under their settings.
    fn fill(&self, Snapshot { git, scratch }: &Snapshot, largest: u64) -> Result<(), Error> {
        // The agent's index spares us reading the files that have not changed.
        if copy_with_time(&self.admin.join("index"), &scratch.path().join("index")).is_err() {
            git.run(&["read-tree", &self.worktree.base])?;
        }
        git.run_on(&["update-index", "--force-remove"], &self.stray_gitlinks(git)?)?;
        let changed =
            git.run(&["diff-files", "--name-status", "-z", "--ignore-submodules=dirty"])?;
        let (mut deleted, mut present) = (Vec::new(), Vec::new());
        for [status, path] in records(&changed).collect::<Vec<_>>().as_chunks().0 {
            if *status == b"D" { &mut deleted } else { &mut present }.push(path.to_vec());
        }
        git.run_on(&["update-index", "--force-remove"], &deleted)?;

        // Git lists a repository within the worktree as `name/`. Its files are work like any other.
        let mut repositories = vec![Vec::new()];
        while let Some(prefix) = repositories.pop() {
            let mut git = git.clone();
            if !prefix.is_empty() {
                let dir = self.worktree.path.join(OsStr::from_bytes(&prefix));
                git = git.on_files(&dir).with("GIT_INDEX_FILE", scratch.path().join("none"));
            }
            for name in records(&git.run(&["ls-files", "--others", "--exclude-standard", "-z"])?) {
                let list = if name.ends_with(b"/") { &mut repositories } else { &mut present };
                list.push([&prefix, name].concat());
            }
        }
        let is_large = |name: &Vec<u8>| {
            let file = self.worktree.path.join(OsStr::from_bytes(name)).symlink_metadata();
            file.is_ok_and(|file| file.len() > largest)
        };
        let (large, present): (Vec<_>, Vec<_>) = present.into_iter().partition(is_large);
        git.run_on(&["update-index", "--add", "--remove", "--replace"], &present)?;
        stage_stand_ins(git, scratch.path(), &large)
    }

    /// Repositories that `git add` has staged as a bare commit id, which nobody could fetch.
    fn stray_gitlinks(&self, git: &Git) -> Result<Vec<Vec<u8>>, Error> {
        let mut links = gitlinks(&git.run(&["ls-files", "--stage", "-z"])?);
        if links.is_empty() {
            return Ok(links);
        }
        let mut known = gitlinks(&git.run(&["ls-tree", "-r", "-z", &self.worktree.base])?);
        if self.worktree.path.join(".gitmodules").is_file() {
            let paths = ["config", "-zf", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"];
            // A file that git cannot read declares nothing.
            let declared = git.run(&paths).unwrap_or_default();
            known.extend(records(&declared).filter_map(|entry| after(b'\n', entry)));
        }
        links.retain(|link| !known.contains(link));
        Ok(links)
    }

    /// Leaves the branch holding its own commits, those of `HEAD`, and the uncommitted work; or
    /// deletes it if none of that is new.
    pub fn save(&self) -> Result<(), Error> {
        let (git, base) = (self.git(), &self.worktree.base);
        let mut reference = format!("refs/heads/{}", self.worktree.branch);
        let tip = git.commit(&reference)?.unwrap_or_else(|| base.clone());
        let head = git.commit("HEAD")?.unwrap_or_else(|| tip.clone());
        let committed = git.text(&["rev-parse", &format!("{head}^{{tree}}")])?;
        let mut tree = committed.clone();
        if self.is_whole() {
            let snapshot = self.blank_snapshot()?;
            self.fill(&snapshot, u64::MAX)?;
            tree = snapshot.git.text(&["write-tree"])?;
        }
        let parents = match (git.reaches(&head, &tip)?, git.reaches(&tip, &head)?) {
            (true, _) => vec![head.as_str()],
            (false, true) => vec![tip.as_str()],
            (false, false) => vec![tip.as_str(), head.as_str()],
        };
        let last = match parents[..] {
            [only] if tree == committed => only.to_owned(),
            _ => commit(git.clone(), &tree, &parents)?,
        };
        // Moving a branch that the user has checked out would change what their index means.
        if self.is_checked_out_elsewhere(&reference) {
            if last == tip {
                return Ok(());
            }
            reference.push_str("-kept");
        }
        let update: &[&str] =
            if git.reaches(base, &last)? { &["-d", &reference] } else { &[&reference, &last] };
        let _lock = lock(&self.common)?;
        // Git would append to these wherever the agent has made them lead.
        let log = self.common.join("logs").join(&reference);
        os::remove_tree(&self.admin.join("logs"))?;
        log.is_symlink().then(|| fs::remove_file(log)).transpose()?;
        git.run(&[&["update-ref", "--no-deref"], update].concat()).map(drop)
    }

    fn is_checked_out_elsewhere(&self, reference: &str) -> bool {
        let others = registered(&self.common).filter(|admin| *admin != self.admin);
        others.chain([self.common.clone()]).any(|dir| {
            let git = Git::within(&dir).with("GIT_DIR", &dir);
            let head = || git.text(&["symbolic-ref", "HEAD"]).ok().map(PathBuf::from);
            // Only a repository that keeps its references in a table needs git to tell.
            let named = read_path(&dir.join("HEAD"), "ref: ");
            let named = if dir.join("reftable").exists() { head() } else { named };
            named.is_some_and(|named| named == Path::new(reference))
        })
    }
}

/// The worktree's files, staged in an index of our own.
pub struct Snapshot {
    pub git: Git,
    scratch: TempDir,
}

fn stage_stand_ins(git: &Git, scratch: &Path, names: &[Vec<u8>]) -> Result<(), Error> {
    let stand_in = scratch.join("large");
    for name in names {
        fs::write(&stand_in, [b"\0", &name[..]].concat())?;
        let hash = ["hash-object", "-w", "--no-filters", "--"].map(OsStr::new);
        let blob = git.run(&[&hash[..], &[stand_in.as_os_str()]].concat())?;
        let stage = ["update-index", "--add", "--replace", "--cacheinfo"].map(OsStr::new);
        let entry = [b"100644,", blob.trim_ascii(), b",", name].concat();
        git.run(&[&stage[..], &[OsStr::from_bytes(&entry)]].concat())?;
    }
    Ok(())
}

fn scratch_prefix(pid: u32) -> String {
    format!(".git-{pid}-")
}

/// Removes the snapshots that the process `pid` left when it was killed.
pub fn remove_scratch(worktree: &Worktree, pid: u32) {
    for found in fs::read_dir(worktree.path.with_file_name("")).into_iter().flatten().flatten() {
        if found.file_name().as_bytes().starts_with(scratch_prefix(pid).as_bytes()) {
            let _ = os::remove_tree(&found.path());
        }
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

/// The paths of the gitlinks in a listing of an index or a tree.
fn gitlinks(listing: &[u8]) -> Vec<Vec<u8>> {
    let links = records(listing).filter(|entry| entry.starts_with(b"160000 "));
    links.filter_map(|entry| after(b'\t', entry)).collect()
}

fn after(separator: u8, record: &[u8]) -> Option<Vec<u8>> {
    record.splitn(2, |byte| *byte == separator).nth(1).map(<[u8]>::to_vec)
}

fn orphaned(worktree: &Worktree) -> Error {
    Error::Orphaned { repository: worktree.repository.clone(), path: worktree.path.clone() }
}

/// In the user's name if git knows it, and otherwise in ours.
fn commit(mut git: Git, tree: &str, parents: &[&str]) -> Result<String, Error> {
    let knows = |who| git.run(&["var", who]).is_ok();
    if !(knows("GIT_AUTHOR_IDENT") && knows("GIT_COMMITTER_IDENT")) {
        git = (git.with("GIT_AUTHOR_NAME", "subagentd").with("GIT_COMMITTER_NAME", "subagentd"))
            .with("GIT_AUTHOR_EMAIL", "subagentd@localhost")
            .with("GIT_COMMITTER_EMAIL", "subagentd@localhost");
    }
    let mut args = vec!["commit-tree", "--no-gpg-sign", "-m", MESSAGE, tree];
    args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
    git.text(&args)
}

fn common_dir(worktree: &Worktree) -> Result<PathBuf, Error> {
    Git::within(&worktree.repository).path(&["rev-parse", "--git-common-dir"])
}

fn registered(common: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Git fails when it comes across a worktree that another git is halfway through registering.
fn lock(common: &Path) -> Result<File, Error> {
    let dir = File::open(common)?;
    // Some network file systems lock no directories. The race is rare, so go on without.
    // Polling shows that we live, where sleeping on the lock would pass for a stall.
    while matches!(dir.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
        thread::sleep(Duration::from_millis(5));
    }
    Ok(dir)
}

/// The path in one of git's one-line files.
fn read_path(file: &Path, prefix: &str) -> Option<PathBuf> {
    let content = file.is_file().then(|| fs::read(file))?.ok()?;
    let line = content.strip_prefix(prefix.as_bytes())?;
    Some(OsStr::from_bytes(line.strip_suffix(b"\n").unwrap_or(line)).into())
}

/// Whether two paths name the same directory entry, which need not exist.
fn is_same(a: &Path, b: &Path) -> bool {
    let parent = |path: &Path| fs::canonicalize(path.parent()?).ok();
    a.file_name() == b.file_name() && parent(a).is_some_and(|dir| Some(dir) == parent(b))
}

/// Git trusts an entry of an index only if the file is older than the index itself.
fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    let (mut from, mut to) = (File::open(from)?, File::create(to)?);
    io::copy(&mut from, &mut to)?;
    to.set_modified(from.metadata()?.modified()?)
}
