//! A change to what a task was asked.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Budget, CatchAll, CheckOption, HostPattern, Mode, Protocol, Span, Spec, or_unknown};

/// Names only what changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SettingsChange {
    /// The new agent starts a session of its own, and is given the history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "or_unknown")]
    pub protocol: Option<Protocol>,
    /// Empty for the CLI's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Empty for the CLI's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "or_unknown")]
    pub mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<bool>,
    /// With this change the task is no longer confined.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub leaves_sandbox: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<HostPattern>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_tools: Option<Vec<String>>,
    /// Empty for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckOption>,
    /// Empty for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// The commit that its worktree will start from, now that the task in its `base` is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// Follows the agent, unless the caller had chosen it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall_timeout: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The key that now leads here; empty if none does any more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// In words, such as "main changed it".
    pub why: String,
}

impl CatchAll for Option<Mode> {
    const UNKNOWN: Self = Some(Mode::Unknown);
}

impl CatchAll for Option<Protocol> {
    const UNKNOWN: Self = Some(Protocol::Unknown);
}

impl SettingsChange {
    pub fn is_empty(&self) -> bool {
        *self == Self { why: self.why.clone(), ..Self::default() }
    }

    /// Whether it takes a new process of the CLI. The policy follows the rest at once.
    pub fn needs_new_run(&self) -> bool {
        let names = [&self.agent, &self.model, &self.effort];
        // A port of this machine is passed in when the sandbox is made.
        let has_port = self.hosts.iter().flatten().any(|it| it.localhost_port().is_some());
        names.iter().any(|it| it.is_some())
            || self.mode.is_some()
            || self.sandbox.is_some()
            || has_port
    }

    /// A session that a confined CLI has stored is not to be trusted outside.
    pub fn ends_session(&self) -> bool {
        self.agent.is_some() || self.leaves_sandbox
    }

    pub fn apply_to(&self, spec: &mut Spec) {
        fn set<T>(field: &mut T, new: Option<T>) {
            new.into_iter().for_each(|new| *field = new);
        }
        let it = self.clone();
        let or_default = |name: String| (!name.is_empty()).then_some(name);
        spec.session.take_if(|_| self.ends_session());
        set(&mut spec.agent, it.agent);
        set(&mut spec.protocol, it.protocol);
        set(&mut spec.model, it.model.map(or_default));
        set(&mut spec.effort, it.effort.map(or_default));
        set(&mut spec.mode, it.mode);
        set(&mut spec.sandbox, it.sandbox);
        set(&mut spec.hosts, it.hosts);
        set(&mut spec.allow, it.allow);
        set(&mut spec.allow_tools, it.allow_tools);
        spec.from_project.check &= it.check.is_none();
        set(&mut spec.check, it.check.map(|check| check.into_check().map(Box::new)));
        set(&mut spec.budget, it.budget);
        if let Some((worktree, base)) = spec.worktree.as_mut().zip(it.base) {
            (worktree.base, spec.base_task) = (base, None);
        }
        set(&mut spec.timeouts.stall, it.stall_timeout);
        set(&mut spec.owner, it.owner);
        // A task keeps the name of a closed conversation, by which a bot routes its last webhooks.
        set(&mut spec.conversation, it.conversation.and_then(or_default).map(Some));
    }
}
