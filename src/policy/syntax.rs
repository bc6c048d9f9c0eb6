//! Flattens a bash script into the steps that matter to the policy.
//!
//! The grammar is made for editors and is more forgiving than bash. Wherever the two are known to
//! read a text differently, the script gets a [`Step::Opaque`]. The walk keeps its own stack, so
//! no nesting overflows the thread's.

use std::cell::Cell;

use tree_sitter::Node;

use super::parser;

const UNPARSED: &str = "the script cannot be parsed with certainty; write it more simply";
const TOO_LARGE: &str = "the script is too large to judge; split it up";
const ASSIGNS: &str = "it assigns a variable, which can change what later commands do";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step<'a> {
    /// A command's words as written, with any assignments before its name.
    Run {
        words: Vec<&'a str>,
        input: Input<'a>,
    },
    Redirect {
        target: &'a str,
        writes: bool,
    },
    /// Words that are expanded but not run, such as a variable's value.
    Mention(&'a str),
    /// More script, from a place that the grammar does not parse.
    Script(String),
    /// Something whose effect is not known, and why.
    Opaque(&'static str),
    Enter,
    /// Closes the last open [`Step::Enter`].
    Exit(Scope),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// A `cd` inside has no effect outside.
    Subshell,
    /// A `cd` inside may or may not have happened.
    Branch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input<'a> {
    Inherited,
    /// A pipe or a file.
    Fed,
    /// A here-document.
    Text(&'a str),
    /// A here-string, as written.
    Word(&'a str),
}

pub fn steps<'a>(script: &'a str, input: Input<'a>, fuel: &Cell<usize>) -> Vec<Step<'a>> {
    let mut walk = Walk { source: script, steps: Vec::new(), last_run: None };
    let (tree, is_whole) = parser::parse(script, fuel);
    if !is_whole {
        walk.mark_opaque(TOO_LARGE);
    }
    if let Some(tree) = tree {
        let odd = |c: char| c.is_ascii_control() && c != '\n' && c != '\t';
        if tree.root_node().has_error() || script[..tree.root_node().end_byte()].contains(odd) {
            walk.mark_opaque(UNPARSED);
        }
        walk.run(tree.root_node(), input);
    }
    walk.steps
}

struct Walk<'a> {
    source: &'a str,
    steps: Vec<Step<'a>>,
    /// The index of the latest command's step. Words after a redirection belong to that command.
    last_run: Option<usize>,
}

enum Work<'a, 'tree> {
    Visit(Node<'tree>, Input<'a>),
    Emit(Step<'a>),
    /// Words that the grammar took for more targets of a redirection.
    MoreWords(Vec<&'a str>),
}

impl<'a> Walk<'a> {
    fn run(&mut self, root: Node, input: Input<'a>) {
        let mut stack = vec![Work::Visit(root, input)];
        while let Some(work) = stack.pop() {
            match work {
                Work::Visit(node, input) => stack.extend(self.visit(node, input).into_iter().rev()),
                Work::Emit(step) => {
                    if matches!(step, Step::Run { .. }) {
                        self.last_run = Some(self.steps.len());
                    }
                    self.steps.push(step);
                }
                Work::MoreWords(more) => match self.last_run.map(|at| &mut self.steps[at]) {
                    Some(Step::Run { words, .. }) => words.extend(more),
                    _ => self.mark_opaque(UNPARSED),
                },
            }
        }
    }

    fn text(&self, node: Node) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    fn mark_opaque(&mut self, reason: &'static str) {
        self.steps.push(Step::Opaque(reason));
    }

    /// The work items for a node, in order.
    fn visit<'t>(&mut self, node: Node<'t>, input: Input<'a>) -> Vec<Work<'a, 't>> {
        let children: Vec<_> = node.children(&mut node.walk()).collect();
        let named = || children.iter().filter(|child| child.is_named());
        let inside = || named().map(|child| Work::Visit(*child, input));
        match node.kind() {
            "command" => return self.command(&children, input),
            "redirected_statement" => {
                self.check_gaps(&children);
                let input = self.input_of(&children).unwrap_or(input);
                return named().map(|child| Work::Visit(*child, input)).collect();
            }
            "file_redirect" => return self.redirect(node, &children).chain(inside()).collect(),
            "heredoc_redirect" => return self.heredoc(node, &children),
            "list" => return chain(node, input),
            "pipeline" => {
                // The grammar puts `a && b 2>x | c` wholly in the pipeline, so `a` is no subshell.
                let fed = |child: &Node| child.start_byte() > node.start_byte();
                let stage = |c: &Node<'t>| Work::Visit(*c, if fed(c) { Input::Fed } else { input });
                return named().flat_map(|child| within(Scope::Branch, [stage(child)])).collect();
            }
            "subshell" | "command_substitution" | "process_substitution" => {
                return within(Scope::Subshell, sequence(&children, input));
            }
            "program" | "negated_command" => return sequence(&children, input),
            "compound_statement" if self.text(node).starts_with('{') => {
                // To bash, `{ls;}` starts with the name of a command.
                if !self.text(node)[1..].starts_with([' ', '\t', '\n']) {
                    self.mark_opaque(UNPARSED);
                }
                return sequence(&children, input);
            }
            "if_statement" | "elif_clause" | "else_clause" => {
                return inside().flat_map(|part| within(Scope::Branch, [part])).collect();
            }
            "function_definition" => {
                self.mark_opaque("it defines a function, which can change what later commands do");
                return within(Scope::Subshell, inside());
            }
            "test_command" => self.test(node),
            "comment" => self.check_comment(node),
            "variable_assignment" => {
                self.mark_opaque(ASSIGNS);
                self.steps.push(Step::Mention(self.text(node)));
            }
            "for_statement" => {
                self.mark_opaque(ASSIGNS);
                let values =
                    node.children_by_field_name("value", &mut node.walk()).collect::<Vec<_>>();
                self.steps.extend(
                    values
                        .iter()
                        .map(|v| Step::Mention(&self.source[v.byte_range()]))
                        .collect::<Vec<_>>(),
                );
            }
            "declaration_command" | "unset_command" => self.mark_opaque(ASSIGNS),
            "herestring_redirect" => {
                let word = children.last().map_or("", |word| self.text(*word));
                if word.contains(['$', '`', '(']) {
                    self.mark_opaque("its input cannot be known before it runs");
                }
                self.check_gaps(&children);
            }
            // Parts of words. Their value is decided from the source text.
            "command_name"
            | "word"
            | "number"
            | "string"
            | "string_content"
            | "raw_string"
            | "concatenation"
            | "simple_expansion"
            | "special_variable_name"
            | "variable_name"
            | "file_descriptor"
            | "brace_expression"
            | "heredoc_content"
            | "test_operator"
            | "unary_expression"
            | "binary_expression"
            | "expansion" => {}
            _ => {
                self.mark_opaque("what it does cannot be known before it runs; use plain commands")
            }
        }
        inside().collect()
    }

    fn command<'t>(&mut self, children: &[Node<'t>], input: Input<'a>) -> Vec<Work<'a, 't>> {
        self.check_gaps(children);
        let (mut words, mut work) = (Vec::new(), Vec::new());
        for child in children {
            match child.kind() {
                "file_redirect" if child.named_child_count() > 2 => self.mark_opaque(UNPARSED),
                "file_redirect" | "herestring_redirect" | "comment" => {}
                _ => words.push(*child),
            }
            match child.kind() {
                // As a word of the command, it can be part of an entry of the allow list.
                "variable_assignment" => work.extend(child.child_by_field_name("value")),
                _ => work.extend(Some(child).filter(|child| child.is_named())),
            }
        }
        let run = Step::Run {
            words: self.words(&words),
            input: self.input_of(children).unwrap_or(input),
        };
        work.into_iter().map(|node| Work::Visit(node, input)).chain([Work::Emit(run)]).collect()
    }

    /// The text of each word. Nodes with no blank between them are one word to bash.
    fn words(&self, nodes: &[Node]) -> Vec<&'a str> {
        let touch = |a: &Node, b: &Node| self.gap(*a, *b).is_empty();
        let span = |word: &[Node]| word[0].start_byte()..word[word.len() - 1].end_byte();
        nodes.chunk_by(touch).filter_map(|word| self.source.get(span(word))).collect()
    }

    fn gap(&self, before: Node, after: Node) -> String {
        self.source.get(before.end_byte()..after.start_byte()).unwrap_or("?").replace("\\\n", "")
    }

    /// The grammar skips some things between words that bash does not, such as an escaped blank.
    fn check_gaps(&mut self, nodes: &[Node]) {
        let is_blank =
            |pair: &[Node]| self.gap(pair[0], pair[1]).trim_matches([' ', '\t']).is_empty();
        if !nodes.windows(2).all(is_blank) {
            self.mark_opaque(UNPARSED);
        }
    }

    /// To bash, `#` starts a comment only at the start of a word.
    fn check_comment(&mut self, node: Node) {
        let before = self.source.get(..node.start_byte()).unwrap_or("?").trim_end_matches("\\\n");
        let starts_word = (before.strip_suffix([' ', '\t', '\n', ';']))
            .map_or(before.is_empty(), |before| !before.ends_with('\\'));
        if !starts_word {
            self.mark_opaque(UNPARSED);
        }
    }

    /// What the last of these redirections puts on stdin.
    fn input_of(&self, nodes: &[Node]) -> Option<Input<'a>> {
        nodes.iter().rev().find_map(|node| match node.kind() {
            "file_redirect" if self.text(*node).contains('<') => Some(Input::Fed),
            "herestring_redirect" => {
                Some(Input::Word(self.text(node.children(&mut node.walk()).last()?)))
            }
            "heredoc_redirect" => {
                let body = node.children(&mut node.walk()).find(|c| c.kind() == "heredoc_body");
                Some(Input::Text(body.map_or("", |body| self.text(body))))
            }
            _ => None,
        })
    }

    fn redirect<'t>(
        &mut self,
        node: Node,
        children: &[Node],
    ) -> impl Iterator<Item = Work<'a, 't>> + use<'a, 't> {
        self.check_gaps(children);
        let operator =
            children.iter().find(|child| !child.is_named()).map_or("", |c| self.text(*c));
        let targets: Vec<_> =
            node.children_by_field_name("destination", &mut node.walk()).collect();
        let mut words = self.words(&targets);
        if !operator.ends_with('-') && !words.is_empty() {
            let target = words.remove(0);
            if !(operator.ends_with('&') && target.bytes().all(|byte| byte.is_ascii_digit())) {
                self.steps.push(Step::Redirect { target, writes: operator.contains('>') });
            }
        }
        // To a POSIX shell, `a &>x b` is two commands.
        if operator.starts_with('&') && !words.is_empty() {
            self.mark_opaque(UNPARSED);
        }
        (!words.is_empty()).then_some(Work::MoreWords(words)).into_iter()
    }

    fn heredoc<'t>(&mut self, node: Node<'t>, children: &[Node<'t>]) -> Vec<Work<'a, 't>> {
        let part = |kind| children.iter().copied().find(|child| child.kind() == kind);
        let written = part("heredoc_start").map_or("", |start| self.text(start));
        let unquoted = |quote| written.strip_prefix(quote)?.strip_suffix(quote);
        let delimiter = unquoted('\'').or(unquoted('"')).unwrap_or(written);
        // Bash ends it at the first line that is the delimiter; the grammar is less exact.
        let through_line = part("heredoc_end").and_then(|end| {
            let ends_line =
                matches!(self.source.as_bytes().get(end.end_byte()), None | Some(b'\n'));
            self.source.get(node.start_byte()..end.end_byte()).filter(|_| ends_line)
        });
        let indent: &[char] = if part("<<-").is_some() { &['\t'] } else { &[] };
        let mut lines = through_line.unwrap_or_default().split('\n');
        let is_plain = lines.next().is_some_and(|first| !first.ends_with('\\'))
            && delimiter.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let ends = lines.any(|line| line.trim_start_matches(indent) == delimiter);
        if !is_plain
            || !ends
            || lines.next().is_some()
            || node.child_by_field_name("argument").is_some()
        {
            self.mark_opaque(UNPARSED);
        }
        let body = part("heredoc_body").map_or("", |body| self.text(body));
        let expands = !written.contains(['\'', '"', '\\']);
        let whole = self.text(node).split_once('\n').map_or("", |(_, whole)| whole);
        if expands && whole.contains(['$', '`', '\\']) {
            self.mark_opaque("its here-document is expanded; quote the delimiter, as in <<'EOF'");
            // The grammar overlooks backquotes here, and `$(…)` at the start of an indented line.
            let body = body.replace("\\`", "");
            let backquoted = body.split('`').skip(1).step_by(2).map(str::to_owned);
            let leading = body.lines().map(str::trim_start).filter(|line| line.starts_with("$("));
            let leading = leading.map(|line| format!(": {line}"));
            self.steps.extend(backquoted.chain(leading).map(Step::Script));
        }
        let work = |child: &Node<'t>| match child.kind() {
            "heredoc_start" | "heredoc_end" => Vec::new(),
            "heredoc_body" if !expands => Vec::new(),
            "heredoc_body" => {
                let parts: Vec<_> = child.named_children(&mut child.walk()).collect();
                parts.into_iter().map(|part| Work::Visit(part, Input::Fed)).collect()
            }
            _ => within(Scope::Branch, [Work::Visit(*child, Input::Fed)]),
        };
        children.iter().filter(|child| child.is_named()).flat_map(work).collect()
    }

    /// `[ … ]` is `test …`. So is the simplest `[[ … ]]`; a longer one may evaluate its operands.
    fn test(&mut self, node: Node) {
        let text = self.text(node);
        let between = |open, close| text.strip_prefix(open)?.strip_suffix(close);
        let double = between("[[ ", " ]]").filter(|inside| inside.split_whitespace().count() == 2);
        let is_plain = |inside: &&str| !inside.contains(|c| "$`<>()|&;#\\\n".contains(c));
        match between("[ ", " ]").or(double).filter(is_plain) {
            Some(inside) => self.steps.push(Step::Script(format!("test {inside}"))),
            None => self.mark_opaque("what it tests cannot be known before it runs"),
        }
    }
}

