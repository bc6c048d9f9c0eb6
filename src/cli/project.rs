//! `subagentd project`. It edits the config file, and needs no daemon.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use toml_edit::{Array, Item, value};

use super::{
    Places, expand,
    output::{self, DIM},
    show,
};
use crate::{
    api::{ProjectSummary, Projects},
    config::{self, Config},
    sandbox, store,
    task::Mode,
};

const EXAMPLES: &str = "Examples:
  subagentd project add .
  subagentd project add ~/src/app --setup 'npm ci' --check 'npm test' --copy .env
  subagentd project rm app";

/// The first whose file is there gives the suggestions for `setup` and `check`.
const KINDS: [(&str, &str, &str); 16] = [
    ("pnpm-lock.yaml", "pnpm install --frozen-lockfile", "pnpm test"),
    ("bun.lock", "bun install --frozen-lockfile", "bun run test"),
    ("bun.lockb", "bun install --frozen-lockfile", "bun run test"),
    ("yarn.lock", "yarn install --frozen-lockfile", "yarn test"),
    ("package-lock.json", "npm ci", "npm test"),
    ("uv.lock", "uv sync --frozen", "uv run --frozen pytest"),
    ("poetry.lock", "poetry install", "poetry run pytest"),
    ("Pipfile.lock", "pipenv sync --dev", "pipenv run pytest"),
    ("Cargo.lock", "cargo fetch --locked", "cargo test --locked"),
    ("go.sum", "go mod download", "go test ./..."),
    ("Gemfile.lock", "bundle install", "bundle exec rake test"),
    ("composer.lock", "composer install", "composer test"),
    ("package.json", "npm install --no-package-lock", "npm test"),
    ("Cargo.toml", "cargo fetch", "cargo test"),
    (
        "requirements.txt",
        "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt pytest",
        ".venv/bin/python -m pytest",
    ),
    (
        "pyproject.toml",
        "python3 -m venv .venv && .venv/bin/pip install -e . pytest",
        ".venv/bin/python -m pytest",
    ),
];

/// Add, list or remove projects: directories with their own setup, check and defaults
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Project {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a directory a project, or change the one that it is
    #[command(after_help = EXAMPLES)]
    Add(Add),
    /// Show the projects
    #[command(alias = "list")]
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take a project out of the config; its files and tasks stay
    #[command(alias = "remove")]
    Rm { name: String },
}

#[derive(Debug, clap::Args)]
struct Add {
    #[arg(default_value = ".", value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
    /// [default: the directory's]
    #[arg(long)]
    name: Option<String>,
    /// Prepares each new worktree; "" for none [default: from the lock files]
    #[arg(long, value_name = "SCRIPT")]
    setup: Option<String>,
    /// What a task's work must pass; "" for none [default: from the lock files]
    #[arg(long, value_name = "SCRIPT")]
    check: Option<String>,
    /// A change to these files fails the check (repeatable)
    #[arg(long, value_name = "PATTERN")]
    protect: Vec<String>,
    /// Ignored files that each worktree gets (repeatable)
    #[arg(long, value_name = "PATTERN")]
    copy: Vec<String>,
    /// The agent for its tasks
    #[arg(short, long)]
    agent: Option<String>,
    /// [default: auto, where the sandbox works]
    #[arg(short, long)]
    mode: Option<Mode>,
}

