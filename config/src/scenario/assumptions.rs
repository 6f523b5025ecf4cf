//! What a scenario assumes and what it leaves ideal, for its report.

use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::incidents::Disruption;
use sandtable_model::scenario::{Backend, WhenFull, Workload};

use super::declare::reference;
use super::document::{self, Entry, Table};
use super::nodes::NodeKeys;
use super::{Scenario, merge, print};

/// One table of the resolved scenario.
pub struct Section {
    /// Such as `nodes.metal`; empty for the keys at the top.
    pub heading: String,
    pub settings: Vec<Setting>,
}

pub struct Setting {
    pub key: String,
    /// As TOML.
    pub value: String,
    /// Where it comes from, if the scenario says. It begins with published, measured or assumed.
    pub label: Option<String>,
}

impl Scenario {
    /// The node groups, backends and workloads that take part, as in `nodes.metal`.
    pub fn tables_in_force(&self) -> std::collections::BTreeSet<String> {
        let model = &self.model;
        let used = model.all_workloads().map(|w| &model.backends[w.backend.index()]);
        let used = used.flat_map(Backend::on_each_host).map(|it| ("backends", &it.name));
        let named = (model.nodes.iter().map(|group| ("nodes", &group.name)))
            .chain(model.workloads.iter().map(|workload| ("workloads", &workload.name)))
            .chain(used)
            .chain(
                model
                    .workloads
                    .iter()
                    .filter_map(|w| Some(("jobs", &w.options.job.as_ref()?.name))),
            )
            .chain(model.fleets.iter().map(|fleet| ("inference", &fleet.name)))
            .chain(
                model
                    .workloads
                    .iter()
                    .flat_map(|w| &w.options.phases)
                    .map(|it| ("phases", &it.name)),
            )
            .chain(model.pools.iter().map(|pool| ("pools", &pool.name)))
            .chain(model.projects.iter().map(|project| ("projects", &project.name)))
            .chain(model.incidents.iter().map(|incident| ("events", &incident.name)))
            .chain(
                model
                    .workloads
                    .iter()
                    .flat_map(|w| w.resources.image.iter().chain(&w.resources.pack))
                    .map(|shape| ("layers", &model.store.layers[*shape as usize].name)),
            );
        named.map(|(kind, name)| document::dotted(&[kind, name])).collect()
    }

    /// The settings in force, without the goals, and without the tables that take no part.
    pub fn settings(&self) -> Vec<Section> {
        let (in_force, (document, _)) = (self.tables_in_force(), self.portable_document());
        let section = |heading: String, table: &Table| {
            let is_shown =
                |(_, entry): &(_, &Entry)| !heading.is_empty() || entry.table().is_none();
            let settings = table.iter().filter(is_shown).map(|(key, entry)| Setting {
                key: document::dotted(&[key]),
                value: entry.value.to_string(),
                label: entry.label.clone(),
            });
            Section { settings: settings.collect(), heading }
        };
        let mut sections = vec![section(String::new(), &document)];
        for (kind, table) in print::tables(&document) {
            if merge::is_named(&[kind]) {
                let named = table.iter().map(|(name, it)| (document::dotted(&[kind, name]), it));
                let named = named.filter(|(heading, _)| in_force.contains(heading));
                sections
                    .extend(named.filter_map(|(heading, it)| Some(section(heading, it.table()?))));
            } else if !["goals", "check"].contains(&kind) {
                sections.push(section(kind.into(), table));
            }
        }
        sections
    }

