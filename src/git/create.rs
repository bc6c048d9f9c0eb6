//! Planning and making a worktree in which the project's tests can run.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    thread,
};

use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::{
    Error,
    checkout::{Checkout, common_dir},
    command::{Git, records},
    copy,
    notes::{Notes, Part, Submodule, Trust},
    snapshot::GITLINK,
};
use crate::{
    os,
    task::{Prepared, Worktree},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub worktree: Worktree,
    /// Where the task runs: the directory in the worktree that answers to the one asked for.
    pub cwd: PathBuf,
}

/// What a new worktree gets besides the committed files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Extras {
    pub copy: Vec<String>,
    /// For one in which a merge is checked: the task's own, whose filters it has.
    pub like: Option<Worktree>,
    /// The ignored files come from that one too, all of them.
    pub with_its_files: bool,
    /// Its setup has passed, so the new files that are first found there are not the agent's.
    pub is_set_up: bool,
}

/// Decides on a worktree at `path`, from `base` or else the `HEAD` of `cwd`'s repository. Writes
/// nothing.
pub fn plan(cwd: &Path, path: &Path, branch: &str, base: Option<&str>) -> Result<Plan, Error> {
    let git = Git::within(cwd);
    let repository = git.path(&["rev-parse", "--show-toplevel"]).map_err(|error| match error {
        Error::Failed { message, .. }
            if message.contains("not a git repository") || message.contains("a work tree") =>
        {
            Error::NoRepository(cwd.to_owned())
        }
        error => error,
    })?;
    let name = base.unwrap_or("HEAD");
    let commit = git.commit(name)?.ok_or_else(|| match base {
        Some(base) => Error::Refused(format!("the `base` {base:?} is no branch or commit there")),
        None => Error::NoCommit(repository.clone()),
    })?;
    let onto = match git.branch_of(name)? {
        None if base.is_some() => git.branch_of("HEAD")?,
        named => named,
    };
    let real = fs::canonicalize(cwd)?;
    let below = real.strip_prefix(&repository).map_err(|_| Error::NoRepository(cwd.to_owned()))?;
    // A branch cannot lie in another, as in a directory.
    let first = branch.split('/').next().unwrap_or_default();
    let is_taken = git.commit(&format!("refs/heads/{first}"))?.is_some();
    let branch = if is_taken { branch.replacen('/', "-", 1) } else { branch.to_owned() };
    Ok(Plan {
        cwd: path.iter().chain(below).collect(),
        worktree: Worktree {
            path: path.to_owned(),
            branch,
            base: commit,
            onto,
            repository,
            changes: None,
        },
    })
}

/// Makes the worktree and `cwd` unless they are there.
pub fn create(worktree: &Worktree, cwd: &Path, extras: &Extras) -> Result<Prepared, Error> {
    let mut notes = Notes::of(&worktree.path)?;
    let parts = notes.parts(worktree);
    let is_new = !Checkout::find(&parts[0])?.is_some_and(|found| found.is_whole());
    let mut warnings = Vec::new();
    if is_new {
        discard_parts(&parts)?;
        let trust = match &extras.like {
            Some(other) => Notes::of(&other.path)?.trust,
            None if Notes::file(&worktree.path).exists() => notes.trust,
            None => Trust::of(&worktree.repository)?,
        };
        notes = Notes { trust, ..Notes::default() };
        let top = notes.parts(worktree).swap_remove(0);
        warnings = thread::scope(|scope| {
            let dirty = scope.spawn(|| uncommitted(&top));
            let mut warnings = fill(&top, &mut notes, extras)?;
            warnings.splice(..0, dirty.join().unwrap_or(Ok(None))?);
            Ok::<_, Error>(warnings)
        })?;
    } else if extras.is_set_up && !notes.knows_setup {
        warnings.extend(note_setup(&parts[0], notes, cwd)?);
    }
    make_within(&worktree.path, cwd)?;
    Ok(Prepared { warnings, is_new })
}

/// Keeps what the setup has made out of commits. Returns a warning if git would not have.
fn note_setup(top: &Part, mut notes: Notes, cwd: &Path) -> Result<Option<String>, Error> {
    let Some(checkout) = Checkout::find(top)? else { return Ok(None) };
    let new =
        ["ls-files", "--others", "--exclude-standard", "--directory", "--no-empty-directory", "-z"];
    let listing = checkout.on_files()?.run(&new)?;
    let made = records(&listing).map(|name| PathBuf::from(OsStr::from_bytes(name)));
    let made: Vec<_> = made.filter(|it| !cwd.starts_with(top.worktree.path.join(it))).collect();
    let names: Vec<_> = made.iter().take(5).map(|path| path.display().to_string()).collect();
    notes.copied.extend(made);
    notes.knows_setup = true;
    notes.store(&top.worktree.path)?;
    let effect = "which git does not ignore; that is left out of the task's work";
    Ok((!names.is_empty()).then(|| format!("the setup has made {}, {effect}", names.join(", "))))
}

