//! Repositories as people have them: with ignored files, submodules, filters, hooks and holes.

use serde_json::json;

use crate::*;

fn warnings(daemon: &Daemon, id: &str) -> String {
    daemon.status(id)["warnings"].to_string()
}

fn delete(daemon: &Daemon, id: &str) -> Reply {
    daemon.delete(&format!("/v1/tasks/{id}"))
}

#[test]
fn a_link_into_the_checkout_is_left_out_of_diff_commit_and_merge() {
    let daemon = daemon();
    sh(&daemon, "mkdir node_modules; echo real > node_modules/m");
    let link = format!(
        "ln -s {} node_modules; echo two > a",
        daemon.path("project/node_modules").display()
    );
    let id = done(&daemon, &format!("{link}; git add -A; git commit -qm linked"), json!({}));
    assert!(warnings(&daemon, &id).contains("node_modules is a link into your checkout"));
    assert!(!get(&daemon, &id, "diff").text().contains("node_modules"));
    let deleted = done(&daemon, &link, json!({}));
    delete(&daemon, &deleted).expect(204);
    merge(&daemon, &id, json!({})).expect(200);
    sh(&daemon, &format!("git merge -q --no-edit subagentd/{}", &deleted[..8]));
    assert_eq!(sh(&daemon, "cat a node_modules/m"), "two\nreal");
}

#[test]
fn copies_come_from_the_option_and_the_include_file_and_stay_out_of_commits() {
    let daemon = daemon();
    sh(
        &daemon,
        r"printf '.venv/\nkey\nother\n' >> .gitignore; printf '\xef\xbb\xbf# secrets\r\nkey\r\n' > .worktreeinclude
        git add .; git commit -qm more; mkdir .venv; touch .venv/pyvenv.cfg other; echo E > .env; echo K > key",
    );
    let id = done(
        &daemon,
        "test ! -e other; cat .env key; rm .gitignore",
        json!({"copy": [".env*", ".venv"]}),
    );
    assert_eq!(daemon.status(&id)["final"], "E\nK\n");
    assert!(warnings(&daemon, &id).contains(".venv is tied to its path"));
    assert_eq!(changed(&daemon, &id), json!([".gitignore"]));
}

#[test]
fn work_in_a_submodule_is_shown_and_kept() {
    let daemon = daemon();
    sh(
        &daemon,
        "git init -q ../lib; (cd ../lib; echo l > l; git add .; git commit -qm l)
        git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib",
    );
    let script = "cd lib; echo more >> l; git commit -qam more; echo n > n";
    let [merged, deleted] = [(); 2].map(|()| done(&daemon, script, json!({})));
    assert_eq!(changed(&daemon, &merged), json!(["lib/l", "lib/n"]));
    std::fs::write(daemon.path("patch"), get(&daemon, &merged, "diff").text()).unwrap();
    sh(&daemon, "git apply --check ../patch");
    delete(&daemon, &deleted).expect(204);
    let kept = format!(
        "git -C lib gc -q --prune=now; git -C lib show $(git rev-parse subagentd/{}:lib):n",
        &deleted[..8]
    );
    assert_eq!(sh(&daemon, &kept), "n");
    let guarded =
        start(&daemon, script, json!({"check": {"command": "true", "protect": ["lib/l"]}}));
    daemon.wait(&guarded, "error");
    merge(&daemon, &guarded, json!({})).refused(409, "check_failed", "lib/l");
    merge(&daemon, &merged, json!({})).expect(200);
    assert!(warnings(&daemon, &merged).contains("git submodule update"));
    assert_eq!(sh(&daemon, "git submodule -q update; cat lib/l lib/n"), "l\nmore\nn");
}

#[test]
#[ignore = "needs git-lfs and git-crypt; .ci/run runs it"]
fn the_users_filters_apply() {
    let daemon = daemon();
    ["git-lfs", "git-crypt"].iter().for_each(|tool| daemon.machine.lend(tool));
    sh(&daemon, "git lfs install; git lfs track '*.bin'; git-crypt init; echo 'secret* filter=git-crypt' >> .gitattributes
        echo large > x.bin; echo hush > secret; git add .; git commit -qm filtered");
    let id = done(
        &daemon,
        "cat x.bin secret; echo larger > y.bin; echo quiet > secret2; git status -s",
        json!({}),
    );
    assert_eq!(daemon.status(&id)["final"], "large\nhush\n?? secret2\n?? y.bin\n");
    assert_eq!(changed(&daemon, &id), json!(["secret2", "y.bin"]));
    merge(&daemon, &id, json!({})).expect(200);
    let stored = sh(
        &daemon,
        "git show HEAD:y.bin | head -c 7; git show HEAD:secret2 | head -c 9; echo; cat y.bin secret2; git status -s",
    );
    assert_eq!(stored, "version\0GITCRYPT\nlarger\nquiet");
}

#[test]
fn hooks_in_an_ignored_directory_run_for_the_agent() {
    let daemon = daemon();
    sh(
        &daemon,
        r"mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_
        printf '#!/bin/sh\necho hooked >&2\n' > .husky/_/pre-commit; chmod +x .husky/_/pre-commit",
    );
    let id = done(&daemon, "echo two > a; git commit -qam two 2>&1", json!({}));
    assert_eq!(daemon.status(&id)["final"], "hooked\n");
}

#[test]
fn a_sparse_and_partial_clone_has_a_diff_and_a_merge() {
    let daemon = daemon();
    sh(
        &daemon,
        "git config uploadpack.allowFilter true; git clone -q --sparse --filter=blob:none file://$PWD ../sparse",
    );
    let script = "test ! -e tests; git rm -q --sparse tests/t; echo two > a";
    let id = done(&daemon, script, json!({"cwd": daemon.path("sparse")}));
    assert!(get(&daemon, &id, "diff").text().contains("\n-t\n"));
    merge(&daemon, &id, json!({})).expect(200);
    assert_eq!(
        sh(&daemon, "cd ../sparse; git ls-files; cat a; git status -s"),
        ".gitignore\na\ntwo"
    );
}

#[test]
fn a_branch_named_subagentd_is_no_obstacle_and_a_lock_is_respected() {
    let daemon = daemon();
    sh(&daemon, "git branch subagentd");
    let id = done(&daemon, "echo two > a", json!({}));
    let path = daemon.file(&id, "workspace").display().to_string();
    sh(&daemon, &format!("git worktree lock {path}"));
    delete(&daemon, &id).refused(409, "wrong_state", "git worktree unlock");
    sh(&daemon, &format!("git worktree unlock {path}"));
    delete(&daemon, &id).expect(204);
    assert_eq!(sh(&daemon, &format!("git show subagentd-{}:a", &id[..8])), "two");
}
