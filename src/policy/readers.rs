//! The built-in list of commands that only read, and the arguments with which they do more.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::{
    Finding, awk, in_list,
    paths::Access,
    quote,
    word::{Arg, Certainty},
    wrappers::is_system_program,
};

/// The paths that a read-only command reads, and how.
#[derive(Debug)]
pub struct Reading<'a> {
    pub paths: Vec<&'a str>,
    pub access: Access,
    /// For git: the directory that it starts in.
    pub repository: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operands {
    /// None of them is a file.
    Text,
    Paths,
    /// A pattern or a program comes first, unless an option has supplied it.
    PatternThenPaths,
}

/// Options are written with spaces between them. Any word that is not known to be text is taken
/// for a path, so an option that is missing from `text` at worst makes the policy ask.
struct Reader {
    names: &'static str,
    operands: Operands,
    /// Options that write, run something, list through links, or take the names of files from a file.
    refused: &'static str,
    /// Whole words that are harmless, although they have a refused letter in them.
    spared: &'static str,
    /// Options whose value is not a file.
    text: &'static str,
    /// Options after which the first operand is no longer the pattern.
    no_pattern: &'static str,
    /// Options that make a search follow links.
    follows: &'static str,
    access: Access,
}

const FILES: Reader = Reader {
    names: "",
    operands: Operands::Paths,
    refused: "",
    spared: "",
    text: "",
    no_pattern: "",
    follows: "",
    access: Access::Read,
};
const TEXT: Reader = Reader { operands: Operands::Text, ..FILES };
const SEARCH: Reader = Reader {
    operands: Operands::PatternThenPaths,
    no_pattern: "-e -f --regexp --file --files --exclude-from --ignore-file",
    access: Access::Search,
    ..FILES
};

const READERS: &[Reader] = &[
    Reader { names: "echo true false : exit pwd sleep seq tr basename dirname", ..TEXT },
    Reader { names: "whoami id uname nproc which type command set", ..TEXT },
    Reader { names: "printf", refused: "-v", ..TEXT },
    Reader {
        names: "date",
        refused: "-s --set -f --file -I",
        spared: "-I -Idate -Ihours -Iminutes -Iseconds -Ins -uI -uIseconds",
        text: "-d --date",
        ..FILES
    },
    Reader { names: "cat tac nl rev head tail od strings cmp comm fold expand", ..FILES },
    Reader { names: "stat readlink realpath", ..FILES },
    Reader { names: "uniq", text: "-f -s -w --skip-fields --skip-chars --check-chars", ..FILES },
    Reader { names: "test", refused: "-v -R", ..FILES },
    Reader { names: "cut paste", text: "-d --delimiter", ..FILES },
    Reader { names: "column", text: "-s", ..FILES },
    Reader { names: "wc", refused: "--files0-from", ..FILES },
    Reader { names: "ls du", refused: "-L --dereference --files0-from", ..FILES },
    Reader { names: "tree", refused: "-o -l -R", ..FILES },
    Reader {
        names: "file",
        refused: "-C -f -m -z -Z --compile --files-from --magic-file --uncompress",
        ..FILES
    },
    Reader { names: "md5sum sha1sum sha256sum sha512sum cksum", refused: "-c --check", ..FILES },
    Reader { names: "diff", refused: "-l --paginate", access: Access::Follow, ..FILES },
    Reader {
        names: "sort",
        refused: "-o -T --output --temporary-directory --compress-program --files0-from",
        text: "-t -k -S",
        ..FILES
    },
    Reader {
        names: "grep egrep fgrep",
        follows: "-R --dereference-recursive",
        text: "-e -A -B -C -m -d -D --regexp --include --exclude --exclude-dir \
               --context --after-context --before-context --max-count",
        ..SEARCH
    },
    Reader {
        names: "rg",
        refused: "-z --search-zip --pre --hostname-bin",
        follows: "-L --follow",
        text: "-e -A -B -C -m -M -g -t -T -r -d -j -E --regexp --glob --iglob --type --replace \
               --context --after-context --before-context --max-count --max-depth --type-not",
        ..SEARCH
    },
    Reader {
        names: "sed",
        operands: Operands::PatternThenPaths,
        refused: "-i -f -l --in-place --expression --file --line-length",
        text: "-e",
        no_pattern: "-e",
        ..FILES
    },
    Reader {
        names: "jq",
        operands: Operands::PatternThenPaths,
        refused: "-f -L --from-file --library-path --run-tests --rawfile --slurpfile",
        ..FILES
    },
];

