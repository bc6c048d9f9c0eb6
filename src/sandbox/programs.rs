//! Showing a program that is installed in a hidden place, with what it needs and no more.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use super::layout::{Layout, Zone};
use crate::profile::locate::{interpreter, is_executable};

/// A directory with one of these is an installation: of Python, conda, Node, Rust or Go.
const INSTALLATIONS: [&str; 5] =
    ["pyvenv.cfg", "conda-meta", "include/node", "lib/rustlib", "pkg/tool"];
/// A directory with one of these is a package, whose files need one another.
const PACKAGES: [&str; 2] = ["package.json", "pyproject.toml"];
const MODULES: [&str; 5] = ["js", "mjs", "cjs", "ts", "py"];
/// Each costs a mount.
pub const MOST_LINKS: usize = 200;

pub fn links_in(dir: &Path, most: usize) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|entry| entry.path()).take(most)
}

fn has_any(dir: &Path, names: &[&str]) -> bool {
    // `~/.local` looks like whatever was last installed there, but only its `lib` is to be shown.
    !dir.ends_with(".local") && names.iter().any(|name| dir.join(name).exists())
}

pub struct Finder<'a> {
    layout: &'a mut Layout,
    seen: HashSet<PathBuf>,
}

impl<'a> Finder<'a> {
    pub fn new(layout: &'a mut Layout) -> Self {
        Self { layout, seen: HashSet::new() }
    }

    /// A directory on PATH.
    pub fn add_dir(&mut self, dir: &Path) {
        let Some(real) = self.layout.follow(dir).filter(|it| self.is_hidden(it)) else { return };
        self.show_with_installation(&real);
        links_in(&real, MOST_LINKS).filter(|it| is_executable(it)).for_each(|link| self.add(&link));
    }

    pub fn add(&mut self, program: &Path) {
        let Some(real) = self.layout.follow(program).filter(|real| real.is_file()) else { return };
        if !self.is_hidden(&real) || !self.seen.insert(real.clone()) {
            return;
        }
        let modules = real.ancestors().filter(|dir| dir.ends_with("node_modules")).last();
        match (modules, real.parent().filter(|dir| dir.ends_with("bin"))) {
            (Some(modules), _) => self.layout.show(modules),
            (None, Some(bin)) => self.show_with_installation(bin),
            (None, None) => {}
        }
        self.layout.show(&real);
        let interpreter = interpreter(&real).filter(|_| self.layout.trusts(&real));
        interpreter.inspect(|interpreter| self.add(interpreter.as_ref()));
    }

    /// A word of a command in the user's settings. A directory there is more likely data.
    pub fn add_mentioned(&mut self, path: &Path) {
        let Some(real) = self.layout.follow(path).filter(|real| real.exists()) else { return };
        let is_module = real.extension().is_some_and(|it| MODULES.iter().any(|known| it == *known));
        let mut near = real.ancestors().take(if is_module { 4 } else { 1 });
        let package = near.find(|dir| has_any(dir, &PACKAGES)).map(Path::to_owned);
        self.add(&real);
        package.inspect(|package| self.layout.show(package));
    }

    fn is_hidden(&self, real: &Path) -> bool {
        self.layout.zone(real) == Zone::Private
    }

    fn show_with_installation(&mut self, bin: &Path) {
        match bin.parent().filter(|_| bin.ends_with("bin")) {
            Some(prefix) if has_any(prefix, &INSTALLATIONS) => self.layout.show(prefix),
            Some(prefix) => {
                ["lib", "libexec"].iter().for_each(|it| self.layout.show(&prefix.join(it)))
            }
            None => {}
        }
        self.layout.show(bin);
        // A virtual environment's own is a link to the one that it was made with.
        self.add(&bin.join("python"));
    }
}
