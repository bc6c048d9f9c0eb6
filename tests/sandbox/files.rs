//! What a confined task finds on the disk, and git.

use std::fs;

use serde_json::json;

use crate::{answer, auto, machine, run, support::assert_has, write};

with_bubblewrap! {
    fn its_home_and_tmp_are_its_own_and_last_across_runs() {
        let mut machine = machine("[sandbox]\nread = ['~/sdk']\nenv = ['GIVEN_*']");
        machine.env.insert("GIVEN_ONE".to_owned(), "one".to_owned());
        write(&machine, &[("user/sdk/file", "sdk"), ("more/file", "")]);
        let daemon = machine.serve();
        let script = "echo $GIVEN_ONE $OWN $(cat ~/sdk/file) > ~/kept; cp ~/kept /tmp/kept; cp ~/kept ../more/file; ! touch ~/sdk/new";
        let id = auto(&daemon, script, json!({"env": {"OWN": "own"}, "add_dirs": [daemon.path("more")]}));
        answer(&daemon, &id);
        let attachments = json!([{"name": "a.txt", "data": "aGk="}]);
        let message = json!({"message": "cat ~/kept /tmp/kept ${0%/*}/attachments/*", "attachments": attachments});
        daemon.post(&format!("/v1/tasks/{id}/send"), &message).expect(202);
        assert_eq!(answer(&daemon, &id), "one own sdk\none own sdk\nhi");
        assert_eq!(daemon.read("more/file"), "one own sdk\n");
        assert_eq!(run(&daemon, "ls ~/kept /tmp/kept 2>&1 | grep -c 'No such'", json!({})), "2");
        daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
    }

    fn links_that_an_earlier_run_has_left_lead_nowhere() {
        let daemon = machine("agents.shell.sandbox.settings = ['~/.tool/settings', '~/.tool/skills']").serve();
        write(&daemon.machine, &[("user/.tool/settings", "real"), ("user/.tool/skills/a", ""), ("victim/settings", "safe")]);
        let victim = daemon.path("victim").display().to_string();
        let script = format!(
            "ln -sf {victim}/settings \"$0\"; ln -sf {victim}/settings ~/.profile; rm -r ~/.cargo; \
             ln -s {victim} ~/.cargo; mv ~/.tool ~/.old; ln -s {victim} ~/.tool; chmod 0 ~/.cache"
        );
        let id = auto(&daemon, &script, json!({}));
        answer(&daemon, &id);
        daemon.send(&id, "cat ~/.tool/settings", "now");
        assert_eq!(answer(&daemon, &id), "real");
        assert_eq!(daemon.machine.run_script("ls -A ../victim; cat ../victim/settings"), "settings\nsafe");
    }

    fn settings_and_programs_are_found_through_the_users_links() {
        let mut machine = machine("agents.shell.sandbox.settings = ['~/.tool/*']");
        let settings = r#"{"mcp": {"a": {"command": "sh", "args": ["~/src/server/dist/main.js"], "env": {"K": "${SERVER_KEY}"}}}}"#;
        write(&machine, &[
            ("user/dotfiles/tool/settings.json", settings),
            ("user/dotfiles/private", ""),
            ("user/src/skill/SKILL.md", "skill\n"),
            ("user/src/server/package.json", "server\n"),
            ("user/src/server/dist/main.js", "cat ~/src/server/package.json"),
            ("user/opt/thing", "#!/bin/sh\necho thing"),
        ]);
        machine.run_script("cd; ln -s dotfiles/tool .tool; mkdir -p .tool/skills .local/bin; ln -s ~/src/skill .tool/skills/; ln -s ../../opt/thing .local/bin");
        let own = format!(":{}", machine.path("user/.local/bin").display());
        machine.env.entry("PATH".to_owned()).and_modify(|path| *path += &own);
        machine.env.insert("SERVER_KEY".to_owned(), "key".to_owned());
        let script = "cat ~/.tool/skills/skill/*; sh ~/src/server/dist/main.js; bash -lc thing; echo $SERVER_KEY; ls ~/dotfiles";
        assert_eq!(run(&machine.serve(), script, json!({})), "skill\nserver\nthing\nkey\ntool");
    }

    fn read_only_is_held_by_the_kernel_too() {
        let daemon = machine("[agents.filter]\nprotocol = 'text'\ncommand = ['sh']\nmodes.read-only = []").serve();
        let options = json!({"agent": "filter", "mode": "read-only", "sandbox": true});
        let said = run(&daemon, "touch made 2>&1 || subagentd outside touch made 2>&1 || true", options);
        assert!(said.contains("Read-only file system") && said.contains("the task is read-only"), "{said}");
    }

    fn a_directory_that_could_not_be_confined_is_refused() {
        let daemon = machine("").serve();
        daemon.machine.run_script("mkdir real; ln -s real .claude");
        for (cwd, why) in [("user", "your home"), ("", "your home"), ("home/tasks", "the daemon's"), ("project", "symbolic link")] {
            let body = json!({"agent": "shell", "prompt": "true", "mode": "auto", "cwd": daemon.path(cwd)});
            daemon.post("/v1/tasks", &body).refused(400, "invalid_value", why);
        }
    }

    fn hooks_elsewhere_stay_read_only_and_new_settings_are_reported() {
        let daemon = machine("").serve();
        daemon.machine.init_repository();
        daemon.machine.run_script(
            "mkdir -p tools/hooks sub .git/hooks; git config core.hooksPath tools/hooks; git init -q inner; \
             touch tools/linked; ln -s ../../tools/linked .git/hooks/pre-push",
        );
        let script = "for it in 'touch tools/hooks/a' 'touch .git/hooks/pre-push' 'mv tools gone' 'touch inner/.git/a' 'git commit --allow-empty -m x'; \
                      do if $it; then exit 1; fi; done; touch tools/b .mcp.json; git status -s";
        let task = daemon.wait(&auto(&daemon, script, json!({})), "success");
        assert!(task["warnings"][0].as_str().unwrap().contains("project/.mcp.json; read that"), "{task}");
        assert_eq!(run(&daemon, "git log --format=%s; cat ../a; ! touch ../b", json!({"cwd": daemon.path("project/sub")})), "first\none");
    }

    fn a_rebase_ends_cleanly_even_if_the_user_packs_the_references_meanwhile() {
        let daemon = machine("[projects.app]\npath = '{root}/project'\noutside = ['git fetch', 'git pack-refs']").serve();
        daemon.machine.init_repository();
        write(&daemon.machine, &[("user/.gitconfig", "[user]\nname = Me\nemail = me@localhost\n"), ("victim", "")]);
        let script = format!(
            "echo two > a; git commit -qam second; subagentd outside git pack-refs --all; \
             until git rev-parse -q --verify HEAD >/dev/null; do sleep 0.01; done; \
             git rebase -qf HEAD~ 2>&1; git commit -q --amend -m amended 2>&1; git log --format=%s; \
             ln -s {} $(git rev-parse --git-dir)/FETCH_HEAD; subagentd outside git fetch -q .",
            daemon.path("victim").display()
        );
        assert_eq!(run(&daemon, &script, json!({"worktree": true})), "amended\nfirst");
        assert_eq!(daemon.read("victim"), "");
    }

    fn a_package_beside_a_hook_does_not_open_the_clis_directory() {
        let daemon = machine("[agents.shell.sandbox]\ndirs = ['~/.tool']\nsettings = ['{dir}/a.json']").serve();
        let settings = r#"{"hooks": [{"command": "node ~/.tool/hooks/a.js"}, {"command": "~/notes/bin/a.sh"}]}"#;
        let empty = [".tool/package.json", ".tool/hooks/a.js", ".tool/history", "notes/package.json", "notes/bin/a.sh", "notes/tax"];
        empty.iter().for_each(|name| write(&daemon.machine, &[(&format!("user/{name}"), "")]));
        write(&daemon.machine, &[("user/.tool/a.json", settings)]);
        let found = run(&daemon, "cd; touch .tool/own; find .tool notes -type f | sort", json!({}));
        assert_eq!(found, ".tool/a.json\n.tool/hooks/a.js\n.tool/own\nnotes/bin/a.sh");
    }

    fn in_a_worktree_it_commits_on_its_own_branch_and_no_other() {
        let daemon = machine("").serve();
        daemon.machine.init_repository();
        let identity = "[include]\npath = .identity\n[commit]\ngpgSign = true\n";
        write(&daemon.machine, &[("user/.gitconfig", identity), ("user/.identity", "[user]\nname = Me\nemail = me@localhost\n"), ("victim", "")]);
        let other = daemon.wait(&auto(&daemon, "true", json!({"worktree": true})), "success");
        let (other, victim) = (other["worktree"]["branch"].as_str().unwrap(), daemon.path("victim"));
        let script = format!(
            "echo two > a; git commit -qam second 2>&1; git commit -q --amend -m amended 2>&1; own=$(git rev-parse --git-dir); \
             for it in 'git branch new' 'git update-ref refs/heads/{other} HEAD' 'git update-ref refs/heads/master HEAD' \
             'git config a.b c' \"touch $own/commondir\" \"touch $own/config.worktree\" 'touch .git'; \
             do if $it; then echo $it; fi; done; echo three > b; \
             for log in $own/logs/HEAD ${{own%/*/*}}/logs/$(git symbolic-ref HEAD); do ln -sf {} $log; done",
            victim.display()
        );
        let task = daemon.wait(&auto(&daemon, &script, json!({"worktree": true})), "success");
        assert_has(&task, json!({"final": "", "warnings": []}));
        assert_eq!(task["worktree"]["changes"]["files_changed"], 2);
        daemon.delete(&format!("/v1/tasks/{}", crate::support::id(&task))).expect(204);
        let log = daemon.machine.run_script(&format!("git fsck --no-dangling; git log -1 --format='%an %s' {}~", task["worktree"]["branch"]));
        assert_eq!(log, "Me amended");
        assert_eq!(fs::read_to_string(victim).unwrap(), "");
    }
}
