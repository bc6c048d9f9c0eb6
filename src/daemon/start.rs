//! Start: checks everything first, then puts a whole task directory in place with one rename.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Accepted, Caller, Daemon, Entry, Key, attachments::Files, lock, supervise};
use crate::{
    api::{Code, Refusal, Start, Webhook},
    config, git,
    profile::Profile,
    store::{self, Journal, TaskDir},
    task::{
        Delivery, FORMAT, Message, Metadata, Mode, Record, Span, Status, TaskId, Time, Timeouts,
        text,
    },
};

const SCRATCH: &str =
    "no `cwd` was given, so the task works in a scratch directory that is deleted with it";

impl Daemon {
    pub async fn start(
        self: &Arc<Self>,
        caller: Caller,
        start: Start,
        key: Option<Key>,
    ) -> Result<Accepted, Refusal> {
        self.blocking(move |daemon| {
            daemon.once(key.as_ref(), || daemon.create(&caller, start, None, key.as_ref()))
        })
        .await
    }

    pub(super) fn create(
        self: &Arc<Self>,
        caller: &Caller,
        mut start: Start,
        conversation: Option<&str>,
        key: Option<&Key>,
    ) -> Result<Accepted, Refusal> {
        caller.may_write()?;
        let files = Files::decode(start.attachments.take(), &self.config.limits)?;
        self.check_text(
            if conversation.is_some() { "message" } else { "prompt" },
            &start.prompt,
            &files,
        )?;
        let mut record = self.plan(caller, &start)?;
        record.conversation = conversation.map(str::to_owned);
        if let Some(webhook) = &start.webhook {
            self.check_webhook(caller, webhook)?;
        }
        let _place = self.reserve_place(&record.agent)?;

        let (id, delivery) = (record.task_id, Delivery::Started);
        let first = Message { text: start.prompt, by: record.owner.clone(), ..Message::default() };
        let draft = TaskDir::new(self.home.staging().join(id.to_string()));
        let written = self.write_task(&draft, record, (first, files), start.webhook.as_ref(), key);
        let record = written.inspect_err(|_| drop(fs::remove_dir_all(draft.path())))?;

        let entry = Entry::new(self.home.task(id), record);
        let changing = entry.change();
        self.registry.insert(&entry);
        lock(&self.queue).push(&entry.record());
        self.announce(&entry);
        if start.webhook.is_some() {
            self.send_webhooks(&entry);
        }
        drop(changing);
        self.dispatch();
        Ok(Accepted { entry, message_id: 1, delivery })
    }

    fn write_task(
        &self,
        draft: &TaskDir,
        record: Record,
        (mut first, files): (Message, Files),
        webhook: Option<&Webhook>,
        key: Option<&Key>,
    ) -> std::io::Result<Record> {
        let (id, dir) = (record.task_id, self.home.task(record.task_id));
        store::create_private_dir(draft.path())?;
        if record.worktree.is_none() && record.cwd == dir.file(TaskDir::WORKSPACE) {
            fs::create_dir(draft.file(TaskDir::WORKSPACE))?;
        }
        first.attachments = files.store(draft, 1)?;
        first.receipt = self.receipt(key, (id, 1), Delivery::Started)?;
        if let Some(webhook) = webhook {
            super::webhook::store_target(draft, webhook)?;
            self.open_outbox(id, 0)?;
        }
        let record = Journal::create(draft, record, first)?;
        fs::rename(draft.path(), dir.path())?;
        store::sync_dir(&self.home.tasks())
            .inspect_err(|_| drop(fs::remove_dir_all(dir.path())))?;
        Ok(record)
    }

