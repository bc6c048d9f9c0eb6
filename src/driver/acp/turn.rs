//! One turn: its text, its tool calls and its permission requests.
//!
//! ACP's denial carries no text, so the reason follows as another prompt. A turn therefore spans
//! one prompt or several, and ends when one ends with nothing left to explain.

use std::{collections::BTreeMap, time::Duration};

use agent_client_protocol_schema::v1::{
    ContentChunk, MessageId, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, RequestPermissionResponse, SelectedPermissionOutcome, ToolCallUpdate,
};
use serde_json::Value;

use super::{
    call::{self, ToolCall},
    names::McpNames,
    rpc,
};
use crate::{
    driver::{Action, Ask, AskId, Ending, Reply, service, speech::Speech},
    profile::{AcpQuirks, Aside},
    task::{Failure, Reason, Span, text},
};

/// How long a permission request waits for the details of its call.
const DETAILS_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Turn {
    pub cancelled: bool,
    /// Whether the model has said or called anything.
    pub began: bool,
    pub used_tools: bool,
    pub denied: bool,
    /// Whether the prompt under way has had a denial, at which some agents stop.
    pub may_stop: bool,
    /// Whether it runs a command of the CLI's, which need not say anything.
    pub is_command: bool,

    /// The tokens that the prompt under way seems to have taken.
    pub estimate: u64,

    /// Whether its log has told of a failed call since the model last answered.
    pub has_logged_error: bool,

    pub speech: Speech,
    /// What a hook said against the prompt.
    pub objection: Option<Failure>,
    /// Whether the text may hold the start of a reply that the CLI gave up.
    pub in_doubt: bool,

    /// A chunk that seems to tell of a failure, and does if it is the prompt's last.
    complaint: Option<(String, Failure)>,
    /// The message that the last text was part of.
    message: Option<MessageId>,
    /// Whether the text has stopped for as long as a retry takes.
    paused: bool,
    /// Why the CLI last retried, if the model has not been heard since.
    retry: Option<Failure>,
    /// The answer to an earlier prompt of this turn, which stands unless there is a later one.
    earlier_answer: Option<String>,
    mcp_names: McpNames,
    calls: BTreeMap<String, ToolCall>,
    permissions: BTreeMap<AskId, Permission>,
    /// Denials that the agent has yet to be told the reason for.
    explanations: Vec<String>,
    /// Whether the policy has had its one word, after which the agent could only go in circles.
    policy_spoke: bool,
    policy_will_speak: bool,
}

/// A permission request that the agent is waiting on.
struct Permission {
    rpc_id: Value,
    request: RequestPermissionRequest,
    /// What was asked, once it has been passed on.
    summary: Option<String>,
}

impl Turn {
    pub fn new(mcp_names: McpNames, is_command: bool) -> Box<Self> {
        Box::new(Self { mcp_names, is_command, ..Self::default() })
    }

    pub fn say(&mut self, chunk: &ContentChunk, quirks: &AcpQuirks, out: &mut Vec<Action>) {
        let Some(text) = call::text_of(&chunk.content).filter(|text| !text.is_empty()) else {
            return;
        };
        if let Some((aside, words)) =
            quirks.asides.iter().find_map(|it| Some((it, it.words(text)?)))
        {
            return self.aside(aside, text, words, out);
        }
        self.go_on(out);
        let retried = self.retry.take().is_some();
        if self.message != chunk.message_id {
            self.message.clone_from(&chunk.message_id);
            self.speech.keep();
        } else if retried && self.message.is_some() {
            // The same message starts again.
            self.speech.withdraw(out);
        } else if self.paused && !self.speech.text().is_empty() {
            self.in_doubt = true;
        }
        (self.began, self.paused) = (true, false);
        self.speech.say(text, out);
        out.extend(quirks.retry_pause.and_then(Span::duration).map(Action::WakeAfter));
    }

    fn aside(&mut self, aside: &Aside, text: &str, words: &str, out: &mut Vec<Action>) {
        match aside {
            Aside::Failure(_) => {
                self.go_on(out);
                self.complaint = Some((text.to_owned(), service::failure(None, words)));
            }
            Aside::Retry(_) => {
                self.go_on(out);
                self.speech.withdraw(out);
                self.retrying(words.to_owned(), out);
            }
            Aside::Notice(_) => out.push(Action::Notice(words.to_owned())),
            Aside::Noise(_) => {}
        }
    }

