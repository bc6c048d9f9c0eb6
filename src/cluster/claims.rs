//! Which node has an idempotency key or a conversation.
//!
//! A node claims one before it does any work under it, and gives the claim up only when it finds no
//! such work on its disk. No other node takes it meanwhile, unless someone has that node forgotten.
//! So a claim may be left over, but work is never without one. Each
//! step is under a lock on that node, and conditional on the revision, so no late write can undo it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    Cluster, Trouble,
    board::{Board, Found, Listing, Place},
    view::View,
};
use crate::{
    api::{Code, Grant, Refusal},
    daemon::Caller,
    task::{TaskId, text},
};

/// A claim is handed to an offer just before that is listed. Its node gets this long to list it.
const TIME_TO_LIST: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Node(String),
    /// The node that takes this offer.
    Offer(TaskId),
}

#[derive(Debug, Clone)]
pub enum Claim {
    /// By its digest.
    Key(String),
    Conversation {
        key: String,
        owner: String,
    },
}

/// A claim that names this node.
pub struct Held {
    place: Place,
    revision: u64,
}

impl Claim {
    pub fn conversation(caller: &Caller, key: &str) -> Self {
        Self::Conversation { key: key.to_owned(), owner: caller.name().to_owned() }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Key(digest) => format!("key.{digest}"),
            Self::Conversation { key, owner } => {
                format!("conversation.{}", text::digest(&[owner, key]))
            }
        }
    }
}

impl Held {
    pub async fn hand_to_offer(&self, board: &Board, id: TaskId) -> Result<(), Trouble> {
        let handed = board.swap(&self.place, &Holder::Offer(id), self.revision).await?;
        handed.map(drop).ok_or_else(|| Trouble("a claim has changed meanwhile".to_owned()))
    }
}

fn owner_named(name: &str) -> Caller {
    Caller::new(Grant { name: name.to_owned(), ..Grant::default() })
}

impl Cluster {
    /// Whether this node has work under it.
    pub(super) async fn uses(&self, claim: &Claim) -> Result<bool, Refusal> {
        match claim.clone() {
            Claim::Key(digest) => self.daemon.read(move |it| Ok(it.knows_key(&digest)?)).await,
            Claim::Conversation { key, owner } => {
                Ok(self.daemon.own_conversation(&owner_named(&owner), &key).is_some())
            }
        }
    }

