//! The directories that a task works in, and what stays read-only within them.

use std::{
    collections::BTreeSet,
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
    store::{self, Home, TaskDir},
    task::{Mode, Spec},
};

/// With the CLIs' `config_paths`, these hold what is run later, outside, with no question.
const GITS_OWN: [&str; 3] = [".git", ".githooks", ".husky"];
/// Keeps git from pruning the directory of a branch while that is mounted.
const KEEP: &str = ".keep";

#[derive(Debug)]
pub struct Roots {
    dirs: Vec<PathBuf>,
    /// Where a CLI would look for its settings: the roots, and the way from there to `cwd`.
    starts: BTreeSet<PathBuf>,
    names: Vec<String>,
    protected: BTreeSet<PathBuf>,
    /// Set if the task can commit: its worktree's place in the repository, and its branch's.
    commits: Option<(Linked, PathBuf)>,
}

/// Whether the task can be let move its branch and no other. That takes a directory of its own.
pub fn can_commit(spec: &Spec) -> bool {
    let has_own_dir = spec.worktree.as_ref().is_some_and(|it| it.branch.split('/').count() > 2);
    has_own_dir && spec.mode != Mode::ReadOnly
}

impl Roots {
    pub fn new(rules: &Rules, dir: &TaskDir, spec: &Spec) -> io::Result<Self> {
        let dirs: Vec<_> = spec.roots().cloned().collect();
        dirs.iter().try_for_each(|root| check_root(root, rules, dir))?;
        let on_the_way =
            spec.cwd.ancestors().filter(|it| dirs.iter().any(|root| it.starts_with(root)));
        let starts = on_the_way.map(Path::to_owned).chain(dirs.clone()).collect();
        let names = GITS_OWN.map(str::to_owned).into_iter().chain(rules.config_paths.clone());
        let worktree = spec.worktree.as_ref().filter(|_| can_commit(spec));
        let commits = worktree.and_then(|worktree| {
            let branch = Path::new("refs/heads").join(&worktree.branch);
            Linked::find(&worktree.path).zip(branch.parent().map(Path::to_owned))
        });
        let mut roots =
            Self { dirs, starts, names: names.collect(), protected: BTreeSet::new(), commits };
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
        found
    }

    pub fn open(&self, layout: &mut Layout, spec: &Spec) -> io::Result<()> {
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
        let Some((Linked { common, admin }, branch)) = &self.commits else { return Ok(()) };
        let make = |dir: PathBuf| fs::create_dir_all(&dir).map(|()| dir);
        let (refs, logs) = (make(common.join(branch))?, make(common.join("logs").join(branch))?);
        for file in [refs.join(KEEP), admin.join("config.worktree")] {
            if file.symlink_metadata().is_err() {
                store::private().write(true).create_new(true).open(file)?;
            }
        }
        for dir in [&common.join("objects"), admin, &refs, &logs] {
            layout.mount(dir, dir, Zone::Writable);
        }
        let history = [make(common.join("objects/pack"))?, make(common.join("objects/info"))?];
        // They say whose settings and hooks git is to use.
        let pointers = ["commondir", "gitdir", "config.worktree"].map(|name| admin.join(name));
        history.iter().chain(&pointers).for_each(|path| layout.mount(path, path, Zone::Shown));
        Ok(())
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
    pub fn close(&self) -> Option<String> {
        if let Some((linked, branch)) = &self.commits {
            let _ = fs::remove_file(linked.common.join(branch).join(KEEP));
        }
        let now = self.find_protected();
        let new = now.difference(&self.protected).take(8).map(|path| path.display().to_string());
        let new = new.collect::<Vec<_>>().join(", ");
        let advice = "read that before you run git or a coding CLI there, as they would obey it";
        (!new.is_empty()).then(|| format!("the task has made {new}; {advice}"))
    }
}

fn check_root(root: &Path, rules: &Rules, dir: &TaskDir) -> io::Result<()> {
    let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
    let vaults: Vec<_> = rules.vaults(dir).into_iter().map(real).collect();
    let is_workspace = Home::of(dir).is_some_and(|home| home.workspace_around(root).is_some());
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
