//! Judges every command of a script, following it from directory to directory.

use std::{
    cell::Cell,
    path::{Component, Path, PathBuf},
};

use super::{
    Class, Finding, among, denied, parser,
    paths::{Access, Places, is_stream, normalize},
    quote,
    readers::{self, Reading},
    syntax::{self, Input, Scope, Step},
    word::{self, Arg},
    wrappers::{self, Inner, Wrapped},
};

/// How many wrappers deep a command is sought, and how many directories are kept in mind.
const MAX_DEPTH: usize = 16;
const MAX_DIRS: usize = 16;
/// How many arguments one verdict looks at.
const MAX_ARGS: usize = 50_000;
/// Stands for a directory that cannot be told: paths from it lead to nothing that we know.
const NOWHERE: &str = "/proc/unknown/1/2/3/4/5/6/7/8";

/// `unsandboxed`: the CLI wants to run it outside its sandbox, which takes the allow list.
pub fn judge(places: &Places, script: &str, dir: Option<&Path>, unsandboxed: bool) -> Finding {
    let named = places.policy.cwd.join(dir.unwrap_or(Path::new("")));
    let start = match dir {
        Some(dir) => places.resolve(&places.cwd, dir).unwrap_or_else(|| NOWHERE.into()),
        None => places.cwd.clone(),
    };
    let mut judge = Judge {
        places,
        unsandboxed,
        worst: Finding::read(),
        through_link: start != named,
        at: Whereabouts { likely: start.clone(), possible: vec![start.clone()] },
        visited: vec![start],
        fuel: Cell::new(parser::FUEL),
        args_seen: 0,
        depth: 0,
    };
    judge.note(dir.map(|dir| places.judge(&places.cwd, dir, Access::Read)));
    judge.note(places.refuse_mention(script));
    judge.script(script, Input::Inherited);
    if unsandboxed && judge.worst.class == Class::Read {
        return leaves_sandbox();
    }
    judge.worst
}

fn on_list(entry: &[Arg]) -> Finding {
    let words: Vec<_> = entry.iter().map(|arg| arg.text.as_str()).collect();
    Finding::new(Class::Listed, format!("{} is on the allow list", quote(&words.join(" "))))
}

fn leaves_sandbox() -> Finding {
    Finding::other("it would run outside the sandbox and is not on the allow list")
}

/// Where the shell is at some point of the script.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Whereabouts {
    /// If every `cd` so far has worked. A denial rests on this alone.
    likely: PathBuf,
    /// To be allowed, a command must be harmless in all of these.
    possible: Vec<PathBuf>,
}

struct Judge<'a> {
    places: &'a Places<'a>,
    unsandboxed: bool,
    worst: Finding,
    at: Whereabouts,
    visited: Vec<PathBuf>,
    /// The shell came here through a link, so its `cd ..` is not the kernel's.
    through_link: bool,
    fuel: Cell<usize>,
    args_seen: usize,
    depth: usize,
}

