//! Finds the CLIs, proves that they run, and says how to fix them.
//!
//! The doctor installs nothing and spends no tokens, and all that it writes is the
//! tool index. Starting a task never waits for it.

mod display;
mod examine;
mod handshake;
mod index;
mod login;
mod mcp;
mod probe;
mod registrations;
mod reinstall;
mod report;
mod settings;
mod system_checks;

use std::{
    panic::resume_unwind,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use examine::Inventory;
pub use report::*;
pub use system_checks::Port;
use tokio::{runtime::Handle, task::spawn_blocking};

use crate::{
    config::{Config, Live},
    store::Home,
};

/// An older report is still served, but a new one is made in the background: nothing tells the
/// doctor when a login changes.
const MAX_AGE: Duration = Duration::from_secs(300);

/// Examines the machine and remembers the result. Clones share it.
#[derive(Clone)]
pub struct Doctor(Arc<Inner>);

struct Inner {
    /// As it is now, since much of the advice is to change it.
    config: Live,
    home: Home,
    port: Port,
    last: Mutex<Option<Examination>>,
    /// Held during an examination, so that many callers at once cause at most two of them.
    examining: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
struct Examination {
    began: Instant,
    inventory: Inventory,
    remote: bool,
    report: Arc<Report>,
}

impl Doctor {
    pub fn new(config: Arc<Config>, home: Home, port: Port) -> Self {
        let (last, examining) = Default::default();
        Self(Arc::new(Inner { config: Live::new(config), home, port, last, examining }))
    }

    pub async fn agents(&self, refresh: bool) -> Vec<Agent> {
        self.report(refresh, false).await.agents.clone()
    }

    /// The last report, unless `refresh` is set or a program was added, removed or changed.
    /// `remote` also contacts MCP servers that are not on loopback.
    pub async fn report(&self, refresh: bool, remote: bool) -> Arc<Report> {
        let asked = Instant::now();
        let inner = self.0.clone();
        let inventory = blocking(move || examine::inventory(&inner.config.current().0)).await;
        let is_usable = |last: &Examination| {
            last.began >= asked && (last.remote || !remote)
                || !refresh && !remote && last.inventory == inventory
        };
        let last = self.last().clone();
        if let Some(last) = last.filter(is_usable) {
            if last.began.elapsed() > MAX_AGE
                && let Ok(guard) = self.0.examining.clone().try_lock_owned()
            {
                tokio::spawn(self.clone().examine(guard, false));
            }
            return last.report;
        }
        let guard = self.0.examining.clone().lock_owned().await;
        let last = self.last().clone();
        match last.filter(is_usable) {
            Some(last) => last.report,
            None => self.clone().examine(guard, remote).await,
        }
    }

    /// Finishes even if the caller disconnects, so that the next caller finds the result.
    async fn examine(self, guard: tokio::sync::OwnedMutexGuard<()>, remote: bool) -> Arc<Report> {
        blocking(move || {
            let Inner { config, home, port, .. } = &*self.0;
            let config = &config.current().0;
            let (began, inventory) = (Instant::now(), examine::inventory(config));
            let report = Handle::current().block_on(examine::examine(config, home, port, remote));
            let report = Arc::new(report);
            *self.last() = Some(Examination { began, inventory, remote, report: report.clone() });
            drop(guard);
            report
        })
        .await
    }

    fn last(&self) -> MutexGuard<'_, Option<Examination>> {
        self.0.last.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
