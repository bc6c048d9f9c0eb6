//! Following a task until it is done: its progress, its requests, Ctrl-C, and its outcome.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use reqwest::Method;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{
    ask::{self, Keyboard},
    client::Client,
    events::Events,
    outcome,
    output::{self, DIM, YELLOW},
    progress::Progress,
};
use crate::{
    api::{Respond, Stop, Task, TaskSummary, Until, Wait},
    task::{Event, EventKind, Reason, Request, RequestId, Span, Status, TaskId},
};

/// After this long in the queue, the user is told why nothing happens.
const SLOW_START: Duration = Duration::from_secs(2);

/// How a task is shown.
#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Format {
    /// Print the task as JSON
    #[arg(long)]
    pub json: bool,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
}

/// Follows one task at the terminal. Create it before the task is started, so that Ctrl-C always
/// stops the task.
#[derive(Debug)]
pub struct Follower {
    format: Format,
    keyboard: Option<Keyboard>,
    interrupts: Interrupts,
}

impl Follower {
    pub fn new(format: Format) -> Result<Self> {
        Ok(Self { format, keyboard: Keyboard::open(), interrupts: Interrupts::new()? })
    }

    pub fn can_ask(&self) -> bool {
        self.keyboard.is_some()
    }

    /// Shows what happens after the event `seq`.
    pub async fn follow(self, client: &Client, task: &TaskSummary, seq: u64) -> Result<ExitCode> {
        self.watch(client, task, seq, true).await
    }

    /// The same as one step of a command, which has an ending of its own.
    pub async fn wait_out(self, client: &Client, task: &TaskSummary, seq: u64) -> Result<ExitCode> {
        self.watch(client, task, seq, false).await
    }

    async fn watch(
        self,
        client: &Client,
        task: &TaskSummary,
        seq: u64,
        is_last: bool,
    ) -> Result<ExitCode> {
        let Self { format, keyboard, mut interrupts } = self;
        let (id, mut progress) = (task.task_id, Progress::new(format.quiet));
        progress.notice(DIM, &format!("task {}: {}, mode {}", id.short(), task.agent, task.mode));
        task.warnings
            .iter()
            .for_each(|warning| progress.notice(YELLOW, &format!("warning: {warning}")));
        let open = task.requests.iter().map(|request| (request.request_id, request.clone()));
        let mut watch = Watch { client, id, progress, keyboard, open: open.collect(), shown: None };

        let (ended, stopped_by) = tokio::select! {
            ended = watch.until_done(seq, task.status) => (ended, None),
            code = interrupts.next() => {
                watch.progress.end_line().line(YELLOW, "\nstopping; press Ctrl-C again to kill").show()?;
                match interrupts.stop(client, id).await {
                    Some(stopped) => (stopped.map(Some), Some(code)),
                    None => return Ok(code.into()),
                }
            }
        };
        watch.progress.end_line().show()?;
        let Some(ended) = ended? else {
            output::tell(YELLOW, outcome::shutdown_message(&id.short()));
            return Ok(outcome::exit_code(Status::Stopped).into());
        };
        if !is_last && outcome::exit_code(ended.summary.status) == 0 {
            return Ok(ExitCode::SUCCESS);
        } else if format.json {
            outcome::ignore_closed_stdout(output::print_json(&ended))?;
        } else {
            let answer = outcome::answer(client, &ended).await?;
            let on_screen = io::stdout().is_terminal() && io::stderr().is_terminal();
            if !(on_screen && watch.progress.ends_with(&answer)) {
                outcome::print_answer(&answer)?;
            }
        }
        let warnings = ended.summary.warnings.iter();
        warnings.filter(|warning| !task.warnings.contains(warning)).for_each(output::warn);
        outcome::explain(&ended)?;
        if !format.json {
            outcome::show_work(client, &ended.summary).await?;
        }
        Ok(stopped_by.unwrap_or(outcome::exit_code(ended.summary.status)).into())
    }
}

#[derive(Debug)]
pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
}

