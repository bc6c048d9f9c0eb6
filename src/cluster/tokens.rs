//! Named tokens on every node. Each keeps its own files, so that it can check a token without NATS.
//!
//! Tokens are only ever added, and so are the hashes of those that are revoked. Every node has both
//! sets, so they come to the same in any order, and no loss of data brings a revoked token back.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use super::{
    Cluster, Trouble,
    board::{Board, Place, encode},
};
use crate::daemon::{Daemon, TokenFile, lock};

/// For a file that was changed with no word to the daemon.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

fn clash(name: &str) -> String {
    format!("the cluster has another token named {name:?}; revoke one of the two")
}

impl Cluster {
    async fn token_files(&self) -> Result<BTreeMap<String, Option<TokenFile>>, Trouble> {
        Ok(self.daemon.read(|daemon| Ok(daemon.tokens.files()?)).await?)
    }

    /// For a machine that joins. Two tokens of one name would see each other's tasks.
    pub(super) async fn check_token_names(&self, board: &Board) -> Result<(), Trouble> {
        let (files, known) = (self.token_files().await?, lock(&self.memory).clone());
        for (name, own) in files.into_iter().filter_map(|(name, file)| Some((name, file?))) {
            let other = board.read::<TokenFile>(&Place::Token(name.clone())).await?.value;
            let Some(other) = other.filter(|it| it.sha256 != own.sha256) else { continue };
            let is_revoked = known.revoked.contains(&other.sha256)
                || board.read::<bool>(&Place::Revoked(other.sha256)).await?.value.is_some();
            if !is_revoked && known.tokens.get(&name) != Some(&own.sha256) {
                return Err(Trouble(clash(&name)));
            }
        }
        Ok(())
    }

    pub(super) async fn follow_tokens(
        self: &Arc<Self>,
        board: &Board,
    ) -> Result<Infallible, Trouble> {
        let mut view = self.view.subscribe();
        loop {
            let (tokens, revoked) = {
                let it = view.borrow();
                (it.tokens.clone(), it.revoked.len())
            };
            self.share_tokens(board).await?;
            let changed = view.wait_for(|it| it.tokens != tokens || it.revoked.len() != revoked);
            let _ = tokio::time::timeout(LOOK_AGAIN, changed).await;
        }
    }

    /// Brings this node's files and the board to the same tokens.
    pub(super) async fn share_tokens(self: &Arc<Self>, board: &Board) -> Result<(), Trouble> {
        let _only = self.locks.enter("tokens").await;
        let (files, known) = (self.token_files().await?, lock(&self.memory).clone());
        let (theirs, mut revoked) = {
            let it = self.view.borrow();
            (it.tokens.clone(), it.revoked.clone())
        };
        let is_gone = |(name, hash): &(&String, &String)| match files.get(*name) {
            Some(file) => file.as_ref().is_some_and(|it| it.sha256 != **hash),
            None => true,
        };
        let ours: BTreeSet<_> = known
            .tokens
            .iter()
            .filter(is_gone)
            .map(|it| it.1)
            .chain(&known.revoked)
            .cloned()
            .collect();
        for hash in ours.difference(&revoked) {
            board.write(&Place::Revoked(hash.clone()), Some(encode(&true))).await?;
        }
        revoked.extend(ours);

        let (mut kept, mut problem) = (BTreeMap::new(), None);
        let is_valid = |file: &&TokenFile| !revoked.contains(&file.sha256);
        for name in files.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
            let own = files.get(name).map(Option::as_ref);
            let valid = match (own, theirs.get(name).filter(is_valid)) {
                // A file that this release cannot read is left as it is.
                (Some(None), _) => continue,
                (Some(Some(own)), other) if is_valid(&own) => {
                    if other.is_none_or(|it| it.sha256 != own.sha256)
                        && !self.publish_token(board, (name, own), &revoked).await?
                    {
                        problem = Some(clash(name));
                    }
                    Some(own)
                }
                (None, None) => None,
                (_, other) => self.replace_token(name, other).await.map(|()| other)?,
            };
            kept.extend(valid.map(|file| (name.clone(), file.sha256.clone())));
        }
        self.remember(move |memory| (memory.tokens, memory.revoked) = (kept, revoked)).await?;
        if self.view.borrow().token_problem != problem {
            problem.iter().for_each(|problem| tracing::warn!("{problem}"));
            self.change_view(|view| view.token_problem = problem);
        }
        Ok(())
    }

    /// Returns whether the name is this token's.
    async fn publish_token(
        &self,
        board: &Board,
        (name, own): (&str, &TokenFile),
        revoked: &BTreeSet<String>,
    ) -> Result<bool, Trouble> {
        let place = Place::Token(name.to_owned());
        let found = board.read::<TokenFile>(&place).await?;
        Ok(match found.value.filter(|it| !revoked.contains(&it.sha256)) {
            Some(other) => other.sha256 == own.sha256,
            None => board.swap(&place, own, found.revision).await?.is_some(),
        })
    }

    async fn replace_token(&self, name: &str, file: Option<&TokenFile>) -> Result<(), Trouble> {
        let (name, file) = (name.to_owned(), file.cloned());
        let replace = move |daemon: &Arc<Daemon>| match file {
            Some(file) => Ok(daemon.tokens.import(&name, &file)?),
            None => Ok(daemon.tokens.revoke(&name)?),
        };
        Ok(self.daemon.blocking(replace).await?)
    }
}
