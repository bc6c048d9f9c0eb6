//! The policy's tables. The commands here are only ever judged, never run.

use std::{collections::BTreeSet, ffi::OsString};

use proptest::prelude::*;

use super::*;

mod idioms;

const STATE: &str = "/home/me/.local/state/subagentd";
const TASK: &str = "/home/me/.local/state/subagentd/tasks/1";
const MODES: [Mode; 4] = [Mode::ReadOnly, Mode::Ask, Mode::Edit, Mode::Full];

/// A small machine: `path`, or `path -> target` for a link.
struct Machine;

const DISK: &[&str] = &[
    "/etc/passwd",
    "/home/me/.local/state/subagentd/token",
    "/home/me/notes",
    "/srv/app/.git/config",
    "/srv/app/.qwen -> settings",
    "/srv/app/README.md",
    "/srv/app/bare/HEAD",
    "/srv/app/deep -> src/a",
    "/srv/app/links/loop -> loop",
    "/srv/app/links/out -> /etc",
    "/srv/app/links/state -> /home/me/.local/state/subagentd",
    "/srv/app/odd/--output=x",
    "/srv/app/src/a/b.rs",
    "/srv/app/src/main.rs",
    "/srv/current -> app",
];

impl Files for Machine {
    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        let mut links = DISK.iter().filter_map(|entry| entry.split_once(" -> "));
        links.find(|(link, _)| path == Path::new(link)).map(|(_, target)| target.into())
    }

    fn list(&self, dir: &Path) -> Vec<OsString> {
        let paths = DISK.iter().filter_map(|entry| entry.split(" -> ").next());
        let names = paths.filter_map(|path| Path::new(path).strip_prefix(dir).ok()?.iter().next());
        names.collect::<BTreeSet<_>>().into_iter().map(OsString::from).collect()
    }
}

fn policy(cwd: &str) -> Policy {
    let strings = |list: &[&str]| list.iter().map(|entry| entry.to_string()).collect();
    Policy {
        mode: Mode::Edit,
        cwd: cwd.into(),
        add_dirs: Vec::new(),
        user_home: Some("/home/me".into()),
        allow_tools: Vec::new(),
        allow: strings(&[
            "cargo test",
            "git commit",
            "./check",
            "CI=1 make",
            "sudo ls",
            "cp",
            "cat /etc/hosts",
        ]),
        deny: strings(&["git push", "curl"]),
        protected: vec![STATE.into(), "/home/me/.config/subagentd/config.toml".into()],
        artifacts: None,
        workspace: format!("{TASK}/workspace").into(),
        readable: vec![
            format!("{TASK}/attachments").into(),
            format!("{STATE}/tool-index.md").into(),
        ],
        config_paths: strings(&[".claude", ".qwen", "opencode.json"]),
    }
}

/// One letter for each mode, from `read-only` to `full`: runs, asked or denied.
fn row(cwd: &str, operation: &Operation) -> String {
    let letter = |mode| match (Policy { mode, ..policy(cwd) }).judge(operation, &Machine) {
        Verdict::Allow(_) => 'r',
        Verdict::Ask(_) => 'a',
        Verdict::Deny(_) => 'd',
    };
    MODES.map(letter).iter().collect()
}

const READS: &str = "rrrr";
const LISTED: &str = "drrr";
const EDITS: &str = "darr";
const OTHER: &str = "daar";
const DENIED: &str = "dddd";

fn command(script: &str) -> Operation {
    Operation::Command { script: script.to_owned(), dir: None }
}

/// Checks scripts that are written one to a line, with `⏎` for a newline.
#[track_caller]
fn check_in(cwd: &str, expected: &str, scripts: &str) {
    let wrong: Vec<_> = (scripts.trim().lines())
        .map(|line| command(&line.trim().replace('⏎', "\n")))
        .filter(|operation| row(cwd, operation) != expected)
        .map(|operation| format!("{operation:?}: {:?}", policy(cwd).judge(&operation, &Machine)))
        .collect();
    assert!(wrong.is_empty(), "expected {expected}:\n{}", wrong.join("\n"));
}

#[track_caller]
fn check(expected: &str, scripts: &str) {
    check_in("/srv/app", expected, scripts);
}

