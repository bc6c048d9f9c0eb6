//! Named tokens, secrets, and the way to NATS.

use std::fs;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::{
    APP, await_online, await_problem, cluster, script,
    support::{Daemon, Machine, Nats, id, pluck, until},
    tasks,
};

with_nats! {
    a_named_token_and_its_limits_hold_on_every_node,
    a_daily_cost_is_for_all_nodes_together,
    no_secret_is_stored_in_nats,
    a_token_and_tls_guard_the_way_to_nats,
    so_does_a_credentials_file,
}

fn a_named_token_and_its_limits_hold_on_every_node() {
    let nats = Nats::new("");
    let [a, b, c] = cluster(&nats, [APP, APP, ""]);
    let token = a.named("bot", &["--project", "app", "--max-mode", "edit"]).token;
    let (bot, mains) = (c.with_token(&token), b.occupy());
    until("the token", || {
        [&b, &c].iter().all(|it| it.with_token(&token).get("/v1/token").status == 200)
    });
    let start = |mode| {
        bot.post(
            "/v1/tasks",
            &json!({"agent": "puppet", "prompt": "gate never", "node": "b", "mode": mode}),
        )
    };
    start("full").refused(403, "forbidden", "its widest is edit");
    let task = start("edit").expect(202);
    assert_eq!(task["cwd"], json!(b.path("project")));
    until("its list", || pluck(&tasks(&bot, ""), "task_id") == json!([id(&task)]));
    bot.get(&format!("/v1/tasks/{mains}")).refused(404, "not_found", "no task");

    let viewer = b.named("viewer", &["--read-only"]).token;
    let by_query = |path: &str| c.with_token("").get(&format!("{path}?access_token={viewer}"));
    until("the viewer", || by_query(&format!("/v1/tasks/{mains}")).status == 200);
    c.with_token(&viewer).post(&format!("/v1/tasks/{mains}/stop"), &json!({})).expect(403);
    c.with_token(&a.token).get("/v1/tasks").expect(401);

    c.machine.cli_ok(&["token", "revoke", "bot"]);
    until("the revoking", || {
        [&a, &b].iter().all(|it| it.with_token(&token).get("/v1/token").status == 401)
    });
    let new = b.named("bot", &[]).token;
    until("the new one", || a.with_token(&new).get("/v1/token").status == 200);
}

fn a_daily_cost_is_for_all_nodes_together() {
    let nats = Nats::new("");
    let [a, b] = cluster(&nats, ["", ""]);
    let bot = a.named("bot", &["--daily-cost", "1"]);
    until("the token", || b.with_token(&bot.token).get("/v1/token").status == 200);
    let start = |node, orders| {
        bot.post("/v1/tasks", &json!({"agent": "puppet", "prompt": orders, "node": node}))
    };
    let first = id(&start("a", "say up; gate ../../../../go; spend 1 70; result done").expect(202));
    bot.wait_for_output(&first, "up");
    bot.send(&first, "result more", "next");
    let second = start("b", "spend 1 40; call ls; gate never").expect(202);
    assert!(second["queued_reason"].to_string().contains("set aside"), "{second}");
    fs::write(a.path("go"), "").unwrap();
    assert_eq!(bot.wait(&id(&second), "error")["reason"], "budget");
    until("the cap", || start("a", "result done").status == 429);
}

fn no_secret_is_stored_in_nats() {
    let nats = Nats::new("");
    let [a, b] = cluster(&nats, ["max_running = 1\n"; 2]);
    let bot = a.named("bot", &["--webhook", "http://127.0.0.1:1/"]);
    until("the token", || b.with_token(&bot.token).get("/v1/token").status == 200);
    [&a, &b].iter().for_each(|node| drop(node.occupy()));
    let server = json!({"s": {"url": "http://127.0.0.1:1/", "headers": {"key": "hush-header"}}});
    let queued = [
        script("test $KEY = hush-$(echo env)", json!({"env": {"KEY": "hush-env"}})),
        script(
            "true",
            json!({"webhook": {"url": "http://127.0.0.1:1/hush-url", "secret": "hush-hook"}}),
        ),
        json!({"agent": "puppet", "prompt": "result done", "mcp_servers": server}),
        script("true\n# plain words", json!({})),
    ];
    let queued = queued.map(|body| id(&bot.start(&body)));
    assert!(nats.has_stored("plain words"));
    [&a, &b].iter().for_each(|node| node.open_gate("go"));
    queued.iter().for_each(|task| drop(bot.wait(task, "success")));
    for secret in
        ["hush-env", "hush-url", "hush-hook", "hush-header", &bot.token, &a.token, &b.token]
    {
        assert!(!nats.has_stored(secret), "{secret}");
    }
}

