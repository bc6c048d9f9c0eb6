//! `subagentd race`.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;

use super::{
    Places, ask,
    client::Client,
    follow::{Format, Interrupts},
    options::NewTask,
    outcome,
    output::{self, DIM, GREEN, PLAIN, Page, RED, YELLOW},
    show,
};
use crate::{
    api::{self, Pick, RaceEntry, RaceWait, Races, StartRace, Until, task_id},
    task::{Span, Status, text},
};

const HELP: &str =
    "Each agent gets the same prompt and commit, in a worktree. The work must pass a check, the
project's or --check. Ctrl-C stops them all.

Examples:
  subagentd race -a claude,codex 'fix the failing test'
  subagentd race -a claude,claude,codex --pick smallest --budget 2 'fix the failing test'
  subagentd merge 5d41c9";

/// Give several agents the same task, and find the work that passes its check
#[derive(Debug, clap::Args)]
#[command(after_help = HELP, mut_arg("agent", |it| it.alias("agents").help("The agents, such as claude,codex. A name may repeat")))]
pub struct Race {
    #[command(flatten)]
    task: NewTask,
    /// Which of the entries that pass wins
    #[arg(long, value_enum, default_value_t)]
    pick: Pick,
    /// Print the race's id, and leave it to the daemon
    #[arg(short, long, conflicts_with = "other")]
    detach: bool,
    /// Show a race that was started earlier; Ctrl-C leaves it running
    #[arg(long, value_name = "ID", value_parser = task_id, group = "other")]
    watch: Option<String>,
    /// Stop a race
    #[arg(long, value_name = "ID", value_parser = task_id, group = "other")]
    stop: Option<String>,
    /// List the newest races
    #[arg(long, group = "other")]
    list: bool,
    #[command(flatten)]
    format: Format,
}