    /// Decides everything about a new task, and writes nothing.
    fn plan(&self, caller: &Caller, start: &Start) -> Result<Record, Refusal> {
        let (agent, profile) = self.choose_agent(caller, start.agent.as_deref())?;
        let mode = choose_mode(caller, agent, profile, start.mode)?;
        let timeouts = check_options(agent, profile, start)?;
        let allow = start.allow.clone().unwrap_or_default();
        if !allow.is_empty() {
            caller.may_answer()?;
        }
        self.check_metadata(start.metadata.as_ref())?;
        let parent = start.parent.as_deref().map(|id| self.check_parent(caller, id)).transpose()?;
        let cwd = start.cwd.as_deref().map(resolve_cwd).transpose()?;
        caller.may_run(agent, mode, cwd.as_deref())?;

        let (task_id, now) = (TaskId::random(), Time::now());
        let dir = self.home.task(task_id);
        let workspace = dir.file(TaskDir::WORKSPACE);
        let (cwd, worktree) = match (cwd, start.worktree.unwrap_or(false)) {
            (Some(cwd), true) => {
                let plan = git::plan(&cwd, &workspace, &format!("subagentd/{}", task_id.short()));
                let plan = plan.map_err(|error| {
                    Refusal::invalid("worktree", format_args!("cannot be made: {error}"))
                })?;
                caller.may_run(agent, mode, Some(&plan.worktree.repository))?;
                (plan.cwd, Some(Box::new(plan.worktree)))
            }
            (None, true) => {
                return Err(Refusal::invalid("worktree", "needs a `cwd` inside a git repository"));
            }
            (cwd, false) => (cwd.unwrap_or(workspace), None),
        };
        let mut record = Record {
            format: FORMAT,
            task_id,
            status: Status::Queued,
            reason: None,
            error: None,
            warnings: start.cwd.is_none().then(|| SCRATCH.to_owned()).into_iter().collect(),
            agent: agent.to_owned(),
            protocol: profile.protocol,
            command: profile.command.clone(),
            cwd,
            mode,
            model: start.model.clone(),
            allow,
            timeouts,
            title: text::one_line(&start.prompt, 80),
            owner: caller.name().to_owned(),
            conversation: None,
            conversation_closed: false,
            parent: parent.as_ref().map(|parent| parent.task_id),
            depth: parent.map_or(0, |parent| parent.depth + 1),
            worktree,
            metadata: start.metadata.clone().unwrap_or_default(),
            turn: 0,
            final_turn: None,
            seq: 0,
            inbox_seen: 0,
            pending: Vec::new(),
            requests: Vec::new(),
            last_request_id: 0,
            remembered: Vec::new(),
            denied_count: 0,
            usage: Default::default(),
            session_id: None,
            session_usage: Default::default(),
            pid: None,
            keeper_pid: None,
            pid_started: None,
            boot_id: None,
            exit_code: None,
            created_at: now,
            queued_at: now,
            started_at: None,
            updated_at: now,
            finished_at: None,
            stdout_file: dir.file(TaskDir::STDOUT),
            final_file: dir.file(TaskDir::FINAL),
        };
        if !self.sharing_directory(&record).is_empty() {
            record.warn(supervise::SHARED_DIRECTORY.to_owned());
        }
        Ok(record)
    }

    /// The agent that a start without one gets.
    pub fn default_agent(&self) -> Option<&str> {
        self.config.default_agent.as_deref().or_else(|| {
            let mut coding =
                self.config.profiles().filter(|(_, profile)| crate::driver::takes_prose(profile));
            Some(coding.find(|(_, profile)| profile.locate().is_some())?.0)
        })
    }

    fn choose_agent<'a>(
        &'a self,
        caller: &'a Caller,
        asked: Option<&'a str>,
    ) -> Result<(&'a str, &'a Profile), Refusal> {
        let granted = &caller.0.agents;
        let default = || {
            let usual = self
                .default_agent()
                .filter(|name| granted.is_empty() || granted.iter().any(|g| g == name));
            let is_coding =
                |name: &&str| self.config.agents.get(*name).is_some_and(crate::driver::takes_prose);
            usual.or_else(|| granted.iter().map(String::as_str).find(is_coding))
        };
        let name = asked.or_else(default).ok_or_else(|| {
            Code::AgentMissing.because(
                "`agent` is not given and no coding CLI is installed; install one (`subagentd doctor` \
                 says how), or pass \"agent\": \"shell\" to run a bash script",
            )
        })?;
        Ok((name, self.installed_profile(name)?))
    }

    pub(super) fn installed_profile(&self, name: &str) -> Result<&Profile, Refusal> {
        let profile = self.config.agents.get(name).ok_or_else(|| {
            let known: Vec<_> = self.config.profiles().map(|(name, _)| name).collect();
            let name = text::head(name, 60);
            Code::UnknownAgent
                .because(format!("`agent` {name:?} is unknown; use one of {}", known.join(", ")))
        })?;
        if profile.locate().is_none() {
            let remedy = match &profile.install {
                Some(command) => format!("install it with `{command}`"),
                None => "install it, or set `command` in its profile".to_owned(),
            };
            let program = profile.program();
            let detail =
                format!("`agent` {name:?} is not installed (`{program}` was not found); {remedy}");
            return Err(Code::AgentMissing.because(detail));
        }
        Ok(profile)
    }

    fn check_parent(&self, caller: &Caller, id: &str) -> Result<Arc<Record>, Refusal> {
        let found = self.find(caller, id);
        let parent = found
            .map_err(|refusal| Refusal::invalid("parent", format_args!("is wrong: {refusal}")))?;
        let (parent, limit) = (parent.record(), self.config.limits.task_depth);
        if parent.depth + 1 >= limit {
            return Err(Code::TooDeep.because(format!(
                "`parent` is already {limit} tasks deep, the limit; do the work in that task, or \
                 raise `limits.task_depth`"
            )));
        }
        Ok(parent)
    }

    pub(super) fn check_metadata(&self, metadata: Option<&Metadata>) -> Result<(), Refusal> {
        let limit = self.config.limits.metadata_bytes;
        if metadata.is_some_and(|metadata| {
            serde_json::to_vec(metadata).is_ok_and(|json| json.len() > limit)
        }) {
            return Err(Code::TooLarge
                .because(format!("`metadata` is over {limit} bytes; store a key to it instead")));
        }
        Ok(())
    }

    /// Holds a place in the queue until the returned value is dropped.
    pub(super) fn reserve_place(&self, agent: &str) -> Result<impl Drop + use<'_>, Refusal> {
        struct Place<'a>(&'a Daemon);
        impl Drop for Place<'_> {
            fn drop(&mut self) {
                lock(&self.0.queue).reserved -= 1;
            }
        }
        let (mut queue, limit) = (lock(&self.queue), self.config.limits.queue_length);
        let max_running = self.config.max_running.get();
        if queue.backlog(agent, max_running, |agent| self.max_of_agent(agent)) > limit {
            let remedy = "try again later, or raise `limits.queue_length`";
            return Err(
                Code::QueueFull.because(format!("{limit} tasks are queued already; {remedy}"))
            );
        }
        queue.reserved += 1;
        Ok(Place(self))
    }
}

