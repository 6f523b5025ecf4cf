//! One bill for a run: what it consumed, times the prices.

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::scenario::Scenario;
use sandtable_model::units::Cores;
use serde::{Deserialize, Serialize};

use crate::prices::{HostedPrices, Prices};
use crate::workload::WorkloadStats;

pub const GIB: f64 = (1u64 << 30) as f64;

/// Costs in the currency of the prices. They are null if nothing has a price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// The price of all the cluster's own nodes. It is for an hour if prices are by time.
    pub cluster: Option<f64>,
    /// The whole bill. It needs prices by time.
    pub run: Option<f64>,
    /// Where only nodes have prices, the own ones are not listed.
    #[serde(flatten)]
    pub items: Charges,
}

/// The items of a bill. One that has no price is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charges {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub training: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inference: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosted: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<f64>,
}

/// The load at which one node of a kind costs as much as the hosted sandboxes that it replaces.
/// Both figures are null if no sandbox ran, or if hosted ones would be free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BreakEven {
    /// The mean number of sandboxes on the node, each of the run's mean size.
    pub sandboxes: Option<f64>,
    /// That number over the most that the node may hold. Above 1, the node never pays.
    pub load: Option<f64>,
}

/// What a run has consumed from its start up to some time.
#[derive(Clone, Default)]
pub(super) struct Consumption {
    pub hours: f64,
    pub rented_node_hours: f64,
    /// For each node group that joins late or is scaled, the seconds that its nodes were paid for.
    pub elastic_node_s: Vec<Option<f64>>,
    pub hosted_vcpu_hours: f64,
    pub hosted_gib_hours: f64,
    /// For each workload, the hours that the trainers of its job held their GPUs.
    pub trainer_hours: Vec<f64>,
    /// What sandboxes have uploaded stays in the store.
    pub uploaded_gib_hours: f64,
    pub fetched_gib: f64,
}

/// The bill for the time between two readings of what was consumed.
pub(super) struct Bill<'a> {
    pub prices: &'a Prices,
    pub scenario: &'a Scenario,
    pub from: &'a Consumption,
    pub to: &'a Consumption,
}

impl Cost {
    /// Returns every item, with the own nodes.
    pub fn charges(&self) -> Charges {
        let rest = self.cluster.and(self.run).map(|run| run - self.items.total().unwrap_or(0.0));
        Charges { nodes: self.items.nodes.or(rest), ..self.items }
    }

    /// Says what the run cost, as a clause. If nodes came and went, it lasted `elastic_s` seconds.
    pub(super) fn words(&self, prices: &Prices, elastic_s: Option<f64>) -> Option<String> {
        if prices.is_itemised() {
            let left_out = match &prices.missing[..] {
                [] => String::new(),
                keys => format!(", with nothing for {}", keys[..keys.len().min(4)].join(", ")),
            };
            let (run, items) = (prices.money(self.run?), self.items.words(prices));
            return Some(format!("the run cost {run} ({items}){left_out}"));
        }
        let cloud = if self.items.cloud.is_some() { " with the cloud" } else { "" };
        let run = self.run.map(|run| format!(", {} for the run{cloud}", prices.money(run)));
        let priced =
            if prices.each.contains(&None) { "the nodes that have a price" } else { "the nodes" };
        let price = match elastic_s.zip(self.charges().nodes) {
            Some((seconds, paid)) => format!(
                "{} on average ({} with all of them up)",
                prices.price(paid * 3600.0 / seconds),
                prices.money(self.cluster?)
            ),
            None => prices.price(self.cluster?),
        };
        Some(format!("{priced} cost {price}{}", run.unwrap_or_default()))
    }
}

impl Charges {
    /// Returns each item with its name in plain words.
    pub fn named(&self) -> [(&'static str, Option<f64>); 6] {
        [
            ("training GPUs", self.training),
            ("inference GPUs", self.inference),
            ("own nodes", self.nodes),
            ("rented nodes", self.cloud),
            ("hosted sandboxes", self.hosted),
            ("storage", self.storage),
        ]
    }

    pub fn total(&self) -> Option<f64> {
        sum(self.named().map(|(_, amount)| amount))
    }

    /// Adds `other` times `weight` to each item.
    pub fn add(&mut self, other: &Self, weight: f64) {
        for (ours, (_, theirs)) in self.amounts().into_iter().zip(other.named()) {
            *ours = sum([*ours, theirs.map(|amount| amount * weight)]);
        }
    }

    #[must_use]
    pub fn times(&self, weight: f64) -> Self {
        let mut scaled = Self::default();
        scaled.add(self, weight);
        scaled
    }

    /// Divides each item. The mean of equal amounts then stays exact.
    #[must_use]
    pub fn over(mut self, parts: f64) -> Self {
        self.amounts().into_iter().flatten().for_each(|amount| *amount /= parts);
        self
    }

    fn amounts(&mut self) -> [&mut Option<f64>; 6] {
        let Self { training, inference, nodes, cloud, hosted, storage } = self;
        [training, inference, nodes, cloud, hosted, storage]
    }

    /// Lists the items that cost anything: `training GPUs $600, own nodes $80`.
    pub fn words(&self, prices: &Prices) -> String {
        let items = self.named().into_iter().filter_map(|(name, amount)| {
            Some(format!("{name} {}", prices.money(amount.filter(|amount| *amount > 0.0)?)))
        });
        let items: Vec<_> = items.collect();
        if items.is_empty() { "nothing was charged".into() } else { items.join(", ") }
    }
}

impl Bill<'_> {
    pub fn cost(&self) -> Cost {
        let (prices, workloads) = (self.prices, 0..self.prices.trainers.len());
        let all = Charges {
            training: sum(workloads.map(|at| self.trainers(at))),
            inference: sum((0..prices.fleets.len()).map(|at| self.fleet(at))),
            ..self.of_sandboxes()
        };
        Cost {
            cluster: prices.of_cluster(self.scenario),
            run: all.total(),
            items: Charges { nodes: all.nodes.filter(|_| prices.is_itemised()), ..all },
        }
    }

