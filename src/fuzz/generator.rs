//! Makes a small scenario from a seed. Each seed switches on only some features, since one that is
//! always there can hide a fault in another. Every fault that it schedules heals.

use sandtable_model::random::{Random, Stream};

use super::choices::*;
use super::draft::{Draft, Line};

struct Generator {
    random: Random,
    features: Stream,
    /// The probability that each feature is switched on.
    richness: f64,
    table: String,
    draft: Draft,
}

pub fn scenario(seed: u64) -> Draft {
    let stream = Stream::named(seed, &["fuzz"]);
    let mut generator = Generator {
        random: Random::new(stream.child(0)),
        features: stream.child(1),
        richness: [0.05, 0.2, 0.4, 0.7][stream.child(2).below(4)],
        table: String::new(),
        draft: Draft { seed, lines: Vec::new() },
    };
    generator.cluster();
    generator.supply();
    let effects = generator.effects();
    generator.workloads(effects.iter().any(|effect| effect[0].0 == "vanish"));
    generator.events(&effects);
    // The tests name even seeds that once failed, whose scenarios must stay as they are.
    if seed % 2 == 1 {
        generator.oversubscription();
    }
    generator.draft
}

#[derive(Clone, Copy)]
enum Feature {
    Images,
    Memory,
    Classes,
    Siblings,
    Jobs,
    Retries,
    Forks,
    Restores,
    Pauses,
    Projects,
    Pools,
    Cloud,
    Faults,
    Pacing,
    Inference,
    Phases,
    Verifiers,
    Control,
    Disks,
    Swap,
    Throttling,
    Scaling,
    Wear,
    Hosted,
    Oversubscription,
}
use Feature::*;

impl Generator {
    fn cluster(&mut self) {
        if self.chance(0.3) {
            self.heal("duration", DURATION);
        }
        for number in 0..self.count() {
            self.open(format!("nodes.t{number}"))
                .put("cores", SMALL)
                .some(NODES)
                .some_if(Siblings, SIBLINGS);
            if self.uses(Faults) {
                self.put("per_rack", &["1", "2"]);
            }
            self.disk();
            if number > 0 {
                self.some_if(Scaling, JOINS);
            }
        }
        if self.uses(Scaling) && self.chance(0.7) {
            self.open("autoscale").put("nodes", &["'t0'"]).some(AUTOSCALE);
        }
        self.open("scheduler").put("policy", &POLICIES).some(SCHEDULER).some_if(Control, CONTROL);
        // A pool's members may hold for ever the capacity that another sandbox waits for.
        if self.uses(Pools) {
            self.heal("queue_timeout", &["'2s'", "'1m'"]);
        } else {
            self.some(&[("queue_timeout", SPAN)]);
        }
        for name in ["a", "b"] {
            self.open(format!("backends.{name}"))
                .put("high_water", &["true", "false"])
                .some(BACKEND);
        }
        if self.uses(Images) {
            self.open("store").some(STORE);
            self.open("layers.base").put("size", LAYER_SIZE).some(LAYER);
            self.open("layers.top").put("size", LAYER_SIZE).put("on", &["'base'"]).some(LAYER);
            self.open("layers.made")
                .put("size", LAYER_SIZE)
                .put("on", &["'top'", "['top', 'base']"])
                .some(LAYER);
        }
    }

    /// Gives the open node group a limit on operations and a swap, with the keys that those need.
    fn disk(&mut self) {
        if self.uses(Disks) || self.uses(Swap) {
            self.need("disk", &["'500MB/s'", "'3GB/s'"]).some_if(Disks, DISK);
        }
        if self.uses(Swap) {
            self.need("memory", &["'2GiB'", "'4GiB'"])
                .put("memory_overcommit", &["1", "8"])
                .put("swap", SWAP);
        }
    }

