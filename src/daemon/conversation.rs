//! Conversations: a caller's own name for a task, so that a bot needs no table of its own.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Accepted, Caller, ChangeLock, Daemon, Entry, Key,
    entry::EntryState,
    plan::{resolve_added, resolve_dir, take_private},
    send::Extras,
    to_the_end, webhook,
};
use crate::{
    api::{Code, FollowUp, Refusal, Say, Start},
    life::recovery::Order,
    task::{CheckOption, SettingsChange, Spec, Timeouts, text},
};

const KEY_BYTES: usize = 512;

impl Daemon {
    pub fn own_conversation(&self, caller: &Caller, name: &str) -> Option<Arc<Entry>> {
        self.registry.conversation(name, caller.name())
    }

    /// The caller's own conversation; or, for one who sees every task, the newest of that name.
    pub fn conversation(&self, caller: &Caller, name: &str) -> Result<Arc<Entry>, Refusal> {
        let others =
            || self.registry.conversations(name).into_iter().filter(|entry| caller.sees(entry));
        let found = self.own_conversation(caller, name);
        found.or_else(|| others().max_by_key(|entry| entry.record().spec().created_at)).ok_or_else(
            || {
                let name = text::head(name, 100);
                Code::NotFound.because(format!(
                    "there is no conversation {name:?}; its first message starts it"
                ))
            },
        )
    }

    /// Sends to the conversation's task, or starts one.
    pub async fn say(
        self: &Arc<Self>,
        caller: Caller,
        name: String,
        say: Say,
        key: Option<Key>,
    ) -> Result<Accepted, Refusal> {
        check_key(&name)?;
        let daemon = self.clone();
        let accepted = to_the_end(async move {
            daemon.once(key.as_ref(), daemon.send_or_start(caller, name, say, key.clone())).await
        })
        .await?;
        accepted.entry.taken_up(accepted.message_id).await;
        Ok(accepted)
    }

    async fn send_or_start(
        self: &Arc<Self>,
        caller: Caller,
        name: String,
        say: Say,
        key: Option<Key>,
    ) -> Result<Accepted, Refusal> {
        let _only = self.conversation_locks.enter(&name).await;
        if let Some(entry) = self.own_conversation(&caller, &name) {
            match self.change_soon(&entry).await {
                Ok(change) => {
                    return change.run(move |it| it.carry_on(&caller, say, key.as_ref())).await;
                }
                // It was deleted while we waited for it.
                Err(refusal) if refusal.code == Code::NotFound => {}
                Err(refusal) => return Err(refusal),
            }
        }
        self.create(caller, say.into(), Some(name), key).await
    }

    /// Makes the key lead to `entry`. The task that it led to goes on without it.
    pub async fn point_conversation(
        self: &Arc<Self>,
        caller: Caller,
        name: String,
        entry: &Arc<Entry>,
    ) -> Result<(), Refusal> {
        check_key(&name)?;
        check_owned(&caller, &entry.record().spec().owner)?;
        let (daemon, task) = (self.clone(), entry.clone());
        let point = async move {
            let _only = daemon.conversation_locks.enter(&name).await;
            let former = daemon.own_conversation(&caller, &name);
            if former.as_ref().is_some_and(|former| former.id == task.id) {
                return Ok(0);
            }
            let set_key = async |entry: &Arc<Entry>, key: &str| {
                let (caller, key) = (caller.clone(), key.to_owned());
                daemon.change_soon(entry).await?.run(move |it| it.set_key(&caller, key)).await
            };
            // In this order, no crash leaves two tasks with one key.
            if let Some(former) = &former {
                set_key(former, "").await?;
            }
            let pointed = set_key(&task, &name).await;
            if let (Err(_), Some(former)) = (&pointed, &former) {
                set_key(former, &name).await?;
            }
            pointed
        };
        entry.taken_up(to_the_end(point).await?).await;
        Ok(())
    }

    /// Takes the key from its task here, as it leads to one on another node. `why` is a warning.
    pub async fn yield_conversation(
        self: &Arc<Self>,
        caller: Caller,
        name: &str,
        why: Option<String>,
    ) -> Result<(), Refusal> {
        let _only = self.conversation_locks.enter(name).await;
        let Some(entry) = self.own_conversation(&caller, name) else { return Ok(()) };
        let leave = move |change: &ChangeLock| {
            why.into_iter().for_each(|why| change.warn(why));
            change.set_key(&caller, String::new())
        };
        self.change_soon(&entry).await?.run(leave).await.map(drop)
    }

    /// Stops the conversation's task and forgets the name. The task is kept.
    pub async fn forget_conversation(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
    ) -> Result<(), Refusal> {
        let entry = self.conversation(caller, name)?;
        let close = |change: &ChangeLock| {
            // A message may have come after the stop.
            let finished = change.entry.peek(EntryState::is_finished);
            if finished && !change.entry.is_gone_from_disk() {
                change.write_without_keeper(Some(Order::CloseConversation))?;
            }
            if finished {
                change.daemon.registry.close_conversation(&change.entry);
            }
            Ok(finished)
        };
        loop {
            self.stop(caller, &entry, None).await?;
            let _only = self.conversation_locks.enter(name).await;
            match self.change_soon(&entry).await {
                Ok(change) => match change.run(close).await? {
                    true => return Ok(()),
                    false => continue,
                },
                Err(refusal) if refusal.code == Code::NotFound => return Ok(()),
                Err(refusal) => return Err(refusal),
            }
        }
    }
}

