//! Declares the top level of a scenario, and turns the merged layers into the model's scenario.

use sandtable_model::scenario::incidents::Disruption;
use sandtable_model::scenario::{self as model, Backend};
use sandtable_model::units::Span;
use sandtable_model::usage::Usage;

use super::autoscale::AutoscaleKeys;
use super::backends::BackendKeys;
use super::declare::Key;
use super::declare::values::*;
use super::document::{Entry, Origin, Value};
use super::events::{EventKeys, EventScope};
use super::gate::CheckKeys;
use super::hosted::{self, HostedKeys};
use super::images::{Images, LayerKeys, StoreKeys};
use super::inference::{self, FleetKeys};
use super::jobs::{JobKeys, Jobs};
use super::nodes::{self, NodeKeys};
use super::phases::{PhaseKeys, PhaseTables, Verifiers};
use super::policy::Names;
use super::scheduler::SchedulerKeys;
use super::serving::ServeKeys;
use super::supply::{self, CloudKeys, PoolKeys, ProjectKeys};
use super::workloads::{Known, WorkloadKeys};
use super::{Gate, Layers, Scenario, bounds, goals, prices, quantity};
use crate::error::Error;

crate::keys! {
    /// # Scenario keys
    /// A key with no default is off, free or unlimited until it is set.
    pub struct ScenarioKeys {
        /// The file has this format version.
        format: Option<Whole<1>> => "1",
        /// The file is laid over this preset or relative path.
        extends: Option<String> => "",
        /// All random draws follow from this.
        seed: Whole<0> = 1,
        /// The clock stops here, even if work is left.
        duration: Option<RunLength> => "",
        /// The figures leave out this much of the start.
        warmup: TimeSpan = 0,
        /// Each table is a group of like nodes.
        nodes: Named<NodeKeys> = {},
        /// The scheduler places sandboxes on nodes.
        scheduler: SchedulerKeys = {},
        /// A backend says what a kind of sandbox costs.
        backends: Named<BackendKeys> = {},
        /// The store serves layers to the nodes.
        store: StoreKeys = {},
        /// An image is a stack of layers.
        layers: Named<LayerKeys> = {},
        /// A workload is a stream of like sandboxes.
        workloads: Named<WorkloadKeys> = {},
        /// A phase is a part of the steps of a sandbox.
        phases: Named<PhaseKeys> = {},
        /// An RL job asks for batches of rollouts.
        jobs: Named<JobKeys> = {},
        /// An inference fleet generates the turns of a model.
        inference: Named<FleetKeys> = {},
        /// A pool lends out warm sandboxes.
        pools: Named<PoolKeys> = {},
        /// A project is a tenant with a quota.
        projects: Named<ProjectKeys> = {},
        /// The cloud rents nodes on demand.
        cloud: Option<CloudKeys> => "",
        /// An autoscaler sizes one node group.
        autoscale: OrFalse<AutoscaleKeys> = false,
        /// A provider hosts sandboxes: all, or those that the nodes have no room for.
        hosted: Option<HostedKeys> => "",
        /// An event is one failure or preemption.
        events: Named<EventKeys> = {},
        /// Each bounds a figure, as in `makespan_s = "< 1h"`.
        #[allow(dead_code, reason = "a goal's unit depends on its figure, so `goals` reads the table")]
        goals: OpenTable = {},
        /// `sim check` compares a run with a baseline.
        check: CheckKeys = {},
        /// `sim serve` answers a live program.
        serve: ServeKeys = {},
    }
}

crate::quantities! {
    RunLength(Span), "time": |text| {
        positive(quantity::span(text)?).map_err(|problem| problem + ", or nothing could arrive")
    };
}

impl Layers {
    /// Checks every key and value, and reads the traces that the scenario names.
    pub fn resolve(mut self) -> Result<Scenario, Error> {
        let typo_help = self.typo_help.take();
        self.check().map_err(|error| typo_help.into_iter().fold(error, Error::or_help))
    }

