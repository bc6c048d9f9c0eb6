//! Holds the table in `docs/agents.md` to what the drivers say that they can do.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Daemon, built_in};

/// Each row's cells, without their backticks.
fn table() -> Vec<Vec<&'static str>> {
    let page = include_str!("../../docs/agents.md");
    let lines = page.split_once("## What each can do").unwrap().1.lines();
    let rows = lines.skip_while(|it| !it.starts_with('|')).take_while(|it| it.starts_with('|'));
    let cells = |row: &'static str| {
        row.trim_matches('|').split('|').map(|cell| cell.trim().trim_matches('`')).collect()
    };
    rows.filter(|row| !row.starts_with("|-")).map(cells).collect()
}

#[test]
fn the_manual_says_what_each_cli_can_do() {
    let listed = Daemon::new("").get("/v1/agents").expect(200);
    let (profiles, table) = (built_in(), table());
    let mut coding = listed["agents"].as_array().unwrap().clone();
    coding.retain(|agent| agent["name"] != "shell");
    assert_eq!(table[0].len() - 1, coding.len());
    for (column, agent) in (1..).zip(&coding) {
        let name = table[0][column];
        assert_eq!(agent["name"], name);
        let mut said: BTreeMap<_, _> = table[1..].iter().map(|row| (row[0], row[column])).collect();
        assert_eq!(profiles[name]["tested_version"], said.remove("Version tested").unwrap());
        assert_eq!(agent["protocol"], said.remove("Protocol").unwrap());
        let mut can = agent["capabilities"].as_object().unwrap().clone();
        assert_eq!(can.remove("modes"), Some(json!(["read-only", "ask", "edit", "auto", "full"])));
        can.remove("default_mode");
        for (ability, has) in can {
            // The text below the table gives the rest to all of them.
            let cell = said.remove(&*ability).unwrap_or("yes");
            assert_eq!(has, Value::Bool(cell == "yes"), "`{ability}` of {name}");
        }
        assert!(said.is_empty(), "these are no capabilities: {said:?}");
    }
}
