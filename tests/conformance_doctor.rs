//! The doctor with the real CLIs. Run it with `tests/conformance/offline`.

mod examination;
mod support;

use examination::{assert_says, named, serve_mcp};
use serde_json::Value;
use support::Machine;

const CLIS: [&str; 6] = ["claude", "codex", "qwen", "opencode", "gemini", "vibe"];

fn with_clis() -> Machine {
    with(&CLIS)
}

fn with(clis: &[&str]) -> Machine {
    let interfaces = procfs::net::dev_status().unwrap();
    let online = interfaces.iter().any(|(name, it)| name != "lo" && it.sent_packets > 0);
    assert!(!online, "the CLIs phone home: run them with tests/conformance/offline");
    // Six at once are slow on a small machine.
    let patient = clis.iter().map(|name| format!("agents.{name}.probe_timeout = '60s'\n"));
    let machine = Machine::new(&patient.collect::<String>());
    for name in clis.iter().chain(&["node", "vibe-acp"]) {
        let installed = format!("{}/.tools/bin/{name}", env!("CARGO_MANIFEST_DIR"));
        machine.link(&format!("bin/{name}"), installed);
    }
    machine
}

fn run(machine: &Machine, script: &str) {
    let output = machine.program("/bin/sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

fn logins(report: &Value) -> [&str; 6] {
    CLIS.map(|name| named(&report["agents"], name)["login"]["state"].as_str().unwrap())
}

#[test]
#[ignore = "needs the real CLIs"]
fn fresh_clis_run_but_are_not_logged_in() {
    let report = with_clis().report(&[]);
    let out = "logged_out";
    assert_eq!(logins(&report), [out, out, out, "unknown", out, out]);

    for name in CLIS {
        let agent = named(&report["agents"], name);
        assert_eq!(agent["version"], support::built_in()[name]["tested_version"]);
        assert_eq!(agent["ready"], name == "opencode", "{agent}");
    }
    assert_says(named(&report["agents"], "opencode"), "hosted model");
    assert_says(named(&report["agents"], "codex"), "run `codex login`");
    assert_says(named(&report["agents"], "vibe"), "pip install --force-reinstall mistral-vibe");
    assert_says(named(&report["agents"], "qwen"), "/npm @qwen-code/qwen-code");
}

#[test]
#[ignore = "needs the real CLIs"]
fn logins_are_found_and_named_without_their_secrets() {
    let machine = with_clis();
    let subscription =
        r#"{"claudeAiOauth": {"accessToken": "dummy", "scopes": ["user:inference"]}}"#;
    machine.plant("user/.claude/.credentials.json", subscription);
    run(&machine, "echo dummy-key-1234567890 | codex login --with-api-key");
    let keys = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "MISTRAL_API_KEY"];
    let mut env = keys.map(|key| (key, "dummy")).to_vec();
    env.extend([("OPENAI_MODEL", "mock"), ("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")]);

    let report = machine.report(&env);
    assert_eq!(logins(&report), ["logged_in"; 6]);
    assert_says(named(&report["agents"], "claude"), "ANTHROPIC_API_KEY overrides the subscription");
    assert_says(named(&report["agents"], "codex"), "stored by `codex login`");
    assert!(!report.to_string().contains("dummy"), "{report:#}");

    // `codex login status` says that it is logged in, but this provider wants another key.
    let provider =
        "model_provider = 'own'\n[model_providers.own]\nname = 'own'\nenv_key = 'OWN_KEY'";
    machine.plant("user/.codex/config.toml", provider);
    let report = machine.report(&[]);
    assert_says(&named(&report["agents"], "claude")["login"], "a Claude subscription");
    assert_says(&named(&report["agents"], "codex")["hint"], "OWN_KEY is not set");
}

#[test]
#[ignore = "needs the real CLIs"]
fn what_each_cli_registers_is_found() {
    let machine = with_clis();
    let url = format!("http://127.0.0.1:{}/mcp", serve_mcp(axum::Router::new()));
    let script = format!(
        "claude mcp add -s user -t http web {url}
         claude mcp add -s local local -e KEY=hush -- node server.js
         claude mcp add -s project shared -- uvx server
         codex mcp add web --url {url}
         qwen mcp add -t http web {url}
         opencode mcp add web --url {url}
         GEMINI_CLI_TRUST_WORKSPACE=true gemini mcp add -t http web {url}
         vibe mcp add web --url {url} --no-login
         vibe mcp add local --transport stdio --command node --env KEY=hush"
    );
    run(&machine, &script);

    let report = machine.report(&[]);
    let server = |name| named(&report["mcp_servers"], name);
    let agents = |name| -> Vec<_> {
        let places = server(name)["registered"].as_array().unwrap();
        places.iter().map(|place| place["agent"].as_str().unwrap()).collect()
    };
    assert_eq!((agents("web"), agents("local")), (CLIS.to_vec(), vec!["claude", "vibe"]));
    assert_eq!(server("web")["initialized"], true);
    assert_eq!(server("local")["runtime_present"], true);
    assert_eq!(server("shared")["runtime_present"], false);
    assert_eq!(report["warnings"], serde_json::json!([]));
    assert!(!report.to_string().contains("hush"));
}

#[test]
#[ignore = "needs the real CLIs"]
fn copilot_goose_and_kilo_are_examined_too() {
    let clis = ["copilot", "goose", "kilo"];
    let machine = with(&clis);
    let logins =
        |report: &Value| clis.map(|name| named(&report["agents"], name)["login"]["state"].clone());
    assert_eq!(logins(&machine.report(&[])), ["logged_out", "logged_out", "unknown"]);

    let url = format!("http://127.0.0.1:{}/mcp", serve_mcp(axum::Router::new()));
    run(&machine, &format!("copilot mcp add --transport http web {url}"));
    let goose = format!(
        "GOOSE_PROVIDER: openai\nextensions:\n  todo: {{type: platform}}\n  \
         web: {{type: streamable_http, uri: '{url}'}}"
    );
    machine.plant("user/.config/goose/config.yaml", &goose);
    let report = machine.report(&[("GH_TOKEN", "dummy"), ("OPENAI_API_KEY", "dummy")]);
    assert_eq!(logins(&report), ["logged_in"; 3]);
    for name in clis {
        let tested = &support::built_in()[name]["tested_version"];
        assert_eq!(&named(&report["agents"], name)["version"], tested);
    }
    let [web] = &report["mcp_servers"].as_array().unwrap()[..] else { panic!("{report:#}") };
    let agents = support::pluck(web["registered"].as_array().unwrap(), "agent");
    assert_eq!(agents, serde_json::json!(["copilot", "goose"]));
}
