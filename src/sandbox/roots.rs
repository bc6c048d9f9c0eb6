//! The directories that a task works in, and what stays read-only within them.

use std::{
    collections::{BTreeSet, VecDeque},
    io,
    path::{Path, PathBuf},
};

use fs_err as fs;

use super::{
    OWN_DIR, Rules,
    layout::{Layout, Zone},
    scrub,
};
use crate::{
    git::Linked,
    os,
    store::{Home, TaskDir},
    task::{Mode, Spec, Worktree},
};

/// With the CLIs' `config_paths`, these hold what is run later, outside, with no question.
const GITS_OWN: [&str; 3] = [".git", ".githooks", ".husky"];
/// How many files of the CLIs' settings are looked through for links.
const MOST_ENTRIES: usize = 2000;

#[derive(Debug)]
pub struct Roots {
    dirs: Vec<PathBuf>,
    /// Where a CLI would look for its settings: the roots, and the way from there to `cwd`.
    starts: BTreeSet<PathBuf>,
    names: Vec<String>,
    protected: BTreeSet<PathBuf>,
}

impl Roots {
    pub fn new(rules: &Rules, dir: &TaskDir, spec: &Spec) -> io::Result<Self> {
        let dirs: Vec<_> = spec.roots().cloned().collect();
        dirs.iter().try_for_each(|root| check_root(root, rules, dir))?;
        let on_the_way =
            spec.cwd.ancestors().filter(|it| dirs.iter().any(|root| it.starts_with(root)));
        let starts = on_the_way.map(Path::to_owned).chain(dirs.clone()).collect();
        let names = GITS_OWN.map(str::to_owned).into_iter().chain(rules.config_paths.clone());
        let mut roots = Self { dirs, starts, names: names.collect(), protected: BTreeSet::new() };
        roots.protected = roots.find_protected();
        let is_linked = |path: &&PathBuf| !path.canonicalize().is_ok_and(|real| real == **path);
        match roots.protected.iter().find(is_linked).filter(|_| spec.mode != Mode::ReadOnly) {
            Some(path) => Err(io::Error::other(format!(
                "{} is or lies in a symbolic link, so it cannot be kept read-only; put the real \
                 thing in its place",
                path.display()
            ))),
            None => Ok(roots),
        }
    }

    fn find_protected(&self) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        for start in &self.starts {
            found.extend(self.names.iter().map(|name| start.join(name)));
            let children = fs::read_dir(start).into_iter().flatten().flatten();
            let children = children.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            found.extend(children.map(|child| child.path().join(".git")));
            let mut add_named = |file: &Path, key: &str, base: &Path, name: &str| {
                let text = os::open_plain(file).and_then(io::read_to_string).unwrap_or_default();
                let named = scrub::values_of(&text, key).map(|value| base.join(value));
                found.extend(named.filter_map(|it| it.join(name).canonicalize().ok()));
            };
            let git_dir = Linked::find(start).map_or_else(|| start.join(".git"), |it| it.common);
            add_named(&start.join(".gitmodules"), "path", start, ".git");
            add_named(&git_dir.join("config"), "hooksPath", start, "");
            let config = os::open_plain(&git_dir.join("config")).and_then(io::read_to_string);
            let config = config.unwrap_or_default();
            let included = scrub::values_of(&config, "path").map(|value| git_dir.join(value));
            found.extend(included.filter_map(|path| path.canonicalize().ok()));
        }
        let is_within = |path: &Path| self.dirs.iter().any(|it| path.starts_with(it) && path != it);
        found.retain(|path| is_within(path) && path.symlink_metadata().is_ok());
        let linked: Vec<_> = found.iter().flat_map(|path| link_targets(path)).collect();
        found.extend(linked.into_iter().filter(|path| is_within(path)));
        found
    }

    pub fn open(&self, layout: &mut Layout, spec: &Spec) {
        let zone = if spec.mode == Mode::ReadOnly { Zone::Shown } else { Zone::Writable };
        self.dirs.iter().for_each(|dir| layout.mount(dir, dir, zone));
        self.protected.iter().for_each(|path| layout.mount(path, path, Zone::Shown));
        for dir in &self.dirs {
            let Some(top) = dir.ancestors().find(|it| it.join(".git").exists()) else { continue };
            layout.show(top);
            if let Some(linked) = Linked::find(top) {
                layout.show(&linked.common);
            }
        }
    }

    /// Whether git, if run in `dir`, could take its settings from a place that the task can write.
    pub fn has_foreign_repository(&self, dir: &Path) -> bool {
        let on_the_way = dir.ancestors().filter(|it| self.holds(it));
        let marks = on_the_way.flat_map(|dir| [dir.join(".git"), dir.join("HEAD")]);
        marks.into_iter().any(|it| it.symlink_metadata().is_ok() && !self.protected.contains(&it))
    }

    pub fn protected_but_not_by(&self, other: &Self) -> Option<PathBuf> {
        let is_open = |path: &&PathBuf| {
            other.dirs.iter().any(|dir| dir.starts_with(path))
                || other.holds(path) && !other.protected.iter().any(|it| path.starts_with(it))
        };
        self.protected.iter().find(is_open).cloned()
    }

    pub fn holds(&self, real: &Path) -> bool {
        self.dirs.iter().any(|root| real.starts_with(root))
    }

    /// Returns a warning if the run has made what it could not have changed.
    pub fn news(&self) -> Option<String> {
        let now = self.find_protected();
        let new = now.difference(&self.protected).take(8).map(|path| path.display().to_string());
        let new = new.collect::<Vec<_>>().join(", ");
        let advice = "read that before you run git or a coding CLI there, as they would obey it";
        (!new.is_empty()).then(|| format!("the task has made {new}; {advice}"))
    }
}

