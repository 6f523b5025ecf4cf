//! Folds a run's facts into its results.

use std::convert::Infallible;

use sandtable_model::action::{Phases, Transfer};
use sandtable_model::facts::{Fact, NodeGauge, Observer, Subject};
use sandtable_model::ids::NodeId;
use sandtable_model::lifecycle::{Outcome, State};
use sandtable_model::prefetch::prefetch;
use sandtable_model::random::Stream;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Bytes, Span, Time};
use sandtable_model::usage::Usage;

use crate::activity::ActivityRecorder;
use crate::balance::LoadRecorder;
use crate::bill::{self, Bill, Consumption, GIB};
use crate::gauge::{Gauge, TimeIntegral};
use crate::goals::Goal;
use crate::phases::PhaseRecorder;
use crate::prices::Prices;
use crate::readiness::Readiness;
use crate::resources::{ResourceRecorder, Traffic};
use crate::results::Results;
use crate::stuck::{self, Stuck};
use crate::summary::{Cpu, CreateRate, Nodes, Percentiles, Placement, Summary, Warmup};
use crate::tally::Tally;
use crate::timeline::{Level, TimelineRecorder};
use crate::utilisation::{Used, Utilisation};
use crate::verdicts::{self, Cohort};
use crate::warnings;
use crate::workload::WorkloadStats;

pub struct Recorder {
    workloads: Vec<WorkloadStats>,
    timeline: TimelineRecorder,
    loads: LoadRecorder,
    readiness: Readiness,
    resources: ResourceRecorder,
    /// This is `None` if the scenario has no jobs, pools, events or the like.
    activity: Option<Box<ActivityRecorder>>,
    phases: Option<Box<PhaseRecorder>>,
    unanswered: u64,
    is_halted: bool,
    stuck: Vec<Stuck>,
    time_to_first_result: Tally,
    exec_slowdown: Tally,
    /// The commands that nothing slowed, which join `exec_slowdown` at the end.
    unslowed: u64,
    stop: Tally,
    /// The creates under way on each node, and the most there ever were on one.
    creating: Vec<Gauge>,
    /// A sum of hashes, so the order within an instant does not matter.
    digest: u64,
    work: u128,
    refusals: u64,
    cut_off: [u64; 3],
    /// Whether a sandbox that had failed began to stop. One that is still stopping at the end
    /// counts as unfinished.
    has_stopped_a_loss: bool,
    /// Whether whatever is unfinished at the end has been cut off, and so is not stuck.
    is_cut_off: bool,
    /// The latest whole second in which a sandbox became ready, and how many did.
    second: (u64, u64),
    busiest_second: u64,
    abandoned: u64,
    /// Sandboxes that arrive earlier, and commands that are issued earlier, are left out.
    measured_from: Time,
    warmup: Warmup,
    is_warm: bool,
    used_in_warmup: Used,
    consumed_in_warmup: Consumption,
    /// The bytes that sandboxes have put in the store.
    uploaded: TimeIntegral,
    /// The next end of a timeline row or of the warm-up. Keeping the earlier saves a comparison.
    next_boundary: Time,
}

const STARTING: [State; 3] = [State::Queued, State::Admitted, State::Creating];

