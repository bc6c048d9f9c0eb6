//! What a task has changed: counted, file by file, or as a patch.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::{
    Error,
    checkout::{self, Checkout},
    command::{Git, records},
    notes::{self, Notes, Trust},
    snapshot::{Snapshot, copy_with_time, entries},
};
use crate::task::{Change, Changes, Count, FileChange, Spec, Worktree, is_covered};

/// A larger file counts as changed, with no lines: git would take long to read it.
const LARGEST_COUNTED: u64 = 16 * 1024 * 1024;
const MOST_NAMED: usize = 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Subject {
    Worktree(Worktree),
    InPlace(InPlace),
}

/// A task that works in the user's own checkout.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InPlace {
    pub top: PathBuf,
    pub cwd: PathBuf,
    /// Where its snapshots are kept.
    pub store: PathBuf,
    /// It has finished, so what has changed since is not its doing.
    pub is_over: bool,
}

/// The checkout as the task found it.
#[derive(Debug, Serialize, Deserialize)]
struct Baseline {
    admin: PathBuf,
    objects: PathBuf,
    trust: Trust,
    tree: String,
}

/// One repository's files, and what to compare them with.
struct View {
    snapshot: Snapshot,
    base: String,
    prefix: PathBuf,
    /// The directory that counts, from the repository's top.
    within: PathBuf,
    warnings: Vec<String>,
}

impl InPlace {
    fn blank(&self, baseline: &Baseline) -> Result<Snapshot, Error> {
        let git = Git::within(&self.top).with("GIT_DIR", &baseline.admin).on_files(&self.top);
        let blank = Snapshot::blank(
            git.trusting(&baseline.trust)?,
            &self.top,
            &self.store.with_file_name(""),
        )?;
        blank.apart(&baseline.objects, Some(&self.store))
    }

    pub fn take_baseline(&self) -> Result<(), Error> {
        let git = Git::within(&self.top);
        let places = git.text(&["rev-parse", "--absolute-git-dir", "--git-path", "objects"])?;
        let (admin, objects) = places.split_once('\n').unwrap_or_default();
        let trust = Trust::of(&self.top)?;
        let mut baseline = Baseline {
            admin: admin.into(),
            objects: self.top.join(objects),
            trust,
            tree: String::new(),
        };
        let snapshot = self.blank(&baseline)?;
        let head = git.commit("HEAD")?.map_or_else(|| snapshot.git.text(&["write-tree"]), Ok)?;
        snapshot.begin_from(&baseline.admin.join("index"), &head)?;
        snapshot.add_all(&head, LARGEST_COUNTED)?;
        baseline.tree = snapshot.git.text(&["write-tree", "--missing-ok"])?;
        Ok(notes::put(&self.store.join("baseline.json"), &baseline)?)
    }

    fn view(&self, protect: &[String]) -> Result<Option<View>, Error> {
        let Ok(stored) = fs::read(self.store.join("baseline.json")) else { return Ok(None) };
        let baseline: Baseline = serde_json::from_slice(&stored).map_err(std::io::Error::from)?;
        let (snapshot, last) = (self.blank(&baseline)?, self.store.join("index"));
        if !self.is_over || copy_with_time(&last, &snapshot.index()).is_err() {
            snapshot.begin_from(&baseline.admin.join("index"), &baseline.tree)?;
            snapshot.doubt(&baseline.tree, protect)?;
            snapshot.add_all(&baseline.tree, LARGEST_COUNTED)?;
        }
        let within = self.cwd.strip_prefix(&self.top).unwrap_or(Path::new("")).to_owned();
        Ok(Some(View {
            snapshot,
            base: baseline.tree,
            prefix: PathBuf::new(),
            within,
            warnings: Vec::new(),
        }))
    }
}

impl Subject {
    pub fn of(spec: &Spec, is_over: bool) -> Option<Self> {
        let (cwd, store) = (spec.cwd.clone(), spec.stdout_file.with_file_name("baseline"));
        let in_place =
            spec.in_place.clone().map(|top| Self::InPlace(InPlace { top, cwd, store, is_over }));
        spec.worktree.clone().map(|worktree| Self::Worktree(*worktree)).or(in_place)
    }

    /// The directory in which snapshots are made.
    pub fn beside(&self) -> PathBuf {
        match self {
            Self::Worktree(worktree) => worktree.path.with_file_name(""),
            Self::InPlace(in_place) => in_place.store.with_file_name(""),
        }
    }

