//! Tells an `awk` that only prints from one that may write, run or open something.

use super::word::Arg;

/// With these, a program runs commands, chooses files, reads variables or loads code.
const REACHING: &[&str] = &[
    "system",
    "getline",
    "ARGV",
    "ENVIRON",
    "SYMTAB",
    "extension",
    "textdomain",
    "gettext",
    "@",
    "\\\n",
];

/// The files that it reads, if it does no more than that.
pub fn files(mut args: &[Arg]) -> Option<Vec<&str>> {
    loop {
        let (first, rest) = args.split_first().filter(|(first, _)| first.is_exact())?;
        args = match first.text.as_str() {
            "-F" | "-v" => rest.split_first().filter(|(value, _)| value.is_exact())?.1,
            option if option.starts_with("-F") || option.starts_with("-v") => rest,
            program if program.starts_with('-') || !only_prints(program) => return None,
            _ => {
                let is_file = |text: &&str| *text == "-" || !text.starts_with('-');
                return rest.iter().map(|arg| Some(&*arg.text).filter(is_file)).collect();
            }
        };
    }
}

/// Only `print` and `printf` can redirect, so before the first of them `>` and `|` are harmless.
fn only_prints(program: &str) -> bool {
    let printing = program.split_once("print").map_or("", |(_, after)| after);
    let redirects = printing.replace(">=", " ").replace("||", " ").contains(['>', '|']);
    !redirects && !REACHING.iter().any(|word| program.contains(word))
}
