//! The dashboard: its files, embedded as they are, and the one route that it adds to the API.
//!
//! The files hold no secret and need no token. The page is a client like any other.

mod markdown;

use axum::{http::header, routing::get};
use utoipa_axum::routes;

use crate::http::Routes;

/// The Content-Security-Policy: only our own files run or load, and only the Trusted Types policy
/// `markdown` may turn a string into elements.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types markdown";

/// A route, its media type and its content.
type File = (&'static str, &'static str, &'static str);

macro_rules! assets {
    ($($media_type:literal: [$($name:literal),* $(,)?]),* $(,)?) => {
        &[$($((concat!("/assets/", $name), $media_type, include_str!(concat!("assets/", $name))),)*)*]
    };
}

const PAGE: File = ("/", "text/html; charset=utf-8", include_str!("assets/index.html"));

const ASSETS: &[File] = assets! {
    "image/svg+xml": ["icon.svg"],
    "text/css; charset=utf-8": [
        "css/base.css",
        "css/charts.css",
        "css/conversation.css",
        "css/frame.css",
        "css/list.css",
        "css/pages.css",
        "css/races.css",
        "css/review.css",
        "css/start.css",
        "css/task.css",
        "css/widgets.css",
    ],
    "text/javascript; charset=utf-8": [
        "js/api.js",
        "js/controls.js",
        "js/dom.js",
        "js/format.js",
        "js/frame.js",
        "js/icons.js",
        "js/list.js",
        "js/main.js",
        "js/markdown.js",
        "js/model/conversation.js",
        "js/model/filter.js",
        "js/model/lanes.js",
        "js/model/modes.js",
        "js/model/patch.js",
        "js/model/places.js",
        "js/model/runs.js",
        "js/pages/doctor.js",
        "js/pages/nodes.js",
        "js/pages/race.js",
        "js/pages/races.js",
        "js/pages/reference.js",
        "js/pages/signin.js",
        "js/pages/timeline.js",
        "js/pages/usage.js",
        "js/review/changes.js",
        "js/review/comments.js",
        "js/review/file.js",
        "js/review/landing.js",
        "js/rows.js",
        "js/start/agents.js",
        "js/start/draft.js",
        "js/start/form.js",
        "js/start/mode.js",
        "js/start/options.js",
        "js/start/page.js",
        "js/start/place.js",
        "js/state/credentials.js",
        "js/state/draft.js",
        "js/state/feed.js",
        "js/state/open-task.js",
        "js/store.js",
        "js/task/answer.js",
        "js/task/artifacts.js",
        "js/task/blocks.js",
        "js/task/composer.js",
        "js/task/conversation.js",
        "js/task/details.js",
        "js/task/heading.js",
        "js/task/history.js",
        "js/task/outlook.js",
        "js/task/page.js",
        "js/task/reply.js",
        "js/task/requests.js",
        "js/types.js",
        "js/widgets.js",
    ],
};

pub fn routes() -> Routes {
    let serve = |routes: Routes, &(path, media_type, content): &File| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            // After an upgrade, the browser must not mix cached modules with new ones.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get(async move || (headers, content)))
    };
    ASSETS.iter().chain([&PAGE]).fold(Routes::new().routes(routes!(markdown::render)), serve)
}
