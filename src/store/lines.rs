//! Files of lines that are only appended to, and may end in half a line.

use std::{io, path::Path};

use fs_err::{File, os::unix::fs::FileExt};

use super::durable;

/// Reads begin small, since the end of a file is mostly all that is wanted.
const FIRST_READ: u64 = 4 * 1024;
const LARGEST_READ: u64 = 128 * 1024;
/// Of a longer line, only the start is read unless the reader asks for more. Every event with
/// bounded text fits, however it is escaped.
pub(super) const LONG_LINE: u64 = 512 * 1024;
pub(super) const LINE_START: u64 = 1024;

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
    let mut size = 256;
    while end > 0 {
        let start = end.saturating_sub(size);
        if let Some(newline) = memchr::memrchr(b'\n', &read_range(file, start, end)?) {
            return Ok(start + newline as u64 + 1);
        }
        (end, size) = (start, LARGEST_READ.min(size * 8));
    }
    Ok(0)
}

pub fn read_range(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

/// Visits the lines between two line starts, last first, for as long as `visit` returns true. It
/// gets each line's offset, and the line without its newline.
pub(super) fn backwards(
    file: &File,
    floor: u64,
    mut end: u64,
    mut visit: impl FnMut(u64, &[u8]) -> bool,
) -> io::Result<()> {
    let mut size = FIRST_READ;
    while end > floor {
        let from = end.saturating_sub(size).max(floor);
        let (block, block_end) = (read_range(file, from, end - 1)?, end);
        let starts = memchr::memrchr_iter(b'\n', &block).map(|newline| newline + 1);
        for start in starts.chain((from == floor).then_some(0)) {
            if !visit(from + start as u64, &block[start..(end - 1 - from) as usize]) {
                return Ok(());
            }
            end = from + start as u64;
        }
        if end == block_end {
            let start = line_start(file, from)?.max(floor);
            let stop = if end - start > LONG_LINE { start + LINE_START } else { end - 1 };
            if !visit(start, &read_range(file, start, stop)?) {
                return Ok(());
            }
            end = start;
        }
        size = LARGEST_READ.min(size * 2);
    }
    Ok(())
}
