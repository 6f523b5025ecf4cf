//! The JSON logs and the spans that agent frameworks write.
//!
//! Each format has a reader of its own. `sandboxes` decides which logs belong to one sandbox, and
//! `life` hands that sandbox to the collector. The text of a command is never kept, since it would
//! mean nothing without its image.

mod assumed;
mod atif;
mod clock;
mod harbor;
mod life;
mod openhands;
mod sandboxes;
mod spans;
mod swe_agent;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

pub use self::assumed::Assumed;
use self::clock::Clock;
pub use self::life::Life;
use self::openhands::Conversation;
use self::sandboxes::{Content, Log};
use self::spans::{Origin, Spans};
use super::budget::MemoryWatch;
use super::collector::Collector;
use super::json::{Json, Keep, Records, is_json};
use super::spill::ColumnWriter;
use super::table::Fault;
use super::{Format, Options, Source, unpacked};
use crate::error::Error;

pub const FORMATS: [Format; 6] = [
    Format::Harbor,
    Format::OpenHands,
    Format::SweAgent,
    Format::Atif,
    Format::Otlp,
    Format::Jaeger,
];
pub const SPANS: [Format; 2] = [Format::Otlp, Format::Jaeger];

/// Keys under which other tools put a whole document.
const WRAPPERS: [&str; 3] = ["metadata", "trajectory", "result"];
/// Most of a trajectory is messages and screenshots, which are dropped as they are read.
const KEEP: Keep = Keep {
    member: |key| {
        [&WRAPPERS[..], harbor::KEYS, trial::KEYS, openhands::KEYS, swe_agent::KEYS, atif::KEYS]
            .iter()
            .any(|keys| keys.contains(&key))
            || key.starts_with(atif::CALL_ID)
    },
    text: 256,
    bytes: 512 << 20,
};
/// A format must show within so many records, since the first may be of a run that failed.
const FIRST_RECORDS: usize = 100;

/// The memory that is left is measured each time that so many more values have been kept.
const WATCHED: usize = 8_192;
/// Once a file has given so many logs, those that stand alone are made into sandboxes.
const BATCH: usize = 1_024;

/// The logs of the files read so far.
pub(super) struct Agents<'a> {
    /// The folder that is being read, if one is.
    root: Option<&'a Path>,
    clock: Clock,
    assumed: Assumed,
    has_conditions: bool,
    logs: Vec<Log>,
    spans: Spans,
    lives: Lives,
    /// OpenHands's events, by the file that has them, or by the folder that has one file for each.
    conversations: BTreeMap<PathBuf, Conversation>,
    /// A job's own result may repeat those of its trials.
    trials: HashSet<(String, i128)>,
}

/// The sandboxes that are complete. They wait until it is known when the first with a clock began.
#[derive(Default)]
struct Lives {
    all: ColumnWriter<(Life, Origin)>,
    files: Vec<Source>,
    first: Option<i128>,
}

/// The format of an agent's file, unless the file is none or `options` ask for another.
pub(super) fn recognise(source: &Source, options: &Options) -> Result<Option<Format>, Error> {
    let is_a_table =
        options.format.map_or(!options.columns.is_empty(), |it| !FORMATS.contains(&it));
    if is_a_table {
        return Ok(None);
    } else if !options.columns.is_empty() {
        return Err(Error::input("--columns is for tables, which the files of agents are not"));
    }
    let mut broken = None;
    if is_json(source)? {
        if let Some(format) = spans::recognise(source)? {
            return Ok(Some(format).filter(|&it| options.format.is_none_or(|told| told == it)));
        }
        let mut records = Records::open(source, KEEP, false)?;
        for _ in 0..FIRST_RECORDS {
            match records.next() {
                Ok(Some((_, record))) => match document(&record) {
                    Some((format, _)) => {
                        return Ok(
                            Some(format).filter(|&it| options.format.is_none_or(|told| told == it))
                        );
                    }
                    None => broken = Some(None),
                },
                Ok(None) | Err(Fault::Unusable) => break,
                Err(Fault::Row(error)) => _ = broken.get_or_insert(Some(error)),
                Err(Fault::File(error)) => return Err(error),
            }
        }
    }
    // If any record is sound, the file may be a table with a bad row.
    broken.flatten().map_or(Ok(None), Err)
}

pub(super) fn mismatch(path: &Path, format: Format) -> Error {
    Error::input(format!("{} is not in the format `{}`", path.display(), format.name()))
        .help("without --format, the content tells which it is")
}

/// Whether it is named as Harbor names the result of a job or of a trial.
pub(super) fn is_a_result(path: &Path) -> bool {
    unpacked(path).ends_with("result.json")
}

pub(super) fn is_a_trial(source: &Source) -> bool {
    first_record(source).is_some_and(|record| harbor::is_a_trial(&record))
}

