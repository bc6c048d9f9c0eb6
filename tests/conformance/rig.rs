//! All that a scenario needs: a model, a user's home with one CLI set up in it, and a daemon.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    support::{Daemon, Machine, built_in, until},
    task::Task,
};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A table of `clis/NAME.toml`. `base` always applies, and a scenario may add others to it:
/// `impatient` shortens retries, `seeing` gives the model eyes, and `permissive` lets the CLI do anything unasked. `{url}` stands
/// for the model and `{root}` for the scenario's directory.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Layer {
    env: BTreeMap<String, String>,
    /// By their path in the user's home. A later layer appends.
    files: BTreeMap<String, String>,
}

struct Model(Child);

impl Model {
    /// Starts it, and returns its URL.
    fn start(log: &Path) -> (Self, String) {
        let mut child = Command::new(format!("{REPOSITORY}/.tools/runtime/bin/python3.12"))
            .args(["-B", &format!("{REPOSITORY}/tests/conformance/model"), "--log"])
            .arg(log)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("tests/conformance/run installs what this needs");
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (Self(child), format!("http://127.0.0.1:{port}"))
    }
}

impl Drop for Model {
    /// Waiting closes its stdin first, at which it leaves.
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

// The fields are dropped in this order.
pub struct Rig {
    daemon: Daemon,
    _model: Model,
    cli: String,
    configuration: BTreeMap<PathBuf, String>,
}

impl Rig {
    pub fn new(cli: &str, layers: &[&str]) -> Self {
        let interfaces = procfs::net::dev_status().unwrap();
        let online = interfaces.iter().any(|(name, it)| name != "lo" && it.sent_packets > 0);
        assert!(!online, "the CLIs phone home: run them with tests/conformance/run");

        // The daemon would spend seconds on probing the others.
        let mut config = "policy.deny = ['mkfifo']\n".to_owned();
        for other in built_in().keys().filter(|name| *name != cli) {
            config += &format!("agents.{other}.enabled = false\n");
        }
        let mut machine = Machine::new(&config);
        let root = machine.path("").components().as_path().to_owned();
        let at = |name: &str| root.join(name);
        fs::create_dir(at("outside")).unwrap();
        nix::unistd::mkfifo(&at("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let (model, url) = Model::start(&at("model.jsonl"));

        let text = fs::read_to_string(format!("{REPOSITORY}/tests/conformance/clis/{cli}.toml"));
        let text = text.unwrap().replace("{url}", &url).replace("{root}", root.to_str().unwrap());
        let mut known: BTreeMap<String, Layer> = toml::from_str(&text).unwrap();
        // A directory with other versions than the pinned ones.
        let others = std::env::var("OTHER_CLIS").map(|bin| bin + ":").unwrap_or_default();
        let path = format!("{others}{REPOSITORY}/.tools/bin:/usr/bin:/bin");
        machine.env.insert("PATH".to_owned(), path);
        let mut configuration = BTreeMap::<_, String>::new();
        for layer in ["base"].iter().chain(layers).filter_map(|name| known.remove(*name)) {
            machine.env.extend(layer.env);
            for (name, content) in layer.files {
                configuration.entry(at("user").join(name)).or_default().push_str(&content);
            }
        }

        write_all(&configuration);
        Self { daemon: machine.serve(), _model: model, cli: cli.to_owned(), configuration }
    }

    /// Starts a task in `project`, with `options` for the other fields of the request.
    pub fn start(&self, prompt: &str, mut options: Value) -> Task<'_> {
        options["prompt"] = json!(prompt);
        options["agent"] = json!(self.cli);
        options["cwd"] = json!(self.path("project"));
        Task::start(&self.daemon, &options)
    }

    /// Whether this is an older version than the pinned one.
    pub fn is_old(&self) -> bool {
        std::env::var_os("OTHER_CLIS").is_some()
    }

    pub fn reports_cost(&self) -> bool {
        built_in()[&self.cli]["reports_cost"] == true
    }

    pub fn path(&self, name: &str) -> String {
        self.daemon.path(name).display().to_string()
    }

    /// Runs git in `project`.
    pub fn git(&self, arguments: &[&str]) {
        let mut git = Command::new("git");
        let output = git.args(arguments).current_dir(self.path("project")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    pub fn list(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The files that the user set the CLI up with.
    pub fn configuration(&self) -> &BTreeMap<PathBuf, String> {
        &self.configuration
    }

    /// Leaves nothing in the user's home but that configuration, so the CLI forgets its sessions.
    pub fn reset_home(&self) {
        fs::remove_dir_all(self.path("user")).unwrap();
        fs::create_dir(self.path("user")).unwrap();
        write_all(&self.configuration);
    }

    /// Every text that the model has been sent.
    pub fn heard(&self) -> Vec<String> {
        self.requests().concat()
    }

    /// The whole conversation, as the model last saw it.
    pub fn last_heard(&self) -> String {
        self.requests().pop().unwrap().join("\n")
    }

    /// The texts of each request, but for those that a CLI makes for itself, which offer no tools.
    fn requests(&self) -> Vec<Vec<String>> {
        let log = fs::read_to_string(self.path("model.jsonl")).unwrap_or_default();
        // The last line may be half written.
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let requests = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        let texts = |request: Value| {
            let entries = request["entries"].as_array().unwrap().iter();
            entries.map(|entry| entry["text"].as_str().unwrap().to_owned()).collect()
        };
        requests.filter(|request| request["tools"] != json!([])).map(texts).collect()
    }

    /// A command that runs until `open_gate`.
    pub fn gated(&self) -> String {
        format!("cat {}", self.path("fifo"))
    }

    pub fn open_gate(&self) {
        fs::write(self.path("fifo"), "").unwrap();
    }

    pub fn await_gated(&self) {
        until("the command to start", || self.gated_processes() > 0);
    }

    pub fn gated_processes(&self) -> usize {
        let processes = procfs::process::all_processes().unwrap().flatten();
        processes.filter(|it| it.cmdline().is_ok_and(|argv| argv.join(" ") == self.gated())).count()
    }
}

fn write_all(files: &BTreeMap<PathBuf, String>) {
    for (path, content) in files {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}
