//! `subagentd` runs coding CLIs as sub-agents. `docs/architecture.md` is the map.

mod api;
mod cli;
mod cluster;
mod config;
mod daemon;
mod doctor;
mod driver;
mod git;
mod http;
mod inquiry;
mod keeper;
mod life;
mod mcp;
mod net;
mod os;
mod policy;
mod profile;
mod sandbox;
mod script;
mod store;
mod task;
mod web;

fn main() -> std::process::ExitCode {
    cli::main()
}

/// Settings for property tests: the same cases on every run, unless `PROPTEST_RNG_SEED` is set.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let mut config = Config { cases, failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(7420);
    }
    config
}