pub fn check_key(name: &str) -> Result<(), Refusal> {
    if name.len() > KEY_BYTES {
        return Err(Refusal::invalid(
            "key",
            format!("is over {KEY_BYTES} bytes; use a shorter one"),
        ));
    }
    Ok(())
}

pub fn check_owned(caller: &Caller, owner: &str) -> Result<(), Refusal> {
    caller.may_write()?;
    if owner != caller.name() {
        return Err(Code::WrongState.because(format!(
            "the task is the token {owner:?}'s, and a key leads only to its own token's tasks; change \
             the task's `owner` first"
        )));
    }
    Ok(())
}

impl ChangeLock {
    /// An empty `key` closes the task's conversation.
    fn set_key(&self, caller: &Caller, key: String) -> Result<u64, Refusal> {
        check_owned(caller, &self.coming_spec()?.owner)?;
        self.post_settings(caller, SettingsChange { conversation: Some(key), ..Default::default() })
    }

    fn carry_on(&self, caller: &Caller, say: Say, key: Option<&Key>) -> Result<Accepted, Refusal> {
        let (when, mut start) = (say.when, Start::from(say));
        let (message, attachments) = (std::mem::take(&mut start.prompt), start.attachments.take());
        let (metadata, webhook) = (start.metadata.take(), start.webhook.take());
        let (record, private) = (self.entry.record(), take_private(&mut start));
        let mut differing = differing_options(&start, record.spec())?;
        let (given, stored) = (json!(private), json!(self.entry.dir.options(record.spec())?));
        let names = private.given().into_iter().map(|option| option.to_string());
        differing.extend(names.filter(|name| given[name] != stored[name]));
        if let Some(field) = differing
            .iter()
            .find(|it| ["agent", "cwd", "mode", "project", "sandbox"].contains(&it.as_str()))
        {
            return Err(Code::ConversationChanged.because(format!(
                "`{field}` differs from this conversation's; leave it out, change the task with PATCH \
                 (`subagentd set`), DELETE the conversation to start afresh, or use another key"
            )));
        }
        if start.allow.is_some_and(|allow| !allow.is_empty()) {
            caller.may_approve()?;
        }
        self.daemon.check_metadata(metadata.as_ref())?;
        webhook.iter().try_for_each(|webhook| webhook::check(caller, webhook))?;
        let warning = (!differing.is_empty()).then(|| {
            format!(
                "a later message's `{}` was ignored, as only a conversation's first message sets \
                 it; DELETE the conversation to start afresh",
                differing.join("`, `")
            )
        });
        let follow_up = FollowUp { message, when, attachments };
        self.accept(caller, follow_up, Extras { metadata, webhook, warning }, key)
    }
}

/// The options that are given, and are not what the task has. One that the spec holds under its
/// own name needs no mention here.
fn differing_options(start: &Start, spec: &Spec) -> Result<Vec<String>, Refusal> {
    let (Timeouts { turn, stall, request, keep_alive }, same_name) = (spec.timeouts, json!(spec));
    let cwd = start.cwd.as_deref().map(|cwd| resolve_dir("cwd", cwd)).transpose()?;
    let add_dirs = resolve_added(start)?;
    let agrees = |name: &str, given: &Value| match name {
        // A conversation stays on its node.
        "prompt" | "node" => true,
        // It may have fallen back from the one that it began with.
        "agent" => {
            *given == spec.agent || spec.fallback.first().is_some_and(|it| *given == it.agent)
        }
        "fallback" => {
            let has = |name: &String| {
                *name == spec.agent || spec.fallback.iter().any(|it| it.agent == *name)
            };
            start.fallback.iter().flatten().all(has)
        }
        "budget" => start.budget.is_none_or(|budget| budget.over(spec.budget) == spec.budget),
        "on_limit" => start.on_limit == Some(spec.on_limit),
        "after" => {
            let has = |id: &String| spec.after.iter().any(|it| it.to_string().starts_with(id));
            start.after.iter().flatten().all(has)
        }
        "add_dirs" => add_dirs == spec.add_dirs,
        "allow_tools" => *given == json!(spec.allow_tools),
        "sandbox" => *given == spec.is_sandboxed() || *given == spec.sandbox,
        "hosts" => *given == json!(spec.hosts),
        "artifacts" => *given == spec.artifacts,
        "copy" => *given == json!(spec.copy),
        "setup" => given.as_str() == Some(spec.setup.as_deref().unwrap_or_default()),
        "check" => {
            start.check.clone().and_then(CheckOption::into_check).as_ref() == spec.check.as_deref()
        }
        // The branch has moved on since, so there is nothing to compare.
        "base" => spec.worktree.is_some(),
        "commands" => *given == spec.commands,
        "cwd" => cwd.as_ref().is_none_or(|cwd| *cwd == spec.cwd || *cwd == spec.asked_cwd()),
        "worktree" => *given == spec.worktree.is_some(),
        "parent" => {
            spec.parent.zip(given.as_str()).is_some_and(|(id, it)| id.to_string().starts_with(it))
        }
        "timeout" => *given == json!(turn),
        "stall_timeout" => *given == json!(stall),
        "request_timeout" => *given == json!(request),
        "keep_alive" => *given == json!(keep_alive),
        _ => *given == same_name[name],
    };
    let given = json!(start);
    let given = given.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    Ok(given.filter(|(name, value)| !agrees(name, value)).map(|(name, _)| name.clone()).collect())
}
