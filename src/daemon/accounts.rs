//! Keeping the [ledger](crate::store::ledger) in step with the tasks' events, and adding it up.
//!
//! The events are the truth while a task exists, so the ledger may lag: it is brought up to date a
//! moment after a turn, and before it is read or a task is deleted.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering},
    time::Duration,
};

use tokio::sync::Notify;

use super::{Caller, Daemon, Entry, lock};
use crate::{
    api::{Grouping, Refusal, UsageQuery, UsageReport, UsageRow, UsageTotal},
    os,
    store::{
        Batch, EventReader,
        ledger::{Charge, Line},
    },
    task::{Event, EventKind, Measure, Record, TaskId, Time, Usage},
};

/// Turns that end within this time share one write.
const GATHER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Accounts {
    /// Tasks that may have spent more than the ledger says.
    due: Mutex<HashSet<TaskId>>,
    wake: Notify,
    book: Mutex<Book>,
}

#[derive(Debug, Default)]
struct Book {
    /// Each task knows how far it has been counted.
    is_loaded: bool,
    /// Counted, and not yet on disk. Each task's are in their order.
    unwritten: Vec<Charge>,
    /// By owner, with the day that it is for.
    days: HashMap<String, (Time, Tally)>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub cost: f64,
    pub costliest_turn: f64,
}

impl Book {
    fn tally(&mut self, owner: &str, time: Time, usage: Usage) {
        let (day, cost) = (time.start_of_day(), Measure::Cost.of(usage));
        let (known, tally) = self.days.entry(owner.to_owned()).or_insert((day, Tally::default()));
        if day > *known {
            (*known, *tally) = (day, Tally::default());
        }
        if day == *known {
            *tally =
                Tally { cost: tally.cost + cost, costliest_turn: tally.costliest_turn.max(cost) };
        }
    }

