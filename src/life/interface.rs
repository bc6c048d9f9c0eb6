//! What goes into the machine, and what comes out.
//!
//! The runner performs effects in order. Some have an answer, which it gives before any other
//! input. When a write fails, it skips the effects that [reach the CLI](Effect::reaches_cli)
//! until it has said so with [`Input::Failed`].

use std::{
    process::ExitStatus,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    driver::{Ask, Invocation, Prompt, Reply},
    policy::Verdict,
    task::{
        Command, Count, Failure, MessageId, Operation, Pointer, Prepared, Processes, Ran, Reason,
        Time, Write,
    },
};

/// Deadlines go by a clock that cannot be set; events are dated by the one that people read.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub time: Time,
}

#[derive(Debug)]
pub enum Input {
    /// The next command in the inbox, and its number.
    Command(u64, Command),
    /// The inbox holds no more commands.
    InboxRead,
    /// A stop that came by the FIFO or as a signal.
    Stop(Reason),
    /// A queued task needs this one's place, if it is idle.
    Yield,
    /// [`Machine::next_deadline`](super::Machine::next_deadline) has passed.
    Tick,
    /// The task's files cannot be used, or its output is over the limit.
    Failed(Failure),
    /// Its processes take more memory than its budget allows.
    OutOfMemory(Failure),
    /// The CLI may be started after this long.
    MayStartIn(Duration),
    Cli(Cli),
    /// Git is done, and none of its processes is left.
    Git(Git),
    /// Whole lines that a script has printed.
    Progress(String),
    /// A script is done, and none of its processes is left.
    Script(Ran),
    /// No process of the CLI is left, and its output is read and synced.
    Gone {
        stderr_tail: String,
        warnings: Vec<String>,
    },
}

/// What happens within one run of the CLI.
#[derive(Debug)]
pub enum Cli {
    Composed(Prompt),
    NotComposed(Failure),
    Judged(Judgement),
    /// Something in the sandbox wants out, and only the caller can allow that.
    Knocked(KnockId, Ask, Judgement),
    /// It no longer waits.
    KnockWithdrawn(KnockId),
    Notice(String),
    Spawned(Processes),
    NotSpawned {
        failure: Failure,
        prompt_at_fault: bool,
    },
    Output(Output),
    /// It may come before the last output.
    Exited(ExitStatus),
    /// The processes that were still there when [`Effect::EndProcesses`] began.
    Leftovers(String),
}

/// The runner's own number for a knock.
pub type KnockId = u64;

#[derive(Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    /// What the caller could allow, so as not to be asked again.
    pub rules: Vec<String>,
}

impl From<Verdict> for Judgement {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, rules: Vec::new() }
    }
}

#[derive(Debug)]
pub enum Output {
    Line(Value),
    /// A line that was too large to parse whole, and its length.
    ShrunkLine(Value, u64),
    /// Why a line is of no use to the driver.
    Skipped(String),
    /// Output of a CLI that speaks no protocol, and where it is stored if events may point there.
    Bytes(Vec<u8>, Option<Pointer>),
    /// With its secrets masked.
    Stderr(Vec<u8>),
}

#[derive(Debug)]
pub enum Git {
    Prepared(Result<Prepared, String>),
    Counted(Result<Count, String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Script {
    Setup,
    Check,
}

#[derive(Debug)]
pub enum Effect {
    Store(Write),
    /// Answered with any commands, then [`Input::InboxRead`].
    ReadInbox,
    /// Answered with [`Cli::Composed`] or [`Cli::NotComposed`].
    Compose(Compose),
    /// Asks the policy, which looks at the disk. Answered with [`Cli::Judged`].
    Judge(Operation),
    /// Books a time to start the CLI, apart from other tasks'. Answered with [`Input::MayStartIn`].
    BookStart,
    /// Answered with [`Cli::Spawned`] or [`Cli::NotSpawned`].
    Spawn(Invocation),
    WriteStdin(Vec<u8>),
    CloseStdin,
    /// A knock whose request is withdrawn gets none: see [`super::Machine::asks_about`].
    AnswerKnock(KnockId, Reply),
    /// A turn begins: what runs now is not one of its commands.
    SpareRunning,
    KillCommands,
    /// Has git make the worktree, or note how the user's checkout is. Leads to [`Git::Prepared`].
    Prepare,
    /// Leads to [`Input::Script`].
    RunScript(Script),
    /// Starts git, which leads to [`Git::Counted`].
    CountChanges,
    /// SIGTERM now and SIGKILL at `kill_at`, which a repeat may bring forward. It leads to
    /// [`Input::Gone`], or to the input that ends git or a script if that is what runs.
    EndProcesses {
        kill_at: Instant,
    },
}

/// The prompt to read from the inbox.
#[derive(Debug)]
pub struct Compose {
    pub prompt: MessageId,
    pub messages: Vec<MessageId>,
    /// The machine's own words, which follow them.
    pub addition: Vec<String>,
    pub with_history: bool,
    /// The history leaves out what the model's service has just refused.
    pub without_refused: bool,
}

impl Effect {
    /// Whether the CLI would act on something that the events must tell of first.
    pub fn reaches_cli(&self) -> bool {
        matches!(self, Self::Spawn(_) | Self::WriteStdin(_) | Self::AnswerKnock(..))
    }
}
