//! Starts that several nodes could run, while none has a free slot.
//!
//! The start goes into a work queue, and is then listed as a task with no node. A node takes it by
//! writing its own name into that listing, on the condition that nobody else has. Then it makes the
//! task's directory, and only then acknowledges. A listing that names a node is never given to
//! another: if that node dies half way, it finishes the taking when it is back.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use async_nats::jetstream::{
    AckKind, Message,
    consumer::{PullConsumer, pull},
};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use super::{
    Cluster, PATIENCE, Trouble,
    asks::Ask,
    begin::Work,
    board::{Board, Found, Listing, Place, WORK, encode, failed, last_of},
    claims::Held,
    placement::Needs,
    relay::PIECE_BYTES,
};
use crate::{
    api::{Code, Grant, Refusal, TaskSummary},
    daemon::{Caller, Fingerprint, Identity, Planned, check_conversation_key, lock, to_the_end},
    task::{TaskId, Time, text},
};

/// For a node that has pulled a start and then died. Another may pull it again after that.
const TIME_TO_TAKE: Duration = Duration::from_secs(10);
/// A start that is still not listed after this long was never accepted.
const TIME_TO_LIST: Duration = Duration::from_secs(60);
/// How long a node passes over a kind of start that it has had to refuse.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// The part of a listing that tells of its place in the work queue.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offer {
    /// Starts with the same owner and needs share a consumer, as subjects may not overlap.
    group: String,
    needs: Needs,
    /// The node that has found it valid.
    checked_by: String,
    pub key: Option<Fingerprint>,
}

/// A message of the work queue. It has the token's limits as they were, and not the token.
#[derive(Debug, Serialize, Deserialize)]
struct Queued {
    work: Work,
    grant: Arc<Grant>,
    queued_at: Time,
}

enum Taking {
    /// The task is this node's.
    Done,
    /// It is being taken by that node, or has been.
    Lost(String),
    /// This node cannot run it, and another may.
    Refused,
    NotListed,
    Deleted,
}

impl Offer {
    fn subject(&self, id: TaskId) -> String {
        format!("{WORK}.{}.{id}", self.group)
    }
}

impl Cluster {
    /// Checks the start and queues it. `None` if it is too large for a message.
    pub(super) async fn offer(
        self: &Arc<Self>,
        caller: &Caller,
        work: &Work,
        (needs, held): (Needs, &[Held]),
    ) -> Result<Option<TaskSummary>, Refusal> {
        let queued = encode(&Queued {
            work: work.clone(),
            grant: caller.grant().clone(),
            queued_at: Time::now(),
        });
        let Some(board) = self.view.borrow().board.clone().filter(|_| queued.len() <= PIECE_BYTES)
        else {
            return Ok(None);
        };
        work.conversation().map(|key| check_conversation_key(key)).transpose()?;
        self.check_room(caller)?;
        let start = (work.start()?, Identity::new(work.conversation().cloned()));
        let task = TaskSummary {
            queued_reason: Some("it waits for a free slot on any node that can run it".to_owned()),
            node: None,
            worktree: None,
            cwd: Default::default(),
            dir: Default::default(),
            ..self.daemon.preview(&self.daemon.plan_start(caller.clone(), start, None).await?)
        };
        let group =
            text::digest(&[caller.name(), &serde_json::json!(needs).to_string()])[..32].to_owned();
        let offer = Offer { group, needs, checked_by: self.name.clone(), key: work.key.clone() };
        let (id, subject) = (task.task_id, offer.subject(task.task_id));
        for claim in held {
            claim.hand_to_offer(&board, id).await?;
        }
        board.jetstream.publish(subject, queued).await.map_err(failed)?.await.map_err(failed)?;
        let listing = Listing { task, offer: Some(offer) };
        let in_doubt = |trouble| {
            let remedy = "repeat it with the same `Idempotency-Key`";
            Code::Unavailable
                .because(format!("{trouble}, and the start may have taken effect; {remedy}"))
        };
        let late = || Trouble("it has taken too long to queue the start".to_owned());
        let revision =
            board.swap(&Place::Task(id), &listing, 0).await.map_err(in_doubt)?.ok_or_else(late)?;
        let _ = self.catch_up(revision).await;
        Ok(Some(listing.task))
    }

    /// As for a node's own queue, one that others have filled still has a tenth for each owner.
    fn check_room(&self, caller: &Caller) -> Result<(), Refusal> {
        let (view, limit) = (self.view.borrow(), self.daemon.config.limits.queue_length);
        let own = view.offers.values().filter(|it| it.task.owner == caller.name());
        if view.offers.len() >= limit && own.count() >= limit.div_ceil(10) {
            let remedy = "try again later, or raise `limits.queue_length`";
            return Err(
                Code::QueueFull.because(format!("{limit} tasks wait for a node already; {remedy}"))
            );
        }
        Ok(())
    }

