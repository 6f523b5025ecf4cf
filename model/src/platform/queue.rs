//! The sandboxes that fit nowhere yet, first in, first out.
//!
//! Nothing overtakes a sandbox that could use the same nodes. Backends whose nodes are wholly apart
//! take nothing from each other, so each such part of the cluster has a line of its own.

use std::collections::{BTreeSet, VecDeque};

use crate::edge::SandboxId;
use crate::scenario::{BackendId, Scenario};

pub(super) struct Queue {
    pub lines: Vec<VecDeque<SandboxId>>,
    /// For each backend, its line.
    line_of: Vec<usize>,
}

impl Queue {
    pub fn new(scenario: &Scenario) -> Self {
        let used: BTreeSet<BackendId> = scenario.workloads.iter().map(|w| w.backend).collect();
        let mut parts: Vec<Vec<BackendId>> = used.iter().map(|backend| vec![*backend]).collect();
        for group in &scenario.nodes {
            let joined =
                parts.extract_if(.., |part| part.iter().any(|backend| group.runs(*backend)));
            let joined: Vec<_> = joined.flatten().collect();
            parts.extend((!joined.is_empty()).then_some(joined));
        }
        let mut line_of = vec![0; scenario.backends.len()];
        for (line, part) in parts.iter().enumerate() {
            part.iter().for_each(|backend| line_of[backend.index()] = line);
        }
        Self { lines: vec![VecDeque::new(); parts.len()], line_of }
    }

    pub fn line(&mut self, backend: BackendId) -> &mut VecDeque<SandboxId> {
        &mut self.lines[self.line_of[backend.index()]]
    }
}