    fn check(mut self) -> Result<Scenario, Error> {
        let origin = self.origin.take().unwrap_or_else(|| Origin::flag("scenario".into()));
        let root = Entry::new(Value::Table(self.document.clone()), &origin);
        let top = Key::new("", &root);
        let mut keys: ScenarioKeys = top.read()?;
        let host_costs: Named<BackendKeys>;
        (host_costs, keys.backends) =
            keys.backends.into_iter().partition(|(_, it)| it.of.is_some() || it.nodes.is_some());
        // Each file's own `format` and `extends` were removed as it was read, so a flag set these.
        if keys.extends.is_some() {
            return Err(top.at("extends").error("can stand only in a file").help("use --with"));
        } else if keys.format.is_some() {
            return Err(top.at("format").error("can stand only in a file"));
        }
        let seed = Entry::new(Value::Number(keys.seed.0.to_string()), &origin);
        self.document.entry("seed".into()).or_insert(seed);
        if keys.duration.is_some_and(|duration| keys.warmup.0 >= duration.0) {
            let problem = "must end before `duration`, or nothing would be measured";
            return Err(top.at("warmup").error(problem));
        }

        let mut model = self.model(&keys, &top)?;
        super::backends::add_hosts(&host_costs, &top.at("backends"), &mut model)?;
        let scope = EventScope { model: &model, nodes: &keys.nodes, workloads: &keys.workloads };
        let (incidents, skipped) =
            scope.events(&keys.events, &top.at("events"), &mut self.notes)?;
        model.incidents = incidents;
        self.mark_moving_memory(&mut model);
        self.refuse_unused_backend_changes(&model)?;
        self.note_unplaceable_workloads(&model);

        let dropped = keys.workloads.iter().filter(|(_, keys)| keys.is_dropped());
        let dropped = dropped.map(|(name, _)| format!("workloads.{name}."));
        let left_out = goals::LeftOut {
            prefixes: dropped.chain(skipped.iter().map(|name| format!("events.{name}."))).collect(),
            supply: goals::absent_supply(&top, &model),
        };
        let mut calibrations: Vec<_> =
            keys.backends.values().map(BackendKeys::calibrated_range).collect();
        calibrations.resize(model.backends.len(), None);
        let prices = prices::read(&keys, &top, &model)?;
        let templates = keys.workloads.iter().filter(|(_, keys)| !keys.is_dropped());
        let templates =
            templates.filter_map(|(name, it)| Some((name.clone(), it.template.clone()?)));
        Ok(Scenario {
            serving: keys.serve.serving(&top.at("serve"), templates.collect())?,
            warmup: keys.warmup.0,
            goals: goals::goals(top.get("goals"), &model, &prices, &left_out, &mut self.notes)?,
            gate: Gate::new(&keys.check, &top.at("check"), &model, &prices)?,
            prices,
            model,
            calibrations,
            document: self.document,
            only_starts: false,
            about: self.about,
            notes: self.notes,
            files: self.files,
            converted: self.traces.converted,
        })
    }

    /// Returns the model's scenario without its events.
    fn model(&mut self, keys: &ScenarioKeys, top: &Key<'_>) -> Result<model::Scenario, Error> {
        let duration = keys.duration.map(|it| it.0).or(self.is_serving.then_some(Span::LIMIT));
        let notes = &mut self.notes;
        let mut backends: Vec<_> =
            keys.backends.iter().map(|(name, it)| it.backend(name)).collect();
        let mut nodes = nodes::groups(&keys.nodes, &top.at("nodes"), &backends)?;
        let images = Images::new(&keys.store, &keys.layers, &top.at("layers"))?;
        let cloud = match &keys.cloud {
            Some(cloud) => cloud.cloud(&top.at("cloud"), &keys.nodes, &mut nodes)?,
            None => None,
        };
        if let Some(autoscale) = keys.autoscale.get() {
            autoscale.apply(&top.at("autoscale"), &keys.nodes, &mut nodes, notes)?;
        }
        let overflow = keys.hosted.as_ref().map(|it| it.provide(top, &mut nodes)).transpose()?;
        let cloud = cloud.or(overflow.flatten());
        let has_nodes = !nodes.is_empty();
        nodes.extend((!has_nodes).then(nodes::ideal));
        let projects = supply::projects(&keys.projects, &top.at("projects"))?;
        let fleets = inference::fleets(&keys.inference, top, &keys.workloads, notes)?;
        let phases = PhaseTables(&keys.phases, &top.at("phases"));
        notes.extend(phases.unused(&keys.workloads));
        let verifiers = Verifiers::new(&keys.workloads, &top.at("workloads"))?;
        let known = Known {
            phases,
            backends: &backends,
            images: &images,
            projects: &projects,
            fleets: &fleets,
            pools: &[],
            has_swap: nodes.iter().any(|group| group.storage.swap.is_some()),
        };
        let pools = supply::pools(&keys.pools, &top.at("pools"), known, &nodes)?;
        let known = Known { pools: &pools, ..known };
        let jobs = Jobs::new(&keys.jobs, &top.at("jobs"), &keys.workloads, duration)?;
        let ideal = Backend { name: "ideal".into(), ..Backend::default() };
        let mut workloads = Vec::new();
        for (name, keys) in keys.workloads.iter().filter(|(_, keys)| !keys.is_dropped()) {
            let key = top.at("workloads").at(name);
            let mut workload = keys.workload(name, &key, known, &mut self.traces, notes)?;
            verifiers.attach(workloads.len(), &mut workload);
            jobs.attach(&mut workload, &key, duration, notes)?;
            hosted::admit(&mut workload, &key, &nodes)?;
            if cloud.is_none() && std::mem::take(&mut workload.options.cloud) > 0.0 {
                notes.extend(key.ignored(&["cloud"], ": there is no cloud"));
            }
            let able = nodes.iter().filter(|group| group.runs(workload.backend));
            if workload.options.fork.is_some_and(|fork| fork.is_apart)
                && able.map(|group| group.count).sum::<u32>() < 2
            {
                return Err(key.at("fork").error("needs another node for the children"));
            }
            let backend = backends.get(workload.backend.index()).unwrap_or(&ideal);
            bounds::check(&workload, backend, duration, &key)?;
            workloads.push(workload);
        }
        if workloads.is_empty() {
            let help = "add a table such as [workloads.rollouts], with a `count` above 0";
            return Err(Error::input("the scenario has no workload to run")
                .at(top.place())
                .help(help));
        }
        // Traces may run on the ideal node, which shows what they need.
        let needs_nodes = !self.may_lack_nodes && workloads.iter().any(|w| w.recording().is_none());
        if !has_nodes && (top.has("nodes") || needs_nodes) {
            let help = "add a table such as [nodes.metal], with `cores` and a `count` above 0";
            return Err(Error::input("the scenario has no nodes")
                .at(top.at("nodes").place())
                .help(help));
        }
        backends.extend(backends.is_empty().then_some(ideal));
        let node_count = nodes.iter().map(|group| u64::from(group.count)).sum();
        let all_workloads = workloads.iter().chain(pools.iter().map(|pool| &pool.members));
        let policy =
            (Names::new(&nodes, all_workloads, &projects, &images.store), &self.policies[..]);
        Ok(model::Scenario {
            seed: keys.seed.0,
            duration,
            scheduler: keys.scheduler.scheduler(&top.at("scheduler"), node_count, policy, notes)?,
            nodes,
            backends,
            workloads,
            store: images.store,
            pools,
            projects,
            cloud,
            incidents: Vec::new(),
            fleets,
            revision: sandtable_model::REVISION,
        })
    }