const GIT: Reader = Reader {
    refused: "--output --ext-diff --open-files-in-pager --show-signature --help --filters",
    text: "--grep --author --format --pretty",
    ..FILES
};
const GIT_HISTORY: Reader = Reader { text: "-S -G --grep --author --format --pretty", ..GIT };
const GIT_DIFF: Reader = Reader { refused: "--output --ext-diff --no-index --help", ..GIT_HISTORY };
const GIT_GREP: Reader = Reader {
    refused: "-O --open-files-in-pager --no-index --untracked --help",
    text: "-e -A -B -C -m",
    access: Access::Read,
    ..SEARCH
};
const GIT_READS: &str = "status blame shortlog describe rev-parse rev-list ls-files ls-tree \
                         cat-file merge-base show-ref for-each-ref check-ignore diff-tree version";
const GIT_LISTS: &str = "--all --remotes --verbose --show-current --no-color";
/// With a name and without one of these options, `branch` and `tag` create.
const GIT_FILTERS: &str = "-l --list --contains --no-contains --merged --no-merged --points-at";

const FIND_REFUSED: &str = "-delete -fls -fprint -fprint0 -fprintf -files0-from -L -follow";
const FIND_TEXT: &str = "-name -iname -path -ipath -wholename -regex -iregex -printf -perm";

/// What `args`, which is not empty, reads; or why it may do more than read.
pub fn reading(args: &[Arg]) -> Result<Reading<'_>, Finding> {
    let (name, rest) = (args[0].program(), &args[1..]);
    let reader = READERS.iter().find(|reader| in_list(reader.names, name));
    if !is_system_program(&args[0]) || reader.is_none() && !in_list("git find awk gawk mawk", name)
    {
        return Err(unlisted(&args[0].text));
    }
    let is_text = reader.is_some_and(|reader| reader.operands == Operands::Text);
    let tolerated = if is_text { Certainty::Status } else { Certainty::Glob };
    let is_for_git = |arg: &Arg| name == "git" && arg.certainty == Certainty::Commit;
    if rest.iter().any(|arg| arg.certainty > tolerated && !is_for_git(arg)) {
        return Err(unknown_arguments(name));
    }
    let reader = match (reader, name) {
        (Some(reader), _) => reader,
        (None, "git") => return git(rest),
        (None, "find") => return find(rest),
        (None, _) => {
            let paths = awk::files(rest).ok_or_else(|| may_write(name))?;
            return Ok(Reading { paths, access: Access::Read, repository: None });
        }
    };
    let (reading, operands) = reader.read(name, rest)?;
    let only_reads = match name {
        // It would write to a second operand.
        "uniq" => operands.len() < 2,
        "date" => operands.iter().all(|arg| arg.text.starts_with('+')),
        "sed" if rest.iter().any(|arg| uses("-e", &arg.text)) => has_only_sed_filters(rest),
        "sed" => operands.first().copied().is_some_and(is_sed_filter),
        "jq" => !operands.iter().any(|arg| JQ_REACHES_OUT.is_match(&arg.text)),
        "printf" => !rest.iter().any(|arg| PRINTF_ASSIGNS.is_match(&arg.text)),
        "set" => !rest.is_empty() && rest.iter().all(|arg| is_strict_mode_option(&arg.text)),
        _ => true,
    };
    only_reads.then_some(reading).ok_or_else(|| may_write(name))
}

pub fn unknown_arguments(name: &str) -> Finding {
    let name = quote(name);
    Finding::other(format!("the arguments of {name} are not known before it runs; write them out"))
}

fn unlisted(name: &str) -> Finding {
    Finding::other(format!("{} is not a command that is known only to read", quote(name)))
}

fn may_write(words: &str) -> Finding {
    Finding::other(format!("{} can do more than read here", quote(words)))
}

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is fixed and tested")
}

/// Scripts that print, delete and substitute, and so have no `w`, `r` or `e`.
static SED_FILTER: LazyLock<Regex> = LazyLock::new(|| {
    // Up to and with the delimiter. `[^]` is left out: to sed, that bracket is still open.
    let until = |end: char| {
        let member = format!(r"{end}\\\[\]\n");
        format!(r"(?:[^{end}\\\[\n]|\\.|\[\^?[^{member}^][^{member}]*\])*[{end}]")
    };
    let address = format!(r"(?:\+?\d+|\$|/{})", until('/'));
    let swap = ['/', '|', '#', ','].map(|end| format!("[{end}]{0}{0}", until(end))).join("|");
    let command = format!(r"(?:{address}(?:,{address})?!?)? *(?:[pdq=]|s(?:{swap})[gpiI\d]*)");
    pattern(&format!(r"^{command}(?:; *{command})*;?$"))
});
static SED_OPTIONS: LazyLock<Regex> = LazyLock::new(|| pattern("^-[nErsuz]*[nErsuze]$"));
static GIT_LIST_OPTIONS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^-(?:[arv]+|n\d*|-sort=.*)$"));
static SECRET_SETTING: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?i)credential|header|token|pass|secret|key"));
static JQ_REACHES_OUT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|[^.\w])(?:env|ENV|import|include|modulemeta)\b"));
/// `%n` stores a count in a variable.
static PRINTF_ASSIGNS: LazyLock<Regex> = LazyLock::new(|| pattern(r"%[^a-zA-Z%]*[hjlLtz]*n"));

