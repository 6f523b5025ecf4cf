//! Measures what a shell command would cost on a node of its own. Every reading is taken on the
//! host, so the guest cannot falsify it.

use std::time::Instant;

use sandtable_model::api::Work;
use sandtable_model::units::Span;

use super::clock::span;

/// How long a sandbox has run on a core so far, and how long it has waited for one.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub cpu: Span,
    pub delay: Span,
}

pub struct Stopwatch {
    /// The wall time before `since`. During a pause, `since` is `None`.
    wall: Span,
    since: Option<Instant>,
    first: Reading,
    vcpus: u16,
}

impl Stopwatch {
    pub fn start(first: Reading, vcpus: u16) -> Self {
        Self { first, vcpus: vcpus.max(1), wall: Span::ZERO, since: Some(Instant::now()) }
    }

    pub fn keep_time(&mut self, runs: bool) {
        let since = std::mem::replace(&mut self.since, runs.then(Instant::now));
        self.wall += since.map(|since| span(since.elapsed())).unwrap_or_default();
    }

    pub fn stop(mut self, last: Reading) -> Work {
        self.keep_time(false);
        cost(self.wall, last.cpu - self.first.cpu, last.delay - self.first.delay, self.vcpus)
    }
}

/// Splits a wall time into CPU work and a wait. `delay` is how long the vCPUs waited for a core. A
/// simulation computes that for its own cluster, so it is left out of the wait.
fn cost(wall: Span, cpu: Span, delay: Span, vcpus: u16) -> Work {
    let runnable = cpu + delay;
    // The VM's own threads and idle vCPUs add a little, which is no further thread of the command.
    let threads = (runnable.0 as f64 / wall.0 as f64 - 0.1).ceil().clamp(1.0, vcpus.into()) as u16;
    // For a time of zero the ratio is NaN, which passes the clamp and becomes 0.
    let threads = threads.max(1);
    Work { cpu, wait: wall - Span(runnable.0 / u64::from(threads)), threads }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_leaves_out_the_wait_for_a_core() {
        // Each case has the wall time, CPU time, delay and vCPUs, and then the wait and threads.
        let cases = [
            ((1000, 300, 0, 1), (700, 1)),
            ((1000, 300, 600, 1), (100, 1)),
            ((1000, 1040, 0, 4), (0, 1)),
            ((1000, 3600, 0, 4), (100, 4)),
            ((2000, 3600, 4000, 4), (100, 4)),
            ((0, 0, 0, 4), (0, 1)),
        ];
        for ((wall, cpu, delay, vcpus), (wait, threads)) in cases {
            let expected = Work { cpu: Span(cpu), wait: Span(wait), threads };
            assert_eq!(cost(Span(wall), Span(cpu), Span(delay), vcpus), expected);
        }
    }
}
