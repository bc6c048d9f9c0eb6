//! The daemon's side of the dashboard: its files and its Markdown. tests/browser drives the page.

mod support;

use std::{fs, path::Path};

use serde_json::json;
use support::Daemon;

fn render(daemon: &Daemon, markdown: &str) -> String {
    let reply = daemon.post("/v1/markdown", &json!({"texts": [markdown]})).expect(200);
    reply["html"][0].as_str().unwrap().trim().to_owned()
}

#[test]
fn every_file_is_served_without_a_token_and_under_a_strict_policy() {
    let daemon = Daemon::new("");
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/web/assets");
    let files: Vec<_> = glob::glob(&format!("{}/**/*.*", root.display())).unwrap().collect();
    assert!(files.len() > 10);
    for file in files.into_iter().map(Result::unwrap) {
        let route = match file.strip_prefix(&root).unwrap().to_str().unwrap() {
            "index.html" => "/".to_owned(),
            name => format!("/assets/{name}"),
        };
        let reply = daemon.with_token("").get(&route);
        assert_eq!(reply.text(), fs::read_to_string(&file).unwrap(), "{route}");
        let kind = file.extension().unwrap().to_str().unwrap().replace("js", "javascript");
        assert!(reply.header("content-type").contains(&kind), "{route}");
        assert_eq!(reply.header("x-content-type-options"), "nosniff");
        let policy = reply.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none';"), "{policy}");
        assert!(policy.contains("frame-ancestors 'none'"), "{policy}");
        assert!(!["unsafe", "*", ":"].iter().any(|lax| policy.contains(lax)), "{policy}");
    }
    daemon.get("/assets/absent.js").refused(404, "not_found", "no route");
}

#[test]
fn markdown_is_rendered_for_any_token_and_documented() {
    let daemon = Daemon::new("");
    let body = json!({"texts": ["# A", "", "- [x] ~~b~~ `c`", "|d|\n|-|\n|e|"]});
    daemon.with_token("").post("/v1/markdown", &body).refused(401, "unauthorized", "token");

    let token = daemon.machine.cli_ok(&["token", "create", "wall", "--read-only"]);
    let html = &daemon.with_token(&token).post("/v1/markdown", &body).expect(200)["html"];
    assert_eq!(html[0], "<h1>A</h1>\n");
    assert_eq!(html[1], "");
    assert_eq!(html[2], "<ul>\n<li>☑ <del>b</del> <code>c</code></li>\n</ul>\n");
    assert!(html[3].as_str().unwrap().contains("<td>e</td>"), "{html}");
    assert!(daemon.get("/openapi.json").expect(200)["paths"]["/v1/markdown"]["post"].is_object());
}

#[test]
fn html_stays_text_and_nothing_is_loaded_or_run() {
    let daemon = Daemon::new("");
    let link = r#"target="_blank" rel="noopener noreferrer">a</a>"#;
    let dead = |target| format!("<p><a {link} (<code>{target}</code>)</p>");
    for (markdown, html) in [
        ("a Vec<b onclick=x>", "<p>a Vec&lt;b onclick=x&gt;</p>".to_owned()),
        ("<script>x</script>", "<pre><code>&lt;script&gt;x&lt;/script&gt;</code></pre>".to_owned()),
        ("```\" onclick=\"x\ny\n```", "<pre><code>y\n</code></pre>".to_owned()),
        (
            "![a](https://example.com/b)",
            format!(r#"<p><a href="https://example.com/b" {link}</p>"#),
        ),
        ("[a](javascript:x)", dead("javascript:x")),
        ("[a](JaVa&#9;Script:x)", dead("JaVa\tScript:x")),
        ("[a](data:text/html,<b>)", dead("data:text/html,&lt;b&gt;")),
        ("[a](/#token=x)", dead("/#token=x")),
    ] {
        assert_eq!(render(&daemon, markdown), html);
    }
}

#[test]
fn what_models_write_is_rendered_as_they_meant_it() {
    let daemon = Daemon::new("");
    let url = "https://example.com/a_b?c=1";
    let link = format!(r#"<a href="{url}">{url}</a>"#);
    for (markdown, html) in [
        (format!("See {url}."), format!("<p>See {link}.</p>")),
        (format!("见 {url}。然后"), format!("<p>见 {link}。然后</p>")),
        (format!("[{url}]({url})"), format!("<p>{link}</p>")),
        (format!("`{url}`"), format!("<p><code>{url}</code></p>")),
        (format!("```\n{url}\n```"), format!("<pre><code>{url}\n</code></pre>")),
        ("[it](src/a.rs:3)".into(), "<p><a>it</a> (<code>src/a.rs:3</code>)</p>".into()),
        ("[`src/a.rs`](src/a.rs)".into(), "<p><a><code>src/a.rs</code></a></p>".into()),
        ("**注意：**这里".into(), "<p><strong>注意：</strong>这里</p>".into()),
        ("これは**「重要」**です".into(), "<p>これは<strong>「重要」</strong>です</p>".into()),
        ("`注：*这` 二 \\*三".into(), "<p><code>注：*这</code> 二 *三</p>".into()),
        ("3. c".into(), "<ol start=\"3\">\n<li>c</li>\n</ol>".into()),
    ] {
        let safety = r#" target="_blank" rel="noopener noreferrer""#;
        assert_eq!(render(&daemon, &markdown).replace(safety, ""), html);
    }
    let table = render(&daemon, "|a|b|\n|:-:|-:|\n|c|d|");
    assert!(table.contains(r#"<th align="center">a"#) && table.contains(r#"<td align="right">d"#));
}

#[test]
fn depth_is_flattened_and_size_is_bounded() {
    let daemon = Daemon::new("");
    let html = render(&daemon, &format!("{} deep\n\nafter", ">".repeat(50_000)));
    assert_eq!(html.matches("<blockquote>").count(), 32);
    assert!(html.contains("deep") && html.ends_with("</blockquote>\n<p>after</p>"), "{html}");
    for texts in [vec!["x".repeat(600_000); 2], vec![String::new(); 1001]] {
        daemon.post("/v1/markdown", &json!({"texts": texts})).refused(413, "too_large", "fewer");
    }
}

#[test]
fn a_task_tells_of_a_bounded_number_of_pauses_between_its_runs() {
    let daemon = Daemon::new("");
    let start = json!({"agent": "shell", "prompt": "exit 1"});
    let first = daemon.post("/v1/tasks?wait=60s", &start).expect(202);
    assert_eq!(first.get("pauses"), None);
    let path = format!("/v1/tasks/{}/send?wait=60s", first["task_id"].as_str().unwrap());
    let resume = || daemon.post(&path, &json!({"message": "true"})).expect(202)["pauses"].clone();
    let pauses = resume();
    assert_eq!(
        (&pauses[0]["status"], &pauses[0]["from"]),
        (&json!("error"), &first["finished_at"])
    );
    assert!(pauses[0]["to"].is_string() && pauses.get(1).is_none(), "{pauses}");
    let last = std::iter::repeat_with(resume).nth(33).unwrap();
    assert_eq!(last.as_array().unwrap().len(), 32);
}
