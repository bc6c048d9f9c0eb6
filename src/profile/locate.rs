//! Finds a program: on PATH, then where installers put things that a daemon's PATH lacks.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::File,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Profile;

/// Tried after a profile's own `search_paths`. One whose variable is not set is skipped.
const COMMON: &[&str] = &[
    "~/.local/bin",
    "$NVM_DIR/versions/node/*/bin",
    "~/.nvm/versions/node/*/bin",
    "~/.config/nvm/versions/node/*/bin",
    "$FNM_DIR/node-versions/*/installation/bin",
    "~/.local/share/fnm/node-versions/*/installation/bin",
    "~/.fnm/node-versions/*/installation/bin",
    "~/.local/share/mise/installs/node/*/bin",
    "~/.asdf/installs/nodejs/*/bin",
    "$VOLTA_HOME/bin",
    "~/.volta/bin",
    "$BUN_INSTALL/bin",
    "~/.bun/bin",
    "$PNPM_HOME",
    "~/.local/share/pnpm",
    "~/.local/share/pnpm/bin",
    "$NPM_CONFIG_PREFIX/bin",
    "~/.npm-global/bin",
    "~/.npm-packages/bin",
    "~/.yarn/bin",
    "~/.cargo/bin",
    "~/bin",
    "$HOMEBREW_PREFIX/bin",
    "~/.linuxbrew/bin",
    "/home/linuxbrew/.linuxbrew/bin",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    pub path: PathBuf,
    /// A directory to put first on the program's PATH, such as the one with its `node`.
    pub beside: Option<PathBuf>,
}

/// Where a program was found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ProgramSource)]
pub enum Source {
    /// A command on PATH.
    Command,
    /// One of the fallback paths, or a path in the configuration.
    Path,
    #[default]
    Missing,
}

impl Profile {
    /// Looks on the disk each time and runs nothing, so that starting a task can afford it.
    pub fn locate(&self) -> Option<Found> {
        let (found, _) = Env(&self.env).discover(&[self.program()], &self.search_paths)?;
        is_executable(&found.path).then_some(found)
    }

    /// What a pattern matches. A relative one is tried in each directory from the root to `cwd`.
    pub fn find_paths(&self, pattern: &str, cwd: &Path) -> Vec<PathBuf> {
        let env = Env(&self.env);
        if pattern.starts_with(['/', '~', '$']) {
            return env.glob(pattern);
        }
        let within = |dir: &Path| {
            let pattern = Path::new(&glob::Pattern::escape(&dir.to_string_lossy())).join(pattern);
            glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten()
        };
        cwd.ancestors().collect::<Vec<_>>().into_iter().rev().flat_map(within).collect()
    }
}

/// The daemon's environment with a profile's `env` over it: what the program itself will see.
#[derive(Debug, Clone, Copy)]
pub struct Env<'a>(pub &'a BTreeMap<String, String>);

