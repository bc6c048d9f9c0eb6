//! What the sandbox's file system shows where. Everything keeps its path.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Component, Path, PathBuf},
};

use super::tree::Tree;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Zone {
    /// The real files, read-only. So is all that lies under no mount.
    Shown,
    /// The real files.
    Writable,
    /// The task's own files, from its [`Tree`].
    Private,
    /// A file that cannot be opened.
    Masked,
}

#[derive(Debug, Default)]
pub struct Layout {
    /// With the real path of what is mounted. A directory sorts before all that is in it.
    mounts: BTreeMap<PathBuf, (Zone, PathBuf)>,
    /// The links on the ways to what is shown, with their targets.
    links: BTreeMap<PathBuf, PathBuf>,
    /// The daemon's own files, of which no list can show any.
    vaults: Vec<PathBuf>,
    /// Directories that are shown whole only if a list says so.
    hidden: BTreeSet<PathBuf>,
    /// Directories in which a task may have made anything.
    untrusted: Vec<PathBuf>,
}

/// Where a path leads, and by which links.
struct Route {
    real: PathBuf,
    links: Vec<(PathBuf, PathBuf)>,
}

impl Layout {
    pub fn new(
        vaults: Vec<PathBuf>,
        untrusted: Vec<PathBuf>,
        user_home: &Path,
    ) -> io::Result<Self> {
        let mut layout = Self::default();
        for path in vaults.iter().map(PathBuf::as_path).chain([user_home]) {
            let Some(real) = layout.follow(path).filter(|real| real.exists()) else { continue };
            if real.parent().is_none() {
                return Err(io::Error::other("HOME is /, which cannot be hidden; set another"));
            }
            layout.mount(&real, &real, if real.is_dir() { Zone::Private } else { Zone::Masked });
        }
        layout.vaults = vaults.iter().map(|vault| layout.real_path(vault)).collect();
        // A repository of dotfiles may be the home itself.
        layout.untrusted = untrusted.into_iter().filter(|it| !user_home.starts_with(it)).collect();
        Ok(layout)
    }

    pub fn mount(&mut self, at: &Path, from: &Path, zone: Zone) {
        self.mounts.insert(at.to_owned(), (zone, from.to_owned()));
    }

    pub fn zone(&self, real: &Path) -> Zone {
        real.ancestors().find_map(|at| self.mounts.get(at)).map_or(Zone::Shown, |(zone, _)| *zone)
    }

    /// Gives the task a directory of its own in place of this one.
    pub fn hide(&mut self, dir: &Path) {
        let Some(real) = self.follow(dir).filter(|it| it.is_dir() && it.parent().is_some()) else {
            return;
        };
        if self.zone(&real) != Zone::Private {
            self.mount(&real, &real, Zone::Private);
        }
        self.hidden.insert(real);
    }

    /// For a path that we have only come across.
    pub fn show(&mut self, path: &Path) {
        if path.canonicalize().is_ok_and(|real| !self.hidden.contains(&real)) {
            self.show_listed(path);
        }
    }

    /// Makes a hidden file or directory appear, read-only.
    pub fn show_listed(&mut self, path: &Path) {
        let Some(real) = path.exists().then(|| self.follow(path)).flatten() else { return };
        let is_kept = self.mounts.contains_key(&real)
            || self.vaults.iter().any(|vault| real.starts_with(vault));
        if self.zone(&real) == Zone::Private && !is_kept && (real.is_dir() || real.is_file()) {
            self.mount(&real, &real, Zone::Shown);
        }
    }

    pub fn protect_if_writable(&mut self, path: &Path) {
        let real = self.real_path(path);
        if self.zone(&real) == Zone::Writable && !self.mounts.contains_key(&real) {
            self.mount(&real, &real, Zone::Shown);
        }
    }

