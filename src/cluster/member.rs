//! This node's entry on the board, which holds its name and says what its machine has.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::{
    Cluster, Trouble,
    board::{Board, Member, Place, Written},
    session::End,
};
use crate::{api::Equipment, daemon::lock};

impl Cluster {
    /// Returns the revision at which it was taken.
    pub(super) async fn take_name(
        self: &Arc<Self>,
        board: &Board,
        answering: &mut JoinSet<()>,
    ) -> Result<u64, End> {
        let (name, place) = (&self.name, Place::Node(self.name.clone()));
        let (found, mut member) =
            (board.read::<Member>(&place).await?, self.describe_self(true).await?);
        self.check_no_other_name(board, &member).await?;
        match &found.value {
            Some(other) if other.home != member.home => {
                return Err(End::NameTaken(format!(
                    "the name {name:?} is that of another node; give this machine another `node` \
                     in [cluster], or if that one is gone for good, run `subagentd nodes forget {name}`"
                )));
            }
            Some(other) if other.instance != member.instance => {
                answering.shutdown().await;
                if self.is_answered_for(name).await {
                    return Err(End::NameTaken(format!(
                        "the name {name:?} is that of a running node, of whose home this is a \
                         copy; give this machine an empty home, and another `node` in [cluster]"
                    )));
                }
            }
            Some(_) => {}
            None => self.check_token_names(board).await?,
        }
        member.has_written = found.value.map_or(Written::Nothing, |it| it.has_written);
        let lost = || Trouble("another node has just asked for this one's name".to_owned());
        let revision = board.swap(&place, &member, found.revision).await?.ok_or_else(lost)?;
        // NATS has gone back in time, as after a restore.
        if let (true, Some(epoch)) = {
            let it = self.view.borrow();
            (revision <= it.revision, it.epoch)
        } {
            self.change_view(|view| view.go_back(epoch, &self.daemon));
        }
        Ok(revision)
    }

    /// A home under two names would have its tasks listed on both.
    async fn check_no_other_name(&self, board: &Board, own: &Member) -> Result<(), End> {
        let known = lock(&self.memory).members.clone();
        for (name, _) in
            known.iter().filter(|(name, it)| it.home == own.home && **name != self.name)
        {
            let listed = board.read::<Member>(&Place::Node(name.clone())).await?.value;
            if listed.is_some_and(|it| it.home == own.home) {
                return Err(End::NameTaken(format!(
                    "this home is that of the node {name}; set `node = {name:?}` in [cluster], or \
                     to rename it, run `subagentd nodes forget {name}` on another node. A new \
                     machine needs an empty home"
                )));
            }
        }
        Ok(())
    }

    /// Looks at what this machine has now. Trying the sandbox starts a process, so that is optional.
    pub(super) async fn describe_self(
        self: &Arc<Self>,
        tries_sandbox: bool,
    ) -> Result<Member, Trouble> {
        let look = move |daemon: &Arc<crate::daemon::Daemon>| {
            Ok(Equipment {
                sandbox: tries_sandbox && daemon.try_sandbox().is_ok(),
                ..daemon.equipment()
            })
        };
        let mut equipment = self.daemon.blocking(look).await?;
        let (home, draining) = {
            let memory = lock(&self.memory);
            (memory.home, memory.draining)
        };
        let old = self
            .view
            .borrow()
            .members
            .get(&self.name)
            .filter(|it| it.instance == self.instance)
            .cloned();
        equipment.sandbox |= old.as_ref().is_some_and(|old| old.equipment.sandbox);
        let has_written = old.map_or(Written::Nothing, |old| old.has_written);
        let (instance, joined_at) = (self.instance, self.daemon.started_at);
        let member = Member { home, instance, equipment, draining, has_written, joined_at };
        self.change_view(|view| _ = view.members.insert(self.name.clone(), member.clone()));
        Ok(member)
    }

    /// Brings the board's entry of this node up to date, if this process still has the name.
    pub(super) async fn write_member(
        self: &Arc<Self>,
        board: &Board,
        at_least: Written,
    ) -> Result<(), Trouble> {
        let (_only, place) = (self.locks.enter("member").await, Place::Node(self.name.clone()));
        let (found, mut member) =
            (board.read::<Member>(&place).await?, self.describe_self(false).await?);
        let lost = || Trouble("this node's name has been taken from it".to_owned());
        let old = found.value.filter(|it| it.instance == self.instance).ok_or_else(lost)?;
        member.has_written = old.has_written.max(at_least);
        if member != old {
            self.catch_up(board.swap(&place, &member, found.revision).await?.ok_or_else(lost)?)
                .await?;
        }
        Ok(())
    }
}
