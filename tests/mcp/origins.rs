//! Which web pages may call `/mcp`.

use crate::{
    client::{Mcp, initialize},
    support::{Client, Daemon},
};

const CONFIG: &str = "cors_origins = ['http://app.example:5173', 'vscode-webview://panel']";

/// An `Origin`, a `Host` and an `X-Forwarded-Host`. An empty one is not set.
type Headers = [&'static str; 3];

fn with_headers(client: &Client, values: Headers) -> Client {
    let headers = ["origin", "host", "x-forwarded-host"].into_iter().zip(values);
    let set = headers.filter(|(_, value)| !value.is_empty());
    set.fold(client.clone(), |client, (name, value)| client.with_header(name, value))
}

#[test]
fn programs_local_pages_listed_pages_and_the_daemons_own_pages_are_served() {
    let daemon = Daemon::new(CONFIG);
    for headers in [
        ["", "", ""],
        ["", "proxy.example", ""],
        ["http://localhost:6274", "", ""],
        ["https://localhost", "proxy.example", ""],
        ["http://127.0.0.2:1", "", ""],
        ["http://[::1]:8080", "", ""],
        ["http://app.example:5173", "", ""],
        ["vscode-webview://panel", "", ""],
        ["https://proxy.example", "proxy.example", ""],
        ["https://proxy.example", "Proxy.Example:443", ""],
        ["https://proxy.example:8443", "", "proxy.example:8443"],
        ["https://proxy.example", "", "proxy.example, inner.example"],
        ["http://192.0.2.7:7420", "192.0.2.7:7420", ""],
        ["http://[2001:db8::7]", "", "[2001:db8::7]"],
    ] {
        println!("{headers:?}");
        assert!(!Mcp::over(&with_headers(&daemon, headers)).tools().is_empty());
    }
}

#[test]
fn a_foreign_origin_is_refused_whatever_its_token() {
    let daemon = Daemon::new(CONFIG);
    for headers in [
        ["http://evil.example", "", ""],
        ["https://evil.example", "proxy.example", "proxy.example"],
        // DNS rebinding: the page is its own origin, so it can set any header too.
        ["http://evil.example:7420", "evil.example:7420", "evil.example:7420"],
        ["http://localhost.evil.example", "", ""],
        ["http://127.0.0.1.evil.example", "127.0.0.1.evil.example", ""],
        ["http://evil.example@localhost", "", ""],
        ["http://app.example:5174", "", ""],
        ["https://proxy.example:8443", "proxy.example", ""],
        ["http://192.0.2.8:7420", "192.0.2.7:7420", ""],
        ["ftp://localhost", "", ""],
        ["null", "", ""],
    ] {
        println!("{headers:?}");
        for token in [daemon.token.as_str(), "wrong", ""] {
            let client = with_headers(&daemon.with_token(token), headers);
            for reply in [client.post("/mcp", &initialize()), client.get("/mcp")] {
                reply.refused(403, "forbidden", "add it to `cors_origins`");
            }
        }
    }
    let twice = daemon.with_header("origin", "http://localhost").with_header("origin", "null");
    twice.post("/mcp", &initialize()).refused(403, "forbidden", "\"null\"");
}

#[test]
fn an_allowed_origin_still_needs_a_token() {
    let daemon = Daemon::new("");
    let page = daemon.with_token("").with_header("origin", "http://localhost");
    page.post("/mcp", &initialize()).expect(401);
}

#[test]
fn no_preflight_lets_a_page_name_the_forwarded_host() {
    for config in ["", CONFIG] {
        let reply = Daemon::new(config)
            .with_token("")
            .with_header("origin", "https://evil.example")
            .with_header("access-control-request-method", "POST")
            .with_header("access-control-request-headers", "x-forwarded-host")
            .call("OPTIONS", "/mcp", b"");
        assert_eq!(reply.header("access-control-allow-origin"), "");
        assert!(!reply.header("access-control-allow-headers").contains("forwarded"));
    }
}
