//! Drives the real binary as a user would: in a cleared environment, with a temporary `HOME`,
//! over HTTP. Dropping a [`Daemon`] stops it and asserts that no process is left.

// Each test crate uses its own part of this.
#![allow(dead_code, unused_imports)]

mod disk;
mod http;
mod nats;
mod process;
mod receiver;

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

pub use disk::SmallDisk;
pub use http::{Client, Pending, Reply};
pub use nats::Nats;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
pub use process::{bytes_read, children, parent_of, wait_until_asleep, with_descriptor_limit};
pub use receiver::{Attempt, Receiver};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_subagentd");
/// Generous, since it only bounds a failure.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// What the daemon's PATH holds, so that no coding CLI of this machine is ever found.
const TOOLS: &str = "awk base64 basename bash cat chmod cp curl cut date dd dirname echo env false find git grep head \
    kill ln ls mkdir mkfifo mv nohup od printf rm sed seq setsid sh sleep sort stty tail tee touch tr true wc xargs yes";

/// The profile of `tests/agents/puppet`, to end a config with.
pub const PUPPET: &str =
    "\n[agents.puppet]\nprotocol = 'claude'\ncommand = ['{tests}/agents/puppet']\n";
/// Profiles of puppets that each play the role of their name: see [`Daemon::cast`].
pub fn roles(names: &[&str]) -> String {
    let profile = |name: &&str| {
        PUPPET.replace("agents.puppet", &format!("agents.{name}"))
            + &format!("reports_cost = true\nenv.ROLE = '{name}'\n")
    };
    names.iter().map(profile).collect()
}

/// A line of bash that waits for [`Daemon::open_gate`] with "go".
pub const GATE: &str = "until [ -e go ]; do sleep 0.01; done";

/// The built-in profiles, by name.
pub fn built_in() -> serde_json::Map<String, Value> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config/agents")).unwrap();
    let all: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let mut file: Value = toml::from_str(&all).unwrap();
    serde_json::from_value(file["agents"].take()).unwrap()
}

/// The values of one field in a list of events or tasks.
pub fn pluck(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

/// Asserts that `actual` has these fields, whatever else it has.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[field], value, "`{field}` of {actual:#}");
    }
}

/// The most that a process has had resident, in KiB. Its code is left out, as the page cache
/// decides how much of that is mapped.
pub fn peak_memory(pid: u64) -> u64 {
    let status = procfs::process::Process::new(pid as i32).unwrap().status().unwrap();
    status.vmhwm.unwrap() - status.rssfile.unwrap()
}

/// Waits until `check` gives something.
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Keeps looking for that long, or until `check` gives something. Only for what must not happen,
/// which leaves no condition to wait for.
pub fn within<T>(span: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let end = Instant::now() + span;
    eventually("a span to pass", || {
        let found = check();
        (found.is_some() || Instant::now() >= end).then_some(found)
    })
}

