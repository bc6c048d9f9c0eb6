//! Works out from a program's path how it was installed, and so how to install it again.

use std::{fs, path::Path};

/// `usual` is the profile's install command, which ends with the package's name.
pub fn command(program: &Path, usual: Option<&str>) -> Option<String> {
    // A dangling link still shows where its target was.
    let dangling = || Some(program.parent()?.join(fs::read_link(program).ok()?));
    let real = fs::canonicalize(program).ok().or_else(dangling).unwrap_or(program.to_owned());
    let package = usual.and_then(|usual| usual.split_whitespace().next_back());
    let in_venv = || {
        let venv = real.parent()?.parent().filter(|venv| venv.join("pyvenv.cfg").exists())?;
        let python = quoted(&venv.join("bin/python"));
        Some(format!("{python} -m pip install --force-reinstall {}", package?))
    };
    by_location(&real.to_string_lossy(), package).or_else(in_venv).or(usual.map(str::to_owned))
}

fn by_location(real: &str, package: Option<&str>) -> Option<String> {
    let named_after = |marker| {
        let (_, rest) = real.split_once(marker)?;
        let parts = if rest.starts_with('@') { 2 } else { 1 };
        Some(rest.split('/').take(parts).collect::<Vec<_>>().join("/"))
    };
    let managers = [
        ("/uv/tools/", "uv tool install --reinstall"),
        ("/pipx/venvs/", "pipx reinstall"),
        ("/Cellar/", "brew reinstall"),
        ("/Caskroom/", "brew reinstall --cask"),
        ("/.bun/install/global/node_modules/", "bun add --global --force"),
    ];
    let by_marker =
        |(marker, how)| Some(format!("{how} {}", quoted(named_after(marker)?.as_ref())));
    // These put a launcher of their own on PATH, whose path does not name the package.
    let launchers = [("/pnpm/", "pnpm add --global --force"), ("/.volta/", "volta install")];
    let by_launcher = || {
        let (_, how) = launchers.into_iter().find(|(marker, _)| real.contains(marker))?;
        Some(format!("{how} {}", package?))
    };
    let by_npm = || {
        let (prefix, _) = real.split_once("/lib/node_modules/")?;
        let prefix = quoted(prefix.trim_end_matches("/bin/..").as_ref());
        let package = quoted(named_after("/lib/node_modules/")?.as_ref());
        Some(format!("npm install -g --prefix {prefix} {package}"))
    };
    managers.into_iter().find_map(by_marker).or_else(by_launcher).or_else(by_npm)
}

/// A path as one word for a shell.
pub fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    if path.chars().all(|c| c.is_alphanumeric() || "/@._+-".contains(c)) {
        return path.into_owned();
    }
    format!("'{}'", path.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_fits_the_way_it_was_installed() {
        let cases = [
            ("/h/.local/share/uv/tools/a-b/bin/x", "uv tool install --reinstall a-b"),
            ("/h/.local/share/pipx/venvs/a-b/bin/x", "pipx reinstall a-b"),
            ("/h/.linuxbrew/Cellar/x/1/libexec/lib/node_modules/y/z", "brew reinstall x"),
            ("/h/.bun/install/global/node_modules/@a/b/x.js", "bun add --global --force @a/b"),
            ("/h/.local/share/pnpm/x", "pnpm add --global --force pkg"),
            ("/h/.volta/bin/volta-shim", "volta install pkg"),
            (
                "/h/it's/bin/../lib/node_modules/@a/b/x",
                r"npm install -g --prefix '/h/it'\''s' @a/b",
            ),
            ("/h/bin/x", "get pkg"),
        ];
        for (path, expected) in cases {
            assert_eq!(super::command(path.as_ref(), Some("get pkg")).unwrap(), expected);
        }
    }
}
