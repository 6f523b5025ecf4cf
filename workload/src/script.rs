//! What each sandbox asks for: what a trace recorded of it, or else what its workload's
//! distributions give for its index. Either way it does not depend on how the run goes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use sandtable_model::api::{ExecSpec, SandboxSpec, Work};
use sandtable_model::distribution::Distribution;
use sandtable_model::ids::{TextId, WorkloadId};
use sandtable_model::lineage;
use sandtable_model::recording::{Recorded, Recording, Served, ServedCreate, Step};
use sandtable_model::resources::CommandDemand;
use sandtable_model::sampler::{Quantity, Sampler};
use sandtable_model::scenario::phases::Phase;
use sandtable_model::scenario::{Arrivals, Exec, Scenario, Workload};
use sandtable_model::units::{Bytes, Span};
use sandtable_model::usage::Usage;

/// The demands of one workload's sandboxes.
#[derive(Clone, Debug)]
pub struct Script {
    sampler: Sampler,
    /// The trace that says what its sandboxes ask for, if there is one.
    recording: Option<Arc<Recording>>,
    /// Whether a sandbox spreads reads, writes or growth over its commands.
    pub(crate) spreads_demand: bool,
    /// Whether any of its commands begins while another is running.
    pub(crate) overlaps: bool,
    /// Whether the workload says what steps cost, so that children draw their own even beside a trace.
    children_draw: bool,
    /// Whether it has no phases and no tokens, so that each step is one draw of its own keys.
    is_plain: bool,
    /// Whether its trace says how many tokens each turn has, and its own keys do not.
    has_recorded_tokens: bool,
    /// The nanoseconds that a token takes on its fleet, when that is idle.
    token_time: f64,
}

/// How long a sandbox means to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub steps: u32,
    pub lifetime: Option<Span>,
    /// Whether the end of the lifetime cuts the steps short.
    pub repeats: bool,
}

/// A step on an ideal node, with times that count from when its sandbox became ready.
#[derive(Clone, Copy, Debug)]
pub struct IdealStep {
    pub think: Span,
    pub work: Work,
    pub issued: Span,
    /// When it and all the commands before it have ended.
    pub idle_from: Span,
}

/// A sandbox that repeats until its lifetime is over spreads its demand over at most this many commands.
const MOST_COUNTED: u32 = 10_000;

impl Plan {
    /// A count of steps that stands for as many as the lifetime allows.
    pub const ENDLESS: u32 = u32::MAX;
}

impl Script {
    /// Returns the script of each workload, and then of each pool's members.
    pub fn all(scenario: &Scenario) -> Vec<Self> {
        let is_plain = |Workload { options, .. }: &Workload| {
            options.phases.is_empty() && options.inference.iter().all(|it| it.tokens.is_none())
        };
        let script = |(id, workload): (WorkloadId, &Workload)| Self {
            sampler: Sampler::new(scenario, id),
            recording: match &workload.arrivals {
                Arrivals::Trace(recording) => Some(recording.clone()),
                _ => workload.drawn_from.clone(),
            },
            spreads_demand: !(workload.resources.image.is_empty()
                && workload.resources.writes.is_zero()
                && workload.resources.growth.is_zero()),
            overlaps: workload.recording().is_some_and(|it| it.outline.has_overlaps),
            children_draw: !(is_plain(workload)
                && workload.think.is_zero()
                && workload.exec.cpu.is_zero()
                && workload.exec.wait.is_zero()),
            is_plain: is_plain(workload),
            has_recorded_tokens: workload.recording().is_some_and(|it| it.outline.has_tokens)
                && workload.options.inference.as_ref().is_some_and(|it| it.tokens.is_none()),
            token_time: (workload.options.inference.as_ref())
                .map_or(0.0, |it| scenario.fleets[it.fleet].token_time),
        };
        (0..).map(WorkloadId).zip(scenario.all_workloads()).map(script).collect()
    }

    #[inline(always)]
    pub fn workload(&self) -> &Workload {
        &self.sampler.workload
    }

    /// The sandbox that is asked for. A fork's child begins with what its parent has grown to.
    #[inline]
    pub fn sandbox(&self, index: u64) -> SandboxSpec {
        let mut spec = self.sampler.sandbox(index);
        if let Some((_, recorded)) = self.recorded(index) {
            spec.cpu = recorded.cpu.unwrap_or(spec.cpu);
            spec.memory = recorded.memory.unwrap_or(spec.memory);
        }
        spec.first_command = self.steps_done(index);
        if spec.first_command > 0 && spec.needs.growth > Bytes::ZERO {
            let of = self.parts(index, self.plan(index));
            let portion = CommandDemand { step: spec.first_command, of, scratch: Bytes::ZERO };
            spec.needs.resident += Bytes(portion.of(spec.needs.growth).start);
        }
        spec
    }

