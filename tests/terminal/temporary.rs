//! `run` with no daemon.

use std::{fs, process::Child};

use nix::sys::signal::Signal;

use crate::{
    finish,
    support::{BINARY, GATE, Machine, signal, until},
};

fn is_clear(machine: &Machine) -> bool {
    machine.processes().is_empty() && fs::read_dir(machine.path("home/runs")).unwrap().count() == 0
}

fn run_until_up(machine: &Machine, options: &[&str], script: &str) -> Child {
    let up = machine.path("up");
    let script = format!("echo before; touch {}; {script}", up.display());
    let run = machine.background(&[&["run", "-a", "shell", &script], options].concat());
    until("the script to run", || up.exists());
    run
}

#[test]
fn it_leaves_nothing_behind() {
    let machine = Machine::new("");
    machine.run(&["run", "-a", "shell", "setsid sleep 3000 & echo done"]).is(0, "done\n", "");
    assert!(is_clear(&machine));
    machine.run(&["run", "-a", "nobody", "hello"]).is(1, "", "is unknown");
    assert!(is_clear(&machine));
    machine.run(&["run", "-a", "shell", "false"]).is(1, "", "the task is not kept");
    machine.configure("max_runing = 1");
    machine.run(&["run", "-a", "shell", "true"]).is(1, "", "max_running");
    assert!(is_clear(&machine));
}

#[test]
fn it_leaves_nothing_but_the_work_if_run_is_killed() {
    let machine = Machine::new("");
    machine.init_repository();
    let script = format!("echo two > a; touch {}; sleep 3000", machine.path("edited").display());
    let mut run = run_until_up(&machine, &["--worktree"], &script);
    until("the edit", || machine.path("edited").exists());
    run.kill().unwrap();
    assert_eq!(finish(run).code, None);
    until("everything to be cleared away", || is_clear(&machine));
    let show = "git show $(git branch --list 'subagentd/*' --format '%(refname)'):a; cat a";
    machine.bash(show).is(0, "two\none\n", "");
}

#[test]
fn a_worktree_task_says_which_branch_has_its_work() {
    let machine = Machine::new("");
    machine.init_repository();
    let ended = machine.run(&["run", "-wa", "shell", "echo two >> a"]);
    let branch = machine.bash("git branch --list 'subagentd/*' --format '%(refname:short)'").stdout;
    ended.is(0, "", &format!("branch {}, 1 file changed, +1 -0", branch.trim()));
}

#[test]
fn it_is_started_again_if_it_is_killed() {
    let machine = Machine::new("");
    let run = run_until_up(&machine, &[], &format!("{GATE}; echo after"));
    let is_daemon = |(_, command): &(u64, String)| command.starts_with("subagentd temporary");
    signal(machine.processes().into_iter().find(is_daemon).unwrap().0, Signal::SIGKILL);
    fs::write(machine.path("project/go"), "").unwrap();
    finish(run).is(0, "before\nafter\n", "");
    assert!(is_clear(&machine));
}

#[test]
fn it_stands_in_the_way_of_neither_another_run_nor_serve() {
    let machine = Machine::new("");
    let run = run_until_up(&machine, &[], GATE);
    machine.run(&["run", "-a", "shell", "echo second"]).is(0, "second\n", "");
    let daemon = machine.serve();
    daemon.open_gate("go");
    finish(run).is(0, "before\n", "");
}

#[test]
fn its_task_can_start_others_which_end_with_it() {
    let machine = Machine::new("");
    let script = format!("{BINARY} start -a shell 'sleep 3000' >/dev/null; {BINARY} ls -q | wc -l");
    machine.run(&["run", "-a", "shell", &script]).is(0, "2\n", "");
    assert!(is_clear(&machine));
}

#[test]
fn its_role_refuses_a_home_that_run_did_not_make() {
    let machine = Machine::new("");
    machine.run(&["temporary", machine.path("project").to_str().unwrap()]).is(1, "", "try `serve`");
    assert!(machine.path("project").exists());
}

#[test]
fn its_tasks_are_kept_out_of_the_real_home_too() {
    let machine = Machine::new("");
    machine.cli_ok(&["token"]);
    let script = format!("cat {}", machine.path("home/token").display());
    machine.run(&["run", "-a", "shell", &script]).is(1, "", "failed (denied)");
}
