//! The MCP server.

pub fn routes(_daemon: &std::sync::Arc<crate::daemon::Daemon>) -> crate::http::Routes {
    crate::http::Routes::new()
}
