//! Keeps a subscription's login the same inside and outside.
//!
//! A refresh token works once. Whichever CLI uses it, the other must get the new one, or the user
//! is logged out. A mount would not do, since CLIs replace the file; nor would a plain copy back,
//! since the file can also name servers and commands. So only new values of tokens get out.

use std::{
    ffi::OsStr,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use fs_err as fs;
use serde_json::Value;

use super::tree::Tree;
use crate::{
    os::{self, Pinned},
    store::{self, TaskDir},
    task::text,
};

const LARGEST: u64 = 1024 * 1024;

#[derive(Debug)]
pub struct Login {
    outside: PathBuf,
    pub inside: PathBuf,
    inside_dir: Pinned,
    /// What both had when they last agreed. It is a file, so a refresh outlasts a crash.
    base: PathBuf,
}

impl Login {
    pub fn new(outside: PathBuf, inside: PathBuf, tree: &Tree, dir: &TaskDir) -> io::Result<Self> {
        let inside_dir = Pinned::open(&tree.make_dir(inside.parent().unwrap_or(&inside))?)?;
        let name = format!("login-{}", text::head(&text::digest(&[&inside.to_string_lossy()]), 16));
        let login =
            Self { outside, inside, inside_dir, base: dir.file(TaskDir::SANDBOX).join(name) };
        login.carry_out()?;
        os::remove_tree(&login.copy())?;
        login.carry_in(&fs::read(&login.outside)?).map(|()| login)
    }

    fn copy(&self) -> PathBuf {
        self.inside_dir.path().join(self.inside.file_name().unwrap_or_default())
    }

    /// Where a change of it shows.
    pub fn dirs(&self) -> [PathBuf; 2] {
        [self.outside.with_file_name(""), self.inside_dir.path()]
    }

    pub fn is_named(&self, name: &OsStr) -> bool {
        [&self.outside, &self.inside].iter().any(|path| path.file_name() == Some(name))
    }

    pub fn sync(&self) -> io::Result<()> {
        self.carry_out()?;
        match read(&self.outside) {
            Some((bytes, now)) if read(&self.base).is_none_or(|(_, base)| base != now) => {
                self.carry_in(&bytes)
            }
            _ => Ok(()),
        }
    }

    /// Leaves no secret in the task's directory, unless one would be lost.
    pub fn close(&self) -> io::Result<()> {
        self.carry_out()?;
        os::remove_tree(&self.base).and_then(|()| os::remove_tree(&self.copy()))
    }

    fn carry_out(&self) -> io::Result<()> {
        let [base, inside, outside] = [&self.base, &self.copy(), &self.outside].map(|it| read(it));
        let (Some((_, mut base)), Some((_, inside)), Some((_, mut outside))) =
            (base, inside, outside)
        else {
            return Ok(());
        };
        if take_tokens(&mut outside, &mut base, &inside, "") {
            replace(&self.outside, &serde_json::to_vec_pretty(&outside)?, true)?;
            replace(&self.base, &serde_json::to_vec(&base)?, false)?;
        }
        Ok(())
    }

    fn carry_in(&self, content: &[u8]) -> io::Result<()> {
        replace(&self.copy(), content, false).and_then(|()| replace(&self.base, content, false))
    }
}

/// `None` while it is missing, half written, or not a file.
fn read(path: &Path) -> Option<(Vec<u8>, Value)> {
    let mut bytes = Vec::new();
    os::open_plain(path).ok()?.take(LARGEST).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok().map(|parsed| (bytes, parsed))
}

fn replace(path: &Path, content: &[u8], durably: bool) -> io::Result<()> {
    let dir = path.with_file_name("");
    let mut draft = tempfile::NamedTempFile::new_in(&dir)?;
    draft.write_all(content)?;
    if durably {
        draft.as_file().sync_data()?;
    }
    draft.persist(path)?;
    if durably { store::sync_dir(&dir) } else { Ok(()) }
}

/// Takes over the tokens that have changed inside alone. Returns whether there were any.
fn take_tokens(outside: &mut Value, base: &mut Value, inside: &Value, key: &str) -> bool {
    let key = key.to_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| key.contains(part));
    let is_token =
        has(&["token", "refresh", "access", "expir"]) && !has(&["url", "uri", "endpoint"]);
    let is_like = match (&mut *outside, inside) {
        (Value::Object(table), _) => {
            let changed = table.iter_mut().filter_map(|(key, outside)| {
                Some(take_tokens(outside, base.get_mut(key)?, &inside[key], key))
            });
            return changed.filter(|changed| *changed).count() > 0;
        }
        // A CLI blanks its tokens when a refresh fails, which must not log the user out.
        (Value::String(_), Value::String(new)) => !new.is_empty(),
        (Value::Number(_), Value::Number(_)) => inside != 0,
        _ => false,
    };
    let is_new = is_token && is_like && outside == base && inside != base;
    if is_new {
        (*outside, *base) = (inside.clone(), inside.clone());
    }
    is_new
}

#[test]
fn only_new_values_of_tokens_get_out() {
    use serde_json::json;
    let login = |access: &str, refresh: &str, id: &str, url: &str| json!({"a": {"access": access, "refreshToken": refresh, "id_token": id, "token_url": url}});
    let (mut outside, mut base) =
        (login("old", "old", "theirs", "old"), login("old", "old", "old", "old"));
    let mut inside = login("new", "", "ours", "planted");
    inside["planted"] = json!({"token": "x"});
    assert!(take_tokens(&mut outside, &mut base, &inside, ""));
    assert_eq!(outside, login("new", "old", "theirs", "old"));
    assert!(!take_tokens(&mut outside, &mut base, &inside, ""));
}
