//! One checkout's work as a commit: what goes in, and where the branch then stands.

use std::path::{Path, PathBuf};

use fs_err as fs;

use super::{
    Error,
    checkout::{Checkout, lock, read_path, registered},
    command::Git,
    notes::Notes,
    snapshot::{Entry, GITLINK, Snapshot, copy_with_time, index_line},
};
use crate::os;

const LINK: &str = "120000";

pub struct Saved {
    pub commit: String,
    /// Its files, if the worktree has any.
    snapshot: Option<Snapshot>,
}

impl Checkout<'_> {
    fn reference(&self) -> String {
        format!("refs/heads/{}", self.part.worktree.branch)
    }

    /// What the task's own changes are counted from: its base, or what it has merged in since.
    pub fn starting_point(&self, notes: &Notes) -> Result<String, Error> {
        let worktree = &self.part.worktree;
        let start = notes.merging.as_ref().map_or(&worktree.base, |merging| &merging.commit);
        let (git, Some(onto)) = (self.git(), &worktree.onto) else { return Ok(start.clone()) };
        // The other side of the agent's last merge, if that is of the branch that it is meant for.
        let merges = ["rev-list", "-1", "--merges", "--first-parent", "HEAD", &format!("^{start}")];
        let last = git.text(&merges).ok().filter(|merge| !merge.is_empty());
        let Some(other) =
            last.map(|merge| git.commit(&format!("{merge}^2"))).transpose()?.flatten()
        else {
            return Ok(start.clone());
        };
        let is_theirs = git.reaches(&other, start)?
            && git.reaches(&format!("refs/heads/{onto}"), &other).unwrap_or(false);
        Ok(if is_theirs { other } else { start.clone() })
    }

    /// Stages the work, and returns warnings. `inner` has submodules by their place in the whole,
    /// each with its commit, or with none if it is to stay as in `base`.
    pub fn fill(
        &self,
        snapshot: &Snapshot,
        base: &str,
        (largest, protect): (u64, &[String]),
        inner: &[(PathBuf, Option<String>)],
    ) -> Result<Vec<String>, Error> {
        snapshot.begin_from(&self.admin.join("index"), base)?;
        snapshot.doubt(base, protect)?;
        snapshot.add_all(base, largest)?;
        let (part, mut lines, mut warnings) = (self.part, Vec::new(), Vec::new());
        let is_inner = |it: &Entry| {
            it.modes == [GITLINK; 2] && inner.iter().any(|sub| sub.0 == part.prefix.join(&it.path))
        };
        for entry in snapshot.differences(base)? {
            let is_copied =
                entry.status == 'A' && part.copied.iter().any(|it| entry.path.starts_with(it));
            let is_borrowed = entry.modes[1] == LINK && self.leads_into_checkout(&entry.path);
            if is_borrowed && warnings.len() < 5 {
                let link = part.prefix.join(&entry.path);
                warnings.push(format!(
                    "{} is a link into your checkout, and is left out of the task's work",
                    link.display()
                ));
            }
            lines.extend((is_copied || is_borrowed || is_inner(&entry)).then(|| entry.as_before()));
        }
        for (path, commit) in inner {
            let own = path
                .strip_prefix(&part.prefix)
                .ok()
                .filter(|it| part.worktree.path.join(it).is_dir());
            let is_nested = inner.iter().any(|(other, _)| {
                other != path && path.starts_with(other) && other.starts_with(&part.prefix)
            });
            lines.extend(
                own.zip(commit.as_ref())
                    .filter(|_| !is_nested)
                    .map(|(own, it)| index_line(GITLINK, it, own)),
            );
        }
        snapshot.git.put_in_index(&lines).map(|()| warnings)
    }

    /// Applied to the user's checkout, such a link would replace the very thing that it leads to.
    fn leads_into_checkout(&self, link: &Path) -> bool {
        let worktree = &self.part.worktree;
        let at = worktree.path.join(link);
        let target = at.canonicalize().or_else(|_| at.read_link()).unwrap_or_default();
        let users = worktree
            .repository
            .ancestors()
            .nth(self.part.prefix.iter().count())
            .unwrap_or(&worktree.repository);
        let written = at.read_link().unwrap_or_default();
        written.starts_with(users)
            || target.starts_with(users) && !target.starts_with(&self.part.beside)
    }

    /// A commit that holds the branch's own commits, those of `HEAD`, and the uncommitted work.
    pub fn commit(
        &self,
        message: &str,
        notes: &Notes,
        protect: &[String],
        inner: &[(PathBuf, Option<String>)],
    ) -> Result<Saved, Error> {
        let (git, base, is_top) = (self.git(), &self.part.worktree.base, self.part.is_top());
        let tip = git.commit(&self.reference())?.unwrap_or_else(|| base.clone());
        let head = git.commit("HEAD")?.unwrap_or_else(|| tip.clone());
        let committed = git.text(&["rev-parse", &format!("{head}^{{tree}}")])?;
        let (mut tree, mut snapshot) = (committed.clone(), None);
        if self.is_whole() {
            let start = if is_top { self.starting_point(notes)? } else { base.clone() };
            let snapshot = snapshot.insert(self.blank_snapshot()?);
            self.fill(snapshot, &start, (u64::MAX, protect), inner)?;
            tree = snapshot.git.text(&["write-tree", "--missing-ok"])?;
        }
        let mut parents = match (git.reaches(&head, &tip)?, git.reaches(&tip, &head)?) {
            (true, _) => vec![head],
            (false, true) => vec![tip],
            (false, false) => vec![tip, head],
        };
        let ours = notes.merging.as_ref().filter(|_| is_top).map(|merging| merging.commit.clone());
        for merged in ours.into_iter().chain(git.commit("MERGE_HEAD")?) {
            parents.extend(
                (!git.reaches(&parents[0], &merged)? && !parents.contains(&merged))
                    .then_some(merged),
            );
        }
        let commit = match &parents[..] {
            [only] if tree == committed => only.clone(),
            _ => git.commit_tree(&tree, &parents, message)?,
        };
        Ok(Saved { commit, snapshot })
    }

    /// Leaves the worktree as if the agent had made that commit itself.
    pub fn move_on_to(&self, Saved { commit, snapshot }: &Saved) -> Result<(), Error> {
        if !self.part.is_top() && *commit == self.part.worktree.base {
            return Ok(());
        } else if self.is_checked_out_elsewhere() {
            let branch = &self.part.worktree.branch;
            return Err(Error::Refused(format!(
                "you have its branch {branch} checked out; switch to another"
            )));
        }
        self.set_reference(&[&self.reference(), commit])?;
        if read_path(&self.admin.join("HEAD"), "ref: ") != Some(self.reference().into()) {
            self.git().run(&["symbolic-ref", "HEAD", &self.reference()])?;
        }
        os::remove_tree(&self.admin.join("MERGE_HEAD"))?;
        snapshot.iter().try_for_each(|snapshot| self.take_index(snapshot))
    }

    pub fn take_index(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let draft = self.admin.join("index.subagentd");
        os::remove_tree(&draft)?;
        copy_with_time(&snapshot.index(), &draft)?;
        Ok(fs::rename(draft, self.admin.join("index"))?)
    }

    /// For a worktree that is about to go. The branch is deleted if it holds nothing new.
    pub fn leave_on_branch(&self, last: &str) -> Result<(), Error> {
        let (git, worktree, mut reference) = (self.git(), &self.part.worktree, self.reference());
        // Moving a branch that the user has checked out would change what their index means.
        if self.is_checked_out_elsewhere() {
            if git.commit(&reference)?.is_some_and(|tip| tip == last) {
                return Ok(());
            }
            reference.push_str("-kept");
        }
        match git.reaches(&worktree.base, last)? {
            true => self.set_reference(&["-d", &reference]),
            false => self.set_reference(&[&reference, last]),
        }
    }

    fn set_reference(&self, update: &[&str]) -> Result<(), Error> {
        let _lock = lock(&self.common)?;
        // Git would append to these wherever the agent has made them lead.
        let logs = [
            self.admin.join("logs"),
            self.admin.join("logs/HEAD"),
            self.common.join("logs").join(self.reference()),
        ];
        logs.iter().filter(|log| log.is_symlink()).try_for_each(fs::remove_file)?;
        self.git().run(&[&["update-ref", "--no-deref"], update].concat()).map(drop)
    }

    fn is_checked_out_elsewhere(&self) -> bool {
        let others = registered(&self.common).filter(|admin| *admin != self.admin);
        others.chain([self.common.clone()]).any(|dir| {
            let git = Git::within(&dir).with("GIT_DIR", &dir);
            let head = || git.text(&["symbolic-ref", "HEAD"]).ok().map(PathBuf::from);
            // Only a repository that keeps its references in a table needs git to tell.
            let named = read_path(&dir.join("HEAD"), "ref: ");
            let named = if dir.join("reftable").exists() { head() } else { named };
            named.is_some_and(|named| named == Path::new(&self.reference()))
        })
    }
}
