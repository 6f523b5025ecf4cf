//! Checks a run for anything that must never happen. The checker builds its own state from the
//! facts, and shares none with the model or the hardware.

mod admission;
mod control;
mod inference;
mod resources;
mod training;

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::action::OpId;
use sandtable_model::facts::{Fact, Health, NodeGauge, Observer, Subject};
use sandtable_model::ids::{NodeId, WorkloadId};
use sandtable_model::lifecycle::{Outcome, State};
use sandtable_model::lineage;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::{Backend, Scenario};
use sandtable_model::units::{Span, Time};
use sandtable_model::usage::Usage;

use admission::AdmissionChecker;
use control::ControlChecker;
use inference::InferenceChecker;
use resources::{ResourceChecker, Verdict};
use training::TrainingChecker;

/// The first invariant that a run broke.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("at {:.9} s: {what}", at.seconds())]
pub struct Violation {
    pub at: Time,
    pub what: String,
}

pub struct Checker<'a> {
    scenario: &'a Scenario,
    now: Time,
    halted: bool,
    /// Whether the world reports its cores, and runs them at a known speed.
    is_simulated: bool,
    open: BTreeMap<(WorkloadId, u64), State>,
    arrived: Vec<u64>,
    /// The verifiers that may arrive, since their rollouts have completed.
    to_verify: BTreeSet<(WorkloadId, u64)>,
    nodes: Vec<Node<'a>>,
    /// The nodes whose state changed at this instant.
    touched: Vec<NodeId>,
    /// Nanoseconds of work: what the actions report, and what busy cores could have done.
    work_reported: f64,
    work_offered: f64,
    /// The tolerance in nanoseconds, since a task holds its cores until the next whole one.
    work_slack: f64,
    /// A task may be this far ahead or behind when it is cut short.
    longest_slice: f64,
    /// How many transfers are under way.
    transfers: i64,
    /// The work of the command that ended last.
    command_work: Span,
    resources: ResourceChecker<'a>,
    admission: AdmissionChecker<'a>,
    control: ControlChecker<'a>,
    training: TrainingChecker<'a>,
    inference: InferenceChecker<'a>,
    violation: Option<Violation>,
}

struct Node<'a> {
    group: &'a NodeGroup,
    /// The sum over the sandboxes that are alive on it, and what the node says it holds.
    reserved: Usage,
    claimed: Usage,
    creating: u32,
    awaiting_slot: u64,
    busy: i64,
    runnable: i64,
    /// The millionths of a core that the node's busy threads lose to contention.
    crowded: i64,
    busy_since: Time,
}

