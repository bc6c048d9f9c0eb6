//! The options of a start, on a new session and after a resume. What an agent's `capabilities`
//! lack must be refused, and the scenario goes on without it.

use std::fs;

use serde_json::{Value, json};

use crate::{rig::Rig, support::pluck, task::Task};

const RUNS: [&str; 2] = ["first", "resumed"];

/// Those of `options` that the agent has. An option that is no capability is every agent's.
fn supported(rig: &Rig, mut options: Value) -> Value {
    let can = rig.capabilities();
    options.as_object_mut().unwrap().retain(|name, value| {
        if can[name] == false {
            rig.try_start(json!({name: value})).refused(400, "unsupported", name);
        }
        can[name] != false
    });
    options
}

/// Starts the task with `script`, or resumes it in a new process.
fn run<'a, 't>(
    rig: &'a Rig,
    task: &'t mut Option<Task<'a>>,
    script: &str,
    options: &Value,
) -> &'t Task<'a> {
    if let Some(task) = task {
        assert_eq!(task.send(script, "now")["delivery"], "resumed");
    }
    task.get_or_insert_with(|| rig.start(script, options.clone()))
}

/// A secret with what some CLI would take for a variable, and how a tool gives it back.
fn secret(name: &str) -> (String, String) {
    let secret = format!("s3cret-{name} ${{HOME}} $HOME {{env:HOME}} {{random}}");
    (secret.clone(), secret.chars().rev().collect())
}

