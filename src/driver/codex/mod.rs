//! Codex, over the JSON-RPC of `codex app-server`.
//!
//! Every prompt goes out as `turn/start`, which joins the running turn if there is one. That it
//! was accepted proves nothing: only its `userMessage` item shows that the agent has it.

mod items;
mod news;
mod options;
mod outcome;
mod permissions;
mod slash;
#[cfg(test)]
mod tests;
mod threads;

use std::{collections::HashMap, time::Duration};

use serde_json::{Map, Value, json};

use self::{
    permissions::Waiting,
    slash::{Message, Skills},
    threads::Threads,
};
use super::{
    Abilities, Action, AskId, Driver, Ending, Invocation, Prompt, Reply, Setup,
    asks::{Asks, Interview, refusal},
    json::Lenient,
    mcp,
    unknown::Unknown,
};
use crate::task::{Failure, MessageId, Reason, Time};

/// How long Codex may retry a rejected key. With its default settings it gives up sooner.
const AUTH_PATIENCE: Duration = Duration::from_secs(14);

pub const ABILITIES: Abilities = Abilities {
    steers: true,
    instructions: true,
    effort: true,
    mcp_servers: true,
    commands: true,
    forks: true,
    native_schema: true,
    lists_models: true,
    lists_sessions: true,
    ..Abilities::CODING
};

pub struct Codex {
    setup: Setup,
    phase: Phase,
    /// Our requests that await a response. Codex numbers its own requests separately.
    sent: HashMap<u64, Sent>,
    last_id: u64,
    owed: Vec<Owed>,
    /// Each `/compact` that came in mid-turn, and would have cut that turn short.
    put_off: Vec<MessageId>,
    /// The parameters of `turn/start` that the task's options give.
    turn_options: Map<String, Value>,
    skills: Skills,
    threads: Threads,
    /// The main thread's last turn to have ended.
    ended_turn: Option<String>,
    asks: Asks<(Waiting, Asker)>,
    /// Older versions do not give a prompt's id back.
    hides_ids: bool,
    interrupting: bool,
    background: bool,
    /// Whether the keeper knows the thread's id.
    resumable: bool,
    /// Why the model's service is being retried, while that is a rejected key.
    rejected: Option<Failure>,
    /// When the account's limit resets, while it is reached.
    resets_at: Option<Time>,
    /// Whether a message of the caller's is part of the turn.
    prompted: bool,
    unknown: Unknown,
}

enum Phase {
    New,
    /// The handshake is under way, and these wait for its end.
    Opening(Vec<Prompt>),
    Open {
        thread: String,
    },
}

enum Sent {
    Initialize,
    ListSkills,
    OpenThread,
    Prompt(MessageId),
    Compact,
    /// A denial's note. The denial itself follows it.
    Note(Action),
    Other,
}

/// A prompt that is owed its receipt.
struct Owed {
    id: MessageId,
    /// `None` for `/compact`, whose receipt is the start of its turn.
    text: Option<String>,
    /// It was sent to begin a turn, not to join one.
    leads: bool,
    /// The turn by whose end it will have been read or lost, once Codex has named it.
    turn: Option<String>,
}

/// The thread and turn that an ask came from.
struct Asker {
    thread: Value,
    turn: Value,
}

