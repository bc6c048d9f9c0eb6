use std::{fs::File, path::Path, process::Command, thread};

use fs_err as fs;
use tempfile::TempDir;

use super::{save::remove, *};
use crate::task::{Changes, Worktree};

fn plan(cwd: &Path, path: &Path, branch: &str) -> Result<Plan, Error> {
    create::plan(cwd, path, branch, None)
}

fn create(worktree: &Worktree, cwd: &Path) -> Result<Vec<String>, Error> {
    Ok(create::create(worktree, cwd, &Extras::default())?.warnings)
}

fn diff(worktree: &Worktree, out: &File) -> Result<(), Error> {
    Subject::Worktree(worktree.clone()).diff(None, out)
}

fn changes(worktree: &Worktree) -> Result<Changes, Error> {
    Ok(Subject::Worktree(worktree.clone()).count(&[])?.changes.unwrap())
}

/// A repository with one commit in `repo/`, and room for worktrees beside it.
struct Fixture(TempDir);

impl Fixture {
    fn new() -> Self {
        let fixture = Self(TempDir::new().unwrap());
        fixture.sh("mkdir -p repo/src repo/old; cd repo; git init -qb main
             echo one > a; echo two > src/b; echo gone > old/c; echo '*.log' > .gitignore
             git add .; git commit -qm first");
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn sh(&self, script: &str) -> String {
        let identity = ["AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"];
        let output = Command::new("bash")
            .args(["-ec", script])
            .current_dir(self.0.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("ROOT", self.0.path())
            .envs(identity.map(|name| (format!("GIT_{name}"), "test")))
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    fn plan(&self, name: &str) -> Worktree {
        plan(&self.path("repo"), &self.path(name), &format!("task/{name}")).unwrap().worktree
    }

    /// A worktree in `w/`, in which an agent has run `script`.
    fn worked(&self, script: &str) -> Worktree {
        let worktree = self.plan("w");
        create(&worktree, &worktree.path).unwrap();
        self.sh(&format!("cd w\n{script}"));
        worktree
    }

    fn patch(&self, worktree: &Worktree) -> String {
        diff(worktree, &File::create(self.path("patch")).unwrap()).unwrap();
        fs::read_to_string(self.path("patch")).unwrap()
    }

    fn branches(&self) -> String {
        self.sh("git -C repo branch --format='%(refname:short)' | xargs")
    }
}

#[test]
fn planning_needs_a_repository_with_a_commit() {
    let fixture = Fixture::new();
    fixture.sh("mkdir plain; git init -q empty");
    let error = |cwd| plan(&fixture.path(cwd), &fixture.path("w"), "b").unwrap_err();
    assert!(matches!(error("plain"), Error::NoRepository(_)));
    assert!(matches!(error("repo/.git"), Error::NoRepository(_)));
    assert!(matches!(error("empty"), Error::NoCommit(_)));
}

#[test]
fn the_task_gets_the_same_subdirectory_and_the_checkout_is_untouched() {
    let fixture = Fixture::new();
    fixture.sh("cd repo; echo dirty > a; mkdir new; touch src/b; ln -s repo/new ../link");
    let index = fs::read(fixture.path("repo/.git/index")).unwrap();
    let Plan { worktree, cwd } = plan(&fixture.path("link"), &fixture.path("w"), "b").unwrap();
    assert_eq!((&cwd, &worktree.repository), (&fixture.path("w/new"), &fixture.path("repo")));
    assert_eq!((fixture.patch(&worktree), fixture.branches()), (String::new(), "main".into()));

    let warnings = create(&worktree, &cwd).unwrap();
    assert!(matches!(&warnings[..], [only] if only.contains("uncommitted")), "{warnings:?}");
    assert_eq!(fixture.sh("cd w/new; git status -sb; cat ../a ../../repo/a"), "## b\none\ndirty");

    fixture.sh("echo work > w/a");
    assert!(create(&worktree, &cwd).unwrap().is_empty());
    assert_eq!(fixture.sh("cat w/a"), "work");
    remove(&worktree).unwrap();
    assert_eq!(fs::read(fixture.path("repo/.git/index")).unwrap(), index);
}

#[test]
fn a_half_made_or_deleted_worktree_is_made_again() {
    let fixture = Fixture::new();
    let worktree = fixture.plan("w");
    fixture
        .sh("git -C repo worktree add -q --no-checkout --lock --reason 'subagentd is making it' \
                -b task/w ../w; echo half > w/a");
    assert_eq!(fixture.patch(&worktree), "");
    create(&worktree, &worktree.path).unwrap();
    assert_eq!(fixture.sh("cd w; git status -s; cat a"), "one");

    fixture.sh("cd w; echo work > a; git commit -qam work; cd ..; rm -r w");
    create(&worktree, &worktree.path).unwrap();
    assert_eq!(fixture.sh("cat w/a; ls repo/.git/worktrees"), "work\nw");
}

#[test]
fn ten_at_once_are_made_and_removed() {
    let fixture = Fixture::new();
    thread::scope(|scope| {
        for n in 0..10 {
            let fixture = &fixture;
            scope.spawn(move || {
                fs::create_dir(fixture.path(&n.to_string())).unwrap();
                let worktree = fixture.plan(&format!("{n}/workspace"));
                create(&worktree, &worktree.path).unwrap();
                assert!(worktree.path.join("src/b").exists());
                remove(&worktree).unwrap();
            });
        }
    });
    assert_eq!(fixture.branches(), "main");
    assert_eq!(fixture.sh("git -C repo worktree list | wc -l"), "1");
}

#[test]
fn the_patch_turns_the_base_into_the_worktree() {
    let fixture = Fixture::new();
    fixture.sh("cd repo; git config diff.noprefix true; git config color.ui always");
    let worktree = fixture.worked(
        r"echo committed >> a; git commit -qam work; echo edited >> a
          rm -r old; ln -s src old; chmod +x src/b; printf '\0\1' > binary; echo x > 'é
          *'; git init -q nested; echo inner > nested/file; echo noise > build.log",
    );
    let untouched = "cd repo/.git; cksum index worktrees/w/index; find objects | sort | cksum";
    let before = fixture.sh(untouched);
    fixture.patch(&worktree);
    let counted = changes(&worktree).unwrap();
    assert_eq!(fixture.sh(untouched), before);
    assert_eq!(
        counted,
        Changes { files_changed: 7, insertions: 5, deletions: 1, binary_files: Some(1) }
    );
    fixture.sh("cd repo; git apply ../patch; diff -r -x .git -x build.log . ../w; test -x src/b");
    assert_eq!(fixture.sh("ls -A | xargs"), "patch repo w w.notes");
}

#[test]
fn nothing_that_an_agent_planted_is_run() {
    let fixture = Fixture::new();
    let worktree = fixture.worked(
        r#"printf '#!/bin/sh\necho "$0 $*" >> %s/ran\ncat\n' "$ROOT" > ../trap; chmod +x ../trap
           git init -q sub; (cd sub; echo '* filter=inner' > .gitattributes; git add .; git commit -qm x)
           echo '* filter=a=b diff=x' > .gitattributes; git add . 2>/dev/null; git commit -qm plant
           git -C sub config filter.inner.clean "$ROOT/trap"; touch sub/.gitattributes
           for hook in post-checkout reference-transaction post-index-change pre-commit; do
               cp ../trap "../repo/.git/hooks/$hook"; done
           for key in core.fsmonitor filter.a=b.clean filter.a=b.smudge diff.x.textconv \
               diff.x.command diff.external gpg.program; do git config "$key" "$ROOT/trap"; done
           git config filter.a=b.required true; git config commit.gpgSign true
           echo more >> a"#,
    );
    assert!(fixture.patch(&worktree).contains("+more"));
    let second = plan(&worktree.path, &fixture.path("second"), "second").unwrap().worktree;
    create(&second, &second.path).unwrap();
    remove(&worktree).unwrap();
    remove(&second).unwrap();
    assert_eq!(fs::read_to_string(fixture.path("ran")).ok(), None);
    assert_eq!(fixture.branches(), "main task/w");
}

#[test]
fn removing_keeps_all_work_on_the_branch_whatever_the_agent_did_to_git() {
    let commit = |name| format!("echo {name} > {name}; git add {name}; git commit -qm {name}");
    let (x, y) = (commit("x"), commit("y"));
    let cases = [
        ("git config user.useConfigOnly true".to_owned(), ""),
        (format!("{x}; rm .git"), "x"),
        (format!("git switch -q --detach; {x}; git branch -qD task/w"), "x"),
        (format!("{x}; git switch -qc other main; {y}"), "x y"),
        (format!("{x}; git switch -q --orphan fresh"), "x"),
        (
            format!(
                "{x}; git switch -qc o main; echo o > x; git add x; git commit -qm y; ! git merge task/w"
            ),
            "x y",
        ),
    ];
    for (script, commits) in cases {
        let fixture = Fixture::new();
        let worktree = fixture.worked(&format!("{script}\necho work > loose"));
        remove(&worktree).unwrap();
        remove(&worktree).unwrap();
        assert_eq!(fixture.sh("git -C repo show task/w:loose; test ! -e w"), "work", "{script}");
        let log = fixture.sh("git -C repo log --format=%s task/w | grep -x . | sort | xargs");
        assert_eq!(log, commits, "{script}");
    }
}

#[test]
fn a_branch_that_the_user_has_checked_out_is_not_moved() {
    let fixture = Fixture::new();
    let worktree =
        fixture.worked("git switch -q --detach; git -C ../repo switch -q task/w; echo work > a");
    remove(&worktree).unwrap();
    assert_eq!(fixture.sh("cd repo; git status -s; git show task/w-kept:a"), "work");
}

#[test]
fn a_repository_that_is_gone_blocks_removal_until_the_work_is_given_up() {
    let fixture = Fixture::new();
    let worktree = fixture.worked("echo work > a; rm -rf ../repo");
    assert!(matches!(changes(&worktree), Err(Error::Orphaned { .. })));
    assert!(matches!(create(&worktree, &worktree.path), Err(Error::Orphaned { .. })));
    assert!(matches!(remove(&worktree), Err(Error::Orphaned { .. })));
    assert_eq!(fixture.sh("cat w/a; rm -r w"), "work");
    remove(&worktree).unwrap();
}

#[test]
fn the_work_of_a_moved_repository_is_kept_until_it_is_repaired() {
    let fixture = Fixture::new();
    let worktree = fixture.worked("echo work > a; mv ../repo ../moved");
    assert!(remove(&worktree).unwrap_err().to_string().contains("git worktree repair"));
    fixture.sh("git -C moved worktree repair");
    remove(&worktree).unwrap();
    assert_eq!(fixture.sh("git -C moved show task/w:a; ls -A"), "work\nmoved");
}

#[test]
fn the_files_of_an_added_repository_are_kept_unless_it_is_a_submodule() {
    let fixture = Fixture::new();
    let nest = "nest() { git init -q $1; echo inner > $1/f; git -C $1 add f
                         git -C $1 commit -qm inner; git add $1; git commit -qm $1; }";
    fixture.sh(&format!("cd repo; {nest}; nest inherited"));
    let worktree = fixture.worked(&format!(
        "{nest}; git config -f .gitmodules submodule.s.path declared; nest declared; nest d"
    ));
    assert!(fixture.patch(&worktree).contains("+++ b/d/f"));
    remove(&worktree).unwrap();
    let kept = fixture.sh("git -C repo ls-tree -r --name-only task/w | xargs");
    assert_eq!(kept, ".gitignore .gitmodules a d/f declared inherited old/c src/b");
}

#[test]
fn filters_are_warned_of_wherever_they_are_set() {
    for (rule, file, warns) in [
        ("b filter=crypt", "src/.gitattributes", true),
        ("*.key filter=crypt", "src/.gitattributes", true),
        ("a filter=crypt", ".git/info/attributes", true),
        ("# a filter=crypt\nb -filter", ".gitattributes", false),
    ] {
        let fixture = Fixture::new();
        fixture.sh(&format!(
            "cd repo; echo '{rule}' > {file}; git add .; git commit -qm rule --allow-empty"
        ));
        let worktree = fixture.plan("w");
        let warnings = create(&worktree, &worktree.path).unwrap();
        assert_eq!(warnings.iter().any(|text| text.contains("not encrypted")), warns, "{rule}");
    }
}
