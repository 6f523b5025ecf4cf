//! What a policy can know beyond reservations: how busy each node has been, what is resident on it,
//! and where the members of each group are.
//!
//! A command counts with the cores that it would keep busy alone. Whatever more its node reports at
//! its end, as for a shell command whose cost is not known before, counts then.
//!
//! A node's mean CPU use is its present use plus a lag, which fades. All lags are kept as they would
//! have been at one epoch, so that a placement fades them all with one exponential.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::memory::Memory;
use crate::api::Work;
use crate::ids::{CommandId, Label, NodeId, WorkloadId};
use crate::lineage;
use crate::placement::Sight;
use crate::scenario::Scenario;
use crate::units::{Bytes, Span, Time};

/// The weight of past CPU use falls by a factor of e in so many seconds.
const MEMORY_S: f64 = 10.0;
/// The epoch moves up after so long, well before a lag could overflow.
const EPOCH: Span = Span(300 * Span::SECOND.0);
/// Rates are whole millionths of a core, so that a node with no command is back at exactly 0.
const CORE: f64 = 1e6;

pub(super) struct Telemetry {
    meters: Vec<Meter>,
    epoch: Time,
    /// The table is only ever looked up, as is the next.
    commands: FxHashMap<CommandId, Command>,
    members: FxHashMap<(WorkloadId, u64), Members>,
    group_sizes: Vec<Option<u64>>,
    /// With stale views, policies see reports that are renewed once in each such interval.
    interval: Option<Span>,
    reports: Vec<(f64, Bytes)>,
    next_report: Time,
}

/// The nodes that hold some of a group, in order, each with how many.
type Members = SmallVec<[(NodeId, u32); 4]>;

#[derive(Clone, Copy)]
struct Meter {
    cores: f64,
    rate: u64,
    lag: f64,
}

struct Command {
    node: NodeId,
    cpu: Span,
    rate: u64,
    is_running: bool,
}

/// The telemetry as one placement sees it.
pub(super) struct Reading<'a> {
    telemetry: &'a Telemetry,
    memory: &'a Memory,
    fade: f64,
    group: Option<u64>,
    members: &'a [(NodeId, u32)],
    variant: u32,
}

impl Meter {
    fn busy(&self) -> f64 {
        (self.rate as f64 / CORE).min(self.cores)
    }

    fn mean(&self, fade: f64) -> f64 {
        (self.busy() + self.lag * fade).clamp(0.0, self.cores)
    }
}

