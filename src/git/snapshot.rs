//! A checkout's files, staged in an index of our own.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use fs_err::{self as fs, File};
use tempfile::TempDir;

use super::{
    Error,
    command::{Git, after, records},
};
use crate::{os, task::is_covered};

pub struct Snapshot {
    pub git: Git,
    top: PathBuf,
    scratch: TempDir,
}

/// One line of git's raw comparison.
#[derive(Debug)]
pub struct Entry {
    pub modes: [String; 2],
    pub blobs: [String; 2],
    pub status: char,
    pub path: PathBuf,
    /// Of a file that was renamed.
    pub from: Option<PathBuf>,
}

/// Reads the output of `--raw -z`, and leaves what follows it in `fields`.
pub fn entries<'a>(fields: &mut std::iter::Peekable<impl Iterator<Item = &'a [u8]>>) -> Vec<Entry> {
    let next = || {
        let head =
            String::from_utf8_lossy(&fields.next_if(|it| it.starts_with(b":"))?[1..]).into_owned();
        let [old_mode, new_mode, old, new, status] =
            <[&str; 5]>::try_from(head.split(' ').collect::<Vec<_>>()).ok()?;
        let mut path = || fields.next().map(|name| PathBuf::from(OsStr::from_bytes(name)));
        let from = status.starts_with('R').then(&mut path).flatten();
        let (modes, blobs) = ([old_mode, new_mode].map(Into::into), [old, new].map(Into::into));
        Some(Entry { modes, blobs, status: status.chars().next()?, path: path()?, from })
    };
    std::iter::from_fn(next).collect()
}

impl Entry {
    /// For `update-index --index-info`: makes the file what it was before. A mode of 0 removes it.
    pub fn as_before(&self) -> Vec<u8> {
        index_line(&self.modes[0], &self.blobs[0], &self.path)
    }
}

pub fn index_line(mode: &str, blob: &str, path: &Path) -> Vec<u8> {
    [format!("{mode} {blob}\t").as_bytes(), path.as_os_str().as_bytes()].concat()
}

impl Snapshot {
    /// `git` works on the files in `top`. Our own go in the directory `beside`.
    pub fn blank(git: Git, top: &Path, beside: &Path) -> Result<Self, Error> {
        let scratch = TempDir::with_prefix_in(scratch_prefix(std::process::id()), beside)?;
        let git = git.with("GIT_INDEX_FILE", scratch.path().join("index"));
        Ok(Self { git, top: top.to_owned(), scratch })
    }

    pub fn index(&self) -> PathBuf {
        self.scratch.path().join("index")
    }

    /// Adds nothing to the repository: new objects go to `own`, or else vanish with the snapshot.
    pub fn apart(mut self, borrowed: &Path, own: Option<&Path>) -> Result<Self, Error> {
        let objects = own.unwrap_or(self.scratch.path()).join("objects");
        if !objects.join("info/alternates").exists() {
            fs::create_dir_all(objects.join("info"))?;
            fs::write(objects.join("info/alternates"), borrowed.as_os_str().as_bytes())?;
        }
        self.git = self.git.clone().with("GIT_OBJECT_DIRECTORY", objects);
        Ok(self)
    }

    /// The checkout's own index spares us reading the files that have not changed.
    pub fn begin_from(&self, index: &Path, base: &str) -> Result<(), Error> {
        if copy_with_time(index, &self.index()).is_err() {
            self.git.run(&["read-tree", base])?;
        }
        unhide(&self.git, |path| self.top.join(path).symlink_metadata().is_ok())
    }

    /// Has these files of `base` read, since an agent can make its index say that they are unchanged.
    pub fn doubt(&self, base: &str, patterns: &[String]) -> Result<(), Error> {
        if patterns.is_empty() {
            return Ok(());
        }
        let is_sparse = self
            .git
            .ask(&["config", "--bool", "core.sparseCheckout"])?
            .is_some_and(|it| it == "true");
        let listing = self.git.run(&["ls-tree", "-r", "-z", base])?;
        let is_meant = |entry: &&[u8]| {
            let name = after(b'\t', entry).unwrap_or_default();
            let path = Path::new(OsStr::from_bytes(&name));
            is_covered(patterns, path) && (!is_sparse || self.top.join(path).exists())
        };
        self.git.put_in_index(
            &records(&listing).filter(is_meant).map(<[u8]>::to_vec).collect::<Vec<_>>(),
        )
    }

