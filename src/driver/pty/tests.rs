use std::{path::Path, time::Duration};

use proptest::prelude::*;

use super::{Pty, SETTLE, typing};
use crate::{
    config::Config,
    driver::{Action, Driver, Ending, Prompt, Setup, testing::setup},
    task::{Mode, Protocol, Reason},
};

const PYTHON: &str = r"prompt = '^(>>>|\.\.\.) $'";

fn config(settings: &str) -> Result<Config, String> {
    let source = format!("[agents.t]\nprotocol='pty'\ncommand=['t']\n[agents.t.pty]\n{settings}");
    Config::parse(&source, Path::new("config.toml")).map_err(|error| error.to_string())
}

/// Plays the program and the keeper's timer.
struct Bench {
    driver: Pty,
    keys: String,
    timer: Option<Duration>,
    actions: Vec<Action>,
}

impl Bench {
    fn start(settings: &str, message: &str) -> Self {
        let profile = config(settings).unwrap().agents["t"].clone();
        let driver = Pty::new(Setup { profile, ..setup(Protocol::Pty, Mode::Full) });
        let mut bench = Self { driver, keys: String::new(), timer: None, actions: Vec::new() };
        bench.say(1, message);
        bench
    }

    /// Starts, shows `greeting`, and lets the message be typed.
    fn typed(settings: &str, greeting: &str, message: &str) -> Self {
        let mut bench = Self::start(settings, message);
        bench.prints(greeting).waits().waits();
        bench
    }

    fn call(&mut self, call: impl FnOnce(&mut Pty, &mut Vec<Action>)) -> &mut Self {
        let mut out = Vec::new();
        call(&mut self.driver, &mut out);
        for action in out {
            match action {
                Action::Write(keys) => self.keys += &String::from_utf8(keys).unwrap(),
                Action::WakeAfter(wait) => self.timer = Some(wait),
                action => self.actions.push(action),
            }
        }
        self
    }

    fn say(&mut self, id: u64, text: &str) -> &mut Self {
        let prompt = Prompt { id, text: text.to_owned(), images: Vec::new() };
        self.call(|driver, out| driver.deliver(prompt, out))
    }

    fn prints(&mut self, text: &str) -> &mut Self {
        self.call(|driver, out| driver.terminal_output(text.replace('\n', "\r\n").as_bytes(), out))
    }

    fn waits(&mut self) -> &mut Self {
        if self.timer.take().is_some() { self.call(Pty::wake) } else { self }
    }

    fn ending(&self) -> Option<(Ending, &str)> {
        match self.actions.last()? {
            Action::TurnEnded { ending, answer } => Some((ending.clone(), answer.as_deref()?)),
            _ => None,
        }
    }

    fn answer(&self) -> Option<&str> {
        self.ending().filter(|(ending, _)| *ending == Ending::Success).map(|(_, answer)| answer)
    }
}

#[test]
fn nothing_is_typed_until_the_prompt_stands_and_enter_comes_apart() {
    let mut bench = Bench::start(PYTHON, "1 + 1\n");
    bench.prints("Python\n>>> ");
    assert_eq!((bench.keys.as_str(), bench.timer), ("", Some(SETTLE)));
    assert_eq!(bench.waits().keys, "1 + 1");
    assert_eq!(bench.waits().keys, "1 + 1\r");
    assert_eq!(bench.prints("1 + 1\n2\n>>> ").waits().answer(), Some("2"));
}

#[test]
fn a_prompt_that_never_comes_is_an_error_that_shows_what_did() {
    let mut bench = Bench::start(PYTHON, "1");
    let Some(Action::Fatal(failure)) = bench.prints("login: ").waits().actions.last() else {
        panic!()
    };
    assert_eq!(failure.reason, Reason::Protocol);
    assert!(failure.problem.message.contains("\"login: \""));
}

#[test]
fn neither_the_old_prompt_nor_a_passing_one_nor_silence_ends_a_turn() {
    let mut bench = Bench::typed(PYTHON, ">>> ", "a = 1\nwork(a)");
    assert_eq!(bench.waits().answer(), None);
    assert_eq!(bench.prints("a = 1\n>>> ").prints("work(a)\n").waits().answer(), None);
    assert_eq!(bench.prints("done\n>>> ").waits().answer(), Some("done"));
}

#[test]
fn with_no_pattern_a_quiet_period_ends_the_turn() {
    let mut bench = Bench::typed("quiet = '3s'", "hello\nyou> ", "hi");
    bench.prints("hi\nyou said hi\nyou> ");
    assert_eq!(bench.timer, Some(Duration::from_secs(3)));
    assert_eq!(bench.waits().answer(), Some("you said hi"));
}

