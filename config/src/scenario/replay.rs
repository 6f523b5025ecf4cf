//! A replay is a scenario whose workloads are those of a trace.

use std::path::Path;

use sandtable_model::units::Span;

use super::declare::Key;
use super::declare::values::TimeSpan;
use super::document::{self, Entry, Origin, Value};
use super::traces::{self, TOO_SLOW};
use super::{Layers, merge};
use crate::decimal::push_ratio;
use crate::error::Error;
use crate::trace::{Options, reshape, too_many_workloads};
use sandtable_host::memory_budget;
use sandtable_metrics::Summary;

const MOST_WORKLOADS: usize = 5_000;
/// Each workload has keys and figures of its own, which take under this much.
const WORKLOAD_BYTES: u64 = 32 << 10;

impl Layers {
    /// Puts the workloads of a trace in place of the scenario's own. One of the same name keeps
    /// the settings that a trace does not give, such as its backend and `ttl`.
    ///
    /// With the summary of the `run` that recorded it, the trace's times count from that run's start.
    /// Otherwise its first arrival becomes time 0.
    pub fn replaying(
        mut self,
        path: &Path,
        options: &Options,
        run: Option<&Summary>,
    ) -> Result<Self, Error> {
        let mut options = options.clone();
        options.columns.sort();
        options.join.iter_mut().for_each(|join| join.columns.sort());
        let loaded = self.traces.load(path, &options, &mut self.notes)?;
        let parts = &loaded.sandboxes.parts;
        // A run's own workloads were a scenario's, however many they are.
        if run.is_none() && parts.len() > MOST_WORKLOADS {
            return Err(too_many_workloads(parts.len(), MOST_WORKLOADS, "a replay"));
        }
        let most = memory_budget::available() / WORKLOAD_BYTES;
        if parts.len() as u64 > most.max(1) {
            let work = "a replay in the memory that is left";
            return Err(too_many_workloads(parts.len(), most as usize, work));
        }
        let origin = Origin::flag(path.display().to_string());
        let first = u64::try_from(loaded.origin).ok().filter(|_| run.is_some()).unwrap_or(0);
        let mut own =
            self.document.get("workloads").and_then(Entry::table).cloned().unwrap_or_default();
        // A workload that requested no sandbox in the run stays, so that its figures and goals do.
        let whole_run = run.filter(|run| run.cut_short().is_none());
        // A served trace holds only the live program's requests, so the run's other load stays too.
        let is_served = run.is_some()
            && own.values().filter_map(Entry::table).any(|it| it.contains_key("template"));
        // Verifiers follow their rollouts, so a replay asks for them again as it does for retries.
        let replayed = own.iter().filter(|(name, _)| is_served || parts.contains_key(*name));
        let verifiers = replayed.filter_map(|(_, it)| it.table()?.get("verifier")?.literal());
        let verifiers: Vec<String> = verifiers.map(String::from).collect();
        let is_verifier = |name: &str| verifiers.iter().any(|verifier| verifier == name);
        let stays = |name: &str| {
            let figures = whole_run.and_then(|run| run.workloads.get(name));
            is_served
                || is_verifier(name)
                || parts.contains_key(name)
                || figures.is_some_and(|figures| figures.sandboxes.requested == 0)
        };
        for (name, workload) in own.iter_mut().filter(|(name, _)| !stays(name)) {
            let zero = Entry::new(Value::Number("0".into()), &origin);
            let old = workload.table_mut().and_then(|keys| keys.insert("count".into(), zero));
            if old.is_none_or(|count| !count.is_zero()) {
                let path = document::dotted(&["workloads", name]);
                self.notes.push(format!("[{path}] is left out: the trace has no sandbox of it"));
            }
        }
        for (name, (offset, recording)) in parts.iter().filter(|(name, _)| !is_verifier(name)) {
            let mut keys = own.get(name).and_then(Entry::table).cloned().unwrap_or_default();
            let forks = keys.contains_key("fork");
            keys.retain(|key, _| !traces::is_given_by(recording, key, forks));
            keys.insert("start".into(), time(Span(first) + *offset, &origin));
            keys.insert("trace".into(), loaded.key(name, &origin)?);
            own.insert(name.clone(), Entry::new(Value::Table(keys), &origin));
        }
        merge::set(
            &mut self.document,
            &["workloads".into()],
            Entry::new(Value::Table(own), &origin),
        );
        self.origin.get_or_insert(origin);
        Ok(self)
    }

    /// Sets one key of each replayed trace, as the flag of that name asks.
    pub fn set_on_traces(mut self, key: &str, number: String) -> Result<Self, Error> {
        let origin = Origin::flag(format!("--{} {number}", key.replace('_', "-")));
        let workloads = self.document.get_mut("workloads").and_then(Entry::table_mut);
        let workloads = workloads.into_iter().flat_map(|all| all.values_mut());
        let mut is_set = false;
        for trace in workloads.filter_map(|it| it.table_mut()?.get_mut("trace")) {
            traces::spell_out(trace);
            let entry = document::parse_value(&number, &origin);
            is_set |= trace.table_mut().map(|keys| keys.insert(key.into(), entry)).is_some();
        }
        let error = || Error::input("this is for a trace, and no workload replays one");
        is_set
            .then_some(self)
            .ok_or_else(|| error().at(origin.place()).help("name one with --trace"))
    }

    /// Lets the workloads of a replay arrive `speed` times as fast, each from its `start` on.
    pub fn at_speed(mut self, speed: f64) -> Result<Self, Error> {
        self = self.set_on_traces("speed", speed.to_string())?;
        let origin = Origin::flag(format!("--speed {speed}"));
        let workloads = self.document.get_mut("workloads").and_then(Entry::table_mut);
        let workloads = workloads.into_iter().flat_map(|all| all.values_mut());
        for keys in workloads.filter_map(Entry::table_mut).filter(|it| it.contains_key("trace")) {
            if let Some(entry) = keys.get_mut("start") {
                let start = Key::new("start", entry).read::<TimeSpan>()?.0;
                let error = || Error::input(format!("this {TOO_SLOW}")).at(origin.place());
                *entry = time(reshape::at_speed(start, speed).ok_or_else(error)?, &origin);
            }
        }
        Ok(self)
    }
}

pub(super) fn time(span: Span, origin: &Origin) -> Entry {
    let mut seconds = String::new();
    push_ratio(&mut seconds, span.0, Span::SECOND.0);
    Entry::new(Value::Text(seconds + "s"), origin)
}
