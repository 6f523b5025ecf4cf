//! What a machine can give to the nodes on it, within every limit that they are under.

use std::collections::BTreeMap;

use sandtable_model::ids::NodeId;
use sandtable_model::units::Bytes;
use sandtable_real::doctor::{Disk, Host};

/// What some nodes of one machine may take together.
#[derive(Clone)]
pub struct Budget {
    pub cores: u32,
    /// The memory for sandboxes, and for files on a tmpfs.
    pub memory: Bytes,
    pub sandboxes: u64,
    pub disk: Option<Disk>,
    pub address_bits: Option<u32>,
    /// Whether a cgroup, and not the machine, is what limits the cores or the memory.
    pub is_of_a_cgroup: bool,
}

/// An allowance for the memory of a node's agent.
const AGENT: u64 = 16 << 20;

impl Budget {
    /// Returns the budget of a node that has this host to itself.
    pub fn of(host: &Host) -> Self {
        Self::new(host, host.cores(), host.available_memory, 1)
    }

    /// Returns a budget for each set of nodes that share a limit. All share the machine's, and
    /// under Slurm each job may have a cgroup of its own. The other figures come from `host`.
    pub fn each<'a>(
        host: &Host,
        cpus: usize,
        colocated: &[(NodeId, &'a Host)],
    ) -> Vec<(Vec<(NodeId, &'a Host)>, Self)> {
        // The positions of the nodes in each cgroup, and the least that one of them found free.
        let mut limits = BTreeMap::<_, (Vec<usize>, u32, u64)>::new();
        limits.insert(None, ((0..colocated.len()).collect(), cpus as u32, u64::MAX));
        for (at, (_, host)) in colocated.iter().enumerate() {
            for limit in &host.limits {
                let (nodes, cores, memory) =
                    limits.entry(limit.cgroup).or_insert((Vec::new(), u32::MAX, u64::MAX));
                nodes.extend((limit.cgroup.is_some() && nodes.last() != Some(&at)).then_some(at));
                *cores = limit.cores.unwrap_or(u32::MAX).min(*cores);
                *memory = limit.memory.map_or(u64::MAX, |free| free.0).min(*memory);
            }
        }
        let machine = (limits[&None].1, limits[&None].2);
        let mut sets = BTreeMap::new();
        for (nodes, cores, memory) in limits.into_values() {
            let least = sets.entry(nodes).or_insert(machine);
            *least = (least.0.min(cores), least.1.min(memory));
        }
        let budget = |(nodes, (cores, memory)): (Vec<usize>, (u32, u64))| {
            let mut budget = Self::new(host, cores, Some(Bytes(memory)), nodes.len() as u64);
            budget.is_of_a_cgroup = (cores, memory) != machine;
            (nodes.into_iter().map(|at| colocated[at]).collect(), budget)
        };
        sets.into_iter().map(budget).collect()
    }

    /// Returns how many sandboxes fit if each takes `memory` and writes `files` under `tmpdir`.
    pub fn room_for(&self, memory: Bytes, files: Bytes) -> u64 {
        let disk = self.disk.as_ref();
        let each = if disk.is_some_and(|it| it.is_in_memory) { memory + files } else { memory };
        let on_disk = disk.and_then(|disk| disk.free.0.checked_div(files.0));
        (self.memory.0 / each.0).min(on_disk.unwrap_or(u64::MAX)).min(self.sandboxes)
    }

    /// A tenth of the free memory is left alone: the kernel's figure is an estimate, and the
    /// coordinator and the page cache need some.
    fn new(host: &Host, cores: u32, free: Option<Bytes>, nodes: u64) -> Self {
        let free = free.map_or(u64::MAX, |free| free.0);
        Self {
            cores,
            memory: Bytes((free - free / 10).saturating_sub(nodes * AGENT)),
            sandboxes: host.most_sandboxes,
            disk: host.disk.clone(),
            address_bits: host.address_bits,
            is_of_a_cgroup: false,
        }
    }
}
