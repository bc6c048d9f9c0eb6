//! Drivers turn one wire protocol into our vocabulary, and back.
//!
//! A driver does no I/O and reads no clock. The keeper calls it with what happened and carries
//! out the [`Action`]s that it pushes. One driver serves one process of the CLI; a task that is
//! resumed gets a new one.
//!
//! The keeper keeps what is the same for all CLIs: the order of messages, turn numbers, the
//! policy, deadlines, history, cutting and cleaning text, and ending processes.

mod abilities;
mod acp;
mod asks;
mod claude;
mod codex;
mod commands;
pub mod json;
mod mcp;
#[cfg(test)]
mod noise;
mod prose;
mod pty;
mod schema;
pub mod service;
mod speech;
#[cfg(test)]
mod testing;
mod text;
mod unknown;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

pub use abilities::{Abilities, Capabilities, OutputKind, takes_prose};
use serde_json::Value;

use crate::{
    profile::{Profile, mirror::Mirror},
    task::{Failure, McpServer, MessageId, Mode, Operation, Protocol, Tool, ToolOutcome, Usage},
};

/// What a driver is told about its run.
///
/// An option is set only if the agent has the [ability](Abilities) for it.
#[derive(Debug, Clone)]
pub struct Setup {
    /// Its `env` includes the task's.
    pub profile: Profile,
    pub mode: Mode,
    /// It runs in our sandbox, where it cannot make one of its own.
    pub sandboxed: bool,
    pub model: Option<String>,
    pub effort: Option<String>,
    /// To be added to the system prompt.
    pub instructions: Option<String>,
    /// More directories that count as `cwd` does.
    pub add_dirs: Vec<PathBuf>,
    /// They hold secrets, which may go in no argument and no action but a write or a file.
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// A prompt that starts with `/` runs the CLI's own command or skill.
    pub commands: bool,
    /// What the answer must match. See [`Driver::takes_schema`].
    pub output_schema: Option<Value>,
    /// The process starts here.
    pub cwd: PathBuf,
    /// The CLI's name for the conversation to resume, from an earlier [`Action::Session`].
    pub session: Option<String>,
    /// Go on in a copy of `session`, and name that with [`Action::Session`].
    pub fork: bool,
    /// `session` is not yet the task's own. See [`Action::SpentBefore`].
    pub adopted: bool,
    /// An earlier run ended with [`Action::FlagsRefused`].
    pub fewer_flags: bool,
    /// The task can go on elsewhere or later, so the CLI should not retry in silence.
    pub impatient: bool,
    /// Where [`Invocation::prompt_file`] is written.
    pub prompt_path: PathBuf,
    /// Where the task's attachments are, or will be.
    pub attachments: PathBuf,
    /// The user's files of permission rules, as `acp.deny_rules` names them.
    pub users_rules: Vec<Value>,
}

impl Setup {
    /// A new session with no options, whose files go in `dir`.
    pub fn plain(profile: Profile, mode: Mode, cwd: PathBuf, dir: &Path) -> Self {
        Self {
            profile,
            mode,
            sandboxed: false,
            model: None,
            effort: None,
            instructions: None,
            add_dirs: Vec::new(),
            mcp_servers: BTreeMap::new(),
            commands: false,
            output_schema: None,
            cwd,
            session: None,
            fork: false,
            adopted: false,
            fewer_flags: false,
            impatient: false,
            prompt_path: dir.join("prompt"),
            attachments: dir.join("attachments"),
            users_rules: Vec::new(),
        }
    }
}

pub fn new(setup: Setup) -> Box<dyn Driver> {
    match setup.profile.protocol {
        Protocol::Claude => Box::new(claude::Claude::new(setup)),
        Protocol::Codex => Box::new(codex::Codex::new(setup)),
        Protocol::Acp => Box::new(acp::Acp::new(setup)),
        Protocol::Text | Protocol::Unknown => Box::new(text::Text::new(setup)),
        Protocol::Pty => Box::new(pty::Pty::new(setup)),
    }
}

pub trait Driver {
    /// Hands over a message. The first call starts the run and must lead to [`Action::Spawn`].
    ///
    /// It comes during a turn only if the protocol [steers](Abilities::steers), and then perhaps
    /// before the handshake is over. Each prompt is owed one [`Action::Delivered`] or
    /// [`Action::Returned`]; if the run ends first, it is reported as dropped.
    fn deliver(&mut self, prompt: Prompt, out: &mut Vec<Action>);

    /// Ends the turn and its running command. It is owed an [`Action::TurnEnded`]; if none comes
    /// within the grace period, the keeper ends the run. Open asks are already forgotten.
    fn interrupt(&mut self, out: &mut Vec<Action>);

    /// Answers an [`Action::Ask`], at most once.
    fn reply(&mut self, ask: AskId, reply: Reply, out: &mut Vec<Action>);

    /// Asks the CLI to leave, in or out of a turn. The keeper then closes stdin, and signals.
    fn close(&mut self, _out: &mut Vec<Action>) {}

    /// A limit on cost applies, so a CLI that tells it in mid-turn only when asked is to be asked.
    /// It comes at most once, perhaps before the first prompt.
    fn watch_cost(&mut self, _out: &mut Vec<Action>) {}

    /// A line of JSON, if the protocol [speaks it](Abilities::speaks_json).
    fn line(&mut self, _line: Value, _out: &mut Vec<Action>) {}

    /// A piece of its stderr, if the protocol speaks JSON.
    fn log(&mut self, _bytes: &[u8], _out: &mut Vec<Action>) {}

    /// Raw output of a terminal. The keeper itself makes `text` events of it.
    fn terminal_output(&mut self, _bytes: &[u8], _out: &mut Vec<Action>) {}

