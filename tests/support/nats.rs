//! A real `nats-server`, as `tests/cluster/install` leaves it.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::eventually;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/nats/bin/nats-server");

pub struct Nats {
    dir: TempDir,
    /// What it is started under, such as `nsenter`.
    wrapper: Vec<String>,
    child: Option<Child>,
    /// As `host:port`.
    pub address: String,
}

impl Nats {
    /// `config` is added to that of a single server with JetStream.
    pub fn new(config: &str) -> Self {
        Self::at("127.0.0.1:-1", config, Vec::new())
    }

    pub fn at(address: &str, config: &str, wrapper: Vec<String>) -> Self {
        let (dir, address) = (TempDir::new().unwrap(), address.to_owned());
        let config = format!("jetstream {{ store_dir: {:?} }}\n{config}", dir.path().join("data"));
        fs::write(dir.path().join("config"), config).unwrap();
        let mut nats = Self { dir, wrapper, child: None, address };
        nats.launch();
        nats
    }

    pub fn launch(&mut self) {
        let (log, (host, port)) = (self.path("log"), self.address.split_once(':').unwrap());
        let mut words = self.wrapper.iter().map(String::as_str).chain([PROGRAM]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["-a", host, "-p", port, "-c"]).arg(self.path("config"));
        command.env_clear().stdin(Stdio::null()).stderr(fs::File::create(&log).unwrap());
        let child = self.child.insert(command.spawn().expect("tests/cluster/install installs it"));
        self.address = eventually("NATS to listen", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "it left: {log}");
            let rest = log.split_once("Listening for client connections on ")?.1;
            Some(rest.split_once('\n')?.0.to_owned())
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    pub fn pid(&self) -> u64 {
        self.child.as_ref().unwrap().id().into()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The table that makes a daemon the node `name`, to end a config with.
    pub fn table(&self, name: &str) -> String {
        format!("\n[cluster]\nurl = 'nats://{}'\nnode = '{name}'\n", self.address)
    }

    /// Returns the answer.
    pub fn request(&self, subject: &str, payload: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let length = payload.len();
        let hello = "CONNECT {\"verbose\":false}\r\nSUB answer 1\r\n";
        write!(stream, "{hello}PUB {subject} answer {length}\r\n{payload}\r\n").unwrap();
        let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
        lines.find(|line| line.starts_with("MSG")).and_then(|_| lines.next()).unwrap()
    }

    /// Whether any file of its store has this text.
    pub fn has_stored(&self, text: &str) -> bool {
        let files = glob::glob(self.path("data/**/*").to_str().unwrap()).unwrap().flatten();
        let mut contents = files.filter_map(|file| fs::read(file).ok());
        contents.any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}
