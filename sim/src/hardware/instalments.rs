//! Commands whose work is dealt out in instalments, each of which is an ordinary CPU task. One ends
//! where a CPU limit's quota does, or where the command's memory takes a step up its ramp.

use sandtable_model::action::OpId;
use sandtable_model::facts::{Fact, Observer, Stall};
use sandtable_model::ids::Label;
use sandtable_model::resources::{CpuLimit, RAMP_STEPS};
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::units::{Bytes, Span, Time};
use sandtable_model::world::World;

use super::throttling::Throttling;
use super::{Hardware, Report};
use crate::costs::{COMMAND_CPU, Lengths};

pub(super) struct Instalments {
    /// The limit and the ramp of each workload.
    workloads: Vec<(Option<CpuLimit>, f64)>,
    throttling: Throttling,
    /// What is still to come of each action that continues, by its number. Other entries are stale.
    commands: Vec<Remainder>,
}

#[derive(Clone, Copy)]
pub(super) struct Remainder {
    label: Label,
    limit: Option<CpuLimit>,
    /// All its CPU work, and the part of it that has not been dealt out.
    whole: Span,
    cpu: Span,
    wait: Span,
    /// How long the command is throttled before it asks again.
    throttled: Span,
    ramp: f64,
    steps: u64,
    /// The work that follows this instalment without a break, and the nanoseconds by which that
    /// work lags its even share, once they are known.
    following: Span,
    lag: Option<i64>,
}

impl Instalments {
    /// Returns `None` if no workload has a CPU limit or a ramp.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        let rules = |it: &Workload| (it.resources.cpu_limit, it.resources.ramp);
        let workloads = Vec::from_iter(scenario.all_workloads().map(rules));
        workloads.iter().find(|(limit, ramp)| limit.is_some() || *ramp > 0.0)?;
        Some(Box::new(Self { workloads, throttling: Throttling::default(), commands: Vec::new() }))
    }

    /// Takes a command's own work and wait out of its `lengths`, if they are to be dealt out.
    pub fn withhold(
        &self,
        label: Label,
        scratch: Bytes,
        lengths: &mut Lengths,
    ) -> Option<Remainder> {
        let (limit, ramp) = self.workloads[label.workload.index()];
        let rises = ramp > 0.0 && scratch > Bytes::ZERO;
        (rises || limit.is_some() && lengths[COMMAND_CPU] > Span::ZERO).then(|| {
            let [cpu, wait] = [0, 1].map(|at| std::mem::take(&mut lengths[COMMAND_CPU + at]));
            let (throttled, steps) = (Span::ZERO, if rises { 0 } else { RAMP_STEPS });
            let (following, lag) = Default::default();
            Remainder {
                label,
                limit,
                whole: cpu,
                cpu,
                wait,
                throttled,
                ramp,
                steps,
                following,
                lag,
            }
        })
    }

    pub fn keep(&mut self, number: u32, remainder: Remainder) {
        self.commands.resize(self.commands.len().max(number as usize + 1), remainder);
        self.commands[number as usize] = remainder;
    }

    pub fn of(&mut self, number: u32) -> &mut Remainder {
        &mut self.commands[number as usize]
    }
}

impl Remainder {
    /// Returns an instalment's part in the one lag that is drawn for all work up to the next break.
    /// No kernel notices a step of a ramp.
    pub fn share_of_lag(&mut self, work: Span, draw: impl FnOnce(Span) -> i64) -> i64 {
        let all = work + self.following;
        let lag = self.lag.unwrap_or_else(|| draw(all));
        let share = (i128::from(lag) * i128::from(work.0) / i128::from(all.0.max(1))) as i64;
        self.lag = (self.following > Span::ZERO).then_some(lag - share);
        share
    }

    /// Returns the work before the next step. Each is halfway through its part of the ramp, so that
    /// the steps hold as much as an even rise would.
    fn until_step(&self) -> Option<Span> {
        let share = self.ramp * (self.steps as f64 + 0.5) / RAMP_STEPS as f64;
        let due = Span((self.whole.0 as f64 * share) as u64);
        (self.steps < RAMP_STEPS).then(|| due - (self.whole - self.cpu))
    }
}

impl<O: Observer> Hardware<O> {
    /// Lets a command do its next instalment, wait for the next period, or go on to its own wait.
    #[cold]
    pub(super) fn next_instalment(&mut self, number: u32) {
        let (now, op) = (self.queue.now(), &mut self.ops[number]);
        let (Some(all), OpId::Exec(command)) = (&mut self.instalments, op.id) else { return };
        let left = &mut all.commands[number as usize];
        let (label, throttled) = (left.label, std::mem::take(&mut left.throttled));
        while left.until_step() == Some(Span::ZERO) {
            left.steps += 1;
            self.reports.push_back(Report::Progress(command));
        }
        if left.cpu == Span::ZERO {
            op.extend(Span::ZERO, left.wait, true);
        } else {
            let (wanted, cpu) =
                (left.until_step().unwrap_or(left.cpu), &self.nodes[op.node.index()].cpu);
            let [work, allowed, wait] =
                left.limit.map_or([wanted, left.cpu, Span::ZERO], |limit| {
                    all.throttling.take((command.sandbox, limit), wanted, cpu, now)
                });
            (left.cpu, left.throttled) = (left.cpu - work, wait);
            // Work that began with a core to itself has no lag.
            left.lag = (left.following > Span::ZERO).then(|| left.lag.unwrap_or(0));
            left.following = left.cpu.min(allowed);
            op.extend(work, wait, false);
        }
        if throttled > Span::ZERO {
            let since = Time(now.0 - throttled.0);
            self.record(Fact::Stalled { label, cause: Stall::Throttled, since });
        }
        self.enter_stage(number);
    }
}
