//! Send, and answering a request: commands that the caller is promised are on disk.

use std::{sync::Arc, time::Duration};

use super::{Caller, Daemon, Entry, Key, attachments::Files, entry::State};
use crate::{
    api::{Code, FollowUp, Refusal, Respond, Webhook},
    store::TaskDir,
    task::{
        Answer, Command, Decision, Delivery, EventKind, Message, MessageId, Metadata, RequestId,
        RequestKind, Status, When,
    },
};

/// How long a reply waits for the keeper to read a command, so that it shows the effect.
const TAKE_UP: Duration = Duration::from_secs(2);
const ANSWER_BYTES: usize = 64 * 1024;

/// A message that is on disk.
#[derive(Debug, Clone)]
pub struct Accepted {
    pub entry: Arc<Entry>,
    pub message_id: MessageId,
    pub delivery: Delivery,
}

/// What a conversation's message replaces in its task.
#[derive(Debug, Default)]
pub(super) struct Replace {
    pub metadata: Option<Metadata>,
    pub webhook: Option<Webhook>,
}

impl Entry {
    pub(super) async fn taken_up(&self, command: u64) {
        self.until(Some(TAKE_UP), |state| state.record.inbox_seen >= command).await;
    }
}

impl Daemon {
    pub async fn send(
        self: &Arc<Self>,
        caller: Caller,
        entry: Arc<Entry>,
        follow_up: FollowUp,
        key: Option<Key>,
    ) -> Result<Accepted, Refusal> {
        let accept = move |daemon: &Arc<Self>| {
            let key = key.as_ref();
            daemon.once(key, || daemon.accept(&caller, &entry, follow_up, Replace::default(), key))
        };
        let accepted = self.blocking(accept).await?;
        accepted.entry.taken_up(accepted.message_id).await;
        Ok(accepted)
    }

    pub(super) fn check_text(&self, field: &str, text: &str, files: &Files) -> Result<(), Refusal> {
        let limit = self.config.limits.prompt_bytes;
        if text.trim().is_empty() && files.is_empty() {
            Err(Refusal::invalid(field, "is empty; say what the agent should do"))
        } else if text.len() > limit {
            let remedy = "put the bulk in a file and name that";
            Err(Code::TooLarge.because(format!("`{field}` is over {limit} bytes; {remedy}")))
        } else {
            Ok(())
        }
    }

    pub(super) fn accept(
        self: &Arc<Self>,
        caller: &Caller,
        entry: &Arc<Entry>,
        follow_up: FollowUp,
        replace: Replace,
        key: Option<&Key>,
    ) -> Result<Accepted, Refusal> {
        let record = entry.record();
        caller.may_continue(entry)?;
        if !record.allow.is_empty() {
            caller.may_answer()?;
        }
        if let (None, Ok(webhook)) = (&replace.webhook, super::webhook::target(&entry.dir)) {
            self.check_webhook(caller, &webhook)?;
        }
        let files = Files::decode(follow_up.attachments, &self.config.limits)?;
        self.check_text("message", &follow_up.message, &files)?;

        let _changing = entry.change();
        let state = entry.state();
        self.check_room(entry, &state)?;
        let resumes = state.record.status.is_finished();
        let _place = resumes.then(|| self.reserve_place(&record.agent)).transpose()?;
        let (when, may_answer) = (follow_up.when.unwrap_or_default(), caller.may_answer().is_ok());
        let (message_id, delivery) = (state.posted + 1, forecast(&state, when, may_answer));
        let message = Message {
            text: follow_up.message,
            when,
            attachments: files.store(&entry.dir, message_id)?,
            by: caller.name().to_owned(),
            // Text that was meant for the agent must not deny a request that comes up meanwhile.
            may_answer: delivery == Delivery::Answered,
            metadata: replace.metadata,
            receipt: self.receipt(key, (entry.id, message_id), delivery)?,
        };
        if let Some(webhook) = &replace.webhook {
            super::webhook::store_target(&entry.dir, webhook)?;
        }
        if entry.dir.file(TaskDir::WEBHOOK).exists() {
            self.open_outbox(entry.id, state.record.seq)?;
            self.send_webhooks(entry);
        }
        self.post(entry, &Command::Message(message))?;
        Ok(Accepted { entry: entry.clone(), message_id, delivery })
    }

    fn check_room(&self, entry: &Entry, state: &State) -> Result<(), Refusal> {
        let (record, limit) = (&state.record, self.config.limits.waiting_messages);
        if state.deleted {
            return Err(Code::NotFound
                .because(format!("task {} has been deleted; start a new one", entry.id)));
        }
        if record.status.is_finished() {
            self.installed_profile(&record.agent)?;
        }
        let unseen = state.posted.saturating_sub(record.inbox_seen) as usize;
        if !record.status.is_finished() && record.pending.len() + unseen >= limit {
            let remedy = "wait for the agent to catch up, or raise `limits.waiting_messages`";
            return Err(Code::TooManyMessages
                .because(format!("{limit} messages are waiting already; {remedy}")));
        }
        Ok(())
    }

