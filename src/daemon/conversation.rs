//! Conversations: a caller's own name for a task, so that a bot needs no table of its own.

use std::sync::Arc;

use super::{
    Accepted, Caller, Daemon, Entry, Key, recovery::Departure, send::Replace, start::resolve_cwd,
};
use crate::{
    api::{Code, FollowUp, Refusal, Say},
    task::text,
};

const KEY_BYTES: usize = 512;

impl Daemon {
    fn own_conversation(&self, caller: &Caller, name: &str) -> Option<Arc<Entry>> {
        self.registry
            .conversations(name)
            .into_iter()
            .find(|entry| entry.record().owner == caller.name())
    }

    /// The caller's own conversation; or, for one who sees every task, the newest of that name.
    pub fn conversation(&self, caller: &Caller, name: &str) -> Result<Arc<Entry>, Refusal> {
        let others =
            || self.registry.conversations(name).into_iter().filter(|entry| caller.sees(entry));
        let found = self.own_conversation(caller, name);
        found.or_else(|| others().max_by_key(|entry| entry.record().created_at)).ok_or_else(|| {
            let name = text::head(name, 100);
            Code::NotFound
                .because(format!("there is no conversation {name:?}; its first message starts it"))
        })
    }

    /// Sends to the conversation's task, or starts one.
    pub async fn say(
        self: &Arc<Self>,
        caller: Caller,
        name: String,
        say: Say,
        key: Option<Key>,
    ) -> Result<Accepted, Refusal> {
        if name.len() > KEY_BYTES {
            return Err(Refusal::invalid(
                "key",
                format_args!("is over {KEY_BYTES} bytes; use a shorter one"),
            ));
        }
        let accept = move |daemon: &Arc<Self>| {
            daemon.once(key.as_ref(), || {
                let _only = daemon.conversation_locks.lock(&name);
                match daemon.own_conversation(&caller, &name) {
                    Some(entry) => daemon.carry_on(&caller, &entry, say, key.as_ref()),
                    None => daemon.create(&caller, say.into(), Some(&name), key.as_ref()),
                }
            })
        };
        let accepted = self.blocking(accept).await?;
        accepted.entry.taken_up(accepted.message_id).await;
        Ok(accepted)
    }

    fn carry_on(
        self: &Arc<Self>,
        caller: &Caller,
        entry: &Arc<Entry>,
        say: Say,
        key: Option<&Key>,
    ) -> Result<Accepted, Refusal> {
        let record = entry.record();
        let origin = match &record.worktree {
            Some(worktree) => worktree
                .repository
                .join(record.cwd.strip_prefix(&worktree.path).unwrap_or(&record.cwd)),
            None => record.cwd.clone(),
        };
        let cwd = say.cwd.as_deref().map(resolve_cwd).transpose()?;
        let changes = [
            ("agent", say.agent.is_some_and(|agent| agent != record.agent)),
            ("cwd", cwd.is_some_and(|cwd| cwd != origin && cwd != record.cwd)),
            ("mode", say.mode.is_some_and(|mode| mode != record.mode)),
        ];
        if let Some((field, _)) = changes.into_iter().find(|(_, changed)| *changed) {
            return Err(Code::ConversationChanged.because(format!(
                "`{field}` differs from this conversation's; DELETE the conversation to start afresh, \
                 or use another key"
            )));
        }
        if say.allow.is_some_and(|allow| !allow.is_empty()) {
            caller.may_answer()?;
        }
        self.check_metadata(say.metadata.as_ref())?;
        if let Some(webhook) = &say.webhook {
            self.check_webhook(caller, webhook)?;
        }
        let follow_up =
            FollowUp { message: say.message, when: say.when, attachments: say.attachments };
        self.accept(
            caller,
            entry,
            follow_up,
            Replace { metadata: say.metadata, webhook: say.webhook },
            key,
        )
    }

    /// Stops the conversation's task and forgets the name. The task is kept.
    pub async fn forget_conversation(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
    ) -> Result<(), Refusal> {
        let entry = self.conversation(caller, name)?;
        loop {
            self.stop(caller, &entry, None).await?;
            let (task, name) = (entry.clone(), name.to_owned());
            let close = move |daemon: &Arc<Self>| {
                let (_only, _changing) = (daemon.conversation_locks.lock(&name), task.change());
                // A message came after the stop.
                if !task.record().status.is_finished() {
                    return Ok(false);
                }
                if task.dir.path().exists() {
                    daemon.amend(&task, Departure::Unseen, |journal| {
                        journal.record_mut().conversation_closed = true;
                        Ok(())
                    })?;
                }
                daemon.registry.close_conversation(&task);
                Ok(true)
            };
            if self.blocking(close).await? {
                return Ok(());
            }
        }
    }
}
