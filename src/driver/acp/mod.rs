//! The Agent Client Protocol, version 1: JSON-RPC over stdin and stdout.
//!
//! The driver has one request of its own under way at a time: the steps of the handshake, then
//! one prompt after another. Whatever the agent reports outside a prompt is replayed history, and
//! is dropped. What differs between CLIs is data, in [`AcpQuirks`](crate::profile::AcpQuirks).

mod call;
mod denials;
mod handshake;
mod launch;
mod outcome;
mod rpc;
#[cfg(test)]
mod tests;
mod turn;
mod usage;

use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES, AgentCapabilities, CLIENT_METHOD_NAMES, CancelNotification, ContentBlock,
    ContentChunk, Error, ImageContent, Notice, PromptRequest, RequestPermissionRequest,
    SessionNotification, SessionUpdate,
};
use serde::Deserialize;
use serde_json::Value;

use self::{
    handshake::Session,
    rpc::{Call, Incoming},
    turn::Turn,
};
use super::{
    Abilities, Action, AskId, Driver, Ending, Image, Prompt, Reply, Setup, commands,
    unknown::Unknown,
};
use crate::{
    profile::UsageSource,
    task::{Failure, Reason, Span},
};

pub const ABILITIES: Abilities = Abilities { kills_commands: true, ..Abilities::CODING };

pub fn abilities(_profile: &crate::profile::Profile) -> Abilities {
    ABILITIES
}

pub struct Acp {
    setup: Setup,
    agent: AgentCapabilities,
    session: Option<Session>,
    phase: Phase,
    /// A prompt that waits for the handshake.
    waiting: Option<Prompt>,
    /// The turn's prompt, while a cancel would make the CLI forget it. Such a one is sent again.
    at_risk: Option<Prompt>,
    /// Whether it is too soon to cancel, and whether a cancel waits for that to pass.
    too_soon: bool,
    cancel_waits: bool,
    last_request: u64,
    /// The request whose response ends the phase.
    awaited: Option<u64>,
    last_ask: AskId,
    warned_of_usage: bool,
    unknown: Unknown,
}

enum Phase {
    Unstarted,
    Initializing,
    Opening,
    SettingMode,
    SettingModel,
    Idle,
    /// `without_images` is the text to try again with, should the model take no images.
    Prompting {
        turn: Box<Turn>,
        without_images: Option<String>,
    },
    /// The turn is over, and the CLI replays its record so that the answer can be checked.
    Checking {
        turn: Box<Turn>,
        recorded: String,
    },
    Over,
}

