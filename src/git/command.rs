//! Runs git so that it starts no program that an agent could have named.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::Write,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    thread,
};

use super::{
    Error,
    notes::{Trust, digest_of_fetching, names_program},
};
use crate::task::text;

const SETTINGS: &[(&str, &str)] = &[
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", ""),
    // A split index would write its shared half into the repository.
    ("core.splitIndex", "false"),
    ("core.safecrlf", "false"),
    // Larger files are read in pieces, and compared as binary ones.
    ("core.bigFileThreshold", "32m"),
    ("submodule.recurse", "false"),
    // A file that cannot be had stays a pointer.
    ("lfs.skipdownloaderrors", "true"),
];

/// Where git runs, and with what.
#[derive(Debug, Clone)]
pub struct Git {
    dir: PathBuf,
    env: Vec<(&'static str, OsString)>,
    settings: Vec<(OsString, String)>,
    /// It may fetch and push, through programs that its settings name.
    is_online: bool,
}

impl Git {
    pub fn within(dir: &Path) -> Self {
        let settings = SETTINGS.iter().map(|(key, value)| (key.into(), (*value).into())).collect();
        Self { dir: dir.to_owned(), env: Vec::new(), settings, is_online: false }
    }

    /// Names the files to work on, whatever the settings or a `.git` among them say.
    pub fn on_files(self, dir: &Path) -> Self {
        Self { dir: dir.to_owned(), ..self }.with("GIT_WORK_TREE", dir)
    }

    pub fn with(mut self, variable: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((variable, value.as_ref().to_owned()));
        self
    }

    pub fn online(self) -> Self {
        Self { is_online: true, ..self }
    }

    pub fn settings(&self) -> Result<Vec<(String, String)>, Error> {
        let setting = |record| {
            let record = String::from_utf8_lossy(record);
            let (key, value) = record.split_once('\n').unwrap_or((&record, "true"));
            (key.to_owned(), value.to_owned())
        };
        Ok(records(&self.run(&["config", "--list", "-z"])?).map(setting).collect())
    }

    /// Leaves it the programs of `trust`, and turns off any other, for which there is no common
    /// switch. Needed before git reads or writes files.
    pub fn trusting(mut self, trust: &Trust) -> Result<Self, Error> {
        let settings = self.settings()?;
        for (key, _) in settings.iter().filter(|(key, _)| names_program(key)) {
            if key.contains(char::REPLACEMENT_CHARACTER) {
                return Err(Error::Refused(format!(
                    "the git setting {key:?} is not UTF-8; remove it"
                )));
            }
            let is_command = key.starts_with("filter.") && !key.ends_with(".required");
            self.settings.push((key.into(), if is_command { "" } else { "false" }.to_owned()));
        }
        self.settings.extend(trust.programs.iter().map(|(key, value)| (key.into(), value.clone())));
        Ok(Self { is_online: digest_of_fetching(&settings) == trust.fetching, ..self })
    }

