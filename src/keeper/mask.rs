//! Keeps a task's secrets out of its CLI's logs. A CLI quotes them when a server fails to start.

use std::{borrow::Cow, io};

use aho_corasick::{AhoCorasick, MatchKind};

use crate::task::PrivateOptions;

/// Of a line that has not ended, as much waits for its end.
const MOST_HELD: usize = 64 * 1024;

#[derive(Debug, Default)]
pub struct Mask {
    secrets: Option<AhoCorasick>,
    /// The end of a stream so far, which may be the start of a secret.
    held: Vec<u8>,
}

impl Mask {
    pub fn new(options: &PrivateOptions) -> io::Result<Self> {
        let in_json = |secret: &str| {
            let quoted = serde_json::json!(secret).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let all: Vec<_> = options.secrets().flat_map(|it| [it.to_owned(), in_json(it)]).collect();
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&all);
        let secrets = (!all.is_empty()).then(build).transpose().map_err(io::Error::other)?;
        Ok(Self { secrets, held: Vec::new() })
    }

    /// `None` if `bytes` has no secret.
    pub fn cover(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let secrets = self.secrets.as_ref().filter(|secrets| secrets.is_match(bytes))?;
        Some(secrets.replace_all_bytes(bytes, &vec!["…"; secrets.patterns_len()]))
    }

    /// Covers a stream, line by line.
    pub fn pass<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.secrets.is_none() {
            return bytes.into();
        }
        self.held.extend_from_slice(bytes);
        let lines = memchr::memrchr(b'\n', &self.held).map_or(0, |at| at + 1);
        let waits = self.held.len() - lines <= MOST_HELD;
        let rest = if waits { self.held.split_off(lines) } else { Vec::new() };
        let covered = self.finish();
        self.held = rest;
        covered.into()
    }

    /// The rest of the stream.
    pub fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        self.cover(&held).unwrap_or(held)
    }
}

#[test]
fn a_secret_is_covered_however_it_is_split_or_escaped() {
    let env = [("KEY", "top\"secret"), ("LEVEL", "1")].map(|(k, v)| (k.to_owned(), v.to_owned()));
    let mut mask = Mask::new(&PrivateOptions { env: env.into(), ..Default::default() }).unwrap();
    assert_eq!(mask.cover(br#"{"a": "top\"secret 1"}"#).unwrap(), r#"{"a": "… 1"}"#.as_bytes());
    let pieces = ["one\nkey top", "\"sec", "ret\nlast top\"secret"];
    let mut stream = pieces.map(|piece| mask.pass(piece.as_bytes()).into_owned()).concat();
    stream.extend(mask.finish());
    assert_eq!(stream, "one\nkey …\nlast …".as_bytes());
}
