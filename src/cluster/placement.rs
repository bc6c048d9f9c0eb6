//! Which nodes could take a start, and which of them should be asked first.

use std::{cmp::Reverse, sync::Arc};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

use super::{Cluster, locate::Whereabouts};
use crate::{
    api::{Code, Equipment, Node, Refusal},
    daemon::Caller,
    task::{Mode, text},
};

/// The options of a start, a first message or a race that bear on where it runs. The node that runs
/// it reads the rest, so options pass through a node whose release does not know them.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Wishes {
    pub node: Option<String>,
    project: Option<String>,
    agent: Option<String>,
    agents: Option<Vec<String>>,
    fallback: Option<Vec<String>>,
    mode: Option<Mode>,
    sandbox: Option<bool>,
    pub parent: Option<String>,
    after: Option<Vec<String>>,
    base: Option<String>,
    cwd: Option<IgnoredAny>,
    add_dirs: Option<Vec<IgnoredAny>>,
    session: Option<IgnoredAny>,
    start_at: Option<IgnoredAny>,
    env: Option<IgnoredAny>,
    mcp_servers: Option<IgnoredAny>,
    webhook: Option<IgnoredAny>,
    /// They cannot be read. This node says why.
    #[serde(skip)]
    is_wrong: bool,
}

/// What a node must have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    project: Option<String>,
    /// The first is the one that it starts with, if it names one.
    pub agents: Vec<String>,
    sandbox: bool,
}

pub struct Candidates {
    /// Best first.
    pub nodes: Vec<String>,
    /// If the node that is asked has no free slot, another may take the start later.
    pub may_offer: bool,
}

impl Wishes {
    pub fn of(body: &Value) -> Self {
        Self::deserialize(body).unwrap_or_else(|_| Self { is_wrong: true, ..Self::default() })
    }

    pub fn needs(&self, caller: &Caller) -> Needs {
        let named =
            self.agents.iter().chain(self.agent.as_ref().and(self.fallback.as_ref())).flatten();
        Needs {
            project: self.project.clone().or_else(|| caller.grant().project.clone()),
            agents: self.agent.iter().chain(named).cloned().collect(),
            sandbox: self.mode == Some(Mode::Auto)
                || self.sandbox == Some(true)
                || caller.is_sandboxed(),
        }
    }

    /// The tasks on whose node it must run, each with the option that names it.
    fn relatives(&self) -> Vec<(&'static str, String)> {
        let base = self.base.as_deref().and_then(|base| base.strip_prefix("task:"));
        let after = self.after.iter().flatten().map(|id| ("after", id.as_str()));
        let all = after.chain(self.parent.as_deref().map(|id| ("parent", id)));
        all.chain(base.map(|id| ("base", id)))
            .map(|(field, id)| (field, id.trim().to_owned()))
            .collect()
    }

    /// A path or a session means something only on the machine that was called.
    fn names_own_files(&self) -> bool {
        self.cwd.is_some()
            || self.session.is_some()
            || self.add_dirs.iter().any(|it| !it.is_empty())
    }

    /// Nothing that may be a secret is ever stored in NATS.
    fn fits_the_work_queue(&self) -> bool {
        let unfit = [&self.env, &self.mcp_servers, &self.webhook, &self.start_at];
        unfit.iter().all(|it| it.is_none()) && self.agents.is_none() && !self.names_own_files()
    }
}

impl Needs {
    pub fn are_met_by(&self, it: &Equipment) -> bool {
        self.project.iter().all(|name| it.projects.contains(name))
            && self.agents.iter().all(|name| it.agents.contains(name))
            && (it.sandbox || !self.sandbox)
    }

    /// For needs that none of `nodes` meets: names the first of them that rules all out.
    fn refusal(&self, nodes: &[Node]) -> Refusal {
        let (mut fit, mut place): (Vec<_>, _) =
            (nodes.iter().map(|it| &it.equipment).collect(), "no node".to_owned());
        let list = |names: &mut dyn Iterator<Item = &String>| {
            let names: std::collections::BTreeSet<_> = names.map(String::as_str).collect();
            if names.is_empty() { "none".to_owned() } else { Vec::from_iter(names).join(", ") }
        };
        if let Some(name) = &self.project {
            let (known, shown) =
                (list(&mut fit.iter().flat_map(|it| &it.projects)), text::head(name, 60));
            fit.retain(|it| it.projects.contains(name));
            if fit.is_empty() {
                return Refusal::invalid(
                    "project",
                    format!("{shown:?} is on no node; they have {known}"),
                );
            }
            place += &format!(" with the project {shown:?}");
        }
        for name in &self.agents {
            let (known, shown) =
                (list(&mut fit.iter().flat_map(|it| &it.agents)), text::head(name, 60));
            fit.retain(|it| it.agents.contains(name));
            if fit.is_empty() {
                return Code::AgentMissing
                    .because(format!("{place} has the agent {shown:?}; they have {known}"));
            }
            place += &format!(" {} {shown:?}", if place == "no node" { "with" } else { "and" });
        }
        let remedy = "`subagentd doctor` on one says what is missing";
        Code::Unsupported.because(format!("{place} has a sandbox that works; {remedy}"))
    }
}

