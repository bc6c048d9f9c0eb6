//! `subagentd prune`.

#[derive(Debug, clap::Args)]
pub struct Prune {}

impl Prune {
    pub async fn run(self, _: &super::Places) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
