//! What we remember of a worktree from before its agent ran. It lies beside the worktree, where a
//! confined agent cannot reach it.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::{Error, command::Git};
use crate::{
    os,
    task::{Worktree, text},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    pub trust: Trust,
    /// What was copied in, or made by the setup. It stays out of commits, whatever `.gitignore` says.
    pub copied: Vec<PathBuf>,
    pub knows_setup: bool,
    /// Each after the one that it lies in.
    pub submodules: Vec<Submodule>,
    /// Set once a conflict has been handed to the agent.
    pub merging: Option<Merging>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Submodule {
    pub path: PathBuf,
    /// The user's repository of it.
    pub common: PathBuf,
    pub base: String,
    pub trust: Trust,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Merging {
    /// It is in the worktree's files, and becomes a parent of the next commit.
    pub commit: String,
    pub conflicts: Vec<String>,
}

/// The programs that a repository's settings named at the start. No other is ever run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trust {
    /// Filters and merge drivers.
    pub programs: BTreeMap<String, String>,
    /// A digest of all that decides how a partial clone fetches.
    pub fetching: String,
}

impl Trust {
    pub fn of(checkout: &Path) -> Result<Self, Error> {
        if is_workspace(checkout) {
            return Ok(Notes::of(checkout)?.trust);
        }
        let settings = Git::within(checkout).settings()?;
        // In the worktree, a command such as `./filter.sh` would be the agent's. Git LFS names no
        // file of the project's, and looks at the one that it is cleaning.
        let place = checkout.to_string_lossy();
        let place = shlex::try_quote(&place).unwrap_or_default().replace('%', "%%");
        let confine = |key: &str, command: &str| match command {
            _ if !key.starts_with("filter.") || key.ends_with(".required") => command.to_owned(),
            _ if command.is_empty() || command.starts_with("git-lfs ") => command.to_owned(),
            _ => format!(
                "unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY; cd {place} && {command}"
            ),
        };
        let programs = settings.iter().filter(|(key, _)| names_program(key));
        let programs = programs.map(|(key, value)| (key.clone(), confine(key, value))).collect();
        Ok(Self { programs, fetching: digest_of_fetching(&settings) })
    }

    /// Whether a filter's command names this file of the repository, or one beside it that is
    /// not at the top.
    pub fn runs(&self, file: &str) -> bool {
        let commands = self.programs.iter().filter(|(key, _)| key.starts_with("filter."));
        let commands = commands.filter_map(|(_, command)| command.split_once(" && "));
        commands.into_iter().any(|(preamble, command)| {
            let place =
                shlex::split(preamble).and_then(|mut words| words.pop()).unwrap_or_default();
            let file = Path::new(&place).join(file);
            let words = command.split(|c: char| c.is_whitespace() || "'\";|&".contains(c));
            words.map(|word| Path::new(&place).join(word)).any(|named| {
                let dir = named
                    .parent()
                    .filter(|dir| dir.starts_with(&place) && *dir != Path::new(&place));
                named == file || named.is_file() && dir.is_some_and(|dir| file.starts_with(dir))
            })
        })
    }

    pub fn has_filter(&self, name: &str) -> bool {
        self.programs.keys().any(|key| key.starts_with(&format!("filter.{name}.")))
    }
}

pub fn names_program(key: &str) -> bool {
    key.starts_with("filter.") || key.starts_with("merge.") && key.ends_with(".driver")
}

pub fn digest_of_fetching(settings: &[(String, String)]) -> String {
    let kinds = [
        "remote.",
        "url.",
        "credential.",
        "protocol.",
        "http.",
        "ssh.",
        "core.ssh",
        "core.gitproxy",
        "core.askpass",
        "core.alternaterefs",
    ];
    let decisive = settings.iter().filter(|(key, _)| kinds.iter().any(|it| key.starts_with(it)));
    text::digest(&decisive.flat_map(|(key, value)| [&**key, value]).collect::<Vec<_>>())
}

/// Whether it is a task's worktree. One of an older release has no notes.
pub fn is_workspace(checkout: &Path) -> bool {
    Notes::file(checkout).exists()
        || checkout.ends_with("workspace") && checkout.with_file_name("session.json").exists()
}

/// A worktree, or one of its submodules, which is a worktree of the user's copy of that.
#[derive(Debug, Clone)]
pub struct Part {
    pub worktree: Worktree,
    /// Where it lies in the whole.
    pub prefix: PathBuf,
    pub trust: Trust,
    pub copied: Vec<PathBuf>,
    /// A directory for our own files.
    pub beside: PathBuf,
}

impl Part {
    pub fn is_top(&self) -> bool {
        self.prefix.as_os_str().is_empty()
    }
}

impl Notes {
    pub fn file(of: &Path) -> PathBuf {
        of.with_added_extension("notes")
    }

    /// A worktree of an older release has none, and so has no filters.
    pub fn of(path: &Path) -> io::Result<Self> {
        match fs::read(Self::file(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => Ok(serde_json::from_slice(&read?)?),
        }
    }

    pub fn store(&self, path: &Path) -> io::Result<()> {
        put(&Self::file(path), self)
    }

    /// The files of a conflict that was handed to the agent, as far as they still have its marks.
    pub fn unresolved(&self, top: &Path) -> Vec<String> {
        let has_marks = |name: &&String| {
            let (file, mut content) = (os::open_beneath(top, name.as_ref()), Vec::new());
            let _ = file.and_then(|file| file.take(64 << 20).read_to_end(&mut content));
            content.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"<<<<<<< "))
        };
        self.merging.iter().flat_map(|it| &it.conflicts).filter(has_marks).cloned().collect()
    }

    /// The worktree itself comes first.
    pub fn parts(&self, worktree: &Worktree) -> Vec<Part> {
        let beside = worktree.path.with_file_name("");
        let (trust, copied) = (self.trust.clone(), self.copied.clone());
        let top =
            Part { worktree: worktree.clone(), prefix: PathBuf::new(), trust, copied, beside };
        let inner = self.submodules.iter().map(|Submodule { path, base, trust, .. }| Part {
            worktree: Worktree {
                path: worktree.path.join(path),
                repository: worktree.repository.join(path),
                base: base.clone(),
                ..worktree.clone()
            },
            prefix: path.clone(),
            trust: trust.clone(),
            copied: Vec::new(),
            beside: top.beside.clone(),
        });
        let inner: Vec<_> = inner.collect();
        [top].into_iter().chain(inner).collect()
    }
}

/// Writes a file whole or not at all.
pub fn put(file: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(file.with_file_name(""))?;
    draft.write_all(&serde_json::to_vec(value)?)?;
    draft.as_file().sync_data()?;
    Ok(draft.persist(file).map(drop)?)
}