impl Judge<'_> {
    fn note(&mut self, finding: impl Into<Option<Finding>>) {
        if let Some(finding) = finding.into().filter(|new| new.class > self.worst.class) {
            self.worst = finding;
        }
    }

    fn script(&mut self, script: &str, input: Input) {
        let mut scopes = Vec::new();
        for step in syntax::steps(script, input, &self.fuel) {
            match step {
                _ if self.worst.class == Class::Forbidden => return,
                Step::Run { words, input } => {
                    let args: Vec<_> = words.iter().flat_map(|word| self.expand(word)).collect();
                    self.command(&args, input, 0);
                }
                Step::Redirect { target, writes } => self.redirect(target, writes),
                Step::Mention(word) => {
                    let args = self.expand(word);
                    self.note(self.refuse_named(&args));
                }
                Step::Script(script) => self.nested(Scope::Subshell, |j| j.script(&script, input)),
                Step::Opaque(reason) => self.note(Finding::other(reason)),
                Step::Enter => scopes.push((self.at.clone(), self.visited.len())),
                Step::Leave(scope) => scopes.pop().into_iter().for_each(|s| self.leave(scope, s)),
            }
        }
    }

    /// `since` is how many directories had been visited when the scope began.
    fn leave(&mut self, scope: Scope, (before, since): (Whereabouts, usize)) {
        match scope {
            Scope::Subshell => self.at = before,
            Scope::Branch => {
                self.at.possible = before.possible;
                self.widen(self.visited[since..].to_vec());
            }
        }
    }

    fn widen(&mut self, dirs: Vec<PathBuf>) {
        for dir in dirs {
            if self.at.possible.len() == MAX_DIRS {
                return self.note(Finding::other("it changes directory too often to follow"));
            } else if !self.at.possible.contains(&dir) {
                self.at.possible.push(dir);
            }
        }
    }

    fn nested(&mut self, scope: Scope, judge: impl FnOnce(&mut Self)) {
        if self.depth == MAX_DEPTH {
            return self.note(Finding::other("it is nested too deeply to judge"));
        }
        let before = (self.at.clone(), self.visited.len());
        self.depth += 1;
        judge(self);
        self.depth -= 1;
        self.leave(scope, before);
    }

    fn expand(&mut self, word: &str) -> Vec<Arg> {
        if self.args_seen > MAX_ARGS {
            return vec![Arg::unknown()];
        }
        let args = word::expand(word, self.places, &self.at.possible);
        self.args_seen += args.len();
        args
    }

    fn redirect(&mut self, target: &str, writes: bool) {
        let access = if writes { Access::Edit } else { Access::Read };
        for target in self.expand(target) {
            if target.is_exact() && is_stream(&target.text) {
                continue;
            }
            let path = Path::new(&target.text);
            if writes {
                self.note(Finding::other(format!("it writes to {}", quote(&target.text))));
            } else if !target.is_exact() {
                self.note(Finding::other("its input is not known before it runs"));
            }
            self.note(self.places.judge(&self.at.likely, path, access));
            // The grammar does not tell reliably which command of a list it belongs to.
            self.note(self.judge_paths(&self.visited, [target.text.as_str()], access));
        }
    }

    /// `covered` is how many of the first words an entry of the allow list has spelled out.
    fn command(&mut self, args: &[Arg], input: Input, covered: usize) {
        let Some(name) = args.first() else { return };
        let has_input = input != Input::Inherited;
        self.note(denied::refuse(args, has_input, &self.at.likely, self.places));
        let covered = covered.max(self.listed(args));
        if among("cd pushd popd", &name.text) {
            return self.change_directory(args);
        }
        if let Some(wrapped) = wrappers::unwrap(args) {
            return self.wrapper(args, wrapped, input, covered);
        }
        // What these print is no path, unless a glob has looked it up.
        let prints = among("echo printf", &name.text);
        self.note(self.refuse_named(args.iter().filter(|arg| !prints || !arg.is_exact())));
        let built_in = match readers::reading(args) {
            Ok(_) if self.unsandboxed => leaves_sandbox(),
            Ok(reading) => self.reading(&reading),
            Err(objection) => objection,
        };
        let by_list = covered > 0 && built_in.class == Class::Other;
        self.note(if by_list { self.allowed(args, covered) } else { built_in });
    }

    /// The length of the longest entry of the allow list that the command starts with.
    fn listed(&self, args: &[Arg]) -> usize {
        let length = |entry: &String| {
            let mut args = args.iter();
            let same = |word| args.next().filter(|arg| arg.is_exact() && arg.text == word);
            entry.split_whitespace().map(same).try_fold(0, |count, arg| arg.map(|_| count + 1))
        };
        self.places.policy.allow.iter().filter_map(length).max().unwrap_or(0)
    }

    fn wrapper(&mut self, args: &[Arg], wrapped: Wrapped, input: Input, covered: usize) {
        let own = match wrapped.inner.first() {
            Some(Inner::Command { from, .. }) => &args[..*from],
            Some(Inner::Script(_)) => &args[..1],
            _ => args,
        };
        self.note(self.refuse_named(own));
        let is_script = matches!(wrapped.inner[..], [Inner::Script(_)]);
        if wrapped.always_asks || is_script || covered < own.len() {
            self.note(wrapped.objection);
        } else if wrapped.objection.is_some() {
            self.note(on_list(&args[..covered.min(args.len())]));
        }
        for inner in wrapped.inner {
            match inner {
                Inner::Command { from, to, open } => {
                    let mut args = args[from..to].to_vec();
                    args.extend(open.then(Arg::unknown));
                    let covered = covered.saturating_sub(from);
                    self.nested(Scope::Branch, |judge| judge.command(&args, input, covered));
                }
                Inner::Script(script) => self.inner_script(&script, input),
                Inner::Input => {
                    let scripts = match input {
                        Input::Text(text) => vec![Arg::exact(text)],
                        Input::Word(word) => self.expand(word),
                        Input::Fed | Input::Inherited => vec![Arg::unknown()],
                    };
                    scripts.iter().for_each(|script| self.inner_script(script, Input::Fed));
                }
            }
        }
    }

    fn inner_script(&mut self, script: &Arg, input: Input) {
        if !script.is_exact() {
            self.note(Finding::other("it runs a script that is not known beforehand"));
        }
        self.nested(Scope::Subshell, |judge| judge.script(&script.text, input));
    }

    fn refuse_named<'a>(&self, args: impl IntoIterator<Item = &'a Arg>) -> Option<Finding> {
        // Only an old bash lets `.*` match the parent: that is worth a question, not a denial.
        let meant = args.into_iter().filter(|arg| arg.is_exact() || !arg.text.ends_with(".."));
        meant.flat_map(Arg::paths).find_map(|p| self.places.refuse(&self.at.likely, p.as_ref()))
    }

    /// The first objection to these paths from any of `dirs`. It is never a denial.
    fn judge_paths<'a>(
        &self,
        dirs: &[PathBuf],
        paths: impl IntoIterator<Item = &'a str>,
        access: Access,
    ) -> Option<Finding> {
        let judge = |path: &'a str| dirs.iter().map(move |dir| (dir, Path::new(path)));
        (paths.into_iter().filter(|path| !is_stream(path)).flat_map(judge))
            .map(|(dir, path)| self.places.judge(dir, path, access))
            .find(|finding| finding.class >= Class::Other)
            .map(|finding| Finding::other(finding.reason))
    }

    fn reading(&self, reading: &Reading) -> Finding {
        let mut dirs = self.at.possible.clone();
        if let Some(start) = reading.repository {
            if let Some(objection) = self.judge_paths(&dirs, [start], Access::Read) {
                return objection;
            }
            dirs = dirs.iter().map(|dir| self.resolve_dir(dir, start.as_ref())).collect();
            if dirs.iter().any(|dir| self.places.looks_like_repository(dir)) {
                return Finding::other("git could take its settings from ordinary files here");
            }
        }
        let paths = reading.paths.iter().copied();
        self.judge_paths(&dirs, paths, reading.access).unwrap_or_else(Finding::read)
    }

    /// The user vouches for the words of the entry. Any other argument may be a file to change.
    fn allowed(&self, args: &[Arg], covered: usize) -> Finding {
        let (entry, rest) = args.split_at(covered.min(args.len()));
        if !rest.iter().all(Arg::is_known) {
            return readers::unknown_arguments(&args[0].text);
        }
        let paths = rest.iter().flat_map(Arg::paths);
        self.judge_paths(&self.at.possible, paths, Access::Edit).unwrap_or_else(|| on_list(entry))
    }

    fn resolve_dir(&self, from: &Path, to: &Path) -> PathBuf {
        self.places.resolve(from, to).unwrap_or_else(|| NOWHERE.into())
    }

    fn change_directory(&mut self, args: &[Arg]) {
        let mut operands = args[1..].iter().filter(|arg| !among("-- -L -P", &arg.text));
        let (target, is_sure) = match operands.next_back() {
            None if args[0].text == "cd" => (self.places.user_home.as_deref(), true),
            Some(arg) if !arg.text.starts_with(['-', '+']) => {
                (Some(Path::new(&arg.text)), arg.is_exact() && operands.next().is_none())
            }
            _ => (None, false),
        };
        let target = target.unwrap_or(Path::new(NOWHERE));
        let before = std::mem::take(&mut self.at.possible);
        let mut after = Vec::new();
        for from in &before {
            let to = self.resolve_dir(from, target);
            self.through_link |= to != normalize(from, target);
            // It may fail and stay: an empty directory cannot be told from a missing one.
            if self.places.list(&to).is_none_or(|names| names.is_empty()) {
                after.push(from.clone());
            }
            after.push(to);
        }
        let goes_up = target.components().any(|part| part == Component::ParentDir);
        if !is_sure || args[0].text != "cd" || goes_up && self.through_link {
            self.note(Finding::other("where it changes directory to is not known beforehand"));
        }
        self.note(self.places.refuse(&self.at.likely, target));
        self.note(self.judge_paths(&before, target.to_str(), Access::Read));
        self.at.likely = self.resolve_dir(&self.at.likely, target);
        if self.visited.len() < MAX_DIRS * MAX_DIRS {
            self.visited.extend(after.iter().cloned());
        } else {
            self.note(Finding::other("it changes directory too often to follow"));
        }
        self.widen(after);
    }
}
