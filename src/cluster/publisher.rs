//! Keeping the board's listings of this node's tasks up to date.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::try_join_all;
use tokio::{
    sync::{
        broadcast::error::{RecvError, TryRecvError},
        watch,
    },
    time::{Instant, sleep_until, timeout},
};

use super::{
    Cluster, Trouble,
    asks::Ask,
    board::{Board, Listing, Place, Written, encode},
    view::hash,
};
use crate::{
    daemon::{Daemon, Listed, Shares, Stage, lock},
    task::TaskId,
};

/// A task that only prints is listed anew at most this often.
const ACTIVITY_INTERVAL: Duration = Duration::from_secs(1);
/// How long a reply waits for its change to be listed.
const TIME_TO_FLUSH: Duration = Duration::from_secs(1);
/// A sweep reads every key of this node, so one serves many deletions.
const SWEEP_DELAY: Duration = Duration::from_secs(5);
const BATCH: usize = 64;

/// Counts the flushes that have been asked for, and those that are done.
#[derive(Default)]
pub struct Requests {
    asked: watch::Sender<u64>,
    done: watch::Sender<u64>,
    /// To be listed even if they have not changed.
    doubted: Mutex<Vec<TaskId>>,
}

impl Requests {
    pub fn relist(&self, ids: Vec<TaskId>) {
        lock(&self.doubted).extend(ids);
        self.asked.send_modify(|asked| *asked += 1);
    }
}

/// What is to be listed, and when.
#[derive(Default)]
struct Schedule {
    due: HashMap<TaskId, (Listed, Instant)>,
    /// The tasks that were listed within the last interval.
    recent: HashMap<TaskId, (Option<Stage>, Instant)>,
    /// To be compared with the board, behind all that is due.
    backlog: Vec<TaskId>,
    sweep_at: Option<Instant>,
}

impl Schedule {
    fn note(&mut self, task: Listed) {
        if let Listed::Own(_) = task {
            let (stage, now) = (task.stage(), Instant::now());
            let quiet = self.recent.get(&task.id()).filter(|(listed, _)| *listed == stage);
            self.due.insert(task.id(), (task, quiet.map_or(now, |(_, until)| *until)));
            if stage.is_none() {
                self.sweep_at.get_or_insert(now + SWEEP_DELAY);
            }
        }
    }

    fn take_batch(&mut self, daemon: &Daemon) -> Vec<Listed> {
        let now = Instant::now();
        self.recent.retain(|_, (_, until)| *until > now);
        let mut batch: HashMap<_, _> = self
            .due
            .extract_if(|_, (_, time)| *time <= now)
            .map(|(id, (task, _))| (id, task))
            .collect();
        self.recent
            .extend(batch.iter().map(|(id, it)| (*id, (it.stage(), now + ACTIVITY_INTERVAL))));
        let old = self.backlog.split_off(self.backlog.len().saturating_sub(BATCH));
        batch
            .extend(old.into_iter().filter_map(|id| Some((id, Listed::Own(daemon.own_task(id)?)))));
        batch.into_values().collect()
    }

    fn next_time(&self) -> Option<Instant> {
        let backlog = (!self.backlog.is_empty()).then(Instant::now);
        self.due.values().map(|(_, time)| *time).chain(backlog).chain(self.sweep_at).min()
    }
}

impl Cluster {
    /// Waits, but not for long, until the board has this node's changes of status so far.
    pub(super) async fn flush(&self) {
        if self.view.borrow().board.is_some() {
            let (mut number, mut done) = (0, self.publisher.done.subscribe());
            self.publisher.asked.send_modify(|asked| (*asked, number) = (*asked + 1, *asked + 1));
            let _ = timeout(TIME_TO_FLUSH, done.wait_for(|done| *done >= number)).await;
        }
    }

