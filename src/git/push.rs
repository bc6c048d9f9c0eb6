//! Pushing a task's branch, and opening a pull request. Both run in the user's checkout, with the
//! user's credentials, and run no hook.

use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::{Error, command::Git, notes::Notes, save};
use crate::task::{Pushed, Worktree, text};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Push {
    pub worktree: Worktree,
    pub message: String,
    pub remote: Option<String>,
    pub pull_request: bool,
}

impl Push {
    pub fn run(&self) -> Result<Pushed, Error> {
        let Self { worktree, .. } = self;
        let remote = remote_of(worktree, self.remote.as_deref())?;
        if save::commit(worktree, &self.message, &[])? == worktree.base {
            return Err(Error::Refused("the task has changed nothing".to_owned()));
        }
        let reference = format!("refs/heads/{}", worktree.branch);
        // Submodules first, or the branch would name commits that nobody can fetch.
        for part in Notes::of(&worktree.path)?.parts(worktree).iter().rev() {
            let git = Git::within(&part.worktree.repository).online();
            if git.commit(&reference)?.is_none_or(|tip| tip == part.worktree.base) {
                continue;
            }
            let is_top = part.is_top();
            let remote = if is_top { remote.clone() } else { remote_of(&part.worktree, None)? };
            // Its hook would have done this.
            if part.trust.has_filter("lfs")
                && git.path(&["rev-parse", "--git-common-dir"])?.join("lfs/objects").exists()
            {
                git.run(&["lfs", "push", &remote, &reference])?;
            }
            git.run(&[
                "push",
                "--no-verify",
                "--no-follow-tags",
                "--",
                &remote,
                &format!("{reference}:{reference}"),
            ])?;
        }
        let url = self.pull_request.then(|| self.open_pull_request()).transpose()?;
        Ok(Pushed { branch: worktree.branch.clone(), remote, url })
    }

    fn open_pull_request(&self) -> Result<String, Error> {
        let (title, body) = self.message.split_once('\n').unwrap_or((&self.message, ""));
        let mut gh = Command::new("gh");
        gh.args([
            "pr",
            "create",
            "--head",
            &self.worktree.branch,
            "--title",
            title,
            "--body",
            body.trim(),
        ]);
        gh.args(self.worktree.onto.iter().flat_map(|onto| ["--base", onto]));
        gh.current_dir(&self.worktree.repository)
            .env("GH_PROMPT_DISABLED", "1")
            .stdin(Stdio::null());
        let refuse = |why: String| Error::Refused(format!("the branch is pushed, but {why}"));
        let output = gh
            .output()
            .map_err(|error| refuse(format!("`gh` cannot be run ({error}); install it")))?;
        let [said, complaint] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let telling = match output.status.success() {
            true => &said,
            false if complaint.contains("already exists") => &complaint,
            false => "",
        };
        let url = telling.split_whitespace().rfind(|word| word.starts_with("http"));
        url.map(str::to_owned).ok_or_else(|| {
            refuse(format!("`gh` has opened no pull request: {}", text::one_line(&complaint, 500)))
        })
    }
}

/// Only one that the user has set up: a URL from a caller would take their credentials anywhere.
fn remote_of(worktree: &Worktree, asked: Option<&str>) -> Result<String, Error> {
    let git = Git::within(&worktree.repository);
    let listing = git.text(&["remote"])?;
    let known: Vec<_> = listing.lines().collect();
    let upstream =
        worktree.onto.as_ref().map(|onto| git.ask(&["config", &format!("branch.{onto}.remote")]));
    let usual = [git.ask(&["config", "remote.pushDefault"])?, upstream.transpose()?.flatten()];
    let usual =
        usual.iter().flatten().map(String::as_str).chain(["origin"]).chain(known.first().copied());
    let chosen = asked.or(usual.into_iter().find(|name| known.contains(name)));
    chosen.filter(|name| known.contains(name)).map(str::to_owned).ok_or_else(|| {
        Error::Refused(match known.is_empty() {
            true => format!(
                "{} has no remote; add one with `git remote add`",
                worktree.repository.display()
            ),
            false => format!("`remote` must be one of {}", known.join(", ")),
        })
    })
}
