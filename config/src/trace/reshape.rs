//! Scales a recording's load up or down, and fills in the CPU work or idle time that it lacks. Each
//! sandbox is changed as it is read, so that a study's many variants share one store.

use std::sync::Arc;

use sandtable_model::recording::{ControlKind, Recorded, Recording, Served, Step, Store};
use sandtable_model::units::Span;

use sandtable_metrics::words;

/// A command whose CPU work is not recorded spends this share of its time on such work. It is
/// assumed. With commands of a second that come three seconds apart, that is an eighth of a core,
/// near the 7 to 10% that the AgentCgroup study measured for coding agents.
pub const USUAL_CPU_SHARE: f64 = 0.5;

/// What is changed. The default changes only commands whose CPU work is not recorded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reshaping {
    /// A command with no CPU work spends this share of its wait on such work.
    pub cpu_share: Option<f64>,
    /// A command with no idle time before it gets this much.
    pub think: Option<Span>,
    /// Each sandbox comes this many times, spread evenly until the next one's arrival, or over the
    /// mean gap for the last. Bursts so stay bursts. The copies have no names.
    pub copies: Option<u64>,
    /// Arrivals come this many times as fast. Each sandbox still asks for the same.
    pub speed: Option<f64>,
}

#[derive(Debug)]
struct Reshaped {
    original: Recording,
    change: Reshaping,
}

impl Reshaping {
    /// Returns the changed recording, or `None` if that would pass the limit on time.
    pub fn apply(mut self, original: &Recording) -> Option<Recording> {
        self.copies = self.copies.filter(|copies| *copies > 1);
        let mut changed = original.clone();
        let (outline, share) = (&mut changed.outline, self.cpu_share.unwrap_or(USUAL_CPU_SHARE));
        if outline.lacks_cpu_work {
            changed.assumptions.push(format!(
                "The trace does not record CPU work, so commands are assumed to spend {} of their \
                 time on it; `--cpu-share`, or the trace's `cpu_share`, sets that.",
                words::percent(share)
            ));
        }
        outline.has_synthetic_work |=
            share > 0.0 && (outline.lacks_cpu_work || self.cpu_share.is_some());
        outline.sandboxes *= self.copies.unwrap_or(1);
        outline.steps = outline.steps.saturating_mul(self.copies.unwrap_or(1));
        let reshaped = Reshaped { original: original.clone(), change: self };
        reshaped.at_speed(reshaped.copy(outline.sandboxes - 1).arrival)?;
        Some(Recording { store: Arc::new(reshaped), ..changed })
    }
}

impl Reshaped {
    #[inline]
    fn copy(&self, index: u64) -> Recorded {
        let Some(copies) = self.change.copies else { return self.original.sandbox(index) };
        let (position, copy) = (index / copies, index % copies);
        let (original, gap) =
            (self.original.sandbox(position), self.original.gap_after(position).0);
        let delay = Span((u128::from(gap) * u128::from(copy) / u128::from(copies)) as u64);
        Recorded {
            arrival: original.arrival + delay,
            served: original.served.map(|it| with_own_snapshots(it, copy, copies)),
            ..original
        }
    }

    #[inline]
    fn at_speed(&self, time: Span) -> Option<Span> {
        self.change.speed.map_or(Some(time), |speed| at_speed(time, speed))
    }
}

impl Store for Reshaped {
    fn sandbox(&self, index: u64) -> Recorded {
        let sandbox = self.copy(index);
        Recorded { arrival: self.at_speed(sandbox.arrival).unwrap_or(Span::LIMIT), ..sandbox }
    }

    fn name(&self, index: u64) -> String {
        self.change.copies.map_or_else(|| self.original.store.name(index), |_| String::new())
    }

    fn step(&self, position: u64) -> Step {
        let mut step = self.original.store.step(position);
        let share = self.change.cpu_share.or(step.lacks_cpu_work.then_some(USUAL_CPU_SHARE));
        if let Some(share) = share.filter(|_| step.cpu == Span::ZERO) {
            step.cpu = Span((step.wait.0 as f64 * share).round() as u64).min(step.wait);
            step.wait -= step.cpu;
        }
        if step.think == Span::ZERO {
            step.think = self.change.think.unwrap_or_default();
        }
        step
    }

    fn command(&self, position: u32) -> String {
        self.original.store.command(position)
    }
}

/// Gives one of a sandbox's `copies` snapshots of its own, to take and to start from.
fn with_own_snapshots(mut served: Arc<Served>, copy: u64, copies: u64) -> Arc<Served> {
    let Served { controls, create, .. } = Arc::make_mut(&mut served);
    let taken = controls.iter_mut().filter_map(|control| match &mut control.kind {
        ControlKind::Snapshot { number, .. } => Some(number),
        _ => None,
    });
    for number in taken.chain(&mut create.snapshot) {
        *number = (u64::from(*number) * copies + copy) as u32;
    }
    served
}

/// Returns `time` divided by `speed`, or `None` if that is past the limit.
pub fn at_speed(time: Span, speed: f64) -> Option<Span> {
    // A float would not hold a year to the nanosecond.
    const FINE: u128 = 1_000_000_000;
    let speed = ((speed * FINE as f64).round() as u128).max(1);
    let time = (u128::from(time.0) * FINE + speed / 2) / speed;
    u64::try_from(time).ok().map(Span).filter(|&time| time <= Span::LIMIT)
}