const EVERYDAY: &str = r#"
    git status
    git --no-pager log --oneline -5 -- src
    git diff HEAD~1..HEAD --stat && git show HEAD:README.md
    git -C src blame main.rs
    git branch -a; git branch --list 'fix/*'; git remote -v; git stash list
    git show HEAD@{1}
    git log @{u}..HEAD
    git branch --no-merged main; git branch -avv
    git tag --points-at HEAD; git tag -n5
    git reflog -5; git reflog -n 5
    git config --get user.name
    sed -n -e '1,5p' README.md; sed -ne 1p -e '$p' README.md
    sed 's|a|b|' README.md | sed 's#/a/[^x]#b#g'
    rg --max-count 3 '/api/' src
    grep --context 3 '/api/' src
    date -Iseconds
    uniq -f 1 README.md
    ls | wc -l
    /bin/ls -la . src/ /srv/app/src /srv/current
    grep -rn "fn main" src 2>/dev/null
    grep -n -A3 '/api/v1' src/*.rs | head -20
    grep -e /api -e "end$" README.md
    grep -R x src deep && diff -r src src/a
    rg --files -g '*.rs' | sort -t/ -k2 | uniq -c
    find . -name '*.rs' -not -path '/x/*' -type f
    sed -n '10,20p' src/main.rs
    sed -n '/^fn /,/^}/p;$p' src/main.rs | sed 's/[a-z]*/x/g'
    cat README.md src/{main.rs,a/b.rs} 2>&1 | cut -d/ -f1
    wc -l < README.md
    cat 2>/dev/null README.md >&2
    cd src && cat ../README.md
    cd src; ls; cd ..; ls
    ls && cd src && cat ../README.md
    (cd src && ls); cat README.md
    ls src || echo "failed: $?" # a comment
    [ -f README.md ] && echo yes
    if [[ -d src ]]; then ls src; else pwd; fi
    set -euo pipefail; { ls; pwd; } | tail -n 1
    bash -lc 'git status | head'
    /usr/bin/env timeout -k 1 5 nice -n 1 sh -c "ls 'src'"
    command -v vim
    echo vim /etc/passwd 'é $(rm x)' \; rm
    jq -r '.env.name' package.json
    ls \⏎  -la
    cat <<'EOF' | wc -l⏎$(rm x) `vim`⏎EOF⏎ls
    grep x <<< text
    cat ~/.local/state/subagentd/tool-index.md
"#;

#[test]
fn everyday_reading_runs_in_every_mode() {
    check(READS, EVERYDAY);
    check_in("/srv/current", READS, "cat README.md /srv/app/README.md");
}

#[test]
fn the_allow_list_matches_whole_words_from_the_start() {
    check(
        LISTED,
        "cargo test
         cargo 'test' --lib -- src/a 2>&1 | tail -5
         cd src && timeout 60 cargo test
         bash -lc './check --all'
         CI=1 make all
         cp README.md src/
         cat /etc/hosts",
    );
    check(
        OTHER,
        "cargo testing
         cargo build
         cargo test; touch x
         cargo test > log
         cargo test $(cat flags)
         cargo test --manifest-path=../other/Cargo.toml
         ./cargo test
         CI=2 make
         make
         RUSTC_WRAPPER=x cargo test
         cd /tmp && cargo test
         cp x .git/hooks/pre-commit
         cp -t/etc x
         sudo ls
         cat /etc/hosts /etc/passwd",
    );
}

#[test]
fn options_and_redirections_that_write_are_anything_else() {
    check(
        OTHER,
        r"touch x
          ./ls
          ls > x
          ls >> x
          ls &> x
          ls >& x
          > x
          ls 2>/dev/null >| x
          cat <<EOF > x⏎a⏎EOF
          ls | tee x
          find . -exec ls {} \;
          find . -delete
          find . -fprint x
          sort -ro x README.md
          sort --out=x README.md
          sort 2>/dev/null -o x
          cd odd && sort *
          uniq README.md x
          sed -i s/a/b/ README.md
          sed -n 'w x' README.md
          sed 's/a/b/e' README.md
          sed 's/[/]/p/w x/' README.md
          sed 's/[^]/]/;/w x/p' README.md
          sed 's|a|b|w x' README.md
          sed 's|a/b/|c|e' README.md
          sed -e p -e 'w x' README.md
          sed -e'w x' p
          sed -ie p README.md
          sed 'w x' -e p
          sed 'w x' -- -e p
          uniq -f 1 README.md x
          date -Iseconds -s tomorrow
          date -Id 01010000
          git branch -vv new
          git branch -avD old
          git branch --no-merged main -d old
          git tag -a v1
          git reflog -5 expire
          git config --list
          git config --get --list
          git config --get http.extraHeader
          git config user.name x
          rg --pre ./x a
          date -s tomorrow
          date 01010000
          printf -v PATH x
          printf %n PATH
          set -a
          git add x
          git branch new
          git branch -D old
          git tag v1
          git stash
          git remote add x y
          git reflog expire --all
          git diff --output=x
          git -c core.pager=x log
          git grep -Ox a
          git -C bare status
          cd bare && git log
          time -o x ls
          env
          nohup ls",
    );
}

