//! How the shell expands a word: quotes, `~`, braces and globs.

use std::path::Path;

use super::paths::PathResolver;

/// Stands for text that is known only when the script runs. It is not special to a shell.
const PLACEHOLDER: char = '\u{fffd}';
/// The longest word whose braces are expanded, and the most words that they may give.
const MAX_BRACED: usize = 1024;

/// One argument, as a program would get it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Arg {
    pub text: String,
    pub certainty: Certainty,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    Exact,
    /// A glob or one of its matches. The program gets some of these, in some order.
    Glob,
    /// It has `$?` in it: some number.
    Status,
    /// The id of some commit, or no argument at all.
    Commit,
    /// `text` is a guess, good only for finding a reason to deny.
    Unknown,
}

impl Arg {
    pub fn exact(text: &str) -> Self {
        Self { text: text.to_owned(), certainty: Certainty::Exact }
    }

    pub fn unknown() -> Self {
        Self { text: PLACEHOLDER.to_string(), certainty: Certainty::Unknown }
    }

    pub fn is_exact(&self) -> bool {
        self.certainty == Certainty::Exact
    }

    pub fn is_known(&self) -> bool {
        self.certainty <= Certainty::Glob
    }

    /// As a command's name: the program, without its directory.
    pub fn program(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// The paths that it could name: itself, and the value in `--to=PATH` or `-oPATH`.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let value = self.text.split_once('=').map(|(_, value)| value);
        let attached = self.text.strip_prefix('-').filter(|rest| !rest.starts_with('-'));
        let attached = attached.map(|rest| rest.trim_start_matches(char::is_alphanumeric));
        [Some(self.text.as_str()), value, attached].into_iter().flatten().filter(|p| !p.is_empty())
    }
}

/// A character, and whether it is unquoted and so may be special.
type ShellChar = (char, bool);

/// The arguments that the word written as `source` may become in any of `dirs`.
pub fn expand(source: &str, resolver: &PathResolver, dirs: &[impl AsRef<Path>]) -> Vec<Arg> {
    let (letters, mut certainty) = unquote(source, resolver);
    let words = braces(&letters).unwrap_or_else(|| {
        certainty = Certainty::Unknown;
        vec![letters]
    });
    let mut args = Vec::new();
    for word in words {
        let (word, certainty) = match tilde(&word, resolver) {
            Some(word) => (word, certainty),
            None => (word, Certainty::Unknown),
        };
        if !word.iter().any(is_wildcard) {
            args.push(Arg { text: text(&word), certainty });
            continue;
        }
        // A glob that matches nothing is passed on as it is.
        let certainty = certainty.max(Certainty::Glob);
        let certainty = if certainty == Certainty::Status { Certainty::Unknown } else { certainty };
        args.push(Arg { text: text(&word), certainty });
        for dir in dirs {
            match matches(&word, dir.as_ref(), resolver) {
                Some(found) => args.extend(found.into_iter().map(|text| Arg { text, certainty })),
                None => args.push(Arg::unknown()),
            }
        }
    }
    args
}

fn text(letters: &[ShellChar]) -> String {
    letters.iter().map(|(c, _)| c).collect()
}

fn quoted(text: &str) -> impl Iterator<Item = ShellChar> {
    text.chars().map(|c| (c, false))
}

fn is_wildcard(letter: &ShellChar) -> bool {
    matches!(letter, ('*' | '?' | '[', true))
}

/// Removes quotes and fills in variables. It reads the source rather than the syntax tree, so
/// that a word in which the parser overlooked something is still unknown.
fn unquote(source: &str, resolver: &PathResolver) -> (Vec<ShellChar>, Certainty) {
    let (mut letters, mut certainty) = (Vec::new(), Certainty::Exact);
    let (mut rest, mut in_quotes) = (source.chars(), false);
    let understood = loop {
        let Some(c) = rest.next() else { break !in_quotes };
        match c {
            '"' => in_quotes = !in_quotes,
            '\'' if !in_quotes => {
                let Some((inside, after)) = rest.as_str().split_once('\'') else { break false };
                letters.extend(quoted(inside));
                rest = after.chars();
            }
            '\\' => match rest.next() {
                Some('\n') => {}
                Some(c) if in_quotes && !"$`\"\\".contains(c) => {
                    letters.extend([('\\', false), (c, false)]);
                }
                Some(c) => letters.push((c, false)),
                None => break false,
            },
            '$' if is_plain_dollar(rest.as_str(), in_quotes) => letters.push((c, false)),
            '$' => {
                let Some((name, after)) = variable(rest.as_str()) else { break false };
                let (value, sure) = value_of(name, letters.is_empty(), resolver);
                letters.extend(quoted(&value));
                (certainty, rest) = (certainty.max(sure), after.chars());
            }
            '`' => break false,
            ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')' if !in_quotes => {
                break false;
            }
            c => letters.push((c, !in_quotes)),
        }
    };
    if !understood {
        letters.push((PLACEHOLDER, false));
        certainty = Certainty::Unknown;
    }
    (letters, certainty)
}

/// Whether a `$` before this text is only a dollar sign, as in `grep "end$"`.
fn is_plain_dollar(after: &str, in_quotes: bool) -> bool {
    after.is_empty() || in_quotes && (after.starts_with(['"', ' ', '|', ')', '/']))
}

