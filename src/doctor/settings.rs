//! The built-in CLIs' own files: where they are, and reading them without ever quoting them.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    profile::{Profile, jsonc, locate::Env},
    task::text,
};

/// A CLI whose files the doctor knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cli {
    Claude,
    Codex,
    Qwen,
    OpenCode,
    Gemini,
    Vibe,
    Copilot,
    Goose,
    Kilo,
}

impl Cli {
    /// Goes by the program's name, so that a second profile for the same CLI is recognised too.
    pub fn of(profile: &Profile) -> Option<Self> {
        Some(match Path::new(profile.program()).file_name()?.to_str()? {
            "claude" => Self::Claude,
            "codex" => Self::Codex,
            "qwen" => Self::Qwen,
            "opencode" => Self::OpenCode,
            "gemini" => Self::Gemini,
            "vibe-acp" | "vibe" => Self::Vibe,
            "copilot" => Self::Copilot,
            "goose" => Self::Goose,
            "kilo" | "kilocode" => Self::Kilo,
            _ => return None,
        })
    }

    /// Where it keeps the user's settings.
    pub fn dir(self, env: Env) -> PathBuf {
        env.path(match self {
            Self::Claude => &["$CLAUDE_CONFIG_DIR", "~/.claude"],
            Self::Codex => &["$CODEX_HOME", "~/.codex"],
            Self::Qwen => &["$QWEN_HOME", "~/.qwen"],
            Self::OpenCode => &["$XDG_CONFIG_HOME/opencode", "~/.config/opencode"],
            Self::Gemini => &["$GEMINI_CLI_HOME/.gemini", "~/.gemini"],
            Self::Vibe => &["$VIBE_HOME", "~/.vibe"],
            Self::Copilot => &["$COPILOT_HOME", "~/.copilot"],
            Self::Goose => {
                &["$GOOSE_PATH_ROOT/config", "$XDG_CONFIG_HOME/goose", "~/.config/goose"]
            }
            Self::Kilo => &["$XDG_CONFIG_HOME/kilo", "~/.config/kilo"],
        })
    }

    pub fn user_files(self, env: Env) -> Vec<PathBuf> {
        let dir = self.dir(env);
        match self {
            Self::Claude => vec![env.path(&["$CLAUDE_CONFIG_DIR/.claude.json", "~/.claude.json"])],
            Self::Codex | Self::Vibe => vec![dir.join("config.toml")],
            Self::Qwen | Self::Gemini => vec![dir.join("settings.json")],
            Self::OpenCode => (["config.json", "opencode.json", "opencode.jsonc"].iter())
                .map(|name| dir.join(name))
                .chain(env.get("OPENCODE_CONFIG").map(PathBuf::from))
                .collect(),
            Self::Copilot => vec![dir.join("config.json"), dir.join("mcp-config.json")],
            Self::Goose => vec![dir.join("config.yaml")],
            Self::Kilo => {
                ["config.json", "kilo.json", "kilo.jsonc", "opencode.json", "opencode.jsonc"]
                    .iter()
                    .map(|name| dir.join(name))
                    .chain(env.get("KILO_CONFIG").map(PathBuf::from))
                    .collect()
            }
        }
    }

    /// The key under which its files list MCP servers.
    pub fn mcp_key(self) -> &'static str {
        match self {
            Self::Claude | Self::Qwen | Self::Gemini | Self::Copilot => "mcpServers",
            Self::Codex | Self::Vibe => "mcp_servers",
            Self::OpenCode | Self::Kilo => "mcp",
            Self::Goose => "extensions",
        }
    }

    pub fn project_files(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[".mcp.json"],
            Self::Codex => &[".codex/config.toml"],
            Self::Qwen => &[".qwen/settings.json"],
            Self::OpenCode => &["opencode.json", "opencode.jsonc"],
            Self::Gemini => &[".gemini/settings.json"],
            Self::Vibe => &[".vibe/config.toml"],
            Self::Copilot => &[".mcp.json", ".github/mcp.json"],
            Self::Goose => &[],
            Self::Kilo => &[
                "kilo.json",
                "kilo.jsonc",
                "opencode.json",
                "opencode.jsonc",
                ".kilo/kilo.json",
                ".kilo/kilo.jsonc",
            ],
        }
    }
}

/// Reads TOML, YAML, or JSON with or without comments. A missing file is null.
///
/// The error gives only the line number: a parser's own message could quote a secret.
pub fn read(file: &Path) -> Result<Value, String> {
    let warning = |what: String| format!("{} {what}, so it was skipped", file.display());
    // Opening a pipe would wait for ever.
    let content = fs::metadata(file).and_then(|metadata| match metadata.is_file() {
        true => fs::read_to_string(file),
        false => Err(io::Error::other("it is not a file")),
    });
    let content = match content {
        Ok(content) => content,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Value::Null),
        Err(error) => return Err(warning(format!("cannot be read ({error})"))),
    };
    let content = content.trim_start_matches('\u{feff}');
    let parsed = if content.trim().is_empty() {
        Ok(Value::Null)
    } else if file.extension().is_some_and(|extension| extension == "toml") {
        toml::from_str(content).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            text::head(content, offset).matches('\n').count() + 1
        })
    } else if file.extension().is_some_and(|extension| extension == "yaml") {
        yaml_serde::from_str(content).map_err(|error| error.location().map_or(1, |at| at.line()))
    } else {
        jsonc::parse(content).map_err(|error| error.line_display())
    };
    parsed.map_err(|line| warning(format!("is damaged at line {line}")))
}