    /// The offer that this node would take next: the oldest of the owner with the fewest tasks here.
    pub(super) fn next_offer(&self, passed_over: &[&String]) -> Option<(TaskId, Offer)> {
        let view = self.view.borrow();
        let equipment = &view.members.get(&self.name).filter(|_| !view.doubts_offers())?.equipment;
        let mut oldest = HashMap::<&String, (&TaskSummary, &Offer)>::new();
        for Listing { task, offer } in view.offers.values().filter(|it| it.task.node.is_none()) {
            let Some(offer) = offer.as_ref().filter(|it| !passed_over.contains(&&it.group)) else {
                continue;
            };
            let known = oldest.entry(&offer.group).or_insert((task, offer));
            if task.created_at < known.0.created_at {
                *known = (task, offer);
            }
        }
        let can_start = |(_, it): &(_, &Offer)| {
            it.needs.are_met_by(equipment)
                && self.daemon.has_slot(it.needs.agents.first().map(String::as_str))
        };
        let rank =
            |(task, _): &(&TaskSummary, _)| (self.daemon.load_of(&task.owner), task.created_at);
        let (task, offer) = oldest.into_values().filter(can_start).min_by_key(rank)?;
        Some((task.task_id, offer.clone()))
    }

    /// Pulls starts while this node has a free slot.
    pub(super) async fn take_offers(
        self: &Arc<Self>,
        board: &Board,
    ) -> Result<Infallible, Trouble> {
        let (mut news, mut changes) = (self.view.subscribe(), self.daemon.subscribe());
        let (mut consumers, mut pauses) = (HashMap::new(), HashMap::<String, Instant>::new());
        let mut overdue: Option<(TaskId, Instant)> = None;
        loop {
            news.mark_unchanged();
            changes = changes.resubscribe();
            pauses.retain(|_, until| *until > Instant::now());
            self.finish_taking(board).await;
            let filling = self.filling.lock().await;
            let next = self
                .next_offer(&Vec::from_iter(pauses.keys()))
                .filter(|_| !lock(&self.memory).draining);
            let mut is_busy = false;
            if let Some((id, offer)) = next {
                let since =
                    overdue.filter(|(known, _)| *known == id).map_or_else(Instant::now, |it| it.1);
                overdue = Some((id, since));
                match self.take_next(board, (id, &offer.group), since, &mut consumers).await? {
                    Some(Taking::Refused) => {
                        pauses.insert(offer.group, Instant::now() + PAUSE_AFTER_REFUSAL);
                    }
                    // This node should have heard of that by now.
                    Some(Taking::Lost(node)) if since.elapsed() > 2 * PATIENCE => {
                        self.doubt(node, vec![id]);
                        overdue = None;
                    }
                    Some(Taking::Done | Taking::Deleted | Taking::Lost(_)) => is_busy = true,
                    Some(Taking::NotListed) | None => {}
                }
            }
            drop(filling);
            let has_offers = !self.view.borrow().offers.is_empty();
            tokio::select! {
                () = tokio::task::yield_now(), if is_busy => {}
                _ = news.changed() => {}
                _ = changes.recv(), if has_offers => {}
                () = tokio::time::sleep(LOOK_AGAIN), if has_offers => {}
            }
        }
    }

    /// Takes the group's next start, which should be the one that has been on offer `since`.
    async fn take_next(
        self: &Arc<Self>,
        board: &Board,
        (id, group): (TaskId, &str),
        since: Instant,
        consumers: &mut HashMap<String, PullConsumer>,
    ) -> Result<Option<Taking>, Trouble> {
        match self.pull(board, group, consumers).await {
            Ok(Some(message)) => self.take_message(board, &message).await.map(Some),
            // A consumer may hold a start back for long after its server has failed.
            _ if since.elapsed() > PATIENCE => self.take(board, id, false).await.map(Some),
            _ => Ok(None),
        }
    }

