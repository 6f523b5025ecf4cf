//! Puts a scenario's nodes on their hosts, and starts an agent for each.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use sandtable_model::ids::NodeId;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::{self as model, Workload};
use sandtable_real::coordinator::{Agent, Coordinator, Fault, Nodes, Progress, borrowers};
use sandtable_real::doctor::Host;
use sandtable_real::journal::{self, Header, Placed};
use sandtable_real::launch::LOGINS_AT_ONCE;
use sandtable_real::protocol::{HostInfo, RELEASE, ServiceInfo};
use sandtable_real::{Persistence, Setup};

use super::bounds;
use super::budget::Budget;
use super::inventory::{Inventory, Target};
use super::store_layout::StoreLayout;
use super::{capabilities, fit, shells, snapshots};
use crate::error::{Error, ErrorKind};
use crate::extremes::Extremes;
use crate::scenario::Scenario;
use crate::words;

/// A scenario whose every node has a host.
pub struct Hosting<'a> {
    scenario: &'a model::Scenario,
    inventory: &'a Inventory,
    /// For each node, its group and the position of its host.
    nodes: Vec<(&'a NodeGroup, usize)>,
    /// How a server's nodes keep their sandboxes. Each adds its number to the name.
    pub persistence: Option<Persistence>,
}

/// The agents of a [`Hosting`], ready for one run.
pub struct Started<'a, G> {
    hosting: &'a Hosting<'a>,
    coordinator: Coordinator<G>,
    header: Header,
}

/// Returns a scenario as a real run plays it. A service places, queues and rejects by itself, so no
/// node of the scenario may hold a sandbox back in front of it.
pub fn as_played<'a>(
    scenario: &'a Scenario,
    inventory: &Inventory,
) -> Result<Cow<'a, Scenario>, Error> {
    match inventory.service {
        Some(_) => {
            capabilities::check_service(scenario).map(|()| Cow::Owned(scenario.without_nodes()))
        }
        None => Ok(Cow::Borrowed(scenario)),
    }
}

impl<'a> Hosting<'a> {
    /// Places the nodes on their hosts, and makes every check that needs no agent. A scenario for a
    /// service must come from [`as_played`].
    pub fn new(scenario: &'a model::Scenario, inventory: &'a Inventory) -> Result<Self, Error> {
        Self::with(scenario, inventory, false)
    }

    /// Does the same for a server, whose Linux guests can be restored and forked.
    pub fn for_serving(
        scenario: &'a model::Scenario,
        inventory: &'a Inventory,
    ) -> Result<Self, Error> {
        Self::with(scenario, inventory, true)
    }

    fn with(
        scenario: &'a model::Scenario,
        inventory: &'a Inventory,
        serves: bool,
    ) -> Result<Self, Error> {
        capabilities::check_hosted(scenario)?;
        let nodes = scenario.each_node().zip(inventory.place(scenario)?).collect();
        let hosting = Self { scenario, inventory, nodes, persistence: None };
        scenario.workloads.iter().try_for_each(|it| shells::check(it, hosting.hosts_of(it)))?;
        if inventory.service.is_some() {
            return Ok(hosting);
        }
        // A server's nodes pass snapshots to each other.
        let spans_machines = |it: &Workload| !serves && hosting.spans_machines(it);
        capabilities::check(scenario, serves, |it| hosting.hosts_of(it), spans_machines)?;
        for (at, target) in inventory.targets.iter().enumerate() {
            target.require_a_node_of(hosting.max_cores_on(at))?;
        }
        Ok(hosting)
    }

    /// Returns what the user should know before the run.
    pub fn notes(&self) -> Vec<String> {
        self.scenario.workloads.iter().flat_map(|it| shells::notes(it, self.hosts_of(it))).collect()
    }

    /// Describes what [`Hosting::start`] may wait for, for any length of time.
    pub fn waits(&self) -> Vec<String> {
        let wait = |(at, target): (usize, &Target)| {
            target.wait(self.groups_on(at).count(), self.max_cores_on(at))
        };
        self.inventory.targets.iter().enumerate().filter_map(wait).collect()
    }