impl Acp {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            agent: AgentCapabilities::default(),
            session: None,
            phase: Phase::Unstarted,
            waiting: None,
            at_risk: None,
            too_soon: false,
            cancel_waits: false,
            last_request: 0,
            awaited: None,
            last_ask: 0,
            warned_of_usage: false,
            unknown: Unknown::default(),
        }
    }

    fn send(&mut self, call: Call, out: &mut Vec<Action>) -> u64 {
        self.last_request += 1;
        out.push(call.request(self.last_request));
        self.last_request
    }

    fn enter(&mut self, phase: Phase, call: Call, out: &mut Vec<Action>) {
        self.awaited = Some(self.send(call, out));
        self.phase = phase;
    }

    fn responded(
        &mut self,
        outcome: Result<Value, Failure>,
        out: &mut Vec<Action>,
    ) -> Result<(), Failure> {
        match (std::mem::replace(&mut self.phase, Phase::Over), outcome) {
            (Phase::Prompting { turn, without_images }, outcome) => {
                self.prompt_ended(turn, without_images, outcome, out);
            }
            (Phase::Checking { mut turn, recorded }, outcome) => {
                if outcome.is_ok() {
                    turn.speech.correct(&recorded, out);
                }
                turn.end(Ending::Success, &self.setup.profile.acp, out);
                self.phase = Phase::Idle;
            }
            // No two CLIs use the same code for an unknown session.
            (Phase::Opening, Err(failure))
                if self.setup.session.is_some() && failure.reason != Reason::Auth =>
            {
                self.forget_session(out);
            }
            (Phase::SettingMode, Err(Failure { problem, .. })) => {
                let message = format!("cannot make the CLI ask: {}", problem.message);
                return Err(Failure::new(Reason::Protocol, message));
            }
            (_, Err(failure)) if failure.reason == Reason::Provider => {
                return Err(Failure::new(Reason::Spawn, failure.problem.message));
            }
            (_, Err(failure)) => return Err(failure),

            (Phase::Initializing, Ok(result)) => {
                self.agent = handshake::capabilities(&result)?;
                match handshake::open(&self.setup, &self.agent) {
                    Some(call) => self.enter(Phase::Opening, call, out),
                    None => self.forget_session(out),
                }
            }
            (Phase::Opening, Ok(result)) => {
                let session = self.session.insert(Session::new(&self.setup, &result)?);
                match self.setup.profile.acp.mode.as_ref().map(|mode| session.set_mode(mode)) {
                    Some(call) => self.enter(Phase::SettingMode, call?, out),
                    None => self.choose_model(out)?,
                }
            }
            (Phase::SettingMode, Ok(_)) => self.choose_model(out)?,
            (Phase::SettingModel, Ok(_)) => self.begin_turn(out),
            (phase @ (Phase::Unstarted | Phase::Idle | Phase::Over), Ok(_)) => self.phase = phase,
        }
        Ok(())
    }

    fn forget_session(&mut self, out: &mut Vec<Action>) {
        out.extend(self.waiting.take().map(|prompt| Action::Returned(prompt.id)));
        out.push(Action::SessionForgotten);
    }

    fn choose_model(&mut self, out: &mut Vec<Action>) -> Result<(), Failure> {
        let call = self.session.as_ref().map(|session| session.set_model(&self.setup));
        match call.transpose()?.flatten() {
            Some(call) => self.enter(Phase::SettingModel, call, out),
            None => self.begin_turn(out),
        }
        Ok(())
    }

    /// Sends the prompt that is waiting, if any.
    fn begin_turn(&mut self, out: &mut Vec<Action>) {
        self.phase = Phase::Idle;
        let (Some(session), Some(mut prompt)) = (&self.session, self.waiting.take()) else {
            return;
        };
        out.extend([Action::Session(session.id.to_string()), Action::Delivered(prompt.id)]);
        if !prompt.images.is_empty() && !self.agent.prompt_capabilities.image {
            prompt.images.clear();
            out.push(Action::Notice("the CLI takes no images; it gets their paths".to_owned()));
        }
        out.extend(commands::notice(&prompt.text));
        let mentions = commands::mentions(&prompt.text).take(20).collect::<Vec<_>>().join(" ");
        if self.setup.profile.acp.reads_mentions && !mentions.is_empty() {
            let notice =
                format!("the CLI gives the model each of these that is a file: {mentions}");
            out.push(Action::Notice(notice));
        }
        // The CLI would run such a message as a command of its own, perhaps to change its mode.
        if prompt.text.trim_start().starts_with(['/', '$', '!']) {
            prompt.text.insert_str(0, "Message:\n");
        }
        if let Some(mut forgotten) = self.at_risk.take() {
            prompt.text = format!("{}\n\n{}", forgotten.text, prompt.text);
            prompt.images.splice(..0, forgotten.images.drain(..));
        }
        let quirks = &self.setup.profile.acp;
        self.at_risk = quirks.cancel_drops_prompt.then(|| prompt.clone());
        let delay = quirks.cancel_delay.and_then(Span::duration);
        (self.too_soon, self.cancel_waits) = (delay.is_some(), false);
        out.extend(delay.map(Action::WakeAfter));
        self.prompt(Box::default(), prompt.text, prompt.images, out);
    }

    fn prompt(&mut self, turn: Box<Turn>, text: String, images: Vec<Image>, out: &mut Vec<Action>) {
        let Some(session) = &self.session else { return };
        let without_images = (!images.is_empty()).then(|| text.clone());
        let images = images
            .into_iter()
            .map(|image| ContentBlock::Image(ImageContent::new(image.base64, image.media_type)));
        let blocks = [ContentBlock::from(text)].into_iter().chain(images).collect();
        let request = PromptRequest::new(session.id.clone(), blocks);
        let call = Call::new(AGENT_METHOD_NAMES.session_prompt, request);
        self.enter(Phase::Prompting { turn, without_images }, call, out);
    }

    fn prompt_ended(
        &mut self,
        mut turn: Box<Turn>,
        without_images: Option<String>,
        outcome: Result<Value, Failure>,
        out: &mut Vec<Action>,
    ) {
        if let Ok(result) = &outcome {
            self.count_tokens(&result["usage"], turn.used_tools, out);
        }
        let was_cancelled = outcome.as_ref().is_ok_and(|it| it["stopReason"] == "cancelled");
        self.at_risk.take_if(|_| !was_cancelled || turn.used_tools);
        let ending = match outcome {
            _ if turn.cancelled => Ending::Interrupted,
            Ok(result) => match (outcome::ending(&result, turn.denied, out), turn.hidden_failure())
            {
                (Ending::Success, None) => return self.prompt_succeeded(turn, out),
                (Ending::Success, Some(failure)) => Ending::Failed(failure),
                (ending, _) => ending,
            },
            Err(failure) => {
                let why = &failure.problem.message;
                match without_images.filter(|_| !turn.began && why.to_lowercase().contains("image"))
                {
                    Some(text) => {
                        out.push(Action::Notice(format!("the images go as paths alone: {why}")));
                        return self.prompt(turn, text, Vec::new(), out);
                    }
                    None => Ending::Failed(failure),
                }
            }
        };
        let quirks = &self.setup.profile.acp;
        // Not before the cancel has taken hold, or the agent would go on to its next step.
        if turn.cancelled && quirks.cancel_leaves_commands {
            out.push(Action::KillCommands);
        }
        turn.end(ending, quirks, out);
        self.phase = Phase::Idle;
    }

    fn prompt_succeeded(&mut self, mut turn: Box<Turn>, out: &mut Vec<Action>) {
        let may_check = turn.in_doubt && self.agent.load_session;
        if let Some(text) = turn.follow_up() {
            self.prompt(turn, text, Vec::new(), out);
        } else if let Some(session) = self.session.as_ref().filter(|_| may_check) {
            let call = session.replay(&self.setup);
            self.enter(Phase::Checking { turn, recorded: String::new() }, call, out);
        } else {
            turn.end(Ending::Success, &self.setup.profile.acp, out);
            self.phase = Phase::Idle;
        }
    }

    fn count_tokens(&mut self, report: &Value, used_tools: bool, out: &mut Vec<Action>) {
        let Some(tokens) = usage::tokens(report) else { return };
        match self.setup.profile.acp.usage {
            UsageSource::Chunks => {}
            UsageSource::Session => out.push(Action::SpentInSession(tokens)),
            UsageSource::Turn => out.push(Action::Spent(tokens)),
            UsageSource::LastCall => {
                out.push(Action::Spent(tokens));
                if used_tools && !std::mem::replace(&mut self.warned_of_usage, true) {
                    let text = "token counts are too low: the CLI reports a turn's last model call";
                    out.push(Action::Notice(text.to_owned()));
                }
            }
        }
    }

    fn requested(&mut self, id: Value, method: &str, params: Value, out: &mut Vec<Action>) {
        if method != CLIENT_METHOD_NAMES.session_request_permission {
            return out.push(rpc::refuse(&id, &Error::method_not_found()));
        }
        match (RequestPermissionRequest::deserialize(params), &mut self.phase) {
            (Err(error), _) => out.extend([
                Action::Notice(format!("refused an unreadable permission request: {error}")),
                rpc::refuse(&id, &Error::invalid_params()),
            ]),
            (Ok(request), Phase::Prompting { turn, .. }) if !turn.cancelled => {
                self.last_ask += 1;
                turn.permission_requested(self.last_ask, id, request, &self.setup.profile.acp, out);
            }
            (Ok(_), _) => out.push(turn::cancel(&id)),
        }
    }

    fn notified(&mut self, method: &str, params: Value, out: &mut Vec<Action>) {
        if self.setup.profile.acp.retry_method.as_deref() == Some(method) {
            let detail = params["detail"].as_str().unwrap_or("the model's service failed");
            if let Phase::Prompting { turn, .. } = &mut self.phase {
                let category = params["category"].as_str().map(|it| format!(" ({it})"));
                turn.retrying(format!("{detail}{}; retrying", category.unwrap_or_default()), out);
            }
        } else if method == CLIENT_METHOD_NAMES.session_update {
            let ours = self.session.as_ref().map(|session| &session.id);
            match SessionNotification::deserialize(&params) {
                Ok(it) if Some(&it.session_id) == ours => self.updated(it.update, out),
                // This one may come before we know the session's id.
                Ok(SessionNotification { update: update @ SessionUpdate::Notice(_), .. }) => {
                    self.updated(update, out);
                }
                Ok(_) => {}
                Err(_) => {
                    let kind = params["update"]["sessionUpdate"].as_str();
                    self.unknown.report(kind.unwrap_or(method), out);
                }
            }
        // The protocol has a client ignore the extensions that it does not know.
        } else if !method.starts_with(['_', '$']) && !method.contains("/notify/") {
            self.unknown.report(method, out);
        }
    }

    fn updated(&mut self, update: SessionUpdate, out: &mut Vec<Action>) {
        let quirks = &self.setup.profile.acp;
        let (turn, update) = match (&mut self.phase, update) {
            (_, SessionUpdate::Notice(Notice { title, description, .. })) => {
                let details = description.map(|text| format!(": {text}")).unwrap_or_default();
                return out.push(Action::Notice(title + &details));
            }
            (Phase::Prompting { turn, .. }, update) => (turn, update),
            (Phase::Checking { recorded, .. }, SessionUpdate::AgentMessageChunk(chunk)) => {
                return recorded.push_str(call::text_of(&chunk.content).unwrap_or_default());
            }
            (
                Phase::Checking { recorded, .. },
                SessionUpdate::UserMessageChunk(_) | SessionUpdate::ToolCall(_),
            ) => return recorded.clear(),
            _ => return,
        };
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                if quirks.usage == UsageSource::Chunks {
                    let report = chunk.meta.as_ref().and_then(|meta| meta.get("usage"));
                    out.extend(report.and_then(usage::tokens).map(Action::Spent));
                }
                if let Some(mode) = after(&chunk, quirks.mode_prefix.as_deref()) {
                    self.keep_mode(mode, out);
                } else if let Some(words) = after(&chunk, quirks.blocked_prefix.as_deref()) {
                    let message = format!("{}: {words}", Failure::PROMPT_BLOCKED);
                    turn.objection = Some(Failure::new(Reason::Blocked, message));
                } else {
                    turn.say(&chunk, quirks, out);
                }
            }
            SessionUpdate::AgentThoughtChunk(chunk) => {
                let Some(text) = call::text_of(&chunk.content).map(str::to_owned) else { return };
                if chunk.meta.as_ref().and_then(|meta| meta.get("retry"))
                    == Some(&Value::Bool(true))
                {
                    turn.speech.withdraw(out);
                } else if after(&chunk, quirks.retry_prefix.as_deref()).is_some() {
                    turn.retrying(text, out);
                } else {
                    out.push(Action::Thinking(text));
                }
            }
            SessionUpdate::ToolCall(call) => turn.call_changed(call.into(), quirks, out),
            SessionUpdate::ToolCallUpdate(update) => turn.call_changed(update, quirks, out),
            SessionUpdate::UsageUpdate(update) => {
                out.extend(usage::cost(update).map(Action::SpentInSession));
            }
            SessionUpdate::CurrentModeUpdate(update) => {
                self.keep_mode(&update.current_mode_id.0, out);
            }
            // The prompt's echo; plans, titles, commands and options, which are for an editor to
            // show; and compaction and sub-agents, which come only to a client that asks for them.
            _ => {}
        }
    }

    /// Takes the agent back to the mode in which it asks, if it has left it.
    fn keep_mode(&mut self, current: &str, out: &mut Vec<Action>) {
        if let Some(mode) = self.setup.profile.acp.mode.as_ref().filter(|mode| *mode != current)
            && let Some(Ok(call)) = self.session.as_ref().map(|session| session.set_mode(mode))
        {
            out.push(Action::Notice(format!("the CLI went to mode {current}; set back to {mode}")));
            self.send(call, out);
        }
    }

    /// Sends a cancel that has waited, once the CLI is sure to have kept the prompt.
    fn cancel_if_due(&mut self, out: &mut Vec<Action>) {
        let began = matches!(&self.phase, Phase::Prompting { turn, .. } if turn.began);
        if self.cancel_waits && (began || !self.too_soon) {
            self.cancel(out);
        }
    }

    fn cancel(&mut self, out: &mut Vec<Action>) {
        self.cancel_waits = false;
        if let (Phase::Prompting { turn, .. }, Some(session)) = (&mut self.phase, &self.session) {
            let cancel = CancelNotification::new(session.id.clone());
            out.push(Call::new(AGENT_METHOD_NAMES.session_cancel, cancel).notification());
            turn.cancel(out);
        }
    }
}

