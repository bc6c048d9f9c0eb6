//! The useful part of a script's output: its end, and what looks like failures before that.

use std::collections::VecDeque;

use crate::task::text;

const PART_BYTES: usize = 4000;
const LINE_BYTES: usize = 400;
/// How many lines after a failure's first are kept with it.
const CONTEXT: usize = 12;
/// As test runners and compilers write them. In lower case, the words are often in a test's name.
const SIGNS: [&str; 12] = [
    "FAIL",
    "Error",
    "ERROR",
    "error:",
    "error[",
    "error TS",
    "panicked",
    "not ok",
    "Traceback",
    "✗",
    "✖",
    "●",
];

#[derive(Debug, Default)]
pub struct Excerpt {
    /// How many lines have not been shown as progress.
    unshown: usize,
    /// Whether one of them has more than a rule or a spinner.
    pub has_news: bool,
    partial: Vec<u8>,
    tail: VecDeque<String>,
    tail_bytes: usize,
    findings: String,
    /// How many of the next lines that leave the tail are still context.
    context: usize,
    is_in_gap: bool,
}

impl Excerpt {
    /// Returns whether there was anything.
    pub fn add(&mut self, bytes: &[u8]) -> bool {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = (4 * LINE_BYTES).saturating_sub(self.partial.len());
            self.partial.extend(piece.iter().take(room));
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        !bytes.is_empty()
    }

    fn end_line(&mut self) {
        let whole = String::from_utf8_lossy(&std::mem::take(&mut self.partial)).into_owned();
        // A progress bar redraws its line.
        let last = text::plain(whole.trim_end().rsplit('\r').next().unwrap_or_default());
        let line = format!("{}\n", text::head(&last, LINE_BYTES));
        self.unshown += 1;
        self.has_news |= line.contains(char::is_alphanumeric);
        self.tail_bytes += line.len();
        self.tail.push_back(line);
        while let Some(old) = self.tail.pop_front_if(|_| self.tail_bytes > PART_BYTES) {
            self.tail_bytes -= old.len();
            self.consider(&old);
        }
    }

    /// The lines since the last call, or the end of them.
    pub fn take_news(&mut self) -> String {
        let (unshown, kept) = (std::mem::take(&mut self.unshown), self.tail.len());
        self.has_news = false;
        let lines = self.tail.range(kept.saturating_sub(unshown)..).map(String::as_str);
        (unshown > kept).then_some("…\n").into_iter().chain(lines).collect()
    }

    fn consider(&mut self, line: &str) {
        let has_passed =
            ["ok ", "# Subtest", "✓", "✔"].iter().any(|it| line.trim_start().starts_with(it));
        let is_sign = !has_passed && SIGNS.iter().any(|sign| line.contains(sign));
        self.context = if is_sign { CONTEXT + 1 } else { self.context.saturating_sub(1) };
        let is_kept = self.context > 0 && self.findings.len() + line.len() <= PART_BYTES;
        match (is_kept, std::mem::replace(&mut self.is_in_gap, !is_kept)) {
            (true, _) => self.findings += line,
            (false, false) => self.findings += "…\n",
            (false, true) => {}
        }
    }

    pub fn finish(mut self) -> String {
        self.end_line();
        self.findings.extend(self.tail);
        self.findings.trim_end().to_owned()
    }
}

#[test]
fn an_early_failure_and_the_end_outlast_the_noise_between() {
    let noise = "ok - a test of the Error path\n".repeat(5000);
    let all = format!(
        "{noise}\x1b[31mFAIL\x1b[0m sums\n  expected 3, got 4\n{noise}10%\r100%\r\n1 failed"
    );
    let mut excerpt = Excerpt::default();
    all.as_bytes().chunks(1000).for_each(|piece| _ = excerpt.add(piece));
    let kept = excerpt.finish();
    assert!(
        kept.starts_with("…\nFAIL sums\n  expected 3, got 4\n")
            && kept.ends_with("\n100%\n1 failed"),
        "{kept}"
    );
    assert!(kept.len() < 2 * PART_BYTES);
}

#[test]
fn each_line_is_news_once_and_a_gap_is_marked() {
    let mut excerpt = Excerpt::default();
    excerpt.add(b"\n----\n");
    assert!(!excerpt.has_news);
    excerpt.add(b"one\ntwo\nthr");
    assert_eq!(excerpt.take_news(), "\n----\none\ntwo\n");
    excerpt.add(b"ee\n");
    assert_eq!(excerpt.take_news(), "three\n");
    excerpt.add("much\n".repeat(5000).as_bytes());
    assert_eq!(excerpt.take_news(), format!("…\n{}", "much\n".repeat(PART_BYTES / 5)));
}
