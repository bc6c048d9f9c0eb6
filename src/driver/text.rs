//! One-shot programs: a prompt goes in, text comes out, and the exit code ends the turn.

use super::{Abilities, Action, Ask, AskId, Driver, Ending, Invocation, Prompt, Reply, Setup};
use crate::{
    profile::Profile,
    task::{Failure, Operation, Reason, Tool},
};

pub const ABILITIES: Abilities = Abilities { one_shot: true, ..Abilities::BARE };

pub struct Text {
    profile: Profile,
    /// A script that waits for the policy's or the caller's word.
    unapproved: Option<Prompt>,
}

impl Text {
    pub fn new(setup: Setup) -> Self {
        Self { profile: setup.profile, unapproved: None }
    }

    fn run(&self, prompt: Prompt, out: &mut Vec<Action>) {
        let (mut invocation, mut stdin) = (Invocation::default(), Vec::new());
        if self.profile.mentions(Profile::PROMPT_FILE) {
            invocation.prompt_file = Some(prompt.text);
        } else if self.profile.mentions(Profile::PROMPT) {
            invocation.prompt = Some(prompt.text);
        } else {
            stdin = prompt.text.into_bytes();
        }
        out.extend([
            Action::Spawn(invocation),
            Action::Delivered(prompt.id),
            Action::Write(stdin),
            Action::CloseStdin,
        ]);
    }
}

impl Driver for Text {
    fn deliver(&mut self, prompt: Prompt, out: &mut Vec<Action>) {
        if !self.profile.script {
            return self.run(prompt, out);
        }
        let approval = Ask::Approval {
            call_id: None,
            tool: Tool::Shell,
            summary: prompt.text.clone(),
            detail: prompt.text.clone(),
            operation: Operation::Command { script: prompt.text.clone(), dir: None },
        };
        out.push(Action::Ask(0, approval));
        self.unapproved = Some(prompt);
    }

    /// The run ends with its only turn, and takes the program with it.
    fn interrupt(&mut self, out: &mut Vec<Action>) {
        out.push(Action::TurnEnded { ending: Ending::Interrupted, answer: None });
    }

    fn reply(&mut self, _: AskId, reply: Reply, out: &mut Vec<Action>) {
        let Some(prompt) = self.unapproved.take() else { return };
        let why = match reply {
            Reply::Allow => return self.run(prompt, out),
            Reply::Deny { note: Some(note), .. } | Reply::Answer(note) => note,
            Reply::Deny { note: None, .. } => "the caller denied it".to_owned(),
        };
        let failure = Failure::new(Reason::Denied, format!("the script was not run: {why}"));
        out.push(Action::TurnEnded { ending: Ending::Failed(failure), answer: None });
    }

    fn exited(&mut self, code: Option<i32>, _: &str, out: &mut Vec<Action>) {
        if code == Some(0) {
            out.push(Action::TurnEnded { ending: Ending::Success, answer: None });
        }
    }
}
