//! The prefix of a command that a person would most likely put on an allow list.

use super::in_list;

/// Their first operand says what they are to do.
const WITH_VERBS: &str = "apt apt-get brew bun bundle cargo composer conda deno docker dotnet gem gh \
    git glab go gradle helm just kubectl make mise mix mvn npm npx pdm pip pip3 pipx pixi pnpm \
    podman poetry rake ruff rustup swift systemctl terraform uv uvx yarn";
/// After one of these verbs, another word does.
const WITH_OBJECTS: &str = "compose dlx exec issue mod mr pip pr release repo run tool workflow x";
/// They do whatever their first operand, a script or a module, does.
const INTERPRETERS: &str = "bash node perl php python ruby sh tsx zsh";
/// No prefix of these says much about what a command may do.
const TOO_WIDE: &str = "awk curl dd env eval exec find nc rm rsync scp sed ssh subagentd sudo wget \
    xargs";

/// `words` has `None` for a word that is not known beforehand.
pub fn usual_prefix(words: &[Option<&str>]) -> Option<String> {
    let word = |at: usize| {
        let is_plain = |word: &&str| !word.is_empty() && !word.contains(char::is_whitespace);
        words.get(at).copied().flatten().filter(is_plain)
    };
    let operand = |at: usize| word(at).filter(|word| !word.starts_with('-'));
    let program = word(0)?.rsplit('/').next()?;
    let unversioned = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let length = if in_list(TOO_WIDE, program) {
        return None;
    } else if in_list(INTERPRETERS, unversioned) {
        let at = if word(1) == Some("-m") { 2 } else { 1 };
        operand(at).map(|_| at + 1)?
    } else if in_list(WITH_VERBS, program) && words.len() > 1 {
        let has_object = in_list(WITH_OBJECTS, operand(1)?) && program != "cargo";
        if has_object { operand(2).map(|_| 3)? } else { 2 }
    } else {
        1
    };
    Some((0..length).filter_map(word).collect::<Vec<_>>().join(" ")).filter(|it| it.len() <= 200)
}
