//! The daemon's home directory.

use std::{
    fs::TryLockError,
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use fs_err::{self as fs, File};

use super::{Ledger, TaskDir, durable};
use crate::{
    os,
    task::{Spec, TaskId, text},
};

const LOCK: &str = "daemon.lock";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home(PathBuf);

/// The right to be a home's one daemon.
#[derive(Debug)]
pub struct Claim(File);

impl Claim {
    /// False once the home has been deleted or moved, even if another has taken its place.
    pub fn holds(&self) -> bool {
        os::is_open_as(self.0.file(), self.0.path())
    }
}

impl Home {
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        match path.to_str() {
            Some(_) => Ok(Self(path)),
            None => Err(io::Error::other("the home's path is not UTF-8; choose another")),
        }
    }

    /// The home that a task's directory lies in.
    pub fn of(task: &TaskDir) -> Option<Self> {
        Some(Self(task.path().parent()?.parent()?.to_owned()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn tasks(&self) -> PathBuf {
        self.0.join("tasks")
    }

    pub fn task(&self, id: TaskId) -> TaskDir {
        TaskDir::new(self.tasks().join(id.to_string()))
    }

    /// Where tasks are put together and taken apart, so that `tasks/` holds only whole ones.
    pub fn staging(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// Where `subagentd run` keeps the homes of its temporary daemons.
    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    /// The home among whose [runs](Self::runs) this one lies, if it does.
    fn outer(&self) -> Option<Self> {
        let outer = Self(self.0.parent()?.parent()?.to_owned());
        (self.0.starts_with(outer.runs()) && outer.token_file().exists()).then_some(outer)
    }

    /// This home, and those that it lies in.
    pub fn with_outer(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), Self::outer)
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("token")
    }

    /// The task's workspace that `path` lies in, if it does.
    pub fn workspace_around(&self, path: &Path) -> Option<PathBuf> {
        let task = path.strip_prefix(self.tasks()).ok()?.iter().next()?;
        Some(self.tasks().join(task).join(TaskDir::WORKSPACE))
            .filter(|found| path.starts_with(found))
    }

    /// The other task in whose directory this one was asked to work, if it was.
    pub fn host_of(&self, spec: &Spec) -> Option<TaskId> {
        let (cwd, tasks) = (spec.asked_cwd(), self.tasks());
        let host = TaskId::parse(cwd.strip_prefix(tasks).ok()?.iter().next()?.to_str()?);
        host.filter(|host| *host != spec.task_id)
    }

    /// The index from idempotency keys to messages.
    pub fn keys(&self) -> PathBuf {
        self.0.join("keys")
    }

    /// How far each task's webhooks have been delivered.
    pub fn outbox(&self) -> PathBuf {
        self.0.join("outbox")
    }

    pub fn named_tokens(&self) -> PathBuf {
        self.0.join("tokens")
    }

    /// The packages that sandboxed tasks have fetched, by project.
    pub fn caches(&self) -> PathBuf {
        self.0.join("caches")
    }

    /// Merges that have begun to land.
    pub fn landings(&self) -> PathBuf {
        self.0.join("landings")
    }

    /// The user's own home, also for the temporary one of a `run`.
    fn lasting(&self) -> &Path {
        let is_named_at_random = self.0.file_name().and_then(|it| TaskId::parse(it.to_str()?));
        let runs =
            self.0.parent().filter(|it| it.ends_with("runs") && is_named_at_random.is_some());
        runs.and_then(Path::parent).unwrap_or(&self.0)
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::new(self.lasting().join("ledger"))
    }

    pub fn races(&self) -> PathBuf {
        self.0.join("races")
    }

    /// Books the next time at which `agent` may be started, and returns how far off that is.
    pub fn book_start(&self, agent: &str, interval: Duration) -> io::Result<Duration> {
        /// More than could be waiting at once. A later booking means that the clock was set back.
        const MOST_AHEAD: u32 = 64;
        let path = durable::make_dir(&self.lasting().join("starts"))?.join(text::digest(&[agent]));
        // Its date is the last booking, once it is not empty.
        let file = durable::private().append(true).open(path)?.into_file();
        file.lock()?;
        let (now, found) = (SystemTime::now(), file.metadata()?);
        let (is_first, last) = (found.len() == 0, found.modified()?);
        file.set_len(1)?;
        let pause = (last + interval).duration_since(now).unwrap_or_default();
        let pause = if is_first || pause > interval * MOST_AHEAD { Duration::ZERO } else { pause };
        file.set_modified(now + pause).map(|()| pause)
    }

    /// What a node remembers of its cluster.
    pub fn cluster_file(&self) -> PathBuf {
        self.0.join("cluster.json")
    }

    pub fn url_file(&self) -> PathBuf {
        self.0.join("url")
    }

    /// The doctor's report, which agents may read.
    pub fn tool_index(&self) -> [PathBuf; 2] {
        ["tool-index.json", "tool-index.md"].map(|name| self.0.join(name))
    }

    /// Makes this process the home's one daemon, for as long as it holds the claim.
    pub fn claim(&self) -> io::Result<Claim> {
        durable::create_private_dir(&self.tasks())?;
        let path = self.0.join(LOCK);
        let mut lock = durable::private().append(true).open(&path)?;
        // A client that is looking for the daemon holds it for an instant, and so does a keeper
        // that a killed daemon was just starting.
        let busy = |_: &u32| matches!(lock.file().try_lock(), Err(TryLockError::WouldBlock));
        (0..50).take_while(busy).for_each(|_| thread::sleep(Duration::from_millis(10)));
        match lock.file().try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) => {
                let read = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
                let (pid, url) = (read(path), read(self.url_file()));
                let holder = format!(
                    "another daemon (pid {pid}, {url}) holds it; stop that one, or choose another \
                     --home"
                );
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, holder));
            }
        }
        // Only a courtesy to the next daemon, so a full disk does not keep this one from starting.
        let _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
        let _ = fs::remove_file(self.url_file());
        for leftover in fs::read_dir(self.staging()).into_iter().flatten().flatten() {
            let _ = os::remove_tree(&leftover.path());
        }
        self.create_directories()?;
        Ok(Claim(lock))
    }

    /// Makes the directories that the daemon writes in, unless they are there.
    pub fn create_directories(&self) -> io::Result<()> {
        let wanted = [self.tasks(), self.staging(), self.keys(), self.outbox()];
        for missing in wanted.iter().filter(|dir| !dir.exists()) {
            durable::create_private_dir(missing)?;
            durable::sync_dir(&self.0)?;
        }
        Ok(())
    }

    pub fn publish_url(&self, url: &str) -> io::Result<()> {
        durable::replace(&self.url_file(), format!("{url}\n").as_bytes())
    }

    /// The URL of the daemon that holds this home. One that was killed leaves its URL behind,
    /// and whatever has that port now must not be sent the token.
    pub fn daemon_url(&self) -> Option<String> {
        let url = fs::read_to_string(self.url_file()).ok()?;
        let held = File::open(self.0.join(LOCK)).ok()?.file().try_lock_shared().is_err();
        held.then(|| url.trim().to_owned())
    }

    /// The main token, made on first use.
    pub fn token(&self) -> io::Result<String> {
        self.secret(self.token_file(), Self::new_token)
    }

    pub fn new_token() -> io::Result<String> {
        Ok(format!("sad_{}", BASE64_URL_SAFE_NO_PAD.encode(random()?)))
    }

    /// The secret that signs webhooks which bring none of their own, made on first use.
    pub fn webhook_secret(&self) -> io::Result<String> {
        self.secret(self.0.join("webhook-secret"), || {
            Ok(format!("whsec_{}", BASE64_STANDARD.encode(random()?)))
        })
    }

    fn secret(&self, path: PathBuf, make: fn() -> io::Result<String>) -> io::Result<String> {
        if !path.exists() {
            durable::create_private_dir(&self.0)?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
            writeln!(draft, "{}", make()?)?;
            draft.as_file().sync_data()?;
            // A client may be making it at the same moment; whoever is first wins.
            match draft.persist_noclobber(&path) {
                Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error)?,
                _ => durable::sync_dir(&self.0)?,
            }
        }
        match fs::read_to_string(&path)?.trim_start_matches('\u{feff}').trim() {
            "" => Err(io::Error::other(format!("{} is empty; delete it", path.display()))),
            secret => Ok(secret.to_owned()),
        }
    }
}

fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}
