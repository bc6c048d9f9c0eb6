//! Calls that may make a task: a start, a conversation's message and a race. The node that is called
//! finds the one to ask; that one claims the key and the conversation, and then does the work.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Cluster,
    asks::Ask,
    claims::{Claim, Held, Holder, contended},
    placement::{Candidates, Wishes, draining},
};
use crate::{
    api::{Code, Refusal, Say, Sent, Start},
    daemon::{Accepted, Caller, Fingerprint, Key, lock},
    http::body::convert,
    task::Delivery,
};

/// Each further try follows a change of a claim.
const TRIES: usize = 6;
/// A refusal that so many nodes share is the start's own fault.
const MOST_ASKED: usize = 8;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Work {
    pub kind: Kind,
    pub body: Value,
    pub key: Option<Fingerprint>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Task,
    /// In the conversation of this key.
    Message(String),
    Race,
}

/// Why this node is asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A claim names it. If that is left over, it starts nothing.
    Holder,
    Runner,
    /// With no free slot, it puts the start in the work queue.
    RunnerIfFree,
}

/// The body of the API's reply, or `None` if a claim is not as the asker thought.
pub type Begun = Option<Value>;

impl Work {
    pub fn conversation(&self) -> Option<&String> {
        if let Kind::Message(key) = &self.kind { Some(key) } else { None }
    }

    /// Every node takes them in this order.
    pub fn claims(&self, caller: &Caller) -> Vec<Claim> {
        let key = self.key.as_ref().map(|it| Claim::Key(it.key.clone()));
        key.into_iter()
            .chain(self.conversation().map(|key| Claim::conversation(caller, key)))
            .collect()
    }

    pub fn key_of(&self, caller: &Caller) -> Option<Key> {
        self.key.clone().map(|it| it.used_by(caller))
    }

    /// For one that is no race.
    pub fn start(&self) -> Result<Start, Refusal> {
        match self.kind {
            Kind::Message(_) => convert::<Say>(self.body.clone()).map(Start::from),
            Kind::Task | Kind::Race => convert(self.body.clone()),
        }
    }
}

impl Cluster {
    /// Returns the body of the reply.
    pub(super) async fn begin(
        self: &Arc<Self>,
        caller: &Caller,
        work: Work,
    ) -> Result<Value, Refusal> {
        caller.may_write()?;
        let wishes = Wishes::of(&work.body);
        for _ in 0..TRIES {
            let node = match self.first_holder(caller, &work, &wishes).await? {
                Some((Holder::Node(node), _)) => Some(node),
                Some((Holder::Offer(id), Claim::Key(_))) => {
                    match self.view.borrow().offers.get(&id) {
                        Some(it) if it.offer.iter().all(|offer| offer.key != work.key) => {
                            return Err(Key::reused());
                        }
                        Some(it) => return Ok(started(it.task.clone().into())),
                        None => continue,
                    }
                }
                Some((Holder::Offer(id), _)) => Some(self.have_taken(caller, id, None).await?),
                None => None,
            };
            let begun = match node {
                Some(node) => {
                    self.ask(&node, caller, &Ask::Begin(work.clone(), Role::Holder)).await?
                }
                None => self.place(caller, &work, self.candidates(caller, &wishes).await?).await?,
            };
            if let Some(reply) = begun {
                return Ok(reply);
            }
        }
        Err(contended())
    }

    async fn first_holder(
        &self,
        caller: &Caller,
        work: &Work,
        wishes: &Wishes,
    ) -> Result<Option<(Holder, Claim)>, Refusal> {
        for claim in work.claims(caller) {
            match self.holder_of(&claim).await {
                Ok(Some(holder)) => return Ok(Some((holder, claim))),
                Ok(None) => {}
                Err(_) if self.is_bound_here(caller, work, wishes) => {}
                Err(refusal) if work.conversation().is_some() => return Err(refusal),
                Err(Refusal { code, detail, .. }) => {
                    let remedy = "or pass this `node`, or no `Idempotency-Key`";
                    return Err(code.because(format!("{detail}, {remedy}")));
                }
            }
        }
        Ok(None)
    }

    /// Whether any repeat of this call would come here too, so that it can do without claims.
    fn is_bound_here(&self, caller: &Caller, work: &Work, wishes: &Wishes) -> bool {
        match work.conversation() {
            Some(key) => self.daemon.own_conversation(caller, key).is_some(),
            None => wishes.node.as_ref() == Some(&self.name),
        }
    }

