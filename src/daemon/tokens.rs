//! The main token, and named ones. A named token is a file that is read on every call, so
//! creating and revoking one takes effect at once and needs no daemon.

use std::{fs, io, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::Caller;
use crate::{
    api::Grant,
    store::{self, Home},
    task::{Answer, text},
};

#[derive(Debug)]
pub struct Tokens {
    main: String,
    main_caller: Caller,
    dir: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
struct Stored {
    /// A token is 256 random bits, so a plain hash of it is as good as a slow one.
    sha256: String,
    #[serde(flatten)]
    grant: Grant,
}

impl Tokens {
    /// The main token is `SUBAGENTD_TOKEN`, or else the home's.
    pub fn open(home: &Home) -> io::Result<Self> {
        let given = std::env::var("SUBAGENTD_TOKEN").ok().map(|token| token.trim().to_owned());
        let main = given.filter(|token| !token.is_empty()).map_or_else(|| home.token(), Ok)?;
        let grant = Grant { name: Caller::MAIN.to_owned(), ..Grant::default() };
        Ok(Self { main, main_caller: Caller(Arc::new(grant)), dir: home.named_tokens() })
    }

    pub fn main(&self) -> &str {
        &self.main
    }

    pub fn authenticate(&self, token: &str) -> io::Result<Option<Caller>> {
        if token.as_bytes().ct_eq(self.main.as_bytes()).into() {
            return Ok(Some(self.main_caller.clone()));
        }
        let digest = text::digest(&[token]);
        let mut stored = self.stored()?.into_iter();
        let found = stored.find(|stored| stored.sha256.as_bytes().ct_eq(digest.as_bytes()).into());
        Ok(found.map(|stored| Caller(Arc::new(stored.grant))))
    }

    /// For a stream that was opened earlier: revoking a token ends its streams too.
    pub fn still_valid(&self, caller: &Caller) -> bool {
        caller.is_main() || self.list().map_or(true, |grants| grants.contains(&caller.0))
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
        let stored = Stored { sha256: text::digest(&[&token]), grant };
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

    /// A file that is damaged, or whose name and content disagree, admits nobody.
    fn stored(&self) -> io::Result<Vec<Stored>> {
        let gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        let files = match fs::read_dir(&self.dir) {
            Err(error) if gone(&error) => return Ok(Vec::new()),
            files => files?,
        };
        let mut all = Vec::new();
        for file in files {
            let path = file?.path();
            let bytes = match fs::read(&path) {
                Err(error) if crate::os::is_shortage(&error) => return Err(error),
                bytes => bytes.unwrap_or_default(),
            };
            let stored = serde_json::from_slice::<Stored>(&bytes).ok();
            all.extend(
                stored.filter(|stored| self.path(&stored.grant.name).is_ok_and(|own| own == path)),
            );
        }
        Ok(all)
    }
}
