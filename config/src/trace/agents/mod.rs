//! The JSON logs that agent frameworks write.
//!
//! Each format has a reader of its own. `sandboxes` decides which logs belong to one sandbox, and
//! `life` hands that sandbox to the collector. The text of a command is never kept, since it would
//! mean nothing without its image.

mod atif;
mod clock;
mod harbor;
mod life;
mod openhands;
mod sandboxes;
mod swe_agent;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use self::clock::Clock;
use self::life::Life;
use self::openhands::Conversation;
use self::sandboxes::{Content, Log};
use super::budget::MemoryWatch;
use super::collector::Collector;
use super::json::{Json, Keep, Records, is_json};
use super::table::Fault;
use super::{Format, Options, Source};
use crate::error::Error;

pub const FORMATS: [Format; 4] =
    [Format::Harbor, Format::OpenHands, Format::SweAgent, Format::Atif];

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

/// The logs of the files read so far.
pub(super) struct Agents<'a> {
    /// The folder that is being read, if one is.
    root: Option<&'a Path>,
    clock: Clock,
    logs: Vec<Log>,
    /// OpenHands's events, by the file that has them, or by the folder that has one file for each.
    conversations: BTreeMap<PathBuf, Conversation>,
    /// A job's own result may repeat those of its trials.
    trials: HashSet<(String, i128)>,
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
    path.file_name().is_some_and(|name| name == "result.json" || name == "result.json.gz")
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
        let (logs, conversations, trials) = Default::default();
        Self { root, clock: Clock::new(options.dates), logs, conversations, trials }
    }

    pub fn read(
        &mut self,
        source: &Source,
        format: Format,
        collector: &mut Collector,
    ) -> Result<(), Error> {
        let (mut records, mut events) =
            (Records::open(source, KEEP, false)?, Conversation::default());
        self.clock.begin(source);
        let mut watch = MemoryWatch::default();
        loop {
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
        let notes = [harbor::NOTE, openhands::NOTE, swe_agent::NOTE, atif::NOTE];
        FORMATS
            .into_iter()
            .zip(notes)
            .filter(|(it, _)| *it == format)
            .for_each(|(_, note)| collector.note(note));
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
        let mut lives = Vec::new();
        for (life, source, line) in sandboxes::assemble(std::mem::take(&mut self.logs), self.root) {
            match life {
                Ok(life) => lives.push((life, source, line)),
                Err(fault) => collector
                    .skip_or_fail(fault)
                    .map_err(|error| error.at(source.place(line, "")))?,
            }
        }
        let timed = lives.iter().filter(|(life, ..)| !life.is_untimed);
        let first = timed.map(|(life, ..)| life.start).min().unwrap_or(0);
        let mut names = HashMap::new();
        for (life, source, line) in &lives {
            let name = distinct(
                if life.name.is_empty() { self.name_of(&source.path) } else { life.name.clone() },
                &mut names,
            );
            collector.operations.begin_file(source);
            let shift = if life.is_untimed { first } else { 0 };
            life.add(&name, shift, *line, collector)
                .map_err(|error| error.at(source.place(*line, "")))?;
        }
        self.clock.notes().for_each(|note| collector.note(note));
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

    /// Names a sandbox by its file's path within the folder, or else by the file's name, without an
    /// extension.
    fn name_of(&self, path: &Path) -> String {
        let within = self
            .root
            .and_then(|root| path.strip_prefix(root).ok())
            .filter(|it| it.file_name().is_some());
        let path = within.or(path.file_name().map(Path::new)).unwrap_or("sandbox".as_ref());
        let parts: Vec<_> = sandboxes::unpacked(path)
            .with_extension("")
            .iter()
            .map(|part| part.to_string_lossy().into_owned())
            .collect();
        parts.join("/")
    }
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
