//! Judges every command of a script, following it from directory to directory.

use std::{
    cell::Cell,
    path::{Component, Path, PathBuf},
};

use super::{
    Class, Finding, denied, in_list, parser,
    paths::{Access, PathResolver, is_stream, normalize},
    quote,
    readers::{self, Reading},
    substitutions,
    syntax::{self, Input, Scope, Step},
    usual_prefix,
    word::{self, Arg},
    wrappers::{self, Inner, Wrapped},
};

/// How many nested wrappers are followed, and how many possible directories are tracked.
const MAX_DEPTH: usize = 16;
const MAX_DIRS: usize = 16;
/// How many arguments one verdict looks at.
const MAX_ARGS: usize = 50_000;
/// More would not be read before they are allowed.
const MAX_PREFIXES: usize = 5;
/// Stands for an unknown directory. Relative paths from it are outside every known one.
const UNKNOWN_DIR: &str = "/proc/unknown/1/2/3/4/5/6/7/8";

/// `unsandboxed`: the CLI wants to run it outside its sandbox, which only the allow list permits.
/// Also returns the usual prefixes of the commands that are not on that list, and need to be.
pub fn judge(
    resolver: &PathResolver,
    script: &str,
    dir: Option<&Path>,
    unsandboxed: bool,
) -> (Finding, Vec<String>) {
    let named = resolver.policy.cwd.join(dir.unwrap_or(Path::new("")));
    let start = match dir {
        Some(dir) => resolver.resolve(&resolver.cwd, dir).unwrap_or_else(|| UNKNOWN_DIR.into()),
        None => resolver.cwd.clone(),
    };
    let mut judge = Judge {
        resolver,
        unsandboxed,
        worst: Finding::read(),
        unlisted: Vec::new(),
        through_link: start != named,
        at: CurrentDir { likely: start.clone(), possible: vec![start.clone()] },
        visited: vec![start],
        fuel: Cell::new(parser::FUEL),
        args_seen: 0,
        depth: 0,
    };
    judge.record(dir.map(|dir| resolver.judge(&resolver.cwd, dir, Access::Read)));
    judge.record(resolver.refuse_mention(script));
    judge.script(script, Input::Inherited);
    if unsandboxed && judge.worst.class == Class::Read {
        return (leaves_sandbox(), judge.unlisted);
    }
    (judge.worst, judge.unlisted)
}

fn on_allow_list(entry: &[Arg]) -> Finding {
    let words: Vec<_> = entry.iter().map(|arg| arg.text.as_str()).collect();
    Finding::new(Class::Listed, format!("{} is on the allow list", quote(&words.join(" "))))
}

fn leaves_sandbox() -> Finding {
    Finding::other("it would run outside the sandbox and is not on the allow list")
}

/// Where the shell is at some point of the script.
#[derive(Debug, Clone, PartialEq, Eq)]
struct CurrentDir {
    /// The directory if every `cd` so far has worked. Denials are based on this one alone.
    likely: PathBuf,
    /// To be allowed, a command must be harmless in all of these.
    possible: Vec<PathBuf>,
}

struct Judge<'a> {
    resolver: &'a PathResolver<'a>,
    unsandboxed: bool,
    worst: Finding,
    unlisted: Vec<String>,
    at: CurrentDir,
    visited: Vec<PathBuf>,
    /// The shell came here through a link, so `cd ..` may not lead to the real parent.
    through_link: bool,
    fuel: Cell<usize>,
    args_seen: usize,
    depth: usize,
}

