//! The setup before the agent, and the check after it. Neither runs beside the CLI.

use super::{
    Effect, Script,
    machine::{Files, Helper, Life, Phase},
};
use crate::task::{
    Count, EventKind, Failure, Mode, Outcome, Ran, Reason, ScriptState, Span, Status, text,
};

/// A script keeps to its own timeout. After this much more, it is we who end it.
const SLACK: std::time::Duration = std::time::Duration::from_secs(30);
/// Of its output, as much fits in an error.
const ERROR_BYTES: usize = 1600;

/// What git has said of the work that is to be checked.
#[derive(Debug, Default)]
pub(super) enum Inspection {
    /// The task is in no repository.
    #[default]
    None,
    Unchanged,
    /// With the protected files among the changed.
    Changed(Vec<String>),
    Failed(String),
}

impl Inspection {
    pub fn of(count: &Result<Count, String>) -> Self {
        match count {
            Ok(Count { changes: Some(it), .. }) if it.files_changed == 0 => Self::Unchanged,
            Ok(Count { changes: Some(_), protected, .. }) => Self::Changed(protected.clone()),
            Ok(_) => Self::Failed("nobody noted how they were before".to_owned()),
            Err(why) => Self::Failed(why.clone()),
        }
    }
}

impl Life {
    fn run_script(&mut self, script: Script, command: &str, timeout: Span) -> Phase {
        self.recorder.notice(&format!("{script:?}: {}", text::one_line(command, 200)));
        self.recorder.sync();
        self.effect(Effect::RunScript(script));
        let until = timeout.duration().map(|timeout| self.now + timeout + SLACK);
        Phase::Scripting(script, Helper::Running { until })
    }

    pub(super) fn show_progress(&mut self, script: Script, lines: String) {
        let newest = lines.lines().rfind(|line| line.contains(char::is_alphanumeric));
        let text = format!("{script:?}: {}", text::one_line(newest.unwrap_or_default(), 200));
        self.recorder.emit(EventKind::Notice { text, output: Some(lines) });
    }

    pub(super) fn set_up(&mut self) -> Phase {
        self.recorder.set_status(Status::Running);
        let (output, hosts) = Default::default();
        self.recorder.emit(EventKind::Setup { state: ScriptState::Running, output, hosts });
        let spec = self.recorder.spec();
        self.run_script(Script::Setup, &spec.setup.clone().unwrap_or_default(), spec.timeouts.turn)
    }

    pub(super) fn was_set_up(&mut self, ran: Ran) -> Phase {
        let Ran { failure, output, hosts } = ran;
        let state = match &failure {
            None => ScriptState::Passed,
            Some(_) if self.stop.is_some() => ScriptState::Skipped,
            Some(_) if self.is_out_of_memory() => ScriptState::Failed,
            Some(how) => {
                let message = format!("the setup {how}:\n{}", text::tail(&output, ERROR_BYTES));
                self.outcome = Outcome::Failed(Failure::new(Reason::Setup, message));
                ScriptState::Failed
            }
        };
        // Git is still to note what it has made.
        self.files = if failure.is_none() { Files::Unprepared } else { Files::Bare };
        self.recorder.emit(EventKind::Setup { state, output, hosts });
        self.requeue()
    }

    /// Whether the last turn has succeeded, and the task cannot until it is checked.
    pub(super) fn is_unchecked(&self) -> bool {
        self.unchecked && self.outcome == Outcome::Success && self.recorder.spec().check.is_some()
    }

    pub(super) fn awaits_check(&self) -> bool {
        self.is_unchecked() && !self.recorder.in_turn() && self.stop.is_none()
    }

    pub(super) fn is_due_for_check(&self) -> bool {
        self.awaits_check() && self.recorder.state().pending.is_empty()
    }

    pub(super) fn check(&mut self) -> Phase {
        self.recorder.set_status(Status::Running);
        let spec = self.recorder.spec();
        let Some(check) = spec.check.clone() else { return self.requeue() };
        let (timeout, is_guarded) = (check.timeout, !check.protect.is_empty());
        // A question is not to fail for tests that failed before it.
        let may_skip = spec.from_project.check && self.corrections.repairs == 0;
        let is_inert = spec.mode == Mode::ReadOnly;
        let (how, output) = match std::mem::take(&mut self.inspection) {
            Inspection::Changed(files) if !files.is_empty() => {
                let remedy = "Put them back as they were, and mend the code instead.";
                ("found protected files changed", format!("{}\n{remedy}", files.join("\n")))
            }
            Inspection::Failed(why) if is_guarded => ("could not see the protected files", why),
            Inspection::None if is_guarded && !is_inert => {
                ("could not see the protected files", String::new())
            }
            found if may_skip && (is_inert || matches!(found, Inspection::Unchanged)) => {
                self.unchecked = false;
                self.report(ScriptState::Skipped, "the task has changed no file".to_owned());
                return self.requeue();
            }
            _ => {
                self.report(ScriptState::Running, String::new());
                return self.run_script(Script::Check, &check.command, timeout);
            }
        };
        self.fail_check(how, output);
        self.requeue()
    }

    pub(super) fn checked(&mut self, helper: &Helper, ran: Ran) -> Phase {
        // It may have changed files too.
        self.note_use();
        let is_cut_off =
            matches!(helper, Helper::Cancelled) && (self.stop.is_some() || self.mailbox.has_held());
        match ran.failure {
            None => {
                self.unchecked = false;
                self.report(ScriptState::Passed, ran.output);
            }
            Some(_) if self.is_out_of_memory() => self.report(ScriptState::Failed, ran.output),
            Some(_) if is_cut_off => self.report(ScriptState::Skipped, "it was cut off".to_owned()),
            Some(how) => self.fail_check(&how, ran.output),
        }
        self.requeue()
    }

    fn report(&mut self, state: ScriptState, output: String) {
        self.recorder.emit(EventKind::Check { state, output });
    }

    fn fail_check(&mut self, how: &str, output: String) {
        let Some(check) = self.recorder.spec().check.clone() else { return };
        let command = text::head(&check.command, 200);
        let message = format!("the check `{command}` {how}:\n{}", text::tail(&output, ERROR_BYTES));
        (self.unchecked, self.outcome) =
            (false, Outcome::Failed(Failure::new(Reason::CheckFailed, message)));
        if self.settings.prose && !self.closed && self.corrections.repairs < check.retries {
            self.corrections.repairs += 1;
            self.corrections.notice = "The agent is asked to mend what the check has found";
            self.corrections.text = format!(
                "The project's check, `{}`, {how} after your work:\n\n```\n{output}\n```\n\nFind the \
                 cause and mend it; do not weaken the check. It runs again when you are done. End \
                 with your answer to the whole task, as it replaces your last.",
                check.command
            );
            self.mailbox.hold_own();
        }
        self.report(ScriptState::Failed, format!("{output}\n(it {how})").trim_start().to_owned());
    }
}
