//! A CLI that keeps the drivers' contract and otherwise does what it likes, and a driver for it.

use std::{cell::RefCell, collections::VecDeque, rc::Rc};

use fastrand::Rng;
use serde_json::Value;

use crate::{
    driver::{
        self, Abilities, Action, Ask, AskId, Driver, Ending, Invocation, Prompt, Reply, Setup,
    },
    profile::Profile,
    task::{Failure, MessageId, Mode, Operation, Protocol, Reason, Tool, ToolOutcome, Usage},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Steering,
    NotSteering,
    /// These two have the real `text` driver.
    OneShot,
    Script,
}

/// What the next line of output means. The fake driver has nothing to parse.
pub type Meaning = Rc<RefCell<Vec<Action>>>;

impl Kind {
    pub const ALL: [Self; 4] = [Self::Steering, Self::NotSteering, Self::OneShot, Self::Script];

    pub fn protocol(self) -> Protocol {
        match self {
            Self::Steering => Protocol::Claude,
            Self::NotSteering => Protocol::Acp,
            Self::OneShot | Self::Script => Protocol::Text,
        }
    }

    pub fn abilities(self) -> Abilities {
        Abilities::of(self.protocol())
    }

    pub fn driver(self, meaning: &Meaning) -> Box<dyn Driver> {
        if !self.abilities().one_shot {
            return Box::new(Relay { meaning: meaning.clone(), spawned: false });
        }
        let profile = Profile { script: self == Self::Script, ..Profile::default() };
        driver::new(Setup::plain(profile, Mode::Ask, "/project".into(), "/task".as_ref()))
    }
}

/// What is written to the CLI.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Told {
    Prompt(MessageId, Vec<MessageId>),
    Interrupt,
    Reply { ask: AskId, allowed: bool },
    Leave,
}

impl Told {
    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap()
    }

    fn write(&self) -> Action {
        Action::Write(self.text().into_bytes())
    }
}

struct Relay {
    meaning: Meaning,
    spawned: bool,
}

impl Driver for Relay {
    fn deliver(&mut self, prompt: Prompt, out: &mut Vec<Action>) {
        if !std::mem::replace(&mut self.spawned, true) {
            out.push(Action::Spawn(Invocation::default()));
        }
        out.push(Action::Write(prompt.text.into_bytes()));
    }

    fn interrupt(&mut self, out: &mut Vec<Action>) {
        out.push(Told::Interrupt.write());
    }

    fn reply(&mut self, ask: AskId, reply: Reply, out: &mut Vec<Action>) {
        out.push(Told::Reply { ask, allowed: reply == Reply::Allow }.write());
    }

    fn close(&mut self, out: &mut Vec<Action>) {
        out.push(Told::Leave.write());
    }

    fn line(&mut self, _: Value, out: &mut Vec<Action>) {
        out.append(&mut self.meaning.borrow_mut());
    }
}

/// One process of the CLI.
#[derive(Debug, Default)]
pub struct Agent {
    /// What it has printed and the keeper has not read.
    pub pipe: VecDeque<Vec<Action>>,
    /// The messages that have reached the model.
    pub seen: Vec<MessageId>,
    /// The service refused its resumed session before any reply, so a new one may get its messages.
    pub refused: bool,
    replied: bool,
    pub successes: usize,
    /// How often it has told of a failure that is not the work's.
    pub outages: usize,
    pub exited: bool,
    pub told_to_leave: bool,
    /// It does nothing more until it is signalled.
    pub hung: bool,
    has_session: bool,
    prompts: VecDeque<(MessageId, Vec<MessageId>)>,
    in_turn: bool,
    interrupted: bool,
    background: bool,
    asks: Vec<AskId>,
    last_ask: AskId,
    lines: u64,
}

impl Agent {
    pub fn new(has_session: bool) -> Self {
        Self { has_session, ..Self::default() }
    }

    pub fn is_unprompted(&self) -> bool {
        self.prompts.is_empty() && self.lines == 0
    }

    pub fn hear(&mut self, told: Told, one_shot: bool) {
        match told {
            _ if self.exited => {}
            Told::Prompt(_, messages) if one_shot => self.seen.extend(messages),
            Told::Prompt(prompt, messages) => self.prompts.push_back((prompt, messages)),
            Told::Interrupt => self.interrupted = true,
            Told::Reply { ask, .. } => self.asks.retain(|open| *open != ask),
            Told::Leave => self.told_to_leave = true,
        }
    }

