//! Puts a scenario's nodes on their hosts, and starts an agent for each.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use sandtable_model::ids::NodeId;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::{self as model, Workload};
use sandtable_real::coordinator::{Agent, Coordinator, Fault, Progress, borrowers};
use sandtable_real::doctor::Host;
use sandtable_real::journal::{self, Header, Placed};
use sandtable_real::launch::LOGINS_AT_ONCE;
use sandtable_real::protocol::{Facts, RELEASE};

use super::budget::Budget;
use super::census::{self, Extremes};
use super::site::{Site, Station};
use super::stock::Stock;
use super::{abilities, fit, shells, snapshots};
use crate::error::{Error, ErrorKind};
use crate::words;

/// A scenario whose every node has a host.
pub struct Hosting<'a> {
    scenario: &'a model::Scenario,
    site: &'a Site,
    /// For each node, its group and the position of its host.
    nodes: Vec<(&'a NodeGroup, usize)>,
}

/// The agents of a [`Hosting`], ready for one run.
pub struct Started<'a, G> {
    hosting: &'a Hosting<'a>,
    coordinator: Coordinator<G>,
    header: Header,
}

impl<'a> Hosting<'a> {
    /// Refuses what can be refused without starting an agent.
    pub fn new(scenario: &'a model::Scenario, site: &'a Site) -> Result<Self, Error> {
        let nodes = scenario.each_node().zip(site.place(scenario)?).collect();
        let hosting = Self { scenario, site, nodes };
        scenario.workloads.iter().try_for_each(|it| shells::check(it, hosting.hosts_of(it)))?;
        abilities::check(scenario, |it| hosting.hosts_of(it), |it| hosting.spans_machines(it))?;
        for (at, station) in site.stations.iter().enumerate() {
            station.require_a_node_of(hosting.most_cores_on(at))?;
        }
        Ok(hosting)
    }

    /// What the user should know before the run.
    pub fn notes(&self) -> Vec<String> {
        self.scenario.workloads.iter().flat_map(|it| shells::notes(it, self.hosts_of(it))).collect()
    }

    /// What [`Hosting::start`] may wait for, for any length of time.
    pub fn waits(&self) -> Vec<String> {
        let wait = |(at, station): (usize, &Station)| {
            station.wait(self.groups_on(at).count(), self.most_cores_on(at))
        };
        self.site.stations.iter().enumerate().filter_map(wait).collect()
    }

