//! A receiver of webhooks that answers only when the test does.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
};

use serde_json::{Value, json};

use super::{PATIENCE, eventually};

pub struct Receiver(TcpListener);

/// One attempt, which is in flight until it is answered or dropped.
pub struct Attempt {
    stream: TcpStream,
    pub id: String,
    pub body: Value,
}

impl Receiver {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    /// The `webhook` of a start.
    pub fn hook(&self) -> Value {
        json!({"url": format!("http://{}/hook", self.0.local_addr().unwrap())})
    }

    pub fn take(&self) -> Attempt {
        eventually("a webhook", || self.try_take())
    }

    /// Passes over a sender that hung up before its request was whole.
    pub fn try_take(&self) -> Option<Attempt> {
        let (stream, _) = self.0.accept().ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; header("content-length: ")?.parse().unwrap()];
        reader.read_exact(&mut body).ok()?;
        assert!(head[0].starts_with("POST /hook "), "a redirect was followed: {}", head[0]);
        let id = header("webhook-id: ").unwrap().to_owned();
        Some(Attempt { stream, id, body: serde_json::from_slice(&body).unwrap() })
    }
}

impl Attempt {
    /// Returns the webhook's body.
    pub fn answer(self, status: u16) -> Value {
        self.answer_with(status, "")
    }

    /// Each of `headers` ends in CRLF.
    pub fn answer_with(mut self, status: u16, headers: &str) -> Value {
        let reply = format!(
            "HTTP/1.1 {status} X\r\n{headers}content-length: 0\r\nconnection: close\r\n\r\n"
        );
        // A sender that has given up shows by sending it again.
        let _ = self.stream.write_all(reply.as_bytes());
        self.body
    }
}
