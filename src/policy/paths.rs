//! Resolves the links in a path, and judges reading or editing it.

use std::{
    cell::Cell,
    collections::HashSet,
    ffi::OsString,
    path::{Component, Path, PathBuf},
};

use super::{Class, Files, Finding, Policy, in_list, quote};

/// The kernel's own limits on a path.
const MAX_LENGTH: usize = 4096;
const MAX_LINKS: usize = 40;
/// How many file system lookups one verdict may make.
const MAX_LOOKUPS: usize = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// A file's content, or the names in and below a directory.
    Read,
    /// The content of everything below a directory, too.
    Search,
    /// As `Search`, and also whatever the links below it lead to.
    Follow,
    Edit,
}

/// The policy's paths with their links resolved, for use in one verdict.
pub struct PathResolver<'a> {
    pub policy: &'a Policy,
    pub cwd: PathBuf,
    pub user_home: Option<PathBuf>,
    /// `cwd`, then the added directories.
    roots: Vec<PathBuf>,
    protected: Vec<PathBuf>,
    files: &'a dyn Files,
    lookups: Cell<usize>,
}

impl<'a> PathResolver<'a> {
    pub fn new(policy: &'a Policy, files: &'a dyn Files) -> Self {
        let (cwd, roots, protected, lookups) = Default::default();
        let blank = Self { policy, files, cwd, user_home: None, roots, protected, lookups };
        let cwd = blank.real(&policy.cwd);
        Self {
            // They were resolved at the start. One that has become a link since leads outside.
            roots: [cwd.clone()].into_iter().chain(policy.add_dirs.iter().cloned()).collect(),
            cwd,
            user_home: policy.user_home.as_deref().map(|home| blank.real(home)),
            protected: policy.protected.iter().map(|path| blank.real(path)).collect(),
            ..blank
        }
    }

    fn real(&self, path: &Path) -> PathBuf {
        self.follow(Path::new("/"), path).unwrap_or_else(|| path.to_owned())
    }

    /// Where `path` leads from `dir`, which is itself resolved. It need not exist.
    /// `None` if it is too long or loops, or the verdict has used up its lookups.
    pub fn resolve(&self, dir: &Path, path: &Path) -> Option<PathBuf> {
        self.spend(path.components().count()).then(|| self.follow(dir, path))?
    }