    /// The time of the last [`Action::WakeAfter`] has passed.
    fn wake(&mut self, _out: &mut Vec<Action>) {}

    /// The CLI left by itself and its output has been read; `code` is `None` after a signal.
    /// A turn that is still open after this call fails as `exit` or `crashed`.
    fn exited(&mut self, _code: Option<i32>, _stderr_tail: &str, _out: &mut Vec<Action>) {}

    /// Whether the CLI itself is given [`Setup::output_schema`], so that a turn's answer is JSON.
    /// If not, the keeper puts the schema in each prompt. Either way it checks the answer.
    fn takes_schema(&self) -> bool {
        false
    }

    /// The terminal's screen as plain text, if there is a terminal.
    fn screen(&self) -> Option<String> {
        None
    }
}

/// One message, or several that an interrupt has joined.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Prompt {
    pub id: MessageId,
    /// With any history before it, and the paths of its attachments after it.
    pub text: String,
    pub images: Vec<Image>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Image {
    pub path: PathBuf,
    pub media_type: String,
    pub base64: String,
}

/// A driver's own number for something that it asked.
pub type AskId = u64;

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Spawn(Invocation),
    /// Bytes for the CLI's stdin or terminal.
    Write(Vec<u8>),
    CloseStdin,
    /// Calls [`Driver::wake`] after this long, replacing any earlier request.
    WakeAfter(Duration),
    /// Kills the CLI's shell commands that began in this turn, for a CLI that will not.
    KillCommands,

    /// The CLI's name for this conversation, once it can be resumed by that name.
    Session(String),
    /// The CLI cannot open [`Setup::session`]. The keeper tries a new one, with the history, and
    /// keeps the old if that fails too.
    SessionForgotten,
    /// The CLI has left over a flag that we can do without. The keeper starts it again, once.
    FlagsRefused,
    /// The agent has the prompt. This begins a turn if none is open.
    Delivered(MessageId),
    /// The agent certainly did not get the prompt, so it may be handed over again.
    Returned(MessageId),

    Text(String),
    Thinking(String),
    ToolCall {
        call_id: String,
        tool: Tool,
        name: String,
        summary: String,
    },
    ToolResult {
        call_id: String,
        outcome: ToolOutcome,
        output: String,
    },
    Notice(String),
    /// The CLI is retrying the model's service. Shown as activity; not counted as progress.
    Retrying(String),
    /// Follows [`Action::Retrying`] if the CLI is waiting out a limit. Should a deadline pass
    /// first, this is the turn's failure. `wait` is how long the service told it to wait.
    Limited {
        failure: Failure,
        wait: Option<Duration>,
    },
    /// The CLI's own name for the model that it runs.
    Model(String),
    /// What was spent since the last report.
    Spent(Usage),
    /// What seems to have been spent since the last [`Action::Spent`]. The next of either replaces it.
    SpentSoFar(Usage),
    /// The session's running total, also across resumes. Use one way or the other per figure.
    SpentInSession(Usage),
    /// The running total of an adopted session when it was opened, which is not the task's.
    SpentBefore(Usage),

    Ask(AskId, Ask),
    /// The CLI no longer waits for this answer.
    Withdraw(AskId),

    /// The turn is a command that the CLI runs by itself, so what it prints is no model's answer.
    OwnCommand,
    /// The CLI began a turn by itself. Ignored if one is open.
    TurnBegan,
    /// With no `answer`, the keeper takes the turn's text since the last tool call. A prompt that
    /// is still owed its receipt becomes the next turn.
    TurnEnded {
        ending: Ending,
        answer: Option<String>,
    },
    /// Whether the CLI has work of its own that keeps the task running between turns. Say it
    /// before the turn ends, and keep it true until any turn that the work leads to has begun.
    Background(bool),
    /// This process is of no more use: the turn fails and the run ends.
    Fatal(Failure),
}

impl Action {
    /// Whether it shows that the model has replied.
    pub fn is_from_model(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Thinking(_) | Self::ToolCall { .. })
    }

    /// Writes `message` as one line of JSON.
    fn json(message: &Value) -> Self {
        Self::Write(format!("{message}\n").into_bytes())
    }
}

/// How to start the CLI.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Invocation {
    /// Follow the profile's `command`, its flags for the mode, and its `model_args`.
    pub args: Vec<String>,
    /// Set over the profile's `env`.
    pub env: Vec<(String, String)>,
    /// Stands for `{prompt}` in the profile's `command`.
    pub prompt: Option<String>,
    /// Written to [`Setup::prompt_path`], which stands for `{prompt_file}`.
    pub prompt_file: Option<String>,
    /// Settings that the CLI takes only from a file. They are written, with their directories and
    /// for the user alone, before it starts.
    pub files: Vec<(PathBuf, String)>,
    /// Built before those are written.
    pub mirror: Option<Mirror>,
    /// Rows and columns of a terminal to run on, instead of pipes.
    pub terminal: Option<(u16, u16)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ask {
    Approval {
        /// The tool call that waits for it. Once denied, its result is reported as `denied`.
        call_id: Option<String>,
        tool: Tool,
        summary: String,
        /// The whole command or patch.
        detail: String,
        operation: Operation,
    },
    Question {
        text: String,
        options: Vec<String>,
        /// Several of the options may be chosen.
        multiple: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Allow,
    /// Also for a question that nobody answered. The agent should be told the note, if any.
    Deny {
        note: Option<String>,
        /// The policy or a timeout said it, not the caller.
        automatic: bool,
    },
    Answer(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    /// With no answer and a denial in the turn, the keeper reports this as `denied`.
    Success,
    Interrupted,
    Failed(Failure),
}
