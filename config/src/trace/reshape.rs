//! Scales a recording's load up or down, and fills in the CPU work or idle time that it lacks.

use sandtable_model::recording::{ControlKind, Recorded, Recording, Served, Step};
use sandtable_model::units::Span;

use super::budget;
use crate::error::Error;
use sandtable_metrics::words;

/// Fails unless memory is left for another recording like this, with each sandbox `copies` times.
pub fn make_room(recording: &Recording, copies: u64) -> Result<(), Error> {
    let rest = (recording.steps.len() * size_of::<Step>() + recording.names.len()) as u64;
    let (each, left) = ((recording.sandboxes.len() * size_of::<Recorded>()) as u64, budget::left());
    match left.saturating_sub(rest) / each {
        most if most >= copies => Ok(()),
        // A row is then held twice: as it was read, and as it is changed.
        0 => {
            let rows = recording.sandboxes.len().max(recording.steps.len()) as f64;
            let (whole, twice) = (left + each + rest, 2 * (each + rest));
            Err(budget::too_large(whole, (rows * whole as f64 / twice as f64) as u64))
        }
        most => Err(Error::input(format!(
            "{} copies of the trace do not fit in the {} of memory that is left; about {} would",
            words::count(copies),
            words::bytes(left as f64),
            words::count(budget::round_down(most))
        ))
        .help("allow more memory, or run a workload from `sim trace fit`, whose sandboxes are drawn as they arrive")),
    }
}

/// Repeats each sandbox `copies` times, spread evenly until the next one's arrival, or over the
/// mean gap for the last. Bursts so stay bursts. The copies have no names.
pub fn multiply(recording: &Recording, copies: u64) -> Recording {
    let originals = &recording.sandboxes;
    let last = originals.last().map_or(Span::ZERO, |sandbox| sandbox.arrival);
    let end = last + Span(last.0 / (originals.len() as u64).saturating_sub(1).max(1));
    let nexts = originals.iter().skip(1).map(|sandbox| sandbox.arrival).chain([end]);
    let sandboxes = originals.iter().zip(nexts).flat_map(|(original, next)| {
        let gap = u128::from((next - original.arrival).0);
        (0..copies).map(move |copy| Recorded {
            name: 0..0,
            arrival: original.arrival + Span((gap * u128::from(copy) / u128::from(copies)) as u64),
            served: original.served.clone().map(|it| with_own_snapshots(it, copy, copies)),
            ..original.clone()
        })
    });
    let mut all = Vec::with_capacity(originals.len() * copies as usize);
    all.extend(sandboxes);
    Recording { sandboxes: all, steps: recording.steps.clone(), ..recording.emptied() }
}

/// Gives one of a sandbox's `copies` snapshots of its own, to take and to start from.
fn with_own_snapshots(mut served: Box<Served>, copy: u64, copies: u64) -> Box<Served> {
    let taken = served.controls.iter_mut().filter_map(|control| match &mut control.kind {
        ControlKind::Snapshot { number, .. } => Some(number),
        _ => None,
    });
    for number in taken.chain(&mut served.create.snapshot) {
        *number = (u64::from(*number) * copies + copy) as u32;
    }
    served
}

/// Pairs each sandbox of a served trace that never became ready with one that did, in turn. The
/// latter is one that also ended, if any did.
pub fn stand_ins(recording: &Recording) -> Vec<(usize, usize)> {
    let with = |is: fn(&Served) -> bool| -> Vec<usize> {
        let all = recording.sandboxes.iter().enumerate();
        all.filter(|(_, it)| it.served.as_deref().is_some_and(is)).map(|(at, _)| at).collect()
    };
    let ended = with(|it| !it.is_unserved && !it.is_unfinished);
    let ready = if ended.is_empty() { with(|it| !it.is_unserved) } else { ended };
    with(|it| it.is_unserved).into_iter().zip(ready.into_iter().cycle()).collect()
}

/// Gives each of these sandboxes what its stand-in did, but for taking snapshots. A larger cluster
/// would otherwise serve it at no cost.
pub fn lend_work(recording: &mut Recording, stand_ins: &[(usize, usize)]) {
    for &(unserved, stand_in) in stand_ins {
        let Recorded { steps, linger, served, .. } = recording.sandboxes[stand_in].clone();
        let sandbox = &mut recording.sandboxes[unserved];
        (sandbox.steps, sandbox.linger) = (steps, linger);
        if let Some((own, mut lent)) = sandbox.served.as_mut().zip(served) {
            lent.controls.retain(|it| !matches!(it.kind, ControlKind::Snapshot { .. }));
            (own.controls, own.concurrent_at_stop) = (lent.controls, lent.concurrent_at_stop);
        }
    }
}

/// Leaves of a served trace only the commands, with the time between them as their thinks. Its
/// sandboxes can then be drawn or fitted one by one.
pub fn keep_only_commands(recording: &mut Recording) {
    let stand_ins = stand_ins(recording);
    for sandbox in &mut recording.sandboxes {
        let Some(served) = sandbox.served.take() else { continue };
        let steps = &mut recording.steps[sandbox.steps.start as usize..sandbox.steps.end as usize];
        for control in served.controls.iter().rev() {
            let next = steps.get_mut(control.after as usize);
            // A command that a control overlapped is waited for, which takes the think's place.
            let waits = next.as_ref().map_or(0, |step| step.concurrent) < control.concurrent;
            *next.map_or(&mut sandbox.linger, |step| &mut step.think) +=
                if waits { Span::ZERO } else { control.think };
        }
        if served.concurrent_at_stop > 0 {
            sandbox.linger = Span::ZERO;
        }
    }
    lend_work(recording, &stand_ins);
}

/// Returns `time` divided by `speed`, or `None` if that is past the limit.
pub fn at_speed(time: Span, speed: f64) -> Option<Span> {
    // A float would not hold a year to the nanosecond.
    const FINE: u128 = 1_000_000_000;
    let speed = ((speed * FINE as f64).round() as u128).max(1);
    let time = (u128::from(time.0) * FINE + speed / 2) / speed;
    u64::try_from(time).ok().map(Span).filter(|&time| time <= Span::LIMIT)
}

/// Brings the arrivals closer together or further apart. Each sandbox still asks for the same.
pub fn scale_arrivals(recording: &mut Recording, speed: f64) -> Option<()> {
    recording.sandboxes.iter_mut().try_for_each(|sandbox| {
        sandbox.arrival = at_speed(sandbox.arrival, speed)?;
        Some(())
    })
}

/// Takes `share` of the wait of each command that has no CPU work to be such work.
pub fn assume_cpu(recording: &mut Recording, share: f64) {
    for step in recording.steps.iter_mut().filter(|step| step.cpu == Span::ZERO) {
        step.cpu = Span((step.wait.0 as f64 * share).round() as u64).min(step.wait);
        step.wait -= step.cpu;
    }
}

/// Puts `think` before each command that has no idle time before it.
pub fn assume_think(recording: &mut Recording, think: Span) {
    let without = recording.steps.iter_mut().filter(|step| step.think == Span::ZERO);
    without.for_each(|step| step.think = think);
}
