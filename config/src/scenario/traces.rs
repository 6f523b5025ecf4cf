//! Declares a workload's `trace` and `draw_from`, and reads each trace that they name once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use sandtable_model::recording::Recording;

use super::declare::Key;
use super::declare::values::*;
use super::document::{Entry, Origin, Table, Value};
use super::workloads::WorkloadKeys;
use super::{TRACE_COPY, quantity, replay};
use crate::error::Error;
use crate::trace::reshape::Reshaping;
use crate::trace::{
    self, Assumed, Condition, DateOrder, Format, Join, Options, Sandboxes, Source, Window,
    stand_ins,
};

crate::keys! {
    /// # Trace
    /// A path alone is short for `file`.
    pub struct TraceKeys {
        /// This path starts at the scenario file.
        file: String,
        /// Only this workload of the trace is used.
        workload: Option<String> => "",
        /// A command with no CPU work spends this much of its wait on it.
        cpu_share: Option<Share> => "50% if CPU work is not recorded (assumed)",
        /// A command with no gap before it gets this one.
        think: Option<TimeSpan> => "3s in a log with no clock (assumed)",
        /// A command takes this long if an agent's log does not say.
        command_time: Option<TimeSpan> => "1s (assumed)",
        /// The runs of logs with no clock arrive this far apart.
        arrival_gap: Option<TimeSpan> => "1s (assumed)",
        /// Only rows that meet these conditions are read, as in `"project=a"`.
        r#where: Option<OneOrMany<String>> => "",
        /// Only sandboxes that arrive in this time are kept, as in `"2h..3h"`.
        window: Option<String> => "",
        /// This table holds the tool calls of the file's rollouts.
        join: Option<String> => "",
        /// This is `columns` for that table.
        join_columns: Named<String> = {},
        /// The file has this format.
        format: Option<String> => "detected",
        /// This maps Sandtable's column names to the file's.
        columns: Named<String> = {},
        /// Dates are `day-first` or `month-first`.
        dates: Option<String> => "",
        /// Rows that cannot be right are left out.
        skip_bad_rows: bool = false,
        /// A row with no start or end is cut at the trace's edge.
        open_ends: bool = false,
        /// `draw_from` takes the sandboxes in turn, shuffled within blocks of this many groups.
        shuffle: Option<Whole<1>> => "each is drawn anew",
        /// `trace`, or a `shuffle`, has each sandbox this many times.
        copies: Whole<1> = 1,
        /// `trace`, or the `recorded` arrivals of a `shuffle`, come this many times as fast.
        speed: Option<Factor> => "1",
    }
}

crate::quantities! {
    Factor(f64), "number": quantity::factor;
}

/// The keys of a workload that name a trace.
pub const KEYS: [&str; 2] = ["trace", "draw_from"];
pub const TOO_SLOW: &str = "takes the trace past the limit of 100 years";

/// With its copies, a trace has at most this many sandboxes, each of which needs an index.
const MOST_SANDBOXES: u64 = 10_000_000_000;

/// These keys say how to parse a file, so they do not apply to a trace that has been converted.
#[rustfmt::skip]
const READING: [&str; 11] = [
    "format", "columns", "dates", "skip_bad_rows", "open_ends", "command_time", "arrival_gap", "where",
    "window", "join", "join_columns",
];

/// For each workload whose trace cannot be copied as it is, that trace in our own format: a folder,
/// a pipe, a join, a part of a file, or a file with names that a spreadsheet would run.
pub type Converted = BTreeMap<String, Source>;

/// Clones share what was read, so a study's many variants read each trace once.
#[derive(Clone, Debug, Default)]
pub struct Traces {
    loaded: Arc<Mutex<Vec<Arc<Loaded>>>>,
    pub converted: Converted,
}

#[derive(Debug)]
pub struct Loaded {
    path: PathBuf,
    options: Options,
    /// Its first arrival as the file gave it.
    pub origin: i128,
    pub sandboxes: Sandboxes,
    notes: Vec<String>,
    converted: Option<Source>,
}

