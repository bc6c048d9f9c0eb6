//! The config file, as people save it and get it wrong.

use std::fs;

use serde_json::json;

use crate::support::Machine;

#[test]
fn the_example_loads_as_it_is_and_with_every_setting_switched_on() {
    let example = include_str!("../../config/example.toml");
    let is_setting = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
    let all_on: Vec<_> = example
        .lines()
        .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line))
        .collect();
    assert!(Machine::new(example).cli_ok(&["config", "check"]).contains("is valid"));
    assert!(Machine::new(&all_on.join("\n")).cli_ok(&["config", "check"]).contains("mytool"));
}

#[test]
fn a_byte_order_mark_crlf_utf16_and_a_tilde_load() {
    let config = "\u{feff}[agents.mine]\r\nprotocol = 'text'\r\ncommand = ['~/mine', '~/file']\r\n";
    let utf16: Vec<u8> = config.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [config.as_bytes(), &utf16] {
        let machine = Machine::new("");
        fs::write(machine.path("config.toml"), bytes).unwrap();
        fs::write(machine.path("user/file"), "found").unwrap();
        fs::write(machine.path("user/mine"), "#!/bin/sh\ncat $1").unwrap();
        assert!(
            machine
                .program("chmod")
                .arg("+x")
                .arg(machine.path("user/mine"))
                .status()
                .unwrap()
                .success()
        );
        let daemon = machine.serve();
        assert_eq!(
            daemon.wait(&daemon.shell("x", json!({"agent": "mine"})), "success")["final"],
            "found"
        );
    }
}

#[test]
fn a_mistake_names_the_file_the_line_and_the_remedy() {
    let cases = [
        ("\nmax_runing = 2", 2, "did you mean `max_running`?"),
        ("max_running = 0", 1, "`max_running`"),
        ("max_running = \"8\"", 1, "a whole number above 0"),
        ("[limits]\n\nclient_timeout = 'soon'", 3, "\"10m\""),
        ("[agents.codex]\nenv = { KEY = 1 }", 2, "expected a string"),
        ("\n[agents.mine]\ncommand = ['x']", 2, "needs a `protocol`"),
        ("[agents.mine]\nprotocol = 'txt'", 2, "did you mean `text`?"),
        ("[agents.mine]\nprotocol = 'text'\ncommand = []", 3, "needs a `command`"),
        ("\n\ndefault_agent = 'clode'", 3, "use one of claude"),
        ("cors_origins = ['http://a/']", 1, "no path"),
        ("[policy]\nallow = ['']", 2, "empty entry"),
        ("[policy\n", 1, "]"),
    ];
    let machine = Machine::new("");
    for (config, line, remedy) in cases {
        machine.configure(config);
        for command in [&["config", "check"][..], &["serve"]] {
            let output = machine.cli(command);
            let said = String::from_utf8(output.stderr).unwrap();
            assert!(
                !output.status.success()
                    && said.contains(&format!("config.toml:{line}: "))
                    && said.contains(remedy),
                "{said}"
            );
        }
    }
    assert!(!machine.path("home").exists());
    assert!(!machine.cli(&["config", "check", "missing.toml"]).status.success());
}

#[test]
fn a_users_own_profile_outranks_one_that_was_built_in_later() {
    let config = "[agents.goose]\nprotocol = 'text'\ncommand = ['cat']\n\
                  [agents.copilot]\ncommand = ['cat']\n\
                  [agents.zed]\nprotocol = 'text'\ncommand = ['cat']";
    let all = Machine::new(config).serve().get("/v1/agents").expect(200);
    let agents = all["agents"].as_array().unwrap();
    let agent = |name: &str| agents.iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(all["default_agent"], "goose");
    assert_eq!(agent("goose")["protocol"], "text");
    assert_eq!(agent("goose")["capabilities"]["model"], false);
    assert_eq!(agent("copilot")["protocol"], "acp");

    let without_goose = config.replace("agents.goose]", "agents.goose]\nenabled = false");
    let all = Machine::new(&without_goose).serve().get("/v1/agents").expect(200);
    assert_eq!(all["default_agent"], "zed");
}