impl Judge<'_> {
    fn record(&mut self, finding: impl Into<Option<Finding>>) {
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
                    self.record(self.refuse_named(&args));
                }
                Step::Script(script) => self.nested(Scope::Subshell, |j| j.script(&script, input)),
                Step::Opaque(reason) => self.record(Finding::other(reason)),
                Step::Enter => scopes.push((self.at.clone(), self.visited.len())),
                Step::Exit(scope) => {
                    scopes.pop().into_iter().for_each(|s| self.exit_scope(scope, s))
                }
            }
        }
    }

    /// `since` is how many directories had been visited when the scope began.
    fn exit_scope(&mut self, scope: Scope, (before, since): (CurrentDir, usize)) {
        match scope {
            Scope::Subshell => self.at = before,
            Scope::Branch => {
                self.at.possible = before.possible;
                self.add_possible_dirs(self.visited[since..].to_vec());
            }
        }
    }

    fn add_possible_dirs(&mut self, dirs: Vec<PathBuf>) {
        for dir in dirs {
            if self.at.possible.len() == MAX_DIRS {
                return self.record(Finding::other("it changes directory too often to follow"));
            } else if !self.at.possible.contains(&dir) {
                self.at.possible.push(dir);
            }
        }
    }

    fn nested(&mut self, scope: Scope, judge: impl FnOnce(&mut Self)) {
        if self.depth == MAX_DEPTH {
            return self.record(Finding::other("it is nested too deeply to judge"));
        }
        let before = (self.at.clone(), self.visited.len());
        self.depth += 1;
        judge(self);
        self.depth -= 1;
        self.exit_scope(scope, before);
    }

    fn expand(&mut self, word: &str) -> Vec<Arg> {
        if self.args_seen > MAX_ARGS {
            return vec![Arg::unknown()];
        }
        let args = match substitutions::value(word) {
            Some(arg) => vec![arg],
            None => word::expand(word, self.resolver, &self.at.possible),
        };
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
                self.record(Finding::other(format!("it writes to {}", quote(&target.text))));
            } else if !target.is_exact() {
                self.record(Finding::other("its input is not known before it runs"));
            }
            self.record(self.resolver.judge(&self.at.likely, path, access));
            // The grammar does not tell reliably which command of a list it belongs to.
            self.record(self.judge_paths(&self.visited, [target.text.as_str()], access));
        }
    }

    /// `listed_words` is how many of the first words match an entry of the allow list.
    fn command(&mut self, args: &[Arg], input: Input, listed_words: usize) {
        let Some(name) = args.first() else { return };
        let has_input = input != Input::Inherited;
        self.record(denied::refuse(args, has_input, &self.at.likely, self.resolver));
        let listed_words = listed_words.max(self.listed(args));
        if in_list("cd pushd popd", &name.text) {
            return self.change_directory(args);
        }
        if let Some(wrapped) = wrappers::unwrap(args) {
            return self.wrapper(args, wrapped, input, listed_words);
        }
        // Their arguments are only text, unless a glob has read a directory to produce them.
        let prints = in_list("echo printf", &name.text);
        self.record(self.refuse_named(args.iter().filter(|arg| !prints || !arg.is_exact())));
        let built_in = match readers::reading(args) {
            Ok(_) if self.unsandboxed => leaves_sandbox(),
            Ok(reading) => self.reading(&reading),
            Err(objection) => objection,
        };
        if listed_words == 0 && built_in.class == Class::Other && self.unlisted.len() < MAX_PREFIXES
        {
            let words: Vec<_> = args.iter().map(|it| it.is_exact().then_some(&*it.text)).collect();
            let prefix = usual_prefix(&words).filter(|new| !self.unlisted.contains(new));
            self.unlisted.extend(prefix);
        }
        let by_list = listed_words > 0 && built_in.class == Class::Other;
        self.record(if by_list { self.allowed(args, listed_words) } else { built_in });
    }

    /// The length of the longest entry of the allow list that the command starts with.
    fn listed(&self, args: &[Arg]) -> usize {
        let length = |entry: &String| {
            let mut args = args.iter();
            let same = |word| args.next().filter(|arg| arg.is_exact() && arg.text == word);
            entry.split_whitespace().map(same).try_fold(0, |count, arg| arg.map(|_| count + 1))
        };
        self.resolver.policy.allow.iter().filter_map(length).max().unwrap_or(0)
    }

    fn wrapper(&mut self, args: &[Arg], wrapped: Wrapped, input: Input, listed_words: usize) {
        let own = match wrapped.inner.first() {
            Some(Inner::Command { from, .. }) => &args[..*from],
            Some(Inner::Script(_)) => &args[..1],
            _ => args,
        };
        self.record(self.refuse_named(own));
        let is_script = matches!(wrapped.inner[..], [Inner::Script(_)]);
        if wrapped.always_asks || is_script || listed_words < own.len() {
            self.record(wrapped.objection);
        } else if wrapped.objection.is_some() {
            self.record(on_allow_list(&args[..listed_words.min(args.len())]));
        }
        for inner in wrapped.inner {
            match inner {
                Inner::Command { from, to, open } => {
                    let mut args = args[from..to].to_vec();
                    args.extend(open.then(Arg::unknown));
                    let listed_words = listed_words.saturating_sub(from);
                    self.nested(Scope::Branch, |judge| judge.command(&args, input, listed_words));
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
            self.record(Finding::other("it runs a script that is not known beforehand"));
        }
        self.nested(Scope::Subshell, |judge| judge.script(&script.text, input));
    }

    fn refuse_named<'a>(&self, args: impl IntoIterator<Item = &'a Arg>) -> Option<Finding> {
        // Only an old bash lets `.*` match the parent: so ask about that, and do not deny it.
        let meant = args.into_iter().filter(|arg| arg.is_exact() || !arg.text.ends_with(".."));
        meant.flat_map(Arg::paths).find_map(|p| self.resolver.refuse(&self.at.likely, p.as_ref()))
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
            .map(|(dir, path)| self.resolver.judge(dir, path, access))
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
            if dirs.iter().any(|dir| self.resolver.looks_like_repository(dir)) {
                return Finding::other("git could take its settings from ordinary files here");
            }
        }
        let paths = reading.paths.iter().copied();
        self.judge_paths(&dirs, paths, reading.access).unwrap_or_else(Finding::read)
    }

    /// The user has allowed the words of the entry. Any other argument may be a file to change.
    fn allowed(&self, args: &[Arg], listed_words: usize) -> Finding {
        let (entry, rest) = args.split_at(listed_words.min(args.len()));
        if !rest.iter().all(Arg::is_known) {
            return readers::unknown_arguments(&args[0].text);
        }
        let paths = rest.iter().flat_map(Arg::paths);
        self.judge_paths(&self.at.possible, paths, Access::Edit)
            .unwrap_or_else(|| on_allow_list(entry))
    }

    fn resolve_dir(&self, from: &Path, to: &Path) -> PathBuf {
        self.resolver.resolve(from, to).unwrap_or_else(|| UNKNOWN_DIR.into())
    }

    fn change_directory(&mut self, args: &[Arg]) {
        let mut operands = args[1..].iter().filter(|arg| !in_list("-- -L -P", &arg.text));
        let (target, is_sure) = match operands.next_back() {
            None if args[0].text == "cd" => (self.resolver.user_home.as_deref(), true),
            Some(arg) if !arg.text.starts_with(['-', '+']) => {
                (Some(Path::new(&arg.text)), arg.is_exact() && operands.next().is_none())
            }
            _ => (None, false),
        };
        let target = target.unwrap_or(Path::new(UNKNOWN_DIR));
        let before = std::mem::take(&mut self.at.possible);
        let mut after = Vec::new();
        for from in &before {
            let to = self.resolve_dir(from, target);
            self.through_link |= to != normalize(from, target);
            // The `cd` may fail: to `list`, a missing directory looks the same as an empty one.
            if self.resolver.list(&to).is_none_or(|names| names.is_empty()) {
                after.push(from.clone());
            }
            after.push(to);
        }
        let goes_up = target.components().any(|part| part == Component::ParentDir);
        if !is_sure || args[0].text != "cd" || goes_up && self.through_link {
            self.record(Finding::other("where it changes directory to is not known beforehand"));
        }
        self.record(self.resolver.refuse(&self.at.likely, target));
        self.record(self.judge_paths(&before, target.to_str(), Access::Read));
        self.at.likely = self.resolve_dir(&self.at.likely, target);
        if self.visited.len() < MAX_DIRS * MAX_DIRS {
            self.visited.extend(after.iter().cloned());
        } else {
            self.record(Finding::other("it changes directory too often to follow"));
        }
        self.add_possible_dirs(after);
    }
}
