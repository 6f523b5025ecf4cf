//! What a scenario's restores, forks, swaps and pools ask of a node that has snapshots.

use std::collections::BTreeMap;

use sandtable_model::ids::WorkloadId;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::Scenario;
use sandtable_model::scenario::incidents::{Disruption, Incident};
use sandtable_model::units::Bytes;
use sandtable_real::Setup;
use sandtable_real::coordinator::{Preparation, touched};
use sandtable_real::protocol::Template;

use super::bounds;
use super::calibration::LifecycleExperiment;
use super::store_layout::StoreLayout;
use crate::extremes::Extremes;

/// Returns what a node needs for snapshots, if anything. `here` has only its machine's nodes.
pub fn preparation(here: &Scenario, group: &NodeGroup, setup: &Setup) -> Option<Preparation> {
    let kinds = bounds::kinds(here).filter(|id| group.runs(here.workload(*id).backend));
    let template = |id| {
        let workload = here.workload(id);
        let (memory, shapes) = (Extremes::of(workload).memory, workload.resources.image.clone());
        (id, Template { memory, room: touched(here, id), shapes })
    };
    let templates: BTreeMap<_, _> =
        kinds.clone().filter(|id| has_template(here, *id)).map(template).collect();
    let forks = kinds.clone().any(|id| here.workload(id).options.fork.is_some());
    let swaps = kinds.clone().any(|id| swaps(here, id));
    (setup.has_snapshots() && (forks || swaps || !templates.is_empty())).then(|| Preparation {
        templates,
        swaps,
        room: room(here, setup),
    })
}

/// The most that the layers and snapshots of one machine's nodes take under `tmpdir`.
pub fn shared_files(here: &Scenario, setup: &Setup) -> Bytes {
    let (nodes, layout) = (here.node_count(), StoreLayout::of(here));
    let [all, caches] =
        [0, nodes].map(|made| layout.as_ref().map_or(Bytes::ZERO, |it| it.room(nodes, made)));
    let prepared = here.nodes.iter().find_map(|group| preparation(here, group, setup));
    // A preparation's room has the caches in it already.
    all + Bytes(prepared.map_or(0, |it| it.room.0.saturating_sub(caches.0)))
}

/// Returns the experiment that calibrates the scenario's restores, forks, pauses and resets.
pub fn lifecycle(scenario: &Scenario, setup: &Setup) -> Option<LifecycleExperiment> {
    let affected = bounds::kinds(scenario).filter(|&id| {
        let options = &scenario.workload(id).options;
        let pauses = options.pause_idle.is_some() || preemptions(scenario, id).next().is_some();
        pauses || options.fork.is_some() || has_template(scenario, id)
    });
    let swap = setup.has_snapshots() && affected.clone().any(|id| swaps(scenario, id));
    Some(LifecycleExperiment { memory: affected.map(|id| size(scenario, id, setup)).max()?, swap })
}

/// Whether these sandboxes start from a clean snapshot, or are reset to one, where there are snapshots.
pub fn has_template(scenario: &Scenario, id: WorkloadId) -> bool {
    scenario.workload(id).options.restore || scenario.pool_of(id).is_some()
}

/// The events that pause a workload, and whether each swaps.
pub fn preemptions(scenario: &Scenario, id: WorkloadId) -> impl Iterator<Item = (&Incident, bool)> {
    scenario.incidents.iter().filter_map(move |incident| match &incident.effect {
        Disruption::Pause { workloads, swap } if workloads.contains(&id) => Some((incident, *swap)),
        _ => None,
    })
}

/// Returns the space that one machine's disk must have free, for the snapshots of all its nodes and
/// for what their caches may still take.
fn room(here: &Scenario, setup: &Setup) -> Bytes {
    let of_kind = |id| {
        let workload = here.workload(id);
        let nodes = here.each_node().filter(|group| group.runs(workload.backend)).count() as u64;
        // A child still maps the file that it started from, and so does a sandbox that was swapped
        // in, while it writes the next.
        let each = if swaps(here, id) { 2 } else { u64::from(workload.options.fork.is_some()) };
        let files = bounds::max_alive(here, [runs_in(here, id)].into_iter())
            .saturating_mul(each)
            .saturating_add(bounds::max_open_forks(here, id))
            .saturating_add(if has_template(here, id) { nodes } else { 0 });
        Bytes(if nodes == 0 { 0 } else { files.saturating_mul(size(here, id, setup).0) })
    };
    let caches =
        StoreLayout::of(here).map(|layout| layout.room(here.node_count(), here.node_count()));
    bounds::kinds(here).map(of_kind).fold(caches.unwrap_or_default(), |sum, room| sum + room)
}

fn swaps(scenario: &Scenario, id: WorkloadId) -> bool {
    scenario.workload(id).options.pause_idle.is_some_and(|rule| rule.swap)
        || preemptions(scenario, id).any(|(_, swap)| swap)
}

/// Returns the memory of the largest guest of this kind of sandbox.
fn size(scenario: &Scenario, id: WorkloadId, setup: &Setup) -> Bytes {
    let memory = Extremes::of(scenario.workload(id)).memory;
    setup.guest_memory(memory, touched(scenario, runs_in(scenario, id)))
}

/// Returns the kind of sandbox that a workload runs in: its pool's members, or else its own.
fn runs_in(scenario: &Scenario, id: WorkloadId) -> WorkloadId {
    let members = |pool| WorkloadId((scenario.workloads.len() + pool) as u32);
    scenario.workload(id).options.pool.map_or(id, members)
}

#[cfg(test)]
mod tests {
    use sandtable_real::Runtime;

    use super::*;

    /// Returns the GiB that the first node needs free.
    fn room_for(text: &str) -> u64 {
        let here = crate::presets::layers_from_text(text).unwrap().resolve().unwrap().model;
        preparation(&here, &here.nodes[0], &Runtime::Firecracker.into()).unwrap().room.0 >> 30
    }

    #[test]
    fn the_disk_must_hold_the_snapshots_whose_children_are_queued() {
        let forks = "nodes.n = { cores = 1, cpu_overcommit = 2 }
            [workloads.w]
            memory = '1GiB'
            steps = 1
            fork = { after = 1, children = 1 }";
        // Two are alive. In a burst every child queues behind all the parents.
        for (before, after, open) in [
            ("", "count = 100", 100),
            ("duration = '9500ms'", "arrivals.every = '1s'", 10),
            ("duration = '1h'", "arrivals.closed = 3", 3),
            ("duration = '1h'\njobs.j = { batch = 8, train = '1s' }", "", 8),
            ("duration = '1h'\njobs.j = { batch = 8, train = '1s', wait_for = '50%' }", "", 2 * 8),
            ("scheduler.when_full = 'reject'", "count = 100", 2),
        ] {
            let room = room_for(&format!("{before}\n{forks}\n{after}"));
            assert_eq!(room, 2 + open, "{before} {after}");
        }
    }

    #[test]
    fn the_disk_must_also_hold_the_caches_and_the_snapshots_of_other_nodes() {
        let scenario = "backends = { a = {}, b = {} }
            nodes = { a = { cores = 1, backends = ['a'] }, b = { cores = 1, backends = ['b'] } }
            layers.l.size = '8GiB'
            workloads.a = { backend = 'a', count = 1, restore = true, memory = '1GiB', image = 'l' }
            workloads.b = { backend = 'b', count = 1, restore = true, memory = '2GiB' }";
        assert_eq!(room_for(scenario), 1 + 2 + 2 * 8);
    }
}
