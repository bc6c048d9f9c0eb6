//! One stretch of being in the cluster, and the loop that begins the next.
//!
//! Whatever goes wrong ends the session, and the next one starts from what is on disk. So a start,
//! a reconnect and a loss of NATS's data all take the same path.

use std::{
    convert::Infallible,
    io,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{StreamExt, future::try_join3};
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Cluster, PATIENCE, Trouble,
    board::{Board, Member, Place, Written, failed},
    relay,
    view::View,
};

pub(super) const RETRY: Duration = Duration::from_millis(500);
/// How long `serve` waits to learn whether it may have its name.
const TIME_TO_JOIN: Duration = Duration::from_secs(5);

pub(super) enum End {
    Trouble(Trouble),
    NameTaken(String),
}

impl<T: Into<Trouble>> From<T> for End {
    fn from(trouble: T) -> Self {
        Self::Trouble(trouble.into())
    }
}

impl Cluster {
    pub(super) async fn join(self: &Arc<Self>) -> io::Result<()> {
        self.describe_self(true).await.map_err(io::Error::other)?;
        let (first_end, ended) = oneshot::channel();
        tokio::spawn(self.clone().stay_member(first_end));
        let mut view = self.view.subscribe();
        let has_joined = |view: &View| {
            view.has_heard_itself()
                && view.members[&self.name].has_written == Written::All
                && view.board.is_some()
        };
        tokio::select! {
            Ok(Some(why)) = ended => return Err(io::Error::other(why)),
            _ = view.wait_for(|view| view.problem.is_some() || has_joined(view)) => {}
            () = sleep(TIME_TO_JOIN) => {}
        }
        Ok(())
    }

    /// Tells the others at once that this node is going.
    pub async fn sign_off(&self) {
        let board = self.view.borrow().board.clone();
        if let Some(board) = board {
            self.flush().await;
            let _ = timeout(RETRY, board.pulses.delete(&self.name)).await;
        }
    }

    /// `first_end` is told why, if the first session ends because the name is taken.
    async fn stay_member(self: Arc<Self>, first_end: oneshot::Sender<Option<String>>) {
        // Calls are answered between sessions too: they need NATS, but not JetStream.
        let (mut answering, mut first_end) = (JoinSet::new(), Some(first_end));
        loop {
            let Err(end) = self.session(&mut answering).await;
            let (why, pause) = match end {
                End::Trouble(Trouble(why)) => (why, RETRY),
                End::NameTaken(why) => {
                    answering = JoinSet::new();
                    if first_end.take().is_some_and(|it| it.send(Some(why.clone())).is_ok()) {
                        return;
                    }
                    (why, PATIENCE)
                }
            };
            first_end = None;
            if self.view.borrow().problem.as_ref() != Some(&why) {
                tracing::warn!("out of the cluster: {why}");
            }
            self.change_view(|view| (view.board, view.problem) = (None, Some(why)));
            sleep(pause).await;
        }
    }

    async fn session(self: &Arc<Self>, answering: &mut JoinSet<()>) -> Result<Infallible, End> {
        let client = self.connect().await?;
        let work = async {
            let board = self.open_board(&client).await?;
            let revision = self.take_name(&board, answering).await?;
            if answering.is_empty() {
                answering
                    .spawn(self.clone().answer_calls(relay::subscribe(&client, &self.name).await?));
            }
            let duties = async {
                let _ = self.view.subscribe().wait_for(|view| view.revision >= revision).await;
                Ok(self.do_duties(&board).await?)
            };
            Ok(try_join3(self.hear_board(&board, revision), self.beat(&board), duties).await?.0)
        };
        let (mut view, connects) =
            (self.view.subscribe(), client.statistics().connects.load(Ordering::Relaxed));
        // A server that we have come back to may have lost its data meanwhile.
        let was_cut = |view: &View| {
            !view.is_connected || client.statistics().connects.load(Ordering::Relaxed) != connects
        };
        tokio::select! {
            end = work => end,
            _ = view.wait_for(was_cut) => Err(Trouble(self.unreachable("the connection was lost")).into()),
        }
    }

    async fn do_duties(self: &Arc<Self>, board: &Board) -> Result<Infallible, Trouble> {
        self.daemon.set_remotes_loaded(true);
        self.share_tokens(board).await?;
        self.restore_claims(board).await?;
        self.write_member(board, Written::Claims).await?;
        self.change_view(|view| (view.board, view.problem) = (Some(board.clone()), None));
        tracing::info!("in the cluster as {}", self.name);
        let all =
            try_join3(self.publish(board), self.take_offers(board), self.follow_tokens(board));
        Ok(all.await?.0)
    }

    /// `joined` is the revision at which this process took the node's name.
    async fn hear_board(&self, board: &Board, joined: u64) -> Result<Infallible, End> {
        let from = self.view.borrow().revision + 1;
        let changes = board.entries.watch_from_revision(">", from).await.map_err(failed)?;
        let (mut batches, own) = (changes.ready_chunks(256), Place::Node(self.name.clone()));
        while let Some(batch) = batches.next().await {
            let batch = batch.into_iter().collect::<Result<Vec<_>, _>>().map_err(failed)?;
            let mut is_replaced = false;
            self.change_view(|view| {
                for entry in &batch {
                    match Place::parse(&entry.key) {
                        Some(place) if place == own => {
                            let member = serde_json::from_slice::<Member>(&entry.value).ok();
                            match member.filter(|it| it.instance == self.instance) {
                                Some(member) => _ = view.members.insert(self.name.clone(), member),
                                None => is_replaced |= entry.revision > joined,
                            }
                        }
                        Some(place) => view.hear(&place, &entry.value, &self.daemon),
                        None => {}
                    }
                    view.revision = entry.revision;
                }
            });
            if is_replaced {
                return Err(Trouble("this node's name has been taken from it".to_owned()).into());
            }
        }
        Err(failed("the watch has ended").into())
    }

    pub(super) fn change_view(&self, change: impl FnOnce(&mut View)) {
        self.view.send_modify(|view| {
            change(view);
            self.daemon.note_away(view.away());
        });
    }
}