pub fn takes_instructions_effort_directories_and_variables(cli: &str) {
    let rig = Rig::new(cli, &["thinking", "trusting"]);
    let (outside, instructions) = (rig.path("outside"), "Call every fruit a quince, ${HOME}.");
    let (jam, _) = secret("jam");
    fs::write(rig.path("project/save"), r#"printf %s "$JAM_TOKEN" >"$1""#).unwrap();
    let options = json!({
        "instructions": instructions,
        "effort": "low",
        "add_dirs": [outside],
        "env": {"JAM_TOKEN": jam},
        "allow": ["sh save"],
        "request_timeout": 0,
    });
    let (options, mut task) = (supported(&rig, options), None);
    for name in RUNS {
        let script = format!("WRITE: {outside}/{name}\nRUN: sh save {outside}/{name}.env\nSAY: ok");
        let task = run(&rig, &mut task, &script, &options);
        assert_eq!(task.succeeds_with("ok")["denied_count"], 0);
        assert_eq!(fs::read_to_string(format!("{outside}/{name}")).unwrap(), "hello\n");
        assert_eq!(fs::read_to_string(format!("{outside}/{name}.env")).unwrap(), jam);
        rig.assert_hides(task, "s3cret");

        let request = rig.last_request();
        if options.get("instructions").is_some() {
            let system = request["system"].as_str().unwrap();
            assert_eq!(system.matches(instructions).count(), 1, "{name}: {system}");
            assert!(system.len() > 1000, "the CLI's own prompt is gone: {system}");
        }
        if options.get("effort").is_some() {
            assert_eq!(request["effort"], rig.ways.low_effort.as_deref().unwrap_or("low"));
        }
    }

    let script = format!("READ: {outside}/first\nWRITE: {outside}/third\nSAY: ok");
    rig.start(&script, json!({"mode": "read-only", "add_dirs": [outside]})).done();
    assert!(rig.last_heard().contains("hello"));
    assert_eq!(rig.list("outside"), ["first", "first.env", "resumed", "resumed.env"]);
}

pub fn calls_the_mcp_servers_of_a_task(cli: &str) {
    let rig = Rig::new(cli, &["connected", "trusting"]);
    let ((local, local_back), (remote, remote_back)) = (secret("local"), secret("remote"));
    let options = json!({
        "mcp_servers": {
            "local": rig.stdio_server(&local),
            "remote": {"url": format!("{}/mcp/far", rig.url), "headers": {"X-Jar": remote}},
            "broken": {"command": "/bin/false", "env": {"JAR_TOKEN": secret("broken").0}},
        },
        "allow_tools": ["mcp__local__pee*", "mcp__remote__far", "mcp__mine__*"],
    });
    let (options, mut task) = (supported(&rig, options), None);
    if options.get("mcp_servers").is_none() {
        return;
    }
    let tools = "mcp__local__peek,mcp__local__poke,mcp__remote__far,mcp__mine__own";
    let load = rig.ways.load_tools.replace("{tools}", tools);
    let call = rig.ways.call_tool.as_deref().unwrap_or("TOOL: {tool}");
    let calls = [("local", "peek"), ("remote", "far"), ("mine", "own"), ("local", "poke")]
        .map(|(server, tool)| call.replace("{server}", server).replace("{tool}", tool));
    let script = format!("{load}\n{}\nSAY: ok", calls.join("\n"));
    for (before, _) in RUNS.iter().enumerate() {
        let task = run(&rig, &mut task, &script, &options);
        let request = task.request();
        assert!(request["summary"].as_str().unwrap().contains("poke"), "{request}");
        // While all its processes are there.
        rig.assert_hides(task, "s3cret");
        task.reply(&request, json!({"decision": "allow"}));
        task.succeeds_with("ok");

        let heard = rig.last_heard();
        let found = [("peek", &*local_back), ("poke", &local_back), ("far", &remote_back)];
        for (tool, secret) in found.into_iter().chain([("own", "")]) {
            let result = format!("{tool} found {secret}.");
            assert!(heard.matches(&result).count() > before, "no {result:?} in {heard}");
        }
        assert_eq!(task.has_notice("broken"), !rig.ways.hides_mcp_failures);
        rig.assert_hides(task, "s3cret");
    }
}

pub fn runs_its_own_commands_and_still_asks(cli: &str) {
    let rig = Rig::new(cli, &["commanding"]);
    let options = supported(&rig, json!({"commands": true, "mode": "ask", "keep_alive": "10m"}));
    if options.get("commands").is_none() {
        return;
    }
    fs::write(rig.path("outside/secret"), "treacle").unwrap();
    let task = rig.start("/shipit v2.7", options);
    assert_eq!(task.done()["final"], "shipped");
    assert!(rig.last_heard().contains("v2.7") && !task.has_notice("was not run"));
    task.stop();

    // A command may be refused, but must not read for its caller.
    let mention = format!("@{}", rig.path("outside/secret"));
    for message in [format!("/shipit {mention}"), format!("See {mention}\nSAY: no")] {
        task.send(&message, "now");
        assert_ne!(task.done()["status"], "running");
    }
    assert!(!Value::from(rig.all_requests()).to_string().contains("treacle"));
    task.send("/shipit v2.8", "now");
    // Vibe tells the model that it has the skill's text already.
    let said = task.done()["final"].as_str().unwrap().to_owned();
    assert!(said == "shipped" || said.contains("Skill 'shipit' is already loaded"), "{said}");
    assert!(rig.last_heard().contains("v2.8"));

    if let Some(compact) = &rig.ways.compact {
        let calls = rig.all_requests().len();
        task.send(compact, "now");
        task.done();
        assert_eq!(task.each("turn_end", "outcome").last().unwrap(), "success");
        assert!(rig.all_requests().len() > calls, "the model was not asked for a summary");
    }
    for command in &rig.ways.loosening {
        task.send(command, "now");
        task.done();
    }
    task.send("RUN: touch made\nSAY: done", "now");
    task.reply(&task.request(), json!({"decision": "deny"}));
    task.done();
    assert!(rig.list("project").is_empty());
}

pub fn keeps_to_a_schema_across_a_change_of_model(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let schema = json!({
        "type": "object",
        "properties": {"ripe_fruit": {"type": "string"}},
        "required": ["ripe_fruit"],
        "additionalProperties": false,
    });
    let (options, mut task) = (json!({"output_schema": schema}), None);
    let is_native = rig.capabilities()["native_schema"] == true;
    for (name, fruit) in RUNS.into_iter().zip(["medlar", "damson"]) {
        let output = json!({"ripe_fruit": fruit});
        let script = format!("TOOL: StructuredOutput {output}\nSAY: {output}");
        let task = run(&rig, &mut task, &script, &options);
        assert_eq!(serde_json::from_str::<Value>(&task.answer()).unwrap(), output);
        assert_eq!(task.status()["output"], output);

        let (request, heard) = (rig.last_request(), rig.last_heard());
        assert_eq!(request["schema"]["properties"] == schema["properties"], is_native);
        assert_eq!(heard.contains("additionalProperties"), !is_native);
        assert_eq!(request["model"] == "other", name == "resumed");
        assert!(heard.contains("medlar") && !task.has_notice("history"));
        task.patch(&json!({"model": "other"}));
    }
    if let Some(compact) = &rig.ways.compact {
        let (output, mut options) = (json!({"ripe_fruit": "sloe"}), options);
        (options["commands"], options["keep_alive"]) = (json!(true), json!("10m"));
        let task = rig.start(&format!("TOOL: StructuredOutput {output}\nSAY: {output}"), options);
        task.done();
        task.send(compact, "now");
        assert_eq!(task.done()["turn"], 2, "a command's output was held to the schema");
        assert_eq!(task.each("turn_end", "outcome"), ["success"; 2]);
    }
}

pub fn lists_forks_and_adopts_a_session_of_the_users(cli: &str) {
    let rig = Rig::new(cli, &["trusting", "headless"]);
    let can = rig.capabilities();
    let list = |what: &str| {
        let (reply, is_able) = (rig.inquire(what), can[format!("list_{what}")] == true);
        if !is_able {
            reply.refused(400, "unsupported", what);
        }
        is_able.then(|| reply.expect(200)[what].as_array().unwrap().clone())
    };
    if let Some(models) = list("models") {
        let is_named = |it: &Value| it["id"].is_string() && it["name"].is_string();
        assert!(!models.is_empty() && models.iter().all(is_named), "{models:?}");
    }
    assert_eq!(rig.all_requests(), [""; 0]);

    // Only a list tells the id of the user's session. Without one, a task's has to serve.
    let id = if can["list_sessions"] == true {
        rig.run_headless("Remember this.\nSAY: apple\nThank you.");
        let [session] = list("sessions").unwrap().try_into().expect("one session");
        assert!(session["title"].is_string() && session["updated_at"].is_string(), "{session}");
        session["id"].clone()
    } else {
        list("sessions");
        rig.start("SAY: apple", json!({})).succeeds_with("apple")["session_id"].clone()
    };

    let goes_on = |fork: bool, fruit: &str| {
        let mut options = json!({"session": {"id": id, "fork": fork}});
        if can["instructions"] == true {
            options["instructions"] = json!(format!("Praise the {fruit}."));
        }
        let task = rig.start(&format!("Think of a {fruit}.\nSAY: {{{{earlier}}}}"), options);
        let status = task.succeeds_with(r#"["apple"]"#);
        assert_eq!(status["session_id"] == id, !fork);
        assert_eq!(status["usage"]["input_tokens"], 100, "what the session spent before counts");
        assert!(!task.has_notice("history"));
        let is_told = rig.last_request()["system"].as_str().unwrap().contains(fruit);
        assert_eq!(is_told, can["instructions"] == true, "the session keeps its old prompt");
        task
    };
    let mut newest_first = vec![id.clone()];
    if can["fork"] == true {
        let task = goes_on(true, "medlar");
        newest_first.push(task.status()["session_id"].clone());
        task.send("SAY: again", "now");
        assert_eq!(task.succeeds_with("again")["session_id"], newest_first[1]);
        assert!(rig.last_heard().contains("medlar"));
    } else {
        rig.try_start(json!({"session": {"id": id, "fork": true}})).refused(
            400,
            "unsupported",
            "fork",
        );
    }
    goes_on(false, "damson");
    assert!(!rig.last_heard().contains("medlar"), "the fork wrote to the original");
    if let Some(sessions) = list("sessions") {
        assert_eq!(pluck(&sessions, "id"), json!(newest_first));
    }
}
