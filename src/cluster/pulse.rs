//! The pulses by which nodes see who is there, and whether they still hear the board.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    Cluster, Trouble,
    board::{Board, Written, encode, failed},
    session::End,
};
use crate::task::Time;

pub(super) const PULSE: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
struct Pulse {
    epoch: Option<Time>,
    /// How far its node has heard the board, so that one whose watch has died can tell.
    revision: u64,
    /// How many of its tasks have not finished. The board should show no more.
    unfinished: usize,
}

impl Cluster {
    /// Sends this node's pulse and hears all of them. Between pulses it looks whether the machine's
    /// agents, projects or tokens have changed.
    pub(super) async fn beat(self: &Arc<Self>, board: &Board) -> Result<Infallible, End> {
        let mut pulses = board.pulses.watch_with_history(">").await.map_err(failed)?;
        let (mut due, mut unheard, mut stuck_at) = (Instant::now(), 0, None);
        loop {
            let entry = tokio::select! {
                biased;
                entry = pulses.next() => entry.ok_or_else(|| failed("the watch has ended"))?.map_err(failed)?,
                () = tokio::time::sleep_until(due) => {
                    let pulse = self.pulse();
                    // A watch dies in silence with the server that it was on.
                    let lags = (board.newest.load(Ordering::Relaxed) > pulse.revision).then_some(pulse.revision);
                    if unheard >= 2 || std::mem::replace(&mut stuck_at, lags).is_some_and(|it| Some(it) == lags) {
                        return Err(failed("a watch has gone silent").into());
                    }
                    board.pulses.put(&self.name, encode(&pulse)).await.map_err(failed)?;
                    (due, unheard) = (Instant::now() + PULSE, unheard + 1);
                    self.look_around(board).await?;
                    continue;
                }
            };
            let Ok(pulse) = serde_json::from_slice::<Pulse>(&entry.value) else {
                self.change_view(|view| view.mark_away(&entry.key));
                continue;
            };
            let epoch = self.view.borrow().epoch;
            match pulse.epoch.cmp(&epoch) {
                std::cmp::Ordering::Greater => return Err(failed("it has lost its data").into()),
                std::cmp::Ordering::Equal => board.note(pulse.revision),
                std::cmp::Ordering::Less => {}
            }
            if entry.key == self.name {
                unheard = 0;
            }
            let mut doubted = None;
            self.change_view(|view| doubted = view.hear_pulse(&entry.key, pulse.unfinished));
            doubted.into_iter().for_each(|ids| self.doubt(entry.key.clone(), ids));
        }
    }

    fn pulse(&self) -> Pulse {
        let ((live, queued), view) = (self.daemon.load(), self.view.borrow());
        Pulse { epoch: view.epoch, revision: view.revision, unfinished: live + queued }
    }

    async fn look_around(self: &Arc<Self>, board: &Board) -> Result<(), Trouble> {
        self.parked.drop_abandoned();
        let (epoch, members) = {
            let view = self.view.borrow();
            (view.epoch, view.members.clone())
        };
        let before = members.get(&self.name).cloned();
        // A full disk must not put the node out of the cluster.
        let _ =
            self.remember(move |memory| (memory.epoch, memory.members) = (epoch, members)).await;
        if Some(self.describe_self(false).await?) != before {
            self.write_member(board, Written::Nothing).await?;
        }
        Ok(())
    }
}
