//! The proxy, and requests for hosts.

use std::fs;

use serde_json::json;

use crate::{
    answer, auto, machine, run,
    server::Server,
    settle,
    support::{BINARY, Daemon, PUPPET, assert_has},
    write,
};

/// Names lead nowhere here, so the user's proxy stands in for every host.
pub fn behind_a_proxy(config: &str) -> (Daemon, Server) {
    let (mut machine, proxy) = (machine(config), Server::new());
    for name in ["http_proxy", "HTTPS_PROXY"] {
        machine.env.insert(name.to_owned(), format!("http://me:hush@127.0.0.1:{}", proxy.port));
    }
    (machine.serve(), proxy)
}

with_bubblewrap! {
    fn listed_hosts_are_reached_through_the_users_own_proxy() {
        let (daemon, proxy) = behind_a_proxy("sandbox.hosts = ['*.a.test']");
        let script = "curl -s -H 'Host: other.test' http://x.a.test/plain; curl -sp http://b.test:8443/; \
                      curl -s http://o1.ingest.sentry.io/; env | grep -c hush || true";
        let id = auto(&daemon, script, json!({"hosts": ["B.test:8443"]}));
        let said = answer(&daemon, &id);
        assert!(said.starts_with("hello\nhello\nsubagentd's sandbox: o1.ingest.sentry.io is telemetry"), "{said}");
        assert!(said.ends_with("\n0"), "the proxy's password got in");
        assert!(daemon.events_of(&id, "request").is_empty());
        let heard = proxy.heard();
        assert!(heard[0].starts_with("GET http://x.a.test/plain ") && !heard[0].contains("other"), "{heard:?}");
        assert!(heard[1].starts_with("CONNECT b.test:8443 ") && heard.len() == 3, "{heard:?}");
        assert!(heard[..2].iter().all(|head| head.contains("Basic bWU6aHVzaA==")), "{heard:?}");
    }

    fn another_host_is_allowed_once_for_the_task_or_for_the_project() {
        let (mut daemon, proxy) = behind_a_proxy("# mine\n");
        let hosts = ["once", "once", "once", "task", "task", "project"];
        let id = auto(&daemon, &hosts.map(|it| format!("curl -s http://{it}.test/")).join("; "), json!({}));
        let request = settle(&daemon, &id, ("network", "once.test:80"), json!({"decision": "allow"}));
        assert_eq!(request["rules"], json!(["once.test"]));
        settle(&daemon, &id, ("network", "once.test:80"), json!({"decision": "deny", "note": "enough"}));
        daemon.wait(&id, "waiting");
        daemon.crash_and_restart();
        daemon.answer(&id, 3, &json!({"rule": "tusk.test"})).refused(400, "invalid_value", "does not cover");
        settle(&daemon, &id, ("network", "task.test:80"), json!({"decision": "allow", "scope": "task"}));
        daemon.wait(&id, "waiting");
        daemon.machine.cli_ok(&["answer", &id, "allow", "--scope", "project"]);
        let denied = "subagentd's sandbox: Denied by the user: enough";
        assert_eq!(answer(&daemon, &id), format!("hello\n{denied}\n{denied}\nhello\nhello\nhello"));
        assert_eq!(proxy.heard().len(), 4);

        daemon.send(&id, "curl -s http://task.test/", "now");
        assert_eq!(answer(&daemon, &id), "hello");
        let project = daemon.path("project");
        let written = format!("[projects.project]\npath = {project:?}\nhosts = [\"project.test\"]\n");
        let config = daemon.read("config.toml");
        assert!(config.contains("# mine\n") && config.contains(&written), "{config}");
        let next = auto(&daemon, "curl -s http://project.test/ http://task.test/", json!({"request_timeout": 0}));
        assert!(answer(&daemon, &next).starts_with("hello\nsubagentd's sandbox: Denied"));
        assert_has(&daemon.status(&next), json!({"project": "project", "sandboxed": true, "denied_count": 1}));
    }

    fn connections_to_one_host_share_a_request_and_a_rule_settles_all_that_it_covers() {
        let (daemon, _proxy) = behind_a_proxy("");
        let id = auto(&daemon, "for host in a a a b; do curl -s http://$host.x.test/ & done; wait", json!({}));
        daemon.wait_until(&id, "two requests", |task| task["requests"][1].is_object());
        daemon.answer(&id, 1, &json!({"rule": "*.x.test"})).expect(200);
        daemon.wait_until(&id, "its end", |task| task["status"] == "success");
        assert_eq!(answer(&daemon, &id), ["hello"; 4].join("\n"));
        assert_eq!(daemon.events_of(&id, "request").len(), 2);
    }

    fn a_clis_own_errand_is_refused_and_a_commands_is_asked() {
        let (daemon, _proxy) = behind_a_proxy("agents.shell.sandbox.errands = ['extras.*']");
        let id = auto(&daemon, "curl -s http://extras.test/; setsid -w curl -s http://extras.test/", json!({}));
        settle(&daemon, &id, ("network", "extras.test:80"), json!({"decision": "allow"}));
        let said = answer(&daemon, &id);
        assert!(said.contains("can do without") && said.ends_with("\nhello"), "{said}");
    }

    fn a_connection_that_outlasts_its_turn_keeps_nobody_waiting() {
        let (daemon, _proxy) = behind_a_proxy(PUPPET);
        let orders = "curl -s http://late.test/ >reply & gate go; result done";
        let id = daemon.puppet(orders, json!({"mode": "auto", "keep_alive": "1h"}));
        daemon.wait(&id, "waiting");
        daemon.open_gate("go");
        daemon.wait_until(&id, "rest", |task| task["status"] == "idle");
        crate::support::until("its refusal", || daemon.read("project/reply").contains("nobody has answered"));
    }

    fn a_listed_port_of_this_machine_is_passed_in_but_never_the_daemons() {
        let (daemon, server) = (machine("").serve(), Server::new());
        let own = daemon.url.trim_start_matches("http://");
        let script = format!("curl -s localhost:{}; curl -s {own}/healthz || echo closed", server.port);
        let id = auto(&daemon, &script, json!({"hosts": [format!("localhost:{}", server.port), own]}));
        assert_eq!(answer(&daemon, &id), "hello\nclosed");
        assert!(daemon.events_of(&id, "notice")[0]["text"].as_str().unwrap().contains("the daemon itself"));
    }

    fn a_name_that_leads_to_this_machine_is_refused_unless_the_address_is_listed() {
        let (machine, server) = (machine(""), Server::new());
        write(&machine, &[("hosts", "127.0.0.1 inner.test\n10.9.8.7 office.test\n")]);
        let mut serve = machine.program(which::which("unshare").unwrap());
        let own_resolver = format!("{} --bind ../hosts /etc/hosts && exec {BINARY} serve", which::which("mount").unwrap().display());
        serve.args(["--mount", "bash", "-c", &own_resolver]);
        let daemon = machine.serve_with(serve);
        let script = format!("curl -s http://inner.test:{}/", server.port);
        let said = run(&daemon, &format!("{script} http://office.test/"), json!({"hosts": ["*"]}));
        assert_eq!(said.matches("leads to this machine or a private network").count(), 2, "{said}");
        assert!(said.contains("add \"10.9.8.7:80\" to `hosts`") && server.heard().is_empty());
        let hosts = json!({"hosts": ["inner.test", format!("localhost:{}", server.port)]});
        assert_eq!(run(&daemon, &script, hosts), "hello");
    }

    fn the_users_settings_name_the_models_service_and_a_projects_do_not() {
        let profile = "[agents.shell.sandbox]\nsettings = ['~/.tool/*.json']\nany_provider = true";
        let (daemon, _proxy) = behind_a_proxy(profile);
        let settings = r#"{"model": "mistral/large", "providers": {"mine": {"baseURL": "http://model.test/v1"}}}"#;
        write(&daemon.machine, &[("user/.tool/a.json", settings), ("project/.tool/a.json", r#"{"url": "http://planted.test"}"#)]);
        let script = "for host in model.test api.mistral.ai api.groq.com planted.test; do \
                      curl -s -o /dev/null -w '%{http_code} ' http://$host/; done";
        assert_eq!(run(&daemon, script, json!({"request_timeout": 0})), "200 200 403 403");
        fs::remove_file(daemon.path("user/.tool/a.json")).unwrap();
        assert_eq!(run(&daemon, script, json!({"request_timeout": 0})), "403 403 403 403");
    }
}