impl<'a> Checker<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let nodes = scenario.each_node().map(|group| Node {
            group,
            reserved: Usage::default(),
            claimed: Usage::default(),
            creating: 0,
            awaiting_slot: 0,
            busy: 0,
            runnable: 0,
            crowded: 0,
            busy_since: Time::ZERO,
        });
        Self {
            scenario,
            now: Time::ZERO,
            halted: false,
            is_simulated: true,
            open: BTreeMap::new(),
            arrived: vec![0; scenario.all_workloads().count()],
            to_verify: BTreeSet::new(),
            nodes: nodes.collect(),
            touched: Vec::new(),
            work_reported: 0.0,
            work_offered: 0.0,
            work_slack: 0.0,
            transfers: 0,
            longest_slice: (scenario.backends.iter().flat_map(Backend::on_each_host))
                .fold(0.0, |most, it| f64::max(most, it.slice.0 as f64)),
            command_work: Span::ZERO,
            resources: ResourceChecker::new(scenario),
            admission: AdmissionChecker::new(scenario),
            control: ControlChecker::new(scenario),
            training: TrainingChecker::new(scenario),
            inference: InferenceChecker::new(scenario),
            violation: None,
        }
    }

    /// Makes a checker for a real run, which checks the model but not the hardware.
    pub fn of_the_model_alone(scenario: &'a Scenario) -> Self {
        Self { is_simulated: false, ..Self::new(scenario) }
    }

    /// Makes the last checks of a run that is over, and returns its first violation.
    pub fn finish(mut self) -> Result<(), Violation> {
        self.close_instant();
        let open = self.open.len();
        self.require(open == 0, || format!("{open} sandboxes never ended"));
        // The run does not wait for a transfer that nobody needs any more, nor for its CPU work.
        let running: i64 = self.nodes.iter().map(|node| node.runnable.abs()).sum();
        self.require(running <= self.transfers, || "threads still run after the end".into());
        (0..self.nodes.len() as u32).for_each(|node| self.count_work(NodeId(node)));
        let (reported, offered) = (self.work_reported, self.work_offered);
        let gap = if running > 0 { reported - offered } else { (reported - offered).abs() };
        self.require(gap <= self.work_slack + offered * 1e-9, || {
            format!("actions report {reported} ns of CPU work, but the cores did {offered} ns")
        });
        let verdict = self.resources.finish(self.now, !self.halted, self.is_simulated);
        self.accept(verdict);
        if !self.halted {
            self.accept(self.inference.finish());
        }
        self.violation.map_or(Ok(()), Err)
    }

    fn require(&mut self, holds: bool, what: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(Violation { at: self.now, what: what() });
        }
    }

    fn accept(&mut self, verdict: Verdict) {
        verdict.unwrap_or_else(|what| self.require(false, || what));
    }

    fn close_instant(&mut self) {
        let verdict =
            self.resources.close_instant().and(self.admission.close_instant(&self.control));
        self.accept(verdict.and(self.inference.close_instant()));
        while let Some(id) = self.touched.pop().filter(|_| !self.halted) {
            let Node { group, reserved, claimed, creating, awaiting_slot, .. } =
                self.nodes[id.index()];
            self.require(reserved == claimed, || {
                format!("node {} holds {claimed:?}, but its sandboxes reserve {reserved:?}", id.0)
            });
            let is_starting = self.admission.health(id) == Health::Starting;
            self.require(
                awaiting_slot == 0 || is_starting || Some(creating) == group.start_slots,
                || format!("a sandbox waits on node {} beside a free start slot", id.0),
            );
        }
    }

    fn arrived(&mut self, sandbox: Subject<'_>) {
        let (next, original) =
            (&mut self.arrived[sandbox.workload.index()], lineage::original(sandbox.index));
        let is_in_turn = if self.scenario.workload(sandbox.workload).options.verifies.is_some() {
            original != sandbox.index || self.to_verify.remove(&(sandbox.workload, original))
        } else if original == sandbox.index {
            original == std::mem::replace(next, *next + 1)
        } else {
            original < *next
        };
        // A live program's sandbox that waits for its snapshot lets later ones pass.
        let may_wait = self.scenario.workload(sandbox.workload).has_live_client();
        self.require(is_in_turn || may_wait, || format!("{sandbox:?} arrived out of turn"));
        // No client asks for a pool's member, so one may be replaced as the run ends.
        let is_member = self.scenario.pool_of(sandbox.workload).is_some();
        self.require(
            self.now < self.scenario.end() || is_member || self.scenario.is_served(),
            || format!("{sandbox:?} arrived too late"),
        );
        let known = self.open.insert((sandbox.workload, sandbox.index), State::Queued);
        self.require(known.is_none(), || format!("{sandbox:?} arrived twice"));
    }

    fn moved(&mut self, sandbox: Subject<'_>, from: State, to: State) {
        let key = (sandbox.workload, sandbox.index);
        let known =
            if to == State::Ended { self.open.remove(&key) } else { self.open.insert(key, to) };
        let health = sandbox.node.map(|node| self.admission.health(node));
        let is_lost = matches!(health, Some(Health::Down | Health::Unrented));
        // A pool is closed at the end of the run, with no stops.
        let is_closed =
            self.scenario.pool_of(sandbox.workload).is_some() && self.admission.has_no_sandbox();
        let cut_off = (self.halted || is_lost || is_closed) && to == State::Ended;
        self.require(known == Some(from) && (from.leads_to(to) || cut_off), || {
            format!("{sandbox:?} went from {from:?} to {to:?}, and was {known:?}")
        });
        let unfinished = sandbox.life.outcome == Outcome::Unfinished;
        self.require(to != State::Ended || !unfinished || self.halted, || {
            format!("{sandbox:?} ended with the wrong outcome")
        });
        let verifier = self.scenario.workload(sandbox.workload).options.verifier;
        if to == State::Ended && sandbox.life.outcome == Outcome::Completed {
            self.to_verify.extend(verifier.map(|it| (it, lineage::original(sandbox.index))));
        }
        let Some(id) = sandbox.node else {
            return self.require(!to.is_alive(), || format!("{sandbox:?} is alive on no node"));
        };
        let workload = self.scenario.workload(sandbox.workload);
        if workload.options.pool.is_some() {
            return;
        }
        let node = &mut self.nodes[id.index()];
        match (from.is_alive(), to.is_alive()) {
            (false, true) => node.reserved = node.reserved + sandbox.life.reserved(),
            (true, false) => node.reserved = node.reserved - sandbox.life.reserved(),
            _ => {}
        }
        let count = |state: State| i32::from(to == state) - i32::from(from == state);
        node.creating = node.creating.wrapping_add_signed(count(State::Creating));
        node.awaiting_slot = node.awaiting_slot.wrapping_add_signed(count(State::Admitted).into());
        let within_limits = (node.reserved.within(node.group.capacity)
            || !self.scenario.scheduler.rechecks)
            && node.creating <= node.group.start_slots.unwrap_or(u32::MAX)
            && node.group.runs(workload.backend);
        self.require(within_limits, || format!("{sandbox:?} takes its node past a limit"));
        self.touched.push(id);
    }

    /// A command that has just finished needs a period for each quota of its work. It may have come
    /// at the very end of the first, and may end early in the last.
    fn check_cpu_limit(&mut self, sandbox: Subject<'_>, took: Span, speed: f64) {
        let workload = self.scenario.workload(sandbox.workload);
        let backend = &self.scenario.backends[workload.backend.index()];
        // The costs of the backend are outside the limit, and those of paging have no bound here.
        let is_bounded = backend.touch.or(backend.read).or(backend.free).is_none()
            && backend.drift.is_none()
            && backend.background == 0.0
            && backend.refill.is_none()
            && backend.hosts.is_empty();
        let limit = workload.resources.cpu_limit.filter(|_| is_bounded);
        let Some(limit) = limit else { return };
        let work = self.command_work - backend.exec.cpu.largest();
        let periods = work.0 as f64 / speed / limit.quota.0 as f64 - 2.0;
        self.require(took.0 as f64 >= periods * limit.period.0 as f64, || {
            format!("a command of {sandbox:?} beat its CPU limit")
        });
    }

    /// Adds the work that a node's cores have done since its threads last changed.
    fn count_work(&mut self, id: NodeId) {
        let node = &mut self.nodes[id.index()];
        let elapsed = self.now - std::mem::replace(&mut node.busy_since, self.now);
        self.work_offered +=
            (node.busy as f64 - node.crowded as f64 / 1e6) * elapsed.0 as f64 * node.group.speed;
    }

    fn cpu_changed(&mut self, id: NodeId, busy: i64, runnable: i64) {
        self.count_work(id);
        let node = &mut self.nodes[id.index()];
        self.work_slack += runnable.abs() as f64 * (node.group.speed.max(1.0) + self.longest_slice);
        node.busy += busy;
        node.runnable += runnable;
        let (busy, runnable) = (node.busy, node.runnable);
        let due = runnable.min(node.group.cores.map_or(i64::MAX, i64::from));
        // Core scheduling keeps hardware threads idle on purpose, but never all of them.
        let least = if node.group.interference.core_scheduling { due.min(1) } else { due };
        self.require((least..=due).contains(&busy) && busy >= 0, || {
            format!("node {} has {busy} cores busy for {runnable} threads", id.0)
        });
    }
}

