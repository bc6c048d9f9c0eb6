//! Holding an answer to a task's `output_schema`.

use std::ops::ControlFlow::{self, Break, Continue};

use jsonschema::Validator;
use pulldown_cmark::{Event, Parser, Tag};
use serde_json::Value;

use super::{ending::Cause, machine::Life};
use crate::task::{EventKind, Failure, Reason, TurnOutcome, text};

/// How many of an answer's faults the agent is told.
const MOST_FAULTS: usize = 10;
const MOST_CORRECTIONS: u32 = 2;

/// What the agent has been told since the caller's last message.
#[derive(Debug, Default)]
pub(super) struct Corrections {
    count: u32,
    pub text: String,
}

impl Life {
    /// Closes a turn that the CLI ended well. An answer that breaks the schema fails its turn, and
    /// the correction is the next.
    pub(super) fn close_checked_turn(&mut self, answer: String) -> ControlFlow<Cause> {
        if !self.turn.message_ids.is_empty() {
            self.corrections.count = 0;
        }
        let why = match self.settings.output_schema.as_ref().map(|schema| schema.check(&answer)) {
            Some(Err(why)) => why,
            checked => {
                let answer = checked.and_then(Result::ok).unwrap_or(answer);
                self.close_turn(TurnOutcome::Success, None, answer);
                return Continue(());
            }
        };
        let message = format!("the answer does not match `output_schema`: {why}");
        let failure = Failure::new(Reason::InvalidOutput, message);
        if !self.settings.prose || self.corrections.count == MOST_CORRECTIONS {
            self.close_turn(TurnOutcome::Error, Some(failure), answer);
            return Break(Cause::Done);
        }
        self.recorder.notice(&format!("Asking for a correction: {why}"));
        let failure = failure.with_hint("the agent is asked to correct it in the next turn");
        self.close_turn(TurnOutcome::Error, Some(failure), answer);
        self.corrections.count += 1;
        self.corrections.text = format!(
            "Your reply does not match the JSON Schema: {why}. Reply again with the corrected JSON \
             alone, and do not repeat the work."
        );
        self.mailbox.hold_own();
        Continue(())
    }
}

pub struct OutputSchema {
    source: String,
    validator: Validator,
}

impl OutputSchema {
    /// The crate is built without its means of fetching, so a reference to elsewhere is an error.
    pub fn new(schema: &Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(schema).map_err(|error| describe(&error))?;
        Ok(Self { source: schema.to_string(), validator })
    }

    /// Follows a prompt, for a CLI that takes no schema itself.
    pub fn demand(&self) -> String {
        format!(
            "Your final reply must be one JSON value and nothing else. It must match this JSON \
             Schema:\n{}",
            self.source
        )
    }

    /// The JSON text within `answer` that matches, or else what is wrong.
    fn check(&self, answer: &str) -> Result<String, String> {
        if answer.len() > EventKind::ANSWER_BYTES {
            return Err("it is over 1 MiB".to_owned());
        }
        let mut wrong = None;
        for json in candidates(answer) {
            let Ok(value) = serde_json::from_str::<Value>(&json) else { continue };
            if self.validator.is_valid(&value) {
                return Ok(json.trim().to_owned());
            }
            wrong.get_or_insert(value);
        }
        let Some(value) = wrong else {
            let why = serde_json::from_str::<Value>(answer).err().map(|it| format!(" ({it})"));
            return Err(format!("it is not JSON{}", why.unwrap_or_default()));
        };
        let faults = self.validator.iter_errors(&value).take(MOST_FAULTS);
        Err(faults.map(|fault| describe(&fault)).collect::<Vec<_>>().join("; "))
    }
}

/// Models put JSON in a code block or a sentence however they are asked, and programs log before
/// their result. What comes last counts, as the rest may be a draft.
fn candidates(answer: &str) -> Vec<String> {
    if serde_json::from_str::<serde::de::IgnoredAny>(answer).is_ok() {
        return vec![answer.to_owned()];
    }
    let (mut last_block, mut in_block) = (None, false);
    for event in Parser::new(answer) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => (last_block, in_block) = (Some(String::new()), true),
            Event::Text(text) if in_block => last_block.get_or_insert_default().push_str(&text),
            _ => in_block = false,
        }
    }
    let between = |open, close| answer.get(answer.find(open)?..=answer.rfind(close)?);
    let last_line = answer.trim_end().lines().next_back();
    let mut spans = [between('{', '}'), between('[', ']')];
    // A list within an object is no answer of its own.
    spans.sort_by_key(|span| span.map(str::len));
    let rest = [spans[1], last_line].into_iter().flatten().map(str::to_owned);
    last_block.into_iter().chain(rest).collect()
}

fn describe(error: &jsonschema::ValidationError) -> String {
    // It begins with the value, which may be of any size, and ends with what is wrong.
    let (what, place) = (error.to_string(), error.instance_path().to_string());
    let what = match what.len() {
        ..=400 => what,
        _ => format!("{}…{}", text::head(&what, 150), text::tail(&what, 250)),
    };
    if place.is_empty() { what } else { format!("at {}: {what}", text::head(&place, 200)) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(answer: &str) -> Result<String, String> {
        let schema =
            json!({"properties": {"n": {"type": "integer"}}, "required": ["n"], "type": "object"});
        OutputSchema::new(&schema).unwrap().check(answer)
    }

    #[test]
    fn json_is_found_however_it_is_wrapped() {
        let wrapped = [
            " {\"n\": 1}\n",
            "Here:\n```json\n{\"n\": 1}\n```\nDone {at last}.",
            "```\n{\"n\": 0}\n```\nNo, rather:\n```\n{\"n\": 1}\n```",
            "The result is {\"n\": 1}.",
            "[info] loading {config}\r\n{\"n\": 1}\r\n",
        ];
        for answer in wrapped {
            assert_eq!(check(answer).as_deref(), Ok("{\"n\": 1}"), "{answer}");
        }
    }

    #[test]
    fn a_fault_says_where_it_is() {
        assert_eq!(check("{\"n\": \"1\"}").unwrap_err(), "at /n: \"1\" is not of type \"integer\"");
        assert!(check("none").unwrap_err().starts_with("it is not JSON"));
        assert!(check("[{\"n\": 1}]").is_err(), "a part of the answer is not the answer");
        assert!(check("So: [{\"n\": 1}]").is_err());
    }

    #[test]
    fn no_reference_is_fetched() {
        for place in ["http://127.0.0.1:9/schema.json", "file:///schema.json"] {
            assert!(OutputSchema::new(&json!({"$ref": place})).is_err());
        }
    }
}
