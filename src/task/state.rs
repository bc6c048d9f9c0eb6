//! What a task's events have made of it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Changes, CheckReport, Decision, Event, EventKind, Merged, MessageId, MessageState, Outage,
    Outcome, Problem, Reason, Request, RequestId, Rule, ScriptState, Status, Time, Tool,
    TurnOutcome, Usage,
};

/// The record is rewritten whole, so its lists are bounded.
const MOST_WARNINGS: usize = 32;
const MOST_UNSENT: usize = 100;
const MOST_SESSIONS: usize = 100;
const MOST_PAUSES: usize = 32;

/// A time after its first start in which a task did not run.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pause {
    /// What ended the run before it.
    pub status: Status,
    pub from: Time,
    /// Null if the task has not run since.
    pub to: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub status: Status,
    pub reason: Option<Reason>,
    pub error: Option<Problem>,
    pub warnings: Vec<String>,
    /// How the task will finish, while its keeper still has work of its own to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Box<Outcome>>,
    /// The conversation was deleted, so its key no longer leads here.
    pub conversation_closed: bool,

    pub seq: u64,
    pub turn: u32,
    pub final_turn: Option<u32>,
    /// Messages that are accepted, and neither delivered nor dropped.
    pub pending: Vec<MessageId>,
    /// Dropped messages that certainly never reached the agent. The next one takes them along.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsent: Vec<MessageId>,
    pub requests: Vec<Request>,
    pub last_request_id: RequestId,
    /// Digests of what the caller has allowed for the rest of the task.
    pub remembered: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    pub denied_count: u32,
    pub usage: Usage,
    /// What the open turn, or background work, has spent so far. It is not yet part of `usage`.
    #[serde(default, skip_serializing_if = "Usage::is_empty")]
    pub turn_usage: Usage,
    /// The last event that added to `usage`.
    #[serde(default)]
    pub spent_seq: u64,
    /// The length of the turns that have ended. Format 1 did not measure it.
    #[serde(default)]
    pub run_micros: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_began_at: Option<Time>,

    /// The last outage of each agent, since the task was resumed or a turn succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<Outage>,
    /// An outage has cut its work short, and the next turn takes up these messages again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumes: Option<Vec<MessageId>>,

    /// The CLI's own name for the conversation.
    pub session_id: Option<String>,
    /// The sessions that it had before. They still hold what was said in them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_sessions: Vec<String>,
    /// The CLI's last running total for that session.
    pub session_usage: Usage,
    /// The model's service has failed a turn since the last that succeeded, perhaps because of
    /// something in that session.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
    /// The agent has changed or left its sandbox, so that session ends with the run that is in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub session_ends: bool,
    /// The answer of `final_turn` is JSON that matches the task's schema.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_output: bool,

    /// The record is one flat object, in which the scripts themselves have the plain names.
    #[serde(rename = "setup_state", default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<ScriptState>,
    #[serde(rename = "check_report", default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Box<CheckReport>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// The changes as the last check found them, without what it wrote itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked_changes: Option<Changes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged: Option<Box<Merged>>,

    /// When it last joined the queue, which is served in this order.
    pub queued_at: Time,
    pub started_at: Option<Time>,
    pub updated_at: Time,
    pub finished_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
}

impl State {
    pub(super) fn new(now: Time, warnings: Vec<String>) -> Self {
        Self {
            status: Status::Queued,
            reason: None,
            error: None,
            warnings,
            outcome: None,
            conversation_closed: false,
            seq: 0,
            turn: 0,
            final_turn: None,
            pending: Vec::new(),
            unsent: Vec::new(),
            requests: Vec::new(),
            last_request_id: 0,
            remembered: Vec::new(),
            rules: Vec::new(),
            denied_count: 0,
            usage: Usage::default(),
            turn_usage: Usage::default(),
            spent_seq: 0,
            run_micros: Some(0),
            turn_began_at: None,
            outages: Vec::new(),
            resumes: None,
            session_id: None,
            former_sessions: Vec::new(),
            session_usage: Usage::default(),
            refused: false,
            session_ends: false,
            has_output: false,
            setup: None,
            check: None,
            changes: None,
            checked_changes: None,
            merged: None,
            queued_at: now,
            started_at: None,
            updated_at: now,
            finished_at: None,
            pauses: Vec::new(),
        }
    }

