//! What callers send. In all of them null counts as absent.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::task::{Budget, CheckOption, Decision, HostPattern, Mode, Scope, Span, Time, When};

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"message": "also update the changelog", "when": "next"})))]
pub struct FollowUp {
    pub message: String,
    pub when: Option<When>,
    pub attachments: Option<Vec<Upload>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"grace": "2s"})))]
pub struct Stop {
    /// How long processes get between SIGTERM and SIGKILL.
    pub grace: Option<Span>,
}

/// `decision` for an approval, `answer` for a question.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"decision": "allow", "remember": true})))]
pub struct Respond {
    pub decision: Option<Decision>,
    /// Told to the agent with a denial.
    pub note: Option<String>,
    /// Allow the same command for the rest of the task.
    pub remember: Option<bool>,
    /// Allow this, and from now on every command with this prefix, or this host.
    pub rule: Option<String>,
    /// For how long `rule` holds. Default: `task`. Without a `rule`, the request's `rules` count.
    pub scope: Option<Scope>,
    pub answer: Option<String>,
    /// The person behind the caller.
    pub actor: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub name: String,
    #[schema(example = "image/png")]
    pub media_type: Option<String>,
    /// Base64.
    pub data: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    #[schema(example = "http://127.0.0.1:8080/hook")]
    pub url: String,
    /// `whsec_` and base64, or any text to be used as it is. Default: `<home>/webhook-secret`.
    pub secret: Option<String>,
    /// Also send `task.progress`, at most this often.
    pub progress: Option<Span>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"older_than": "30d", "dry_run": true})))]
pub struct Prune {
    /// Delete tasks that finished longer ago than this.
    pub older_than: Option<Span>,
    /// Delete all but this many of the tasks that finished last.
    pub keep: Option<usize>,
    pub dry_run: Option<bool>,
}

/// How long to hold a reply, and how much of the task to show.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// Hold the reply until the task needs the caller, for at most this long.
    #[param(value_type = Option<String>, example = "0s")]
    pub wait: Option<Span>,
    /// With `done`, hold through `waiting` too.
    #[param(inline)]
    pub until: Option<Until>,
    /// Hold until `seq` passes this instead.
    pub after: Option<u64>,
    /// The size of both tails and `final`, up to 1 MiB.
    #[param(maximum = 1_048_576)]
    pub max_bytes: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    Done,
}

/// Which tasks to list. `metadata.KEY=VALUE` filters too.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// Statuses, separated by commas.
    #[param(example = "running,waiting")]
    pub status: Option<String>,
    pub agent: Option<String>,
    pub conversation: Option<String>,
    pub parent: Option<String>,
    /// In a cluster, only the tasks of this machine.
    pub node: Option<String>,
    pub updated_after: Option<Time>,
    /// Default: 50. At most 1,000 are returned.
    #[param(minimum = 1)]
    pub limit: Option<usize>,
    /// From the previous page.
    pub cursor: Option<String>,
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"mode": "full"})))]
#[group(required = true, multiple = true)]
pub struct Patch {
    /// The agent to go on with, which is given the history. `model` and `effort` go back to its
    /// defaults unless they are given too.
    #[arg(short, long)]
    pub agent: Option<String>,
    /// The model, by the CLI's name for it.
    #[arg(long)]
    pub model: Option<String>,
    /// How hard the model thinks.
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<String>,
    /// What it may do unasked.
    #[arg(short, long)]
    pub mode: Option<Mode>,
    /// Whether it is confined in modes other than `auto`, from the next turn.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub sandbox: Option<bool>,
    /// Replaces the hosts that it may reach from the sandbox.
    #[arg(long = "host", alias = "hosts", value_name = "HOST", num_args = 0..=1, value_delimiter = ',')]
    pub hosts: Option<Vec<HostPattern>>,
    /// Replaces the commands that it may run unasked.
    #[arg(long, value_name = "COMMAND", num_args = 0..=1)]
    pub allow: Option<Vec<String>>,
    /// Replaces the other tools that it may use unasked.
    #[arg(long = "allow-tool", alias = "allow-tools", value_name = "NAME", num_args = 0..=1)]
    pub allow_tools: Option<Vec<String>>,
    /// Replaces the script that its work must pass; "" for none.
    #[arg(long, value_name = "SCRIPT")]
    pub check: Option<CheckOption>,
    /// Changes the limits that it names, at once. An empty one, or `none` on the command line,
    /// lifts them all.
    #[arg(long, value_name = "LIMITS")]
    pub budget: Option<Budget>,
    /// The name of the token to hand the task to, or "main". Main token only.
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PointAt {
    /// A task's id, or its first six or more characters.
    pub task_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Attach {
    /// The process, on the daemon's machine, that is about to become the CLI.
    pub pid: u32,
}