    /// `go_on` is asked several times a second from now until the run ends, which its no brings about.
    pub fn start<G: FnMut(Progress) -> bool>(&'a self, go_on: G) -> Result<Started<'a, G>, Error> {
        let blame = |fault| self.blame(fault);
        let mut coordinator = Coordinator::new(go_on).map_err(blame)?;
        // One agent speaks for its whole host, so that a scenario far too large starts no more.
        let mut firsts = BTreeMap::new();
        let scouts: Vec<NodeId> = (self.ids().zip(&self.nodes))
            .map(|(node, (_, host))| match self.station(node).is_slurm() {
                true => node,
                false => *firsts.entry(host).or_insert(node),
            })
            .collect();
        let (queued, direct): (Vec<_>, Vec<_>) =
            scouts.iter().partition(|node| self.station(**node).is_slurm());
        let mut surveys = coordinator.connect(self.agents(direct.into_iter())?).map_err(blame)?;
        if !queued.is_empty() {
            // What the other hosts cannot hold is refused before the wait.
            machines(&scouts, &surveys).values().try_for_each(|it| self.share(it).map(drop))?;
            surveys
                .append(&mut coordinator.connect(self.agents(queued.into_iter())?).map_err(blame)?);
        }
        let machines = machines(&scouts, &surveys);
        let mut cpus = BTreeMap::new();
        for tenants in machines.values() {
            cpus.append(&mut self.share(tenants)?);
        }

        // One at a time on a machine, so that none measures its speed of work beside another.
        let mut facts = BTreeMap::new();
        let turns = machines.values().map(Vec::len).max().unwrap_or(0);
        for turn in 0..turns {
            let wave = || machines.values().filter_map(|tenants| Some(tenants.get(turn)?.0));
            let unstarted = wave().filter(|node| !surveys.contains_key(node));
            coordinator.connect(self.agents(unstarted)?).map_err(blame)?;
            let order = |node| (node, (self.station(node).host.setup.clone(), cpus[&node].clone()));
            facts.append(&mut coordinator.equip(wave().map(order).collect()).map_err(blame)?);
        }
        if let Some(stock) = Stock::of(self.scenario) {
            for &(node, host) in machines.values().flatten() {
                self.require_mounts(node, host, &facts[&node])?;
            }
            for turn in 0..turns {
                let room = |tenants: &Vec<(NodeId, _)>| {
                    Some((tenants.get(turn)?.0, stock.room(tenants.len(), turn)))
                };
                let rooms = machines.values().filter_map(room).collect();
                coordinator.stock(&stock.shelves, rooms).map_err(blame)?;
            }
        }
        for turn in 0..turns {
            let order = |tenants: &Vec<(NodeId, _)>| {
                let (node, here) = (tenants.get(turn)?.0, self.on_one_machine(tenants));
                let (group, setup) = (self.nodes[node.index()].0, &self.station(node).host.setup);
                Some((node, snapshots::preparation(&here, group, setup)?))
            };
            coordinator.prepare(machines.values().filter_map(order).collect()).map_err(blame)?;
        }
        let placed = |station: &Station| {
            Some(Placed { name: station.name()?.into(), runtime: station.host.setup.runtime })
        };
        let header = Header {
            format: journal::FORMAT,
            version: RELEASE.into(),
            model_revision: sandtable_model::REVISION,
            runtime: self.station(NodeId(0)).host.setup.runtime,
            nodes: cpus.into_values().zip(facts.into_values()).collect(),
            hosts: self.ids().filter_map(|node| placed(self.station(node))).collect(),
        };
        Ok(Started { hosting: self, coordinator, header })
    }

    /// The groups of the nodes that the host at this position takes.
    pub fn groups_on(&self, host: usize) -> impl Iterator<Item = &NodeGroup> {
        self.nodes.iter().filter(move |(_, at)| *at == host).map(|(group, _)| *group)
    }

    fn most_cores_on(&self, host: usize) -> Option<u32> {
        self.groups_on(host).filter_map(|group| group.cores).max()
    }

    /// Those where a sandbox of the workload may be placed.
    fn hosts_of(&self, workload: &Workload) -> Vec<&Station> {
        let open = self.nodes.iter().filter(|(group, _)| group.runs(workload.backend));
        let hosts: BTreeSet<_> = open.map(|(_, at)| *at).collect();
        hosts.into_iter().map(|at| &self.site.stations[at]).collect()
    }

    /// Whether the agents of the nodes that may take a workload might not share one `$TMPDIR`.
    fn spans_machines(&self, workload: &Workload) -> bool {
        let open = self.nodes.iter().filter(|(group, _)| group.runs(workload.backend));
        match self.hosts_of(workload)[..] {
            [station] => station.is_slurm() && open.count() > 1,
            ref stations => !stations.is_empty(),
        }
    }

    /// The scenario with only these nodes.
    fn on_one_machine(&self, tenants: &[(NodeId, &Host)]) -> model::Scenario {
        let mut counts = BTreeMap::<&str, u32>::new();
        for (node, _) in tenants {
            *counts.entry(&self.nodes[node.index()].0.name).or_default() += 1;
        }
        let mut here = self.scenario.clone();
        here.nodes.retain_mut(|group| {
            group.count = counts.get(group.name.as_str()).copied().unwrap_or(0);
            group.count > 0
        });
        here
    }

    fn require_mounts(&self, node: NodeId, host: &Host, facts: &Facts) -> Result<(), Error> {
        let (station, version) = (self.station(node), &facts.runtime_version);
        let runs = |workload: &&Workload| self.nodes[node.index()].0.runs(workload.backend);
        let user =
            self.scenario.all_workloads().filter(runs).find(|it| !it.resources.image.is_empty());
        match user.zip(station.host.setup.runtime.lack_of_layers(version, host.address_bits)) {
            Some((Workload { name, .. }, (why, help))) => {
                let title = station.title();
                let message =
                    format!("the `image` of `{name}` cannot be mounted on {title}: {why}");
                Err(station.point_at(Error::new(ErrorKind::Environment, message)).help(help))
            }
            None => Ok(()),
        }
    }

    fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    fn station(&self, node: NodeId) -> &Station {
        &self.site.stations[self.nodes[node.index()].1]
    }

    fn agents(
        &self,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Result<BTreeMap<NodeId, Agent>, Error> {
        let nodes = Vec::from_iter(nodes.collect::<BTreeSet<_>>());
        let agent = |&node: &NodeId| {
            Ok((node, self.station(node).agent(self.nodes[node.index()].0.cores)?))
        };
        std::thread::scope(|scope| {
            let shares = nodes.chunks(nodes.len().div_ceil(LOGINS_AT_ONCE).max(1));
            let work = |share: &[NodeId]| share.iter().map(agent).collect::<Vec<_>>();
            let threads: Vec<_> = shares.map(|share| scope.spawn(move || work(share))).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("it ran")).collect()
        })
    }

    /// Deals one machine's CPUs out to the nodes on it, each of which comes with what it can see.
    fn share(&self, tenants: &[(NodeId, &Host)]) -> Result<BTreeMap<NodeId, Vec<usize>>, Error> {
        // A host that can hold nothing is better explained by its agent's refusal.
        if tenants.iter().any(|(_, host)| host.most_sandboxes == 0 || host.cores() == 0) {
            return Ok(tenants.iter().map(|(node, host)| (*node, host.cpus.clone())).collect());
        }
        let views: BTreeSet<_> = tenants.iter().map(|(_, host)| &host.cpus).collect();
        let mut free: BTreeSet<usize> = views.into_iter().flatten().copied().collect();
        let hosts: BTreeMap<_, _> =
            tenants.iter().map(|(node, host)| (self.nodes[node.index()].1, *host)).collect();
        for (at, host) in hosts {
            let station = &self.site.stations[at];
            for (nodes, budget) in Budget::each(host, free.len(), tenants) {
                if nodes.iter().any(|(node, _)| self.nodes[node.index()].1 == at) {
                    let (here, is_whole) =
                        (self.on_one_machine(&nodes), nodes.len() == self.nodes.len());
                    fit::check(&budget, &here, station, is_whole)
                        .map_err(|error| station.point_at(error))?;
                }
            }
        }
        let take = |&(node, host): &(NodeId, &Host)| {
            let cores = self.nodes[node.index()].0.cores.map(|cores| cores as usize);
            let own = host.cpus.iter().copied().filter(|cpu| free.remove(cpu));
            let own: Vec<_> = own.take(cores.unwrap_or(host.cores() as usize)).collect();
            if cores.is_some_and(|cores| own.len() < cores) {
                let (station, left) =
                    (self.station(node), words::several(own.len() as u64, "core"));
                let name = self.scenario.node_names().nth(node.index()).unwrap_or_default();
                let message = format!("{} has {left} left for the node `{name}`", station.title());
                let help = "nodes on one machine share no core, even under two hosts' names";
                return Err(station.point_at(Error::input(message)).help(help));
            }
            Ok((node, own))
        };
        // Slurm binds a job to its CPUs, so those with the least choice go first.
        let mut tenants = tenants.to_vec();
        tenants.sort_by_key(|(_, host)| host.cpus.len());
        tenants.iter().map(take).collect()
    }

    fn blame(&self, fault: Fault) -> Error {
        match fault {
            Fault::Refused { node, .. } | Fault::NotReady { node, .. } => self.station(node),
            _ => self.station(NodeId(0)),
        }
        .blame(fault)
    }
}

impl<G: FnMut(Progress) -> bool> Started<'_, G> {
    /// Of the first node.
    pub fn runtime_version(&self) -> &str {
        &self.header.nodes[0].1.runtime_version
    }

