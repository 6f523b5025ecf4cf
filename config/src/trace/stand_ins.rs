//! Fills in what a trace does not show, from what others did: the work of a served sandbox that never
//! became ready, and the cost of a shell command that never ran.

use std::collections::HashMap;
use std::sync::Arc;

use sandtable_model::recording::{ControlKind, Recorded, Recording, Served, Step};
use sandtable_model::units::Span;

use super::store::rewrite;
use crate::error::Error;

/// Gives each served sandbox that never became ready what one that did had done, in turn, but for
/// taking snapshots. A larger cluster would otherwise serve it at no cost.
pub fn lend_work(recording: &Recording) -> Result<Recording, Error> {
    let mut lend = lender(recording);
    rewrite(recording, |sandbox, steps| lend(sandbox, steps, |_, _| {}))
}

/// Leaves of a served trace only the commands, with the time between them as their thinks. Its
/// sandboxes can then be drawn or fitted one by one.
pub fn keep_only_commands(recording: &Recording) -> Result<Recording, Error> {
    let mut lend = lender(recording);
    rewrite(recording, |sandbox, steps| {
        lend(sandbox, steps, fold_controls);
        fold_controls(sandbox, steps);
    })
}

/// Gives each command that never ran the cost of a complete run of the same text, taking those runs
/// in turn. Returns how many commands got a cost too.
pub(super) fn copy_costs(recording: &Recording) -> Result<(Recording, u64), Error> {
    let steps = || recording.sandboxes().flat_map(|it| recording.steps_of(&it));
    // For each text, how many commands lack a cost, and as many complete runs.
    let mut wanted = HashMap::<_, (usize, Vec<Step>)>::new();
    for step in steps().filter(|step| step.is_untold) {
        wanted.entry(recording.command(&step)).or_default().0 += 1;
    }
    for step in steps().filter(|step| !step.is_untold && !step.is_cut_short) {
        let runs = wanted.get_mut(&recording.command(&step)).filter(|it| it.1.len() < it.0);
        runs.into_iter().for_each(|(_, runs)| runs.push(step));
    }
    let turns = wanted.into_iter().map(|(text, (_, runs))| (text, runs.into_iter().cycle()));
    let (mut turns, mut copied): (HashMap<_, _>, _) = (turns.collect(), 0);
    let costed = rewrite(recording, |_, steps| {
        for step in steps.iter_mut().filter(|step| step.is_untold) {
            if let Some(run) = turns.get_mut(&recording.command(step)).and_then(Iterator::next) {
                *step = Step { think: step.think, concurrent: step.concurrent, ..run };
                copied += 1;
            }
        }
    })?;
    Ok((costed, copied))
}

type Change = fn(&mut Recorded, &mut [Step]);

/// Returns a function that gives an unserved sandbox the work of the next stand-in, after a change to
/// that. A stand-in is a sandbox that also ended, if any did.
fn lender(recording: &Recording) -> impl FnMut(&mut Recorded, &mut Vec<Step>, Change) {
    let with = |is: fn(&Served) -> bool| {
        recording.sandboxes().filter(move |it| it.served.as_deref().is_some_and(is))
    };
    let has_ended: fn(&Served) -> bool = |it| !it.is_unserved && !it.is_unfinished;
    let is_ready =
        if with(has_ended).next().is_some() { has_ended } else { |it: &Served| !it.is_unserved };
    let stand_ins = with(is_ready);
    let mut stand_ins = stand_ins.clone().next().map(|_| stand_ins.cycle());
    move |sandbox, steps, change| {
        let Some(own) = sandbox.served.as_mut().filter(|it| it.is_unserved) else { return };
        let Some(mut stand_in) = stand_ins.as_mut().and_then(Iterator::next) else { return };
        *steps = recording.steps_of(&stand_in).collect();
        change(&mut stand_in, steps);
        sandbox.linger = stand_in.linger;
        let (own, lent) = (Arc::make_mut(own), stand_in.served.unwrap_or_default());
        let controls = lent.controls.iter().copied();
        own.controls =
            controls.filter(|it| !matches!(it.kind, ControlKind::Snapshot { .. })).collect();
        own.concurrent_at_stop = lent.concurrent_at_stop;
    }
}

/// Adds the idle time before each control to that before the next command, and drops the controls.
fn fold_controls(sandbox: &mut Recorded, steps: &mut [Step]) {
    let Some(served) = sandbox.served.take() else { return };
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