fn is_sed_filter(script: &Arg) -> bool {
    script.is_exact() && SED_FILTER.is_match(&script.text)
}

/// For a `sed` with `-e`. Options must come first, or some seds take an operand for the script.
fn has_only_sed_filters(args: &[Arg]) -> bool {
    let mut rest = args.iter().peekable();
    while let Some(option) = rest.next_if(|arg| arg.is_exact() && SED_OPTIONS.is_match(&arg.text)) {
        if option.text.ends_with('e') && !rest.next().is_some_and(is_sed_filter) {
            return false;
        }
    }
    rest.all(|arg| !arg.text.starts_with('-'))
}

/// `set -euo pipefail`, and no option that changes how words are read.
fn is_strict_mode_option(word: &str) -> bool {
    word == "pipefail"
        || word.strip_prefix(['-', '+']).is_some_and(|l| l.chars().all(|c| "euxo".contains(c)))
}

/// Whether `word` is or holds one of `options`, in a cluster or abbreviated as GNU allows.
fn uses(options: &str, word: &str) -> bool {
    let name = word.split('=').next().unwrap_or(word);
    options.split_ascii_whitespace().any(|option| match option.strip_prefix("--") {
        Some(_) => name.len() > 2 && option.starts_with(name),
        None => word.starts_with('-') && !word.starts_with("--") && word.contains(&option[1..]),
    })
}

impl Reader {
    /// What it reads, and its operands.
    fn read<'a>(
        &self,
        name: &str,
        args: &'a [Arg],
    ) -> Result<(Reading<'a>, Vec<&'a Arg>), Finding> {
        let is_refused =
            |arg: &&Arg| uses(self.refused, &arg.text) && !in_list(self.spared, &arg.text);
        if let Some(arg) = args.iter().find(is_refused) {
            return Err(may_write(&format!("{name} {}", arg.text)));
        }
        let (mut paths, mut operands) = (Vec::new(), Vec::new());
        // An unknown long option may take the next word for its value, whatever that looks like.
        let (mut after_unknown, mut in_doubt) = (false, false);
        let mut rest = args.iter();
        while let Some(arg) = rest.next() {
            let word = arg.text.as_str();
            let (takes_next, named) = self.option(word);
            in_doubt |= after_unknown && (takes_next || word == "--");
            after_unknown = word.starts_with("--") && !takes_next && !word.contains('=');
            if word == "--" {
                operands.extend(rest.by_ref());
            } else if word == "-" || !word.starts_with('-') {
                operands.push(arg);
            } else if takes_next {
                rest.next();
            }
            paths.extend(named);
        }
        let has_pattern = self.operands == Operands::PatternThenPaths
            && !args.iter().any(|arg| uses(self.no_pattern, &arg.text));
        let files = operands.iter().skip(has_pattern.into()).map(|arg| arg.text.as_str());
        let follows = args.iter().any(|arg| uses(self.follows, &arg.text));
        let searches_recursively =
            follows || self.access == Access::Search && searches_recursively(name, args);
        if searches_recursively && (files.len() == 0 || in_doubt) {
            paths.push(".");
        }
        paths.extend(files);
        if self.operands == Operands::Text {
            paths.clear();
        }
        // A glob reads directories even for `echo`.
        let unsure = args.iter().filter(|arg| in_doubt || arg.certainty == Certainty::Glob);
        paths.extend(unsure.map(|arg| arg.text.as_str()));
        let access = if follows { Access::Follow } else { self.access };
        Ok((Reading { paths, access, repository: None }, operands))
    }

    /// Whether the next word is this option's text, and the paths that may be attached to it.
    fn option<'a>(&self, word: &'a str) -> (bool, Vec<&'a str>) {
        if word.starts_with("--") {
            return match word.split_once('=') {
                Some((name, value)) if !in_list(self.text, name) => (false, vec![value]),
                Some(_) => (false, Vec::new()),
                None => (in_list(self.text, word), Vec::new()),
            };
        }
        let mut attached = Vec::new();
        let letters = word.strip_prefix('-').unwrap_or_default();
        for (at, letter) in letters.char_indices().take_while(|(_, c)| c.is_ascii_alphanumeric()) {
            let (option, rest) = (format!("-{letter}"), &letters[at + 1..]);
            if in_list(self.text, &option) {
                return (rest.is_empty(), attached);
            }
            attached.extend(Some(rest).filter(|rest| !rest.is_empty()));
            if in_list(self.no_pattern, &option) || attached.len() > 32 {
                break;
            }
        }
        (false, attached)
    }
}