    /// Starts the agents. `keep_going` is polled until the run ends, and false interrupts it.
    pub fn start<G: FnMut(Progress) -> bool>(
        &'a self,
        keep_going: G,
    ) -> Result<Started<'a, G>, Error> {
        let to_error = |fault| self.to_error(fault);
        let mut coordinator = Coordinator::new(keep_going).map_err(to_error)?;
        if let Some(service) = &self.inventory.service {
            let uses = self.scenario.workloads.iter().map(|it| (it.name.clone(), has_cpu_work(it)));
            let host = coordinator.use_service(service, uses.collect()).map_err(to_error)?;
            return Ok(Started {
                hosting: self,
                coordinator,
                header: self.header(vec![(Vec::new(), host)]),
            });
        }
        // A pull may be slow, so it comes before any agent expects heartbeats.
        let images = self.images()?;
        // One agent surveys each host first, so that a scenario far too large starts no more.
        let mut firsts = BTreeMap::new();
        let surveyors: Vec<NodeId> = (self.ids().zip(&self.nodes))
            .map(|(node, (_, host))| match self.target(node).is_slurm() {
                true => node,
                false => *firsts.entry(host).or_insert(node),
            })
            .collect();
        let (queued, direct): (Vec<_>, Vec<_>) =
            surveyors.iter().partition(|node| self.target(**node).is_slurm());
        let mut surveys =
            coordinator.connect(self.agents(direct.into_iter())?).map_err(to_error)?;
        if !queued.is_empty() {
            // What the other hosts cannot hold is refused before the wait.
            machines(&surveyors, &surveys).values().try_for_each(|it| self.share(it).map(drop))?;
            surveys.append(
                &mut coordinator.connect(self.agents(queued.into_iter())?).map_err(to_error)?,
            );
        }
        let machines = machines(&surveyors, &surveys);
        let mut cpus = BTreeMap::new();
        for colocated in machines.values() {
            cpus.append(&mut self.share(colocated)?);
        }