impl Traces {
    pub fn load(
        &mut self,
        path: &Path,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<Arc<Loaded>, Error> {
        let mut all = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let loaded = match all.iter().find(|it| it.path == path && it.options == *options) {
            Some(loaded) => loaded.clone(),
            None => {
                let loaded = Arc::new(Loaded::read(path, options)?);
                all.push(loaded.clone());
                loaded
            }
        };
        for note in &loaded.notes {
            if !notes.contains(note) {
                notes.push(note.clone());
            }
        }
        Ok(loaded)
    }

    /// Returns the trace that a workload replays or draws from. `key` is the workload's.
    pub fn of_workload(
        &mut self,
        name: &str,
        workload: &WorkloadKeys,
        key: &Key<'_>,
        notes: &mut Vec<String>,
    ) -> Result<Option<Arc<Recording>>, Error> {
        let (own, trace) = match (&workload.trace, &workload.draw_from) {
            (Some(trace), _) => ("trace", trace),
            (None, Some(trace)) => ("draw_from", trace),
            (None, None) => return Ok(None),
        };
        let shuffle = key.at(own).get("shuffle");
        let timing = ["copies", "speed"]
            .iter()
            .find_map(|name| key.at(own).get(name))
            .filter(|_| shuffle.is_none());
        if let Some(timing) = timing.filter(|_| own == "draw_from") {
            return Err(timing.error("is only for a `trace`").help("set `count` and `arrivals`"));
        } else if let Some(shuffle) = shuffle.filter(|_| own == "trace") {
            return Err(shuffle.error("is only for `draw_from`"));
        }
        let recording = self.recording((name, own == "trace"), trace, &key.at(own), notes)?;
        let forks = key.has("fork");
        for name in WorkloadKeys::KEYS.iter().filter(|name| is_given_by(&recording, name, forks)) {
            let Some(given) = key.get(name) else { continue };
            let error =
                || given.error(format!("cannot stand beside `{own}`, which gives that itself"));
            if ["count", "arrivals", "draw_from"].contains(name) {
                if own == "trace" {
                    let help = "`draw_from`, in place of `trace`, takes any `count` and `arrivals`";
                    return Err(error().help(help));
                }
            } else if given.entry.origin.is_flag() {
                return Err(error());
            } else {
                // A file may have inherited the key, and has no way to unset it.
                notes.extend(key.ignored(&[name], ": the trace gives that itself"));
            }
        }
        Ok(Some(recording))
    }

    /// Loads the sandboxes that `trace` stands for. `name` is that of the scenario's workload.
    fn recording(
        &mut self,
        (name, is_replayed): (&str, bool),
        trace: &OrTable<String, TraceKeys>,
        key: &Key<'_>,
        notes: &mut Vec<String>,
    ) -> Result<Arc<Recording>, Error> {
        let (path, table) = match trace {
            OrTable::Other(path) => (path, None),
            OrTable::Table(table) => (&table.file, Some(table)),
        };
        let options = table.map_or(Ok(Options::default()), |table| table.options(key))?;
        let (file, wanted) = (key.at("file"), table.and_then(|table| table.workload.as_deref()));
        let loaded = self
            .load(&file.entry.origin.resolve(path), &options, notes)
            .map_err(|error| error.at(file.place()))?;
        self.converted.extend(loaded.converted.clone().map(|source| (name.into(), source)));
        let Sandboxes { whole, parts, .. } = &loaded.sandboxes;
        let Some(recording) = wanted.map_or(Some(whole), |name| Some(&parts.get(name)?.1)) else {
            let error = key.at("workload").error("names a workload that the trace lacks");
            return Err(error.suggest(wanted.unwrap_or_default(), parts.keys()));
        };
        let unserved = recording.outline.unserved;
        if unserved > 0 {
            let then = match unserved == recording.count() {
                true => "does nothing, so serve a larger cluster before you plan on this run",
                false => "does what another did, even if it was only a client's retry",
            };
            notes.push(format!("some sandboxes of `{name}` ({unserved}) never became ready as they were served; one that does here {then}"));
        }
        let recording = match is_replayed {
            false if recording.is_served() => stand_ins::keep_only_commands(recording)?,
            true if unserved > 0 => stand_ins::lend_work(recording)?,
            _ => Recording::clone(recording),
        };
        let reshaping = table
            .map_or(Ok(Reshaping::default()), |table| table.reshaping(&recording, whole, key))?;
        reshaping.apply(&recording).map(Arc::new).ok_or_else(|| key.at("speed").error(TOO_SLOW))
    }
}

/// Turns a path that is short for a trace's `file` into a table, which can take other keys.
pub fn spell_out(trace: &mut Entry) {
    if matches!(trace.value, Value::Text(_)) {
        trace.value = Value::Table(Table::from([("file".into(), trace.clone())]));
    }
}

/// Returns whether a trace supplies this key of its workload for every sandbox. A trace supplies no
/// commands for the children of a workload that `forks`.
pub fn is_given_by(recording: &Recording, key: &str, forks: bool) -> bool {
    match key {
        "count" | "arrivals" | "draw_from" | "lifetime" => true,
        "steps" | "think" | "exec" => recording.has_operations && !forks,
        "cpu" => !recording.outline.cpu.has_gaps,
        "memory" => !recording.outline.memory.has_gaps,
        _ => false,
    }
}

impl Loaded {
    fn read(path: &Path, options: &Options) -> Result<Self, Error> {
        let is_whole =
            options.conditions.is_empty() && options.window.is_none() && options.join.is_none();
        let plain =
            (is_whole && trace::is_a_file(path)).then(|| trace::read(path, options)).transpose()?;
        let (trace, converted) = match plain.filter(|trace| !trace.sandboxes.has_formulas) {
            Some(trace) => (trace, None),
            None => trace::convert(path, options).map(|(trace, source)| (trace, Some(source)))?,
        };
        let (origin, notes) = (trace.description.origin, trace.description.remarks(path));
        let (path, options) = (path.into(), options.clone());
        Ok(Self { path, options, origin, sandboxes: trace.sandboxes, notes, converted })
    }

