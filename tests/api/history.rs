//! More finished tasks than the daemon keeps at hand.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Client, Daemon, assert_has, id, pluck};

const COUNT: usize = 900;

/// Copies of one real task, which differ in what lists filter on. Returns their records, newest first.
fn fill(daemon: &mut Daemon) -> Vec<Value> {
    let real = daemon.shell("echo hello", json!({}));
    daemon.wait(&real, "success");
    daemon.end(Signal::SIGTERM);
    let original = daemon.file(&real, "");
    let files = glob::glob(original.join("**/*").to_str().unwrap())
        .unwrap()
        .flatten()
        .filter(|it| it.is_file());
    let files: Vec<_> = files
        .map(|it| (it.strip_prefix(&original).unwrap().to_owned(), fs::read_to_string(it).unwrap()))
        .collect();
    fs::remove_dir_all(&original).unwrap();
    let copy = |number: usize| {
        let task = uuid::Uuid::new_v4().to_string();
        for (name, text) in &files {
            let path = daemon.file(&task, "").join(name);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text.replace(&real, &task)))
                .unwrap();
        }
        let path = daemon.file(&task, "session.json");
        let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        // Three at a time share a moment.
        let time = format!(
            "{:.6}",
            jiff::Timestamp::from_second(1_700_000_000 + number as i64 / 3).unwrap()
        );
        let changes = json!({
            "created_at": time, "updated_at": time, "finished_at": time,
            "status": (["success", "success", "stopped"][number % 3]),
            "agent": if number % 100 == 7 { "rare" } else { "shell" },
            "owner": if number % 4 == 1 { "bot" } else { "main" },
            "conversation": (number == 8).then_some("chat"),
            "metadata": {"seven": number % 7, "text": (number % 2).to_string()},
            "usage": {"input_tokens": number, "output_tokens": null, "cost_usd": null},
        });
        record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        fs::write(path, record.to_string()).unwrap();
        record
    };
    let mut records: Vec<_> = (0..COUNT).map(copy).collect();
    records.sort_by_key(|it| std::cmp::Reverse((it["created_at"].to_string(), id(it))));
    daemon.launch();
    records
}

fn page_through(client: &Client, query: &str) -> Value {
    let (mut all, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page = client.get(&format!("/v1/tasks?limit=70&cursor={from}&{query}")).expect(200);
        all.extend(page["tasks"].as_array().unwrap().iter().map(|task| task["task_id"].clone()));
        cursor = page["cursor"].as_str().map(str::to_owned);
    }
    json!(all)
}

#[test]
fn old_tasks_are_listed_counted_resumed_and_pruned_as_new_ones_are() {
    let mut daemon = Daemon::new("");
    let records = fill(&mut daemon);
    let those = |wanted: &dyn Fn(&Value) -> bool| {
        Vec::from_iter(records.iter().filter(|it| wanted(it)).cloned())
    };
    let recent = records[100]["updated_at"].as_str().unwrap();
    let bot = daemon.named("bot", &[]);
    // The first round finds them all packed, and leaves the newest unpacked for the second.
    for _ in 0..2 {
        for (client, query, wanted) in [
            (
                &daemon.client,
                "agent=rare&status=stopped,running",
                those(&|it| it["agent"] == "rare" && it["status"] == "stopped"),
            ),
            (&daemon.client, "conversation=chat", those(&|it| it["conversation"] == "chat")),
            (&daemon.client, "status=running", Vec::new()),
            (
                &daemon.client,
                &format!("updated_after={recent}"),
                those(&|it| it["updated_at"].as_str() > Some(recent)),
            ),
            (
                &bot,
                "metadata.seven=3&metadata.text=1",
                those(&|it| it["owner"] == "bot" && it["metadata"]["seven"] == 3),
            ),
            (&daemon.client, "", records.clone()),
        ] {
            assert_eq!(page_through(client, query), pluck(&wanted, "task_id"), "{query}");
        }
        let (metrics, spent) =
            (daemon.get("/metrics").text(), (7..COUNT).step_by(100).sum::<usize>());
        for line in [
            r#"{agent="shell",status="stopped"} 297.0"#.to_owned(),
            format!(r#"{{agent="rare",direction="input"}} {spent}.0"#),
        ] {
            assert!(metrics.contains(&line), "{line} is not in {metrics}");
        }
        assert_eq!(daemon.get("/v1/usage").expect(200)["total"]["turns"], COUNT);
    }

    let old = id(&those(&|it| it["conversation"] == "chat")[0]);
    let said =
        daemon.post("/v1/conversations/chat/messages?wait=90", &json!({"message": "echo again"}));
    assert_has(&said.expect(202), json!({"task_id": old, "final": "again\n"}));
    let resumed = daemon.status(&old);
    page_through(&daemon, "");
    assert_eq!(daemon.status(&old[..8]), resumed);
    assert_eq!(daemon.get("/v1/usage").expect(200)["total"]["turns"], COUNT + 1);

    let own = those(&|it| it["owner"] == "bot");
    let pruned = bot.post("/v1/prune", &json!({"keep": own.len() - 5})).expect(200);
    assert_eq!(pruned["tasks"], pluck(&own[own.len() - 5..], "task_id"));
}
