//! A call of an MCP tool goes, whole, to the node of its task.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{Request, State},
    response::IntoResponse,
};
use serde_json::{Value, json};

use super::{
    Cluster, asks,
    front::{Front, Reply},
    locate::Whereabouts,
    placement::{Wishes, draining},
};
use crate::{
    api::Refusal,
    daemon::{Caller, Daemon, lock},
    mcp::{AllowedOrigin, Origin},
};

pub async fn call(
    State(daemon): State<Arc<Daemon>>,
    _: AllowedOrigin,
    Extension(cluster): Front,
    caller: Caller,
    request: Request,
) -> Reply {
    let (parts, body) = asks::read_whole(request, &daemon).await?;
    let (message, origin) =
        (serde_json::from_slice::<Value>(&body).unwrap_or_default(), Origin::of(&parts));
    // Only its own node can hold a task's calls to that task's rights.
    let stays = message["method"] != "tools/call"
        || caller.confinement().is_some()
        || daemon.blocking(move |it| Ok(origin.task().is_some_and(|id| it.has_task(id)))).await?;
    let reply = async {
        let node =
            if stays { None } else { cluster.node_for_tool(&caller, &message["params"]).await? };
        let request = Request::from_parts(parts, body.into());
        Ok::<_, Refusal>(
            cluster.call(node.as_ref().unwrap_or(&cluster.name), &caller, request).await?,
        )
    };
    // As the tools' own refusals are: for the model to read.
    Ok(reply.await.unwrap_or_else(|refusal| {
        let result =
            json!({"content": [{"type": "text", "text": refusal.detail}], "isError": true});
        Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})).into_response()
    }))
}

impl Cluster {
    async fn node_for_tool(
        self: &Arc<Self>,
        caller: &Caller,
        params: &Value,
    ) -> Result<Option<String>, Refusal> {
        let arguments = &params["arguments"];
        if let Some(id) = arguments["task_id"].as_str() {
            return Ok(match self.locate(caller, id).await? {
                Whereabouts::On(node) => Some(node),
                Whereabouts::Offered(id) => Some(self.have_taken(caller, id, None).await?),
                Whereabouts::Nowhere => None,
            });
        } else if params["name"] != "start" && params["name"] != "race" {
            return Ok(None);
        }
        let node = self.candidates(caller, &Wishes::of(arguments)).await?.nodes.into_iter().next();
        let is_draining = |name: &&String| match **name == self.name {
            true => lock(&self.memory).draining,
            false => self.view.borrow().members.get(*name).is_some_and(|it| it.draining),
        };
        node.as_ref().filter(is_draining).map_or(Ok(node.clone()), |name| Err(draining(name)))
    }
}