#[test]
fn paths_outside_the_working_directory_are_anything_else() {
    check(
        OTHER,
        r"cat /etc/passwd
          cat ../x
          cat src/../../x
          cat /srv/application
          cat ~/notes
          cat ~root/x
          cat links/out/passwd
          cat links/out/../x
          cat links/loop
          cat links/o*/passwd
          cat links/[n-p]u?/passwd
          cat .*/x
          cat {README.md,/etc/passwd}
          cat .{.,}/x
          cat {a},/etc/passwd}
          cat .\⏎./x
          cat '/etc'/pass\wd
          cat /proc/self/cwd/README.md
          cat < /etc/passwd
          cat < /dev/tcp/localhost/1
          cat 2>/dev/null /etc/passwd
          echo /etc/*
          grep x /etc/passwd
          grep --context 3 x /etc/passwd
          sed -e p /etc/passwd
          grep -e x /etc/passwd
          grep -f/etc/passwd x
          grep --file=/etc/passwd x
          grep --label -A x /etc/passwd
          grep -R x .
          cd links; rg --follow x
          diff links src
          rg --files /etc
          find / -name x
          git -C .. status
          git diff /etc/passwd x
          [ -f /etc/passwd ]
          cd
          cd ..
          cd - && ls
          cd links && cat out/passwd
          cd links && cat < out/passwd
          cd missing; cat ../x
          false && cd src; cat ../x
          true || cd src && cat ../x
          (cd src); cat ../x
          cd src & cat ../x
          cd src | cat ../x
          env cd src; cat ../x
          if false; then cd src; fi; cat ../x
          cd deep && cd ../.. && ls",
    );
}

#[test]
fn what_cannot_be_known_or_parsed_is_anything_else() {
    check(
        OTHER,
        r#"cat $FILE
           echo "$SECRET"
           cat $(echo x)
           cat `echo x`
           cat <(ls)
           $CMD
           l?
           cat $'\x2fetc'
           A=1 ls
           env A=1 ls
           PATH=.; ls
           export A=1
           for PATH in .; do ls; done
           ls() { pwd; }; ls
           while true; do ls; done
           echo $((A=1))
           (( A=1 ))
           [[ PATH=0 -eq 0 ]]
           [ a > b ]
           test -v 'a[$(touch x)]'
           ls | xargs cat
           ls | bash
           eval ls
           bash script.sh
           bash --rcfile x -ic ls
           bash -c "ls $A"
           jq -n env
           ls 'open
           ls (
           ls \ #; touch x
           ls\⏎#; touch x
           ls⏎\touch x
           sh -c 'ls &>/dev/null touch x'
           cat <<EOF⏎$SECRET⏎EOF
           cat <<EOF⏎`touch x`⏎EOF
           cat <<E⏎ E⏎echo '⏎E⏎touch x⏎'"#,
    );
}

#[test]
fn the_deny_list_holds_in_every_mode_and_wherever_a_command_hides() {
    check(
        DENIED,
        r#"vi x
           /usr/bin/vim
           \na"no" x
           python3.12
           bash
           env node
           rm -rf /
           rm -fr /*
           rm -r --no-preserve-root //.
           rm --recursive ~
           rm -rf "$HOME"/
           rm -rf ${HOME}/*
           rm -rf /home /tmp/x
           rm -rf ../..
           rm -rf ~/.local
           cd ~ && rm -rf *
           find / -delete
           sudo -u root rm -rf /
           git push origin
           git -C src push
           /usr/bin/curl x
           ls | vi -
           ls && (true; { vi; })
           echo "$(vi)" 
           echo `vi`
           echo ${A:-$(vi)}
           cat <(vi)
           A=$(vi) ls
           f() { vi; }
           for a in 1; do vi; done
           case a in a) vi;; esac
           cat <<EOF⏎a $(vi)⏎EOF
           cat <<EOF⏎  $(vi)⏎EOF
           cat <<EOF⏎`vi`⏎EOF
           cat <<EOF | vi -⏎a⏎EOF
           bash <<'EOF'⏎vi⏎EOF
           bash <<< 'git push'
           bash -lc "sh -c 'vi x'"
           env -u A B=1 nohup timeout 5 vi
           ls | xargs -n 1 vi
           find . -exec vi {} +
           eval git push
           su me -c vi
           vi x⏎ls ("#,
    );
    check(
        OTHER,
        r#"vibe
           python3 -c 1
           echo 1 | python3
           python3 < x.py
           python3 <<EOF⏎vi⏎EOF
           rm -rf build /tmp/x ~/notes ~/*.log
           rm -rf "$DIR"/ ''
           cd "$DIR" && rm -rf *
           find ~ -name '*.pyc' -delete
           git pushed
           git tag -m 'git push' v1"#,
    );
}

#[test]
fn the_daemons_files_are_denied_in_every_mode() {
    check(
        DENIED,
        r#"cat ~/.local/state/subagentd/token
           cat "$HOME"/.local/state/sub*/tok?n
           cat $SUBAGENTD_HOME/token
           cat links/state/token
           cd ~/.local/state && cat subagentd/token
           cp x --target-directory=links/state
           A=links/state
           wc < links/state/token
           echo x >> ~/.config/subagentd/config.toml
           echo x > ~/.local/state/subagentd/tool-index.md
           python3 -c "open('/home/me/.local/state/subagentd/token')"
           python3 <<EOF⏎open("~/.local/state/subagentd/token")⏎EOF"#,
    );
    check(OTHER, "cat ~/.local/state/subagentd-notes /mnt/home/me/.local/state/subagentd");
    check_in("/home/me", OTHER, "grep -r secret\nrg secret .local");
    check_in("/home/me", READS, "ls -a\ngrep x notes\nls | grep x");

    let workspace = format!("{TASK}/workspace");
    check_in(&workspace, READS, &format!("ls {workspace}\ncat ../attachments/a\necho .."));
    check_in(&workspace, OTHER, "mkdir a; cd a; touch ../b\nrm -rf .* *");
    check_in(&workspace, DENIED, "cat ../session.json\ncd ..\nls ../../2/workspace");
}

