//! The Agent Client Protocol, version 1: JSON-RPC over stdin and stdout.
//!
//! The driver has one request of its own under way at a time: the steps of the handshake, then
//! one prompt after another. Whatever the agent reports outside a prompt is replayed history, and
//! is dropped. What differs between CLIs is data, in [`AcpQuirks`](crate::profile::AcpQuirks).

mod call;
mod commands;
mod denials;
mod handshake;
mod launch;
mod names;
mod options;
mod outcome;
mod questions;
mod rpc;
mod session;
mod steers;
#[cfg(test)]
mod tests;
mod turn;
mod updates;
mod usage;

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES, AgentCapabilities, CLIENT_METHOD_NAMES, CancelNotification, ContentBlock,
    Error, ImageContent, PromptRequest, RequestPermissionRequest,
};
use serde::Deserialize;
use serde_json::Value;

use self::{
    commands::{Commands, Verdict},
    handshake::Step,
    names::McpNames,
    questions::Questions,
    rpc::{Call, Incoming},
    session::Session,
    steers::Steers,
    turn::Turn,
};
use super::{
    Abilities, Action, AskId, Driver, Ending, Image, Prompt, Reply, Setup,
    commands::{mentions, notice},
    unknown::Unknown,
};
use crate::{
    profile::{NameSource, Offer, Profile, UsageSource},
    task::{Failure, Span, Usage},
};

pub const ABILITIES: Abilities = Abilities { kills_commands: true, ..Abilities::CODING };

pub fn abilities(profile: &Profile) -> Abilities {
    let offers = |offer| profile.acp.offers.contains(&offer);
    Abilities {
        steers: profile.acp.steer_method.is_some(),
        names_tools: profile.acp.tool_name != NameSource::Nowhere,
        counts_all_tokens: profile.acp.usage != UsageSource::LastCall,
        reports_each_call: profile.acp.update_per_call
            || matches!(profile.acp.usage, UsageSource::Chunks | UsageSource::Session),
        questions: offers(Offer::Questions),
        instructions: offers(Offer::Instructions),
        effort: offers(Offer::Effort),
        mcp_servers: offers(Offer::McpServers),
        commands: offers(Offer::Commands),
        forks: offers(Offer::Fork),
        lists_models: offers(Offer::ListModels),
        lists_sessions: offers(Offer::ListSessions),
        ..ABILITIES
    }
}

pub struct Acp {
    setup: Setup,
    agent: AgentCapabilities,
    session: Option<Session>,
    /// The mode in which the CLI asks.
    mode: Option<String>,
    phase: Phase,
    /// Instructions that must go with the first prompt, for want of a better place.
    untold: Option<String>,
    /// What each session had spent when it was opened.
    spent_before: BTreeMap<String, Usage>,
    commands: Commands,
    questions: Questions,
    steers: Steers,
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
    /// The last total, for [`UsageSource::Process`].
    spent: Usage,
    unknown: Unknown,
}

