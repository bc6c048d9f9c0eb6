//! The main token, and named ones. A named token is a file that is read on every call with it, so
//! creating and revoking one takes effect at once and needs no daemon.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use fs_err as fs;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use subtle::ConstantTimeEq;

use super::{Caller, Daemon, lock};
use crate::{
    api::{Grant, Refusal},
    store::{self, Home},
    task::{Answer, text},
};

#[derive(Debug)]
pub struct Tokens {
    main: String,
    main_caller: Caller,
    dir: PathBuf,
    index: Mutex<Index>,
}

/// Which file to read for a token, so that no call reads them all.
#[derive(Debug, Default)]
struct Index {
    by_digest: HashMap<String, PathBuf>,
    /// When the directory had last changed, if any later change is sure to show in that time.
    complete_for: Option<SystemTime>,
}

/// More than a tick of the clock that dates files.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// Waits until any further change of a directory gets a later time than `changed`. Returns false
/// instead if that would take long, as on a file system that keeps whole seconds.
fn wait_out_tick(changed: SystemTime) -> bool {
    let age = changed.elapsed().unwrap_or_default();
    thread::sleep(CLOCK_TICK.saturating_sub(age));
    changed.duration_since(UNIX_EPOCH).is_ok_and(|it| it.subsec_nanos() != 0) || age.as_secs() > 2
}

#[derive(Debug, Deserialize)]
struct Stored {
    /// A token is 256 random bits, so a plain hash of it is as good as a slow one.
    #[serde(alias = "sandboxed_sha256")]
    sha256: String,
    #[serde(flatten)]
    grant: Grant,
}

/// How one node tells another who is calling. The token itself stays where it was shown.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Credential {
    name: String,
    sha256: Option<Arc<str>>,
}

/// A named token as nodes pass it on: whole, with any limit that only a later release knows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenFile {
    pub sha256: String,
    content: Value,
}

impl Stored {
    fn into_caller(self) -> Caller {
        let mut caller = Caller::new(self.grant);
        caller.sha256 = Some(self.sha256.into());
        caller
    }
}

impl Caller {
    pub fn credential(&self) -> Credential {
        Credential { name: self.name().to_owned(), sha256: self.sha256.clone() }
    }
}

impl Tokens {
    /// The main token is `SUBAGENTD_TOKEN`, or else the home's.
    pub fn open(home: &Home) -> io::Result<Self> {
        let given = std::env::var("SUBAGENTD_TOKEN").ok().map(|token| token.trim().to_owned());
        let main = given.filter(|token| !token.is_empty()).map_or_else(|| home.token(), Ok)?;
        let grant = Grant { name: Caller::MAIN.to_owned(), ..Grant::default() };
        let (main_caller, dir) = (Caller::new(grant), home.named_tokens());
        Ok(Self { main, main_caller, dir, index: Mutex::default() })
    }

    pub fn main(&self) -> &str {
        &self.main
    }

    pub fn main_caller(&self) -> Caller {
        self.main_caller.clone()
    }

    /// `None` if that token has been revoked.
    pub(super) fn caller_named(&self, name: &str) -> io::Result<Option<Caller>> {
        match name {
            Caller::MAIN => Ok(Some(self.main_caller())),
            _ => Ok(self.read(&self.path(name)?)?.map(|stored| Caller::new(stored.grant))),
        }
    }

    fn named(&self, token: &str) -> io::Result<Option<Caller>> {
        let digest = text::digest(&[token]);
        let changed = fs::metadata(&self.dir).and_then(|dir| dir.modified()).ok();
        let mut index = lock(&self.index);
        if changed.is_none() || index.complete_for != changed {
            let complete_for = changed.filter(|at| wait_out_tick(*at));
            let place = |it: Stored| Some((it.sha256, self.path(&it.grant.name).ok()?));
            *index = Index {
                by_digest: self.stored()?.into_iter().filter_map(place).collect(),
                complete_for,
            };
        }
        let Some(path) = index.by_digest.get(&digest).cloned() else { return Ok(None) };
        drop(index);
        let stored = self.read(&path)?.filter(|stored| stored.sha256 == digest);
        Ok(stored.map(Stored::into_caller))
    }

    /// By name. `None` for a file that admits nobody.
    pub fn files(&self) -> io::Result<BTreeMap<String, Option<TokenFile>>> {
        let mut all = BTreeMap::new();
        store::create_private_dir(&self.dir)?;
        for file in fs::read_dir(&self.dir)? {
            let path = file?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if self.path(&name).is_ok_and(|own| own == path) {
                let whole = |Stored { sha256, .. }| {
                    let content = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
                    Some(TokenFile { sha256, content })
                };
                all.insert(name, self.read(&path)?.and_then(whole));
            }
        }
        Ok(all)
    }

    /// Takes over a token that was made on another node.
    pub fn import(&self, name: &str, file: &TokenFile) -> io::Result<()> {
        store::replace(&self.path(name)?, &serde_json::to_vec_pretty(&file.content)?)
    }

