//! `subagentd service`: writes the systemd user unit, so that the daemon sees what this shell sees.

use std::{
    collections::HashSet,
    env,
    ffi::{OsStr, OsString},
    net::ToSocketAddrs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use etcetera::base_strategy::{BaseStrategy, Xdg};
use fs_err as fs;

use super::Places;
use crate::store;

const TEMPLATE: &str = include_str!("../../systemd/subagentd.service");

const EXAMPLES: &str = "Examples:
  subagentd service install
  subagentd service install --listen 127.0.0.1:7500 --home /srv/subagentd";

/// Run the daemon under systemd
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Service {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Write a user unit with this binary's path and this shell's PATH
    #[command(after_help = EXAMPLES)]
    Install {
        /// The address that the daemon will listen on
        #[arg(long, env = "SUBAGENTD_LISTEN", default_value = super::DEFAULT_LISTEN, value_name = "ADDRESS")]
        listen: String,
        /// Print the unit instead of writing it
        #[arg(long)]
        print: bool,
    },
}

impl Service {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        let Action::Install { listen, print } = self.action;
        let binary = env::current_exe().context("cannot find this binary's path")?;
        let unit = render(&binary, &variables(places, &listen)?)?;
        if print {
            print!("{unit}");
        } else {
            install(&unit)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The daemon's settings, checked now because a mistake would later show only in the journal.
/// They are variables rather than flags, so that a `subagentd` inside a task finds this daemon.
fn variables(places: &Places, listen: &str) -> Result<Vec<(&'static str, OsString)>> {
    let config = places.config()?;
    listen
        .to_socket_addrs()
        .with_context(|| format!("cannot listen on {listen} (give --listen as HOST:PORT)"))?;
    // Even the default home is spelled out: systemd may not share this shell's XDG_STATE_HOME.
    let mut variables =
        vec![("SUBAGENTD_HOME", places.home()?.path().into()), ("SUBAGENTD_LISTEN", listen.into())];
    if places.config.is_some() {
        variables.push(("SUBAGENTD_CONFIG", config.path.into()));
    }
    // A relative entry would let a project's own files stand in for programs.
    let mut seen = HashSet::new();
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|dir| dir.is_absolute() && seen.insert(dir.clone()))
        .collect();
    if !path.is_empty() {
        variables.push(("PATH", env::join_paths(path)?));
    }
    Ok(variables)
}

/// The template, with its `ExecStart` replaced by ours and the variables.
fn render(binary: &Path, variables: &[(&str, OsString)]) -> Result<String> {
    ensure!(
        !binary.to_string_lossy().contains(|c: char| c.is_ascii_control() || "\"'\\".contains(c)),
        "systemd runs no program with a quote, a backslash or a control character in its path; \
         move {} elsewhere",
        binary.display()
    );
    let mut ours = format!("ExecStart=\"{}\" serve\n", escape(binary.as_os_str())?);
    for (name, value) in variables {
        ours += &format!("Environment=\"{name}={}\"\n", escape(value)?);
    }
    let lines = TEMPLATE.split_inclusive('\n');
    Ok(lines.map(|line| if line.starts_with("ExecStart=") { &ours } else { line }).collect())
}

/// For use between double quotes. `$` stays: systemd expands it only in a command's arguments.
fn escape(value: &OsStr) -> Result<String> {
    let text = value.to_str().with_context(|| {
        format!("{} is not UTF-8, which a unit must be; rename it", value.display())
    })?;
    let escaped = text.chars().map(|c| match c {
        '%' => "%%".to_owned(),
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    });
    Ok(escaped.collect())
}

fn install(unit: &str) -> Result<()> {
    let config = Xdg::new().context("cannot find your home directory; set HOME")?.config_dir();
    let dir = config.join("systemd/user");
    let path = dir.join("subagentd.service");
    let kept = fs::create_dir_all(&dir)
        .and_then(|()| write_keeping_old(&path, unit))
        .context("cannot install the unit")?;

    println!("Wrote {}", path.display());
    if let Some(kept) = kept {
        println!("The unit that was there is now {}", kept.display());
    }
    println!(
        "Next:
  systemctl --user daemon-reload
  systemctl --user enable subagentd
  systemctl --user restart subagentd    # running tasks go on
  loginctl enable-linger                # so that it runs while you are logged out
The daemon gets this shell's PATH but none of its secrets. Put API keys, as NAME=value lines, in
  {}",
        config.join("subagentd/environment").display()
    );
    Ok(())
}

/// Returns where a different file, which may hold the user's own edits, was copied to.
fn write_keeping_old(path: &Path, unit: &str) -> std::io::Result<Option<PathBuf>> {
    let differs = path.is_file() && fs::read(path)? != unit.as_bytes();
    let kept = differs.then(|| path.with_added_extension("old"));
    if let Some(kept) = &kept {
        fs::copy(path, kept)?;
    }
    store::replace(path, unit.as_bytes())?;
    Ok(kept)
}
