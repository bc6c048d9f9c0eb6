//! All that a scenario needs: a model, a user's home with one CLI set up in it, and a daemon.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    boundaries::VARIABLE,
    support::{Daemon, Machine, PUPPET, Reply, built_in, roles, until},
    task::Task,
};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A table of `clis/NAME.toml`. `base` always applies, and a scenario may add others to it:
/// `impatient` shortens retries, `seeing` gives the model eyes, and `permissive` lets the CLI do
/// anything unasked. `{url}` stands for the model and `{root}` for the scenario's directory.
///
/// The scenarios of `options.rs` add these, if the CLI has them:
/// - `thinking`: the default model is one that takes an effort.
/// - `chatty`: its telemetry and update checks are on. `{chatty}` says whether they are.
/// - `subscribed`: it has a subscription's login, which has expired.
/// - `trusting`: the user trusts the project.
/// - `headless`: the user can run it without us.
/// - `connected`: the user has an MCP server of their own, `mine`, at `{url}/mcp/own`.
/// - `priced`: its model has a price, in its own settings or else in `[prices]`.
/// - `relieved`: there are two more agents: `puppet`, and the puppet with a role, `relief`.
/// - `commanding`: the user has a command or skill `shipit`, whose text has the line `SAY: shipped`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Layer {
    /// An empty value unsets a variable.
    env: BTreeMap<String, String>,
    /// By their path in the user's home. A later layer appends.
    files: BTreeMap<String, String>,
    /// Only in `base`.
    ways: Ways,
}

/// `[base.ways]`: what the scenarios of `options.rs` must know of a CLI.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ways {
    /// The command with which a user has it answer `{prompt}`, in a new session.
    pub headless: Vec<String>,
    /// What the model's log shows as `effort` for a task with `low`, if not that word.
    pub low_effort: Option<String>,
    /// Lines of a script that load the MCP tools `{tools}`, if it hides them at first. Those are
    /// named `mcp__SERVER__TOOL`, with commas between them.
    pub load_tools: String,
    /// The line that calls `{tool}` of `{server}`, if the model does not get that as a tool.
    pub call_tool: Option<String>,
    /// It does not tell us when an MCP server fails to start.
    pub hides_mcp_failures: bool,
    /// Its own command that compacts the context, if it has one.
    pub compact: Option<String>,
    /// Its own commands that would make it stop asking.
    pub loosening: Vec<String>,
}

pub struct Model(Child);

impl Model {
    /// Starts it, and returns its URL.
    fn start(script: &str, arguments: [&str; 2]) -> (Self, String) {
        let mut child = Command::new(format!("{REPOSITORY}/.tools/runtime/bin/python3.12"))
            .args(["-B", &format!("{REPOSITORY}/tests/conformance/{script}")])
            .args(arguments)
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
    pub ways: Ways,
    /// The model's.
    pub url: String,
}

impl Rig {
    pub fn new(cli: &str, layers: &[&str]) -> Self {
        Self::with_config(cli, layers, "")
    }

