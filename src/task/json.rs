//! Bounds on JSON, before it is parsed: each value takes some seventy bytes of memory, and each
//! level of nesting takes stack.

/// Where a stream of JSON has got to. It does not validate.
#[derive(Debug, Clone, Copy, Default)]
struct Scanner {
    in_string: bool,
    escaped: bool,
    depth: usize,
    values: usize,
}

impl Scanner {
    fn step(&mut self, byte: u8) {
        match (self.in_string, byte) {
            _ if std::mem::take(&mut self.escaped) => {}
            (true, b'\\') => self.escaped = true,
            (_, b'"') => self.in_string = !self.in_string,
            (false, b'[' | b'{') => (self.depth, self.values) = (self.depth + 1, self.values + 1),
            (false, b']' | b'}') => self.depth = self.depth.saturating_sub(1),
            (false, b',') => self.values += 1,
            _ => {}
        }
    }
}

/// The deepest nesting in `json`, and about how many values it has.
pub fn measure(json: &[u8]) -> (usize, usize) {
    let (mut scanner, mut deepest) = (Scanner::default(), 0);
    for byte in json {
        scanner.step(*byte);
        deepest = deepest.max(scanner.depth);
    }
    (deepest, scanner.values)
}

/// Copies JSON of any size into JSON that is cheap to parse. It keeps the start of each string,
/// list and object, so the fields that say what a line is about survive its bulk.
#[derive(Debug)]
pub struct Shrinker {
    scanner: Scanner,
    out: Vec<u8>,
    longest_string: usize,
    /// Where the open string begins in `out`, or where it was cut.
    string: Text,
    /// How many entries each open list or object has kept.
    entries: Vec<usize>,
    kept: usize,
    /// The depth of the list or object whose rest is being left out.
    skipping: Option<usize>,
}

#[derive(Debug, Clone, Copy)]
enum Text {
    From(usize),
    Cut,
}

impl Shrinker {
    /// Ends a string that was cut.
    pub const MARK: &str = "… (cut by subagentd)";
    /// Within serde_json's own limit of 128.
    pub const DEEPEST: usize = 100;
    pub const MOST_VALUES: usize = 100_000;
    /// What a list or an object keeps even when the values, or the bytes, are used up.
    const FEW: usize = 64;

    /// Strings are cut at `longest_string` bytes, and much sooner once four of that size are kept.
    pub fn new(longest_string: usize) -> Self {
        let (scanner, out, entries) = Default::default();
        Self { scanner, out, longest_string, string: Text::Cut, entries, kept: 0, skipping: None }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            // Only what is not JSON, or is endless spaces or digits, gets this far.
            if self.is_full(3) {
                return;
            }
            let before = self.scanner;
            self.scanner.step(byte);
            match self.skipping {
                Some(depth) if self.scanner.depth >= depth => {}
                Some(_) => {
                    self.skipping = None;
                    self.copy_structure(byte);
                }
                None if before.in_string && self.scanner.in_string => self.copy_text(byte, before),
                None => self.copy_structure(byte),
            }
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.out
    }

    fn is_full(&self, times: usize) -> bool {
        self.kept > times * Self::MOST_VALUES
            || self.out.len() > self.longest_string.saturating_mul(4 * times)
    }

    fn copy_structure(&mut self, byte: u8) {
        let depth = self.scanner.depth;
        match byte {
            b'"' => self.string = Text::From(self.out.len()),
            b'[' | b'{' => {
                self.entries.push(1);
                self.kept += 1;
                self.skipping = (depth > Self::DEEPEST).then_some(depth);
            }
            b']' | b'}' => drop(self.entries.pop()),
            b',' => {
                let entries = self.entries.last().copied().unwrap_or(0);
                // Few entries at each of many levels are still many, hence the second bound.
                if (entries >= Self::FEW && self.is_full(1)) || (depth > 2 && self.is_full(2)) {
                    return self.skipping = Some(depth);
                }
                self.entries.last_mut().into_iter().for_each(|entries| *entries += 1);
                self.kept += 1;
            }
            _ => {}
        }
        self.out.push(byte);
    }

    fn copy_text(&mut self, byte: u8, before: Scanner) {
        let Text::From(start) = self.string else { return };
        let room = if self.is_full(1) { 1024 } else { self.longest_string };
        if self.out.len() - start <= room {
            return self.out.push(byte);
        }
        // Not inside an escape, of which `\uXXXX` is the longest. A character that is cut in
        // half is left for the parser's caller to mend.
        let mut last = self.out.iter().rev().take(5);
        let backslashes = last.clone().take_while(|byte| **byte == b'\\').count();
        let whole = !before.escaped && (backslashes > 0 || last.all(|byte| *byte != b'\\'));
        let next_escape = !before.escaped && byte == b'\\';
        if whole || next_escape {
            self.out.extend_from_slice(Self::MARK.as_bytes());
            self.string = Text::Cut;
        } else {
            self.out.push(byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn shrink(json: &str, longest_string: usize) -> Value {
        let mut shrinker = Shrinker::new(longest_string);
        json.as_bytes().chunks(7).for_each(|bytes| shrinker.push(bytes));
        serde_json::from_str(&String::from_utf8_lossy(&shrinker.finish())).unwrap()
    }

    #[test]
    fn the_fields_after_the_bulk_survive_it() {
        let deep = format!("{}1{}", "[".repeat(5000), "]".repeat(5000));
        let numbers = format!("[{}0]", "0,".repeat(1_000_000));
        let line = format!(r#"{{"a":{deep},"b":{numbers},"c":{{"d":"]\"","e":2}},"type":"end"}}"#);
        assert_eq!(measure(line.as_bytes()), (5001, 1_005_007));
        let shrunk = shrink(&line, usize::MAX);
        assert!(shrunk["b"].as_array().unwrap().len() <= Shrinker::MOST_VALUES);
        assert_eq!((&shrunk["c"], &shrunk["type"]), (&json!({"d": "]\"", "e": 2}), &json!("end")));
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_string_is_cut_between_escapes(text in "[a\\\\\"\n\u{1}]{0,80}", room in 30..60usize) {
            let shrunk = shrink(&json!([text, 1]).to_string(), room);
            let kept = shrunk[0].as_str().unwrap();
            let start = kept.strip_suffix(Shrinker::MARK);
            prop_assert!(start.map_or(kept == text, |start| text.starts_with(start)));
            prop_assert!(start.unwrap_or(kept).len() <= room + 6 && shrunk[1] == 1);
        }
    }
}
