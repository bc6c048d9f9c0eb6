//! What a cluster asks of one of its nodes: what it can run, what it holds, and starts in two steps,
//! so that one node can check a start and another take it.

use std::{collections::HashSet, io, sync::Arc};

use fs_err as fs;

use super::{
    Accepted, Caller, Daemon, Entry, Key, lock,
    start::{Contents, Identity},
};
use crate::{
    api::{Code, Equipment, Refusal, Start, TaskSummary},
    store::TaskDir,
    task::{Failure, Reason, Record, Spec, TaskId},
};

/// A start that has passed every check. Nothing of it is written.
pub struct Planned(Record, Contents);

impl Daemon {
    /// All but `sandbox`, which takes a trial. Blocks.
    pub fn equipment(&self) -> Equipment {
        let config = self.current_config();
        let installed = config.profiles().filter(|(_, profile)| profile.locate().is_some());
        Equipment {
            agents: installed.map(|(name, _)| name.to_owned()).collect(),
            projects: config.projects.keys().cloned().collect(),
            sandbox: false,
            max_running: self.config.max_running.get(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        }
    }

    /// How many tasks are live, and how many queued.
    pub fn load(&self) -> (usize, usize) {
        let queue = lock(&self.queue);
        (queue.live().len(), queue.queued().len())
    }

    /// How many live tasks are this owner's.
    pub fn load_of(&self, owner: &str) -> usize {
        self.live_tasks().iter().filter(|entry| entry.record().spec().owner == owner).count()
    }

    /// Whether one more task would start at once.
    pub fn has_slot(&self, agent: Option<&str>) -> bool {
        let queue = lock(&self.queue);
        let slots = self.slots(&queue);
        let is_ready = |id: &TaskId| {
            let reason =
                self.registry.get(*id).and_then(|it| it.peek(|it| it.queued_reason.clone()));
            reason.is_none_or(|reason| *reason == slots.all_taken())
        };
        slots.spare(agent) > queue.queued().into_iter().filter(is_ready).count()
    }

    pub fn has_task(&self, id: TaskId) -> bool {
        self.registry.contains(id)
    }

    /// Oldest first.
    pub fn own_tasks(&self) -> Vec<TaskId> {
        let mut all = self.registry.survey(|label| Some((label.created_at, label.id)));
        all.sort_unstable();
        all.into_iter().map(|(_, id)| id).collect()
    }

    pub fn own_task(&self, id: TaskId) -> Option<Arc<Entry>> {
        self.registry.get(id)
    }

    /// Each open conversation's key and owner.
    pub fn conversation_keys(&self) -> Vec<(String, String)> {
        self.registry.conversation_keys()
    }

    /// The digests of the idempotency keys. Blocks.
    pub fn idempotency_keys(&self) -> io::Result<HashSet<String>> {
        let files = fs::read_dir(self.home.keys())?;
        let names = files.map(|file| Ok(file?.file_name().to_string_lossy().into_owned()));
        let mut keys = names.chain(self.race_keys().map(Ok)).collect::<io::Result<HashSet<_>>>()?;
        keys.retain(|name| name.bytes().all(|byte| byte.is_ascii_hexdigit()));
        Ok(keys)
    }

    /// Whether any work here was done under the key with this digest. Blocks.
    pub fn knows_key(&self, digest: &str) -> io::Result<bool> {
        Ok(self.done_under(digest)?.is_some() || self.race_keys().any(|key| key == digest))
    }

    pub async fn plan_start(
        self: &Arc<Self>,
        caller: Caller,
        (start, identity): (Start, Identity),
        key: Option<Key>,
    ) -> Result<Planned, Refusal> {
        let plan = move |daemon: &Arc<Self>| daemon.prepare(&caller, start, identity, key);
        self.blocking(plan).await.map(|(record, contents)| Planned(record, contents))
    }

    /// A task that has failed before it began, for a start that was accepted and cannot be run.
    pub fn plan_failure(
        &self,
        (shown, prompt): (TaskSummary, String),
        key: Option<Key>,
        refusal: &Refusal,
    ) -> Planned {
        let TaskSummary { task_id, title, owner, metadata, created_at, .. } = shown;
        let bare = Spec::bare(task_id, self.home.task(task_id).path());
        // No profile can have this name, so no message can make the task run.
        let agent = "(none)".to_owned();
        let spec = Spec { agent, title, owner, metadata, created_at, ..bare };
        let reason = if refusal.code == Code::OverBudget { Reason::Budget } else { Reason::Spawn };
        let failure =
            Failure::new(reason, format!("when its turn came, it was refused: {refusal}"));
        let contents = Contents::failing(prompt, key, failure.with_hint("start a new task"));
        Planned(Record::new(spec, Vec::new(), Vec::new()), contents)
    }

    /// As the list would show it.
    pub fn preview(&self, Planned(record, _): &Planned) -> TaskSummary {
        self.summary_without_output(&Entry::new(&self.home, record.clone()))
    }

    /// For a start that has come out of the cluster's queue.
    pub async fn admit_offered(self: &Arc<Self>, planned: Planned) -> Result<Accepted, Refusal> {
        let Planned(record, mut contents) = planned;
        contents.was_offered = true;
        self.blocking(move |daemon| daemon.admit(record, contents)).await
    }

    /// If such a task were deleted while the cluster still had it on offer, it would be taken and
    /// run again. Blocks.
    pub(super) fn check_not_on_offer(&self, entry: &Entry) -> Result<(), Refusal> {
        let was_offered =
            self.config.cluster.is_some() && entry.dir.file(TaskDir::OFFERED).exists();
        if was_offered && !self.is_known_as_ours(entry.id) {
            return Err(Code::Unavailable.because(format!(
                "task {} came from the cluster's queue; delete it once this node has reached NATS",
                entry.id
            )));
        }
        Ok(())
    }

    /// Refuses a start that names another machine. A cluster would have passed that on.
    pub(super) fn check_node(&self, asked: Option<&str>) -> Result<(), Refusal> {
        let own = || self.node.clone().unwrap_or_else(crate::config::host_name);
        let remedy = match (&self.node, &self.config.cluster) {
            _ if asked.is_none_or(|asked| asked == own()) => return Ok(()),
            (Some(_), _) => "a task hands work on only to its own node",
            (None, Some(_)) => "only `subagentd serve` joins the cluster",
            (None, None) => "the config has no [cluster]",
        };
        Err(Refusal::invalid("node", format!("is not this machine, {}, and {remedy}", own())))
    }
}
