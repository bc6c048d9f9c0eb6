//! Merging and pushing a task's work. A repository takes one merge at a time.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use tokio::runtime::Handle;

use super::{
    Accepted, Caller, ChangeLock, Daemon, Entry, entry::EntryState, send::Extras, to_the_end,
};
use crate::{
    api::{self, Code, FollowUp, Refusal},
    git::{self, Built, Job, Landed},
    life::recovery::Order,
    sandbox::Rules,
    script::{Script, Site},
    store,
    task::{Merged, Pushed, Ran, Record, Status, Worktree, text},
};

/// How often a merge is built again because the branch has moved during its check.
const ATTEMPTS: usize = 5;
const MESSAGE_BYTES: usize = 16 * 1024;
/// Of the agent's answer, as much goes into a commit's message.
const BODY_BYTES: usize = 2000;

pub enum MergeOutcome {
    Merged(Merged),
    /// The agent has been asked to resolve a conflict.
    HandedOver(Accepted),
}

impl Daemon {
    pub async fn merge(
        self: &Arc<Self>,
        caller: Caller,
        entry: Arc<Entry>,
        asked: api::Merge,
    ) -> Result<MergeOutcome, Refusal> {
        caller.may_merge()?;
        if asked
            .message
            .as_ref()
            .is_some_and(|it| it.trim().is_empty() || it.len() > MESSAGE_BYTES || it.contains('\0'))
        {
            return Err(Refusal::invalid("message", "must be text of up to 16 KiB, and not blank"));
        }
        let daemon = self.clone();
        to_the_end(async move {
            let repository =
                worktree_of(&entry.record())?.repository.to_string_lossy().into_owned();
            let _only = daemon.merge_locks.enter(&repository).await;
            daemon
                .hold_finished(&caller, &entry)
                .await?
                .run(move |it| it.merge(&caller, &asked))
                .await
        })
        .await
    }

    pub async fn push(
        self: &Arc<Self>,
        caller: Caller,
        entry: Arc<Entry>,
        asked: api::Push,
    ) -> Result<Pushed, Refusal> {
        caller.may_push()?;
        let push = move |change: &ChangeLock| {
            let push = git::Push {
                worktree: worktree_of(&change.entry.record())?.clone(),
                message: change.entry.commit_message(),
                remote: asked.remote,
                pull_request: asked.pull_request == Some(true),
            };
            change.daemon.run_git(Job::Push(push), Code::WrongState, "cannot push")
        };
        self.hold_finished(&caller, &entry).await?.run(push).await
    }

    /// A CLI that is only being kept warm is let go.
    pub(super) async fn hold_finished(
        self: &Arc<Self>,
        caller: &Caller,
        entry: &Arc<Entry>,
    ) -> Result<ChangeLock, Refusal> {
        let (task, who) = (entry.clone(), caller.clone());
        self.read(move |_| who.may_continue(&task).and(task.check_detached())).await?;
        if entry.peek(EntryState::status) == Status::Idle {
            self.stop(caller, entry, None).await?;
        }
        let change = self.change_soon(entry).await?;
        let host = entry
            .host
            .and_then(|host| self.registry.get(host))
            .filter(|_| caller.confinement().is_none());
        match [entry].into_iter().chain(&host).find(|it| !it.peek(EntryState::is_finished)) {
            Some(busy) => {
                let (id, status) = (busy.id, busy.peek(EntryState::status));
                Err(Code::WrongState
                    .because(format!("task {id} is {status}; wait for it, or stop it")))
            }
            None => Ok(change),
        }
    }

    /// One for each repository, so that the next merge there finds it.
    fn landing_intent(&self, repository: &Path) -> PathBuf {
        self.home.landings().join(text::head(&text::digest(&[&repository.to_string_lossy()]), 16))
    }