enum Phase {
    Unstarted,
    Handshake(Step),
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
            mode: setup.profile.acp.mode.clone(),
            setup,
            agent: AgentCapabilities::default(),
            session: None,
            phase: Phase::Unstarted,
            untold: None,
            spent_before: BTreeMap::new(),
            commands: Commands::default(),
            questions: Questions::default(),
            steers: Steers::default(),
            waiting: None,
            at_risk: None,
            too_soon: false,
            cancel_waits: false,
            last_request: 0,
            awaited: None,
            last_ask: 0,
            warned_of_usage: false,
            spent: Usage::default(),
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
                self.end_turn(*turn, Ending::Success, out);
            }
            (Phase::Handshake(step), outcome) => self.step_ended(step, outcome, out)?,
            (phase @ (Phase::Unstarted | Phase::Idle | Phase::Over), _) => self.phase = phase,
        }
        Ok(())
    }

    /// Returns the prompts that wait for the handshake.
    fn give_back(&mut self, out: &mut Vec<Action>) {
        out.extend(self.waiting.take().map(|prompt| Action::Returned(prompt.id)));
        self.steers.give_back(out);
    }

    /// Sends the prompt that is waiting, if any.
    fn begin_turn(&mut self, out: &mut Vec<Action>) {
        self.phase = Phase::Idle;
        let (Some(session), Some(mut prompt)) = (&self.session, self.waiting.take()) else {
            return;
        };
        out.extend([Action::Session(session.id.to_string()), Action::Delivered(prompt.id)]);
        out.extend(self.spent_before.remove(&*session.id.0).map(Action::SpentBefore));
        let is_command = match self.commands.judge(&prompt.text, &self.setup) {
            Verdict::Text => false,
            Verdict::Run => true,
            Verdict::RunOwn => {
                out.push(Action::OwnCommand);
                true
            }
            Verdict::Refuse(failure) => {
                return self.end_turn(Turn::default(), Ending::Failed(failure), out);
            }
        };
        if !prompt.images.is_empty() && !self.agent.prompt_capabilities.image {
            prompt.images.clear();
            out.push(Action::Notice("the CLI takes no images; it gets their paths".to_owned()));
        }
        out.extend(notice(&prompt.text).filter(|_| !is_command));
        let mentions = mentions(&prompt.text).take(20).collect::<Vec<_>>().join(" ");
        if self.setup.profile.acp.reads_mentions && !mentions.is_empty() {
            let notice =
                format!("the CLI gives the model each of these that is a file: {mentions}");
            out.push(Action::Notice(notice));
        }
        if is_command {
            prompt.text = prompt.text.trim_start().to_owned();
        } else if let Some(instructions) = self.untold.take() {
            prompt.text.insert_str(0, &options::preamble(&instructions));
        } else if prompt.text.trim_start().starts_with(['/', '$', '!']) {
            // The CLI would run it as a command of its own, perhaps to change its mode.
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
        let turn = Turn::new(McpNames::new(&self.setup), is_command);
        self.prompt(turn, prompt.text, prompt.images, out);
    }

    fn prompt(&mut self, turn: Box<Turn>, text: String, images: Vec<Image>, out: &mut Vec<Action>) {
        let Some(session) = &self.session else { return };
        let without_images = (!images.is_empty()).then(|| text.clone());
        let request = PromptRequest::new(session.id.clone(), blocks(text, images));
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
            turn.estimate = 0;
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
            Err(failure) if turn.is_command && commands::is_harmless(&failure, &self.setup) => {
                turn.speech.new_paragraph();
                turn.speech.say(&failure.problem.message, out);
                Ending::Success
            }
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
        // Not before the cancel has taken hold, or the agent would go on to its next step.
        if turn.cancelled && self.setup.profile.acp.cancel_leaves_commands {
            out.push(Action::KillCommands);
        }
        self.end_turn(*turn, ending, out);
    }

    fn end_turn(&mut self, turn: Turn, ending: Ending, out: &mut Vec<Action>) {
        self.questions.withdraw(out);
        self.steers.give_back(out);
        turn.end(ending, &self.setup.profile.acp, out);
        self.phase = Phase::Idle;
    }

    fn prompt_succeeded(&mut self, mut turn: Box<Turn>, out: &mut Vec<Action>) {
        let may_check = turn.in_doubt && self.agent.load_session;
        if let Some(text) = turn.follow_up() {
            self.prompt(turn, text, Vec::new(), out);
        } else if let Some(session) = self.session.as_ref().filter(|_| may_check) {
            let params = options::session_params(&self.setup, &self.agent, Some(&session.id.0));
            let call = Call::new(AGENT_METHOD_NAMES.session_load, params);
            self.enter(Phase::Checking { turn, recorded: String::new() }, call, out);
        } else {
            self.end_turn(*turn, Ending::Success, out);
        }
    }

    fn count_tokens(&mut self, report: &Value, used_tools: bool, out: &mut Vec<Action>) {
        let Some(tokens) = usage::tokens(report) else { return };
        match self.setup.profile.acp.usage {
            UsageSource::Chunks => {}
            UsageSource::Session => out.push(Action::SpentInSession(tokens)),
            UsageSource::Process => out.push(Action::Spent(self.spent.advance_to(tokens))),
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
        let quirks = &self.setup.profile.acp;
        let turn = match &mut self.phase {
            Phase::Prompting { turn, .. } if !turn.cancelled => Some(turn),
            _ => None,
        };
        if method == CLIENT_METHOD_NAMES.session_request_permission {
            self.permission_requested(id, params, out);
        } else if quirks.steer_method.as_deref() == Some(method) {
            // An agent that is about to stop would keep a message, and not answer it.
            match turn.filter(|turn| !turn.may_stop && !self.cancel_waits) {
                Some(turn) => self.steers.hand_over(&id, turn, &self.setup, out),
                None => out.push(Steers::none(&id)),
            }
        } else if method == CLIENT_METHOD_NAMES.elicitation_create
            && quirks.offers.contains(&Offer::Questions)
        {
            match turn {
                Some(_) => self.questions.requested(id, &params, &mut self.last_ask, out),
                None => out.push(questions::cancel(&id)),
            }
        } else {
            out.push(rpc::refuse(&id, &Error::method_not_found()));
        }
    }

    fn permission_requested(&mut self, id: Value, params: Value, out: &mut Vec<Action>) {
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
            self.questions.cancel(out);
        }
    }
}

