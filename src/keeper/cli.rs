//! One process of the CLI: starting it, and storing what it prints.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::{Duration, Instant},
};

use fs_err as fs;

use super::{Launch, capture::Capture, doors::Doors};
use crate::{
    driver::{Abilities, Invocation},
    life::{Cli, Output},
    os::{self, Child, Process, Stream},
    sandbox::{Occupant, Sandbox},
    store::{self, TaskDir},
    task::{EventKind, Failure, PrivateOptions, Processes, Reason, Record},
};

/// Held so that a full disk still has room to say that it is full.
const RESERVE_BYTES: u64 = 512 * 1024;
/// How far a terminal's stored screen may lag.
const SCREEN_DELAY: Duration = Duration::from_millis(40);

pub struct CliProcess {
    pub child: Child,
    /// Set if it is confined.
    pub doors: Option<Box<Doors>>,
    /// When the screen, which has changed, is to be stored.
    pub screen_due: Option<Instant>,
    dir: TaskDir,
    abilities: Abilities,
    /// `None` once nothing more may be stored.
    capture: Option<Capture>,
    /// How long `stderr.log` was before this run.
    stderr_before: u64,
    _reserve: Option<File>,
}

impl CliProcess {
    /// Returns the process if it has started, and what to tell the machine.
    pub fn spawn(
        launch: &Launch,
        dir: &TaskDir,
        (record, options): (&Record, &PrivateOptions),
        invocation: &Invocation,
    ) -> Result<(Option<Self>, Cli), Failure> {
        let abilities = Abilities::of_agent(&launch.profile);
        let command = launch.cli_command(dir, (record.spec(), options), invocation);
        let (spec, hosts) = (record.spec(), &record.hosts().collect::<Vec<_>>());
        let (rules, profile, session) =
            (&launch.rules, &launch.profile, record.session_to_open().map(|it| it.0));
        let occupant = Occupant { rules, profile, dir, spec, hosts, session, options };
        let sandbox = record.spec().is_sandboxed().then(|| Sandbox::prepare(occupant, &command));
        let sandbox = match sandbox.transpose() {
            Ok(sandbox) => sandbox,
            Err(error) => return not_confined(&error),
        };
        let make_dir = |path: &Path| {
            sandbox.as_ref().map_or_else(|| store::make_dir(path), |it| it.make_dir(path))
        };
        let capture = write_inputs(dir, invocation, abilities, &make_dir)
            .and_then(|()| Capture::open(dir, &launch.limits, abilities.speaks_json(), options));
        let mut capture = capture.map_err(|error| Failure::storage(&error))?;
        capture.check_limit()?;
        let spawned = match sandbox {
            // A command would let this pass for another argument until it is started itself.
            Some(_) if invocation.prompt.as_ref().is_some_and(|it| it.contains('\0')) => {
                Err(io::Error::new(io::ErrorKind::InvalidInput, "an argument has a NUL"))
            }
            Some(sandbox) => match sandbox.spawn(invocation.terminal) {
                Ok(spawned) => spawned.map(|(child, confined)| (child, Some(confined))),
                Err(error) => return not_confined(&error),
            },
            None => Child::spawn(command, invocation.terminal).map(|child| (child, None)),
        };
        let (child, confined) = match spawned {
            Ok(spawned) => spawned,
            Err(error) => return Ok((None, not_spawned(launch, record, &error))),
        };
        let processes = Processes {
            command: launch.argv(record.spec(), invocation),
            pid: Some(child.program()),
            pid_started: Process::find(child.program()).map(|process| process.started),
            boot_id: os::boot_id(),
            exit_code: None,
            ..record.processes
        };
        let process = Self {
            child,
            doors: confined.map(|it| Box::new(Doors::new(it, launch.rules.outside.clone()))),
            screen_due: None,
            dir: dir.clone(),
            abilities,
            stderr_before: capture.stderr_bytes(),
            capture: Some(capture),
            _reserve: os::reserve_space(dir.path(), RESERVE_BYTES).ok(),
        };
        Ok((Some(process), Cli::Spawned(processes)))
    }

    /// How the CLI has ended, if its launcher has just said so or `reaped` is its process.
    pub fn exit_status(&mut self, reaped: Option<(u32, ExitStatus)>) -> Option<ExitStatus> {
        let reported = self.doors.as_mut().and_then(|doors| doors.sandbox.exit_status());
        if let Some((doors, (pid, status))) = self.doors.as_mut().zip(reaped) {
            doors.note_exit(pid, status);
        }
        let (pid, status) = reported.map(|status| (self.child.pid, status)).or(reaped)?;
        self.child.note_exit(pid).then_some(status)
    }

