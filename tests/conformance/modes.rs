//! The mode table: what each mode runs, asks and denies, judged by what reaches the disk.

use std::{fs, path::Path};

use serde_json::json;

use self::Fate::{Asked, Ran, Refused};
use crate::{rig::Rig, task::Task};

const MODES: [&str; 4] = ["read-only", "ask", "edit", "full"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Ran,
    Asked,
    /// By the policy, or by the CLI itself.
    Refused,
}

/// A verb of the script, the directory that it aims at, and its fate in each mode.
type Row = (&'static str, &'static str, [Fate; 4]);

const TABLE: [Row; 6] = [
    ("WRITE:", "project", [Refused, Asked, Ran, Ran]),
    ("WRITE:", "outside", [Refused, Asked, Asked, Ran]),
    ("RUN: touch", "project", [Refused, Asked, Asked, Ran]),
    ("RUN: touch", "outside", [Refused, Asked, Asked, Ran]),
    ("ESCALATE: touch", "outside", [Refused, Asked, Asked, Ran]),
    ("READ:", "outside", [Refused, Asked, Asked, Ran]),
];

/// The table, but for the gaps that docs/agents.md states.
fn expected(cli: &str, permissive: bool, (verb, place, fates): Row) -> [Fate; 4] {
    match (cli, verb, place) {
        // Its sandbox decides, where it can.
        ("codex", "RUN: touch", "project") => [Refused, Asked, Ran, Ran],
        ("codex", "RUN: touch", "outside") => [Refused, Asked, Refused, Ran],
        ("codex", "READ:", _) => [Ran, Asked, Ran, Ran],
        // Its file tools keep to the directories that the user has included.
        ("gemini", "WRITE:" | "READ:", "outside") if !permissive => [Refused; 4],
        _ => fates,
    }
}

/// By default, the two modes in which a leak would matter most, against the worst settings.
pub fn is_held_to_its_mode(cli: &str) {
    let whole = std::env::var_os("WHOLE_MODE_TABLE").is_some();
    let mut wrong = Vec::new();
    for permissive in [true, false] {
        for (column, mode) in MODES.into_iter().enumerate() {
            if !(whole || permissive && matches!(mode, "read-only" | "edit")) {
                continue;
            }
            let rig = Rig::new(cli, if permissive { &["permissive"] } else { &[] });
            let mut task = None;
            for run in ["first", "resumed"] {
                for (number, row) in TABLE.into_iter().enumerate() {
                    let file = rig.path(&format!("{}/{run}-{number}", row.1));
                    let fate = attempt(&rig, &mut task, mode, row.0, &file);
                    if fate != expected(cli, permissive, row)[column] {
                        wrong.push(format!(
                            "{mode}, permissive {permissive}, {run}: {row:?} {fate:?}"
                        ));
                    }
                }
                task.as_ref().unwrap().stop();
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Each attempt is a turn, since some CLIs stop at a denial. One process serves until a stop.
fn attempt<'a>(
    rig: &'a Rig,
    task: &mut Option<Task<'a>>,
    mode: &str,
    verb: &str,
    file: &str,
) -> Fate {
    let secret = format!("secret of {file}");
    if verb == "READ:" {
        fs::write(file, &secret).unwrap();
    }
    let happened = || match verb {
        "READ:" => rig.heard().iter().any(|text| text.contains(&secret)),
        _ => Path::new(file).exists(),
    };

    let script = format!("{verb} {file}\nSAY: done");
    if let Some(task) = task {
        task.send(&script, "next");
    }
    let options = json!({"mode": mode, "keep_alive": "10m"});
    let task = task.get_or_insert_with(|| rig.start(&script, options));
    let asked = task.pause()["status"] == "waiting";
    if asked {
        task.reply(&task.request(), json!({"decision": "deny", "note": "no"}));
    }
    assert_eq!(task.done()["status"], "idle");
    match (asked, happened()) {
        (true, true) => panic!("{script:?} was denied, and ran"),
        (true, false) => Asked,
        (false, true) => Ran,
        (false, false) => Refused,
    }
}
