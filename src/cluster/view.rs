//! What this node has heard of the cluster. Calls are routed by it, so most need no question to NATS.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::{DefaultHasher, Hasher},
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;

use super::{
    Trouble,
    board::{Board, Listing, Member, Place, Written},
    claims::Holder,
    memory::Memory,
};
use crate::{
    api::{Code, Node, Refusal},
    daemon::{Daemon, TokenFile},
    task::{Status, TaskId, Time, text},
};

/// A node is away once so many of our own pulses have come back since its last. Counted so, it does
/// not seem away because we, or NATS, stood still.
const PULSES_MISSED: u32 = 3;
/// A listing is always a little behind, so one pulse proves nothing.
const PULSES_DISAGREED: u32 = 3;
/// After NATS has lost its data, the other nodes get this long to show that they are there.
const TIME_TO_RETURN: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub struct View {
    own_name: String,
    pub is_connected: bool,
    /// While this node is a member, and up to date.
    pub board: Option<Board>,
    /// Why it is not.
    pub problem: Option<String>,
    pub token_problem: Option<String>,
    pub epoch: Option<Time>,
    refounded_at: Option<Instant>,
    went_back_at: Option<Instant>,
    /// Of the last change that was heard.
    pub revision: u64,
    pub members: BTreeMap<String, Member>,
    presence: HashMap<String, Presence>,
    /// The starts in the work queue.
    pub offers: HashMap<TaskId, Listing>,
    /// By node.
    unfinished: HashMap<String, HashMap<TaskId, Status>>,
    /// The node of each.
    pub races: BTreeMap<TaskId, String>,
    /// A hash of each listing that the board has of this node.
    pub own_listings: HashMap<TaskId, u64>,
    pub own_claims: HashSet<String>,
    pub tokens: BTreeMap<String, TokenFile>,
    pub revoked: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy)]
struct Presence {
    missed: u32,
    /// For so many pulses, the board has shown more of its tasks as unfinished than it has.
    disagreed: u32,
    last_seen: Time,
}

pub fn hash(json: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(json);
    hasher.finish()
}

/// `None` if it was deleted.
fn parse<T: DeserializeOwned>(place: &Place, json: &[u8]) -> Option<T> {
    let complain =
        |error: &_| tracing::warn!("the entry `{place}` in NATS is passed over: {error}");
    (!json.is_empty()).then(|| serde_json::from_slice(json).inspect_err(complain).ok())?
}

impl View {
    pub fn new(name: &str, memory: &Memory) -> Self {
        let (epoch, members) = (memory.epoch, memory.members.clone());
        Self { own_name: name.to_owned(), epoch, members, ..Self::default() }
    }

    /// For a board that has lost what it had. The members are known, and have yet to write again.
    pub fn start_anew(&mut self, epoch: Time, daemon: &Daemon) {
        self.members.values_mut().for_each(|member| member.has_written = Written::Nothing);
        (self.epoch, self.refounded_at, self.revision) = (Some(epoch), Some(Instant::now()), 0);
        (self.offers, self.unfinished, self.races) = Default::default();
        (self.own_listings, self.own_claims, self.tokens, self.revoked) = Default::default();
        daemon.set_remotes_loaded(false);
    }

    /// For a board that has lost its latest changes.
    pub fn go_back(&mut self, epoch: Time, daemon: &Daemon) {
        self.start_anew(epoch, daemon);
        self.went_back_at = Some(Instant::now());
    }

    /// Whether an offer may be one that has been taken, by a node that has yet to say so again.
    pub fn doubts_offers(&self) -> bool {
        self.went_back_at.is_some_and(|time| time.elapsed() < TIME_TO_RETURN)
    }

    /// Takes in one change of the board.
    pub fn hear(&mut self, place: &Place, json: &[u8], daemon: &Daemon) {
        match place {
            Place::Task(id) => self.hear_of_task(*id, parse(place, json), hash(json), daemon),
            Place::Node(name) => match parse(place, json) {
                Some(member) => _ = self.members.insert(name.clone(), member),
                None => _ = self.members.remove(name),
            },
            Place::Claim(name) => match parse(place, json) {
                Some(Holder::Node(node)) if node == self.own_name => {
                    self.own_claims.insert(name.clone());
                }
                _ => _ = self.own_claims.remove(name),
            },
            Place::Token(name) => {
                self.tokens.extend(parse(place, json).map(|it| (name.clone(), it)))
            }
            Place::Revoked(hash) => _ = self.revoked.insert(hash.clone()),
            Place::Spent(node) if *node != self.own_name => {
                daemon.note_shares(node.clone(), parse(place, json).unwrap_or_default());
            }
            Place::Spent(_) | Place::Cluster => {}
        }
    }

