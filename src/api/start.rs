//! The options of a start, each declared once.
//!
//! An option's entry here is its field in the HTTP bodies, its schema in `/openapi.json`, its flag
//! of `start` and `run`, its parameter of the MCP tool, and its key in a project's table.
//! To add one, add it here, to [`Spec`](crate::task::Spec), and to the daemon's `plan`.

use std::collections::BTreeMap;

use clap::ValueHint;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Pick, Upload, Webhook};
use crate::task::{
    Adoption, Budget, CheckOption, HostPattern, McpServer, Metadata, Mode, OnLimit, Span, TaskId,
    Time, When,
};

/// Defines all that takes these options. They are not flattened from one struct, because
/// serde then cannot name an unknown field or the path to a wrong one.
macro_rules! start_options {
    ($($(#[$attribute:meta])* $name:ident: Option<$kind:ty>,)*) => {
        #[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
        #[serde(deny_unknown_fields)]
        #[schema(examples(json!({"agent": "shell", "prompt": "echo hello"})))]
        #[group(skip)]
        pub struct Start {
            #[arg(skip)]
            pub prompt: String,
            $($(#[$attribute])* pub $name: Option<$kind>,)*
        }

        #[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
        #[serde(deny_unknown_fields)]
        #[schema(examples(json!({"agent": "shell", "message": "echo hello", "metadata": {"chat": 7}})))]
        pub struct Say {
            pub message: String,
            pub when: Option<When>,
            $($(#[$attribute])* pub $name: Option<$kind>,)*
        }

        #[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
        #[serde(deny_unknown_fields)]
        #[schema(examples(json!({"agents": ["claude", "codex"], "project": "app", "prompt": "fix the failing test"})))]
        pub struct StartRace {
            pub prompt: String,
            /// Each gets a task, in a worktree. A name may repeat.
            pub agents: Vec<String>,
            pub pick: Option<Pick>,
            $($(#[$attribute])* pub $name: Option<$kind>,)*
        }

        impl StartRace {
            pub fn new(start: Start, agents: Vec<String>, pick: Option<Pick>) -> Self {
                Self { prompt: start.prompt, agents, pick, $($name: start.$name,)* }
            }

            /// What its entries have in common.
            pub fn into_start(self) -> Start {
                Start { prompt: self.prompt, $($name: self.$name,)* }
            }
        }

        /// A table under `[projects]`.
        #[derive(Debug, Clone, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Project {
            pub path: std::path::PathBuf,
            /// Prefixes of commands that may leave the sandbox unasked.
            #[serde(default)]
            pub outside: Vec<String>,
            $(pub $name: Option<$kind>,)*
        }

        impl Project {
            /// Gives `start` the project's value of each option that it lacks.
            pub fn fill_in(&self, start: &mut Start) {
                $(start.$name = start.$name.take().or_else(|| self.$name.clone());)*
            }
        }

        impl From<Start> for Say {
            fn from(start: Start) -> Self {
                Self { message: start.prompt, when: None, $($name: start.$name,)* }
            }
        }

        impl From<Say> for Start {
            fn from(say: Say) -> Self {
                Self { prompt: say.message, $($name: say.$name,)* }
            }
        }
    };
}

start_options! {
    /// The agent's name. Default: `default_agent`, or else the first coding CLI that is installed.
    /// On the command line, `claude,codex` names the `fallback` too.
    #[arg(short, long)]
    agent: Option<String>,

    /// A project in the daemon's config, whose options are the defaults and whose `path` is the
    /// default `cwd`. Default: the project that `cwd` lies in.
    #[arg(short, long, value_name = "NAME")]
    project: Option<String>,

    /// The directory to work in, which must exist. Default: the caller's own on the command line
    /// and over MCP. Otherwise it must be absolute or `~/…`, and defaults to a scratch directory.
    #[arg(short = 'C', long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    cwd: Option<String>,

    /// What it may do unasked: in `read-only` and `ask` it reads, in `edit` it also edits under
    /// `cwd`, in `auto` it does anything within a sandbox, and in `full` anything at all. The rest
    /// is denied in `read-only`, and otherwise needs approval. Default: `default_mode`, or else
    /// `edit`, and `full` for `shell`.
    #[arg(short, long)]
    mode: Option<Mode>,

    /// Confine it to the sandbox in any mode, as `auto` does.
    #[arg(long, num_args = 0, default_missing_value = "true")]
    sandbox: Option<bool>,

    /// More hosts that it may reach from the sandbox, such as "example.com", "*.example.com" or
    /// "localhost:5432". It takes the right to answer approvals.
    #[arg(long = "host", alias = "hosts", value_name = "HOST", value_delimiter = ',')]
    hosts: Option<Vec<HostPattern>>,

    /// Commands that it may run unasked, such as "cargo test". It takes the right to answer
    /// approvals.
    #[arg(long, value_name = "COMMAND")]
    allow: Option<Vec<String>>,

    /// The CLI's other tools that it may use unasked, such as "WebFetch" or "mcp__github__get_*".
    /// It takes the right to answer approvals.
    #[arg(long = "allow-tool", alias = "allow-tools", value_name = "NAME")]
    allow_tools: Option<Vec<String>>,

    /// More directories that count as `cwd` does.
    #[arg(long = "add-dir", alias = "add-dirs", value_name = "DIR", value_hint = ValueHint::DirPath)]
    add_dirs: Option<Vec<String>>,

    /// The model, by the CLI's name for it. Default: the CLI's own.
    #[arg(long)]
    model: Option<String>,

    /// How hard the model thinks: `low`, `medium`, `high`, or a name of the CLI's own.
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,

    /// Text to add to the agent's system prompt.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    instructions: Option<String>,

    /// Run a message that starts with `/` as the CLI's own command or skill. It takes the right to
    /// answer approvals.
    #[arg(long, num_args = 0, default_missing_value = "true")]
    commands: Option<bool>,

    /// The limit for one turn, not counting time spent waiting, such as 90s, 10m or never.
    /// Default: 2h.
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,

    /// The limit for silence outside a tool call or a request. Default: 10m; never for `text` and
    /// `pty` agents.
    #[arg(long, value_name = "DURATION")]
    stall_timeout: Option<Span>,

    /// How long a request waits for an answer before it is denied; 0 denies at once, for when
    /// nobody is watching. Default: 30m; 0 for `run` with no terminal.
    #[arg(long, value_name = "DURATION")]
    request_timeout: Option<Span>,

    /// How long to keep the CLI warm, as `idle`, after a turn. Default: 0; 30m for `pty` agents.
    #[arg(long, value_name = "DURATION")]
    keep_alive: Option<Span>,

    /// Work in a new git worktree and branch from HEAD, so that several tasks can edit one
    /// repository.
    #[arg(short, long, num_args = 0, default_missing_value = "true")]
    worktree: Option<bool>,

    /// What the worktree starts from: a branch, a commit, or `task:ID` for another task's work.
    /// If that task is still at work, this one runs `after` it.
    #[arg(long, value_name = "REF")]
    base: Option<String>,

    /// Ignored files that the worktree gets a copy of, as patterns such as ".env*".
    #[arg(long, value_name = "PATTERN")]
    copy: Option<Vec<String>>,

    /// A script that prepares the worktree before the agent starts, such as "npm ci". It takes the
    /// right to mode `full`, or in a sandbox that to answer approvals.
    #[arg(long, value_name = "SCRIPT")]
    setup: Option<String>,

    /// A script that the work must pass, such as "npm test". A failure goes back to the agent. It
    /// takes the right to mode `full`, or in a sandbox to `auto`.
    #[arg(long, value_name = "SCRIPT")]
    check: Option<CheckOption>,

    /// Give the agent a directory for files that are to reach the caller.
    #[arg(long, num_args = 0, default_missing_value = "true")]
    artifacts: Option<bool>,

    /// The most that it may spend: `cost_usd` and `tokens`, with the tasks that it delegates, and
    /// `memory`. On the command line: 5 for dollars, or cost_usd=5,tokens=2000000,memory=2GiB.
    #[arg(long, value_name = "LIMITS")]
    budget: Option<Budget>,

    /// Agents to go on with, in order, when one is limited, logged out, unpaid or down.
    #[arg(long, value_name = "AGENT", value_delimiter = ',')]
    fallback: Option<Vec<String>>,

    /// When a limit is reached and no other agent can go on: `fail` (default), or `wait` in the
    /// queue until it resets.
    #[arg(long, value_name = "WHAT")]
    on_limit: Option<OnLimit>,

    /// Stay queued until these tasks have succeeded, and fail if one does not.
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = task_id)]
    after: Option<Vec<String>>,

    /// Stay queued until this time, such as "2026-12-25T22:00:00Z". The command line also takes
    /// local times, such as 22:00, and delays, such as 2h.
    #[arg(long, value_name = "TIME", value_parser = Time::as_typed)]
    start_at: Option<Time>,

    /// In a cluster, the machine to run on. Default: the one that is called if there is a `cwd`,
    /// or else any that has the project, the agent and a free slot.
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// The id of the task that asks for this one. Default on the command line: the task that the
    /// command runs inside.
    #[arg(long, value_name = "ID", value_parser = task_id)]
    parent: Option<String>,

    // The command line has several flags, or files, for each of these.
    #[arg(skip)]
    attachments: Option<Vec<Upload>>,

    #[arg(skip)]
    webhook: Option<Webhook>,

    /// A JSON Schema that the answer must match. The answer is then given as `output` too.
    #[arg(skip)]
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    output_schema: Option<Value>,

    /// Variables for the CLI, which no reply shows. It takes the right to mode `full`.
    #[arg(skip)]
    env: Option<BTreeMap<String, String>>,

    /// MCP servers beside the user's own, which no reply shows. It takes the right to mode `full`.
    #[arg(skip)]
    mcp_servers: Option<BTreeMap<String, McpServer>>,

    #[arg(skip)]
    session: Option<Adoption>,

    /// The caller's own, echoed everywhere.
    #[arg(skip)]
    metadata: Option<Metadata>,
}

/// Checks a task's id or its start, which then goes into a URL.
pub fn task_id(text: &str) -> Result<String, &'static str> {
    let remedy = "give a task's id, or its first six or more characters; `subagentd ls` lists them";
    TaskId::starting_with(text).map(|_| text.to_owned()).ok_or(remedy)
}
