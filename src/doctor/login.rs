//! Whether a CLI has credentials, found out without asking its provider.
//!
//! "Logged out" makes an agent not ready, so it is said only when every place that the CLI would
//! look has been seen to be empty. A keyring, or a flag that we do not know, makes it unknown.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    Login, LoginState,
    probe::Probe,
    settings::{self, Cli},
};
use crate::profile::{
    Profile, jsonc,
    locate::{Env, Found},
};

/// The login, and warnings about it.
pub async fn check(profile: &Profile, probe: &Probe<'_>, found: &Found) -> (Login, Vec<String>) {
    let Some(cli) = Cli::of(profile) else {
        let state = if profile.script { LoginState::NotNeeded } else { LoginState::Unknown };
        return (Login { state, source: None }, Vec::new());
    };
    let env = probe.env;
    let Ok(files) = cli.user_files(env).iter().map(|file| settings::read(file)).collect() else {
        return (Login::default(), Vec::new());
    };
    let mut credentials = Credentials { env, dir: cli.dir(env), files, warnings: Vec::new() };
    let login = match cli {
        Cli::Claude => credentials.claude(probe, found).await,
        Cli::Codex => credentials.codex(probe, found).await,
        Cli::Qwen => credentials.qwen(),
        Cli::OpenCode => credentials.opencode("opencode", "opencode.ai"),
        Cli::Gemini => credentials.gemini(),
        Cli::Vibe => credentials.vibe(),
        Cli::Copilot => credentials.copilot(),
        Cli::Goose => credentials.goose(),
        Cli::Kilo => credentials.opencode("kilo", "kilo.ai"),
    };
    let has_own_flags = profile.command.iter().skip(1).any(|word| !word.ends_with("acp"));
    let login = login.filter(|login| !(has_own_flags && login.state == LoginState::LoggedOut));
    (login.unwrap_or_default(), credentials.warnings)
}

fn logged_in(source: impl Into<String>) -> Option<Login> {
    Some(Login { state: LoginState::LoggedIn, source: Some(source.into()) })
}

/// `missing` is the variable to set, if setting it is the only way to log in.
fn logged_out(missing: Option<&str>) -> Option<Login> {
    let source = missing.map(|name| format!("{name} is not set"));
    Some(Login { state: LoginState::LoggedOut, source })
}

fn not_needed(provider: &str) -> Option<Login> {
    Some(Login { state: LoginState::NotNeeded, source: Some(format!("the provider {provider:?}")) })
}

/// Where one CLI looks for credentials. Each method returns `None` for "unknown".
struct Credentials<'a> {
    env: Env<'a>,
    dir: PathBuf,
    /// The user's settings; later ones win.
    files: Vec<Value>,
    warnings: Vec<String>,
}