/// Whether a search that names no file takes the current directory rather than stdin.
fn searches_recursively(name: &str, args: &[Arg]) -> bool {
    name == "rg" || args.iter().any(|arg| uses("-r -d --recursive --directories", &arg.text))
}

fn find(args: &[Arg]) -> Result<Reading<'_>, Finding> {
    if let Some(arg) = args.iter().find(|arg| in_list(FIND_REFUSED, &arg.text)) {
        return Err(may_write(&format!("find {}", arg.text)));
    }
    let is_text = |at: usize| at > 0 && in_list(FIND_TEXT, &args[at - 1].text);
    let paths = (0..args.len()).filter(|at| !is_text(*at)).map(|at| args[at].text.as_str());
    Ok(Reading { paths: paths.collect(), access: Access::Read, repository: None })
}

/// Splits git's own options from its command.
pub fn split_git(args: &[Arg]) -> (&[Arg], &[Arg]) {
    let mut at = 0;
    while let Some(option) = args.get(at).filter(|arg| arg.text.starts_with('-')) {
        at += 1 + usize::from(in_list("-C -c --git-dir --work-tree --namespace", &option.text));
    }
    args.split_at(at.min(args.len()))
}

fn git(args: &[Arg]) -> Result<Reading<'_>, Finding> {
    let (options, command) = split_git(args);
    let options = options.iter().map(|arg| if arg.is_exact() { arg.text.as_str() } else { "*" });
    let harmless = "-P --no-pager --no-optional-locks --version";
    let dir = match options.filter(|option| !in_list(harmless, option)).collect::<Vec<_>>()[..] {
        [] => ".",
        ["-C", dir] => dir,
        [option, ..] => return Err(may_write(&format!("git {option}"))),
    };
    let (verb, rest) = command.split_first().map_or(("version", command), |(v, r)| (&v.text, r));
    let name = format!("git {verb}");
    let first = rest.first().map_or("", |arg| arg.text.as_str());
    let filters = rest.iter().any(|arg| in_list(GIT_FILTERS, &arg.text));
    let lists = |Arg { text, .. }: &Arg| {
        in_list(GIT_LISTS, text)
            || in_list(GIT_FILTERS, text)
            || GIT_LIST_OPTIONS.is_match(text)
            || filters && !text.starts_with('-')
    };
    let is_no_verb = |arg: &Arg| arg.text.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    let is_plain_key = |key: &Arg| {
        key.is_exact() && !key.text.starts_with('-') && !SECRET_SETTING.is_match(&key.text)
    };
    let reader = match verb {
        "log" | "show" => &GIT_HISTORY,
        "diff" | "diff-index" | "diff-files" => &GIT_DIFF,
        "grep" => &GIT_GREP,
        "branch" | "tag" if rest.iter().all(lists) => &GIT,
        "remote" if rest.len() < 2 && (first.is_empty() || first == "-v") || first == "get-url" => {
            &GIT
        }
        "stash" | "reflog" if in_list("list show", first) => &GIT,
        "reflog" if rest.iter().all(is_no_verb) => &GIT,
        "config" if first == "--get" && matches!(rest, [_, key] if is_plain_key(key)) => &GIT,
        "worktree" if first == "list" => &GIT,
        _ if in_list(GIT_READS, verb) => &GIT,
        _ => return Err(unlisted(&name)),
    };
    // A commit may come out as no argument, which must not change what the others are.
    let is_commit = |arg: &Arg| arg.certainty == Certainty::Commit;
    let takes_commits = in_list("diff diff-index log show rev-list", verb)
        && !args[..args.len() - rest.len()].iter().any(is_commit)
        && !rest.iter().any(|arg| reader.option(&arg.text).0);
    if !takes_commits && args.iter().any(is_commit) {
        return Err(unknown_arguments(&name));
    }
    Ok(Reading { repository: Some(dir), ..reader.read(&name, rest)?.0 })
}
