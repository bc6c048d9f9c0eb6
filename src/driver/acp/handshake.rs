//! From a new process to a session in the right mode, with the right model and effort.

use std::time::Duration;

use agent_client_protocol_schema::{
    ProtocolVersion,
    v1::{
        AGENT_METHOD_NAMES as METHODS, AgentCapabilities, ClientCapabilities,
        ClientSessionCapabilities, ElicitationCapabilities, ElicitationFormCapabilities,
        Implementation, InitializeRequest, InitializeResponse, NoticeCapabilities, PromptRequest,
    },
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Acp, Phase, options, rpc::Call, session::Session};
use crate::{
    driver::{Action, Setup},
    profile::Offer,
    task::{Failure, Reason},
};

/// How long a session may take to list its commands.
const COMMANDS_WAIT: Duration = Duration::from_secs(10);

/// In their order. Most runs need only a few.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Initialize,
    Open,
    Fork,
    /// For a fork that only names its copy.
    OpenCopy,
    /// Tries `trusted_mode`, which the next step undoes.
    Trust,
    Mode,
    /// Sets the mode that the task's options have defined.
    AddedMode,
    Model,
    Effort,
    /// Learns what an adopted session has spent.
    Usage,
    /// Waits for the list of commands, which no request returns.
    Commands,
}

/// Offers no files and no terminals, so that the CLI uses its own tools.
pub fn initialize(setup: &Setup) -> Call {
    let client = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    let session = ClientSessionCapabilities::new().notices(NoticeCapabilities::new());
    let forms = ElicitationCapabilities::new().form(ElicitationFormCapabilities::new());
    let forms = setup.profile.acp.offers.contains(&Offer::Questions).then_some(forms);
    let request = InitializeRequest::new(ProtocolVersion::V1)
        .client_info(client)
        .client_capabilities(ClientCapabilities::new().session(session).elicitation(forms));
    Call::new(METHODS.initialize, request)
}

impl Acp {
    /// Takes the result of a step, and goes on to the next.
    pub(super) fn step_ended(
        &mut self,
        step: Step,
        outcome: Result<Value, Failure>,
        out: &mut Vec<Action>,
    ) -> Result<(), Failure> {
        let result = match (step, outcome) {
            (_, Ok(result)) => result,
            // No two CLIs use the same code for an unknown session.
            (Step::Open, Err(failure))
                if self.setup.session.is_some() && failure.reason != Reason::Auth =>
            {
                self.forget_session(out);
                return Ok(());
            }
            (Step::Trust, Err(_)) => {
                self.do_without_trust(out)?;
                Value::Null
            }
            (Step::Usage, Err(_)) => Value::Null,
            (Step::Mode, Err(Failure { problem, .. })) => {
                return Err(broken(format!("cannot make the CLI ask: {}", problem.message)));
            }
            (Step::Fork | Step::OpenCopy, Err(Failure { problem, .. })) => {
                let message = format!("the CLI cannot fork the session: {}", problem.message);
                let hint = "upgrade the CLI, or go on in the session itself";
                return Err(Failure::new(Reason::Spawn, message).with_hint(hint));
            }
            (_, Err(failure)) if failure.reason == Reason::Provider => {
                return Err(Failure::new(Reason::Spawn, failure.problem.message));
            }
            (_, Err(failure)) => return Err(failure),
        };

        let no_id = || broken("the CLI gave its session no id");
        match (step, &mut self.session) {
            (Step::Initialize, _) => {
                self.agent = capabilities(&result)?;
                options::check_servers(&self.setup, &self.agent)?;
                self.untold = options::untold(&self.setup, &self.agent);
                match self.open(self.setup.session.as_deref(), self.setup.fork) {
                    Some(call) => self.enter(Phase::Handshake(Step::Open), call, out),
                    None => self.forget_session(out),
                }
                return Ok(());
            }
            (Step::Open, _) => {
                let id = self.setup.session.as_deref().or(result["sessionId"].as_str());
                self.session = Some(Session::new(id.ok_or_else(no_id)?, &result));
            }
            (Step::Fork, _) => {
                let id = result["newSessionId"].as_str().or(result["sessionId"].as_str());
                let original = self.session.replace(Session::new(id.ok_or_else(no_id)?, &result));
                // An open session may be locked against its user.
                if let Some(original) = original
                    && self.agent.session_capabilities.close.is_some()
                {
                    let params = json!({"sessionId": original.id});
                    self.send(Call::new(METHODS.session_close, params), out);
                }
            }
            (Step::OpenCopy, Some(session)) => *session = Session::new(&session.id.0, &result),
            (_, Some(session)) => session.refresh(&result),
            (_, None) => {}
        }
        self.go_on_after(step, out)
    }