/// Where the links among these hooks or settings lead.
fn link_targets(protected: &Path) -> Vec<PathBuf> {
    let start =
        if protected.ends_with(".git") { protected.join("hooks") } else { protected.to_owned() };
    let (mut due, mut targets) = (VecDeque::from([start]), Vec::new());
    for _ in 0..MOST_ENTRIES {
        let Some(path) = due.pop_front() else { break };
        if path.is_symlink() {
            targets.extend(path.canonicalize());
        // Claude Code keeps whole checkouts in `worktrees`.
        } else if !path.ends_with("node_modules") && !path.ends_with("worktrees") {
            due.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    targets
}

/// The directories in which this task or one that has started it may have made links.
pub fn untrusted(dir: &TaskDir, spec: &Spec) -> Vec<PathBuf> {
    let parent =
        |spec: &Spec| Some(Home::of(dir)?.task(spec.parent?).read_record().ok()?.spec().clone());
    let line = std::iter::successors(Some(spec.clone()), parent);
    let dirs = |spec: Spec| {
        let repository = spec.worktree.iter().map(|worktree| &worktree.repository);
        spec.roots().chain(repository).cloned().collect::<Vec<_>>()
    };
    // One that is not confined may work in the home, and needs no link to read anything.
    line.filter(Spec::is_sandboxed).flat_map(dirs).collect()
}

fn check_root(root: &Path, rules: &Rules, dir: &TaskDir) -> io::Result<()> {
    let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
    let vaults: Vec<_> = rules.vaults(dir).into_iter().map(real).collect();
    let is_workspace = Home::of(dir).is_some_and(|home| home.workspace_around(root).is_some())
        || root == dir.file(Worktree::TRIAL);
    let overlaps =
        |vault: &PathBuf| vault.starts_with(root) || root.starts_with(vault) && !is_workspace;
    let what = if std::env::home_dir().is_some_and(|home| real(home).starts_with(root)) {
        "holds your home directory"
    } else if vaults.iter().any(overlaps) || Path::new(OWN_DIR).starts_with(root) {
        "holds files of the daemon's"
    } else {
        return Ok(());
    };
    let remedy = "work in the project's own directory";
    Err(io::Error::other(format!("{} {what}, which the sandbox hides; {remedy}", root.display())))
}