impl Driver for Acp {
    fn deliver(&mut self, prompt: Prompt, out: &mut Vec<Action>) {
        let in_turn = matches!(self.phase, Phase::Prompting { .. } | Phase::Checking { .. });
        if self.waiting.is_some() || in_turn || matches!(self.phase, Phase::Over) {
            return out.push(Action::Returned(prompt.id));
        }
        self.waiting = Some(prompt);
        match self.phase {
            Phase::Unstarted => match launch::invocation(&self.setup) {
                Ok(invocation) => {
                    out.push(Action::Spawn(invocation));
                    self.enter(Phase::Initializing, handshake::initialize(), out);
                }
                Err(failure) => {
                    self.phase = Phase::Over;
                    out.push(Action::Fatal(failure));
                }
            },
            Phase::Idle => self.begin_turn(out),
            _ => {}
        }
    }

    fn interrupt(&mut self, out: &mut Vec<Action>) {
        // A check ends the turn by itself.
        if matches!(self.phase, Phase::Prompting { .. } | Phase::Checking { .. }) {
            self.cancel_waits = true;
            return self.cancel_if_due(out);
        }
        out.extend(self.waiting.take().map(|prompt| Action::Returned(prompt.id)));
        out.push(Action::TurnEnded { ending: Ending::Interrupted, answer: None });
    }