impl Env<'_> {
    pub const DAEMON: Env<'static> = Env(&BTreeMap::new());

    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<OsString> {
        let value = self.0.get(name).map(OsString::from).or_else(|| env::var_os(name));
        value.filter(|value| !value.is_empty())
    }

    /// Splits off a leading `~` or `$VARIABLE` and gives its value. `None` if it has none.
    fn split<'p>(&self, path: &'p str) -> Option<(PathBuf, &'p str)> {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        let start = match first.strip_prefix('$') {
            Some(name) => self.get(name.trim_matches(['{', '}']))?.into(),
            None if first == "~" => self.get("HOME").map(PathBuf::from).or_else(env::home_dir)?,
            None => return Some((PathBuf::new(), path)),
        };
        Some((start, rest))
    }

    /// The first of these paths whose variable is set.
    pub fn path(&self, choices: &[&str]) -> PathBuf {
        let first = choices.iter().find_map(|path| self.split(path));
        first.map(|(start, rest)| start.iter().chain(Path::new(rest)).collect()).unwrap_or_default()
    }

    /// What a pattern matches, the highest version first.
    pub fn glob(&self, pattern: &str) -> Vec<PathBuf> {
        let Some((start, rest)) = self.split(pattern) else { return Vec::new() };
        if !rest.contains(['*', '?', '[']) {
            return vec![self.path(&[pattern])];
        }
        let pattern = Path::new(&glob::Pattern::escape(&start.to_string_lossy())).join(rest);
        let matches = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
        let mut matches: Vec<_> = matches.collect();
        matches.sort_by_cached_key(|path| Reverse(numbers(&path.to_string_lossy())));
        matches
    }

    pub fn on_path(&self) -> Vec<PathBuf> {
        // A relative entry would mean another file in each task's directory.
        let path = self.get("PATH").unwrap_or_default();
        env::split_paths(&path).filter(|dir| dir.is_absolute()).collect()
    }

    fn npm_prefix(&self) -> Option<String> {
        let settings = std::fs::read_to_string(self.path(&["~/.npmrc"])).ok()?;
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        let (_, prefix) = pairs.find(|(key, _)| key.trim() == "prefix")?;
        Some(format!("{}/bin", prefix.trim().trim_matches('"')))
    }

    /// The first of `names` that can be run. Failing that, the first that is there at all, so
    /// that the doctor can say what is wrong with it.
    pub fn discover(&self, names: &[&str], search_paths: &[String]) -> Option<(Found, Source)> {
        let (path, source) = self.search(names, search_paths)?;
        Some((Found { beside: self.node_for(&path), path }, source))
    }

    fn search(&self, names: &[&str], search_paths: &[String]) -> Option<(PathBuf, Source)> {
        let (written, bare): (Vec<&str>, Vec<&str>) = names.iter().partition(|n| n.contains('/'));
        let within = |dir: PathBuf| bare.iter().map(move |name| dir.join(name));
        let written = written.iter().filter_map(|p| std::path::absolute(self.path(&[p])).ok());
        let dirs = self.on_path();
        let on_path = bare.iter().flat_map(|name| dirs.iter().map(move |dir| dir.join(name)));
        let patterns = (search_paths.iter().cloned())
            .chain(COMMON.iter().map(|pattern| pattern.to_string()))
            .chain(std::iter::once_with(|| self.npm_prefix()).flatten());
        let fallbacks = patterns
            .flat_map(|pattern| self.glob(&pattern))
            .flat_map(|place| if place.is_file() { vec![place] } else { within(place).collect() });
        let candidates = (written.map(|path| (path, Source::Path)))
            .chain(on_path.map(|path| (path, Source::Command)))
            .chain(fallbacks.map(|path| (path, Source::Path)))
            .filter(|(path, _)| path.symlink_metadata().is_ok() && !path.is_dir());
        let mut unusable = None;
        for candidate in candidates {
            if is_executable(&candidate.0) {
                return Some(candidate);
            }
            unusable.get_or_insert(candidate);
        }
        unusable
    }

    /// The directory of the `node` that `program` was installed for, unless PATH leads there.
    fn node_for(&self, program: &Path) -> Option<PathBuf> {
        let has_node = |dir: &PathBuf| is_executable(&dir.join("node"));
        let dirs = self.on_path();
        let usual = dirs.iter().find(|dir| has_node(dir));
        let needs_node = interpreter(program).is_some_and(|name| name == "node");
        // The system's directories must not overtake what the user has put first on PATH.
        let own = program.parent().map(Path::to_owned).filter(|dir| !dir.starts_with("/usr"));
        match own.filter(has_node) {
            Some(own) if needs_node || !dirs.contains(&own) => {
                Some(own).filter(|o| Some(o) != usual)
            }
            None if needs_node && usual.is_none() => {
                Some(self.search(&["node"], &[])?.0.parent()?.to_owned())
            }
            _ => None,
        }
    }
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The program that a script's `#!` line names, looking through `env`.
pub fn interpreter(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(script.is_file().then_some(script)?).ok()?.take(256).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    let mut words = start.strip_prefix("#!")?.lines().next()?.split_whitespace();
    words.find(|word| !word.ends_with("/env") && !word.starts_with('-')).map(str::to_owned)
}

/// The numbers in a text, by which versions compare.
pub fn numbers(text: &str) -> Vec<u64> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
