//! The MCP server, through which an agent starts and steers others.
//!
//! The tools run in the daemon, at `/mcp`, where the caller's token and the `[mcp]` settings bound
//! them. `subagentd mcp` passes calls from stdio on to there, so it can neither widen those rights
//! nor be left behind by a restart. No session is kept: each request stands alone.

mod allowed_origin;
mod arguments;
mod origin;
mod report;
mod start;
mod stdio;
mod tools;

use std::sync::Arc;

pub use allowed_origin::AllowedOrigin;
use axum::{
    Extension,
    body::Body,
    extract::{Request, State},
    response::Response,
    routing::any,
};
pub use origin::{HEADER as PARENT_HEADER, Origin};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
pub use stdio::serve_stdio;
use tools::Tools;

use crate::{
    api::Refusal,
    daemon::{Caller, Daemon},
    doctor::Doctor,
    http::{self, Routes},
};

pub fn routes(daemon: &Arc<Daemon>, doctor: Doctor) -> Routes {
    Routes::new().route("/mcp", any(serve).layer(Extension(doctor)).with_state(daemon.clone()))
}

async fn serve(
    State(daemon): State<Arc<Daemon>>,
    _: AllowedOrigin,
    Extension(doctor): Extension<Doctor>,
    caller: Caller,
    request: Request,
) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    // Read here, so that the limits of every other route hold.
    let body = http::body::read(Request::from_parts(parts.clone(), body), &daemon).await?;
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(daemon.config.limits.body_bytes)
        // `AllowedOrigin` stops DNS rebinding, and a proxy may use any name.
        .disable_allowed_hosts();
    let tools = Tools::new(daemon, doctor, caller, Origin::of(&parts));
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(tools.clone()), sessions, config);
    Ok(service.handle(Request::from_parts(parts, Body::from(body))).await.map(Body::new))
}