    fn reply(&mut self, ask: AskId, reply: Reply, out: &mut Vec<Action>) {
        if let Phase::Prompting { turn, .. } = &mut self.phase {
            turn.reply(ask, reply, out);
        }
    }

    fn close(&mut self, out: &mut Vec<Action>) {
        self.waiting = None;
        self.cancel(out);
    }

    fn line(&mut self, line: Value, out: &mut Vec<Action>) {
        match Incoming::parse(line, &self.setup.profile.acp) {
            Some(Incoming::Request { id, method, params }) => {
                self.requested(id, &method, params, out);
            }
            Some(Incoming::Notification { method, params }) => self.notified(&method, params, out),
            Some(Incoming::Response { id, outcome }) => {
                if self.awaited.take_if(|awaited| *awaited == id).is_some()
                    && let Err(failure) = self.responded(outcome, out)
                {
                    out.push(Action::Fatal(failure));
                }
            }
            None => {}
        }
        self.cancel_if_due(out);
    }

    fn wake(&mut self, out: &mut Vec<Action>) {
        self.too_soon = false;
        self.cancel_if_due(out);
        if let Phase::Prompting { turn, .. } = &mut self.phase {
            turn.wake(&self.setup.profile.acp, out);
        }
    }
}

/// The rest of a chunk that starts with `prefix`.
fn after<'a>(chunk: &'a ContentChunk, prefix: Option<&str>) -> Option<&'a str> {
    call::text_of(&chunk.content)?.strip_prefix(prefix?)
}