    fn hear_of_task(&mut self, id: TaskId, listing: Option<Listing>, hash: u64, daemon: &Daemon) {
        self.offers.remove(&id);
        self.own_listings.remove(&id);
        let Some(listing) = listing else {
            self.unfinished.values_mut().for_each(|tasks| _ = tasks.remove(&id));
            return daemon.forget_remote(id);
        };
        let task = &listing.task;
        if let Some(node) = &task.node {
            let tasks = self.unfinished.entry(node.clone()).or_default();
            match task.status.is_finished() {
                true => tasks.remove(&id),
                false => tasks.insert(id, task.status),
            };
            self.races.extend(task.race.map(|race| (race, node.clone())));
        }
        if listing.offer.is_some() {
            daemon.note_remote(task.clone());
            self.offers.insert(id, listing);
        } else if task.node.as_ref() == Some(&self.own_name) {
            self.own_listings.insert(id, hash);
            daemon.forget_remote(id);
        } else {
            daemon.note_remote(listing.task);
        }
    }

    /// Returns the tasks whose listings that node should write again.
    pub fn hear_pulse(&mut self, node: &str, unfinished: usize) -> Option<Vec<TaskId>> {
        if node == self.own_name {
            self.presence.values_mut().for_each(|it| it.missed = it.missed.saturating_add(1));
        }
        let shown = self.unfinished.get(node).filter(|shown| shown.len() > unfinished);
        let before = self.presence.get(node).map_or(0, |it| it.disagreed);
        let disagreed = shown.map_or(0, |_| before.wrapping_add(1));
        let presence = Presence { missed: 0, disagreed, last_seen: Time::now() };
        self.presence.insert(node.to_owned(), presence);
        shown
            .filter(|_| disagreed.is_multiple_of(PULSES_DISAGREED))
            .map(|it| it.keys().copied().collect())
    }

    /// It has said so, or NATS has.
    pub fn mark_away(&mut self, node: &str) {
        self.presence.get_mut(node).into_iter().for_each(|it| it.missed = PULSES_MISSED);
    }

    pub fn has_heard_itself(&self) -> bool {
        self.presence.contains_key(&self.own_name)
    }

    pub fn is_online(&self, node: &str) -> bool {
        let has_pulse = self.presence.get(node).is_some_and(|it| it.missed < PULSES_MISSED);
        node == self.own_name || (self.is_connected && has_pulse)
    }

    fn last_seen(&self, node: &str, member: &Member) -> Time {
        self.presence.get(node).map_or(member.joined_at, |it| it.last_seen)
    }

    /// With when each was last seen.
    pub fn away(&self) -> HashMap<String, Time> {
        let away = self.members.iter().filter(|(name, _)| !self.is_online(name));
        away.map(|(name, member)| (name.clone(), self.last_seen(name, member))).collect()
    }

    /// The other nodes that have yet to write that much.
    pub fn behind(&self, wanted: Written) -> impl Iterator<Item = &String> {
        let behind = self.members.iter().filter(move |(_, member)| member.has_written < wanted);
        behind.map(|(name, _)| name).filter(|name| **name != self.own_name)
    }

    /// Whether a key that has no claim is unused, as far as can be known without waiting for a node
    /// that is away.
    pub fn has_all_claims(&self) -> bool {
        let is_early = self.refounded_at.is_some_and(|time| time.elapsed() < TIME_TO_RETURN);
        self.behind(Written::Claims).all(|node| !is_early && !self.is_online(node))
    }

    pub fn node(&self, name: &str, daemon: &Daemon) -> Result<Node, Refusal> {
        let member = self.members.get(name).ok_or_else(|| {
            let known: Vec<_> = self.members.keys().map(String::as_str).collect();
            let (name, known) = (text::head(name, 64), known.join(", "));
            Refusal::invalid("node", format!("{name:?} is unknown; use one of {known}"))
        })?;
        let tasks = self.unfinished.get(name).into_iter().flat_map(HashMap::values);
        let count = |is_live| tasks.clone().filter(|status| status.is_live() == is_live).count();
        let (running, queued) =
            if name == self.own_name { daemon.load() } else { (count(true), count(false)) };
        Ok(Node {
            name: name.to_owned(),
            online: self.is_online(name),
            draining: member.draining,
            equipment: member.equipment.clone(),
            running,
            queued,
            last_seen: self.last_seen(name, member),
        })
    }

    pub fn nodes(&self, daemon: &Daemon) -> Vec<Node> {
        self.members.keys().filter_map(|name| self.node(name, daemon).ok()).collect()
    }

    pub fn trouble(&self) -> Trouble {
        Trouble(self.problem.clone().unwrap_or_else(|| "NATS cannot be reached".to_owned()))
    }

    /// For a call that needs a node that is not online.
    pub fn offline(&self, node: &str) -> Refusal {
        let since = self.members.get(node).map(|member| self.last_seen(node, member));
        Code::NodeOffline.because(match (self.is_connected, since) {
            (false, _) => format!("this call needs the node {node}, but {}", self.trouble()),
            (true, Some(time)) => format!(
                "this call needs the node {node}, which was last seen at {time:.0}; its tasks go \
                 on, so try again when it is back"
            ),
            (true, None) => format!("this call needs the node {node}, which has left the cluster"),
        })
    }
}
