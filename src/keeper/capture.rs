//! `stdout.jsonl` and `stderr.log`: every byte that the CLI prints, and the limit on them.

use std::{
    io::{self, BufReader, Read, Seek, Write},
    sync::LazyLock,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use fs_err::File;
use regex_lite::{Captures, Regex};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    flusher::Flusher,
    framing::{Framer, Line},
    mask::Mask,
};
use crate::{
    config::Limits,
    life::Output,
    store::{self, TaskDir},
    task::{
        Failure, Pointer, PrivateOptions, Reason,
        json::{self, Shrinker},
        text::{self, Joiner},
    },
};

const PIECE_BYTES: usize = 64 * 1024;
const FLUSH_BYTES: u64 = 8 * 1024 * 1024;
/// What a line over `limits.line_bytes` keeps of each string.
const LONGEST_STRING: usize = 1024 * 1024;
/// A CLI that prints nothing but lines to skip must cost little more than storing them.
const MOST_SKIP_NOTICES: u32 = 20;

#[derive(Debug)]
pub struct Capture {
    stdout: File,
    stderr: File,
    stdout_bytes: u64,
    stderr_bytes: u64,
    limits: Limits,
    /// For a protocol's lines. Other output is stored as it comes.
    framer: Option<Framer>,
    mask: Mask,
    joiner: Joiner,
    skipped: u32,
    /// The lines of one read, which are written together.
    unwritten: Vec<u8>,
    flusher: Flusher,
}

impl Capture {
    pub fn open(
        dir: &TaskDir,
        limits: &Limits,
        json_lines: bool,
        options: &PrivateOptions,
    ) -> io::Result<Self> {
        let stdout = store::open_for_append(&dir.file(TaskDir::STDOUT))?;
        let stderr = store::private().append(true).open(dir.file(TaskDir::STDERR))?;
        Ok(Self {
            stdout_bytes: stdout.metadata()?.len(),
            stderr_bytes: stderr.metadata()?.len(),
            stdout,
            stderr,
            limits: *limits,
            framer: json_lines.then(|| Framer::new(dir.path().to_owned(), limits.line_bytes)),
            // Any other output is the task's result, which is not ours to change.
            mask: if json_lines { Mask::new(options)? } else { Mask::default() },
            joiner: Joiner::default(),
            skipped: 0,
            unwritten: Vec::new(),
            flusher: Flusher::default(),
        })
    }

    pub fn check_limit(&mut self) -> Result<(), Failure> {
        let unfinished = self.framer.as_mut().map_or(Ok(0), Framer::unfinished);
        let (unfinished, limit) = (unfinished.unwrap_or(0), self.limits.output_bytes);
        match self.stdout_bytes + self.stderr_bytes + unfinished > limit {
            true => Err(Failure::new(
                Reason::OutputOverflow,
                format!("the output passed {limit} bytes"),
            )),
            false => Ok(()),
        }
    }

    pub fn is_flood(&self) -> bool {
        self.stdout_bytes >= Pointer::FROM
    }

    pub fn stderr_bytes(&self) -> u64 {
        self.stderr_bytes
    }

    /// Returns what was stored.
    pub fn stderr(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        self.stderr_bytes += bytes.len() as u64;
        let masked = self.mask.pass(bytes).into_owned();
        self.stderr.write_all(&masked).map(|()| masked)
    }

    /// Stores part of the stream, and returns what it completes.
    pub fn stdout(&mut self, bytes: Vec<u8>) -> io::Result<Vec<Output>> {
        let outputs = match &mut self.framer {
            Some(framer) => framer.push(&bytes).and_then(|lines| self.lines(lines))?,
            None => {
                let whole = self.joiner.join(bytes);
                self.plain(whole)
            }
        };
        self.write().map(|()| outputs)
    }

    /// Ends the stream, and syncs both files.
    pub fn finish(mut self) -> io::Result<Vec<Output>> {
        let outputs = match &mut self.framer {
            Some(framer) => framer.finish().and_then(|line| self.lines(line))?,
            None => {
                let rest = self.joiner.finish();
                self.plain(rest)
            }
        };
        self.write()?;
        self.stderr.write_all(&self.mask.finish())?;
        self.flusher.finish()?;
        self.stdout.sync_data().and(self.stderr.sync_data()).map(|()| outputs)
    }

    fn plain(&mut self, bytes: Vec<u8>) -> Vec<Output> {
        let stored = self.piece(&bytes);
        if bytes.is_empty() { Vec::new() } else { vec![Output::Bytes(bytes, stored)] }
    }

