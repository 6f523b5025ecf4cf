//! A workload's `trace` or `draw_from`, and the traces that those name, each read once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use sandtable_model::limits;
use sandtable_model::recording::Recording;
use sandtable_model::units::Span;

use super::document::{Entry, Origin, Table, Value};
use super::field::{Field, Fields};
use super::{TRACE_COPY, quantity, workloads};
use crate::error::Error;
use crate::trace::{self, DateOrder, Format, Options, Purpose, Source, reshape};

/// The keys of a workload that name a trace.
pub const KEYS: [&str; 2] = ["trace", "draw_from"];
pub const TOO_SLOW: &str = "takes the trace past the limit of 100 years";

/// What says how to read a trace, and so does not apply to one that has been converted.
const READING: [&str; 5] = ["format", "columns", "dates", "skip_bad_rows", "open_ends"];

/// For each workload whose trace cannot be copied as it is, that trace in our own format: a folder,
/// a pipe, or a file with names that a spreadsheet would run.
pub type Converted = BTreeMap<String, Source>;
type Shared = Option<Arc<Recording>>;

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

    /// The trace that a workload replays, and the one that it draws from. It has at most one.
    pub fn of_workload(
        &mut self,
        name: &str,
        workload: &Fields<'_>,
        notes: &mut Vec<String>,
    ) -> Result<(Shared, Shared), Error> {
        let Some((own, field)) = KEYS.into_iter().find_map(|key| Some((key, workload.get(key)?)))
        else {
            return Ok((None, None));
        };
        let is_replayed = own == "trace";
        let recording = self.recording(name, &field, is_replayed, notes)?;
        for key in workloads::KEYS.into_iter().filter(|key| {
            workload.has(key) && workloads::is_given_by(&recording, key, workload.has("fork"))
        }) {
            let (field, says_when) =
                (workload.require(key)?, ["count", "arrivals", "draw_from"].contains(&key));
            let error =
                || field.error(format!("cannot stand beside `{own}`, which gives that itself"));
            match says_when {
                true if is_replayed => {
                    return Err(error().help(
                        "`draw_from`, in place of `trace`, takes any `count` and `arrivals`",
                    ));
                }
                true => {}
                // A file may have inherited the key, and has no way to unset it.
                false if field.entry.origin.is_flag() => return Err(error()),
                false => notes
                    .push(format!("`{}` does nothing: the trace gives that itself", field.path)),
            }
        }
        Ok(if is_replayed { (Some(recording), None) } else { (None, Some(recording)) })
    }

    /// The sandboxes that one of `KEYS` stands for.
    fn recording(
        &mut self,
        name: &str,
        field: &Field<'_>,
        is_replayed: bool,
        notes: &mut Vec<String>,
    ) -> Result<Arc<Recording>, Error> {
        let timing: &[&str] = if is_replayed { &["copies", "speed"] } else { &[] };
        let known = [&["file", "workload", "cpu_share", "think"], &READING[..], timing].concat();
        let table = field.entry.table().map(|_| field.fields(&known)).transpose()?;
        let (file, options) = match &table {
            Some(table) => (table.require("file")?, options(table)?),
            None => (field.clone(), Options::default()),
        };
        let workload = table.as_ref().and_then(|table| table.get("workload"));
        let loaded = self
            .load(&file.entry.origin.resolve(file.text()?), &options, workload.is_some(), notes)
            .map_err(|error| error.at(file.entry.origin.place()))?;
        self.converted.extend(loaded.converted.clone().map(|source| (name.into(), source)));
        let wanted = workload.as_ref().map(Field::text).transpose()?;
        let part = wanted.map_or(loaded.parts.values().next(), |name| loaded.parts.get(name));
        let Some((_, recording)) = part else {
            let error = workload.unwrap_or(file).error("names a workload that the trace lacks");
            return Err(error.suggest(wanted.unwrap_or_default(), loaded.parts.keys()));
        };
        table.map_or(Ok(recording.clone()), |table| reshaped(recording.clone(), &table))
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
            ("dates", dates.map(|order| text(order.name()))),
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

fn reshaped(mut recording: Arc<Recording>, table: &Fields<'_>) -> Result<Arc<Recording>, Error> {
    if let Some(field) = ["cpu_share", "think"]
        .into_iter()
        .find_map(|key| table.get(key))
        .filter(|_| recording.steps.is_empty())
    {
        return Err(field.error("is for a trace's commands, and this one has none"));
    }
    let make_room = |recording: &Recording, copies, field: Field<'_>| {
        reshape::make_room(recording, copies).map_err(|error| error.at(field.entry.origin.place()))
    };
    // The first change is made to a copy, since other workloads may share the trace.
    if let Some(field) = ["cpu_share", "think", "speed"].into_iter().find_map(|key| table.get(key))
    {
        make_room(&recording, 1, field)?;
    }
    if let Some(share) = table.maybe("cpu_share", |field| field.parse(quantity::share))? {
        reshape::assume_cpu(Arc::make_mut(&mut recording), share);
    }
    if let Some(think) = table.maybe("think", |field| field.parse(quantity::span))? {
        reshape::assume_think(Arc::make_mut(&mut recording), think);
    }
    let most = (limits::SANDBOXES / recording.sandboxes.len() as u64).max(1);
    if let Some(copies @ 2..) = table.maybe("copies", |field| field.whole(1..=most))? {
        make_room(&recording, copies, table.require("copies")?)?;
        recording = Arc::new(reshape::multiply(&recording, copies));
    }
    if let Some(field) = table.get("speed") {
        let speed = field.parse(quantity::factor)?;
        reshape::hasten(Arc::make_mut(&mut recording), speed)
            .ok_or_else(|| field.error(TOO_SLOW))?;
    }
    Ok(recording)
}

fn options(fields: &Fields<'_>) -> Result<Options, Error> {
    let here = |field: &Field<'_>, error: Error| error.at(field.entry.origin.place());
    let columns = fields.maybe("columns", Field::named)?.unwrap_or_default().into_iter();
    Ok(Options {
        format: fields.maybe("format", |f| Format::parse(f.text()?).map_err(|e| here(f, e)))?,
        columns: columns
            .map(|(ours, f)| Ok((ours.into(), f.text()?.into())))
            .collect::<Result<_, Error>>()?,
        dates: fields.maybe("dates", |f| DateOrder::parse(f.text()?).map_err(|e| here(f, e)))?,
        skip_bad_rows: fields.maybe("skip_bad_rows", Field::flag)?.unwrap_or(false),
        open_ends: fields.maybe("open_ends", Field::flag)?.unwrap_or(false),
        ..Options::default()
    })
}
