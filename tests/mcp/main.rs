//! The MCP server, on stdio and at `/mcp`.

mod client;
mod nesting;
mod origins;
mod rights;
mod sdk;
#[path = "../support/mod.rs"]
mod support;
mod tools;

/// Makes a test of each scenario for each transport.
macro_rules! on_both_transports {
    ($($scenario:ident),* $(,)?) => {
        crate::on_both_transports!(@ on_stdio, stdio, $($scenario),*);
        crate::on_both_transports!(@ over_http, http, $($scenario),*);
    };
    (@ $module:ident, $connect:ident, $($scenario:ident),*) => {
        mod $module {$(
            #[test]
            fn $scenario() {
                super::$scenario(crate::client::Mcp::$connect);
            }
        )*}
    };
}
use on_both_transports;
