//! `subagentd nodes`.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use reqwest::Method;

use super::{
    Places,
    client::Client,
    output::{self, DIM},
    show,
};
use crate::api::{self, Drain, Node};

const LOOK_AGAIN: Duration = Duration::from_millis(250);

const EXAMPLES: &str = "Examples:
  subagentd nodes
  subagentd nodes drain gpu-box --wait && ssh gpu-box sudo reboot
  subagentd nodes drain gpu-box --undo";

/// Show the machines of the cluster, drain one, or forget one
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Nodes {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Have a node take no new task; those that it has go on
    #[command(after_help = EXAMPLES)]
    Drain {
        /// Default: this machine
        name: Option<String>,
        /// Return only once none of its tasks is running or queued
        #[arg(long)]
        wait: bool,
        /// Have it take tasks again
        #[arg(long, conflicts_with = "wait")]
        undo: bool,
    },
    /// Take a node that has left out of the lists, and free its name; its tasks stay on its disk
    Forget { name: String },
}

impl Nodes {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::connect(places)?;
        let list = async |client: &Client| {
            client.json::<api::Nodes>(client.request(Method::GET, "/v1/nodes")).await
        };
        let all = list(&client).await?;
        match self.action {
            None if self.json => output::print_json(&all)?,
            None => {
                let header = [
                    "NODE", "STATE", "RUNNING", "QUEUED", "SANDBOX", "VERSION", "AGENTS",
                    "PROJECTS",
                ];
                show::plain_table(header, all.nodes.iter().map(row)).show()?;
                all.problem.into_iter().for_each(output::warn);
            }
            Some(Action::Forget { name }) => {
                _ = client.send(client.route(Method::DELETE, &["nodes", &name])?).await?
            }
            Some(Action::Drain { name, wait, undo }) => {
                let name = name.or(all.node).unwrap_or_else(crate::config::host_name);
                let drain = client.route(Method::POST, &["nodes", &name, "drain"])?;
                let Node { running, queued, .. } =
                    client.json(drain.json(&Drain { drain: Some(!undo) })).await?;
                let state = if undo { "takes tasks again" } else { "takes no new task" };
                output::tell(
                    DIM,
                    format!("{name} {state}; it has {running} running and {queued} queued"),
                );
                let is_busy = |it: &Node| it.name == name && it.running + it.queued > 0;
                while wait && client.retry_across_restarts(list).await?.nodes.iter().any(is_busy) {
                    tokio::time::sleep(LOOK_AGAIN).await;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(
    Node { name, online, draining, equipment, running, queued, last_seen }: &Node,
) -> [String; 8] {
    let state = match (online, draining) {
        (false, _) => format!("away for {}", show::short_age(last_seen.age())),
        (true, true) => "draining".to_owned(),
        (true, false) => "online".to_owned(),
    };
    [
        name.clone(),
        state,
        format!("{running}/{}", equipment.max_running),
        queued.to_string(),
        if equipment.sandbox { "yes" } else { "no" }.to_owned(),
        equipment.version.clone(),
        equipment.agents.join(","),
        equipment.projects.join(","),
    ]
}