    fn supply(&mut self) {
        if self.uses(Projects) {
            self.open("projects.lab").put("max_sandboxes", &["4", "30"]).some(&PROJECT[1..]);
            self.open("projects.team").put("parent", &["'lab'"]).some(PROJECT);
        }
        if self.uses(Pools) {
            self.open("nodes.warm")
                .put("cores", &["4"])
                .put("count", &["2"])
                .some(&[("start_slots", SMALL)]);
            self.open("pools.warm")
                .put("size", SMALL)
                .put("backend", BACKENDS)
                .some(POOL)
                .some(RESERVATION);
            self.some_if(Images, IMAGE).some_if(Memory, RESIDENT).some_if(Classes, CLASS);
            self.some_if(Control, REFILLS).some_if(Swap, WORKING_SET);
        }
        if self.uses(Inference) {
            self.open("inference.llm")
                .put("slots", &SMALL[1..])
                .put("rate", &["'100/s'"])
                .some(FLEET);
        }
        if self.uses(Phases) {
            self.open("phases.first").put("exec", EXEC).some(&PHASE[..2]);
            self.open("phases.second").put("steps", STEPS).some(&PHASE[1..]);
        }
        if self.uses(Cloud) {
            self.open("nodes.rented").put("cores", SMALL).some(NODES);
            self.open("cloud").put("nodes", &["'rented'"]).some(CLOUD);
        } else if self.uses(Hosted) {
            self.open("hosted").put("vcpu_price", PRICE).put("gib_price", PRICE).some(HOSTED);
        }
    }

    fn workloads(&mut self, has_orphans: bool) {
        for (number, name) in ["'t0'", "'t1'", "'t2'"].iter().enumerate().take(self.count()) {
            let table = format!("workloads.t{number}");
            self.open(&table).put("count", &["1", "8", "40"]).put("backend", BACKENDS);
            self.some(RESERVATION).some(WORKLOAD).some(&[
                ("steps", STEPS),
                ("exec", EXEC),
                ("group", SMALL),
            ]);
            // Nothing else ends an orphan. Elsewhere a `ttl` is not forced, as it would hide a hang.
            if number == 0 && has_orphans {
                self.heal("ttl", &["'5s'", "'1m'", "{ exp = '10s' }"]);
            } else {
                self.some(&[("ttl", SPANS)]);
            }
            self.some_if(Images, IMAGE)
                .some_if(Images, WRITING)
                .some_if(Memory, RESIDENT)
                .some_if(Memory, GROWTH);
            self.some_if(Disks, READING).some_if(Throttling, CPU_LIMIT);
            if self.uses(Swap) {
                self.need("resident", &["'300MB'", "{ exp = '1GB' }"]).some(WORKING_SET);
            }
            self.some_if(Classes, CLASS)
                .some_if(Retries, &[("retry", RETRY)])
                .some_if(Restores, &[("restore", &["true"])]);
            self.some_if(Pauses, &[("pause_idle", PAUSE_IDLE)])
                .some_if(Cloud, &[("cloud", &["true", "'50%'"])]);
            if self.draft.has("hosted", "vcpu_price") {
                self.some(&[("cloud", &["false", "'50%'"])]);
            }
            self.some_if(Projects, &[("project", &["'lab'", "'team'"])])
                .some_if(Pools, &[("pool", &["'warm'"])]);
            if self.uses(Inference) && self.chance(0.7) {
                self.put("inference", &["'llm'"]).some(TOKENS);
            }
            let mut own = self.draft.lines.iter().filter(|line| line.table == table);
            let may_idle = own.any(|line| (line.key, line.value) == ("steps", "0"));
            self.some_if(Phases, PHASES);
            let may_idle = may_idle
                || self.draft.has(&table, "phases")
                || self.draft.has(&table, "difficulty");
            if number == 0 && self.uses(Verifiers) {
                self.put("verifier", &["'judge'"]);
            } else if !self.draft.has(&table, "pool") && !may_idle {
                let forks = if self.draft.has(&table, "steps") { FORK } else { &FORK[..2] };
                self.some_if(Forks, &[("fork", forks)]);
            }
            if self.uses(Jobs) && self.chance(0.6) {
                self.open(format!("jobs.t{number}"))
                    .put("workload", &[name])
                    .put("count", &["1", "3"])
                    .put("batch", BATCH)
                    .some(JOB);
                if self.uses(Pacing) {
                    self.pacing();
                }
            }
        }
        if self.uses(Verifiers) {
            self.open("workloads.judge").put("backend", BACKENDS).put("exec", EXEC);
            self.some(RESERVATION).some(&[("ttl", SPANS)]).some_if(Retries, &[("retry", RETRY)]);
            self.some_if(Pools, &[("pool", &["'warm'"])]);
            self.some_if(Inference, &[("inference", &["'llm'"])]).some_if(Phases, PHASES);
        }
    }