    /// `tables` end the daemon's config.
    pub fn with_config(cli: &str, layers: &[&str], tables: &str) -> Self {
        let interfaces = procfs::net::dev_status().unwrap();
        let online = interfaces.iter().any(|(name, it)| name != "lo" && it.sent_packets > 0);
        assert!(!online, "the CLIs phone home: run them with tests/conformance/run");

        // The daemon would spend seconds on probing the CLIs, and no scenario needs the result.
        let mut config = format!("policy.deny = ['mkfifo']\nagents.{cli}.probe_timeout = '1ms'\n");
        for other in built_in().keys().filter(|name| *name != cli) {
            config += &format!("agents.{other}.enabled = false\n");
        }
        if layers.contains(&"priced") && built_in()[cli]["reports_cost"] != true {
            config += &format!("prices.{cli} = {{ input = 3, output = 15 }}\n");
        }
        if layers.contains(&"relieved") {
            config += &(roles(&["relief"]) + PUPPET);
        }
        let mut machine = Machine::new(&(config + tables));
        let root = machine.path("").components().as_path().to_owned();
        let at = |name: &str| root.join(name);
        fs::create_dir(at("outside")).unwrap();
        nix::unistd::mkfifo(&at("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let (model, url) = Model::start("model", ["--log", at("model.jsonl").to_str().unwrap()]);

        let text = fs::read_to_string(format!("{REPOSITORY}/tests/conformance/clis/{cli}.toml"));
        let text = text.unwrap().replace("{url}", &url).replace("{root}", root.to_str().unwrap());
        let text = text.replace("{chatty}", &layers.contains(&"chatty").to_string());
        let mut known: BTreeMap<String, Layer> = toml::from_str(&text).unwrap();
        // A directory with other versions than the pinned ones.
        let others = std::env::var("OTHER_CLIS").map(|bin| bin + ":").unwrap_or_default();
        let path = format!("{others}{REPOSITORY}/.tools/bin:/usr/bin:/bin");
        machine.env.insert("PATH".to_owned(), path);
        machine.env.insert(VARIABLE.0.to_owned(), VARIABLE.1.to_owned());
        let ways = std::mem::take(&mut known.get_mut("base").unwrap().ways);
        let mut configuration = BTreeMap::<_, String>::new();
        for layer in ["base"].iter().chain(layers).filter_map(|name| known.remove(*name)) {
            machine.env.extend(layer.env);
            machine.env.retain(|_, value| !value.is_empty());
            for (name, content) in layer.files {
                configuration.entry(at("user").join(name)).or_default().push_str(&content);
            }
        }

        write_all(&configuration);
        let (daemon, cli) = (machine.serve(), cli.to_owned());
        Self { daemon, _model: model, cli, configuration, ways, url }
    }

    /// Starts a task in `project`, with `options` for the other fields of the request.
    pub fn start(&self, prompt: &str, options: Value) -> Task<'_> {
        Task::start(&self.daemon, &self.body(prompt, options))
    }

    /// Starts `model/subscription.py` in `outside`, and returns its URL.
    pub fn subscription(&self) -> (Model, String) {
        Model::start(
            "model/subscription.py",
            [&self.path("outside"), self.url.rsplit(':').next().unwrap()],
        )
    }

    pub fn daemon(&self) -> &Daemon {
        &self.daemon
    }

    pub fn try_start(&self, options: Value) -> Reply {
        self.daemon.post("/v1/tasks", &self.body("SAY: started", options))
    }

    fn body(&self, prompt: &str, mut options: Value) -> Value {
        options["prompt"] = json!(prompt);
        options.as_object_mut().unwrap().entry("agent").or_insert(json!(self.cli));
        options["cwd"] = json!(self.path("project"));
        options
    }

    pub fn capabilities(&self) -> Value {
        let agents = self.daemon.get("/v1/agents").expect(200);
        let agent = agents["agents"].as_array().unwrap().iter().find(|it| it["name"] == *self.cli);
        agent.unwrap()["capabilities"].clone()
    }

    /// Gets `models` or `sessions`, for `project`.
    pub fn inquire(&self, what: &str) -> Reply {
        let query = if what == "sessions" {
            format!("?cwd={}", self.path("project"))
        } else {
            String::new()
        };
        self.daemon.get(&format!("/v1/agents/{}/{what}{query}", self.cli))
    }

    /// Has the CLI answer in `project` as its user would, with no daemon.
    pub fn run_headless(&self, prompt: &str) {
        let (program, args) = self.ways.headless.split_first().expect("`ways.headless` is not set");
        let mut command = self.daemon.machine.program(program);
        command.env("PWD", self.path("project"));
        let output = command.args(args.iter().map(|it| it.replace("{prompt}", prompt))).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }

    /// The entry of `mcp_servers` that runs `model/mcp_server.py`.
    pub fn stdio_server(&self, secret: &str) -> Value {
        json!({
            "command": format!("{REPOSITORY}/.tools/runtime/bin/python3.12"),
            "args": ["-B", format!("{REPOSITORY}/tests/conformance/model/mcp_server.py")],
            "env": {"JAR_TOKEN": secret},
        })
    }

    /// Asserts that no reply, log or live command line has `secret`.
    #[track_caller]
    pub fn assert_hides(&self, task: &Task, secret: &str) {
        let dir = PathBuf::from(task.status()["dir"].as_str().unwrap());
        let files = ["events.jsonl", "stdout.jsonl", "stderr.log", "keeper.log", "session.json"];
        let read = |name| String::from_utf8_lossy(&fs::read(dir.join(name)).unwrap()).into_owned();
        let mut places = files.map(|name| (name, read(name))).to_vec();
        places.push(("the task", task.status().to_string()));
        places.push(("the daemon's log", self.daemon.log()));
        for (pid, _) in self.daemon.machine.processes() {
            let argv = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            places.push(("a command line", String::from_utf8_lossy(&argv).into_owned()));
        }
        for (place, text) in places {
            assert_eq!(text.lines().find(|line| line.contains(secret)), None, "in {place}");
        }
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
        self.requests().iter().flat_map(texts).collect()
    }

    /// The whole conversation, as the model last saw it.
    pub fn last_heard(&self) -> String {
        texts(&self.last_request()).join("\n")
    }

    /// With the fields of `Request` in `model/conversation.py`.
    pub fn last_request(&self) -> Value {
        self.requests().pop().unwrap()
    }

    /// But for those that a CLI makes for itself, which offer no tools.
    pub fn requests(&self) -> Vec<Value> {
        self.all_requests().into_iter().filter(|request| request["tools"] != json!([])).collect()
    }

    pub fn all_requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.path("model.jsonl")).unwrap_or_default();
        // The last line may be half written.
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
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

fn texts(request: &Value) -> Vec<String> {
    let entries = request["entries"].as_array().unwrap().iter();
    entries.map(|entry| entry["text"].as_str().unwrap().to_owned()).collect()
}

fn write_all(files: &BTreeMap<PathBuf, String>) {
    for (path, content) in files {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}