    /// Whether a turn has begun and not ended.
    pub fn in_turn(&self) -> bool {
        self.turn > self.final_turn.unwrap_or(0)
    }

    /// Whether the agent has yet to be given something.
    pub fn has_work(&self) -> bool {
        !self.pending.is_empty() || self.resumes.is_some()
    }

    /// All that it is known to have spent.
    pub fn spent(&self) -> Usage {
        self.usage + self.turn_usage
    }

    /// The time spent in turns, up to `now`.
    pub fn run_seconds(&self, now: Time) -> Option<f64> {
        let open = self.turn_began_at.map(|began| now.since(began)).unwrap_or_default();
        Some((self.run_micros? + open.as_micros() as u64) as f64 / 1e6)
    }

    pub fn outage_of(&self, agent: &str) -> Option<&Outage> {
        self.outages.iter().find(|outage| outage.agent == agent)
    }

    /// Whether its setup or its check is running.
    pub fn in_script(&self) -> bool {
        [self.setup, self.check.as_ref().map(|it| it.state)].contains(&Some(ScriptState::Running))
    }

    /// Whether this warning would be new, and has room.
    pub fn lacks_warning(&self, text: &str) -> bool {
        self.warnings.len() < MOST_WARNINGS && self.warnings.iter().all(|known| known != text)
    }

    /// What answers have allowed for this tool.
    pub fn rules_for(&self, tool: Tool) -> impl Iterator<Item = &String> {
        self.rules.iter().filter(move |rule| rule.tool == tool).map(|rule| &rule.text)
    }

    pub(super) fn apply(&mut self, event: &Event) {
        if event.turn > self.turn {
            self.turn_began_at = Some(event.time);
        }
        (self.seq, self.turn, self.updated_at) = (event.seq, event.turn, event.time);
        match &event.kind {
            EventKind::Status { status, reason, error } => {
                if self.status.is_finished() {
                    self.outages.clear();
                }
                self.note_pause(*status, event.time);
                (self.status, self.reason, self.error) = (*status, *reason, error.clone());
                self.refused |= *reason == Some(Reason::Provider);
                self.enter_status(event.time);
            }
            EventKind::Outcome(outcome) => self.outcome = Some(Box::new(outcome.clone())),
            EventKind::Message { message_id, state, unsent, .. } => {
                self.apply_message(*message_id, *state, *unsent);
            }
            EventKind::Request(request) => {
                self.last_request_id = request.request_id;
                self.requests.push(request.clone());
            }
            EventKind::Answer(answer) => {
                let answered =
                    self.requests.extract_if(.., |it| it.request_id == answer.request_id);
                for Request { tool, .. } in answered {
                    self.rules
                        .extend(answer.rules.iter().map(|it| Rule { tool, text: it.clone() }));
                }
                self.denied_count += u32::from(answer.decision == Some(Decision::Deny));
            }
            EventKind::Remembered { digest } => self.remembered.push(digest.clone()),
            EventKind::TurnEnd { outcome, usage, session_usage, .. } => {
                self.end_turn(*outcome, event.time);
                self.spend(*usage, *session_usage);
            }
            EventKind::Usage { usage, session_usage, .. } => self.spend(*usage, *session_usage),
            EventKind::Spending { usage, session_usage } => {
                self.turn_usage = *usage;
                self.session_usage = session_usage.unwrap_or(self.session_usage);
            }
            EventKind::Outage { outage, resumes } => {
                self.outages.retain(|earlier| earlier.agent != outage.agent);
                self.outages.push(Outage::clone(outage));
                self.resumes.clone_from(resumes);
            }
            EventKind::Session { session_id } => {
                self.leave_session();
                self.session_id.clone_from(session_id);
                if session_id.is_none() {
                    self.session_usage = Usage::default();
                }
            }
            EventKind::Warning { text } => self.warnings.push(text.clone()),
            EventKind::ConversationClosed => self.conversation_closed = true,
            EventKind::Settings(change) => {
                self.session_ends |= change.ends_session();
                change
                    .conversation
                    .iter()
                    .for_each(|key| self.conversation_closed = key.is_empty());
            }
            EventKind::Changes { changes } => self.changes = *changes,
            EventKind::Setup { state, hosts, .. } => {
                self.setup = Some(*state);
                let allow = |host: &String| Rule { tool: Tool::Network, text: host.clone() };
                self.rules.extend(hosts.iter().map(allow));
            }
            EventKind::Check { state, output } => {
                let is_verdict = matches!(state, ScriptState::Passed | ScriptState::Failed);
                let runs = self.check.as_ref().map_or(0, |it| it.runs) + u32::from(is_verdict);
                let report = CheckReport { state: *state, runs, output: output.clone() };
                self.check = Some(Box::new(report));
                if *state == ScriptState::Running {
                    self.checked_changes = self.changes;
                }
            }
            EventKind::Merge(merged) => self.merged = Some(Box::new(merged.clone())),
            EventKind::Text { .. }
            | EventKind::Thinking { .. }
            | EventKind::ToolCall { .. }
            | EventKind::ToolResult { .. }
            | EventKind::Notice { .. }
            | EventKind::Unknown => {}
        }
        if self.session_ends && !self.status.is_live() {
            self.leave_session();
            (self.session_usage, self.refused, self.session_ends) = Default::default();
        }
    }