pub fn signal(pid: u64, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

pub fn is_alive(pid: u64) -> bool {
    procfs::process::Process::new(pid as i32).is_ok_and(|process| process.is_alive())
}

/// Empty for a process that is exiting. One read, since an exit between two would cut it short.
fn command_line(pid: i32) -> String {
    let mut bytes = [0; 4096];
    let read = fs::File::open(format!("/proc/{pid}/cmdline")).and_then(|mut f| f.read(&mut bytes));
    String::from_utf8_lossy(&bytes[..read.unwrap_or(0)]).trim_end_matches('\0').replace('\0', " ")
}

pub fn id(task: &Value) -> String {
    task["task_id"].as_str().unwrap_or_else(|| panic!("not a task: {task}")).to_owned()
}

/// A temporary machine: `user/` is HOME, `home/` the daemon's, `project/` a place to work, and
/// `bin/` the whole PATH.
pub struct Machine {
    _dir: TempDir,
    root: PathBuf,
    disk: Option<SmallDisk>,
    pub env: BTreeMap<String, String>,
}

impl Machine {
    pub fn new(config: &str) -> Self {
        let dir = tempfile::Builder::new().prefix("subagentd-test").tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let mut machine = Self { _dir: dir, root, disk: None, env: BTreeMap::new() };
        for name in ["user", "project", "bin"] {
            fs::create_dir(machine.path(name)).unwrap();
        }
        TOOLS
            .split_whitespace()
            .filter(|tool| which::which(tool).is_ok())
            .for_each(|tool| machine.lend(tool));
        machine.configure(config);
        for (name, place) in [
            ("HOME", "user"),
            ("PATH", "bin"),
            ("SUBAGENTD_HOME", "home"),
            ("SUBAGENTD_CONFIG", "config.toml"),
        ] {
            machine.env.insert(name.to_owned(), machine.path(place).display().to_string());
        }
        machine
    }

    /// Writes the config file. `{root}` stands for the machine's directory, `{tests}` for ours.
    pub fn configure(&self, config: &str) {
        let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
        let config =
            config.replace("{root}", self.root.to_str().unwrap()).replace("{tests}", tests);
        fs::write(self.path("config.toml"), config).unwrap();
    }

    /// Puts one of the system's programs on the PATH.
    pub fn lend(&self, tool: &str) {
        let found =
            which::which_in(tool, Some("/usr/bin:/bin"), "/").or_else(|_| which::which(tool));
        std::os::unix::fs::symlink(found.unwrap(), self.path("bin").join(tool)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// The daemon's home, by a path that the test can open.
    pub fn home(&self) -> PathBuf {
        self.disk.as_ref().map_or_else(|| self.path("home"), |disk| disk.path.clone())
    }

    /// Runs a script in the project, which must succeed. Returns its stdout, less the last newline.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        let output = self.program("bash").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    /// Any program, in this machine's environment and project.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs(&self.env).current_dir(self.path("project")).stdin(Stdio::null());
        command
    }

    /// Runs `subagentd` to its end.
    pub fn cli(&self, arguments: &[&str]) -> Output {
        self.program(BINARY).args(arguments).output().unwrap()
    }

    /// The same, for a command that must succeed. Returns its stdout.
    pub fn cli_ok(&self, arguments: &[&str]) -> String {
        let output = self.cli(arguments);
        assert!(
            output.status.success(),
            "{arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Makes the project a git repository, with the file `a` in its one commit.
    pub fn init_repository(&self) {
        let script = "git init -q && echo one > a && git add a && \
            git -c user.name=test -c user.email=test@localhost commit -qm first";
        assert!(self.program("bash").args(["-c", script]).status().unwrap().success());
    }

    /// The live processes that came from this machine: by their directory or their environment.
    pub fn processes(&self) -> Vec<(u64, String)> {
        let ours = |process: &procfs::process::Process| {
            let home =
                process.environ().ok().and_then(|mut all| all.remove(std::ffi::OsStr::new("HOME")));
            let places = [process.cwd().ok(), home.map(PathBuf::from)];
            places.into_iter().flatten().any(|place| place.starts_with(&self.root))
                && process.is_alive()
        };
        let all = procfs::process::all_processes().unwrap().flatten().filter(ours);
        all.map(|process| (process.pid as u64, command_line(process.pid))).collect()
    }

    pub fn serve(self) -> Daemon {
        let mut command = self.program(BINARY);
        command.arg("serve");
        self.serve_with(command)
    }

    /// For a daemon that is wrapped in another command, which must `exec` it.
    pub fn serve_with(self, command: Command) -> Daemon {
        let mut daemon =
            Daemon { machine: self, client: Client::new("", ""), command, child: None };
        daemon.command.env("SUBAGENTD_LISTEN", "127.0.0.1:0");
        daemon.launch();
        daemon
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let deadline =
            Instant::now() + Duration::from_secs(if std::thread::panicking() { 0 } else { 20 });
        while !self.processes().is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        let left = self.processes();
        for (pid, _) in &left {
            let _ = kill(Pid::from_raw(*pid as i32), Signal::SIGKILL);
        }
        assert!(left.is_empty() || std::thread::panicking(), "processes were left: {left:?}");
    }
}

const NURSERY: &str = "subagentd nursery";

/// Derefs to a [`Client`] with the main token.
pub struct Daemon {
    pub machine: Machine,
    pub client: Client,
    command: Command,
    child: Option<Child>,
}

impl Daemon {
    pub fn new(config: &str) -> Self {
        Machine::new(config).serve()
    }

    /// Starts it (again), on a new port.
    pub fn launch(&mut self) {
        assert!(self.child.is_none(), "it is running");
        let log =
            fs::File::options().create(true).append(true).open(self.path("daemon.log")).unwrap();
        let greeting = fs::File::create(self.path("greeting")).unwrap();
        self.child = Some(self.command.stdout(greeting).stderr(log).spawn().unwrap());
        let url = eventually("the daemon's greeting", || {
            assert!(
                self.child.as_mut().unwrap().try_wait().unwrap().is_none(),
                "it left: {}",
                self.log()
            );
            let greeting = fs::read_to_string(self.path("greeting"))
                .ok()
                .filter(|text| text.contains("curl"))?;
            greeting.split_whitespace().find(|word| word.starts_with("http://")).map(str::to_owned)
        });
        let token = self.machine.env.get("SUBAGENTD_TOKEN").cloned();
        let token =
            token.unwrap_or_else(|| fs::read_to_string(self.machine.home().join("token")).unwrap());
        self.client = Client::new(&url, token.trim());
    }

    pub fn pid(&self) -> u64 {
        self.child.as_ref().unwrap().id().into()
    }

    /// Signals the daemon and waits until it has left.
    pub fn end(&mut self, how: Signal) -> std::process::ExitStatus {
        signal(self.pid(), how);
        let status =
            eventually("the daemon to leave", || self.child.as_mut().unwrap().try_wait().unwrap());
        self.child = None;
        status
    }

    /// Kills it and starts it again.
    pub fn crash_and_restart(&mut self) {
        self.end(Signal::SIGKILL);
        self.launch();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.machine.path(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("daemon.log")).unwrap_or_default()
    }

    pub fn file(&self, id: &str, name: &str) -> PathBuf {
        self.machine.home().join("tasks").join(id).join(name)
    }

    /// Starts a script in `project`, with `options` for the other fields. Returns the task's id.
    pub fn shell(&self, script: &str, options: Value) -> String {
        let mut body = json!({"agent": "shell", "prompt": script, "cwd": self.path("project")});
        body.as_object_mut().unwrap().extend(options.as_object().cloned().unwrap_or_default());
        id(&self.start(&body))
    }

    /// The same for the agent of [`PUPPET`].
    pub fn puppet(&self, orders: &str, mut options: Value) -> String {
        options["agent"] = json!("puppet");
        self.shell(orders, options)
    }

    /// Says what the agent of this name, one of [`roles`], does with any message from now on.
    pub fn cast(&self, agent: &str, orders: &str) {
        fs::write(self.path("user/draft"), orders).unwrap();
        fs::rename(self.path("user/draft"), self.path("user").join(agent)).unwrap();
    }

    /// The prompts that it has been given.
    pub fn heard_by(&self, agent: &str) -> Vec<String> {
        let lines =
            fs::read_to_string(self.path(&format!("user/{agent}.heard"))).unwrap_or_default();
        let text = |line: Value| line["message"]["content"][0]["text"].as_str().unwrap().to_owned();
        lines.lines().map(|line| text(serde_json::from_str(line).unwrap())).collect()
    }

    /// Makes a named token with these flags, and returns a client that has it.
    pub fn named(&self, name: &str, flags: &[&str]) -> Client {
        self.with_token(self.machine.cli_ok(&[&["token", "create", name], flags].concat()).trim())
    }

    /// The record follows the output by a sync. A keeper killed between them resumes by history.
    pub fn wait_for_session(&self, id: &str) {
        until("the CLI's session to be recorded", || {
            let record = fs::read(self.file(id, "session.json")).unwrap();
            serde_json::from_slice::<Value>(&record).unwrap()["session_id"].is_string()
        });
    }

    /// Starts a script that holds a place until it is stopped, or the gate "go" opens.
    pub fn occupy(&self) -> String {
        let id = self.shell(&format!("echo up; {GATE}"), json!({}));
        self.wait_for_output(&id, "up");
        id
    }

    /// Lets a script past `gate NAME`, or its like.
    pub fn open_gate(&self, name: &str) {
        fs::write(self.path("project").join(name), "").unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Everything of the machine's that runs, but the daemon, its nursery and its probes.
    pub fn task_processes(&self) -> Vec<(u64, String)> {
        let mut all = self.machine.processes();
        let daemon = self.child.as_ref().map(|child| u64::from(child.id()));
        all.retain(|(pid, command)| {
            // A probe has the daemon's command line before its `exec`, and none while it exits.
            let may_be_probe =
                command.ends_with("--version") || command.ends_with(" serve") || command.is_empty();
            Some(*pid) != daemon && !may_be_probe && !command.starts_with(NURSERY)
        });
        all
    }

    /// There is none before the first task.
    pub fn nursery(&self) -> Option<u64> {
        let mut children = children(self.pid()).into_iter();
        children.find(|pid| command_line(*pid as i32).starts_with(NURSERY))
    }

    /// Whether the daemon and its nursery have no other child, and no zombie.
    pub fn is_childless(&self) -> bool {
        let nursery = self.nursery();
        children(self.pid()) == nursery.as_slice()
            && nursery.is_none_or(|it| children(it).is_empty())
    }
}

impl std::ops::Deref for Daemon {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
        if let Some(mut child) = self.child.take() {
            let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
            let deadline = Instant::now() + PATIENCE;
            while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        assert!(std::thread::panicking() || !self.log().contains("panicked"), "{}", self.log());
    }
}

/// Leaves a session in `project` as Claude Code would, and returns its id.
pub fn store_session(machine: &Machine, prompt: &str) -> String {
    let (id, cwd) = ("0b6f6c1e-8a54-4c0b-9d43-5f1f1d6f2a77", machine.path("project"));
    let name = cwd.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let dir = machine.path("user/.claude/projects").join(name);
    fs::create_dir_all(&dir).unwrap();
    let record = json!({"type": "user", "cwd": cwd, "message": {"content": prompt}});
    fs::write(dir.join(format!("{id}.jsonl")), record.to_string()).unwrap();
    id.to_owned()
}
