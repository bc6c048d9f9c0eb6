//! Machines on a network of the test's own: each a network namespace, with a cable to one bridge.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use nix::sched::{CloneFlags, unshare};

use crate::support::until;

pub struct Host {
    /// Keeps the namespace, until its stdin closes.
    holder: Child,
    pub address: String,
}

fn ip(wrapper: &[String], commands: &str) {
    for command in commands.split(';') {
        let mut words =
            wrapper.iter().map(String::as_str).chain(["ip"]).chain(command.split_whitespace());
        let mut run = Command::new(words.next().unwrap());
        assert!(
            run.args(words)
                .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
                .status()
                .unwrap()
                .success(),
            "{command}"
        );
    }
}

/// Moves this thread, and all that it starts from now on, to the bridge's namespace.
pub fn make<const N: usize>() -> [Host; N] {
    unshare(CloneFlags::CLONE_NEWNET)
        .expect("tests/cluster/run gives the right to make namespaces");
    ip(&[], "link add bridge type bridge; addr add 10.7.0.254/24 dev bridge; link set bridge up");
    let own = fs::read_link("/proc/thread-self/ns/net").unwrap();
    std::array::from_fn(|index| {
        let holder =
            Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn().unwrap();
        let (pid, address) = (holder.id(), format!("10.7.0.{}", index + 1));
        until("its namespace", || fs::read_link(format!("/proc/{pid}/ns/net")).unwrap() != own);
        ip(
            &[],
            &format!(
                "link add port{index} type veth peer name cable netns {pid}; link set port{index} master bridge up"
            ),
        );
        let host = Host { holder, address };
        ip(
            &host.wrapper(),
            &format!("addr add {}/24 dev cable; link set cable up; link set lo up", host.address),
        );
        host
    })
}

impl Host {
    /// What to put before a command, to run it there.
    pub fn wrapper(&self) -> Vec<String> {
        vec!["/usr/bin/nsenter".to_owned(), format!("--net=/proc/{}/ns/net", self.holder.id())]
    }

    /// With `add`, what it sends to `other` is lost; with `del`, no longer.
    pub fn blackhole(&self, verb: &str, other: &Self) {
        ip(&self.wrapper(), &format!("route {verb} blackhole {}", other.address));
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.holder.wait().unwrap();
    }
}