    /// Lets the open job run ahead of its trainer.
    fn pacing(&mut self) {
        let skips_updates = self.chance(0.3);
        if skips_updates {
            self.put("update_every", &["2"]);
        }
        let choice = usize::from(skips_updates);
        self.put("ahead", AHEAD[choice]).some(STALENESS[choice]).some(PACING);
        if !self.draft.has(&self.table, "stragglers") {
            self.some(&[("stragglers", &["'carry'"])]);
        }
        let mut own = self.draft.lines.iter().filter(|line| line.table == self.table);
        if own.any(|line| (line.key, line.value) == ("count", "1")) {
            self.some(&[("weight_update", SPANS)]);
        }
    }

    fn effects(&mut self) -> Vec<Keys> {
        let count = if self.uses(Faults) { self.count() + self.count() } else { 0 };
        (0..count).map(|_| EFFECTS[self.random.draw().below(EFFECTS.len())]).collect()
    }

    fn events(&mut self, effects: &[Keys]) {
        for (number, effect) in effects.iter().enumerate() {
            if effect[0].0 != "store" || self.draft.has("store", "bandwidth") {
                self.open(format!("events.t{number}"));
                effect.iter().for_each(|(key, values)| _ = self.put(key, values));
                self.some(EVENT).heal("for", SPANS);
                let hits_nodes = ["crash", "drain", "cut_off", "slow"].contains(&effect[0].0);
                let mut own = self.draft.lines.iter().filter(|line| line.table == self.table);
                let excludes_it = own.any(|it| it.key == "rate" || it.value == "{ nodes = '50%' }");
                if self.uses(Wear) && hits_nodes && !excludes_it {
                    self.put("mtbf", MTBF);
                }
            }
        }
    }

    fn oversubscription(&mut self) {
        for table in ["backends.a", "backends.b"] {
            self.open(table).some_if(Oversubscription, OVERSUBSCRIPTION);
        }
        self.open("workloads.t0").some_if(Oversubscription, &[("cleanup", &["'200ms'"])]);
        self.some_if(Oversubscription, &[("ramp", &["'60%'", "1"])]);
        // TOML opens a table only once, so these lines join the others of theirs.
        let tables = Vec::from_iter(self.draft.lines.iter().map(|line| line.table.clone()));
        self.draft.lines.sort_by_cached_key(|line| tables.iter().position(|it| *it == line.table));
    }

    fn uses(&self, feature: Feature) -> bool {
        let weight = if matches!(feature, Faults | Images | Memory | Pacing) { 1.4 } else { 1.0 };
        self.features.child(feature as u64).share() < self.richness * weight
    }

    fn chance(&mut self, share: f64) -> bool {
        self.random.draw().share() < share
    }

    fn count(&mut self) -> usize {
        1 + self.random.draw().below(3)
    }

    fn open(&mut self, table: impl Into<String>) -> &mut Self {
        self.table = table.into();
        self
    }

    fn put(&mut self, key: &'static str, values: &[&'static str]) -> &mut Self {
        let value = values[self.random.draw().below(values.len())];
        self.draft.lines.push(Line { table: self.table.clone(), key, value, heals: false });
        self
    }

    /// Puts a key in the open table, unless that has it.
    fn need(&mut self, key: &'static str, values: Values) -> &mut Self {
        if self.draft.has(&self.table, key) { self } else { self.put(key, values) }
    }

    fn heal(&mut self, key: &'static str, values: Values) {
        self.put(key, values).draft.lines.last_mut().into_iter().for_each(|line| line.heals = true);
    }

    fn some(&mut self, keys: &[(&'static str, Values)]) -> &mut Self {
        for (key, values) in keys {
            if self.chance(0.5) {
                self.put(key, values);
            }
        }
        self
    }

    fn some_if(&mut self, feature: Feature, keys: &[(&'static str, Values)]) -> &mut Self {
        if self.uses(feature) { self.some(keys) } else { self }
    }
}
