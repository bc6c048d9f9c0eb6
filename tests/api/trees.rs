//! Deleting the directory trees that agents leave behind.

use std::{
    fs::{self, File, Permissions},
    os::{
        fd::OwnedFd,
        unix::fs::{PermissionsExt, chown},
    },
    path::{Path, PathBuf},
};

use nix::sys::signal::Signal::SIGTERM;
use rustix::{
    fs::{Mode, OFlags, mkdirat, openat},
    process::geteuid,
};
use serde_json::json;

use crate::support::{BINARY, Daemon, Machine, until};

const DEEP: usize = 16_000;

/// A daemon with few descriptors, which file permissions bind even when root runs the test.
fn ordinary_daemon() -> Daemon {
    let machine = Machine::new("");
    let mut drop_capabilities = "";
    if geteuid().is_root() {
        machine.lend("setpriv");
        drop_capabilities = "setpriv --bounding-set=-all --inh-caps=-all";
    }
    let mut command = machine.program("bash");
    command.args([
        "-c",
        &format!("ulimit -n 256 && exec {drop_capabilities} \"$0\" serve"),
        BINARY,
    ]);
    machine.serve_with(command)
}

/// Runs a script in a scratch directory. Returns the task's id and that directory.
fn finished_task(daemon: &Daemon, script: &str) -> (String, PathBuf) {
    let id = daemon.shell(script, json!({"cwd": null}));
    let workspace = daemon.wait(&id, "success")["cwd"].as_str().unwrap().into();
    (id, workspace)
}

/// Makes `depth` nested directories in `top`, with a file in each. Returns the deepest.
fn nest(top: &Path, depth: usize) -> OwnedFd {
    (0..depth).fold(File::open(top).unwrap().into(), |dir, _| {
        openat(&dir, "file", OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR).unwrap();
        mkdirat(&dir, "d", Mode::RWXU).unwrap();
        openat(&dir, "d", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).unwrap()
    })
}

fn wait_until_no_task_has_files(daemon: &Daemon) {
    let is_empty = |dir| fs::read_dir(daemon.path(dir)).unwrap().next().is_none();
    until("the files to be removed", || is_empty("home/tasks") && is_empty("home/tmp"));
}

#[test]
fn a_tree_of_any_depth_is_deleted() {
    let daemon = ordinary_daemon();
    let (id, workspace) = finished_task(&daemon, "mkdir -p a/b/c z/y/x");
    nest(&workspace, DEEP);
    daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
    wait_until_no_task_has_files(&daemon);
}

#[test]
fn a_deep_tree_that_a_crash_left_half_deleted_goes_at_the_next_start() {
    let mut daemon = ordinary_daemon();
    daemon.end(SIGTERM);
    let leftover = daemon.path("home/tmp/0b6f6c1e-8a54-4c0b-9d43-5f1f1d6f2a77");
    fs::create_dir(&leftover).unwrap();
    nest(&leftover, DEEP);
    daemon.launch();
    wait_until_no_task_has_files(&daemon);
}

#[test]
fn directories_without_permissions_are_deleted() {
    let daemon = ordinary_daemon();
    let script = "set -e
        for mode in 555 666 333 111 000; do
            mkdir -p $mode/inner/empty
            touch $mode/file $mode/inner/$'\\xff'
            chmod $mode $mode/inner/empty $mode/inner $mode
        done
        chmod 500 .
        ! touch 555/proof-that-permissions-bind";
    let (id, _) = finished_task(&daemon, script);
    daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
    wait_until_no_task_has_files(&daemon);
}

#[test]
fn what_a_link_points_to_keeps_its_files_and_its_mode() {
    let daemon = ordinary_daemon();
    let outside = daemon.path("user/outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("file"), "mine").unwrap();
    fs::set_permissions(&outside, Permissions::from_mode(0o500)).unwrap();
    let script = "mkdir sub && mkfifo pipe && ln -s ~/outside ~/outside/file ~/gone sub && \
        ln -s . loop && chmod 500 sub";
    let (with_links, _) = finished_task(&daemon, script);
    let (replaced, _) = finished_task(&daemon, "rm -r \"$PWD\" && ln -s ~/outside \"$PWD\"");
    for id in [with_links, replaced] {
        daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
    }
    wait_until_no_task_has_files(&daemon);
    assert_eq!(daemon.read("user/outside/file"), "mine");
    assert_eq!(fs::metadata(&outside).unwrap().permissions().mode() & 0o777, 0o500);
    fs::set_permissions(&outside, Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn the_log_names_a_file_that_cannot_be_removed() {
    // Only root can give a directory to another user, as a container's build does.
    if !geteuid().is_root() {
        return;
    }
    let daemon = ordinary_daemon();
    let theirs = format!("top/{}theirs", "d/".repeat(100));
    let script = format!("mkdir -p {theirs} && touch {theirs}/file && chmod 755 {theirs}");
    let (id, workspace) = finished_task(&daemon, &script);
    chown(workspace.join(theirs), Some(65534), None).unwrap();
    daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
    let complaint = "/d/…/d/d/d/d/d/d/theirs/file: Permission denied";
    until("the complaint", || daemon.log().contains(complaint));
}