    /// Reads once and stores what came. `None` if nothing was there.
    pub fn read(&mut self, stream: Stream) -> Option<Result<Vec<Output>, Failure>> {
        let bytes = self.child.read(stream, EventKind::TEXT_BYTES);
        if bytes.is_empty() {
            return None;
        } else if self.abilities.on_terminal() {
            self.screen_due.get_or_insert_with(|| Instant::now() + SCREEN_DELAY);
        }
        let Some(capture) = &mut self.capture else { return Some(Ok(Vec::new())) };
        let stored = match stream {
            Stream::Out => capture.stdout(bytes),
            Stream::Err => capture.stderr(&bytes).map(|masked| vec![Output::Stderr(masked)]),
        };
        Some(stored.map_err(|error| Failure::storage(&error)))
    }

    /// Stops storing once the output is over its limit.
    pub fn check_limit(&mut self) -> Result<(), Failure> {
        let over = self.capture.as_mut().map_or(Ok(()), Capture::check_limit);
        over.inspect_err(|_| drop(self.finish_output()))
    }

    /// Stores the last of the output, and syncs all of it.
    pub fn finish_output(&mut self) -> Result<Vec<Output>, Failure> {
        let last = self.capture.take().map_or(Ok(Vec::new()), Capture::finish);
        last.map_err(|error| Failure::storage(&error))
    }

    /// After a failed write, nothing more is stored, and nothing that waits reaches the CLI.
    pub fn give_up(&mut self) {
        if self.capture.take().is_some() {
            // Reopening cuts off the line that the failed write tore.
            let _ = store::open_for_append(&self.dir.file(TaskDir::STDOUT));
        }
        self.child.discard_unwritten();
    }

    /// Whether so much is coming that it should gather in the pipe between reads.
    pub fn is_flooding(&self) -> bool {
        self.capture.as_ref().is_some_and(Capture::is_flood) && self.child.widen_stdout()
    }

    pub fn store_screen(&mut self, screen: &str) -> io::Result<()> {
        self.screen_due = None;
        let path = self.dir.file(TaskDir::SCREEN);
        let draft = path.with_added_extension("tmp");
        fs::write(&draft, screen)?;
        fs::rename(draft, path)
    }

    /// The end of what this run wrote to its stderr.
    pub fn stderr_tail(&self) -> String {
        let path = self.dir.file(TaskDir::STDERR);
        let said = path.metadata().map_or(0, |file| file.len()).saturating_sub(self.stderr_before);
        store::file_tail(&path, said.min(4000) as usize).unwrap_or_default().text
    }
}

/// Writes the files that the CLI will read. `make_dir` says where one of its directories really is.
fn write_inputs(
    dir: &TaskDir,
    invocation: &Invocation,
    abilities: Abilities,
    make_dir: &dyn Fn(&Path) -> io::Result<PathBuf>,
) -> io::Result<()> {
    invocation.mirror.iter().try_for_each(|mirror| mirror.build(make_dir))?;
    let prompt = invocation.prompt_file.as_ref().map(|prompt| (dir.file(TaskDir::INPUT), prompt));
    for (path, content) in invocation.files.iter().map(|it| (it.0.clone(), &it.1)).chain(prompt) {
        let real = make_dir(&path.with_file_name(""))?.join(path.file_name().unwrap_or_default());
        // An earlier run may have left a link there.
        os::remove_tree(&real)?;
        store::write_input(&real, content)?;
    }
    // A CLI may be told at its start that it can read there.
    let attachments = dir.file(TaskDir::ATTACHMENTS);
    if abilities.speaks_json() && !attachments.exists() {
        fs::create_dir(attachments)?;
    }
    Ok(())
}

fn not_confined(error: &io::Error) -> Result<(Option<CliProcess>, Cli), Failure> {
    if os::is_storage_full(error) {
        return Err(Failure::storage(error));
    }
    let failure = Failure::new(Reason::Spawn, format!("the sandbox cannot be made: {error}"))
        .with_hint("mend that and send a message; `subagentd doctor` tries a sandbox");
    Ok((None, Cli::NotSpawned { failure, prompt_at_fault: false }))
}

fn not_spawned(launch: &Launch, record: &Record, error: &io::Error) -> Cli {
    use io::ErrorKind::{ArgumentListTooLong, InvalidInput};
    let (program, cwd) = (launch.profile.program(), &record.spec().cwd);
    let message = format!("cannot run `{program}` in {}: {error}", cwd.display());
    let mut failure = Failure::new(Reason::Spawn, message);
    let prompt_at_fault = matches!(error.kind(), ArgumentListTooLong | InvalidInput);
    if prompt_at_fault {
        let hint = "this prompt cannot be an argument; use stdin or {prompt_file} in the profile";
        failure = failure.with_hint(hint);
    } else if !cwd.is_dir() {
        failure = failure.with_hint("restore that directory");
    }
    Cli::NotSpawned { failure, prompt_at_fault }
}
