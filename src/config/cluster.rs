//! `[cluster]`: how to reach NATS, and this machine's name there.

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use super::expand_home;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    url: Urls,
    node: Option<String>,
    credentials: Option<String>,
    pub token: Option<String>,
    ca_file: Option<String>,
    /// How many NATS servers keep a copy. Default: 3 if they form a cluster, or else 1.
    pub replicas: Option<usize>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "a URL such as \"nats://nats.example.com:4222\", or a list of them")]
enum Urls {
    One(String),
    Several(Vec<String>),
}

impl Cluster {
    /// As NATS's own tools do, it takes a bare `host:port`, and commas between several.
    pub fn urls(&self) -> Option<Vec<Url>> {
        let given = match &self.url {
            Urls::One(url) => std::slice::from_ref(url),
            Urls::Several(urls) => urls,
        };
        let parse = |text: &str| {
            let scheme = if text.contains("://") { "" } else { "nats://" };
            let url = Url::parse(&format!("{scheme}{}", text.trim())).ok()?;
            (matches!(url.scheme(), "nats" | "tls") && url.has_host()).then_some(url)
        };
        let urls: Option<Vec<_>> = given.iter().flat_map(|it| it.split(',')).map(parse).collect();
        urls.filter(|urls| !urls.is_empty())
    }

    pub fn node(&self) -> String {
        self.node.clone().unwrap_or_else(host_name)
    }

    pub fn credentials(&self) -> Option<PathBuf> {
        self.credentials.as_deref().map(|path| expand_home(path).into())
    }

    pub fn ca_file(&self) -> Option<PathBuf> {
        self.ca_file.as_deref().map(|path| expand_home(path).into())
    }

    /// The key that is wrong, and what to do.
    pub(super) fn mistake(&self) -> Option<(&'static str, &'static str)> {
        let node = self.node();
        let mut files =
            [("credentials", self.credentials()), ("ca_file", self.ca_file())].into_iter();
        if self.urls().is_none() {
            Some(("url", "must be like \"nats://nats.example.com:4222\", or begin with tls://"))
        } else if !(1..=64).contains(&node.len()) || !node.chars().all(fits_in_name) {
            Some(("node", "takes 1 to 64 letters, digits, `-` and `_`"))
        } else if self.replicas.is_some_and(|count| !(1..=5).contains(&count)) {
            Some(("replicas", "must be 1 to 5"))
        } else {
            let (key, _) =
                files.find(|(_, path)| path.as_ref().is_some_and(|it| it.is_relative()))?;
            Some((key, "must be an absolute path, or start with ~/"))
        }
    }
}

/// A node's name is part of NATS subjects and keys.
fn fits_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}

/// Without its domain.
pub fn host_name() -> String {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy();
    name.split('.').next().unwrap_or_default().replace(|c| !fits_in_name(c), "-")
}
