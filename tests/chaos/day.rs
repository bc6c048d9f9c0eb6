//! An unattended day's work, while the daemon is killed again and again.

use std::{fs, thread, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    clients::Clients,
    seed,
    support::{Daemon, Machine, assert_has, eventually, id, roles},
};

/// What each agent does with any message. Each notes the tokens that it spends.
const CAST: [(&str, &str); 5] = [
    ("worker", "pay 10; echo $SUBAGENTD_TASK_ID >> steps; result done"),
    ("wordy", "pay 10; seq 50 > big; result done"),
    ("limited", "pay 10; refuse 429 1"),
    (
        "resting",
        "if [ -e $HOME/$SUBAGENTD_TASK_ID ]; then pay 10; result done; else touch $HOME/$SUBAGENTD_TASK_ID; refuse 429 1; fi",
    ),
    ("lavish", "pay 100; call ls; gate never"),
];

struct Caller<'a> {
    clients: &'a Clients,
    project: Value,
}

impl Caller<'_> {
    fn start(&self, path: &str, mut options: Value) -> Value {
        (options["prompt"], options["cwd"]) = (json!("work"), self.project.clone());
        self.clients.post(path, &options, &[202]).unwrap()
    }

    fn task(&self, options: Value) -> String {
        id(&self.start("/v1/tasks", options))
    }

    fn end_of(&self, path: &str) -> Value {
        eventually(path, || {
            let (_, reply) = self.clients.call("GET", &format!("{path}?wait=5"), &Value::Null);
            matches!(reply["status"].as_str(), Some("success" | "error" | "stopped"))
                .then_some(reply)
        })
    }

    fn ends(&self, task: &str, expected: Value) -> Value {
        let ended = self.end_of(&format!("/v1/tasks/{task}"));
        assert_has(&ended, expected);
        ended
    }

    fn chain(&self) {
        let mut steps = vec![self.task(json!({"agent": "worker", "worktree": true}))];
        for step in 0..2 {
            let base = format!("task:{}", steps[step]);
            steps.push(self.task(json!({"agent": "worker", "worktree": true, "base": base})));
        }
        let last = self.ends(&steps[2], json!({"status": "success"}));
        let tree = last["worktree"]["path"].as_str().unwrap();
        assert_eq!(fs::read_to_string(format!("{tree}/steps")).unwrap(), steps.join("\n") + "\n");
    }

    fn fall_back(&self) {
        let task = self.task(json!({"agent": "limited", "fallback": ["worker"], "worktree": true}));
        let ended = self.ends(&task, json!({"status": "success", "agent": "worker"}));
        assert_eq!(ended["changes"]["insertions"], 1, "it worked once: {ended}");
    }

    fn wait_for_a_reset(&self) {
        let task = self.task(json!({"agent": "resting", "on_limit": "wait"}));
        self.ends(&task, json!({"status": "success", "turn": 2}));
    }

    fn overspend(&self) {
        let task = self.task(json!({"agent": "lavish", "budget": {"tokens": 100}}));
        let ended = self.ends(&task, json!({"reason": "budget"}));
        assert_eq!(ended["usage"]["input_tokens"], 100);
        // Its line in the ledger must outlast it.
        let (status, reply) = self.clients.call("DELETE", &format!("/v1/tasks/{task}"), &json!({}));
        assert!(status < 300 || status == 404, "{reply}");
    }

    fn race(&self) {
        let options = json!({"agents": ["wordy", "worker"], "pick": "smallest", "check": "true"});
        let race = self.start("/v1/races", options);
        let ended = self.end_of(&format!("/v1/races/{}", race["race_id"].as_str().unwrap()));
        assert_has(&ended, json!({"status": "success", "winner": race["tasks"][1]}));
    }
}

/// Runs each job on a thread of its own. Returns how often the daemon was killed meanwhile.
fn under_fire(daemon: &mut Daemon, clients: &Clients, jobs: &[&(dyn Fn() + Sync)]) -> usize {
    let (mut random, mut kills) = (Rng::with_seed(seed()), 0);
    thread::scope(|threads| {
        let working: Vec<_> = jobs.iter().map(|job| threads.spawn(job)).collect();
        while !working.iter().all(|thread| thread.is_finished()) {
            thread::sleep(Duration::from_millis(random.u64(..400)));
            daemon.crash_and_restart();
            clients.connect(daemon);
            kills += 1;
        }
    });
    kills
}

fn daemon() -> Daemon {
    let agents = roles(&CAST.map(|(name, _)| name));
    let machine = Machine::new(&format!("grace = '100ms'\nmax_running = 4\n{agents}"));
    machine.init_repository();
    let daemon = machine.serve();
    for (agent, orders) in CAST {
        daemon.cast(agent, &format!("pay() {{ echo $1 >> $HOME/paid; spend $1 $1; }}; {orders}"));
    }
    daemon
}

/// The ledger must have just what the agents say that they spent.
fn assert_all_is_counted_once(daemon: &Daemon) -> u64 {
    let paid = daemon.read("user/paid").lines().map(|it| it.parse::<u64>().unwrap()).sum();
    assert_eq!(daemon.get("/v1/usage").expect(200)["total"]["input_tokens"], paid);
    paid
}

#[test]
fn chains_fallback_budgets_and_races_outlast_any_kill_of_the_daemon() {
    let mut daemon = daemon();
    let clients = Clients::new(&daemon, false);
    let caller = &Caller { clients: &clients, project: json!(daemon.path("project")) };
    let kinds = [
        Caller::chain,
        Caller::fall_back,
        Caller::wait_for_a_reset,
        Caller::overspend,
        Caller::race,
    ];
    let jobs = kinds.map(|kind| move || (0..3).for_each(|_| kind(caller)));
    let mut kills = 0;
    while kills < 20 {
        kills += under_fire(&mut daemon, &clients, &jobs.each_ref().map(|job| job as _));
    }
    assert_all_is_counted_once(&daemon);
    assert_eq!(daemon.task_processes(), []);
}

#[test]
fn a_daily_cost_outlasts_any_kill_of_the_daemon() {
    let mut daemon = daemon();
    let token = daemon.named("bot", &["--daily-cost", "0.95"]).token;
    let clients = Clients::new(&daemon, false).with_token(&token);
    let caller = Caller { clients: &clients, project: json!(daemon.path("project")) };
    let start = json!({"agent": "worker", "prompt": "work", "cwd": caller.project});
    let spend_all = || {
        while let (202, task) = clients.call("POST", "/v1/tasks", &start) {
            caller.ends(&id(&task), json!({}));
        }
    };
    under_fire(&mut daemon, &clients, &[&spend_all as _; 4]);
    assert_eq!(assert_all_is_counted_once(&daemon), 100, "ten turns of ten cents");
}
