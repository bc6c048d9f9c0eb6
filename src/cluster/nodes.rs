//! `/v1/nodes`: seeing the machines, draining one, and forgetting one that has left.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};
use utoipa_axum::routes;

use super::{
    Cluster,
    asks::Ask,
    board::{Member, Place, Written},
};
use crate::{
    api::{Code, Drain, Equipment, Node, Nodes, Refusal},
    config,
    daemon::{Caller, Daemon, Remote},
    http::{Routes, body::Body, extract::Segments},
    task::Time,
};

type IfAny = Extension<Option<Arc<Cluster>>>;

pub fn routes(cluster: Option<Arc<Cluster>>) -> Routes {
    Routes::new()
        .routes(routes!(nodes))
        .routes(routes!(drain_node))
        .routes(routes!(forget_node))
        .routes(routes!(share_tokens))
        .layer(Extension(cluster))
}

fn administered(cluster: Option<Arc<Cluster>>, caller: &Caller) -> Result<Arc<Cluster>, Refusal> {
    caller.may_administer()?;
    cluster.ok_or_else(|| {
        Code::WrongState.because("this daemon is in no cluster; its config needs [cluster]")
    })
}

/// List the machines
#[utoipa::path(get, path = "/v1/nodes", tag = "Cluster",
    responses((status = 200, description = "Every node, also those that are away", body = Nodes)))]
async fn nodes(
    State(daemon): State<Arc<Daemon>>,
    Extension(cluster): IfAny,
    caller: Caller,
) -> Result<Json<Nodes>, Refusal> {
    let mut all = match cluster {
        Some(cluster) => {
            let view = cluster.view.borrow();
            let problem = view.problem.clone().or(view.token_problem.clone());
            Nodes { nodes: view.nodes(&daemon), node: daemon.node.clone(), problem }
        }
        None => {
            let look = |it: &Arc<Daemon>| {
                Ok(Equipment { sandbox: it.try_sandbox().is_ok(), ..it.equipment() })
            };
            let (equipment, (running, queued)) = (daemon.read(look).await?, daemon.load());
            let (name, last_seen) = (config::host_name(), Time::now());
            let own =
                Node { name, online: true, draining: false, equipment, running, queued, last_seen };
            Nodes { nodes: vec![own], node: None, problem: None }
        }
    };
    // Which projects lie under a token's roots, only each node could say.
    let grant = caller.grant();
    for node in all.nodes.iter_mut().filter(|_| !grant.roots.is_empty()) {
        node.equipment.projects.retain(|name| grant.project.as_ref() == Some(name));
    }
    Ok(Json(all))
}

/// Drain a machine
///
/// It takes no new task, also after a restart. Its tasks go on, and take messages. Main token only.
#[utoipa::path(post, path = "/v1/nodes/{name}/drain", tag = "Cluster",
    params(("name" = String, Path, example = "gpu-box")), request_body = Option<Drain>,
    responses((status = 200, description = "The node", body = Node)))]
async fn drain_node(
    Extension(cluster): IfAny,
    caller: Caller,
    Segments([name]): Segments<1>,
    body: Body<Drain>,
) -> Result<Json<Node>, Refusal> {
    let (cluster, drain) =
        (administered(cluster, &caller)?, body.into_inner().drain.unwrap_or(true));
    cluster.view.borrow().node(&name, &cluster.daemon)?;
    cluster.ask::<()>(&name, &caller, &Ask::Drain(drain)).await?;
    cluster.until(|view| view.members.get(&name).is_none_or(|it| it.draining == drain)).await;
    cluster.view.borrow().node(&name, &cluster.daemon).map(Json)
}

/// Forget a machine that has left
///
/// Its name is free again, and its tasks leave the lists. They stay on its disk. Main token only.
#[utoipa::path(delete, path = "/v1/nodes/{name}", tag = "Cluster",
    params(("name" = String, Path, example = "gpu-box")), responses((status = 204, description = "Forgotten")))]
async fn forget_node(
    Extension(cluster): IfAny,
    caller: Caller,
    Segments([name]): Segments<1>,
) -> Result<StatusCode, Refusal> {
    administered(cluster, &caller)?.forget(name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Pass changes of the named tokens on
///
/// For `subagentd token`. Without this call, the other nodes hear of them within seconds. Main
/// token only.
#[utoipa::path(post, path = "/v1/tokens/share", tag = "Cluster", responses((status = 204, description = "NATS has them")))]
async fn share_tokens(Extension(cluster): IfAny, caller: Caller) -> Result<StatusCode, Refusal> {
    let cluster = administered(cluster, &caller)?;
    cluster.share_tokens(&cluster.board().await?).await?;
    let clash = cluster.view.borrow().token_problem.clone();
    clash.map_or(Ok(StatusCode::NO_CONTENT), |it| Err(Code::Conflict.because(it)))
}

impl Cluster {
    pub(super) async fn drain(
        self: &Arc<Self>,
        caller: &Caller,
        drain: bool,
    ) -> Result<(), Refusal> {
        caller.may_administer()?;
        self.remember(move |memory| memory.draining = drain).await?;
        match self.board().await {
            Ok(board) => self.write_member(&board, Written::Nothing).await?,
            Err(_) => _ = self.describe_self(false).await?,
        }
        Ok(())
    }

    async fn forget(self: &Arc<Self>, name: String) -> Result<(), Refusal> {
        let (board, place) = (self.board().await?, Place::Node(name.clone()));
        let revision = board.read::<Member>(&place).await?.revision;
        let is_there = || {
            let remedy = "take [cluster] out of its config and restart it, or stop it";
            Code::WrongState.because(format!("the node {name} is online; {remedy}"))
        };
        if self.view.borrow().node(&name, &self.daemon)?.online && self.is_answered_for(&name).await
        {
            return Err(is_there());
        }
        // Its claims need no deleting: one that names no member is free.
        let is_its = |it: &Remote| it.task.node.as_ref() == Some(&name);
        for remote in self.daemon.select_remotes(None, usize::MAX, is_its) {
            board.write(&Place::Task(remote.task.task_id), None).await?;
        }
        if !board.strike(&place, revision).await? {
            return Err(is_there());
        }
        self.until(|view| !view.members.contains_key(&name)).await;
        Ok(())
    }
}
