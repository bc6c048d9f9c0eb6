//! Handing descriptors to another process: when it starts, or later over a socket.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use rustix::{
    io::{FdFlags, fcntl_setfd},
    net::{
        AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
    },
};
use serde::{Serialize, de::DeserializeOwned};

const MESSAGE_BYTES: usize = 8 * 1024;
const DESCRIPTOR_BYTES: usize = rustix::cmsg_space!(ScmRights(4));

/// One end of a pair of sockets. Each message is JSON, and may carry up to four descriptors.
/// No call blocks.
#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    /// The other end is for a child, which makes it a channel with `into`.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        Ok((Self(ours), theirs))
    }

    pub fn send(&self, message: &impl Serialize, with: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); DESCRIPTOR_BYTES];
        let mut extra = SendAncillaryBuffer::new(&mut space);
        if !with.is_empty() {
            extra.push(SendAncillaryMessage::ScmRights(with));
        }
        let json = serde_json::to_vec(message)?;
        sendmsg(&self.0, &[IoSlice::new(&json)], &mut extra, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// `None` if no message is waiting. It fails once the other end is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut space = [MaybeUninit::uninit(); DESCRIPTOR_BYTES];
        let (mut extra, mut json) = (RecvAncillaryBuffer::new(&mut space), [0; MESSAGE_BYTES]);
        let into = &mut [IoSliceMut::new(&mut json)];
        let length = match recvmsg(&self.0, into, &mut extra, RecvFlags::CMSG_CLOEXEC) {
            // A peer that left with a message unread causes the reset, once. Its own are still here.
            Err(rustix::io::Errno::CONNRESET) => return self.receive(),
            Err(rustix::io::Errno::AGAIN) => return Ok(None),
            received => received?.bytes,
        };
        let descriptors = extra.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(all) => Some(all.collect()),
            _ => None,
        });
        Ok(Some((serde_json::from_slice(&json[..length])?, descriptors.unwrap_or_default())))
    }
}

impl From<OwnedFd> for Channel {
    fn from(end: OwnedFd) -> Self {
        Self(end)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Lets the program of `command` inherit `descriptor`, and adds its number as an argument.
pub fn pass_descriptor(command: &mut Command, descriptor: OwnedFd) -> &mut Command {
    command.arg(descriptor.as_raw_fd().to_string());
    // SAFETY: the closure makes one async-signal-safe system call.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) }
}

/// Takes the descriptors that were passed under these numbers, and closes every other but the
/// standard three. It must come before the process opens any.
pub fn take_descriptors(numbers: [RawFd; 2]) -> io::Result<[OwnedFd; 2]> {
    let number = |entry: std::fs::DirEntry| entry.file_name().to_str()?.parse::<RawFd>().ok();
    let listed: Vec<_> = std::fs::read_dir("/proc/self/fd")?.flatten().filter_map(number).collect();
    // One of them was the listing's own.
    let is_open = |number: &RawFd| std::fs::read_link(format!("/proc/self/fd/{number}")).is_ok();
    let inherited = listed.into_iter().filter(|number| *number > 2 && is_open(number));
    // SAFETY: each is open and is listed once, and nothing in this process owns it yet.
    let mut all: Vec<_> = inherited.map(|it| unsafe { OwnedFd::from_raw_fd(it) }).collect();
    let [first, second] = numbers.map(|number| {
        let found = all.extract_if(.., |it| it.as_raw_fd() == number).next();
        let found =
            found.ok_or_else(|| io::Error::other(format!("descriptor {number} is closed")))?;
        fcntl_setfd(&found, FdFlags::CLOEXEC)?;
        io::Result::Ok(found)
    });
    Ok([first?, second?])
}

/// A file in memory that holds `bytes`, to be read from its start.
pub fn memory_file(bytes: &[u8]) -> io::Result<OwnedFd> {
    let file = rustix::fs::memfd_create("subagentd", rustix::fs::MemfdFlags::CLOEXEC)?;
    let file = std::fs::File::from(file);
    std::os::unix::fs::FileExt::write_all_at(&file, bytes, 0)?;
    Ok(file.into())
}
