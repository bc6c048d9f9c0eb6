//! The agent's notifications: text, tool calls, usage, and news of its own.

use agent_client_protocol_schema::v1::{
    CLIENT_METHOD_NAMES, ContentChunk, Notice, SessionNotification, SessionUpdate,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Acp, Phase, call, handshake::Step, usage};
use crate::{
    driver::Action,
    profile::UsageSource,
    task::{Failure, Reason, Usage},
};

impl Acp {
    pub(super) fn notified(&mut self, method: &str, params: Value, out: &mut Vec<Action>) {
        if self.setup.profile.acp.retry_method.as_deref() == Some(method) {
            let detail = params["detail"].as_str().unwrap_or("the model's service failed");
            if let Phase::Prompting { turn, .. } = &mut self.phase {
                let category = params["category"].as_str().map(|it| format!(" ({it})"));
                turn.retrying(format!("{detail}{}; retrying", category.unwrap_or_default()), out);
            }
        } else if method == CLIENT_METHOD_NAMES.session_update {
            match SessionNotification::deserialize(&params) {
                Ok(notification) => self.updated(notification, out),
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

    fn updated(&mut self, notification: SessionNotification, out: &mut Vec<Action>) {
        let SessionNotification { session_id, update, .. } = notification;
        let is_ours = self.session.as_ref().is_some_and(|session| session.id == session_id);
        let quirks = &self.setup.profile.acp;
        let is_notice =
            |chunk| quirks.notice_prefixes.iter().any(|it| after(chunk, Some(it)).is_some());
        if let SessionUpdate::AgentMessageChunk(chunk) = &update
            && is_notice(chunk)
        {
            return out
                .extend(call::text_of(&chunk.content).map(|it| Action::Notice(it.to_owned())));
        }
        let (turn, update) = match (&mut self.phase, update) {
            // These three may come before we know the session's id.
            (_, SessionUpdate::Notice(Notice { title, description, .. })) => {
                let details = description.map(|text| format!(": {text}")).unwrap_or_default();
                return out.push(Action::Notice(title + &details));
            }
            (phase, SessionUpdate::AvailableCommandsUpdate(update)) => {
                self.commands.listed(update.available_commands);
                if matches!(phase, Phase::Handshake(Step::Commands)) {
                    self.begin_turn(out);
                }
                return;
            }
            (Phase::Handshake(_), SessionUpdate::UsageUpdate(update)) if self.setup.adopted => {
                self.spent_before.insert(session_id.to_string(), usage::totals(update));
                return;
            }
            _ if !is_ours => return,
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
        turn.has_logged_error = false;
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
            SessionUpdate::UsageUpdate(update) if quirks.usage == UsageSource::Session => {
                out.push(Action::SpentInSession(usage::totals(update)));
            }
            SessionUpdate::UsageUpdate(update) if quirks.update_per_call => {
                turn.estimate = turn.estimate.saturating_add(update.used);
                let input_tokens = Some(turn.estimate);
                out.push(Action::SpentSoFar(Usage { input_tokens, ..Usage::default() }));
            }
            SessionUpdate::UsageUpdate(update) => {
                out.extend(usage::cost(update).map(Action::SpentInSession));
            }
            SessionUpdate::CurrentModeUpdate(update) => {
                self.keep_mode(&update.current_mode_id.0, out);
            }
            // The prompt's echo; plans, titles and options, which are for an editor to
            // show; and compaction and sub-agents, which come only to a client that asks for them.
            _ => {}
        }
    }

    /// Takes the agent back to the mode in which it asks, if it has left it.
    fn keep_mode(&mut self, current: &str, out: &mut Vec<Action>) {
        if let Some(mode) = self.mode.as_ref().filter(|mode| *mode != current)
            && let Some(Ok(call)) = self.session.as_ref().map(|session| session.set_mode(mode))
        {
            out.push(Action::Notice(format!("the CLI went to mode {current}; set back to {mode}")));
            self.send(call, out);
        }
    }
}

/// The rest of a chunk that starts with `prefix`.
fn after<'a>(chunk: &'a ContentChunk, prefix: Option<&str>) -> Option<&'a str> {
    call::text_of(&chunk.content)?.strip_prefix(prefix?)
}
