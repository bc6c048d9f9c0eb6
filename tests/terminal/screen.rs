//! A command on a terminal of its own.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use crate::support::{BINARY, Machine, eventually, until};

const END: &str = "<end>";

pub struct Screen {
    child: Child,
    keyboard: File,
    terminal: File,
    shown: Arc<Mutex<Vec<u8>>>,
    /// How much of that has been expected already.
    passed: usize,
}

impl Screen {
    pub fn of(machine: &Machine, arguments: &[&str]) -> Self {
        Self::new(machine.program(BINARY).args(arguments))
    }

    pub fn new(command: &mut Command) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        // Clones, which no other test's child inherits.
        let [keyboard, terminal] =
            [pty.master, pty.slave].map(|end| File::from(end.try_clone().unwrap()));
        let end = || terminal.try_clone().unwrap();
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(io::stdin())?)
        };
        // SAFETY: it makes two system calls and allocates nothing.
        unsafe { command.pre_exec(take_terminal) };
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (shown, mut display) =
            (Arc::<Mutex<Vec<u8>>>::default(), keyboard.try_clone().unwrap());
        let sink = shown.clone();
        std::thread::spawn(move || {
            let mut piece = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut piece) {
                sink.lock().unwrap().extend(&piece[..count]);
            }
        });
        Self { child, keyboard, terminal, shown, passed: 0 }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap()).into_owned()
    }

    /// Waits for `words`, after what was last expected.
    pub fn expect(&mut self, words: &str) -> &mut Self {
        self.passed += eventually(words, || self.text()[self.passed..].find(words)) + words.len();
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the exit code, and returns all that was shown.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> String {
        let status = eventually("the command to end", || self.child.try_wait().unwrap());
        self.terminal.write_all(END.as_bytes()).unwrap();
        until("the last of its output", || self.text().ends_with(END));
        assert_eq!(status.code(), Some(code), "{}", self.text());
        self.text().replace(END, "").replace("\r\n", "\n")
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.text().escape_debug());
        }
    }
}
