//! Being a member: connecting, taking the node's name, hearing the board, and showing a pulse.
//!
//! Whatever goes wrong ends the session, and the next one starts from what is on disk. So a start,
//! a reconnect and a loss of NATS's data all take the same path.

use std::{
    convert::Infallible,
    io,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use futures_util::{StreamExt, future::try_join3};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    Cluster, PATIENCE, Trouble,
    board::{Board, Founding, Member, PROTOCOL, Place, Written, encode, failed},
    relay,
    view::View,
};
use crate::{api::Equipment, daemon::lock, task::Time};

const PULSE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// How long `serve` waits to learn whether it may have its name.
const TIME_TO_JOIN: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
struct Pulse {
    epoch: Option<Time>,
    /// How far its node has heard the board, so that one whose watch has died can tell.
    revision: u64,
    /// How many of its tasks have not finished. The board should show no more.
    unfinished: usize,
}

enum End {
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

    fn unreachable(&self, why: impl std::fmt::Display) -> String {
        let urls = self.config.urls().unwrap_or_default();
        let hosts: Vec<_> = urls.iter().map(|url| &url[url::Position::BeforeHost..]).collect();
        format!("NATS at {} cannot be reached ({why})", hosts.join(", "))
    }

    async fn connect(self: &Arc<Self>) -> Result<Client, Trouble> {
        if let Some(client) = self.client.get() {
            let view = self.view.borrow();
            return if view.is_connected { Ok(client.clone()) } else { Err(view.trouble()) };
        }
        let cluster = self.clone();
        let on_event = move |event| {
            match event {
                Event::Connected => cluster.change_view(|view| view.is_connected = true),
                Event::Disconnected => cluster.change_view(|view| view.is_connected = false),
                Event::ServerError(error) => tracing::warn!("NATS complains: {error}"),
                _ => {}
            }
            std::future::ready(())
        };
        let mut options = ConnectOptions::new()
            .name(format!("subagentd {}", self.name))
            .ping_interval(PULSE)
            .connection_timeout(PULSE)
            .reconnect_delay_callback(|attempts| {
                RETRY.min(Duration::from_millis(20) * attempts.min(100) as u32)
            })
            .event_callback(on_event);
        let urls = self.config.urls().unwrap_or_default();
        let refused = |error: &dyn std::error::Error| Trouble(self.unreachable(error));
        let servers: Result<Vec<_>, _> = urls.into_iter().map(ServerAddr::from_url).collect();
        let servers = servers.map_err(|it| refused(&it))?;
        if let Some(path) = self.config.credentials() {
            options = options.credentials_file(path).await.map_err(|it| refused(&it))?;
        }
        if let Some(token) = &self.config.token {
            options = options.token(token.trim().to_owned());
        }
        if let Some(path) = self.config.ca_file() {
            options = options.add_root_certificates(path).require_tls(true);
        }
        crate::net::choose_cryptography();
        let client = options.connect(servers).await.map_err(|it| refused(&it))?;
        self.change_view(|view| view.is_connected = true);
        Ok(self.client.get_or_init(|| client).clone())
    }

    async fn open_board(&self, client: &Client) -> Result<Board, Trouble> {
        let server = client.server_info();
        if !server.jetstream {
            return Err(Trouble(
                "the NATS server has no JetStream; start it with `-js`".to_owned(),
            ));
        } else if server.max_payload < 2 * relay::PIECE_BYTES {
            return Err(Trouble("the NATS server's `max_payload` is under 512 KiB".to_owned()));
        }
        let replicas = self.config.replicas.unwrap_or(if server.cluster.is_some() { 3 } else { 1 });
        let board = Board::open(client, replicas).await?;
        let version = env!("CARGO_PKG_VERSION");
        let ours = Founding { protocol: PROTOCOL, version: version.to_owned(), epoch: Time::now() };
        let founding = loop {
            let found = board.read::<Founding>(&Place::Cluster).await?;
            match found.value {
                Some(founding) => break founding,
                None => _ = board.swap(&Place::Cluster, &ours, found.revision).await?,
            }
        };
        if founding.protocol != PROTOCOL {
            return Err(Trouble(format!(
                "the cluster speaks protocol {}, as release {} does, and this release, {version}, \
                 speaks {PROTOCOL}; run one release on all nodes",
                founding.protocol, founding.version
            )));
        }
        if self.view.borrow().epoch != Some(founding.epoch) {
            self.change_view(|view| view.start_anew(founding.epoch, &self.daemon));
        }
        Ok(board)
    }

    /// Returns the revision at which it was taken.
    async fn take_name(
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

    /// Sends this node's pulse and hears all of them. Between pulses it looks whether the machine's
    /// agents, projects or tokens have changed.
    async fn beat(self: &Arc<Self>, board: &Board) -> Result<Infallible, End> {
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

    pub(super) fn change_view(&self, change: impl FnOnce(&mut View)) {
        self.view.send_modify(|view| {
            change(view);
            self.daemon.note_away(view.away());
        });
    }
}
