//! The parts of a profile that only one driver reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU16,
};

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::mirror::MirrorSpec;
use crate::task::{Reason, Span, Tool};

/// Where CLIs that all speak ACP still differ. The defaults suit one that follows the protocol.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AcpQuirks {
    /// The id of the session mode in which the CLI asks. It is set on every run.
    pub mode: Option<String>,
    /// Flags that make it ask. `{settings}` and `{attachments}` stand for their paths.
    pub args: Vec<String>,
    /// Variables that make it ask, with the same placeholders.
    pub env: BTreeMap<String, String>,
    /// Variables that hold JSON. Each is merged over the value that the user gave it.
    pub json_env: BTreeMap<String, Value>,
    /// Settings that it takes only from a file.
    pub settings: Option<SettingsFile>,
    /// Where those go, if it takes them only from among the user's own files.
    pub mirror: Option<MirrorSpec>,
    /// The variable that chooses the model, where choosing by protocol would be saved for good.
    pub model_env: Option<String>,
    /// By protocol it takes any model, not only those that it lists.
    pub takes_any_model: bool,
    /// Where the user's deny rules are, if ours would outrank them.
    pub deny_rules: Option<DenyRules>,
    /// It calls a server of its own on loopback, which must not go through a proxy.
    pub calls_loopback: bool,
    /// It reads in the file of each `@path` in a prompt, without asking.
    pub reads_mentions: bool,

    /// What it has been seen to do, of the things that a CLI need not.
    pub offers: BTreeSet<Offer>,
    /// How it takes the options that it does not take by protocol.
    pub with: Additions,
    /// How to tell the model of a task that names none, for [`Additions::effort`].
    pub default_model: Option<DefaultModel>,
    /// A mode that it refuses in an untrusted folder, where it also ignores MCP servers and
    /// [`Additions::instructions`].
    pub trusted_mode: Option<String>,
    /// It stores a session's MCP servers, and starts them for whoever goes on in that session.
    pub keeps_mcp_servers: bool,
    /// It takes MCP servers over HTTP, and does not say so.
    pub unadvertised_http: bool,
    /// It expands `$NAME` in the variables and headers of an MCP server, but not `\$NAME`.
    pub expands_dollars: bool,
    /// The request that copies an open session and returns `newSessionId`, if not `session/fork`.
    pub fork_method: Option<String>,
    /// The request with which it fetches the messages that are to join its turn.
    pub steer_method: Option<String>,
    pub commands: CommandRules,
    pub tool_name: NameSource,
    /// How it names the tool of an MCP server, if not `mcp__{server}__{tool}`.
    pub mcp_tool_name: Option<String>,
    /// Where the user's MCP servers are named, if not in the files of `deny_rules`.
    pub mcp_files: Vec<String>,

    pub usage: UsageSource,
    /// A `usage_update` follows each call of the model, and its `used` is about that call's tokens.
    pub update_per_call: bool,
    /// Matches a line of its stderr that tells of a failed call of the model, with the error as
    /// its first group.
    pub error_log: Option<Pattern>,
    /// A prompt that does nothing but make it report what the session has cost.
    pub usage_prompt: Option<String>,
    /// A shell call has no `rawInput.command`, and its title is exactly the command.
    pub command_in_title: bool,
    pub command_dir: CommandDir,
    /// What each tool is, by its name, where calls have no kind.
    pub tools: BTreeMap<String, Tool>,
    /// A JSON pointer to the exit code in `rawOutput`, where a failed command is `completed`.
    pub exit_code: Option<String>,
    /// A call is described only once it is `in_progress`, which its permission request may precede.
    pub late_details: bool,
    /// Arguments with which it prints its models, one a line, if a new session would be stored.
    pub list_models_args: Vec<String>,
    /// The format in which it stores its sessions, if it has no request to list them.
    pub session_files: Option<SessionFiles>,
    /// A running command survives `session/cancel`.
    pub cancel_leaves_commands: bool,
    /// It forgets a prompt that is cancelled before the model has called a tool.
    pub cancel_drops_prompt: bool,
    /// It forgets a prompt that is cancelled at once, so a cancel waits this long, or for the model.
    pub cancel_delay: Option<Span>,

    /// Starts a message chunk that is really a change of mode.
    pub mode_prefix: Option<String>,
    /// Starts a thought that is really news of a retry.
    pub retry_prefix: Option<String>,
    /// The notification that brings news of a retry.
    pub retry_method: Option<String>,
    /// It retries a broken stream in silence, after at least this long. An answer with such a
    /// pause in it is checked against the session's own record.
    pub retry_pause: Option<Span>,
    /// Starts a message chunk that is really a hook's objection to the prompt.
    pub blocked_prefix: Option<String>,
    /// Each starts a message chunk that is really a notice.
    pub notice_prefixes: Vec<String>,
    /// Message chunks that are the CLI's own words. The first that matches counts.
    pub asides: Vec<Aside>,
    /// The reason for each error code of its own.
    pub error_codes: BTreeMap<String, Reason>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Offer {
    Instructions,
    Effort,
    McpServers,
    Commands,
    Fork,
    Questions,
    ListModels,
    ListSessions,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Additions {
    pub instructions: Option<Addition>,
    pub effort: Option<Addition>,
    /// Added for each directory, which is `{path}`.
    pub add_dir: Option<Addition>,
    pub mcp_servers: Option<Addition>,
    /// For a session that would keep its old model in spite of `model_env`.
    pub resumed_model: Option<Addition>,
    /// For a task that can go on elsewhere or later, if the CLI would retry for long in silence.
    pub few_retries: Option<Addition>,
}

/// What an option adds to a launch. `{instructions}`, `{effort}` and `{model}` stand for the task's,
/// and `{files}` for the directory that `files` are written to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Addition {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub json_env: BTreeMap<String, Value>,
    /// Text, or a table to write as TOML or JSON, as the name says. Tables of one name are merged.
    pub files: BTreeMap<String, Value>,
    /// Merged over the profile's `settings`, if those are JSON.
    pub settings: BTreeMap<String, Value>,
    /// Sent as the session's `additionalDirectories`.
    pub directories: Vec<String>,
    /// A mode that `files` define. It is set if the model or the effort is wrong without it.
    pub mode: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DefaultModel {
    /// The key that names it in the files of `deny_rules`.
    pub key: String,
    pub otherwise: String,
}

/// Which of a CLI's commands a task may run. By default, all that it lists.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandRules {
    /// These run, listed or not, and whatever their source.
    pub allowed: Vec<String>,
    /// These change its settings, or act without asking.
    pub refused: Vec<String>,
    /// So may any whose `_meta.source` is this.
    pub refused_source: Option<String>,
    /// Where the user's commands are, written as in `deny_rules`, whose dialect judges them.
    pub files: Vec<String>,
    /// Starts an error that only says that a command had nothing to do.
    pub harmless_error: Option<String>,
}