impl Race {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        if self.list {
            return self.list(&Client::on_demand(places).await?).await;
        } else if let Some(id) = &self.stop {
            let race = stop(&Client::on_demand(places).await?, id).await?;
            return self.conclude(&race).map(|_| ExitCode::SUCCESS);
        } else if let Some(id) = &self.watch {
            return self.conclude(&self.follow(&Client::on_demand(places).await?, id).await?);
        }
        let mut start = self.task.options()?;
        let agents: Vec<_> =
            start.agent.take().iter().flat_map(|it| super::options::names(it)).collect();
        ensure!(!agents.is_empty(), "name the agents, as in `-a claude,codex`");
        ensure!(self.task.conversation.is_none(), "a race cannot be a conversation");
        if !self.detach && !io::stderr().is_terminal() {
            start.request_timeout.get_or_insert(Span::ZERO);
        }
        let client =
            &if self.detach { Client::connect(places)? } else { Client::on_demand(places).await? };
        let mut interrupts = Interrupts::new()?;
        let race: api::Race =
            self.task.start_race(client, StartRace::new(start, agents, Some(self.pick))).await?;
        let id = race.race_id.to_string();
        if self.detach {
            let printed =
                if self.format.json { output::print_json(&race) } else { output::print(id) };
            return printed.map(|()| ExitCode::SUCCESS);
        }
        let mut warnings: Vec<_> = race.entries.iter().flat_map(|it| &it.task.warnings).collect();
        warnings.dedup();
        warnings.into_iter().for_each(output::warn);
        tokio::select! {
            race = self.follow(client, &id) => self.conclude(&race?),
            code = interrupts.next() => self.conclude(&stop(client, &id).await?).map(|_| code.into()),
        }
    }

    /// Keeps the table on the screen until the race is over.
    async fn follow(&self, client: &Client, id: &str) -> Result<api::Race> {
        let screen =
            if self.format.quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        let screen = screen.with_style(ProgressStyle::with_template("{msg}")?);
        let mut wait = RaceWait { wait: None, until: Some(Until::Done) };
        loop {
            let get = async |client: &Client| {
                client.json(client.route(Method::GET, &["races", id])?.query(&wait)).await
            };
            let race: api::Race = client.retry_across_restarts(get).await?;
            if race.status.is_finished() {
                screen.finish_and_clear();
                return Ok(race);
            }
            let mut page = Page::stderr();
            page.line(DIM, format!("race {}", race.race_id.short())).line(PLAIN, table(&race));
            for task in race.entries.iter().map(|entry| &entry.task) {
                let ask =
                    |request| ask::describe_with_command(&mut page, &task.task_id.short(), request);
                task.requests.iter().take(1).for_each(ask);
            }
            screen.set_message(page.into_text());
            wait.wait = Some(Span::secs(1));
        }
    }

    fn conclude(&self, race: &api::Race) -> Result<ExitCode> {
        let shown =
            if self.format.json { output::print_json(race) } else { output::print(table(race)) };
        outcome::ignore_closed_stdout(shown)?;
        let (id, mut page) = (race.race_id.short(), Page::stderr());
        let tasks = || race.entries.iter().map(|entry| &entry.task);
        for (task, error) in tasks().filter_map(|task| Some((task, task.error.as_ref()?))) {
            page.line(
                DIM,
                format!("{}: {}", task.task_id.short(), text::one_line(&error.message, 200)),
            );
        }
        match tasks().find(|task| Some(task.task_id) == race.winner) {
            Some(winner) => page.line(GREEN, format!("{} has won race {id}", winner.agent)).line(
                PLAIN,
                format!("next: subagentd merge {id}    (or first: subagentd diff {id})"),
            ),
            None if race.status == Status::Stopped => {
                page.line(YELLOW, format!("race {id} was stopped"))
            }
            None if race.winner.is_some() => page.line(YELLOW, "its winner has been deleted"),
            None => page.line(
                RED,
                format!("race {id} has no winner: no entry changed a file and passed the check"),
            ),
        };
        page.show().map(|()| outcome::exit_code(race.status).into())
    }

    async fn list(&self, client: &Client) -> Result<ExitCode> {
        let all: Races = client.json(client.request(Method::GET, "/v1/races")).await?;
        let rows = all.races.iter().map(|race| {
            let winner = race.entries.iter().find(|it| Some(it.task.task_id) == race.winner);
            let winner = winner.map(|it| it.task.agent.clone()).unwrap_or_default();
            let title = race.entries.first().map(|it| it.task.title.clone()).unwrap_or_default();
            [
                race.race_id.short(),
                race.status.to_string(),
                winner,
                show::short_age(race.created_at.age()),
                title,
            ]
        });
        match self.format.json {
            true => output::print_json(&all)?,
            false if all.races.is_empty() => output::tell(DIM, "no races"),
            false => show::plain_table(["ID", "STATUS", "WINNER", "AGE", "TITLE"], rows).show()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn stop(client: &Client, id: &str) -> Result<api::Race> {
    let stop = async |client: &Client| {
        client.json(client.route(Method::POST, &["races", id, "stop"])?).await
    };
    client.retry_across_restarts(stop).await
}

fn table(race: &api::Race) -> String {
    let row = |RaceEntry { task, diff }: &RaceEntry| {
        let in_turn = task.status.is_live() && task.final_turn.unwrap_or(0) < task.turn;
        let unreported = if in_turn { task.updated_at.age().as_secs_f64() } else { 0.0 };
        let seconds = (task.run_seconds.unwrap_or_default() + unreported) as u64;
        let (usage, none) = (task.usage + task.turn_usage, || "-".to_owned());
        [
            task.task_id.short(),
            task.agent.clone(),
            if race.winner == Some(task.task_id) {
                "won".to_owned()
            } else {
                task.status.to_string()
            },
            format!("{}:{:02}", seconds / 60, seconds % 60),
            usage.cost_usd.map_or_else(none, |cost| show::dollars(cost, usage.cost_estimated)),
            task.check.as_ref().map_or_else(none, |check| check.state.to_string()),
            diff.map_or_else(none, |it| {
                format!("+{} -{} in {}", it.insertions, it.deletions, it.files_changed)
            }),
            text::one_line(
                task.queued_reason.as_ref().or(task.activity.as_ref()).map_or("", |it| it),
                40,
            ),
        ]
    };
    show::lay_out(
        ["ID", "AGENT", "STATUS", "TIME", "COST", "CHECK", "DIFF", ""],
        race.entries.iter().map(row),
    )
}
