//! The whole cluster at one moment, and over the last minutes, for its operator.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prometheus_client::metrics::histogram::Histogram;
use sandtable_metrics::{Spread, Tally};
use sandtable_model::NodeStatus;
use sandtable_model::facts::Health;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use sandtable_model::usage::Usage;

use super::Cluster;
use crate::telemetry::{Counts, NodeActivity};
use crate::world::World;

/// A sample is taken this often on the wall clock, and so many are kept, which is five minutes.
const INTERVAL: Duration = Duration::from_secs(2);
pub const SAMPLES: usize = 150;

/// A copy of the cluster's figures, which names no sandbox and no project.
pub struct Overview {
    pub world: World,
    pub now: Time,
    pub speed: f64,
    /// How late the simulation is, and for how long virtual time has stood still, on the wall clock.
    pub lag: Duration,
    pub lost: Duration,
    pub counts: Counts,
    pub groups: Arc<[NodeGroup]>,
    pub nodes: Vec<Node>,
    /// The time to ready and the time of a command. The tallies hold every value since time 0.
    pub histograms: [Histogram; 2],
    pub tallies: [Tally; 2],
    /// The oldest comes first.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy)]
pub struct Node {
    pub status: NodeStatus,
    pub activity: NodeActivity,
    pub health_changed: Timestamp,
}

/// What happened in one interval. Rates count virtual seconds, and levels are those at its end.
#[derive(Clone, Copy)]
pub struct Sample {
    pub ready_per_second: f64,
    pub lost_per_second: f64,
    pub queued: u64,
    pub alive: u64,
    pub time_to_ready: Spread,
    pub commands: Spread,
    /// How many times as fast as the wall clock virtual time went.
    pub speed: f64,
}

pub(super) struct History {
    groups: Arc<[NodeGroup]>,
    samples: VecDeque<Sample>,
    /// When the present interval began on each clock, and the counts then.
    began: Option<(Instant, Time, Counts)>,
    earlier: [Tally; 2],
}

impl History {
    pub fn new(scenario: &Scenario) -> Self {
        let groups = scenario.nodes.as_slice().into();
        Self { groups, samples: VecDeque::new(), began: None, earlier: Default::default() }
    }
}

impl Cluster {
    pub(crate) fn overview(&self) -> Overview {
        let telemetry = self.platform.telemetry();
        let latencies = [&telemetry.time_to_ready, &telemetry.commands];
        let mut tallies = self.history.earlier.clone();
        tallies.iter_mut().zip(latencies).for_each(|(all, it)| all.merge(&it.recent.borrow()));
        let nodes = self.platform.model().node_statuses().zip(&telemetry.nodes).map(
            |(status, &activity)| Node {
                status,
                activity,
                health_changed: self.clock.timestamp(activity.health_changed),
            },
        );
        Overview {
            world: self.world,
            now: self.now(),
            speed: self.clock.speed(),
            lag: self.clock.lag,
            lost: self.clock.lost,
            counts: telemetry.counts.clone(),
            groups: self.history.groups.clone(),
            nodes: nodes.collect(),
            histograms: latencies.map(|it| it.histogram.clone()),
            tallies,
            samples: self.history.samples.iter().copied().collect(),
        }
    }

    /// Ends the present interval, if it is over. The first begins after the warm-up.
    pub(super) fn take_sample(&mut self) {
        let (at, now, telemetry) = (Instant::now(), self.now(), self.platform.telemetry());
        let History { samples, began, earlier, .. } = &mut self.history;
        if began.as_ref().is_some_and(|(began, ..)| at - *began < INTERVAL) {
            return;
        }
        let recent = [&telemetry.time_to_ready, &telemetry.commands].map(|it| it.recent.take());
        earlier.iter_mut().zip(&recent).for_each(|(all, recent)| all.merge(recent));
        let counts = &telemetry.counts;
        let Some((began, from, before)) = began.replace((at, now, counts.clone())) else { return };
        let seconds = (now - from).seconds().max(1e-9);
        samples.push_back(Sample {
            ready_per_second: (counts.ready - before.ready) as f64 / seconds,
            lost_per_second: (counts.lost() - before.lost()) as f64 / seconds,
            queued: counts.queued(),
            alive: counts.alive(),
            time_to_ready: recent[0].spread(),
            commands: recent[1].spread(),
            speed: seconds / (at - began).as_secs_f64(),
        });
        samples.drain(..samples.len().saturating_sub(SAMPLES));
    }
}

impl Overview {
    /// Returns each group with its nodes.
    pub fn by_group(&self) -> impl Iterator<Item = (&NodeGroup, &[Node])> {
        let mut rest = &self.nodes[..];
        self.groups.iter().filter_map(move |it| Some((it, rest.split_off(..it.count as usize)?)))
    }

    /// Returns how many nodes have each health, by its name.
    pub fn healths(&self) -> [(&'static str, u64); 6] {
        use Health::*;
        let count = |health| self.nodes.iter().filter(|it| it.status.health == health).count();
        [Up, Down, Drained, CutOff, Starting, Unrented]
            .map(|it| (health_name(it), count(it) as u64))
    }

    /// Returns the cores that are reserved, and those that may be if there is a limit.
    pub fn cpu(&self) -> (f64, Option<f64>) {
        let [reserved, capacity] = total(&self.nodes).map(|it| it.cpu);
        (reserved.count(), (capacity != Usage::UNLIMITED.cpu).then_some(capacity.count()))
    }

    /// Returns the bytes that are reserved, and those that may be if there is a limit.
    pub fn memory(&self) -> (f64, Option<f64>) {
        let [reserved, capacity] = total(&self.nodes).map(|it| it.memory);
        (reserved.0 as f64, (capacity != Usage::UNLIMITED.memory).then_some(capacity.0 as f64))
    }
}

/// Returns what some nodes have reserved, and what they may. One that is not rented has no room.
pub fn total(nodes: &[Node]) -> [Usage; 2] {
    let present = nodes.iter().map(|it| it.status).filter(|it| it.health != Health::Unrented);
    present.fold(Default::default(), |[reserved, room], it| {
        [reserved + it.reserved, room + it.capacity]
    })
}

pub fn health_name(health: Health) -> &'static str {
    match health {
        Health::Up => "up",
        Health::Down => "down",
        Health::Drained => "drained",
        Health::CutOff => "cut_off",
        Health::Starting => "starting",
        Health::Unrented => "unrented",
    }
}
