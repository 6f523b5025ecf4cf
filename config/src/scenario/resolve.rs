//! Checks the layers as a whole, and turns them into a scenario that cannot be wrong.

use sandtable_model::scenario::incidents::Disruption;
use sandtable_model::scenario::{self as model, Backend};
use sandtable_model::units::Span;
use sandtable_model::usage::Usage;

use super::document::{Entry, Origin, Table, Value};
use super::events::Scene;
use super::field::Field;
use super::images::Images;
use super::jobs::Jobs;
use super::{
    Gate, Layers, Scenario, bounds, calibration, cluster, goals, options, quantity, resources,
    supply, workloads,
};
use crate::error::Error;
use crate::scenario::policy::Names;

pub(super) const KEYS: [&str; 17] = [
    "extends",
    "seed",
    "duration",
    "warmup",
    "nodes",
    "scheduler",
    "backends",
    "store",
    "layers",
    "workloads",
    "jobs",
    "pools",
    "projects",
    "cloud",
    "events",
    "goals",
    "check",
];

impl Layers {
    /// Checks every key and value, and reads the traces that the scenario names.
    pub fn resolve(mut self) -> Result<Scenario, Error> {
        let near_miss = self.near_miss.take();
        self.check().map_err(|error| near_miss.into_iter().fold(error, Error::or_help))
    }

