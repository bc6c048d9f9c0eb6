//! The routes whose reply is made of several nodes' replies.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use axum::{
    Extension, Json,
    extract::{Request, State},
    http::request::Parts,
    response::IntoResponse,
};
use bytes::Bytes;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Cluster, asks,
    front::{Front, Reply},
};
use crate::{
    api::{
        Equipment, OnNode, Pruned, Races, Refusal, UsageQuery, UsageReport, UsageRow, UsageTotal,
    },
    daemon::{Caller, Daemon},
    http::extract::Params,
};

const MOST_RACES: usize = 50;

/// The replies of those that gave one, this node's first.
struct Gathered<T> {
    replies: Vec<T>,
    silent: Vec<String>,
}

impl Cluster {
    /// Fails if this node refuses, as the others then do too.
    async fn gather<T: DeserializeOwned>(
        self: &Arc<Self>,
        caller: &Caller,
        others: Vec<String>,
        (parts, body): (Parts, Bytes),
    ) -> Result<Gathered<T>, Refusal> {
        let ask = async |node: &String| {
            let request = asks::request(parts.method.clone(), parts.uri.clone(), body.clone());
            asks::parse::<T>(self.call(node, caller, request).await?).await
        };
        let mut gathered = Gathered { replies: vec![ask(&self.name).await?], silent: Vec::new() };
        let others = if caller.confinement().is_some() { Vec::new() } else { others };
        for (node, reply) in others.iter().zip(join_all(others.iter().map(ask)).await) {
            match reply {
                Ok(reply) => gathered.replies.push(reply),
                Err(_) => gathered.silent.push(node.clone()),
            }
        }
        Ok(gathered)
    }

    pub(super) fn other_nodes(&self) -> Vec<String> {
        self.view.borrow().members.keys().filter(|name| **name != self.name).cloned().collect()
    }

    /// Enough of the nodes that are online to have each of the names that this one lacks.
    fn nodes_with_more(&self, names: fn(&Equipment) -> &Vec<String>) -> Vec<String> {
        let view = self.view.borrow();
        let own = view.members.get(&self.name).into_iter().flat_map(|it| names(&it.equipment));
        let mut known: HashSet<_> = own.collect();
        let online = view.members.iter().filter(|(name, _)| view.is_online(name));
        let adding = online.filter(|(_, it)| {
            names(&it.equipment).iter().filter(|it| known.insert(it)).count() > 0
        });
        adding.map(|(name, _)| name.clone()).collect()
    }
}

fn without_body(request: Request) -> (Parts, Bytes) {
    (request.into_parts().0, Bytes::new())
}

/// Adds the others' entries of `list` to the first reply's. Of two with one name, the earlier stays
/// unless only the later `is_usable`.
fn merge_by_name(replies: Vec<Value>, list: &str, is_usable: impl Fn(&Value) -> bool) -> Value {
    let mut replies = replies.into_iter();
    let mut merged = replies.next().unwrap_or_default();
    let others = replies.filter_map(|reply| reply.get(list)?.as_array().cloned()).flatten();
    if let Some(all) = merged.get_mut(list).and_then(Value::as_array_mut) {
        for other in others.filter(&is_usable) {
            match all.iter_mut().find(|known| known["name"] == other["name"]) {
                Some(known) if is_usable(known) => {}
                Some(known) => *known = other,
                None => all.push(other),
            }
        }
    }
    merged
}

pub async fn projects(Extension(cluster): Front, caller: Caller, request: Request) -> Reply {
    let others = cluster.nodes_with_more(|it| &it.projects);
    let Gathered { replies, .. } = cluster.gather(&caller, others, without_body(request)).await?;
    Ok(Json(merge_by_name(replies, "projects", |_| true)).into_response())
}

pub async fn agents(
    Extension(cluster): Front,
    caller: Caller,
    Params(on): Params<OnNode>,
    request: Request,
) -> Reply {
    if let Some(node) = cluster.named_node(&caller, on)? {
        return Ok(cluster.call(&node, &caller, request).await?);
    }
    let others = cluster.nodes_with_more(|it| &it.agents);
    let Gathered::<Value> { replies, .. } =
        cluster.gather(&caller, others, without_body(request)).await?;
    let default = replies.iter().map(|it| it["default_agent"].clone()).find(Value::is_string);
    let mut merged = merge_by_name(replies, "agents", |agent| agent["ready"] == true);
    merged["default_agent"] = default.unwrap_or_default();
    Ok(Json(merged).into_response())
}

pub async fn races(Extension(cluster): Front, caller: Caller, request: Request) -> Reply {
    let mut others = cluster.other_nodes();
    others.retain(|name| cluster.view.borrow().races.values().any(|node| node == name));
    let Gathered::<Races> { replies, .. } =
        cluster.gather(&caller, others, without_body(request)).await?;
    let mut races: Vec<_> = replies.into_iter().flat_map(|it| it.races).collect();
    races.sort_by_key(|race| std::cmp::Reverse(race.created_at));
    races.truncate(MOST_RACES);
    Ok(Json(Races { races }).into_response())
}

pub async fn usage(
    Extension(cluster): Front,
    caller: Caller,
    Params(query): Params<UsageQuery>,
    request: Request,
) -> Reply {
    let Gathered::<UsageReport> { replies, silent } =
        cluster.gather(&caller, cluster.other_nodes(), without_body(request)).await?;
    let (mut sums, mut total) = (BTreeMap::<_, UsageTotal>::new(), UsageTotal::default());
    for report in replies {
        total.include(report.total);
        report.rows.into_iter().for_each(|row| sums.entry(row.key).or_default().include(row.sum));
    }
    let rows = sums.into_iter().map(|(key, sum)| UsageRow { key, sum }).collect();
    let report = UsageReport::new(rows, total, query.by.unwrap_or_default());
    Ok(Json(UsageReport { nodes_away: silent, ..report }).into_response())
}

/// Each node that is online prunes its own, so `keep` is for each.
pub async fn prune(
    State(daemon): State<Arc<Daemon>>,
    Extension(cluster): Front,
    caller: Caller,
    request: Request,
) -> Reply {
    let (parts, body) = asks::read_whole(request, &daemon).await?;
    let Gathered::<Pruned> { replies, .. } =
        cluster.gather(&caller, cluster.other_nodes(), (parts, body)).await?;
    let mut all = Pruned::default();
    for Pruned { tasks, failed } in replies {
        all.tasks.extend(tasks);
        all.failed.extend(failed);
    }
    Ok(Json(all).into_response())
}
