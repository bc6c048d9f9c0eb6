//! `cluster.json`: the little that a node must remember, should NATS lose its data.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{Cluster, board::Member};
use crate::{
    api::Refusal,
    daemon::lock,
    store::{self, Home},
    task::{TaskId, Time},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub home: TaskId,
    pub draining: bool,
    pub epoch: Option<Time>,
    pub members: BTreeMap<String, Member>,
    /// The hash of each named token that has had a file here. One whose file is gone is revoked.
    pub tokens: BTreeMap<String, String>,
    pub revoked: BTreeSet<String>,
}

impl Memory {
    pub fn load(home: &Home) -> io::Result<Self> {
        let path = home.cluster_file();
        match fs_err::read(&path) {
            Ok(json) => serde_json::from_slice(&json).map_err(|error| {
                let remedy = "delete it, and run `subagentd nodes forget` for this node on another";
                io::Error::other(format!("{} is damaged ({error}); {remedy}", path.display()))
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let (draining, epoch, members, tokens, revoked) = Default::default();
                let new =
                    Self { home: TaskId::random(), draining, epoch, members, tokens, revoked };
                new.save(home).map(|()| new)
            }
            Err(error) => Err(error),
        }
    }

    fn save(&self, home: &Home) -> io::Result<()> {
        store::replace(&home.cluster_file(), &serde_json::to_vec_pretty(self)?)
    }
}

impl Cluster {
    /// Changes it on disk first.
    pub(super) async fn remember(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Memory) + Send + 'static,
    ) -> Result<(), Refusal> {
        let (_only, cluster) = (self.locks.enter("memory").await, self.clone());
        let mut changed = lock(&self.memory).clone();
        change(&mut changed);
        if changed == *lock(&self.memory) {
            return Ok(());
        }
        let save = move |_: &_| {
            changed.save(&cluster.daemon.home)?;
            *lock(&cluster.memory) = changed;
            drop(_only);
            Ok(())
        };
        self.daemon.blocking(save).await
    }
}
