//! What a program needs inside the sandbox.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::locate::Env;
use crate::task::HostPattern;

/// The built-in list, the profile's `sandbox` and the user's `[sandbox]` are each one of these, and
/// a task has all three. Paths take globs, `~` and `$VARIABLE`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    pub hosts: Vec<HostPattern>,
    /// Hosts that are refused without a question, unless they are listed.
    pub refuse: Vec<HostPattern>,
    /// Names, with `*`, of hosts from which the CLI fetches extras. They are refused to it without
    /// a question, and are a request only if a command of the agent's wants them.
    pub errands: Vec<String>,
    /// The CLI works with many providers, and gets the hosts and keys of those that are in use.
    pub any_provider: bool,
    /// Names of the daemon's variables that are passed in, with `*`.
    pub env: Vec<String>,
    /// Variables that are set inside.
    pub set: BTreeMap<String, String>,
    /// Where the CLI keeps the user's files: the first of these whose variable is set. It is
    /// private, and `{dir}` stands for it in the lists below.
    pub dirs: Vec<String>,
    /// Files and directories that appear read-only.
    pub read: Vec<String>,
    /// Directories of which each task has its own, as it has its own home.
    pub private: Vec<String>,
    /// A CLI's settings. A file is copied in for each run, and a directory appears read-only. The
    /// servers, variables and programs that the files name are let in too.
    pub settings: Vec<String>,
    /// Files that are copied in without their passwords, tokens and proxies.
    pub scrubbed: Vec<String>,
    /// JSON files with a login, which is kept the same inside and outside.
    pub logins: Vec<String>,
    /// The files of `{session}`, for a task that goes on in a session from outside.
    /// `{session:8}` is the first eight characters of its id.
    pub sessions: Vec<String>,
    /// What a project's tasks share. A directory's name ends in `/`.
    pub caches: Vec<String>,
    pub unix_sockets: Option<UnixSockets>,
}

/// Which unix sockets a task can connect to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnixSockets {
    /// Those that it has made, if the kernel can tell them apart, and otherwise none.
    #[default]
    Own,
    None,
    /// All that it can see, also those of programs outside.
    Any,
}

impl Needs {
    pub fn and(mut self, more: &Self) -> Self {
        let more = more.clone();
        self.hosts.extend(more.hosts);
        self.refuse.extend(more.refuse);
        self.errands.extend(more.errands);
        self.any_provider |= more.any_provider;
        self.env.extend(more.env);
        self.set.extend(more.set);
        self.read.extend(more.read);
        self.private.extend(more.private);
        self.settings.extend(more.settings);
        self.scrubbed.extend(more.scrubbed);
        self.logins.extend(more.logins);
        self.sessions.extend(more.sessions);
        self.caches.extend(more.caches);
        self.unix_sockets = more.unix_sockets.or(self.unix_sockets);
        self
    }

    /// With `{dir}` filled in.
    pub fn in_dir(mut self, env: Env) -> Self {
        let Some(dir) = self.dirs.iter().find(|dir| !env.glob(dir).is_empty()) else { return self };
        let paths = [&mut self.read, &mut self.settings, &mut self.logins, &mut self.sessions];
        paths.into_iter().flatten().for_each(|path| *path = path.replace("{dir}", dir));
        self.private.push(dir.clone());
        self
    }

    /// Each list of paths, with its key.
    pub fn paths(&self) -> [(&'static str, &[String]); 8] {
        [
            ("dirs", &self.dirs),
            ("read", &self.read),
            ("private", &self.private),
            ("settings", &self.settings),
            ("scrubbed", &self.scrubbed),
            ("logins", &self.logins),
            ("sessions", &self.sessions),
            ("caches", &self.caches),
        ]
    }
}
