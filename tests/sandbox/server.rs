//! A stand-in for a host, or for the user's own proxy.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

/// It answers every request with "hello", also one that comes through a tunnel to itself.
pub struct Server {
    pub port: u16,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn new() -> Self {
        let (listener, heard) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let server = Self { port: listener.local_addr().unwrap().port(), heard: heard.clone() };
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let mut lines =
                    BufReader::new(client.try_clone().unwrap()).lines().map_while(Result::ok);
                loop {
                    let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
                    let Some(first) = head.first() else { break };
                    heard.lock().unwrap().push(head.join("\n"));
                    if !first.starts_with("CONNECT") {
                        let _ = client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\nconnection: close\r\n\r\nhello\n");
                        break;
                    }
                    let _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                }
            }
        });
        server
    }

    /// The heads of the requests so far.
    pub fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}
