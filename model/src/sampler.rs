//! Draws what a workload's sandboxes demand, as a pure function of the seed, the workload's name
//! and a sandbox's index.

use crate::api::SandboxSpec;
use crate::distribution::{Amount, Distribution};
use crate::ids::{Label, WorkloadId};
use crate::lineage;
use crate::random::Stream;
use crate::resources::{LayerSpec, ResourceDemand};
use crate::scenario::{Scenario, Workload, phases};

#[derive(Clone, Debug)]
pub struct Sampler {
    pub id: WorkloadId,
    pub workload: Workload,
    stream: Stream,
    /// The first of the image's layers with the most variants. Its draw decides those of all layers.
    variants: Option<LayerSpec>,
}

/// Each quantity has its own address below the sandbox's stream, so that changing the distribution
/// of one leaves the others as they were. The values are part of every digest: only add to them.
#[derive(Clone, Copy)]
pub enum Quantity {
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
    Tokens,
    Difficulty,
    /// Which sandbox of a trace it copies.
    Recorded = 63,
}

const QUANTITIES_PER_STEP: u64 = 64;

impl Sampler {
    pub fn new(scenario: &Scenario, id: WorkloadId) -> Self {
        let workload = scenario.workload(id);
        let layers = workload.resources.image.iter().rev();
        let layers = layers.map(|shape| &scenario.store.layers[*shape as usize]);
        Self {
            id,
            workload: workload.clone(),
            stream: Stream::named(scenario.seed, &["sandboxes", &workload.name]),
            variants: layers.max_by_key(|it| (it.variants, it.popularity.is_some())).cloned(),
        }
    }

    /// The sandbox with this index, as the workload's own keys describe it.
    #[inline]
    pub fn sandbox(&self, index: u64) -> SandboxSpec {
        let Workload { cpu, memory, ttl, idle_timeout, resources, commands, .. } = &self.workload;
        SandboxSpec {
            label: Label { workload: self.id, index },
            cpu: self.draw(cpu, index, 0, Quantity::Cpu),
            memory: self.draw(memory, index, 0, Quantity::Memory),
            needs: ResourceDemand {
                image: self.image(index),
                writes: self.draw(&resources.writes, index, 0, Quantity::Writes),
                resident: self.draw(&resources.resident, index, 0, Quantity::Resident),
                growth: self.draw(&resources.growth, index, 0, Quantity::Growth),
            },
            ttl: self.draw_if_set(ttl, index, Quantity::Ttl),
            pauses_at_ttl: false,
            idle_timeout: self.draw_if_set(idle_timeout, index, Quantity::IdleTimeout),
            first_command: 0,
            fails_on_error: !commands.forgives_errors,
        }
    }

    #[inline(always)]
    pub fn draw<T: Amount>(
        &self,
        shape: &Distribution<T>,
        index: u64,
        step: u32,
        quantity: Quantity,
    ) -> T {
        shape.draw(
            #[inline(always)]
            || self.address(index, step, quantity),
        )
    }

    pub fn draw_if_set<T: Amount>(
        &self,
        shape: &Option<Distribution<T>>,
        index: u64,
        quantity: Quantity,
    ) -> Option<T> {
        shape.as_ref().map(|shape| self.draw(shape, index, 0, quantity))
    }

    /// A retry asks for the same again. A child is like its parent, but takes steps of its own.
    #[inline(always)]
    pub fn address(&self, index: u64, step: u32, quantity: Quantity) -> Stream {
        use Quantity::*;
        let is_of_a_step = matches!(quantity, Think | Work | Wait | Threads | Scratch | Tokens);
        let child = if is_of_a_step { lineage::child(index) } else { 0 };
        self.stream
            .child(lineage::join(lineage::original(index), 0, child))
            .child(u64::from(step) * QUANTITIES_PER_STEP + quantity as u64)
    }

    /// Multiplies an amount of a sandbox by the difficulty of its group.
    #[inline]
    pub fn at_difficulty(&self, amount: u64, index: u64) -> u64 {
        let Some(difficulty) = &self.workload.options.difficulty else { return amount };
        phases::scaled(amount, self.draw(difficulty, self.group(index), 0, Quantity::Difficulty))
    }

    /// Which of a trace's `count` sandboxes the one with this index copies.
    #[inline]
    pub fn drawn_from(&self, index: u64, count: u64) -> u64 {
        let Some(block) = self.workload.options.shuffle else {
            return self.address(index, 0, Quantity::Recorded).below(count as usize) as u64;
        };
        // A last group that is not whole is left out, since it would shift all after it.
        let size = self.workload.options.group.unwrap_or(1).min(count);
        let (groups, group) = (count / size, lineage::original(index) / size);
        let within = group % groups % block;
        let (stream, first) =
            (self.address(group - within, 0, Quantity::Recorded), group % groups - within);
        let drawn = first + stream.shuffled(within, block.min(groups - first));
        drawn * size + lineage::original(index) % size
    }

    #[inline]
    fn group(&self, index: u64) -> u64 {
        lineage::original(index) / self.workload.options.group.unwrap_or(1)
    }

    #[inline]
    fn image(&self, index: u64) -> u32 {
        let Some(shape) = &self.variants else { return 0 };
        let draw = self.address(self.group(index), 0, Quantity::Image);
        let variant = match &shape.popularity {
            Some(shares) => {
                shares.partition_point(|share| *share < draw.share()).min(shares.len() - 1)
            }
            None => draw.below(shape.variants as usize),
        };
        variant as u32
    }
}
