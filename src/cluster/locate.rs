//! Finding the node of a task or a race.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::de::IgnoredAny;

use super::{
    Cluster,
    asks::Ask,
    board::{Place, Written},
};
use crate::{
    api::{Code, Refusal, TaskSummary},
    daemon::Caller,
    task::TaskId,
};

pub enum Whereabouts {
    On(String),
    /// In the work queue.
    Offered(TaskId),
    Nowhere,
}

impl Cluster {
    /// By its id, or the start of that.
    pub(super) async fn locate(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
    ) -> Result<Whereabouts, Refusal> {
        let found = self.look_up(caller, id)?;
        let is_sure = caller.confinement().is_some() || TaskId::starting_with(id).is_none();
        if is_sure || !matches!(found, Whereabouts::Nowhere) {
            return Ok(found);
        }
        // It may be so new that this node has yet to hear of it.
        let board = self.board().await?;
        if let Some(whole) = TaskId::parse(id) {
            let revision = board.read::<IgnoredAny>(&Place::Task(whole)).await?.revision;
            if revision > 0 {
                self.catch_up(revision).await?;
                return self.look_up(caller, id);
            } else if let Some(node) = self.ask_around(caller, whole).await {
                return Ok(Whereabouts::On(node));
            }
        }
        let behind = self.view.borrow().behind(Written::All).next().cloned();
        behind.map_or(Ok(Whereabouts::Nowhere), |node| {
            Err(Code::NodeOffline.because(format!(
                "the task may be on the node {node}, which has yet to list its tasks in NATS; try again"
            )))
        })
    }

    /// For a new race, or a task that was started while JetStream could not list it.
    async fn ask_around(self: &Arc<Self>, caller: &Caller, id: TaskId) -> Option<String> {
        let (nodes, ask) = (self.other_nodes(), Ask::Has(id));
        let answers = join_all(nodes.iter().map(|node| self.ask(node, caller, &ask))).await;
        nodes.into_iter().zip(answers).find(|(_, has)| *has == Ok(true)).map(|(node, _)| node)
    }

    /// Any other refusal, such as for a race with no winner yet, is this node's to give.
    pub(super) fn has(&self, caller: &Caller, id: &str) -> bool {
        self.daemon.find(caller, id).map_or_else(|it| it.code != Code::NotFound, |_| true)
    }

    fn look_up(&self, caller: &Caller, id: &str) -> Result<Whereabouts, Refusal> {
        let remotes = self.daemon.find_remotes(caller, id);
        let is_own = self.has(caller, id);
        let view = self.view.borrow();
        Ok(match (is_own, &remotes[..]) {
            (true, []) => Whereabouts::On(self.name.clone()),
            (false, [remote]) => match &remote.task {
                TaskSummary { node: Some(node), task_id, .. }
                    if !view.offers.contains_key(task_id) =>
                {
                    Whereabouts::On(node.clone())
                }
                TaskSummary { task_id, .. } => Whereabouts::Offered(*task_id),
            },
            (false, []) => {
                let races = TaskId::starting_with(id).filter(|_| caller.confinement().is_none());
                let node = races
                    .and_then(|range| view.races.range(range).next())
                    .map(|(_, node)| node.clone());
                node.map_or(Whereabouts::Nowhere, Whereabouts::On)
            }
            _ => {
                return Err(Code::AmbiguousId
                    .because(format!("several tasks begin with {id:?}; give more of the id")));
            }
        })
    }
}
