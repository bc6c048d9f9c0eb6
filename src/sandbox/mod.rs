//! The sandbox: a whole CLI in namespaces of its own, with one way out.
//!
//! ```text
//! keeper ── gate: the proxy, `outside`, and delegation
//!   └─ bwrap ─ launcher ─ CLI ─ commands
//! ```
//!
//! A [`Sandbox`] is made anew for each run, and is [`Confined`] once its CLI runs. Nothing in it is
//! trusted: not the launcher, and not what an earlier run has left on the disk.

mod briefing;
mod bwrap;
mod commits;
mod confined;
mod environment;
mod furnish;
pub mod gate;
pub mod launcher;
mod layout;
mod lfs;
mod logins;
mod mentions;
mod programs;
mod roots;
mod rules;
mod scrub;
mod tree;

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Command,
};

pub use briefing::briefing;
pub use bwrap::probe;
pub use confined::Confined;
use fs_err as fs;
pub use rules::Rules;

use self::{
    commits::Commits,
    furnish::Furnisher,
    gate::{Permits, Upstream},
    launcher::{Job, Terminal},
    layout::Layout,
    logins::Login,
    mentions::Mentions,
    roots::Roots,
    tree::Tree,
};
use crate::{
    os,
    profile::{Profile, locate::Env},
    store::TaskDir,
    task::{HostPattern, PrivateOptions, Spec, TaskId},
};

/// What we add to the sandbox's file system.
const OWN_DIR: &str = "/run/subagentd";
const OWN_BINARY: &str = "/run/subagentd/bin/subagentd";
const TASK_FILE: &str = "/run/subagentd/task";
const CACHES: &str = "/run/subagentd/caches";

/// The task whose sandbox this process is in. A file tells, since CLIs hide variables from their
/// MCP servers.
pub fn enclosing_task() -> Option<TaskId> {
    TaskId::parse(&fs::read_to_string(TASK_FILE).ok()?)
}

/// A task, as far as its sandbox depends on it.
#[derive(Clone, Copy)]
pub struct Occupant<'a> {
    pub rules: &'a Rules,
    pub profile: &'a Profile,
    pub dir: &'a TaskDir,
    pub spec: &'a Spec,
    pub hosts: &'a [HostPattern],
    /// The CLI's own, which it is to open.
    pub session: Option<&'a str>,
    pub options: &'a PrivateOptions,
}

/// Refuses directories that could not be worked in safely. Blocks.
pub fn check(rules: &Rules, dir: &TaskDir, spec: &Spec) -> io::Result<()> {
    Roots::new(rules, dir, spec).map(drop)
}

/// What is read-only to the task `parent` and would be writable to its `child`, if anything is.
pub fn protected_for_parent(
    rules: &Rules,
    dir: &TaskDir,
    parent: &Spec,
    child: &Spec,
) -> io::Result<Option<PathBuf>> {
    let (parents, childs) = (Roots::new(rules, dir, parent)?, Roots::new(rules, dir, child)?);
    Ok(parents.protected_but_not_by(&childs))
}

pub struct Sandbox {
    layout: Layout,
    tree: Tree,
    roots: Roots,
    commits: Vec<Commits>,
    job: Job,
    /// For bubblewrap itself, which runs outside.
    marks: Vec<(OsString, OsString)>,
    permits: Permits,
    upstream: Upstream,
    logins: Vec<Login>,
    /// The user's files that are in the tree for this run alone.
    copies: Vec<PathBuf>,
    dir: TaskDir,
}

impl Sandbox {
    /// Sets up the files among which `command` is to run.
    pub fn prepare(occupant: Occupant, command: &Command) -> io::Result<Self> {
        let Occupant { rules, profile, dir, spec, hosts, session, options } = occupant;
        let given = profile.env.clone().into_iter().chain(options.env.clone()).collect();
        let (env, tree) = (Env(&given), Tree::new(dir.file(TaskDir::SANDBOX).join("files")));
        let (needs, entered) = (rules.needs(profile, env)?, dir.file(TaskDir::SANDBOX_ENTERED));
        let roots = Roots::new(rules, dir, spec)?;

        let mut layout =
            Layout::new(rules.vaults(dir), roots::untrusted(dir, spec), &env.path(&["~"]))?;
        find(env, &needs.private).for_each(|path| layout.hide(&path));
        roots.open(&mut layout, spec);
        let commits = Commits::open_all(&mut layout, &tree, spec)?;
        let mut furnisher = Furnisher { layout, tree, env, copies: Vec::new() };
        let mut mentions = Mentions::default();
        furnisher.add_settings(&needs, spec, &mut mentions)?;
        let logins = furnisher.add_logins(&needs, dir, &mut mentions)?;
        mentions.add_task(profile, options);
        let in_use = rules::providers_in_use(&needs, env, &mentions)?;
        let needs = needs.and(&in_use);
        let variables = environment::inside(command, &needs, &mentions);
        mentions.add_service_variables(&variables, profile.sandbox.env.iter().chain(&in_use.env));
        furnisher.add_programs(&needs, command, &mentions);
        // Later, a session's id is the agent's word, and could be that of any of the user's.
        if let Some(session) = session.filter(|_| !entered.exists()) {
            furnisher.add_session(&needs, session)?;
        }
        furnisher.add_caches(&needs, rules, dir, spec)?;
        furnisher.add_own(dir, spec, variables.get(&OsString::from("PATH")))?;

        let Furnisher { layout, tree, copies, .. } = furnisher;
        layout.make_places(&tree)?;
        if !profile.script {
            fs::write(entered, "")?;
        }
        let permits = Permits::new(&needs, mentions.services, dir);
        Ok(Self {
            job: Job {
                program: command.get_program().to_owned(),
                arguments: command.get_args().map(ToOwned::to_owned).collect(),
                cwd: spec.cwd.clone(),
                writable: layout.writable(),
                unix_sockets: needs.unix_sockets.unwrap_or_default(),
                ports: permits.local_ports(hosts.iter().cloned()),
                terminal: Terminal::None,
                variables: variables.clone().into_iter().collect(),
            },
            marks: variables.into_iter().filter(|it| os::environment::is_mark(&it.0)).collect(),
            upstream: Upstream::new(env, &mentions.proxies),
            dir: dir.clone(),
            layout,
            tree,
            roots,
            commits,
            permits,
            logins,
            copies,
        })
    }

    /// Makes a directory that the CLI finds at `path`, and says where that really is.
    pub fn make_dir(&self, path: &Path) -> io::Result<PathBuf> {
        self.tree.make_dir(&self.layout.real_path(path))
    }
}

/// What the patterns match.
fn find<'a>(env: Env<'a>, patterns: &'a [String]) -> impl Iterator<Item = PathBuf> + 'a {
    patterns.iter().flat_map(move |pattern| env.glob(pattern)).filter(|path| path.is_absolute())
}