/// A committed link must not lead this, or the task, out of the worktree.
fn make_within(top: &Path, dir: &Path) -> Result<(), Error> {
    let existing = dir.ancestors().find_map(|part| part.canonicalize().ok()).unwrap_or_default();
    match existing.starts_with(top.canonicalize()?) {
        true => Ok(fs::create_dir_all(dir)?),
        false => Err(Error::Refused(format!("{} leads out of the worktree", dir.display()))),
    }
}

fn fill(top: &Part, notes: &mut Notes, extras: &Extras) -> Result<Vec<String>, Error> {
    let (worktree, mut warnings) = (&top.worktree, Vec::new());
    let checkout = Checkout::add(top)?;
    warnings.extend(missing_filters(&checkout)?);
    let mut due = vec![top.clone()];
    while let Some(outer) = due.pop() {
        for (path, base) in gitlinks(&outer)? {
            let (path, users) = (outer.prefix.join(&path), outer.worktree.repository.join(&path));
            let shown = path.display();
            if !users.join(".git").exists() || Git::within(&users).commit(&base)?.is_none() {
                let remedy = "run `git submodule update --init` in your checkout, then start again";
                warnings.push(format!(
                    "the submodule {shown} is empty, as you do not have it; {remedy}"
                ));
                continue;
            }
            let inherited = extras.like.iter().map(|it| &it.path).chain([&worktree.repository]);
            let known =
                inherited.filter(|it| super::notes::is_workspace(it)).flat_map(|it| Notes::of(it));
            let known = known.flat_map(|notes| notes.submodules).find(|it| it.path == path);
            let trust = known.map_or_else(|| Trust::of(&users), |it| Ok(it.trust))?;
            notes.submodules.push(Submodule { path, common: common_dir(&users)?, base, trust });
            // First, so that a crash leaves none that is not known.
            notes.store(&worktree.path)?;
            let inner = notes.parts(worktree).swap_remove(notes.submodules.len());
            Checkout::add(&inner)?.mark_whole()?;
            due.push(inner);
        }
    }
    let copied = copy::ignored_files(&checkout, extras)?;
    notes.copied = copied.paths;
    warnings.extend(copied.warnings);
    notes.store(&worktree.path)?;
    checkout.mark_whole().map(|()| warnings)
}

/// Its submodules, with their commits.
pub fn gitlinks(part: &Part) -> Result<Vec<(PathBuf, String)>, Error> {
    if !part.worktree.path.join(".gitmodules").exists() {
        return Ok(Vec::new());
    }
    let git = Git::within(&part.worktree.repository).trusting(&part.trust)?;
    let listing = git.run(&["ls-tree", "-r", "-z", &part.worktree.base])?;
    let link = |entry: &[u8]| {
        let rest = entry.strip_prefix(format!("{GITLINK} commit ").as_bytes())?;
        let (commit, path) = rest.split_at(rest.iter().position(|byte| *byte == b'\t')?);
        Some((OsStr::from_bytes(&path[1..]).into(), String::from_utf8_lossy(commit).into_owned()))
    };
    Ok(records(&listing).filter_map(link).collect())
}

/// Removes a worktree with no regard for what is in it.
pub fn discard(worktree: &Worktree) -> Result<(), Error> {
    if !worktree.path.exists() && !Notes::file(&worktree.path).exists() {
        return Ok(());
    }
    discard_parts(&Notes::of(&worktree.path)?.parts(worktree))?;
    Ok(os::remove_tree(&worktree.path)
        .and_then(|()| os::remove_tree(&Notes::file(&worktree.path)))?)
}

fn discard_parts(parts: &[Part]) -> Result<(), Error> {
    let found = parts.iter().rev().filter_map(|part| Checkout::find(part).transpose());
    for checkout in found.collect::<Result<Vec<_>, _>>()? {
        if checkout.part.is_top() {
            os::remove_tree(&checkout.part.worktree.path)?;
        }
        checkout.unregister()?;
    }
    Ok(())
}

fn uncommitted(top: &Part) -> Result<Option<String>, Error> {
    let repository = &top.worktree.repository;
    let git = Git::within(repository).trusting(&top.trust)?;
    let status = git.run(&["status", "--porcelain", "-unormal", "--ignore-submodules=dirty"])?;
    let warning = || {
        format!(
            "{} has uncommitted changes, which the worktree does not have",
            repository.display()
        )
    };
    Ok((!status.is_empty()).then(warning))
}

/// Warns of filters that the project's files ask for and the user has not set up.
fn missing_filters(checkout: &Checkout) -> Result<Option<String>, Error> {
    let search = ["grep", "--cached", "-h", "filter=", "--", ":(glob)**/.gitattributes"];
    let committed = checkout.on_files()?.ask(&search)?.unwrap_or_default();
    let local = fs::read_to_string(checkout.common.join("info/attributes")).unwrap_or_default();
    let rules =
        committed.lines().chain(local.lines()).filter(|line| !line.trim_start().starts_with('#'));
    let mut names =
        rules.flat_map(str::split_whitespace).filter_map(|word| word.strip_prefix("filter="));
    Ok(names.find(|name| !checkout.part.trust.has_filter(name)).map(|name| {
        format!(
            "the git filter {:?} is not set up in your checkout, so its files are as git stores \
             them, and one that the task writes is committed as it is: whole and not encrypted",
            crate::task::text::one_line(name, 60)
        )
    }))
}
