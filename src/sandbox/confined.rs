//! A sandbox whose CLI runs.

use std::{
    ffi::OsStr,
    io,
    net::TcpListener,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::ExitStatusExt,
    },
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use super::{
    Sandbox, bwrap,
    commits::{Commits, PACKED_REFS},
    gate::{Gate, Permits, Visitor},
    launcher::{Report, Terminal},
    logins::Login,
    roots::Roots,
    tree::Tree,
};
use crate::{
    os::{self, Channel, Child, Stream, Watch},
    task::{Endpoint, HostPattern},
};

const TRIES: u32 = 5;

pub struct Confined {
    pub gate: Gate,
    pub permits: Permits,
    /// `None` once the launcher has said all.
    channel: Option<Channel>,
    watch: Option<Watch>,
    remains: Remains,
}

/// What must be cleared away after a run.
struct Remains {
    roots: Roots,
    commits: Vec<Commits>,
    tree: Tree,
    logins: Vec<Login>,
    copies: Vec<PathBuf>,
}

impl Sandbox {
    /// Starts the CLI as [`Child::spawn`] would. The inner error is the CLI's own.
    pub fn spawn(
        mut self,
        terminal: Option<(u16, u16)>,
    ) -> io::Result<io::Result<(Child, Confined)>> {
        let mut tries = 0;
        loop {
            let (command, channel, watch) =
                self.command(terminal.map_or(Terminal::None, |_| Terminal::Own))?;
            let mut child = Child::spawn_wrapper(command, terminal)?;
            let stream = if terminal.is_some() { Stream::Out } else { Stream::Err };
            let said = || String::from_utf8_lossy(&child.read(stream, 2000)).into_owned();
            tries += 1;
            match bwrap::await_start(&channel, said) {
                Ok(Ok(listeners)) => {
                    child.find_wrapped();
                    return Ok(Ok((child, self.open_gate(listeners, channel, watch)?)));
                }
                Ok(Err(error)) => return Ok(Err(error)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted && tries < TRIES => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Starts the CLI on our own terminal.
    pub fn spawn_here(mut self) -> io::Result<(std::process::Child, Confined)> {
        let (mut command, channel, watch) = self.command(Terminal::Shared)?;
        os::ignore_keyboard();
        let child = command.spawn()?;
        drop(command);
        let listeners = bwrap::await_start(&channel, || "see above".to_owned())??;
        Ok((child, self.open_gate(listeners, channel, watch)?))
    }

    fn command(&mut self, terminal: Terminal) -> io::Result<(Command, Channel, Option<Watch>)> {
        self.job.terminal = terminal;
        let dirs = self.logins.iter().flat_map(Login::dirs);
        let dirs: Vec<_> = dirs.chain(self.commits.iter().map(|it| it.common.clone())).collect();
        // A user has few of these.
        let watch = (!dirs.is_empty()).then(|| Watch::new(dirs)).transpose().map_err(|error| {
            let remedy = "raise the sysctl fs.inotify.max_user_instances";
            io::Error::other(format!("its files cannot be watched ({error}); {remedy}"))
        })?;
        sync(&self.logins, &self.commits)?;
        let (mut command, channel) = bwrap::command(&self.layout, &self.tree, &self.job)?;
        command.envs(self.marks.iter().cloned());
        Ok((command, channel, watch))
    }

    fn open_gate(
        self,
        listeners: Vec<TcpListener>,
        channel: Channel,
        watch: Option<Watch>,
    ) -> io::Result<Confined> {
        let Self { tree, roots, commits, permits, upstream, logins, copies, dir, .. } = self;
        let gate = Gate::open(listeners, &permits, upstream, dir)?;
        let remains = Remains { roots, commits, tree, logins, copies };
        Ok(Confined { gate, permits, channel: Some(channel), watch, remains })
    }
}

impl Confined {
    /// They become readable for [`Self::exit_status`], [`Self::sync_files`] and the gate.
    pub fn wakers(&self) -> [Option<BorrowedFd<'_>>; 3] {
        let (channel, watch) = (self.channel.as_ref(), self.watch.as_ref());
        [channel.map(AsFd::as_fd), watch.map(AsFd::as_fd), Some(self.gate.as_fd())]
    }

    /// How the CLI has ended. It is given once.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let report = self.channel.as_ref()?.receive().transpose()?;
        self.channel = None;
        match report {
            Ok((Report::Exited(status), _)) => Some(ExitStatus::from_raw(status)),
            _ => None,
        }
    }

    /// Passes on a change of the files that both sides use. Returns a notice if that fails.
    pub fn sync_files(&self) -> Option<String> {
        let Remains { logins, commits, .. } = &self.remains;
        let is_shared =
            |name: &OsStr| name == PACKED_REFS || logins.iter().any(|it| it.is_named(name));
        let error = self.watch.as_ref()?.saw(is_shared).then(|| sync(logins, commits))?.err()?;
        Some(format!("A change could not be passed between the sandbox and outside: {error}"))
    }

    /// Sees to the gate where nobody can be asked. `unlisted` decides on a host that no list has,
    /// and gives the reason if it refuses.
    pub fn tend_alone(
        &self,
        hosts: &[HostPattern],
        mut unlisted: impl FnMut(&Endpoint) -> Result<(), String>,
    ) {
        self.sync_files();
        for visitor in self.gate.visitors() {
            match visitor {
                Visitor::Connection(to, _, word) => {
                    let decide = || unlisted(&to).map(|()| self.permits.pass(&to, hosts));
                    let _ = word.send(self.permits.judge(&to, hosts).unwrap_or_else(decide));
                }
                Visitor::Command(_, word) => {
                    let _ = word
                        .send(Err("nobody can approve it here; ask the user to run it".to_owned()));
                }
                Visitor::Refused(_) => {}
            }
        }
    }

    /// For a script, whose last processes are ended after it.
    pub fn release_repository(&self) {
        self.remains.commits.iter().for_each(Commits::close);
    }

    pub fn prepare_for_outside(&self) {
        self.remains.commits.iter().for_each(Commits::remove_links);
    }

    /// The real path of a directory that the task has named, if it is one of those that it works in.
    pub fn own_dir(&self, dir: &Path) -> Option<PathBuf> {
        dir.canonicalize().ok().filter(|real| self.remains.roots.holds(real))
    }

    pub fn has_foreign_repository(&self, dir: &Path) -> bool {
        self.remains.roots.has_foreign_repository(dir)
    }

    /// For when no process of it is left. Returns warnings.
    pub fn close(self) -> Vec<String> {
        let Remains { roots, commits, tree, logins, copies } = self.remains;
        commits.iter().for_each(Commits::close);
        copies.iter().for_each(|copy| drop(tree.vacate(copy)));
        let failed = logins.iter().filter_map(|login| login.close().err()).map(not_carried);
        failed.chain(roots.news()).collect()
    }
}

fn sync(logins: &[Login], commits: &[Commits]) -> io::Result<()> {
    logins
        .iter()
        .try_for_each(Login::sync)
        .and(commits.iter().try_for_each(Commits::copy_packed_refs))
}

fn not_carried(error: io::Error) -> String {
    format!(
        "a refreshed login could not be passed on ({error}); the CLI may ask you to log in again"
    )
}
