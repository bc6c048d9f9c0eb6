//! Lines that the scripted model cannot draw from the real CLI, written from the Agent SDK's types.

use serde_json::{Value, json};

use crate::{
    driver::{self, Action, Driver, Ending, Prompt, testing::setup},
    task::{Failure, Mode, Protocol, Reason, Time},
};

struct Claude {
    driver: Box<dyn Driver>,
    out: Vec<Action>,
}

impl Claude {
    fn in_turn() -> Self {
        let driver = driver::new(setup(Protocol::Claude, Mode::Edit));
        let mut claude = Self { driver, out: Vec::new() };
        let uuid = claude.is_sent(1);
        claude.starts(&uuid);
        claude
    }

    /// Returns the message's UUID.
    fn is_sent(&mut self, id: u64) -> Value {
        self.driver.deliver(Prompt { id, ..Prompt::default() }, &mut self.out);
        let Some(Action::Write(line)) = self.out.last() else { panic!() };
        serde_json::from_slice::<Value>(line).unwrap()["uuid"].clone()
    }

    fn starts(&mut self, uuid: &Value) -> &mut Self {
        self.prints(json!({"type": "command_lifecycle", "command_uuid": uuid, "state": "started"}))
    }

    fn prints(&mut self, line: Value) -> &mut Self {
        self.driver.line(line, &mut self.out);
        self
    }

    fn says(&mut self, text: &str, mut line: Value) -> &mut Self {
        (line["type"], line["uuid"]) = (json!("assistant"), json!(text));
        line["message"] = json!({"id": text, "content": [{"type": "text", "text": text}]});
        self.prints(line)
    }

    fn ends(&mut self, why: &str) -> &mut Self {
        self.prints(json!({"type": "result", "subtype": "success", "terminal_reason": why}))
    }

    fn failure(&self) -> &Failure {
        match self.out.last() {
            Some(Action::TurnEnded { ending: Ending::Failed(failure), .. }) => failure,
            other => panic!("no failure: {other:?}"),
        }
    }

    fn has_notice(&self, part: &str) -> bool {
        self.out.iter().any(|it| matches!(it, Action::Notice(text) if text.contains(part)))
    }
}

#[test]
fn only_a_completed_turn_is_a_success() {
    for (why, reason) in [
        ("stop_hook_prevented", Reason::Blocked),
        ("tool_deferred", Reason::Blocked),
        ("max_turns", Reason::Incomplete),
        ("budget_exhausted", Reason::Billing),
        ("five_hour_line_reached", Reason::RateLimit),
        ("prompt_too_long", Reason::Provider),
        ("novelty", Reason::Protocol),
    ] {
        let mut claude = Claude::in_turn();
        assert_eq!(claude.says("a", json!({})).ends(why).failure().reason, reason, "{why}");
        assert_eq!(claude.has_notice(why), why == "novelty");
    }
}

#[test]
fn each_kind_of_error_has_its_reason_and_a_limit_its_reset() {
    for (kind, reason) in [
        ("oauth_org_not_allowed", Reason::Auth),
        ("account_on_hold", Reason::Billing),
        ("rate_limit", Reason::RateLimit),
        ("overloaded", Reason::Provider),
        ("novelty", Reason::Provider),
    ] {
        let mut claude = Claude::in_turn();
        let limit = json!({"status": "rejected", "resetsAt": 1000});
        claude.prints(json!({"type": "rate_limit_event", "rate_limit_info": limit}));
        let failure = claude.says("no", json!({"error": kind})).ends("api_error").failure();
        let retry_at = Time::from_seconds(1000).filter(|_| reason == Reason::RateLimit);
        assert_eq!((failure.reason, failure.problem.retry_at), (reason, retry_at), "{kind}");
        assert_eq!(claude.has_notice(kind), kind == "novelty");
    }
}

#[test]
fn a_reply_that_a_fallback_replaces_is_no_part_of_the_answer() {
    let mut claude = Claude::in_turn();
    claude.says("kept", json!({})).says("refused", json!({}));
    claude.says("better", json!({"supersedes": ["refused"]}));
    claude.prints(json!({"type": "system", "subtype": "model_refusal_fallback",
                         "fallback_model": "other", "retracted_message_uuids": ["refused"]}));
    let answer = Some("kept\n\nbetter".to_owned());
    let ended = Action::TurnEnded { ending: Ending::Success, answer };
    assert_eq!(claude.ends("completed").out.last(), Some(&ended));
    assert!(claude.has_notice("the model changed to other"));
}

#[test]
fn an_ambient_task_is_no_background_work() {
    for ambient in [true, false] {
        let tasks = json!([{"task_id": "t", "ambient": ambient}]);
        let mut claude = Claude::in_turn();
        claude.prints(
            json!({"type": "system", "subtype": "background_tasks_changed", "tasks": tasks}),
        );
        assert_eq!(claude.out.contains(&Action::Background(true)), !ambient);
    }
}

#[test]
fn an_interrupt_that_misses_its_turn_and_hits_the_steer_s_ends_one_turn() {
    let mut claude = Claude::in_turn();
    let steer = claude.is_sent(2);
    claude.driver.interrupt(&mut claude.out);
    claude.says("done", json!({})).ends("completed").starts(&steer);
    let response = json!({"subtype": "success", "request_id": "interrupt"});
    claude.prints(json!({"type": "control_response", "response": response}));
    claude.ends("aborted_streaming").out.retain(|it| matches!(it, Action::TurnEnded { .. }));
    assert_eq!(claude.out, [Action::TurnEnded { ending: Ending::Interrupted, answer: None }]);
}
