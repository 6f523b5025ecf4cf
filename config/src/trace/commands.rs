//! The shell commands of an operation trace, and costs for those that never got to run.

use indexmap::IndexSet;
use sandtable_model::recording::{Recording, Step};

/// Gives `recording` the `texts` that its steps point into, in an order that is not the file's.
pub(super) fn attach(recording: &mut Recording, texts: IndexSet<Box<str>>) {
    let mut sorted: Vec<&str> = texts.iter().map(|text| &**text).collect();
    sorted.sort_unstable();
    let rank = |text: &str| sorted.partition_point(|other| *other < text) as u32;
    let ranks: Vec<u32> = texts.iter().map(|text| rank(text)).collect();
    for step in recording.steps.iter_mut().filter(|step| step.command > 0) {
        step.command = ranks[step.command as usize - 1] + 1;
    }
    recording.commands = sorted.into_iter().map(Box::from).collect();
}

/// Gives each command that never ran the cost of a complete run of the same text, taking those runs
/// in turn. Returns how many commands got a cost.
pub(super) fn copy_costs(recording: &mut Recording) -> u64 {
    if !recording.steps.iter().any(|step| step.is_untold) {
        return 0;
    }
    let mut completed = vec![Vec::new(); recording.commands.len() + 1];
    for step in recording.steps.iter().filter(|step| !step.is_untold && !step.is_cut_short) {
        completed[step.command as usize].push(*step);
    }
    let mut completed: Vec<_> =
        completed.into_iter().map(|steps| steps.into_iter().cycle()).collect();
    let mut copied = 0;
    for step in recording.steps.iter_mut().filter(|step| step.is_untold) {
        if let Some(run) = completed[step.command as usize].next() {
            *step = Step { think: step.think, concurrent: step.concurrent, ..run };
            copied += 1;
        }
    }
    copied
}
