//! MCP on stdin and stdout. It answers the handshake itself, so an agent can start before the
//! daemon does, and passes each call on with what only this process knows: its directory and its
//! task.

use anyhow::{Context, Result, anyhow};
use reqwest::{RequestBuilder, header};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, IntoContents, JsonObject,
        ListToolsResult, PaginatedRequestParams, ServerConfig,
    },
    service::{RequestContext, ServerInitializeError},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Tools, origin, tools};
use crate::{api::ProblemDetails, task::TaskId};

/// Makes a POST to the daemon's `/mcp`, with the token.
pub type FindDaemon = Box<dyn Fn() -> Result<RequestBuilder> + Send + Sync>;

/// Serves until stdin ends.
pub async fn serve_stdio(find_daemon: FindDaemon) -> Result<()> {
    let relay = Relay { find_daemon, task: origin::task_around(std::process::id()) };
    match relay.serve(rmcp::transport::stdio()).await {
        Ok(serving) => Ok(serving.waiting().await.map(drop)?),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error).context("the client does not speak MCP"),
    }
}

struct Relay {
    find_daemon: FindDaemon,
    task: Option<TaskId>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Reply<T> {
    Done { result: T },
    Failed { error: ErrorData },
    Refused(ProblemDetails),
}

impl Relay {
    /// The inner error is the protocol's; the outer one is for the model to read.
    async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<Result<T, ErrorData>> {
        let mut request = (self.find_daemon)()?
            .header(header::ACCEPT, "application/json, text/event-stream")
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        if let Some(task) = self.task {
            request = request.header(origin::HEADER, task.to_string());
        }
        let reply = async { request.send().await?.json().await }.await.map_err(|error| {
            let remedy = "tasks outlive a restart, so call `status` before you try again";
            anyhow!(error.without_url()).context(format!("no answer from the daemon ({remedy})"))
        })?;
        match reply {
            Reply::Done { result } => Ok(Ok(result)),
            Reply::Failed { error } => Ok(Err(error)),
            Reply::Refused(problem) => Err(anyhow!(problem.detail)),
        }
    }
}

/// Makes `cwd` absolute, with our own directory, which is the agent's, as its default.
fn locate(arguments: &mut JsonObject) {
    let given = match arguments.get("cwd") {
        None | Some(Value::Null) if arguments.get("project").is_some_and(Value::is_string) => {
            return;
        }
        None | Some(Value::Null) => ".",
        Some(Value::String(path)) if !path.starts_with('~') => path,
        Some(_) => return,
    };
    if let Some(path) = std::path::absolute(given).ok().as_deref().and_then(|path| path.to_str()) {
        arguments.insert("cwd".to_owned(), path.into());
    }
}

impl ServerHandler for Relay {
    fn get_info(&self) -> ServerConfig {
        tools::introduction()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let offered = match self.call("tools/list", json!({})).await {
            Ok(Ok(ListToolsResult { tools, .. })) => tools,
            // A call will say what is wrong, where someone reads it.
            _ => Tools::router(false).list_all(),
        };
        Ok(tools::listing(offered, &context))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut arguments = request.arguments.unwrap_or_default();
        if ["start", "race"].contains(&&*request.name) {
            locate(&mut arguments);
        }
        let call = self.call("tools/call", json!({"name": request.name, "arguments": arguments}));
        // Made anew, since the client's version of the protocol need not be ours.
        let result =
            match context.ct.run_until_cancelled(call).await.ok_or_else(tools::abandoned)? {
                Ok(reply) => match reply? {
                    CallToolResult { content, is_error: Some(true), .. } => {
                        CallToolResult::error(content)
                    }
                    CallToolResult { content, .. } => CallToolResult::success(content),
                },
                Err(error) => CallToolResult::error(format!("{error:#}").into_contents()),
            };
        Ok(result.into())
    }
}
