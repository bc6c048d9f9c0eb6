//! Syncs a flood of output while it lasts, so that no long sync is left for its end.

use std::{
    io,
    thread::{self, JoinHandle},
};

use fs_err::File;

use crate::os;

#[derive(Debug, Default)]
pub struct Flusher(Option<JoinHandle<io::Result<()>>>);

impl Flusher {
    /// Begins a sync on another thread, unless the last is still under way. Fails if that failed.
    pub fn begin(&mut self, file: &File) -> io::Result<()> {
        if self.0.as_ref().is_some_and(|sync| !sync.is_finished()) {
            return Ok(());
        }
        self.finish()?;
        let start = |file: File| {
            let sync = move || file.sync_data().map(|()| os::write_behind(&file));
            thread::Builder::new().spawn(sync)
        };
        // With no descriptor or thread to spare, the last sync does it all.
        self.0 = file.try_clone().and_then(start).ok();
        Ok(())
    }

    /// Waits for the sync that is under way. Linux reports a failed write to only one sync.
    pub fn finish(&mut self) -> io::Result<()> {
        let panicked = |_| Err(io::Error::other("the sync has panicked"));
        self.0.take().map_or(Ok(()), |sync| sync.join().unwrap_or_else(panicked))
    }
}
