//! Keeps the figures of the whole cluster that an operator watches while it runs.

use std::cell::RefCell;

use prometheus_client::metrics::histogram::Histogram;
use sandtable_metrics::Tally;
use sandtable_model::facts::{Fact, NodeGauge, Observer};
use sandtable_model::lifecycle::{Outcome, State};
use sandtable_model::units::{Span, Time};

/// The bounds of the histograms' buckets, in virtual seconds.
const BUCKETS: [f64; 17] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 300., 900., 3600.,
];

pub struct Telemetry {
    pub counts: Counts,
    pub nodes: Vec<NodeActivity>,
    pub time_to_ready: Latency,
    pub commands: Latency,
}

/// Counts of sandboxes since time 0. The members of pools are not among them.
#[derive(Clone, Default)]
pub struct Counts {
    by_state: [u64; State::Ended as usize + 1],
    pub requested: u64,
    pub ready: u64,
    /// How many have ended in each way, in the order that each first happened.
    pub outcomes: Vec<(Outcome, u64)>,
}

#[derive(Clone, Copy, Default)]
pub struct NodeActivity {
    pub creates: u64,
    pub failed_creates: u64,
    /// The sandboxes that it has admitted, and that are not ready yet.
    pub starting: i64,
    pub busy_cores: i64,
    pub resident_bytes: i64,
    pub health_changed: Time,
}

pub struct Latency {
    pub histogram: Histogram,
    /// The values since they were last taken. A simulation lends out its observer only to be read.
    pub recent: RefCell<Tally>,
}

impl Telemetry {
    pub fn new(nodes: usize) -> Self {
        let latency = || Latency { histogram: Histogram::new(BUCKETS), recent: RefCell::default() };
        Self {
            counts: Counts::default(),
            nodes: vec![NodeActivity::default(); nodes],
            time_to_ready: latency(),
            commands: latency(),
        }
    }
}

impl Observer for Telemetry {
    #[inline(always)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        let Self { counts, nodes, .. } = self;
        match fact {
            Fact::Arrived(_) => {
                counts.requested += 1;
                counts.by_state[State::Queued as usize] += 1;
            }
            Fact::Moved { sandbox, from, to } => {
                counts.by_state[from as usize] -= 1;
                counts.by_state[to as usize] += 1;
                if to == State::Ended {
                    counts.end(sandbox.life.outcome);
                }
                let is_starting = |state| matches!(state, State::Admitted | State::Creating);
                let change = i64::from(is_starting(to)) - i64::from(is_starting(from));
                if let Some(node) = sandbox.node.filter(|_| change != 0) {
                    let node = &mut nodes[node.index()];
                    node.starting += change;
                    node.creates += u64::from(to == State::Ready);
                    node.failed_creates += u64::from(to >= State::Stopping);
                }
            }
            Fact::Created { sandbox, .. } => {
                counts.ready += 1;
                self.time_to_ready.add(now - sandbox.life.arrival);
            }
            Fact::Command { issued, finished: true, .. } => self.commands.add(now - issued),
            Fact::Cpu { node, busy, .. } => nodes[node.index()].busy_cores += busy,
            Fact::Gauge { node, gauge, by } if NodeGauge::RESIDENT.contains(&gauge) => {
                nodes[node.index()].resident_bytes += by;
            }
            Fact::Node { node, .. } => nodes[node.index()].health_changed = now,
            _ => {}
        }
    }
}

impl Counts {
    /// Returns how many are in each state that a client's sandbox can be in, by the state's name.
    pub fn states(&self) -> [(&'static str, u64); 8] {
        let states = [
            ("queued", State::Queued),
            ("admitted", State::Admitted),
            ("creating", State::Creating),
            ("ready", State::Ready),
            ("running", State::Running),
            ("paused", State::Paused),
            ("forking", State::Forking),
            ("stopping", State::Stopping),
        ];
        states.map(|(name, state)| (name, self.by_state[state as usize]))
    }

    pub fn queued(&self) -> u64 {
        self.by_state[State::Queued as usize]
    }

    pub fn alive(&self) -> u64 {
        self.requested - self.queued() - self.by_state[State::Ended as usize]
    }

    /// Returns how many were rejected, or failed.
    pub fn lost(&self) -> u64 {
        self.outcomes.iter().filter(|(outcome, _)| outcome.is_lost()).map(|(_, count)| count).sum()
    }

    fn end(&mut self, outcome: Outcome) {
        match self.outcomes.iter_mut().find(|(known, _)| *known == outcome) {
            Some((_, count)) => *count += 1,
            None => self.outcomes.push((outcome, 1)),
        }
    }
}

impl Latency {
    fn add(&mut self, took: Span) {
        self.histogram.observe(took.seconds());
        self.recent.get_mut().add(took.0);
    }
}