    /// The prompt goes on, so what seemed a complaint was the model's own text.
    fn go_on(&mut self, out: &mut Vec<Action>) {
        if let Some((text, _)) = self.complaint.take() {
            self.speech.say(&text, out);
        }
    }

    pub fn retrying(&mut self, why: String, out: &mut Vec<Action>) {
        let failure = self.retry.insert(service::failure(None, &why)).clone();
        out.push(Action::Retrying(why));
        if matches!(failure.reason, Reason::RateLimit | Reason::Billing) {
            out.push(Action::Limited { failure, wait: None });
        }
    }

    /// The log does not say whether the CLI will try again. It does for a limit, and a second error
    /// shows that it has.
    pub fn logged(&mut self, error: &str, out: &mut Vec<Action>) {
        let is_limit = service::reason(None, error) == Reason::RateLimit;
        if std::mem::replace(&mut self.has_logged_error, true) || is_limit {
            self.retrying(format!("Retrying: {error}"), out);
        }
    }

    /// Why a prompt that is said to have ended well did not. Gemini gives up on a filtered or
    /// broken reply in this way.
    pub fn hidden_failure(&mut self) -> Option<Failure> {
        let is_final = |it: &Failure| matches!(it.reason, Reason::Blocked | Reason::Incomplete);
        let complaint = self.complaint.take().map(|(_, failure)| failure);
        self.objection.take().or(complaint).or(self.retry.take().filter(is_final))
    }

    pub fn call_changed(
        &mut self,
        update: ToolCallUpdate,
        quirks: &AcpQuirks,
        out: &mut Vec<Action>,
    ) {
        let id = update.tool_call_id.to_string();
        // With neither, this is a late word on a call that is over.
        let is_new = update.fields.title.is_some() || update.fields.kind.is_some();
        if !is_new && !self.calls.contains_key(&id) {
            return;
        }
        let call = self.call(&id);
        call.update(update);
        call.classify(quirks);
        if call.is_draft(quirks) {
            return;
        }
        let is_over = call.is_over();
        let concerns_call =
            |permission: &Permission| *permission.request.tool_call.tool_call_id.0 == *id;
        if !is_over {
            self.pass_on(concerns_call, quirks, out);
            return self.announce(&id, quirks, out);
        }
        for (ask, permission) in self.permissions.extract_if(.., |_, open| concerns_call(open)) {
            permission.withdraw(ask, out);
        }
        self.announce(&id, quirks, out);
        out.extend(self.calls.remove(&id).and_then(|call| call.result(quirks, self.cancelled)));
    }

    pub fn permission_requested(
        &mut self,
        ask: AskId,
        rpc_id: Value,
        request: RequestPermissionRequest,
        quirks: &AcpQuirks,
        out: &mut Vec<Action>,
    ) {
        let id = request.tool_call.tool_call_id.clone();
        self.permissions.insert(ask, Permission { rpc_id, request, summary: None });
        if quirks.late_details && self.call(&id.0).is_draft(quirks) {
            out.push(Action::WakeAfter(DETAILS_WAIT));
        } else {
            self.pass_on(|permission| permission.request.tool_call.tool_call_id == id, quirks, out);
        }
    }

    /// Notes the silence, and passes on the requests whose details never came.
    pub fn wake(&mut self, quirks: &AcpQuirks, out: &mut Vec<Action>) {
        self.paused = quirks.retry_pause.is_some();
        self.pass_on(|_| true, quirks, out);
    }

    fn pass_on(
        &mut self,
        which: impl Fn(&Permission) -> bool,
        quirks: &AcpQuirks,
        out: &mut Vec<Action>,
    ) {
        let due: Vec<_> = self
            .permissions
            .extract_if(.., |_, open| open.summary.is_none() && which(open))
            .collect();
        for (ask, mut permission) in due {
            let id = permission.request.tool_call.tool_call_id.to_string();
            self.call(&id).requested(permission.request.tool_call.clone());
            self.announce(&id, quirks, out);
            let Some(call) = self.calls.get(&id) else { continue };
            let approval = call.approval(quirks, &self.mcp_names);
            if let Ask::Approval { summary, .. } = &approval {
                permission.summary = Some(text::one_line(summary, 200));
            }
            out.push(Action::Ask(ask, approval));
            self.permissions.insert(ask, permission);
        }
    }

