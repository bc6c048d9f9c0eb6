//! Runs a driver against a recording of its real CLI.
//!
//! A recording in `tests/recordings/` has the CLI's lines, and ours as `{"sent": …}`. A replay
//! fails if the driver sends anything other than what the real CLI was sent. To record afresh:
//!
//! ```sh
//! RECORD=1 tests/conformance/offline cargo test --bin subagentd driver::codex
//! ```

use std::{
    collections::VecDeque,
    fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use super::{Action, Ask, AskId, Driver, Ending, Invocation, Prompt, Reply, Setup};
use crate::{
    profile::Profile,
    task::{MessageId, Mode, Protocol, Reason, ToolOutcome, Usage},
};

pub fn setup(protocol: Protocol, mode: Mode) -> Setup {
    let profile = Profile { protocol, ..Profile::default() };
    Setup::plain(profile, mode, "/project".into(), Path::new("/task"))
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read_recording(path: &Path) -> VecDeque<Value> {
    let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Steady names for what differs from run to run: the UUIDs of prompts, and our version.
#[derive(Default)]
pub struct Aliases(Vec<String>);

impl Aliases {
    pub fn learn(&mut self, sent: &Value) {
        self.0.extend(sent["uuid"].as_str().map(str::to_owned));
    }

    fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        let uuids = self.0.iter().enumerate().map(|(n, it)| (it.clone(), format!("prompt-{n}")));
        let pairs = uuids.chain([(env!("CARGO_PKG_VERSION").to_owned(), "our-version".to_owned())]);
        pairs.map(|(real, alias)| (format!("{real:?}"), format!("{alias:?}")))
    }

    fn hide(&self, line: &Value) -> Value {
        let text =
            self.pairs().fold(line.to_string(), |it, (real, alias)| it.replace(&real, &alias));
        serde_json::from_str(&text).unwrap()
    }

    pub fn reveal(&self, line: &Value) -> Value {
        let text =
            self.pairs().fold(line.to_string(), |it, (real, alias)| it.replace(&alias, &real));
        serde_json::from_str(&text).unwrap()
    }
}

/// The real CLI, and the recording that is being made of it.
struct Live {
    child: Child,
    lines: std::io::Lines<BufReader<ChildStdout>>,
    tape: fs::File,
}

impl Drop for Live {
    /// Waiting closes stdin first, at which the CLI leaves.
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}

/// A driver in conversation with a recording.
pub struct Run {
    driver: Box<dyn Driver>,
    /// All that it has done, but for writing.
    pub actions: Vec<Action>,
    /// How many of those `until` has looked at.
    seen: usize,
    cli: String,
    command: Vec<String>,
    variant: &'static str,
    path: PathBuf,
    tape: VecDeque<Value>,
    live: Option<Live>,
    aliases: Aliases,
}

impl Run {
    /// `variant` is the user's configuration: a table in `tests/conformance/clis/`.
    pub fn new(recording: &str, variant: &'static str, setup: Setup) -> Self {
        Self::of(&setup.profile.protocol.to_string(), recording, variant, setup)
    }

    /// For a CLI that is not named after its protocol.
    pub fn of(cli: &str, recording: &str, variant: &'static str, setup: Setup) -> Self {
        let mut command = setup.profile.command.clone();
        command.resize(command.len().max(1), cli.to_owned());
        Self {
            driver: super::new(setup),
            actions: Vec::new(),
            seen: 0,
            cli: cli.to_owned(),
            command,
            variant,
            path: repository(&format!("tests/recordings/{cli}/{recording}.jsonl")),
            tape: VecDeque::new(),
            live: None,
            aliases: Aliases::default(),
        }
    }

    pub fn call(&mut self, call: impl FnOnce(&mut dyn Driver, &mut Vec<Action>)) {
        let mut out = Vec::new();
        call(&mut *self.driver, &mut out);
        for action in out {
            match action {
                Action::Write(bytes) => self.send(&bytes),
                Action::Spawn(invocation) => self.spawn(invocation),
                action => self.actions.push(action),
            }
        }
    }

    pub fn say(&mut self, id: MessageId, text: &str) {
        let prompt = Prompt { id, text: text.to_owned(), images: Vec::new() };
        self.call(|driver, out| driver.deliver(prompt, out));
    }

    pub fn interrupt(&mut self) {
        self.call(|driver, out| driver.interrupt(out));
    }

    pub fn reply(&mut self, ask: AskId, reply: Reply) {
        self.call(|driver, out| driver.reply(ask, reply, out));
    }

    /// Feeds it the CLI's lines until `pick` likes one of its actions.
    pub fn until<T>(&mut self, pick: impl Fn(&Action) -> Option<T>) -> T {
        loop {
            while let Some(action) = self.actions.get(self.seen) {
                self.seen += 1;
                if let Some(picked) = pick(action) {
                    return picked;
                }
            }
            let line = self.receive();
            self.call(|driver, out| driver.line(line, out));
        }
    }

    pub fn until_it_does(&mut self, wanted: &Action) {
        self.until(|action| (action == wanted).then_some(()));
    }

    pub fn ask(&mut self) -> (AskId, Ask) {
        self.until(|action| match action {
            Action::Ask(id, ask) => Some((*id, ask.clone())),
            _ => None,
        })
    }

    /// Waits for an ask, and replies to it.
    pub fn answer(&mut self, reply: Reply) -> Ask {
        let (id, ask) = self.ask();
        self.reply(id, reply);
        ask
    }

    pub fn turn_end(&mut self) -> (Ending, Option<String>) {
        self.until(|action| match action {
            Action::TurnEnded { ending, answer } => Some((ending.clone(), answer.clone())),
            Action::Fatal(failure) => Some((Ending::Failed(failure.clone()), None)),
            _ => None,
        })
    }

    /// The answer of a turn that must succeed.
    pub fn success(&mut self) -> String {
        let (ending, answer) = self.turn_end();
        assert_eq!(ending, Ending::Success);
        answer.unwrap()
    }

    /// The reason and message of a turn that must fail.
    pub fn failure(&mut self) -> (Reason, String) {
        match self.turn_end() {
            (Ending::Failed(failure), None) => (failure.reason, failure.problem.message),
            other => panic!("no failure: {other:?}"),
        }
    }

    /// What a reader of the task would see, in short.
    pub fn story(&self) -> Vec<String> {
        let tell = |action: &Action| match action {
            Action::Delivered(id) => Some(format!("delivered {id}")),
            Action::Returned(id) => Some(format!("returned {id}")),
            Action::Text(text) => Some(text.clone()),
            Action::Thinking(text) => Some(format!("({text})")),
            Action::ToolCall { tool, summary, .. } => Some(format!("{tool}: {summary}")),
            Action::ToolResult { outcome: ToolOutcome::Ok, .. } => Some("ok".to_owned()),
            Action::ToolResult { .. } => Some("not ok".to_owned()),
            Action::TurnBegan => Some("began".to_owned()),
            Action::TurnEnded { .. } => Some("ended".to_owned()),
            Action::Background(on) => Some(format!("background {on}")),
            _ => None,
        };
        self.actions.iter().filter_map(tell).collect()
    }

    pub fn spent(&self) -> Usage {
        self.actions.iter().fold(Usage::default(), |sum, action| match action {
            Action::Spent(usage) => sum + *usage,
            _ => sum,
        })
    }

    fn spawn(&mut self, invocation: Invocation) {
        if std::env::var_os("RECORD").is_none() {
            self.tape = read_recording(&self.path);
        } else {
            let mut child = Command::new(repository(".tools/runtime/bin/python3.12"))
                .arg(repository("tests/recordings/record.py"))
                .args([&self.cli, self.variant, &json!(invocation.files).to_string()])
                .args(&self.command)
                .args(&invocation.args)
                .env_clear()
                .envs(invocation.env.clone())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let lines = BufReader::new(child.stdout.take().unwrap()).lines();
            self.live = Some(Live { child, lines, tape: fs::File::create(&self.path).unwrap() });
        }
        self.note(&json!({"args": invocation.args, "env": invocation.env}));
    }

    fn send(&mut self, bytes: &[u8]) {
        let line = serde_json::from_slice(bytes).unwrap();
        self.aliases.learn(&line);
        self.note(&line);
        if let Some(live) = &mut self.live {
            live.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
        }
    }

    fn note(&mut self, sent: &Value) {
        let sent = json!({"sent": self.aliases.hide(sent)});
        match &mut self.live {
            Some(live) => writeln!(live.tape, "{sent}").unwrap(),
            None => assert_eq!(Some(sent), self.tape.pop_front()),
        }
    }

    fn receive(&mut self) -> Value {
        let Some(live) = &mut self.live else {
            let line = self.tape.pop_front().expect("the recording has ended");
            assert!(line.get("sent").is_none(), "the driver did not send {line}");
            return self.aliases.reveal(&line);
        };
        let line = live.lines.next().expect("the CLI has left").unwrap();
        let line = serde_json::from_str(&line).unwrap();
        writeln!(live.tape, "{}", self.aliases.hide(&line)).unwrap();
        line
    }
}
