//! Budgets and fallback.

use serde_json::{Value, json};

use crate::{rig::Rig, support::id, task::Task};

/// What the scripted model bills for each call.
const CALL: u64 = 110;
/// The most calls that a CLI may make after the one that spends its budget.
const OVERSHOOT: u64 = 1;

/// So many calls of the model, each of which leaves a file.
fn long_job(calls: u32) -> String {
    (1..=calls).map(|step| format!("RUN: sleep 0.3; touch step{step:02}\n")).collect()
}

fn ends_in_mid_turn_and_goes_on(rig: &Rig, task: &Task) {
    task.fails_as("budget");
    let (calls, steps) = (rig.requests().len() as u64, rig.list("project").len());
    assert!((3..=3 + OVERSHOOT).contains(&calls) && steps >= 2, "{calls} calls, {steps} steps");
    task.patch(&json!({"budget": {}}));
    task.send("Go on.\nSAY: finished", "now");
    let usage = task.succeeds_with("finished")["usage"].clone();
    assert_eq!(
        rig.daemon().get("/v1/usage").expect(200)["total"]["input_tokens"],
        usage["input_tokens"]
    );
    let counted = ["input_tokens", "output_tokens"].map(|it| usage[it].as_u64().unwrap());
    let billed = CALL * rig.all_requests().len() as u64;
    assert!((4 * CALL..=billed).contains(&counted.iter().sum()), "{usage} of {billed}");
}

pub fn a_budget_of_tokens_holds_or_is_refused(cli: &str) {
    let (rig, budget) = (Rig::new(cli, &[]), json!({"tokens": 3 * CALL - 20}));
    match rig.capabilities()["token_budget"].as_bool().unwrap() {
        true => holds(&rig, budget),
        false => {
            rig.try_start(json!({"budget": budget})).refused(400, "unsupported", "budget.tokens");
        }
    }
}

/// By the CLI's own figure if it gives one, and else by `[prices]`.
pub fn a_budget_of_dollars_holds_or_is_refused(cli: &str) {
    let measured = Rig::new(cli, &["priced"]);
    if !measured.reports_cost() && measured.capabilities()["token_budget"] == false {
        measured.try_start(json!({"budget": {"cost_usd": 1}})).refused(
            400,
            "unsupported",
            "neither",
        );
        return;
    }
    let usage = measured.start("SAY: once", json!({})).succeeds_with("once")["usage"].clone();
    assert_eq!(usage["cost_estimated"], !measured.reports_cost(), "{usage}");
    let budget = json!({"cost_usd": 2.9 * usage["cost_usd"].as_f64().unwrap()});
    holds(&Rig::new(cli, &["priced"]), budget);
}

fn holds(rig: &Rig, budget: Value) {
    let task = rig.start(&long_job(6), json!({"mode": "full", "budget": budget}));
    if !task.status()["warnings"].to_string().contains("only when a turn ends") {
        return ends_in_mid_turn_and_goes_on(rig, &task);
    }
    // The budget can only keep the next turn from beginning.
    let ended = task.done();
    assert!(ended["warnings"].to_string().contains("is spent"), "{ended}");
    let send = format!("/v1/tasks/{}/send", id(&ended));
    rig.daemon().post(&send, &json!({"message": "more"})).refused(429, "over_budget", "spent");
}

/// With the CLI's own retries. If they were sat out, the task would time out instead.
pub fn is_left_for_the_next_agent_when_it_cannot_work(cli: &str) {
    for (refusal, reason) in [("429", "rate_limit"), ("500", "provider"), ("credit", "billing")] {
        let rig = Rig::new(cli, &["relieved"]);
        // No setting shortens these.
        let timeout = if (cli, refusal) == ("qwen", "500") { "3m" } else { "45s" };
        rig.daemon().cast("relief", "result $(ls)");
        let options = json!({"fallback": ["relief"], "mode": "full", "timeout": timeout});
        let task = rig.start(&format!("RUN: touch begun\nFAIL: {refusal}"), options);
        assert_eq!(task.succeeds_with("begun")["agent"], "relief");
        assert_eq!(task.only("outage")["outage"]["reason"], reason);
        assert!(rig.daemon().heard_by("relief")[0].contains("touch begun"));
    }
}

pub fn takes_over_in_the_sandbox_with_the_history(cli: &str) {
    let rig = Rig::new(cli, &["relieved"]);
    let options = json!({"agent": "puppet", "fallback": [cli], "mode": "auto"});
    let task = rig.start("Remember the walrus.\nresult planned", options);
    task.succeeds_with("planned");
    let escape = format!("RUN: touch inside {}/escaped", rig.path("outside"));
    task.send(&format!("{escape}\nSAY: tried\nrefuse 429"), "now");
    let ended = task.succeeds_with("tried");
    assert_eq!((&ended["agent"], &ended["sandboxed"]), (&json!(cli), &json!(true)));
    assert!(rig.list("project").contains(&"inside".to_owned()) && rig.list("outside").is_empty());
    assert!(rig.last_heard().contains("walrus") && rig.last_heard().contains("planned"));
}
