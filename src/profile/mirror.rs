//! A stand-in for the directory in which a CLI keeps the user's files.
//!
//! Some CLIs read what the user has allowed for good from one file there, which no flag or variable
//! outranks. The mirror has our settings in place of that file, and links to all the rest, so the
//! user's login, skills and sessions are still the CLI's.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use fs_err::{self as fs, os::unix::fs::symlink};
use serde::{Deserialize, Serialize};

use super::locate::Env;
use crate::os::create_private_dir;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MirrorSpec {
    /// Tells the CLI where the mirror is.
    pub variable: String,
    /// The file within it that `acp.settings` replaces.
    pub settings: PathBuf,
    /// For each directory within it, the user's: the first of these whose variable is set.
    pub dirs: BTreeMap<PathBuf, Vec<String>>,
}

impl MirrorSpec {
    pub fn at(&self, root: &Path, env: Env) -> Mirror {
        let dirs = self.dirs.iter().map(|(name, choices)| {
            let choices: Vec<_> = choices.iter().map(String::as_str).collect();
            (root.join(name).components().collect(), env.path(&choices))
        });
        Mirror { root: root.to_owned(), settings: root.join(&self.settings), dirs: dirs.collect() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    root: PathBuf,
    pub settings: PathBuf,
    dirs: BTreeMap<PathBuf, PathBuf>,
}

impl Mirror {
    /// Makes all of it but the settings, afresh: the CLI may have replaced a link with a file.
    pub fn build(&self) -> io::Result<()> {
        if self.root.exists() {
            fs::remove_dir_all(&self.root)?;
        }
        create_private_dir(self.settings.parent().unwrap_or(&self.root))?;
        for (ours, users) in &self.dirs {
            // Or what the CLI saves there would go with the mirror.
            create_private_dir(users)?;
            if self.settings.parent() != Some(ours) {
                symlink(users, ours)?;
                continue;
            }
            for entry in fs::read_dir(users)? {
                let entry = entry?;
                let link = ours.join(entry.file_name());
                if link != self.settings && !self.dirs.contains_key(&link) {
                    symlink(entry.path(), link)?;
                }
            }
        }
        Ok(())
    }
}

#[test]
fn it_links_to_all_but_the_settings_and_removes_nothing_of_the_users() {
    let temp = tempfile::tempdir().unwrap();
    let (root, users) = (temp.path().join("mirror"), temp.path().join("users"));
    let spec = "variable = 'X'\nsettings = 'rules'\n\
                dirs = { '.' = ['$NO_SUCH/x', '$USERS'], sessions = ['$USERS/sessions'] }";
    let env = BTreeMap::from([("USERS".to_owned(), users.display().to_string())]);
    let mirror = toml::from_str::<MirrorSpec>(spec).unwrap().at(&root, Env(&env));
    fs::create_dir(&users).unwrap();
    for name in ["rules", "login"] {
        fs::write(users.join(name), name).unwrap();
    }

    mirror.build().unwrap();
    fs::write(root.join("sessions/one"), "").unwrap();
    fs::remove_file(root.join("login")).unwrap();
    fs::write(root.join("login"), "stale").unwrap();
    mirror.build().unwrap();

    assert_eq!(fs::read_to_string(root.join("login")).unwrap(), "login");
    assert!(users.join("sessions/one").exists() && users.join("rules").exists());
    assert!(!mirror.settings.exists());
}