    /// Returns the token, which is not stored and cannot be shown again.
    pub fn create(&self, grant: Grant) -> io::Result<String> {
        let path = self.path(&grant.name)?;
        if path.exists() {
            let name = grant.name;
            return Err(io::Error::other(format!(
                "a token named {name:?} exists; revoke it first"
            )));
        }
        let token = Home::new_token()?;
        // An older release would not keep these limits, so to that the file is damaged.
        let is_new = grant.sandboxed || grant.project.is_some() || grant.daily_cost.is_some();
        let key = if is_new { "sandboxed_sha256" } else { "sha256" };
        let mut stored = serde_json::json!(grant);
        stored[key] = text::digest(&[&token]).into();
        store::create_private_dir(&self.dir)?;
        store::replace(&path, &serde_json::to_vec_pretty(&stored)?)?;
        Ok(token)
    }

    pub fn list(&self) -> io::Result<Vec<Grant>> {
        let mut all: Vec<_> = self.stored()?.into_iter().map(|stored| stored.grant).collect();
        all.sort_by_key(|grant| grant.created_at);
        Ok(all)
    }

    pub fn revoke(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path(name)?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(io::Error::other(
                format!("there is no token named {name:?}; `subagentd token list` shows them"),
            )),
            removed => removed.and_then(|()| store::sync_dir(&self.dir)),
        }
    }

    fn path(&self, name: &str) -> io::Result<PathBuf> {
        let reserved = [Caller::MAIN, Answer::BY_POLICY, Answer::BY_TIMEOUT, Answer::BY_AGENT];
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !plain || !(1..=64).contains(&name.len()) || reserved.contains(&name) {
            return Err(io::Error::other(format!(
                "{name:?} cannot name a token; use up to 64 letters, digits, `-` and `_`, and none of {}",
                reserved.join(", ")
            )));
        }
        Ok(self.dir.join(format!("{name}.json")))
    }

    fn stored(&self) -> io::Result<Vec<Stored>> {
        match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            files => files?
                .filter_map(|file| file.and_then(|it| self.read(&it.path())).transpose())
                .collect(),
        }
    }

    /// A file that is damaged, or whose name and content disagree, admits nobody.
    fn read(&self, path: &Path) -> io::Result<Option<Stored>> {
        let bytes = match fs::read(path) {
            Err(error) if crate::os::is_shortage(&error) => return Err(error),
            bytes => bytes.unwrap_or_default(),
        };
        let stored = serde_json::from_slice::<Stored>(&bytes).ok();
        Ok(stored.filter(|stored| self.path(&stored.grant.name).is_ok_and(|own| own == path)))
    }
}

impl Daemon {
    pub async fn authenticate(self: &Arc<Self>, token: &str) -> Result<Option<Caller>, Refusal> {
        if token.as_bytes().ct_eq(self.tokens.main.as_bytes()).into() {
            return Ok(Some(self.tokens.main_caller()));
        }
        let token = token.to_owned();
        let find = move |daemon: &Arc<Self>| match daemon.tokens.named(&token)? {
            None => daemon.confined_caller(&token),
            named => Ok(named.map(|caller| daemon.on_this_node(caller))),
        };
        self.read(find).await
    }

    /// For a call that another node has passed on. It vouches for its own main token.
    pub async fn accept_credential(
        self: &Arc<Self>,
        Credential { name, sha256 }: Credential,
    ) -> Result<Option<Caller>, Refusal> {
        if name == Caller::MAIN {
            return Ok(Some(self.tokens.main_caller()));
        }
        let find = move |daemon: &Arc<Self>| {
            let stored = daemon.tokens.read(&daemon.tokens.path(&name)?)?;
            let stored = stored.filter(|stored| Some(&*stored.sha256) == sha256.as_deref());
            Ok(stored.map(|stored| daemon.on_this_node(stored.into_caller())))
        };
        self.read(find).await
    }

    /// In a cluster, lets a project's token work where this node has the project. Blocks.
    pub fn on_this_node(&self, caller: Caller) -> Caller {
        let name = caller.grant().project.as_ref().filter(|_| self.node.is_some());
        match name
            .and_then(|name| self.current_config().projects.get(name)?.path.canonicalize().ok())
        {
            Some(root) => caller.with_root(root),
            None => caller,
        }
    }

    /// For a stream that was opened earlier: revoking a token ends its streams too.
    pub async fn is_still_valid(self: &Arc<Self>, caller: &Caller) -> bool {
        let (grant, sha256) = (caller.grant().clone(), caller.sha256.clone());
        let check = move |daemon: &Arc<Self>| {
            let stored = daemon.tokens.read(&daemon.tokens.path(&grant.name)?)?;
            // A task's gate has shown no token of its owner's.
            let is_same = |it: Stored| sha256.map_or(it.grant == *grant, |own| *own == it.sha256);
            Ok(stored.is_some_and(is_same))
        };
        caller.name() == Caller::MAIN || self.read(check).await.unwrap_or(true)
    }
}
