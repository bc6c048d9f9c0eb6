//! Tells the machine what happens, and performs its effects.

use std::{
    collections::VecDeque,
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use bytesize::ByteSize;

use super::{
    Launch,
    cli::CliProcess,
    doors::{Context, Doors},
    prompt,
};
use crate::{
    git::{self, Job, Subject},
    life::{self, Cli, Effect, Git, Input, Judgement, Machine, Now, Output},
    os::{self, Child, FifoReader, Signals, Stream, Sweep, Wake},
    policy::{Disk, Policy, Verdict},
    script::{Script, Site},
    store::{Journal, TaskDir},
    task::{Command, EventKind, Failure, Mode, Operation, PrivateOptions, Reason, Time},
};

/// Reads between two looks at the inbox and the deadlines.
const BATCH_READS: usize = 8;
/// More than the largest pipe holds. Bounded, since a process that we cannot kill may still write.
const DRAIN_READS: usize = 256;
/// During a flood, output gathers in the pipe for this long, so that it comes in few, full reads.
const GATHER: Duration = Duration::from_micros(500);

pub struct Runner<'a> {
    launch: &'a Launch,
    dir: &'a TaskDir,
    machine: Machine,
    journal: Journal,
    options: PrivateOptions,
    /// Made when it is first needed, and again after new settings or rules.
    policy: Option<Policy>,
    signals: Signals,
    fifo: FifoReader,
    inbox_due: bool,
    cli: Option<CliProcess>,
    helper: Option<Helper>,
    /// Set once all processes are to end: when SIGKILL is due.
    kill_at: Option<Instant>,
    sweep: Option<Sweep>,
    gather_until: Option<Instant>,
    /// When to measure its memory next. Without a limit, never.
    memory_due: Option<Instant>,
}

/// Git, or a script.
struct Helper {
    child: Child,
    /// Makes the machine's input from what it has written.
    report: fn(&[u8]) -> Input,
}

fn now() -> Now {
    Now { instant: Instant::now(), time: Time::now() }
}

impl<'a> Runner<'a> {
    pub fn new(
        launch: &'a Launch,
        dir: &'a TaskDir,
        signals: Signals,
        fifo: FifoReader,
    ) -> io::Result<Self> {
        let (journal, record) = Journal::open(dir)?;
        let (pending, options) = (dir.pending(&record)?, dir.options(record.spec())?);
        Ok(Self {
            launch,
            dir,
            machine: Machine::new(launch.settings(dir, &options)?, record, &pending, now()),
            journal,
            options,
            policy: None,
            signals,
            fifo,
            inbox_due: true,
            cli: None,
            helper: None,
            kill_at: None,
            sweep: None,
            gather_until: None,
            memory_due: None,
        })
    }

    pub fn run(mut self) -> io::Result<()> {
        while !self.machine.is_finished() {
            if std::mem::take(&mut self.inbox_due) {
                self.read_inbox();
                continue;
            }
            self.reap();
            self.tend_doors();
            self.limit_memory();
            if self.machine.next_deadline().is_some_and(|at| at <= Instant::now()) {
                self.feed(Input::Tick);
            }
            if let Err(error) = self.store_screen(false).and(self.commit_unless_ending()) {
                self.feed(Input::Failed(Failure::storage(&error)));
            }
            let sweep_again = self.end_processes();
            if !self.inbox_due {
                self.wait(sweep_again)?;
            }
        }
        self.journal.commit(self.machine.record())
    }