    fn end_turn(&mut self, outcome: TurnOutcome, time: Time) {
        if outcome == TurnOutcome::Success {
            self.refused = false;
            self.outages.clear();
        }
        let length = time.since(self.turn_began_at.take().unwrap_or(time));
        self.run_micros = self.run_micros.map(|before| before + length.as_micros() as u64);
        (self.final_turn, self.resumes) = (Some(self.turn), None);
        self.void_check(ScriptState::Passed, "the agent has worked since it passed");
    }

    fn leave_session(&mut self) {
        let former = &mut self.former_sessions;
        former.extend(self.session_id.take());
        former.drain(..former.len().saturating_sub(MOST_SESSIONS));
    }

    pub fn has_had_session(&self, id: &str) -> bool {
        self.session_id.iter().chain(&self.former_sessions).any(|own| own == id)
    }

    /// A check that stands at `state` no longer tells of the work.
    fn void_check(&mut self, state: ScriptState, why: &str) {
        if let Some(check) = self.check.as_mut().filter(|check| check.state == state) {
            (check.state, check.output) = (ScriptState::Skipped, why.to_owned());
        }
    }

    /// A task's end becomes a pause only when it goes on, so most tasks store none.
    fn note_pause(&mut self, next: Status, time: Time) {
        if self.started_at.is_some() && self.pauses.last().is_none_or(|last| last.to.is_some()) {
            let end = self.finished_at.map(|from| (self.status, from));
            let rest = matches!(next, Status::Idle | Status::Queued).then_some((next, time));
            self.pauses.extend(end.or(rest).map(|(status, from)| Pause { status, from, to: None }));
        }
        if let (Status::Running | Status::Waiting, Some(last)) = (next, self.pauses.last_mut()) {
            last.to.get_or_insert(time);
        }
        if self.pauses.len() > MOST_PAUSES {
            let length = |it: &Pause| it.to.map(|to| to.since(it.from));
            let shortest = (0..MOST_PAUSES).min_by_key(|index| length(&self.pauses[*index]));
            self.pauses.remove(shortest.unwrap_or_default());
        }
    }

    fn enter_status(&mut self, time: Time) {
        self.outcome = None;
        if !self.status.is_live() {
            self.void_check(ScriptState::Running, "it was cut off");
            self.setup.take_if(|state| *state == ScriptState::Running);
        }
        self.resumes.take_if(|_| self.status.is_finished());
        self.finished_at = self.status.is_finished().then_some(time);
        if self.status.is_live() {
            self.started_at.get_or_insert(time);
        } else if self.status == Status::Queued {
            self.queued_at = time;
        }
    }

    fn apply_message(&mut self, id: MessageId, state: MessageState, unsent: bool) {
        match state {
            MessageState::Accepted => return self.pending.push(id),
            MessageState::Dropped if unsent => {
                self.unsent.extend((self.unsent.len() < MOST_UNSENT).then_some(id));
                self.unsent.sort_unstable();
            }
            // The earlier ones went along with this one, or were stopped with it.
            MessageState::Delivered | MessageState::Dropped => self.unsent.retain(|it| *it > id),
            MessageState::Unknown => return,
        }
        self.pending.retain(|pending| *pending != id);
    }

    fn spend(&mut self, usage: Usage, session_usage: Option<Usage>) {
        (self.usage, self.turn_usage, self.spent_seq) =
            (self.usage + usage, Usage::default(), self.seq);
        self.session_usage = session_usage.unwrap_or(self.session_usage);
    }
}
