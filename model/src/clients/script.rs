//! What each sandbox asks for, as a pure function of the seed, its workload's name and its index.

use crate::commands::Commands;
use crate::distribution::{Amount, Distribution};
use crate::edge::Command;
use crate::lineage;
use crate::platform::Request;
use crate::random::Stream;
use crate::recording::{Recorded, Recording, Step};
use crate::resources::Shape;
use crate::scenario::{Arrivals, Scenario, Usage, Workload};
use crate::units::Span;

/// The demands of one workload's sandboxes.
#[derive(Clone, Debug)]
pub struct Script {
    pub(super) workload: Workload,
    stream: Stream,
    /// Of its image's layers, the first that has the most variants. A draw of that settles all.
    pub(super) images: Option<Shape>,
    pub(super) has_appetite: bool,
    pub(super) is_plain: bool,
    /// Whether the workload says what steps cost, so that children draw their own even beside a trace.
    children_draw: bool,
}

/// How long a sandbox means to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub steps: u32,
    pub lifetime: Option<Span>,
    /// Whether the end of the lifetime cuts the steps short.
    pub repeats: bool,
}

/// Each amount has its own address below the sandbox's stream, so that changing the distribution
/// of one leaves the others as they were. The values are part of every digest: only add to them.
#[derive(Clone, Copy)]
pub(super) enum Draw {
    Cpu,
    Memory,
    Steps,
    Lifetime,
    Ttl,
    IdleTimeout,
    Think,
    Work,
    Wait,
    Threads,
    Image,
    Writes,
    Resident,
    Growth,
    Scratch,
    Recorded = 63,
}
const DRAWS_PER_STEP: u64 = 64;

impl Plan {
    /// In place of a count of steps: as many as the lifetime allows.
    pub const ENDLESS: u32 = u32::MAX;
}

impl Script {
    /// One for each workload and then for each pool, in order.
    pub fn all(scenario: &Scenario) -> Vec<Self> {
        let script = |workload: &Workload| Self {
            workload: workload.clone(),
            images: (workload
                .appetite
                .image
                .iter()
                .rev()
                .map(|shape| &scenario.store.layers[*shape as usize]))
            .max_by_key(|shape| (shape.variants, shape.popularity.is_some()))
            .cloned(),
            has_appetite: workload.has_appetite(scenario),
            is_plain: workload.conduct.is_plain(),
            children_draw: !(workload.think.is_zero()
                && workload.exec.cpu.is_zero()
                && workload.exec.wait.is_zero()),
            stream: Stream::named(scenario.seed, &["sandboxes", &workload.name]),
        };
        scenario.all_workloads().map(script).collect()
    }

    /// The name that a trace gave the sandbox, if any.
    pub fn recorded_name(&self, index: u64) -> Option<&str> {
        let replayed = self.recorded(index).filter(|_| self.workload.drawn_from.is_none());
        replayed.and_then(|(recording, sandbox)| recording.name(sandbox))
    }

    pub fn plan(&self, index: u64) -> Plan {
        let lifetime = match self.recorded(index) {
            Some((recording, sandbox)) if recording.has_operations => {
                let Recorded { lifetime, repeats, .. } = *sandbox;
                let repeats = repeats && lifetime.is_some();
                let is_endless = repeats && self.draws_its_own(index);
                let steps = if is_endless { Plan::ENDLESS } else { sandbox.steps.len() as u32 };
                return Plan { steps, lifetime, repeats };
            }
            Some((_, sandbox)) => sandbox.lifetime,
            None => self.maybe(&self.workload.lifetime, index, Draw::Lifetime),
        };
        match self.maybe(&self.workload.steps, index, Draw::Steps) {
            Some(steps) => Plan {
                steps: steps.min((Plan::ENDLESS - 1).into()) as u32,
                lifetime,
                repeats: false,
            },
            None => Plan { steps: Plan::ENDLESS, lifetime, repeats: true },
        }
    }

    #[inline(always)]
    pub fn think(&self, index: u64, step: u64) -> Span {
        match self.recorded_step(index, step) {
            Some(recorded) => recorded.think,
            None => self.draw(&self.workload.think, index, step, Draw::Think),
        }
    }

    /// The command as it is asked for; the sandbox's reservation may allow it fewer threads.
    #[inline(always)]
    pub fn command(&self, index: u64, step: u64) -> Command {
        if let Some(&Step { cpu, wait, threads, .. }) = self.recorded_step(index, step) {
            return Command { cpu, wait, threads: threads.max(1) };
        }
        let exec = &self.workload.exec;
        let threads = self.draw(&exec.threads, index, step, Draw::Threads);
        Command {
            cpu: self.draw(&exec.cpu, index, step, Draw::Work),
            wait: self.draw(&exec.wait, index, step, Draw::Wait),
            threads: threads.clamp(1, u16::MAX.into()) as u16,
        }
    }

