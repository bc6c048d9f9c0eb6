//! `[projects]`: finding the one that a directory lies in, and editing them in the file.

use std::{
    io::{self, Write},
    path::Path,
};

use fs_err as fs;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, value};

use super::{Config, load::decode};
use crate::{api::Project, os};

impl Config {
    /// The innermost project that `dir`, which has no links in it, lies in. Blocks.
    pub fn project_around(&self, dir: &Path) -> Option<(&String, &Project)> {
        let depth = |project: &Project| {
            let path = project.path.canonicalize().ok().filter(|path| dir.starts_with(path))?;
            Some(path.components().count())
        };
        self.projects.iter().filter(|it| depth(it.1).is_some()).max_by_key(|it| depth(it.1))
    }

    /// A name that no project has yet, for a new one in `dir`.
    pub fn free_project_name(&self, dir: &Path) -> String {
        let base = dir.file_name().map_or("root".into(), |name| name.to_string_lossy());
        let names = [base.to_string()].into_iter().chain((2..).map(|it| format!("{base}-{it}")));
        names.into_iter().find(|name| !self.projects.contains_key(name)).unwrap_or_default()
    }
}

/// The key that is wrong in a project's table, and what to do.
pub(super) fn mistake(project: &Project) -> Option<(&'static str, String)> {
    let of_one_task = [
        ("cwd", project.cwd.is_some()),
        ("project", project.project.is_some()),
        ("parent", project.parent.is_some()),
        ("session", project.session.is_some()),
        ("attachments", project.attachments.is_some()),
        ("node", project.node.is_some()),
        ("after", project.after.is_some()),
        ("start_at", project.start_at.is_some()),
    ];
    let lists = [("allow", project.allow.as_ref()), ("outside", Some(&project.outside))];
    let has_blank = |list: &Vec<String>| list.iter().any(|entry| entry.trim().is_empty());
    if !project.path.is_absolute() {
        Some(("path", "needs a `path` that is absolute, or starts with ~/".to_owned()))
    } else if let Some((key, _)) = of_one_task.into_iter().find(|(_, is_given)| *is_given) {
        Some((key, format!("cannot have `{key}`, which belongs to one task; remove it")))
    } else if let Some((field, remedy)) = project.budget.and_then(|budget| budget.mistake()) {
        Some(("budget", format!("has a wrong budget: `{field}` {remedy}")))
    } else {
        let (key, _) = lists.into_iter().find(|(_, list)| list.is_some_and(has_blank))?;
        Some((key, format!("has an empty entry in `{key}`; name a command or remove it")))
    }
}

/// Adds `entries` to a list of the project `name`, which is made in `dir` if it is new.
pub fn add_to_project(
    file: &Path,
    place: (&str, &Path),
    list: &str,
    entries: &[String],
) -> io::Result<()> {
    edit(file, |document| {
        let Some(list) =
            project(document, place)[list].or_insert(value(Array::new())).as_array_mut()
        else {
            return;
        };
        for entry in entries {
            if list.iter().all(|known| known.as_str() != Some(entry)) {
                list.push(entry);
            }
        }
    })
}

/// The same for whole keys, or a check's settings as in `check.protect`. [`Item::None`] removes a key.
pub fn set_in_project(
    file: &Path,
    place: (&str, &Path),
    entries: Vec<(&str, Item)>,
) -> io::Result<()> {
    edit(file, |document| {
        let project = project(document, place);
        for (key, mut new) in entries {
            // A check keeps its settings.
            let has_command = project.get(key).is_some_and(|it| it.get("command").is_some());
            let slot = match key.split_once('.') {
                Some((check, setting)) => &mut with_settings(&mut project[check])[setting],
                None if has_command && !new.is_none() => &mut project[key]["command"],
                None => &mut project[key],
            };
            if let Some((old, new)) = slot.as_value().zip(new.as_value_mut()) {
                *new.decor_mut() = old.decor().clone();
            }
            *slot = new;
        }
    })
}

/// Turns a check that is only a script into a table.
fn with_settings(check: &mut Item) -> &mut Item {
    if let Some((script, decor)) = check.as_value().and_then(|it| Some((it.as_str()?, it.decor())))
    {
        let mut table = InlineTable::from_iter([("command", script)]);
        *table.decor_mut() = decor.clone();
        *check = value(table);
    }
    check
}

pub fn remove_project(file: &Path, name: &str) -> io::Result<()> {
    edit(file, |document| {
        drop(document["projects"].as_table_like_mut().map(|all| all.remove(name)))
    })
}

fn project<'a>(document: &'a mut DocumentMut, (name, dir): (&str, &Path)) -> &'a mut Item {
    let mut projects = Table::new();
    projects.set_implicit(true);
    let projects = document.entry("projects").or_insert(Item::Table(projects));
    if projects.get(name).is_none() {
        let mut table = Table::new();
        table["path"] = value(dir.to_string_lossy().as_ref());
        projects.as_table_like_mut().map(|all| all.insert(name, Item::Table(table)));
    }
    &mut projects[name]
}

/// The rest of the file stays as it is written, and a file that would be wrong is not stored.
fn edit(file: &Path, change: impl FnOnce(&mut DocumentMut)) -> io::Result<()> {
    // A link into the user's dotfiles stays a link.
    let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    let source = match fs::read(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => decode(read?)?,
    };
    Config::parse(&source, &file).map_err(io::Error::other)?;
    let mut document: DocumentMut = source.parse().map_err(io::Error::other)?;
    change(&mut document);
    Config::parse(&document.to_string(), &file).map_err(io::Error::other)?;

    let dir = file.parent().unwrap_or(&file);
    os::create_private_dir(dir)?;
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    let line_end = if source.contains("\r\n") { "\r\n" } else { "\n" };
    draft
        .write_all(document.to_string().replace("\r\n", "\n").replace('\n', line_end).as_bytes())?;
    if let Ok(old) = file.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_data()?;
    draft.persist(&file)?;
    fs::File::open(dir)?.sync_all()
}
