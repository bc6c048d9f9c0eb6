//! When a run has taken too long. Reads no clock.

use std::time::Instant;

use crate::task::{Span, Timeouts};

/// What the run is doing, as far as time limits care.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// The agent owes us output.
    Working,
    /// A tool call or background work may be silent for long.
    InTool,
    /// The caller's time is not the agent's.
    Waiting,
    Idle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expiry {
    Turn,
    Stall,
    KeepAlive,
}

#[derive(Debug)]
pub struct Deadlines {
    timeouts: Timeouts,
    pace: Pace,
    paced_at: Instant,
    /// When the turn would have begun, had it never waited.
    turn_began: Instant,
    progressed_at: Instant,
}

impl Deadlines {
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self { timeouts, pace: Pace::Working, paced_at: now, turn_began: now, progressed_at: now }
    }

    pub fn begin_turn(&mut self, now: Instant) {
        *self = Self::new(self.timeouts, now);
    }

    pub fn progress(&mut self, now: Instant) {
        self.progressed_at = now;
    }

    pub fn set_pace(&mut self, pace: Pace, now: Instant) {
        if pace == self.pace {
            return;
        }
        if matches!(self.pace, Pace::Waiting | Pace::Idle) {
            self.turn_began += now - self.paced_at;
        }
        (self.pace, self.paced_at, self.progressed_at) = (pace, now, now);
    }

    pub fn next(&self) -> Option<(Instant, Expiry)> {
        let after = |start: Instant, span: Span, what| Some((start + span.duration()?, what));
        let turn = after(self.turn_began, self.timeouts.turn, Expiry::Turn);
        match self.pace {
            Pace::Working => {
                let stall = after(self.progressed_at, self.timeouts.stall, Expiry::Stall);
                turn.into_iter().chain(stall).min_by_key(|(at, _)| *at)
            }
            Pace::InTool => turn,
            Pace::Waiting => None,
            Pace::Idle => after(self.paced_at, self.timeouts.keep_alive, Expiry::KeepAlive),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn waiting_stops_the_turns_clock_and_a_tool_call_may_be_silent() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let (turn, stall, keep_alive) = (Span::secs(7200), Span::secs(600), Span::secs(60));
        let timeouts = Timeouts { turn, stall, request: Span::NEVER, keep_alive };
        let mut deadlines = Deadlines::new(timeouts, start);

        deadlines.progress(at(100));
        assert_eq!(deadlines.next(), Some((at(700), Expiry::Stall)));
        deadlines.set_pace(Pace::Waiting, at(200));
        assert_eq!(deadlines.next(), None);
        deadlines.set_pace(Pace::InTool, at(10_200));
        assert_eq!(deadlines.next(), Some((at(17_200), Expiry::Turn)));
        deadlines.set_pace(Pace::Working, at(12_000));
        assert_eq!(deadlines.next(), Some((at(12_600), Expiry::Stall)));
        deadlines.set_pace(Pace::Idle, at(12_100));
        assert_eq!(deadlines.next(), Some((at(12_160), Expiry::KeepAlive)));
        deadlines.begin_turn(at(12_150));
        deadlines.set_pace(Pace::InTool, at(12_150));
        assert_eq!(deadlines.next(), Some((at(19_350), Expiry::Turn)));
    }
}
