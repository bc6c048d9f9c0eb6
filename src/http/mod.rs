//! The HTTP edge: routes, tokens and errors. It decides nothing about tasks.

mod agents;
pub mod body;
mod conversations;
pub mod extract;
mod firehose;
mod logs;
mod metrics;
mod openapi;
mod races;
pub mod reply;
mod server;
mod system;
mod tasks;
mod work;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    http::{HeaderName, Method, Uri, header},
    routing::get,
};
use bytes::Bytes;
pub use server::{Peer, serve};
use tower_http::cors::{AllowOrigin, CorsLayer};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{api::Code, daemon::Daemon, doctor::Doctor, task::text};

/// Routes, with their part of the OpenAPI document.
pub type Routes = OpenApiRouter<Arc<Daemon>>;

/// The API, together with the `others` that are served beside it.
pub fn router(daemon: Arc<Daemon>, doctor: Doctor, others: Routes) -> Router {
    let (router, document) = Routes::new()
        .routes(routes!(tasks::start, tasks::list))
        .routes(routes!(tasks::status, tasks::patch, tasks::delete))
        .routes(routes!(tasks::stop))
        .routes(routes!(tasks::send))
        .routes(routes!(tasks::answer))
        .routes(routes!(tasks::attach))
        .routes(routes!(tasks::prune))
        .routes(routes!(logs::events))
        .routes(routes!(logs::answer))
        .routes(routes!(logs::stdout))
        .routes(routes!(logs::file))
        .routes(routes!(work::diff))
        .routes(routes!(work::changes))
        .routes(routes!(work::artifact))
        .routes(routes!(work::workspace_file))
        .routes(routes!(work::merge))
        .routes(routes!(work::push))
        .routes(routes!(work::projects))
        .routes(routes!(races::start_race, races::list_races))
        .routes(routes!(races::race))
        .routes(routes!(races::stop_race))
        .routes(routes!(system::usage))
        .routes(routes!(conversations::say))
        .routes(routes!(conversations::status, conversations::point, conversations::forget))
        .routes(routes!(conversations::stop))
        .routes(routes!(firehose::changes))
        .merge(
            Routes::new()
                .routes(routes!(system::agents))
                .routes(routes!(system::doctor))
                .layer(Extension(doctor)),
        )
        .routes(routes!(agents::sessions))
        .routes(routes!(agents::models))
        .routes(routes!(system::token))
        .routes(routes!(system::health))
        .routes(routes!(metrics::metrics))
        .merge(others)
        .split_for_parts();
    let document = Bytes::from(openapi::complete(document).to_string());
    router
        .route("/openapi.json", get(async move || reply::json_bytes(document)))
        .method_not_allowed_fallback(async |method: Method| {
            let remedy = "the Allow header lists the methods that it takes";
            Code::MethodNotAllowed.because(format!("this route does not take {method}; {remedy}"))
        })
        .fallback(async |uri: Uri| {
            let path = text::head(uri.path(), 200);
            Code::NotFound.because(format!("there is no route {path:?}; /openapi.json lists them"))
        })
        .with_state(daemon)
}

/// Lets the web pages of the config's `cors_origins` call it.
pub fn with_cors(router: Router, daemon: &Daemon) -> Router {
    let origins = daemon.config.cors_origins.iter().filter_map(|origin| origin.parse().ok());
    let origins: Vec<_> = origins.collect();
    if origins.is_empty() { router } else { router.layer(cors(origins)) }
}

fn cors(origins: Vec<header::HeaderValue>) -> CorsLayer {
    let own = [extract::IDEMPOTENCY_KEY, extract::LAST_EVENT_ID].map(HeaderName::from_static);
    let usual = [header::AUTHORIZATION, header::CONTENT_TYPE, header::RANGE];
    CorsLayer::new()
        .allow_origin(AllowOrigin::list(origins))
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        .allow_headers([&usual[..], &own].concat())
        .expose_headers([header::RETRY_AFTER, header::LOCATION, header::CONTENT_RANGE])
        .max_age(Duration::from_secs(600))
}