    /// Refuses a layer that changes only unused backends, since it would seem to have no effect.
    fn refuse_unused_backend_changes(&self, model: &model::Scenario) -> Result<(), Error> {
        let used = model.all_workloads().map(|w| &model.backends[w.backend.index()]);
        let used = used.flat_map(Backend::on_each_host);
        let used: std::collections::BTreeSet<&str> = used.map(|it| it.name.as_str()).collect();
        for (origin, names) in &self.backend_changes {
            if let Some(name) =
                names.first().filter(|_| !names.iter().any(|n| used.contains(n.as_str())))
            {
                let error = Error::input(format!(
                    "this changes only the backend `{name}`, which no workload uses"
                ));
                return Err(error.at(origin.place()).suggest(name, used));
            }
        }
        Ok(())
    }

    /// Marks the workloads whose memory a swap or a fork carries.
    fn mark_moving_memory(&mut self, model: &mut model::Scenario) {
        let has_swap = model.has_swap();
        for (id, workload) in (0..).map(sandtable_model::ids::WorkloadId).zip(&mut model.workloads)
        {
            let swaps_out = |effect: &Disruption| match effect {
                Disruption::Pause { workloads, swap } => *swap && workloads.contains(&id),
                _ => false,
            };
            let swaps = workload.options.pause_idle.is_some_and(|rule| rule.swap)
                || model.incidents.iter().any(|incident| swaps_out(&incident.effect));
            let (fork, rules) =
                (workload.options.fork, &model.backends[workload.backend.index()].memory);
            workload.resources.moves_memory =
                (swaps || fork.is_some() || workload.has_live_client())
                    && workload.resources.uses_memory(rules);
            let member = workload.options.pool.map(|pool| &model.pools[pool].members);
            let may_fault = has_swap
                && member.into_iter().chain([&*workload]).any(|it| it.resources.uses_memory(rules));
            if !workload.resources.moves_memory
                && (swaps || fork.is_some_and(|fork| fork.copies || fork.is_apart))
            {
                self.notes.push(format!(
                    "`{}` has no `resident` memory, so its swaps and copies move no bytes",
                    workload.name
                ));
            }
            workload.resources.moves_memory |= may_fault;
        }
    }

    fn note_unplaceable_workloads(&mut self, model: &model::Scenario) {
        for workload in model.workloads.iter().filter(|w| w.recording().is_none()) {
            let smallest = Usage::of(workload.cpu.smallest(), workload.memory.smallest());
            if !model
                .nodes
                .iter()
                .any(|group| group.runs(workload.backend) && smallest.within(group.capacity))
            {
                self.notes
                    .push(format!("no node could ever hold a sandbox of `{}`", workload.name));
            }
        }
    }
}
