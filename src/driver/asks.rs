//! What Claude Code or Codex is waiting to be told, and the requests that it waits on.

use serde_json::Value;

use super::{Action, Ask, AskId, Reply, json::Lenient};

/// Open asks, each with the id of the CLI's request and what it takes to answer that.
#[derive(Debug)]
pub struct Asks<T> {
    last: AskId,
    open: Vec<(AskId, Value, T)>,
}

impl<T> Default for Asks<T> {
    fn default() -> Self {
        Self { last: 0, open: Vec::new() }
    }
}

impl<T> Asks<T> {
    pub fn open(&mut self, request: Value, ask: Ask, context: T, out: &mut Vec<Action>) {
        self.last += 1;
        self.open.push((self.last, request, context));
        out.push(Action::Ask(self.last, ask));
    }

    pub fn take(&mut self, ask: AskId) -> Option<(Value, T)> {
        let index = self.open.iter().position(|(id, ..)| *id == ask)?;
        let (_, request, context) = self.open.remove(index);
        Some((request, context))
    }

    pub fn take_all(&mut self) -> Vec<(Value, T)> {
        self.open.drain(..).map(|(_, request, context)| (request, context)).collect()
    }

    pub fn withdraw(&mut self, request: &Value, out: &mut Vec<Action>) {
        let moot = self.open.extract_if(.., |(_, id, _)| id == request);
        out.extend(moot.map(|(ask, ..)| Action::Withdraw(ask)));
    }
}

/// Several questions in one request, which the caller is asked one at a time.
///
/// Both CLIs write a question as `{question, options: [{label, description}]}`.
#[derive(Debug)]
pub struct Interview {
    questions: Vec<Value>,
    answers: Vec<String>,
}

impl Interview {
    pub fn new(questions: &Value) -> Self {
        Self { questions: questions.items().to_vec(), answers: Vec::new() }
    }

    pub fn next_question(&self) -> Option<Ask> {
        let question = self.questions.get(self.answers.len())?;
        let mut text = question["question"].text().to_owned();
        let mut options = Vec::new();
        for option in question["options"].items() {
            let label = option["label"].text();
            if let Some(description) = option["description"].filled() {
                text.push_str(&format!("\n- {label}: {description}"));
            }
            options.push(label.to_owned());
        }
        Some(Ask::Question { text, options, multiple: question["multiSelect"] == true })
    }

    pub fn answer(&mut self, answer: String) {
        self.answers.push(answer);
    }

    /// The answers so far, each after the `key` field of its question.
    pub fn answers(&self, key: &str) -> impl Iterator<Item = (String, &str)> {
        let keys = self.questions.iter().map(move |question| question[key].text().to_owned());
        keys.zip(self.answers.iter().map(String::as_str))
    }
}

/// What to tell the agent when `reply` does not let it go ahead.
pub fn refusal(reply: &Reply) -> String {
    match reply {
        Reply::Deny { note: Some(note), automatic: true } => note.clone(),
        Reply::Deny { note: Some(note), automatic: false } | Reply::Answer(note) => {
            format!("The user declined, and said: {note}")
        }
        Reply::Deny { note: None, .. } | Reply::Allow => "The user declined.".to_owned(),
    }
}
