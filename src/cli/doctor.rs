//! `subagentd doctor`.

#[derive(Debug, clap::Args)]
pub struct Doctor {}

impl Doctor {
    pub async fn run(self, _: &super::Places) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
