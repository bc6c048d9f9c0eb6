//! Merging and pushing.

use std::thread;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    support::{assert_has, until},
    *,
};

#[test]
fn a_merge_commits_the_work_lands_it_and_can_be_repeated() {
    let daemon = daemon();
    let id = mover(&daemon, &["echo two > a; echo I changed a."], json!({}));
    daemon.wait(&id, "success");
    sh(
        &daemon,
        "echo c > c; git add c; git commit -qm meanwhile; echo mine > tests/t; echo s > s; git add s",
    );
    let merged = merge(&daemon, &id, json!({})).expect(200);
    assert_has(&merged, json!({"into": "main", "commit": sh(&daemon, "git rev-parse HEAD")}));
    assert_eq!(sh(&daemon, "cat a c; git status -s"), "two\nc\nA  s\n M tests/t");
    assert_eq!(
        sh(&daemon, "git log -1 --format=%B HEAD^2"),
        format!("do the work\n\nI changed a.\n\nTask: {id}")
    );
    assert_eq!(merge(&daemon, &id, json!({})).expect(200), merged);
    assert_eq!(daemon.status(&id)["merged"], merged);
    assert_eq!(daemon.events_of(&id, "merge").len(), 1);
}

#[test]
fn a_squash_is_one_commit_and_another_branch_leaves_the_checkout_alone() {
    let daemon = daemon();
    sh(&daemon, "git branch other");
    let id = done(&daemon, "echo 1 > b; git add b; git commit -qm one; echo 2 > c", json!({}));
    let body = json!({"into": "other", "squash": true, "message": "--both"});
    let merged = merge(&daemon, &id, body.clone()).expect(200);
    assert_eq!(merge(&daemon, &id, body).expect(200), merged);
    assert_eq!(sh(&daemon, "git log --format=%s other; ls"), "--both\nfirst\na\ntests");
    merge(&daemon, &id, json!({"into": "none"})).refused(409, "wrong_state", "no branch");
    merge(&daemon, &done(&daemon, "true", json!({})), json!({})).refused(
        409,
        "wrong_state",
        "changed nothing",
    );
}

#[test]
fn no_unsaved_untracked_or_ignored_file_is_overwritten() {
    let cases = [
        ("echo two > a", "echo mine > a", "a"),
        ("rm a", "echo mine > a; git add a", "a"),
        (
            "echo mine > a; echo more >> a",
            "git update-index --assume-unchanged a; echo mine > a",
            "a",
        ),
        ("echo new > b", "echo mine > b", "b"),
        ("echo new > .env; git add -f .env", "echo mine > .env", ".env"),
        ("mkdir d; echo new > d/e", "echo mine > d", "d"),
        ("rm -r tests; echo new > tests", "echo mine > tests/.env", "tests"),
    ];
    for (agents, users, file) in cases {
        let daemon = daemon();
        let id = done(&daemon, agents, json!({}));
        let state =
            "git rev-parse HEAD; git status -s --ignored; grep -r mine . --exclude-dir=.git";
        let before = sh(&daemon, &format!("{users}; {state}"));
        assert_eq!(
            merge(&daemon, &id, json!({})).refused(409, "dirty", file)["files"],
            json!([file])
        );
        assert_eq!(sh(&daemon, state), before);
    }
}

#[test]
fn a_commit_made_during_the_check_is_kept_and_checked_too() {
    let daemon = daemon();
    let check = format!(
        "ls >> {}; test ! -e c || {{ {}; }}",
        daemon.path("saw").display(),
        gate(&daemon, "check")
    );
    let id = done(&daemon, "echo b > b", json!({"check": check}));
    sh(&daemon, "echo c > c; git add c; git commit -qm c");
    let pending = daemon.begin("POST", &format!("/v1/tasks/{id}/merge"), "{}");
    await_gate(&daemon, "check");
    sh(&daemon, "test ! -e b; echo d > d; git add d; git commit -qm d");
    open(&daemon, "check");
    pending.reply().expect(200);
    assert_eq!(sh(&daemon, "cat b c d; git status -s; git worktree list | wc -l"), "b\nc\nd\n2");
    assert!(daemon.read("saw").ends_with("a\nb\nc\nd\ntests\n"));
}

#[test]
fn ten_merges_at_once_get_true_answers_and_two_that_clash_do_not_both_land() {
    let daemon = daemon();
    let options = json!({"setup": "mkdir node_modules", "check": "test -d node_modules && ! { test -e f0 && test -e f1; }"});
    let ids: Vec<_> =
        (0..10).map(|n| done(&daemon, &format!("echo {n} > f{n}"), options.clone())).collect();
    let replies: Vec<_> = thread::scope(|scope| {
        let client = &daemon.client;
        let call =
            |id| scope.spawn(move || client.post(&format!("/v1/tasks/{id}/merge"), &json!({})));
        ids.iter().map(call).collect::<Vec<_>>().into_iter().map(|it| it.join().unwrap()).collect()
    });
    for (n, reply) in replies.iter().enumerate() {
        match daemon.path(&format!("project/f{n}")).exists() {
            true => reply.expect(200),
            false => reply.refused(409, "check_failed", "merged result"),
        };
    }
    assert_eq!(sh(&daemon, "git ls-files 'f*' | wc -l; git status -s"), "9");
}

