//! Start: checks everything first, then puts a whole task directory in place with one rename.

use std::{io, sync::Arc};

use fs_err as fs;
use tokio::runtime::Handle;

use super::{
    Accepted, Caller, ChangeLock, Daemon, Entry, Key, attachments::Files, lock, plan, queue::Claim,
    to_the_end, webhook,
};
use crate::{
    api::{Code, Refusal, Start, Webhook},
    life::recovery,
    store::{self, Journal, TaskDir},
    task::{Delivery, Failure, Message, PrivateOptions, Record, Spec, TaskId, Time},
};

/// What a new task's directory holds besides its record.
pub(super) struct Contents {
    first: Message,
    files: Files,
    private: PrivateOptions,
    webhook: Option<Webhook>,
    key: Option<Key>,
    pub was_offered: bool,
    /// It is not to run.
    failure: Option<Failure>,
}

impl Contents {
    pub fn failing(prompt: String, key: Option<Key>, failure: Failure) -> Self {
        let (first, (files, private, webhook, was_offered)) =
            (Message { text: prompt, ..Message::default() }, Default::default());
        Self { first, files, private, webhook, key, was_offered, failure: Some(failure) }
    }
}

/// What a task is known by.
#[derive(Debug, Clone)]
pub struct Identity {
    pub task_id: TaskId,
    pub created_at: Time,
    pub conversation: Option<String>,
}

impl Identity {
    pub fn new(conversation: Option<String>) -> Self {
        Self { task_id: TaskId::random(), created_at: Time::now(), conversation }
    }
}

impl Daemon {
    pub async fn start(
        self: &Arc<Self>,
        caller: Caller,
        start: Start,
        key: Option<Key>,
    ) -> Result<Accepted, Refusal> {
        let daemon = self.clone();
        to_the_end(async move {
            daemon.once(key.as_ref(), daemon.create(caller, start, None, key.clone())).await
        })
        .await
    }

    pub(super) async fn create(
        self: &Arc<Self>,
        caller: Caller,
        start: Start,
        conversation: Option<String>,
        key: Option<Key>,
    ) -> Result<Accepted, Refusal> {
        let create = move |daemon: &Arc<Self>| {
            let (record, contents) =
                daemon.prepare(&caller, start, Identity::new(conversation), key)?;
            daemon.admit(record, contents)
        };
        self.blocking(create).await
    }

    /// Checks everything, and writes nothing of the new task. Blocks.
    pub(super) fn prepare(
        self: &Arc<Self>,
        caller: &Caller,
        mut start: Start,
        identity: Identity,
        key: Option<Key>,
    ) -> Result<(Record, Contents), Refusal> {
        caller.may_write()?;
        self.check_node(start.node.as_deref())?;
        let files = Files::decode(start.attachments.take(), &self.config.limits)?;
        let field = if identity.conversation.is_some() { "message" } else { "prompt" };
        self.check_text(field, &start.prompt, &files)?;
        let defaults = self.apply_project(caller, &mut start)?;
        start.webhook.iter().try_for_each(|webhook| webhook::check(caller, webhook))?;
        self.check_home()?;
        let private = plan::take_private(&mut start);
        let record = self.plan(caller, (&start, &private), defaults, identity)?;
        self.check_adoption(caller, &record)?;
        self.check_funds(&record)?;
        let first =
            Message { text: start.prompt, by: caller.name().to_owned(), ..Message::default() };
        let (webhook, (was_offered, failure)) = (start.webhook, Default::default());
        Ok((record, Contents { first, files, private, webhook, key, was_offered, failure }))
    }