    /// For listings that seem out of date. A write that was given up may still land after a later
    /// one, and a replica of NATS may have missed one.
    pub(super) fn doubt(self: &Arc<Self>, node: String, ids: Vec<TaskId>) {
        tracing::info!("asking {node} to list {} tasks again", ids.len());
        let (cluster, caller) = (self.clone(), self.daemon.tokens.main_caller());
        tokio::spawn(async move { cluster.ask::<()>(&node, &caller, &Ask::Relist(ids)).await });
    }

    pub(super) async fn publish(self: &Arc<Self>, board: &Board) -> Result<Infallible, Trouble> {
        let (mut changes, mut asked) = (self.daemon.subscribe(), self.publisher.asked.subscribe());
        let mut schedule = Schedule { sweep_at: Some(Instant::now()), ..Schedule::default() };
        let (mut listed, mut shares) = (self.view.borrow().own_listings.clone(), None);
        let (mut has_missed_some, mut is_complete) = (true, false);
        loop {
            let flushes = *asked.borrow_and_update();
            loop {
                match changes.try_recv() {
                    Ok(task) => schedule.note(task),
                    Err(TryRecvError::Lagged(_)) => has_missed_some = true,
                    Err(TryRecvError::Empty | TryRecvError::Closed) => break,
                }
            }
            if std::mem::take(&mut has_missed_some) {
                schedule.backlog = self.daemon.own_tasks();
                for (id, _) in
                    listed.extract_if(|id, _| !self.daemon.has_task(*id)).collect::<Vec<_>>()
                {
                    board.write(&Place::Task(id), None).await?;
                }
            }
            for id in std::mem::take(&mut *lock(&self.publisher.doubted)) {
                listed.remove(&id);
                schedule.backlog.push(id);
            }
            let batch = schedule.take_batch(&self.daemon);
            if !batch.is_empty() || shares.is_none() {
                self.list(board, batch, &mut listed).await?;
                self.publish_shares(board, &mut shares).await?;
            }
            self.publisher.done.send_replace(flushes);
            if schedule.backlog.is_empty() && !std::mem::replace(&mut is_complete, true) {
                self.write_member(board, Written::All).await?;
            }
            if schedule.sweep_at.take_if(|time| *time <= Instant::now()).is_some() {
                let (cluster, board) = (self.clone(), board.clone());
                tokio::spawn(async move { cluster.sweep_claims(&board).await });
            }
            let next = schedule.next_time();
            tokio::select! {
                change = changes.recv() => match change {
                    Ok(task) => schedule.note(task),
                    Err(RecvError::Lagged(_) | RecvError::Closed) => has_missed_some = true,
                },
                _ = asked.changed() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    /// `listed` has a hash of what the board holds of each task.
    async fn list(
        &self,
        board: &Board,
        batch: Vec<Listed>,
        listed: &mut HashMap<TaskId, u64>,
    ) -> Result<(), Trouble> {
        let mut writes = Vec::new();
        for task in batch {
            let json = match task.stage() {
                Some(_) => Some(encode(&Listing {
                    task: self.daemon.summary_of(&task).await,
                    offer: None,
                })),
                None => None,
            };
            let is_news = match json.as_deref().map(hash) {
                Some(hash) => listed.insert(task.id(), hash) != Some(hash),
                None => listed.remove(&task.id()).is_some(),
            };
            writes.extend(is_news.then_some((Place::Task(task.id()), json)));
        }
        for some in writes.chunks(BATCH) {
            try_join_all(some.iter().map(|(place, json)| board.write(place, json.clone()))).await?;
        }
        Ok(())
    }

    async fn publish_shares(
        &self,
        board: &Board,
        published: &mut Option<Shares>,
    ) -> Result<(), Trouble> {
        let has_tokens = !self.view.borrow().tokens.is_empty();
        let shares = match has_tokens {
            true => self.daemon.read(|daemon| Ok(daemon.shares()?)).await?,
            false => Shares::new(),
        };
        if published.as_ref() != Some(&shares) {
            board.write(&Place::Spent(self.name.clone()), Some(encode(&shares))).await?;
            *published = Some(shares);
        }
        Ok(())
    }
}