/// Where a call has the name of its tool. The model must have no say in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NameSource {
    /// In `name` or `_meta`.
    #[default]
    Name,
    /// In the title that it has before its arguments are known.
    Title,
    /// In its id, before `__`.
    Id,
    /// So no tool can be allowed by its name.
    Nowhere,
}

/// What a chunk means that matches the pattern. Its first group, if any, holds the words to report.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Aside {
    /// The prompt has failed, unless the model goes on.
    Failure(Pattern),
    Retry(Pattern),
    Notice(Pattern),
    Noise(Pattern),
}

impl Aside {
    pub fn words<'a>(&self, chunk: &'a str) -> Option<&'a str> {
        let (Self::Failure(it) | Self::Retry(it) | Self::Notice(it) | Self::Noise(it)) = self;
        Some(it.0.captures(chunk)?.get(1).map_or(chunk, |words| words.as_str()))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DenyRules {
    pub dialect: RuleDialect,
    /// Globs, with `~` and `$VARIABLE`. A relative one is tried in `cwd` and each directory above.
    pub files: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleDialect {
    Opencode,
    Gemini,
    Vibe,
    Goose,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SessionFiles {
    Gemini,
}

/// A file that is written to the task's directory before each run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SettingsFile {
    pub format: SettingsFormat,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SettingsFormat {
    Json,
    Toml,
}

/// What a CLI's token counts cover.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UsageSource {
    /// The prompt's result counts that prompt.
    #[default]
    Turn,
    /// The prompt's result counts the whole session.
    Session,
    /// The prompt's result counts all since the CLI started.
    Process,
    /// The prompt's result counts its last model call alone.
    LastCall,
    /// A message chunk's `_meta.usage` counts one model call.
    Chunks,
}

/// Where a shell call names the directory that it runs in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a key of `rawInput`, or { in_text = 'PATTERN' }")]
pub enum CommandDir {
    /// Under this key of `rawInput`.
    Key(String),
    /// In the first group of this pattern, in the call's text.
    Text { in_text: Pattern },
}

impl Default for CommandDir {
    fn default() -> Self {
        Self::Key("cwd".to_owned())
    }
}

/// How to tell when an interactive program has finished a turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PtySettings {
    /// Matches the line before the cursor when the program waits for input.
    pub prompt: Option<Pattern>,
    /// Silence for this long ends a turn. Unset: two seconds, or never if there is a `prompt`.
    pub quiet: Option<Span>,
    pub rows: Side,
    pub columns: Side,
}

impl Default for PtySettings {
    fn default() -> Self {
        let (rows, columns) = const { (Side::new(40).unwrap(), Side::new(120).unwrap()) };
        Self { prompt: None, quiet: None, rows, columns }
    }
}

impl PtySettings {
    pub fn quiet_period(&self) -> Span {
        self.quiet.unwrap_or(if self.prompt.is_some() { Span::NEVER } else { Span::secs(2) })
    }
}

/// The height or the width of a terminal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Side(NonZeroU16);

impl Side {
    const fn new(cells: i64) -> Option<Self> {
        match (cells, NonZeroU16::new(cells as u16)) {
            (2..=1000, Some(cells)) => Some(Self(cells)),
            _ => None,
        }
    }

    pub fn cells(self) -> NonZeroU16 {
        self.0
    }
}

impl TryFrom<i64> for Side {
    type Error = &'static str;

    fn try_from(cells: i64) -> Result<Self, Self::Error> {
        Self::new(cells).ok_or("a terminal has from 2 to 1000 rows and columns")
    }
}

/// A regular expression, checked when the configuration is read.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Regex::new(&source).map(Self).map_err(|error| format!("not a regular expression: {error}"))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}