    async fn pull(
        &self,
        board: &Board,
        group: &str,
        consumers: &mut HashMap<String, PullConsumer>,
    ) -> Result<Option<Message>, Trouble> {
        let config = pull::Config {
            durable_name: Some(group.to_owned()),
            filter_subject: format!("{WORK}.{group}.*"),
            ack_wait: TIME_TO_TAKE,
            inactive_threshold: Duration::from_secs(3600),
            ..Default::default()
        };
        // It is put back only if it works.
        let consumer = match consumers.remove(group) {
            Some(consumer) => consumer,
            None => board.work.get_or_create_consumer(group, config).await.map_err(failed)?,
        };
        let fetch = async {
            consumer
                .fetch()
                .max_messages(1)
                .messages()
                .await
                .map_err(failed)?
                .next()
                .await
                .transpose()
                .map_err(failed)
        };
        let message = tokio::time::timeout(PATIENCE, fetch).await.map_err(failed)??;
        consumers.insert(group.to_owned(), consumer);
        Ok(message)
    }

    async fn take_message(
        self: &Arc<Self>,
        board: &Board,
        message: &Message,
    ) -> Result<Taking, Trouble> {
        let id =
            message.subject.rsplit('.').next().and_then(TaskId::parse).unwrap_or(TaskId::LOWEST);
        let taking = self.take(board, id, false).await?;
        let age = serde_json::from_slice::<Queued>(&message.payload)
            .map_or(Duration::MAX, |it| it.queued_at.age());
        let is_spent = match &taking {
            Taking::Done | Taking::Deleted => true,
            // That node needs the message until the task's directory exists.
            Taking::Lost(_) => board
                .read::<Listing>(&Place::Task(id))
                .await?
                .value
                .is_none_or(|it| it.offer.is_none()),
            Taking::NotListed => age > TIME_TO_LIST && board.strike(&Place::Task(id), 0).await?,
            Taking::Refused => false,
        };
        let pause = if let Taking::Lost(_) = taking {
            TIME_TO_LIST
        } else {
            LOOK_AGAIN.max(age / 4).min(TIME_TO_TAKE)
        };
        let _ =
            message.ack_with(if is_spent { AckKind::Ack } else { AckKind::Nak(Some(pause)) }).await;
        Ok(taking)
    }

    /// Goes on with the offers that name this node: after a crash, or a write that failed.
    async fn finish_taking(self: &Arc<Self>, board: &Board) {
        let is_ours = |it: &&Listing| it.task.node.as_ref() == Some(&self.name);
        let begun: Vec<_> =
            self.view.borrow().offers.values().filter(is_ours).map(|it| it.task.task_id).collect();
        for id in begun.into_iter().filter(|id| !self.daemon.has_task(*id)) {
            if let Err(trouble) = self.take(board, id, true).await {
                tracing::debug!(task = %id, "not taken yet: {trouble}");
            }
        }
    }

    /// Has some node take the offer now, because a call needs its directory. Returns that node.
    pub(super) async fn have_taken(
        self: &Arc<Self>,
        caller: &Caller,
        id: TaskId,
        wanted: Option<&str>,
    ) -> Result<String, Refusal> {
        let listing = self.view.borrow().offers.get(&id).cloned();
        let node = match listing {
            Some(Listing { task: TaskSummary { node: None, .. }, offer: Some(offer) }) => {
                let fit = self.best_of(self.nodes_that_meet(&offer.needs)?)?;
                let mut preferred = wanted.into_iter().chain([&*offer.checked_by]);
                let preferred = preferred.find(|name| fit.iter().any(|it| it == name));
                preferred.map(str::to_owned).or(fit.into_iter().next())
            }
            Some(listing) => listing.task.node,
            None => None,
        };
        let (mut node, ask) = (node.unwrap_or_else(|| self.name.clone()), Ask::Take(id));
        // The second time, it is that of the node that was quicker.
        for _ in 0..2 {
            let taker: String = self.ask(&node, caller, &ask).await?;
            if std::mem::replace(&mut node, taker.clone()) == taker {
                break;
            }
        }
        Ok(node)
    }

    /// Returns the node that has it, or is taking it.
    pub(super) async fn take_now(self: &Arc<Self>, id: TaskId) -> Result<String, Refusal> {
        if self.view.borrow().doubts_offers() && !self.daemon.has_task(id) {
            return Err(Trouble("NATS has just lost its latest changes".to_owned()).into());
        }
        match self.take(&self.board().await?, id, true).await? {
            Taking::Done => Ok(self.name.clone()),
            Taking::Lost(node) => Ok(node),
            Taking::Refused | Taking::NotListed | Taking::Deleted => {
                Err(Code::NotFound.because(format!("task {id} has been deleted; start a new one")))
            }
        }
    }

    /// With `must`, a start that this node refuses becomes a task that has failed.
    async fn take(
        self: &Arc<Self>,
        board: &Board,
        id: TaskId,
        must: bool,
    ) -> Result<Taking, Trouble> {
        let (cluster, board) = (self.clone(), board.clone());
        // The lock must outlast a session that ends meanwhile.
        to_the_end(async move { Ok(cluster.take_under_lock(&board, id, must).await) }).await?
    }