    /// Where the task can be given a file of its own that it finds at `path`, if it can.
    pub fn private_place(&mut self, path: &Path) -> Option<PathBuf> {
        let place = self.follow(path.parent()?)?.join(path.file_name()?);
        let is_free =
            self.mounts.range(place.clone()..).next().is_none_or(|(at, _)| !at.starts_with(&place));
        (is_free && self.zone(&place) == Zone::Private).then_some(place)
    }

    pub fn real_path(&self, path: &Path) -> PathBuf {
        route(path).map_or_else(|| path.to_owned(), |route| route.real)
    }

    /// Where `path` leads, unless that is by a link that the task could have made.
    pub fn trusted_path(&self, path: &Path) -> Option<PathBuf> {
        self.trusted_route(path).map(|route| route.real)
    }

    fn trusted_route(&self, path: &Path) -> Option<Route> {
        route(path).filter(|it| it.links.iter().all(|(link, _)| self.trusts(link)))
    }

    pub fn trusts(&self, real: &Path) -> bool {
        self.zone(real) != Zone::Writable && !self.untrusted.iter().any(|dir| real.starts_with(dir))
    }

    /// The same, and it will lead there inside too.
    pub fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let Route { real, links } = self.trusted_route(path)?;
        self.links.extend(links);
        Some(real)
    }

    /// Makes the links and the mount points that lie among the task's own files.
    pub fn make_places(&self, tree: &Tree) -> io::Result<()> {
        for (link, target) in self.links.iter().filter(|it| self.zone(it.0) == Zone::Private) {
            tree.link(link, target)?;
        }
        for (at, zone, from) in self.mounts() {
            match zone == Zone::Private || from.is_dir() {
                _ if zone != Zone::Private && self.zone_around(&at) != Zone::Private => {}
                true => drop(tree.make_dir(&at)?),
                false => tree.write(&at, b"")?,
            }
        }
        Ok(())
    }

    fn zone_around(&self, at: &Path) -> Zone {
        self.zone(at.parent().unwrap_or(at))
    }

    /// In the order in which they are to be made: where, as what, and from where.
    pub fn mounts(&self) -> Vec<(PathBuf, Zone, PathBuf)> {
        let mut all = BTreeMap::new();
        for (at, (zone, from)) in &self.mounts {
            match (self.zone_around(at), zone) {
                (Zone::Private, Zone::Private | Zone::Masked) => continue,
                (Zone::Shown, Zone::Shown) if at == from => continue,
                // A mount point cannot be renamed, but a directory above it could, and take it away.
                (Zone::Writable, _) => {
                    let above = at.ancestors().skip(1);
                    for dir in above.take_while(|dir| !self.mounts.contains_key(*dir)) {
                        all.insert(dir, (Zone::Writable, dir));
                    }
                }
                _ => {}
            }
            all.insert(at, (*zone, from));
        }
        all.into_iter().map(|(at, (zone, from))| (at.to_owned(), zone, from.to_owned())).collect()
    }

    pub fn writable(&self) -> Vec<PathBuf> {
        let may_write = |zone| matches!(zone, Zone::Private | Zone::Writable);
        let tops = self
            .mounts
            .iter()
            .filter(|(at, it)| may_write(it.0) && !may_write(self.zone_around(at)));
        tops.map(|(at, _)| at.clone()).chain(["/dev", "/proc"].map(Into::into)).collect()
    }
}

/// The end of `path` need not exist.
fn route(path: &Path) -> Option<Route> {
    let (mut route, mut rest) = (Route { real: "/".into(), links: Vec::new() }, path.to_owned());
    while let Some(next) = rest.components().next() {
        let mut after: PathBuf = rest.components().skip(1).collect();
        match next {
            Component::ParentDir => drop(route.real.pop()),
            Component::CurDir | Component::Prefix(_) => {}
            Component::RootDir | Component::Normal(_) => route.real.push(next),
        }
        if let Ok(target) = route.real.read_link() {
            after = target.join(after);
            route.links.push((route.real.clone(), target));
            route.real.pop();
        }
        rest = Some(after).filter(|_| route.links.len() <= MOST_LINKS)?;
    }
    path.is_absolute().then_some(route)
}
