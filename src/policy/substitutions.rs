//! The two command substitutions that agents write all the time, whose values can be told
//! beforehand. The commands inside them are judged like any other.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::{
    readers::pattern,
    word::{Arg, Certainty},
};

static HERE_DOCUMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?s)^(-m|--\w+=)?"\$\(cat << ?(?:'(\w+)'|"(\w+)")\n(.*)\n(\w+)\n[ \t]*\)"$"#)
});
/// What follows is safe by itself, since the command prints nothing if it fails.
static MERGE_BASE: LazyLock<Regex> = LazyLock::new(|| {
    let (base, name) = (r"\$\(git merge-base(?: [\w@][\w@{}~^/.-]*)+\)", r"\w[\w~^/-]*");
    pattern(&format!(r#"^(?:{base}|"{base}")(?:\.\.\.?{name})?$"#))
});

/// The argument that the word written as `source` becomes, if it is one of the two.
pub fn value(source: &str) -> Option<Arg> {
    if !source.contains("$(") {
        return None;
    } else if MERGE_BASE.is_match(source) {
        return Some(Arg { text: "0".repeat(40), certainty: Certainty::Commit });
    }
    let parts = HERE_DOCUMENT.captures(source)?;
    let (delimiter, body) = (parts.get(2).or(parts.get(3))?.as_str(), &parts[4]);
    // Inside a substitution, some versions of bash end it at `EOF)`, or join lines first.
    let may_end = |line: &str| line.starts_with(delimiter) || line.ends_with('\\');
    let option = parts.get(1).map_or("", |option| option.as_str());
    (parts[5] == *delimiter && !body.split('\n').any(may_end))
        .then(|| Arg::exact(&format!("{option}{}", body.trim_end_matches('\n'))))
}
