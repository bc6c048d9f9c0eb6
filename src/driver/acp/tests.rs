mod unusual;

use std::path::Path;

use crate::{
    config::Config,
    driver::{Setup, testing::setup},
    task::{Mode, Protocol},
};

fn setup_for(cli: &str) -> Setup {
    let profile = Config::parse("", Path::new("")).unwrap().agents[cli].clone();
    Setup { profile, ..setup(Protocol::Acp, Mode::Ask) }
}
