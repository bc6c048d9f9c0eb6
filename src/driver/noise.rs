//! Property tests: whatever a CLI prints, and in whatever order, its driver keeps the contract.

use std::{collections::HashSet, fs};

use proptest::{prelude::*, sample::Index};
use serde_json::{Value, json};

use super::{
    Action, AskId, Driver, Prompt, Reply, Setup,
    json::Lenient,
    testing::{Aliases, read_recording, repository, setup},
};
use crate::{
    config::Config,
    task::{MessageId, Mode},
};

/// What befalls one line of a recording.
#[derive(Debug, Clone)]
enum Twist {
    None,
    Drop,
    Repeat,
    /// A line from any recording comes first.
    Stray(Index),
    /// One of the values in it, at any depth, is replaced.
    Corrupt(Index, Value),
    Deliver,
    Interrupt,
    Reply(Reply),
    Wake,
}

fn twist() -> impl Strategy<Value = Twist> {
    let junk =
        [json!(null), json!(""), json!("é"), json!(-1), json!(u64::MAX), json!([[]]), json!({})];
    let deny = |note: Option<&str>| Reply::Deny { note: note.map(str::to_owned), automatic: true };
    let replies = vec![Reply::Allow, Reply::Answer("Red".to_owned()), deny(None), deny(Some("no"))];
    prop_oneof![
        30 => Just(Twist::None),
        2 => Just(Twist::Drop),
        2 => Just(Twist::Repeat),
        4 => any::<Index>().prop_map(Twist::Stray),
        6 => (any::<Index>(), prop::sample::select(junk.to_vec()))
            .prop_map(|(place, junk)| Twist::Corrupt(place, junk)),
        2 => Just(Twist::Deliver),
        1 => Just(Twist::Interrupt),
        4 => prop::sample::select(replies).prop_map(Twist::Reply),
        1 => Just(Twist::Wake),
    ]
}

/// The JSON pointer of `value`, which is at `here`, and of all within it.
fn pointers(value: &Value, here: &str) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it));
    let items = value.as_array().into_iter().flatten().enumerate();
    let children = fields.chain(items.map(|(index, it)| (index.to_string(), it)));
    let within = children.flat_map(|(key, child)| pointers(child, &format!("{here}/{key}")));
    within.chain([here.to_owned()]).collect()
}

/// Plays the keeper, and checks each action against the contract.
struct Referee {
    driver: Box<dyn Driver>,
    aliases: Aliases,
    spawned: bool,
    prompts: MessageId,
    owed: HashSet<MessageId>,
    asked: HashSet<AskId>,
    open: Vec<AskId>,
    has_allowed: bool,
}

impl Referee {
    fn call(&mut self, call: impl FnOnce(&mut dyn Driver, &mut Vec<Action>)) {
        let mut out = Vec::new();
        call(&mut *self.driver, &mut out);
        for action in out {
            let is_spawn = matches!(action, Action::Spawn(_));
            assert_ne!(std::mem::replace(&mut self.spawned, true), is_spawn, "spawn once, first");
            match action {
                Action::Write(bytes) => self.check_write(&bytes),
                Action::Delivered(id) | Action::Returned(id) => assert!(self.owed.remove(&id)),
                Action::Ask(id, _) => {
                    assert!(self.asked.insert(id));
                    self.open.push(id);
                }
                Action::Withdraw(id) => {
                    assert!(self.open.contains(&id));
                    self.open.retain(|open| *open != id);
                }
                _ => {}
            }
        }
    }

    fn check_write(&mut self, bytes: &[u8]) {
        assert_eq!(memchr::memchr(b'\n', bytes), Some(bytes.len() - 1));
        let line: Value = serde_json::from_slice(bytes).unwrap();
        self.aliases.learn(&line);
        let (claude, codex) = (&line["response"]["response"], &line["result"]);
        let allows = claude["hookSpecificOutput"]["permissionDecision"] == "allow"
            || (claude["behavior"] == "allow" && claude["updatedInput"]["answers"].is_null())
            || codex["decision"] == "accept"
            || codex["action"] == "accept"
            || line["result"]["outcome"]["optionId"].text().ends_with("once")
                && line["result"]["outcome"]["optionId"] != "reject_once";
        assert!(self.has_allowed || !allows, "allowed without leave: {line}");
    }

