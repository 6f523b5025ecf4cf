//! Where the time to ready went, for all sandboxes and for the slowest.

use sandtable_model::action::Phases;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Span;
use serde::{Deserialize, Serialize};

/// The mean seconds that a sandbox spent on each part of becoming ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    /// The queue lasts until a node admits the sandbox.
    pub queue: f64,
    pub start_slot: f64,
    /// The wait for a node to page out, if any has a swap. The image loads meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swap: Option<f64>,
    #[serde(default)]
    pub image: f64,
    pub cpu: f64,
    pub lock: f64,
    pub wait: f64,
    /// The parts of `cpu` and of `lock` that were lost to other sandboxes, if the world can tell.
    #[serde(skip)]
    pub contention: Option<[f64; 2]>,
}

/// A cause of delay before a sandbox is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Queue,
    StartSlots,
    Swap,
    Image,
    Cores,
    Lock,
    /// The create's CPU, lock and wait, with no waiting for others.
    OwnCost,
    /// The whole create, in a world that cannot tell its cost from its waiting.
    Create,
}

/// Sums the parts of the time to ready in bins of the total time, which are at most 3% wide.
#[derive(Clone, Debug, Default)]
pub struct Readiness {
    bands: Vec<Band>,
    has_swap: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Band {
    count: u64,
    /// Sums the seven parts, then the two kinds of contention, which are NaN if any was unknown.
    sums: [f64; 9],
}

impl Parts {
    /// Returns each part's name in prose and its seconds, in the order in which the parts pass.
    pub fn named(&self) -> [(&'static str, f64); 7] {
        let Self { queue, start_slot, swap, image, cpu, lock, wait, .. } = *self;
        [
            ("queue", queue),
            ("start slot", start_slot),
            ("swap", swap.unwrap_or(0.0)),
            ("image", image),
            ("CPU", cpu),
            ("lock", lock),
            ("wait", wait),
        ]
    }

    /// Splits the time to ready by cause, in the order of [`Cause`].
    pub fn causes(&self) -> [(Cause, f64); 8] {
        use Cause::*;
        let Parts { queue, start_slot, swap, image, cpu, lock, wait, contention } = *self;
        let (swap, create) = (swap.unwrap_or(0.0), cpu + lock + wait);
        let seconds = match contention {
            Some([cores, turn]) => {
                [queue, start_slot, swap, image, cores, turn, create - cores - turn, 0.0]
            }
            None => [queue, start_slot, swap, image, 0.0, 0.0, 0.0, create],
        };
        [Queue, StartSlots, Swap, Image, Cores, Lock, OwnCost, Create]
            .map(|c| (c, seconds[c as usize]))
    }

    /// Returns the longest wait for other sandboxes, unless each is under 2% of the total.
    pub fn worst_wait(&self) -> Option<Cause> {
        let waits = &self.causes()[..Cause::OwnCost as usize];
        waits
            .iter()
            .any(|(_, seconds)| *seconds > 0.02 * self.total())
            .then(|| Cause::largest(waits))
    }

    pub fn total(&self) -> f64 {
        self.named().iter().map(|(_, seconds)| seconds).sum()
    }
}

impl Cause {
    pub fn largest(causes: &[(Self, f64)]) -> Self {
        causes.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(Self::OwnCost, |(cause, _)| *cause)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Queue => "waiting for a node with room",
            Self::StartSlots => "waiting for a start slot",
            Self::Swap => "waiting for the node to page out",
            Self::Image => "loading the image",
            Self::Cores => "creates competing for CPU",
            Self::Lock => "waiting for the node’s lock",
            Self::OwnCost => "the create’s own cost",
            Self::Create => "the create itself",
        }
    }
}

impl Readiness {
    pub(super) fn new(scenario: &Scenario) -> Self {
        Self { bands: Vec::new(), has_swap: scenario.has_swap() }
    }

    pub(super) fn add(&mut self, [queue, start_slot, swap, image]: [Span; 4], phases: Phases) {
        let parts = [queue, start_slot, swap, image, phases.cpu, phases.lock, phases.wait]
            .map(|span| span.0 as f64);
        // A float's exponent and first five bits are a logarithmic scale.
        let band = |total: f64| (total.max(1.0).to_bits() >> (52 - 5)) as usize;
        let band = band(parts.iter().sum()) - band(1.0);
        if band >= self.bands.len() {
            self.bands.resize(band + 1, Band::default());
        }
        self.bands[band].count += 1;
        let contention =
            phases.contention.map_or([f64::NAN; 2], |lost| lost.map(|span| span.0 as f64));
        self.bands[band]
            .sums
            .iter_mut()
            .zip(parts.into_iter().chain(contention))
            .for_each(|(sum, part)| *sum += part);
    }

    /// Returns the means over the slowest `share` of the sandboxes that became ready, if any did.
    pub fn slowest(&self, share: f64) -> Option<Parts> {
        let wanted = (self.bands.iter().map(|band| band.count).sum::<u64>() as f64 * share).ceil();
        let (mut left, mut sums) = (wanted, [0.0; 9]);
        for band in self.bands.iter().rev().filter(|band| band.count > 0) {
            let taken = left.min(band.count as f64);
            left -= taken;
            sums.iter_mut()
                .zip(band.sums)
                .for_each(|(sum, part)| *sum += part * (taken / band.count as f64));
        }
        let [queue, start_slot, swap, image, cpu, lock, wait, cores, turn] =
            sums.map(|sum| sum / wanted / 1e9);
        let contention = (!cores.is_nan()).then_some([cores, turn]);
        let swap = self.has_swap.then_some(swap);
        (wanted > 0.0).then_some(Parts {
            queue,
            start_slot,
            swap,
            image,
            cpu,
            lock,
            wait,
            contention,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_can_have_another_bottleneck_than_the_rest() {
        let mut readiness = Readiness::default();
        let boot = Phases { wait: Span::SECOND, ..Phases::default() };
        (0..99).for_each(|_| readiness.add([Span::ZERO; 4], boot));
        readiness.add([50 * Span::SECOND.0, 0, 0, 0].map(Span), boot);
        assert_eq!(
            readiness.slowest(1.0),
            Some(Parts { queue: 0.5, wait: 1.0, ..Parts::default() })
        );
        assert_eq!(
            readiness.slowest(0.01),
            Some(Parts { queue: 50.0, wait: 1.0, ..Parts::default() })
        );
        assert_eq!(Readiness::default().slowest(1.0), None);
    }
}
