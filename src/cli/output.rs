//! Writing to the user. Text passes through here on its way out, so that no agent or caller can
//! send the terminal an escape code, and the only colours are ours.

use std::{
    fmt::Write as _,
    io::{self, IsTerminal, Write},
};

use anyhow::{Context, Result};
use clap::builder::styling::AnsiColor;
pub use clap::builder::styling::Style;

use crate::task::text;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// The reader closed stdout, as `head` does. The command ends without an error.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct Closed;

/// Buffered text for stdout or stderr. Escape codes are stripped from each piece that is added.
#[derive(Debug)]
pub struct Page {
    text: String,
    colour: bool,
    for_stdout: bool,
}

impl Page {
    pub fn stdout() -> Self {
        Self { text: String::new(), colour: has_colour(&io::stdout()), for_stdout: true }
    }

    pub fn stderr() -> Self {
        Self { text: String::new(), colour: has_colour(&io::stderr()), for_stdout: false }
    }

    pub fn add(&mut self, style: Style, text: impl AsRef<str>) -> &mut Self {
        let (text, style) = (text::plain(text.as_ref()), if self.colour { style } else { PLAIN });
        if !text.is_empty() {
            let _ = write!(self.text, "{style}{text}{style:#}");
        }
        self
    }

    /// Adds `text`, and a newline unless it ends with one.
    pub fn line(&mut self, style: Style, text: impl AsRef<str>) -> &mut Self {
        let text = text::plain(text.as_ref());
        self.add(style, text.strip_suffix('\n').unwrap_or(&text)).add(PLAIN, "\n")
    }

    /// For a caller that draws it by itself.
    pub fn into_text(self) -> String {
        self.text
    }

    /// Writes the text and empties the buffer. Errors on stderr are ignored.
    pub fn show(&mut self) -> Result<()> {
        let text = std::mem::take(&mut self.text);
        if self.for_stdout {
            return write_raw(text.as_bytes());
        }
        let _ = io::stderr().write_all(text.as_bytes());
        Ok(())
    }
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    stream.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

/// Writes to stdout with no filter: for what is safe already, or goes to no terminal.
pub fn write_raw(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write to stdout"),
    }
}

/// Prints a line on stdout.
pub fn print(text: impl AsRef<str>) -> Result<()> {
    Page::stdout().line(PLAIN, text).show()
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(safe_json(&serde_json::to_string_pretty(value)?))
}

/// Prints a line on stderr.
pub fn tell(style: Style, text: impl AsRef<str>) {
    let _ = Page::stderr().line(style, text).show();
}

pub fn warn(text: impl AsRef<str>) {
    tell(YELLOW, format!("warning: {}", text.as_ref()));
}

pub fn complain(error: &anyhow::Error) {
    tell(PLAIN, format!("subagentd: {error:#}"));
}

/// The same JSON, but also escapes the control characters that JSON allows in a string.
pub fn safe_json(json: &str) -> String {
    escape_controls(json, |c| format!("\\u{:04x}", u32::from(c)))
}

/// For text that the user is to judge, such as a command or a patch. Stripping a sequence would
/// hide part of what is judged, so it is escaped instead.
pub fn escaped(text: &str) -> String {
    escape_controls(text, |c| c.escape_default().to_string())
}

fn escape_controls(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && c != '\n' && c != '\t') {
            out.push_str(&escape(c));
        } else {
            out.push(c);
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn safe_json_means_the_same_and_needs_no_stripping(text in "[\0-\u{ff}\u{202e}]*") {
            let json = safe_json(&serde_json::to_string(&text).unwrap());
            prop_assert_eq!(&text::plain(&json), &json);
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }

    #[test]
    fn what_a_sequence_would_hide_is_shown() {
        assert_eq!(
            escaped("ls\x1b]; rm x\x07\r\u{202e}é\n"),
            "ls\\u{1b}]; rm x\\u{7}\\r\\u{202e}é\n"
        );
    }
}