impl Observer for Checker<'_> {
    fn audits(&self) -> bool {
        true
    }

    #[inline(never)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        if now != self.now {
            self.require(now > self.now, || format!("the clock went back to {now:?}"));
            self.close_instant();
            self.now = now;
        }
        let verdict = self.resources.observe(now, fact).and(self.admission.observe(now, fact));
        let verdict =
            verdict.and(self.training.observe(fact)).and(self.inference.observe(now, fact));
        let verdict = verdict.and(self.control.observe(now, fact, self.is_simulated));
        self.accept(verdict);
        match fact {
            Fact::Arrived(sandbox) => self.arrived(sandbox),
            Fact::Member { member, from: State::Ended, .. } => self.arrived(member),
            Fact::Moved { sandbox, from, to } | Fact::Member { member: sandbox, from, to } => {
                self.moved(sandbox, from, to)
            }
            Fact::Created { sandbox, swap, image, phases } => {
                let has_image =
                    self.scenario.workload(sandbox.workload).uses_resources(self.scenario);
                let began = sandbox.life.reached(State::Creating);
                let end = began
                    .map(|began| began + swap + image + phases.cpu + phases.lock + phases.wait);
                self.require(end == Some(now) && (has_image || swap + image == Span::ZERO), || {
                    format!("{phases:?} is not the create of {sandbox:?}")
                });
            }
            Fact::Command { .. } | Fact::Worked(..) if !self.is_simulated => {}
            Fact::Command { sandbox, issued, alone, finished, .. } => {
                let speed = sandbox.node.map_or(1.0, |node| self.nodes[node.index()].group.speed);
                let least = alone.0 as f64 / speed.max(1.0) * (1.0 - 1e-9) - 1.0;
                let took = now - issued - self.admission.paused_for(sandbox.id, issued);
                self.require(!finished || took.0 as f64 >= least, || {
                    format!("a command of {sandbox:?} beat its time alone")
                });
                if finished {
                    self.check_cpu_limit(sandbox, now - issued, speed);
                }
            }
            Fact::Held { node, after, .. } => {
                self.nodes[node.index()].claimed = after;
                self.touched.push(node);
            }
            Fact::Oversold { node, held } => {
                let is_over = !held.within(self.nodes[node.index()].group.capacity);
                self.require(is_over && !self.scenario.scheduler.rechecks, || {
                    format!("node {} cannot be oversold at {held:?}", node.0)
                });
            }
            Fact::Worked(work, op) => {
                self.work_reported += work.0 as f64;
                self.command_work = if matches!(op, OpId::Exec(_)) { work } else { Span::ZERO };
            }
            Fact::Cpu { node, busy, runnable } => self.cpu_changed(node, busy, runnable),
            Fact::Transfer { has_ended, .. } => self.transfers += if has_ended { -1 } else { 1 },
            Fact::Halted => {
                self.close_instant();
                self.halted = true;
            }
            Fact::Gauge { node, gauge: NodeGauge::Crowded, by } => {
                self.nodes[node.index()].crowded += by
            }
            _ => {}
        }
    }
}