    /// What a shell is to run at this step, if it is more than a cost.
    pub fn text(&self, index: u64, step: u64) -> Option<&str> {
        match self.recorded(index) {
            Some((recording, _)) if recording.has_operations => {
                recording.command(self.recorded_step(lineage::original(index), step)?)
            }
            _ => {
                let texts = &self.workload.commands.texts;
                Some(&texts[step.checked_rem(texts.len() as u64)? as usize])
            }
        }
    }

    /// Whether [`Script::command`] is this step's cost, and not nothing for want of one.
    pub fn is_costed(&self, index: u64, step: u64) -> bool {
        match self.recorded_step(index, step) {
            Some(recorded) => !recorded.is_untold,
            None => self.commands().are_costed || self.commands().texts.is_empty(),
        }
    }

    #[inline(always)]
    pub fn commands(&self) -> &Commands {
        &self.workload.commands
    }

    /// The idle time between its last step and its stop.
    pub fn linger(&self, index: u64) -> Span {
        self.recorded(index).map_or(Span::ZERO, |(_, sandbox)| sandbox.linger)
    }

    pub fn ttl(&self, index: u64) -> Option<Span> {
        self.maybe(&self.workload.ttl, index, Draw::Ttl)
    }

    pub fn idle_timeout(&self, index: u64) -> Option<Span> {
        self.maybe(&self.workload.idle_timeout, index, Draw::IdleTimeout)
    }

    /// The steps that its parent had taken for it.
    pub fn steps_done(&self, index: u64) -> u64 {
        self.workload
            .conduct
            .fork
            .filter(|_| lineage::child(index) > 0)
            .map_or(0, |fork| fork.after)
    }

    /// What the sandbox reserves.
    pub fn reserved(&self, index: u64) -> Usage {
        let request = self.request(index);
        Usage::of(request.cpu, request.memory)
    }

    pub(crate) fn request(&self, index: u64) -> Request {
        let Workload { cpu, memory, .. } = &self.workload;
        let recorded = self.recorded(index).map(|(_, sandbox)| sandbox);
        Request {
            cpu: recorded
                .and_then(|r| r.cpu)
                .unwrap_or_else(|| self.draw(cpu, index, 0, Draw::Cpu)),
            memory: recorded
                .and_then(|r| r.memory)
                .unwrap_or_else(|| self.draw(memory, index, 0, Draw::Memory)),
            ttl: self.ttl(index),
            idle_timeout: self.idle_timeout(index),
            steps_done: self.steps_done(index),
        }
    }

    #[inline(always)]
    fn recorded(&self, index: u64) -> Option<(&Recording, &Recorded)> {
        match &self.workload.arrivals {
            Arrivals::Trace(recording) => {
                Some((recording, &recording.sandboxes[lineage::original(index) as usize]))
            }
            _ => {
                let recording = self.workload.drawn_from.as_deref()?;
                let at = self.address(index, 0, Draw::Recorded).below(recording.sandboxes.len());
                Some((recording, &recording.sandboxes[at]))
            }
        }
    }

    #[inline(always)]
    fn recorded_step(&self, index: u64, step: u64) -> Option<&Step> {
        let (recording, sandbox) = self.recorded(index)?;
        recording.steps_of(sandbox).get(step as usize).filter(|_| !self.draws_its_own(index))
    }

    #[inline(always)]
    fn draws_its_own(&self, index: u64) -> bool {
        self.children_draw && lineage::child(index) > 0
    }

    #[inline(always)]
    pub(super) fn draw<T: Amount>(
        &self,
        shape: &Distribution<T>,
        index: u64,
        step: u64,
        what: Draw,
    ) -> T {
        shape.draw(
            #[inline(always)]
            || self.address(index, step, what),
        )
    }

    #[inline(always)]
    pub(super) fn address(&self, index: u64, step: u64, what: Draw) -> Stream {
        // A retry asks for the same again. A child is like its parent, but takes steps of its own.
        let is_of_a_step =
            matches!(what, Draw::Think | Draw::Work | Draw::Wait | Draw::Threads | Draw::Scratch);
        let child = if is_of_a_step { lineage::child(index) } else { 0 };
        self.stream
            .child(lineage::join(lineage::original(index), 0, child))
            .child(step * DRAWS_PER_STEP + what as u64)
    }

    fn maybe<T: Amount>(
        &self,
        shape: &Option<Distribution<T>>,
        index: u64,
        what: Draw,
    ) -> Option<T> {
        shape.as_ref().map(|shape| self.draw(shape, index, 0, what))
    }
}
