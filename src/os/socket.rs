//! Finding the process at the other end of a local TCP connection.

use std::net::SocketAddr;

use procfs::{
    net,
    process::{FDTarget, all_processes},
};

use super::process::descendants;

/// A process that holds the `client` end of a connection to `server`. None if it is on another
/// machine, in another network namespace, or another user's.
pub fn client_pid(client: SocketAddr, server: SocketAddr) -> Option<u32> {
    // One end may see an IPv4 address in IPv6 form.
    let same = |a: SocketAddr, b: SocketAddr| {
        a.port() == b.port() && a.ip().to_canonical() == b.ip().to_canonical()
    };
    let mut sockets = [net::tcp, net::tcp6].into_iter().flat_map(|read| read().unwrap_or_default());
    let socket = sockets.find(|socket| {
        // One that has been closed lingers without an inode.
        socket.inode != 0
            && same(socket.local_address, client)
            && same(socket.remote_address, server)
    })?;
    let holder = all_processes().ok()?.flatten().find(|process| {
        let mut descriptors = process.fd().into_iter().flatten().flatten();
        descriptors
            .any(|open| matches!(open.target, FDTarget::Socket(inode) if inode == socket.inode))
    })?;
    Some(holder.pid.cast_unsigned())
}

/// Whether the connection from `port` on the loopback of `leader` belongs to a process in its session.
pub fn is_of_session(leader: u32, port: u16) -> bool {
    let open = |pid: u32| procfs::process::Process::new(pid.cast_signed()).ok();
    let sockets = open(leader).into_iter().flat_map(|it| [it.tcp(), it.tcp6()]).flatten().flatten();
    let inodes: Vec<_> =
        sockets.filter(|it| it.local_address.port() == port).map(|it| it.inode).collect();
    let members =
        descendants(leader).into_iter().filter(|it| it.session == leader).map(|it| it.pid);
    let mut files = [leader]
        .into_iter()
        .chain(members)
        .filter_map(|pid| open(pid)?.fd().ok())
        .flatten()
        .flatten();
    files.any(|file| matches!(file.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
}
