//! Whether a task's options are well formed, and whether its agent can obey them.

use std::collections::BTreeMap;

use reqwest::{
    Url,
    header::{HeaderName, HeaderValue},
};

use super::{Caller, Daemon};
use crate::{
    api::{Code, Refusal},
    driver::{Abilities, Capabilities, takes_prose},
    life::schema::OutputSchema,
    profile::Profile,
    task::{McpServer, McpTransport, Mode, PrivateOption, PrivateOptions, Span, Spec, text},
};

/// Some CLIs take these as one argument or variable, of which Linux allows 128 KiB.
const PRIVATE_BYTES: usize = 100 * 1024;
const SCRIPT_BYTES: usize = 16 * 1024;
const MOST_ENTRIES: usize = 256;
const ENTRY_BYTES: usize = 1024;

type Can = fn(&Capabilities) -> bool;

impl Daemon {
    /// Refuses what the agent cannot do, and names agents that can. Blocks.
    pub(super) fn require(
        &self,
        caller: &Caller,
        (agent, profile): (&str, &Profile),
        what: &str,
        can: impl Fn(&Capabilities) -> bool,
    ) -> Result<(), Refusal> {
        if can(&Capabilities::of(profile)) {
            return Ok(());
        }
        let config = self.current_config();
        let able = config.profiles().filter(|(name, other)| {
            // A shell is no stand-in for an agent that takes words.
            let stands_in = takes_prose(other) || !takes_prose(profile);
            stands_in && can(&Capabilities::of(other)) && caller.may_use_agent(name).is_ok()
        });
        let (installed, missing): (Vec<_>, Vec<_>) = able.partition(|it| it.1.locate().is_some());
        let names = |all: &[(&str, _)]| all.iter().map(|it| it.0).collect::<Vec<_>>().join(" or ");
        let others = match (&installed[..], &missing[..]) {
            ([], []) => "nor does any other agent that you may use".to_owned(),
            ([], _) => format!("install and use {}", names(&missing)),
            _ => format!("use {}", names(&installed)),
        };
        Err(Code::Unsupported.because(format!("agent {agent:?} does not support {what}; {others}")))
    }

    /// Checks a new task, or one whose settings are to change. Blocks.
    pub(super) fn check_spec(
        &self,
        caller: &Caller,
        spec: &Spec,
        profile: &Profile,
    ) -> Result<(), Refusal> {
        let (agent, modes) = ((&*spec.agent, profile), Capabilities::of(profile).modes);
        let own: Vec<_> =
            modes.iter().filter(|it| **it != Mode::Auto).map(Mode::to_string).collect();
        let own = if own.is_empty() {
            "auto with it".to_owned()
        } else {
            own.join(" or ") + " with it, or auto"
        };
        let mode = format!("`mode` {} (use {own})", spec.mode);
        self.require(caller, agent, &mode, |can| can.modes.contains(&spec.mode))?;
        let forks = spec.session.as_ref().is_some_and(|session| session.fork);
        let needs: [(&str, bool, Can); 11] = [
            ("`model`", spec.model.is_some(), |can| can.model),
            ("`effort`", spec.effort.is_some(), |can| can.effort),
            ("`allow`", !spec.allow.is_empty(), |can| can.approvals),
            ("`allow_tools`", !spec.allow_tools.is_empty(), |can| can.allow_tools),
            ("`add_dirs`", !spec.add_dirs.is_empty(), |can| can.add_dirs),
            ("`commands`", spec.commands, |can| can.commands),
            ("`keep_alive`", spec.timeouts.keep_alive != Span::ZERO, |can| can.keep_alive),
            ("`instructions`", spec.has(PrivateOption::Instructions), |can| can.instructions),
            ("`mcp_servers`", spec.has(PrivateOption::McpServers), |can| can.mcp_servers),
            ("`session`", spec.session.is_some(), |can| can.resume),
            ("`session.fork`", forks, |can| can.fork),
        ];
        for (what, _, can) in needs.into_iter().filter(|(_, is_given, _)| *is_given) {
            self.require(caller, agent, what, can)?;
        }
        if spec.check.is_some() && Abilities::of_agent(profile).on_terminal() {
            let why = "nothing tells when an agent on a terminal is done";
            return Err(Code::Unsupported
                .because(format!("agent {:?} does not support `check`, as {why}", spec.agent)));
        }
        check_values(spec)?;
        self.check_measurable(caller, spec, profile)
    }
}