    async fn take_under_lock(
        self: &Arc<Self>,
        board: &Board,
        id: TaskId,
        must: bool,
    ) -> Result<Taking, Trouble> {
        let (_only, place) = (self.locks.enter(&id.to_string()).await, Place::Task(id));
        if self.daemon.has_task(id) {
            return Ok(Taking::Done);
        }
        loop {
            let (mut listing, revision) = match board.read::<Listing>(&place).await? {
                Found { value: Some(listing), revision } => (listing, revision),
                Found { revision: 0, .. } => return Ok(Taking::NotListed),
                Found { .. } => return Ok(Taking::Deleted),
            };
            let offer = match (listing.task.node.clone(), listing.offer.clone()) {
                (Some(node), _) if node != self.name => return Ok(Taking::Lost(node)),
                (_, Some(offer)) => offer,
                (_, None) => return Ok(Taking::Deleted),
            };
            let message = last_of(&board.work, &offer.subject(id)).await?;
            let queued =
                message.as_ref().and_then(|(json, _)| serde_json::from_slice::<Queued>(json).ok());
            let has_last_word =
                must || listing.task.node.is_some() || !self.is_checked_by_another(&offer);
            let planned = self.plan_queued(&listing.task, queued.as_ref(), has_last_word);
            let planned = match planned.await {
                Ok(Some(planned)) => planned,
                Err(trouble) if must => return Err(trouble),
                // A fault of this machine, such as a full disk, is no reason to leave the cluster.
                Ok(None) | Err(_) => return Ok(Taking::Refused),
            };
            listing.task.node = Some(self.name.clone());
            listing.task.queued_reason =
                Some(format!("it is being taken by the node {}", self.name));
            let Some(revision) = board.swap(&place, &listing, revision).await? else { continue };
            // From here on the view keeps the task from being deleted, until it is listed as ours.
            self.catch_up(revision).await?;
            self.daemon.admit_offered(planned).await?;
            tokio::spawn(self.clone().tidy_up(board.clone(), queued, message.map(|it| it.1)));
            return Ok(Taking::Done);
        }
    }

    /// That node may yet run what this one refuses.
    fn is_checked_by_another(&self, offer: &Offer) -> bool {
        offer.checked_by != self.name && self.view.borrow().members.contains_key(&offer.checked_by)
    }

    /// `None` if this node refuses it, and does not have the last word.
    async fn plan_queued(
        self: &Arc<Self>,
        shown: &TaskSummary,
        queued: Option<&Queued>,
        has_last_word: bool,
    ) -> Result<Option<Planned>, Trouble> {
        let Some(Queued { work, grant, .. }) = queued else {
            let refusal = Code::NotFound.because("NATS no longer has its prompt and options");
            return Ok(Some(self.daemon.plan_failure(
                (shown.clone(), shown.title.clone()),
                None,
                &refusal,
            )));
        };
        let caller = Caller::new(Grant::clone(grant));
        let caller = self.daemon.read(move |daemon| Ok(daemon.on_this_node(caller))).await?;
        let (key, conversation) = (work.key_of(&caller), work.conversation().cloned());
        let identity =
            Identity { task_id: shown.task_id, created_at: shown.created_at, conversation };
        let planned =
            async { self.daemon.plan_start(caller, (work.start()?, identity), key.clone()).await };
        Ok(match planned.await {
            Ok(planned) => Some(planned),
            Err(refusal) if refusal.code.http_status() >= 500 && has_last_word => {
                return Err(refusal.into());
            }
            Err(refusal) if has_last_word || refusal.code == Code::OverBudget => {
                let prompt =
                    ["prompt", "message"].into_iter().find_map(|field| work.body[field].as_str());
                Some(self.daemon.plan_failure(
                    (shown.clone(), prompt.unwrap_or_default().to_owned()),
                    key,
                    &refusal,
                ))
            }
            Err(_) => None,
        })
    }

    /// If this fails, the next session or the next pull makes up for it.
    async fn tidy_up(self: Arc<Self>, board: Board, queued: Option<Queued>, number: Option<u64>) {
        if let Some(number) = number {
            let _ = board.work.delete_message(number).await;
        }
        let claims = queued.map(|it| it.work.claims(&Caller::new(Grant::clone(&it.grant))));
        for claim in claims.into_iter().flatten() {
            let _only = self.locks.enter(&claim.name()).await;
            let _ = self.claim_on(&board, &claim).await;
        }
    }
}
