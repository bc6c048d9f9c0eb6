//! A task's `output_schema`, and finding the JSON in an answer that matches it.

use std::collections::HashMap;

use jsonschema::Validator;
use pulldown_cmark::{Event, Parser, Tag};
use serde_json::Value;

use crate::task::{EventKind, text};

/// How many of an answer's faults the agent is told.
const MOST_FAULTS: usize = 10;
/// A check cannot be interrupted, and references let a short schema ask for billions of them.
const MOST_CHECKS: usize = 10_000;
const LONGEST_CHAIN: usize = 100;

pub struct OutputSchema {
    source: String,
    validator: Validator,
}

impl OutputSchema {
    /// The crate is built without its means of fetching, so a reference to elsewhere is an error.
    pub fn new(schema: &Value) -> Result<Self, String> {
        Work { root: schema, known: HashMap::new() }.check_all()?;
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
    pub(super) fn check(&self, answer: &str) -> Result<String, String> {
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

/// Counts the parts of a schema that one value is checked against.
struct Work<'a> {
    root: &'a Value,
    /// By the target of a reference.
    known: HashMap<&'a str, usize>,
}

impl<'a> Work<'a> {
    fn check_all(&mut self) -> Result<(), String> {
        let mut open = vec![self.root];
        while let Some(part) = open.pop() {
            self.count(part, 0)?;
            open.extend(part.as_object().into_iter().flat_map(|fields| fields.values()));
            open.extend(part.as_array().into_iter().flatten());
        }
        Ok(())
    }

    fn count(&mut self, part: &'a Value, depth: usize) -> Result<usize, String> {
        if depth > LONGEST_CHAIN {
            return Err(format!("its `$ref`s go in a circle, or over {LONGEST_CHAIN} deep"));
        }
        let lists = ["allOf", "anyOf", "oneOf"].map(|key| part[key].as_array());
        let single = ["not", "if", "then", "else"].map(|key| part.get(key));
        let mut total = 1;
        for inner in lists.into_iter().flatten().flatten().chain(single.into_iter().flatten()) {
            total += self.count(inner, depth + 1)?;
        }
        let pointer = part["$ref"].as_str().and_then(|it| it.strip_prefix('#'));
        if let Some((pointer, target)) = pointer.and_then(|it| Some((it, self.root.pointer(it)?))) {
            let known = self.known.get(pointer).copied();
            let count = known.map_or_else(|| self.count(target, depth + 1), Ok)?;
            self.known.insert(pointer, count);
            total += count;
        }
        match total {
            ..=MOST_CHECKS => Ok(total),
            _ => Err(format!("it checks one value against over {MOST_CHECKS} of its parts")),
        }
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
