//! Forms that the agent wants filled in. The caller is asked one field at a time.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Map, Value, json};

use super::rpc;
use crate::driver::{Action, Ask, AskId, Reply, json::Lenient};

/// The open forms, by the question that each is at.
#[derive(Default)]
pub struct Questions(BTreeMap<AskId, Form>);

struct Form {
    rpc_id: Value,
    message: String,
    /// The name and the schema of each field that is not filled in yet.
    fields: VecDeque<(String, Value)>,
    answers: Map<String, Value>,
}

impl Questions {
    pub fn requested(
        &mut self,
        id: Value,
        params: &Value,
        last: &mut AskId,
        out: &mut Vec<Action>,
    ) {
        let properties = params["requestedSchema"]["properties"].as_object();
        let fields: VecDeque<_> = properties.cloned().into_iter().flatten().collect();
        let message = params["message"].text().to_owned();
        // A link to open, or a bare confirmation, which must not be accepted unseen.
        if fields.is_empty() {
            out.push(Action::Notice(format!("declined a request of the CLI's: {message}")));
            return out.push(decline(&id));
        }
        self.go_on(Form { rpc_id: id, message, fields, answers: Map::new() }, last, out);
    }

    pub fn has(&self, ask: AskId) -> bool {
        self.0.contains_key(&ask)
    }

    pub fn reply(&mut self, ask: AskId, reply: Reply, last: &mut AskId, out: &mut Vec<Action>) {
        let Some(mut form) = self.0.remove(&ask) else { return };
        match (form.fields.pop_front(), reply) {
            (Some((name, schema)), Reply::Answer(answer)) if !answer.trim().is_empty() => {
                form.answers.insert(name, value(&schema, &answer));
                self.go_on(form, last, out);
            }
            _ => out.push(decline(&form.rpc_id)),
        }
    }

    /// Answers every open form, whose questions the keeper has already forgotten.
    pub fn cancel(&mut self, out: &mut Vec<Action>) {
        out.extend(std::mem::take(&mut self.0).values().map(|form| cancel(&form.rpc_id)));
    }

    pub fn withdraw(&mut self, out: &mut Vec<Action>) {
        out.extend(self.0.keys().copied().map(Action::Withdraw));
        self.cancel(out);
    }

    fn go_on(&mut self, form: Form, last: &mut AskId, out: &mut Vec<Action>) {
        let Some((_, schema)) = form.fields.front() else {
            let response = json!({"action": "accept", "content": form.answers});
            return out.push(rpc::respond(&form.rpc_id, response));
        };
        let text = match (schema["description"].filled(), schema["title"].filled()) {
            (Some(description), _) => description.to_owned(),
            (None, Some(title)) => format!("{}\n{title}", form.message),
            (None, None) => form.message.clone(),
        };
        let options = choices(schema).into_iter().map(|(label, _)| label).collect();
        let multiple = schema["type"] == "array";
        *last += 1;
        out.push(Action::Ask(*last, Ask::Question { text, options, multiple }));
        self.0.insert(*last, form);
    }
}

pub fn cancel(id: &Value) -> Action {
    rpc::respond(id, json!({"action": "cancel"}))
}

fn decline(id: &Value) -> Action {
    rpc::respond(id, json!({"action": "decline"}))
}

/// The label and the value of each choice that a field offers.
fn choices(schema: &Value) -> Vec<(String, Value)> {
    if schema["type"] == "boolean" {
        return vec![("yes".to_owned(), json!(true)), ("no".to_owned(), json!(false))];
    }
    let one = if schema["type"] == "array" { &schema["items"] } else { schema };
    let titled = one["oneOf"].items().iter().chain(one["anyOf"].items());
    let titled =
        titled.map(|it| (it["title"].filled().unwrap_or(it["const"].text()), &it["const"]));
    let plain = one["enum"].items().iter().map(|it| (it.text(), it));
    titled.chain(plain).map(|(label, value)| (label.to_owned(), value.clone())).collect()
}

/// An answer as the field's type. One that is no choice goes as it is, for the agent to judge.
fn value(schema: &Value, answer: &str) -> Value {
    let choices = choices(schema);
    let chosen = |label: &str| {
        let choice = choices.iter().find(|(it, _)| it.eq_ignore_ascii_case(label.trim()));
        choice.map(|(_, value)| value.clone())
    };
    let one = chosen(answer).unwrap_or_else(|| json!(answer));
    match schema["type"].text() {
        "array" => answer.split(',').map(chosen).collect::<Option<_>>().unwrap_or(json!([one])),
        "number" | "integer" => answer.trim().parse().map_or(one, Value::Number),
        _ => one,
    }
}
