//! Edits shown as patches, for people to read.

pub fn patch_header(from: &str, to: &str) -> String {
    format!("--- {from}\n+++ {to}\n")
}

/// The lines of a patch that replaces `old` with `new`.
pub fn hunk(old: &str, new: &str) -> String {
    let removed = old.lines().map(|line| format!("-{line}\n"));
    removed.chain(new.lines().map(|line| format!("+{line}\n"))).collect()
}
