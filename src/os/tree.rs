//! Removing a directory that an agent has worked in.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::Path,
};

/// Removes whatever is at `path`, if anything is. That includes directories that may not be
/// written to, as Go's module cache has.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    fs::remove_dir_all(path).or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(()),
        ErrorKind::NotADirectory => fs::remove_file(path),
        ErrorKind::PermissionDenied => {
            open_up(path);
            fs::remove_dir_all(path)
        }
        _ => Err(error),
    })
}

/// As far as it can: the removal names what is still in the way.
fn open_up(path: &Path) {
    let mut dirs = vec![path.to_owned()];
    while let Some(dir) = dirs.pop() {
        let _ = fs::set_permissions(&dir, Permissions::from_mode(0o700));
        let inside = fs::read_dir(dir).into_iter().flatten().flatten();
        let inside = inside.filter(|found| found.file_type().is_ok_and(|kind| kind.is_dir()));
        dirs.extend(inside.map(|found| found.path()));
    }
}
