//! The deny list: commands that run in no mode.

use std::path::Path;

use super::{Class, Finding, in_list, paths::PathResolver, quote, readers, word::Arg};

const EDITORS: &str = "vi vim nvim view vimdiff gvim nano pico emacs micro joe mcedit hx kak \
                       sudoedit visudo";
/// With no arguments and no input, these wait at a prompt. A version may follow the name.
const INTERPRETERS: &str = "python ipython pypy node deno ruby irb perl php lua R ghci julia \
                            sqlite bash sh dash zsh ksh fish";
/// Directories that the machine cannot do without.
const SYSTEM: &str = "/bin /boot /etc /home /lib /sbin /usr /usr/bin /usr/lib /var";

/// Why `args`, which is not empty, must not run in `dir`, if there is a reason.
pub fn refuse(
    args: &[Arg],
    has_input: bool,
    dir: &Path,
    resolver: &PathResolver,
) -> Option<Finding> {
    let name = args[0].program();
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let reason =
        if let Some(entry) = resolver.policy.deny.iter().find(|entry| is_match(entry, args)) {
            format!("{} is on the deny list; do without it", quote(entry))
        } else if in_list(EDITORS, name) {
            format!("{} is an interactive editor; change the file another way", quote(name))
        } else if in_list(INTERPRETERS, unversioned) && args.len() == 1 && !has_input {
            format!("{} would wait at its prompt; give it a script to run", quote(name))
        } else {
            let what = removed_trees(name, &args[1..])
                .find_map(|target| vital_dir(target, dir, resolver))?;
            format!("it would wipe {what}; remove only what the task is about")
        };
    Some(Finding::new(Class::Forbidden, reason))
}

/// Whether an entry of the user's list names this command, by whatever path it is called.
fn is_match(entry: &str, args: &[Arg]) -> bool {
    let mut words = entry.split_whitespace();
    let is_program = words.next().is_some_and(|w| w == args[0].text || w == args[0].program());
    let starts = |rest: &[Arg]| {
        let mut rest = rest.iter();
        words.clone().all(|word| rest.next().is_some_and(|arg| arg.text == word))
    };
    let is_git = args[0].program() == "git";
    is_program && (starts(&args[1..]) || is_git && starts(readers::split_git(&args[1..]).1))
}

/// The directories that a command removes with all that is in them.
fn removed_trees<'a>(name: &str, args: &'a [Arg]) -> impl Iterator<Item = &'a Arg> {
    let is_option = |arg: &&Arg| arg.text.starts_with('-');
    let mut options = args.iter().filter(is_option).map(|arg| arg.text.as_str());
    let operands = match name {
        "rm" if options.any(is_recursive) => args.len(),
        // With a test such as `-name`, `find` deletes only some of the files.
        "find"
            if options.clone().any(|option| option == "-delete")
                && options.all(|o| in_list("-delete -depth -mindepth -xdev -type -print", o)) =>
        {
            args.iter().take_while(|arg| !is_option(arg)).count()
        }
        _ => 0,
    };
    args[..operands].iter().filter(move |arg| !is_option(arg) && !arg.text.is_empty())
}

fn is_recursive(option: &str) -> bool {
    option.starts_with("--r") || !option.starts_with("--") && option.contains(['r', 'R'])
}

/// Describes the vital directory that removing `target` would destroy, if there is one.
fn vital_dir(target: &Arg, dir: &Path, resolver: &PathResolver) -> Option<&'static str> {
    let path = Path::new(&target.text);
    let real = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if name == "*" && !target.is_exact() => {
            resolver.resolve(dir, parent)?
        }
        // Removing a link leaves what it points to.
        (Some(parent), Some(name)) if !target.text.ends_with('/') => {
            resolver.resolve(dir, parent)?.join(name)
        }
        // `rm` itself skips the `..` that `.*` may match.
        _ if !target.is_exact() && path.ends_with("..") => return None,
        _ => resolver.resolve(dir, path)?,
    };
    if real.parent().is_none() || in_list(SYSTEM, &real.to_string_lossy()) {
        Some("the system")
    } else if resolver.user_home.as_ref().is_some_and(|home| home.starts_with(&real)) {
        Some("the home directory")
    } else {
        (!path.ends_with("*") && resolver.holds_protected(&real)).then_some("subagentd's own files")
    }
}
