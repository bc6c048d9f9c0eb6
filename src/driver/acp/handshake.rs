//! From a new process to a session in the right mode, with the right model.

use agent_client_protocol_schema::{
    ProtocolVersion,
    v1::{
        AGENT_METHOD_NAMES as METHODS, AgentCapabilities, ClientCapabilities,
        ClientSessionCapabilities, Implementation, InitializeRequest, InitializeResponse,
        LoadSessionRequest, LoadSessionResponse, NewSessionRequest, NoticeCapabilities,
        ResumeSessionRequest, SessionConfigKind, SessionConfigOptionCategory as Category,
        SessionConfigSelectOption, SessionConfigSelectOptions, SessionId,
        SetSessionConfigOptionRequest, SetSessionModeRequest,
    },
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rpc::Call;
use crate::{
    driver::Setup,
    task::{Failure, Reason},
};

/// Offers no files and no terminals, so that the CLI uses its own tools.
pub fn initialize() -> Call {
    let client = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    let session = ClientSessionCapabilities::new().notices(NoticeCapabilities::new());
    let request = InitializeRequest::new(ProtocolVersion::V1)
        .client_info(client)
        .client_capabilities(ClientCapabilities::new().session(session));
    Call::new(METHODS.initialize, request)
}

pub fn capabilities(result: &Value) -> Result<AgentCapabilities, Failure> {
    let agent = InitializeResponse::deserialize(result)
        .map_err(|error| broken(format!("cannot read the reply to `initialize`: {error}")))?;
    if agent.protocol_version != ProtocolVersion::V1 {
        let version = agent.protocol_version;
        return Err(broken(format!("the CLI speaks version {version} of ACP, not version 1")));
    }
    Ok(agent.agent_capabilities)
}

/// `None` if there is a session to resume and the CLI has no way to.
pub fn open(setup: &Setup, agent: &AgentCapabilities) -> Option<Call> {
    let cwd = &setup.cwd;
    match setup.session.clone() {
        None => Some(Call::new(METHODS.session_new, NewSessionRequest::new(cwd))),
        // Unlike loading, this does not replay the history.
        Some(id) if agent.session_capabilities.resume.is_some() => {
            Some(Call::new(METHODS.session_resume, ResumeSessionRequest::new(id, cwd)))
        }
        Some(id) if agent.load_session => {
            Some(Call::new(METHODS.session_load, LoadSessionRequest::new(id, cwd)))
        }
        Some(_) => None,
    }
}

/// An open session, and what it offers.
pub struct Session {
    pub id: SessionId,
    offers: LoadSessionResponse,
}

/// One of a session's settings, and its values.
struct Choice<'a> {
    id: String,
    current: String,
    options: Vec<&'a SessionConfigSelectOption>,
}

impl Session {
    /// Reads the result of any of the three ways to open one.
    pub fn new(setup: &Setup, result: &Value) -> Result<Self, Failure> {
        let id = setup.session.as_deref().or(result["sessionId"].as_str());
        let id = id.ok_or_else(|| broken("the CLI gave its session no id"))?;
        let offers = LoadSessionResponse::deserialize(result).unwrap_or_default();
        Ok(Self { id: id.to_owned().into(), offers })
    }

    /// Has the CLI replay its record of the session.
    pub fn replay(&self, setup: &Setup) -> Call {
        Call::new(METHODS.session_load, LoadSessionRequest::new(self.id.clone(), &setup.cwd))
    }

    /// Checks the mode against the list, since one CLI accepts any id and ignores it.
    pub fn set_mode(&self, mode: &str) -> Result<Call, Failure> {
        let set_mode = || {
            let request = SetSessionModeRequest::new(self.id.clone(), mode.to_owned());
            Call::new(METHODS.session_set_mode, request)
        };
        let (known, call): (Vec<_>, _) = match (&self.offers.modes, self.choice(&Category::Mode)) {
            (Some(modes), _) => {
                (modes.available_modes.iter().map(|mode| mode.id.to_string()).collect(), set_mode())
            }
            (None, Some(choice)) => (choice.values(), self.choose(&choice, mode)),
            (None, None) => return Ok(set_mode()),
        };
        if !known.iter().any(|id| id == mode) {
            let message = format!("the CLI has no mode {mode:?}, only {}", known.join(", "));
            return Err(broken(message).with_hint("set `acp.mode` to one in which the CLI asks"));
        }
        Ok(call)
    }

    /// `None` if the model is already chosen.
    pub fn set_model(&self, setup: &Setup) -> Result<Option<Call>, Failure> {
        let Some(model) = setup.model.as_deref().filter(|_| setup.profile.model_args.is_empty())
        else {
            return Ok(None);
        };
        let by_variable = setup.profile.acp.model_env.is_some();
        let Some(choice) = self.choice(&Category::Model) else {
            // From a draft of the protocol, which has no types but is all that some CLIs know.
            let params = json!({"sessionId": self.id, "modelId": model});
            return Ok((!by_variable).then(|| Call::new("session/set_model", params)));
        };
        match choice.find(model) {
            Some(value) if value == choice.current => Ok(None),
            Some(value) if !by_variable => Ok(Some(self.choose(&choice, value))),
            _ => {
                let known = choice.values().join(", ");
                let message = format!("the CLI did not take the model {model:?}; it has {known}");
                let hint = "start a task with one of those as its `model`";
                Err(Failure::new(Reason::Spawn, message).with_hint(hint))
            }
        }
    }

    fn choice(&self, category: &Category) -> Option<Choice<'_>> {
        let mut settings = self.offers.config_options.iter().flatten();
        let setting = settings.find(|setting| setting.category.as_ref() == Some(category))?;
        let SessionConfigKind::Select(select) = &setting.kind else { return None };
        let options = match &select.options {
            SessionConfigSelectOptions::Ungrouped(options) => options.iter().collect(),
            SessionConfigSelectOptions::Grouped(groups) => {
                groups.iter().flat_map(|group| &group.options).collect()
            }
            _ => return None,
        };
        Some(Choice {
            id: setting.id.to_string(),
            current: select.current_value.to_string(),
            options,
        })
    }

    fn choose(&self, choice: &Choice, value: &str) -> Call {
        let request = SetSessionConfigOptionRequest::new(self.id.clone(), choice.id.clone(), value);
        Call::new(METHODS.session_set_config_option, request)
    }
}

impl Choice<'_> {
    /// Takes a value, or else a name or a value without its `provider/` that only one option has.
    fn find(&self, wanted: &str) -> Option<&str> {
        let options = || self.options.iter().map(|option| (&*option.value.0, &option.name));
        if let Some((value, _)) = options().find(|(value, _)| *value == wanted) {
            return Some(value);
        }
        let mut alike = options().filter(|(value, name)| {
            *name == wanted || value.split_once('/').is_some_and(|(_, rest)| rest == wanted)
        });
        alike.next().filter(|_| alike.next().is_none()).map(|(value, _)| value)
    }

    fn values(&self) -> Vec<String> {
        self.options.iter().map(|option| option.value.to_string()).collect()
    }
}

fn broken(message: impl AsRef<str>) -> Failure {
    Failure::new(Reason::Protocol, message)
}