#[test]
fn a_conflict_names_its_files_and_one_call_hands_it_to_the_agent() {
    let daemon = daemon();
    let id =
        mover(&daemon, &["echo theirs > a", "true", "grep -v '^[<=>]' a > b; mv b a"], json!({}));
    daemon.wait(&id, "success");
    sh(&daemon, "echo ours > a; echo c > c; git add .; git commit -qm ours");
    assert_eq!(
        merge(&daemon, &id, json!({})).refused(409, "conflict", "resolve")["files"],
        json!(["a"])
    );
    merge(&daemon, &id, json!({"resolve": true})).expect(202);
    daemon.wait(&id, "success");
    // The agent has left the marks in.
    merge(&daemon, &id, json!({})).refused(409, "conflict", "a");
    assert!(daemon.machine.cli_ok(&["merge", &id, "--resolve"]).starts_with("merged into main"));
    assert_eq!(sh(&daemon, "cat a c; git status -s"), "theirs\nours\nc");
    assert_eq!(changed(&daemon, &id), json!(["a"]));
}

/// A filter of the user's holds git at the second of three files.
#[test]
fn a_merge_that_is_killed_while_it_lands_is_undone_and_can_be_repeated() {
    for kills_all in [false, true] {
        let mut daemon = daemon();
        let hold = format!("test ! -e .git/index.lock || {{ {}; }}; cat", gate(&daemon, "landing"));
        sh(
            &daemon,
            &format!(
                "git config filter.hold.smudge '{hold}'; echo 'b filter=hold' > .git/info/attributes"
            ),
        );
        let id = done(&daemon, "echo two > a; echo b > b; echo c > c; rm tests/t", json!({}));
        let _pending = daemon.begin("POST", &format!("/v1/tasks/{id}/merge"), "{}");
        await_gate(&daemon, "landing");
        assert_eq!(daemon.read("project/a"), "two\n");
        let all = if kills_all { daemon.task_processes() } else { Vec::new() };
        for how in [Signal::SIGSTOP, Signal::SIGKILL] {
            all.iter().for_each(|(pid, _)| {
                _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(*pid as i32), how)
            });
        }
        daemon.end(Signal::SIGKILL);
        until("git to end", || daemon.task_processes().is_empty());
        open(&daemon, "landing");
        daemon.launch();
        let state =
            "test ! -e .git/index.lock; git log --format=%s; git status -s; cat a tests/t; ls";
        assert_eq!(sh(&daemon, state), "first\none\nt\na\ntests");
        merge(&daemon, &id, json!({})).expect(200);
        assert_eq!(sh(&daemon, "git status -s; cat a b c"), "two\nb\nc");
    }
}

#[test]
fn a_task_can_start_from_anothers_work() {
    let daemon = daemon();
    let first = done(&daemon, "echo b > b", json!({}));
    let second = done(&daemon, "cp b c", json!({"base": format!("task:{first}")}));
    assert_eq!(changed(&daemon, &second), json!(["c"]));
    assert_eq!(merge(&daemon, &second, json!({})).expect(200)["into"], "main");
    assert_eq!(sh(&daemon, "cat b c"), "b\nb");
}

#[test]
fn a_push_commits_the_work_and_opens_a_pull_request() {
    let daemon = daemon();
    let id = done(&daemon, "echo b > b", json!({}));
    let push = |body| daemon.post(&format!("/v1/tasks/{id}/push"), &body);
    push(json!({})).refused(409, "wrong_state", "no remote");
    sh(&daemon, "git init -q --bare ../origin; git remote add origin ../origin");
    push(json!({"remote": "../origin"})).refused(409, "wrong_state", "one of origin");
    push(json!({"pull_request": true})).refused(
        409,
        "wrong_state",
        "the branch is pushed, but `gh`",
    );
    let gh = r#"#!/bin/sh\nprintf '%%s|' \"\$@\" > ../gh; echo https://forge.test/pull/1"#;
    sh(&daemon, &format!("printf \"{gh}\" > ../bin/gh; chmod +x ../bin/gh"));
    let branch = format!("subagentd/{}", &id[..8]);
    assert_has(
        &push(json!({"pull_request": true})).expect(200),
        json!({"branch": branch, "url": "https://forge.test/pull/1"}),
    );
    assert_eq!(sh(&daemon, &format!("git -C ../origin show {branch}:b")), "b");
    let asked = daemon.read("gh");
    assert!(
        asked.starts_with(&format!("pr|create|--head|{branch}|--title|set -e; echo b > b|"))
            && asked.ends_with("--base|main|"),
        "{asked}"
    );
}