    /// Finishes or undoes the merges that were landing when everything was killed. Blocks.
    pub(super) fn recover_landings(&self) {
        for intent in std::fs::read_dir(self.home.landings()).into_iter().flatten().flatten() {
            let what = "cannot finish a merge that was cut off";
            if let Err(refusal) =
                self.run_git::<()>(Job::Recover(intent.path()), Code::Damaged, what)
            {
                tracing::warn!("{refusal}");
            }
        }
    }
}

pub(super) fn worktree_of(record: &Record) -> Result<&Worktree, Refusal> {
    let none =
        || Code::WrongState.because("the task has no worktree; start one with `worktree: true`");
    record.spec().worktree.as_deref().ok_or_else(none)
}

impl Entry {
    /// What was asked, and what the agent says that it has done. Blocks.
    pub(super) fn commit_message(&self) -> String {
        let record = self.record();
        let answer = record
            .state()
            .final_turn
            .and_then(|turn| store::file_head(&self.dir.answer(turn), BODY_BYTES).ok());
        let answer =
            answer.map(|cut| text::plain(cut.text.trim()) + if cut.truncated { "…" } else { "" });
        let (subject, signature) =
            (text::one_line(&record.spec().title, 72), format!("Task: {}", self.id));
        let parts = [subject, answer.unwrap_or_default(), signature];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}

fn with_files(code: Code, what: &str, files: Vec<String>, remedy: &str) -> Refusal {
    let named = text::one_line(&files.join(", "), 500);
    Refusal { files, ..code.because(format!("{what}: {named}; {remedy}")) }
}

fn dirty(files: Vec<String>) -> Refusal {
    let what = "the merge would overwrite files of yours that are not committed";
    with_files(Code::Dirty, what, files, "commit, stash or move them, and merge again")
}

impl ChangeLock {
    fn merge(&self, caller: &Caller, asked: &api::Merge) -> Result<MergeOutcome, Refusal> {
        let (daemon, record) = (&self.daemon, self.entry.record());
        let (spec, worktree) = (record.spec(), worktree_of(&record)?);
        let merge = git::Merge {
            worktree: worktree.clone(),
            into: asked.into.clone(),
            message: asked.message.clone().unwrap_or_else(|| self.entry.commit_message()),
            squash: asked.squash == Some(true),
            protect: spec.protected(),
            earlier: record.state().merged.as_deref().cloned(),
            leave_conflicts: asked.resolve == Some(true) && self.takes_prose(),
            look_ahead: spec.check.is_some(),
        };
        for _ in 0..ATTEMPTS {
            let (merged, landing, moves_submodule) = match daemon.run_git(
                Job::Build(merge.clone()),
                Code::WrongState,
                "cannot merge",
            )? {
                Built::Done(merged) => return self.record_merge(merged),
                Built::Ready { merged, landing, is_own, moves_submodule } => self
                    .check_result(&record, &merged, is_own)
                    .map(|()| (merged, landing, moves_submodule))?,
                Built::Conflict { into, files } if merge.leave_conflicts => {
                    return self.hand_over(caller, &into, &files).map(MergeOutcome::HandedOver);
                }
                Built::Conflict { into, files } => {
                    let remedy = "merge with `resolve` to hand that to the agent";
                    return Err(with_files(
                        Code::Conflict,
                        &format!("the work conflicts with {into} in"),
                        files,
                        remedy,
                    ));
                }
                Built::Protected(files) => {
                    let remedy = "have the agent put them back, or change the task's `check`";
                    return Err(with_files(
                        Code::CheckFailed,
                        "the work changes protected files",
                        files,
                        remedy,
                    ));
                }
                Built::Dirty(files) => return Err(dirty(files)),
            };
            let job = Job::Land(landing, daemon.landing_intent(&worktree.repository));
            match daemon.run_git(job, Code::WrongState, "cannot merge")? {
                Landed::Yes => {
                    if moves_submodule {
                        let warning = "the merge has moved a submodule; run `git submodule update` in your checkout";
                        let _ = self.write_without_keeper(Some(Order::Warn(warning.to_owned())));
                    }
                    return self.record_merge(merged);
                }
                Landed::Dirty(files) => return Err(dirty(files)),
                Landed::TooLate => {}
            }
        }
        Err(Code::WrongState
            .because("the branch keeps moving while the merge is checked; try again"))
    }