impl Credentials<'_> {
    fn setting(&self, pointer: &str) -> Option<&Value> {
        self.files.iter().rev().find_map(|file| file.pointer(pointer))
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.setting(pointer)?.as_str()
    }

    fn in_environment(&self, name: &str) -> Option<Login> {
        self.env.get(name).and(logged_in(format!("{name} in the environment")))
    }

    /// A variable from the environment, or from the files that the CLI loads into it.
    fn variable(&self, name: &str) -> Option<Login> {
        let sets = |line: &str| {
            let (key, value) = line.trim().trim_start_matches("export ").split_once('=')?;
            (key.trim() == name && !value.trim_matches([' ', '"', '\'']).is_empty()).then_some(())
        };
        let in_file = |file: PathBuf| {
            fs::read_to_string(file.is_file().then_some(&file)?).ok()?.lines().find_map(sets)?;
            logged_in(format!("{name} in {}", file.display()))
        };
        let in_settings =
            || self.text(&format!("/env/{name}")).and(logged_in(format!("{name} in its settings")));
        self.in_environment(name).or_else(|| in_file(self.dir.join(".env"))).or_else(in_settings)
    }

    fn stored(&self, name: &str, what: &str) -> Option<Login> {
        let file = self.dir.join(name);
        logged_in(format!("{what} in {}", file.display())).filter(|_| file.is_file())
    }

    fn warn_of_override(&mut self, variable: &str) {
        self.warnings.push(format!(
            "{variable} overrides the subscription that it is logged in to, so tasks are billed \
             to that key; unset it for the daemon to use the subscription"
        ));
    }

    async fn claude(&mut self, probe: &Probe<'_>, found: &Found) -> Option<Login> {
        let ran = probe.run(found, &["auth", "status"]).await.ok()?;
        let status: Value = serde_json::from_str(&ran.stdout).ok()?;
        if !status["loggedIn"].as_bool()? {
            return logged_out(None);
        }
        let is_set = |name: &&str| self.env.get(name).is_some();
        let key = ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"].into_iter().find(is_set);
        let stored = settings::read(&self.dir.join(".credentials.json")).unwrap_or_default();
        let subscribed = stored["claudeAiOauth"].is_object() || is_set(&"CLAUDE_CODE_OAUTH_TOKEN");
        match (status["authMethod"].as_str()?, key) {
            ("third_party", _) => logged_in(format!("the provider {}", status["apiProvider"])),
            ("claude.ai", _) => logged_in("a Claude subscription"),
            (_, Some(key)) => {
                if subscribed {
                    self.warn_of_override(key);
                }
                self.in_environment(key)
            }
            (method, None) => self
                .in_environment("CLAUDE_CODE_OAUTH_TOKEN")
                .or_else(|| logged_in(status["apiKeySource"].as_str().unwrap_or(method))),
        }
    }

    /// `codex login status` knows nothing of custom providers.
    async fn codex(&mut self, probe: &Probe<'_>, found: &Found) -> Option<Login> {
        let in_profile = |name| self.text(&format!("/profiles/{name}/model_provider"));
        let provider = self.text("/profile").and_then(in_profile).or(self.text("/model_provider"));
        if let Some(name) = provider.filter(|name| *name != "openai") {
            let provider = self.setting(&format!("/model_providers/{name}"))?;
            if let Some(key) = provider["env_key"].as_str() {
                return self.variable(key).or_else(|| logged_out(Some(key)));
            } else if provider["requires_openai_auth"] != true {
                return not_needed(name);
            }
        }
        let ran = probe.run(found, &["login", "status"]).await.ok()?;
        let has_own_server = self.setting("/openai_base_url").is_some();
        match ran.code? {
            0 if ran.stderr.contains("ChatGPT") => logged_in("a ChatGPT subscription"),
            0 => logged_in("a key stored by `codex login`"),
            _ if has_own_server || !ran.stderr.contains("Not logged in") => None,
            _ => {
                let keys = ["CODEX_API_KEY", "OPENAI_API_KEY"].into_iter();
                self.warnings.extend(keys.filter(|key| self.env.get(key).is_some()).map(|key| {
                    format!(
                        "`codex app-server` ignores {key}; store it with \
                         `printenv {key} | codex login --with-api-key`"
                    )
                }));
                logged_out(None)
            }
        }
    }

    fn qwen(&self) -> Option<Login> {
        let keys = ["OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "ANTHROPIC_API_KEY"];
        let oauth = || self.stored("oauth_creds.json", "a Qwen account").or(logged_out(None));
        match self.text("/security/auth/selectedType") {
            Some("qwen-oauth") => oauth(),
            Some(kind) => {
                let models = self.setting(&format!("/modelProviders/{kind}"));
                let models = models.and_then(Value::as_array).into_iter().flatten();
                let usual = format!("{}_API_KEY", kind.to_uppercase());
                let mut keys = models.filter_map(|model| model["envKey"].as_str()).chain([&*usual]);
                let written = self.text("/security/auth/apiKey").and(logged_in("its settings"));
                keys.find_map(|key| self.variable(key)).or(written)
            }
            None if self.variable("QWEN_OAUTH").is_some() => oauth(),
            // It takes a key only together with the name of a model.
            None => (keys.iter().filter_map(|key| Some((self.variable(key)?, key))))
                .find(|(_, key)| {
                    let models = [&key.replace("API_KEY", "MODEL"), "QWEN_MODEL"];
                    models.iter().any(|model| self.variable(model).is_some())
                })
                .map(|(login, _)| login)
                .or_else(|| self.logged_out_unless(&["GOOGLE_CLOUD_PROJECT"])),
        }
    }

    fn gemini(&mut self) -> Option<Login> {
        let account = self.stored("oauth_creds.json", "a Google account");
        let key = self.variable("GEMINI_API_KEY");
        match self.text("/security/auth/selectedType") {
            Some("oauth-personal") => account,
            Some("gemini-api-key") => key,
            Some(_) => None,
            None if key.is_some() => {
                if account.is_some() {
                    self.warn_of_override("GEMINI_API_KEY");
                }
                key
            }
            None => self.logged_out_unless(&[
                "GOOGLE_GEMINI_BASE_URL",
                "GEMINI_CLI_USE_COMPUTE_ADC",
                "CLOUD_SHELL",
            ]),
        }
    }

    /// Unknown if any of `variables` is set or `~/.env` exists: those logins cannot be checked.
    fn logged_out_unless(&self, variables: &[&str]) -> Option<Login> {
        let any_is_set = variables.iter().any(|name| self.variable(name).is_some());
        logged_out(None).filter(|_| !any_is_set && !self.env.path(&["~/.env"]).is_file())
    }

    /// For Kilo too, which is OpenCode under another name and with another `host`.
    fn opencode(&mut self, program: &str, host: &str) -> Option<Login> {
        let own = program.to_uppercase();
        let inline = self.env.get(&format!("{own}_CONFIG_CONTENT"));
        self.files.extend(inline.and_then(|inline| jsonc::parse(inline.to_str()?).ok()));
        let data = self.env.path(&["$XDG_DATA_HOME", "~/.local/share"]).join(program);
        let stored = settings::read(&data.join("auth.json")).unwrap_or_default();
        let providers = |table: &Value, place: &str| {
            let names: Vec<_> = table.as_object()?.keys().map(String::as_str).collect();
            logged_in(format!("{} {place}", names.join(", "))).filter(|_| !names.is_empty())
        };
        let keys = ["ANTHROPIC", "OPENAI", "GEMINI", "OPENROUTER", "MISTRAL", &own];
        let login = (self
            .setting("/provider")
            .and_then(|table| providers(table, "in its settings")))
        .or_else(|| providers(&stored, &format!("from `{program} auth login`")))
        .or_else(|| keys.iter().find_map(|key| self.in_environment(&format!("{key}_API_KEY"))));
        if login.is_none()
            && self.setting("/model").or(self.setting("/enabled_providers")).is_none()
        {
            self.warnings.push(format!(
                "no provider is set up, so it would send prompts to a hosted model at {host}; \
                 run `{program} auth login`, or set `enabled_providers` in its settings"
            ));
        }
        login
    }

    fn copilot(&self) -> Option<Login> {
        if self.env.get("COPILOT_PROVIDER_BASE_URL").is_some() {
            let keys = ["BEARER_TOKEN", "API_KEY_COMMAND", "API_KEY"];
            return keys
                .iter()
                .find_map(|key| self.in_environment(&format!("COPILOT_PROVIDER_{key}")));
        }
        let tokens = ["COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"];
        let account = self.text("/loggedInUsers/0/login").and(logged_in("a GitHub account"));
        // It also takes the login of GitHub's own CLI, and may keep its token in a keyring.
        let gh = self.env.path(&["$GH_CONFIG_DIR", "$XDG_CONFIG_HOME/gh", "~/.config/gh"]);
        let may_have_one = gh.join("hosts.yml").exists() || self.has_keyring();
        (tokens.iter().find_map(|token| self.in_environment(token)))
            .or(account)
            .or_else(|| logged_out(None).filter(|_| !may_have_one))
    }

    /// Each of its many providers has its own way to log in, so only the usual key is looked for.
    fn goose(&self) -> Option<Login> {
        let chosen = self.env.get("GOOSE_PROVIDER").and_then(|name| name.into_string().ok());
        let saved = self.text("/active_provider").or(self.text("/GOOSE_PROVIDER"));
        let Some(provider) = chosen.as_deref().or(saved) else {
            let has_more_settings = self.env.get("GOOSE_ADDITIONAL_CONFIG_FILES").is_some()
                || Path::new("/etc/goose/config.yaml").exists();
            return logged_out(None).filter(|_| !has_more_settings);
        };
        let key = format!("{}_API_KEY", provider.to_uppercase());
        let secrets = settings::read(&self.dir.join("secrets.yaml")).unwrap_or_default();
        self.in_environment(&key)
            .or_else(|| secrets.get(&key).and(self.stored("secrets.yaml", &key)))
    }

    /// With a session bus, a key may be in the desktop's keyring.
    fn has_keyring(&self) -> bool {
        self.env.get("DBUS_SESSION_BUS_ADDRESS").is_some()
    }

    fn vibe(&self) -> Option<Login> {
        let entry = |list: &str, name: &str| {
            let mut entries = self.setting(list)?.as_array()?.iter();
            entries.find(|entry| entry["alias"] == name || entry["name"] == name)
        };
        let chosen = self.env.get("VIBE_ACTIVE_MODEL").and_then(|name| name.into_string().ok());
        let model = chosen.as_deref().or(self.text("/active_model"));
        let provider = model.and_then(|name| entry("/models", name)?["provider"].as_str());
        let key = match provider.and_then(|name| entry("/providers", name)) {
            Some(provider) => provider["api_key_env_var"].as_str().unwrap_or_default(),
            None if provider.is_none_or(|name| name == "mistral") => "MISTRAL_API_KEY",
            None => return None,
        };
        if key.is_empty() {
            return not_needed(provider?);
        }
        self.variable(key).or_else(|| logged_out(Some(key)).filter(|_| !self.has_keyring()))
    }
}
