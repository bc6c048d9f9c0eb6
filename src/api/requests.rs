//! What callers send. In all of them null counts as absent.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::task::{Decision, Metadata, Mode, Span, Time, When};

/// Defines a body that has all of start's options after its own fields. They are not flattened
/// from one struct, because serde then cannot name an unknown field or the path to a wrong one.
macro_rules! with_start_options {
    ($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$meta])*
        pub struct $name {
            $($(#[$field_meta])* pub $field: $kind,)*
            /// A profile's name. Default: `default_agent`.
            pub agent: Option<String>,
            /// Absolute or `~/…`; must exist. Default: a new scratch directory.
            pub cwd: Option<String>,
            pub mode: Option<Mode>,
            /// Commands added to the policy's allow list for this task.
            pub allow: Option<Vec<String>>,
            pub model: Option<String>,
            /// Per turn, not counting time spent waiting. Default: 2h.
            pub timeout: Option<Span>,
            /// Silence outside a tool call or a request. Default: 10m; never for `text` and `pty`.
            pub stall_timeout: Option<Span>,
            /// An unanswered request is then denied. Default: 30m.
            pub request_timeout: Option<Span>,
            /// How long to stay `idle` after a turn. Default: 0; 30m for `pty`.
            pub keep_alive: Option<Span>,
            /// Work in a new git worktree and branch.
            pub worktree: Option<bool>,
            pub attachments: Option<Vec<Upload>>,
            pub webhook: Option<Webhook>,
            /// The id of the task that asked for this one.
            pub parent: Option<String>,
            /// The caller's own, echoed everywhere.
            #[schema(value_type = Option<Object>)]
            pub metadata: Option<Metadata>,
        }
    };
}

with_start_options! {
    #[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
    #[serde(deny_unknown_fields)]
    #[schema(examples(json!({"agent": "shell", "prompt": "echo hello"})))]
    Start {
        prompt: String,
    }
}

with_start_options! {
    #[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
    #[serde(deny_unknown_fields)]
    #[schema(examples(json!({"agent": "shell", "message": "echo hello", "metadata": {"chat": 7}})))]
    Say {
        message: String,
        when: Option<When>,
    }
}

impl From<Say> for Start {
    fn from(say: Say) -> Self {
        Self {
            prompt: say.message,
            agent: say.agent,
            cwd: say.cwd,
            mode: say.mode,
            allow: say.allow,
            model: say.model,
            timeout: say.timeout,
            stall_timeout: say.stall_timeout,
            request_timeout: say.request_timeout,
            keep_alive: say.keep_alive,
            worktree: say.worktree,
            attachments: say.attachments,
            webhook: say.webhook,
            parent: say.parent,
            metadata: say.metadata,
        }
    }
}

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
    pub updated_after: Option<Time>,
    /// Default: 50. At most 1,000 are returned.
    #[param(minimum = 1)]
    pub limit: Option<usize>,
    /// From the previous page.
    pub cursor: Option<String>,
}
