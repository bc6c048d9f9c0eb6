//! Bringing into an empty home what the CLI and the user's tools need.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;

use super::{
    CACHES, OWN_BINARY, OWN_DIR, Rules, TASK_FILE, find,
    layout::{Layout, Zone},
    logins::Login,
    mentions::Mentions,
    programs, scrub,
    tree::Tree,
};
use crate::{
    os,
    profile::{Needs, locate::Env, users_rules},
    store::{self, Home, TaskDir},
    task::{Mode, Spec, text},
};

/// Git's settings may include one another without end.
const MOST_SCRUBBED: usize = 64;

pub struct Furnisher<'a> {
    pub layout: Layout,
    pub tree: Tree,
    pub env: Env<'a>,
    pub copies: Vec<PathBuf>,
}

impl Furnisher<'_> {
    /// Files are copies, since CLIs rewrite theirs, and a mount on a file is lost when the user's
    /// own CLI replaces that.
    pub fn add_settings(
        &mut self,
        needs: &Needs,
        spec: &Spec,
        mentions: &mut Mentions,
    ) -> io::Result<()> {
        for path in find(self.env, &needs.settings) {
            if path.is_dir() {
                self.layout.protect_if_writable(&path);
                self.layout.show(&path);
                programs::links_in(&path, programs::MOST_LINKS)
                    .for_each(|link| self.layout.show(&link));
            } else if let Some(text) = self.read_users(&path)? {
                let mut parsed = users_rules::parse(&path, &text);
                let narrowed =
                    parsed.as_mut().and_then(|it| scrub::other_projects(&path, it, spec));
                mentions.add_settings(&parsed.unwrap_or_else(|| scrub::variables(&text)));
                self.copy(&path, scrub::settings(&narrowed.unwrap_or(text)).as_bytes())?;
            }
        }
        let mut due: Vec<_> = find(self.env, &needs.scrubbed).collect();
        for _ in 0..MOST_SCRUBBED {
            let Some(path) = due.pop() else { break };
            let Some(text) = self.read_users(&path)? else { continue };
            let named = |key| {
                let values = scrub::values_of(&text, key).map(|value| self.env.path(&[value]));
                values.map(|value| path.with_file_name("").join(value)).collect::<Vec<_>>()
            };
            due.extend(named("path"));
            for key in ["excludesFile", "attributesFile", "hooksPath", "cafile", "cainfo", "cert"] {
                named(key).iter().for_each(|named| self.layout.show(named));
            }
            self.copy(&path, scrub::secrets(&text).as_bytes())?;
        }
        Ok(())
    }

    /// `None` if it is no file, or if the task could have chosen which file it is.
    fn read_users(&mut self, path: &Path) -> io::Result<Option<String>> {
        let Some(real) = path.is_file().then(|| self.layout.trusted_path(path)).flatten() else {
            return Ok(None);
        };
        self.layout.protect_if_writable(&real);
        Ok(Some(String::from_utf8_lossy(&fs::read(real)?).into_owned()))
    }

    fn copy(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        let Some(inside) = self.layout.private_place(path) else { return Ok(()) };
        self.tree.write(&inside, content)?;
        // It may be a hook.
        fs::set_permissions(self.tree.real(&inside), fs::metadata(path)?.permissions())?;
        self.copies.push(inside);
        Ok(())
    }

    pub fn add_logins(
        &mut self,
        needs: &Needs,
        dir: &TaskDir,
        mentions: &mut Mentions,
    ) -> io::Result<Vec<Login>> {
        let mut logins = Vec::<Login>::new();
        for path in find(self.env, &needs.logins) {
            let Some((content, inside)) =
                self.read_users(&path)?.zip(self.layout.private_place(&path))
            else {
                continue;
            };
            mentions.add_login(&content);
            if logins.iter().all(|known| known.inside != inside) {
                logins.push(Login::new(path.canonicalize()?, inside, &self.tree, dir)?);
            }
        }
        Ok(logins)
    }

    pub fn add_programs(&mut self, needs: &Needs, command: &Command, mentions: &Mentions) {
        find(self.env, &needs.read).for_each(|path| self.layout.show_listed(&path));
        let beside = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|it| it.1);
        let dirs = beside.into_iter().flat_map(std::env::split_paths).chain(self.env.on_path());
        let mut programs = programs::Finder::new(&mut self.layout);
        dirs.for_each(|dir| programs.add_dir(&dir));
        programs.add(command.get_program().as_ref());
        mentions.paths.iter().for_each(|path| programs.add_mentioned(&self.env.path(&[path])));
    }

    pub fn add_session(&mut self, needs: &Needs, id: &str) -> io::Result<()> {
        let fill = |pattern: &String| {
            let short = glob::Pattern::escape(text::head(id, 8));
            pattern.replace("{session}", &glob::Pattern::escape(id)).replace("{session:8}", &short)
        };
        let patterns: Vec<_> = needs.sessions.iter().map(fill).collect();
        for path in find(self.env, &patterns).filter(|path| path.is_file()) {
            if let Some(inside) = self.layout.private_place(&path) {
                fs::copy(&path, self.tree.vacate(&inside)?)?;
            }
        }
        Ok(())
    }

    /// A task could poison a cache, so only those of one project share them.
    pub fn add_caches(
        &mut self,
        needs: &Needs,
        rules: &Rules,
        dir: &TaskDir,
        spec: &Spec,
    ) -> io::Result<()> {
        let origin = spec.worktree.as_ref().map_or(&spec.cwd, |worktree| &worktree.repository);
        let project = rules.project_dir.as_ref().unwrap_or(origin);
        let home = Home::of(dir).and_then(|home| home.with_outer().last());
        let home = home.filter(|it| spec.mode != Mode::ReadOnly && !project.starts_with(it.path()));
        let shared = match home {
            Some(home) => {
                let name = text::digest(&[&project.to_string_lossy()]);
                let shared = store::make_dir(&home.caches().join(text::head(&name, 16)))?;
                self.layout.mount(CACHES.as_ref(), &shared, Zone::Writable);
                shared
            }
            None => self.tree.make_dir(CACHES.as_ref())?,
        };
        for pattern in &needs.caches {
            // One level, since other tasks are writing there.
            let name = pattern.trim_matches(['~', '$', '/', '.']).replace('/', "-");
            for path in self.env.glob(pattern.trim_end_matches('/')) {
                let Some(inside) = self.layout.private_place(&path) else { continue };
                if pattern.ends_with('/') {
                    let _ = fs::create_dir(shared.join(&name));
                }
                self.tree.link(&inside, &Path::new(CACHES).join(&name))?;
            }
        }
        Ok(())
    }

    pub fn add_own(
        &mut self,
        dir: &TaskDir,
        spec: &Spec,
        path: Option<&OsString>,
    ) -> io::Result<()> {
        self.layout.mount(OWN_DIR.as_ref(), OWN_DIR.as_ref(), Zone::Private);
        self.tree.write(TASK_FILE.as_ref(), spec.task_id.to_string().as_bytes())?;
        add_own_binary(&mut self.layout, &self.tree)?;
        let attachments = store::make_dir(&dir.file(TaskDir::ATTACHMENTS))?;
        self.layout.mount(&attachments, &attachments, Zone::Shown);
        if let Some(artifacts) = spec.artifacts_dir() {
            self.layout.mount(&artifacts, &artifacts, Zone::Writable);
        }
        for index in Home::of(dir).iter().flat_map(Home::tool_index) {
            fs::read(&index).map_or(Ok(()), |content| self.copy(&index, &content))?;
        }
        // CLIs run commands in login shells, where the system's profile would replace PATH.
        let path = path.and_then(|path| shlex::try_quote(path.to_str()?).ok());
        match path.zip(self.layout.private_place(&self.env.path(&["~/.profile"]))) {
            Some((path, at)) => self.tree.write(&at, format!("export PATH={path}\n").as_bytes()),
            None => Ok(()),
        }
    }
}

pub fn add_own_binary(layout: &mut Layout, tree: &Tree) -> io::Result<()> {
    let (running, inside) = (Path::new("/proc/self/exe"), Path::new(OWN_BINARY));
    match fs::read_link(running)? {
        file if os::is_same_file(&file, running) => layout.mount(inside, &file, Zone::Shown),
        // An upgrade has replaced the file, and what has no name cannot be mounted.
        _ => drop(fs::copy(running, tree.vacate(inside)?)?),
    }
    Ok(())
}
