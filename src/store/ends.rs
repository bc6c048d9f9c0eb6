//! The start or the end of a file, read at a cost that does not depend on its length.

use std::{io, path::Path};

use fs_err::File;

use super::lines::read_range;
use crate::{os, task::text};

/// Part of a text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cut {
    pub text: String,
    pub truncated: bool,
}

impl Cut {
    /// The end of `bytes`, which may begin inside a character if there is `more_before`.
    pub(super) fn tail(bytes: &[u8], max: usize, more_before: bool, clean: bool) -> Self {
        let inside = |byte: &&u8| more_before && **byte & 0xc0 == 0x80;
        let whole =
            String::from_utf8_lossy(&bytes[bytes.iter().take(3).take_while(inside).count()..]);
        let whole = if clean { text::plain(&whole).into() } else { whole };
        Self {
            text: text::tail(&whole, max).to_owned(),
            truncated: more_before || whole.len() > max,
        }
    }
}

/// Opens a file that need not exist yet, and gives its length.
fn open(path: &Path) -> io::Result<Option<(File, u64)>> {
    match os::open_plain(path) {
        Ok(file) => file.metadata().map(|metadata| Some((file, metadata.len()))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn file_head(path: &Path, max: usize) -> io::Result<Cut> {
    let Some((file, length)) = open(path)? else { return Ok(Cut::default()) };
    // A few bytes more, so that the cut and not the read decides about the last character.
    let bytes = read_range(&file, 0, length.min(max as u64 + 4))?;
    let whole = String::from_utf8_lossy(&bytes);
    Ok(Cut { text: text::head(&whole, max).to_owned(), truncated: whole.len() > max })
}

/// The end of a file as plain text.
pub fn file_tail(path: &Path, max: usize) -> io::Result<Cut> {
    let Some((file, length)) = open(path)? else { return Ok(Cut::default()) };
    // Escape codes take room in the file and none in the result.
    let start = length.saturating_sub(2 * max as u64 + 256);
    Ok(Cut::tail(&read_range(&file, start, length)?, max, start > 0, true))
}