        // A machine's agents start one at a time, so that none measures its speed beside another.
        let mut facts = BTreeMap::new();
        let turns = machines.values().map(Vec::len).max().unwrap_or(0);
        for turn in 0..turns {
            let wave = || machines.values().filter_map(|colocated| Some(colocated.get(turn)?.0));
            let unstarted = wave().filter(|node| !surveys.contains_key(node));
            coordinator.connect(self.agents(unstarted)?).map_err(to_error)?;
            let setup =
                |node| Setup { image: images.get(&node).map(|&it| it.into()), ..self.setup(node) };
            let order = |node| (node, (setup(node), cpus[&node].clone()));
            facts
                .append(&mut coordinator.configure(wave().map(order).collect()).map_err(to_error)?);
        }
        coordinator.give_images(images).map_err(to_error)?;
        if let Some(layout) = StoreLayout::of(self.scenario) {
            for &(node, host) in machines.values().flatten() {
                self.require_mounts(node, host, &facts[&node])?;
            }
            for turn in 0..turns {
                let room = |colocated: &Vec<(NodeId, _)>| {
                    Some((colocated.get(turn)?.0, layout.room(colocated.len(), turn)))
                };
                let rooms = machines.values().filter_map(room).collect();
                coordinator.populate_store(&layout.layer_sets, rooms).map_err(to_error)?;
            }
        }
        for turn in 0..turns {
            let order = |colocated: &Vec<(NodeId, _)>| {
                let (node, here) = (colocated.get(turn)?.0, self.on_one_machine(colocated));
                let (group, setup) = (self.nodes[node.index()].0, &self.target(node).host.setup);
                Some((node, snapshots::preparation(&here, group, setup)?))
            };
            coordinator.prepare(machines.values().filter_map(order).collect()).map_err(to_error)?;
        }
        let header = self.header(cpus.into_values().zip(facts.into_values()).collect());
        Ok(Started { hosting: self, coordinator, header })
    }

    fn setup(&self, node: NodeId) -> Setup {
        let own = |it: Persistence| Persistence { name: format!("{}-{}", it.name, node.0), ..it };
        Setup {
            persistence: self.persistence.clone().map(own),
            ..self.target(node).host.setup.clone()
        }
    }

    /// Returns, for each workload and each pool, the most threads that a command may ask for.
    fn threads(&self) -> Vec<u16> {
        let threads = |id| {
            let threads = |workload| Extremes::of(workload).threads;
            borrowers(self.scenario, id)
                .map(threads)
                .fold(threads(self.scenario.workload(id)), u16::max)
        };
        bounds::kinds(self.scenario).map(threads).collect()
    }

    /// Returns the image of each node that takes an OCI image. A server has its templates' instead.
    fn images(&self) -> Result<BTreeMap<NodeId, &sandtable_oci::Image>, Error> {
        let image = |node| Some(self.target(node).image().transpose()?.map(|image| (node, image)));
        match (
            &self.persistence,
            self.inventory
                .targets
                .iter()
                .find(|it| it.host.image.is_some() || !it.host.setup.has_oci_images()),
        ) {
            (None, _) => self.ids().filter_map(image).collect(),
            (Some(_), None) => Ok(BTreeMap::new()),
            (Some(_), Some(target)) => Err(target
                .point_at(Error::input("a server takes no `image` from a hosts file"))
                .help("name it with `--image` or `serve.image`")),
        }
    }

    fn header(&self, nodes: Vec<(Vec<usize>, HostInfo)>) -> Header {
        let placed = |target: &Target| {
            Some(Placed { name: target.name()?.into(), runtime: target.host.setup.runtime })
        };
        Header {
            format: journal::FORMAT,
            version: RELEASE.into(),
            model_revision: sandtable_model::REVISION,
            runtime: self.target(NodeId(0)).host.setup.runtime,
            nodes,
            serves_until: None,
            hosts: self.ids().filter_map(|node| placed(self.target(node))).collect(),
        }
    }

    /// Returns the group of each node that the host at this position takes.
    pub fn groups_on(&self, host: usize) -> impl Iterator<Item = &NodeGroup> {
        self.nodes.iter().filter(move |(_, at)| *at == host).map(|(group, _)| *group)
    }

    fn max_cores_on(&self, host: usize) -> Option<u32> {
        self.groups_on(host).filter_map(|group| group.cores).max()
    }

    /// Returns the hosts where a sandbox of the workload may be placed.
    fn hosts_of(&self, workload: &Workload) -> Vec<&Target> {
        let open = self.nodes.iter().filter(|(group, _)| group.runs(workload.backend));
        let hosts: BTreeSet<_> = open.map(|(_, at)| *at).collect();
        hosts.into_iter().map(|at| &self.inventory.targets[at]).collect()
    }

    /// Whether the agents of the nodes that may take a workload might not share one `$TMPDIR`.
    fn spans_machines(&self, workload: &Workload) -> bool {
        let open = self.nodes.iter().filter(|(group, _)| group.runs(workload.backend));
        match self.hosts_of(workload)[..] {
            [target] => target.is_slurm() && open.count() > 1,
            ref targets => !targets.is_empty(),
        }
    }

    /// Returns the scenario with only these nodes.
    fn on_one_machine(&self, colocated: &[(NodeId, &Host)]) -> model::Scenario {
        let mut counts = BTreeMap::<&str, u32>::new();
        for (node, _) in colocated {
            *counts.entry(&self.nodes[node.index()].0.name).or_default() += 1;
        }
        let mut here = self.scenario.clone();
        here.nodes.retain_mut(|group| {
            group.count = counts.get(group.name.as_str()).copied().unwrap_or(0);
            group.count > 0
        });
        here
    }

    fn require_mounts(&self, node: NodeId, host: &Host, facts: &HostInfo) -> Result<(), Error> {
        let (target, version) = (self.target(node), &facts.runtime_version);
        let runs = |workload: &&Workload| self.nodes[node.index()].0.runs(workload.backend);
        let user =
            self.scenario.all_workloads().filter(runs).find(|it| !it.resources.image.is_empty());
        match user.zip(target.host.setup.runtime.why_no_layers(version, host.address_bits)) {
            Some((Workload { name, .. }, (why, help))) => {
                let title = target.title();
                let message =
                    format!("the `image` of `{name}` cannot be mounted on {title}: {why}");
                Err(target.point_at(Error::new(ErrorKind::Environment, message)).help(help))
            }
            None => Ok(()),
        }
    }

    fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    fn target(&self, node: NodeId) -> &Target {
        &self.inventory.targets[self.nodes[node.index()].1]
    }

    fn agents(
        &self,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Result<BTreeMap<NodeId, Agent>, Error> {
        let nodes = Vec::from_iter(nodes.collect::<BTreeSet<_>>());
        let agent =
            |&node: &NodeId| Ok((node, self.target(node).agent(self.nodes[node.index()].0.cores)?));
        std::thread::scope(|scope| {
            let shares = nodes.chunks(nodes.len().div_ceil(LOGINS_AT_ONCE).max(1));
            let work = |share: &[NodeId]| share.iter().map(agent).collect::<Vec<_>>();
            let threads: Vec<_> = shares.map(|share| scope.spawn(move || work(share))).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("it ran")).collect()
        })
    }

    /// Divides one machine's CPUs among its nodes, each of which comes with its agent's survey.
    fn share(&self, colocated: &[(NodeId, &Host)]) -> Result<BTreeMap<NodeId, Vec<usize>>, Error> {
        // A host that can hold nothing is better explained by its agent's refusal.
        if colocated.iter().any(|(_, host)| host.most_sandboxes == 0 || host.cores() == 0) {
            return Ok(colocated.iter().map(|(node, host)| (*node, host.cpus.clone())).collect());
        }
        let views: BTreeSet<_> = colocated.iter().map(|(_, host)| &host.cpus).collect();
        let mut free: BTreeSet<usize> = views.into_iter().flatten().copied().collect();
        let hosts: BTreeMap<_, _> =
            colocated.iter().map(|(node, host)| (self.nodes[node.index()].1, *host)).collect();
        for (at, host) in hosts {
            let target = &self.inventory.targets[at];
            for (nodes, budget) in Budget::each(host, free.len(), colocated) {
                if nodes.iter().any(|(node, _)| self.nodes[node.index()].1 == at) {
                    let (here, is_whole) =
                        (self.on_one_machine(&nodes), nodes.len() == self.nodes.len());
                    fit::check(&budget, &here, target, is_whole)
                        .map_err(|error| target.point_at(error))?;
                }
            }
        }
        let take = |&(node, host): &(NodeId, &Host)| {
            let cores = self.nodes[node.index()].0.cores.map(|cores| cores as usize);
            let own = host.cpus.iter().copied().filter(|cpu| free.remove(cpu));
            let own: Vec<_> = own.take(cores.unwrap_or(host.cores() as usize)).collect();
            if cores.is_some_and(|cores| own.len() < cores) {
                let (target, left) = (self.target(node), words::several(own.len() as u64, "core"));
                let name = self.scenario.node_names().nth(node.index()).unwrap_or_default();
                let message = format!("{} has {left} left for the node `{name}`", target.title());
                let help = "nodes on one machine share no core, even under two hosts' names";
                return Err(target.point_at(Error::input(message)).help(help));
            }
            Ok((node, own))
        };
        // Slurm binds a job to its CPUs, so those with the least choice go first.
        let mut colocated = colocated.to_vec();
        colocated.sort_by_key(|(_, host)| host.cpus.len());
        colocated.iter().map(take).collect()
    }

    pub fn to_error(&self, fault: Fault) -> Error {
        match fault {
            Fault::Refused { node, .. } | Fault::NotReady { node, .. } => self.target(node),
            _ => self.target(NodeId(0)),
        }
        .to_error(fault)
    }
}

