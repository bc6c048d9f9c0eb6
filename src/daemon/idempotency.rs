//! `Idempotency-Key`.
//!
//! The key is stored inside its message, so one write commits both. `<home>/keys/` only says
//! where to look; it is written first, and an entry that leads to no such message means nothing.

use std::{io, sync::Arc};

use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::{Accepted, Caller, Daemon};
use crate::{
    api::{Code, Refusal},
    store,
    task::{Command, Delivery, Idempotency, MessageId, TaskId, text},
};

#[derive(Debug, Clone)]
pub struct Key {
    pub fingerprint: Fingerprint,
    caller: Caller,
}

/// The digests of a key, and of the request that it came with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub key: String,
    request: String,
}

impl Fingerprint {
    pub fn used_by(self, caller: &Caller) -> Key {
        Key { fingerprint: self, caller: caller.clone() }
    }
}

impl Key {
    /// `body` must be the same text for bodies that mean the same.
    pub fn new(caller: &Caller, key: &str, route: &str, body: &str) -> Self {
        // A confined task must not be able to take its owner's keys.
        let space = caller
            .confinement()
            .map_or_else(|| caller.name().to_owned(), |task| format!("/{}", task.id()));
        let (key, request) = (text::digest(&[&space, key]), text::digest(&[route, body]));
        Fingerprint { key, request }.used_by(caller)
    }

    /// What is stored with the work that was done under it.
    pub(super) fn mark(&self, delivery: Delivery) -> Idempotency {
        let Fingerprint { key, request } = self.fingerprint.clone();
        Idempotency { key, request, delivery }
    }

    pub fn reused() -> Refusal {
        Code::KeyReused
            .because("this `Idempotency-Key` was used for another request; give each its own")
    }
}

impl Daemon {
    /// Does `work`, unless it has been done under this key; duplicates wait for the first.
    pub(super) async fn once(
        self: &Arc<Self>,
        key: Option<&Key>,
        work: impl Future<Output = Result<Accepted, Refusal>>,
    ) -> Result<Accepted, Refusal> {
        let Some(key) = key else { return work.await };
        let (_only, wanted) = (self.only_under(key).await, key.fingerprint.key.clone());
        match self.read(move |daemon| Ok(daemon.done_under(&wanted)?)).await? {
            None => work.await,
            Some((accepted, _)) if !key.caller.sees(&accepted.entry) => Err(Code::KeyReused
                .because("this `Idempotency-Key` was used for a task that has a new owner")),
            Some((accepted, request)) if request == key.fingerprint.request => Ok(accepted),
            Some(_) => Err(Key::reused()),
        }
    }

    /// Makes duplicates wait until the result is dropped.
    pub(super) async fn only_under(&self, key: &Key) -> impl Send + use<> {
        self.key_locks.enter(&key.fingerprint.key).await
    }

    pub(super) fn done_under(&self, digest: &str) -> io::Result<Option<(Accepted, String)>> {
        let place = match fs::read_to_string(self.home.keys().join(digest)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            place => place?,
        };
        let found = place.split_once('/').and_then(|(task, message)| {
            Some((self.registry.get(TaskId::parse(task)?)?, message.parse().ok()?))
        });
        let Some((entry, message_id)) = found else { return Ok(None) };
        let Some(Command::Message(message)) = entry.dir.command(message_id)? else {
            return Ok(None);
        };
        let stored = message.idempotency.filter(|stored| stored.key == digest);
        Ok(stored.map(|Idempotency { request, delivery, .. }| {
            (Accepted { entry, message_id, delivery }, request)
        }))
    }

    /// Notes where a message is about to be stored, and returns what to put in it.
    pub(super) fn index_key(
        &self,
        key: Option<&Key>,
        (task, message): (TaskId, MessageId),
        delivery: Delivery,
    ) -> io::Result<Option<Idempotency>> {
        let Some(key) = key else { return Ok(None) };
        store::replace(
            &self.home.keys().join(&key.fingerprint.key),
            format!("{task}/{message}").as_bytes(),
        )?;
        Ok(Some(key.mark(delivery)))
    }

    /// Removes the entries of a task that is being deleted.
    pub(super) fn forget_keys(&self, dir: &store::TaskDir) {
        for command in (1..).map_while(|number| dir.command(number).ok().flatten()) {
            if let Command::Message(message) = command
                && let Some(stored) =
                    message.idempotency.filter(|it| it.key.bytes().all(|b| b.is_ascii_hexdigit()))
            {
                let _ = fs::remove_file(self.home.keys().join(stored.key));
            }
        }
    }
}
