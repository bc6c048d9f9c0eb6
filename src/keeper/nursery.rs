//! How guard and keeper come to be: the daemon has its nursery fork them.

use std::{ffi::OsString, io, os::fd::AsFd};

use fs_err::File;

use super::{Launch, Runner};
use crate::{
    os::{self, Birth, Role},
    store::{self, TaskDir},
};

/// The nursery's first argument.
pub const ROLE: &str = "nursery";
/// That of guard and keeper. Their task's directory follows it.
pub(super) const SUBCOMMAND: &str = "keep";
/// How many are tried for one task, since a new one can be killed too.
const NEW_NURSERIES: u32 = 3;

/// Its process is started for the first task, and again if it has died.
#[derive(Debug, Default)]
pub struct Nursery(Option<os::Nursery>);

impl Nursery {
    /// Hands a new guard and keeper the task's held lock and the FIFO.
    pub fn start_keeper(
        &mut self,
        dir: &TaskDir,
        launch: &Launch,
        [lock, fifo]: [File; 2],
    ) -> io::Result<()> {
        let log =
            store::private().write(true).truncate(true).open(dir.file(TaskDir::KEEPER_LOG))?;
        let (path, files) = (dir.path().as_os_str(), [&lock, &fifo, &log].map(AsFd::as_fd));
        // A socket carries it, since a profile may hold secrets and the disk must not.
        let brief = serde_json::to_vec(&(path, launch))?;
        let mut forked = self.0.as_ref().map_or(Err(os::try_again()), |it| it.fork(&brief, &files));
        for _ in 0..NEW_NURSERIES {
            // The paths of one home's tasks are all of one length.
            forked = forked.or_else(|_| {
                self.0.insert(os::Nursery::start(ROLE, path.len())?).fork(&brief, &files)
            });
        }
        forked.map_err(|error| io::Error::other(format!("cannot run its keeper: {error}")))
    }
}

/// The whole life of the nursery, and of each guard and keeper. Their error goes to the task's
/// `keeper.log`, and the daemon quotes it when it reports the task as lost.
pub fn main() -> io::Result<()> {
    let Some(Birth { brief, files }) = os::serve_forks()? else { return Ok(()) };
    let [_lock, fifo, log] =
        files.try_into().map_err(|_| io::Error::other("a descriptor is missing"))?;
    let fifo = fifo.into();
    os::redirect_stderr(log)?;
    let (dir, launch): (OsString, Launch) = serde_json::from_slice(&brief)?;
    drop(brief);
    os::retitle(&["subagentd".as_ref(), SUBCOMMAND.as_ref(), &dir])?;
    let Role::Keeper(signals) = os::fork_guard(launch.grace)? else { return Ok(()) };
    Runner::new(&launch, &TaskDir::new(dir.into()), signals, fifo)?.run()
}