impl Codex {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            phase: Phase::New,
            sent: HashMap::new(),
            last_id: 0,
            owed: Vec::new(),
            put_off: Vec::new(),
            turn_options: Map::new(),
            skills: Skills::default(),
            threads: Threads::default(),
            ended_turn: None,
            asks: Asks::default(),
            hides_ids: false,
            interrupting: false,
            background: false,
            resumable: false,
            rejected: None,
            resets_at: None,
            prompted: false,
            unknown: Unknown::default(),
        }
    }

    fn thread(&self) -> Option<&str> {
        match &self.phase {
            Phase::Open { thread } => Some(thread),
            Phase::New | Phase::Opening(_) => None,
        }
    }

    fn turn(&self) -> Option<&String> {
        self.threads.turns.get(self.thread()?)
    }

    fn send(&mut self, sent: Sent, method: &str, params: &Value, out: &mut Vec<Action>) {
        self.last_id += 1;
        self.sent.insert(self.last_id, sent);
        out.push(Action::json(&json!({"id": self.last_id, "method": method, "params": params})));
    }

    fn spawn(&mut self, out: &mut Vec<Action>) {
        let args = vec!["app-server".to_owned()];
        out.push(Action::Spawn(Invocation { args, ..Invocation::default() }));
        let params = json!({
            "clientInfo": {"name": "subagentd", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {
                // For `thread/backgroundTerminals/clean`.
                "experimentalApi": true,
                // They repeat what the items say, and would count towards the output limit.
                "optOutNotificationMethods": ["item/commandExecution/outputDelta", "turn/diff/updated"],
            },
        });
        self.send(Sent::Initialize, "initialize", &params, out);
    }

    fn initialized(&mut self, out: &mut Vec<Action>) {
        out.push(Action::json(&json!({"method": "initialized"})));
        match self.setup.commands {
            true => self.send(Sent::ListSkills, "skills/list", &json!({}), out),
            false => self.open_thread(out),
        }
    }

    fn open_thread(&mut self, out: &mut Vec<Action>) {
        let (method, params) = options::open_thread(&self.setup);
        self.threads.resumed = self.setup.session.is_some();
        self.send(Sent::OpenThread, method, &params, out);
    }

    fn response(&mut self, line: &Value, out: &mut Vec<Action>) {
        let Some(sent) = line["id"].as_u64().and_then(|id| self.sent.remove(&id)) else { return };
        let result = &line["result"];
        let error = line.get("error").map(|error| error["message"].text());
        let fatal = |reason, error| Action::Fatal(Failure::new(reason, format!("Codex: {error}")));
        let is_essential = matches!(sent, Sent::OpenThread | Sent::Prompt(_) | Sent::Compact);
        match (sent, error) {
            (Sent::Initialize, None) => self.initialized(out),
            (Sent::Initialize | Sent::ListSkills, Some(error)) => {
                out.push(fatal(Reason::Protocol, error));
            }
            (Sent::ListSkills, None) => {
                self.skills = Skills::new(result);
                self.open_thread(out);
            }
            (Sent::OpenThread, None) => match result["thread"]["id"].filled() {
                Some(thread) => {
                    out.extend(result["model"].filled().map(|it| Action::Model(it.to_owned())));
                    self.turn_options = options::for_turns(&self.setup, result);
                    self.opened(thread.to_owned(), out);
                }
                None => out.push(fatal(Reason::Protocol, "its new thread has no id")),
            },
            // Its parser does not know the method, or one of the values.
            (_, Some(error)) if is_essential && error.starts_with("Invalid request") => {
                out.push(fatal(Reason::Protocol, error));
            }
            // A thread that is open elsewhere is not lost, and will be free again.
            (Sent::OpenThread, Some(error))
                if self.setup.session.is_some() && !error.contains("active writer") =>
            {
                out.push(Action::SessionForgotten);
            }
            (Sent::OpenThread, Some(error)) => out.push(fatal(Reason::Spawn, error)),
            (Sent::Prompt(id), None) => self.placed(id, result["turn"]["id"].text(), out),
            (Sent::Prompt(id), Some(error)) => {
                if self.owed.iter().any(|owed| owed.id == id && owed.leads) {
                    return out.push(fatal(Reason::Provider, error));
                }
                // Some turns cannot be joined. Returned at once, it would come straight back.
                let turn = self.turn().or(self.ended_turn.as_ref()).cloned();
                self.placed(id, &turn.unwrap_or_default(), out);
            }
            (Sent::Note(denial), _) => out.push(denial),
            (Sent::Compact, Some(error)) => out.push(fatal(Reason::Provider, error)),
            (Sent::Compact | Sent::Other, _) => {}
        }
    }

    fn opened(&mut self, thread: String, out: &mut Vec<Action>) {
        if let Phase::Opening(held) = std::mem::replace(&mut self.phase, Phase::Open { thread }) {
            held.into_iter().for_each(|prompt| self.deliver(prompt, out));
        }
    }

    fn placed(&mut self, id: MessageId, turn: &str, out: &mut Vec<Action>) {
        let Some(index) = self.owed.iter().position(|owed| owed.id == id) else { return };
        if self.ended_turn.as_deref().unwrap_or_default() == turn {
            out.push(Action::Returned(self.owed.remove(index).id));
        } else {
            self.owed[index].turn = Some(turn.to_owned());
        }
    }

    fn notification(&mut self, method: &str, params: &Value, out: &mut Vec<Action>) {
        let (thread, turn) = (params["threadId"].text(), &params["turn"]);
        let main = self.thread() == Some(thread);
        if method.starts_with("item/") || method == "turn/completed" {
            self.rejected = None;
        }
        match method {
            "turn/started" => self.turn_began(thread, turn["id"].text(), main, out),
            "turn/completed" if self.threads.turns.remove(thread).is_some() && main => {
                self.turn_ended(thread, turn, out);
            }
            "item/started" if main && params["item"]["type"] == "userMessage" => {
                self.receipt(&params["item"], thread, out);
            }
            "serverRequest/resolved" => self.asks.withdraw(&params["requestId"], out),
            "error" if params["willRetry"] == true => self.retrying(&params["error"], main, out),
            "account/rateLimits/updated" => self.resets_at = outcome::reset(&params["rateLimits"]),
            "mcpServer/startupStatus/updated" if params["status"] == "failed" => {
                out.push(mcp::failed(&self.setup, params["name"].text(), params["error"].text()));
            }
            _ => {
                self.threads.notify(method, params, main, out);
                news::tell(method, params, &mut self.unknown, out);
            }
        }
        let background = self.threads.turns.keys().any(|it| Some(&**it) != self.thread());
        if std::mem::replace(&mut self.background, background) != background {
            out.push(Action::Background(background));
        }
    }

    fn turn_began(&mut self, thread: &str, turn: &str, main: bool, out: &mut Vec<Action>) {
        self.threads.turns.insert(thread.to_owned(), turn.to_owned());
        if main && self.owed.is_empty() {
            out.push(Action::TurnBegan);
        } else if main && self.owed.first().is_some_and(|owed| owed.text.is_none()) {
            out.push(Action::Delivered(self.owed.remove(0).id));
            if self.setup.session.is_some() {
                self.name_session(thread, out);
            }
        }
        if self.interrupting {
            self.interrupt_turn(thread, turn, out);
        }
    }

    fn receipt(&mut self, message: &Value, thread: &str, out: &mut Vec<Action>) {
        self.prompted = true;
        self.hides_ids |= message.get("clientId").is_none();
        let index = self.owed.iter().position(|owed| match message["clientId"].filled() {
            Some(id) => owed.id.to_string() == id,
            None => owed.text == Some(message["content"].joined()),
        });
        if let Some(owed) = index.map(|index| self.owed.remove(index)) {
            out.push(Action::Delivered(owed.id));
            if let Some(turn) = self.turn().cloned().filter(|_| owed.leads && self.interrupting) {
                self.interrupt_turn(thread, &turn, out);
            }
        }
        // A thread is stored with its first message.
        self.name_session(thread, out);
    }

    fn name_session(&mut self, thread: &str, out: &mut Vec<Action>) {
        if !std::mem::replace(&mut self.resumable, true) {
            out.push(Action::Session(thread.to_owned()));
        }
    }

    fn turn_ended(&mut self, thread: &str, turn: &Value, out: &mut Vec<Action>) {
        let (id, ending) = (Some(turn["id"].text().to_owned()), outcome::ending(turn, out));
        // Older versions answer a prompt that joins a turn with the id of one that never begins.
        let cut_short = ending != Ending::Success && (self.interrupting || self.hides_ids);
        let is_lost = |owed: &mut Owed| owed.turn == id || cut_short && owed.turn.is_some();
        for owed in self.owed.extract_if(.., is_lost) {
            // A prompt whose own turn failed before reading it would fail the next one too.
            let spent = owed.leads && ending != Ending::Interrupted;
            self.prompted |= spent;
            out.push(if spent { Action::Delivered(owed.id) } else { Action::Returned(owed.id) });
        }
        out.extend(self.put_off.drain(..).map(Action::Returned));
        if std::mem::take(&mut self.interrupting) {
            self.end_commands(thread, out);
        }
        self.ended_turn = id;
        let ending = match ending {
            Ending::Failed(failure) => Ending::Failed(failure.resetting_at(self.resets_at)),
            ending => ending,
        };
        self.threads.end_turn(ending, std::mem::take(&mut self.prompted), out);
    }

    fn interrupt_turn(&mut self, thread: &str, turn: &str, out: &mut Vec<Action>) {
        // Cut before its prompt's receipt, a turn may have kept that prompt or not. So we wait.
        if self.thread() == Some(thread) && self.owed.iter().any(|owed| owed.leads) {
            return;
        }
        self.send(Sent::Other, "turn/interrupt", &json!({"threadId": thread, "turnId": turn}), out);
        if self.thread() != Some(thread) {
            self.end_commands(thread, out);
        }
    }

    /// Ends an interrupt that has no turn to wait for. One that is on its way is cut as it starts.
    fn settle_interrupt(&mut self, out: &mut Vec<Action>) {
        if self.interrupting && self.turn().is_none() && self.owed.is_empty() {
            self.interrupting = false;
            out.extend(self.put_off.drain(..).map(Action::Returned));
            out.push(Action::TurnEnded { ending: Ending::Interrupted, answer: None });
        }
    }

    /// An interrupt leaves the turn's command running.
    fn end_commands(&mut self, thread: &str, out: &mut Vec<Action>) {
        self.send(
            Sent::Other,
            "thread/backgroundTerminals/clean",
            &json!({"threadId": thread}),
            out,
        );
    }

    fn retrying(&mut self, error: &Value, main: bool, out: &mut Vec<Action>) {
        if main {
            self.threads.retry(out);
        }
        let failure = outcome::failure(error, out);
        out.push(Action::Retrying(failure.problem.message.clone()));
        if matches!(failure.reason, Reason::RateLimit | Reason::Billing) {
            let failure = failure.clone().resetting_at(self.resets_at);
            out.push(Action::Limited { failure, wait: None });
        }
        if failure.reason != Reason::Auth {
            self.rejected = None;
        } else if self.rejected.replace(failure).is_none() {
            out.push(Action::WakeAfter(AUTH_PATIENCE));
        }
    }

    fn request(&mut self, id: Value, method: &str, params: &Value, out: &mut Vec<Action>) {
        let asker = Asker { thread: params["threadId"].clone(), turn: params["turnId"].clone() };
        let approval = permissions::approval(method, params, &self.setup, &self.threads.calls);
        if let Some((ask, waiting)) = approval {
            self.asks.open(id, ask, (waiting, asker), out);
        } else if method == "item/tool/requestUserInput" {
            self.interview(id, Interview::new(&params["questions"]), asker, out);
        } else if method == "mcpServer/elicitation/request" {
            let (server, message) = (params["serverName"].text(), params["message"].text());
            out.push(Action::Notice(format!(
                "declined a form from MCP server {server}: {message}"
            )));
            out.push(respond(&id, Waiting::McpCall, false));
        } else {
            let error = json!({"code": -32601, "message": format!("{method} is not supported")});
            out.push(Action::json(&json!({"id": id, "error": error})));
        }
    }

    fn interview(&mut self, id: Value, interview: Interview, asker: Asker, out: &mut Vec<Action>) {
        match interview.next_question() {
            Some(ask) => self.asks.open(id, ask, (Waiting::Answers(interview), asker), out),
            None => out.push(respond(&id, Waiting::Answers(interview), true)),
        }
    }
}