    fn views(&self, largest: u64, protect: &[String]) -> Result<Vec<View>, Error> {
        let worktree = match self {
            Self::InPlace(in_place) => return Ok(in_place.view(protect)?.into_iter().collect()),
            Self::Worktree(worktree) => worktree,
        };
        let (notes, mut views) = (Notes::of(&worktree.path)?, Vec::new());
        let parts = notes.parts(worktree);
        for part in &parts {
            let is_top = part.is_top();
            let checkout = match Checkout::find(part)? {
                Some(found) if found.is_whole() => found,
                None if is_top => return checkout::ensure_vacant(worktree).map(|()| views),
                Some(_) if is_top => return Ok(views),
                _ => continue,
            };
            let base =
                if is_top { checkout.starting_point(&notes)? } else { part.worktree.base.clone() };
            let snapshot =
                checkout.blank_snapshot()?.apart(&checkout.common.join("objects"), None)?;
            // A submodule's own files are shown, in place of its commit.
            let unmoved: Vec<_> = parts.iter().map(|it| (it.prefix.clone(), None)).collect();
            let fill = || checkout.fill(&snapshot, &base, (largest, protect), &unmoved);
            // A running agent can take a file away while git reads it.
            let warnings = fill().or_else(|_| fill())?;
            views.push(View {
                snapshot,
                base,
                prefix: part.prefix.clone(),
                within: PathBuf::new(),
                warnings,
            });
        }
        Ok(views)
    }

    /// Writes all changes, committed or not, or those of one file, as a patch that `git apply` takes.
    pub fn diff(&self, only: Option<&str>, out: &File) -> Result<(), Error> {
        for view in self.views(u64::MAX, &[])? {
            let mut paths = vec![view.within.to_string_lossy().into_owned()];
            if let Some(only) = only {
                let Some(file) = view.files()?.into_iter().find(|it| it.path == only) else {
                    continue;
                };
                let inner = |path: String| {
                    Some(Path::new(&path).strip_prefix(&view.prefix).ok()?.to_str()?.to_owned())
                };
                paths = [file.path].into_iter().chain(file.from).filter_map(inner).collect();
            }
            let [from, to] = ["a", "b"]
                .map(|side| Path::new(side).join(&view.prefix).join("").display().to_string());
            let options = [
                "--binary".to_owned(),
                format!("--src-prefix={from}"),
                format!("--dst-prefix={to}"),
            ];
            view.snapshot.git.run_into(&view.comparison(&options, &paths), out)?;
        }
        Ok(())
    }

    pub fn files(&self) -> Result<Vec<FileChange>, Error> {
        let lists = self.views(LARGEST_COUNTED, &[])?.into_iter().map(|view| view.files());
        Ok(lists.collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn count(&self, protect: &[String]) -> Result<Count, Error> {
        let views = self.views(LARGEST_COUNTED, protect)?;
        let files = views.iter().map(View::files).collect::<Result<Vec<_>, _>>()?.concat();
        let mut changes = Some(Changes {
            files_changed: files.len() as u64,
            insertions: files.iter().map(|file| file.insertions).sum(),
            deletions: files.iter().map(|file| file.deletions).sum(),
            binary_files: Some(files.iter().map(|it| u32::from(it.binary)).sum())
                .filter(|it| *it > 0),
        });
        match (self, views.first()) {
            (Self::InPlace(it), Some(view)) => {
                fs::rename(view.snapshot.index(), it.store.join("index"))?
            }
            (Self::InPlace(_), None) => changes = None,
            (Self::Worktree(_), _) => {}
        }
        let paths = files.into_iter().flat_map(|file| [file.path].into_iter().chain(file.from));
        let protected =
            paths.filter(|path| is_covered(protect, path.as_ref())).take(MOST_NAMED).collect();
        Ok(Count {
            changes,
            protected,
            warnings: views.into_iter().flat_map(|it| it.warnings).collect(),
        })
    }
}

impl View {
    /// Plumbing, so that the user's taste in diffs (prefixes, colour, context) does not apply.
    fn comparison(&self, options: &[impl AsRef<str>], paths: &[String]) -> Vec<String> {
        // In a submodule, the lines about a rename would lack its directory.
        let renames = if self.prefix.as_os_str().is_empty() { "-M" } else { "--no-renames" };
        let fixed = ["diff-index", "--cached", "--no-ext-diff", "--no-textconv", renames];
        let words =
            fixed.into_iter().chain(options.iter().map(AsRef::as_ref)).chain([&self.base, "--"]);
        let paths =
            paths.iter().filter(|it| !it.is_empty()).map(|path| format!(":(literal){path}"));
        words.map(str::to_owned).chain(paths).collect()
    }

    fn files(&self) -> Result<Vec<FileChange>, Error> {
        let within = [self.within.to_string_lossy().into_owned()];
        let output =
            self.snapshot.git.run(&self.comparison(&["--raw", "--numstat", "-z"], &within))?;
        let mut fields = records(&output).peekable();
        let name = |path: PathBuf| self.prefix.join(path).to_string_lossy().into_owned();
        let files = entries(&mut fields).into_iter().map(|entry| {
            let counts = String::from_utf8_lossy(fields.next().unwrap_or_default()).into_owned();
            entry.from.iter().for_each(|_| _ = fields.nth(1));
            let count =
                |column| counts.split('\t').nth(column).and_then(|it| it.parse().ok()).unwrap_or(0);
            FileChange {
                change: match entry.status {
                    'A' => Change::Added,
                    'D' => Change::Deleted,
                    'R' => Change::Renamed,
                    _ => Change::Modified,
                },
                path: name(entry.path),
                from: entry.from.map(name),
                insertions: count(0),
                deletions: count(1),
                binary: counts.starts_with('-'),
            }
        });
        Ok(files.collect())
    }
}