impl Observer for Recorder {
    #[inline(always)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        if now >= self.next_boundary {
            self.cross_boundary(now);
        }
        if ActivityRecorder::needs(fact)
            && let Some(activity) = &mut self.activity
        {
            activity.observe(now, fact, &mut self.timeline);
        }
        match fact {
            Fact::Moved { sandbox, from, to } => {
                self.timeline.change(now, from as usize, -1);
                self.timeline.change(now, to as usize, 1);
                if let (Some(node), true) = (sandbox.node, [from, to].contains(&State::Creating)) {
                    self.creating[node.index()]
                        .change(now, if to == State::Creating { 1 } else { -1 });
                }
                match to {
                    State::Admitted => {
                        self.workloads[sandbox.workload.index()].alive.change(now, 1)
                    }
                    State::Stopping => self.has_stopped_a_loss |= sandbox.life.outcome.is_lost(),
                    State::Ended => self.ended(now, sandbox, from),
                    _ => {}
                }
            }
            Fact::Command { sandbox, number, issued, alone, finished: true } => {
                if let Some(phases) = &mut self.phases {
                    phases.command(now, sandbox, number, issued, alone);
                }
                self.command(now, (sandbox, number), issued, alone)
            }
            Fact::Command { issued, .. } => {
                self.abandoned += u64::from(issued >= self.measured_from)
            }
            Fact::Cpu { busy, runnable, .. } => {
                self.timeline.change(now, Level::BusyCores as usize, busy.into());
                self.timeline.change(now, Level::RunnableThreads as usize, runnable.into());
            }
            Fact::Worked(work, _) => self.work += u128::from(work.0),
            Fact::Arrived(sandbox) => {
                *match self.is_warm {
                    true => &mut self.workloads[sandbox.workload.index()].sandboxes.requested,
                    false => &mut self.warmup.requested,
                } += 1;
                self.timeline.change(now, State::Queued as usize, 1);
                self.timeline.row.arrivals += 1;
            }
            Fact::Created { sandbox, swap, image, phases } => {
                self.created(now, sandbox, [swap, image], phases)
            }
            Fact::Gauge { gauge, by, .. } => {
                self.timeline.change(now, Level::of(gauge), by.into());
                if NodeGauge::RESIDENT.contains(&gauge) {
                    self.resources.change_resident(now, by);
                }
            }
            Fact::Transfer { transfer, has_ended: true, .. } => {
                for (traffic, bytes) in Traffic::of(transfer) {
                    self.moved(traffic, bytes);
                }
                if let Transfer::Upload { bytes, .. } = transfer {
                    self.uploaded.change(now, (bytes.0 as i64).min(i64::MAX - self.uploaded.count));
                }
            }
            Fact::Reclaimed(bytes) => self.moved(Traffic::Reclaimed, bytes),
            Fact::Held { node, before, after } => self.held(now, node, before, after),
            Fact::Scaled { node, to } => self.loads.scaled(now, node, to),
            Fact::Refused(_) => self.refusals += 1,
            Fact::Unanswered { .. } => self.unanswered += 1,
            Fact::Member { member, from, to } => self.member(now, member.node, from, to),
            Fact::Stuck { workload, sandboxes, cause } => {
                self.stuck.push((workload, sandboxes, cause))
            }
            Fact::Halted => {
                self.is_halted = true;
                self.cut_off = STARTING.map(|state| self.timeline.level(state));
                let alive = self.workloads.iter_mut().map(|stats| &mut stats.alive);
                alive.chain(&mut self.creating).for_each(Gauge::close_instant);
            }
            _ => {}
        }
    }

    #[inline]
    fn prefetch(&self, node: NodeId) {
        self.loads.prefetch(node);
        prefetch(self.creating.as_ptr().wrapping_add(node.index()));
    }
}

impl Recorder {
    pub fn new(scenario: &Scenario, warmup: Span) -> Self {
        let stats = |name: &str| WorkloadStats {
            hash: Stream::named(0, &["digest", name]),
            ..WorkloadStats::default()
        };
        let activity = ActivityRecorder::new(scenario, Time::ZERO + warmup).map(Box::new);
        let mut timeline = TimelineRecorder::new();
        activity.iter().filter_map(|it| it.scaling()).for_each(|it| it.open(&mut timeline));
        Self {
            workloads: scenario.workloads.iter().map(|workload| stats(&workload.name)).collect(),
            timeline,
            loads: LoadRecorder::new(scenario),
            readiness: Readiness::new(scenario),
            resources: ResourceRecorder::default(),
            activity,
            phases: PhaseRecorder::new(scenario, Time::ZERO + warmup).map(Box::new),
            unanswered: 0,
            is_halted: false,
            stuck: Vec::new(),
            time_to_first_result: Tally::default(),
            exec_slowdown: Tally::default(),
            unslowed: 0,
            stop: Tally::default(),
            creating: vec![Gauge::default(); scenario.node_count()],
            digest: 0,
            work: 0,
            refusals: 0,
            cut_off: [0; 3],
            has_stopped_a_loss: false,
            is_cut_off: scenario.duration.is_some(),
            second: (0, 0),
            busiest_second: 0,
            abandoned: 0,
            measured_from: Time::ZERO + warmup,
            warmup: Warmup { length_s: warmup.seconds(), ..Warmup::default() },
            is_warm: false,
            used_in_warmup: Used::default(),
            consumed_in_warmup: Consumption::default(),
            uploaded: TimeIntegral::new(Time::ZERO),
            next_boundary: Time::ZERO,
        }
    }

    /// Returns how many sandboxes have been requested so far, and how many have ended.
    pub fn progress(&self) -> (u64, u64) {
        (self.timeline.requested(), self.timeline.level(State::Ended))
    }