    /// Gives the machine an input, and then the answers to its effects.
    fn feed(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            if let (Input::Failed(_), Some(cli)) = (&input, &mut self.cli) {
                cli.give_up();
            }
            let mut failed = false;
            for effect in self.machine.handle(input, now()) {
                if !(failed && effect.reaches_cli()) {
                    let answer =
                        self.perform(effect).unwrap_or_else(|why| Some(Input::Failed(why)));
                    failed |= matches!(answer, Some(Input::Failed(_)));
                    inputs.extend(answer);
                }
            }
        }
    }

    fn perform(&mut self, effect: Effect) -> Result<Option<Input>, Failure> {
        let storage = |error: io::Error| Failure::storage(&error);
        let (child, spec) =
            (self.cli.as_mut().map(|cli| &mut cli.child), self.machine.record().spec());
        match (effect, child) {
            (Effect::Store(write), _) => self.journal.perform(write).map_err(storage)?,
            (Effect::ReadInbox, _) => self.inbox_due = true,
            (Effect::Compose(mut wanted), child) => {
                wanted
                    .addition
                    .extend(self.launch.briefing_in_prompt(spec).filter(|_| child.is_none()));
                // The history is read from the events.
                self.journal.write_events().map_err(storage)?;
                let prompt = prompt::compose(self.dir, &wanted, self.launch.profile.script);
                return Ok(Some(Input::Cli(
                    prompt.map_err(storage).map_or_else(Cli::NotComposed, Cli::Composed),
                )));
            }
            (Effect::Judge(operation), _) => {
                return Ok(Some(Input::Cli(Cli::Judged(self.judge(&operation)))));
            }
            (Effect::AnswerKnock(id, reply), _) => {
                return Ok(self
                    .at_doors(|doors, task, _| doors.answer(id, reply, task))
                    .map(Input::Cli));
            }
            (Effect::BookStart, _) => {
                let pause = self.launch.book_start(self.dir, spec).map_err(storage)?;
                return Ok(Some(Input::MayStartIn(pause)));
            }
            (Effect::Spawn(invocation), _) => {
                let (task, news);
                task = (self.machine.record(), &self.options);
                (self.cli, news) = CliProcess::spawn(self.launch, self.dir, task, &invocation)?;
                return Ok(Some(Input::Cli(news)));
            }
            (Effect::WriteStdin(bytes), Some(child)) => child.write(bytes),
            (Effect::CloseStdin, Some(child)) => child.close_stdin(),
            (Effect::SpareRunning, Some(child)) => child.spare_running(),
            (Effect::KillCommands, Some(child)) => child.kill_commands(),
            (
                Effect::WriteStdin(_)
                | Effect::CloseStdin
                | Effect::SpareRunning
                | Effect::KillCommands,
                None,
            ) => {}
            (Effect::Prepare, _) => {
                let report = |reply: &[u8]| Input::Git(Git::Prepared(git::read_reply(reply)));
                return Ok(self.start_git(Job::to_prepare(self.machine.record()), report));
            }
            (Effect::CountChanges, _) => {
                let job = Subject::of(spec, false).map(|it| Job::Count(it, spec.protected()));
                let report = |reply: &[u8]| Input::Git(Git::Counted(git::read_reply(reply)));
                return Ok(self.start_git(job, report));
            }
            (Effect::RunScript(which), _) => return Ok(self.start_script(which)),
            (Effect::EndProcesses { kill_at }, _) => self.kill_at = Some(kill_at),
        }
        Ok(None)
    }

    fn judge(&mut self, operation: &Operation) -> Judgement {
        let record = self.machine.record();
        let policy = self.policy.get_or_insert_with(|| self.launch.policy(self.dir, record));
        // The settings may have changed to a sandbox that this run is not in.
        let is_loose =
            record.spec().is_sandboxed() && self.cli.as_ref().is_some_and(|it| it.doors.is_none());
        policy.mode = record.spec().mode.min(if is_loose { Mode::Edit } else { Mode::Unknown });
        match policy.judge(operation, &Disk) {
            verdict @ Verdict::Ask(_) => {
                Judgement { verdict, rules: policy.suggest(operation, &Disk) }
            }
            verdict => verdict.into(),
        }
    }

    fn at_doors<T: Default>(
        &mut self,
        work: impl FnOnce(&mut Doors, &Context, &Machine) -> T,
    ) -> T {
        let Some(doors) = self.cli.as_mut().and_then(|cli| cli.doors.as_mut()) else {
            return T::default();
        };
        let (launch, dir, record) = (self.launch, self.dir, self.machine.record());
        let unconfined = &|program: &str| launch.unconfined_command(dir, record.spec(), program);
        work(
            doors,
            &Context { record, policy: &|| launch.policy(dir, record), unconfined },
            &self.machine,
        )
    }

    fn tend_doors(&mut self) {
        let news =
            self.at_doors(|doors, task, machine| doors.tend(task, |id| machine.asks_about(id)));
        news.into_iter().for_each(|news| self.feed(Input::Cli(news)));
    }

    fn limit_memory(&mut self) {
        let limit = self.machine.record().spec().budget.memory;
        let Some(limit) = limit.filter(|_| self.machine.runs_its_own_programs()) else {
            return self.memory_due = None;
        };
        if self.memory_due.is_some_and(|due| Instant::now() < due) {
            return;
        }
        let (pause, excess) = os::limit_memory(limit.as_u64());
        self.memory_due = Some(Instant::now() + pause);
        if let Some(excess) = excess {
            let (used, killed) = (ByteSize(excess.used), os::name_some(&excess.killed));
            let message =
                format!("its processes took {used}, over its budget of {limit}; most by {killed}");
            self.feed(Input::OutOfMemory(Failure::new(Reason::Memory, message)));
        }
    }

    fn start_git(&mut self, job: Option<Job>, report: fn(&[u8]) -> Input) -> Option<Input> {
        self.start_helper(job.map(|job| job.command(self.launch.limits.git())), report)
    }

    fn start_script(&mut self, which: life::Script) -> Option<Input> {
        let (record, Launch { rules, profile: agent, .. }) = (self.machine.record(), self.launch);
        let site = Site { dir: self.dir, record, rules, agent };
        let script = if which == life::Script::Setup { site.setup() } else { site.check() };
        self.start_helper(script.map(|it| it.helper()), |reply| {
            Input::Script(Script::read_reply(reply))
        })
    }

    fn start_helper(
        &mut self,
        command: Option<io::Result<std::process::Command>>,
        report: fn(&[u8]) -> Input,
    ) -> Option<Input> {
        let command = command.unwrap_or_else(|| Err(io::Error::other("the task has no such step")));
        match command.and_then(|command| Child::spawn(command, None)) {
            Ok(child) => self.helper = Some(Helper { child, report }),
            Err(error) => return Some(report(error.to_string().as_bytes())),
        }
        None
    }

    /// A script's helper writes whole lines, and few enough for a pipe to keep them together.
    fn read_progress(&mut self) {
        let Some(helper) = &mut self.helper else { return };
        let lines = helper.child.read(Stream::Out, EventKind::TEXT_BYTES);
        if !lines.is_empty() {
            self.feed(Input::Progress(String::from_utf8_lossy(&lines).into_owned()));
        }
    }

    fn read_inbox(&mut self) {
        while !self.machine.is_finished() {
            let number = self.machine.record().inbox_seen + 1;
            match self.dir.command(number) {
                Ok(Some(command)) => {
                    self.policy
                        .take_if(|_| matches!(command, Command::Settings(_) | Command::Answer(_)));
                    self.feed(Input::Command(number, command));
                }
                Ok(None) => break,
                Err(error) => {
                    self.feed(Input::Failed(Failure::storage(&error)));
                    break;
                }
            }
        }
        self.feed(Input::InboxRead);
    }

    /// Returns whether any descendant is left.
    fn reap(&mut self) -> bool {
        let mut ended = Vec::new();
        let any_left = os::reap(|pid, status| ended.push((pid, status)));
        for ended in ended.into_iter().map(Some).chain([None]) {
            if let Some(status) = self.cli.as_mut().and_then(|cli| cli.exit_status(ended)) {
                self.feed(Input::Cli(Cli::Exited(status)));
            } else if self
                .helper
                .as_mut()
                .zip(ended)
                .is_some_and(|(helper, it)| helper.child.note_exit(it.0))
            {
                self.kill_at = Some(Instant::now());
            }
        }
        any_left
    }

    /// If nothing is left to end, the task's next step follows at once, and one commit covers both.
    fn commit_unless_ending(&mut self) -> io::Result<()> {
        match self.kill_at.is_some() && !self.reap() {
            true => Ok(()),
            false => self.journal.commit(self.machine.record()),
        }
    }

    /// Moves the end of the processes along, if it is due. Returns when to do so again.
    fn end_processes(&mut self) -> Option<Instant> {
        let kill_at = self.kill_at?;
        let mut warnings = Vec::new();
        if self.reap() {
            let Some(sweep) = &mut self.sweep else {
                let sweep = self.sweep.insert(Sweep::begin(kill_at));
                let child = self.cli.as_ref().map(|cli| &cli.child);
                sweep.found.retain(|it| child.is_none_or(|child| !child.is_wrapper(it.pid)));
                if !sweep.found.is_empty() {
                    let left = os::name_some(&sweep.found);
                    self.feed(Input::Cli(Cli::Leftovers(left)));
                }
                return Some(Instant::now());
            };
            sweep.hurry(kill_at);
            match sweep.step() {
                Ok(again) => return Some(again),
                Err(survivors) => warnings.push(os::unkillable(&survivors)),
            }
        }
        let input = match self.helper.take() {
            Some(Helper { mut child, report }) => {
                report(&child.read(Stream::Err, Job::REPLY_BYTES))
            }
            None => {
                let doors = self.cli.as_mut().and_then(|cli| cli.doors.take());
                warnings.extend(doors.into_iter().flat_map(|doors| doors.sandbox.close()));
                Input::Gone { stderr_tail: self.drain(), warnings }
            }
        };
        (self.kill_at, self.sweep, self.gather_until) = (None, None, None);
        self.feed(input);
        None
    }

    /// Reads the CLI's last output, and returns the end of its stderr. It never waits for the end
    /// of a pipe: something that we could not kill may hold it open.
    fn drain(&mut self) -> String {
        self.read(Stream::Out, DRAIN_READS);
        self.read(Stream::Err, DRAIN_READS);
        if let Some(last) = self.cli.as_mut().map(CliProcess::finish_output) {
            self.feed_output(last);
        }
        if let Err(error) = self.store_screen(true) {
            self.feed(Input::Failed(Failure::storage(&error)));
        }
        // This frees its reserve: the answer and the outcome are next, and may need the room.
        self.cli.take().map(|cli| cli.stderr_tail()).unwrap_or_default()
    }

    /// Sleeps until something happens, and passes that on.
    fn wait(&mut self, sweep_again: Option<Instant>) -> io::Result<()> {
        let child = self.cli.as_ref().map(|cli| &cli.child);
        let output = |stream| child.and_then(|child| child.output(stream));
        let stdout = output(Stream::Out).filter(|_| self.gather_until.is_none());
        let doors = self.cli.as_ref().and_then(|cli| cli.doors.as_ref());
        let [launcher, logins, gate] = doors.map_or([None; 3], |doors| doors.sandbox.wakers());
        let (signals, fifo) = (Some(self.signals.as_fd()), Some(self.fifo.as_fd()));
        let helper = self.helper.as_ref().and_then(|helper| helper.child.output(Stream::Out));
        let readers = [signals, fifo, stdout, output(Stream::Err), helper, launcher, logins, gate];
        let screen_due = self.cli.as_ref().and_then(|cli| cli.screen_due);
        let deadlines = [
            sweep_again,
            self.machine.next_deadline(),
            screen_due,
            self.gather_until,
            self.memory_due,
        ];
        let deadline = deadlines.into_iter().flatten().min();
        let [signalled, woken, out, err, progress, ..] =
            os::wait_for(readers, child.and_then(Child::awaited_stdin), deadline)?;

        self.cli.iter_mut().for_each(|cli| cli.child.flush());
        if signalled && self.signals.asked_to_end() {
            self.feed(Input::Stop(Reason::Shutdown));
        }
        if woken {
            self.read_fifo();
        }
        if progress {
            self.read_progress();
        }
        if err {
            self.read(Stream::Err, 1);
        }
        self.gather_until = self.gather_until.filter(|until| *until > Instant::now());
        let emptied = out && self.read(Stream::Out, BATCH_READS);
        if emptied && self.cli.as_ref().is_some_and(CliProcess::is_flooding) {
            self.gather_until = Some(Instant::now() + GATHER);
        }
        Ok(())
    }

    fn read_fifo(&mut self) {
        let wakes = self.fifo.read();
        self.read_inbox();
        for wake in wakes {
            match wake {
                Wake::Inbox => {}
                Wake::Stop => self.feed(Input::Stop(Reason::Requested)),
                Wake::Shutdown => self.feed(Input::Stop(Reason::Shutdown)),
                Wake::Yield => self.feed(Input::Yield),
            }
        }
    }

    /// Reads until the stream is empty, but at most `times`. Returns whether it was emptied.
    fn read(&mut self, stream: Stream, times: usize) -> bool {
        for _ in 0..times {
            let Some(stored) = self.cli.as_mut().and_then(|cli| cli.read(stream)) else {
                return true;
            };
            self.feed_output(stored);
            if let Some(Err(failure)) = self.cli.as_mut().map(CliProcess::check_limit) {
                self.feed(Input::Failed(failure));
            }
        }
        false
    }

    fn feed_output(&mut self, stored: Result<Vec<Output>, Failure>) {
        match stored {
            Ok(all) => {
                all.into_iter().for_each(|output| self.feed(Input::Cli(Cli::Output(output))))
            }
            Err(failure) => self.feed(Input::Failed(failure)),
        }
    }

    /// Stores a terminal's screen if it has changed, and the caller may be about to look.
    fn store_screen(&mut self, at_once: bool) -> io::Result<()> {
        let at_once = at_once || self.machine.record().status().needs_caller();
        let is_due = |due: Instant| at_once || due <= Instant::now();
        match self.cli.as_mut().filter(|cli| cli.screen_due.is_some_and(is_due)) {
            Some(cli) => cli.store_screen(&self.machine.screen().unwrap_or_default()),
            None => Ok(()),
        }
    }
}