    /// Asks one node after another, as long as it is certain that none has started anything.
    async fn place(
        self: &Arc<Self>,
        caller: &Caller,
        work: &Work,
        candidates: Candidates,
    ) -> Result<Begun, Refusal> {
        use Code::{
            AgentMissing, DiskFull, Forbidden, InvalidValue, QueueFull, UnknownAgent, UnknownField,
            Unsupported,
        };
        let role = if candidates.may_offer { Role::RunnerIfFree } else { Role::Runner };
        let (ask, mut first) = (Ask::Begin(work.clone(), role), None);
        for node in candidates.nodes.iter().take(MOST_ASKED) {
            let refusal = match self.try_ask(node, caller, &ask).await {
                Ok(Err(Refusal {
                    code:
                        code @ (AgentMissing | DiskFull | Forbidden | InvalidValue | QueueFull
                        | UnknownAgent | UnknownField | Unsupported),
                    detail,
                    ..
                })) => code.because(if *node == self.name {
                    detail
                } else {
                    format!("on the node {node}, {detail}")
                }),
                Ok(answer) => return answer,
                Err(unanswered) if unanswered.never_arrived => unanswered.refusal,
                Err(unanswered) => return Err(unanswered.refusal),
            };
            first.get_or_insert(refusal);
        }
        Err(first.unwrap_or_else(contended))
    }

    pub(super) async fn begin_here(
        self: &Arc<Self>,
        caller: Caller,
        work: Work,
        role: Role,
    ) -> Result<Begun, Refusal> {
        let (claims, wishes) = (work.claims(&caller), Wishes::of(&work.body));
        let (mut locks, mut unused) = (Vec::new(), Vec::new());
        for claim in &claims {
            locks.push(self.locks.enter(&claim.name()).await);
            match (self.uses(claim).await?, claim) {
                // The daemon gives what it gave before.
                (true, Claim::Key(_)) => return self.run(caller, work).await.map(Some),
                (true, Claim::Conversation { .. }) => {}
                (false, _) => unused.push(claim),
            }
        }
        let is_new = unused.len() == claims.len();
        let begun = async {
            if is_new && role == Role::Holder {
                return Ok(None);
            } else if is_new && wishes.parent.is_none() && lock(&self.memory).draining {
                return Err(draining(&self.name));
            }
            let mut held = Vec::new();
            for claim in &unused {
                match self.claim(claim).await {
                    Ok(Some(claim)) => held.push(claim),
                    Ok(None) => return Ok(None),
                    Err(_) if self.is_bound_here(&caller, &work, &wishes) => {}
                    Err(trouble) => return Err(trouble.into()),
                }
            }
            match is_new && role == Role::RunnerIfFree {
                true => self.run_or_offer(caller.clone(), work, &held).await.map(Some),
                false => self.run(caller.clone(), work).await.map(Some),
            }
        };
        let begun = begun.await;
        if !matches!(begun, Ok(Some(_))) && self.view.borrow().board.is_some() {
            for claim in unused {
                // One that is left over costs the next call one more step.
                let _ = self.release(claim).await;
            }
        }
        begun
    }

    async fn run_or_offer(
        self: &Arc<Self>,
        caller: Caller,
        work: Work,
        held: &[Held],
    ) -> Result<Value, Refusal> {
        let (needs, filling) = (Wishes::of(&work.body).needs(&caller), self.filling.lock().await);
        let has_slot = self.daemon.has_slot(needs.agents.first().map(String::as_str));
        if has_slot && self.next_offer(&[]).is_none() {
            return self.run(caller, work).await;
        }
        drop(filling);
        match self.offer(&caller, &work, (needs, held)).await? {
            Some(task) => Ok(started(task.into())),
            None => self.run(caller, work).await,
        }
    }

    async fn run(self: &Arc<Self>, caller: Caller, work: Work) -> Result<Value, Refusal> {
        let (daemon, key) = (&self.daemon, work.key_of(&caller));
        let Accepted { entry, message_id, delivery } = match work.kind {
            Kind::Task => daemon.start(caller, convert(work.body)?, key).await?,
            Kind::Message(name) => daemon.say(caller, name, convert(work.body)?, key).await?,
            Kind::Race => {
                let race = daemon.start_race(caller.clone(), convert(work.body)?, key).await?;
                return Ok(json!(daemon.view_race(&caller, &race).await));
            }
        };
        Ok(json!(Sent { task: daemon.view_or_summary(&entry, None).await, message_id, delivery }))
    }
}

fn started(task: crate::api::Task) -> Value {
    json!(Sent { task, message_id: 1, delivery: Delivery::Started })
}
