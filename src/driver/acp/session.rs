//! An open session: its modes, models and efforts, and the requests that choose among them.

use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES as METHODS, LoadSessionResponse, SessionConfigKind,
    SessionConfigOptionCategory as Category, SessionConfigSelectOption, SessionConfigSelectOptions,
    SessionId, SetSessionConfigOptionRequest, SetSessionModeRequest,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rpc::Call;
use crate::{
    driver::Setup,
    task::{Failure, Reason},
};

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
    /// Reads the result of any of the ways to open one.
    pub fn new(id: &str, result: &Value) -> Self {
        let offers = LoadSessionResponse::deserialize(result).unwrap_or_default();
        Self { id: id.to_owned().into(), offers }
    }

    /// Reads the result of a change, which may have changed the other settings too.
    pub fn refresh(&mut self, result: &Value) {
        let changed = LoadSessionResponse::deserialize(result).unwrap_or_default().config_options;
        if changed.as_ref().is_some_and(|settings| !settings.is_empty()) {
            self.offers.config_options = changed;
        }
    }

    /// Sets a mode by the request whose result tells the model and the effort in that mode.
    pub fn choose_mode(&self, mode: &str) -> Option<Call> {
        let choice = self.choice(&Category::Mode)?;
        choice.values().iter().any(|id| id == mode).then(|| self.choose(&choice, mode))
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
            let hint = "set `acp.mode` to one in which the CLI asks";
            return Err(Failure::new(Reason::Protocol, message).with_hint(hint));
        }
        Ok(call)
    }

    /// `None` if the model is already chosen.
    pub fn set_model(&self, setup: &Setup) -> Result<Option<Call>, Failure> {
        let Some(model) = setup.model.as_deref() else { return Ok(None) };
        if !setup.profile.model_args.is_empty() {
            // A resumed session may keep its old model in spite of the flag.
            let choice = self.choice(&Category::Model).filter(|_| setup.session.is_some());
            return Ok(choice.and_then(|choice| {
                let value = choice.find(model).filter(|value| *value != choice.current)?;
                Some(self.choose(&choice, value))
            }));
        }
        let by_variable = setup.profile.acp.model_env.is_some();
        let Some(choice) = self.choice(&Category::Model) else {
            // From a draft of the protocol, which has no types but is all that some CLIs know.
            let params = json!({"sessionId": self.id, "modelId": model});
            return Ok((!by_variable).then(|| Call::new("session/set_model", params)));
        };
        match choice.find(model) {
            Some(value) if value == choice.current => Ok(None),
            Some(value) if !by_variable => Ok(Some(self.choose(&choice, value))),
            None if setup.profile.acp.takes_any_model => Ok(Some(self.choose(&choice, model))),
            _ => {
                let known = choice.values().join(", ");
                let message = format!("the CLI did not take the model {model:?}; it has {known}");
                let hint = "start a task with one of those as its `model`";
                Err(Failure::new(Reason::Spawn, message).with_hint(hint))
            }
        }
    }

    /// `None` if the effort is already chosen.
    pub fn set_effort(&self, setup: &Setup) -> Result<Option<Call>, Failure> {
        let Some(effort) = &setup.effort else { return Ok(None) };
        let refuse = |message: String, hint| Failure::new(Reason::Spawn, message).with_hint(hint);
        let vibes = || self.choice(&Category::Other("thinking".to_owned()));
        let Some(choice) = self.choice(&Category::ThoughtLevel).or_else(vibes) else {
            let hint = "leave out `effort`, or choose a model that the CLI's settings declare, and \
                        that reasons";
            return Err(refuse("the CLI offers no effort for this model".to_owned(), hint));
        };
        match choice.find(effort) {
            Some(value) if value == choice.current => Ok(None),
            Some(value) if setup.profile.acp.with.effort.is_none() => {
                Ok(Some(self.choose(&choice, value)))
            }
            Some(_) => {
                let message = format!("the CLI did not take the effort {effort:?}");
                Err(refuse(message, "give the task a `model` as well"))
            }
            None => {
                let known = choice.values().join(", ");
                let message =
                    format!("the CLI has no effort {effort:?} for this model, only {known}");
                Err(refuse(message, "give the task one of those as its `effort`"))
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