    fn go_on_after(&mut self, last: Step, out: &mut Vec<Action>) -> Result<(), Failure> {
        use Step::{AddedMode, Effort, Fork, Mode, Model, Open, OpenCopy, Trust, Usage};
        let steps = [Open, Fork, OpenCopy, Trust, Mode, AddedMode, Model, Effort, Usage];
        for step in steps.into_iter().skip_while(|step| *step != last).skip(1) {
            if let Some(call) = self.call_for(step)? {
                self.enter(Phase::Handshake(step), call, out);
                return Ok(());
            }
        }
        if self.setup.commands && !self.commands.are_listed() {
            self.phase = Phase::Handshake(Step::Commands);
            out.push(Action::WakeAfter(COMMANDS_WAIT));
        } else {
            self.begin_turn(out);
        }
        Ok(())
    }

    /// `None` if this run does not need the step.
    fn call_for(&mut self, step: Step) -> Result<Option<Call>, Failure> {
        let Some(session) = &self.session else { return Ok(None) };
        let (setup, quirks) = (&self.setup, &self.setup.profile.acp);
        let forks = setup.fork && setup.session.is_some();
        let added_mode = || options::addition(setup).mode;
        Ok(match step {
            Step::Fork if forks => Some(match &quirks.fork_method {
                Some(method) => Call::new(method, json!({"sessionId": session.id})),
                None => {
                    let params = options::session_params(setup, &self.agent, Some(&session.id.0));
                    Call::new("session/fork", params)
                }
            }),
            Step::OpenCopy if forks && quirks.fork_method.is_some() => {
                self.open(Some(&session.id.0), false)
            }
            Step::Trust if setup.instructions.is_some() || !setup.mcp_servers.is_empty() => {
                let mode = quirks.trusted_mode.as_ref().filter(|_| quirks.mode.is_some());
                mode.map(|mode| session.set_mode(mode)).transpose()?
            }
            Step::Mode => match &quirks.mode {
                Some(mode) => match added_mode().and_then(|_| session.choose_mode(mode)) {
                    None => Some(session.set_mode(mode)?),
                    call => call,
                },
                None => None,
            },
            // If the CLI lacks that mode, the next two steps say what is wrong.
            Step::AddedMode if session.set_model(setup).and(session.set_effort(setup)).is_err() => {
                added_mode().and_then(|mode| {
                    let call = session.choose_mode(&mode)?;
                    self.mode = Some(mode);
                    Some(call)
                })
            }
            Step::Model => session.set_model(setup)?,
            Step::Effort => session.set_effort(setup)?,
            Step::Usage if setup.adopted => quirks.usage_prompt.clone().map(|text| {
                let request = PromptRequest::new(session.id.clone(), vec![text.into()]);
                Call::new(METHODS.session_prompt, request)
            }),
            _ => None,
        })
    }

    /// `None` if there is a session to resume and the CLI has no way to.
    fn open(&self, id: Option<&str>, only_to_fork: bool) -> Option<Call> {
        let mut params = options::session_params(&self.setup, &self.agent, id);
        if only_to_fork && id.is_some() {
            params["mcpServers"] = json!([]);
        }
        let method = match id {
            None => METHODS.session_new,
            // Unlike loading, this does not replay the history.
            Some(_) if self.agent.session_capabilities.resume.is_some() => {
                params.as_object_mut()?.retain(|_, value| *value != json!([]));
                METHODS.session_resume
            }
            Some(_) if self.agent.load_session => METHODS.session_load,
            Some(_) => return None,
        };
        Some(Call::new(method, params))
    }

    fn forget_session(&mut self, out: &mut Vec<Action>) {
        self.give_back(out);
        out.push(Action::SessionForgotten);
    }

    /// Trusting the folder for the user would also run its hooks and servers.
    fn do_without_trust(&mut self, out: &mut Vec<Action>) -> Result<(), Failure> {
        let why = "the CLI does not trust this folder";
        if !self.setup.mcp_servers.is_empty() {
            let failure = Failure::new(Reason::Spawn, format!("{why}, so it starts no MCP server"));
            return Err(failure.with_hint("run the CLI there once, and trust the folder"));
        }
        self.untold.clone_from(&self.setup.instructions);
        out.push(Action::Notice(format!("{why}, so the instructions go before the message")));
        Ok(())
    }
}

fn capabilities(result: &Value) -> Result<AgentCapabilities, Failure> {
    let agent = InitializeResponse::deserialize(result)
        .map_err(|error| broken(format!("cannot read the reply to `initialize`: {error}")))?;
    if agent.protocol_version != ProtocolVersion::V1 {
        let version = agent.protocol_version;
        return Err(broken(format!("the CLI speaks version {version} of ACP, not version 1")));
    }
    Ok(agent.agent_capabilities)
}

fn broken(message: impl AsRef<str>) -> Failure {
    Failure::new(Reason::Protocol, message)
}