impl Telemetry {
    /// Returns `None` unless the policy reads any of it.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        let meter = |cores: Option<u32>| Meter {
            cores: cores.map_or(f64::INFINITY, f64::from),
            rate: 0,
            lag: 0.0,
        };
        (scenario.scheduler.policy)().reads_telemetry().then(|| {
            Box::new(Self {
                meters: scenario.each_node().map(|group| meter(group.cores)).collect(),
                epoch: Time::ZERO,
                commands: FxHashMap::default(),
                members: FxHashMap::default(),
                group_sizes: scenario.all_workloads().map(|it| it.options.group).collect(),
                interval: scenario.scheduler.probe_interval.max(scenario.scheduler.pull_interval),
                reports: Vec::new(),
                next_report: Time::ZERO,
            })
        })
    }

    #[inline(never)]
    pub fn start_command(&mut self, command: CommandId, node: NodeId, work: Work, now: Time) {
        let rate = (CORE * work.cpu.0 as f64 / work.alone().0.max(1) as f64) as u64;
        self.change_rate(node, rate as i64, now);
        self.commands.insert(command, Command { node, cpu: work.cpu, rate, is_running: true });
    }

    /// Stops or resumes the count of a command, if that has started.
    pub fn set_running(&mut self, command: CommandId, is_running: bool, now: Time) {
        let command = self.commands.get_mut(&command);
        if let Some(command) = command.filter(|it| it.is_running != is_running) {
            command.is_running = is_running;
            let (node, rate) = (command.node, command.rate as i64);
            self.change_rate(node, if is_running { rate } else { -rate }, now);
        }
    }

    /// Takes in the CPU time that a node reports for a command.
    #[inline(never)]
    pub fn report(&mut self, command: CommandId, cpu: Span, now: Time) {
        if let Some(&Command { node, cpu: counted, .. }) = self.commands.get(&command)
            && cpu > counted
        {
            let (fade, meter) = (self.fade(now), &mut self.meters[node.index()]);
            let room = meter.cores - meter.mean(fade);
            meter.lag += ((cpu - counted).seconds() / MEMORY_S).min(room) / fade;
        }
    }

    #[inline(never)]
    pub fn end_command(&mut self, command: CommandId, now: Time) {
        if let Some(command) = self.commands.remove(&command).filter(|it| it.is_running) {
            self.change_rate(command.node, -(command.rate as i64), now);
        }
    }

    #[inline(never)]
    pub fn add_member(&mut self, label: Label, node: NodeId) {
        let Some(group) = self.group(label) else { return };
        let members = self.members.entry((label.workload, group)).or_default();
        match members.binary_search_by_key(&node, |(node, _)| *node) {
            Ok(at) => members[at].1 += 1,
            Err(at) => members.insert(at, (node, 1)),
        }
    }

    #[inline(never)]
    pub fn remove_member(&mut self, label: Label, node: NodeId) {
        let Some(key) = self.group(label).map(|group| (label.workload, group)) else { return };
        let Some(members) = self.members.get_mut(&key) else { return };
        members.retain(|(own, count)| {
            *count -= u32::from(*own == node);
            *count > 0
        });
        if members.is_empty() {
            self.members.remove(&key);
        }
    }

    /// Returns what the placement of this sandbox sees. It has this `variant` of its image.
    pub fn read<'a>(
        &'a mut self,
        (label, variant): (Label, u32),
        memory: &'a Memory,
        now: Time,
    ) -> Reading<'a> {
        let fade = self.fade(now);
        if let Some(interval) = self.interval.filter(|_| now >= self.next_report) {
            let report =
                |(node, meter): (u32, &Meter)| (meter.mean(fade), memory.resident(NodeId(node)));
            self.reports.splice(.., (0..).zip(&self.meters).map(report));
            self.next_report = Time((now.0 + 1).next_multiple_of(interval.0));
        }
        let group = self.group(label);
        let members = group.and_then(|group| self.members.get(&(label.workload, group)));
        let members = members.map_or(&[][..], |members| members);
        Reading { telemetry: self, memory, fade, group, members, variant }
    }

    /// Changes a node's present use, and its lag so that its mean stays as it is.
    fn change_rate(&mut self, node: NodeId, by: i64, now: Time) {
        let (fade, meter) = (self.fade(now), &mut self.meters[node.index()]);
        let before = meter.busy();
        meter.rate = meter.rate.saturating_add_signed(by);
        meter.lag += (before - meter.busy()) / fade;
    }

    /// Returns the share of a lag that is left by now.
    fn fade(&mut self, now: Time) -> f64 {
        let fade = libm::exp(-(now - self.epoch).seconds() / MEMORY_S);
        if now - self.epoch < EPOCH {
            return fade;
        }
        self.meters.iter_mut().for_each(|meter| meter.lag *= fade);
        self.epoch = now;
        1.0
    }

    fn group(&self, label: Label) -> Option<u64> {
        self.group_sizes[label.workload.index()].map(|size| lineage::original(label.index) / size)
    }
}

impl Sight for Reading<'_> {
    fn group(&self) -> Option<u64> {
        self.group
    }

    fn variant(&self) -> u32 {
        self.variant
    }

    fn members(&self, node: NodeId) -> u32 {
        let found = self.members.binary_search_by_key(&node, |(node, _)| *node);
        found.map_or(0, |at| self.members[at].1)
    }

    fn busy_cores(&self, node: NodeId) -> f64 {
        let Telemetry { reports, meters, .. } = self.telemetry;
        reports.get(node.index()).map_or_else(|| meters[node.index()].mean(self.fade), |it| it.0)
    }

    fn resident(&self, node: NodeId) -> Bytes {
        self.telemetry
            .reports
            .get(node.index())
            .map_or_else(|| self.memory.resident(node), |it| it.1)
    }
}