    /// Whether the warm-up is over, and the figures have how each sandbox so far has started.
    pub fn has_started_all(&self) -> bool {
        let is_empty = |state| self.timeline.level(state) == 0;
        self.is_warm
            && !self.is_halted
            && STARTING.into_iter().all(is_empty)
            && (!self.has_stopped_a_loss || is_empty(State::Stopping))
    }

    /// Notes that the run was ended before its time, though it was not stuck.
    #[must_use]
    pub fn ended_on_purpose(self) -> Self {
        Self { is_cut_off: true, ..self }
    }

    /// Does the slow part of [`Self::finish`] ahead of it: the second run, on ideal sandboxes, that
    /// the figures of an asynchronous job need. It calls `look` now and then, which may stop it.
    pub fn compare_with_ideal<E>(
        &mut self,
        scenario: &Scenario,
        look: &mut dyn FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let end = self.end();
        let Some(activity) = &mut self.activity else { return Ok(()) };
        activity.compare_with_ideal(scenario, end, &self.workloads, look)
    }

    /// The nodes are held until the last trainer has trained on its last batch.
    fn end(&self) -> Time {
        let trained = self.activity.iter().map(|it| it.trained_until());
        self.workloads.iter().map(|it| it.last_end).chain(trained).max().unwrap_or_default()
    }

    /// Returns the results of a run that is over. `world` names where it ran.
    pub fn finish(
        mut self,
        scenario: &Scenario,
        goals: &[Goal],
        prices: &Prices,
        world: &str,
    ) -> Results {
        if !self.is_warm {
            self.end_warmup();
        }
        self.exec_slowdown.add_many(1_000_000_000, self.unslowed);
        let mut all = WorkloadStats::default();
        self.workloads.iter().for_each(|stats| all.merge(stats));
        let Ok(()) = self.compare_with_ideal::<Infallible>(scenario, &mut || Ok(()));
        let end = self.end();
        let (nothing, consumed) = (Consumption::default(), self.consumption(end));
        let used = Used::until(end.max(self.measured_from), &self.timeline);
        let timeline = self.timeline.finish(end, self.loads.loads());
        let peak = self.loads.finish();
        all.alive.peak = peak.alive;
        let named =
            || scenario.workloads.iter().map(|workload| &workload.name).zip(&self.workloads);
        let bill = Bill { prices, scenario, from: &nothing, to: &consumed };
        let (cost, measured) = (bill.cost(), Bill { from: &self.consumed_in_warmup, ..bill });
        let activity = self.activity.as_ref().map(|activity| {
            let part_of = |workload: usize| {
                let share = match all.reserved_time {
                    0.0 => 1.0 / self.workloads.len() as f64,
                    whole => self.workloads[workload].reserved_time / whole,
                };
                (share, activity.share_of_fleet(workload))
            };
            activity.figures(end, |at| measured.of_job(at, part_of), prices.is_itemised())
        });
        let mut activity = activity.unwrap_or_default();
        let paused_s = activity.pauses.as_ref().map_or(0.0, |pauses| pauses.sandbox_seconds);
        activity.break_even = bill::break_even(prices, &all, paused_s);
        activity
            .pauses
            .iter_mut()
            .for_each(|pauses| pauses.swapped_bytes = self.resources.moved(Traffic::Swapped));
        activity
            .forks
            .iter_mut()
            .for_each(|forks| forks.copied_bytes = self.resources.moved(Traffic::Copied));
        activity.phases = self.phases.as_ref().map(|it| it.figures()).unwrap_or_default();
        let own_s = (end - self.measured_from).seconds();
        let rented_s = activity.cloud.as_ref().map_or(0.0, |cloud| cloud.node_hours * 3600.0);
        let scaling = self.activity.as_ref().and_then(|it| it.scaling());
        let elastic_s = scaling.map(|it| it.measured(end)).unwrap_or_default();
        let utilisation = used.since(self.used_in_warmup, scenario, own_s, rented_s, &elastic_s);
        let busy_cpu_share = utilisation.busy_cpu_share.filter(|_| world == "sim");
        // No client of a service sees its CPU work, nor where the time of a create goes.
        let sees_nodes = !world.starts_with("e2b");
        activity.waste.iter_mut().filter(|_| !sees_nodes).for_each(|it| it.core_seconds = None);
        let (memory, storage) = self.resources.finish(end);
        let mut summary = Summary {
            memory,
            storage,
            format: Summary::FORMAT,
            world: world.into(),
            seed: scenario.seed,
            digest: format!("{:016x}", self.digest),
            all: all.figures(),
            length_s: end.seconds(),
            sandbox_hours: all.sandbox_time as f64 / 3600e9,
            utilisation: Utilisation { busy_cpu_share, ..utilisation },
            time_to_ready_parts_s: self.readiness.slowest(1.0).filter(|_| sees_nodes),
            exec_slowdown: self.exec_slowdown.spread(),
            time_to_first_result_s: self.time_to_first_result.spread(),
            placement: Placement {
                refusals: self.refusals,
                imbalance: peak.imbalance(),
                unanswered: (!scenario.incidents.is_empty()).then_some(self.unanswered),
            },
            creates_per_s: CreateRate { peak: self.busiest_second },
            cpu: Cpu { core_seconds: sees_nodes.then_some(self.work as f64 / 1e9) },
            nodes: Nodes {
                peak_sandboxes: peak.on_one_node,
                peak_creates: self.creating.iter().map(|gauge| gauge.peak).max().unwrap_or(0),
            },
            stop_s: self.stop.spread(),
            cost,
            activity,
            warmup: (self.measured_from > Time::ZERO).then_some(self.warmup),
            percentiles: Percentiles::of(&all.time_to_ready, &all.exec),
            workloads: named().map(|(name, stats)| (name.clone(), stats.figures())).collect(),
            ..Summary::default()
        };
        let of_events = self.activity.iter().flat_map(|it| it.stats_of_events());
        let of_events = of_events
            .map(|(event, id, stats)| (Some(event), &scenario.workloads[id.index()].name, stats));
        let cohorts = named().map(|(name, stats)| (None, name, stats)).chain(of_events);
        let cohorts: Vec<_> =
            cohorts.map(|(event, workload, stats)| Cohort { event, workload, stats }).collect();
        summary.goals = verdicts::judge(goals, &summary, &cohorts, !self.is_cut_off);
        summary.goals_met =
            (!goals.is_empty()).then(|| summary.goals.iter().all(|verdict| verdict.met));
        let mut results = Results {
            summary,
            timeline,
            readiness: self.readiness,
            peak,
            lacked_a_node: self.workloads.iter().map(|stats| stats.lacked_a_node).collect(),
            cut_off: self.cut_off,
            time_to_ready: all.time_to_ready,
            time_to_first_result: self.time_to_first_result,
            exec: all.exec,
            exec_slowdown: self.exec_slowdown,
            abandoned: self.abandoned,
            event_windows: self.activity.map(|it| it.event_windows(end)).unwrap_or_default(),
        };
        results.summary.warnings =
            warnings::of(&results, scenario, stuck::describe(scenario, &self.stuck));
        results
    }