/// Two nodes with `settings` must work together.
fn work_together(nats: &Nats, settings: &str) {
    let [a, _b] = ["a", "b"].map(|name| Daemon::new(&(nats.table(name) + settings)));
    await_online(&a, 2);
    a.wait(&id(&a.start(&script("true", json!({"node": "b"})))), "success");
}

/// A node with `settings` must stay out, and say why.
fn stays_out(nats: &Nats, settings: &str, words: &str) {
    let node = Daemon::new(&(nats.table("out") + settings));
    await_problem(&node, words);
    assert!(!node.log().contains("hush"), "{}", node.log());
}

fn a_token_and_tls_guard_the_way_to_nats() {
    let files = Machine::new("");
    files.lend("openssl");
    files.run_script(
        "make() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.pem ${@:2}; }
         make ca; make other
         make server -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let [ca, other, cert, key] = ["ca.pem", "other.pem", "server.pem", "server.key"]
        .map(|it| files.path("project").join(it));
    let nats = Nats::new(&format!(
        "authorization {{ token: hush }}\ntls {{ cert_file: {cert:?}, key_file: {key:?} }}"
    ));
    work_together(&nats, &format!("token = 'hush'\nca_file = {ca:?}"));
    stays_out(&nats, &format!("token = 'hush-not'\nca_file = {ca:?}"), "authorization violation");
    stays_out(&nats, &format!("token = 'hush'\nca_file = {other:?}"), "certificate");
    // Someone in between must not be able to turn TLS off.
    stays_out(&Nats::new(""), &format!("ca_file = {ca:?}"), "cannot be reached");

    let missing = Machine::new(&(nats.table("a") + "ca_file = '/no/ca.pem'")).cli(&[
        "serve",
        "--listen",
        "127.0.0.1:0",
    ]);
    assert!(String::from_utf8_lossy(&missing.stderr).contains("/no/ca.pem"));
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = json!(2);
    let body = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), body];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

fn so_does_a_credentials_file() {
    let (operator, [system, account, stranger]) =
        (KeyPair::new_operator(), [(); 3].map(|()| KeyPair::new_account()));
    let unlimited = |names: &[&str]| Value::from_iter(names.iter().map(|name| (*name, -1)));
    let limits = unlimited(&["subs", "data", "payload", "conn"]);
    let stored = unlimited(&[
        "subs",
        "data",
        "payload",
        "conn",
        "mem_storage",
        "disk_storage",
        "streams",
        "consumer",
    ]);
    let known = [(&system, limits), (&account, stored)].map(|(it, limits)| {
        format!(
            "{}: {:?}",
            it.public_key(),
            jwt(&operator, it, json!({"type": "account", "limits": limits}))
        )
    });
    let nats = Nats::new(&format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{ {} }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
        known.join(", ")
    ));
    let settings = |account: &KeyPair| {
        let (user, path) = (KeyPair::new_user(), nats.path(&account.public_key()));
        let claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1});
        let parts = [
            ("NATS USER JWT", jwt(account, &user, claims)),
            ("USER NKEY SEED", user.seed().unwrap()),
        ];
        let file = parts.map(|(name, text)| {
            format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n")
        });
        fs::write(&path, file.join("\n")).unwrap();
        format!("credentials = {path:?}")
    };
    work_together(&nats, &settings(&account));
    stays_out(&nats, &settings(&stranger), "authorization violation");
    stays_out(&nats, "", "authorization violation");
}