    /// What the scenario leaves out, and so has no limit, no cost or no delay: one sentence each.
    pub fn left_ideal(&self, is_real: bool) -> Vec<String> {
        let model = &self.model;
        let mut ideal = Vec::new();
        let mut list = |what: &str, names: Vec<&str>| {
            if !names.is_empty() {
                let more =
                    names.len().checked_sub(6).filter(|n| *n > 0).map(|n| format!(" and {n} more"));
                ideal.push(format!(
                    "{what} {}{}.",
                    names[..names.len().min(6)].join(", "),
                    more.unwrap_or_default()
                ));
            }
        };
        let groups = |lacks: &dyn Fn(&NodeGroup) -> bool| {
            let groups = model.nodes.iter().filter(|group| group.cores.is_some() && lacks(group));
            groups.map(|group| group.name.as_str()).collect()
        };
        let uses_storage = model.workloads.iter().any(|workload| workload.resources.uses_storage());
        let declared = reference::schema::<NodeKeys>();
        for (name, key) in declared["properties"].as_object().into_iter().flatten() {
            let written = |group: &NodeGroup| {
                self.document.get("nodes")?.table()?.get(&group.name)?.table()?.get(name)
            };
            if let Some(words) =
                key["x-ideal"].as_str().filter(|_| uses_storage || key["x-storage"] != true)
            {
                list(words, groups(&|group| written(group).is_none()));
            }
        }
        let workloads = |lacks: &dyn Fn(&Workload) -> bool| {
            model.workloads.iter().filter(|w| lacks(w)).map(|w| w.name.as_str()).collect()
        };
        list("There is no image to load for", workloads(&|w| w.resources.image.is_empty()));
        list(
            "No memory is resident, so overcommit is always safe, for",
            workloads(&|w| !w.resources.uses_memory(&model.backends[w.backend.index()].memory)),
        );
        if !is_real {
            list(
                "A busy thread slows no other that has a hardware thread, on the nodes of",
                groups(&|g| g.interference == Default::default()),
            );
        }
        let mut used: Vec<_> = model.workloads.iter().map(|workload| workload.backend).collect();
        used.sort_unstable();
        used.dedup();
        let free = |cost: fn(&sandtable_model::scenario::Backend) -> bool| {
            used.iter()
                .map(|id| &model.backends[id.index()])
                .filter(|b| cost(b))
                .map(|b| b.name.as_str())
                .collect()
        };
        if is_real {
            ideal.push("Costs are not among them: this run ignored its backends', and paid what the host charged.".into());
        } else if self.has_backends() {
            list("A create costs nothing on the backend", free(|backend| backend.create.is_zero()));
            list(
                "Starting a command costs nothing on the backend",
                free(|backend| backend.exec.is_zero()),
            );
            list("A stop costs nothing on the backend", free(|backend| backend.stop.is_zero()));
            let backend = |w: &Workload| &model.backends[w.backend.index()];
            let touches = |w: &Workload| w.resources.uses_memory(&backend(w).memory);
            list(
                "Touching memory takes no CPU time for",
                workloads(&|w| touches(w) && backend(w).touch.is_none()),
            );
            list(
                "Reading a layer takes no CPU time for",
                workloads(&|w| !w.resources.image.is_empty() && backend(w).read.is_none()),
            );
        } else {
            ideal.push(
                "Creates, stops and the start of a command cost nothing: there is no backend."
                    .into(),
            );
        }
        ideal.extend(self.free_snapshots().into_iter().filter(|_| !is_real));
        let scheduler = &model.scheduler;
        let instant =
            if scheduler.decision.is_some() { "Messages" } else { "Placement and messages" };
        let failures = if model.incidents.is_empty() {
            "no node fails"
        } else {
            "nothing fails but by an event"
        };
        let timeless = format!("{instant} take no time, and {failures}.");
        let others = [
            (
                model.nodes[0].cores.is_none() && model.hosted().is_none() && !is_real,
                "There is no cluster: CPU, memory and start slots are never short.",
            ),
            (
                model.hosted().is_some(),
                "A hosted sandbox pays its backend's costs, and no other sandbox slows it.",
            ),
            (
                scheduler.probe_interval.or(scheduler.pull_interval).is_none(),
                "The scheduler's view of the nodes is always exact.",
            ),
            (
                scheduler.when_full == WhenFull::Queue && scheduler.queue_timeout.is_none(),
                "A sandbox waits in the queue for as long as it takes.",
            ),
            (!is_real, &timeless),
            (
                uses_storage && model.store.bandwidth.is_none(),
                "The store's bandwidth has no limit.",
            ),
        ];
        ideal.extend(
            others.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned()),
        );
        ideal
    }

    /// The operations on snapshots that are used, and have no cost of their own.
    fn free_snapshots(&self) -> std::collections::BTreeSet<String> {
        let (model, mut sentences) = (&self.model, std::collections::BTreeSet::new());
        let preempts = model
            .incidents
            .iter()
            .any(|incident| matches!(incident.effect, Disruption::Pause { .. }));
        for Workload { options, backend, .. } in model.all_workloads() {
            let (backend, pauses) =
                (&model.backends[backend.index()], preempts || options.pause_idle.is_some());
            let free = [
                (
                    (options.restore || options.fork.is_some() && backend.child.is_none())
                        && backend.restore.is_none(),
                    "A restore costs as much as a create.",
                ),
                (
                    options.fork.is_some() && backend.fork.is_zero(),
                    "A fork does not stall its parent.",
                ),
                (pauses && backend.pause.is_zero(), "A pause costs nothing."),
                (pauses && backend.resume.is_zero(), "A resume costs nothing."),
                (
                    options.pool.is_some_and(|pool| model.pools[pool].reset.is_zero()),
                    "A member's reset costs nothing.",
                ),
            ];
            sentences.extend(
                free.into_iter().filter(|(is_free, _)| *is_free).map(|(_, text)| text.to_owned()),
            );
        }
        sentences
    }
}

/// Returns the node groups that overcommit memory for a workload which states no `resident` memory,
/// and so can never run out.
pub fn blind_overcommit(scenario: &sandtable_model::scenario::Scenario) -> Vec<&str> {
    let blind = scenario.workloads.iter().filter(|workload| workload.resources.resident.is_zero());
    let groups = scenario.nodes.iter().filter(|group| {
        group.memory.is_some_and(|memory| group.capacity.memory > memory)
            && blind.clone().any(|workload| group.runs(workload.backend))
    });
    groups.map(|group| group.name.as_str()).collect()
}
