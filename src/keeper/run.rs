//! One process of the CLI, from its start until nothing of it is left.
//!
//! The order of the last steps is the contract: ask the CLI to leave, signal what remains until
//! `ECHILD`, drain the pipes, sync the logs, and only then let the machine conclude.

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use super::{
    Launch,
    capture::{Capture, Parsed},
    machine::{Effect, Machine},
};
use crate::{
    driver::Invocation,
    os::{self, Bell, Child, Process, Ring, Signals, Stream, Sweep},
    store::{self, TaskDir},
    task::{EventKind, Failure, Protocol, Reason, text::Joiner},
};

/// How long a CLI that was asked through its protocol gets to save its session and leave.
const COURTESY: Duration = Duration::from_millis(1500);
/// How far a terminal's stored screen may lag.
const SCREEN_DELAY: Duration = Duration::from_millis(40);
/// Held so that a full disk still has room to say that it is full.
const RESERVE_BYTES: u64 = 512 * 1024;
/// Reads between two looks at the inbox and the deadlines.
const BATCH_READS: usize = 8;
/// More than the largest pipe holds. Bounded, since a process that we cannot kill may still write.
const DRAIN_READS: usize = 256;
/// Notices of skipped lines per keeper; a CLI that prints nothing else must not flood the events.
const SKIP_NOTICES: u32 = 20;

/// During a flood, output gathers in the pipe for this long, so that it comes in few, full reads.
const GATHER: Duration = Duration::from_micros(500);

enum Phase {
    Working,
    /// The CLI was asked to leave by then.
    Leaving(Instant),
    Sweeping(Sweep),
}

pub struct Run<'a> {
    launch: &'a Launch,
    dir: &'a TaskDir,
    signals: Signals,
    bell: Bell,
    /// `None` once nothing more may be stored.
    capture: Option<Capture>,
    reserve: Option<File>,
    child: Option<Child>,
    cli_alive: bool,
    joiner: Joiner,
    screen_due: Option<Instant>,
    skipped: u32,
}

impl<'a> Run<'a> {
    pub fn new(launch: &'a Launch, dir: &'a TaskDir, signals: Signals, bell: Bell) -> Self {
        Self {
            launch,
            dir,
            signals,
            bell,
            capture: None,
            reserve: None,
            child: None,
            cli_alive: false,
            joiner: Joiner::default(),
            screen_due: None,
            skipped: 0,
        }
    }

    pub fn until_nothing_is_left(&mut self, machine: &mut Machine) -> io::Result<()> {
        let stderr_before = fs::metadata(self.dir.file(TaskDir::STDERR)).map_or(0, |m| m.len());
        let mut buffer = vec![0; EventKind::TEXT_BYTES];
        let (mut phase, mut gather_until) = (Phase::Working, None);
        machine.set_time(Instant::now());
        machine.read_inbox();
        loop {
            let any_left = self.reap(machine, &phase);
            self.perform(machine);
            let deadline = match self.wind_down(&mut phase, machine, any_left || self.cli_alive) {
                Some(deadline) => deadline,
                None => break,
            };
            let child = self.child.as_ref();
            let output = |stream| child.and_then(|child| child.output(stream));
            let readers = [
                Some(self.signals.as_fd()),
                Some(self.bell.as_fd()),
                output(Stream::Out).filter(|_| gather_until.is_none()),
                output(Stream::Err),
            ];
            let deadline = [deadline, machine.next_deadline(), self.screen_due, gather_until]
                .into_iter()
                .flatten()
                .min();
            let [signalled, rung, out, err] =
                os::wait_for(readers, child.and_then(Child::awaited_stdin), deadline)?;
            machine.set_time(Instant::now());
            if signalled && self.signals.asked_to_end() {
                machine.stop(Reason::Shutdown, None);
            }
            if rung {
                self.answer_bell(machine);
            }
            if err {
                self.read(Stream::Err, &mut buffer, 1, machine);
            }
            gather_until = gather_until.filter(|until| *until > Instant::now());
            if out && self.read(Stream::Out, &mut buffer, BATCH_READS, machine) && self.is_flooded()
            {
                gather_until = Some(Instant::now() + GATHER);
            }
        }
        self.drain(&mut buffer, machine);
        let stderr = self.dir.file(TaskDir::STDERR);
        let said = fs::metadata(&stderr).map_or(0, |m| m.len()).saturating_sub(stderr_before);
        let tail = store::file_tail(&stderr, said.min(4000) as usize).unwrap_or_default();
        machine.conclude(&tail.text);
        Ok(())
    }

    /// Returns whether any descendant is left.
    fn reap(&mut self, machine: &mut Machine, phase: &Phase) -> bool {
        let cli = self.child.as_ref().map(|child| child.pid).filter(|_| self.cli_alive);
        os::reap(|pid, status| {
            if Some(pid) == cli {
                self.cli_alive = false;
                // A code that our own signal caused says nothing about the task.
                let own = matches!(phase, Phase::Working | Phase::Leaving(_));
                machine.journal.record_mut().exit_code = status.code().filter(|_| own);
                machine.exited(status);
            }
        })
    }

