//! The `pty` driver, on real interactive programs.

mod support;

use std::fs;

use serde_json::{Value, json};
use support::{Daemon, Machine, until};

const AGENTS: &str = r#"
[agents.bash]
protocol = "pty"
command = ["bash", "--norc", "--noprofile"]
env = { PS1 = "ready> ", LANG = "C.UTF-8" }
pty = { prompt = 'ready> $', rows = 10, columns = 60 }

[agents.python]
protocol = "pty"
command = ["python3", "-q"]
pty.prompt = '^(>>>|\.\.\.) $'

[agents.vim]
protocol = "pty"
command = ["vim", "--clean", "-n", "+startinsert", "-c", "inoremap <CR> <Esc>", "notes"]
pty.quiet = "1s"
"#;

/// One task, on a daemon of its own.
struct Program {
    daemon: Daemon,
    id: String,
}

impl Program {
    fn start(agent: &str, tools: &[&str], prompt: &str) -> Self {
        let machine = Machine::new(AGENTS);
        tools.iter().for_each(|tool| machine.lend(tool));
        let daemon = machine.serve();
        let task =
            daemon.start(&json!({"agent": agent, "prompt": prompt, "cwd": daemon.path("project")}));
        Self { id: support::id(&task), daemon }
    }

    fn send(&self, message: &str, when: &str) -> Value {
        self.daemon.send(&self.id, message, when)
    }

    fn wait(&self, status: &str) -> Value {
        self.daemon.wait(&self.id, status)
    }

    fn answer(&self) -> String {
        self.wait("idle")["final"].as_str().unwrap().to_owned()
    }

    fn answer_to(&self, message: &str) -> String {
        self.send(message, "now");
        self.answer()
    }
}

#[test]
fn a_shell_keeps_its_state_between_turns_and_its_screen_is_the_tail() {
    let bash = Program::start("bash", &[], r"x=é; printf '\e[31m%s\e[0m\n' red; stty size");
    assert_eq!(bash.answer(), "red\n10 60");
    assert_eq!(bash.answer_to("echo $x"), "é");

    let numbers: Vec<_> = (1..=500).map(|n| n.to_string()).collect();
    assert_eq!(bash.answer_to("seq 500"), numbers.join("\n"));
    let tail = bash.wait("idle")["stdout_tail"].as_str().unwrap().trim_end().to_owned();
    assert_eq!(tail, numbers[491..].join("\n") + "\nready>");

    bash.send("exit", "now");
    assert_eq!(bash.wait("success")["exit_code"], 0);
}

#[test]
fn several_lines_are_one_turn_and_control_characters_stay_text() {
    let bash =
        Program::start("bash", &[], "cat >file <<'END'\n\ta\u{3}\u{1b}[201~\nEND\necho done");
    assert_eq!(bash.answer(), "done");
    assert_eq!(fs::read_to_string(bash.daemon.path("project/file")).unwrap(), "\ta^C^[[201~\n");
}

#[test]
fn a_message_reaches_a_command_that_is_reading() {
    let bash =
        Program::start("bash", &[], r#"read -p "name$((1 + 1))? " name; echo "hello $name""#);
    bash.daemon.wait_for_output(&bash.id, "name2?");
    assert_eq!(bash.send("Ada", "now")["delivery"], "steered");
    assert_eq!(bash.answer(), "hello Ada");
}

#[test]
fn an_interrupt_ends_the_command_and_spares_the_program() {
    let bash = Program::start("bash", &[], "x=kept; sleep 1000");
    let sleeps = || bash.daemon.task_processes().iter().any(|(_, command)| command == "sleep 1000");
    until("the command to start", sleeps);
    bash.send("echo $x", "interrupt");
    assert_eq!(bash.answer(), "kept");
    assert_eq!(bash.daemon.events_of(&bash.id, "turn_end")[0]["outcome"], "interrupted");
    assert!(!sleeps());
}

#[test]
fn a_program_that_asks_where_the_cursor_is_gets_an_answer() {
    let bash = Program::start("bash", &[], r#"read -rsdR -p $'\e[6n' at; echo "${at#*[}""#);
    assert_eq!(bash.answer(), "2;1");
}

#[test]
fn leaving_with_an_error_fails_the_task() {
    let task = Program::start("bash", &[], "exit 3").wait("error");
    assert_eq!((&task["reason"], &task["exit_code"]), (&json!("exit"), &json!(3)));
}

#[test]
#[ignore = "needs python3"]
fn the_python_repl_takes_a_block_and_survives_an_interrupt() {
    let python = Program::start("python", &["python3"], "def twice(n):\n    return 2 * n\n\n");
    assert_eq!(python.answer(), "");
    assert_eq!(python.answer_to("twice(21)"), "42");

    python.send("print('sp' + 'in'); __import__('time').sleep(1000)", "now");
    python.daemon.wait_for_output(&python.id, "spin");
    python.send("twice(2)", "interrupt");
    assert_eq!(python.answer(), "4");
}

#[test]
#[ignore = "needs vim"]
fn a_full_screen_editor_takes_a_paste_and_answers_with_its_screen() {
    // Typed rather than pasted, the second line would be commands, as Enter leaves insert mode.
    let vim = Program::start("vim", &["vim"], "one\n\ttwo");
    assert!(vim.answer().starts_with("one\n        two\n~\n"), "{}", vim.answer());
    vim.send(":wq", "now");
    vim.wait("success");
    assert_eq!(fs::read_to_string(vim.daemon.path("project/notes")).unwrap(), "one\n\ttwo\n");
}
