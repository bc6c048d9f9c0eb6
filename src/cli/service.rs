//! `subagentd service`.

#[derive(Debug, clap::Args)]
pub struct Service {}

impl Service {
    pub fn run(self, _: &super::Places) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