    /// Moves the ending along. Returns when to look again, or `None` once it is complete.
    fn wind_down(
        &mut self,
        phase: &mut Phase,
        machine: &mut Machine,
        any_left: bool,
    ) -> Option<Option<Instant>> {
        if !machine.is_ending() {
            return Some(None);
        } else if !any_left {
            return None;
        }
        let now = Instant::now();
        if let (Phase::Working, Some(child)) = (&phase, &mut self.child) {
            child.close_stdin();
            child.flush();
            let listens = crate::driver::Abilities::of(self.launch.profile.protocol).speaks_json();
            *phase = Phase::Leaving(if listens { now + COURTESY } else { now });
        }
        let kill_at = machine.kill_at();
        let sweep = match phase {
            Phase::Leaving(by) if self.cli_alive && now < kill_at.map_or(*by, |at| at.min(*by)) => {
                return Some(Some(kill_at.map_or(*by, |at| at.min(*by))));
            }
            Phase::Sweeping(sweep) => sweep,
            Phase::Working | Phase::Leaving(_) => {
                let grace =
                    kill_at.map_or(self.launch.grace, |at| at.saturating_duration_since(now));
                let sweep = Sweep::begin(grace);
                if !self.cli_alive && kill_at.is_none() && !sweep.found.is_empty() {
                    let left = os::name_some(&sweep.found);
                    machine.journal.notice(&format!("Ending what the agent left running: {left}"));
                }
                *phase = Phase::Sweeping(sweep);
                return Some(Some(now));
            }
        };
        kill_at.inspect(|at| sweep.hurry(*at));
        let step = sweep.step().inspect_err(|survivors| {
            machine.journal.record_mut().warn(os::unkillable(survivors));
        });
        step.ok().map(Some)
    }

    fn answer_bell(&mut self, machine: &mut Machine) {
        let rings = self.bell.rings();
        machine.read_inbox();
        for ring in rings {
            match ring {
                Ring::Inbox => {}
                Ring::Stop => machine.stop(Reason::Requested, None),
                Ring::Shutdown => machine.stop(Reason::Shutdown, None),
                Ring::Yield => machine.yield_if_idle(),
            }
        }
    }

    /// Does what the machine wants. The journal is committed before anything reaches the CLI.
    fn perform(&mut self, machine: &mut Machine) {
        while let Some(effect) = machine.next_effect() {
            match (effect, &mut self.child) {
                (Effect::Spawn(invocation), _) => match self.prepare(&invocation, machine) {
                    Ok(true) => self.spawn(&invocation, machine),
                    Ok(false) => {
                        machine.cancel_spawn();
                        self.overflowed(machine);
                    }
                    Err(error) => {
                        machine.cancel_spawn();
                        self.storage_failed(&error, machine);
                    }
                },
                (Effect::Write(bytes), Some(child)) => child.write(bytes),
                (Effect::CloseStdin, Some(child)) => child.close_stdin(),
                (Effect::SpareRunning, Some(child))
                    if crate::driver::Abilities::of(self.launch.profile.protocol)
                        .kills_commands =>
                {
                    child.spare_running();
                }
                (Effect::KillCommands, Some(child)) => child.kill_commands(),
                _ => {}
            }
        }
        let settled = machine.journal.record().status.needs_caller();
        let due = self.screen_due.take_if(|at| settled || *at <= Instant::now());
        let stored = due.map_or(Ok(()), |_| self.store_screen(machine));
        match stored.and_then(|()| machine.journal.commit()) {
            Ok(()) => self.child.iter_mut().for_each(Child::flush),
            Err(error) => self.storage_failed(&error, machine),
        }
    }

    /// Writes what the CLI will read, and records the intent to start it. Returns whether there
    /// is room for its output.
    fn prepare(&mut self, invocation: &Invocation, machine: &mut Machine) -> io::Result<bool> {
        if let Some(prompt) = &invocation.prompt_file {
            fs::write(self.dir.file(TaskDir::INPUT), prompt)?;
        }
        for (path, content) in &invocation.files {
            fs::write(path, content)?;
        }
        if crate::driver::Abilities::of(self.launch.profile.protocol).speaks_json() {
            store::create_private_dir(&self.dir.file(TaskDir::ATTACHMENTS))?;
        }
        let capture = self.capture.insert(Capture::open(self.dir, &self.launch.limits)?);
        machine.journal.sync_events()?;
        Ok(!capture.is_over_limit()?)
    }

