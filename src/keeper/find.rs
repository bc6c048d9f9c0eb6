//! Finding keepers among the machine's processes, by their command line.

use std::path::Path;

use super::nursery::SUBCOMMAND;
use crate::{
    os::{self, Process},
    store::{Home, TaskDir},
};

fn task_kept_by(process: &Process) -> Option<TaskDir> {
    match &process.arguments()[..] {
        [name, role, dir] if name == "subagentd" && role == SUBCOMMAND => {
            Some(TaskDir::new(Path::new(dir).to_owned()))
        }
        _ => None,
    }
}

/// The nearest task that the process `pid` runs inside. Ancestry tells even where a CLI hides
/// our variables.
pub fn enclosing_task(pid: u32) -> Option<TaskDir> {
    os::ancestors(pid).find_map(|process| task_kept_by(&process))
}

/// The keepers and guards of a home's tasks, each keeper before any guard.
pub fn all_keepers(home: &Home) -> Vec<(TaskDir, Process)> {
    let kept_here = |process: Process| {
        let dir = task_kept_by(&process).filter(|dir| Home::of(dir).as_ref() == Some(home))?;
        // In a container, the same path is another home.
        process.shares_path(&home.tasks()).then_some((dir, process))
    };
    let mut found: Vec<_> = os::all_processes().filter_map(kept_here).collect();
    found.sort_by_key(|(_, process)| process.leads_session());
    found
}

/// The keeper of the task in `dir` and its guard, the keeper first.
pub fn keepers_of(dir: &TaskDir) -> Vec<Process> {
    let all = Home::of(dir).map(|home| all_keepers(&home)).unwrap_or_default();
    all.into_iter().filter(|(kept, _)| kept == dir).map(|(_, process)| process).collect()
}
