//! Turns a message into keys, and finds the program's answer among their echoes.

use crate::profile::Pattern;

/// `message` with nothing in it that a terminal would take as a command. Enter follows every
/// message, so one last newline is dropped.
pub fn harmless(message: &str) -> String {
    let message = message.replace("\r\n", "\n");
    let mut text = String::with_capacity(message.len());
    for c in message.strip_suffix('\n').unwrap_or(&message).chars() {
        match c {
            '\n' | '\t' => text.push(c),
            _ if c.is_ascii_control() => text.extend(['^', char::from(c as u8 ^ 0x40)]),
            _ if c.is_control() => text.extend(c.escape_unicode()),
            _ => text.push(c),
        }
    }
    text
}

/// One line is typed, so that it can be a command to an editor or a pager; more are pasted.
pub fn keys(text: &str, takes_pastes: bool) -> Vec<u8> {
    let keys = text.replace('\n', "\r");
    if takes_pastes && text.contains(['\n', '\t']) {
        format!("\x1b[200~{keys}\x1b[201~").into_bytes()
    } else {
        // Outside a paste, Tab would complete whatever is before it.
        keys.replace('\t', "    ").into_bytes()
    }
}

/// What a turn began with, and what was typed in it.
#[derive(Debug, Default)]
pub struct Typed {
    /// The terminal's lines before the first key.
    pub before: Vec<String>,
    /// The line that the first key went to.
    pub prompt: String,
    pub lines: Vec<String>,
}

impl Typed {
    /// The lines that are new, less the echoes and the next prompt.
    pub fn answer(&self, mut lines: Vec<String>, pattern: Option<&Pattern>) -> String {
        let prompt = self.prompt.trim_end();
        let finished = self.before.len().saturating_sub(usize::from(!prompt.is_empty()));
        let old = self.before[..finished].iter().zip(&lines).take_while(|(a, b)| a == b).count();
        lines.drain(..old);

        // Lines lose their last spaces, which a pattern may well ask for.
        let is_prompt = |line: &str| {
            pattern.is_some_and(|p| p.0.is_match(line) || p.0.is_match(&format!("{line} ")))
        };
        if let Some(last) = lines.pop() {
            match last.strip_suffix(prompt).filter(|_| !prompt.is_empty()) {
                Some(unfinished_line) => lines.push(unfinished_line.to_owned()),
                None if is_prompt(&last) => {}
                None => lines.push(last),
            }
        }

        let mut typed = self.lines.iter().map(|line| squeeze(line)).filter(|l| !l.is_empty());
        let (mut expected, mut echoes) = (typed.next(), false);
        let mut blanks = self.lines.iter().filter(|line| line.trim().is_empty()).count();
        lines.retain(|line| {
            // The echo of a blank line is a bare prompt.
            if blanks > 0 && is_prompt(line) {
                blanks -= 1;
                return false;
            }
            let line = squeeze(line);
            let lead = expected.as_ref().and_then(|typed| line.strip_suffix(typed));
            // Once the program is known to echo, any prompt may lead a line.
            let is_echo = lead.is_some_and(|lead| echoes || lead == squeeze(prompt));
            if is_echo {
                (expected, echoes) = (typed.next(), true);
            }
            !is_echo
        });
        lines.join("\n").trim_matches('\n').to_owned()
    }
}

/// Without white space, which an echo does not keep as it was typed.
fn squeeze(line: &str) -> String {
    line.split_whitespace().collect()
}
