//! Refuses by name the keys that a real world cannot carry out.

use std::collections::BTreeSet;

use sandtable_model::ids::WorkloadId;
use sandtable_model::resources::{CpuInterference, PageCache};
use sandtable_model::scenario::incidents::Disruption;
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::units::Bytes;
use sandtable_real::coordinator::touched;
use sandtable_real::{Runtime, Setup};

use super::bounds;
use super::inventory::Target;
use super::snapshots;
use crate::error::Error;
use crate::extremes::Extremes;
use crate::scenario::dotted;
use crate::words;

/// Each refused key, the reason, and a value that would be accepted.
#[derive(Default)]
struct Refusals(BTreeSet<(String, String, Option<&'static str>)>);

/// Fails if the scenario uses such a key. `hosts_of` returns the hosts that may take a workload,
/// and `spans_machines` whether two of its sandboxes may be on different machines.
pub fn check<'a>(
    scenario: &Scenario,
    serves: bool,
    hosts_of: impl Fn(&Workload) -> Vec<&'a Target>,
    spans_machines: impl Fn(&Workload) -> bool,
) -> Result<(), Error> {
    let mut refusals = Refusals::default();
    refusals.find_in_nodes(scenario);
    for id in bounds::kinds(scenario) {
        let workload = scenario.workload(id);
        refusals.find_in_storage(scenario, workload);
        refusals.find_in_memory(scenario, workload);
        refusals.find_in_trace(workload);
        refusals.find_in_options(scenario, workload, spans_machines(workload));
        for target in hosts_of(workload) {
            refusals.find_in_guest(scenario, id, &target.host.setup);
            if !serves || target.host.setup.linux.is_none() {
                refusals.find_in_snapshots(scenario, id, &target.host.setup);
            }
        }
    }
    refusals.verdict("a real world")
}

/// Fails if the scenario has hosted sandboxes, which only the simulator has a provider for.
pub fn check_hosted(scenario: &Scenario) -> Result<(), Error> {
    let mut refusals = Refusals::default();
    let why = "it has no provider to hand sandboxes to";
    refusals.add(scenario.hosted().is_some(), &["hosted", "max_sandboxes"], why, Some("0"));
    refusals.verdict("a real world")
}

/// Fails if the scenario asks of an E2B-compatible service what its API does not offer. Its nodes
/// are no such thing: they say what a simulation is to take the service for.
pub fn check_service(whole: &crate::scenario::Scenario) -> Result<(), Error> {
    let (mut refusals, scenario) = (Refusals::default(), &whole.model);
    check_hosted(scenario)?;
    for (table, why) in [
        ("scheduler", "it places and queues by itself"),
        ("projects", "it has quotas of its own"),
        ("pools", "it has no pools to lease from"),
        ("cloud", "it has nodes of its own"),
        ("autoscale", "it has nodes of its own"),
    ] {
        whole.keys_in(table).for_each(|key| refusals.add(true, &[table, key], why, None));
    }
    for incident in &scenario.incidents {
        let is_used = !matches!(incident.effect, Disruption::Vanish { .. });
        refusals.add(is_used, &["events", &incident.name], "its API causes no such event", None);
    }
    for workload @ Workload { name, resources, options, .. } in &scenario.workloads {
        refusals.find_in_trace(workload);
        refusals.find_in_memory(scenario, workload);
        let (own, commands) =
            ("it decides that by itself", "a sandbox uses only what its commands do");
        for (is_used, key, why, value) in [
            (!resources.image.is_empty(), "image", "a template has its own image", None),
            (resources.pack.is_some(), "pack", "it takes no layers", None),
            (!resources.writes.is_zero(), "writes", commands, Some("0")),
            (!resources.reads.is_zero(), "reads", commands, Some("0")),
            (resources.cpu_limit.is_some(), "cpu_limit", own, Some("false")),
            (!resources.resident.is_zero(), "resident", commands, Some("0")),
            (!resources.growth.is_zero(), "growth", commands, Some("0")),
            (!resources.scratch.is_zero(), "scratch", commands, Some("0")),
            (resources.is_best_effort, "class", own, Some("normal")),
            (options.restore, "restore", own, Some("false")),
            (
                options.fork.is_some_and(|it| it.copies || it.is_apart),
                "fork",
                "it decides where children go, and how",
                None,
            ),
        ] {
            refusals.add(is_used, &["workloads", name, key], why, value);
        }
    }
    refusals.verdict("an E2B-compatible service")
}

impl Refusals {
    fn verdict(self, world: &str) -> Result<(), Error> {
        let Self(found) = self;
        if found.is_empty() {
            return Ok(());
        }
        let reasons: Vec<_> =
            found.iter().map(|(key, why, _)| format!("`{key}` ({why})")).collect();
        let flags = found.iter().map(|(key, _, value)| Some(format!("--set {key}={}", (*value)?)));
        let help = match flags.collect::<Option<Vec<_>>>() {
            Some(flags) => format!("this would run: {}", flags.join(" ")),
            None => "change that in the scenario, or run it in the simulator".into(),
        };
        Err(Error::input(format!("{world} cannot carry out {}", reasons.join("; "))).help(help))
    }

    fn find_in_trace(&mut self, workload: &Workload) {
        let overlaps = workload.recording().is_some_and(|recording| recording.outline.has_overlaps);
        let why = "its commands overlap, and a real sandbox runs one at a time";
        self.add(overlaps, &["workloads", &workload.name, "trace"], why, None);
        let why = "it replays a live program, whose pauses and snapshots only the simulator plays; \
            `sim trace fit` keeps its commands";
        self.add(workload.has_live_client(), &["workloads", &workload.name, "trace"], why, None);
    }

    fn add(&mut self, is_used: bool, path: &[&str], why: &str, value: Option<&'static str>) {
        self.0.extend(is_used.then(|| (dotted(path), why.into(), value)));
    }

    fn find_in_nodes(&mut self, scenario: &Scenario) {
        for group in &scenario.nodes {
            let CpuInterference { sibling_speed, busy_speed, collisions, core_scheduling } =
                group.interference;
            for (is_used, key, value) in [
                (sibling_speed != 1.0, "sibling_speed", "100%"),
                (busy_speed != 1.0, "busy_speed", "100%"),
                (collisions != 0.0, "collisions", "0%"),
                (core_scheduling, "core_scheduling", "false"),
            ] {
                let why = "a node's cores are as its host has them";
                self.add(is_used, &["nodes", &group.name, key], why, Some(value));
            }
            let (storage, key) = (group.storage, |key| ["nodes", &group.name, key]);
            let why = "a node has the disk of its host";
            self.add(storage.iops.is_some(), &key("iops"), why, Some("false"));
            self.add(storage.swap.is_some(), &key("swap"), "only its host can swap", Some("0"));
        }
        for incident in &scenario.incidents {
            let is_used = matches!(incident.effect, Disruption::Slow { .. });
            let why = "a node has the speed of its host";
            self.add(is_used, &["events", &incident.name, "slow"], why, None);
        }
    }

    fn find_in_storage(&mut self, scenario: &Scenario, workload: &Workload) {
        let Workload { name, resources, .. } = workload;
        let why = "a guest reads only its image and what its commands do";
        self.add(!resources.reads.is_zero(), &["workloads", name, "reads"], why, Some("0"));
        let why = "the store takes no new layers";
        self.add(resources.pack.is_some(), &["workloads", name, "pack"], why, None);
        for shape in resources.image.iter().map(|shape| &scenario.store.layers[*shape as usize]) {
            let why = "nodes fetch only from the store";
            self.add(scenario.store.peers, &["store", "peers"], why, Some("false"));
            let why = "layers are mounted as they are stored";
            self.add(shape.unpack.is_some(), &["layers", &shape.name, "unpack"], why, None);
            let (key, why) = (["layers", &shape.name, "overlap"], "all guests read the same bytes");
            self.add(shape.private > Bytes::ZERO, &key, why, Some("100%"));
        }
    }

    fn find_in_memory(&mut self, scenario: &Scenario, workload: &Workload) {
        let backend = &scenario.backends[workload.backend.index()];
        let (rules, key) = (backend.memory, |key| ["backends", &backend.name, key]);
        let why = "a sandbox has the overhead of its runtime";
        self.add(rules.overhead > Bytes::ZERO, &key("overhead"), why, Some("0"));
        let (why, key_of_its_own) = (
            "a sandbox leaves only what its commands do",
            ["workloads", &workload.name, "cleanup"],
        );
        self.add(workload.resources.cleanup.0 > 0, &key_of_its_own, why, Some("0"));
        let why = "guests report no free pages";
        self.add(rules.reclaim.is_some(), &key("reclaim"), why, Some("false"));
        let is_used = rules.page_cache == PageCache::Guest && !workload.resources.image.is_empty();
        self.add(is_used, &key("page_cache"), "guests map the host's pages", Some("host"));
    }

    fn find_in_options(&mut self, scenario: &Scenario, workload: &Workload, spans_machines: bool) {
        let Workload { name, resources, options, .. } = workload;
        let (forks, key) = (options.fork.is_some(), |key| ["workloads", name, key]);
        let why = "a real sandbox is limited to the whole cores of its `cpu`";
        self.add(resources.cpu_limit.is_some(), &key("cpu_limit"), why, Some("false"));
        let why = "a child may be placed on another host, and no snapshot crosses a network";
        self.add(forks && spans_machines, &key("fork"), why, Some("false"));
        let spreads = !resources.image.is_empty() || !resources.growth.is_zero();
        let why = "without `steps`, a child's reads and growth would not go on from its parent's";
        self.add(forks && spreads && workload.steps.is_none(), &key("fork"), why, Some("false"));
        if let Some(pool) = options.pool {
            let is_best_effort = scenario.pools[pool].members.resources.is_best_effort;
            let why = "a request has the class of its pool's members";
            let value = if is_best_effort { "best-effort" } else { "normal" };
            self.add(resources.is_best_effort != is_best_effort, &key("class"), why, Some(value));
        }
    }

    fn find_in_snapshots(&mut self, scenario: &Scenario, id: WorkloadId, setup: &Setup) {
        let (workload, [table, name]) = (scenario.workload(id), bounds::table(scenario, id));
        if setup.has_snapshots() {
            let Extremes { least, memory, .. } = Extremes::of(workload);
            let is_used = snapshots::has_template(scenario, id) && least.memory != memory;
            let why = "all start from one snapshot, so it must be one size";
            return self.add(is_used, &[table, name, "memory"], why, None);
        }
        let why = match setup.linux {
            Some(_) => "a Linux guest has snapshots only under `sim serve`",
            None if setup.has_shell() => "the `container` runtime has no snapshots of memory",
            None => "the `process` runtime has no snapshots",
        };
        let (options, off) = (&workload.options, Some("false"));
        self.add(options.restore, &[table, name, "restore"], why, off);
        self.add(options.fork.is_some(), &[table, name, "fork"], why, off);
        let swaps = options.pause_idle.is_some_and(|rule| rule.swap);
        self.add(swaps, &[table, name, "pause_idle", "swap"], why, off);
        for (incident, swaps) in snapshots::preemptions(scenario, id) {
            self.add(swaps, &["events", &incident.name, "swap"], why, off);
        }
    }

    fn find_in_guest(&mut self, scenario: &Scenario, id: WorkloadId, setup: &Setup) {
        let Workload { resources, backend, options, .. } = scenario.workload(id);
        let [table, name] = bounds::table(scenario, id);
        let (backend, key) = (&scenario.backends[backend.index()], |key| [table, name, key]);
        let (runtime, layers, bytes) = (setup.runtime, setup.max_layers(), setup.max_touched());
        let (of_layers, of_memory) = match setup.linux {
            Some(_) => (
                "a Linux guest has only the image that it boots".into(),
                "a Linux guest touches only what its commands do".into(),
            ),
            None if setup.has_shell() => (
                "the `container` runtime has only the image of its host".into(),
                "a container touches only what its commands do".into(),
            ),
            None => (
                format!("the `{runtime}` runtime mounts at most {layers} layers"),
                format!("a guest touches at most {} in all", words::bytes(bytes.0 as f64)),
            ),
        };
        let is_used = resources.image.len() > layers && options.pool.is_none();
        self.add(is_used, &key("image"), &of_layers, None);
        for (part, size) in [
            ("resident", &resources.resident),
            ("growth", &resources.growth),
            ("scratch", &resources.scratch),
        ] {
            let is_used = touched(scenario, id) > bytes && !size.is_zero();
            self.add(is_used, &key(part), &of_memory, Some("0"));
        }
        let why = "a real guest does not say how far its command has come";
        self.add(resources.ramp > 0.0, &key("ramp"), why, Some("0"));
        let is_used = runtime == Runtime::Container && !resources.writes.is_zero();
        self.add(
            is_used,
            &key("writes"),
            "a container writes only what its commands do",
            Some("0"),
        );
        let frees = !resources.scratch.is_zero() && !backend.memory.high_water;
        let is_probe = runtime == Runtime::Firecracker && setup.linux.is_none();
        let why = "a microVM keeps the `scratch` that it has touched, so this must be true";
        let value = Some("true").filter(|_| backend.name != "ideal");
        self.add(frees && is_probe, &["backends", &backend.name, "high_water"], why, value);
    }
}
