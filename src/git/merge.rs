//! Building the merge of a task's work, away from any checkout. [`landing`](super::landing) then
//! moves the branch.

use serde::{Deserialize, Serialize};

use super::{
    Error, Subject,
    checkout::Checkout,
    command::{Git, records},
    landing::Landing,
    notes::{Merging, Notes},
    save,
};
use crate::task::{Merged, Worktree, is_covered};

/// So many fit in a reply.
pub const MOST_FILES: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Merge {
    pub worktree: Worktree,
    pub into: Option<String>,
    pub message: String,
    pub squash: bool,
    pub protect: Vec<String>,
    pub earlier: Option<Merged>,
    /// A conflict is to be left in the worktree's files, for the agent.
    pub leave_conflicts: bool,
    /// A check is to follow, which is not worth running if the merge could not land.
    pub look_ahead: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Built {
    /// The branch has the work already.
    Done(Merged),
    Ready {
        merged: Merged,
        landing: Landing,
        /// The result has just the files of the task's worktree.
        is_own: bool,
        moves_submodule: bool,
    },
    Conflict {
        into: String,
        files: Vec<String>,
    },
    Protected(Vec<String>),
    Dirty(Vec<String>),
}

fn some_of(mut files: Vec<String>) -> Vec<String> {
    files.truncate(MOST_FILES);
    files
}

fn names(listing: &[u8]) -> impl Iterator<Item = String> {
    records(listing).map(|name| String::from_utf8_lossy(name).into_owned())
}

impl Merge {
    pub fn build(&self) -> Result<Built, Error> {
        let Self { worktree, message, .. } = self;
        let mut notes = Notes::of(&worktree.path)?;
        let git = Git::within(&worktree.repository).trusting(&notes.trust)?;
        let (into, target) = self.target(&git)?;
        let unresolved = notes.unresolved(&worktree.path);
        if !unresolved.is_empty() {
            return Ok(Built::Conflict { into, files: some_of(unresolved) });
        }
        let work = save::commit(worktree, message, &self.protect)?;
        let merged = |commit: &str| Merged {
            commit: commit.to_owned(),
            into: into.clone(),
            work: work.clone(),
        };
        let same = self.earlier.as_ref().filter(|it| it.work == work && it.into == into);
        if let Some(same) = same.filter(|it| git.reaches(&target, &it.commit).unwrap_or(false)) {
            return Ok(Built::Done(same.clone()));
        } else if git.reaches(&target, &work)? {
            return match work == worktree.base {
                true => Err(Error::Refused("the task has changed nothing".to_owned())),
                false => Ok(Built::Done(merged(&target))),
            };
        }

        let tree_of = |commit: &str| git.text(&["rev-parse", &format!("{commit}^{{tree}}")]);
        let (is_ahead, own_tree) = (git.reaches(&work, &target)?, tree_of(&work)?);
        let (tree, conflicts) = if is_ahead {
            (own_tree.clone(), None)
        } else {
            merge_trees(&git, &work, &self.with_earlier_work(&git, &into, &target)?)?
        };
        if let Some(files) = conflicts {
            if self.leave_conflicts {
                notes.merging = Some(Merging { commit: target, conflicts: files.clone() });
                self.put_in_worktree(&notes, &work, &tree)?;
            }
            return Ok(Built::Conflict { into, files: some_of(files) });
        }
        let changed = git.run(&["diff-tree", "-r", "--name-only", "-z", &target, &tree])?;
        let changed: Vec<_> = names(&changed).collect();
        let protected = self.protected(&notes, &changed)?;
        if let Some(script) = changed.iter().find(|name| notes.trust.runs(name)) {
            let why = "one of your git filters runs it, and would do so during the merge";
            return Err(Error::Refused(format!(
                "the work changes {script}, and {why}; read that, and merge the branch {} yourself",
                worktree.branch
            )));
        }
        let moves_submodule =
            notes.submodules.iter().any(|it| changed.iter().any(|name| it.path == *name));
        let commit = match (self.squash, is_ahead) {
            _ if !protected.is_empty() => return Ok(Built::Protected(protected)),
            (true, _) if changed.is_empty() => return Ok(Built::Done(merged(&target))),
            (true, _) => git.commit_tree(&tree, &[&target], message)?,
            (false, true) => work.clone(),
            (false, false) => {
                let subject = format!("Merge: {}", message.lines().next().unwrap_or_default());
                git.commit_tree(&tree, &[&target, &work], &subject)?
            }
        };
        let landing = Landing::plan(&git, worktree, &into, [target, commit.clone()])?;
        let dirty = if self.look_ahead { landing.obstacles()? } else { Vec::new() };
        Ok(match dirty.is_empty() {
            true => Built::Ready {
                merged: merged(&commit),
                landing,
                is_own: tree == own_tree,
                moves_submodule,
            },
            false => Built::Dirty(dirty),
        })
    }

    fn target(&self, git: &Git) -> Result<(String, String), Error> {
        let named = self.into.clone().or(self.worktree.onto.clone());
        let into = named.map_or_else(|| git.branch_of("HEAD"), |name| Ok(Some(name)))?;
        let into = into.ok_or_else(|| {
            Error::Refused("your checkout is on no branch; name one with `into`".to_owned())
        })?;
        let into = git
            .branch_of(&format!("refs/heads/{into}"))?
            .filter(|it| *it == into && *it != self.worktree.branch)
            .ok_or_else(|| {
                Error::Refused(format!(
                    "{into:?} is no branch to merge into; name another with `into`"
                ))
            })?;
        let target = git.text(&["rev-parse", &format!("refs/heads/{into}")])?;
        Ok((into, target))
    }

    /// After a squash, git does not know that the branch has the earlier work. This commit is the
    /// branch's tip with that as a parent too.
    fn with_earlier_work(&self, git: &Git, into: &str, target: &str) -> Result<String, Error> {
        let has = |commit: &str| git.reaches(target, commit).unwrap_or(false);
        match self
            .earlier
            .as_ref()
            .filter(|it| it.into == into && has(&it.commit) && !has(&it.work))
        {
            Some(earlier) => git.commit_tree(
                &format!("{target}^{{tree}}"),
                &[target, &earlier.work],
                "Earlier work",
            ),
            None => Ok(target.to_owned()),
        }
    }

    /// Of the `changed` files, and of those in submodules.
    fn protected(&self, notes: &Notes, changed: &[String]) -> Result<Vec<String>, Error> {
        let mut found: Vec<_> = changed
            .iter()
            .filter(|name| is_covered(&self.protect, name.as_ref()))
            .cloned()
            .collect();
        if found.is_empty() && !self.protect.is_empty() && !notes.submodules.is_empty() {
            found = Subject::Worktree(self.worktree.clone()).count(&self.protect)?.protected;
        }
        Ok(some_of(found))
    }

    fn put_in_worktree(&self, notes: &Notes, work: &str, tree: &str) -> Result<(), Error> {
        let part = notes.parts(&self.worktree).swap_remove(0);
        let checkout = Checkout::find(&part)?.filter(Checkout::is_whole);
        let checkout = checkout.ok_or_else(|| Error::Refused("its worktree is gone".to_owned()))?;
        let snapshot = checkout.blank_snapshot()?;
        snapshot.begin_from(&checkout.admin.join("index"), work)?;
        snapshot.git.run(&["read-tree", "--reset", "-u", tree])?;
        checkout.take_index(&snapshot)?;
        // Last: with the parent and without its files, the next commit would undo the other side.
        Ok(notes.store(&self.worktree.path)?)
    }
}

/// The merged tree, and if it has conflicts, their files.
fn merge_trees(
    git: &Git,
    ours: &str,
    theirs: &str,
) -> Result<(String, Option<Vec<String>>), Error> {
    let merge = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs];
    let (is_clean, output) = git.try_to(&merge).map_err(|error| match error {
        Error::Failed { message, .. }
            if message.contains("usage:") || message.contains("unknown rev") =>
        {
            Error::Refused(
                "merging into a branch that has moved takes git 2.38; upgrade git".to_owned(),
            )
        }
        error => error,
    })?;
    let mut fields = names(&output);
    let tree =
        fields.next().ok_or_else(|| Error::Refused("git could not merge them".to_owned()))?;
    Ok((tree, (!is_clean).then(|| fields.collect())))
}
