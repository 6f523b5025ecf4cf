//! Works out one sandbox's steps and the gaps between them, from its operations in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sandtable_model::recording::{Recorded, Step};
use sandtable_model::units::{Span, Time};

use super::operations::{Kind, Operation};
use super::requests;
use super::stats::Observed;
use crate::error::Error;

/// Gives each command that has only CPU work the rest of its observed time as its wait.
pub(super) fn take_work_from_waits(operations: &mut [Operation]) {
    let reserved = operations.iter().find_map(|it| it.reservation.0);
    for operation in operations {
        if let Kind::Exec { step, is_costed: is_costed @ false, .. } = &mut operation.kind
            && step.cpu > Span::ZERO
        {
            let needed = step.cpu.0.div_ceil(step.wait.0.max(1));
            let cores = reserved.map_or(needed, |cores| cores.threads().into());
            step.wait -= Span(step.cpu.0.div_ceil(cores.clamp(1, step.threads.into())));
            *is_costed = true;
        }
    }
}

/// Returns what one sandbox asked for.
pub(super) fn asked_for(operations: &[Operation], arrival: Time) -> (Recorded, Vec<Step>) {
    let mut steps = Vec::with_capacity(operations.len());
    let requests: Vec<_> = operations.iter().filter_map(Operation::request).collect();
    let mut sandbox = match requests.is_empty() {
        true => Recorded::default(),
        false => requests::asked_for(&requests, &mut steps),
    };
    // `running` holds the ends of the commands under way. `latest` is the last start or end so far.
    let (mut running, mut latest, mut generated) = (BinaryHeap::new(), arrival, 0u32);
    for operation in operations {
        sandbox.cpu = sandbox.cpu.or(operation.reservation.0);
        sandbox.memory = sandbox.memory.or(operation.reservation.1);
        // A turn lies within the gap before the next command.
        if let Kind::Turn { tokens } = operation.kind {
            generated = generated.saturating_add(tokens);
            continue;
        }
        let times = operation.times.filter(|_| operation.is_exec());
        // A stop, or a command without times, comes after all running commands have ended.
        while let Some(&Reverse(end)) = running.peek()
            && times.is_none_or(|(start, _)| end <= start)
        {
            latest = latest.max(end);
            running.pop();
        }
        let (start, end) = operation.times.unwrap_or((latest, latest));
        // The subtraction saturates, so a command that begins during the create has no gap.
        let gap = start - latest;
        latest = latest.max(if operation.is_exec() { start } else { end });
        match operation.kind {
            Kind::Create { lifetime, repeats } => {
                (sandbox.lifetime, sandbox.repeats) = (lifetime, repeats);
            }
            Kind::Exec { step, has_think, .. } => {
                let seen = running.len().try_into().unwrap_or(u16::MAX);
                steps.push(Step {
                    think: if has_think { step.think } else { gap },
                    concurrent: if step.concurrent > 0 { step.concurrent } else { seen },
                    tokens: step.tokens.saturating_add(std::mem::take(&mut generated)),
                    ..step
                });
                running.push(Reverse(end));
            }
            Kind::Stop { think } => sandbox.linger = think.unwrap_or(gap),
            Kind::Served { .. } | Kind::Turn { .. } | Kind::Unpicked => {}
        }
    }
    (sandbox, steps)
}

/// Adds what one sandbox was seen to do to the trace's figures.
pub(super) fn observe(operations: &[Operation], observed: &mut Observed) -> Result<(), Error> {
    let mut life: Option<(Time, Time)> = None;
    for operation in operations.iter().filter(|operation| operation.ran && !operation.is_delete()) {
        let Some((start, end)) = operation.times else { continue };
        life = Some(life.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
        match operation.kind {
            Kind::Turn { tokens } => observed.turn(tokens),
            Kind::Exec { step, .. } if step.tokens > 0 => observed.turn(step.tokens),
            _ => {}
        }
        if operation.is_exec() {
            observed.command(end - start);
        }
    }
    life.map_or(Ok(()), |(start, end)| observed.life(start, end))
}
