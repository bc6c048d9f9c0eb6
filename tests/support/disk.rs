//! A small disk for the daemon's home. It needs `unshare`, `nsenter` and user namespaces.

use std::{
    fs,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use super::{BINARY, Daemon, Machine};

/// A tmpfs in a mount namespace of its own. A process holds that, so it outlasts a daemon.
pub struct SmallDisk {
    holder: Child,
    /// Where the test sees it.
    pub(super) path: PathBuf,
}

impl SmallDisk {
    fn mount(home: &Path) -> Self {
        let script =
            "mkdir $0; mount -t tmpfs -o size=8m,nr_inodes=4096 none $0; echo mounted; exec cat";
        let mut holder = Command::new("unshare")
            .args(["--map-root-user", "--mount", "bash", "-ec", script])
            .arg(home)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "cannot mount a tmpfs in a user namespace");
        let path = format!("/proc/{}/root{}", holder.id(), home.display()).into();
        Self { holder, path }
    }

    fn filler(&self) -> PathBuf {
        let filler = self.path.join("filler");
        // On a disk that is full already, this may fail.
        let _ = fs::create_dir(&filler);
        filler
    }

    /// Fills it but for `spare` bytes.
    pub fn fill(&self, spare: u64) {
        let path = self.filler().join("bytes");
        let mut file = fs::File::options().create(true).append(true).open(path).unwrap();
        io::copy(&mut io::repeat(0), &mut file).unwrap_err();
        file.set_len(file.metadata().unwrap().len() - spare).unwrap();
    }

    /// Leaves no room for another file, while those that exist can still grow.
    pub fn use_up_inodes(&self) {
        let filler = self.filler();
        let mut failures = (0..).filter_map(|n| fs::File::create(filler.join(n.to_string())).err());
        assert_eq!(failures.next().unwrap().kind(), io::ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        fs::remove_dir_all(self.filler()).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // This closes its stdin, which ends it.
        let _ = self.holder.wait();
    }
}

impl Daemon {
    /// A daemon whose home is a [`SmallDisk`].
    pub fn on_a_small_disk(config: &str) -> Self {
        let mut machine = Machine::new(config);
        let disk = SmallDisk::mount(&machine.path("home"));
        let mut command = machine.program(which::which("nsenter").unwrap());
        command.arg(format!("--target={}", disk.holder.id()));
        command.args(["--user", "--mount", "--preserve-credentials", BINARY, "serve"]);
        machine.disk = Some(disk);
        let daemon = machine.serve_with(command);
        // The probes write their report, which must not free or take space later.
        daemon.get("/v1/agents");
        daemon
    }

    pub fn disk(&self) -> &SmallDisk {
        self.machine.disk.as_ref().expect("the home is on no small disk")
    }
}
