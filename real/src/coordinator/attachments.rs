//! Tracks what the model has attached to each node: the memory and layers of each sandbox, the pool
//! member that each lease runs in, and the users of each cached layer.
//!
//! A guest reads only through the cache's files, so those also hold the bytes that the model
//! fetches without keeping. Such bytes are trimmed once nothing on the node uses their layer.

use std::collections::HashMap;
use std::rc::Rc;

use sandtable_model::action::Fetch;
use sandtable_model::ids::{NodeId, SandboxId, WorkloadId};
use sandtable_model::resources::{CommandDemand, Layer, Loading, ResourceDemand};
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::units::Bytes;

use crate::protocol::{Accesses, Mount, Priority, Provision};

pub(super) struct Attachments {
    scenario: Rc<Scenario>,
    has_classes: bool,
    /// The sandboxes that use memory or layers, from the start of their create until they end.
    sandboxes: HashMap<SandboxId, Attachment>,
    /// The pool member that each pooled request has leased.
    leases: HashMap<SandboxId, SandboxId>,
    files: HashMap<(NodeId, Layer), CacheFile>,
}

struct Attachment {
    node: NodeId,
    provision: Provision,
    growth: Bytes,
}

#[derive(Default)]
struct CacheFile {
    /// How many sandboxes and fetches use the file.
    users: u32,
    kept: Bytes,
    has_more: bool,
}

/// A layer on a node, and how much of its start is to stay.
pub(super) type Trim = (NodeId, Layer, Bytes);

/// Returns the workloads that lease these pool members, or none if `members` is not a pool's.
pub fn borrowers(scenario: &Scenario, members: WorkloadId) -> impl Iterator<Item = &Workload> {
    let pool = scenario.pool_of(members);
    scenario.workloads.iter().filter(move |it| pool.is_some() && it.options.pool == pool)
}

/// Returns the most memory that a sandbox of this kind may touch, with any request that leases it.
pub fn touched(scenario: &Scenario, id: WorkloadId) -> Bytes {
    own(scenario.workload(id)) + lent(scenario, id)
}

fn own(Workload { resources, .. }: &Workload) -> Bytes {
    resources.resident.largest() + resources.growth.largest() + resources.scratch.largest()
}

fn lent(scenario: &Scenario, members: WorkloadId) -> Bytes {
    borrowers(scenario, members).map(own).max().unwrap_or_default()
}

impl Attachments {
    pub fn new(scenario: Rc<Scenario>) -> Self {
        let has_classes = scenario.all_workloads().any(|it| it.resources.is_best_effort);
        let (sandboxes, leases, files) = Default::default();
        Self { scenario, has_classes, sandboxes, leases, files }
    }

    pub fn attach(&mut self, id: SandboxId, node: NodeId, kind: WorkloadId, needs: ResourceDemand) {
        let (scenario, workload) = (&*self.scenario, self.scenario.workload(kind));
        let users = || borrowers(scenario, kind).chain([workload]);
        if !users().any(|it| it.uses_resources(scenario)) {
            return;
        }
        let resources = &workload.resources;
        // A pooled request uses no file of the cache: its member does.
        let is_whole = resources.loading == Loading::Cached || workload.options.pool.is_some();
        let layers = scenario.store.layers_of(resources, needs.image);
        let keeps_scratch = scenario.backends[workload.backend.index()].memory.high_water;
        let provision = Provision {
            priority: Priority::default(),
            room: needs.resident
                + needs.growth
                + resources.scratch.largest()
                + lent(scenario, kind),
            resident: needs.resident,
            frees_scratch: !keeps_scratch && users().any(|it| !it.resources.scratch.is_zero()),
            layers: layers.map(|layer| Mount { layer, is_whole }).collect(),
        };
        for mount in provision.layers.iter().filter(|mount| !mount.is_whole) {
            self.files.entry((node, mount.layer)).or_default().users += 1;
        }
        self.sandboxes.insert(id, Attachment { node, provision, growth: needs.growth });
    }

    pub fn detach(&mut self, id: SandboxId) -> Vec<Trim> {
        self.leases.remove(&id);
        let Some(Attachment { node, provision, .. }) = self.sandboxes.remove(&id) else {
            return Vec::new();
        };
        let mounts = provision.layers.iter().filter(|mount| !mount.is_whole);
        mounts.filter_map(|mount| self.release(node, mount.layer)).collect()
    }

    /// Records a lease, and returns the request's resident memory, which its member must touch.
    pub fn lease(&mut self, id: SandboxId, member: SandboxId) -> Bytes {
        self.leases.insert(id, member);
        self.sandboxes.get(&id).map(|attachment| attachment.provision.resident).unwrap_or_default()
    }

    /// Returns the sandbox in which the actions of `id` run: its pool member, or else itself.
    pub fn runs_in(&self, id: SandboxId) -> SandboxId {
        self.leases.get(&id).copied().unwrap_or(id)
    }

    pub fn provision(&self, id: SandboxId, workload: WorkloadId) -> Provision {
        let priority = match self.scenario.workload(workload).resources.is_best_effort {
            true => Priority::BestEffort,
            false if self.has_classes => Priority::Normal,
            false => Priority::Even,
        };
        let provision = self.sandboxes.get(&id).map(|attachment| attachment.provision.clone());
        Provision { priority, ..provision.unwrap_or_default() }
    }

    pub fn accesses(&self, id: SandboxId, portion: CommandDemand) -> Accesses {
        let Some(attachment) = self.sandboxes.get(&id) else { return Accesses::default() };
        let read = |mount: &Mount| portion.length(self.scenario.store.shape(mount.layer).common);
        Accesses {
            growth: portion.length(attachment.growth),
            scratch: portion.scratch,
            reads: attachment.provision.layers.iter().map(read).collect(),
        }
    }

    /// Records the start of a fetch. Call [`Self::release`] when it has ended.
    pub fn fetch(&mut self, node: NodeId, fetch: Fetch) {
        let file = self.files.entry((node, fetch.layer)).or_default();
        file.users += 1;
        file.has_more |= fetch.kept < fetch.bytes;
        if fetch.kept > Bytes::ZERO {
            file.kept = file.kept.max(fetch.from + fetch.kept);
        }
    }

    pub fn evict(&mut self, node: NodeId, layer: Layer) {
        self.files.entry((node, layer)).and_modify(|file| file.kept = Bytes::ZERO);
    }

    /// Empties a node's cache. A file that is still in use is trimmed when it is released.
    pub fn wipe(&mut self, node: NodeId) -> Vec<Trim> {
        let own = self.files.iter_mut().filter(|((at, _), _)| *at == node);
        let empty = |((_, layer), file): (&(NodeId, Layer), &mut CacheFile)| {
            let was_kept = std::mem::take(&mut file.kept) > Bytes::ZERO;
            (was_kept && file.users == 0).then_some((node, *layer, Bytes::ZERO))
        };
        own.filter_map(empty).collect()
    }

    pub fn release(&mut self, node: NodeId, layer: Layer) -> Option<Trim> {
        let file = self.files.get_mut(&(node, layer))?;
        file.users -= 1;
        let is_due =
            file.users == 0 && (std::mem::take(&mut file.has_more) || file.kept == Bytes::ZERO);
        is_due.then_some((node, layer, file.kept))
    }
}