#[test]
fn file_tools_are_judged_by_where_their_paths_lead() {
    let cases = [
        ("src/new.rs", READS, EDITS),
        ("/srv/current/.gitignore", READS, EDITS),
        (".git/config", READS, OTHER),
        ("vendor/x/.GIT", READS, OTHER),
        ("src/.claude/settings.json", READS, OTHER),
        ("opencode.json", READS, OTHER),
        ("settings/settings.json", READS, OTHER),
        ("../x", OTHER, OTHER),
        ("~/notes", OTHER, OTHER),
        ("links/out/new", OTHER, OTHER),
        ("deep/../../x", OTHER, OTHER),
        ("links/state/token", DENIED, DENIED),
        ("links/state/tool-index.md", READS, DENIED),
        ("links/state/tasks/1/attachments/a.png", READS, DENIED),
    ];
    for (path, read, edit) in cases {
        let paths = vec!["README.md".into(), PathBuf::from(path)];
        assert_eq!(row("/srv/app", &Operation::Read(paths.clone())), read, "reading {path}");
        assert_eq!(row("/srv/app", &Operation::Edit(paths)), edit, "editing {path}");
    }
    assert_eq!(row("/home/me", &Operation::Edit(vec![".bashrc".into()])), OTHER);
    assert_eq!(row(&format!("{TASK}/workspace"), &Operation::Edit(vec!["a".into()])), EDITS);
    for unknown in [Operation::Read(vec![]), Operation::Edit(vec![]), Operation::Other] {
        assert_eq!(row("/srv/app", &unknown), OTHER);
    }
}

#[test]
fn a_command_is_judged_in_the_directory_that_the_cli_names() {
    for (dir, expected) in [("src", READS), ("/srv/app", OTHER), ("/etc", OTHER), (STATE, DENIED)] {
        let script = "cat ../README.md".to_owned();
        assert_eq!(
            row("/srv/app", &Operation::Command { script, dir: Some(dir.into()) }),
            expected
        );
    }
}