    /// The value of a `trace` key that stands for one of its workloads.
    pub fn key(&self, workload: &str, origin: &Origin) -> Result<Entry, Error> {
        let entry = |value| Entry::new(value, origin);
        let text = |text: &str| entry(Value::Text(text.into()));
        let path = |path: &Path| {
            let error =
                || Error::input(format!("the path {} is not valid Unicode", path.display()));
            path.to_str().map(text).ok_or_else(error)
        };
        let mapping = |columns: &[(String, String)]| {
            let pairs = columns.iter().map(|(ours, theirs)| (ours.clone(), text(theirs)));
            (!columns.is_empty()).then(|| entry(Value::Table(pairs.collect())))
        };
        let time = |span: Option<_>| span.map(|span| replay::time(span, origin));
        let Options {
            columns, dates, skip_bad_rows, open_ends, format, window, join, assumed, ..
        } = &self.options;
        let conditions: Vec<_> = self.options.conditions.iter().map(|it| text(&it.text)).collect();
        let pairs = [
            ("file", Some(path(&self.path)?)),
            ("workload", (self.sandboxes.parts.len() > 1).then(|| text(workload))),
            ("format", format.map(|format| text(format.name()))),
            ("columns", mapping(columns)),
            ("dates", dates.map(|order| text(order.into()))),
            ("skip_bad_rows", skip_bad_rows.then(|| entry(Value::Flag(true)))),
            ("open_ends", open_ends.then(|| entry(Value::Flag(true)))),
            ("where", (!conditions.is_empty()).then(|| entry(Value::List(conditions)))),
            ("window", window.as_ref().map(|window| text(&window.text))),
            ("join", join.as_ref().map(|join| path(&join.file)).transpose()?),
            ("join_columns", join.as_ref().and_then(|join| mapping(&join.columns))),
            ("think", time(assumed.think)),
            ("command_time", time(assumed.command_time)),
            ("arrival_gap", time(assumed.arrival_gap)),
        ];
        let table = pairs.into_iter().filter_map(|(key, entry)| Some((key.to_owned(), entry?)));
        Ok(entry(Value::Table(table.collect())))
    }
}

/// Renames a workload's trace to its copy in a result folder, which joins `copies` if it is new.
pub fn point_at_copy(
    workload: &str,
    keys: &mut Table,
    converted: &Converted,
    copies: &mut Vec<(Source, String)>,
) {
    let Some((_, trace)) = keys.iter_mut().find(|(key, _)| KEYS.contains(&key.as_str())) else {
        return;
    };
    let converted = converted.get(workload);
    if let Some(table) = trace.table_mut().filter(|_| converted.is_some()) {
        table.retain(|key, _| !READING.contains(&key.as_str()));
    }
    let file = if trace.table().is_some() {
        trace.table_mut().and_then(|it| it.get_mut("file"))
    } else {
        Some(trace)
    };
    let Some(Entry { value: Value::Text(written), origin, .. }) = file else { return };
    let source = converted.cloned().unwrap_or_else(|| Source::file(&origin.resolve(&*written)));
    let at = copies.iter().position(|(known, _)| *known == source).unwrap_or(copies.len());
    if at == copies.len() {
        let extension = source.path.extension().and_then(|e| e.to_str());
        let extension = extension.filter(|e| e.bytes().all(|b| b.is_ascii_alphanumeric()));
        let extension = if converted.is_some() { "csv" } else { extension.unwrap_or("txt") };
        let name = format!("{TRACE_COPY}{}.{extension}", at + 1);
        copies.push((source, name));
    }
    written.clone_from(&copies[at].1);
}

impl TraceKeys {
    fn reshaping(
        &self,
        recording: &Recording,
        whole: &Recording,
        key: &Key<'_>,
    ) -> Result<Reshaping, Error> {
        let for_commands = key.get("cpu_share").or(key.get("think"));
        if let Some(key) = for_commands.filter(|_| whole.outline.steps == 0) {
            return Err(key.error("is for a trace's commands, and this one has none"));
        }
        Ok(Reshaping {
            cpu_share: self.cpu_share.map(|it| it.0),
            think: self.think.map(|it| it.0),
            copies: Some(
                key.at("copies")
                    .at_most(self.copies.0, (MOST_SANDBOXES / recording.count()).max(1))?,
            ),
            speed: self.speed.map(|it| it.0),
        })
    }