/// Splits `NAME…`, `{NAME}…` or `?…` after the name.
fn variable(text: &str) -> Option<(&str, &str)> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (name, after) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}').filter(|(name, _)| name.chars().all(is_name))?,
        None if text.starts_with('?') => text.split_at(1),
        None => text.split_at(text.find(|c| !is_name(c)).unwrap_or(text.len())),
    };
    (!name.is_empty()).then_some((name, after))
}

fn value_of(name: &str, starts_word: bool, resolver: &PathResolver) -> (String, Certainty) {
    let in_home = |rest| resolver.user_home.as_ref().map(|home| home.join(rest));
    let guess = match name {
        "?" => return ("0".to_owned(), Certainty::Status),
        "HOME" => resolver.user_home.clone(),
        "PWD" if starts_word => Some(".".into()),
        "XDG_STATE_HOME" => in_home(".local/state"),
        "XDG_CONFIG_HOME" => in_home(".config"),
        "SUBAGENTD_HOME" => resolver.policy.protected.first().cloned(),
        _ => None,
    };
    (guess.map_or(PLACEHOLDER.to_string(), |path| path.display().to_string()), Certainty::Unknown)
}

/// `None` for another user's home, `~+` and the like.
fn tilde(word: &[ShellChar], resolver: &PathResolver) -> Option<Vec<ShellChar>> {
    let value = word.iter().position(|letter| *letter == ('=', true)).map_or(0, |at| at + 1);
    let Some(at) = [0, value].into_iter().find(|at| word.get(*at) == Some(&('~', true))) else {
        return Some(word.to_vec());
    };
    let (before, after) = (&word[..at], &word[at + 1..]);
    let home = resolver.user_home.as_ref()?.to_str()?;
    matches!(after.first(), None | Some(('/', _)))
        .then(|| before.iter().copied().chain(quoted(home)).chain(after.iter().copied()).collect())
}

/// Expands `{a,b}`. `None` for ranges, nesting, and too many words.
fn braces(word: &[ShellChar]) -> Option<Vec<Vec<ShellChar>>> {
    let find = |letters: &[ShellChar], c| letters.iter().position(|letter| *letter == (c, true));
    let is_list =
        |letters: &[ShellChar]| find(letters, ',').is_some() || text(letters).contains("..");
    // To the last brace, since the shell reads past one that would close no list.
    let end = word.iter().rposition(|letter| *letter == ('}', true)).unwrap_or(0);
    if find(&word[..end], '{').is_none_or(|open| !is_list(&word[open..end])) {
        return Some(vec![word.to_vec()]);
    }
    let (mut words, mut rest) = (vec![Vec::new()], word);
    while let Some(open) = find(rest, '{') {
        let close = open + find(&rest[open..], '}')?;
        let (before, inside) = (&rest[..open], &rest[open + 1..close]);
        let choices: Vec<_> = inside.split(|letter| *letter == (',', true)).collect();
        let too_many = word.len().max(words.len() * choices.len()) > MAX_BRACED;
        if too_many || choices.len() < 2 || find(inside, '{').is_some() {
            return None;
        }
        words = (words.iter())
            .flat_map(|start| choices.iter().map(move |choice| [start, before, choice].concat()))
            .collect();
        rest = &rest[close + 1..];
    }
    // The shell drops a word that comes out empty, which would shift the others.
    words.into_iter().map(|start| Some([&start, rest].concat()).filter(|w| !w.is_empty())).collect()
}

/// Every path that a glob matches, and perhaps more. `None` if they cannot be listed.
fn matches(glob: &[ShellChar], dir: &Path, resolver: &PathResolver) -> Option<Vec<String>> {
    let mut found = vec![String::new()];
    for part in glob.split_inclusive(|(c, _)| *c == '/') {
        if !part.iter().any(is_wildcard) {
            found.iter_mut().for_each(|path| path.push_str(&text(part)));
            continue;
        }
        let (part, slash) = match part {
            [name @ .., ('/', _)] => (name, "/"),
            name => (name, ""),
        };
        let pieces = fixed_pieces(part);
        for parent in std::mem::take(&mut found) {
            let mut names = resolver.list(&resolver.resolve(dir, parent.as_ref())?)?;
            // Before version 5.2, bash lets `.*` match it.
            names.push("..".into());
            for name in names.iter().filter(|name| matches_pieces(&pieces, &name.to_string_lossy()))
            {
                found.push(format!("{parent}{}{slash}", name.to_str()?));
            }
        }
    }
    Some(found)
}

/// The text between wildcards. `?` counts as `*`, and so does everything from `[` to the last `]`.
fn fixed_pieces(part: &[ShellChar]) -> Vec<String> {
    let mut part = part.to_vec();
    if let Some(open) = part.iter().position(|letter| *letter == ('[', true)) {
        let close = part.iter().rposition(|(c, _)| *c == ']').unwrap_or(open);
        part.drain(open + 1..=close.max(open));
    }
    part.split(is_wildcard).map(text).collect()
}

fn matches_pieces(pieces: &[String], name: &str) -> bool {
    let [first, middle @ .., last] = pieces else { return false };
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let find = |rest| middle.iter().try_fold(rest, |rest: &str, p| Some(rest.split_once(p)?.1));
    (first.starts_with('.') || !name.starts_with('.')) && between.and_then(find).is_some()
}
