//! One whole examination: runs every check concurrently, and builds the report.

use std::{collections::BTreeMap, os::unix::fs::MetadataExt, path::PathBuf};

use futures_util::future::{OptionFuture, join_all};

use super::{
    Agent, Capability, Login, LoginState, McpServer, Port, Report, Tool, index, login, mcp,
    probe::Probe, registrations, system_checks,
};
use crate::{
    config::{CapabilitySpec, Config, ToolSpec, Verification},
    driver::Capabilities,
    profile::{Profile, locate::numbers},
    store::Home,
    task::Time,
};

/// This does blocking file I/O, so run it on a blocking thread.
pub async fn examine(config: &Config, home: &Home, port: &Port, remote: bool) -> Report {
    let project = std::env::current_dir().ok();
    let (registrations, warnings) = registrations::read_all(config, project.as_deref());
    let specs = tool_specs(config);
    let port_of = |spec: &CapabilitySpec| {
        OptionFuture::from(
            spec.port.map(|port| async move { mcp::is_open(&mcp::loopback(port)).await }),
        )
    };
    let (mut agents, tools, mcp_servers, ports) = tokio::join!(
        join_all(config.profiles().map(|(name, profile)| agent(name, profile))),
        join_all(specs.iter().map(|(name, spec)| tool(name, spec))),
        join_all(registrations.into_iter().map(|registration| mcp::check(registration, remote))),
        join_all(config.capabilities.values().map(port_of)),
    );
    let capabilities: Vec<_> = (config.capabilities.iter().zip(ports))
        .map(|((name, spec), port_open)| capability(name, spec, port_open, &mcp_servers, &tools))
        .collect();
    let mut ready = false;
    for (agent, (_, profile)) in agents.iter_mut().zip(config.profiles()) {
        for required in capabilities.iter().filter(|known| profile.require.contains(&known.name)) {
            require(agent, required);
        }
        ready |= agent.ready && !profile.script;
    }
    let mut report = Report {
        checked_at: Time::now(),
        ready,
        agents,
        tools,
        mcp_servers,
        capabilities,
        system: system_checks::check(config, home.path(), port),
        warnings,
    };
    if let Err(error) = index::write(home, &report) {
        report.warnings.push(format!("cannot write the tool index: {error}"));
    }
    report
}

/// The path and change time of each program. It changes with any installation or upgrade.
pub type Inventory = Vec<Option<(PathBuf, Option<i64>)>>;

pub fn inventory(config: &Config) -> Inventory {
    let specs = tool_specs(config);
    let agents = config.profiles().map(|(name, profile)| Probe::agent(name, profile));
    let probes = agents.chain(specs.iter().map(|(name, spec)| Probe::tool(name, spec)));
    let path_and_ctime = |probe: Probe| {
        let (found, _) = probe.discover()?;
        // Not the time of modification, which npm sets to the same day for every file.
        let changed = found.path.metadata().map(|file| file.ctime());
        Some((found.path, changed.ok()))
    };
    probes.map(path_and_ctime).collect()
}

/// The user's tools, `git`, and the commands that capabilities need.
fn tool_specs(config: &Config) -> BTreeMap<String, ToolSpec> {
    let mut specs = config.tools.clone();
    let mut add = |name: &str, purpose: &str, install: Option<&str>| {
        let spec = specs.entry(name.to_owned()).or_default();
        spec.purpose.get_or_insert_with(|| purpose.to_owned());
        spec.install = spec.install.take().or(install.map(str::to_owned));
    };
    add("git", "worktrees and diffs", Some("apt install git"));
    for (name, spec) in &config.capabilities {
        if spec.verification == Verification::NpmMcp {
            add("npx", "starts MCP servers from npm", Some("apt install npm"));
        }
        if let Some(tool) = &spec.tool {
            add(tool, spec.purpose.as_ref().unwrap_or(name), spec.install.as_deref());
        }
    }
    specs
}

async fn tool(name: &str, spec: &ToolSpec) -> Tool {
    let probe = Probe::tool(name, spec);
    let program = probe.check(probe.discover().as_ref()).await;
    Tool { name: name.to_owned(), purpose: spec.purpose.clone(), program }
}

