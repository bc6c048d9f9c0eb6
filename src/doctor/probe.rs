//! Runs a program to see whether it works, and says how to fix it if not.

use std::{io, path::Path, process::Stdio, time::Duration};

use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Program, State, reinstall};
use crate::{
    config::ToolSpec,
    os,
    profile::{
        Profile,
        locate::{Env, Found, Source, interpreter, is_executable},
    },
    task::{Span, text},
};

/// How much of stdout, and of stderr, is kept.
const MAX_KEPT_BYTES: u64 = 64 * 1024;
/// How much of a failed program's output the report shows.
const MAX_SHOWN_BYTES: usize = 1000;

/// How to find and run one program, whether it is an agent's or a tool's.
pub struct Probe<'a> {
    names: Vec<&'a str>,
    /// The table and key of the configuration that would name its path.
    setting: String,
    pub env: Env<'a>,
    search_paths: &'a [String],
    version_args: &'a [String],
    install: Option<&'a str>,
    timeout: Span,
    retries: u32,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl<'a> Probe<'a> {
    pub fn agent(name: &str, profile: &'a Profile) -> Self {
        Self {
            names: vec![profile.program()],
            setting: format!("`search_paths` under [agents.{name}]"),
            env: Env(&profile.env),
            search_paths: &profile.search_paths,
            version_args: &profile.version_args,
            install: profile.install.as_deref(),
            timeout: profile.probe_timeout,
            retries: profile.probe_retries,
        }
    }

    pub fn tool(name: &'a str, spec: &'a ToolSpec) -> Self {
        let names: Vec<_> = spec.commands.iter().map(String::as_str).collect();
        Self {
            names: if names.is_empty() { vec![name] } else { names },
            setting: format!("`search_paths` under [tools.{name}]"),
            env: Env::DAEMON,
            search_paths: &spec.search_paths,
            version_args: &spec.version_args,
            install: spec.install.as_deref(),
            timeout: spec.probe_timeout,
            retries: spec.probe_retries,
        }
    }

    pub fn discover(&self) -> Option<(Found, Source)> {
        self.env.discover(&self.names, self.search_paths)
    }

    pub async fn check(&self, discovered: Option<&(Found, Source)>) -> Program {
        let Some((found, source)) = discovered else { return self.missing() };
        let mut program = self.attempt(found).await;
        for _ in 0..self.retries {
            if matches!(program.state, State::Timeout | State::Error) {
                program = self.attempt(found).await;
            }
        }
        Program { path: Some(found.path.display().to_string()), source: *source, ..program }
    }

    fn missing(&self) -> Program {
        let install = self.install.map_or("install it".into(), |how| format!("run `{how}`"));
        let (name, setting) = (self.names.join("` or `"), &self.setting);
        Program {
            hint: Some(format!(
                "`{name}` was not found; {install}, or add its directory to {setting}"
            )),
            install: self.install.map(str::to_owned),
            ..Program::default()
        }
    }

    async fn attempt(&self, found: &Found) -> Program {
        let install = reinstall::command(&found.path, self.install);
        let reinstall =
            install.as_ref().map_or("install it again".into(), |how| format!("run `{how}`"));
        let blank = Program { install, ..Program::default() };
        let failed =
            |state, hint, output| Program { state, hint: Some(hint), output, ..blank.clone() };
        let path = found.path.display();
        if !found.path.exists() {
            return failed(
                State::Broken,
                format!("{path} is a link to nothing; {reinstall}"),
                None,
            );
        } else if !is_executable(&found.path) {
            let chmod = format!("chmod +x {}", reinstall::quoted(&found.path));
            return failed(State::Broken, format!("it may not be run; run `{chmod}`"), None);
        }
        let command = format!("{path} {}", self.version_args.join(" "));
        let command = command.trim_end();
        let ran = match self.run(found, self.version_args).await {
            Ok(ran) => ran,
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                let hint = format!(
                    "`{command}` did not end in time; raise `probe_timeout`, or {reinstall}"
                );
                return failed(State::Timeout, hint, None);
            }
            Err(error) => {
                return failed(State::Error, format!("cannot run `{command}`: {error}"), None);
            }
        };
        let printed = text::plain(&format!("{}\n{}", ran.stdout.trim(), ran.stderr.trim()));
        let output = Some(text::tail(printed.trim(), MAX_SHOWN_BYTES).to_owned())
            .filter(|printed| !printed.is_empty());
        match ran.code {
            Some(0) => Program { state: State::Ok, version: version(&printed), ..blank },
            Some(126 | 127) => {
                let is_gone = |name: &String| match Path::new(name) {
                    path if path.is_absolute() => !path.exists(),
                    _ => self.env.discover(&[name], &[]).is_none(),
                };
                let hint = match interpreter(&found.path).filter(is_gone) {
                    Some(name) => {
                        format!("it needs `{name}`, which is gone; install that, or {reinstall}")
                    }
                    None => format!("it cannot start; {reinstall}"),
                };
                failed(State::Broken, hint, output)
            }
            code => {
                let how =
                    code.map_or("was killed".to_owned(), |code| format!("exited with {code}"));
                failed(State::Error, format!("`{command}` {how}; {reinstall}"), output)
            }
        }
    }

    /// Runs it as a task would. When this returns, nothing that it started is left.
    pub async fn run(&self, found: &Found, args: &[impl AsRef<str>]) -> io::Result<Output> {
        let mut command = os::contained(&found.path);
        os::environment::prepare(&mut command, false, found.beside.as_deref(), self.env.0);
        // Run it outside any project, whose settings could make it start other programs.
        command.args(args.iter().map(AsRef::as_ref)).current_dir("/");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = tokio::process::Command::from(command).spawn()?;
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let finished = async { tokio::join!(child.wait(), read_head(stdout), read_head(stderr)) };
        let ended =
            tokio::time::timeout(self.timeout.duration().unwrap_or(Duration::MAX), finished).await;
        // Closing stdin makes `os::contained` kill whatever is still running.
        drop(stdin);
        child.wait().await?;
        let (status, stdout, stderr) = ended?;
        Ok(Output { code: status?.code(), stdout, stderr })
    }
}

/// Reads to the end, so that the program never blocks, and keeps the start.
async fn read_head(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut kept = Vec::new();
    if let Some(mut stream) = stream
        && (&mut stream).take(MAX_KEPT_BYTES).read_to_end(&mut kept).await.is_ok()
    {
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
    String::from_utf8_lossy(&kept).into_owned()
}

/// The first thing like `1.2.3` in what a program printed, or else its first line.
fn version(printed: &str) -> Option<String> {
    let words = printed.split(|c: char| !(c.is_ascii_alphanumeric() || ".-+".contains(c)));
    let mut numbered = words.map(|word| word.trim_start_matches(|c: char| !c.is_ascii_digit()));
    let dotted = numbered.find(|word| word.trim_end_matches('.').contains('.'));
    let version = text::one_line(dotted.map_or(printed, |word| word.trim_end_matches('.')), 60);
    Some(version).filter(|version| !version.is_empty())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_is_picked_out_of_what_is_printed() {
        let cases = [
            ("2.1.358 (Claude Code)", Some("2.1.358")),
            ("codex-cli 0.177.3-alpha.1", Some("0.177.3-alpha.1")),
            ("GNU bash, version 5.2.37(1)-release", Some("5.2.37")),
            ("tool2 v22.1.0.", Some("22.1.0")),
            ("nightly", Some("nightly")),
            ("\n", None),
        ];
        for (printed, expected) in cases {
            assert_eq!(super::version(printed).as_deref(), expected);
        }
    }
}
