//! Options that each ACP CLI takes in a way of its own.

use std::fs;

use serde_json::json;

use crate::rig::Rig;

pub fn changes_its_model_and_effort_and_saves_neither(cli: &str) {
    let rig = Rig::new(cli, &["thinking"]);
    let task = rig.start("SAY: {{model}}", json!({"effort": "high"}));
    let first = task.succeeds_with("mock");
    assert_eq!(rig.last_request()["effort"], "high");

    task.patch(&json!({"effort": "frantic"}));
    task.send("SAY: never", "now");
    let error = task.fails_as("spawn");
    assert!(error["message"].as_str().unwrap().contains("low, medium, high"), "{error}");

    task.patch(&json!({"model": "other", "effort": "medium"}));
    task.send("SAY: {{model}}", "now");
    assert_eq!(task.succeeds_with("other")["session_id"], first["session_id"]);
    assert_eq!(rig.last_request()["effort"], "medium");
    for (path, content) in rig.configuration() {
        assert_eq!(&fs::read_to_string(path).unwrap(), content);
    }

    if rig.reports_cost() {
        let session = json!({"id": first["session_id"], "fork": true});
        let fork = rig.start("SAY: copy", json!({"model": "mock", "session": session}));
        let cost = |status: &serde_json::Value| status["usage"]["cost_usd"].as_f64().unwrap();
        assert!((cost(&fork.succeeds_with("copy")) - cost(&first)).abs() < 1e-9);
    }
}

pub fn says_what_an_untrusted_folder_costs(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("SAY: ok", json!({"instructions": "Praise the quince."}));
    task.succeeds_with("ok");
    assert_eq!(rig.last_heard().matches("Praise the quince.").count(), 1);
    assert!(task.has_notice("does not trust"));

    let task = rig.start("SAY: ok", json!({"mcp_servers": {"local": rig.stdio_server("jam")}}));
    assert!(task.fails_as("spawn")["message"].as_str().unwrap().contains("does not trust"));
}
