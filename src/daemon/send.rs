//! Send: a message that the caller is promised is on disk.

use std::{sync::Arc, time::Duration};

use super::{
    Caller, ChangeLock, Daemon, Entry, Key, attachments::Files, entry::EntryState, to_the_end,
    webhook,
};
use crate::{
    api::{Code, FollowUp, Refusal, Webhook},
    driver::Abilities,
    store::RecordError,
    task::{Command, Delivery, Message, MessageId, Metadata, Status, When},
};

/// How long a reply waits for the keeper to read a command, so that it shows the effect.
const TAKE_UP: Duration = Duration::from_secs(2);

/// A message that is on disk.
#[derive(Debug, Clone)]
pub struct Accepted {
    pub entry: Arc<Entry>,
    pub message_id: MessageId,
    pub delivery: Delivery,
}

/// What a conversation's message brings besides a follow-up.
#[derive(Debug, Default)]
pub(super) struct Extras {
    /// These two replace the task's.
    pub metadata: Option<Metadata>,
    pub webhook: Option<Webhook>,
    pub warning: Option<String>,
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
        let (daemon, given) = (self.clone(), key.clone());
        let accept =
            move |it: &ChangeLock| it.accept(&caller, follow_up, Extras::default(), given.as_ref());
        let accepted = to_the_end(async move {
            daemon
                .once(key.as_ref(), async { daemon.change_soon(&entry).await?.run(accept).await })
                .await
        })
        .await?;
        accepted.entry.taken_up(accepted.message_id).await;
        Ok(accepted)
    }

    fn forecast(&self, state: &EntryState, when: When, caller: &Caller) -> Delivery {
        let config = self.current_config();
        let profile = config
            .agents
            .get(&state.record.spec().agent)
            .filter(|_| !state.record.state().in_script());
        let steers = profile.is_some_and(|profile| Abilities::of_agent(profile).steers);
        match (state.status(), when) {
            (status, _) if status.is_done() => Delivery::Resumed,
            (Status::Waiting, When::Now) if caller.may_approve().is_ok() => Delivery::Answered,
            (Status::Running | Status::Waiting, When::Now | When::Steer) if steers => {
                Delivery::Steered
            }
            _ => Delivery::Queued,
        }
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
}

impl ChangeLock {
    pub(super) fn accept(
        &self,
        caller: &Caller,
        follow_up: FollowUp,
        extras: Extras,
        key: Option<&Key>,
    ) -> Result<Accepted, Refusal> {
        let (Self { daemon, entry, .. }, record) = (self, self.entry.record());
        caller.may_continue(entry)?;
        let old_webhook = webhook::target(&entry.dir).ok();
        let webhook = extras.webhook.as_ref().or(old_webhook.as_ref());
        webhook.map_or(Ok(()), |webhook| webhook::check_url(caller, webhook))?;
        let files = Files::decode(follow_up.attachments, &daemon.config.limits)?;
        daemon.check_text("message", &follow_up.message, &files)?;
        daemon.check_home()?;
        self.check_room()?;
        if entry.peek(|state| state.status().is_done()) {
            daemon.check_funds(&record)?;
        }
        let resumes = entry.peek(EntryState::is_finished);
        let _place = resumes.then(|| daemon.reserve_place(&record)).transpose()?;
        let _host = resumes.then(|| daemon.hold_host(record.spec())).transpose()?;
        let _session = resumes.then(|| daemon.claim_session(&record)).transpose()?;
        let (state, when) = (entry.state(), follow_up.when.unwrap_or_default());
        // Before the warning, which makes a waiting task look busy until its keeper has read it.
        let delivery = daemon.forecast(&state, when, caller);
        extras.warning.into_iter().for_each(|warning| self.warn(warning));

        let message_id = entry.peek(|state| state.posted) + 1;
        let message = Message {
            text: follow_up.message,
            // `may_answer` tells the two apart, also to a keeper that knows no `steer`.
            when: if when == When::Steer { When::Now } else { when },
            attachments: files.store(&entry.dir, message_id)?,
            by: caller.name().to_owned(),
            // Text that was meant for the agent must not deny a request that comes up meanwhile.
            may_answer: delivery == Delivery::Answered,
            metadata: extras.metadata,
            idempotency: daemon.index_key(key, (entry.id, message_id), delivery)?,
        };
        if webhook.is_some() {
            daemon.send_webhooks(entry, daemon.open_outbox(entry.id, state.record.seq())?);
        }
        let replaced = extras.webhook.as_ref().filter(|new| old_webhook.as_ref() != Some(new));
        replaced.map_or(Ok(()), |new| webhook::store_target(&entry.dir, new))?;
        self.post(&Command::Message(message)).inspect_err(|_| {
            replaced.inspect(|_| webhook::restore_target(&entry.dir, old_webhook.as_ref()));
        })?;
        Ok(Accepted { entry: entry.clone(), message_id, delivery })
    }

    fn check_room(&self) -> Result<(), Refusal> {
        let (state, limit) = (self.entry.state(), self.daemon.config.limits.waiting_messages);
        let record = &state.record;
        if record.spec().is_from_later_release() {
            return Err(Code::Unsupported
                .because(format!("the task cannot go on: {}", RecordError::LaterName)));
        } else if state.is_finished() {
            return self.daemon.installed_profile(&record.spec().agent).map(drop);
        }
        let unread = state.posted.saturating_sub(record.inbox_seen) as usize;
        if record.state().pending.len() + unread >= limit {
            let remedy = "wait for the agent to catch up, or raise `limits.waiting_messages`";
            return Err(Code::TooManyMessages
                .because(format!("{limit} messages are waiting already; {remedy}")));
        }
        Ok(())
    }
}