impl Driver for Codex {
    fn deliver(&mut self, prompt: Prompt, out: &mut Vec<Action>) {
        let thread = match &mut self.phase {
            Phase::New => {
                self.phase = Phase::Opening(vec![prompt]);
                return self.spawn(out);
            }
            Phase::Opening(held) => return held.push(prompt),
            Phase::Open { thread } => thread.clone(),
        };
        let Prompt { id, text, images } = prompt;
        let leads = self.turn().is_none() && self.owed.is_empty();
        let (text, skill) = match self.skills.read(text, out) {
            Message::Input(text, skill) => (text, skill),
            Message::Compact if leads => {
                out.push(Action::OwnCommand);
                self.owed.push(Owed { id, text: None, leads, turn: None });
                let params = json!({"threadId": thread});
                return self.send(Sent::Compact, "thread/compact/start", &params, out);
            }
            Message::Compact => return self.put_off.push(id),
        };
        let images =
            images.iter().map(|it| json!({"type": "localImage", "path": it.path.to_str()}));
        let input: Vec<_> =
            images.chain([json!({"type": "text", "text": text})]).chain(skill).collect();
        self.owed.push(Owed { id, text: Some(text), leads, turn: None });
        let mut params =
            json!({"threadId": thread, "input": input, "clientUserMessageId": id.to_string()});
        for (name, value) in &self.turn_options {
            params[name] = value.clone();
        }
        self.send(Sent::Prompt(id), "turn/start", &params, out);
    }