pub fn draining(node: &str) -> Refusal {
    Code::Unavailable.because(format!(
        "the node {node} is being drained, and takes no new task; `subagentd nodes drain {node} --undo` ends that"
    ))
}

impl Cluster {
    pub(super) async fn candidates(
        self: &Arc<Self>,
        caller: &Caller,
        wishes: &Wishes,
    ) -> Result<Candidates, Refusal> {
        let only = |node: String| Ok(Candidates { nodes: vec![node], may_offer: false });
        let needs = wishes.needs(caller);
        match self.required_node(caller, wishes).await? {
            Some(node) => return only(node),
            None if wishes.is_wrong || (wishes.names_own_files() && wishes.project.is_none()) => {
                return only(self.name.clone());
            }
            None => {}
        }
        let fit = match self.nodes_that_meet(&needs) {
            Ok(fit) => fit,
            // A project that was added here a moment ago counts.
            Err(_) => self
                .describe_self(needs.sandbox)
                .await
                .map_err(Refusal::from)
                .and_then(|_| self.nodes_that_meet(&needs))?,
        };
        let may_offer =
            fit.len() > 1 && wishes.fits_the_work_queue() && self.view.borrow().board.is_some();
        Ok(Candidates { nodes: self.best_of(fit)?, may_offer })
    }

    /// Related tasks are kept on one node, which can then order, pay for and stop them by itself.
    async fn required_node(
        self: &Arc<Self>,
        caller: &Caller,
        wishes: &Wishes,
    ) -> Result<Option<String>, Refusal> {
        let mut required = wishes.node.clone();
        if let Some(name) = &required {
            self.view.borrow().node(name, &self.daemon)?;
        }
        for (field, id) in wishes.relatives() {
            let node = match self.locate(caller, &id).await? {
                // The node that is asked says that there is no such task.
                Whereabouts::Nowhere => continue,
                Whereabouts::On(node) => node,
                Whereabouts::Offered(id) => {
                    self.have_taken(caller, id, required.as_deref()).await?
                }
            };
            if let Some(other) = required.replace(node.clone()).filter(|other| *other != node) {
                return Err(Refusal::invalid(
                    field,
                    format!(
                        "names a task on the node {node}, but this one must run on {other}; start related tasks with the same `node`"
                    ),
                ));
            }
        }
        Ok(required)
    }

    pub(super) fn nodes_that_meet(&self, needs: &Needs) -> Result<Vec<Node>, Refusal> {
        let all = self.view.borrow().nodes(&self.daemon);
        let fit: Vec<_> =
            all.iter().filter(|it| needs.are_met_by(&it.equipment)).cloned().collect();
        if fit.is_empty() { Err(needs.refusal(&all)) } else { Ok(fit) }
    }

    /// Those that take work now, the least loaded first. Among equals this node is first, and the
    /// others are in no fixed order, or all that are called at once would choose the same.
    pub(super) fn best_of(&self, mut fit: Vec<Node>) -> Result<Vec<String>, Refusal> {
        let salt = self.view.borrow().revision.to_string();
        fit.sort_by_cached_key(|it| {
            let load = 1000 * (it.running + it.queued) / it.equipment.max_running.max(1);
            (
                it.draining,
                Reverse(it.online),
                load,
                it.name != self.name,
                text::digest(&[&salt, &self.name, &it.name]),
            )
        });
        let ready = fit.iter().filter(|it| it.online && !it.draining).map(|it| it.name.clone());
        match (ready.collect::<Vec<_>>(), fit.first()) {
            (none, Some(best)) if none.is_empty() && best.draining => Err(draining(&best.name)),
            (none, Some(best)) if none.is_empty() => Err(self.view.borrow().offline(&best.name)),
            (ready, _) => Ok(ready),
        }
    }
}
