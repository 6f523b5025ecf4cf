//! Works out when the tool calls of one agent ran, from its steps in order.

use super::{Call, Producer, Step};
use crate::error::Error;
use crate::trace::agents::life::{Interval, Life, is_too_fast, start_in_turn};

/// What one agent did. With `has_subagents`, a call that only waits for a subagent is no command.
pub fn life(steps: &[Step], producer: Producer, has_subagents: bool) -> Result<Life, Error> {
    let mut timed: Vec<(&Call, Interval)> = Vec::new();
    // These calls ran at some time between the last timestamp and the next.
    let mut pending: Vec<&Call> = Vec::new();
    let mut last = None;
    for step in steps {
        if producer == Producer::StampsAfter {
            pending.extend(&step.calls);
        }
        if let Some(time) = step.time {
            let start = last.map_or(time, |last| last + step.model_time);
            place(&std::mem::take(&mut pending), (start, time.max(start)), &mut timed);
            last = Some(time);
        }
        if producer != Producer::StampsAfter {
            pending.extend(&step.calls);
        }
    }
    // No timestamp follows these calls to say how long they took.
    let recorded = || pending.iter().filter_map(|call| Some(call.interval?.1)).max();
    if let Some(last) = last.or_else(recorded) {
        place(&pending, (last, last), &mut timed);
    }
    timed.retain(|(call, _)| !(has_subagents && call.delegates));
    let mut calls: Vec<_> = timed.into_iter().map(|(_, interval)| interval).collect();
    let is_timed_from_its_step = |step: &Step| match &step.calls[..] {
        [call] => call.interval.is_none_or(|(start, _)| Some(start) == step.time),
        calls => calls.is_empty(),
    };
    if producer == Producer::OpenHands && steps.iter().all(is_timed_from_its_step) {
        start_in_turn(&mut calls, 1);
    }
    let life = Life::spanning(steps.iter().filter_map(|step| step.time), calls);
    let life = life.ok_or_else(|| {
        Error::input(
            "no step of this trajectory has a timestamp, so nothing says how long anything took",
        )
    })?;
    let is_untimed = |call: &Call| call.interval.is_none() && call.length.is_none();
    let turns = steps.iter().filter(|it| it.time.is_some() && it.calls.iter().any(is_untimed));
    if producer == Producer::StampsOnConversion {
        Err(Error::input(
            "Harbor wrote the timestamps of this trajectory after the run, so they time nothing; \
             the `.traj` beside it does, and `--format swe-agent` reads that",
        ))
    } else if is_too_fast(life.end - life.start, turns.count()) {
        Err(Error::input(
            "the timestamps of this trajectory leave no time for the model's replies, so they \
             time nothing; a converter may have written them after the run",
        ))
    } else {
        Ok(life)
    }
}

/// Gives each reply of Terminus the time that the model took for it. `requests` has the length of
/// every request to the model in order, and is ignored unless it agrees with the steps.
pub fn add_model_times(steps: &mut [Step], requests: &[u64]) {
    let (mut requests, mut times) = (requests.iter(), Vec::new());
    let (mut last, mut has_replied) = (None, false);
    for step in steps.iter() {
        let mut time = 0;
        if step.summaries > 0 {
            // A summary's step is stamped only once the reply that follows it has come.
            requests.nth(step.summaries - 1);
            has_replied = true;
        } else if step.is_a_reply {
            let (Some(&request), Some(last), Some(now)) = (requests.next(), last, step.time) else {
                return;
            };
            time = if std::mem::take(&mut has_replied) { 0 } else { request.into() };
            if time > now - last {
                return;
            }
        }
        last = step.time.or(last);
        times.push(time);
    }
    // A run that times out during its commands has one more request than it has steps.
    if requests.len() <= 1 {
        steps.iter_mut().zip(times).for_each(|(step, time)| step.model_time = time);
    }
}

/// Adds to `timed` the `calls` that ran in one gap between timestamps. The calls that the log does
/// not time share what the others leave of the gap.
fn place<'a>(calls: &[&'a Call], (start, end): Interval, timed: &mut Vec<(&'a Call, Interval)>) {
    let length = |call: &Call| call.length.filter(|_| call.interval.is_none());
    // Calls that would not fit into the gap one after another ran side by side.
    let total: i128 = calls.iter().filter_map(|call| length(call)).sum();
    let is_parallel = end > start && total > end - start;
    let (mut free, mut untimed) = (start, Vec::new());
    for &call in calls {
        let from = if is_parallel { start } else { free };
        match call.interval.or(length(call).map(|length| (from, from + length))) {
            Some(interval) => {
                free = free.max(interval.1);
                timed.push((call, interval));
            }
            None => untimed.push(call),
        }
    }
    let by_request = untimed.iter().all(|call| call.requested_wait.is_some())
        && untimed.iter().any(|call| call.requested_wait != Some(0));
    let weight = |call: &Call| i128::from(call.requested_wait.filter(|_| by_request).unwrap_or(1));
    let (start, whole) = (free.min(end), untimed.iter().map(|call| weight(call)).sum::<i128>());
    let at = |part: i128| start + (end - start) * part / whole;
    let mut before = 0;
    for call in untimed {
        timed.push((call, (at(before), at(before + weight(call)))));
        before += weight(call);
    }
}
