//! What a task has made: its changes, its artifacts, and the files in its directory.

use std::{
    fs::File,
    io::{self, Seek},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Caller, Daemon, Entry, worktree::refusal};
use crate::{
    api::{Artifact, Code, Refusal},
    git::{Job, Subject},
    os,
    store::TaskDir,
    task::{Record, text},
};

const MOST_ARTIFACTS: usize = 100;
/// How many names are looked at to find them.
const MOST_ENTRIES: usize = 1000;

impl Daemon {
    /// A task's changes, or those of one file, as a patch. Git is ended if the caller goes away.
    pub async fn diff(
        self: &Arc<Self>,
        entry: &Entry,
        path: Option<String>,
    ) -> Result<File, Refusal> {
        let patch = self.ask_git(entry, |subject| Job::Diff(subject, path.clone())).await?;
        match path.filter(|_| patch.metadata().is_ok_and(|file| file.len() == 0)) {
            Some(path) => {
                let path = text::head(&path, 200);
                Err(Code::NotFound.because(format!(
                    "the task has not changed {path:?}; /changes lists its files"
                )))
            }
            None => Ok(patch),
        }
    }

    /// The JSON of [`crate::api::ChangedFiles`].
    pub async fn changed_files(self: &Arc<Self>, entry: &Entry) -> Result<File, Refusal> {
        self.ask_git(entry, Job::Files).await
    }

    async fn ask_git(
        self: &Arc<Self>,
        entry: &Entry,
        job: impl FnOnce(Subject) -> Job,
    ) -> Result<File, Refusal> {
        let state = entry.state();
        let subject = Subject::of(state.record.spec(), state.is_finished()).ok_or_else(|| {
            Code::WrongState.because("the task has no worktree, and changes no git repository; start one with `worktree: true`")
        })?;
        let mut out = self.read(|daemon| daemon.temporary_file()).await?;
        let done = job(subject).run::<()>(self.config.limits.git(), Some(out.try_clone()?)).await;
        done.map_err(|error| refusal(Code::Damaged, "cannot make the diff", &error))?;
        out.rewind()?;
        Ok(out)
    }

    pub async fn artifact(self: &Arc<Self>, entry: &Entry, name: String) -> Result<File, Refusal> {
        let none = || {
            Code::NotFound.because("the task has no artifacts; start one with `artifacts: true`")
        };
        let dir = entry.record().spec().artifacts_dir().ok_or_else(none)?;
        self.read(move |_| open(&dir, &name, "the task's `artifacts` lists them")).await
    }

    pub async fn workspace_file(
        self: &Arc<Self>,
        caller: Caller,
        entry: Arc<Entry>,
        path: String,
    ) -> Result<File, Refusal> {
        let read = move |daemon: &Arc<Self>| {
            caller.may_read_files(&entry)?;
            let file = open(
                &entry.record().spec().cwd,
                &path,
                "give a plain file's path from the task's `cwd`",
            )?;
            // The task may work in a directory that holds ours.
            let real = os::path_of(&file)?;
            let is_ours = |dir: &Path| {
                real.starts_with(dir)
                    && daemon
                        .home
                        .workspace_around(&real)
                        .is_none_or(|it| !entry.record().spec().cwd.starts_with(it))
            };
            let mut homes = daemon.home.clone().with_outer();
            if homes.any(|home| is_ours(home.path()))
                || os::is_open_as(&file, &daemon.config.path)
                || real.iter().any(|name| name == ".git")
            {
                return Err(Code::Forbidden.because("that file is git's or the daemon's own"));
            }
            Ok(file)
        };
        self.read(read).await
    }
}

fn open(dir: &Path, name: &str, remedy: &str) -> Result<File, Refusal> {
    os::open_beneath(dir, name.as_ref()).map_err(|error| match os::is_shortage(&error) {
        true => error.into(),
        false => Code::NotFound.because(format!(
            "there is no file {:?} within that directory; {remedy}",
            text::head(name, 200)
        )),
    })
}

/// A file is of the first turn that ended after it was written. Blocks.
pub(super) fn artifacts(dir: &TaskDir, record: &Record) -> Vec<Artifact> {
    let (Some(top), state) = (record.spec().artifacts_dir(), record.state()) else {
        return Vec::new();
    };
    let end_of = |turn: &u32| dir.answer(*turn).metadata().and_then(|file| file.modified()).ok();
    let turns: Vec<u32> = (1..=state.final_turn.unwrap_or(0)).collect();
    let (mut due, mut found, mut seen) = (vec![PathBuf::new()], Vec::new(), 0);
    while let Some(within) = due.pop() {
        let Ok(pinned) = os::Pinned::open(&top.join(&within)) else { continue };
        let entries = pinned.path().read_dir().into_iter().flatten().flatten();
        for entry in entries.take(MOST_ENTRIES - seen).collect::<Vec<_>>() {
            seen += 1;
            let (path, Ok(file)): (_, io::Result<_>) =
                (within.join(entry.file_name()), entry.metadata())
            else {
                continue;
            };
            due.extend(file.is_dir().then(|| path.clone()));
            let Some(name) = path.to_str().filter(|_| file.is_file()) else { continue };
            let earlier = turns.partition_point(|turn| end_of(turn) < file.modified().ok());
            let media_type = mime_guess::from_path(name).first_or_octet_stream().to_string();
            let turn = turns.get(earlier).copied().unwrap_or(state.turn);
            found.push(Artifact { name: name.to_owned(), media_type, size: file.len(), turn });
        }
    }
    found.sort_by(|a, b| (b.turn, &a.name).cmp(&(a.turn, &b.name)));
    found.truncate(MOST_ARTIFACTS);
    found.sort_by(|a, b| (a.turn, &a.name).cmp(&(b.turn, &b.name)));
    found
}
