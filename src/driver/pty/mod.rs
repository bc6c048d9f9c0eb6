//! Interactive programs on a terminal: a message is typed, and a turn is what follows it.
//!
//! Such a program never says that it is ready or done. Both are inferred in the same way: its
//! prompt is before the cursor, or it has been quiet for a while. One timer serves for all of it.

mod terminal;
#[cfg(test)]
mod tests;
mod typing;

use std::{collections::VecDeque, time::Duration};

use self::{terminal::Terminal, typing::Typed};
use super::{
    Abilities, Action, AskId, Driver, Ending, Invocation, OutputKind, Prompt, Reply, Setup,
};
use crate::{
    profile::PtySettings,
    task::{Failure, Reason, text},
};

pub const ABILITIES: Abilities =
    Abilities { output: OutputKind::Terminal, steers: true, ..Abilities::BARE };

/// How long a prompt must stand, since one also flashes by between lines that were typed ahead.
const SETTLE: Duration = Duration::from_millis(150);
/// Between the text and Enter, which a program that got both at once might take as pasted.
const ENTER_DELAY: Duration = Duration::from_millis(50);
/// How long a program may be silent before its first prompt.
const STARTUP: Duration = Duration::from_secs(30);

pub struct Pty {
    settings: PtySettings,
    terminal: Terminal,
    phase: Phase,
    untyped: VecDeque<Prompt>,
    /// The open turn.
    turn: Option<Typed>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Unstarted,
    Starting,
    Idle,
    /// The text is in, and Enter is due.
    Typing,
    /// `heard` is whether it has printed since the last key, before which a prompt is the old one.
    Working {
        heard: bool,
        interrupted: bool,
    },
}

impl Pty {
    pub fn new(setup: Setup) -> Self {
        let settings = setup.profile.pty;
        let terminal = Terminal::new(&settings);
        Self { settings, terminal, phase: Phase::Unstarted, untyped: VecDeque::new(), turn: None }
    }

    fn at_prompt(&self) -> bool {
        !matches!(self.phase, Phase::Working { heard: false, .. })
            && self
                .settings
                .prompt
                .as_ref()
                .is_some_and(|p| p.0.is_match(&self.terminal.before_cursor()))
    }

    fn quiet(&self) -> Option<Duration> {
        self.settings.quiet_period().duration()
    }

    fn restart_timer(&self, out: &mut Vec<Action>) {
        let wait = match self.quiet() {
            _ if self.at_prompt() => Some(SETTLE),
            None if self.phase == Phase::Starting => Some(STARTUP),
            quiet => quiet,
        };
        out.extend(wait.map(Action::WakeAfter));
    }

    /// Types the next message; with none, does nothing and returns false.
    fn type_next(&mut self, out: &mut Vec<Action>) -> bool {
        let Some(prompt) = self.untyped.pop_front() else { return false };
        let turn = self.turn.get_or_insert_with(|| {
            self.terminal.forget_scrolled();
            let (before, prompt) = (self.terminal.lines(), self.terminal.before_cursor());
            Typed { before, prompt, lines: Vec::new() }
        });
        let text = typing::harmless(&prompt.text);
        turn.lines.extend(text.split('\n').map(str::to_owned));
        out.extend([
            Action::Delivered(prompt.id),
            Action::Write(typing::keys(&text, self.terminal.takes_pastes())),
            Action::WakeAfter(ENTER_DELAY),
        ]);
        self.phase = Phase::Typing;
        true
    }

    fn press(&mut self, key: u8, interrupted: bool, out: &mut Vec<Action>) {
        out.push(Action::Write(vec![key]));
        self.phase = Phase::Working { heard: false, interrupted };
        self.restart_timer(out);
    }

    fn end_turn(&mut self, ending: Ending, out: &mut Vec<Action>) {
        let answer = self.turn.take().map(|turn| {
            if self.terminal.is_full_screen() {
                self.terminal.screen()
            } else {
                turn.answer(self.terminal.lines(), self.settings.prompt.as_ref())
            }
        });
        out.push(Action::TurnEnded { ending, answer });
    }

    fn become_idle(&mut self, out: &mut Vec<Action>) {
        self.phase = Phase::Idle;
        self.type_next(out);
    }

    fn no_prompt(&self) -> Failure {
        let line = self.terminal.before_cursor();
        let message = format!("no prompt came; before the cursor is {:?}", text::tail(&line, 200));
        Failure::new(Reason::Protocol, message)
            .with_hint("correct `pty.prompt` in the agent's profile, or set `pty.quiet`")
    }
}

impl Driver for Pty {
    fn deliver(&mut self, prompt: Prompt, out: &mut Vec<Action>) {
        self.untyped.push_back(prompt);
        match self.phase {
            Phase::Unstarted => {
                let size = (self.settings.rows.cells().get(), self.settings.columns.cells().get());
                out.push(Action::Spawn(Invocation {
                    terminal: Some(size),
                    ..Invocation::default()
                }));
                self.phase = Phase::Starting;
                self.restart_timer(out);
            }
            Phase::Idle | Phase::Working { interrupted: false, .. } => {
                self.type_next(out);
            }
            Phase::Starting | Phase::Typing | Phase::Working { interrupted: true, .. } => {}
        }
    }

    fn interrupt(&mut self, out: &mut Vec<Action>) {
        const CTRL_C: u8 = 0x03;
        out.extend(self.untyped.drain(..).map(|prompt| Action::Returned(prompt.id)));
        match self.phase {
            Phase::Typing | Phase::Working { .. } => self.press(CTRL_C, true, out),
            Phase::Unstarted | Phase::Starting | Phase::Idle => {
                self.end_turn(Ending::Interrupted, out);
            }
        }
    }

    /// A terminal never asks.
    fn reply(&mut self, _: AskId, _: Reply, _: &mut Vec<Action>) {}

    fn terminal_output(&mut self, bytes: &[u8], out: &mut Vec<Action>) {
        let replies = self.terminal.process(bytes);
        if !replies.is_empty() {
            out.push(Action::Write(replies));
        }
        if let Phase::Working { heard, .. } = &mut self.phase {
            *heard = true;
        }
        if matches!(self.phase, Phase::Starting | Phase::Working { .. }) {
            self.restart_timer(out);
        }
    }

    fn wake(&mut self, out: &mut Vec<Action>) {
        // With no quiet period, the timer may be left over from a prompt that has since gone.
        let done = self.at_prompt() || self.quiet().is_some();
        match self.phase {
            Phase::Starting if done => self.become_idle(out),
            Phase::Starting => out.push(Action::Fatal(self.no_prompt())),
            Phase::Typing => {
                self.press(b'\r', false, out);
                self.type_next(out);
            }
            Phase::Working { interrupted, .. } if done => {
                self.end_turn(if interrupted { Ending::Interrupted } else { Ending::Success }, out);
                self.become_idle(out);
            }
            Phase::Unstarted | Phase::Idle | Phase::Working { .. } => {}
        }
    }

    fn exited(&mut self, code: Option<i32>, _: &str, out: &mut Vec<Action>) {
        match self.phase {
            Phase::Working { interrupted: true, .. } => self.end_turn(Ending::Interrupted, out),
            Phase::Typing | Phase::Working { .. } if code == Some(0) => {
                self.end_turn(Ending::Success, out);
            }
            _ => {}
        }
    }

    fn screen(&self) -> Option<String> {
        Some(self.terminal.screen())
    }
}