    fn interrupt(&mut self, out: &mut Vec<Action>) {
        if let Phase::Opening(held) = &mut self.phase {
            out.extend(held.drain(..).map(|prompt| Action::Returned(prompt.id)));
        }
        // Codex withdraws these itself, with the turns that wait for them.
        self.asks.take_all();
        for (thread, turn) in self.threads.turns.clone() {
            self.interrupt_turn(&thread, &turn, out);
        }
        self.interrupting = true;
        self.settle_interrupt(out);
    }

    fn reply(&mut self, ask: AskId, reply: Reply, out: &mut Vec<Action>) {
        let Some((id, (waiting, asker))) = self.asks.take(ask) else { return };
        if matches!(reply, Reply::Deny { .. }) {
            self.threads.speech.denial();
        }
        match (waiting, reply) {
            (Waiting::Answers(mut interview), Reply::Answer(answer)) => {
                interview.answer(answer);
                self.interview(id, interview, asker, out);
            }
            (waiting, Reply::Allow) => out.push(respond(&id, waiting, true)),
            (waiting, Reply::Deny { note: None, .. }) => out.push(respond(&id, waiting, false)),
            // A denial carries no text. Steered in first, the note reaches the model along with it.
            (waiting, reply) => {
                let input = json!([{"type": "text", "text": refusal(&reply)}]);
                let params =
                    json!({"threadId": asker.thread, "expectedTurnId": asker.turn, "input": input});
                self.send(Sent::Note(respond(&id, waiting, false)), "turn/steer", &params, out);
            }
        }
    }

    fn line(&mut self, line: Value, out: &mut Vec<Action>) {
        match (line["method"].as_str(), line.get("id")) {
            (Some(method), Some(id)) => self.request(id.clone(), method, &line["params"], out),
            (Some(method), None) => self.notification(method, &line["params"], out),
            (None, _) => self.response(&line, out),
        }
        self.settle_interrupt(out);
    }

    fn wake(&mut self, out: &mut Vec<Action>) {
        out.extend(self.rejected.take().map(Action::Fatal));
    }

    fn takes_schema(&self) -> bool {
        options::output_schema(&self.setup).is_some()
    }
}

fn respond(id: &Value, waiting: Waiting, allowed: bool) -> Action {
    Action::json(&json!({"id": id, "result": waiting.result(allowed)}))
}