impl Project {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let is_new = places.config.as_deref().is_some_and(|file| !expand(file).exists());
        let config = match (&self.action, &places.config) {
            (Action::Add(_), Some(file)) if is_new => Config::parse("", &expand(file))?,
            _ => places.config()?,
        };
        match self.action {
            Action::Add(add) => add.run(places, &config)?,
            Action::Rm { name } => {
                ensure!(
                    config.projects.contains_key(&name),
                    "there is no project {name:?}; `subagentd project ls` lists them"
                );
                config::remove_project(&config.path, &name)?;
            }
            Action::Ls { json } => {
                let projects = config
                    .projects
                    .iter()
                    .map(|(name, it)| ProjectSummary::new(name, it))
                    .collect();
                match json {
                    true => output::print_json(&Projects { projects, problem: None })?,
                    false => print(projects)?,
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print(projects: Vec<ProjectSummary>) -> Result<()> {
    let row = |it: ProjectSummary| {
        let (mode, check) =
            (it.mode.map(|mode| mode.to_string()), it.check.map(|check| check.command));
        [
            it.name,
            it.path.display().to_string(),
            mode.unwrap_or_default(),
            it.setup.unwrap_or_default(),
            check.unwrap_or_default(),
        ]
    };
    show::plain_table(["NAME", "PATH", "MODE", "SETUP", "CHECK"], projects.into_iter().map(row))
        .show()
}

impl Add {
    fn run(mut self, places: &Places, config: &Config) -> Result<()> {
        let dir = fs_err::canonicalize(expand(&self.dir)).context("cannot use that directory")?;
        ensure!(
            dir.is_dir() && dir.to_str().is_some(),
            "{} is no directory with a UTF-8 name",
            dir.display()
        );
        let is_here =
            |project: &crate::api::Project| project.path.canonicalize().is_ok_and(|it| it == dir);
        let known =
            config.projects.iter().find(|(_, project)| is_here(project)).map(|(name, _)| name);
        let name =
            self.name.take().or(known.cloned()).unwrap_or_else(|| config.free_project_name(&dir));
        ensure!(
            known.is_none_or(|known| *known == name),
            "that is the project {:?} already",
            known.unwrap_or(&name)
        );
        ensure!(
            !name.trim().is_empty() && (known.is_some() || !config.projects.contains_key(&name)),
            "the name {name:?} is empty or taken; give another with --name"
        );
        // One that an answer has made holds only its lists.
        let is_bare = config
            .projects
            .get(&name)
            .is_none_or(|it| it.worktree.is_none() && it.mode.is_none() && it.check.is_none());
        let mut entries = if is_bare { self.suggest(places, &dir)? } else { Vec::new() };
        let texts = [
            ("agent", self.agent),
            ("mode", self.mode.map(|it| it.to_string())),
            ("setup", self.setup),
            ("check", self.check),
        ];
        let given = texts.into_iter().filter_map(|(key, text)| Some((key, text?)));
        entries.extend(
            given.map(|(key, text)| (key, if text.is_empty() { Item::None } else { value(text) })),
        );
        entries
            .extend((!self.copy.is_empty()).then(|| ("copy", value(Array::from_iter(self.copy)))));
        if !self.protect.is_empty() {
            let had_check = config.projects.get(&name).is_some_and(|it| it.check.is_some());
            let new_check = entries.iter().find(|(key, _)| *key == "check");
            ensure!(
                new_check.map_or(had_check, |(_, check)| !check.is_none()),
                "--protect is part of a check; give one with --check"
            );
            entries.push(("check.protect", value(Array::from_iter(self.protect))));
        }
        config::set_in_project(&config.path, (&name, &dir), entries)?;

        let stored = Config::load(Some(&config.path))?;
        print(
            stored
                .projects
                .get(&name)
                .map(|it| ProjectSummary::new(&name, it))
                .into_iter()
                .collect(),
        )?;
        output::tell(
            DIM,
            format!(
                "written to {}; now try `subagentd run \"fix the failing test\"` there",
                config.path.display()
            ),
        );
        Ok(())
    }

    fn suggest(&mut self, places: &Places, dir: &Path) -> Result<Vec<(&'static str, Item)>> {
        let is_in_git = dir.ancestors().any(|it| it.join(".git").exists());
        if let Some((file, setup, check)) =
            KINDS.into_iter().find(|(file, ..)| dir.join(file).exists())
        {
            let manifest = std::fs::read_to_string(dir.join("package.json")).unwrap_or_default();
            let is_node = ["npm", "pnpm", "bun", "yarn"].iter().any(|it| check.starts_with(it));
            let has_tests = !is_node
                || manifest.contains("\"test\"") && !manifest.contains("no test specified");
            if self.setup.is_none() && is_in_git || self.check.is_none() && has_tests {
                output::tell(DIM, format!("going by {file}; --setup and --check say otherwise"));
            }
            self.setup = self.setup.take().or(is_in_git.then(|| setup.to_owned()));
            self.check = self.check.take().or(has_tests.then(|| check.to_owned()));
        }
        if self.mode.is_none() {
            match store::make_dir(&places.home()?.staging())
                .and_then(|scratch| sandbox::probe(&scratch))
            {
                Ok(_) => self.mode = Some(Mode::Auto),
                Err(error) => {
                    output::warn(format!("its tasks will ask before commands, as {error}"))
                }
            }
        }
        if !is_in_git {
            output::warn(
                "this is no git repository, so tasks work in place and nothing can be merged",
            );
        }
        Ok(is_in_git.then(|| ("worktree", value(true))).into_iter().collect())
    }
}
