//! Whether a message that starts with `/` is one of the CLI's commands, and may run.

use agent_client_protocol_schema::v1::AvailableCommand;

use super::launch;
use crate::{
    driver::{Setup, commands::mentions, json::Lenient},
    profile::RuleDialect,
    task::{Failure, Reason, text},
};

/// The commands that the CLI has listed.
#[derive(Default)]
pub struct Commands(Option<Vec<Command>>);

struct Command {
    name: String,
    source: Option<String>,
}

pub enum Verdict {
    /// It is no command, and goes to the model. One CLI would drop it in silence.
    Text,
    /// It has the model answer.
    Run,
    /// The CLI answers by itself.
    RunOwn,
    Refuse(Failure),
}

impl Commands {
    pub fn listed(&mut self, commands: Vec<AvailableCommand>) {
        let read = |AvailableCommand { name, meta, .. }| {
            let source = meta.and_then(|meta| Some(meta.get("source")?.as_str()?.to_owned()));
            Command { name, source }
        };
        self.0 = Some(commands.into_iter().map(read).collect());
    }

    pub fn are_listed(&self) -> bool {
        self.0.is_some()
    }

    pub fn judge(&self, message: &str, setup: &Setup) -> Verdict {
        let Some(line) = message.trim_start().strip_prefix('/').filter(|_| setup.commands) else {
            return Verdict::Text;
        };
        let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let quirks = &setup.profile.acp;
        let among = |names: &[String]| names.iter().any(|it| it == name);
        let listed = self.0.iter().flatten().find(|command| command.name == name);
        let source = listed.and_then(|command| command.source.as_ref());
        let is_allowed = among(&quirks.commands.allowed);
        if listed.is_none() && !is_allowed {
            return Verdict::Text;
        }
        let is_refused = among(&quirks.commands.refused)
            || (source.is_some() && source == quirks.commands.refused_source.as_ref());
        let objection = match quirks.deny_rules.as_ref().map(|rules| rules.dialect) {
            _ if is_refused && !is_allowed => {
                Some("it could change the CLI's settings, or act without asking")
            }
            Some(RuleDialect::Opencode) => opencode(name, arguments, setup),
            _ => None,
        };
        let is_own = is_allowed || name == "compact";
        objection.map_or(if is_own { Verdict::RunOwn } else { Verdict::Run }, |why| {
            let message = format!("/{} was not run: {why}", text::one_line(name, 100));
            let hint = "ask for it in words, or run it in the CLI's own terminal";
            Verdict::Refuse(Failure::new(Reason::Blocked, message).with_hint(hint))
        })
    }
}

/// OpenCode puts the arguments into the command's text. It then runs each ``!`script` `` and reads
/// each `@path` there, without asking.
fn opencode(name: &str, arguments: &str, setup: &Setup) -> Option<&'static str> {
    // `$'` stands for the text that follows, which may have backticks.
    if arguments.contains('`') || arguments.contains("$'") || mentions(arguments).next().is_some() {
        return Some("the CLI would run or read what follows a backtick or an `@` without asking");
    }
    let settings = launch::users_settings(setup);
    // A file gives its own name, without the directories that the command's name has.
    let names = [name, name.rsplit('/').next().unwrap_or(name)];
    let mut definitions = settings.iter().flat_map(|file| names.map(|it| &file["command"][it]));
    definitions.find_map(|command| {
        let agent = command["agent"].filled();
        let template = command["template"].text();
        let scripts = template.split("!`").skip(1).filter_map(|rest| rest.split('`').next());
        let mut fills = scripts.chain(mentions(template)).flat_map(|it| it.split('$').skip(1));
        let is_argument =
            |it: &str| it.starts_with("ARGUMENTS") || it.starts_with(char::is_numeric);
        if agent.is_some_and(|agent| Some(agent) != setup.profile.acp.mode.as_deref()) {
            Some("it names an agent of its own, which need not ask")
        } else if command["subtask"] == true
            || command["subtask"].text().eq_ignore_ascii_case("true")
        {
            Some("it runs in a sub-agent, whose requests never reach us")
        } else if !arguments.trim().is_empty() && fills.any(is_argument) {
            Some("it would run or read its arguments without asking")
        } else {
            None
        }
    })
}

/// Whether a command failed only because there was nothing to do.
pub fn is_harmless(failure: &Failure, setup: &Setup) -> bool {
    let harmless = setup.profile.acp.commands.harmless_error.as_ref();
    harmless.is_some_and(|start| failure.problem.message.starts_with(start))
}
