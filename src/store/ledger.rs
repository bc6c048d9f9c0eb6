//! The ledger: a line for each turn, in a file for each day. Lines are only ever added.
//!
//! A line names the event that it was made from, so the ledger itself tells how far each task has
//! been counted. Nothing else has to be written with it, and so a crash cannot repeat or skip one.

use std::{
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
};

use fs_err as fs;

use super::{durable, lines};
use crate::task::{TaskId, Time, Usage};

const HEADER: &str = "time\ttask\tseq\tturn\tagent\tmodel\towner\tproject\tinput_tokens\t\
                      output_tokens\tcost_usd\tcost_estimated\n";

#[derive(Debug, Clone)]
pub struct Ledger(PathBuf);

/// What one event says was spent.
#[derive(Debug, Clone)]
pub struct Charge {
    pub time: Time,
    pub task: TaskId,
    pub seq: u64,
    /// `None` for what was spent outside any turn.
    pub turn: Option<u32>,
    /// The agent, the model, the owner and the project.
    pub names: [String; 4],
    pub usage: Usage,
}

impl Charge {
    pub fn line(&self) -> String {
        fn shown(figure: Option<impl ToString>) -> String {
            figure.map(|figure| figure.to_string()).unwrap_or_default()
        }
        let Self { time, task, seq, turn, names, usage } = self;
        let names = names.each_ref().map(|name| name.replace(char::is_control, " ")).join("\t");
        let (turn, cost) = (shown(*turn), shown(usage.cost_usd));
        let [input, output] = [usage.input_tokens, usage.output_tokens].map(shown);
        let estimated = u8::from(usage.cost_estimated);
        format!("{time}\t{task}\t{seq}\t{turn}\t{names}\t{input}\t{output}\t{cost}\t{estimated}\n")
    }
}

/// A line as it is stored. A reader of a million of them parses only what it needs.
#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    pub time: &'a str,
    pub task: &'a str,
    pub seq: &'a str,
    pub turn: &'a str,
    pub agent: &'a str,
    pub model: &'a str,
    pub owner: &'a str,
    pub project: &'a str,
    figures: [&'a str; 4],
}

impl<'a> Line<'a> {
    /// `None` for the header, and for a line that is torn. Columns may be added at the end.
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.strip_suffix('\n')?.trim_end_matches('\r');
        let mut ends = memchr::memchr_iter(b'\t', text.as_bytes()).chain([text.len()]);
        let (mut fields, mut start) = ([""; 12], 0);
        for field in &mut fields {
            let end = ends.next()?;
            (*field, start) = (&text[start..end], end + 1);
        }
        let [time, task, seq, turn, agent, model, owner, project, figures @ ..] = fields;
        let line = Self { time, task, seq, turn, agent, model, owner, project, figures };
        time.starts_with(|first: char| first.is_ascii_digit()).then_some(line)
    }

    pub fn day(&self) -> &'a str {
        self.time.split('T').next().unwrap_or_default()
    }

    pub fn usage(&self) -> Usage {
        let [input, output, cost, estimated] = self.figures;
        Usage {
            input_tokens: input.parse().ok(),
            output_tokens: output.parse().ok(),
            cost_usd: cost.parse().ok(),
            cached_input_tokens: None,
            cost_estimated: estimated == "1",
        }
    }
}

impl Ledger {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// Adds charges of one day: all of them durably, or none.
    pub fn append(&self, charges: &[Charge]) -> io::Result<()> {
        let Some(first) = charges.first() else { return Ok(()) };
        let dir = fs::File::open(durable::make_dir(&self.0)?)?;
        // The daemon of a `run` writes here too.
        dir.file().lock()?;
        let written = Self::write(&self.0.join(first.time.day() + ".tsv"), &dir, charges);
        // Closing would not do while a process that we are starting has a copy.
        let _ = dir.file().unlock();
        written
    }

    fn write(path: &std::path::Path, dir: &fs::File, charges: &[Charge]) -> io::Result<()> {
        let mut file = lines::open_for_append(path)?;
        let before = file.metadata()?.len();
        let header = if before == 0 { HEADER } else { "" };
        let text = charges.iter().fold(header.to_owned(), |text, charge| text + &charge.line());
        let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_data());
        let named = || if before == 0 { dir.sync_all() } else { Ok(()) };
        written.and_then(|()| named()).inspect_err(|_| drop(file.set_len(before)))
    }

    /// Visits every line from `since` on.
    pub fn read(&self, since: Option<Time>, mut visit: impl FnMut(Line)) -> io::Result<()> {
        let files = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            files => files?,
        };
        // Days and times sort as their text does.
        let (first_day, since) = since.map(|it| (it.day(), it.to_string())).unwrap_or_default();
        for file in files {
            let path = file?.path();
            let day = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".tsv"));
            if day.is_none_or(|day| *day < *first_day || day.parse::<jiff::civil::Date>().is_err())
            {
                continue;
            }
            let (mut reader, mut bytes) =
                (BufReader::with_capacity(1 << 16, fs::File::open(&path)?), Vec::new());
            while reader.read_until(b'\n', &mut bytes)? > 0 {
                let line = str::from_utf8(&bytes).ok().and_then(Line::parse);
                line.into_iter().filter(|line| *line.time >= *since).for_each(&mut visit);
                bytes.clear();
            }
        }
        Ok(())
    }
}
