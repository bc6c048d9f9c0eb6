//! What a caller may see and do.

use std::{path::Path, sync::Arc};

use reqwest::Url;

use super::Entry;
use crate::{
    api::{Code, Grant, Refusal},
    store::TaskDir,
    task::Mode,
};

/// The holder of a valid token.
#[derive(Debug, Clone)]
pub struct Caller(pub Arc<Grant>);

impl Caller {
    pub const MAIN: &str = "main";

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn is_main(&self) -> bool {
        self.name() == Self::MAIN
    }

    pub fn sees_all(&self) -> bool {
        self.is_main() || self.0.read_only
    }

    pub fn sees(&self, entry: &Entry) -> bool {
        self.sees_all() || entry.peek(|state| state.record.owner == self.name())
    }

    fn refuse(&self, what: impl std::fmt::Display) -> Result<(), Refusal> {
        Err(Code::Forbidden.because(format!("the token {:?} {what}", self.name())))
    }

    pub fn may_write(&self) -> Result<(), Refusal> {
        if self.0.read_only { self.refuse("is read-only; use one that may write") } else { Ok(()) }
    }

    pub fn may_administer(&self) -> Result<(), Refusal> {
        if self.is_main() { Ok(()) } else { self.refuse("may not do this; use the main token") }
    }

    /// Covers `allow` too, which answers in advance.
    pub(super) fn may_answer(&self) -> Result<(), Refusal> {
        self.may_write()?;
        if self.0.no_answer {
            return self
                .refuse("may not answer requests or pass `allow`; use another token for that");
        }
        Ok(())
    }

    /// `dir` is `None` for a scratch directory, which any token may have.
    pub(super) fn may_run(
        &self,
        agent: &str,
        mode: Mode,
        dir: Option<&Path>,
    ) -> Result<(), Refusal> {
        self.may_write()?;
        let Grant { agents, max_mode, roots, .. } = &*self.0;
        if !agents.is_empty() && !agents.iter().any(|name| name == agent) {
            return self.refuse(format_args!("may set `agent` only to {}", agents.join(", ")));
        }
        if let Some(max) = max_mode.filter(|max| mode > *max) {
            return self.refuse(format_args!("may not use `mode` {mode}; its widest is {max}"));
        }
        // Resolved on every call: a directory may have become a link since the task began.
        let inside = |dir: &Path| {
            let mut roots = roots.iter().filter_map(|root| root.canonicalize().ok());
            dir.canonicalize().is_ok_and(|dir| roots.any(|root| dir.starts_with(root)))
        };
        if !roots.is_empty() && dir.is_some_and(|dir| !inside(dir)) {
            let roots: Vec<_> = roots.iter().map(|root| root.display().to_string()).collect();
            return self.refuse(format_args!("may have its `cwd` only under {}", roots.join(", ")));
        }
        Ok(())
    }

    /// A task may be older than its owner's limits, since a name can be given to a new token.
    pub(super) fn may_continue(&self, entry: &Entry) -> Result<(), Refusal> {
        let record = entry.record();
        let origin = record.worktree.as_ref().map_or(&record.cwd, |worktree| &worktree.repository);
        let scratch = *origin == entry.dir.file(TaskDir::WORKSPACE);
        self.may_run(&record.agent, record.mode, (!scratch).then_some(origin))
    }

    /// A webhook makes the daemon connect where the caller says, so a named token needs leave.
    pub(super) fn may_call(&self, url: &Url) -> Result<(), Refusal> {
        // As URLs, not as text: `http://host` must not admit `http://host.example`.
        let admits = |prefix: Url| {
            let rest = url.path().strip_prefix(prefix.path().trim_end_matches('/'));
            prefix.origin() == url.origin()
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        if self.is_main()
            || self.0.webhooks.iter().filter_map(|prefix| prefix.parse().ok()).any(admits)
        {
            return Ok(());
        }
        self.refuse("may not use this `webhook`; create a token with `--webhook PREFIX`")
    }
}