    pub fn run(self, journal: impl Write) -> Result<(), Error> {
        let Self { hosting, coordinator, header } = self;
        let threads = |id| {
            let borrowers = borrowers(hosting.scenario, id);
            let threads = |workload| Extremes::of(workload).threads;
            borrowers.map(threads).fold(threads(hosting.scenario.workload(id)), u16::max)
        };
        let threads: Vec<_> = census::kinds(hosting.scenario).map(threads).collect();
        let ran = coordinator.run(
            (hosting.scenario, sandtable_workload::Workloads::new(hosting.scenario)),
            &threads,
            &header,
            journal,
        );
        ran.map_err(|fault| hosting.blame(fault))
    }
}

/// The nodes whose scouts have answered, by the machine that they are on.
fn machines<'a>(
    scouts: &[NodeId],
    surveys: &'a BTreeMap<NodeId, Host>,
) -> BTreeMap<&'a str, Vec<(NodeId, &'a Host)>> {
    let mut machines = BTreeMap::<&str, Vec<_>>::new();
    for (node, scout) in (0..).map(NodeId).zip(scouts) {
        if let Some(host) = surveys.get(scout) {
            machines.entry(&host.identity).or_default().push((node, host));
        }
    }
    machines
}

#[cfg(test)]
mod tests;
