//! `stdout.jsonl` and `stderr.log`: every byte that the CLI prints, and the limit on them.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, Write},
    os::unix::fs::OpenOptionsExt,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::framing::{Framer, Line};
use crate::{
    config::Limits,
    os,
    store::{self, Pointer, TaskDir},
    task::text::{self, Joiner},
};

const PIECE_BYTES: usize = 64 * 1024;
const WRITE_BEHIND_BYTES: u64 = 8 * 1024 * 1024;

/// What a protocol's line turned out to be.
#[derive(Debug)]
pub enum Parsed {
    Json(Value),
    /// Stored, but of no use to the driver. With the notice that says so.
    Skipped(String),
}

#[derive(Debug)]
pub struct Capture {
    stdout: File,
    stderr: File,
    stdout_bytes: u64,
    stderr_bytes: u64,
    limit: u64,
    framer: Framer,
    buffer: Vec<u8>,
}

impl Capture {
    pub fn open(dir: &TaskDir, limits: &Limits) -> io::Result<Self> {
        let stdout = store::open_for_append(&dir.file(TaskDir::STDOUT))?;
        let mut options = File::options();
        let stderr =
            options.create(true).append(true).mode(0o600).open(dir.file(TaskDir::STDERR))?;
        Ok(Self {
            stdout_bytes: stdout.metadata()?.len(),
            stderr_bytes: stderr.metadata()?.len(),
            stdout,
            stderr,
            limit: limits.output_bytes,
            framer: Framer::new(dir.path().to_owned(), limits.line_bytes),
            buffer: Vec::new(),
        })
    }

    pub fn is_over_limit(&mut self) -> io::Result<bool> {
        Ok(self.stdout_bytes + self.stderr_bytes + self.framer.unfinished()? > self.limit)
    }

    pub fn is_flood(&self) -> bool {
        self.stdout_bytes >= Pointer::FROM
    }

    pub fn stderr(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stderr_bytes += bytes.len() as u64;
        self.stderr.write_all(bytes)
    }

    /// Stores output that is no protocol's, as one piece. Says where, if events may point there.
    pub fn piece(&mut self, bytes: &[u8]) -> io::Result<Option<Pointer>> {
        if bytes.is_empty() {
            return Ok(None);
        }
        let (mut line, mut pointer) = (std::mem::take(&mut self.buffer), None);
        line.clear();
        match str::from_utf8(bytes) {
            Ok(text) => {
                line.extend_from_slice(br#"{"text":"#);
                let start = line.len() as u64;
                json_escape_simd::escape_into(text, &mut line);
                let (offset, length) = (self.stdout_bytes + start, line.len() as u64 - start);
                pointer = (offset >= Pointer::FROM).then_some(Pointer { offset, length });
            }
            Err(_) => write!(line, r#"{{"base64":"{}""#, BASE64_STANDARD.encode(bytes))?,
        }
        line.extend_from_slice(b"}\n");
        let written = self.append(&line);
        self.buffer = line;
        written.map(|()| pointer)
    }

    /// Stores part of a protocol's stream; `None` ends it. Returns the lines that it completes.
    pub fn protocol(&mut self, bytes: Option<&[u8]>) -> io::Result<Vec<Parsed>> {
        let lines = match bytes {
            Some(bytes) => self.framer.push(bytes)?,
            None => self.framer.finish()?.into_iter().collect(),
        };
        lines.into_iter().map(|line| self.line(line)).collect()
    }

    fn line(&mut self, line: Line) -> io::Result<Parsed> {
        match line {
            Line::Whole(mut line) => {
                line.push(b'\n');
                if let Ok(json) = serde_json::from_slice(&line) {
                    return self.append(&line).map(|()| Parsed::Json(json));
                }
                self.pieces(&line[..])?;
                let line = String::from_utf8_lossy(&line);
                Ok(mend(&line).map(Parsed::Json).unwrap_or_else(|| {
                    let start = text::one_line(&line, 200);
                    Parsed::Skipped(format!("Skipped a line that is not JSON: {start}"))
                }))
            }
            Line::Huge(mut file, length) => {
                let is_json =
                    serde_json::from_reader::<_, IgnoredAny>(BufReader::new(&file)).is_ok();
                file.rewind()?;
                let mut line = file.chain(&b"\n"[..]);
                if is_json {
                    self.stdout_bytes += io::copy(&mut line, &mut self.stdout)?;
                } else {
                    self.pieces(line)?;
                }
                Ok(Parsed::Skipped(format!(
                    "Skipped a line of {length} bytes, too long to parse; it is in stdout.jsonl"
                )))
            }
        }
    }

    fn pieces(&mut self, mut source: impl Read) -> io::Result<()> {
        let (mut joiner, mut chunk) = (Joiner::default(), vec![0; PIECE_BYTES]);
        loop {
            match source.read(&mut chunk)? {
                0 => return self.piece(&joiner.finish()).map(drop),
                count => _ = self.piece(&joiner.join(&chunk[..count]))?,
            }
        }
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        self.stdout.write_all(line)?;
        let before = self.stdout_bytes;
        self.stdout_bytes += line.len() as u64;
        if before / WRITE_BEHIND_BYTES != self.stdout_bytes / WRITE_BEHIND_BYTES {
            os::write_behind(&self.stdout);
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.stdout.sync_data().and(self.stderr.sync_data())
    }
}

/// Reads a line that is JSON but for invalid UTF-8 or half a surrogate pair, which JavaScript
/// writes when it cuts a string inside an emoji. Losing such a line could lose the turn's end.
fn mend(line: &str) -> Option<Value> {
    let surrogate = r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.";
    let escapes = regex_lite::Regex::new(surrogate).ok().filter(|_| line.starts_with('{'))?;
    let mended = escapes.replace_all(line, |found: &regex_lite::Captures| {
        found.get(1).map_or(&found[0], |_| "\u{fffd}").to_owned()
    });
    serde_json::from_str(&mended).ok()
}
