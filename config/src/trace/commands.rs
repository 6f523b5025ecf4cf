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

/// A command that never ran takes, in turn, the costs of the times that the same text ran to its
/// end. Gives how many did so.
pub(super) fn lend_costs(recording: &mut Recording) -> u64 {
    if !recording.steps.iter().any(|step| step.is_untold) {
        return 0;
    }
    let mut lenders = vec![Vec::new(); recording.commands.len() + 1];
    for step in recording.steps.iter().filter(|step| !step.is_untold && !step.is_cut_short) {
        lenders[step.command as usize].push(*step);
    }
    let mut lenders: Vec<_> = lenders.into_iter().map(|steps| steps.into_iter().cycle()).collect();
    let mut lent = 0;
    for step in recording.steps.iter_mut().filter(|step| step.is_untold) {
        if let Some(lender) = lenders[step.command as usize].next() {
            *step = Step { think: step.think, concurrent: step.concurrent, ..lender };
            lent += 1;
        }
    }
    lent
}
