//! The terminal commands, through the real binary: in pipes, and on a real terminal.

mod commands;
mod hostile;
mod interactive;
mod options;
mod prune;
mod run;
mod screen;
#[path = "../support/mod.rs"]
mod support;
mod temporary;

use std::{
    io::Write,
    process::{Child, Output, Stdio},
};

use serde_json::Value;
use support::{BINARY, Daemon, Machine, eventually};

/// How a command ended.
#[derive(Debug)]
struct Ended {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ended {
    /// Asserts the exit code, the whole of stdout, and that stderr has `words`.
    #[track_caller]
    fn is(&self, code: i32, stdout: &str, words: &str) {
        assert_eq!((self.code, &*self.stdout), (Some(code), stdout), "{self:#?}");
        assert!(self.stderr.contains(words), "{words:?} is not in {self:#?}");
    }
}

impl Machine {
    fn run(&self, arguments: &[&str]) -> Ended {
        self.cli(arguments).into()
    }

    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.cli_ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    fn background(&self, arguments: &[&str]) -> Child {
        let mut command = self.program(BINARY);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    fn run_with(&self, arguments: &[&str], stdin: &[u8]) -> Ended {
        let mut child = self.background(arguments);
        child.stdin.take().unwrap().write_all(stdin).unwrap();
        finish(child)
    }

    fn bash(&self, script: &str) -> Ended {
        self.program("bash").args(["-ec", script, BINARY]).output().unwrap().into()
    }
}

fn finish(child: Child) -> Ended {
    child.wait_with_output().unwrap().into()
}

/// The id of the newest task, once there is one.
fn newest(daemon: &Daemon) -> String {
    eventually("a task", || daemon.get("/v1/tasks").json()["tasks"].get(0).map(support::id))
}
