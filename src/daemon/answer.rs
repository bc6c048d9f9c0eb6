//! Answering a request. The first answer stands, and the keeper decides which that was.

use std::{io, sync::Arc};

use super::{Caller, ChangeLock, Daemon, Entry};
use crate::{
    api::{Code, Refusal, Respond},
    task::{
        Answer, Command, Decision, Endpoint, EventKind, HostPattern, Request, RequestId,
        RequestKind, Scope, Tool,
    },
};

const ANSWER_BYTES: usize = 64 * 1024;

impl Daemon {
    pub async fn answer(
        self: &Arc<Self>,
        caller: &Caller,
        entry: &Arc<Entry>,
        request_id: RequestId,
        mut respond: Respond,
    ) -> Result<(), Refusal> {
        if respond.rule.is_some() || respond.scope.is_some() {
            respond.decision.get_or_insert(Decision::Allow);
        }
        if respond.scope == Some(Scope::Project) {
            caller.may_administer()?;
        }
        if respond.decision.is_some() {
            caller.may_approve()?
        } else {
            caller.may_answer_questions()?
        }
        let answer = check_answer(request_id, caller, respond)?;
        let (caller, given) = (caller.clone(), answer.clone());
        let post = move |change: &ChangeLock| {
            caller.may_continue(&change.entry).and_then(|()| change.post_answer(&caller, given))
        };
        entry.taken_up(self.change_soon(entry).await?.run(post).await?).await;

        let task = entry.clone();
        match self.read(move |_| Ok(task.answer_to(request_id)?)).await? {
            Some(first) if !first.agrees_with(&answer) => Err(already_answered(first)),
            _ => Ok(()),
        }
    }
}

impl ChangeLock {
    /// Returns the number of the command, or 0 if the request is settled already.
    fn post_answer(&self, caller: &Caller, mut given: Answer) -> Result<u64, Refusal> {
        let (record, id) = (self.entry.record(), given.request_id);
        if !(1..=record.state().last_request_id).contains(&id) {
            let remedy = "the task's `requests` lists the open ones";
            return Err(Code::NotFound.because(format!("there is no request {id}; {remedy}")));
        }
        let open = record.state().requests.iter().find(|request| request.request_id == id);
        let Some(request) = open else { return Ok(0) };
        match (request.kind, given.decision) {
            (RequestKind::Approval, None) => {
                return Err(Refusal::invalid(
                    "decision",
                    "is needed for an approval: \"allow\" or \"deny\"",
                ));
            }
            (RequestKind::Question, Some(Decision::Allow)) => {
                return Err(Refusal::invalid("answer", "is needed for a question; give the text"));
            }
            (_, Some(Decision::Allow)) => given.rules = check_rules(caller, request, &given)?,
            _ => {}
        }
        // A busy keeper may have yet to read an earlier one.
        let unread = self.entry.dir.unread(record.inbox_seen)?;
        let first = unread.into_iter().find_map(|(_, command)| match command {
            Command::Answer(answer) if answer.request_id == id => Some(answer),
            _ => None,
        });
        match first {
            Some(first) if !first.agrees_with(&given) => Err(already_answered(first)),
            _ => {
                if given.scope == Some(Scope::Project) {
                    self.daemon.add_to_project(record.spec(), request.tool, &given.rules)?;
                }
                self.post(&Command::Answer(given))
            }
        }
    }
}

impl Entry {
    fn answer_to(&self, id: RequestId) -> io::Result<Option<Answer>> {
        let mut found = None;
        if self.record().state().requests.iter().any(|open| open.request_id == id) {
            return Ok(None);
        }
        self.dir.open_events()?.backwards(0, |line| {
            let event = (line.kind() == "answer").then(|| line.parse(&self.dir)).flatten();
            if let Some(EventKind::Answer(answer)) = event.map(|event| event.kind) {
                found = Some(answer).filter(|answer| answer.request_id == id);
            }
            found.is_none()
        })?;
        Ok(found)
    }
}

fn check_answer(
    request_id: RequestId,
    caller: &Caller,
    respond: Respond,
) -> Result<Answer, Refusal> {
    let Respond { decision, note, remember, rule, scope, answer, actor } = respond;
    let scope = scope.or(rule.is_some().then_some(Scope::Task));
    if scope.is_some() && decision != Some(Decision::Allow) {
        return Err(Refusal::invalid("rule", "and `scope` only allow; leave them out of a denial"));
    }
    if decision.is_some() == answer.is_some() {
        return Err(Refusal::invalid(
            "decision",
            "answers an approval and `answer` a question; give one of them",
        ));
    }
    for (field, text, limit) in [
        ("note", &note, ANSWER_BYTES),
        ("answer", &answer, ANSWER_BYTES),
        ("actor", &actor, 256),
        ("rule", &rule, 1024),
    ] {
        if text.as_ref().is_some_and(|text| text.len() > limit) {
            return Err(
                Code::TooLarge.because(format!("`{field}` is over {limit} bytes; shorten it"))
            );
        }
    }
    let remember = remember.unwrap_or(false) && decision == Some(Decision::Allow);
    let (rules, by) =
        (Vec::from_iter(rule.map(|it| it.trim().to_owned())), caller.name().to_owned());
    Ok(Answer { request_id, decision, answer, note, remember, rules, scope, actor, by })
}

/// The rules that an approval of `request` adds, as they are stored.
fn check_rules(caller: &Caller, request: &Request, given: &Answer) -> Result<Vec<String>, Refusal> {
    let wrong = |remedy: &str| Refusal::invalid("rule", remedy);
    let rules = match given.scope {
        Some(_) if given.rules.is_empty() => &request.rules,
        _ => &given.rules,
    };
    if given.scope.is_some() && (rules.is_empty() || rules.iter().any(String::is_empty)) {
        return Err(wrong(
            "is needed, as this request suggests none; give a command's first words",
        ));
    }
    match (request.tool, Endpoint::parse(&request.detail)) {
        (Tool::Network, Some(endpoint)) => {
            let hosts =
                rules.iter().map(|it| it.parse().map_err(|why| wrong(&format!("is wrong: {why}"))));
            let mut hosts = hosts.collect::<Result<Vec<HostPattern>, _>>()?;
            if !hosts.iter().all(|host| host.covers(&endpoint)) {
                return Err(wrong(&format!(
                    "does not cover {endpoint}; give that, or a pattern for it"
                )));
            }
            let rules = hosts.iter().map(ToString::to_string).collect();
            hosts.push(endpoint.usual_pattern());
            caller.may_let_out(request.tool, &hosts).map(|()| rules)
        }
        (Tool::Shell | Tool::Outside, _) => {
            caller.may_let_out(request.tool, &[]).map(|()| rules.clone())
        }
        _ if rules.is_empty() => Ok(Vec::new()),
        _ => Err(wrong("is for commands and hosts; use `remember` for this request")),
    }
}

fn already_answered(first: Answer) -> Refusal {
    let what = match (first.decision, &first.answer) {
        (Some(decision), _) => format!("answered with {decision}"),
        (None, Some(_)) => "answered otherwise".to_owned(),
        (None, None) => "withdrawn".to_owned(),
    };
    let (id, by) = (first.request_id, &first.by);
    let detail =
        format!("request {id} was already {what}, by {by}; send a message to change course");
    Refusal { answer: Some(Box::new(first)), ..Code::AlreadyAnswered.because(detail) }
}
