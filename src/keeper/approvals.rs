//! What the agent asks: the policy answers what it can, and the rest waits for the caller.

use std::{collections::BTreeMap, time::Instant};

use crate::{
    driver::{Ask, AskId, Reply},
    policy::{Disk, Policy, Verdict},
    store::Journal,
    task::{
        Answer, Decision, EventKind, Operation, Request, RequestId, RequestKind, Span, Time, Tool,
        text,
    },
};

#[derive(Debug)]
pub struct Approvals {
    policy: Policy,
    open: BTreeMap<RequestId, Open>,
}

#[derive(Debug)]
struct Open {
    ask: AskId,
    call_id: Option<String>,
    /// What `remember` would allow again; `None` for a question.
    fingerprint: Option<String>,
    expires: Option<Instant>,
}

/// What to tell the driver.
#[derive(Debug)]
pub struct Settled {
    pub ask: AskId,
    pub call_id: Option<String>,
    pub reply: Reply,
}

impl Approvals {
    pub fn new(policy: Policy) -> Self {
        Self { policy, open: BTreeMap::new() }
    }

    /// Returns the reply if the caller is not needed. What the policy allows leaves no event.
    pub fn ask(&mut self, id: AskId, ask: Ask, now: Instant, to: &mut Journal) -> Option<Settled> {
        let request_id = to.record().last_request_id + 1;
        let mut patience = to.record().timeouts.request;
        let mut open = Open { ask: id, call_id: None, fingerprint: None, expires: None };
        let mut refusal = None;
        let (kind, tool, summary, detail, options, why) = match ask {
            Ask::Question { text, options } => {
                let summary = text.trim().lines().next().unwrap_or_default().to_owned();
                (RequestKind::Question, Tool::Other, summary, text, options, None)
            }
            Ask::Approval { call_id, tool, summary, detail, operation } => {
                let fingerprint = fingerprint(&operation, &summary, &detail);
                let why = match self.policy.judge(&operation, &Disk) {
                    Verdict::Deny(why) => {
                        let note = format!("Denied by policy: {why}");
                        refusal = Some(Answer::denial(request_id, Answer::BY_POLICY, note));
                        patience = Span::ZERO;
                        why
                    }
                    Verdict::Ask(why) if !to.record().remembered.contains(&fingerprint) => why,
                    Verdict::Ask(_) | Verdict::Allow(_) => {
                        return Some(Settled { ask: id, call_id, reply: Reply::Allow });
                    }
                };
                (open.call_id, open.fingerprint) = (call_id, Some(fingerprint));
                (RequestKind::Approval, tool, summary, detail, Vec::new(), Some(why))
            }
        };
        open.expires = patience.duration().map(|patience| now + patience);
        self.open.insert(request_id, open);
        let expires_at = patience.duration().map(|patience| Time::now().plus(patience));
        let summary = text::one_line(&summary, 200);
        let request = Request { request_id, kind, tool, summary, detail, options, why, expires_at };
        to.emit(EventKind::Request(request));
        match refusal {
            Some(refusal) => self.answer(refusal, to),
            None if patience == Span::ZERO => {
                let note = "Denied: this needs the user's answer, and this task runs unattended.";
                self.answer(Answer::denial(request_id, Answer::BY_TIMEOUT, note.to_owned()), to)
            }
            None => None,
        }
    }

    /// Returns nothing if the request is settled already.
    pub fn answer(&mut self, answer: Answer, journal: &mut Journal) -> Option<Settled> {
        let Open { ask, call_id, fingerprint, .. } = self.open.remove(&answer.request_id)?;
        let reply = match (answer.decision, &answer.answer, fingerprint) {
            (Some(Decision::Allow), _, Some(fingerprint)) => {
                journal.record_mut().remembered.extend(answer.remember.then_some(fingerprint));
                Reply::Allow
            }
            (None, Some(text), None) => Reply::Answer(text.clone()),
            _ => {
                let automatic = [Answer::BY_POLICY, Answer::BY_TIMEOUT].contains(&&*answer.by);
                Reply::Deny { note: answer.note.clone(), automatic }
            }
        };
        journal.emit(EventKind::Answer(answer));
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

    pub fn withdraw(&mut self, ask: AskId, journal: &mut Journal) {
        for (id, _) in self.open.extract_if(.., |_, open| open.ask == ask) {
            journal.emit(EventKind::Answer(Answer::blank(id, Answer::BY_AGENT)));
        }
    }

    pub fn withdraw_all(&mut self, journal: &mut Journal) {
        self.open.clear();
        journal.withdraw_requests();
    }

    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// The request that expires first, with the denial that it gets then.
    pub fn next_expiry(&self) -> Option<(Instant, Answer)> {
        let (at, id) =
            self.open.iter().filter_map(|(id, open)| Some((open.expires?, *id))).min()?;
        let note = "Denied: this needs the user's answer, and none came in time.";
        Some((at, Answer::denial(id, Answer::BY_TIMEOUT, note.to_owned())))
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
