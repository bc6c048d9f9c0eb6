//! `subagentd` runs coding CLIs as sub-agents. `docs/architecture.md` is the map.

pub mod api;
pub mod cli;
pub mod config;
pub mod daemon;
pub mod doctor;
pub mod driver;
pub mod git;
pub mod http;
pub mod keeper;
pub mod mcp;
pub mod net;
pub mod os;
pub mod policy;
pub mod store;
pub mod task;
pub mod web;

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
