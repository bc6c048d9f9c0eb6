//! Cuts a protocol's stream into lines, in bounded memory whatever their length.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::PathBuf,
};

/// A line that outgrows this goes on in a temporary file.
const MEMORY_BYTES: usize = 1024 * 1024;

#[derive(Debug)]
pub enum Line {
    Whole(Vec<u8>),
    /// Too long to parse: a file to read it from, and its length.
    Huge(File, u64),
}

#[derive(Debug)]
pub struct Framer {
    spill_dir: PathBuf,
    memory_bytes: usize,
    longest: u64,
    buffer: Vec<u8>,
    spill: Option<File>,
}

impl Framer {
    pub fn new(spill_dir: PathBuf, longest: u64) -> Self {
        let memory_bytes = MEMORY_BYTES.min(longest.try_into().unwrap_or(usize::MAX));
        Self { spill_dir, memory_bytes, longest, buffer: Vec::new(), spill: None }
    }

    /// Returns the lines that `bytes` completes, without their newlines.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<Vec<Line>> {
        let mut lines = Vec::new();
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.buffer.extend_from_slice(part.strip_suffix(b"\n").unwrap_or(part));
            if self.buffer.len() > self.memory_bytes {
                let spill = match &mut self.spill {
                    Some(spill) => spill,
                    none => none.insert(tempfile::tempfile_in(&self.spill_dir)?),
                };
                spill.write_all(&self.buffer)?;
                self.buffer.clear();
            }
            if part.ends_with(b"\n") {
                lines.extend(self.finish()?);
            }
        }
        Ok(lines)
    }

    /// Bytes of the line that has not ended yet.
    pub fn unfinished(&mut self) -> io::Result<u64> {
        let spilled = self.spill.as_mut().map_or(Ok(0), File::stream_position)?;
        Ok(spilled + self.buffer.len() as u64)
    }

    /// Ends the current line. An empty one is nothing.
    pub fn finish(&mut self) -> io::Result<Option<Line>> {
        let length = self.unfinished()?;
        let mut line = std::mem::take(&mut self.buffer);
        if let Some(mut spill) = self.spill.take() {
            spill.write_all(&line)?;
            spill.rewind()?;
            if length > self.longest {
                return Ok(Some(Line::Huge(spill, length)));
            }
            line.clear();
            spill.read_to_end(&mut line)?;
        }
        Ok((length > 0).then_some(Line::Whole(line)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn lines_come_out_whole_however_they_are_split_or_spilled(
            bytes in prop::collection::vec(prop_oneof![1 => Just(b'\n'), 12 => any::<u8>()], 0..400),
            size in 1..50usize,
            longest in 1..40u64,
        ) {
            let mut framer = Framer::new(std::env::temp_dir(), longest);
            framer.memory_bytes = framer.memory_bytes.min(8);
            let mut lines: Vec<_> = bytes.chunks(size).flat_map(|b| framer.push(b).unwrap()).collect();
            lines.extend(framer.finish().unwrap());
            let lines: Vec<Vec<u8>> = lines.into_iter().map(|line| match line {
                Line::Whole(line) => line,
                Line::Huge(mut file, length) => {
                    let mut line = Vec::new();
                    file.read_to_end(&mut line).unwrap();
                    assert!(length > longest && length == line.len() as u64);
                    line
                }
            }).collect();
            let expected: Vec<_> = bytes.split(|b| *b == b'\n').filter(|l| !l.is_empty()).collect();
            prop_assert_eq!(lines, expected);
        }
    }
}