#[test]
fn leaving_a_sandbox_takes_the_allow_list() {
    let cases = [
        ("ls", OTHER),
        ("", OTHER),
        ("cargo test; ls", OTHER),
        ("/bin/bash -lc 'cd src && cargo test'", LISTED),
        ("bash -lc 'git push'", DENIED),
    ];
    for (script, expected) in cases {
        let operation = Operation::Unsandboxed { script: script.to_owned(), dir: None };
        assert_eq!(row("/srv/app", &operation), expected, "{script}");
    }
}

#[test]
fn reasons_name_the_cause() {
    let reason =
        |mode, script| (Policy { mode, ..policy("/srv/app") }).judge(&command(script), &Machine);
    assert_eq!(
        reason(Mode::Edit, "ls; cat /etc/passwd"),
        Verdict::Ask("`/etc/passwd` is outside the working directory".into())
    );
    assert_eq!(
        reason(Mode::ReadOnly, "ls > out"),
        Verdict::Deny("the task is read-only, and it writes to `out`".into())
    );
    assert_eq!(
        reason(Mode::Full, "git push -f"),
        Verdict::Deny("`git push` is on the deny list; do without it".into())
    );
}

#[test]
fn huge_and_deep_scripts_get_a_verdict() {
    let fill = |piece: &str| piece.repeat((8 << 20) / piece.len());
    for piece in ["ls\n", "(", "$(", "ls && ", "a", "env ", "cat <<A ", "\"${a:-", "{a,b}", "cd a;"]
    {
        let policy = Policy { mode: Mode::Full, ..policy("/srv/app") };
        assert!(matches!(policy.judge(&command(&fill(piece)), &Machine), Verdict::Allow(_)));
    }
    let in_edit = |script: &str| policy("/srv/app").judge(&command(script), &Machine);
    assert!(matches!(in_edit(&fill("ls\n")), Verdict::Ask(_)));
    assert!(matches!(in_edit(&format!("vi\n{}", fill("ls\n"))), Verdict::Deny(_)));
    assert!(matches!(in_edit(&format!("{}cat {STATE}/token", fill("ls\n"))), Verdict::Deny(_)));
    let deep = format!("{}vi{}", "( ".repeat(3000), " )".repeat(3000));
    assert!(matches!(in_edit(&deep), Verdict::Deny(_)));
}

#[test]
fn what_would_crash_the_grammars_scanner_is_kept_from_it() {
    let delimiters = (990..1030).map(|length| format!("cat <<{}\n", "E".repeat(length)));
    let open = (1..9).map(|length| format!("cat <<{} ", "E".repeat(length)).repeat(200));
    for script in delimiters.chain(open).chain(["touch {\u{10ffff}..1}".to_owned()]) {
        assert!(matches!(policy("/srv/app").judge(&command(&script), &Machine), Verdict::Ask(_)));
    }
}

fn allowed_script() -> impl Strategy<Value = String> {
    let lines: Vec<_> = EVERYDAY.trim().lines().map(|l| l.trim().replace('⏎', "\n")).collect();
    prop::sample::select(lines)
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn no_script_makes_the_policy_panic(
        pieces in prop::collection::vec(prop_oneof![
            r#"[ \n'"`$(){}\[\]<>|&;#*?~=,.\\/é-]{1,4}"#,
            "(ls|cd|git|env|bash -c|find|-exec|sed|grep|rm -r|if|then|fi|<<E|\nE\n|xargs) ",
            any::<String>(),
        ], 0..16),
    ) {
        policy("/srv/app").judge(&command(&pieces.concat()), &Machine);
    }

    #[test]
    fn adding_a_writing_command_never_leaves_a_script_allowed(
        allowed in allowed_script(),
        writer in prop::sample::select(vec![
            "touch x", "ls > x", "sed -i s/a/b/ x", "git add .", "env rm x", "find . -delete",
        ]),
        shape in prop::sample::select(vec![
            "A\nW", "W; A", "W && A", "W | A", "W & A", "{ A\n} || W", "(A\n) | W", "A\necho $(W)",
            "A\necho \"`W`\"", "A\ncat <(W)", "A\nbash -c 'W'", "if W; then A\nfi", "A\n! W",
            "cat <<EOF\n$(W)\nEOF\nA", "cat <<EOF && W\nEOF\nA", "sh <<EOF\nW\nEOF\nA",
        ]),
    ) {
        let script = shape.replace('W', writer).replacen('A', &allowed, 1);
        let row = row("/srv/app", &command(&script));
        prop_assert!(!row[..3].contains('r'), "{script}: {row}");
    }
}
