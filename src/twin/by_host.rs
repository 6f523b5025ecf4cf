//! A run's figures for each host of a hosts file.

use std::collections::BTreeMap;

use sandtable_model::facts::{Fact, Observer};
use sandtable_model::lifecycle::{Outcome, State};
use sandtable_model::units::Time;

use super::comparison::{Row, Run};
use crate::results::{HostFigures, Tally};
use crate::scenario::Scenario;
use crate::simulate::Simulate;

/// Collects the figures of each host from the facts of a run.
pub struct ByHost {
    names: Vec<String>,
    /// For each node, its host's position in `names`. Empty where there was no hosts file.
    host_of: Vec<usize>,
    tallies: Vec<HostTally>,
}

#[derive(Default)]
struct HostTally {
    sandboxes: u64,
    failed: u64,
    time_to_ready: Tally,
    exec: Tally,
}

type Figure = fn(&HostFigures) -> Option<f64>;

const FIGURES: [(&str, Figure); 5] = [
    ("sandboxes", |host| Some(host.sandboxes as f64)),
    ("time_to_ready_s.p50", |host| host.time_to_ready_s.p50),
    ("time_to_ready_s.p99", |host| host.time_to_ready_s.p99),
    ("exec_s.p50", |host| host.exec_s.p50),
    ("exec_s.p99", |host| host.exec_s.p99),
];

impl ByHost {
    /// `hosts` names each node's host.
    pub fn new<'a>(hosts: impl Iterator<Item = &'a str>) -> Self {
        let mut names = indexmap::IndexSet::new();
        let host_of = hosts.map(|name| names.insert_full(name.to_owned()).0).collect();
        let tallies = names.iter().map(|_| HostTally::default()).collect();
        Self { names: names.into_iter().collect(), host_of, tallies }
    }

    /// `nodes` gives each node's name, the description of its machine, and whether it was lost.
    pub fn finish(
        self,
        nodes: impl Iterator<Item = (String, String, bool)>,
    ) -> BTreeMap<String, HostFigures> {
        let figures = self.tallies.iter().map(|tally| HostFigures {
            host: String::new(),
            nodes: Vec::new(),
            lost_nodes: Vec::new(),
            sandboxes: tally.sandboxes,
            failed: tally.failed,
            time_to_ready_s: tally.time_to_ready.spread(),
            exec_s: tally.exec.spread(),
        });
        let mut figures: Vec<_> = figures.collect();
        for (&at, (name, machine, is_lost)) in self.host_of.iter().zip(nodes) {
            figures[at].host = machine;
            figures[at].lost_nodes.extend(is_lost.then(|| name.clone()));
            figures[at].nodes.push(name);
        }
        self.names.into_iter().zip(figures).collect()
    }
}

impl Observer for ByHost {
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        let (Fact::Created { sandbox, .. }
        | Fact::Command { sandbox, finished: true, .. }
        | Fact::Moved { sandbox, to: State::Ended, .. }) = fact
        else {
            return;
        };
        let Some(&at) = sandbox.node.and_then(|node| self.host_of.get(node.index())) else {
            return;
        };
        let tally = &mut self.tallies[at];
        match fact {
            Fact::Created { .. } => tally.time_to_ready.add((now - sandbox.life.arrival).0),
            Fact::Command { issued, .. } => tally.exec.add((now - issued).0),
            _ => {
                tally.sandboxes += 1;
                tally.failed += u64::from(matches!(sandbox.life.outcome, Outcome::Failed(_)));
            }
        }
    }
}

/// Compares the subject's figures with the references' on each of their hosts. A simulated subject
/// is run again, with its nodes grouped as theirs were.
pub fn compare(
    subject: &Run,
    references: &[Run],
    fitted: Option<bool>,
) -> BTreeMap<String, Vec<Row>> {
    let Some(real) = references[0].summary.real.as_ref().filter(|real| !real.hosts.is_empty())
    else {
        return BTreeMap::new();
    };
    let ours = match &subject.summary.real {
        Some(real) => real.hosts.clone(),
        None => predict(&subject.scenario, &real.hosts).unwrap_or_default(),
    };
    let rows = |(name, ours): (&String, &HostFigures)| {
        let theirs = references.iter().filter_map(|run| run.summary.real.as_ref()?.hosts.get(name));
        let row = |(figure, of): (_, Figure)| {
            let repeats: Vec<_> = theirs.clone().filter_map(of).collect();
            Row::new(figure, of(ours), &repeats, fitted)
        };
        let rows =
            FIGURES.map(row).into_iter().filter(|row| row.subject.or(row.reference).is_some());
        (name.clone(), rows.collect())
    };
    ours.iter().filter(|(name, _)| real.hosts.contains_key(*name)).map(rows).collect()
}

/// Simulates the figures of each host, unless the scenario has a node that these hosts did not.
fn predict(
    scenario: &Scenario,
    hosts: &BTreeMap<String, HostFigures>,
) -> Option<BTreeMap<String, HostFigures>> {
    let pairs = hosts.iter().flat_map(|(name, it)| it.nodes.iter().map(move |node| (node, name)));
    let host_of: BTreeMap<_, _> = pairs.collect();
    let names = scenario.model.node_names().map(|node| Some(host_of.get(&node)?.as_str()));
    let by_host = ByHost::new(names.collect::<Option<Vec<_>>>()?.into_iter());
    let (_, by_host) = scenario.simulate_watched(by_host, |_, _| Ok(())).ok()?;
    Some(by_host.finish(std::iter::empty()))
}
