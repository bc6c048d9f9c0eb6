//! Bringing ignored files, such as `.env`, into a new worktree.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use fs_err as fs;

use super::{
    Error,
    checkout::Checkout,
    command::{Git, records},
    create::Extras,
    notes::Notes,
};

/// Patterns of the ignored files that every worktree of a project is to get.
const INCLUDE_FILE: &str = ".worktreeinclude";
/// A directory with one of these has its own path written into its files.
const TIED: [&str; 3] = ["pyvenv.cfg", "CMakeCache.txt", "conda-meta"];

#[derive(Debug, Default)]
pub struct Copied {
    pub paths: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

pub fn ignored_files(checkout: &Checkout, extras: &Extras) -> Result<Copied, Error> {
    let (worktree, mut copied) = (&checkout.part.worktree, Copied::default());
    let (source, names) = match extras.like.as_ref().filter(|_| extras.with_its_files) {
        Some(other) => {
            let part = Notes::of(&other.path)?.parts(other).swap_remove(0);
            let git = Checkout::find(&part)?.map(|it| it.on_files()).transpose()?;
            let all =
                ["ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z"];
            (&other.path, git.map(|git| git.run(&all)).transpose()?.unwrap_or_default())
        }
        None => (&worktree.repository, wanted(&worktree.repository, &extras.copy, &mut copied)?),
    };
    for name in records(&names) {
        let path: PathBuf = Path::new(OsStr::from_bytes(name)).components().collect();
        let (from, to) = (source.join(&path), worktree.path.join(&path));
        // Neither side is left by a link, and nothing that is committed is replaced.
        let is_plain = |path: &Path| path.ancestors().skip(1).all(|dir| !dir.is_symlink());
        if to.symlink_metadata().is_ok() || !is_plain(&to) || !is_plain(&from) {
            continue;
        } else if TIED.iter().any(|name| from.join(name).exists()) {
            let remedy =
                "it still uses your checkout's code, so have `setup` make the worktree's own";
            copied
                .warnings
                .push(format!("the copied {} is tied to its path: {remedy}", path.display()));
        }
        fs::create_dir_all(to.with_file_name(""))?;
        match from.read_link() {
            // Never what it leads to: a confined task may have made it.
            Ok(target) => fs::os::unix::fs::symlink(from.with_file_name("").join(target), &to)?,
            Err(_) => copy_tree(&from, &to)?,
        }
        copied.paths.push(path);
    }
    Ok(copied)
}

/// The names that `patterns` or the include file match and git ignores, each ended by a NUL.
fn wanted(repository: &Path, patterns: &[String], copied: &mut Copied) -> Result<Vec<u8>, Error> {
    let git = Git::within(repository);
    let included = crate::os::open_plain(&repository.join(INCLUDE_FILE))
        .and_then(io::read_to_string)
        .unwrap_or_default();
    // Husky keeps git's hooks in an ignored directory, without which they would be skipped.
    let hooks = git
        .ask(&["config", "--local", "core.hooksPath"])?
        .filter(|dir| !dir.starts_with(['/', '~']));
    let hooks = hooks.map(|dir| format!("/{}", dir.trim_start_matches("./")));
    let own = patterns
        .iter()
        .map(|it| it.strip_prefix('.').filter(|it| it.starts_with('/')).unwrap_or(it));
    let lines = included.trim_start_matches('\u{feff}').lines().map(str::trim_end);
    let all = lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .chain(own)
        .chain(hooks.as_deref());
    let list = |patterns: &mut dyn Iterator<Item = &str>| {
        let options: Vec<_> = patterns.map(|pattern| format!("--exclude={pattern}")).collect();
        let mut command = vec!["ls-files", "--others", "--ignored", "--directory", "-z"];
        command.extend(options.iter().map(String::as_str));
        if options.is_empty() { Ok(Vec::new()) } else { git.run(&command) }
    };
    let matches = list(&mut all.into_iter())?;
    if matches.is_empty() && patterns.is_empty() {
        return Ok(matches);
    }
    let ignored =
        git.run(&["ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z"])?;
    let holds =
        |dir: &[u8], name: &[u8]| dir == name || dir.ends_with(b"/") && name.starts_with(dir);
    let pairs = records(&matches).flat_map(|wanted| records(&ignored).map(move |it| (wanted, it)));
    let both =
        pairs.filter_map(|(a, b)| if holds(a, b) { Some(b) } else { holds(b, a).then_some(a) });
    let both: Vec<_> = both.collect();
    if both.is_empty() && !patterns.is_empty() {
        copied.warnings.push(format!("`copy` matches no ignored file in {}", repository.display()));
    }
    Ok(both.join(&0))
}

pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let mut due = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = due.pop() {
        let kind = fs::symlink_metadata(&from)?.file_type();
        if kind.is_symlink() {
            fs::os::unix::fs::symlink(fs::read_link(&from)?, &to)?;
        } else if kind.is_file() {
            fs::copy(&from, &to)?;
            // Or what was built from other sources would pass for up to date.
            fs::File::open(&to)?.set_modified(fs::metadata(&from)?.modified()?)?;
        } else if kind.is_dir() {
            fs::create_dir(&to)?;
            for entry in fs::read_dir(&from)? {
                let name = entry?.file_name();
                due.push((from.join(&name), to.join(name)));
            }
        }
    }
    Ok(())
}
