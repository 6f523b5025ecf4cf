//! What each sandbox on a node is to touch and read, as the model has said, in which member of a pool it
//! does so, and which layers are in use.
//!
//! A guest reads only through the cache's files, so they also take the bytes that the model fetches
//! without keeping. Those are cut off again once nothing on the node uses their layer.

use std::collections::HashMap;

use sandtable_model::action::Fetch;
use sandtable_model::ids::{NodeId, SandboxId, WorkloadId};
use sandtable_model::resources::{Layer, Loading, Needs, Portion};
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::units::Bytes;

use crate::protocol::{Accesses, Mount, Priority, Provision};

pub(super) struct Attachments<'a> {
    scenario: &'a Scenario,
    has_classes: bool,
    /// Those with an resources, from when the model begins their create until they end.
    sandboxes: HashMap<SandboxId, Attachment>,
    /// The member that each pooled request has.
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
    /// Sandboxes and fetches.
    users: u32,
    kept: Bytes,
    has_more: bool,
}

/// A layer on a node, and how much of its start is to stay.
pub(super) type Trim = (NodeId, Layer, Bytes);

/// The workloads whose requests run in these members of a pool. Other sandboxes have none.
pub fn borrowers(scenario: &Scenario, members: WorkloadId) -> impl Iterator<Item = &Workload> {
    let pool = scenario.pool_of(members);
    scenario.workloads.iter().filter(move |it| pool.is_some() && it.options.pool == pool)
}

/// The most memory that one of these sandboxes may have touched, with any request that borrows it.
pub fn touched(scenario: &Scenario, id: WorkloadId) -> Bytes {
    own(scenario.workload(id)) + lent(scenario, id)
}

fn own(Workload { resources, .. }: &Workload) -> Bytes {
    resources.resident.largest() + resources.growth.largest() + resources.scratch.largest()
}

fn lent(scenario: &Scenario, members: WorkloadId) -> Bytes {
    borrowers(scenario, members).map(own).max().unwrap_or_default()
}

impl<'a> Attachments<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let has_classes = scenario.all_workloads().any(|it| it.resources.is_best_effort);
        let (sandboxes, leases, files) = Default::default();
        Self { scenario, has_classes, sandboxes, leases, files }
    }

    pub fn attach(&mut self, id: SandboxId, node: NodeId, kind: WorkloadId, needs: Needs) {
        let (scenario, workload) = (self.scenario, self.scenario.workload(kind));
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

    /// Gives what the request has resident from its start, for its member to touch.
    pub fn lease(&mut self, id: SandboxId, member: SandboxId) -> Bytes {
        self.leases.insert(id, member);
        self.sandboxes.get(&id).map(|attachment| attachment.provision.resident).unwrap_or_default()
    }

    /// The sandbox that its actions run in.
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

    pub fn accesses(&self, id: SandboxId, portion: Portion) -> Accesses {
        let Some(attachment) = self.sandboxes.get(&id) else { return Accesses::default() };
        let read = |mount: &Mount| portion.length(self.scenario.store.shape(mount.layer).common);
        Accesses {
            growth: portion.length(attachment.growth),
            scratch: portion.scratch,
            reads: attachment.provision.layers.iter().map(read).collect(),
        }
    }

    /// [`Attachments::release`] must follow when it has ended.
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

    /// Empties a node's cache. The files that are still in use go when they no longer are.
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
