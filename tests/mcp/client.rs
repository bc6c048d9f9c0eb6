//! Just enough of an MCP client, for either transport.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{BINARY, Client, Daemon};

/// Connects to a daemon with a token.
pub type Connect = fn(&Daemon, &str) -> Mcp;

pub enum Mcp {
    Stdio(Child, Lines<BufReader<ChildStdout>>),
    Http(Client),
}

pub fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

pub fn initialize() -> Value {
    let client = json!({"name": "test", "version": "1"});
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    request("initialize", params)
}

pub fn initialized() -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/initialized"})
}

impl Mcp {
    pub fn stdio(daemon: &Daemon, token: &str) -> Self {
        Self::spawn(daemon.machine.program(BINARY).env("SUBAGENTD_TOKEN", token))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.arg("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self::Stdio(child, lines).greeted()
    }

    pub fn http(daemon: &Daemon, token: &str) -> Self {
        Self::over(&daemon.with_token(token))
    }

    pub fn over(client: &Client) -> Self {
        let client = client.with_header("content-type", "application/json");
        Self::Http(client.with_header("accept", "application/json, text/event-stream")).greeted()
    }

    fn greeted(mut self) -> Self {
        assert_eq!(self.exchange(&initialize())["result"]["serverInfo"]["name"], "subagentd");
        self.notify(&initialized());
        self
    }

    /// Sends a message, and waits for no reply.
    pub fn notify(&mut self, message: &Value) {
        match self {
            Self::Stdio(child, _) => writeln!(child.stdin.as_ref().unwrap(), "{message}").unwrap(),
            Self::Http(client) => assert_eq!(client.post("/mcp", message).status, 202),
        }
    }

    pub fn exchange(&mut self, message: &Value) -> Value {
        match self {
            Self::Stdio(child, lines) => {
                writeln!(child.stdin.as_ref().unwrap(), "{message}").unwrap();
                serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap()
            }
            Self::Http(client) => client.post("/mcp", message).expect(200),
        }
    }

    pub fn tools(&mut self) -> Vec<Value> {
        self.exchange(&request("tools/list", json!({})))["result"]["tools"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// The text of a tool's result, or of its error.
    fn try_call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        let reply =
            self.exchange(&request("tools/call", json!({"name": tool, "arguments": arguments})));
        let text =
            reply["result"]["content"][0]["text"].as_str().ok_or(reply["error"].to_string())?;
        if reply["result"]["isError"] == true { Err(text.into()) } else { Ok(text.into()) }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        serde_json::from_str(&self.try_call(tool, arguments).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn refuses(&mut self, tool: &str, arguments: Value, words: &str) {
        let error = self.try_call(tool, arguments).unwrap_err();
        assert!(error.contains(words), "{words:?} is not in {error:?}");
    }
}

impl Drop for Mcp {
    /// Waiting closes its stdin first, at which it must leave.
    fn drop(&mut self) {
        if let Self::Stdio(child, _) = self {
            assert!(child.wait().unwrap().success() || std::thread::panicking());
        }
    }
}
