//! Taking a request apart: who calls, and about which task. Every rejection is a
//! problem that names the field.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Query, RawPathParams},
    http::{header, request::Parts},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    api::{Code, Refusal, Wait},
    daemon::{Caller, Daemon, Entry},
};

pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";
pub(super) const LAST_EVENT_ID: &str = "last-event-id";
const LARGEST_VIEW: usize = 1024 * 1024;

type App = Arc<Daemon>;

impl FromRequestParts<App> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &App) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct InQuery {
            access_token: String,
        }
        // Another node, or our own routing among them, has checked the token.
        if let Some(caller) = parts.extensions.get::<Self>() {
            return Ok(caller.clone());
        }
        let refuse = |why: &str| {
            Code::Unauthorized
                .because(format!("{why}; send `Authorization: Bearer $(subagentd token)`"))
        };
        let known = async |token: &str| {
            let caller = daemon
                .authenticate(token)
                .await?
                .ok_or_else(|| refuse("the token is not valid"))?;
            caller.may_use_route(parts.uri.path()).map(|()| caller)
        };
        if let Some(value) = parts.headers.get(header::AUTHORIZATION) {
            return match str::from_utf8(value.as_bytes())
                .ok()
                .and_then(|value| value.split_once(' '))
            {
                Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                    known(token.trim()).await
                }
                _ => Err(refuse("the Authorization header holds no bearer token")),
            };
        }
        let query =
            Query::<InQuery>::try_from_uri(&parts.uri).map_err(|_| refuse("a token is needed"))?;
        // URLs end up in logs and histories.
        let caller =
            Some(known(&query.access_token).await?).filter(|caller| caller.grant().read_only);
        caller.ok_or_else(|| refuse("only a read-only token may come as `access_token`"))
    }
}

/// The route's parameters, in order.
pub struct Segments<const N: usize>(pub [String; N]);

impl<const N: usize> FromRequestParts<App> for Segments<N> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &App) -> Result<Self, Refusal> {
        let raw = RawPathParams::from_request_parts(parts, daemon).await;
        let raw = raw.map_err(|_| {
            Code::InvalidValue.because("the path is not UTF-8; percent-encode its text")
        })?;
        let mut values = raw.iter().map(|(_, value)| value.to_owned());
        Ok(Self(std::array::from_fn(|_| values.next().unwrap_or_default())))
    }
}

/// The caller, and the task that the route's first parameter names.
pub struct Target(pub Caller, pub Arc<Entry>);

impl FromRequestParts<App> for Target {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &App) -> Result<Self, Refusal> {
        let caller = Caller::from_request_parts(parts, daemon).await?;
        let Segments([id]) = Segments::from_request_parts(parts, daemon).await?;
        let entry = daemon.find(&caller, &id)?;
        Ok(Self(caller, entry))
    }
}

pub struct Params<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Params<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Refusal> {
        Query::try_from_uri(&parts.uri).map(|Query(params)| Self(params)).map_err(|rejection| {
            let text = rejection.body_text();
            let cause = text.split_once(": ").map_or(&*text, |(_, cause)| cause);
            Code::InvalidValue
                .because(format!("in the query, {cause}; /openapi.json says what it takes"))
        })
    }
}

impl FromRequestParts<App> for Wait {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &App) -> Result<Self, Refusal> {
        let Params::<Self>(wait) = Params::from_request_parts(parts, daemon).await?;
        if wait.max_bytes.is_some_and(|max| max > LARGEST_VIEW) {
            return Err(Refusal::invalid(
                "max_bytes",
                "may be up to 1048576; /final and /stdout give the whole",
            ));
        }
        Ok(wait)
    }
}

/// Where a reconnecting stream left off.
pub struct LastEventId(pub Option<u64>);

impl FromRequestParts<App> for LastEventId {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Refusal> {
        let value = parts.headers.get(LAST_EVENT_ID).filter(|value| !value.is_empty());
        let id = value.map(|value| value.to_str().ok().and_then(|id| id.trim().parse().ok()));
        let wrong = || {
            Refusal::invalid("Last-Event-ID", "is not a number; send the last `id` that you got")
        };
        id.map(|id| id.ok_or_else(wrong)).transpose().map(Self)
    }
}