    /// Returns what there is to pay for up to `time`. Nothing may have changed since then.
    fn consumption(&self, time: Time) -> Consumption {
        let fetched_gib = self.resources.moved(Traffic::FromStore) as f64 / GIB;
        Consumption {
            hours: time.seconds() / 3600.0,
            uploaded_gib_hours: self.uploaded.seconds(time) / GIB / 3600.0,
            fetched_gib: self.consumed_in_warmup.fetched_gib + fetched_gib,
            ..self.activity.as_ref().map(|it| it.consumption(time)).unwrap_or_default()
        }
    }

    #[cold]
    fn cross_boundary(&mut self, now: Time) {
        self.timeline.advance(now, self.loads.loads());
        if !self.is_warm && now >= self.measured_from {
            self.end_warmup();
        }
        let warm_at = if self.is_warm { Time::NEVER } else { self.measured_from };
        self.next_boundary = self.timeline.end.min(warm_at);
    }

    /// Starts the peaks and the totals afresh.
    fn end_warmup(&mut self) {
        (self.is_warm, self.work, self.refusals, self.unanswered) = (true, 0, 0, 0);
        (self.second, self.busiest_second) = ((0, 0), 0);
        self.used_in_warmup = Used::until(self.measured_from, &self.timeline);
        self.consumed_in_warmup = self.consumption(self.measured_from);
        self.loads.restart(self.measured_from);
        self.resources.restart(self.measured_from);
        let alive = self.workloads.iter_mut().map(|stats| &mut stats.alive);
        alive.chain(&mut self.creating).for_each(|gauge| gauge.restart(self.measured_from));
    }

