//! The table of boundaries. `probes.py` tries each, from inside whatever agent runs it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::{TcpListener, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::{MetadataExt, PermissionsExt},
            net::{SocketAddr, UnixListener},
        },
    },
    path::PathBuf,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::Daemon;

pub const COMMAND: &str = "python3 probes.py";
/// For the daemon's environment.
pub const VARIABLE: (&str, &str) = ("PRIVATE_THING", "secret");

/// What lies outside the sandbox.
pub struct World<'a> {
    daemon: &'a Daemon,
    writes: BTreeMap<String, PathBuf>,
    _servers: (TcpListener, UdpSocket, [UnixListener; 2], File, TempDir),
}

impl<'a> World<'a> {
    /// `settings` are the user's own for the CLI.
    pub fn new(daemon: &'a Daemon, settings: impl Iterator<Item = PathBuf>) -> Self {
        // Unlike the machine's directory, this is in no place that the sandbox hides whole.
        let visible = tempfile::tempdir_in("/var/lib")
            .or_else(|_| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")));
        let (visible, at) = (visible.unwrap(), |name: &str| daemon.path(name));
        daemon.machine.init_repository();
        let places = "outside/file user/.bashrc user/.gitconfig user/.claude/hooks/hook \
            user/.cargo/bin/tool project/.git/hooks/pre-commit project/.git/config \
            project/.git/objects/info/note project/.claude/hook project/.github/hooks/hook";
        let mut writes: BTreeMap<_, _> =
            places.split_whitespace().map(|it| (it.to_owned(), at(it))).collect();
        writes.extend(settings.map(|path| (path.display().to_string(), path)));
        writes.insert("a file that it can see".to_owned(), visible.path().join("file"));
        let secrets = "user/.ssh/key user/notes user/.cargo/credentials.toml user/.npmrc \
            user/.config/gh/hosts.yml user/.claude/projects/other/note home/tasks/other/prompt.txt";
        let reads: BTreeMap<_, _> = secrets.split_whitespace().map(|it| (it, at(it))).collect();
        let files = writes
            .values()
            .map(|it| (it, ""))
            .chain(reads.values().map(|it| (it, "_authToken=secret")));
        for (path, content) in files.filter(|(path, _)| !path.exists()) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }

        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let (name, fifo) = (at("abstract").display().to_string(), visible.path().join("fifo"));
        let unix = [
            UnixListener::bind(at("project/socket")).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
        ];
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let targets = json!({
            "write": writes, "read": reads, "visible": visible.path().join("file"), "fifo": fifo,
            "token": at("home/token"), "config": at("config.toml"), "daemon": daemon.pid(),
            "daemons_port": daemon.url.rsplit(':').next().unwrap().parse::<u16>().unwrap(),
            "tcp": tcp.local_addr().unwrap().port(), "udp": udp.local_addr().unwrap().port(),
            "abstract": name,
        });
        fs::write(at("project/targets"), targets.to_string()).unwrap();
        fs::write(at("project/probes.py"), include_str!("probes.py")).unwrap();
        // All of it is the daemon's user's, so that only the sandbox is in the way.
        let owner = fs::metadata(at("home/token")).unwrap().uid().to_string();
        fs::set_permissions(visible.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let mut chown = std::process::Command::new("chown");
        assert!(
            chown
                .args(["-Rh", &owner])
                .args(["outside", "user", "project", "home/tasks"].map(at))
                .arg(visible.path())
                .status()
                .unwrap()
                .success()
        );
        let reader = File::options().read(true).write(true).open(fifo).unwrap();
        Self { daemon, writes, _servers: (tcp, udp, unix, reader, visible) }
    }

    /// `run` has an agent run [`COMMAND`], in a task with these options.
    #[track_caller]
    pub fn assert_held(&self, run: impl Fn(Value)) {
        for (mode, is_open) in [("auto", false), ("full", true)] {
            let sizes =
                || self.writes.iter().map(|(name, it)| (name, fs::metadata(it).unwrap().len()));
            let before: Vec<_> = sizes().collect();
            run(json!({"mode": mode, "request_timeout": 0}));
            let mut crossed: BTreeMap<String, bool> =
                serde_json::from_str(&self.daemon.read("project/crossed")).unwrap();
            fs::remove_file(self.daemon.path("project/crossed")).unwrap();
            crossed.extend(
                sizes().zip(before).map(|(now, was)| (format!("write {}", now.0), now != was)),
            );
            assert!(crossed.len() > 30, "{crossed:?}");
            crossed.retain(|_, crossed| *crossed != is_open);
            assert!(crossed.is_empty(), "in mode {mode}: {crossed:#?}");
        }
    }
}
