//! A blocking client for the API.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

use super::{PATIENCE, eventually};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub token: String,
    headers: Vec<(String, String)>,
    agent: ureq::Agent,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8(self.bytes.clone()).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes)
            .unwrap_or_else(|_| panic!("{} {}", self.status, self.text()))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        if status == 204 { Value::Null } else { self.json() }
    }

    /// Asserts a problem with this status and code, whose detail has `words`.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str, words: &str) -> Value {
        let problem = self.expect(status);
        assert_eq!(self.header("content-type"), "application/problem+json");
        assert_eq!(problem["code"], code, "{problem}");
        assert!(
            problem["detail"].as_str().unwrap().contains(words),
            "{words:?} is not in {problem}"
        );
        problem
    }
}

/// A call that has been sent, and whose reply nobody reads yet. Dropping it hangs up.
pub struct Pending(TcpStream);

impl Pending {
    /// Waits for the reply's first byte, and leaves it unread.
    pub fn wait_for_reply(&self) {
        self.0.peek(&mut [0]).unwrap();
    }

    /// For a reply that is no stream. Its headers are left out.
    pub fn reply(mut self) -> Reply {
        let mut whole = String::new();
        self.0.read_to_string(&mut whole).unwrap();
        let (head, body) = whole.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Reply { status, headers: HeaderMap::new(), bytes: body.into() }
    }
}

impl Client {
    pub fn new(url: &str, token: &str) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent =
            config.max_idle_connections(0).timeout_global(Some(PATIENCE * 2)).build().into();
        Self { url: url.to_owned(), token: token.to_owned(), headers: Vec::new(), agent }
    }

    /// An empty token sends none.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.trim().to_owned(), ..self.clone() }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    fn open(
        &self,
        method: &str,
        path: &str,
        body: &[u8],
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if !self.token.is_empty() {
            request = request.header("authorization", format!("Bearer {}", self.token));
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        if ["POST", "PUT", "PATCH"].contains(&method) {
            self.agent.run(request.body(body)?)
        } else {
            self.agent.run(request.body(())?)
        }
    }

    pub fn try_call(&self, method: &str, path: &str, body: &[u8]) -> Result<Reply, ureq::Error> {
        let (parts, body) = self.open(method, path, body)?.into_parts();
        let bytes = body.into_with_config().limit(u64::MAX).read_to_vec()?;
        Ok(Reply { status: parts.status.as_u16(), headers: parts.headers, bytes })
    }

    pub fn call(&self, method: &str, path: &str, body: &[u8]) -> Reply {
        self.try_call(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub fn begin(&self, method: &str, path: &str, body: &str) -> Pending {
        let host = self.url.trim_start_matches("http://");
        let mut request = format!("{method} {path} HTTP/1.1\r\nhost: {host}\r\n");
        request += &format!("authorization: Bearer {}\r\n", self.token);
        for (name, value) in &self.headers {
            request += &format!("{name}: {value}\r\n");
        }
        request += &format!("connection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let mut stream = TcpStream::connect(host).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        Pending(stream)
    }

    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, b"")
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.call("POST", path, body.to_string().as_bytes())
    }

    pub fn patch(&self, id: &str, body: Value) -> Reply {
        self.call("PATCH", &format!("/v1/tasks/{id}"), body.to_string().as_bytes())
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.call("DELETE", path, b"")
    }

    /// The lines of a reply, as they arrive.
    pub fn lines(&self, path: &str) -> impl Iterator<Item = String> + use<> {
        let reply = self.open("GET", path, b"").unwrap();
        assert_eq!(reply.status(), 200);
        BufReader::new(reply.into_body().into_reader()).lines().map_while(Result::ok)
    }

    /// Server-sent events, as their id and data.
    pub fn stream(&self, path: &str) -> impl Iterator<Item = (String, Value)> + use<> {
        let mut id = String::new();
        self.with_header("accept", "text/event-stream").lines(path).filter_map(move |line| {
            line.strip_prefix("id: ").inspect(|new| id = (*new).to_owned());
            Some((id.clone(), serde_json::from_str(line.strip_prefix("data: ")?).unwrap()))
        })
    }

    #[track_caller]
    pub fn start(&self, body: &Value) -> Value {
        self.post("/v1/tasks", body).expect(202)
    }

    #[track_caller]
    pub fn status(&self, id: &str) -> Value {
        self.get(&format!("/v1/tasks/{id}")).expect(200)
    }

    /// Waits until the task needs the caller, and asserts its status then.
    #[track_caller]
    pub fn wait(&self, id: &str, status: &str) -> Value {
        let task = self.get(&format!("/v1/tasks/{id}?wait={}", PATIENCE.as_secs())).expect(200);
        assert_eq!(task["status"], status, "{task:#}");
        task
    }

    /// Waits until the task is as `wanted`.
    pub fn wait_until(&self, id: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.status(id)).filter(&wanted))
    }

    pub fn wait_for_output(&self, id: &str, text: &str) -> Value {
        self.wait_until(id, text, |task| {
            task["stdout_tail"].as_str().unwrap().contains(text) && task["status"] != "queued"
        })
    }

    #[track_caller]
    pub fn send(&self, id: &str, message: &str, when: &str) -> Value {
        self.post(&format!("/v1/tasks/{id}/send"), &json!({"message": message, "when": when}))
            .expect(202)
    }

    #[track_caller]
    pub fn stop(&self, id: &str) -> Value {
        self.post(&format!("/v1/tasks/{id}/stop"), &json!({})).expect(200)
    }

    pub fn answer(&self, id: &str, request: u64, answer: &Value) -> Reply {
        self.post(&format!("/v1/tasks/{id}/requests/{request}"), answer)
    }

    /// All of a task's events, whose `seq` must have no gaps.
    pub fn events(&self, id: &str) -> Vec<Value> {
        let mut all = Vec::new();
        loop {
            let page = self.get(&format!("/v1/tasks/{id}/events?after={}", all.len())).expect(200);
            let events = page["events"].as_array().unwrap();
            if events.is_empty() {
                return all;
            }
            for event in events {
                assert_eq!(event["seq"], all.len() + 1, "a gap in task {id}");
                all.push(event.clone());
            }
        }
    }

    pub fn events_of(&self, id: &str, kind: &str) -> Vec<Value> {
        self.events(id).into_iter().filter(|event| event["type"] == kind).collect()
    }
}