    fn options(&self, key: &Key<'_>) -> Result<Options, Error> {
        fn parsed<T>(
            key: Key<'_>,
            text: Option<&String>,
            parse: fn(&str) -> Result<T, Error>,
        ) -> Result<Option<T>, Error> {
            text.map(|text| parse(text).map_err(|error| error.at(key.place()))).transpose()
        }
        let conditions = self.r#where.iter().flat_map(OneOrMany::all);
        let conditions = conditions
            .filter_map(|it| parsed(key.at("where"), Some(it), Condition::parse).transpose());
        if self.join.is_none() && !self.join_columns.is_empty() {
            return Err(key.at("join_columns").error("needs a `join`"));
        }
        let [command_time, think, arrival_gap] =
            [self.command_time, self.think, self.arrival_gap].map(|time| time.map(|it| it.0));
        Ok(Options {
            format: parsed(key.at("format"), self.format.as_ref(), Format::parse)?,
            columns: self.columns.clone().into_iter().collect(),
            dates: parsed(key.at("dates"), self.dates.as_ref(), DateOrder::parse)?,
            skip_bad_rows: self.skip_bad_rows,
            open_ends: self.open_ends,
            conditions: conditions.collect::<Result<_, _>>()?,
            window: parsed(key.at("window"), self.window.as_ref(), Window::parse)?,
            join: self.join.as_ref().map(|file| Join {
                file: key.at("join").entry.origin.resolve(file),
                columns: self.join_columns.clone().into_iter().collect(),
            }),
            assumed: Assumed { command_time, think, arrival_gap },
            except: None,
        })
    }
}
