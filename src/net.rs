//! The one way in which an HTTP client is made.

use reqwest::{Client, ClientBuilder, Proxy, redirect};

/// Follows no redirect. Loopback is never reached through a proxy; other hosts are as the
/// environment says.
pub fn client() -> ClientBuilder {
    choose_cryptography();
    let agent = concat!("subagentd/", env!("CARGO_PKG_VERSION"));
    let proxy = Proxy::custom(|url| {
        let host = url.host_str()?.trim_matches(['[', ']']);
        let local =
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let name = format!("{}_proxy", url.scheme());
        std::env::var(&name).or_else(|_| std::env::var(name.to_uppercase())).ok().filter(|_| !local)
    });
    let proxy = proxy.no_proxy(reqwest::NoProxy::from_env());
    Client::builder().user_agent(agent).redirect(redirect::Policy::none()).proxy(proxy)
}

/// For plain HTTP to the daemon or another local server. It reads no certificates, which is
/// quicker, and works on a machine that has none.
pub fn local_client() -> ClientBuilder {
    client().tls_certs_only([])
}

/// Must come before any use of TLS.
pub fn choose_cryptography() {
    // ring lacks post-quantum key exchange; the alternative is a large C library to build.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