fn first_record(source: &Source) -> Option<Json> {
    Some(Records::open(source, KEEP, false).ok()?.next().ok()??.1)
}

/// The format of a record, and the part of it that is in that format.
fn document(record: &Json) -> Option<(Format, &Json)> {
    std::iter::once(record).chain(WRAPPERS.map(|key| record.get(key))).find_map(|json| {
        let recognisers =
            [harbor::recognises, openhands::recognises, swe_agent::recognises, atif::recognises];
        FORMATS
            .into_iter()
            .zip(recognisers)
            .find(|(_, is_it)| is_it(json))
            .map(|(format, _)| (format, json))
    })
}

impl<'a> Agents<'a> {
    pub fn new(options: &Options, root: Option<&'a Path>) -> Self {
        let (logs, lives, conversations, trials) = Default::default();
        let (clock, spans) = (Clock::new(options.dates), Spans::new(&options.conditions));
        let (assumed, has_conditions) = (options.assumed, !options.conditions.is_empty());
        Self { root, clock, assumed, has_conditions, logs, spans, lives, conversations, trials }
    }

    pub fn read(
        &mut self,
        source: &Source,
        format: Format,
        collector: &mut Collector,
    ) -> Result<(), Error> {
        self.clock.begin(source);
        let notes = [
            Some(harbor::NOTE),
            Some(openhands::NOTE),
            None,
            Some(atif::NOTE),
            Some(spans::NOTE),
            Some(spans::NOTE),
        ];
        let note =
            FORMATS.into_iter().zip(notes).find_map(|(it, note)| note.filter(|_| it == format));
        note.into_iter().for_each(|note| collector.note(note));
        if SPANS.contains(&format) {
            let number = self.lives.number_of(source);
            return self.spans.read((number, source), format, &mut self.clock, collector);
        } else if self.has_conditions {
            let problem = format!(
                "--where is for tables and spans, and {} is neither",
                source.path.display()
            );
            return Err(Error::input(problem).help("`sim trace import` makes a table of it"));
        }
        let (mut records, mut events) =
            (Records::open(source, KEEP, false)?, Conversation::default());
        let (mut watch, mut settled) = (MemoryWatch::default(), self.logs.len());
        loop {
            if self.logs.len() >= settled + BATCH {
                let alone =
                    self.logs.extract_if(settled.., |log| !log.content.has_links()).collect();
                self.assemble(alone, collector)?;
                settled = self.logs.len();
            }
            if records.kept >= WATCHED {
                records.kept = 0;
                let line = self.logs.last().map_or(1, |log| log.line);
                watch.check().map_err(|error| error.at(source.place(line, "")))?;
            }
            match records.next() {
                Ok(None) => break,
                Ok(Some((line, record))) => {
                    for outcome in self.logs_in(&record, format, &mut events) {
                        let at = |error: Error| error.at(source.place(line, ""));
                        match outcome {
                            Ok(content) => {
                                self.logs.push(Log { source: source.clone(), line, content })
                            }
                            Err(fault) => collector.skip_or_fail(fault).map_err(at)?,
                        }
                    }
                }
                Err(fault) => collector.skip_or_fail(fault)?,
            }
        }
        if !events.is_empty() {
            let folder = source.path.parent().filter(|_| self.root.is_some() && events.is_one());
            self.conversations
                .entry(folder.unwrap_or(&source.path).into())
                .or_default()
                .append(events);
        }
        Ok(())
    }

    /// Hands `collector` the sandboxes, each with a name of its own.
    pub fn finish(mut self, collector: &mut Collector) -> Result<(), Error> {
        for (path, conversation) in std::mem::take(&mut self.conversations) {
            let source = Source::file(&path);
            let workers = if self.root.is_some() { openhands::workers_beside(&path) } else { 1 };
            match conversation.life(workers).map(Content::OpenHands) {
                Ok(content) => self.logs.push(Log { source, line: 1, content }),
                Err(fault) => {
                    collector.skip_or_fail(fault).map_err(|error| error.at(source.place(1, "")))?
                }
            }
        }
        let logs = std::mem::take(&mut self.logs);
        self.assemble(logs, collector)?;
        let Self { root, clock, assumed, spans, mut lives, .. } = self;
        let note = spans.finish(&mut |life, origin| lives.add(life, origin))?;
        note.into_iter().chain(clock.notes().map(String::from)).for_each(|it| collector.note(it));
        let (all, mut names) = (lives.all.finish(1)?, HashMap::new());
        let (mut untimed, mut unmeasured) = (0, 0);
        for (mut life, (file, line)) in (0..all.count()).map(|at| all.get(at)) {
            let source = &lives.files[file];
            unmeasured += u64::from(life.has_untimed_calls);
            if life.is_untimed {
                life = life.beginning_at(lives.first.unwrap_or(0) + assumed.arrival(untimed));
                untimed += 1;
            }
            let name = match std::mem::take(&mut life.name) {
                // Spans with the same name have been joined.
                name if life.is_of_spans => name,
                name if name.is_empty() => distinct(name_of(&source.path, root), &mut names),
                name => distinct(name, &mut names),
            };
            collector.operations.begin_file(source);
            life.add(&name, line, collector).map_err(|error| error.at(source.place(line, "")))?;
        }
        assumed.sentences(untimed, unmeasured).for_each(|sentence| collector.assume(sentence));
        Ok(())
    }

