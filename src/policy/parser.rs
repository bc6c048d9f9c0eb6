//! Runs tree-sitter on any text in bounded time, and without letting it abort the process.

use std::{cell::Cell, ops::ControlFlow};

use tree_sitter::{ParseOptions, ParseState, Parser, Tree};

use crate::task::text;

/// The parser's budget for one verdict: a unit is a chunk read or a hundred of its operations.
pub const FUEL: usize = 1000;
const CHUNK: usize = 2048;
/// How much of a script is still judged when the whole is too large to parse.
const HEAD: usize = 16 * 1024;

/// The script's tree and `true`; or, if the fuel does not last, the tree of its first lines.
pub fn parse(script: &str, fuel: &Cell<usize>) -> (Option<Tree>, bool) {
    if fuel.get() == 0 {
        return (None, false);
    }
    let safe = scanner_safe_length(script);
    if safe == script.len()
        && let Some(tree) = run(script, fuel)
    {
        return (Some(tree), true);
    }
    fuel.set(0);
    let head = text::head(script, safe.min(HEAD));
    (run(head.rsplit_once('\n').map_or(head, |(lines, _)| lines), &Cell::new(FUEL)), false)
}

fn run(script: &str, fuel: &Cell<usize>) -> Option<Tree> {
    let script = script.as_bytes();
    let burn = || fuel.replace(fuel.get().saturating_sub(1)) > 0;
    let mut read = |at: usize, _| -> Vec<u8> {
        let rest = script.get(at..).filter(|rest| !rest.is_empty() && burn()).unwrap_or_default();
        // The grammar's scanner hands characters to C functions that take only bytes.
        // It also swallows the lone `-` in `git commit -F - <<EOF`.
        let is_safe = |at: usize| {
            script[at].is_ascii() && !script[at.saturating_sub(1)..].starts_with(b" - <<")
        };
        (at..at + rest.len().min(CHUNK))
            .map(|at| if is_safe(at) { script[at] } else { b'%' })
            .collect()
    };
    let mut progress =
        |_: &ParseState| if burn() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let options = ParseOptions::new().progress_callback(&mut progress);
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    parser.parse_with_options(&mut read, None, Some(options)).filter(|_| fuel.get() > 0)
}

/// How much of a script the scanner can take. It keeps the delimiters of open here-documents in
/// 1 KiB and aborts the process if they overflow that, so this assumes that none ever closes.
fn scanner_safe_length(script: &str) -> usize {
    let mut room = 1000usize;
    let overflows = |(at, _): &(usize, &str)| {
        let rest = script[at + 2..].trim_start_matches(['-', '<']).trim_start().as_bytes();
        let quote = rest.first().filter(|byte| b"'\"".contains(byte));
        let ends = |pair: &[u8]| match quote {
            _ if pair[0] == b'\\' => false,
            Some(quote) => pair[1] == *quote || pair[1] == b'\n',
            None => pair[1].is_ascii_whitespace(),
        };
        room = room.saturating_sub(10 + rest.windows(2).position(ends).unwrap_or(rest.len()));
        room == 0
    };
    script.match_indices("<<").find(overflows).map_or(script.len(), |(at, _)| at)
}