    /// The sandbox that a live program asks for. One that starts from a snapshot has the image and
    /// the memory of its `origin`, the first sandbox in that line.
    pub fn served_sandbox(&self, index: u64, origin: u64, create: ServedCreate) -> SandboxSpec {
        let spec = self.sandbox(index);
        SandboxSpec {
            needs: self.sandbox(origin).needs,
            ttl: create.ttl.or(spec.ttl),
            pauses_at_ttl: create.pauses_at_ttl,
            fails_on_error: false,
            ..spec
        }
    }

    /// What a live program asked of the sandbox, if this replays one.
    #[inline]
    pub(crate) fn served(&self, index: u64) -> Option<Arc<Served>> {
        self.recording.as_ref().filter(|it| it.is_served())?;
        self.recorded(index)?.1.served
    }

    /// Over how many commands a live program's sandbox spreads its demand. Nobody knows how many it
    /// will get, so this is how many the workload's own client would issue.
    pub fn planned_steps(&self, index: u64) -> u32 {
        if self.spreads_demand { self.parts(index, self.plan(index)).max(1) } else { 1 }
    }

    /// What the sandbox reserves.
    pub fn reserved(&self, index: u64) -> Usage {
        let spec = self.sandbox(lineage::original(index));
        Usage::of(spec.cpu, spec.memory)
    }

    #[inline]
    pub fn plan(&self, index: u64) -> Plan {
        let Workload { lifetime, steps, .. } = self.workload();
        let lifetime = match self.recorded(index) {
            Some((recording, sandbox)) if recording.has_operations => {
                let Recorded { lifetime, repeats, .. } = sandbox;
                let repeats = repeats && lifetime.is_some();
                let is_endless = repeats && steps.is_none() && self.draws_its_own(index);
                let steps = if is_endless { Plan::ENDLESS } else { sandbox.step_count() as u32 };
                return Plan { steps, lifetime, repeats };
            }
            Some((_, sandbox)) => sandbox.lifetime,
            None => (self.sampler.draw_if_set(lifetime, index, Quantity::Lifetime))
                .map(|lifetime| Span(self.sampler.at_difficulty(lifetime.0, index))),
        };
        let steps = match self.phases(index).last() {
            Some((_, steps)) => Some(steps.end.into()),
            None => (self.sampler.draw_if_set(steps, index, Quantity::Steps))
                .map(|steps| self.sampler.at_difficulty(steps, index)),
        };
        let count = steps.map_or(Plan::ENDLESS, |it| it.min((Plan::ENDLESS - 1).into()) as u32);
        Plan { steps: count, lifetime, repeats: steps.is_none() }
    }

    /// A step's phase and all the sandbox's steps in that. A step past the end is in the last phase.
    #[inline(never)]
    pub fn phase(&self, index: u64, step: u32) -> Option<(&Phase, Range<u32>)> {
        let last = self.workload().options.phases.len().checked_sub(1)?;
        let mut phases = self.phases(index).enumerate();
        phases.find(|(at, (_, steps))| step < steps.end || *at == last).map(|(_, phase)| phase)
    }

    /// The idle time before a step's command, with its turn as on an idle fleet.
    #[inline(always)]
    pub fn think(&self, index: u64, step: u32) -> Span {
        match self.recorded_step(index, step) {
            Some(recorded) => recorded.think,
            None if self.is_plain => {
                self.sampler.draw(&self.workload().think, index, step, Quantity::Think)
            }
            None => self.think_and_turn(index, step).0,
        }
    }

