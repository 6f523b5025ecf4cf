//! What a sandbox asks for, as one distribution for each amount.

use sandtable_model::recording::{Recorded, Recording, Step};
use sandtable_model::units::{Cores, Span};

use super::Keys;
use super::sample::Sample;
use super::shape::{Unit, shape};

/// The keys that say what a sandbox asks for.
pub(super) fn keys(recording: &Recording) -> Keys {
    let (all, outline) = (|| recording.sandboxes(), &recording.outline);
    let of_sandboxes =
        |unit, value: fn(Recorded) -> u64| shape(&Sample::new(all().map(value)), unit);
    let of_steps = |unit, usual: u64, value: fn(Step) -> u64| {
        let sample = Sample::new(all().flat_map(|it| recording.steps_of(&it)).map(value));
        shape(&sample, unit).filter(|_| sample.mean() != Some(usual as f64))
    };
    let has_steps = outline.steps > 0;
    let lifetime = match has_steps {
        false => of_sandboxes(Unit::Time, |it| it.lifetime.unwrap_or_default().max(it.linger).0),
        true if all().all(|it| it.lifetime.is_none()) => None,
        true => of_sandboxes(Unit::Time, |it| it.lifetime.unwrap_or_default().0),
    };
    let thinks = Sample::new(
        all().flat_map(|it| thinks(recording.steps_of(&it).map(|step| step.think), it.linger)),
    );
    let counts_steps = has_steps && !all().all(|it| it.repeats);
    // A replay gives a sandbox with no reservation a core and no memory.
    let cpu = |_| of_sandboxes(Unit::Cores, |it| it.cpu.unwrap_or(Cores::ONE).0);
    let memory = |_| of_sandboxes(Unit::Bytes, |it| it.memory.unwrap_or_default().0);
    let keys = [
        ("cpu", outline.cpu.given.and_then(cpu)),
        ("memory", outline.memory.given.and_then(memory)),
        ("lifetime", lifetime),
        ("steps", counts_steps.then(|| of_sandboxes(Unit::Count, |it| it.step_count())).flatten()),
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
