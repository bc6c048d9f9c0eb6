//! What all routes have in common in the OpenAPI document. The rest stands beside each route.

use serde_json::{Value, json};
use utoipa::{
    IntoParams, OpenApi, ToSchema,
    openapi::{
        ObjectBuilder, Required, Type,
        path::{Parameter, ParameterBuilder, ParameterIn},
    },
};

use crate::{
    api::{ProblemDetails, Task},
    task::{Event, Time},
};

#[derive(OpenApi)]
#[openapi(
    info(description = "Runs coding CLIs as sub-agents: start, status, stop and send."),
    components(schemas(ProblemDetails, WebhookBody))
)]
struct Base;

#[derive(ToSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct WebhookBody {
    /// `task.request`, `task.turn_end`, `task.finished` or `task.progress`.
    r#type: String,
    /// When the event happened.
    timestamp: Time,
    data: WebhookData,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct WebhookData {
    /// As it is at the time of sending.
    task: Task,
    event: Event,
}

/// OpenAPI cannot describe names such as `metadata.KEY`, so the same filter has a second form.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "only its schema is used")]
pub struct MetadataFilter {
    /// Each is `KEY=VALUE`, and all must match.
    #[param(example = json!(["chat=42"]))]
    metadata: Option<Vec<String>>,
}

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

/// Adds the title, the token, the errors and the webhooks.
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
        let replies =
            operation["responses"].as_object_mut().into_iter().flat_map(|it| it.values_mut());
        // A file may be of any type, but generators read only a type that they know.
        for reply in replies.filter(|reply| reply["content"].get("*/*").is_some()) {
            reply["content"]["application/octet-stream"] =
                json!({"schema": {"type": "string", "format": "binary"}});
        }
        operation["responses"]["4XX"] = problem("Refused; `code` and `detail` say why");
        operation["responses"]["503"] = problem("Too many connections, or no descriptor is left");
        operation["responses"]["507"] = problem("The disk is full");
    }
    document["webhooks"] = json!({
        "task.request": webhook("The task needs an approval or an answer"),
        "task.turn_end": webhook("A turn has ended"),
        "task.finished": webhook("The task has finished"),
        "task.progress": webhook("The task is at work; sent only with `progress`"),
    });
    document
}

fn webhook(summary: &str) -> Value {
    let headers = ["webhook-id", "webhook-timestamp", "webhook-signature"].map(
        |name| json!({"name": name, "in": "header", "required": true, "schema": {"type": "string"}}),
    );
    let schema = json!({"$ref": "#/components/schemas/WebhookBody"});
    json!({"post": {
        "summary": summary,
        "description": "Signed as Standard Webhooks 1.0 prescribes.",
        "security": [],
        "parameters": headers,
        "requestBody": {"required": true, "content": {"application/json": {"schema": schema}}},
        "responses": {
            "2XX": {"description": "Taken"},
            "410": {"description": "Ends this task's webhooks"},
        },
    }})
}
