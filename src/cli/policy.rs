//! `subagentd policy`.

#[derive(Debug, clap::Args)]
pub struct Policy {}

impl Policy {
    pub fn run(self, _: &super::Places) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("not built yet")
    }
}