fn check_values(spec: &Spec) -> Result<(), Refusal> {
    // These become arguments of the CLI.
    let is_name = |name: &str| {
        (1..=200).contains(&name.len())
            && !name.starts_with('-')
            && !name.contains(char::is_control)
    };
    let is_word = |word: &str| {
        is_name(word) && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c))
    };
    let is_list = |list: &[String]| {
        let fits = |entry: &String| !entry.trim().is_empty() && entry.len() <= ENTRY_BYTES;
        list.len() <= MOST_ENTRIES && list.iter().all(fits)
    };
    let is_tool = |name: &String| !name.contains(['(', ',']) && name.trim() == name;
    let is_script = |script: &String| script.len() <= SCRIPT_BYTES && !script.contains('\0');
    let is_patterns = |list: &[String]| is_list(list) && list.iter().all(|it| !it.contains('\0'));
    let (check, protect) = (spec.check.as_deref(), spec.protected());
    let rules = [
        (
            "setup",
            spec.setup.as_ref().is_none_or(is_script),
            "takes up to 16 KiB of text; put more in a file",
        ),
        (
            "check",
            check.is_none_or(|it| is_script(&it.command)),
            "takes up to 16 KiB of text; put more in a file",
        ),
        ("check.retries", check.is_none_or(|it| it.retries <= 100), "may be up to 100"),
        (
            "check.timeout",
            check.is_none_or(|it| it.timeout != Span::ZERO),
            "is zero; give a duration, or \"never\"",
        ),
        (
            "check.protect",
            is_patterns(&protect)
                && protect.iter().all(|it| {
                    !it.starts_with('!') && !it.contains('{') && glob::Pattern::new(it).is_ok()
                }),
            "takes up to 256 patterns such as \"tests/\" or \"**/*.test.js\", with no `!` and no braces",
        ),
        ("copy", is_patterns(&spec.copy), "takes up to 256 patterns, such as \".env*\""),
        (
            "model",
            spec.model.as_deref().is_none_or(is_name),
            "is not a model's name; give the name that the CLI uses",
        ),
        (
            "effort",
            spec.effort.as_deref().is_none_or(is_word),
            "is not one word; give low, medium, high, or a name of the CLI's own",
        ),
        (
            "session.id",
            spec.session.as_ref().is_none_or(|session| is_word(&session.id)),
            "is not a session's id; `subagentd sessions` lists them",
        ),
        (
            "allow",
            is_list(&spec.allow),
            "takes up to 256 commands of 1 to 1,024 bytes, such as \"cargo test\"",
        ),
        (
            "allow_tools",
            is_list(&spec.allow_tools) && spec.allow_tools.iter().all(is_tool),
            "takes up to 256 names of one tool each, such as \"mcp__github__get_*\"; commands go \
             in `allow`",
        ),
        ("hosts", spec.hosts.len() <= MOST_ENTRIES, "takes up to 256 hosts"),
        ("add_dirs", spec.add_dirs.len() <= MOST_ENTRIES, "takes up to 256 directories"),
        ("timeout", spec.timeouts.turn != Span::ZERO, "is zero; give a duration, or \"never\""),
        (
            "stall_timeout",
            spec.timeouts.stall != Span::ZERO,
            "is zero; give a duration, or \"never\"",
        ),
    ];
    let broken = rules.into_iter().find(|(_, holds, _)| !holds);
    let broken = broken.map(|(field, _, remedy)| (field, remedy)).or(spec.budget.mistake());
    broken.map_or(Ok(()), |(field, remedy)| Err(Refusal::invalid(field, remedy)))
}

/// No refusal quotes a value, which may be a secret.
pub(super) fn check_private(options: &PrivateOptions) -> Result<(), Refusal> {
    for (field, value) in serde_json::json!(options).as_object().into_iter().flatten() {
        if value.as_str().map_or_else(|| value.to_string().len(), str::len) > PRIVATE_BYTES {
            return Err(Code::TooLarge.because(format!("`{field}` is over 100 KiB; shorten it")));
        }
    }
    if options.instructions.as_ref().is_some_and(|text| text.contains('\0')) {
        return Err(Refusal::invalid("instructions", "has a NUL character; send it as UTF-8"));
    }
    if let Some(schema) = &options.output_schema {
        let remedy = "give a JSON Schema that refers to nothing outside itself";
        let wrong = |why| Refusal::invalid("output_schema", format!("is wrong: {why}; {remedy}"));
        OutputSchema::new(schema).map_err(wrong)?;
    }
    check_variables("env", &options.env)?;
    if options.env.keys().any(|name| name.starts_with("SUBAGENTD_TASK")) {
        return Err(Refusal::invalid("env", "may not set SUBAGENTD_TASK…, which marks processes"));
    }
    options.mcp_servers.iter().try_for_each(|(name, server)| check_server(name, server))
}

fn check_variables(field: &str, variables: &BTreeMap<String, String>) -> Result<(), Refusal> {
    for (name, value) in variables {
        let is_odd = |c: char| c == '=' || c.is_whitespace() || !c.is_ascii_graphic();
        // What follows an `=` is a value in the wrong place.
        let shown = text::head(name.split('=').next().unwrap_or_default(), 60);
        if name.is_empty() || name.contains(is_odd) {
            let remedy = format!("has a wrong name at {shown:?}; write {{\"NAME\": \"value\"}}");
            return Err(Refusal::invalid(field, remedy));
        } else if value.contains('\0') {
            return Err(Refusal::invalid(field, format!("has a NUL character in {shown:?}")));
        }
    }
    Ok(())
}

fn check_server(name: &str, server: &McpServer) -> Result<(), Refusal> {
    let field = format!("mcp_servers.{}", text::one_line(name, 64));
    let refuse = |remedy: &str| Err(Refusal::invalid(&field, remedy));
    // It becomes part of each tool's name, where `__` ends it.
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain || !(1..=64).contains(&name.len()) || name.contains("__") {
        return refuse("needs a name of up to 64 letters, digits, `-` and single `_`");
    }
    let McpServer { transport, command, args, env, url, headers } = server;
    match (command, url) {
        (Some(command), None) if headers.is_empty() && *transport != Some(McpTransport::Http) => {
            if command.trim().is_empty() || args.iter().chain([command]).any(|it| it.contains('\0'))
            {
                return refuse("has an empty `command`, or a NUL character in it or in `args`");
            }
            check_variables(&format!("{field}.env"), env)
        }
        (None, Some(url))
            if args.is_empty() && env.is_empty() && *transport != Some(McpTransport::Stdio) =>
        {
            let is_header = |(name, value): (&String, &String)| {
                HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
            };
            if !Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
                return refuse("needs a `url` that begins with http:// or https://");
            } else if !headers.iter().all(is_header) {
                return refuse("has a header that HTTP does not allow; look for a line break");
            }
            Ok(())
        }
        _ => refuse("takes either `command`, `args` and `env`, or `url` and `headers`"),
    }
}