fn choose_mode(
    caller: &Caller,
    agent: &str,
    profile: &Profile,
    asked: Option<Mode>,
) -> Result<Mode, Refusal> {
    let capabilities = crate::driver::Capabilities::of(profile);
    let widest = caller.0.max_mode.unwrap_or(Mode::Full).min(capabilities.default_mode);
    let default = capabilities.modes.iter().copied().rfind(|mode| *mode <= widest);
    let mode = asked.or(default).unwrap_or(capabilities.default_mode);
    if !capabilities.modes.contains(&mode) {
        let modes: Vec<_> = capabilities.modes.iter().map(Mode::to_string).collect();
        let detail =
            format!("agent {agent:?} cannot be held to `mode` {mode}; use {}", modes.join(" or "));
        return Err(Code::Unsupported.because(detail));
    }
    Ok(mode)
}

fn check_options(agent: &str, profile: &Profile, start: &Start) -> Result<Timeouts, Refusal> {
    let (can, usual) = (
        crate::driver::Capabilities::of(profile),
        crate::driver::Abilities::of(profile.protocol).default_timeouts(),
    );
    let allow = start.allow.as_deref().unwrap_or_default();
    let lacking = [
        ("model", start.model.is_some() && !can.model),
        ("allow", !allow.is_empty() && !can.approvals),
        ("keep_alive", start.keep_alive.is_some_and(|span| span != Span::ZERO) && !can.keep_alive),
    ];
    if let Some((field, _)) = lacking.into_iter().find(|(_, lacks)| *lacks) {
        let remedy = "leave it out; GET /v1/agents lists what each can do";
        return Err(Code::Unsupported
            .because(format!("agent {agent:?} does not support `{field}`; {remedy}")));
    }
    // It becomes an argument of the CLI.
    let unfit = |name: &str| {
        name.is_empty()
            || name.len() > 200
            || name.starts_with('-')
            || name.contains(char::is_control)
    };
    if start.model.as_deref().is_some_and(unfit) {
        return Err(Refusal::invalid(
            "model",
            "is not a model's name; give the name that the CLI uses",
        ));
    }
    if allow.len() > 256 || allow.iter().any(|entry| entry.trim().is_empty() || entry.len() > 1024)
    {
        return Err(Refusal::invalid(
            "allow",
            "takes up to 256 commands of 1 to 1,024 bytes, such as \"cargo test\"",
        ));
    }
    for (field, span) in [("timeout", start.timeout), ("stall_timeout", start.stall_timeout)] {
        if span == Some(Span::ZERO) {
            return Err(Refusal::invalid(field, "is zero; give a duration, or \"never\""));
        }
    }
    Ok(Timeouts {
        turn: start.timeout.unwrap_or(usual.turn),
        stall: start.stall_timeout.unwrap_or(usual.stall),
        request: start.request_timeout.unwrap_or(usual.request),
        keep_alive: start.keep_alive.unwrap_or(usual.keep_alive),
    })
}

pub(super) fn resolve_cwd(cwd: &str) -> Result<PathBuf, Refusal> {
    let refuse =
        |why: &str| Refusal::invalid("cwd", format_args!("{:?} {why}", text::head(cwd, 300)));
    let expanded = config::expand_home(cwd);
    if !Path::new(&expanded).is_absolute() {
        return Err(refuse("is relative; give an absolute path, or one that starts with ~/"));
    }
    match Path::new(&expanded).canonicalize() {
        Ok(path) if path.to_str().is_none() => {
            Err(refuse("leads to a path that is not UTF-8; rename it"))
        }
        Ok(path) if path.is_dir() => Ok(path),
        Ok(_) => Err(refuse("is not a directory; give the directory to work in")),
        Err(error) => {
            Err(refuse(&format!("cannot be used ({error}); give a directory that exists")))
        }
    }
}
