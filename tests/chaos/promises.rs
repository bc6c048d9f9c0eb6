//! What must hold of a task afterwards, whatever the storm did to it.

use serde_json::Value;

use crate::{
    clients::{Played, noted},
    faults::Faults,
    support::Daemon,
};

/// Returns how the task ended.
pub fn check(daemon: &Daemon, task: &Played, faults: &Faults) -> String {
    let Played { id, marks, must_never_run } = task;
    // An outcome that found no room on the disk is stored a little after there is some.
    let status = daemon.wait_until(id, &format!("the end of {id} to be stored"), |task| {
        let stored = daemon.events_of(id, "status").pop().unwrap();
        !task["finished_at"].is_null()
            && stored["status"] == task["status"]
            && stored["seq"].as_u64() <= task["seq"].as_u64()
    });
    let events = daemon.events(id);
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    let ran = noted(&daemon.path("project"), "ran", id);
    let story = format!("{status}\nof {marks:?} it ran {ran:?}\n{lines}");

    assert!(ran.is_sorted_by(|a, b| a < b), "a message ran twice, or out of order: {story}");
    let late: Vec<_> = must_never_run.iter().filter(|mark| ran.contains(mark)).collect();
    assert!(late.is_empty(), "{late:?} ran after a refusal or a reported end: {story}");
    assert_eq!(status["seq"], events.len(), "{story}");

    // A keeper that cannot write may have to leave without saying how the task ended.
    let may_be_lost = faults.keepers_killed.contains(id) || faults.small_disk;
    let statuses: Vec<_> = events.iter().filter(|event| event["type"] == "status").collect();
    for pair in statuses.windows(2) {
        let Some(reason) = pair[1]["reason"].as_str() else { continue };
        let explained = match reason {
            "requested" | "shutdown" | "crashed" | "exit" => true,
            // One that is just starting may inherit the daemon's lowered descriptor limit, or
            // get SIGTERM before it can catch that.
            "lost" => may_be_lost || pair[0]["status"] == "queued",
            "storage" => faults.small_disk,
            _ => false,
        };
        assert!(explained, "nothing explains `{reason}`: {story}");
    }

    let with_state = |state: &str| -> Vec<u64> {
        let messages = events.iter().filter(|event| event["state"] == state);
        messages.map(|event| event["message_id"].as_u64().unwrap()).collect()
    };
    let (delivered, ids) = (with_state("delivered"), Vec::from_iter(marks.keys().copied()));
    let mut settled = [delivered.clone(), with_state("dropped")].concat();
    settled.sort_unstable();
    assert_eq!(with_state("accepted"), ids, "not accepted as acknowledged: {story}");
    assert_eq!(settled, ids, "not each delivered or dropped once: {story}");
    assert!(delivered.is_sorted(), "delivered out of order: {story}");

    let succeeded = |event: &&Value| event["type"] == "turn_end" && event["outcome"] == "success";
    for turn in events.iter().filter(succeeded) {
        let messages = turn["message_ids"].as_array().unwrap().iter().filter_map(Value::as_u64);
        for message in messages {
            let mark = marks[&message];
            assert!(ran.contains(&mark), "{mark} succeeded and never ran: {story}");
        }
    }
    let log = daemon.get(&format!("/v1/tasks/{id}/stdout")).text();
    let said = noted(&daemon.path("project"), "said", id);
    let complete = said.iter().all(|mark| log.contains(&format!("mark{mark}.")));
    assert!(complete || may_be_lost, "output was lost: {story}");
    assert!(daemon.file(id, "final.md").exists() || faults.small_disk, "no final.md: {story}");
    format!("{} {}", status["status"].as_str().unwrap(), status["reason"].as_str().unwrap_or("-"))
}