    /// Blocks.
    pub(super) fn admit(
        self: &Arc<Self>,
        record: Record,
        contents: Contents,
    ) -> Result<Accepted, Refusal> {
        let _place = self.reserve_place(&record)?;
        let host = self.hold_host(record.spec())?;
        if host.is_none()
            && self.home.host_of(record.spec()).is_some()
            && !record.spec().asked_cwd().is_dir()
        {
            return Err(Refusal::invalid(
                "cwd",
                "has just been deleted with its task; give another",
            ));
        }
        let _session = self.claim_session(&record)?;
        let draft = TaskDir::new(self.home.staging().join(record.id().to_string()));
        let (has_webhook, failure) = (contents.webhook.is_some(), contents.failure.clone());
        let written = self.write_task(&draft, record, contents);
        let record = written.inspect_err(|_| drop(fs::remove_dir_all(draft.path())))?;

        let entry = Entry::new(&self.home, record);
        let change = self.change_blocking(&entry);
        entry.set_queued_reason(self.first_reason(&entry.record()));
        self.registry.insert(&entry);
        lock(&self.queue).push(&entry.record());
        self.announce(&entry);
        if has_webhook {
            self.send_webhooks(&entry, 0);
        }
        if let (Some(change), Some(failure)) = (&change, failure) {
            // If this is not stored, the task fails when it is started instead.
            let _ = change.fail(failure);
        }
        drop(change);
        self.dispatch();
        Ok(Accepted { entry, message_id: 1, delivery: Delivery::Started })
    }

    fn write_task(
        &self,
        draft: &TaskDir,
        record: Record,
        contents: Contents,
    ) -> io::Result<Record> {
        let Contents { mut first, files, private, webhook, key, was_offered, .. } = contents;
        let (id, dir, spec) = (record.id(), self.home.task(record.id()), record.spec());
        store::create_private_dir(draft.path())?;
        if spec.worktree.is_none() && spec.cwd == dir.file(TaskDir::WORKSPACE) {
            fs::create_dir(draft.file(TaskDir::WORKSPACE))?;
        }
        if let Some(name) = spec.artifacts_dir().as_deref().and_then(std::path::Path::file_name) {
            fs::create_dir(draft.path().join(name))?;
        }
        if was_offered {
            store::write_new(&draft.file(TaskDir::OFFERED), b"")?;
        }
        first.attachments = files.store(draft, 1)?;
        first.idempotency = self.index_key(key.as_ref(), (id, 1), Delivery::Started)?;
        if !spec.private.is_empty() {
            store::replace(&draft.file(TaskDir::OPTIONS), &serde_json::to_vec(&private)?)?;
        }
        if let Some(webhook) = &webhook {
            webhook::store_target(draft, webhook)?;
            self.open_outbox(id, 0)?;
        }
        let (record, writes) = recovery::create(record, &first);
        Journal::create(draft, &record, writes, first)?;
        // Opened first, and undone by a rename, so that no want of descriptors can leave a task
        // that was refused.
        let tasks = fs::File::open(self.home.tasks())?;
        fs::rename(draft.path(), dir.path())?;
        if let Err(error) = tasks.sync_all()
            && fs::rename(dir.path(), draft.path()).is_ok()
        {
            return Err(error);
        }
        Ok(record)
    }

    /// Keeps the task in whose directory this one works from being deleted, until this one is
    /// queued and so forbids that.
    pub(super) fn hold_host(self: &Arc<Self>, spec: &Spec) -> Result<Option<ChangeLock>, Refusal> {
        let host = self.home.host_of(spec).and_then(|host| self.registry.get(host));
        match host.map(|host| Handle::current().block_on(self.change_soon(&host))).transpose() {
            Err(refusal) if refusal.code == Code::NotFound => Ok(None),
            held => held,
        }
    }

    /// Holds a place in the queue until the returned value is dropped.
    pub(super) fn reserve_place(&self, record: &Record) -> Result<impl Drop + use<'_>, Refusal> {
        struct Place<'a>(&'a Daemon, Claim);
        impl Drop for Place<'_> {
            fn drop(&mut self) {
                let reserved = &mut lock(&self.0.queue).reserved;
                reserved.iter().position(|it| *it == self.1).map(|at| reserved.swap_remove(at));
            }
        }
        let (mut queue, limit) = (lock(&self.queue), self.config.limits.queue_length);
        let claim = Claim::of(record);
        if !queue.has_room(&claim, &self.slots(&queue), limit) {
            let remedy = "try again later, or raise `limits.queue_length`";
            return Err(
                Code::QueueFull.because(format!("{limit} tasks are queued already; {remedy}"))
            );
        }
        queue.reserved.push(claim.clone());
        Ok(Place(self, claim))
    }
}
