//! Real projects that install from an index on loopback, build, and run their tests.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use serde_json::json;

use crate::{
    machine, run,
    support::{Daemon, Machine},
    write,
};

const RUNTIME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/runtime");

/// Serves the machine's `index/`.
struct Index(Child, String);

impl Index {
    fn new(machine: &Machine) -> Self {
        machine.run_script("mkdir -p ../index");
        let mut serve = machine.program("python3");
        serve.args(["-um", "http.server", "-b", "127.0.0.1", "-d", "../index", "0"]);
        let mut child = serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let greeting =
            BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self(child, format!("localhost:{}", greeting.split(' ').nth(5).unwrap()))
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Puts a real installation under the user's home, where its manager would.
fn install(machine: &mut Machine, from: &Path, at: &str) {
    let to = machine.path("user").join(at);
    std::fs::create_dir_all(to.parent().unwrap()).unwrap();
    let copy = |flags| {
        Command::new("cp")
            .arg(flags)
            .arg(from.canonicalize().unwrap())
            .arg(&to)
            .status()
            .unwrap()
            .success()
    };
    assert!(copy("-alT") || copy("-aT"));
}

fn serve(mut machine: Machine, bin: &str) -> Daemon {
    let path = format!("{}:/usr/bin:/bin", machine.path("user").join(bin).display());
    machine.env.insert("PATH".to_owned(), path);
    machine.serve()
}

/// The second task has no index, and so shows that the project's cache serves it.
fn assert_builds(daemon: &Daemon, index: Index, script: &str, again: &str) {
    let no_secret = "! grep -rqs s3cret ~/.cargo/*.toml ~/.npmrc ~/.config";
    assert!(
        run(daemon, &format!("{script}; {no_secret}"), json!({"hosts": [index.1]})).ends_with("42")
    );
    drop(index);
    assert!(run(daemon, again, json!({})).ends_with("42"));
}

with_bubblewrap! {
    fn rust() {
        let mut machine = machine("");
        let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
        install(&mut machine, String::from_utf8(sysroot).unwrap().trim().as_ref(), ".rustup/toolchains/own");
        let index = Index::new(&machine);
        let manifest = |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
        write(&machine, &[
            ("user/.cargo/bin/cargo", "#!/bin/sh\nPATH=~/.rustup/toolchains/own/bin:$PATH exec cargo \"$@\""),
            ("user/.cargo/credentials.toml", "token = 's3cret'"),
            ("user/.cargo/config.toml", &format!("[registries.own]\nindex = 'sparse+http://{}/'\ntoken = 's3cret'\n", index.1)),
            ("index/config.json", &format!(r#"{{"dl": "http://{}/{{crate}}.crate"}}"#, index.1)),
            ("index/answer-1.0.0/Cargo.toml", &manifest("answer")),
            ("index/answer-1.0.0/src/lib.rs", "pub const IT: u8 = 42;"),
            ("project/Cargo.toml", &(manifest("app") + "[dependencies]\nanswer = { version = '1', registry = 'own' }")),
            ("project/src/main.rs", "fn main() { println!(\"{}\", answer::IT) } #[test] fn it() { main() }"),
        ]);
        machine.run_script(
            r#"PATH=/usr/bin:/bin; cd ../index; tar czf answer.crate answer-1.0.0; mkdir -p an/sw; sum=$(sha256sum answer.crate)
            echo '{"name":"answer","vers":"1.0.0","deps":[],"features":{},"cksum":"'${sum%% *}'"}' > an/sw/answer"#,
        );
        let daemon = serve(machine, ".cargo/bin");
        assert_builds(&daemon, index, "cargo test -q; cargo run -q", "rm -r target; cargo run -q --offline");
    }

    fn node() {
        let mut machine = machine("");
        install(&mut machine, RUNTIME.as_ref(), ".nvm/versions/node/v22");
        let index = Index::new(&machine);
        let version = json!({"name": "answer", "version": "1.0.0", "dist": {"tarball": format!("http://{}/a.tgz", index.1)}});
        let listing = json!({"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
        write(&machine, &[
            ("user/.npmrc", &format!("registry=http://{0}/\naudit=false\n//{0}/:_authToken=s3cret\n", index.1)),
            ("index/answer", &listing.to_string()),
            ("index/package/package.json", &version.to_string()),
            ("index/package/index.js", "module.exports = 42"),
            ("project/package.json", r#"{"dependencies": {"answer": "1"}, "scripts": {"test": "node --test"}}"#),
            ("project/a.test.js", "require('node:assert').equal(require('answer'), 42)"),
        ]);
        machine.run_script("PATH=/usr/bin:/bin; cd ../index; tar czf a.tgz package");
        let (daemon, print) = (serve(machine, ".nvm/versions/node/v22/bin"), "node -p 'require(\"answer\")'");
        assert_builds(&daemon, index, &format!("npm install; npm test; {print}"), &format!("npm ci --offline; {print}"));
    }

    fn python() {
        let mut machine = machine("");
        install(&mut machine, RUNTIME.as_ref(), ".pyenv/versions/3.12");
        let index = Index::new(&machine);
        let test = "import answer, multiprocessing as m, unittest\nclass T(unittest.TestCase):\n \
                    def test(self): self.assertEqual(m.get_context('fork').Pool(1).apply(abs, [answer.IT]), 42)";
        write(&machine, &[
            ("user/.pyenv/shims/python", "#!/bin/sh\nexec ~/.pyenv/versions/3.12/bin/python3.12 \"$@\""),
            ("user/.config/pip/pip.conf", &format!("[global]\nindex-url = http://me:s3cret@{}/\n", index.1)),
            ("wheel/answer.py", "IT = 42"),
            ("wheel/answer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1\n"),
            ("wheel/answer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("wheel/answer-1.dist-info/RECORD", ""),
            ("project/test_it.py", test),
        ]);
        machine.run_script("cd ../wheel; mkdir ../index/answer; python3 -m zipfile -c ../index/answer/answer-1-py3-none-any.whl *");
        let (daemon, print) = (serve(machine, ".pyenv/shims"), ".venv/bin/python -c 'import answer; print(answer.IT)'");
        let script = format!("python -m venv .venv; .venv/bin/pip install answer; .venv/bin/python -m unittest; {print}");
        assert_builds(&daemon, index, &script, print);
    }
}