#[test]
fn the_answer_is_what_a_person_would_have_seen() {
    let long: Vec<_> = (0..100).map(|n| format!("{n}{}", "x".repeat(n))).collect();
    let long = long.join("\n");
    for (printed, answer) in [
        ("go\n\x1b[31m 10%\r100%\x1b[0m\n\n  é\n>>> ", "100%\n\n  é"),
        ("go\nno newline>>> ", "no newline"),
        ("go\n... ", ""),
        ("go\ngo\n>>> ", "go"),
        ("\nno echo of go\n>>> ", ">>>\nno echo of go"),
        ("go\n\x1b[H\x1b[2Jcleared\n>>> ", "cleared"),
        (&format!("go\n{long}\n>>> "), &long),
        ("go\n\x1b[?1049h\x1b[2;3Hfull screen\n>>> ", "\n  full screen\n>>>"),
    ] {
        let settings = format!("{PYTHON}\nquiet = 1\nrows = 5\ncolumns = 20");
        let mut bench = Bench::typed(&settings, "1\n2\n3\n4\n5\n6\n>>> ", "go");
        assert_eq!(bench.prints(printed).waits().answer(), Some(answer), "{printed:?}");
    }
}

#[test]
fn several_lines_are_one_paste_which_the_text_cannot_end() {
    let message = "a\r\n\tb\x1b[201~\x03\x7f\u{9b}";
    let pasted = Bench::typed("", "\x1b[?2004h", message).keys;
    assert_eq!(pasted, "\x1b[200~a\r\tb^[[201~^C^?\\u{9b}\x1b[201~\r");
    assert_eq!(Bench::typed("", "", message).keys, "a\r    b^[[201~^C^?\\u{9b}\r");
    assert_eq!(Bench::typed("", "\x1b[?2004h", ":wq").keys, ":wq\r");
}

#[test]
fn queries_are_answered_even_when_split() {
    let mut bench = Bench::start(PYTHON, "1");
    bench.prints("\nab\x1b[").prints("6n\x1b[?u\x1b[c\x1b[18t\x1b]11;?\x07");
    assert_eq!(bench.keys, "\x1b[2;3R\x1b[?62;22c\x1b[8;40;120t\x1b]11;rgb:0000/0000/0000\x1b\\");
}

#[test]
fn a_message_in_a_turn_is_typed_into_it() {
    let mut bench = Bench::typed(PYTHON, ">>> ", "input('name? ')");
    bench.prints("input('name? ')\nname? ").say(2, "Red").waits();
    assert_eq!(bench.keys, "input('name? ')\rRed\r");
    assert_eq!(bench.actions.last(), Some(&Action::Delivered(2)));
    assert_eq!(bench.prints("Red\n'Red'\n>>> ").waits().answer(), Some("'Red'"));
}

#[test]
fn an_interrupt_is_ctrl_c_and_the_next_message_waits_for_the_prompt() {
    let mut bench = Bench::typed(PYTHON, ">>> ", "spin()");
    bench.prints("spin()\n").call(Pty::interrupt).say(2, "next");
    assert_eq!(bench.keys, "spin()\r\x03");
    bench.prints("^C\n>>> ").waits();
    let ended = Action::TurnEnded { ending: Ending::Interrupted, answer: Some("^C".to_owned()) };
    assert!(bench.actions.ends_with(&[ended, Action::Delivered(2)]));
}

#[test]
fn only_leaving_with_zero_after_the_message_ends_a_turn_well() {
    let leaves = |bench: &mut Bench, code| {
        bench.call(|driver, out| driver.exited(code, "", out)).answer().map(str::to_owned)
    };
    let typed = || Bench::typed(PYTHON, ">>> ", "exit()");
    assert_eq!(leaves(typed().prints("exit()\nbye\n"), Some(0)).as_deref(), Some("bye"));
    assert_eq!(leaves(&mut typed(), Some(1)), None);
    assert_eq!(leaves(&mut Bench::start(PYTHON, "1"), Some(0)), None);
}

#[test]
fn bad_settings_are_refused_with_their_line() {
    for (setting, complaint) in [("prompt = '('", "not a regular"), ("rows = 0", "from 2 to 1000")]
    {
        let error = config(setting).unwrap_err();
        assert!(error.starts_with("config.toml:5:") && error.contains(complaint), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn no_message_presses_a_control_key(message in r"[\x00-\x20\x7f-\xa0a-c\[~]{0,30}") {
        let keys = String::from_utf8(typing::keys(&typing::harmless(&message), false)).unwrap();
        prop_assert!(keys.chars().all(|c| c == '\r' || !c.is_control()));
    }

    #[test]
    fn any_output_ends_in_a_plain_answer(
        pieces in prop::collection::vec(r"\x1b\[\??[0-9;]{0,5}[@-~]|\x1b.|[\x00-\x20a-cé漢]{1,9}", 0..40),
    ) {
        let mut bench = Bench::typed("rows = 2\ncolumns = 3", "", "a");
        for piece in &pieces {
            bench.prints(piece);
        }
        let answer = bench.waits().answer().unwrap();
        prop_assert!(answer.chars().all(|c| c == '\n' || !c.is_control()), "{answer:?}");
    }
}
