//! How the OpenAPI document describes an event: as a union of named objects, one for each `type`.
//!
//! The derived schema is an intersection with a union of unnamed objects, which generators of
//! clients cannot turn into types.

use serde_json::json;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{AllOf, Discriminator, OneOf, Ref, RefOr, Schema},
};

use super::{Event, EventKind, Problem, Reason, Status, Time};

/// What every event has.
#[derive(ToSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct EventHeader {
    /// 1, 2, 3… without gaps, across turns and restarts.
    seq: u64,
    time: Time,
    turn: u32,
}

/// How a task finishes.
#[derive(ToSchema)]
#[schema(as = Outcome)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) struct FlatOutcome {
    status: Status,
    reason: Option<Reason>,
    error: Option<Problem>,
}

struct Variant {
    tag: String,
    name: String,
    schema: AllOf,
}

fn variants() -> Vec<Variant> {
    let RefOr::T(Schema::OneOf(kinds)) = EventKind::schema() else { return Vec::new() };
    kinds.items.into_iter().filter_map(variant).collect()
}

fn variant(kind: RefOr<Schema>) -> Option<Variant> {
    let mut schema = match kind {
        RefOr::T(Schema::AllOf(parts)) => parts,
        fields => AllOf { items: vec![fields], ..AllOf::new() },
    };
    let tag_of = |part| Some(json!(part).pointer("/properties/type/enum/0")?.as_str()?.to_owned());
    let tag = schema.items.iter().find_map(tag_of)?;
    schema.items.insert(0, Ref::from_schema_name(EventHeader::name()).into());
    let words = tag.split('_').map(|word| word[..1].to_uppercase() + &word[1..]);
    Some(Variant { name: words.collect::<String>() + "Event", tag, schema })
}

impl PartialSchema for Event {
    fn schema() -> RefOr<Schema> {
        let (mut union, mut by_type) = (OneOf::new(), Discriminator::new("type"));
        for Variant { tag, name, .. } in variants() {
            let reference = Ref::from_schema_name(name);
            by_type.mapping.insert(tag, reference.ref_location.clone());
            union.items.push(reference.into());
        }
        union.discriminator = Some(by_type);
        Schema::OneOf(union).into()
    }
}

impl ToSchema for Event {
    fn schemas(named: &mut Vec<(String, RefOr<Schema>)>) {
        named.push((EventHeader::name().into(), EventHeader::schema()));
        named.extend(variants().into_iter().map(|it| (it.name, Schema::AllOf(it.schema).into())));
        EventHeader::schemas(named);
        EventKind::schemas(named);
    }
}