    fn assemble(&mut self, logs: Vec<Log>, collector: &mut Collector) -> Result<(), Error> {
        for (life, source, line) in sandboxes::assemble(logs, self.root, &self.assumed) {
            match life {
                Ok(life) => {
                    let file = self.lives.number_of(&source);
                    self.lives.add(life, (file, line))?;
                }
                Err(fault) => {
                    collector.skip_or_fail(fault).map_err(|it| it.at(source.place(line, "")))?
                }
            }
        }
        Ok(())
    }

    fn logs_in(
        &mut self,
        record: &Json,
        format: Format,
        events: &mut Conversation,
    ) -> Vec<Result<Content, Fault>> {
        let clock = &mut self.clock;
        match document(record) {
            Some((Format::Harbor, json)) => {
                let mut lives: Vec<_> =
                    harbor::trials(json).iter().map(|it| harbor::life(it, clock)).collect();
                lives.retain(|life| {
                    life.as_ref().map_or(true, |it| self.trials.insert((it.name.clone(), it.start)))
                });
                lives.into_iter().map(|life| life.map(Content::Harbor)).collect()
            }
            Some((Format::OpenHands, json)) if openhands::is_an_event(json) => {
                Vec::from_iter(events.add(json, clock).err().map(Err))
            }
            Some((Format::OpenHands, json)) => {
                vec![openhands::life(json, clock).map(Content::OpenHands)]
            }
            Some((Format::SweAgent, json)) => {
                vec![swe_agent::attempts(json, clock).map(Content::SweAgent)]
            }
            Some((_, json)) if atif::is_a_summary(json) => Vec::new(),
            Some((_, json)) => vec![atif::Trajectory::read(json, clock).map(Content::Atif)],
            // An evaluation's record of a run that failed before its first event.
            None if record.has("history") && record.get("history").items().is_empty() => {
                vec![Err(Fault::Unusable)]
            }
            None => vec![Err(Fault::Row(Error::input(format!(
                "this record is not in the format `{}`",
                format.name()
            ))))],
        }
    }
}

impl Lives {
    fn number_of(&mut self, source: &Source) -> usize {
        if self.files.last() != Some(source) {
            self.files.push(source.clone());
        }
        self.files.len() - 1
    }

    fn add(&mut self, life: Life, origin: Origin) -> Result<(), Error> {
        if !life.is_untimed {
            self.first = Some(self.first.map_or(life.start, |first| first.min(life.start)));
        }
        self.all.push(&(life, origin))
    }
}

/// Hands `keep` the life of each sandbox in a file of spans, and returns the notes on reading it.
pub(super) fn read_spans(
    source: &Source,
    format: Format,
    options: &Options,
    keep: &mut dyn FnMut(Life) -> Result<(), Error>,
) -> Result<Vec<String>, Error> {
    let (mut agents, mut collector) =
        (Agents::new(options, None), Collector::new(options, Default::default(), false));
    agents.read(source, format, &mut collector)?;
    let note = agents.spans.finish(&mut |life, _| keep(life))?;
    let skipped = collector.skipped_rows;
    Ok(note
        .into_iter()
        .chain((skipped > 0).then(|| format!("left out {skipped} of the spans")))
        .collect())
}

/// Names a sandbox by its file's path within the folder, or else by the file's name, without an
/// extension.
fn name_of(path: &Path, root: Option<&Path>) -> String {
    let within =
        root.and_then(|root| path.strip_prefix(root).ok()).filter(|it| it.file_name().is_some());
    let path = within.or(path.file_name().map(Path::new)).unwrap_or("sandbox".as_ref());
    let path = unpacked(path).with_extension("");
    Vec::from_iter(path.iter().map(|part| part.to_string_lossy())).join("/")
}

/// Returns `name`, or `name-2`, `name-3` and so on if it is taken. `taken` counts the requests for
/// each name.
fn distinct(name: String, taken: &mut HashMap<String, u64>) -> String {
    let mut candidate = name.clone();
    while taken.contains_key(&candidate) {
        let count = taken.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        candidate = format!("{name}-{count}");
    }
    taken.insert(candidate.clone(), 1);
    candidate
}