    /// Like `git add --all`, which would run `git status` in submodules, under their settings. A
    /// changed file over `largest` bytes is not read, and a short binary one stands in for it.
    pub fn add_all(&self, base: &str, largest: u64) -> Result<(), Error> {
        let git = &self.git;
        let list_new = |git: &Git| git.run(&["ls-files", "--others", "--exclude-standard", "-z"]);
        git.run_on(&["update-index", "--force-remove"], &self.stray_gitlinks(base)?)?;
        let changed =
            git.run(&["diff-files", "--name-status", "-z", "--ignore-submodules=dirty"])?;
        let (mut deleted, mut present) = (Vec::new(), Vec::new());
        for [status, path] in records(&changed).collect::<Vec<_>>().as_chunks().0 {
            if *status == b"D" { &mut deleted } else { &mut present }.push(path.to_vec());
        }
        git.run_on(&["update-index", "--force-remove"], &deleted)?;

        // Git lists a repository within the worktree as `name/`. Its files are work like any other.
        let mut repositories = vec![Vec::new()];
        while let Some(prefix) = repositories.pop() {
            let mut git = git.clone();
            if !prefix.is_empty() {
                let dir = self.top.join(OsStr::from_bytes(&prefix));
                git = git.on_files(&dir).with("GIT_INDEX_FILE", self.scratch.path().join("none"));
            }
            for name in records(&list_new(&git)?) {
                let list = if name.ends_with(b"/") { &mut repositories } else { &mut present };
                list.push([&prefix, name].concat());
            }
        }
        let is_large = |name: &Vec<u8>| {
            let file = self.top.join(OsStr::from_bytes(name)).symlink_metadata();
            file.is_ok_and(|file| file.len() > largest)
        };
        let (large, present): (Vec<_>, Vec<_>) = present.into_iter().partition(is_large);
        git.run_on(&["update-index", "--add", "--remove", "--replace"], &present)?;
        self.stage_stand_ins(&large)
    }

    fn stage_stand_ins(&self, names: &[Vec<u8>]) -> Result<(), Error> {
        let stand_in = self.scratch.path().join("large");
        for name in names {
            let path = Path::new(OsStr::from_bytes(name));
            let file = self.top.join(path).symlink_metadata()?;
            fs::write(&stand_in, format!("\0{path:?} {} {:?}", file.len(), file.modified()?))?;
            let hash = ["hash-object", "-w", "--no-filters", "--"].map(OsStr::new);
            let blob = self.git.run(&[&hash[..], &[stand_in.as_os_str()]].concat())?;
            self.git.put_in_index(&[index_line(
                "100644",
                String::from_utf8_lossy(&blob).trim(),
                path,
            )])?;
        }
        Ok(())
    }

    /// Repositories that `git add` has staged as a bare commit id, which nobody could fetch.
    fn stray_gitlinks(&self, base: &str) -> Result<Vec<Vec<u8>>, Error> {
        let is_new_link = |it: &Entry| it.modes[1] == GITLINK && it.modes[0] != GITLINK;
        let links = self.differences(base)?.into_iter().filter(is_new_link);
        let mut links: Vec<_> = links.map(|it| it.path.as_os_str().as_bytes().to_vec()).collect();
        if !links.is_empty() && self.top.join(".gitmodules").is_file() {
            let paths = ["config", "-zf", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"];
            // A file that git cannot read declares nothing.
            let declared = self.git.run(&paths).unwrap_or_default();
            let declared: Vec<_> =
                records(&declared).filter_map(|entry| after(b'\n', entry)).collect();
            links.retain(|link| !declared.contains(link));
        }
        Ok(links)
    }

    pub fn differences(&self, base: &str) -> Result<Vec<Entry>, Error> {
        let raw = self.git.run(&[
            "diff-index",
            "--cached",
            "--raw",
            "-z",
            "--ignore-submodules=none",
            base,
            "--",
        ])?;
        Ok(entries(&mut records(&raw).peekable()))
    }
}

/// Takes away the marks with which an index has git overlook a file's changes.
pub fn unhide(git: &Git, is_meant: impl Fn(&Path) -> bool) -> Result<(), Error> {
    let listing = git.run(&["ls-files", "-v", "-z"])?;
    let marked = records(&listing).filter(|entry| matches!(entry[0], b'h' | b's' | b'S'));
    let marked = marked.filter_map(|entry| after(b' ', entry));
    let marked: Vec<_> = marked.filter(|name| is_meant(OsStr::from_bytes(name).as_ref())).collect();
    let marks = ["--no-assume-unchanged", "--no-skip-worktree"];
    marks.iter().try_for_each(|mark| git.run_on(&["update-index", mark], &marked).map(drop))
}

pub const GITLINK: &str = "160000";

fn scratch_prefix(pid: u32) -> String {
    format!(".git-{pid}-")
}

/// Removes the snapshots that the process `pid` left in `beside` when it was killed.
pub fn remove_scratch(beside: &Path, pid: u32) {
    for found in fs::read_dir(beside).into_iter().flatten().flatten() {
        if found.file_name().as_bytes().starts_with(scratch_prefix(pid).as_bytes()) {
            let _ = os::remove_tree(&found.path());
        }
    }
}

/// Git trusts an entry of an index only if the file is older than the index itself.
pub fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    let (mut from, mut to) = (os::open_plain(from)?, File::create(to)?);
    io::copy(&mut from, &mut to)?;
    to.set_modified(from.metadata()?.modified()?)
}