impl Interrupts {
    pub fn new() -> Result<Self> {
        let (interrupt, terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        Ok(Self { interrupt, terminate })
    }

    /// Waits for a signal, and returns the exit code that a shell would report for it.
    pub async fn next(&mut self) -> u8 {
        tokio::select! {
            _ = self.interrupt.recv() => 130,
            _ = self.terminate.recv() => 143,
        }
    }

    /// Stops the task. A second signal ends the grace period, and a third gives up waiting.
    async fn stop(&mut self, client: &Client, id: TaskId) -> Option<Result<Task>> {
        for grace in [None, Some(Span::ZERO)] {
            let stop = async |client: &Client| {
                client.json(client.task(Method::POST, id, "/stop").json(&Stop { grace })).await
            };
            tokio::select! {
                stopped = client.retry_across_restarts(stop) => return Some(stopped),
                _ = self.next() => {}
            }
        }
        None
    }
}

struct Watch<'a> {
    client: &'a Client,
    id: TaskId,
    progress: Progress,
    keyboard: Option<Keyboard>,
    open: BTreeMap<RequestId, Request>,
    /// The request that is on the screen, waiting for an answer.
    shown: Option<Request>,
}

impl Watch<'_> {
    /// Returns `None` if the daemon stopped the task at its shutdown and no longer answers.
    async fn until_done(&mut self, seq: u64, status: Status) -> Result<Option<Task>> {
        let mut events = Events::after(self.client, self.id, seq);
        let mut slow = std::pin::pin!(tokio::time::sleep(SLOW_START));
        let mut queued = status == Status::Queued;
        loop {
            self.show_next_request();
            self.progress.page.show()?;
            let typed = async {
                match (&mut self.keyboard, &self.shown) {
                    (Some(keyboard), Some(_)) => keyboard.line().await,
                    _ => std::future::pending().await,
                }
            };
            let batch = tokio::select! {
                batch = events.next() => batch?,
                line = typed => {
                    self.submit_answer(line.as_deref()).await;
                    continue;
                }
                () = &mut slow, if queued => {
                    let task = outcome::fetch(self.client, self.id, Wait::default).await?;
                    task.summary.queued_reason.inspect(|why| self.progress.notice(DIM, &format!("queued: {why}")));
                    queued = false;
                    continue;
                }
            };
            let mut done = batch.is_empty();
            let mut last_reason = None;
            for (event, _) in batch {
                if let EventKind::Status { status, reason, .. } = event.kind {
                    queued = status == Status::Queued;
                    slow.set(tokio::time::sleep(SLOW_START));
                    (done, last_reason) = (status.is_done(), reason);
                }
                self.handle_event(event);
            }
            if done {
                self.progress.page.show()?;
                // The status is published a little after its event, once no process is left.
                let wait = || Wait {
                    wait: Some(Span::secs(1)),
                    until: Some(Until::Done),
                    ..Wait::default()
                };
                if last_reason == Some(Reason::Shutdown) {
                    let last_request = self.client.task(Method::GET, self.id, "").query(&wait());
                    return Ok(self.client.json(last_request).await.ok());
                }
                let task = outcome::fetch(self.client, self.id, wait).await?;
                if task.summary.status.is_done() && task.summary.seq <= events.seq {
                    return Ok(Some(task));
                }
            }
        }
    }

    fn handle_event(&mut self, event: Event) {
        match &event.kind {
            // A request that was already open at the start may arrive as an event too.
            EventKind::Request(request) if self.shown.as_ref() != Some(request) => {
                _ = self.open.insert(request.request_id, request.clone())
            }
            EventKind::Answer(answer) => {
                self.open.remove(&answer.request_id);
                let shown = self.shown.take_if(|shown| shown.request_id == answer.request_id);
                if shown.is_some() && self.keyboard.is_some() {
                    self.progress.page.line(DIM, format!("(settled by {})", answer.by));
                }
            }
            _ => {}
        }
        self.progress.event(event);
    }

    fn show_next_request(&mut self) {
        if self.shown.is_some() {
            return;
        }
        let Some((_, request)) = self.open.pop_first() else { return };
        let page = self.progress.end_line();
        match &mut self.keyboard {
            Some(keyboard) => {
                keyboard.discard_typed();
                ask::describe(page, &request);
                ask::prompt(page, &request);
            }
            None => ask::describe_with_command(page, &self.id.short(), &request),
        }
        self.shown = Some(request);
    }

    async fn submit_answer(&mut self, line: Option<&str>) {
        let Some(request) = self.shown.take() else { return };
        let Some(respond) = ask::interpret(&request, line) else {
            ask::prompt(&mut self.progress.page, &request);
            return self.shown = Some(request);
        };
        let respond = Respond { actor: std::env::var("USER").ok(), ..respond };
        let route = format!("/requests/{}", request.request_id);
        let post = async |client: &Client| {
            client.send(client.task(Method::POST, self.id, &route).json(&respond)).await
        };
        // Someone else may have answered first, and the task goes on either way.
        if let Err(error) = self.client.retry_across_restarts(post).await {
            output::warn(format!("{error:#}"));
        }
    }
}