    pub fn run(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>, Error> {
        checked(args, self.output(args)?)
    }

    pub fn text(&self, args: &[&str]) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.run(args)?).trim_end().to_owned())
    }

    pub fn path(&self, args: &[&str]) -> Result<PathBuf, Error> {
        let mut line = self.run(args)?;
        line.pop_if(|last| *last == b'\n');
        Ok(self.dir.join(OsString::from_vec(line)))
    }

    /// For commands that say "no" by exiting with 1. Returns whether it said yes, and its output.
    pub fn try_to(&self, args: &[&str]) -> Result<(bool, Vec<u8>), Error> {
        match self.output(args)? {
            output if output.status.code() == Some(1) => Ok((false, output.stdout)),
            output => Ok((true, checked(args, output)?)),
        }
    }

    pub fn ask(&self, args: &[&str]) -> Result<Option<String>, Error> {
        let (yes, output) = self.try_to(args)?;
        Ok(yes.then(|| String::from_utf8_lossy(&output).trim_end().to_owned()))
    }

    /// The branch that `name` stands for, if it is one.
    pub fn branch_of(&self, name: &str) -> Result<Option<String>, Error> {
        let full = self.ask(&["rev-parse", "--quiet", "--verify", "--symbolic-full-name", name])?;
        Ok(full.and_then(|full| Some(full.strip_prefix("refs/heads/")?.to_owned())))
    }

    /// In the user's name if git knows it, and otherwise in ours.
    pub fn commit_tree(
        &self,
        tree: &str,
        parents: &[impl AsRef<str>],
        message: &str,
    ) -> Result<String, Error> {
        let mut args = vec!["commit-tree", "--no-gpg-sign", "-m", message, tree];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent.as_ref()]));
        self.text(&args).or_else(|_| {
            let git = self
                .clone()
                .with("GIT_AUTHOR_NAME", "subagentd")
                .with("GIT_COMMITTER_NAME", "subagentd");
            git.with("GIT_AUTHOR_EMAIL", "subagentd@localhost")
                .with("GIT_COMMITTER_EMAIL", "subagentd@localhost")
                .text(&args)
        })
    }

    pub fn commit(&self, name: &str) -> Result<Option<String>, Error> {
        self.ask(&["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")])
    }

    /// Whether `commit` is `tip` or in its history.
    pub fn reaches(&self, tip: &str, commit: &str) -> Result<bool, Error> {
        Ok(tip == commit || self.ask(&["merge-base", "--is-ancestor", commit, tip])?.is_some())
    }

    pub fn run_into(&self, args: &[String], out: &File) -> Result<(), Error> {
        let out = out.try_clone()?;
        checked(args, self.command(args).stdout(out).output().map_err(Error::spawn)?).map(drop)
    }

    /// Gives the command these paths on stdin, each ended by a NUL.
    pub fn run_on(&self, args: &[&str], paths: &[Vec<u8>]) -> Result<Vec<u8>, Error> {
        self.feed(&[args, &["-z", "--stdin"]].concat(), paths)
    }

    /// Each line is a mode, an object and a path, as `ls-tree` gives them.
    pub fn put_in_index(&self, lines: &[Vec<u8>]) -> Result<(), Error> {
        self.feed(&["update-index", "--replace", "-z", "--index-info"], lines).map(drop)
    }

    fn feed(&self, args: &[&str], paths: &[Vec<u8>]) -> Result<Vec<u8>, Error> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let mut command = self.command(args);
        command.stdin(Stdio::piped());
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(Error::spawn)?;
        let (stdin, mut input) = (child.stdin.take(), paths.join(&0));
        input.push(0);
        let output = thread::scope(|scope| {
            // If git stops reading, its exit status tells why.
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(&input)));
            child.wait_with_output()
        });
        checked(args, output.map_err(Error::spawn)?)
    }

    fn output(&self, args: &[impl AsRef<OsStr>]) -> Result<Output, Error> {
        self.command(args).output().map_err(Error::spawn)
    }

    fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new("git");
        command.arg("-C").arg(&self.dir).args(args).stdin(Stdio::null());
        // A daemon that was started from a hook has that hook's repository in its environment.
        let kept = [
            "GIT_AUTHOR_",
            "GIT_COMMITTER_",
            "GIT_CONFIG_",
            "GIT_EXEC_PATH",
            "GIT_CEILING_",
            "GIT_SSH",
            "GIT_SSL_",
            "GIT_ASKPASS",
        ];
        for (name, _) in std::env::vars_os() {
            let starts = |prefix: &str| name.as_bytes().starts_with(prefix.as_bytes());
            if starts("GIT_") && !kept.into_iter().any(starts) || starts("GIT_CONFIG_PARAMETERS") {
                command.env_remove(name);
            }
        }
        // Unlike `-c`, these variables take a key with `=` in it.
        let inherited = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|n| n.parse().ok());
        let inherited: usize = inherited.unwrap_or(0);
        for (at, (key, value)) in (inherited..).zip(&self.settings) {
            command.env(format!("GIT_CONFIG_KEY_{at}"), key);
            command.env(format!("GIT_CONFIG_VALUE_{at}"), value);
        }
        command.envs((!self.is_online).then_some(("GIT_ALLOW_PROTOCOL", "none")));
        command
            .env("GIT_CONFIG_COUNT", (inherited + self.settings.len()).to_string())
            .env("GIT_TERMINAL_PROMPT", "0")
            // Otherwise `git status` refreshes the index.
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("LC_ALL", "C")
            .envs(self.env.iter().cloned());
        command
    }
}

/// The records of output that `-z` has asked for.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

/// What follows the first `separator`.
pub fn after(separator: u8, record: &[u8]) -> Option<Vec<u8>> {
    record.splitn(2, |byte| *byte == separator).nth(1).map(<[u8]>::to_vec)
}

fn checked(args: &[impl AsRef<OsStr>], output: Output) -> Result<Vec<u8>, Error> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = text::plain(&String::from_utf8_lossy(&output.stderr));
    let said = text::tail(said.trim(), 1000).trim_start_matches("fatal: ");
    Err(Error::Failed {
        command: args.first().map(|verb| verb.as_ref().display().to_string()).unwrap_or_default(),
        message: if said.is_empty() { output.status.to_string() } else { said.to_owned() },
    })
}