    /// Never chooses an option that would outlast this call: later ones would not be asked.
    pub fn reply(&mut self, ask: AskId, reply: Reply, out: &mut Vec<Action>) {
        let Some(permission) = self.permissions.remove(&ask) else { return };
        let (note, automatic) = match reply {
            Reply::Allow => match permission.choose(PermissionOptionKind::AllowOnce) {
                Some(response) => return out.push(response),
                None => {
                    let why = "the CLI offers no way to allow a call just once, so it was denied";
                    out.push(Action::Notice(why.to_owned()));
                    (None, true)
                }
            },
            Reply::Deny { note, automatic } => (note, automatic),
            Reply::Answer(note) => (Some(note), false),
        };
        (self.denied, self.may_stop) = (true, true);
        self.speech.denial();
        let rejection = permission.choose(PermissionOptionKind::RejectOnce);
        out.push(rejection.unwrap_or_else(|| cancel(&permission.rpc_id)));

        if let Some(note) = note.filter(|_| !(automatic && self.policy_spoke)) {
            self.policy_will_speak |= automatic;
            let by = if automatic { "by policy" } else { "by the user, who says" };
            let what = permission.summary.unwrap_or_default();
            self.explanations.push(format!("The tool call `{what}` was denied {by}:\n{note}"));
        }
    }

    /// Answers every open request, for some CLIs ignore a cancel until then.
    pub fn cancel(&mut self, out: &mut Vec<Action>) {
        self.cancelled = true;
        let open = std::mem::take(&mut self.permissions);
        out.extend(open.values().map(|permission| cancel(&permission.rpc_id)));
    }

    /// The prompt that the turn goes on with, now that one has ended well.
    pub fn follow_up(&mut self) -> Option<String> {
        if self.explanations.is_empty() {
            return None;
        }
        (self.policy_spoke, self.may_stop) = (self.policy_will_speak, false);
        self.earlier_answer =
            self.speech.answer().map(str::to_owned).or(self.earlier_answer.take());
        self.speech.set_aside();
        let told = std::mem::take(&mut self.explanations).join("\n\n");
        Some(format!(
            "{told}\n\nDo not work around a denial. Go on with the task as far as you can, and \
             end with your complete answer."
        ))
    }

    pub fn end(mut self, ending: Ending, quirks: &AcpQuirks, out: &mut Vec<Action>) {
        if let Some(earlier) = self.earlier_answer.filter(|_| self.speech.answer().is_none()) {
            self.speech.say(&earlier, &mut Vec::new());
        }
        for (ask, permission) in self.permissions {
            permission.withdraw(ask, out);
        }
        out.extend(self.calls.into_values().filter_map(|call| call.result(quirks, true)));
        out.push(self.speech.end(ending, !self.is_command));
    }

    fn call(&mut self, id: &str) -> &mut ToolCall {
        self.calls.entry(id.to_owned()).or_insert_with(|| ToolCall::new(id.to_owned()))
    }

    fn announce(&mut self, id: &str, quirks: &AcpQuirks, out: &mut Vec<Action>) {
        if let Some(announcement) = self.call(id).announce(quirks) {
            (self.began, self.used_tools) = (true, true);
            (self.retry, self.in_doubt) = (None, false);
            self.go_on(out);
            self.speech.tool_call();
            out.push(announcement);
        }
    }
}

impl Permission {
    /// Goes by kind, because ids and order differ from one CLI to the next.
    fn choose(&self, kind: PermissionOptionKind) -> Option<Action> {
        let option = self.request.options.iter().find(|option| option.kind == kind)?;
        let selected = SelectedPermissionOutcome::new(option.option_id.clone());
        let response = RequestPermissionResponse::new(RequestPermissionOutcome::Selected(selected));
        Some(rpc::respond(&self.rpc_id, response))
    }

    fn withdraw(self, ask: AskId, out: &mut Vec<Action>) {
        out.push(cancel(&self.rpc_id));
        out.extend(self.summary.map(|_| Action::Withdraw(ask)));
    }
}

/// Answers a permission request with neither yes nor no.
pub fn cancel(rpc_id: &Value) -> Action {
    rpc::respond(rpc_id, RequestPermissionResponse::new(RequestPermissionOutcome::Cancelled))
}
