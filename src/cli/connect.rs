//! `subagentd ui`, `mcp` and `completions`: setting up a browser, an agent or a shell.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use reqwest::{Method, Url};

use super::{Cli, Places, client::Client, output};
use crate::mcp;

/// Print a link that opens the dashboard and signs in
#[derive(Debug, clap::Args)]
#[command(after_help = "The link holds the token, so share it as you would a shell.

Example:
  xdg-open \"$(subagentd ui)\"")]
pub struct Ui {}

impl Ui {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let Client { url, token, .. } = Client::connect(places)?;
        // The page decodes the fragment as form data, and a user's token may hold any character.
        let form = Url::parse_with_params(&url, [("token", token)])?;
        let fragment = form.query().unwrap_or_default().replace('+', "%20");
        output::print(format!("{url}/#{fragment}")).map(|()| ExitCode::SUCCESS)
    }
}

/// Serve MCP on stdin and stdout, so that an agent can start sub-agents
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  claude mcp add -s user subagentd -- subagentd mcp
  codex mcp add subagentd -- subagentd mcp")]
pub struct Mcp {}

impl Mcp {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        // Find the daemon anew for each call: it may start later than the agent, or move.
        let places = places.clone();
        let find = move || Ok(Client::connect(&places)?.request(Method::POST, "/mcp"));
        mcp::serve_stdio(Box::new(find)).await.map(|()| ExitCode::SUCCESS)
    }
}

/// Print a shell's completion script
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd completions bash > ~/.local/share/bash-completion/completions/subagentd
  subagentd completions zsh > ~/.zfunc/_subagentd
  subagentd completions fish > ~/.config/fish/completions/subagentd.fish")]
pub struct Completions {
    /// The shell to write it for
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<ExitCode> {
        // Not straight to stdout, where a closed pipe would make the generator panic.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "subagentd", &mut script);
        output::write_raw(&script).map(|()| ExitCode::SUCCESS)
    }
}
