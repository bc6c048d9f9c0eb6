//! Claude Code, over `stream-json` in both directions.
//!
//! Results do not map to messages: a message may join the running turn or wait for the next, and
//! finished background work starts a turn with no message at all. So a receipt comes from a
//! message's own `command_lifecycle`, and a turn runs from that, or from `init`, to its `result`.
//!
//! Older versions send no `command_lifecycle`. There the receipt is the `init` that only a message
//! can have caused, or else the message's echo, which comes late.

mod background;
mod hooks;
mod news;
mod options;
mod outcome;
mod permissions;
mod plan;
mod slash;
mod spending;
#[cfg(test)]
mod tests;
mod tools;
mod turn;

use serde_json::{Value, json};
use uuid::Uuid;

use self::{
    background::Background,
    hooks::Hooks,
    outcome::Context,
    permissions::Permissions,
    spending::Spending,
    tools::Call,
    turn::{Step, Turn},
};
use super::{
    Abilities, Action, AskId, Driver, Ending, Invocation, Prompt, Reply, Setup, commands,
    json::Lenient, unknown::Unknown,
};
use crate::task::{Failure, MessageId, Reason, Time, ToolOutcome};

pub const ABILITIES: Abilities = Abilities {
    steers: true,
    questions: true,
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

/// The permission mode is the same for all of ours, as the keeper decides. Naming it overrides
/// the user's default.
const ARGS: &[&str] = &[
    "--print",
    "--verbose",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--include-partial-messages",
    "--replay-user-messages",
    "--permission-prompt-tool=stdio",
    "--permission-mode=default",
];

/// Older versions refuse to start with it.
const HOOK_EVENTS: &str = "--include-hook-events";

pub struct Claude {
    setup: Setup,
    spawned: bool,
    session: Option<String>,
    owed: Vec<Owed>,
    /// Whether Claude has shown that it sends `command_lifecycle`.
    tracks_messages: bool,
    turn: Option<Turn>,
    interrupt: Option<Interrupt>,
    background: Background,
    spending: Spending,
    permissions: Permissions,
    hooks: Hooks,
    /// When the account's limit resets, while it is reached.
    resets_at: Option<Time>,
    unknown: Unknown,
}

/// A prompt that is owed its receipt.
struct Owed {
    uuid: String,
    id: MessageId,
    is_command: bool,
}

/// An interrupt under way. It is over once Claude has answered it and nothing is left to run, as
/// it can overtake its turn, or miss it and hit the turn of a waiting message.
#[derive(Default)]
struct Interrupt {
    unanswered: u32,
    /// How the last turn since then ended.
    ended: Option<Action>,
}

impl Claude {
    pub fn new(setup: Setup) -> Self {
        Self {
            spending: Spending::new(setup.session.is_some()),
            setup,
            spawned: false,
            session: None,
            owed: Vec::new(),
            tracks_messages: false,
            turn: None,
            interrupt: None,
            background: Background::default(),
            permissions: Permissions::default(),
            hooks: Hooks::default(),
            resets_at: None,
            unknown: Unknown::default(),
        }
    }

    fn spawn(&mut self, out: &mut Vec<Action>) {
        let mut args: Vec<_> = ARGS.iter().map(|&arg| arg.to_owned()).collect();
        args.extend((!self.setup.fewer_flags).then(|| HOOK_EVENTS.to_owned()));
        let env = vec![("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS".to_owned(), "1".to_owned())];
        let mut invocation = Invocation { args, env, ..Invocation::default() };
        options::apply(&self.setup, &mut invocation);
        out.push(Action::Spawn(invocation));
        let [mut initialize, rules] = permissions::handshake(&self.setup);
        options::initialize(&self.setup, &mut initialize);
        out.extend(
            [initialize, rules].iter().chain(&options::mcp_servers(&self.setup)).map(control),
        );
        self.spending.ask_cost(out);
        self.spawned = true;
    }

    fn lifecycle(&mut self, line: &Value, out: &mut Vec<Action>) {
        self.tracks_messages = true;
        let uuid = &line["command_uuid"];
        match line["state"].text() {
            "started" => self.received(uuid, out),
            "cancelled" => out.extend(self.take_owed(uuid).map(|it| Action::Returned(it.id))),
            _ => {}
        }
    }

    fn take_owed(&mut self, uuid: &Value) -> Option<Owed> {
        let index = self.owed.iter().position(|owed| *uuid == owed.uuid)?;
        Some(self.owed.remove(index))
    }

    fn received(&mut self, uuid: &Value, out: &mut Vec<Action>) {
        if let Some(owed) = self.take_owed(uuid) {
            let turn = self.turn.get_or_insert_default();
            turn.is_command = owed.is_command && !turn.prompted;
            turn.prompted = true;
            out.push(Action::Delivered(owed.id));
        }
    }

    fn echo(&mut self, line: &Value, out: &mut Vec<Action>) {
        self.received(&line["uuid"], out);
        // Older versions tell of a command's failure in no other way.
        let error = line["message"]["content"].text().strip_prefix("<local-command-stderr>");
        if let (Some(error), Some(turn)) = (error, &mut self.turn) {
            error.trim_end_matches("</local-command-stderr>").clone_into(&mut turn.printed);
        }
    }

    /// Messages are taken in order, so a turn that a message began has the oldest.
    fn infer_receipt(&mut self, out: &mut Vec<Action>) {
        if let Some(Owed { uuid, .. }) = self.owed.first().filter(|_| !self.tracks_messages) {
            self.received(&json!(uuid), out);
        }
    }

    fn system(&mut self, line: &Value, out: &mut Vec<Action>) {
        match line["subtype"].text() {
            "init" => {
                out.extend(line["model"].filled().map(|it| Action::Model(it.to_owned())));
                self.turn_began(line["session_id"].filled(), out);
            }
            "hook_started" | "hook_response" => {
                if let (Some(words), Some(turn)) = (self.hooks.event(line), &mut self.turn) {
                    turn.objection = Some(words);
                }
            }
            "api_retry" => outcome::retry(line, self.resets_at, out),
            "session_state_changed"
            | "background_tasks_changed"
            | "task_started"
            | "task_notification" => self.background.system(line, out),
            kind => {
                if let Some(turn) = &mut self.turn {
                    turn.retract(&line["retracted_message_uuids"], out);
                    if line["prevent_continuation"] == true {
                        let reason = line["prompt_submit_outcome"]["reason"].filled();
                        turn.objection = reason.or(line["content"].filled()).map(str::to_owned);
                    }
                }
                news::tell(kind, line, &mut self.unknown, out);
            }
        }
    }

    fn turn_began(&mut self, session: Option<&str>, out: &mut Vec<Action>) {
        if self.turn.is_none() && !self.background.may_report() {
            self.infer_receipt(out);
        }
        if self.turn.is_none() {
            self.turn = Some(Turn::default());
            out.push(Action::TurnBegan);
        }
        // Older versions cannot cancel a waiting message, and run it after the interrupt.
        if self.interrupt.as_ref().is_some_and(|interrupt| interrupt.unanswered == 0) {
            self.send_interrupt(out);
        }
        if let Some(session) = session.filter(|&new| self.session.as_deref() != Some(new)) {
            self.session = Some(session.to_owned());
            out.push(Action::Session(session.to_owned()));
        }
    }

    fn pass_on_calls(&mut self, out: &mut Vec<Action>) {
        for (id, hook, rewritten) in self.hooks.take_due() {
            self.permissions.hook(id, &hook, rewritten.as_ref(), out);
        }
    }

    fn send_interrupt(&mut self, out: &mut Vec<Action>) {
        self.interrupt.get_or_insert_default().unanswered += 1;
        out.push(control(&json!({"subtype": "interrupt", "cancel_queued": true})));
    }

    fn settle_interrupt(&mut self, out: &mut Vec<Action>) {
        let nothing_runs = self.turn.is_none() && self.owed.is_empty();
        if let Some(interrupt) = self.interrupt.take_if(|it| it.unanswered == 0 && nothing_runs) {
            let overtook = Action::TurnEnded { ending: Ending::Interrupted, answer: None };
            out.push(interrupt.ended.unwrap_or(overtook));
        }
    }

    /// The open turn, if `line` is the main agent's: what a sub-agent says is not the answer.
    fn speaker(&mut self, line: &Value) -> Option<&mut Turn> {
        self.turn.as_mut().filter(|_| line["parent_tool_use_id"].is_null())
    }

    fn assistant(&mut self, line: &Value, out: &mut Vec<Action>) {
        if let Some(turn) = self.speaker(line) {
            turn.assistant(line, out);
        }
        for block in line["message"]["content"].items().iter().filter(|it| it["type"] == "tool_use")
        {
            let (id, name) = (block["id"].text(), block["name"].text());
            out.push(Call { id, name, input: &block["input"] }.event());
        }
        self.spending.message(&line["message"], out);
    }

    fn user(&mut self, line: &Value, out: &mut Vec<Action>) {
        if let Some(turn) = self.speaker(line) {
            turn.model_is_told();
            if line["message"]["content"][0]["type"] == "tool_result" {
                turn.step = Step::AfterTool;
            }
        }
        for block in line["message"]["content"].items() {
            let Some(call_id) = block["tool_use_id"].filled() else { continue };
            self.permissions.call_ended(call_id, &line["tool_use_result"], &block["content"]);
            self.background.call_ended(&line["tool_use_result"], out);
            let content = &block["content"];
            let output = content.as_str().map_or_else(|| content.joined(), str::to_owned);
            let outcome = match block["is_error"].as_bool() {
                Some(true) => ToolOutcome::Failed,
                _ => ToolOutcome::Ok,
            };
            out.push(Action::ToolResult { call_id: call_id.to_owned(), outcome, output });
        }
    }

    fn result(&mut self, line: &Value, out: &mut Vec<Action>) {
        if self.setup.session.is_some() && outcome::is_forgotten(line) {
            return out.push(Action::SessionForgotten);
        } else if let Some(failure) = outcome::startup_failure(line) {
            return out.push(Action::Fatal(failure));
        }
        out.push(Action::Spent(self.spending.since_last(line)));
        // A message that a hook has blocked is never echoed.
        if self.turn.as_ref().is_some_and(|turn| !turn.prompted && turn.step == Step::BeforeModel) {
            self.infer_receipt(out);
        }
        let Some(mut turn) = self.turn.take() else { return };
        let is_local = turn.is_command && turn.step == Step::BeforeModel;
        let terse = !self.tracks_messages && !is_local;
        let context = Context { interrupting: self.interrupt.is_some(), terse };
        let ending = match outcome::ending(line, &turn, context, out) {
            Ending::Failed(failure) => Ending::Failed(failure.resetting_at(self.resets_at)),
            ending => ending,
        };
        let obeyed = ending == Ending::Interrupted;
        let ended = match (ending, line.get("structured_output").filter(|it| it.is_object())) {
            (Ending::Success, _) if is_local => slash::end(turn, line["result"].text(), out),
            (ending @ Ending::Success, Some(output)) => {
                Action::TurnEnded { ending, answer: Some(output.to_string()) }
            }
            (ending, _) => {
                // Claude's `result` is only its last message, so it serves only if we missed that.
                if ending == Ending::Success {
                    turn.speech.must_end_with(line["result"].text());
                }
                turn.speech.end(ending, turn.prompted)
            }
        };
        match &mut self.interrupt {
            Some(interrupt) => {
                interrupt.ended = Some(ended);
                if obeyed {
                    interrupt.unanswered = 0;
                }
            }
            None => out.push(ended),
        }
    }

    fn response(&mut self, response: &Value, out: &mut Vec<Action>) {
        match response["request_id"].text() {
            // Without these, the user's settings would decide what runs, or tools would be missing.
            "initialize" | "apply_flag_settings" | "mcp_set_servers"
                if response["subtype"] == "error" =>
            {
                let message = format!("Claude Code refused the handshake: {}", response["error"]);
                out.push(Action::Fatal(Failure::new(Reason::Protocol, message)));
            }
            "initialize" => {
                options::check_effort(&self.setup, &response["response"]["models"], out)
            }
            "mcp_set_servers" => options::report_servers(&self.setup, &response["response"], out),
            spending::ASK_COST => self.spending.cost_told(&response["response"], out),
            "interrupt" => {
                if let Some(Interrupt { unanswered, .. }) = &mut self.interrupt {
                    *unanswered = unanswered.saturating_sub(1);
                }
            }
            _ => {}
        }
    }
}

impl Driver for Claude {
    fn deliver(&mut self, prompt: Prompt, out: &mut Vec<Action>) {
        if !self.spawned {
            self.spawn(out);
        }
        let is_command = slash::is_command(&prompt.text, self.setup.commands, out);
        let images = prompt.images.iter().map(|image| {
            let source =
                json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
            json!({"type": "image", "source": source})
        });
        // Older versions ignore `client_composed`, but look for commands and `@paths` in the last
        // block alone.
        let is_risky = commands::mentions(&prompt.text).next().is_some()
            || prompt.text.trim_start().starts_with('/');
        let texts = match (is_command, is_risky) {
            (true, _) => vec![prompt.text.trim_start()],
            (false, true) => vec![&prompt.text, "<end-of-message/>"],
            (false, false) => vec![&*prompt.text],
        };
        let texts = texts.iter().map(|text| json!({"type": "text", "text": text}));
        let content: Vec<_> = images.chain(texts).collect();
        // New each time: Claude ignores a UUID that it has seen, also that of a returned prompt.
        let uuid = Uuid::new_v4().to_string();
        out.push(Action::json(&json!({
            "type": "user",
            "uuid": uuid,
            // The text is data: no slash commands, and no files read in for an `@path`.
            "client_composed": !is_command,
            "message": {"role": "user", "content": content},
        })));
        self.owed.push(Owed { uuid, id: prompt.id, is_command });
    }

    fn interrupt(&mut self, out: &mut Vec<Action>) {
        self.interrupt = Some(Interrupt::default());
        self.send_interrupt(out);
        self.permissions.deny_all(out);
    }

    fn reply(&mut self, ask: AskId, reply: Reply, out: &mut Vec<Action>) {
        if let (Some(turn), Reply::Deny { .. }) = (&mut self.turn, &reply) {
            turn.speech.denial();
        }
        self.permissions.reply(ask, reply, out);
    }

    /// On a mere EOF, Claude would finish its turn and wait for its background work.
    fn close(&mut self, out: &mut Vec<Action>) {
        out.push(control(&json!({"subtype": "end_session"})));
    }

    fn watch_cost(&mut self, out: &mut Vec<Action>) {
        self.spending.watches_cost = true;
        if self.spawned {
            self.spending.ask_cost(out);
        }
    }

    fn line(&mut self, line: Value, out: &mut Vec<Action>) {
        let id = &line["request_id"];
        match line["type"].text() {
            "command_lifecycle" => self.lifecycle(&line, out),
            "system" => self.system(&line, out),
            "stream_event" => {
                if let Some(turn) = self.speaker(&line) {
                    turn.piece(&line["event"], out);
                    self.spending.piece(&line["event"], out);
                }
            }
            "rate_limit_event" => self.resets_at = outcome::reset(&line["rate_limit_info"]),
            "assistant" => self.assistant(&line, out),
            "user" if line["isReplay"] == true => self.echo(&line, out),
            "user" => self.user(&line, out),
            "result" => self.result(&line, out),
            "control_request" if line["request"]["subtype"] == "hook_callback" => {
                self.hooks.hold(id.clone(), line["request"]["input"].clone(), out);
            }
            "control_request" => self.permissions.request(id.clone(), &line["request"], out),
            "control_cancel_request" => {
                self.hooks.withdraw(id);
                self.permissions.withdraw(id, out);
            }
            "control_response" => self.response(&line["response"], out),
            kind => news::tell(kind, &line, &mut self.unknown, out),
        }
        self.pass_on_calls(out);
        self.settle_interrupt(out);
    }

    fn wake(&mut self, out: &mut Vec<Action>) {
        self.hooks.stop_waiting();
        self.pass_on_calls(out);
        self.background.settle(out);
    }

    fn takes_schema(&self) -> bool {
        options::output_schema(&self.setup).is_some()
    }

    fn exited(&mut self, _code: Option<i32>, stderr_tail: &str, out: &mut Vec<Action>) {
        if stderr_tail.contains(&format!("unknown option '{HOOK_EVENTS}'")) {
            out.push(Action::FlagsRefused);
        }
    }
}

/// A control request. Its subtype serves as its id, as nothing more is needed of the response.
fn control(request: &Value) -> Action {
    let id = &request["subtype"];
    Action::json(&json!({"type": "control_request", "request_id": id, "request": request}))
}