    /// A step's [`Self::think`], and the part of it that a fleet generates. A trace's think holds
    /// its turn.
    #[inline(never)]
    pub fn think_and_turn(&self, index: u64, step: u32) -> (Span, Span) {
        let Workload { think, options, .. } = self.workload();
        let (think, tokens): (_, Option<&Distribution<u64>>) = match self.phase(index, step) {
            Some((phase, _)) => (&phase.think, phase.tokens.as_ref()),
            None => (think, options.inference.as_ref().and_then(|it| it.tokens.as_ref())),
        };
        let recorded = self.recorded_step(index, step);
        let tokens = match recorded.filter(|_| self.has_recorded_tokens) {
            Some(recorded) => Some(recorded.tokens.into()),
            None => tokens.map(|it| self.sampler.draw(it, index, step, Quantity::Tokens)),
        };
        let turn = tokens.map(|tokens| Span((tokens as f64 * self.token_time + 0.5) as u64));
        let think = match recorded {
            Some(recorded) => recorded.think,
            None => {
                self.sampler.draw(think, index, step, Quantity::Think) + turn.unwrap_or_default()
            }
        };
        (think, turn.map_or(think, |turn| turn.min(think)))
    }

    /// How many of the sandbox's earlier commands may still be running as a step's think begins.
    pub fn concurrent(&self, index: u64, step: u32) -> u16 {
        match self.recorded_step(index, step) {
            Some(recorded) => recorded.concurrent,
            None => self.served(index).map_or(0, |served| served.concurrent_at_stop),
        }
    }

    /// A step's command, for a sandbox that spreads its demand over so many `parts`.
    #[inline(always)]
    pub fn exec(&self, index: u64, step: u32, parts: u32) -> ExecSpec {
        let scratch = &self.workload().resources.scratch;
        let scratch = self.sampler.draw(scratch, index, step, Quantity::Scratch);
        let portion = CommandDemand { step, of: parts, scratch };
        if self.recording.is_some() || !self.is_plain {
            let recorded = self.recorded_step(index, step);
            let Step { includes_overhead, timeout, .. } = recorded.unwrap_or_default();
            let (work, text) = (self.work_of(recorded, index, step), self.text_id(index, step));
            let planned = self.served(index).and_then(|served| served.create.planned_steps);
            let mut portion = CommandDemand { of: planned.unwrap_or(parts), ..portion };
            if self.workload().resources.has_recorded_scratch {
                portion.scratch = recorded.unwrap_or_default().scratch;
            }
            return ExecSpec { work, text, portion, includes_overhead, timeout };
        }
        ExecSpec {
            work: self.draw_work(&self.workload().exec, index, step),
            text: self.listed_text(step),
            portion,
            includes_overhead: false,
            timeout: None,
        }
    }

    /// A step's work as it is asked for. The sandbox's reservation may allow it fewer threads.
    #[inline]
    pub fn work(&self, index: u64, step: u32) -> Work {
        self.work_of(self.recorded_step(index, step), index, step)
    }

    #[inline]
    fn work_of(&self, recorded: Option<Step>, index: u64, step: u32) -> Work {
        if let Some(Step { cpu, wait, threads, .. }) = recorded {
            return Work { cpu, wait, threads: threads.max(1) };
        }
        let phase = if self.is_plain { None } else { self.phase(index, step) };
        self.draw_work(phase.map_or(&self.workload().exec, |(phase, _)| &phase.exec), index, step)
    }

    /// Draws a step's work from these distributions.
    #[inline(always)]
    pub fn draw_work(&self, exec: &Exec, index: u64, step: u32) -> Work {
        let threads = self.sampler.draw(&exec.threads, index, step, Quantity::Threads);
        Work {
            cpu: self.sampler.draw(&exec.cpu, index, step, Quantity::Work),
            wait: self.sampler.draw(&exec.wait, index, step, Quantity::Wait),
            threads: threads.clamp(1, u16::MAX.into()) as u16,
        }
    }

    /// What a shell is to run at a step, if that is more than a cost.
    pub fn text(&self, index: u64, step: u32) -> Option<String> {
        self.text_of(self.text_id(index, step)?)
    }

    /// The shell command that a handle stands for.
    pub(crate) fn text_of(&self, id: TextId) -> Option<String> {
        match self.workload().recording().filter(|recording| recording.has_operations) {
            Some(recording) => Some(recording.store.command(id.0)),
            None => self.workload().commands.texts.get(id.index()).cloned(),
        }
    }

    /// Whether the step has a stated cost. If not, [`Script::work`] returns no work for it.
    pub fn is_costed(&self, index: u64, step: u32) -> bool {
        let commands = &self.workload().commands;
        match self.recorded_step(index, step) {
            Some(recorded) => !recorded.is_untold,
            None if commands.are_costed || commands.texts.is_empty() => true,
            None => self.phase(index, step).is_some_and(|(phase, _)| phase.is_costed),
        }
    }

