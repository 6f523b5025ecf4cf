//! Declares a workload's `trace` and `draw_from`, and reads each trace that they name once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use sandtable_model::limits;
use sandtable_model::recording::{Recorded, Recording};
use sandtable_model::units::Span;

use super::declare::Key;
use super::declare::values::*;
use super::document::{Entry, Origin, Table, Value};
use super::workloads::WorkloadKeys;
use super::{TRACE_COPY, quantity};
use crate::error::Error;
use crate::trace::{self, DateOrder, Format, Options, Purpose, Source, reshape};

crate::keys! {
    /// # Trace
    /// A path alone is short for `file`.
    pub struct TraceKeys {
        /// This path starts at the scenario file.
        file: String,
        /// Only this workload of the trace is used.
        workload: Option<String> => "",
        /// A command with no CPU work spends this much of its wait on it.
        cpu_share: Option<Share> => "",
        /// A command with no gap before it gets this one.
        think: Option<TimeSpan> => "",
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
        /// `trace` asks for each sandbox this many times.
        copies: Whole<1> = 1,
        /// `trace` arrives this many times as fast.
        speed: Option<Factor> => "1",
    }
}

crate::quantities! {
    Factor(f64), "number": quantity::factor;
}

/// The keys of a workload that name a trace.
pub const KEYS: [&str; 2] = ["trace", "draw_from"];
pub const TOO_SLOW: &str = "takes the trace past the limit of 100 years";

/// These keys say how to parse a file, so they do not apply to a trace that has been converted.
const READING: [&str; 5] = ["format", "columns", "dates", "skip_bad_rows", "open_ends"];

/// For each workload whose trace cannot be copied as it is, that trace in our own format: a folder,
/// a pipe, or a file with names that a spreadsheet would run.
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
    /// Whether its workloads were parted, if it has several. Holding it both ways would double it.
    is_split: Option<bool>,
    /// Its first arrival as the file gave it.
    pub origin: i128,
    /// For each of its workloads, or for all as one, the first arrival and the sandboxes.
    pub parts: BTreeMap<String, (Span, Arc<Recording>)>,
    notes: Vec<String>,
    converted: Option<Source>,
}

