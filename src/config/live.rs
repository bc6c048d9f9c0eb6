//! The config file as it is now, for the settings that apply to the next task with no restart.

use std::{
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::Config;

#[derive(Debug)]
pub struct Live(Mutex<Reading>);

#[derive(Debug)]
struct Reading {
    /// The last one that was valid.
    config: Arc<Config>,
    problem: Option<String>,
    stamp: Option<Stamp>,
}

/// Changes whenever the file does.
type Stamp = Option<[i64; 4]>;

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some([file.ino().cast_signed(), file.size().cast_signed(), file.ctime(), file.ctime_nsec()])
}

impl Live {
    pub fn new(config: Arc<Config>) -> Self {
        Self(Mutex::new(Reading { config, problem: None, stamp: None }))
    }

    /// The last valid config, and what is wrong with the file if it is not that one. Blocks.
    pub fn current(&self) -> (Arc<Config>, Option<String>) {
        let mut last = self.lock();
        let now = stamp(&last.config.path);
        let was_never_there = last.stamp.flatten().is_none() && now.is_none();
        if last.stamp.replace(now) != Some(now) && !was_never_there {
            match Config::load(Some(&last.config.path)) {
                Ok(config) => (last.config, last.problem) = (Arc::new(config), None),
                Err(error) => {
                    // Such as a want of descriptors, which passes.
                    last.stamp.take_if(|_| error.is_unreadable() && now.is_some());
                    last.problem = Some(error.to_string());
                }
            }
        }
        (last.config.clone(), last.problem.clone())
    }

    /// Keeps other edits out while `edit` runs. Blocks.
    pub fn edit<T>(&self, edit: impl FnOnce(&Path) -> T) -> T {
        edit(&self.lock().config.path)
    }

    fn lock(&self) -> MutexGuard<'_, Reading> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