    /// An [`Holder::Offer`] that is returned is in the view.
    pub(super) async fn holder_of(&self, claim: &Claim) -> Result<Option<Holder>, Refusal> {
        if self.uses(claim).await? {
            return Ok(Some(Holder::Node(self.name.clone())));
        }
        let board = self.board_with_all_claims().await?;
        let id = match board.read(&Place::Claim(claim.name())).await?.value {
            Some(Holder::Offer(id)) => id,
            Some(Holder::Node(node)) if self.is_forgotten(&board, &node).await? => return Ok(None),
            other => return Ok(other),
        };
        let (place, deadline) = (Place::Task(id), tokio::time::Instant::now() + TIME_TO_LIST);
        loop {
            match board.read::<Listing>(&place).await? {
                Found { value: Some(Listing { task, offer: None }), .. } => {
                    return Ok(task.node.map(Holder::Node));
                }
                Found { value: Some(_), revision } => {
                    self.catch_up(revision).await?;
                    return Ok(Some(Holder::Offer(id)));
                }
                Found { revision: 0, .. } if tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(TIME_TO_LIST / 40).await;
                }
                // Its node has died or stalled. From now on it cannot list the offer.
                Found { revision: 0, .. } => _ = board.strike(&place, 0).await?,
                Found { .. } => return Ok(None),
            }
        }
    }

    async fn is_forgotten(&self, board: &Board, node: &str) -> Result<bool, Trouble> {
        if self.view.borrow().members.contains_key(node) {
            return Ok(false);
        }
        let found = board.read::<IgnoredAny>(&Place::Node(node.to_owned())).await?;
        Ok(found.value.is_none() && found.revision > 0)
    }

    async fn board_with_all_claims(&self) -> Result<Board, Trouble> {
        let board = self.board().await?;
        let early = || {
            Trouble("the nodes are still writing their keys and conversations to NATS".to_owned())
        };
        self.until(View::has_all_claims).await.then_some(board).ok_or_else(early)
    }

    /// `None` if it is another's. The caller holds the claim's lock.
    pub(super) async fn claim(&self, claim: &Claim) -> Result<Option<Held>, Trouble> {
        self.claim_on(&self.board_with_all_claims().await?, claim).await
    }

    pub(super) async fn claim_on(
        &self,
        board: &Board,
        claim: &Claim,
    ) -> Result<Option<Held>, Trouble> {
        let (place, own) = (Place::Claim(claim.name()), Holder::Node(self.name.clone()));
        for _ in 0..4 {
            let found = board.read(&place).await?;
            let is_free = match found.value {
                Some(Holder::Offer(id)) if !self.daemon.has_task(id) => {
                    let listed = board.read::<Listing>(&Place::Task(id)).await?;
                    let is_ours = |it: &Listing| {
                        it.offer.is_none() && it.task.node.as_ref() == Some(&self.name)
                    };
                    listed.revision > 0 && listed.value.as_ref().is_none_or(is_ours)
                }
                Some(Holder::Node(node)) => {
                    node == self.name || self.is_forgotten(board, &node).await?
                }
                Some(Holder::Offer(_)) | None => true,
            };
            if !is_free {
                return Ok(None);
            }
            // Also over our own, so that a release that is still on its way misses.
            if let Some(revision) = board.swap(&place, &own, found.revision).await? {
                return Ok(Some(Held { place, revision }));
            }
        }
        Err(Trouble("NATS refuses a claim that it shows as free".to_owned()))
    }

    /// Gives it up if this node has it and no work under it. The caller holds the claim's lock.
    pub(super) async fn release(&self, claim: &Claim) -> Result<(), Trouble> {
        if self.uses(claim).await? {
            return Ok(());
        }
        // It may still name the offer that this node took.
        let board = self.board().await?;
        if let Some(Held { place, revision }) = self.claim_on(&board, claim).await? {
            board.strike(&place, revision).await?;
        }
        Ok(())
    }

    async fn used_claims(&self) -> Result<HashMap<String, Claim>, Trouble> {
        let keys = self.daemon.blocking(|daemon| Ok(daemon.idempotency_keys()?)).await?;
        let conversations = self.daemon.conversation_keys().into_iter();
        let conversations = conversations.map(|(key, owner)| Claim::Conversation { key, owner });
        let all = keys.into_iter().map(Claim::Key).chain(conversations);
        Ok(all.map(|claim| (claim.name(), claim)).collect())
    }

    /// Claims what this node has used without: before it joined, while NATS was down, or before
    /// NATS lost its data.
    pub(super) async fn restore_claims(self: &Arc<Self>, board: &Board) -> Result<(), Trouble> {
        let mut missing = self.used_claims().await?;
        missing.retain(|name, _| !self.view.borrow().own_claims.contains(name));
        let restore = |(name, claim): (String, Claim)| async move {
            let _only = self.locks.enter(&name).await;
            if self.uses(&claim).await?
                && self.claim_on(board, &claim).await?.is_none()
                && let Claim::Conversation { key, owner } = claim
            {
                let why = format!("its conversation {key:?} leads to a task on another node now");
                self.daemon.yield_conversation(owner_named(&owner), &key, Some(why)).await?;
            }
            Ok(())
        };
        stream::iter(missing).map(Ok).try_for_each_concurrent(AT_ONCE, restore).await
    }

    /// Gives up those of tasks that have been deleted, and of conversations that have ended.
    pub(super) async fn sweep_claims(&self, board: &Board) -> Result<(), Trouble> {
        let mut unused = self.view.borrow().own_claims.clone();
        let used = self.used_claims().await?;
        unused.retain(|name| !used.contains_key(name));
        for name in unused {
            let (_only, place) = (self.locks.enter(&name).await, Place::Claim(name.clone()));
            let Found { value, revision } = board.read::<Holder>(&place).await?;
            // Work may have begun under it since that look.
            if value == Some(Holder::Node(self.name.clone())) && !self.uses_name(&name).await? {
                board.strike(&place, revision).await?;
            }
        }
        Ok(())
    }

    async fn uses_name(&self, name: &str) -> Result<bool, Refusal> {
        match name.strip_prefix("key.") {
            Some(digest) => self.uses(&Claim::Key(digest.to_owned())).await,
            None => {
                let mut all = self.daemon.conversation_keys().into_iter();
                Ok(all.any(|(key, owner)| Claim::Conversation { key, owner }.name() == name))
            }
        }
    }

    /// Returns whether the conversation could be had.
    pub(super) async fn point_here(
        self: &Arc<Self>,
        caller: Caller,
        key: String,
        id: TaskId,
    ) -> Result<bool, Refusal> {
        let claim = Claim::conversation(&caller, &key);
        let _only = self.locks.enter(&claim.name()).await;
        let entry = self.daemon.find(&caller, &id.to_string())?;
        if !self.uses(&claim).await? && self.claim(&claim).await?.is_none() {
            return Ok(false);
        }
        let pointed = self.daemon.point_conversation(caller, key, &entry).await;
        let _ = self.release(&claim).await;
        pointed.map(|()| true)
    }

    pub(super) async fn yield_conversation(
        &self,
        caller: Caller,
        key: String,
    ) -> Result<(), Refusal> {
        self.daemon.yield_conversation(caller.clone(), &key, None).await?;
        self.release_conversation(&caller, &key).await
    }

    pub(super) async fn release_conversation(
        &self,
        caller: &Caller,
        key: &str,
    ) -> Result<(), Refusal> {
        let claim = Claim::conversation(caller, key);
        let _only = self.locks.enter(&claim.name()).await;
        Ok(self.release(&claim).await?)
    }
}

/// For a call that has lost each of its tries to other nodes' calls.
pub fn contended() -> Refusal {
    Code::Unavailable
        .because("other nodes are working under the same key or conversation; try again")
}