    /// Takes in the task's events up to `record`.
    fn count(&mut self, entry: &Entry, record: &Record) -> io::Result<()> {
        let kinds = |kind: &str| kind == "turn_end" || kind == "usage";
        let batch = Batch { events: 64, bytes: 1 << 20, kinds, whole: true };
        let mut reader = EventReader::after(&entry.dir, entry.counted.load(Ordering::Relaxed));
        while reader.seq() < record.seq() {
            let events = match reader.read(batch, record.seq()) {
                Err(error) if os::is_shortage(&error) => return Err(error),
                // Its directory was deleted or damaged by hand.
                events => events.unwrap_or_default(),
            };
            for charge in events.iter().filter_map(|it| charge(record, it.parse()?)) {
                self.tally(&record.spec().owner, charge.time, charge.usage);
                self.unwritten.push(charge);
            }
            entry.counted.store(reader.seq(), Ordering::Relaxed);
            if events.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

fn charge(record: &Record, event: Event) -> Option<Charge> {
    let (turn, usage, agent, model) = match event.kind {
        EventKind::TurnEnd { usage, agent, model, .. } => (Some(event.turn), usage, agent, model),
        EventKind::Usage { usage, agent, model, .. } => (None, usage, agent, model),
        _ => return None,
    };
    let spec = record.spec();
    // In format 1 the events name neither, and a task could change neither.
    let (agent, model) =
        agent.map_or_else(|| (spec.agent.clone(), spec.model.clone()), |it| (it, model));
    let project = spec.project.clone().unwrap_or_default();
    let names = [agent, model.unwrap_or_default(), spec.owner.clone(), project];
    Some(Charge { time: event.time, task: spec.task_id, seq: event.seq, turn, names, usage })
}

impl Daemon {
    /// Notes that a task's record has changed from `before`.
    pub(super) fn note_spending(&self, entry: &Arc<Entry>, before: &Record) {
        let progress = |record: &Record| (record.state().spent_seq, record.state().final_turn);
        if progress(before) != progress(&entry.record()) {
            self.count_soon(entry);
        }
    }

    pub(super) fn count_soon(&self, entry: &Arc<Entry>) {
        lock(&self.accounts.due).insert(entry.id);
        self.accounts.wake.notify_one();
    }

    pub(super) fn start_accounts(self: &Arc<Self>) {
        let daemon = self.clone();
        tokio::spawn(async move {
            let mut pause = GATHER;
            loop {
                tokio::time::sleep(pause).await;
                match daemon.blocking(|daemon| Ok(daemon.update_ledger()?)).await {
                    Ok(()) => {
                        pause = GATHER;
                        daemon.accounts.wake.notified().await;
                    }
                    Err(refusal) => {
                        tracing::warn!("cannot bring the ledger up to date: {refusal}");
                        pause = (2 * pause).min(60 * GATHER);
                    }
                }
            }
        });
    }

    /// Blocks.
    pub(super) fn update_ledger(&self) -> io::Result<()> {
        self.write_ledger(&mut *self.open_book()?)
    }

    /// For a task that is about to be deleted. On a full disk that must go ahead, to make room.
    pub(super) fn close_account(&self, entry: &Entry) -> io::Result<()> {
        let mut book = self.open_book()?;
        book.count(entry, &entry.record())?;
        self.accounts.wake.notify_one();
        self.write_ledger(&mut book).or_else(|it| os::is_storage_full(&it).then_some(()).ok_or(it))
    }

    /// The book, with all that is due counted.
    fn open_book(&self) -> io::Result<MutexGuard<'_, Book>> {
        let mut book = lock(&self.accounts.book);
        if !book.is_loaded {
            *book = self.load_book()?;
        }
        let mut due = std::mem::take(&mut *lock(&self.accounts.due));
        let mut counted = Ok(());
        due.retain(|id| {
            let counting =
                self.registry.get(*id).map_or(Ok(()), |it| book.count(&it, &it.record()));
            counted = counting.and(std::mem::replace(&mut counted, Ok(())));
            counted.is_err()
        });
        lock(&self.accounts.due).extend(due);
        counted.map(|()| book)
    }

    /// Finds how far each task has been counted, and what each owner has spent today.
    fn load_book(&self) -> io::Result<Book> {
        let today = Time::now().start_of_day();
        let mut oldest = today.micros();
        let all = self.registry.survey(|task| {
            oldest = oldest.min(task.created_at);
            Some((task.id, task.spent_seq, task.final_turn))
        });
        let mut reached: HashMap<_, _> = all.iter().map(|(id, ..)| (*id, (0, 0))).collect();
        let oldest = Time::from_micros(oldest).unwrap_or(today);
        let (mut book, day) = (Book { is_loaded: true, ..Book::default() }, today.day());
        // With a day to spare, for a clock that was set back.
        self.home.ledger().read(Some(oldest.minus(Time::DAY)), |line| {
            if let Some((seq, turn)) = TaskId::parse(line.task).and_then(|id| reached.get_mut(&id))
            {
                *seq = line.seq.parse().unwrap_or(0).max(*seq);
                *turn = line.turn.parse().unwrap_or(0).max(*turn);
            }
            if line.day() == day {
                book.tally(line.owner, today, line.usage());
            }
        })?;
        for (id, spent_seq, final_turn) in all {
            let (seq, turn) = reached[&id];
            self.registry.set_counted(id, seq);
            if spent_seq > seq || final_turn > turn {
                lock(&self.accounts.due).insert(id);
            }
        }
        Ok(book)
    }

    fn write_ledger(&self, book: &mut Book) -> io::Result<()> {
        // A stable sort, so that a crash leaves no line of a task without its earlier ones.
        let day = |charge: &Charge| charge.time.start_of_day();
        book.unwritten.sort_by_key(day);
        while let Some(charges) = book.unwritten.chunk_by(|a, b| day(a) == day(b)).next() {
            self.home.ledger().append(charges)?;
            book.unwritten.drain(..charges.len());
        }
        book.unwritten.shrink_to_fit();
        Ok(())
    }

    /// What `owner` has spent today, open turns too, and the records of its live tasks that this
    /// is true of. Blocks.
    pub(super) fn spent_today(&self, owner: &str) -> io::Result<(Tally, Vec<Arc<Record>>)> {
        // A task that stops being live after this is due by then.
        let live = self.live_tasks();
        let (mut book, mut records) = (self.open_book()?, Vec::new());
        for entry in live {
            let record = entry.record();
            if record.spec().owner == owner {
                book.count(&entry, &record)?;
                records.push(record);
            }
        }
        let today = book.days.get(owner).filter(|(day, _)| *day == Time::now().start_of_day());
        let mut tally = today.map(|(_, tally)| *tally).unwrap_or_default();
        tally.cost += Measure::Cost.of(records.iter().map(|it| it.state().turn_usage).sum());
        Ok((tally, records))
    }

    /// A caller who sees only its own tasks is told only of what it has spent.
    pub async fn usage(
        self: &Arc<Self>,
        caller: Caller,
        query: UsageQuery,
    ) -> Result<UsageReport, Refusal> {
        let (since, by) = (query.start(Time::now())?, query.by.unwrap_or_default());
        let only = (!caller.sees_all()).then(|| caller.name().to_owned());
        self.read(move |daemon| Ok(daemon.add_up(since, by, only.as_deref())?)).await
    }

    fn add_up(
        &self,
        since: Option<Time>,
        by: Grouping,
        only: Option<&str>,
    ) -> io::Result<UsageReport> {
        let (mut sums, mut total) = (HashMap::<String, UsageTotal>::new(), UsageTotal::default());
        let mut add = |line: Line| {
            if only.is_some_and(|owner| owner != line.owner) {
                return;
            }
            let key = match by {
                Grouping::Agent => line.agent,
                Grouping::Model => line.model,
                Grouping::Owner => line.owner,
                Grouping::Project => line.project,
                Grouping::Day => line.day(),
            };
            let (is_turn, usage) = (!line.turn.is_empty(), line.usage());
            total.add(is_turn, usage);
            match sums.get_mut(key) {
                Some(sum) => sum.add(is_turn, usage),
                None => sums.entry(key.to_owned()).or_default().add(is_turn, usage),
            }
        };
        let mut book = self.open_book()?;
        // If the disk takes no more, the rest is added from memory, and must stay there meanwhile.
        let held = self.write_ledger(&mut book).is_err().then_some(book);
        for charge in
            held.iter().flat_map(|book| &book.unwritten).filter(|it| Some(it.time) >= since)
        {
            Line::parse(&charge.line()).into_iter().for_each(&mut add);
        }
        self.home.ledger().read(since, add)?;

        let row = |(key, sum): (String, _)| UsageRow { key: (!key.is_empty()).then_some(key), sum };
        Ok(UsageReport::new(sums.into_iter().map(row).collect(), total, by))
    }
}
