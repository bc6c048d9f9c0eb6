//! What the agent asks: the policy answers what it can, and the rest waits for the caller.

use std::{collections::BTreeMap, time::Instant};

use super::{Judgement, KnockId, recorder::Recorder};
use crate::{
    driver::{Ask, AskId, Reply},
    policy::Verdict,
    task::{
        Answer, Decision, EventKind, Operation, Request, RequestId, RequestKind, Span, Tool, text,
    },
};

/// The record holds them all, and is rewritten whole.
const MOST_OPEN: usize = 100;

#[derive(Debug, Default)]
pub struct Approvals {
    open: BTreeMap<RequestId, Open>,
}

/// Who waits for an answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Driver(AskId),
    Sandbox(KnockId),
}

#[derive(Debug)]
struct Open {
    ask: Asker,
    call_id: Option<String>,
    /// What `remember` would allow again; `None` for a question.
    fingerprint: Option<String>,
    expires: Option<Instant>,
}

/// What to tell the one who asked.
#[derive(Debug)]
pub struct Settled {
    pub ask: Asker,
    pub call_id: Option<String>,
    pub reply: Reply,
}

impl Approvals {
    /// Returns the reply if the caller is not needed. What the policy allows leaves no event.
    /// An approval comes with the policy's `judgement`.
    pub fn ask(
        &mut self,
        id: Asker,
        ask: Ask,
        judgement: Option<Judgement>,
        now: Instant,
        recorder: &mut Recorder,
    ) -> Option<Settled> {
        let (verdict, rules) = judgement.map(|it| (it.verdict, it.rules)).unzip();
        let request_id = recorder.state().last_request_id + 1;
        let mut open = Open { ask: id, call_id: None, fingerprint: None, expires: None };
        let mut refusal = (self.open.len() >= MOST_OPEN)
            .then(|| format!("{MOST_OPEN} requests are waiting already"));
        let cwd = match &ask {
            Ask::Approval {
                operation: Operation::Command { dir, .. } | Operation::Unsandboxed { dir, .. },
                ..
            } => {
                let mut cwd = recorder.spec().cwd.clone();
                cwd.extend(dir);
                Some(text::head(&cwd.to_string_lossy(), 4096).to_owned())
            }
            _ => None,
        };
        let multiple = matches!(ask, Ask::Question { multiple: true, .. });
        let (kind, tool, summary, detail, options, why) = match ask {
            Ask::Question { text, options, .. } => {
                let summary = text.trim().lines().next().unwrap_or_default().to_owned();
                (RequestKind::Question, Tool::Other, summary, text, options, None)
            }
            Ask::Approval { call_id, tool, summary, detail, operation } => {
                let fingerprint = fingerprint(&operation, &summary, &detail);
                let remembered = recorder.state().remembered.contains(&fingerprint);
                let why = match verdict {
                    Some(Verdict::Deny(why)) => Some(refusal.insert(why).clone()),
                    Some(Verdict::Ask(why)) if !remembered => Some(why),
                    Some(Verdict::Ask(_) | Verdict::Allow(_)) => {
                        return Some(Settled { ask: id, call_id, reply: Reply::Allow });
                    }
                    None => None,
                };
                (open.call_id, open.fingerprint) = (call_id, Some(fingerprint));
                (RequestKind::Approval, tool, summary, detail, Vec::new(), why)
            }
        };
        let patience =
            if refusal.is_some() { Span::ZERO } else { recorder.spec().timeouts.request };
        open.expires = patience.duration().map(|patience| now + patience);
        self.open.insert(request_id, open);
        let expires_at = patience.duration().map(|patience| recorder.now.plus(patience));
        let summary = text::one_line(&summary, 200);
        let rules = rules.unwrap_or_default();
        let request = Request {
            request_id,
            kind,
            tool,
            summary,
            detail,
            cwd,
            options,
            multiple,
            rules,
            why,
            expires_at,
        };
        recorder.emit(EventKind::Request(request));
        let (by, note) = match refusal {
            Some(why) => (Answer::BY_POLICY, format!("Denied by policy: {why}")),
            None if patience == Span::ZERO => {
                let note = "Denied: this needs the user's answer, and this task runs unattended.";
                (Answer::BY_TIMEOUT, note.to_owned())
            }
            None => return None,
        };
        self.answer(Answer::denial(request_id, by, note), recorder)
    }

