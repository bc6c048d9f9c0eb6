//! Commands that run other commands.

use super::{Finding, in_list, quote, word::Arg};

/// What a command has been found to run.
#[derive(Debug, Default)]
pub struct Wrapped {
    pub inner: Vec<Inner>,
    /// Why the wrapper itself needs approval, unless the allow list names it.
    pub objection: Option<Finding>,
    /// It needs approval even if the allow list names it.
    pub always_asks: bool,
}

#[derive(Debug)]
pub enum Inner {
    /// The arguments from this index on, and more that come from its input if `open`.
    Command {
        from: usize,
        to: usize,
        open: bool,
    },
    Script(Arg),
    /// A shell that reads its script from stdin.
    Input,
}

/// A program that takes options, then perhaps operands of its own, then a command.
struct Prefix {
    names: &'static str,
    /// Harmless options without and with a value, and others with a value.
    flags: &'static str,
    valued: &'static str,
    risky: &'static str,
    operands: usize,
}

const PLAIN: Prefix = Prefix { names: "", flags: "", valued: "", risky: "", operands: 0 };
const PREFIXES: &[Prefix] = &[
    Prefix { names: "command builtin time", flags: "-p", risky: "-o -f", ..PLAIN },
    Prefix { names: "exec nohup setsid busybox coproc", risky: "-a", ..PLAIN },
    Prefix { names: "env", risky: "-u -C --unset --chdir", ..PLAIN },
    Prefix { names: "nice ionice", valued: "-n -c --adjustment", ..PLAIN },
    Prefix { names: "stdbuf", valued: "-i -o -e", ..PLAIN },
    Prefix {
        names: "timeout",
        flags: "-v --foreground --preserve-status",
        valued: "-k -s --kill-after --signal",
        operands: 1,
        ..PLAIN
    },
    Prefix { names: "flock chroot", risky: "-w -E", operands: 1, ..PLAIN },
    Prefix {
        names: "xargs",
        flags: "-0 -r -t",
        valued: "-n -P -L -d -I -s -E",
        risky: "-a",
        ..PLAIN
    },
    Prefix { names: "watch", valued: "-n", ..PLAIN },
    Prefix {
        names: RUN_AS_OTHER_USER,
        risky: "-u -g -h -p -C -D -R -T -U --user --group",
        ..PLAIN
    },
];
const RUN_AS_OTHER_USER: &str = "sudo doas pkexec run0";
/// Wrappers that change nothing about what their command may do.
const TRANSPARENT: &str = "command builtin time env nice ionice stdbuf timeout xargs";
const SHELLS: &str = "bash sh dash zsh ksh";

/// `None` if `args`, which is not empty, is not a wrapper.
pub fn unwrap(args: &[Arg]) -> Option<Wrapped> {
    let name = args[0].program();
    let rest = |from| Inner::Command { from, to: args.len(), open: name == "xargs" };
    let objection = |what: &str| Some(Finding::other(format!("{} {what}", quote(&args[0].text))));
    let assignments = args.iter().take_while(|arg| is_assignment(&arg.text)).count();
    let mut wrapped = Wrapped::default();
    if assignments > 0 {
        wrapped.objection = objection("assigns a variable, which can change what a command does");
        wrapped.inner.push(rest(assignments));
        return Some(wrapped);
    }
    let harmless = if in_list(SHELLS, name) || name == "su" {
        let (inner, harmless) = shell(args)?;
        wrapped.inner.push(inner);
        harmless && name != "su"
    } else if name == "eval" {
        let words: Vec<_> = args[1..].iter().map(|arg| arg.text.as_str()).collect();
        wrapped.inner.push(Inner::Script(Arg::exact(&words.join(" "))));
        false
    } else if name == "find" {
        wrapped.inner = Some(find_actions(args)).filter(|actions| !actions.is_empty())?;
        wrapped.always_asks = true;
        wrapped.objection = objection("runs a command on what it finds");
        return Some(wrapped);
    } else if name == "command" && args.get(1).is_some_and(|arg| in_list("-v -V", &arg.text)) {
        return None;
    } else {
        let prefix = PREFIXES.iter().find(|prefix| in_list(prefix.names, name))?;
        let (from, harmless) = prefix.skip(args);
        wrapped.inner.push(rest(from));
        harmless && from < args.len() && in_list(TRANSPARENT, name)
    };
    if in_list(RUN_AS_OTHER_USER, name) || name == "su" {
        wrapped.always_asks = true;
        wrapped.objection = objection("runs a command as another user");
    } else if !harmless || !is_system_program(&args[0]) {
        wrapped.objection = objection("is not known to be harmless in this form");
    }
    Some(wrapped)
}

/// Whether a command's name means the usual program, rather than a file of the agent's choosing.
pub fn is_system_program(name: &Arg) -> bool {
    name.is_exact()
        && name.text.rsplit_once('/').is_none_or(|(dir, _)| in_list("/bin /usr/bin", dir))
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_+[]".contains(c))
    })
}

impl Prefix {
    /// Where the command starts, and whether all before it is understood and harmless.
    fn skip(&self, args: &[Arg]) -> (usize, bool) {
        let (mut at, mut harmless) = (1, true);
        while let Some(option) = args.get(at).map(|a| &a.text).filter(|a| a.starts_with('-')) {
            at += 1;
            if option == "--" {
                break;
            }
            let name = match option.split_once('=') {
                Some((name, _)) if name.starts_with("--") => name,
                _ if option.starts_with("--") => option,
                _ => option.get(..2).unwrap_or(option),
            };
            harmless &= in_list(self.flags, option) || in_list(self.valued, name);
            at += usize::from(in_list(self.valued, option) || in_list(self.risky, option));
        }
        let from = args.len().min(at + self.operands);
        (from, harmless && args[..from].iter().all(Arg::is_exact))
    }
}

/// The script of `bash -lc SCRIPT` or `bash -s`, and whether the options are harmless.
fn shell(args: &[Arg]) -> Option<(Inner, bool)> {
    let (mut has_script, mut harmless) = (false, true);
    let mut rest = args[1..].iter();
    while let Some(arg) = rest.next() {
        harmless &= arg.is_exact();
        if arg.text.starts_with("--") {
            harmless &= in_list("--login --noprofile --norc", &arg.text);
        } else if let Some(letters) = arg.text.strip_prefix(['-', '+']) {
            has_script |= letters.contains('c');
            harmless &= arg.text.starts_with('-') && letters.chars().all(|c| "celuxo".contains(c));
            for _ in letters.matches(['o', 'O']) {
                harmless &= rest.next().is_some_and(|name| name.text == "pipefail");
            }
        } else if has_script {
            return Some((Inner::Script(arg.clone()), harmless));
        } else if args[0].program() != "su" {
            return None;
        }
    }
    Some((Inner::Input, false))
}

/// The commands after `-exec` and similar actions.
fn find_actions(args: &[Arg]) -> Vec<Inner> {
    let (mut actions, mut start) = (Vec::new(), None);
    for (at, arg) in args.iter().enumerate() {
        match start {
            None if in_list("-exec -execdir -ok -okdir", &arg.text) => start = Some(at + 1),
            Some(from) if in_list("; +", &arg.text) => {
                actions.push(Inner::Command { from, to: at, open: false });
                start = None;
            }
            _ => {}
        }
    }
    actions.extend(start.map(|from| Inner::Command { from, to: args.len(), open: false }));
    actions
}
