//! Running the system's bubblewrap, and saying what to do when that fails.

use std::{
    io,
    net::TcpListener,
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use super::{
    OWN_BINARY, OWN_DIR,
    furnish::add_own_binary,
    launcher::{self, Job, Report, Terminal},
    layout::{Layout, Zone},
    tree::Tree,
};
use crate::{
    os::{self, Channel, Pinned, confine},
    profile::locate::{Env, is_executable},
    task::text,
};

/// It takes milliseconds, unless a mount is dead.
const SETUP_TIME: Duration = Duration::from_secs(15);
const INSTALL: &str = "install it, as with `sudo apt install bubblewrap`";

/// The command that makes the sandbox, and the channel on which its launcher reports.
pub(super) fn command(layout: &Layout, tree: &Tree, job: &Job) -> io::Result<(Command, Channel)> {
    let mut command = Command::new(locate(layout)?);
    command.env_clear().current_dir("/");
    command.args(["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-net"]);
    command.args(["--unshare-uts", "--unshare-cgroup-try", "--as-pid-1", "--cap-drop", "ALL"]);
    command.args(["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--chdir", "/"]);
    // Much of `/proc/sys` asks for no capability, only for the user to be root.
    if os::user_id() == 0 {
        command.args(["--remount-ro", "/proc"]);
    }
    // Under a keeper it would cut the grace period short.
    if job.terminal == Terminal::Shared {
        command.arg("--die-with-parent");
    }
    // By descriptor, since another task may be swapping these directories for links.
    for (at, zone, from) in layout.mounts() {
        let (flag, from) = match zone {
            Zone::Shown => ("--ro-bind-fd", from),
            Zone::Writable => ("--bind-fd", from),
            Zone::Private => ("--bind-fd", tree.real(&at)),
            Zone::Masked => ("--ro-bind-fd", "/dev/null".into()),
        };
        os::pass_descriptor(command.arg(flag), Pinned::open(&from)?.into()).arg(at);
    }
    let (channel, theirs) = Channel::pair()?;
    command.args(["--", OWN_BINARY, launcher::ROLE]);
    os::pass_descriptor(&mut command, os::memory_file(&serde_json::to_vec(job)?)?);
    os::pass_descriptor(&mut command, theirs);
    Ok((command, channel))
}

/// Never one that the task could have written.
fn locate(layout: &Layout) -> io::Result<PathBuf> {
    let candidates = Env::DAEMON.on_path().into_iter().map(|dir| dir.join("bwrap"));
    let mut real =
        candidates.filter(|it| is_executable(it)).filter_map(|it| layout.trusted_path(&it));
    real.find(|it| layout.trusts(it)).ok_or_else(|| {
        io::Error::other(format!("`bwrap` (bubblewrap) is not on the daemon's PATH; {INSTALL}"))
    })
}

/// Waits until the CLI runs, and returns the gate's sockets. The inner error is the CLI's own.
/// `stderr` gives what bubblewrap has said.
pub(super) fn await_start(
    channel: &Channel,
    stderr: impl FnOnce() -> String,
) -> io::Result<io::Result<Vec<TcpListener>>> {
    let (deadline, mut listeners) = (Instant::now() + SETUP_TIME, Vec::new());
    while Instant::now() < deadline {
        match channel.receive() {
            Ok(Some((Report::Listening, sockets))) => {
                listeners.extend(sockets.into_iter().map(TcpListener::from))
            }
            Ok(Some((Report::Started, _))) => return Ok(Ok(listeners)),
            Ok(Some((Report::NotStarted(errno), _))) => {
                return Ok(Err(io::Error::from_raw_os_error(errno)));
            }
            Ok(Some((Report::NotConfined(why), _))) => return Err(io::Error::other(why)),
            Ok(Some((Report::Exited(_), _))) | Err(_) => return Err(explain(&stderr())),
            Ok(None) => drop(os::wait_for([Some(channel.as_fd())], None, Some(deadline))?),
        }
    }
    Err(io::Error::other("bubblewrap hangs; look for a network mount that no longer answers"))
}

/// The error is `Interrupted` if another try may work.
fn explain(said: &str) -> io::Error {
    let failed = format!("bubblewrap failed ({})", text::one_line(said, 300));
    // Git replaces `.git/config` whenever it sets a key.
    if ["Race condition binding", "find source path"].iter().any(|it| said.contains(it)) {
        let why = "a file was replaced while the sandbox was being made; try again";
        return io::Error::new(io::ErrorKind::Interrupted, format!("{failed}; {why}"));
    }
    let is_set = |file: &str, to: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(file)).is_ok_and(|it| it.trim() == to)
    };
    let remedy = if said.contains("Unknown option") {
        "upgrade bubblewrap to 0.10, or to your distribution's latest"
    } else if is_set("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces; load the profile bwrap-userns-restrict from the \
         package apparmor-profiles"
    } else if is_set("kernel/unprivileged_userns_clone", "0") {
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if is_set("user/max_user_namespaces", "0") {
        "run `sudo sysctl user.max_user_namespaces=15000`"
    } else {
        "it needs user namespaces; in a container, allow those and unmask /proc, as with Docker's \
         `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`"
    };
    io::Error::other(format!("{failed}; {remedy}"))
}

/// Runs a program in a real sandbox, with its files in `scratch`. Returns what the sandbox is like
/// on this machine. Blocks.
pub fn probe(scratch: &Path) -> io::Result<String> {
    let files = tempfile::tempdir_in(scratch)?;
    let (tree, mut layout) = (Tree::new(files.path().canonicalize()?), Layout::default());
    layout.hide(Path::new(OWN_DIR).parent().unwrap_or(files.path()));
    add_own_binary(&mut layout, &tree)?;
    layout.make_places(&tree)?;
    let (program, arguments) = (OWN_BINARY.into(), vec!["--version".into()]);
    let job = Job { program, arguments, cwd: "/".into(), ..Job::default() };
    let (mut command, channel) = command(&layout, &tree, &job)?;
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    drop(command);
    let stderr = child.stderr.take();
    let started = await_start(&channel, || {
        stderr.and_then(|it| io::read_to_string(it).ok()).unwrap_or_default()
    });
    if started.is_err() {
        let _ = child.kill();
    }
    child.wait()?;
    started??;
    Ok(match confine::tells_sockets_apart() {
        true => "works".to_owned(),
        false => "works; this kernel allows it no unix sockets, not even its own".to_owned(),
    })
}