    /// Adds output that is no protocol's, as one piece. Says where, if events may point there.
    fn piece(&mut self, bytes: &[u8]) -> Option<Pointer> {
        let (line, mut pointer) = (&mut self.unwritten, None);
        match str::from_utf8(bytes) {
            Ok("") => return None,
            Ok(text) => {
                line.extend_from_slice(br#"{"text":"#);
                let start = line.len() as u64;
                json_escape_simd::escape_into(text, line);
                let (offset, length) = (self.stdout_bytes + start, line.len() as u64 - start);
                pointer = (offset >= Pointer::FROM).then_some(Pointer { offset, length });
            }
            Err(_) => {
                line.extend(format!(r#"{{"base64":"{}""#, BASE64_STANDARD.encode(bytes)).bytes())
            }
        }
        line.extend_from_slice(b"}\n");
        pointer
    }

    fn lines(&mut self, lines: impl IntoIterator<Item = Line>) -> io::Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for line in lines {
            outputs.extend(match line {
                Line::Whole(line) => self.line(line)?,
                Line::Huge(file, length) => self.huge_line(file, length)?,
            });
        }
        Ok(outputs)
    }

    fn line(&mut self, mut line: Vec<u8>) -> io::Result<Option<Output>> {
        line.push(b'\n');
        let is_object = line.trim_ascii_start().starts_with(b"{");
        let parsed = is_object.then(|| parse(&line)).flatten();
        // The driver gets the line as it was: a path or a command in it must stay true.
        let covered = self.mask.cover(&line);
        let verbatim = match (&parsed, &covered) {
            (Some((_, is_json)), None) => *is_json,
            _ => is_json(covered.as_ref().unwrap_or(&line)),
        };
        let line = covered.unwrap_or(line);
        if verbatim {
            self.unwritten.extend_from_slice(&line);
        } else if line.len() <= PIECE_BYTES {
            self.piece(&line);
        } else {
            self.pieces(&line[..])?;
        }
        Ok(match parsed {
            Some((output, _)) => Some(output),
            // JSON, but no message of any protocol.
            None if verbatim => None,
            None => self.skip(|| {
                let start = text::one_line(&String::from_utf8_lossy(&line), 200);
                format!("Skipped a line that is not JSON: {start}")
            }),
        })
    }

    fn huge_line(&mut self, mut file: std::fs::File, length: u64) -> io::Result<Option<Output>> {
        let is_json = serde_json::from_reader::<_, IgnoredAny>(BufReader::new(&file)).is_ok();
        let longest = usize::try_from(self.limits.line_bytes).unwrap_or(usize::MAX);
        let mut shrinker = Shrinker::new(LONGEST_STRING.min(longest));
        file.rewind()?;
        if is_json {
            self.in_pieces(file.chain(&b"\n"[..]), |capture, piece| {
                shrinker.push(piece);
                capture.unwritten.extend_from_slice(piece);
            })?;
        } else {
            self.pieces(file.chain(&b"\n"[..]))?;
        }
        Ok(mend(&shrinker.finish())
            .map(|line| Output::ShrunkLine(line, length))
            .or_else(|| self.skip(|| format!("Skipped a line of {length} bytes that is not JSON"))))
    }

    fn skip(&mut self, notice: impl FnOnce() -> String) -> Option<Output> {
        self.skipped = self.skipped.saturating_add(1);
        (self.skipped <= MOST_SKIP_NOTICES).then(|| Output::Skipped(notice()))
    }

    fn pieces(&mut self, source: impl Read) -> io::Result<()> {
        let mut joiner = Joiner::default();
        self.in_pieces(source, |capture, piece| _ = capture.piece(&joiner.join(piece.to_vec())))?;
        self.piece(&joiner.finish());
        Ok(())
    }

    /// Reads `source` piece by piece, and writes what `add` makes of each.
    fn in_pieces(
        &mut self,
        mut source: impl Read,
        mut add: impl FnMut(&mut Self, &[u8]),
    ) -> io::Result<()> {
        let mut piece = vec![0; PIECE_BYTES];
        loop {
            match source.read(&mut piece)? {
                0 => return Ok(()),
                count => add(self, &piece[..count]),
            }
            self.write()?;
        }
    }

    fn write(&mut self) -> io::Result<()> {
        self.stdout.write_all(&self.unwritten)?;
        let before = self.stdout_bytes;
        self.stdout_bytes += self.unwritten.len() as u64;
        self.unwritten.clear();
        self.unwritten.shrink_to(8 * PIECE_BYTES);
        if before / FLUSH_BYTES != self.stdout_bytes / FLUSH_BYTES {
            self.flusher.begin(&self.stdout)?;
        }
        Ok(())
    }
}

fn is_json(line: &[u8]) -> bool {
    str::from_utf8(line).is_ok_and(|line| serde_json::from_str::<IgnoredAny>(line).is_ok())
}

/// A protocol's message, in bounded memory. Also says whether the line is JSON as it stands.
fn parse(line: &[u8]) -> Option<(Output, bool)> {
    let (depth, values) = json::measure(line);
    if depth > Shrinker::DEEPEST || values > Shrinker::MOST_VALUES {
        let mut shrinker = Shrinker::new(usize::MAX);
        shrinker.push(line);
        let shrunk = Output::ShrunkLine(mend(&shrinker.finish())?, line.len() as u64 - 1);
        return Some((shrunk, is_json(line)));
    }
    match serde_json::from_slice(line) {
        Ok(json) => Some((Output::Line(json), true)),
        Err(_) => Some((Output::Line(mend(line)?), false)),
    }
}

/// Reads a line that is JSON but for invalid UTF-8 or half a surrogate pair, which JavaScript
/// writes when it cuts a string inside an emoji. Losing such a line could lose the turn's end.
fn mend(line: &[u8]) -> Option<Value> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.")
            .expect("the pattern is fixed")
    });
    let line = String::from_utf8_lossy(line);
    serde_json::from_str(&line).ok().or_else(|| {
        // Far quicker than the pattern, and it turns down what is wrong in any other way.
        serde_json::from_str::<IgnoredAny>(&line).ok()?;
        let whole = |found: &Captures| found.get(1).map_or(&found[0], |_| "\u{fffd}").to_owned();
        serde_json::from_str(&ESCAPE.replace_all(&line, whole)).ok()
    })
}
