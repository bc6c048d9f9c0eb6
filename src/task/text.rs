//! Making any bytes safe to show: cuts between characters, and no control codes.

use std::borrow::Cow;

use wide::u8x16;

/// The longest start of `text` that fits in `max` bytes.
pub fn head(text: &str, max: usize) -> &str {
    &text[..text.floor_char_boundary(max)]
}

/// The longest end of `text` that fits in `max` bytes.
pub fn tail(text: &str, max: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max))..]
}

/// `text` without escape sequences and control characters, but for newline and tab.
pub fn plain(text: &str) -> String {
    Stripper::default().strip(text).into_owned()
}

/// The first line of `text` that is not blank, plain and cut to about `max` bytes.
pub fn one_line(text: &str, max: usize) -> String {
    let text = plain(head(text.trim(), max.saturating_mul(4)));
    let line = head(text.lines().next().unwrap_or_default(), max).trim_end();
    let more = if line.len() < text.len() { "…" } else { "" };
    format!("{line}{more}")
}

/// A fingerprint of several texts, in hexadecimal.
pub fn digest(parts: &[&str]) -> String {
    use sha2::Digest;
    let mut hash = sha2::Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Adds the nearest known name to serde's complaint about an unknown field or variant, if it is
/// near enough to be what was meant.
pub fn suggest_field(complaint: &str) -> String {
    let mut quoted = complaint.split('`').skip(1).step_by(2);
    let Some(unknown) = quoted.next().filter(|_| complaint.starts_with("unknown ")) else {
        return complaint.to_owned();
    };
    let unknown = head(unknown, 64).to_lowercase();
    let likeness = |known: &str| {
        let part = known.split('_').any(|word| unknown.split(['_', '-']).any(|it| it == word));
        strsim::jaro_winkler(&unknown, known) + if part { 0.5 } else { 0.0 }
    };
    let near = quoted.filter(|known| likeness(known) >= 0.8);
    match near.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) => format!("{complaint}; did you mean `{nearest}`?"),
        None => complaint.to_owned(),
    }
}

/// Rejoins characters that a read has split.
#[derive(Debug, Default)]
pub struct Joiner {
    held: Vec<u8>,
}

impl Joiner {
    /// Returns what was held back and `bytes`, less a last character that is not whole yet.
    pub fn join(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.splice(..0, self.held.drain(..));
        self.held = bytes.split_off(whole_characters(&bytes));
        bytes
    }

    /// What is left when the stream ends.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

/// The length of `bytes` without a character that more bytes could complete.
fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(unfinished).unwrap_or(bytes.len())
}

/// Removes escape sequences and control characters from a stream.
///
/// A terminal's parser would not do: it lets an unfinished sequence swallow all later output.
/// Here a newline ends any sequence.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Stripper {
    #[default]
    Text,
    AfterReturn,
    Escape,
    Parameters,
    /// In a title, a link or the like, which runs to a terminator.
    Payload,
}

impl Stripper {
    /// Borrows exactly when nothing had to change.
    pub fn strip<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        if *self == Self::Text && is_plain(text) {
            return Cow::Borrowed(text);
        }
        let mut out = String::with_capacity(text.len());
        for c in text.chars() {
            *self = self.step(c, &mut out);
        }
        Cow::Owned(out)
    }

    fn step(self, c: char, out: &mut String) -> Self {
        match (self, c) {
            (_, '\x1b') => Self::Escape,
            (_, '\r') => Self::AfterReturn,
            (_, '\n') => {
                out.push(c);
                Self::Text
            }
            (Self::Escape, '[') | (Self::Parameters, ' '..='?') => Self::Parameters,
            (Self::Escape, ']' | 'P' | 'X' | '^' | '_') => Self::Payload,
            (Self::Escape, ' '..='/') => Self::Escape,
            (Self::Escape | Self::Parameters, _) | (Self::Payload, '\x07') => Self::Text,
            (Self::Payload, _) => Self::Payload,
            (_, c) if c.is_control() && c != '\t' => self,
            (Self::Text, c) => {
                out.push(c);
                Self::Text
            }
            // A progress bar redraws its line; show each drawing on a line of its own.
            (Self::AfterReturn, c) => {
                out.extend(['\n', c]);
                Self::Text
            }
        }
    }
}