    fn spawn(&mut self, invocation: &Invocation, machine: &mut Machine) {
        let record = machine.journal.record_mut();
        record.command = self.launch.argv(record, invocation);
        let command = self.launch.cli_command(self.dir, record, invocation);
        match Child::spawn(command, invocation.terminal) {
            Ok(child) => {
                (record.pid, record.exit_code) = (Some(child.pid), None);
                record.pid_started = Process::find(child.pid).map(|process| process.started);
                record.boot_id = os::boot_id();
                (self.child, self.cli_alive) = (Some(child), true);
                if self.reserve.is_none() {
                    self.reserve = os::reserve_space(self.dir.path(), RESERVE_BYTES).ok();
                }
            }
            Err(error) => {
                let (program, cwd) = (self.launch.profile.program(), record.cwd.display());
                let failure = Failure::new(
                    Reason::Spawn,
                    format!("cannot run `{program}` in {cwd}: {error}"),
                );
                let failure = match error.kind() {
                    _ if !record.cwd.is_dir() => failure.with_hint("restore that directory"),
                    io::ErrorKind::ArgumentListTooLong | io::ErrorKind::InvalidInput => failure
                        .with_hint("this prompt cannot be an argument; use stdin or {prompt_file} in the profile"),
                    _ => failure,
                };
                machine.cancel_spawn();
                machine.fail(failure);
            }
        }
    }

    /// Reads until the stream is empty, but at most `times`. Returns whether it was emptied.
    fn read(
        &mut self,
        stream: Stream,
        buffer: &mut [u8],
        times: usize,
        machine: &mut Machine,
    ) -> bool {
        for _ in 0..times {
            match self.child.as_mut().map(|child| child.read(stream, buffer)).unwrap_or_default() {
                [] => return true,
                bytes => self.store(stream, Some(bytes), machine),
            }
        }
        false
    }

    fn is_flooded(&self) -> bool {
        self.capture.as_ref().is_some_and(Capture::is_flood)
            && self.child.as_ref().is_some_and(Child::widen_stdout)
    }

    /// Stores output and passes it to the machine. `None` is the end of the stream.
    fn store(&mut self, stream: Stream, bytes: Option<&[u8]>, machine: &mut Machine) {
        let Some(capture) = &mut self.capture else { return };
        let protocol = self.launch.profile.protocol;
        let stored = match stream {
            Stream::Err => {
                if !crate::driver::Abilities::of(protocol).speaks_json() {
                    machine.progress();
                }
                capture.stderr(bytes.unwrap_or_default())
            }
            Stream::Out if crate::driver::Abilities::of(protocol).speaks_json() => {
                capture.protocol(bytes).map(|lines| {
                    for line in lines {
                        match line {
                            Parsed::Json(json) => machine.line(json),
                            Parsed::Skipped(_) if self.skipped >= SKIP_NOTICES => {}
                            Parsed::Skipped(notice) => {
                                self.skipped += 1;
                                machine.journal.notice(&notice);
                            }
                        }
                    }
                })
            }
            Stream::Out => {
                let whole = match bytes {
                    Some(bytes) => self.joiner.join(bytes),
                    None => self.joiner.finish().into(),
                };
                if protocol == Protocol::Pty {
                    self.screen_due.get_or_insert_with(|| Instant::now() + SCREEN_DELAY);
                }
                capture.piece(&whole).map(|stored| machine.output(&whole, stored))
            }
        };
        match stored.and_then(|()| capture.is_over_limit()) {
            Ok(false) => {}
            Ok(true) => self.overflowed(machine),
            Err(error) => self.storage_failed(&error, machine),
        }
    }

    /// Never waits for the end of a pipe: something that we could not kill may hold it open.
    fn drain(&mut self, buffer: &mut [u8], machine: &mut Machine) {
        for stream in [Stream::Out, Stream::Err] {
            self.read(stream, buffer, DRAIN_READS, machine);
        }
        self.store(Stream::Out, None, machine);
        (self.child, self.cli_alive) = (None, false);
        while machine.next_effect().is_some() {}
        let screen = self.screen_due.take().map_or(Ok(()), |_| self.store_screen(machine));
        if let Err(error) = self.capture.take().map_or(Ok(()), |logs| logs.sync()).and(screen) {
            self.storage_failed(&error, machine);
        }
        // The answer and the outcome are next, and may need the room.
        self.reserve = None;
    }

    fn store_screen(&self, machine: &Machine) -> io::Result<()> {
        let screen = self.dir.file(TaskDir::SCREEN);
        let draft = screen.with_added_extension("tmp");
        fs::write(&draft, machine.screen().unwrap_or_default())?;
        fs::rename(draft, screen)
    }

    fn overflowed(&mut self, machine: &mut Machine) {
        if let Some(mut capture) = self.capture.take() {
            let _ = capture.protocol(None).and_then(|_| capture.sync());
        }
        let message = format!("the output passed {} bytes", self.launch.limits.output_bytes);
        machine.fail(Failure::new(Reason::OutputOverflow, message));
    }

    fn storage_failed(&mut self, error: &io::Error, machine: &mut Machine) {
        if self.capture.take().is_some() {
            // Reopening cuts off the line that the failed write tore.
            let _ = store::open_for_append(&self.dir.file(TaskDir::STDOUT));
        }
        self.child.iter_mut().for_each(Child::discard_unwritten);
        machine.storage_failed(error);
    }
}
