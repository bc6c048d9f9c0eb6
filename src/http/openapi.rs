//! What all routes have in common in the OpenAPI document. The rest stands beside each route.

use serde_json::{Value, json};
use utoipa::{
    IntoParams, OpenApi,
    openapi::{
        ObjectBuilder, Required, Type,
        path::{Parameter, ParameterBuilder, ParameterIn},
    },
};

use crate::api::ProblemDetails;

#[derive(OpenApi)]
#[openapi(
    info(description = "Runs coding CLIs as sub-agents: start, status, stop and send."),
    components(schemas(ProblemDetails))
)]
struct Base;

/// Defines a parameter that several routes take.
macro_rules! parameter {
    ($type:ident, $name:literal, $place:ident, $description:literal, $example:literal) => {
        pub struct $type;

        impl IntoParams for $type {
            fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
                let place = ParameterIn::$place;
                let required =
                    if place == ParameterIn::Path { Required::True } else { Required::False };
                let schema = ObjectBuilder::new()
                    .schema_type(Type::String)
                    .min_length(Some(1))
                    .examples([$example]);
                let parameter =
                    ParameterBuilder::new().name($name).parameter_in(place).required(required);
                vec![parameter.description(Some($description)).schema(Some(schema)).build()]
            }
        }
    };
}
parameter!(TaskPath, "id", Path, "A task's id, or its first six or more characters.", "0b6f6c1e");
parameter!(ConversationPath, "key", Path, "The caller's own name for it.", "telegram:42");
parameter!(
    IdempotencyKey,
    "Idempotency-Key",
    Header,
    "The same key and body give the same task and message again; another body gets 409.",
    "update-1001"
);

/// Adds the title, the token and the errors.
pub fn complete(routes: utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(Base::openapi().merge_from(routes));
    document["security"] = json!([{"token": []}]);
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}});
    // Only the router needs to be told that a parameter may hold slashes.
    let routes = document["paths"].as_object().into_iter().flatten();
    document["paths"] =
        routes.map(|(path, item)| (path.replace("{*", "{"), item.clone())).collect();
    let problem = |description| {
        let schema = json!({"$ref": "#/components/schemas/ProblemDetails"});
        json!({"description": description, "content": {"application/problem+json": {"schema": schema}}})
    };
    let paths = document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for operation in paths.filter_map(Value::as_object_mut).flat_map(|path| path.values_mut()) {
        operation["responses"]["4XX"] = problem("Refused; `code` and `detail` say why");
        operation["responses"]["503"] = problem("Too many connections, or no descriptor is left");
        operation["responses"]["507"] = problem("The disk is full");
    }
    document
}
