//! What a task's work must pass, and how that has gone.

use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use super::Span;

/// A script that must succeed before the task does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// For bash, in the task's `cwd`.
    pub command: String,
    /// How often a failure goes back to the agent. Default: 2.
    #[serde(default = "Check::usual_retries")]
    pub retries: u32,
    /// Default: 15m.
    #[serde(default = "Check::usual_timeout")]
    pub timeout: Span,
    /// Patterns of files, as in `.gitignore`. A change to one fails the check.
    #[serde(default)]
    pub protect: Vec<String>,
}

/// A script alone, or with its settings.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum CheckOption {
    Whole(Check),
    Script(String),
}

impl Check {
    fn usual_retries() -> u32 {
        2
    }

    fn usual_timeout() -> Span {
        Span::secs(15 * 60)
    }
}

impl CheckOption {
    /// `None` for an empty script, which turns a project's check off.
    pub fn into_check(self) -> Option<Check> {
        let (retries, timeout) = (Check::usual_retries(), Check::usual_timeout());
        let check = match self {
            Self::Script(command) => Check { command, retries, timeout, protect: Vec::new() },
            Self::Whole(check) => check,
        };
        (!check.command.trim().is_empty()).then_some(check)
    }
}

impl From<String> for CheckOption {
    fn from(script: String) -> Self {
        Self::Script(script)
    }
}

/// By hand, since an untagged enum could not say which field is wrong.
impl<'de> Deserialize<'de> for CheckOption {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> de::Visitor<'de> for Either {
            type Value = CheckOption;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a script, or an object with a `command`")
            }

            fn visit_str<E>(self, script: &str) -> Result<CheckOption, E> {
                Ok(CheckOption::Script(script.to_owned()))
            }

            fn visit_map<M: de::MapAccess<'de>>(self, map: M) -> Result<CheckOption, M::Error> {
                Check::deserialize(de::value::MapAccessDeserializer::new(map))
                    .map(CheckOption::Whole)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

/// Where a setup or a check stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScriptState {
    Running,
    Passed,
    Failed,
    /// There is no verdict on the work as it now is.
    #[serde(other)]
    Skipped,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CheckReport {
    pub state: ScriptState,
    /// How often it has come to a verdict.
    pub runs: u32,
    /// The useful part of what it last printed, or why it was skipped.
    pub output: String,
}

/// What a script has done.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ran {
    /// How it went wrong, such as "exited with 1".
    pub failure: Option<String>,
    pub output: String,
    /// The hosts that it has reached only because it may reach any.
    pub hosts: Vec<String>,
}

/// The last merge of a task's work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Merged {
    /// Where the branch then stood.
    pub commit: String,
    pub into: String,
    /// The task's own last commit.
    pub work: String,
}

/// Whether one of `patterns` covers the file. One with no slash covers a name at any depth, and a
/// directory covers all that is in it.
pub fn is_covered(patterns: &[String], file: &Path) -> bool {
    let options =
        glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    patterns.iter().any(|pattern| {
        let pattern = pattern.trim().trim_end_matches('/');
        let anchored = pattern.trim_start_matches("./").trim_start_matches('/');
        let whole =
            if pattern.contains('/') { anchored.to_owned() } else { format!("**/{pattern}") };
        let whole = glob::Pattern::new(&whole);
        whole.is_ok_and(|it| file.ancestors().any(|part| it.matches_path_with(part, options)))
    })
}

#[test]
fn patterns_cover_files_as_people_expect() {
    let covers = |pattern: &str, file: &str| is_covered(&[pattern.to_owned()], file.as_ref());
    for pattern in
        ["tests", "tests/", "/tests", "./tests/", "tests/**", "tests/*", "*.py", "**/test_*.py"]
    {
        assert!(covers(pattern, "tests/unit/test_a.py"), "{pattern}");
    }
    for pattern in ["test", "/unit", "tests/*.py", "*.js"] {
        assert!(!covers(pattern, "tests/unit/test_a.py"), "{pattern}");
    }
}