impl Traces {
    pub fn load(
        &mut self,
        path: &Path,
        options: &Options,
        split: bool,
        notes: &mut Vec<String>,
    ) -> Result<Arc<Loaded>, Error> {
        let mut all = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let serves = |it: &&Arc<Loaded>| {
            it.path == path && it.options == *options && it.is_split != Some(!split)
        };
        let loaded = match all.iter().find(serves) {
            Some(loaded) => loaded.clone(),
            None => {
                let loaded = Arc::new(Loaded::read(path, options, split)?);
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
        let timing = ["copies", "speed"].iter().find_map(|name| key.at(own).get(name));
        if let Some(timing) = timing.filter(|_| own == "draw_from") {
            return Err(timing.error("is only for a `trace`").help("set `count` and `arrivals`"));
        }
        let mut recording = self.recording((name, own == "trace"), trace, &key.at(own), notes)?;
        if own == "draw_from" && recording.is_served() {
            reshape::keep_only_commands(Arc::make_mut(&mut recording));
        }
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
            .load(&file.entry.origin.resolve(path), &options, wanted.is_some(), notes)
            .map_err(|error| error.at(file.place()))?;
        self.converted.extend(loaded.converted.clone().map(|source| (name.into(), source)));
        let part = wanted.map_or(loaded.parts.values().next(), |name| loaded.parts.get(name));
        let Some((_, recording)) = part else {
            let error = key.at("workload").error("names a workload that the trace lacks");
            return Err(error.suggest(wanted.unwrap_or_default(), loaded.parts.keys()));
        };
        let (mut recording, stand_ins) = (recording.clone(), reshape::stand_ins(recording));
        let is_unserved = |it: &&Recorded| it.served.as_ref().is_some_and(|it| it.is_unserved);
        if let unserved @ 1.. = recording.sandboxes.iter().filter(is_unserved).count() {
            let then = match stand_ins.is_empty() {
                true => "does nothing, so serve a larger cluster before you plan on this run",
                false => "does what another did, even if it was only a client's retry",
            };
            notes.push(format!("some sandboxes of `{name}` ({unserved}) never became ready as they were served; one that does here {then}"));
        }
        // A trace that is drawn from gets this as it is cut down to its commands.
        if !stand_ins.is_empty() && is_replayed {
            reshape::lend_work(Arc::make_mut(&mut recording), &stand_ins);
        }
        table.map_or(Ok(recording.clone()), |table| table.reshape(recording, key))
    }
}

/// Returns whether a trace supplies this key of its workload for every sandbox. A trace supplies no
/// commands for the children of a workload that `forks`.
pub fn is_given_by(recording: &Recording, key: &str, forks: bool) -> bool {
    match key {
        "count" | "arrivals" | "draw_from" | "lifetime" => true,
        "steps" | "think" | "exec" => recording.has_operations && !forks,
        "cpu" => recording.sandboxes.iter().all(|sandbox| sandbox.cpu.is_some()),
        "memory" => recording.sandboxes.iter().all(|sandbox| sandbox.memory.is_some()),
        _ => false,
    }
}

impl Loaded {
    fn read(path: &Path, options: &Options, split: bool) -> Result<Self, Error> {
        let reading = &Options { purpose: Purpose::Run, ..options.clone() };
        let plain = trace::is_a_file(path).then(|| trace::read(path, reading)).transpose()?;
        let (trace, converted) = match plain.filter(|trace| !trace.has_formulas()) {
            Some(trace) => (trace, None),
            None => trace::convert(path, reading).map(|(trace, source)| (trace, Some(source)))?,
        };
        let (origin, notes) = (trace.origin, trace.remarks(path));
        let is_split = (trace.workloads().len() > 1).then_some(split);
        let parts = match is_split {
            Some(false) => BTreeMap::from([(String::new(), (Span::ZERO, trace.recording))]),
            _ => trace.split(),
        };
        Ok(Self {
            path: path.into(),
            options: options.clone(),
            is_split,
            origin,
            parts,
            notes,
            converted,
        })
    }

    /// The value of a `trace` key that stands for one of its workloads.
    pub fn key(&self, workload: &str, origin: &Origin) -> Result<Entry, Error> {
        let Some(path) = self.path.to_str() else {
            return Err(Error::input(format!(
                "the path {} is not valid Unicode",
                self.path.display()
            )));
        };
        let entry = |value| Entry::new(value, origin);
        let text = |text: &str| entry(Value::Text(text.into()));
        let Options { columns, dates, skip_bad_rows, open_ends, format, .. } = &self.options;
        let columns: Table =
            columns.iter().map(|(ours, theirs)| (ours.clone(), text(theirs))).collect();
        let pairs = [
            ("file", Some(text(path))),
            ("workload", (self.parts.len() > 1).then(|| text(workload))),
            ("format", format.map(|format| text(format.name()))),
            ("columns", (!columns.is_empty()).then(|| entry(Value::Table(columns)))),
            ("dates", dates.map(|order| text(order.into()))),
            ("skip_bad_rows", skip_bad_rows.then(|| entry(Value::Flag(true)))),
            ("open_ends", open_ends.then(|| entry(Value::Flag(true)))),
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
    fn reshape(
        &self,
        mut recording: Arc<Recording>,
        key: &Key<'_>,
    ) -> Result<Arc<Recording>, Error> {
        let for_commands = key.get("cpu_share").or(key.get("think"));
        if let Some(key) = for_commands.filter(|_| recording.steps.is_empty()) {
            return Err(key.error("is for a trace's commands, and this one has none"));
        }
        let make_room = |recording: &Recording, copies, key: Key<'_>| {
            reshape::make_room(recording, copies).map_err(|error| error.at(key.place()))
        };
        // The first change is made to a copy, since other workloads may share the trace.
        if let Some(key) =
            ["cpu_share", "think", "speed"].into_iter().find_map(|name| key.get(name))
        {
            make_room(&recording, 1, key)?;
        }
        if let Some(Share(share)) = self.cpu_share {
            reshape::assume_cpu(Arc::make_mut(&mut recording), share);
        }
        if let Some(TimeSpan(think)) = self.think {
            reshape::assume_think(Arc::make_mut(&mut recording), think);
        }
        let most = (limits::SANDBOXES / recording.sandboxes.len() as u64).max(1);
        if let copies @ 2.. = key.at("copies").at_most(self.copies.0, most)? {
            make_room(&recording, copies, key.at("copies"))?;
            recording = Arc::new(reshape::multiply(&recording, copies));
        }
        if let Some(Factor(speed)) = self.speed {
            reshape::scale_arrivals(Arc::make_mut(&mut recording), speed)
                .ok_or_else(|| key.at("speed").error(TOO_SLOW))?;
        }
        Ok(recording)
    }

    fn options(&self, key: &Key<'_>) -> Result<Options, Error> {
        let format = self.format.as_deref().map(Format::parse).transpose();
        let dates = self.dates.as_deref().map(DateOrder::parse).transpose();
        Ok(Options {
            format: format.map_err(|error| error.at(key.at("format").place()))?,
            columns: self.columns.clone().into_iter().collect(),
            dates: dates.map_err(|error| error.at(key.at("dates").place()))?,
            skip_bad_rows: self.skip_bad_rows,
            open_ends: self.open_ends,
            ..Options::default()
        })
    }
}
