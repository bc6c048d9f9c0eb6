//! What namespaces leave open, closed with Landlock and seccomp. Both pass to every child.

use std::{collections::BTreeMap, io, path::PathBuf};

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, path_beneath_rules,
};
use nix::libc;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// Whether Landlock can close the unix sockets of other programs, and leave our own open.
pub fn tells_sockets_apart() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.handle_access(AccessFs::ResolveUnix).is_ok()
}

/// Forbids writing anywhere else, as far as the kernel's Landlock goes. A read-only mount does not
/// stop a write to a FIFO, or a connection to a socket.
pub fn restrict_files(writable: &[PathBuf], close_sockets: bool) -> io::Result<()> {
    let restrict = || {
        let writing = AccessFs::from_write(ABI::V3);
        // Without `Refer` no file could be moved to another directory, so then there are no rules.
        let mut rules = (Ruleset::default().set_compatibility(CompatLevel::SoftRequirement))
            .handle_access(AccessFs::Refer)?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(writing)?;
        if close_sockets {
            rules = rules.handle_access(AccessFs::ResolveUnix)?;
        }
        let mut rules = rules.create()?.add_rules(path_beneath_rules(writable, writing))?;
        // `/dev/stdout` leads to it, and it lies outside.
        if io::IsTerminal::is_terminal(&io::stdout()) {
            rules = rules.add_rule(PathBeneath::new(io::stdout(), AccessFs::WriteFile))?;
        }
        rules.restrict_self().map(drop)
    };
    restrict().map_err(|error: RulesetError| io::Error::other(format!("Landlock failed: {error}")))
}

/// Refuses the system calls that reach outside any namespace. A call of another architecture, such
/// as a 32-bit program's, ends its process.
pub fn restrict_calls(close_sockets: bool) -> io::Result<()> {
    let failed =
        |error: &dyn std::fmt::Display| io::Error::other(format!("seccomp failed: {error}"));
    let filter = filter(close_sockets).map_err(|error| failed(&error))?;
    seccompiler::apply_filter(&filter).map_err(|error| failed(&error))
}

fn filter(close_sockets: bool) -> Result<BpfProgram, BackendError> {
    const SOCKET_TYPE: u64 = 0xf;
    let when = |argument, test, value: u64| {
        let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?;
        SeccompRule::new(vec![condition])
    };
    let family = |family: i32| when(0, SeccompCmpOp::Eq, family as u64);
    let kind = |kind: i32| when(1, SeccompCmpOp::MaskedEq(SOCKET_TYPE), kind as u64);
    // These type into a terminal, which under `attach` is the user's own.
    let typing = [libc::TIOCSTI, libc::TIOCLINUX].map(|it| when(1, SeccompCmpOp::Eq, it as _));
    let typing = typing.into_iter().collect::<Result<Vec<_>, _>>()?;

    // With no rule, a call is always refused.
    let mut refused = BTreeMap::from([
        (libc::SYS_ioctl, typing.clone()),
        // It leads to the host of a virtual machine, such as Windows under WSL.
        (libc::SYS_socket, vec![family(libc::AF_VSOCK)?]),
        // It makes sockets without the call above.
        (libc::SYS_io_uring_setup, Vec::new()),
        // The user's keyring is inherited.
        (libc::SYS_add_key, Vec::new()),
        (libc::SYS_keyctl, Vec::new()),
        (libc::SYS_request_key, Vec::new()),
    ]);
    if close_sockets {
        refused.entry(libc::SYS_socket).or_default().push(family(libc::AF_UNIX)?);
        // Either of a pair of these can send to any address.
        refused.insert(libc::SYS_socketpair, vec![kind(libc::SOCK_DGRAM)?, kind(libc::SOCK_RAW)?]);
    }
    if cfg!(target_arch = "x86_64") {
        // The x32 calls pass for this architecture's, under numbers of their own.
        const X32: i64 = 0x4000_0000;
        const X32_IOCTL: i64 = X32 | 514;
        refused.extend(refused.clone().into_iter().map(|(call, rules)| (X32 | call, rules)));
        refused.insert(X32_IOCTL, typing);
    }
    let (allow, refuse) = (SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32));
    SeccompFilter::new(refused, allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// Keeps the user's other processes from tracing this one, and from taking its descriptors.
pub fn forbid_tracing() -> io::Result<()> {
    Ok(nix::sys::prctl::set_dumpable(false)?)
}
