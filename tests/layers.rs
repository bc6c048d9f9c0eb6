//! Holds the source to what `docs/architecture.md` says of it.

use std::{collections::HashMap, fs, path::Path};

use regex_lite::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each source file's path under `src/`, and its code without comments and tests.
fn sources() -> Vec<(String, String)> {
    let files = glob::glob(&format!("{}/src/**/*.rs", glob::Pattern::escape(ROOT))).unwrap();
    let read = |path: &Path| {
        let name = path.strip_prefix(ROOT).unwrap().strip_prefix("src").unwrap();
        let text = fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code: Vec<_> = code.filter(|line| !line.trim_start().starts_with("//")).collect();
        (name.display().to_string(), code.join("\n"))
    };
    let is_test = Regex::new(r"\b(tests|testing|noise|simulation)\b").unwrap();
    files.map(|path| read(&path.unwrap())).filter(|(name, _)| !is_test.is_match(name)).collect()
}

/// The modules that `code` names after `crate::`, alone or in braces.
fn imports(code: &str) -> Vec<String> {
    let mut found = Vec::new();
    for path in code.split("crate::").skip(1) {
        let (mut depth, mut starts) = (0, vec![0]);
        for (at, c) in path.char_indices().take_while(|_| path.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => starts.push(at + 1),
                _ => {}
            }
        }
        let word = |at: usize| path[at..].trim_start().split(|c: char| !c.is_alphabetic()).next();
        found.extend(
            starts.into_iter().filter_map(word).filter(|it| !it.is_empty()).map(Into::into),
        );
    }
    found
}

#[test]
fn a_module_uses_only_those_in_lower_rows() {
    let page = fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let table = page.split("| Module | Job |\n|---|---|\n").nth(1).unwrap().lines();
    let mut rows = HashMap::new();
    for (row, line) in table.take_while(|line| line.starts_with('|')).enumerate() {
        let names = line.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        rows.extend(names.map(|name| (name, row)));
    }
    let mut checked = 0;
    for (file, code) in sources().iter().filter(|(file, _)| file != "main.rs") {
        let module = file.split(['/', '.']).next().unwrap();
        for used in imports(code).iter().filter(|used| *used != module) {
            assert!(rows[used.as_str()] > rows[module], "{file} uses `{used}`");
            checked += 1;
        }
    }
    assert!(checked > 200, "only {checked} imports were found");
}

#[test]
fn the_machine_touches_no_file_process_or_clock() {
    let impure =
        Regex::new(r"\b(fs|fs_err|os|store|env|thread)::|::now\b|\.elapsed\(|\.age\(").unwrap();
    let life: Vec<_> =
        sources().into_iter().filter(|(file, _)| file.starts_with("life/")).collect();
    assert!(!life.is_empty());
    for (file, code) in life {
        let code = code.replace("os::unix::process::ExitStatusExt", "");
        assert_eq!(impure.find(&code).map(|found| found.as_str()), None, "in {file}");
    }
}