async fn agent(name: &str, profile: &Profile) -> Agent {
    let probe = Probe::agent(name, profile);
    let discovered = probe.discover();
    let login = discovered.as_ref().map(|(found, _)| login::check(profile, &probe, found));
    let (mut program, login) =
        tokio::join!(probe.check(discovered.as_ref()), OptionFuture::from(login));
    let (login, mut warnings): (Login, _) = login.filter(|_| program.runs()).unwrap_or_default();

    let is_logged_out = login.state == LoginState::LoggedOut;
    if is_logged_out {
        let how = profile.login.as_deref().unwrap_or(profile.program());
        program.hint = Some(match &login.source {
            Some(missing) => {
                format!("{missing}; set it in `env` under [agents.{name}], or run `{how}`")
            }
            None => format!("it is not logged in; run `{how}` as the daemon's user"),
        });
    }
    let version = program.version.clone().filter(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    let older_than = |other: &Option<String>| {
        let (version, other) = version.as_ref().zip(other.as_ref())?;
        (numbers(version) < numbers(other)).then(|| format!("{version} is older than {other}"))
    };
    let upgrade = profile.upgrade.as_ref().or(program.install.as_ref());
    let how = upgrade.map_or("upgrade it".into(), |how| format!("run `{how}`"));
    // Only a warning: a number proves nothing, and a task that cannot work soon says so.
    if let Some(older) = older_than(&profile.oldest_version) {
        warnings
            .push(format!("{older}, the oldest that is known to work, so tasks may fail; {how}"));
    } else if let Some(older) = older_than(&profile.tested_version) {
        warnings.push(format!("{older}, which was tested; {how}"));
    }
    Agent {
        name: name.to_owned(),
        protocol: profile.protocol,
        ready: program.runs() && !is_logged_out,
        program,
        login,
        warnings,
        capabilities: Capabilities::of(profile),
        outage: None,
        retry_at: None,
    }
}

fn require(agent: &mut Agent, Capability { name, ready, hint, registered, .. }: &Capability) {
    if !ready {
        agent.ready = false;
        let hint = hint.as_deref().unwrap_or_default();
        agent.program.hint.get_or_insert(format!("it requires {name:?}: {hint}"));
    } else if !registered.is_empty() && !registered.contains(&agent.name) {
        let others = registered.join(", ");
        agent
            .warnings
            .push(format!("it requires {name:?}, which is registered only with {others}"));
    }
}

fn capability(
    name: &str,
    spec: &CapabilitySpec,
    port_open: Option<bool>,
    servers: &[McpServer],
    tools: &[Tool],
) -> Capability {
    let names = if spec.mcp.is_empty() { &[name.to_owned()][..] } else { &spec.mcp };
    let servers = servers.iter().filter(|server| names.contains(&server.name));
    let places =
        servers.clone().flat_map(|server| &server.registered).filter(|place| place.enabled);
    let mut registered: Vec<_> = places.map(|place| place.agent.clone()).collect();
    registered.sort();
    registered.dedup();
    let service_up = port_open.or_else(|| servers.filter_map(|server| server.port_open).max());
    let runs = |name: &str| tools.iter().any(|tool| tool.name == name && tool.program.runs());

    // Each condition, and what would make it true.
    let registration =
        (!registered.is_empty(), format!("register the MCP server {:?} with a CLI", names[0]));
    let on_port = spec.port.map(|port| format!(" on port {port}")).unwrap_or_default();
    let service = (service_up == Some(true), format!("start its service{on_port}"));
    let program = |name: &str| (runs(name), format!("install `{name}`"));
    let (conditions, conjunction) = match spec.verification {
        Verification::RegistrationOrTool => {
            ([registration].into_iter().chain(spec.tool.as_deref().map(program)).collect(), "or")
        }
        Verification::RegistrationOnly => (vec![registration], "and"),
        Verification::ServiceAndRegistration => (vec![service, registration], "and"),
        Verification::ServiceOrRegistration => (vec![service, registration], "or"),
        Verification::NpmMcp => (vec![registration, program("npx")], "and"),
    };
    let unmet: Vec<_> = conditions.iter().filter(|(met, _)| !met).map(|(_, how)| &**how).collect();
    let ready = unmet.is_empty() || conjunction == "or" && unmet.len() < conditions.len();
    let install = spec.install.as_ref().map(|how| format!(" (`{how}`)")).unwrap_or_default();
    Capability {
        name: name.to_owned(),
        purpose: spec.purpose.clone(),
        verification: spec.verification,
        ready,
        registered,
        service_up,
        tool_available: spec.tool.as_deref().map(runs),
        hint: (!ready).then(|| unmet.join(&format!(", {conjunction} ")) + &install),
    }
}
