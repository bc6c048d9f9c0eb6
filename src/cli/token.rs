//! `subagentd token`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use reqwest::Method;

use super::{
    Places,
    client::Client,
    expand,
    output::{print, print_json, warn},
};
use crate::{
    api::Grant,
    daemon::Tokens,
    task::{Mode, Time},
};

const EXAMPLES: &str = "Examples:
  curl -H \"Authorization: Bearer $(subagentd token)\" localhost:7420/v1/tasks
  subagentd token create bot --root /srv/app --max-mode edit --webhook http://127.0.0.1:8080/
  subagentd token create wallboard --read-only
  subagentd token revoke bot";

/// Print the main token, or manage named ones
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Token {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a token that sees only its own tasks, and print it once
    #[command(after_help = EXAMPLES)]
    Create(Create),
    /// Show the named tokens and their limits
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a token at once; its tasks go on
    Revoke { name: String },
}

#[derive(Debug, clap::Args)]
struct Create {
    name: String,
    /// It sees every task and changes nothing
    #[arg(long, conflicts_with_all = ["root", "agent", "max_mode", "sandboxed", "project", "webhook", "daily_cost"])]
    read_only: bool,
    /// Its tasks work only under this directory (repeatable)
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    /// It uses only this agent (repeatable)
    #[arg(long)]
    agent: Vec<String>,
    /// The widest mode that it may use
    #[arg(long, value_name = "MODE")]
    max_mode: Option<Mode>,
    /// Every task of it is confined, and it cannot let a command out
    #[arg(long)]
    sandboxed: bool,
    /// It may not answer requests, nor pass `allow`
    #[arg(long)]
    no_answer: bool,
    /// It may neither merge nor push
    #[arg(long)]
    no_merge: bool,
    /// All its tasks are of this project, which is then its `--root` too
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// The most dollars that its tasks may spend in a day of UTC
    #[arg(long, value_name = "USD", value_parser = dollars)]
    daily_cost: Option<f64>,
    /// It may have webhooks sent to URLs under this one (repeatable)
    #[arg(long, value_name = "PREFIX")]
    webhook: Vec<reqwest::Url>,
}

impl Token {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let tokens = Tokens::open(&places.home()?).context("cannot read the token")?;
        match self.action {
            None => print(tokens.main())?,
            Some(Action::Create(create)) => {
                let token = tokens.create(create.grant(places)?)?;
                tell_the_cluster(places).await;
                print(token)?;
            }
            Some(Action::Revoke { name }) => {
                tokens.revoke(&name)?;
                tell_the_cluster(places).await;
            }
            Some(Action::List { json: true }) => {
                print_json(&tokens.list()?)?;
            }
            Some(Action::List { json: false }) => {
                let mut table = Table::new();
                table.load_style(presets::NOTHING).set_header(["NAME", "CREATED", "LIMITS"]);
                for grant in tokens.list()? {
                    let created = grant.created_at.map(|time| time.to_string()).unwrap_or_default();
                    table.add_row([grant.name.clone(), format!("{created:.10}"), limits(&grant)]);
                }
                print(table.trim_fmt())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn tell_the_cluster(places: &Places) {
    let share = async {
        let client = Client::connect(places)?;
        client.send(client.request(Method::POST, "/v1/tokens/share")).await
    };
    if places.config().is_ok_and(|config| config.cluster.is_some())
        && let Err(error) = share.await
    {
        warn(format!("so far, this holds only on this node: {}", error.root_cause()));
    }
}

impl Create {
    fn grant(self, places: &Places) -> Result<Grant> {
        let config = places.config()?;
        for agent in &self.agent {
            ensure!(
                config.agents.contains_key(agent),
                "there is no agent {agent:?}; `subagentd doctor` lists them"
            );
        }
        for url in &self.webhook {
            ensure!(
                matches!(url.scheme(), "http" | "https"),
                "--webhook {url} must begin with http:// or https://"
            );
        }
        let resolve = |root: &PathBuf| {
            let real = fs_err::canonicalize(expand(root)).context("cannot use --root")?;
            ensure!(real.is_dir(), "--root {} is not a directory", root.display());
            Ok(real)
        };
        let project = self.project.as_ref().map(|name| {
            config.projects.get(name).with_context(|| {
                format!("there is no project {name:?}; `subagentd project ls` lists them")
            })
        });
        let roots = self.root.iter().chain(project.transpose()?.map(|it| &it.path));
        Ok(Grant {
            roots: roots.map(resolve).collect::<Result<_>>()?,
            webhooks: self.webhook.iter().map(ToString::to_string).collect(),
            created_at: Some(Time::now()),
            name: self.name,
            read_only: self.read_only,
            agents: self.agent,
            max_mode: self.max_mode,
            sandboxed: self.sandboxed,
            no_answer: self.no_answer,
            no_merge: self.no_merge,
            project: self.project,
            daily_cost: self.daily_cost,
        })
    }
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse::<f64>().ok();
    amount
        .filter(|it| it.is_finite() && *it > 0.0)
        .ok_or("write dollars above 0, such as 20 or 2.50")
}

/// A token's limits, written as the flags of `token create`.
fn limits(grant: &Grant) -> String {
    let mut flags = Vec::new();
    flags.extend(grant.read_only.then(|| "--read-only".to_owned()));
    flags.extend(grant.roots.iter().map(|root| format!("--root {}", root.display())));
    flags.extend(grant.agents.iter().map(|agent| format!("--agent {agent}")));
    flags.extend(grant.max_mode.map(|mode| format!("--max-mode {mode}")));
    flags.extend(grant.sandboxed.then(|| "--sandboxed".to_owned()));
    flags.extend(grant.no_answer.then(|| "--no-answer".to_owned()));
    flags.extend(grant.no_merge.then(|| "--no-merge".to_owned()));
    flags.extend(grant.project.iter().map(|name| format!("--project {name}")));
    flags.extend(grant.daily_cost.map(|cost| format!("--daily-cost {cost}")));
    flags.extend(grant.webhooks.iter().map(|prefix| format!("--webhook {prefix}")));
    flags.join(" ")
}