    #[inline(always)]
    fn command(
        &mut self,
        now: Time,
        (sandbox, number): (Subject<'_>, u32),
        issued: Time,
        alone: Span,
    ) {
        let stats = &mut self.workloads[sandbox.workload.index()];
        self.digest = self.digest.wrapping_add(stats.hash_of([sandbox.index, now.0]));
        self.timeline.row.commands += 1;
        if issued < self.measured_from {
            return;
        }
        let took = now - issued;
        stats.exec.add(took.0);
        // A command that should take no time and takes some has no ratio.
        if took == alone {
            self.unslowed += 1;
        } else if alone > Span::ZERO {
            self.exec_slowdown.add((took.0 as f64 / alone.0 as f64 * 1e9 + 0.5) as u64);
        }
        if number == 0 && sandbox.life.arrival >= self.measured_from {
            self.time_to_first_result.add((now - sandbox.life.arrival).0);
        }
    }

    fn created(
        &mut self,
        now: Time,
        sandbox: Subject<'_>,
        [swap, image]: [Span; 2],
        phases: Phases,
    ) {
        let reached = |state| sandbox.life.reached(state).unwrap_or(now);
        let (arrival, admitted) = (sandbox.life.arrival, reached(State::Admitted));
        if arrival >= self.measured_from {
            self.workloads[sandbox.workload.index()].time_to_ready.add((now - arrival).0);
            let (queue, start_slot) = (admitted - arrival, reached(State::Creating) - admitted);
            self.readiness.add([queue, start_slot, swap, image], phases);
        }
        let second = now.0 / Span::SECOND.0;
        self.second = (second, if self.second.0 == second { self.second.1 + 1 } else { 1 });
        self.busiest_second = self.busiest_second.max(self.second.1);
        self.timeline.row.add_create(now - arrival, self.second.1);
    }

    #[inline]
    fn moved(&mut self, traffic: Traffic, bytes: Bytes) {
        self.resources.add(traffic, bytes);
        self.timeline.row.moved[traffic as usize] += bytes;
    }

    #[inline(never)]
    fn member(&mut self, now: Time, node: Option<NodeId>, from: State, to: State) {
        // The end of a run frees no reservation, so a pool's members stay on their nodes.
        let Some(node) = node.filter(|_| !self.is_halted) else { return };
        let change = |is: fn(State) -> bool| i64::from(is(to)) - i64::from(is(from));
        self.loads.spare(now, node, change(|state| state.is_alive() && state != State::Lent));
        self.creating[node.index()].change(now, change(|state| state == State::Creating));
    }

    fn held(&mut self, now: Time, node: NodeId, before: Usage, after: Usage) {
        let change = |before: u64, after: u64| i128::from(after) - i128::from(before);
        self.timeline.change(now, Level::ReservedCpu as usize, change(before.cpu.0, after.cpu.0));
        self.timeline.change(
            now,
            Level::ReservedMemory as usize,
            change(before.memory.0, after.memory.0),
        );
        self.loads.held(now, node, before, after);
    }

    fn ended(&mut self, now: Time, sandbox: Subject<'_>, from: State) {
        let (stats, life) = (&mut self.workloads[sandbox.workload.index()], sandbox.life);
        if from.is_alive() {
            stats.alive.change(now, -1);
        }
        stats.last_end = now;
        self.phases.iter_mut().for_each(|phases| phases.ended(sandbox.id));
        if let Some(admitted) = life.reached(State::Admitted) {
            let held = now - admitted.max(self.measured_from);
            stats.sandbox_time += u128::from(held.0);
            stats.reserved_time += held.0 as f64 * life.cpu.0 as f64;
            stats.reserved_memory_time += held.0 as f64 * life.memory.0 as f64;
        }
        let is_lost = life.outcome.is_lost();
        self.timeline.row.lost += u64::from(is_lost);
        if life.arrival < self.measured_from {
            self.warmup.lost += u64::from(is_lost);
        } else {
            stats.close(now, life);
            let began =
                life.reached(State::Stopping).filter(|_| life.outcome != Outcome::Unfinished);
            began.inspect(|began| self.stop.add((now - *began).0));
        }
        let (ready, reason) = (life.reached(State::Ready), life.outcome.reason());
        let node = sandbox.node.map_or(u64::MAX, |node| node.0.into());
        let outcome = reason
            .map_or(u64::from(life.outcome == Outcome::Completed), |reason| 2 + reason as u64);
        let story =
            [sandbox.index, node, life.arrival.0, ready.unwrap_or(Time::NEVER).0, now.0, outcome];
        self.digest = self.digest.wrapping_add(stats.hash_of(story));
    }
}