fn within<'a, 't>(scope: Scope, work: impl IntoIterator<Item = Work<'a, 't>>) -> Vec<Work<'a, 't>> {
    let (enter, leave) = (Work::Emit(Step::Enter), Work::Emit(Step::Exit(scope)));
    [enter].into_iter().chain(work).chain([leave]).collect()
}

/// Statements that run one after the other, or in the background.
fn sequence<'a, 't>(nodes: &[Node<'t>], input: Input<'a>) -> Vec<Work<'a, 't>> {
    let statement = |(at, node): (usize, &Node<'t>)| match nodes.get(at + 1).map(Node::kind) {
        Some("&") => within(Scope::Subshell, [Work::Visit(*node, input)]),
        _ => vec![Work::Visit(*node, input)],
    };
    nodes.iter().enumerate().filter(|(_, node)| node.is_named()).flat_map(statement).collect()
}

/// `a && b && c || d`: `c` runs only after `b` has, but `d` and what follows run either way.
fn chain<'a, 't>(mut list: Node<'t>, input: Input<'a>) -> Vec<Work<'a, 't>> {
    let mut backwards: Vec<Node> = Vec::new();
    while list.kind() == "list" && list.child_count() > 0 {
        let children: Vec<_> = list.children(&mut list.walk()).collect();
        backwards.extend(children[1..].iter().rev());
        list = children[0];
    }
    let (mut rest, mut after_or) = (Vec::new(), false);
    for node in backwards.into_iter().rev() {
        if node.is_named() {
            rest.push(Work::Visit(node, input));
        } else if std::mem::replace(&mut after_or, node.kind() == "||") || after_or {
            rest.extend([Step::Exit(Scope::Branch), Step::Enter].map(Work::Emit));
        }
    }
    [Work::Visit(list, input)].into_iter().chain(within(Scope::Branch, rest)).collect()
}