    pub async fn answer(
        self: &Arc<Self>,
        caller: &Caller,
        entry: &Arc<Entry>,
        request_id: RequestId,
        respond: Respond,
    ) -> Result<(), Refusal> {
        caller.may_answer()?;
        caller.may_continue(entry)?;
        let answer = check_answer(request_id, caller, respond)?;
        let (task, given) = (entry.clone(), answer.clone());
        let post = move |daemon: &Arc<Self>| {
            let _changing = task.change();
            let record = task.record();
            if !(1..=record.last_request_id).contains(&request_id) {
                let remedy = "the task's `requests` lists the open ones";
                return Err(
                    Code::NotFound.because(format!("there is no request {request_id}; {remedy}"))
                );
            }
            let open = record.requests.iter().find(|request| request.request_id == request_id);
            match (open.map(|request| request.kind), given.decision) {
                (None, _) => Ok(0),
                (Some(RequestKind::Approval), None) => Err(Refusal::invalid(
                    "decision",
                    "is needed for an approval: \"allow\" or \"deny\"",
                )),
                (Some(RequestKind::Question), Some(Decision::Allow)) => {
                    Err(Refusal::invalid("answer", "is needed for a question; give the text"))
                }
                (Some(_), _) => match task.unread_answer_to(request_id, record.inbox_seen) {
                    Some(first) if !first.agrees_with(&given) => Err(already_answered(first)),
                    _ => Ok(daemon.post(&task, &Command::Answer(given))?),
                },
            }
        };
        entry.taken_up(self.blocking(post).await?).await;

        // The keeper decides which answer came first.
        let task = entry.clone();
        match self.blocking(move |_| Ok(task.answer_to(request_id)?)).await? {
            Some(first) if !first.agrees_with(&answer) => Err(already_answered(first)),
            _ => Ok(()),
        }
    }
}

impl Entry {
    /// An answer that a busy keeper has yet to read.
    fn unread_answer_to(&self, request_id: RequestId, seen: u64) -> Option<Answer> {
        let mut unread = (seen + 1..).map_while(|number| self.dir.command(number).ok().flatten());
        unread.find_map(|command| match command {
            Command::Answer(answer) if answer.request_id == request_id => Some(answer),
            _ => None,
        })
    }

    fn answer_to(&self, request_id: RequestId) -> std::io::Result<Option<Answer>> {
        let mut found = None;
        self.dir.events_backwards(|stored| {
            let relevant = matches!(stored.kind(), "answer" | "request");
            match relevant.then(|| stored.parse()).flatten().map(|event| event.kind) {
                Some(EventKind::Answer(answer)) if answer.request_id == request_id => {
                    found = Some(answer)
                }
                Some(EventKind::Request(request)) => return request.request_id > request_id,
                _ => {}
            }
            found.is_none()
        })?;
        Ok(found)
    }
}

fn forecast(state: &State, when: When, may_answer: bool) -> Delivery {
    let record = &state.record;
    match (state.status(), when) {
        (status, _) if status.is_done() => Delivery::Resumed,
        (Status::Waiting, When::Now) if may_answer => Delivery::Answered,
        (Status::Running | Status::Waiting, When::Now)
            if crate::driver::Abilities::of(record.protocol).steers =>
        {
            Delivery::Steered
        }
        _ => Delivery::Queued,
    }
}

fn check_answer(
    request_id: RequestId,
    caller: &Caller,
    respond: Respond,
) -> Result<Answer, Refusal> {
    let Respond { decision, note, remember, answer, actor } = respond;
    if decision.is_some() == answer.is_some() {
        return Err(Refusal::invalid(
            "decision",
            "answers an approval and `answer` a question; give one of them",
        ));
    }
    for (field, text, limit) in
        [("note", &note, ANSWER_BYTES), ("answer", &answer, ANSWER_BYTES), ("actor", &actor, 256)]
    {
        if text.as_ref().is_some_and(|text| text.len() > limit) {
            return Err(
                Code::TooLarge.because(format!("`{field}` is over {limit} bytes; shorten it"))
            );
        }
    }
    let remember = remember.unwrap_or(false) && decision == Some(Decision::Allow);
    Ok(Answer { request_id, decision, answer, note, remember, actor, by: caller.name().to_owned() })
}

fn already_answered(first: Answer) -> Refusal {
    let what = match (first.decision, &first.answer) {
        (Some(decision), _) => format!("answered with {decision}"),
        (None, Some(_)) => "answered otherwise".to_owned(),
        (None, None) => "withdrawn".to_owned(),
    };
    let (id, by) = (first.request_id, &first.by);
    let detail =
        format!("request {id} was already {what}, by {by}; send a message to change course");
    Refusal { answer: Some(Box::new(first)), ..Code::AlreadyAnswered.because(detail) }
}
