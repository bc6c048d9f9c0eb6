//! Which JSON Schemas a CLI can be given for its answer.
//!
//! Claude Code ignores in silence one that it cannot compile, and OpenAI's service fails the turn.
//! So only what is known to pass does. The keeper asks for any other schema in the prompt.

use serde_json::{Map, Value};

use super::json::Lenient;

type Node = Map<String, Value>;

/// The keywords that both take.
const COMMON: &[&str] = &[
    "$defs",
    "$ref",
    "additionalProperties",
    "anyOf",
    "const",
    "definitions",
    "description",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "items",
    "maxItems",
    "maximum",
    "minItems",
    "minimum",
    "multipleOf",
    "properties",
    "required",
    "title",
    "type",
];

/// For the input of a tool of Claude Code's.
pub fn for_claude(schema: &Value) -> Option<Value> {
    const MORE: &[&str] = &[
        "$comment",
        "allOf",
        "default",
        "examples",
        "maxLength",
        "minLength",
        "oneOf",
        "uniqueItems",
    ];
    let schema = without_dialect(schema)?;
    // Anthropic's service limits the names of a tool's parameters.
    let is_name = |name: &String| {
        (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    let fits = nodes(&schema, MORE).is_some() && members(&schema["properties"]).all(is_name);
    fits.then_some(schema)
}

/// For the strict mode of OpenAI's structured outputs, which Codex always asks for.
pub fn for_codex(schema: &Value) -> Option<Value> {
    // The service's limits, as they were before it raised them: others copy its API.
    const DEEPEST: usize = 5;
    const MOST_PROPERTIES: usize = 100;
    const MOST_VALUES: usize = 250;
    const MOST_BYTES: usize = 15_000;
    let schema = without_dialect(schema)?;
    let all = nodes(&schema, &[])?;
    let count = |size: fn(&Node) -> Option<usize>| -> usize {
        all.iter().filter_map(|(node, _)| size(node)).sum()
    };
    let fits = all.iter().all(|(node, depth)| *depth <= DEEPEST && is_strict(node))
        && count(|node| Some(node.get("properties")?.as_object()?.len())) <= MOST_PROPERTIES
        && count(|node| Some(node.get("enum")?.items().len())) <= MOST_VALUES
        && schema.to_string().len() <= MOST_BYTES;
    fits.then_some(schema)
}

/// Every value has a type, and every object has all of its properties and no others.
fn is_strict(node: &Node) -> bool {
    let field = |name: &str| node.get(name).unwrap_or(&Value::Null);
    let is =
        |kind: &str| field("type") == kind || field("type").items().iter().any(|it| it == kind);
    if node.contains_key("$ref") {
        return node.len() == 1;
    } else if node.contains_key("anyOf") {
        return node.keys().all(|key| ["anyOf", "description", "title"].contains(&key.as_str()));
    }
    let (properties, required) = (field("properties"), field("required").items());
    let is_closed = field("additionalProperties") == false
        && properties.as_object().is_some_and(|all| all.len() == required.len())
        && members(properties).all(|name| required.iter().any(|it| it == name));
    // The service refuses a line break or a quote in what the answer must spell out.
    let literals = field("enum").items().iter().chain([field("const")]);
    let mut words = literals.map(Lenient::text).chain(members(properties).map(String::as_str));
    node.contains_key("type")
        && (is_closed || !is("object"))
        && (node.contains_key("items") || !is("array"))
        && !words.any(|word| word.contains(|c: char| c.is_control() || "\"\\".contains(c)))
        && !field("enum")
            .items()
            .iter()
            .chain([field("const")])
            .any(|it| it.is_object() || it.is_array())
}

/// The schema of a plain object, less its `$schema`: the keywords that pass mean the same in each.
fn without_dialect(schema: &Value) -> Option<Value> {
    let mut root = schema.as_object().filter(|_| schema["type"] == "object")?.clone();
    root.remove("$schema");
    let is_plain = ["$ref", "allOf", "anyOf", "const", "enum", "oneOf"].map(|it| root.get(it));
    is_plain.iter().all(Option::is_none).then(|| root.into())
}

/// The schema and all within it, each with its depth. `None` if one has a keyword beyond
/// [`COMMON`] and `more`, or a form that not every draft has.
fn nodes<'a>(root: &'a Value, more: &[&str]) -> Option<Vec<(&'a Node, usize)>> {
    let (mut found, mut open) = (Vec::new(), vec![(root, 0)]);
    while let Some((schema, depth)) = open.pop() {
        let node = schema.as_object()?;
        for (keyword, value) in node {
            let below = |schema| (schema, depth + 1);
            match keyword.as_str() {
                known if !COMMON.contains(&known) && !more.contains(&known) => return None,
                "$defs" | "definitions" | "properties" => {
                    open.extend(value.as_object()?.values().map(below));
                }
                "allOf" | "anyOf" | "oneOf" => open.extend(value.as_array()?.iter().map(below)),
                "additionalProperties" if value.is_boolean() => {}
                "additionalProperties" | "items" => open.push(below(value)),
                "exclusiveMaximum" | "exclusiveMinimum" if !value.is_number() => return None,
                "enum" if value.items().is_empty() => return None,
                "$ref" if !is_definition(root, value.text()) => return None,
                _ => {}
            }
        }
        found.push((node, depth));
    }
    Some(found)
}

fn is_definition(root: &Value, reference: &str) -> bool {
    matches!(
        reference.split('/').collect::<Vec<_>>()[..],
        ["#", table @ ("$defs" | "definitions"), name] if root[table][name].is_object()
    )
}

fn members(object: &Value) -> impl Iterator<Item = &String> {
    object.as_object().into_iter().flat_map(Map::keys)
}

#[test]
fn only_what_the_cli_and_its_service_accept_is_passed_on() {
    use serde_json::json;
    let holding = |member: Value| {
        json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$defs": {"word": {"type": "string"}},
            "type": "object",
            "properties": {"format": member},
            "required": ["format"],
            "additionalProperties": false,
        })
    };
    for (schema, claude, codex) in [
        (holding(json!({"type": ["string", "null"], "enum": ["a", null]})), true, true),
        (holding(json!({"type": "array", "items": {"$ref": "#/$defs/word"}})), true, true),
        (holding(json!({"anyOf": [{"type": "integer"}, {"type": "null"}]})), true, true),
        (holding(json!({"$ref": "#/$defs/word", "title": "A word"})), true, false),
        (holding(json!({"type": "object", "properties": {}})), true, false),
        (holding(json!({"type": "array"})), true, false),
        (holding(json!({"enum": ["a"]})), true, false),
        (holding(json!({"oneOf": [{"type": "string"}]})), true, false),
        (holding(json!({"type": "string", "format": "date"})), false, false),
        (holding(json!({"$ref": "#/properties/format"})), false, false),
        (holding(json!({"type": "array", "items": [{"type": "string"}]})), false, false),
        (json!({"type": "object", "properties": {"a": {"type": "string"}}}), true, false),
        (json!({"type": "object", "properties": {"a b": {"type": "string"}}}), false, false),
        (json!({"type": "object", "anyOf": [{"required": ["a"]}]}), false, false),
        (json!({"type": "array", "items": {"type": "string"}}), false, false),
        (json!(true), false, false),
    ] {
        let passed = [for_claude(&schema), for_codex(&schema)];
        assert!(passed.iter().flatten().all(|it| it.get("$schema").is_none()));
        assert_eq!(passed.map(|it| it.is_some()), [claude, codex], "{schema}");
    }
}
