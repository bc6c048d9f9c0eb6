//! Moving a branch to a merge, and with it the checkout that is on it: all or nothing.
//!
//! We hold git's own lock on the checkout's index, so the user's git waits as it would for another.
//! The files are changed under a copy of the index, whose renaming is the point of no return. An
//! intent is written first; whoever finds one [finishes or undoes](recover) that landing.

use std::{
    collections::HashSet,
    ffi::OsStr,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::{
    Error,
    checkout::{lock, read_path, registered},
    command::{Git, records},
    merge::MOST_FILES,
    notes::{self, Notes, Trust},
    snapshot::{Entry, GITLINK, copy_with_time, entries, unhide},
};
use crate::{os, task::Worktree};

/// The content of a lock that is ours.
const OUR_LOCK: &[u8] = b"subagentd is landing a merge\n";
/// An editor's `git status` holds the lock for a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Landing {
    repository: PathBuf,
    common: PathBuf,
    reference: String,
    old: String,
    new: String,
    /// The task's worktree, whose notes say which filters the checkout has.
    notes_of: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Landed {
    Yes,
    /// The branch has moved since the merge was built.
    TooLate,
    Dirty(Vec<String>),
}

/// A checkout that is on the branch.
#[derive(Debug, Serialize, Deserialize)]
struct Site {
    top: PathBuf,
    admin: PathBuf,
    trust: Trust,
}

impl Site {
    fn git(&self) -> Result<Git, Error> {
        Git::within(&self.top)
            .with("GIT_DIR", &self.admin)
            .on_files(&self.top)
            .trusting(&self.trust)
    }

    fn draft(&self) -> PathBuf {
        self.admin.join("index.subagentd")
    }

    fn try_lock(&self) -> io::Result<bool> {
        let mut mark = tempfile::NamedTempFile::new_in(&self.admin)?;
        mark.write_all(OUR_LOCK)?;
        self.unlock()?;
        match mark.persist_noclobber(self.admin.join("index.lock")) {
            Err(lost) if lost.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            locked => Ok(locked.map(|_| true)?),
        }
    }

    /// Only one of us lands in a repository at a time, so a lock of ours is this one's or a dead one's.
    fn unlock(&self) -> io::Result<()> {
        let lock = self.admin.join("index.lock");
        let is_ours = lock.metadata().is_ok_and(|it| it.len() == OUR_LOCK.len() as u64);
        if is_ours && fs::read(&lock)? == OUR_LOCK { fs::remove_file(lock) } else { Ok(()) }
    }
}

fn paths(listing: &[u8]) -> HashSet<PathBuf> {
    records(listing).map(|name| OsStr::from_bytes(name).into()).collect()
}

impl Landing {
    pub fn plan(
        git: &Git,
        worktree: &Worktree,
        into: &str,
        [old, new]: [String; 2],
    ) -> Result<Self, Error> {
        let common = git.path(&["rev-parse", "--git-common-dir"])?;
        let (repository, notes_of) = (worktree.repository.clone(), worktree.path.clone());
        Ok(Self { repository, common, reference: format!("refs/heads/{into}"), old, new, notes_of })
    }

    fn site(&self) -> Result<Option<Site>, Error> {
        // A checkout is on no branch during a rebase, and then moves the branch whatever it holds.
        let admins = registered(&self.common).chain([self.common.clone()]);
        let mut rebases = admins.flat_map(|dir| {
            ["rebase-merge", "rebase-apply"].map(|it| dir.join(it).join("head-name"))
        });
        if rebases.any(|file| read_path(&file, "").is_some_and(|it| it == self.reference)) {
            return Err(Error::Refused(
                "you are rebasing that branch; finish that first".to_owned(),
            ));
        }
        let listing = Git::within(&self.repository).run(&["worktree", "list", "--porcelain"])?;
        let (wanted, mut top) = (format!("branch {}", self.reference), None);
        let found = listing.split(|byte| *byte == b'\n').any(|line| {
            top = line
                .strip_prefix(b"worktree ")
                .map(|it| PathBuf::from(OsStr::from_bytes(it)))
                .or(top.take());
            line == wanted.as_bytes()
        });
        let Some(mut top) = top.filter(|top| found && top.exists()) else { return Ok(None) };
        // For a submodule, git lists its directory in the outer repository's `.git`.
        if os::is_same_file(&top, &self.common) {
            top.clone_from(&self.repository);
        } else if notes::is_workspace(&top) && top != self.repository {
            return Err(Error::Refused(
                "that branch is another task's; merge that task first".to_owned(),
            ));
        }
        let admin = Git::within(&top).path(&["rev-parse", "--absolute-git-dir"])?;
        let has_notes = Notes::file(&self.notes_of).exists();
        let trust = if has_notes { Notes::of(&self.notes_of)?.trust } else { Trust::of(&top)? };
        Ok(Some(Site { top, admin, trust }))
    }

    fn changes(&self, git: &Git) -> Result<Vec<Entry>, Error> {
        let raw = git.run(&["diff-tree", "-r", "--raw", "-z", &self.old, &self.new])?;
        Ok(entries(&mut records(&raw).peekable()))
    }

    /// The user's files that it would overwrite.
    pub fn obstacles(&self) -> Result<Vec<String>, Error> {
        let Some(site) = self.site()? else { return Ok(Vec::new()) };
        let scratch = tempfile::tempdir_in(self.notes_of.with_file_name(""))?;
        self.obstacles_in(&site, &scratch.path().join("index")).map(|(_, found)| found)
    }

    /// Also returns a git that uses `draft`, which is made a fresh copy of the index.
    fn obstacles_in(&self, site: &Site, draft: &Path) -> Result<(Git, Vec<String>), Error> {
        copy_with_time(&site.admin.join("index"), draft)?;
        let git = site.git()?.with("GIT_INDEX_FILE", draft);
        if ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"]
            .iter()
            .any(|it| site.admin.join(it).exists())
        {
            return Err(Error::Refused(
                "your checkout is in the middle of a merge; finish that first".to_owned(),
            ));
        }
        let changes = self.changes(&git)?;
        let changing: HashSet<_> = changes.iter().map(|change| &*change.path).collect();
        unhide(&git, |path| {
            changing.contains(path) && site.top.join(path).symlink_metadata().is_ok()
        })?;
        let compare = || {
            git.run(&[
                "diff-index",
                "--name-only",
                "-z",
                "--ignore-submodules=all",
                &self.old,
                "--",
            ])
            .map(|it| paths(&it))
        };
        let mut unsaved = compare()?;
        // A file that was only touched looks changed until it is read.
        if changes.iter().any(|change| unsaved.contains(&change.path)) {
            git.try_to(&["update-index", "-q", "--ignore-submodules", "--refresh"])?;
            unsaved = compare()?;
        }
        let leaving: HashSet<_> =
            changes.iter().filter(|it| it.status == 'D').map(|it| &*it.path).collect();
        let mut found = Vec::new();
        for Entry { path, status, modes, .. } in &changes {
            let kind =
                |path: &Path| site.top.join(path).symlink_metadata().ok().map(|it| it.is_dir());
            let in_the_way = path
                .ancestors()
                .skip(1)
                .find(|dir| kind(dir) == Some(false) && !leaving.contains(dir));
            // Git itself would overwrite ignored files.
            let is_taken = match kind(path) {
                Some(false) => {
                    *status == 'A' && path.ancestors().skip(1).all(|dir| kind(dir) != Some(false))
                }
                Some(true) if modes[1] == GITLINK || *status == 'D' => false,
                Some(true) if modes[0] == GITLINK => true,
                Some(true) => {
                    let within = [OsStr::new(":(literal)"), path.as_os_str()].join(OsStr::new(""));
                    !git.run(&[OsStr::new("ls-files"), OsStr::new("--others"), &within])?.is_empty()
                }
                None => false,
            };
            found.extend(in_the_way.or((is_taken || unsaved.contains(path)).then_some(path)));
        }
        found.dedup();
        let found = found.into_iter().take(MOST_FILES).map(|path| path.display().to_string());
        Ok((git, found.collect()))
    }

    pub fn land(&self, intent: &Path) -> Result<Landed, Error> {
        let _only = lock(&self.common)?;
        recover_locked(intent)?;
        let Some(site) = self.site()? else { return self.move_branch() };
        let deadline = Instant::now() + LOCK_PATIENCE;
        while !site.try_lock()? {
            if Instant::now() > deadline {
                return Err(Error::Refused(
                    "another git is at work in your checkout, or has left its index.lock"
                        .to_owned(),
                ));
            }
            thread::sleep(Duration::from_millis(20));
        }
        let landed = self.land_at(&site, intent);
        recover_locked(intent)
            .and(os::remove_tree(&site.draft()).and(site.unlock()).map_err(Into::into))
            .and(landed)
    }

    fn land_at(&self, site: &Site, intent: &Path) -> Result<Landed, Error> {
        let (git, dirty) = self.obstacles_in(site, &site.draft())?;
        let is_on_it = git.text(&["symbolic-ref", "HEAD"]).is_ok_and(|head| head == self.reference);
        if !is_on_it || git.commit(&self.reference)?.as_ref() != Some(&self.old) {
            return Ok(Landed::TooLate);
        } else if !dirty.is_empty() {
            return Ok(Landed::Dirty(dirty));
        }
        fs::create_dir_all(intent.with_file_name(""))?;
        notes::put(intent, &(self, site))?;
        git.run(&["read-tree", "-m", "-u", &self.old, &self.new])?;
        fs::rename(site.draft(), site.admin.join("index"))?;
        let moved = self.move_branch()?;
        if matches!(moved, Landed::TooLate) {
            // Something has moved it without the index. The files go back.
            copy_with_time(&site.admin.join("index"), &site.draft())?;
            git.run(&["read-tree", "-m", "-u", &self.new, &self.old])?;
            fs::rename(site.draft(), site.admin.join("index"))?;
        }
        fs::remove_file(intent)?;
        Ok(moved)
    }

    fn move_branch(&self) -> Result<Landed, Error> {
        let git = Git::within(&self.repository);
        match git.run(&[
            "update-ref",
            "-m",
            "subagentd: merge",
            &self.reference,
            &self.new,
            &self.old,
        ]) {
            Ok(_) => Ok(Landed::Yes),
            Err(_) if git.commit(&self.reference)?.as_ref() != Some(&self.old) => {
                Ok(Landed::TooLate)
            }
            Err(error) => Err(error),
        }
    }

    /// Puts back the files that were already changed, but none that the user has edited since.
    fn undo(&self, site: &Site) -> Result<(), Error> {
        let git = site.git()?.with("GIT_INDEX_FILE", site.draft());
        os::remove_tree(&site.draft().with_added_extension("lock"))?;
        git.run(&["read-tree", &self.new])?;
        git.try_to(&["update-index", "-q", "--ignore-submodules", "--refresh"])?;
        let unlike_new =
            paths(&git.run(&["diff-files", "--name-only", "-z", "--ignore-submodules=all"])?);
        let mut restore = Vec::new();
        for change in
            self.changes(&git)?.iter().filter(|it| !it.modes.contains(&GITLINK.to_owned()))
        {
            let at = site.top.join(&change.path);
            let is_whole = change.status != 'D' && !unlike_new.contains(&change.path);
            let is_begun = || {
                let Ok(written) = os::open_plain(&at).and_then(|mut file| {
                    let mut bytes = Vec::new();
                    io::Read::read_to_end(&mut file, &mut bytes).map(|_| bytes)
                }) else {
                    return false;
                };
                let has = |blob: &String| git.run(&["cat-file", "blob", blob]).unwrap_or_default();
                has(&change.blobs[1]).starts_with(&written)
                    && (change.status == 'A' || has(&change.blobs[0]) != written)
            };
            if is_whole || change.status != 'D' && is_begun() {
                fs::remove_file(&at)?;
                at.ancestors()
                    .skip(1)
                    .take_while(|dir| *dir != site.top && fs::remove_dir(dir).is_ok())
                    .for_each(drop);
            }
            restore.extend((change.status != 'A').then_some(change.path.clone()));
        }
        // With the user's own index, whose sparse files stay away.
        copy_with_time(&site.admin.join("index"), &site.draft())?;
        let missing = paths(&git.run(&["ls-files", "--deleted", "-z"])?);
        let restore = restore
            .iter()
            .filter(|it| missing.contains(*it))
            .map(|it| it.as_os_str().as_bytes().to_vec());
        git.run_on(&["checkout-index"], &restore.collect::<Vec<_>>()).map(drop)
    }
}

/// Finishes or undoes the landing that this intent tells of, if there is one.
pub fn recover(intent: &Path) -> Result<(), Error> {
    let Some((landing, _)) = read(intent)? else { return Ok(()) };
    let _only = lock(&landing.common)?;
    recover_locked(intent)
}

fn read(intent: &Path) -> io::Result<Option<(Landing, Site)>> {
    fs::read(intent).ok().map(|bytes| Ok(serde_json::from_slice(&bytes)?)).transpose()
}

fn recover_locked(intent: &Path) -> Result<(), Error> {
    let Some((landing, site)) = read(intent)? else { return Ok(()) };
    let tip = Git::within(&landing.repository).commit(&landing.reference)?;
    // If the user has removed our lock, they have taken over.
    let is_untouched = fs::read(site.admin.join("index.lock")).is_ok_and(|it| it == OUR_LOCK);
    if is_untouched {
        // Git was killed while it held these, and nobody has committed since.
        let locks = [
            landing.common.join(format!("{}.lock", landing.reference)),
            site.admin.join("HEAD.lock"),
        ];
        let is_ours = |lock: &&PathBuf| {
            fs::read(lock).is_ok_and(|it| landing.new.as_bytes().starts_with(it.trim_ascii()))
        };
        locks.iter().filter(is_ours).try_for_each(fs::remove_file)?;
    }
    match tip.filter(|tip| is_untouched && *tip == landing.old) {
        Some(_) if site.draft().exists() => landing.undo(&site)?,
        Some(_) => drop(landing.move_branch()?),
        None => {}
    }
    fs::remove_file(intent)?;
    Ok(os::remove_tree(&site.draft()).and(site.unlock())?)
}
