//! One inotify instance for all live tasks. What it says is a hint; the directory is the truth.

use std::sync::{Mutex, Weak};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};

use super::{Daemon, lock};
use crate::{store::TaskDir, task::TaskId};

/// Empty if Linux had no inotify instance left.
pub struct Watcher(Option<Mutex<RecommendedWatcher>>);

impl Watcher {
    pub fn new(daemon: Weak<Daemon>) -> Self {
        let handle = move |event: notify::Result<Event>| {
            daemon.upgrade().inspect(|daemon| daemon.on_hint(event.ok()));
        };
        let kinds = EventKindMask::MODIFY_DATA | EventKindMask::MODIFY_NAME;
        let watcher = RecommendedWatcher::new(handle, Config::default().with_event_kinds(kinds));
        let watcher = watcher.inspect_err(|error| tracing::warn!("polling live tasks: {error}"));
        Self(watcher.ok().map(Mutex::new))
    }

    /// Returns false if the caller must poll instead.
    pub fn watch(&self, dir: &TaskDir) -> bool {
        let watch = |watcher| {
            lock::<RecommendedWatcher>(watcher).watch(dir.path(), RecursiveMode::NonRecursive)
        };
        self.0.as_ref().is_some_and(|watcher| watch(watcher).is_ok())
    }

    pub fn unwatch(&self, dir: &TaskDir) {
        if let Some(watcher) = &self.0 {
            let _ = lock(watcher).unwatch(dir.path());
        }
    }
}

impl Daemon {
    /// `None` is an error of the watcher's, after which anything may have been missed.
    fn on_hint(&self, event: Option<Event>) {
        let Some(event) = event.filter(|event| !event.need_rescan()) else {
            tracing::warn!("file notifications were lost; reading every live task again");
            return self.live_tasks().iter().for_each(|entry| self.record_changed(entry));
        };
        for path in &event.paths {
            let mut names = path.iter().rev().filter_map(|name| name.to_str());
            let (file, id) = (names.next(), names.next().and_then(TaskId::parse));
            let entry = || self.registry.get(id?);
            match file {
                Some(TaskDir::RECORD) => {
                    entry().iter().for_each(|entry| self.record_changed(entry))
                }
                // Nothing is read until somebody asks, so a flood of output costs the daemon little.
                Some(TaskDir::EVENTS | TaskDir::STDERR | TaskDir::SCREEN) => {
                    if let Some(entry) = entry() {
                        entry.touch();
                        self.announce(&entry);
                    }
                }
                _ => {}
            }
        }
    }
}