impl<G: FnMut(Progress) -> bool> Started<'_, G> {
    /// Returns the version of the first node's runtime.
    pub fn runtime_version(&self) -> &str {
        &self.header.nodes[0].1.runtime_version
    }

    pub fn service(&self) -> Option<&ServiceInfo> {
        self.header.nodes[0].1.service.as_ref()
    }

    /// Says how a service will play the scenario.
    pub fn notes(&self) -> Vec<String> {
        let Some(service) = self.service() else { return Vec::new() };
        let workloads = &self.hosting.scenario.workloads;
        let template = |(workload, template): (&Workload, _)| {
            format!("`{}` runs as the template `{template}`, with that one's size", workload.name)
        };
        let work = (service.is_simulated && workloads.iter().any(has_cpu_work)).then(|| {
            "the service executes nothing, so `exec.cpu` takes what it charges for the text of a loop".into()
        });
        let nodes =
            "the service places and queues by itself, so no `[nodes]` limit this run; it reports no CPU time, so `core_seconds` are null".into();
        workloads.iter().zip(&service.templates).map(template).chain(work).chain([nodes]).collect()
    }

    /// Hands the agents to a server.
    pub fn into_nodes(self) -> Nodes {
        self.coordinator.into_nodes(self.hosting.threads(), self.header)
    }

    pub fn run(self, journal: impl Write) -> Result<(), Error> {
        let Self { hosting, coordinator, header } = self;
        let threads = hosting.threads();
        let client = sandtable_workload::Workloads::new(hosting.scenario);
        let ran = coordinator.run((hosting.scenario, client), &threads, &header, journal);
        ran.map_err(|fault| hosting.to_error(fault))
    }
}

/// Whether any command of a workload is CPU work that has no text.
fn has_cpu_work(workload: &Workload) -> bool {
    match workload.recording() {
        Some(trace) if trace.has_operations => trace.outline.has_synthetic_work,
        _ => {
            let mut phases = workload.options.phases.iter();
            workload.commands.texts.is_empty() && !workload.exec.cpu.is_zero()
                || phases.any(|phase| phase.texts.is_empty() && !phase.exec.cpu.is_zero())
        }
    }
}

/// Groups the nodes whose hosts have been surveyed by the machine that they are on.
fn machines<'a>(
    surveyors: &[NodeId],
    surveys: &'a BTreeMap<NodeId, Host>,
) -> BTreeMap<&'a str, Vec<(NodeId, &'a Host)>> {
    let mut machines = BTreeMap::<&str, Vec<_>>::new();
    for (node, surveyor) in (0..).map(NodeId).zip(surveyors) {
        if let Some(host) = surveys.get(surveyor) {
            machines.entry(&host.identity).or_default().push((node, host));
        }
    }
    machines
}

#[cfg(test)]
mod tests;