    fn record_merge(&self, merged: Merged) -> Result<MergeOutcome, Refusal> {
        let is_new = self.entry.record().state().merged.as_deref() != Some(&merged);
        // It has landed all the same, and a repeat would record it.
        if is_new && let Err(error) = self.write_without_keeper(Some(Order::Merged(merged.clone())))
        {
            tracing::warn!(task = %self.entry.id, "cannot record its merge: {error}");
        }
        Ok(MergeOutcome::Merged(merged))
    }

    fn hand_over(
        &self,
        caller: &Caller,
        into: &str,
        files: &[String],
    ) -> Result<Accepted, Refusal> {
        let message = format!(
            "The branch {into} has moved on, and its changes are now merged into your files. These \
             conflict with yours:\n\n{}\n\nEdit each so that it keeps what both sides meant, and remove \
             the lines that begin with <<<<<<<, ======= and >>>>>>>. One without such lines was deleted \
             on one side, or is binary. You need run no git command.",
            files.join("\n")
        );
        self.accept(
            caller,
            FollowUp { message, when: None, attachments: None },
            Extras::default(),
            None,
        )
    }

    /// Runs the task's check on the merge: in a worktree that is made for it, unless its own has
    /// just those files and no setup could make another.
    fn check_result(&self, record: &Record, merged: &Merged, is_own: bool) -> Result<(), Refusal> {
        let (daemon, spec, config) = (&self.daemon, record.spec(), self.daemon.current_config());
        let rules = &Rules::new(&config, spec.project.as_deref());
        let agent = &config.agents.get(&spec.agent).cloned().unwrap_or_default();
        let site = Site { dir: &self.entry.dir, record, rules, agent };
        let Some(check) = site.check() else { return Ok(()) };
        if is_own && spec.setup.is_none() {
            return run("check", &check);
        }
        let (own, setup) = (worktree_of(record)?, site.setup());
        let trial = own.for_trial(&merged.commit);
        let cwd = trial
            .path
            .iter()
            .chain(spec.cwd.strip_prefix(&own.path).unwrap_or(Path::new("")))
            .collect::<PathBuf>();
        let extras = git::Extras {
            copy: spec.copy.clone(),
            like: Some(own.clone()),
            with_its_files: setup.is_none(),
            is_set_up: false,
        };
        let what = "cannot make a worktree to check the merge in";
        let discard = || daemon.run_git::<()>(Job::Discard(trial.clone()), Code::WrongState, what);
        discard()?;
        let made = daemon.run_git::<crate::task::Prepared>(
            Job::Create(trial.clone(), cwd.clone(), extras),
            Code::WrongState,
            what,
        );
        let scripts = setup.map(|setup| ("setup", setup)).into_iter().chain([("check", check)]);
        let checked = made.and_then(|_| {
            scripts.into_iter().try_for_each(|(name, mut script)| {
                (script.spec.cwd, script.spec.worktree) =
                    (cwd.clone(), Some(Box::new(trial.clone())));
                run(name, &script)
            })
        });
        let discarded = discard();
        checked.and(discarded)
    }
}

/// Blocks.
fn run(name: &str, script: &Script) -> Result<(), Refusal> {
    let mut command = tokio::process::Command::from(script.helper()?);
    command.stdout(Stdio::null());
    let reply = Handle::current().block_on(git::await_reply(command))?;
    let Ran { failure, output, .. } = Script::read_reply(&reply);
    let remedy = "nothing has landed; send the agent this";
    failure.map_or(Ok(()), |how| {
        Err(Code::CheckFailed
            .because(format!("on the merged result, the {name} {how}; {remedy}:\n{output}")))
    })
}
