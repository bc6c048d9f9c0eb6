//! Finds a profile's program.

use std::path::PathBuf;

use crate::config::Profile;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found {
    pub path: PathBuf,
    /// A directory to put first on the program's PATH, such as the one with its `node`.
    pub beside: Option<PathBuf>,
}

/// Looks on the disk each time and runs nothing, so that starting a task can afford it.
pub fn locate(profile: &Profile) -> Option<Found> {
    Some(Found { path: which::which(profile.program()).ok()?, beside: None })
}