impl Driver for Acp {
    fn deliver(&mut self, prompt: Prompt, out: &mut Vec<Action>) {
        let in_turn = matches!(self.phase, Phase::Prompting { .. } | Phase::Checking { .. });
        let is_busy = in_turn || self.waiting.is_some();
        let is_over = matches!(self.phase, Phase::Over);
        if is_busy && !is_over && self.setup.profile.acp.steer_method.is_some() {
            return self.steers.push(prompt);
        } else if is_busy || is_over {
            return out.push(Action::Returned(prompt.id));
        }
        self.waiting = Some(prompt);
        match self.phase {
            Phase::Unstarted => match launch::invocation(&self.setup) {
                Ok(invocation) => {
                    out.push(Action::Spawn(invocation));
                    let call = handshake::initialize(&self.setup);
                    self.enter(Phase::Handshake(Step::Initialize), call, out);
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
        self.give_back(out);
        out.push(Action::TurnEnded { ending: Ending::Interrupted, answer: None });
    }

    fn reply(&mut self, ask: AskId, reply: Reply, out: &mut Vec<Action>) {
        if self.questions.has(ask) {
            self.questions.reply(ask, reply, &mut self.last_ask, out);
        } else if let Phase::Prompting { turn, .. } = &mut self.phase {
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

    fn log(&mut self, bytes: &[u8], out: &mut Vec<Action>) {
        let (Phase::Prompting { turn, .. }, Some(pattern)) =
            (&mut self.phase, &self.setup.profile.acp.error_log)
        else {
            return;
        };
        // A logger writes whole lines, and a retry would make up for one that was split.
        for line in String::from_utf8_lossy(bytes).lines() {
            if let Some(error) = pattern.0.captures(line).and_then(|found| found.get(1)) {
                turn.logged(error.as_str(), out);
            }
        }
    }

    fn wake(&mut self, out: &mut Vec<Action>) {
        self.too_soon = false;
        self.cancel_if_due(out);
        match &mut self.phase {
            Phase::Prompting { turn, .. } => turn.wake(&self.setup.profile.acp, out),
            Phase::Handshake(Step::Commands) => self.begin_turn(out),
            _ => {}
        }
    }
}

fn blocks(text: String, images: Vec<Image>) -> Vec<ContentBlock> {
    let images = images
        .into_iter()
        .map(|image| ContentBlock::Image(ImageContent::new(image.base64, image.media_type)));
    [ContentBlock::from(text)].into_iter().chain(images).collect()
}
