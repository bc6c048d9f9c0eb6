//! What the daemon does for systemd, checked without it. `tests/systemd/` has the checks with it.

mod support;

use std::{fs, os::unix::net::UnixDatagram, process::Output, sync::mpsc};

use nix::sys::signal::Signal;
use serde_json::json;
use support::{BINARY, Machine, PATIENCE};

const UNIT: &str = "user/.config/systemd/user/subagentd.service";

fn settings(unit: &str, key: &str) -> Vec<String> {
    let values = unit.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    values.map(str::to_owned).collect()
}

fn assert_refused(machine: &Machine, output: &Output, words: &str) {
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && complaint.contains(words), "{complaint}");
    assert!(!machine.path(UNIT).exists());
}

#[test]
fn install_writes_this_binary_and_path_and_says_what_to_run_next() {
    let mut machine = Machine::new("");
    machine.env.retain(|name, _| name == "HOME");
    machine.env.insert("PATH".into(), "/nvm/v22/bin:.::/usr/bin:bin:/nvm/v22/bin".into());
    machine.env.insert("ANTHROPIC_API_KEY".into(), "dummy-key".into());
    let said = machine.cli_ok(&["service", "install"]);
    assert!(said.contains(UNIT) && said.contains("systemctl --user enable subagentd"), "{said}");

    let unit = fs::read_to_string(machine.path(UNIT)).unwrap();
    let (binary, home) = (fs::canonicalize(BINARY).unwrap(), machine.path("user"));
    assert_eq!(settings(&unit, "ExecStart"), [format!("\"{}\" serve", binary.display())]);
    assert_eq!(
        settings(&unit, "Environment"),
        [
            &format!("\"SUBAGENTD_HOME={}/.local/state/subagentd\"", home.display()),
            "\"SUBAGENTD_LISTEN=127.0.0.1:7420\"",
            "\"PATH=/nvm/v22/bin:/usr/bin\"",
        ]
    );
}

#[test]
fn places_are_made_absolute_and_quoted() {
    let machine = Machine::new("");
    fs::write(machine.path("project/my config.toml"), "").unwrap();
    let places = ["--home", "100% \"a\"\\$b\nUser=root", "--config", "my config.toml"];
    let unit = machine.cli_ok(&[&["service", "install", "--print"], &places[..]].concat());
    let (variables, project) = (settings(&unit, "Environment"), machine.path("project"));
    for expected in [
        format!(r#""SUBAGENTD_HOME={}/100%% \"a\"\\$b\x0aUser=root""#, project.display()),
        format!(r#""SUBAGENTD_CONFIG={}/my config.toml""#, project.display()),
    ] {
        assert!(variables.contains(&expected), "{unit}");
    }
    assert!(!machine.path(UNIT).exists());
}

#[test]
fn installing_again_keeps_a_copy_of_a_unit_that_differs() {
    let machine = Machine::new("");
    let old = machine.path(&format!("{UNIT}.old"));
    machine.cli_ok(&["service", "install"]);
    let ours = fs::read_to_string(machine.path(UNIT)).unwrap();
    fs::write(machine.path(UNIT), "# edited").unwrap();
    assert!(machine.cli_ok(&["service", "install"]).contains(old.to_str().unwrap()));
    machine.cli_ok(&["service", "install"]);
    assert_eq!(fs::read_to_string(old).unwrap(), "# edited");
    assert_eq!(fs::read_to_string(machine.path(UNIT)).unwrap(), ours);
}

#[test]
fn a_unit_that_could_not_start_is_not_written() {
    let machine = Machine::new("");
    assert_refused(&machine, &machine.cli(&["service", "install", "--listen=7420"]), "HOST:PORT");

    // By another process: another test's fork could inherit it open for writing, and exec fails.
    let moved = machine.path("it's subagentd");
    assert!(machine.program("cp").arg(BINARY).arg(&moved).status().unwrap().success());
    let output = machine.program(moved).args(["service", "install"]).output().unwrap();
    assert_refused(&machine, &output, "a quote");

    machine.configure("max_runing = 2");
    assert_refused(&machine, &machine.cli(&["service", "install"]), "max_running");
}

#[test]
fn both_units_leave_tasks_to_the_daemon() {
    let user = Machine::new("").cli_ok(&["service", "install", "--print"]);
    for unit in [&user, include_str!("../systemd/subagentd@.service")] {
        assert_eq!(settings(unit, "Type"), ["notify"]);
        assert_eq!(settings(unit, "KillMode"), ["process"]);
        assert_eq!(settings(unit, "RestartKillSignal"), ["SIGUSR2"]);
        assert_eq!(settings(unit, "OOMPolicy"), ["continue"]);
        assert_eq!(settings(unit, "ManagedOOMPreference"), ["omit"]);
    }
}

#[test]
fn both_units_restart_the_daemon_however_often_it_fails() {
    let user = Machine::new("").cli_ok(&["service", "install", "--print"]);
    for unit in [&user, include_str!("../systemd/subagentd@.service")] {
        // systemd ignores the start limit's key under [Service].
        let (general, service) = unit.split_once("[Service]").unwrap();
        assert_eq!(settings(general, "StartLimitIntervalSec"), ["0"]);
        assert_eq!(settings(service, "Restart"), ["always"]);
        assert_eq!(settings(service, "RestartSec"), ["1"]);
    }
}

#[test]
fn the_daemon_reports_to_a_notify_socket_that_its_agents_do_not_inherit() {
    let machine = Machine::new("");
    let socket = UnixDatagram::bind(machine.path("notify")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut command = machine.program("sh");
    command.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" serve", BINARY]);
    command.env("NOTIFY_SOCKET", machine.path("notify")).env("WATCHDOG_USEC", "300000");
    let mut daemon = machine.serve_with(command);

    // A full socket would block the daemon, so it is read throughout.
    let (hear, heard) = mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 256];
        while let Ok(length) = socket.recv(&mut buffer)
            && hear.send(String::from_utf8_lossy(&buffer[..length]).trim().to_owned()).is_ok()
        {
        }
    });
    assert_eq!(heard.iter().take(3).collect::<Vec<_>>(), ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);

    let task = daemon.wait(&daemon.shell("env", json!({})), "success");
    let inherited = task["final"].as_str().unwrap();
    assert!(inherited.contains("SUBAGENTD_TASK_ID="), "{inherited}");
    assert!(!inherited.contains("NOTIFY_SOCKET") && !inherited.contains("WATCHDOG"), "{inherited}");

    assert!(daemon.end(Signal::SIGUSR2).success());
    assert!(heard.iter().any(|message| message == "STOPPING=1"));
}