/// May say no to plain text. Every byte of output passes here, so it looks at 16 at a time.
fn is_plain(text: &str) -> bool {
    let block_is_plain = |block: &[u8; 16]| {
        let bytes = u8x16::from_array(*block);
        let is = |byte| bytes.simd_eq(u8x16::splat(byte));
        let control = bytes.simd_lt(u8x16::splat(b' ')) & !(is(b'\n') | is(b'\t'));
        // 0xc2 starts the control characters U+0080 to U+009F, among others.
        (control | is(0x7f) | is(0xc2)).none()
    };
    let (blocks, rest) = text.as_bytes().as_chunks();
    let mut last = [b' '; 16];
    last[..rest.len()].copy_from_slice(rest);
    blocks.iter().all(block_is_plain) && block_is_plain(&last)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escape_sequences_go_and_text_stays() {
        let cases = [
            ("\x1b[1;31mred\x1b[0m\ttab £5", "red\ttab £5"),
            ("\x1b]0;title\x07a\x1b]8;;url\x1b\\b", "ab"),
            ("\x1b]never ended\nnext", "\nnext"),
            ("a\r\nb\r\r\n10%\r20%", "a\nb\n10%\n20%"),
            ("\x1b(Bx\0\x08\u{9b}y", "xy"),
        ];
        for (input, expected) in cases {
            assert_eq!(plain(input), expected);
        }
    }

    #[test]
    fn a_control_character_is_noticed_wherever_it_is() {
        for c in ('\0'..='\u{9f}').chain(['é', '語']) {
            let allowed = !c.is_control() || c == '\n' || c == '\t';
            for at in 0..40 {
                let mut text = "x".repeat(40);
                text.insert(at, c);
                assert_eq!(is_plain(&text), allowed, "{text:?}");
            }
        }
    }

    #[test]
    fn one_line_marks_what_it_leaves_out() {
        assert_eq!(one_line("\n fix it \n", 20), "fix it");
        assert_eq!(one_line("fix it\nplease", 20), "fix it…");
        assert_eq!(one_line("ééé", 5), "éé…");
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn cuts_keep_as_many_whole_characters_as_fit(text: String, max in 0..64usize) {
            let (start, end) = (head(&text, max), tail(&text, max));
            prop_assert!(text.starts_with(start) && text.ends_with(end));
            for part in [start, end] {
                prop_assert!(part.len() <= max && (part == text || part.len() + 4 > max));
            }
        }

        #[test]
        fn how_reads_split_a_stream_makes_no_difference(
            parts in prop::collection::vec(prop_oneof![
                any::<Vec<u8>>(),
                "(\x1b\\[3|m|\x1b\\]|\x07|\r|\n|é|語|🦀){0,8}".prop_map(String::into_bytes),
            ], 0..8),
            size in 1..9usize,
        ) {
            let bytes = parts.concat();
            let (mut joiner, mut stripper) = (Joiner::default(), Stripper::default());
            let mut pieces: Vec<_> = bytes.chunks(size).map(|b| joiner.join(b.to_vec())).collect();
            pieces.push(joiner.finish());
            prop_assert_eq!(&pieces.concat(), &bytes);
            let text: String =
                pieces.iter().map(|b| stripper.strip(&String::from_utf8_lossy(b)).into_owned()).collect();
            prop_assert!(text.chars().all(|c| !c.is_control() || c == '\n' || c == '\t'));
            prop_assert_eq!(text, plain(&String::from_utf8_lossy(&bytes)));
        }
    }
}
