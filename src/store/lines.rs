//! Files of lines that are only appended to, and may end in half a line.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use super::durable;

const CHUNK: u64 = 8 * 1024;

/// Opens a log for its new writer, cutting off a line that the last one left torn.
pub fn open_for_append(path: &Path) -> io::Result<File> {
    let file = durable::private().read(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    let whole = line_start(&file, length)?;
    if whole < length {
        file.set_len(whole)?;
    }
    Ok(file)
}

/// The offset just after the last newline before `end`, or 0.
pub(super) fn line_start(file: &File, mut end: u64) -> io::Result<u64> {
    let mut chunk = [0; CHUNK as usize];
    while end > 0 {
        let start = end.saturating_sub(CHUNK);
        let chunk = &mut chunk[..(end - start) as usize];
        file.read_exact_at(chunk, start)?;
        if let Some(newline) = memchr::memrchr(b'\n', chunk) {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

pub(super) fn read_range(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

/// The whole lines of a file, last first, without their newlines.
pub(super) struct Backwards {
    file: File,
    /// Where `buffer` begins in the file.
    start: u64,
    /// Empty, or ends with a newline.
    buffer: Vec<u8>,
}

impl Backwards {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = crate::os::open_plain(path)?;
        let start = line_start(&file, file.metadata()?.len())?;
        Ok(Self { file, start, buffer: Vec::new() })
    }

    pub fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.buffer.is_empty() {
            if self.start == 0 {
                return Ok(None);
            }
            let from = line_start(&self.file, self.start.saturating_sub(CHUNK))?;
            self.buffer = read_range(&self.file, from, self.start)?;
            self.start = from;
        }
        self.buffer.pop();
        let start = memchr::memrchr(b'\n', &self.buffer).map_or(0, |newline| newline + 1);
        Ok(Some(self.buffer.split_off(start)))
    }
}
