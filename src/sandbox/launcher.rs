//! The first process inside: it closes what namespaces leave open, starts the CLI, and tells the
//! keeper how that ended. Bubblewrap would turn a signal into an exit code.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    os::{fd::AsFd, unix::process::ExitStatusExt},
    path::PathBuf,
    process::{Command, ExitCode},
};

use serde::{Deserialize, Serialize};

use crate::{
    os::{self, Channel, Signals, confine},
    profile::UnixSockets,
    task::text,
};

pub const ROLE: &str = "launch";

/// It comes in a file, since bubblewrap runs outside and must get none of the task's variables.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Job {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub writable: Vec<PathBuf>,
    pub unix_sockets: UnixSockets,
    /// The ports of the sandbox's own loopback at which the gate is to listen.
    pub ports: Vec<u16>,
    pub terminal: Terminal,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Terminal {
    #[default]
    None,
    /// One that was made for the CLI.
    Own,
    /// The user's.
    Shared,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// It comes with the socket.
    Listening,
    Started,
    /// The CLI cannot be run, with this `errno`.
    NotStarted(i32),
    NotConfined(String),
    Exited(i32),
}

/// Takes the numbers of two descriptors: the job's, and the channel's.
pub fn main(numbers: [&OsStr; 2]) -> io::Result<ExitCode> {
    let numbers =
        numbers.map(|number| number.to_str().and_then(|it| it.parse().ok()).unwrap_or(-1));
    let [job, channel] = os::take_descriptors(numbers)?;
    let job: Job = serde_json::from_reader(io::BufReader::new(File::from(job)))?;
    let (channel, signals, terminal) = (Channel::from(channel), Signals::catch()?, job.terminal);
    let started = match confine(&job, &channel) {
        Ok(()) => start(job).map_err(|error| Report::NotStarted(error.raw_os_error().unwrap_or(0))),
        Err(error) => Err(Report::NotConfined(text::one_line(&error.to_string(), 1000))),
    };
    let cli = match started {
        Ok(cli) => channel.send(&Report::Started, &[]).map(|()| cli)?,
        Err(report) => return channel.send(&report, &[]).map(|()| ExitCode::FAILURE),
    };
    os::close_standard_streams()?;
    // When this process ends, Linux kills the rest at once. They are owed their grace period.
    loop {
        let mut status = None;
        let any_left = os::reap(|pid, ended| status = status.or((pid == cli).then_some(ended)));
        status.map(|status| channel.send(&Report::Exited(status.into_raw()), &[]));
        if !any_left || status.is_some() && terminal == Terminal::Shared {
            return Ok(ExitCode::SUCCESS);
        }
        os::wait_for([Some(signals.as_fd())], None, None)?;
        signals.asked_to_end();
    }
}

fn confine(job: &Job, keeper: &Channel) -> io::Result<()> {
    for port in &job.ports {
        let bind = |address: IpAddr| TcpListener::bind((address, *port));
        let first = bind(Ipv4Addr::LOCALHOST.into()).map_err(|error| {
            let remedy =
                "a port below 1024 cannot be passed in, so move that service to a higher one";
            io::Error::other(format!("localhost:{port} cannot be opened ({error}); {remedy}"))
        })?;
        // A machine may have IPv6 turned off.
        for listener in [first].into_iter().chain(bind(Ipv6Addr::LOCALHOST.into())) {
            keeper.send(&Report::Listening, &[listener.as_fd()])?;
        }
    }
    let by_landlock = job.unix_sockets == UnixSockets::Own && confine::tells_sockets_apart();
    confine::forbid_tracing()?;
    confine::restrict_files(&job.writable, by_landlock)?;
    confine::restrict_calls(job.unix_sockets != UnixSockets::Any && !by_landlock)
}

fn start(job: Job) -> io::Result<u32> {
    let mut command = Command::new(job.program);
    command.args(job.arguments).env_clear().envs(job.variables).current_dir(job.cwd);
    if job.terminal != Terminal::Shared {
        os::lead_session(&mut command, job.terminal == Terminal::Own);
    }
    Ok(os::reset_inheritance(&mut command).spawn()?.id())
}