    /// Returns nothing if the request is settled already.
    pub fn answer(&mut self, answer: Answer, recorder: &mut Recorder) -> Option<Settled> {
        let Open { ask, call_id, fingerprint, .. } = self.open.remove(&answer.request_id)?;
        let mut remembered = None;
        let reply = match (answer.decision, &answer.answer, fingerprint) {
            (Some(Decision::Allow), _, Some(fingerprint)) => {
                remembered = answer.remember.then_some(fingerprint);
                Reply::Allow
            }
            (None, Some(text), None) => Reply::Answer(text.clone()),
            _ => {
                let automatic = [Answer::BY_POLICY, Answer::BY_TIMEOUT].contains(&&*answer.by);
                Reply::Deny { note: answer.note.clone(), automatic }
            }
        };
        // First, so that no answer that promises it can be on disk without it.
        remembered.into_iter().for_each(|digest| recorder.emit(EventKind::Remembered { digest }));
        recorder.emit(EventKind::Answer(answer));
        Some(Settled { ask, call_id, reply })
    }

    /// Text answers the oldest request if it is a question, and otherwise denies it.
    pub fn answer_for(&self, text: String, by: &str) -> Option<Answer> {
        let (id, open) = self.open.first_key_value()?;
        Some(match open.fingerprint {
            None => Answer { answer: Some(text), ..Answer::blank(*id, by) },
            Some(_) => Answer::denial(*id, by, text),
        })
    }

    /// Whether [text](Self::answer_for) would go to the sandbox, which cannot pass it on.
    pub fn oldest_is_knock(&self) -> bool {
        self.open.values().next().is_some_and(|open| matches!(open.ask, Asker::Sandbox(_)))
    }

    pub fn is_open(&self, ask: Asker) -> bool {
        self.open.values().any(|open| open.ask == ask)
    }

    pub fn withdraw(&mut self, is_meant: impl Fn(Asker) -> bool, recorder: &mut Recorder) {
        for (id, _) in self.open.extract_if(.., |_, open| is_meant(open.ask)) {
            recorder.emit(EventKind::Answer(Answer::blank(id, Answer::BY_AGENT)));
        }
    }

    pub fn withdraw_all(&mut self, recorder: &mut Recorder) {
        self.open.clear();
        recorder.withdraw_requests();
    }

    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// The request that expires first.
    pub fn next_expiry(&self) -> Option<(Instant, RequestId)> {
        self.open.iter().filter_map(|(id, open)| Some((open.expires?, *id))).min()
    }

    pub fn expire(&mut self, id: RequestId, recorder: &mut Recorder) -> Option<Settled> {
        let note = "Denied: this needs the user's answer, and none came in time.";
        self.answer(Answer::denial(id, Answer::BY_TIMEOUT, note.to_owned()), recorder)
    }
}

/// The same command in the same place, or the same files.
fn fingerprint(operation: &Operation, summary: &str, detail: &str) -> String {
    let joined = |paths: &[std::path::PathBuf]| {
        paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join("\0")
    };
    match operation {
        Operation::Command { script, dir } => {
            text::digest(&["run", script, &joined(dir.as_slice())])
        }
        Operation::Unsandboxed { script, dir } => {
            text::digest(&["unsandboxed", script, &joined(dir.as_slice())])
        }
        Operation::Read(paths) if !paths.is_empty() => text::digest(&["read", &joined(paths)]),
        Operation::Edit(paths) if !paths.is_empty() => text::digest(&["edit", &joined(paths)]),
        _ => text::digest(&["other", summary, detail]),
    }
}