    fn deliver(&mut self) {
        self.prompts += 1;
        self.owed.insert(self.prompts);
        let prompt = Prompt { id: self.prompts, text: "a\nb".to_owned(), images: Vec::new() };
        self.call(|driver, out| driver.deliver(prompt, out));
    }

    fn hear(&mut self, line: &Value) {
        let line = self.aliases.reveal(line);
        // Claude needs no leave to read the output of its own background command.
        let file = line["request"]["input"]["file_path"].as_str().unwrap_or_default();
        let had_allowed = self.has_allowed;
        self.has_allowed |= line["request"]["tool_name"] == "Read" && file.ends_with(".output");
        self.call(|driver, out| driver.line(line, out));
        self.has_allowed = had_allowed;
    }

    fn play(&mut self, mut line: Value, twist: Twist, strays: &[Value]) {
        match twist {
            Twist::None => {}
            Twist::Drop => return,
            Twist::Repeat => self.hear(&line),
            Twist::Stray(index) => self.hear(index.get(strays)),
            Twist::Corrupt(place, junk) => {
                let pointer = place.get(&pointers(&line, "")).clone();
                if let Some(value) = line.pointer_mut(&pointer) {
                    *value = junk;
                }
            }
            Twist::Deliver => self.deliver(),
            Twist::Interrupt => {
                self.open.clear();
                self.call(|driver, out| driver.interrupt(out));
            }
            Twist::Reply(reply) => {
                if let Some(ask) = self.open.pop() {
                    self.has_allowed |= reply == Reply::Allow;
                    self.call(|driver, out| driver.reply(ask, reply, out));
                }
            }
            Twist::Wake => self.call(|driver, out| driver.wake(out)),
        }
        self.hear(&line);
    }
}

fn keeps_the_contract(cli: &str) {
    let profile = Config::parse("", "".as_ref()).unwrap().agents[cli].clone();
    let setup = Setup { profile: profile.clone(), ..setup(profile.protocol, Mode::Ask) };
    let directory = fs::read_dir(repository(&format!("tests/recordings/{cli}"))).unwrap();
    let mut paths: Vec<_> = directory.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let mut recordings: Vec<_> = paths.iter().map(|path| read_recording(path)).collect();
    recordings.iter_mut().for_each(|lines| lines.retain(|line| line.get("sent").is_none()));
    let strays: Vec<_> = recordings.iter().flatten().cloned().collect();
    let longest = recordings.iter().map(|lines| lines.len()).max().unwrap();

    let twists = prop::collection::vec(twist(), longest);
    proptest!(crate::seeded(200), |(recording in any::<Index>(), twists in twists)| {
        let mut referee = Referee {
            driver: super::new(setup.clone()),
            aliases: Aliases::default(),
            spawned: false,
            prompts: 0,
            owed: HashSet::new(),
            asked: HashSet::new(),
            open: Vec::new(),
            has_allowed: false,
        };
        referee.deliver();
        for (line, twist) in recording.get(&recordings).iter().zip(twists) {
            referee.play(line.clone(), twist, &strays);
        }
    });
}

#[test]
fn claude_keeps_the_contract_whatever_it_is_told() {
    keeps_the_contract("claude");
}

#[test]
fn codex_keeps_the_contract_whatever_it_is_told() {
    keeps_the_contract("codex");
}

#[test]
fn acp_keeps_the_contract_whatever_it_is_told() {
    ["qwen", "opencode", "gemini", "vibe"].into_iter().for_each(keeps_the_contract);
}
