//! Has a caller's workers make a sweep's runs. They need not see any of this machine's files.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use super::ledger::Run;
use crate::caller::Workers;
use crate::error::{Error, ErrorKind};
use crate::scenario::Scenario;
use crate::trace::Source;

/// Each trace of a sweep, by its path and the name of its copy.
pub type Traces = BTreeMap<(PathBuf, String), Source>;

/// Workers that have been given a sweep's traces.
pub struct Briefed<'a> {
    workers: &'a dyn Workers,
    pieces: BTreeMap<&'a (PathBuf, String), Vec<usize>>,
}

/// A trace is handed over in pieces of this many bytes, so that none is ever whole in memory.
const PIECE: u64 = 32 << 20;

impl<'a> Briefed<'a> {
    pub fn new(workers: &'a dyn Workers, traces: &'a Traces) -> Result<Self, Error> {
        let mut pieces = BTreeMap::<_, Vec<_>>::new();
        for (key, source) in traces {
            let unreadable = |cause| Error::unreadable(&source.path, &cause);
            let (mut bytes, mut piece) = (source.bytes().map_err(unreadable)?, Vec::new());
            let numbers = pieces.entry(key).or_default();
            while bytes.by_ref().take(PIECE).read_to_end(&mut piece).map_err(unreadable)? > 0 {
                numbers.push(workers.store(&piece)?);
                piece.clear();
            }
        }
        Ok(Self { workers, pieces })
    }

    pub fn make(&self, number: usize, scenario: &Scenario) -> Result<Run, Error> {
        let resolved = scenario.resolved();
        let traces = resolved.traces.into_iter().map(|(source, name)| {
            let pieces = self.pieces[&(source.path, name.clone())].clone();
            (name, pieces)
        });
        let line = self.workers.make(&resolved.text, traces.collect())?;
        let mut run: Run = serde_json::from_str(&line).map_err(|why| {
            Error::new(ErrorKind::Internal, format!("a worker’s answer is no run: {why}"))
        })?;
        run.number = number;
        Ok(run)
    }
}
