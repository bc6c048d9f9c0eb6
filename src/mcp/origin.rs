//! Which task a call comes from.

use axum::http::request::Parts;

use crate::{http::Peer, keeper, os, task::TaskId};

/// How `subagentd mcp` names the task that it runs inside. A proxy would hide its connection.
pub const HEADER: &str = "subagentd-parent";

#[derive(Debug, Clone, Copy)]
pub struct Origin {
    declared: Option<TaskId>,
    peer: Option<Peer>,
}

impl Origin {
    pub fn of(request: &Parts) -> Self {
        let declared = request.headers.get(HEADER).and_then(|id| TaskId::parse(id.to_str().ok()?));
        Self { declared, peer: request.extensions.get().copied() }
    }

    /// Blocks, as it may read all of `/proc`.
    pub fn task(self) -> Option<TaskId> {
        self.declared.or_else(|| {
            let Peer { client, server } = self.peer?;
            let local = client.ip().to_canonical().is_loopback() || client.ip() == server.ip();
            task_around(local.then(|| os::socket::client_pid(client, server))??)
        })
    }
}

pub fn task_around(pid: u32) -> Option<TaskId> {
    Some(keeper::enclosing_task(pid)?.read_record().ok()?.id())
}
