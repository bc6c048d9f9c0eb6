//! An agent that a test plays, line by line.

use serde_json::{Value, json};

use crate::{
    driver::{Action, Ask, Driver, Ending, Image, Prompt, Setup, acp::Acp, testing::setup},
    task::{Failure, MessageId, Mode, Operation, Protocol},
};

pub struct Agent {
    driver: Acp,
    pub sent: Vec<Value>,
    pub actions: Vec<Action>,
}

pub fn plain() -> Setup {
    setup(Protocol::Acp, Mode::Ask)
}

impl Agent {
    /// Goes as far as the session's opening. The prompt has an image.
    pub fn opening(setup: Setup, capabilities: Value) -> Self {
        let mut agent = Self { driver: Acp::new(setup), sent: Vec::new(), actions: Vec::new() };
        let image =
            Image { path: "/a".into(), media_type: "image/png".into(), base64: "AA==".into() };
        let prompt = Prompt { id: 1, text: "hi".to_owned(), images: vec![image] };
        agent.call(|driver, out| driver.deliver(prompt, out));
        agent.returns(json!({"protocolVersion": 1, "agentCapabilities": capabilities}));
        agent
    }

    pub fn prompted(setup: Setup) -> Self {
        let mut agent = Self::opening(setup, json!({}));
        agent.returns(json!({"sessionId": "s"}));
        while agent.last_sent()["method"] != "session/prompt" {
            agent.returns(json!({}));
        }
        agent.actions.clear();
        agent
    }

    pub fn is_told(&mut self, id: MessageId, text: &str) -> &mut Self {
        let prompt = Prompt { id, text: text.to_owned(), images: Vec::new() };
        self.call(|driver, out| driver.deliver(prompt, out))
    }

    pub fn call(&mut self, call: impl FnOnce(&mut Acp, &mut Vec<Action>)) -> &mut Self {
        let mut out = Vec::new();
        call(&mut self.driver, &mut out);
        for action in out {
            match action {
                Action::Write(line) => self.sent.push(serde_json::from_slice(&line).unwrap()),
                action => self.actions.push(action),
            }
        }
        self
    }

    pub fn prints(&mut self, line: Value) -> &mut Self {
        self.call(|driver, out| driver.line(line, out))
    }

    pub fn returns(&mut self, result: Value) -> &mut Self {
        self.prints(json!({"id": self.driver.awaited, "result": result}))
    }

    pub fn fails(&mut self, error: Value) -> &mut Self {
        self.prints(json!({"id": self.driver.awaited, "error": error}))
    }

    pub fn updates(&mut self, kind: &str, mut update: Value) -> &mut Self {
        update["sessionUpdate"] = kind.into();
        self.prints(
            json!({"method": "session/update", "params": {"sessionId": "s", "update": update}}),
        )
    }

    pub fn says(&mut self, text: &str) -> &mut Self {
        self.updates("agent_message_chunk", json!({"content": {"type": "text", "text": text}}))
    }

    pub fn asks(&mut self, mut call: Value, kinds: &[&str]) -> &mut Self {
        call["toolCallId"] = "c".into();
        let options: Vec<_> =
            kinds.iter().map(|k| json!({"optionId": k, "name": k, "kind": k})).collect();
        let params = json!({"sessionId": "s", "toolCall": call, "options": options});
        self.prints(json!({"id": "p", "method": "session/request_permission", "params": params}))
    }

    pub fn last_sent(&self) -> &Value {
        self.sent.last().unwrap()
    }

    pub fn operation(&self) -> Option<&Operation> {
        match self.actions.last()? {
            Action::Ask(_, Ask::Approval { operation, .. }) => Some(operation),
            _ => None,
        }
    }

    pub fn failure(&self) -> &Failure {
        match self.actions.last() {
            Some(Action::Fatal(it) | Action::TurnEnded { ending: Ending::Failed(it), .. }) => it,
            other => panic!("no failure: {other:?}"),
        }
    }
}
