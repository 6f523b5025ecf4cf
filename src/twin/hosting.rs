//! Puts a scenario's nodes on their hosts, and starts an agent for each.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use sandtable_model::scenario::{self as model, NodeGroup, NodeId, Workload};
use sandtable_real::coordinator::{Agent, Coordinator, Fault, Progress, borrowers};
use sandtable_real::doctor::Host;
use sandtable_real::journal::{self, Header, Placed};
use sandtable_real::protocol::{Facts, RELEASE};

use super::census::{self, Extremes};
use super::site::{Site, Station};
use super::stock::Stock;
use super::{abilities, fit, shells, snapshots};
use crate::error::{Error, ErrorKind};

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

/// How many hosts are sent the program at once.
const COPIES_AT_ONCE: usize = 8;

impl<'a> Hosting<'a> {
    /// Refuses what can be refused without asking a host.
    pub fn new(scenario: &'a model::Scenario, site: &'a Site) -> Result<Self, Error> {
        let nodes = scenario.each_node().zip(site.place(scenario)?).collect();
        let hosting = Self { scenario, site, nodes };
        scenario.workloads.iter().try_for_each(|it| shells::check(it, hosting.hosts_of(it)))?;
        abilities::check(scenario, |it| hosting.hosts_of(it), |it| hosting.spans_machines(it))?;
        Ok(hosting)
    }

    /// What the user should know before the run.
    pub fn notes(&self) -> Vec<String> {
        self.scenario.workloads.iter().flat_map(|it| shells::notes(it, self.hosts_of(it))).collect()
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
        let surveys = coordinator.connect(self.agents(scouts.iter().copied())?).map_err(blame)?;
        let mut machines = BTreeMap::<&str, Vec<(NodeId, &Host)>>::new();
        for (node, scout) in self.ids().zip(&scouts) {
            machines.entry(&surveys[scout].identity).or_default().push((node, &surveys[scout]));
        }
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
            facts.iter().try_for_each(|(node, facts)| self.require_mounts(*node, facts))?;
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

    fn require_mounts(&self, node: NodeId, facts: &Facts) -> Result<(), Error> {
        let (station, version) = (self.station(node), &facts.runtime_version);
        let runs = |workload: &&Workload| self.nodes[node.index()].0.runs(workload.backend);
        match self.scenario.all_workloads().filter(runs).find(|it| !it.appetite.image.is_empty()) {
            Some(Workload { name, .. }) if !station.host.setup.runtime.mounts_layers(version) => {
                let title = station.title();
                let message = format!(
                    "the `image` of `{name}` needs virtio-pmem, which Firecracker {version} on {title} lacks"
                );
                let error = Error::new(ErrorKind::Environment, message);
                Err(station.point_at(error).help("use Firecracker 1.14 or later"))
            }
            _ => Ok(()),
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
            let shares = nodes.chunks(nodes.len().div_ceil(COPIES_AT_ONCE).max(1));
            let work = |share: &[NodeId]| share.iter().map(agent).collect::<Vec<_>>();
            let threads: Vec<_> = shares.map(|share| scope.spawn(move || work(share))).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("it ran")).collect()
        })
    }

    /// Deals one machine's CPUs out to the nodes on it, each of which comes with what it can see.
    fn share(&self, tenants: &[(NodeId, &Host)]) -> Result<BTreeMap<NodeId, Vec<usize>>, Error> {
        let (first, host) = tenants[0];
        // A host that can hold nothing is better explained by its agent's refusal.
        if host.most_sandboxes == 0 {
            return Ok(tenants.iter().map(|(node, host)| (*node, host.cpus.clone())).collect());
        }
        let views: BTreeSet<_> = tenants.iter().map(|(_, host)| &host.cpus).collect();
        let mut free: BTreeSet<usize> = views.into_iter().flatten().copied().collect();
        let mut whole = host.clone();
        whole.cpus = free.iter().copied().collect();
        let here = self.on_one_machine(tenants);
        let hosts: BTreeSet<_> =
            tenants.iter().map(|(node, _)| self.nodes[node.index()].1).collect();
        for station in hosts.into_iter().map(|at| &self.site.stations[at]) {
            fit::check(&whole, &here, station, tenants.len() == self.nodes.len())
                .map_err(|error| station.point_at(error))?;
        }
        let take = |&(node, host): &(NodeId, &Host)| {
            let cores = self.nodes[node.index()].0.cores.map(|cores| cores as usize);
            let own = host.cpus.iter().copied().filter(|cpu| free.remove(cpu));
            let own: Vec<_> = own.take(cores.unwrap_or(usize::MAX)).collect();
            if cores.is_some_and(|cores| own.len() < cores) {
                let (title, count) = (self.station(first).title(), own.len());
                let message = format!("{title} has only {count} cores left for node {}", node.0);
                return Err(self.station(node).point_at(Error::input(message)));
            }
            Ok((node, own))
        };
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
        let ran = coordinator.run(hosting.scenario, &threads, &header, journal);
        ran.map_err(|fault| hosting.blame(fault))
    }
}
