//! `subagentd config check`.

use std::process::ExitCode;

use anyhow::Result;

use super::{Places, output::print};

/// Work with the config file
#[derive(Debug, clap::Args)]
pub struct Check {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Validate it without starting anything
    #[command(after_help = "Example:\n  subagentd config check ./config.toml")]
    Check {
        /// The file to check, instead of --config
        file: Option<std::path::PathBuf>,
    },
}

impl Check {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let Action::Check { file } = self.action;
        let config = Places { config: file.or(places.config.clone()), home: None }.config()?;
        let verdict =
            if config.path.exists() { "is valid" } else { "does not exist, so the defaults apply" };
        let agents: Vec<_> = config.profiles().map(|(name, _)| name).collect();
        print(format!("{} {verdict}. Agents: {}.", config.path.display(), agents.join(", ")))?;
        Ok(ExitCode::SUCCESS)
    }
}