    fn check(mut self) -> Result<Scenario, Error> {
        let origin = self.origin.take().unwrap_or_else(|| Origin::flag("scenario".into()));
        self.document
            .entry("seed".into())
            .or_insert_with(|| Entry::new(Value::Number("1".into()), &origin));
        let root = Entry::new(Value::Table(self.document.clone()), &origin);
        let top = Field::new(String::new(), &root).fields(&KEYS)?;
        if let Some(field) = top.get("extends") {
            return Err(field.error("can stand only in a file").help("use --with"));
        }
        let empty = Entry::new(Value::Table(Table::new()), &origin);
        let section = |key: &str| top.get(key).unwrap_or_else(|| Field::new(key.into(), &empty));
        let duration = top.maybe("duration", |field| match field.parse(quantity::span)? {
            Span::ZERO => Err(field.error("must be more than 0, or nothing could arrive")),
            duration => Ok(duration),
        })?;

        let warmup = top.maybe("warmup", |field| match field.parse(quantity::span)? {
            warmup if duration.is_some_and(|duration| warmup >= duration) => {
                Err(field.error("must end before `duration`, or nothing would be measured"))
            }
            warmup => Ok(warmup),
        })?;

        let mut backends = cluster::backends(&section("backends"))?;
        let mut nodes = cluster::node_groups(&section("nodes"), &backends)?;
        let images = Images::read(&section("store"), &section("layers"))?;
        let cloud = top
            .maybe("cloud", |table| supply::cloud(table, &section("nodes"), &mut nodes))?
            .flatten();
        let projects = supply::projects(&section("projects"))?;
        let groups = if nodes.is_empty() { vec![cluster::ideal_node()] } else { nodes.clone() };
        let pools = supply::pools(&section("pools"), (&backends, &images), &groups)?;
        let known = [&workloads::KEYS[..], &resources::WORKLOAD_KEYS, &options::KEYS].concat();
        let tables = section("workloads").tables(&known, "rollouts")?;
        let names: Vec<_> = tables.iter().map(|(name, _)| *name).collect();
        let jobs = Jobs::read(&section("jobs"), &names, duration)?;
        let (mut workloads, mut dropped) = (Vec::new(), Vec::new());
        let ideal = Backend { name: "ideal".into(), ..Backend::default() };
        for (name, fields) in tables {
            let (traces, notes) = (&mut self.traces, &mut self.notes);
            let workload = workloads::workload(name, &fields, (&backends, &images), traces, notes)?;
            let Some(mut workload) = workload else {
                dropped.push(name);
                continue;
            };
            options::read(&mut workload, &fields, (&projects, &pools), notes)?;
            jobs.drive(&mut workload, &fields, duration, notes)?;
            if cloud.is_none() && std::mem::take(&mut workload.options.cloud) > 0.0 {
                notes
                    .push(format!("`{}.cloud` does nothing: there is no cloud", fields.field.path));
            }
            let able = groups.iter().filter(|group| group.runs(workload.backend));
            if workload.options.fork.is_some_and(|fork| fork.is_apart)
                && able.map(|group| group.count).sum::<u32>() < 2
            {
                return Err(fields.require("fork")?.error("needs another node for the children"));
            }
            let backend = backends.get(workload.backend.index()).unwrap_or(&ideal);
            bounds::check(&workload, backend, duration, &fields)?;
            workloads.push(workload);
        }
        if workloads.is_empty() {
            let error = Error::input("the scenario has no workload to run").at(origin.place());
            return Err(
                error.help("add a table such as [workloads.rollouts], with a `count` above 0")
            );
        }
        if nodes.is_empty() {
            // A trace can be asked what it needs. Anything else without nodes is a slip.
            if top.has("nodes") || workloads.iter().any(|w| w.recording().is_none()) {
                let error = Error::input("the scenario has no nodes")
                    .at(section("nodes").entry.origin.place());
                return Err(error.help(
                    "add a table such as [nodes.metal], with `cores` and a `count` above 0",
                ));
            }
            nodes.push(cluster::ideal_node());
        }
        if backends.is_empty() {
            backends.push(ideal);
        }

        let node_count = nodes.iter().map(|group| group.count as usize).sum();
        let names = Names {
            groups: nodes.iter().map(|group| group.name.clone()).collect(),
            workloads: (workloads.iter().chain(pools.iter().map(|pool| &pool.members)))
                .map(|workload| workload.name.clone())
                .collect(),
        };
        let mut model = model::Scenario {
            seed: top.require("seed")?.whole(0..=u64::MAX)?,
            duration,
            scheduler: cluster::scheduler(
                &section("scheduler"),
                node_count,
                names,
                &mut self.notes,
            )?,
            nodes,
            backends,
            workloads,
            store: images.store,
            pools,
            projects,
            cloud,
            incidents: Vec::new(),
        };
        let scene = Scene { model: &model, nodes: &section("nodes"), dropped: &dropped };
        let (incidents, skipped) = scene.events(&section("events"), &mut self.notes)?;
        model.incidents = incidents;
        self.find_moving_memory(&mut model);
        let workloads = dropped.iter().map(|name| format!("workloads.{name}."));
        let dropped: Vec<_> =
            workloads.chain(skipped.iter().map(|name| format!("events.{name}."))).collect();
        self.refuse_idle_changes(&model)?;
        self.note_the_unplaceable(&model);
        let goals = goals::goals(&section("goals"), &model, &dropped, &mut self.notes)?;
        let mut calibrations = calibration::ranges(&section("backends"))?;
        calibrations.resize(model.backends.len(), None);
        let (warmup, prices) =
            (warmup.unwrap_or_default(), super::prices::read(&section("nodes"), &model)?);
        let gate = Gate::read(&section("check"), &model)?;
        let Self { document, about, notes, files, traces, .. } = self;
        Ok(Scenario {
            model,
            warmup,
            goals,
            gate,
            prices,
            calibrations,
            document,
            about,
            notes,
            files,
            converted: traces.converted,
        })
    }

    /// A layer that changes only backends that nothing uses would seem to have no effect.
    fn refuse_idle_changes(&self, model: &model::Scenario) -> Result<(), Error> {
        let used = model.all_workloads().map(|w| model.backends[w.backend.index()].name.as_str());
        let used: std::collections::BTreeSet<&str> = used.collect();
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
    fn find_moving_memory(&mut self, model: &mut model::Scenario) {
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
                (swaps || fork.is_some()) && workload.resources.uses_memory(rules);
            if !workload.resources.moves_memory
                && (swaps || fork.is_some_and(|fork| fork.copies || fork.is_apart))
            {
                self.notes.push(format!(
                    "`{}` has no `resident` memory, so its swaps and copies move no bytes",
                    workload.name
                ));
            }
        }
    }

    fn note_the_unplaceable(&mut self, model: &model::Scenario) {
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