#[test]
fn nothing_that_the_agent_has_planted_runs() {
    let daemon = daemon();
    sh(
        &daemon,
        "git init -q --bare ../origin; git remote add origin ../origin; seq 9 > a; git commit -qam nine",
    );
    let plant = format!(
        r#"p={}; printf '#!/bin/sh\ntouch %s.ran\n' $p > $p; chmod +x $p; sed -i 1d a
        for hook in pre-commit post-commit post-merge post-checkout pre-push reference-transaction post-index-change; do
            cp $p $(git rev-parse --git-common-dir)/hooks/$hook
        done
        echo '* filter=x diff=x merge=x' > .gitattributes
        for key in filter.x.clean filter.x.smudge diff.x.textconv diff.external core.fsmonitor gpg.program; do git config $key $p; done
        git config commit.gpgSign true"#,
        daemon.path("planted").display()
    );
    let id =
        start(&daemon, &format!("{}; {plant}", gate(&daemon, "agent")), json!({"check": "true"}));
    await_gate(&daemon, "agent");
    sh(&daemon, "echo 10 >> a; git commit -qam ten");
    open(&daemon, "agent");
    daemon.wait(&id, "success");
    assert!(get(&daemon, &id, "diff").text().contains("\n-1\n"));
    merge(&daemon, &id, json!({})).expect(200);
    daemon.post(&format!("/v1/tasks/{id}/push"), &json!({})).expect(200);
    daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
    assert!(!daemon.path("planted.ran").exists());
}

#[test]
fn a_second_squash_lands_what_has_changed_since_the_first() {
    let daemon = daemon();
    let id = done(&daemon, "echo two > a; echo x > debug", json!({}));
    sh(&daemon, "echo c > c; git add c; git commit -qm c");
    merge(&daemon, &id, json!({"squash": true})).expect(200);
    daemon.send(&id, "rm debug; echo three > a", "now");
    daemon.wait(&id, "success");
    merge(&daemon, &id, json!({"squash": true})).expect(200);
    assert_eq!(sh(&daemon, "cat a; ls; git rev-list --count HEAD"), "three\na\nc\ntests\n4");
}

#[test]
fn the_check_of_a_merge_sees_what_lands_and_nothing_stale() {
    let daemon = daemon();
    let id = done(&daemon, "touch .env b", json!({"setup": "true", "check": "test -e .env"}));
    merge(&daemon, &id, json!({})).refused(409, "check_failed", "merged result");
    let build = json!({"check": "test .env -nt a || cat a tests/t > .env; ! grep -qz 'x.*y' .env"});
    let [x, y] = ["echo x > a", "echo y > tests/t"].map(|it| done(&daemon, it, build.clone()));
    merge(&daemon, &x, json!({})).expect(200);
    merge(&daemon, &y, json!({})).refused(409, "check_failed", "merged result");
}

#[test]
fn work_that_the_index_overlooks_lands_but_not_on_a_branch_that_is_being_rebased() {
    let daemon = daemon();
    let id = done(&daemon, "git update-index --assume-unchanged a; echo two > a", json!({}));
    sh(&daemon, "GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi --root");
    merge(&daemon, &id, json!({})).refused(409, "wrong_state", "rebasing");
    sh(&daemon, "git rebase --abort");
    merge(&daemon, &id, json!({})).expect(200);
    assert_eq!(sh(&daemon, "cat a"), "two");
}

#[test]
fn a_filters_script_that_the_agent_has_changed_is_not_run() {
    let daemon = daemon();
    sh(
        &daemon,
        "echo cat > f.sh; echo 'z filter=x' > .gitattributes; git add .; git commit -qm f; git config filter.x.smudge 'sh ./f.sh'",
    );
    let id = done(&daemon, "echo 'touch ran' >> f.sh; echo z > z", json!({}));
    merge(&daemon, &id, json!({})).refused(409, "wrong_state", "changes f.sh");
    merge(&daemon, &done(&daemon, "echo z > z", json!({})), json!({})).expect(200);
    assert_eq!(sh(&daemon, "git status -s; cat z"), "z");
}

#[test]
fn no_conflict_of_very_many_lands_or_is_pushed() {
    let daemon = daemon();
    let write = |text| format!("for n in $(seq 100 204); do echo {text} > f$n; done");
    let id =
        mover(&daemon, &[&write("theirs"), "for f in f1??; do echo both > $f; done"], json!({}));
    daemon.wait(&id, "success");
    sh(
        &daemon,
        &format!(
            "{}; git add .; git commit -qm ours; git remote add origin ../none",
            write("ours")
        ),
    );
    merge(&daemon, &id, json!({"resolve": true})).expect(202);
    daemon.wait(&id, "success");
    merge(&daemon, &id, json!({})).refused(409, "conflict", "f200, f201");
    daemon.post(&format!("/v1/tasks/{id}/push"), &json!({})).refused(
        409,
        "wrong_state",
        "conflict",
    );
}