    /// Prints one line, perhaps. `calm` makes it finish its work.
    pub fn act(&mut self, random: &mut Rng, calm: bool) {
        let line = self.next_line(random, calm);
        self.replied |= line.iter().any(Action::is_from_model);
        self.lines += u64::from(!line.is_empty());
        self.pipe.extend((!line.is_empty()).then_some(line));
    }

    fn next_line(&mut self, random: &mut Rng, calm: bool) -> Vec<Action> {
        let dice = if calm { random.u32(20..100) } else { random.u32(..100) };
        let failure = |reason| Failure::new(reason, "it failed");
        if self.lines == 0 && dice < 12 {
            (self.hung, self.outages) = (true, 1);
            let refusal = Action::Fatal(failure(Reason::Auth));
            return vec![if self.has_session && dice < 8 {
                Action::SessionForgotten
            } else {
                refusal
            }];
        } else if std::mem::take(&mut self.interrupted) {
            let returned = self.prompts.drain(..).map(|(prompt, _)| Action::Returned(prompt));
            return returned
                .collect::<Vec<_>>()
                .into_iter()
                .chain([self.end_turn(Ending::Interrupted)])
                .collect();
        } else if let Some((prompt, messages)) =
            self.prompts.pop_front_if(|_| !self.in_turn || dice % 2 == 0)
        {
            self.in_turn = true;
            self.seen.extend(messages);
            return vec![Action::Delivered(prompt), Action::Session(format!("s{}", dice % 2))];
        }
        let spent = |tokens| Usage { input_tokens: Some(tokens), ..Usage::default() };
        let call_id = "call".to_owned();
        vec![match dice {
            0..2 => {
                self.hung = true;
                return Vec::new();
            }
            2..8 if self.in_turn && !self.background => {
                self.background = true;
                Action::Background(true)
            }
            8..12 if self.background && !self.in_turn => {
                self.in_turn = true;
                Action::TurnBegan
            }
            12..16 if !self.asks.is_empty() => Action::Withdraw(self.asks.remove(0)),
            16..20 if self.in_turn && random.bool() => {
                self.outages += 1;
                let limit = failure(Reason::RateLimit);
                match random.u32(..3) {
                    0 => Action::Limited { failure: limit, wait: None },
                    1 => self.end_turn(Ending::Failed(limit)),
                    _ => self.end_turn(Ending::Failed(failure(Reason::Billing))),
                }
            }
            16..20 if self.in_turn => {
                self.refused |= self.has_session && !self.replied;
                self.end_turn(Ending::Failed(failure(Reason::Provider)))
            }
            20..30 if std::mem::take(&mut self.background) => Action::Background(false),
            30..35 if self.background || self.in_turn => Action::SpentInSession(spent(self.lines)),
            _ if !self.in_turn || (!self.asks.is_empty() && dice < 95) => return Vec::new(),
            35..40 => Action::Spent(Usage { output_tokens: Some(10), ..Usage::default() }),
            40..45 => Action::Text("words".to_owned()),
            45..50 => Action::ToolCall {
                call_id,
                tool: Tool::Shell,
                name: "sh".into(),
                summary: "x".into(),
            },
            50..55 => {
                Action::ToolResult { call_id, outcome: ToolOutcome::Ok, output: String::new() }
            }
            55..68 | 95.. => self.ask(dice % 3 == 0),
            _ => self.end_turn(Ending::Success),
        }]
    }

    fn ask(&mut self, question: bool) -> Action {
        self.last_ask += 1;
        self.asks.push(self.last_ask);
        let script = self.last_ask.to_string();
        let (summary, detail) = (script.clone(), script.clone());
        Action::Ask(
            self.last_ask,
            match question {
                true => Ask::Question { text: script, options: Vec::new(), multiple: false },
                false => {
                    let operation = Operation::Command { script, dir: None };
                    Ask::Approval { call_id: None, tool: Tool::Shell, summary, detail, operation }
                }
            },
        )
    }

    fn end_turn(&mut self, ending: Ending) -> Action {
        self.successes += usize::from(ending == Ending::Success);
        self.in_turn = false;
        self.asks.clear();
        Action::TurnEnded { ending, answer: None }
    }
}
