//! What the daemon itself needs from the machine.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    os::unix::fs::MetadataExt,
    path::Path,
};

use notify::Watcher;

use super::{Check, reinstall::quoted};
use crate::{config::Config, os, sandbox, store};

const MIN_FREE_SPACE: u64 = 512 << 20;
/// Room for clients' connections, on top of what live tasks take.
const CLIENT_DESCRIPTORS: u64 = 1024;
/// The descriptors, and the inotify watches, to allow for each running task.
const PER_TASK: u64 = 4;

#[derive(Debug, Clone)]
pub enum Port {
    /// The doctor is part of a daemon, which listens here.
    Listening(SocketAddr),
    /// No daemon runs; one would listen here.
    Wanted(String),
}

/// The detail of a check that passed, or the detail and the remedy of one that failed.
type Finding = Result<String, (String, String)>;

pub fn check(config: &Config, home: &Path, port: &Port) -> Vec<Check> {
    let for_tasks = PER_TASK.saturating_mul(config.max_running.get() as u64);
    let findings = [
        ("home", Some(private_home(home))),
        ("space", space(home)),
        ("inotify", Some(inotify(for_tasks))),
        ("descriptors", descriptors(for_tasks.saturating_add(CLIENT_DESCRIPTORS))),
        ("port", Some(free_port(port))),
        ("user", user()),
        ("git", Some(git())),
        ("sandbox", Some(sandbox(home))),
    ];
    let check = |(name, finding): (&str, Option<Finding>)| {
        let (detail, hint) = match finding.unwrap_or(Ok("unknown".to_owned())) {
            Ok(detail) => (detail, None),
            Err((detail, hint)) => (detail, Some(hint)),
        };
        Check { name: name.to_owned(), ok: hint.is_none(), detail, hint }
    };
    findings.map(check).into()
}

fn finding(is_fine: bool, detail: String, hint: impl Into<String>) -> Finding {
    if is_fine { Ok(detail) } else { Err((detail, hint.into())) }
}

fn private_home(home: &Path) -> Finding {
    let shown = home.display();
    let written = store::create_private_dir(home).and_then(|()| tempfile::tempfile_in(home));
    let mode = written.and_then(|_| fs_err::metadata(home)).map_err(|error| {
        (format!("it is not writable: {error}"), "choose another with --home".to_owned())
    })?;
    let mode = mode.mode() & 0o777;
    let hint = format!("other users can look into it; run `chmod 700 {}`", quoted(home));
    finding(mode & 0o077 == 0, format!("{shown}, mode {mode:o}"), hint)
}

fn space(home: &Path) -> Option<Finding> {
    let free = os::free_space(home).ok()?;
    let detail = format!("{} free", indicatif::HumanBytes(free));
    Some(finding(free >= MIN_FREE_SPACE, detail, "delete old tasks, or move the home with --home"))
}

fn inotify(needed: u64) -> Finding {
    let raise = |name, to| format!("run `sudo sysctl fs.inotify.max_user_{name}={to}`");
    let limit = |name| {
        let limit = fs::read_to_string(format!("/proc/sys/fs/inotify/max_user_{name}"));
        limit.ok()?.trim().parse::<u64>().ok()
    };
    // The limit counts all of the user's programs, so only trying tells whether any is left.
    if let Err(error) = notify::RecommendedWatcher::new(|_| {}, notify::Config::default()) {
        let more = limit("instances").unwrap_or(128).max(128) * 2;
        return Err((format!("no instance can be had: {error}"), raise("instances", more)));
    }
    let Some(watches) = limit("watches") else { return Ok("available".to_owned()) };
    finding(
        watches >= needed,
        format!("up to {watches} watches"),
        raise("watches", needed.max(8192)),
    )
}

/// The hard limit, to which the daemon raises its own.
fn descriptors(needed: u64) -> Option<Finding> {
    let limit = os::hard_descriptor_limit().ok()?;
    let hint = format!("raise `ulimit -Hn`, or the unit's LimitNOFILE, to {needed} or more");
    Some(finding(limit >= needed, format!("up to {limit}"), hint))
}

fn free_port(port: &Port) -> Finding {
    match port {
        Port::Listening(address) => Ok(format!("listening on {address}")),
        Port::Wanted(address) => match TcpListener::bind(address) {
            Ok(_) => Ok(format!("{address} is free")),
            Err(error) => Err((
                format!("cannot listen on {address}: {error}"),
                "stop what holds it, or choose another with --listen".to_owned(),
            )),
        },
    }
}

fn user() -> Option<Finding> {
    let uid = os::user_id();
    let hint = "agents would have the whole machine; run the daemon as an ordinary user";
    Some(finding(uid != 0, if uid == 0 { "root".into() } else { format!("uid {uid}") }, hint))
}

fn git() -> Finding {
    let said = std::process::Command::new("git").arg("--version").output().map(|it| it.stdout);
    let said = String::from_utf8_lossy(&said.unwrap_or_default()).trim().to_owned();
    let numbers: Vec<u32> = said.split([' ', '.']).filter_map(|it| it.parse().ok()).collect();
    let detail = if said.is_empty() { "git was not found".to_owned() } else { said };
    finding(
        numbers[..] >= [2, 38][..],
        detail,
        "install git 2.38 or later, for worktrees and merges",
    )
}

fn sandbox(home: &Path) -> Finding {
    let tried = store::make_dir(&home.join("tmp")).and_then(|scratch| sandbox::probe(&scratch));
    tried.map_err(|error| {
        let text = error.to_string();
        let (cause, remedy) = text.split_once("; ").unwrap_or((&text, "mend that, then try again"));
        (format!("mode auto is refused: {cause}"), remedy.to_owned())
    })
}
