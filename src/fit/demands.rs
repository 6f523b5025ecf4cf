//! What a sandbox asks for, as one distribution for each amount.

use sandtable_model::recording::{Recorded, Recording, Step};
use sandtable_model::units::Span;

use super::Keys;
use super::sample::Sample;
use super::shape::{Unit, shape};

/// The keys that say what a sandbox asks for.
pub(super) fn keys(recording: &Recording) -> Keys {
    let all = &recording.sandboxes;
    let of_sandboxes = |unit, value: fn(&Recorded) -> Option<u64>| {
        shape(&Sample::new(all.iter().filter_map(value)), unit)
    };
    let of_steps = |unit, usual: u64, value: fn(&Step) -> u64| {
        let sample = Sample::new(recording.steps.iter().map(value));
        shape(&sample, unit).filter(|_| sample.mean() != Some(usual as f64))
    };
    let has_steps = !recording.steps.is_empty();
    let lifetime = match has_steps {
        false => {
            of_sandboxes(Unit::Time, |it| Some(it.lifetime.unwrap_or_default().max(it.linger).0))
        }
        true if all.iter().all(|it| it.lifetime.is_none()) => None,
        true => of_sandboxes(Unit::Time, |it| Some(it.lifetime.unwrap_or_default().0)),
    };
    let thinks = Sample::new(all.iter().flat_map(|sandbox| {
        thinks(recording.steps_of(sandbox).iter().map(|it| it.think), sandbox.linger)
    }));
    let counts_steps = has_steps && !all.iter().all(|it| it.repeats);
    let keys = [
        ("cpu", of_sandboxes(Unit::Cores, |it| Some(it.cpu?.0))),
        ("memory", of_sandboxes(Unit::Bytes, |it| Some(it.memory?.0))),
        ("lifetime", lifetime),
        (
            "steps",
            of_sandboxes(Unit::Count, |it| Some(it.steps.len() as u64)).filter(|_| counts_steps),
        ),
        ("think", shape(&thinks, Unit::Time).filter(|_| thinks.mean() > Some(0.0))),
        ("exec.cpu", of_steps(Unit::Time, 0, |it| it.cpu.0)),
        // A workload with no key of `exec` would have no commands to repeat.
        ("exec.wait", of_steps(Unit::Time, 0, |it| it.wait.0).or(has_steps.then(|| "0".into()))),
        ("exec.threads", of_steps(Unit::Count, 1, |it| it.threads.into())),
    ];
    keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// A workload has no key for the idle time after the last command, so that joins the first think.
pub(super) fn thinks(
    thinks: impl Iterator<Item = Span>,
    linger: Span,
) -> impl Iterator<Item = u64> {
    thinks
        .enumerate()
        .map(move |(at, think)| if at == 0 { (think + linger).min(Span::LIMIT).0 } else { think.0 })
}