    /// Returns the part of the job that drives this workload, with its verifier. `shares_of` gives
    /// a workload's shares of what sandboxes cost, and of its fleet.
    pub fn of_job(&self, workload: usize, shares_of: impl Fn(usize) -> (f64, f64)) -> Charges {
        let mut charges = Charges { training: self.trainers(workload), ..Charges::default() };
        let (workloads, sandboxes) = (&self.scenario.workloads, self.of_sandboxes());
        let verifier = workloads[workload].options.verifier.map(|it| it.index());
        for at in [workload].into_iter().chain(verifier) {
            let (of_sandboxes, of_fleet) = shares_of(at);
            let inference = workloads[at].options.inference.as_ref();
            let inference = inference.and_then(|it| self.fleet(it.fleet));
            charges.add(&sandboxes, of_sandboxes);
            charges.add(&Charges { inference, ..Charges::default() }, of_fleet);
        }
        charges
    }

    fn of_sandboxes(&self) -> Charges {
        let Self { prices, scenario, .. } = self;
        let hours = self.used(|it| it.hours);
        let hosted = |HostedPrices { vcpu, gib, .. }: &HostedPrices| {
            vcpu * self.used(|it| it.hosted_vcpu_hours) + gib * self.used(|it| it.hosted_gib_hours)
        };
        let kept = || images_gib(scenario) * hours + self.used(|it| it.uploaded_gib_hours);
        let cloud = scenario.cloud.as_ref().and_then(|cloud| prices.each[cloud.group]);
        Charges {
            nodes: self.own_nodes(),
            cloud: cloud.map(|price| price * self.used(|it| it.rented_node_hours)),
            hosted: prices.hosted.as_ref().map(hosted),
            storage: sum([
                prices.stored.map(|price| price * kept()),
                prices.fetched.map(|price| price * self.used(|it| it.fetched_gib)),
            ]),
            ..Charges::default()
        }
    }

    fn own_nodes(&self) -> Option<f64> {
        let Self { prices, scenario, .. } = self;
        let all = prices.of_cluster(scenario).filter(|_| prices.terms.is_by_time)?;
        let hours = self.used(|it| it.hours);
        let absent = scenario.nodes.iter().enumerate().filter_map(|(at, group)| {
            let paid_s = |it: &Consumption| it.elastic_node_s.get(at).copied().flatten();
            let paid =
                paid_s(self.to).map(|_| self.used(|it| paid_s(it).unwrap_or(0.0)) / 3600.0)?;
            Some(prices.each[at]? * (f64::from(group.count) * hours - paid))
        });
        Some((all * hours - absent.sum::<f64>()).max(0.0))
    }

    fn trainers(&self, workload: usize) -> Option<f64> {
        let price = (*self.prices.trainers.get(workload)?)?;
        Some(price * self.used(|it| it.trainer_hours.get(workload).copied().unwrap_or(0.0)))
    }

    fn fleet(&self, fleet: usize) -> Option<f64> {
        Some((*self.prices.fleets.get(fleet)?)? * self.used(|it| it.hours))
    }

    /// A run may end before its warm-up does.
    fn used(&self, amount: impl Fn(&Consumption) -> f64) -> f64 {
        (amount(self.to) - amount(self.from)).max(0.0)
    }
}

/// Returns the break-even of each kind of node, for the sandboxes of `all`. They were paused for
/// `paused_s` seconds, in which they take room on a node and a provider charges nothing.
pub(super) fn break_even(
    prices: &Prices,
    all: &WorkloadStats,
    paused_s: f64,
) -> BTreeMap<String, BreakEven> {
    let Some(hosted) = &prices.hosted else { return BTreeMap::new() };
    let time = all.sandbox_time as f64;
    let (cpu, memory) = (all.reserved_time / time, all.reserved_memory_time / time);
    let running = (1.0 - paused_s * 1e9 / time).max(0.0);
    let each = (hosted.vcpu * cpu / Cores::ONE.0 as f64 + hosted.gib * memory / GIB) * running;
    let of_kinds = hosted.alternatives.iter().map(|kind| {
        let sandboxes = (time > 0.0 && each > 0.0).then(|| kind.price / each);
        let limits = kind.capacity.amounts().into_iter().zip([cpu, memory, 1.0]);
        let limits = limits.filter(|(limit, _)| *limit < u64::MAX);
        // The allowance keeps rounding in the means from losing a sandbox that just fits.
        let holds = limits.map(|(limit, each)| (limit as f64 / each + 1e-6).floor());
        let holds = holds.reduce(f64::min).filter(|holds| holds.is_normal());
        (kind.name.clone(), BreakEven { sandboxes, load: sandboxes.zip(holds).map(|(a, b)| a / b) })
    });
    of_kinds.collect()
}

/// The size of every variant of every layer of the workloads' images.
fn images_gib(scenario: &Scenario) -> f64 {
    let used: BTreeSet<_> = scenario.all_workloads().flat_map(|it| &it.resources.image).collect();
    let layers = used.into_iter().map(|shape| &scenario.store.layers[*shape as usize]);
    layers.fold(0.0, |sum, layer| sum + layer.size.0 as f64 * f64::from(layer.variants) / GIB)
}

fn sum(amounts: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    amounts.into_iter().flatten().reduce(|sum, amount| sum + amount)
}
