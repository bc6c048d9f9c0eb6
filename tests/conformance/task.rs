//! A task, as its caller sees it.

use serde_json::{Value, json};

use crate::support::Daemon;

pub struct Task<'a> {
    daemon: &'a Daemon,
    path: String,
}

impl<'a> Task<'a> {
    pub fn start(daemon: &'a Daemon, body: &Value) -> Self {
        let task = daemon.start(body);
        Self { daemon, path: format!("/v1/tasks/{}", task["task_id"].as_str().unwrap()) }
    }

    fn get(&self, rest: &str) -> Value {
        self.daemon.get(&format!("{}{rest}", self.path)).expect(200)
    }

    fn post(&self, rest: &str, body: &Value) -> Value {
        let reply = self.daemon.post(&format!("{}{rest}", self.path), body);
        reply.expect(if rest == "/send" { 202 } else { 200 })
    }

    pub fn status(&self) -> Value {
        self.get("")
    }

    pub fn send(&self, message: &str, when: &str) -> Value {
        self.post("/send", &json!({"message": message, "when": when}))
    }

    pub fn send_files(&self, message: &str, attachments: &[Value]) {
        self.post("/send", &json!({"message": message, "attachments": attachments}));
    }

    pub fn patch(&self, settings: &Value) {
        self.daemon.call("PATCH", &self.path, settings.to_string().as_bytes()).expect(200);
    }

    pub fn stop(&self) -> Value {
        self.post("/stop", &json!({}))
    }

    /// Waits until it needs its caller.
    pub fn pause(&self) -> Value {
        self.get("?wait=90s")
    }

    /// Waits for a request.
    pub fn request(&self) -> Value {
        let task = self.pause();
        assert_eq!(task["status"], "waiting");
        task["requests"][0].clone()
    }

    pub fn reply(&self, request: &Value, answer: Value) {
        self.post(&format!("/requests/{}", request["request_id"]), &answer);
    }

    /// Waits until it is finished or idle.
    pub fn done(&self) -> Value {
        self.get("?wait=90s&until=done")
    }

    /// Waits for it to succeed.
    pub fn answer(&self) -> String {
        let task = self.done();
        assert_eq!(task["status"], "success");
        task["final"].as_str().unwrap().to_owned()
    }

    pub fn succeeds_with(&self, answer: &str) -> Value {
        assert_eq!(self.answer(), answer);
        self.status()
    }

    /// Returns the error.
    pub fn fails_as(&self, reason: &str) -> Value {
        let task = self.done();
        assert_eq!((&task["status"], &task["reason"]), (&json!("error"), &json!(reason)));
        for part in ["message", "hint"] {
            assert_ne!(task["error"][part].as_str().unwrap(), "");
        }
        task["error"].clone()
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let page = self.get("/events?limit=1000");
        page["events"].as_array().unwrap().iter().filter(|it| it["type"] == kind).cloned().collect()
    }

    pub fn only(&self, kind: &str) -> Value {
        let [event] = self.events(kind).try_into().unwrap();
        event
    }

    /// One text field of every event of a kind.
    pub fn each(&self, kind: &str, field: &str) -> Vec<String> {
        self.events(kind).iter().map(|event| event[field].as_str().unwrap().to_owned()).collect()
    }

    pub fn has_notice(&self, part: &str) -> bool {
        self.each("notice", "text").iter().any(|notice| notice.contains(part))
    }

    pub fn said(&self) -> String {
        self.each("text", "text").concat()
    }
}

impl Drop for Task<'_> {
    /// Tells a failed test's story, as its files are about to go.
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:#}", self.status());
            for event in self.get("/events?limit=1000")["events"].as_array().into_iter().flatten() {
                eprintln!("{event}");
            }
        }
    }
}
