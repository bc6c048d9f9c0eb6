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
    /// `make_dir` makes a directory that the CLI is to find at a path, and says where that really is.
    pub fn build(&self, make_dir: &dyn Fn(&Path) -> io::Result<PathBuf>) -> io::Result<()> {
        fs::remove_dir_all(make_dir(&self.root)?)?;
        let link = |target: &Path, ours: &Path| {
            let dir = make_dir(ours.parent().unwrap_or(ours))?;
            symlink(target, dir.join(ours.file_name().unwrap_or_default()))
        };
        make_dir(self.settings.parent().unwrap_or(&self.root))?;
        for (ours, users) in &self.dirs {
            // Or what the CLI saves there would go with the mirror.
            let real = make_dir(users)?;
            if self.settings.parent() != Some(ours) {
                link(users, ours)?;
                continue;
            }
            for entry in fs::read_dir(real)? {
                let name = entry?.file_name();
                let path = ours.join(&name);
                if path != self.settings && !self.dirs.contains_key(&path) {
                    link(&users.join(name), &path)?;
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
    let make_dir = |path: &Path| fs::create_dir_all(path).map(|()| path.to_owned());
    fs::create_dir(&users).unwrap();
    for name in ["rules", "login"] {
        fs::write(users.join(name), name).unwrap();
    }

    mirror.build(&make_dir).unwrap();
    fs::write(root.join("sessions/one"), "").unwrap();
    fs::remove_file(root.join("login")).unwrap();
    fs::write(root.join("login"), "stale").unwrap();
    mirror.build(&make_dir).unwrap();

    assert_eq!(fs::read_to_string(root.join("login")).unwrap(), "login");
    assert!(users.join("sessions/one").exists() && users.join("rules").exists());
    assert!(!mirror.settings.exists());
}
