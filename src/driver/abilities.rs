//! What each protocol can do, as its driver states it, and what follows for an agent.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{acp, claude, codex, pty, text};
use crate::{
    profile::Profile,
    task::{Mode, Protocol, Span, Timeouts},
};

/// The rest of the program asks these, and never which protocol it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Abilities {
    pub output: OutputKind,
    /// A message can join a running turn.
    pub steers: bool,
    /// It asks before it acts.
    pub approvals: bool,
    /// A request says which tool it is for.
    pub names_tools: bool,
    pub questions: bool,
    /// The CLI remembers a conversation after its process has ended.
    pub resumes: bool,
    /// The protocol itself can choose the model.
    pub chooses_model: bool,
    pub images: bool,
    pub reports_usage: bool,
    /// Its counts of tokens cover every call of the model.
    pub counts_all_tokens: bool,
    /// It tells what it spends during a turn, and not only at the end.
    pub reports_each_call: bool,
    /// Which options of [`Setup`](super::Setup) it obeys.
    pub instructions: bool,
    pub effort: bool,
    pub mcp_servers: bool,
    pub commands: bool,
    pub forks: bool,
    /// It can be given a schema for its answer, if not every schema.
    pub native_schema: bool,
    pub lists_models: bool,
    pub lists_sessions: bool,
    /// One process serves one turn.
    pub one_shot: bool,
    /// The driver may ask the keeper to [kill commands](super::Action::KillCommands).
    pub kills_commands: bool,
}

/// What a CLI prints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputKind {
    /// Lines of JSON.
    Json,
    /// A program's output, which has its result at the end.
    Plain,
    /// Drawing on a terminal. Its input is typed, and may be run as code.
    Terminal,
}

impl Abilities {
    /// What the protocols of coding CLIs have in common.
    pub(super) const CODING: Self = Self {
        output: OutputKind::Json,
        steers: false,
        approvals: true,
        names_tools: true,
        questions: false,
        resumes: true,
        chooses_model: true,
        images: true,
        reports_usage: true,
        counts_all_tokens: true,
        reports_each_call: true,
        instructions: false,
        effort: false,
        mcp_servers: false,
        commands: false,
        forks: false,
        native_schema: false,
        lists_models: false,
        lists_sessions: false,
        one_shot: false,
        kills_commands: false,
    };

    /// A program that speaks no protocol.
    pub(super) const BARE: Self = Self {
        output: OutputKind::Plain,
        approvals: false,
        names_tools: false,
        resumes: false,
        chooses_model: false,
        images: false,
        reports_usage: false,
        counts_all_tokens: false,
        reports_each_call: false,
        ..Self::CODING
    };

    pub fn of(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Claude => claude::ABILITIES,
            Protocol::Codex => codex::ABILITIES,
            Protocol::Acp => acp::ABILITIES,
            Protocol::Text | Protocol::Unknown => text::ABILITIES,
            Protocol::Pty => pty::ABILITIES,
        }
    }

    /// The protocol's, and what this CLI adds to them or lacks.
    pub fn of_agent(profile: &Profile) -> Self {
        match profile.protocol {
            Protocol::Acp => acp::abilities(profile),
            other => Self::of(other),
        }
    }

    pub fn speaks_json(self) -> bool {
        self.output == OutputKind::Json
    }

    pub fn on_terminal(self) -> bool {
        self.output == OutputKind::Terminal
    }

    pub fn default_timeouts(self) -> Timeouts {
        Timeouts {
            turn: Span::secs(2 * 3600),
            // Only a protocol tells a quiet tool call from a hang.
            stall: if self.speaks_json() { Span::secs(600) } else { Span::NEVER },
            request: Span::secs(1800),
            keep_alive: Span::secs(if self.on_terminal() { 1800 } else { 0 }),
        }
    }
}

/// Whether the agent takes a prompt as words. A shell or a REPL would run it as code, so it is
/// never the default agent, and is given no history.
pub fn takes_prose(profile: &Profile) -> bool {
    !profile.script && !Abilities::of(profile.protocol).on_terminal()
}

/// What an agent can do. Asking for more is refused, never faked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Capabilities {
    /// A message can join a running turn.
    pub steer: bool,
    /// The CLI itself remembers the conversation after its process has ended.
    pub resume: bool,
    /// It asks before it acts, so the policy and the caller can answer.
    pub approvals: bool,
    /// It can put a question to the caller.
    pub questions: bool,
    pub keep_alive: bool,
    /// A task can choose the model.
    pub model: bool,
    /// Attached images reach the model as images.
    pub images: bool,
    pub usage: bool,
    pub cost: bool,
    /// It counts every token, so a task can have `budget.tokens`, and `[prices]` give a cost.
    #[serde(default)]
    pub token_budget: bool,
    /// A task can have each of these options.
    #[serde(default)]
    pub instructions: bool,
    #[serde(default)]
    pub effort: bool,
    #[serde(default)]
    pub add_dirs: bool,
    #[serde(default)]
    pub mcp_servers: bool,
    #[serde(default)]
    pub allow_tools: bool,
    #[serde(default)]
    pub commands: bool,
    /// The CLI itself holds the model to an `output_schema`. Any agent can have one.
    #[serde(default)]
    pub native_schema: bool,
    #[serde(default)]
    pub list_models: bool,
    #[serde(default)]
    pub list_sessions: bool,
    /// A task can go on in a copy of a session. To go on in the session itself takes `resume`.
    #[serde(default)]
    pub fork: bool,
    /// `subagentd attach` can open a task's session in a terminal.
    #[serde(default)]
    pub attach: bool,
    pub modes: Vec<Mode>,
    pub default_mode: Mode,
}

impl Capabilities {
    pub fn of(profile: &Profile) -> Self {
        let can = Abilities::of_agent(profile);
        let approvals = can.approvals || profile.script;
        let mut modes = match (profile.modes.is_empty(), approvals) {
            (false, _) => profile.modes.keys().copied().collect(),
            (true, true) => vec![Mode::ReadOnly, Mode::Ask, Mode::Edit, Mode::Full],
            (true, false) => vec![Mode::Full],
        };
        // The sandbox holds any program.
        if let Err(place) = modes.binary_search(&Mode::Auto) {
            modes.insert(place, Mode::Auto);
        }
        let widest_up_to_edit = modes.iter().copied().rfind(|mode| *mode <= Mode::Edit);
        let widest = modes.last().copied().unwrap_or(Mode::Full);
        Self {
            steer: can.steers,
            resume: can.resumes,
            approvals,
            questions: can.questions,
            keep_alive: !can.one_shot,
            model: can.chooses_model || !profile.model_args.is_empty(),
            images: can.images,
            usage: can.reports_usage,
            cost: profile.reports_cost,
            token_budget: can.counts_all_tokens,
            instructions: can.instructions,
            effort: can.effort,
            add_dirs: approvals,
            mcp_servers: can.mcp_servers,
            allow_tools: can.names_tools,
            commands: can.commands,
            native_schema: can.native_schema,
            list_models: can.lists_models,
            list_sessions: can.lists_sessions,
            fork: can.forks,
            attach: can.resumes && !profile.attach.is_empty(),
            default_mode: profile.default_mode.or(widest_up_to_edit).unwrap_or(widest),
            modes,
        }
    }
}
