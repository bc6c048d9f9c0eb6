//! A person at a terminal: approvals, questions, Ctrl-C and colour.

use serde_json::json;

use crate::{
    newest,
    screen::Screen,
    support::{BINARY, Daemon, Machine, PUPPET, pluck},
};

const ASKED: &str = "Allow? ";

#[test]
fn approvals_are_asked_and_each_kind_of_answer_is_passed_on() {
    let daemon = Daemon::new(PUPPET);
    let orders =
        "try make a; try make b; try make c; try make c; try make d; try make e; result over";
    let mut screen = Screen::of(&daemon.machine, &["run", "-a", "puppet", orders]);
    screen.expect("  make a").expect(ASKED).press("\n").expect(ASKED).press("y\n");
    screen.expect("  make b").expect(ASKED).press("no\n");
    screen.expect("  make c").expect(ASKED).press("a\n");
    screen.expect("  make d").expect(ASKED).press("yes, but use ninja\n");
    screen.expect("  make e").expect(ASKED).press("\x04");
    screen.expect("over").exits(0);
    let answers = daemon.events_of(&newest(&daemon), "answer");
    assert_eq!(pluck(&answers, "decision"), json!(["allow", "deny", "allow", "deny", "deny"]));
    assert_eq!(answers[3]["note"], "yes, but use ninja");
}

#[test]
fn a_question_takes_a_number_even_if_the_prompt_came_on_stdin() {
    let daemon = Daemon::new(PUPPET);
    let script = "printf 'question Which; result over' | $0 run -a puppet";
    let mut screen = Screen::new(daemon.machine.program("bash").args(["-c", script, BINARY]));
    screen.expect("2. Blue").expect("number: ").press("2\n").exits(0);
    assert_eq!(daemon.events_of(&newest(&daemon), "answer")[0]["answer"], "Blue");
}

#[test]
fn what_was_typed_before_a_request_does_not_answer_it() {
    let daemon = Daemon::new(PUPPET);
    let orders = "say one; gate first; try make a; say two; gate second; try make b; result over";
    let mut screen = Screen::of(&daemon.machine, &["run", "-a", "puppet", orders]);
    for (words, gate) in [("one", "first"), ("two", "second")] {
        screen.expect(words).press("yes\n").expect("yes");
        daemon.open_gate(gate);
        screen.expect(ASKED).press("n\n");
    }
    screen.exits(0);
    assert_eq!(daemon.status(&newest(&daemon))["denied_count"], 2);
}

#[test]
fn a_request_that_is_answered_elsewhere_is_no_longer_asked() {
    let daemon = Daemon::new(PUPPET);
    let mut screen = Screen::of(&daemon.machine, &["run", "-a", "puppet", "try make; result over"]);
    screen.expect(ASKED);
    daemon.answer(&newest(&daemon), 1, &json!({"decision": "allow"})).expect(200);
    screen.expect("settled by main").exits(0);
}

#[test]
fn ctrl_c_stops_the_task_even_at_a_question() {
    let daemon = Daemon::new(PUPPET);
    let mut screen = Screen::of(&daemon.machine, &["run", "-a", "puppet", "try make"]);
    screen.expect(ASKED).press("\x03").expect("was stopped").exits(130);
    assert_eq!(daemon.status(&newest(&daemon))["reason"], "requested");
    assert_eq!(daemon.task_processes(), []);
}

#[test]
fn a_second_ctrl_c_ends_the_grace_period_and_a_temporary_daemon_too() {
    let machine = Machine::new("grace = '1h'");
    let script = "trap 'touch deaf' TERM; echo up; while :; do sleep 0.05; done";
    let mut screen = Screen::of(&machine, &["run", "-a", "shell", script]);
    screen.expect("up\r\n").press("\x03");
    crate::support::until("SIGTERM", || machine.path("project/deaf").exists());
    screen.press("\x03").exits(130);
    assert_eq!(machine.processes(), []);
}

#[test]
fn an_answer_that_was_streamed_is_not_shown_twice() {
    let daemon = Daemon::new("");
    let shown = Screen::of(&daemon.machine, &["run", "-a", "shell", "echo $((6 * 7))x"]).exits(0);
    assert_eq!(shown.matches("42x").count(), 1, "{shown}");
}

#[test]
fn colour_is_only_for_a_terminal_without_no_color() {
    let daemon = Daemon::new("");
    let id = daemon.shell("true", json!({}));
    daemon.wait(&id, "success");
    for arguments in [&["ls"][..], &["status", &id], &["run", "-a", "shell", "true"]] {
        assert!(Screen::of(&daemon.machine, arguments).exits(0).contains("\x1b["));
        let plain =
            Screen::new(daemon.machine.program(BINARY).args(arguments).env("NO_COLOR", "1"))
                .exits(0);
        let piped = daemon.machine.run(arguments);
        assert!(![plain, piped.stdout, piped.stderr].concat().contains('\x1b'));
    }
}

#[test]
fn run_with_no_prompt_does_not_wait_for_the_keyboard() {
    assert!(Screen::of(&Machine::new(""), &["run"]).exits(1).contains("no prompt"));
}
