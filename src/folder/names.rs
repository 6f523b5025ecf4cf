//! The names of sandboxes and nodes in a run's files.

use std::sync::Arc;

use sandtable_model::ids::{NodeId, WorkloadId};
use sandtable_model::lineage;
use sandtable_model::recording::Recording;
use sandtable_model::scenario::{Arrivals, Scenario};

use crate::error::Error;
use crate::trace;

pub struct Names {
    /// Each workload's name, and its trace if the sandboxes keep the names that the trace gave them.
    workloads: Vec<(String, Option<Arc<Recording>>)>,
    nodes: Vec<String>,
}

const RETRY: &str = "-retry";
const CHILD: &str = "-child";

impl Names {
    pub fn new(scenario: &Scenario) -> Result<Self, Error> {
        let workloads = scenario.workloads.iter().map(|workload| match &workload.arrivals {
            Arrivals::Trace(recording) if trace::names_identify(recording)? => {
                Ok((workload.name.clone(), Some(recording.clone())))
            }
            _ => Ok((workload.name.clone(), None)),
        });
        let workloads = workloads.collect::<Result<_, Error>>()?;
        Ok(Self { workloads, nodes: scenario.node_names().collect() })
    }

    pub fn sandbox(&self, workload: WorkloadId, index: u64) -> String {
        let (workload, recording) = &self.workloads[workload.index()];
        let original = lineage::original(index);
        let recorded = recording.as_ref().and_then(|recording| recording.name(original));
        let mut name = recorded.unwrap_or_else(|| format!("{workload}-{original}"));
        for (mark, number) in [(RETRY, lineage::retry(index)), (CHILD, lineage::child(index))] {
            if number > 0 {
                name.push_str(&format!("{mark}{number}"));
            }
        }
        name
    }

    /// Finds the sandbox that has this name if it arrives. `WORKLOAD-INDEX` works for every sandbox.
    pub fn find(&self, name: &str) -> Option<(WorkloadId, u64)> {
        fn strip<'a>(name: &'a str, mark: &str) -> (&'a str, u64) {
            let split = name
                .rsplit_once(mark)
                .and_then(|(rest, number)| Some((rest, number.parse().ok()?)));
            split.filter(|(_, number)| *number <= lineage::MOST).unwrap_or((name, 0))
        }
        self.find_original(name).or_else(|| {
            let (rest, child) = strip(name, CHILD);
            let (rest, retry) = strip(rest, RETRY);
            self.find_original(rest)
                .map(|(workload, index)| (workload, lineage::join(index, retry, child)))
        })
    }

    fn find_original(&self, name: &str) -> Option<(WorkloadId, u64)> {
        let workloads = || (0..).map(WorkloadId).zip(&self.workloads);
        let recorded = workloads().find_map(|(id, (_, recording))| {
            let recording = recording.as_ref()?;
            Some((id, (0..recording.count()).find(|&index| recording.store.name(index) == name)?))
        });
        recorded.or_else(|| {
            let (workload, index) = name.rsplit_once('-')?;
            Some((workloads().find(|(_, (known, _))| known == workload)?.0, index.parse().ok()?))
        })
    }

    pub fn node(&self, node: NodeId) -> &str {
        &self.nodes[node.index()]
    }
}
