//! Showing an agent's requests to the user, and reading the answers.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal},
    os::fd::AsFd,
    sync::Arc,
};

use tokio::sync::mpsc;

use super::output::{BOLD, DIM, PLAIN, Page, YELLOW, escaped};
use crate::{
    api::Respond,
    task::{Decision, Request, RequestKind, Scope, Tool},
};

/// The user's keyboard.
#[derive(Debug)]
pub struct Keyboard {
    terminal: Arc<File>,
    /// Nothing is read before the first question: a read would suspend a background job.
    lines: Option<mpsc::UnboundedReceiver<String>>,
}

impl Keyboard {
    /// `None` unless stderr is a terminal. Uses `/dev/tty` if stdin is not, as with a piped prompt.
    pub fn open() -> Option<Self> {
        let terminal = match (io::stderr().is_terminal(), io::stdin().is_terminal()) {
            (true, true) => io::stdin().as_fd().try_clone_to_owned().ok()?.into(),
            (true, false) => File::open("/dev/tty").ok()?,
            (false, _) => return None,
        };
        Some(Self { terminal: Arc::new(terminal), lines: None })
    }

    /// What was typed before a question was shown must not answer it.
    pub fn discard_typed(&mut self) {
        crate::os::discard_input(&*self.terminal);
        while self.lines.as_mut().is_some_and(|lines| lines.try_recv().is_ok()) {}
    }

    /// None at the end of input.
    pub async fn line(&mut self) -> Option<String> {
        let start_reading = || {
            let ((sender, lines), terminal) = (mpsc::unbounded_channel(), self.terminal.clone());
            std::thread::spawn(move || {
                let mut typed = BufReader::new(terminal).split(b'\n').map_while(Result::ok);
                typed.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
            });
            lines
        };
        let line = self.lines.get_or_insert_with(start_reading).recv().await;
        // A terminal can be read again after Ctrl-D.
        self.lines.take_if(|_| line.is_none());
        line
    }
}

/// Shows a request in full.
pub fn describe(page: &mut Page, request: &Request) {
    let title = match request.kind {
        RequestKind::Approval if request.tool == Tool::Network => "The agent asks to reach a host:",
        RequestKind::Approval if request.tool == Tool::Outside => {
            "The agent asks to leave the sandbox:"
        }
        RequestKind::Approval => "The agent asks for approval:",
        RequestKind::Question | RequestKind::Unknown => "The agent asks:",
    };
    page.line(YELLOW, title);
    let summary = request.summary.trim_end_matches('…');
    let summary = Some(summary).filter(|it| {
        !request.detail.contains(it) && ![Tool::Network, Tool::Outside].contains(&request.tool)
    });
    for line in summary.into_iter().chain(request.detail.split_terminator('\n')) {
        page.line(BOLD, format!("  {}", escaped(line)));
    }
    for (number, option) in (1..).zip(&request.options) {
        page.line(PLAIN, format!("  {number}. {}", escaped(option)));
    }
    if let Some(why) = &request.why {
        page.line(DIM, format!("  ({})", escaped(why)));
    }
}

/// Shows a request, and the command that answers it.
pub fn describe_with_command(page: &mut Page, task: &str, request: &Request) {
    describe(page, request);
    let answer = if request.kind == RequestKind::Approval { "allow|deny" } else { "TEXT" };
    let number = request.request_id;
    page.line(PLAIN, format!("Answer with: subagentd answer {task} --request {number} {answer}"));
    if !request.rules.is_empty() {
        page.line(DIM, format!("Add --scope task|project to allow {} from now on", rules(request)));
    }
}

fn rules(request: &Request) -> String {
    escaped(&format!("`{}`", request.rules.join("`, `")))
}

pub fn prompt(page: &mut Page, request: &Request) {
    if !request.rules.is_empty() {
        page.line(
            DIM,
            format!("  [t] allows {} for this task, [p] for the project", rules(request)),
        );
    }
    let prompt = match request.kind {
        RequestKind::Approval => "Allow? [y]es, [a]lways, [n]o, or say what to do instead: ",
        _ if request.options.is_empty() => "Answer: ",
        RequestKind::Question | RequestKind::Unknown => "Answer, or choose a number: ",
    };
    page.add(YELLOW, prompt);
}

/// The answer that a typed line gives, or `None` for an empty line. The end of input denies.
pub fn interpret(request: &Request, line: Option<&str>) -> Option<Respond> {
    let decide = |decision| Respond { decision: Some(decision), ..Respond::default() };
    let Some(line) = line.map(str::trim) else { return Some(decide(Decision::Deny)) };
    Some(match (request.kind, &*line.to_lowercase()) {
        (_, "") => return None,
        (RequestKind::Question | RequestKind::Unknown, _) => {
            let numbered = |number: usize| request.options.get(number.checked_sub(1)?).cloned();
            let chosen = line.parse().ok().and_then(numbered);
            Respond { answer: chosen.or(Some(line.to_owned())), ..Respond::default() }
        }
        (RequestKind::Approval, "y" | "yes") => decide(Decision::Allow),
        (RequestKind::Approval, "a" | "always") => {
            Respond { remember: Some(true), ..decide(Decision::Allow) }
        }
        (RequestKind::Approval, "t" | "task") if !request.rules.is_empty() => {
            Respond { scope: Some(Scope::Task), ..decide(Decision::Allow) }
        }
        (RequestKind::Approval, "p" | "project") if !request.rules.is_empty() => {
            Respond { scope: Some(Scope::Project), ..decide(Decision::Allow) }
        }
        (RequestKind::Approval, "n" | "no") => decide(Decision::Deny),
        (RequestKind::Approval, _) => {
            Respond { note: Some(line.to_owned()), ..decide(Decision::Deny) }
        }
    })
}