    /// The idle time between the sandbox's last step and its stop.
    pub fn linger(&self, index: u64) -> Span {
        self.recorded(index).map_or(Span::ZERO, |(_, sandbox)| sandbox.linger)
    }

    /// The steps that the sandbox's parent had taken for it.
    #[inline]
    pub fn steps_done(&self, index: u64) -> u32 {
        let fork = self.workload().options.fork.filter(|_| lineage::child(index) > 0);
        fork.map_or(0, |fork| fork.after as u32)
    }

    /// Over how many commands a sandbox spreads what it reads, writes and grows by. For one that
    /// repeats them, that is how many it would issue on an ideal node.
    pub fn parts(&self, index: u64, plan: Plan) -> u32 {
        if !plan.repeats {
            return plan.steps;
        }
        let lifetime = plan.lifetime.unwrap_or_default();
        let steps = self.ideal_steps(index, 0).take(MOST_COUNTED.min(plan.steps) as usize);
        steps.take_while(|step| step.issued < lifetime).count().max(1) as u32
    }

    /// A sandbox's steps from the `first` on, as they would go on an ideal node. There is no last one.
    pub fn ideal_steps(&self, index: u64, first: u32) -> impl Iterator<Item = IdealStep> {
        let threads = self.reserved(index).cpu.threads();
        let (mut issued, mut idle_from, mut running) = (Span::ZERO, Span::ZERO, BinaryHeap::new());
        (first..Plan::ENDLESS).map(move |step| {
            let mut free = if self.overlaps { issued } else { idle_from };
            while running.len() > self.concurrent(index, step).into()
                && let Some(Reverse(end)) = running.pop()
            {
                free = free.max(end);
            }
            let (think, work) = (self.think(index, step), self.work(index, step));
            issued = free + think;
            let end = issued + work.limited_to(threads).alone();
            running.extend(self.overlaps.then_some(Reverse(end)));
            idle_from = idle_from.max(end);
            IdealStep { think, work, issued, idle_from }
        })
    }

    /// Each phase with the sandbox's steps in it.
    #[inline]
    fn phases(&self, index: u64) -> impl Iterator<Item = (&Phase, Range<u32>)> {
        (0..).zip(&self.workload().options.phases).scan(0, move |end: &mut u32, (at, phase)| {
            let steps = self.sampler.draw(&phase.steps, index, at, Quantity::Steps);
            let steps =
                if phase.is_scaled { self.sampler.at_difficulty(steps, index) } else { steps };
            let next = steps.saturating_add((*end).into()).min((Plan::ENDLESS - 1).into()) as u32;
            Some((phase, std::mem::replace(end, next)..next))
        })
    }

    #[inline(always)]
    fn text_id(&self, index: u64, step: u32) -> Option<TextId> {
        match &self.recording {
            Some(recording) if recording.has_operations => {
                let (_, sandbox) = recording.outline.has_texts.then(|| self.recorded(index))??;
                recording.step(&sandbox, step)?.command.checked_sub(1).map(TextId)
            }
            _ if self.is_plain => self.listed_text(step),
            _ => self.phase(index, step).map_or(self.listed_text(step), |(phase, steps)| {
                let position = (step - steps.start).checked_rem(phase.texts.len() as u32)?;
                Some(TextId(phase.texts.start + position))
            }),
        }
    }

    #[inline(always)]
    fn listed_text(&self, step: u32) -> Option<TextId> {
        step.checked_rem(self.workload().commands.texts.len() as u32).map(TextId)
    }

    /// The recorded sandbox that the one with this index replays, or is drawn to copy.
    #[inline(always)]
    fn recorded(&self, index: u64) -> Option<(&Recording, Recorded)> {
        let recording = self.recording.as_deref()?;
        Some((recording, self.sandbox_of(recording, index)))
    }

    #[inline(never)]
    fn sandbox_of(&self, recording: &Recording, index: u64) -> Recorded {
        recording.sandbox(match self.workload().arrivals {
            Arrivals::Trace(_) => lineage::original(index),
            _ => self.sampler.drawn_from(index, recording.count()),
        })
    }

    /// The step as a trace recorded it, if one did.
    #[inline(always)]
    pub fn recorded_step(&self, index: u64, step: u32) -> Option<Step> {
        let recording = self.recording.as_deref().filter(|_| !self.draws_its_own(index))?;
        recording.step(&self.sandbox_of(recording, index), step)
    }

    #[inline(always)]
    fn draws_its_own(&self, index: u64) -> bool {
        self.children_draw && lineage::child(index) > 0
    }
}
