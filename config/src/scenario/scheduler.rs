//! Declares and reads `[scheduler]`.

use sandtable_model::limits::{NODES, REPLICAS, VIEW_ENTRIES};
use sandtable_model::placement::{BUILT_IN, Tuning};
use sandtable_model::scenario::{Scheduler, WhenFull};
use sandtable_model::units::Span;

use super::declare::Key;
use super::declare::values::*;
use super::policy::{self, Foreign, Names, ScoreKeys};
use crate::error::Error;

crate::keys! {
    pub struct SchedulerKeys {
        /// One of `sim policies`, or a score, chooses the node.
        policy: OrTable<PolicyName, ScoreKeys> = "power-of-k",
        /// `power-of-k` and `image-affinity` sample this many nodes.
        k: Whole<1, NODES> = 2,
        /// `image-affinity` takes this off the load of a node that has the image.
        affinity: Ratio = 0.5,
        /// This many schedulers take requests in turn.
        replicas: Whole<1, REPLICAS> = 1,
        /// Each decides on creates, claims and refills at this rate.
        rate: OrFalse<MeanGap<1_000_000>> = false,
        /// A node refuses a placement that it has no room for.
        recheck: bool = true,
        /// The watcher samples the nodes this often. 0 is continuous.
        probe_interval: TimeSpan = 0,
        /// A replica copies the watcher's view this often.
        pull_interval: TimeSpan = 0,
        /// A replica adds its own placements to its view.
        overlay: bool = true,
        /// This happens to a sandbox that fits no node.
        when_full: FullCluster = "queue",
        /// A sandbox queues for at most this long.
        queue_timeout: Option<TimeSpan> => "",
        /// A node that misses this many probes counts as dead.
        missed_probes: Whole<1, 1_000_000> = 3,
        /// A placement on a silent node is retried after this long.
        placement_timeout: Option<PositiveSpan> => "",
        /// A score or a policy of your own reads these.
        options: OpenTable = {},
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
#[schemars(inline, extend(
    "x-unit" = "text",
    "anyOf" = [{ "enum": Vec::from_iter(BUILT_IN.iter().map(|it| it.name)) }, { "type": "string" }],
))]
pub struct PolicyName(String);

crate::choices! {
    FullCluster(WhenFull), "choice": "queue" => WhenFull::Queue, "reject" => WhenFull::Reject;
}

impl SchedulerKeys {
    pub fn scheduler(
        &self,
        key: &Key<'_>,
        node_count: u64,
        (names, foreign): (Names, &[Foreign]),
        notes: &mut Vec<String>,
    ) -> Result<Scheduler, Error> {
        let tuning = Tuning { k: self.k.0 as usize, affinity: self.affinity.0 };
        let interval = |span: TimeSpan| Some(span.0).filter(|span| *span > Span::ZERO);
        let options = self.options.0.keys().map(|name| (name.clone(), key.at("options").at(name)));
        let options = policy::Options::new(options.collect());
        if !self.recheck && interval(self.probe_interval).or(interval(self.pull_interval)).is_none()
        {
            notes.extend(key.ignored(&["recheck"], ": with no probes or pulls, views are exact"));
        }
        Ok(Scheduler {
            decision: self.rate.get().map(|it| it.0),
            rechecks: self.recheck,
            policy: match &self.policy {
                OrTable::Other(name) => policy::named(
                    &name.0,
                    &key.at("policy"),
                    options,
                    (tuning, foreign),
                    names,
                    notes,
                )?,
                OrTable::Table(score) => score.policy(&key.at("policy"), options, names)?,
            },
            replicas: key.at("replicas").at_most(self.replicas.0, VIEW_ENTRIES / node_count)?
                as u32,
            probe_interval: interval(self.probe_interval),
            pull_interval: interval(self.pull_interval),
            overlay: self.overlay,
            when_full: self.when_full.0,
            queue_timeout: self.queue_timeout.map(|it| it.0),
            missed_probes: self.missed_probes.0 as u32,
            placement_timeout: self.placement_timeout.map(|it| it.0),
        })
    }
}
