//! Putting a worktree's work on its branch, and the worktree away.

use std::path::PathBuf;

use fs_err as fs;

use super::{
    Error,
    checkout::{self, Checkout},
    command::Git,
    create,
    notes::{Notes, Part, Trust},
};
use crate::{os, task::Worktree};

const LAST_MESSAGE: &str = "Keep the uncommitted work of a deleted task";

/// Commits all the work, that in submodules first. Returns the branch's last commit. After an
/// error, no work has been lost and the call can be repeated.
pub fn commit(worktree: &Worktree, message: &str, protect: &[String]) -> Result<String, Error> {
    let notes = Notes::of(&worktree.path)?;
    if let Some(file) = notes.unresolved(&worktree.path).first() {
        return Err(Error::Refused(format!("{file} still has a conflict; merge with `resolve`")));
    }
    let last = each_part(worktree, &notes, |checkout, inner| {
        let last = checkout.commit(message, &notes, protect, inner)?;
        checkout.move_on_to(&last).map(|()| last.commit)
    })?;
    last.ok_or_else(|| {
        Error::Refused("its worktree has not been made, so it has no work".to_owned())
    })
}

/// Calls `save` for each part that is there, with the commits of those within it. Returns the top's.
fn each_part(
    worktree: &Worktree,
    notes: &Notes,
    save: impl Fn(&Checkout, &[(PathBuf, Option<String>)]) -> Result<String, Error>,
) -> Result<Option<String>, Error> {
    let (parts, mut saved) = (notes.parts(worktree), Vec::new());
    if Checkout::find(&parts[0])?.is_none() {
        return Ok(None);
    }
    for part in parts.iter().rev() {
        let Some(checkout) = Checkout::find(part)? else { continue };
        refuse_foreign_work(&checkout, &parts)?;
        let commit = save(&checkout, &saved)?;
        saved.push((part.prefix.clone(), Some(commit)));
    }
    Ok(saved.pop().and_then(|(_, commit)| commit))
}

/// A submodule that the agent has cloned for itself goes with the worktree.
fn refuse_foreign_work(checkout: &Checkout, parts: &[Part]) -> Result<(), Error> {
    if !checkout.admin.join("modules").exists() || !checkout.is_whole() {
        return Ok(());
    }
    for (path, base) in create::gitlinks(checkout.part)? {
        let dir = checkout.part.worktree.path.join(path);
        if !dir.join(".git").exists() || parts.iter().any(|part| part.worktree.path == dir) {
            continue;
        }
        let git = Git::within(&dir).on_files(&dir).trusting(&Trust::default())?;
        if git.commit("HEAD")? != Some(base)
            || !git.run(&["status", "--porcelain", "--ignore-submodules=all"])?.is_empty()
        {
            return Err(Error::Refused(format!(
                "{} is a submodule that was cloned into the worktree, and has work that no branch \
                 of yours can hold; push or copy that, then empty the directory",
                dir.display()
            )));
        }
    }
    Ok(())
}

/// Puts all the work on the branch, then removes the worktree. The branch goes too if it holds
/// nothing new. After an error, no work has been lost and the call can be repeated.
pub fn remove(worktree: &Worktree) -> Result<(), Error> {
    create::discard(&worktree.for_trial(&worktree.base))?;
    let (notes, saved) = (Notes::of(&worktree.path)?, worktree.path.with_extension("saved"));
    let parts = notes.parts(worktree);
    if let Some(top) = Checkout::find(&parts[0])? {
        top.ensure_unlocked()?;
        each_part(worktree, &notes, |checkout, inner| {
            let last = checkout.commit(LAST_MESSAGE, &notes, &[], inner)?;
            checkout.leave_on_branch(&last.commit).map(|()| last.commit)
        })?;
        // First, so that a half-removed directory is never taken for the agent's deletions.
        top.unregister()?;
        for inner in parts[1..].iter().filter_map(|part| Checkout::find(part).transpose()) {
            inner?.unregister()?;
        }
        // Nor for work that has lost its repository. On a full disk it is removed where it is.
        let _ = fs::rename(&worktree.path, &saved);
    } else if checkout::original_of(worktree).is_none() {
        checkout::ensure_vacant(worktree)?;
    }
    let remains = [saved, worktree.path.clone(), Notes::file(&worktree.path)];
    Ok(remains.iter().try_for_each(|path| os::remove_tree(path))?)
}
