//! `subagentd usage`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use indicatif::HumanCount;
use reqwest::Method;

use super::{
    Places,
    client::Client,
    output::{self, DIM},
    prune, show,
};
use crate::{
    api::{UsageQuery, UsageReport, UsageTotal},
    task::{Time, text},
};

const BAR_WIDTH: f64 = 20.0;

/// Show what has been spent, by deleted tasks too
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd usage --since 7d
  subagentd usage --since 2026-12-01 --by project --csv > december.csv")]
pub struct Usage {
    #[command(flatten)]
    query: UsageQuery,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Usage {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        self.query.start(Time::now())?;
        if let Some(Ok(number)) = self.query.since.as_deref().map(|it| it.trim().parse::<f64>()) {
            bail!(
                "--since {number} has no unit; write {number}d, {number}h or a day such as 2026-12-01"
            );
        }
        let report: UsageReport = match Client::find(places)? {
            Some(client) => {
                client.json(client.request(Method::GET, "/v1/usage").query(&self.query)).await?
            }
            None => {
                let daemon = prune::stand_in_daemon(places).await?;
                daemon.usage(daemon.tokens.main_caller(), self.query.clone()).await?
            }
        };
        if !report.nodes_away.is_empty() {
            let names = report.nodes_away.join(", ");
            output::warn(format!("this leaves out the nodes that are away: {names}"));
        }
        let by = format!("{:?}", self.query.by.unwrap_or_default());
        if self.json {
            output::print_json(&report)?;
        } else if self.csv {
            output::write_raw(&csv(&report, &by.to_lowercase())?)?;
        } else if report.rows.is_empty() {
            output::tell(DIM, "no turns");
        } else {
            table(&report, &by.to_uppercase())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn table(UsageReport { rows, total, .. }: &UsageReport, by: &str) -> Result<()> {
    let length = |sum: &UsageTotal| match total.cost_usd > 0.0 {
        true => sum.cost_usd,
        false if total.input_tokens > 0 => sum.input_tokens as f64 + sum.output_tokens as f64,
        false => sum.turns as f64,
    };
    let longest = rows.iter().map(|row| length(&row.sum)).fold(0.0, f64::max);
    let cells = |key: &str, sum: &UsageTotal, bar: String| {
        let [turns, input, output] =
            [sum.turns, sum.input_tokens, sum.output_tokens].map(|it| HumanCount(it).to_string());
        let is_unknown = sum.cost_usd == 0.0 && sum.unpriced_turns > 0;
        let cost = if is_unknown {
            "?".to_owned()
        } else {
            show::dollars(sum.cost_usd, sum.cost_estimated)
        };
        [key.to_owned(), turns, input, output, cost, bar]
    };
    let lines = rows.iter().map(|row| {
        let bar = "█".repeat((BAR_WIDTH * length(&row.sum) / longest).ceil() as usize);
        cells(row.key.as_deref().unwrap_or("(none)"), &row.sum, bar)
    });
    let lines = lines.chain([cells("total", total, String::new())]);
    show::plain_table([by, "TURNS", "INPUT", "OUTPUT", "COST", ""], lines).show()?;
    if total.cost_estimated {
        output::tell(DIM, "~ is estimated from [prices] in the config");
    }
    if total.unpriced_turns > 0 {
        let count = HumanCount(total.unpriced_turns);
        output::tell(
            DIM,
            format!(
                "the cost of {count} of these turns is not known; [prices] in the config gives later ones a cost"
            ),
        );
    }
    Ok(())
}

fn csv(report: &UsageReport, by: &str) -> Result<Vec<u8>> {
    let mut out = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    out.write_record([
        by,
        "turns",
        "input_tokens",
        "output_tokens",
        "cost_usd",
        "cost_estimated",
        "unpriced_turns",
    ])?;
    for row in &report.rows {
        out.serialize((as_text(row.key.as_deref().unwrap_or_default()), row.sum))?;
    }
    Ok(out.into_inner()?)
}

/// A spreadsheet runs a cell that begins like a formula, however it is quoted. One that is set to
/// split at semicolons finds such a beginning after each of those too.
fn as_text(cell: &str) -> String {
    let guard =
        |part: &str| match part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']) {
            true => format!("'{part}"),
            false => part.to_owned(),
        };
    text::plain(cell).split(';').map(guard).collect::<Vec<_>>().join(";")
}