    fn follow(&self, dir: &Path, path: &Path) -> Option<PathBuf> {
        let (mut at, mut rest) = (dir.to_owned(), path.to_owned());
        'path: for _ in 0..MAX_LINKS {
            if rest.as_os_str().len() > MAX_LENGTH {
                break;
            }
            let mut parts = rest.components();
            while let Some(part) = parts.next() {
                step(&mut at, part);
                // Links in /proc lead somewhere else for the agent than for us.
                if matches!(part, Component::Normal(_))
                    && !at.starts_with("/proc")
                    && let Some(target) = self.files.read_link(&at)
                {
                    at.pop();
                    rest = target.join(parts.as_path());
                    continue 'path;
                }
            }
            return Some(at);
        }
        None
    }

    /// The names in a directory; `None` once the verdict has used up its lookups.
    pub fn list(&self, dir: &Path) -> Option<Vec<OsString>> {
        let names = self.spend(1).then(|| self.files.list(dir))?;
        self.spend(names.len() / 16).then_some(names)
    }

    fn spend(&self, lookups: usize) -> bool {
        self.lookups.set(self.lookups.get() + lookups);
        self.lookups.get() <= MAX_LOOKUPS
    }

    /// Judges the paths of a CLI's own file tool.
    pub fn judge_all(&self, paths: &[PathBuf], access: Access) -> Finding {
        let judge = |path: &PathBuf| {
            let path = match (path.strip_prefix("~"), &self.user_home) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => path.clone(),
            };
            // Some CLIs remove `..` before the kernel sees the path, and some do not.
            [normalize(&self.cwd, &path), path]
                .map(|path| self.judge(&self.cwd, &path, access))
                .into_iter()
                .rev()
        };
        let worst = paths.iter().flat_map(judge).reduce(Finding::worse);
        worst.unwrap_or_else(|| Finding::other("the CLI does not say which files it means"))
    }

    pub fn judge(&self, dir: &Path, path: &Path, access: Access) -> Finding {
        let about = |what: &str| format!("{} {what}", quote(&path.to_string_lossy()));
        let Some(real) = self.resolve(dir, path) else {
            return Finding::other(about("cannot be followed to its end"));
        };
        if access != Access::Edit && self.is_readable(&real) {
            Finding::new(Class::Read, "it reads what the task was given")
        } else if self.is_protected(&real) {
            protected_path(path)
        } else if !self.is_inside(&real) {
            Finding::other(about("is outside the working directory"))
        } else if access != Access::Read && self.holds_protected(&real) {
            Finding::other(about("holds subagentd's own files; name a narrower path"))
        } else if access == Access::Follow && self.stays_inside(&real).is_none() {
            Finding::other(about("may have links that lead outside; do not follow links"))
        } else if access != Access::Edit {
            Finding::read()
        } else if self.is_config_path(&real) || self.is_config_path(&normalize(dir, path)) {
            Finding::other(about("is configuration that can make later commands run unasked"))
        } else {
            Finding::new(Class::Edit, "it edits files in the working directory")
        }
    }

    /// Refuses a path that a command names, if it is the daemon's. The command may only mean to
    /// read it, so no rule about editing applies.
    pub fn refuse(&self, dir: &Path, path: &Path) -> Option<Finding> {
        let real = self.resolve(dir, path).unwrap_or_else(|| normalize(dir, path));
        (self.is_protected(&real) && !self.is_readable(&real)).then(|| protected_path(path))
    }

    /// Refuses a script that spells out a protected path anywhere, as in `python -c '…'`.
    pub fn refuse_mention(&self, script: &str) -> Option<Finding> {
        let ends_path = |c: char| c.is_whitespace() || "'\"`;:,&|<>()\\".contains(c);
        self.policy.protected.iter().chain(&self.protected).find_map(|root| {
            let in_home =
                self.policy.user_home.as_ref().and_then(|home| root.strip_prefix(home).ok());
            let spelled = |rest: &Path| ["~", "$HOME", "${HOME}"].map(|h| Path::new(h).join(rest));
            let mut spellings = in_home.map(spelled).into_iter().flatten().chain([root.clone()]);
            spellings.find_map(|spelling| {
                let spelling = spelling.to_str()?;
                script.match_indices(spelling).take(MAX_LOOKUPS).find_map(|(start, _)| {
                    let is_longer = script[..start].ends_with(|c: char| c.is_alphanumeric());
                    let rest = crate::task::text::head(&script[start + spelling.len()..], 512);
                    let mut path = root.clone().into_os_string();
                    path.push(rest.split(ends_path).next()?);
                    self.refuse(&self.cwd, path.as_ref()).filter(|_| !is_longer)
                })
            })
        })
    }

    /// `None` if a link below `real` leaves the working directory, or the lookups run out.
    fn stays_inside(&self, real: &Path) -> Option<()> {
        let (mut seen, mut dirs) = (HashSet::new(), vec![real.to_owned()]);
        while let Some(dir) = dirs.pop() {
            for name in self.list(&dir)? {
                let below = self.resolve(&dir, name.as_ref())?;
                if !self.is_inside(&below) || self.is_protected(&below) {
                    return None;
                }
                dirs.extend(seen.insert(below.clone()).then_some(below));
            }
        }
        Some(())
    }

    fn is_inside(&self, real: &Path) -> bool {
        self.roots.iter().any(|root| real.starts_with(root))
    }

    fn is_protected(&self, real: &Path) -> bool {
        // The agent can replace its workspace with a link, so its own name is not followed.
        let workspace = &self.policy.workspace;
        let in_workspace = || match (workspace.parent(), workspace.file_name()) {
            (Some(task), Some(name)) => real.starts_with(self.real(task).join(name)),
            _ => false,
        };
        self.protected.iter().any(|root| real.starts_with(root))
            && !(real.starts_with(workspace) || in_workspace())
            && !self.policy.artifacts.as_ref().is_some_and(|dir| real.starts_with(dir))
    }

    fn is_readable(&self, real: &Path) -> bool {
        !real.starts_with(&self.policy.workspace)
            && self.policy.readable.iter().any(|root| real.starts_with(self.real(root)))
    }

    /// Whether the daemon's files are somewhere below `real`.
    pub fn holds_protected(&self, real: &Path) -> bool {
        self.protected.iter().any(|root| root.starts_with(real))
    }

    /// Whether git, a CLI or a login shell reads its configuration from this path.
    fn is_config_path(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| self.is_config_of(root, path))
    }

    fn is_config_of(&self, root: &Path, path: &Path) -> bool {
        // Some file systems ignore case.
        let lower = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
        // What a root itself lies in, such as `.claude/worktrees`, is no concern.
        let inner = self.roots.iter().find_map(|it| path.strip_prefix(it).ok()).unwrap_or(path);
        let below = lower(path.strip_prefix(root).unwrap_or(inner));
        let names = self.policy.config_paths.iter().map(String::as_str).chain([".git"]);
        let is_named = |name: &Path| {
            below.ancestors().any(|above| above.ends_with(lower(name)))
                || self.follow(root, name).is_some_and(|real| path.starts_with(real))
        };
        let is_dotfile = self.user_home.as_ref().is_some_and(|home| {
            let first = path.strip_prefix(home).ok().and_then(|rest| rest.iter().next());
            home.starts_with(root)
                && first.is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        });
        is_dotfile || path.iter().any(|part| part == ".git") || names.map(Path::new).any(is_named)
    }

    /// Whether git, run in `dir`, could take ordinary files for a repository and obey its config.
    pub fn looks_like_repository(&self, dir: &Path) -> bool {
        dir.ancestors().take_while(|above| self.is_inside(above)).any(|above| {
            self.list(above).is_none_or(|names| names.iter().any(|name| name == "HEAD"))
        })
    }
}

/// Whether a path is one of the devices that are not files, such as `/dev/null`.
pub fn is_stream(path: &str) -> bool {
    in_list("/dev/null /dev/stdin /dev/stdout /dev/stderr", path)
}

/// `path` from `dir`, with `.` and `..` resolved as text, without following links.
pub fn normalize(dir: &Path, path: &Path) -> PathBuf {
    let mut at = dir.to_owned();
    path.components().for_each(|part| step(&mut at, part));
    at
}

fn step(at: &mut PathBuf, part: Component) {
    match part {
        Component::CurDir => {}
        Component::ParentDir => drop(at.pop()),
        _ => at.push(part),
    }
}

fn protected_path(path: &Path) -> Finding {
    let path = quote(&path.to_string_lossy());
    Finding::new(Class::Forbidden, format!("{path} belongs to subagentd; leave it alone"))
}
