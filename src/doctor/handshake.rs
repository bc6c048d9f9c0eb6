//! Sends MCP's `initialize` to a server, by Streamable HTTP or by the older HTTP+SSE transport.
//!
//! One request needs no running client, so this calls rmcp's HTTP transport directly. That keeps
//! rmcp's client service, with its reconnecting and its background task, out of the binary.

use std::{collections::HashMap, future::ready, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url, header::ACCEPT};
use rmcp::{
    model::{
        ClientCapabilities, ClientJsonRpcMessage, Implementation, InitializeRequest,
        InitializeRequestParams, ProtocolVersion, RequestId, ServerJsonRpcMessage, ServerResult,
    },
    transport::streamable_http_client::{
        StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
        StreamableHttpResponseLimits,
    },
};
use sse_stream::SseStream;
use tokio::time::timeout;

const MAX_REPLY: usize = 1 << 20;
const END_SESSION_TIMEOUT: Duration = Duration::from_millis(500);

/// Holds no text, so that neither the URL nor the server's words can get into a hint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    Unreachable,
    TimedOut,
    Status(StatusCode),
    NotMcp,
}

/// Unless `legacy_sse` says which transport the server has, the newer one is tried first.
pub async fn initialize(
    client: &Client,
    url: &Url,
    legacy_sse: bool,
    time_limit: Duration,
) -> Result<(), Failure> {
    let attempt = async {
        if !legacy_sse {
            match over_streamable_http(client, url).await {
                Err(Failure::Status(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)) => {}
                outcome => return outcome,
            }
        }
        over_legacy_sse(client, url).await
    };
    timeout(time_limit, attempt).await.unwrap_or(Err(Failure::TimedOut))
}

async fn over_streamable_http(client: &Client, url: &Url) -> Result<(), Failure> {
    let url = Arc::<str>::from(url.as_str());
    let mut limits = StreamableHttpResponseLimits::default();
    limits.max_json_response_size = MAX_REPLY;
    limits.max_sse_event_size = MAX_REPLY;
    let response = client
        .post_message_with_response_limits(
            url.clone(),
            request(),
            None,
            None,
            HashMap::new(),
            limits,
        )
        .await?;
    let (reply, session) = response.expect_initialized::<reqwest::Error>().await?;
    if let Some(session) = session {
        // If this fails, the server keeps the session until it expires.
        let end = client.delete_session(url, session.into(), None, HashMap::new());
        let _ = timeout(END_SESSION_TIMEOUT, end).await;
    }
    expect_success(reply)
}

/// rmcp does not have this transport. One stream first names the URL to post to, and then carries
/// the replies.
async fn over_legacy_sse(client: &Client, url: &Url) -> Result<(), Failure> {
    let mut received = 0;
    let body = send(client.get(url.clone())).await?.bytes_stream().try_take_while(move |chunk| {
        received += chunk.len();
        ready(Ok(received <= MAX_REPLY))
    });
    let mut events = SseStream::from_bytes_stream(body).boxed();
    let endpoint = loop {
        let event = events.next().await.and_then(Result::ok).ok_or(Failure::NotMcp)?;
        if let Some(endpoint) = event.data {
            break url.join(&endpoint).ok();
        }
    };
    // The registered headers may hold a key, which must not go to another server.
    let endpoint = endpoint.filter(|to| to.origin() == url.origin()).ok_or(Failure::NotMcp)?;
    send(client.post(endpoint).json(&request())).await?;
    let replies = StreamableHttpPostResponse::Sse(events, None);
    expect_success(replies.expect_initialized::<reqwest::Error>().await?.0)
}

async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let response = request.header(ACCEPT, "application/json, text/event-stream").send().await?;
    let status = response.status();
    if status.is_success() { Ok(response) } else { Err(Failure::Status(status)) }
}

fn request() -> ClientJsonRpcMessage {
    let doctor = Implementation::new("subagentd-doctor", env!("CARGO_PKG_VERSION"));
    let params = InitializeRequestParams::new(ClientCapabilities::default(), doctor)
        .with_protocol_version(ProtocolVersion::V_2025_06_18);
    ClientJsonRpcMessage::request(InitializeRequest::new(params).into(), RequestId::Number(1))
}

fn expect_success(reply: ServerJsonRpcMessage) -> Result<(), Failure> {
    match reply.into_response() {
        Some((ServerResult::InitializeResult(_), _)) => Ok(()),
        _ => Err(Failure::NotMcp),
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() { Self::Unreachable } else { Self::NotMcp }
    }
}

impl From<StreamableHttpError<reqwest::Error>> for Failure {
    fn from(error: StreamableHttpError<reqwest::Error>) -> Self {
        let status = match error {
            StreamableHttpError::Client(error) => return error.into(),
            StreamableHttpError::AuthRequired(_) => Some(StatusCode::UNAUTHORIZED),
            StreamableHttpError::InsufficientScope(_) => Some(StatusCode::FORBIDDEN),
            StreamableHttpError::HttpStatus(error) => StatusCode::from_u16(error.status).ok(),
            // rmcp gives any other status only as text: "HTTP 404 Not Found: " and the body.
            StreamableHttpError::UnexpectedServerResponse(text) => {
                text.strip_prefix("HTTP ").and_then(|rest| rest.get(..3)?.parse().ok())
            }
            _ => None,
        };
        status.map_or(Self::NotMcp, Self::Status)
    }
}
